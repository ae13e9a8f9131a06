"""What a `.safetensors` file of weights says of itself and of each tensor. Imports neither MLIR nor NumPy."""

from collections.abc import Mapping
from typing import Any

from texpr_mlir.base.dtypes import DType

VERSION_KEY, VERSION = "texpr_weights", "1"  # In its metadata. A file from elsewhere has neither, and is read alike.


def type_name(dtype: DType) -> str:
    """Types of four bits are stored as they are passed, in bytes.

    >>> [type_name(DType(name)) for name in ("bf16", "f8e4m3", "i4")]
    ['BF16', 'F8_E4M3', 'U8']
    """
    return "U8" if dtype.is_packed else dtype.value.upper().replace("F8", "F8_")


def weights_name(entry_point: str) -> str:
    """Of the file in a bundle that has the values that came with its program."""
    return f"{entry_point}.safetensors"


def weights_file(arrays: Mapping[str, Any]) -> bytes:
    """Of NumPy arrays."""
    from safetensors.numpy import save

    return save(dict(arrays), {VERSION_KEY: VERSION})
