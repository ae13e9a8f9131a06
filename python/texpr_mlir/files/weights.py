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


def paired(array: Any) -> Any:
    """Elements of four bits, two to a byte. It drops an odd one, for a shape that the stub will refuse."""
    nibbles = array.view("u1")
    return nibbles[..., :-1:2] & 15 | nibbles[..., 1::2] << 4


def as_stored(array: Any) -> Any:
    """A NumPy array as a file or a GPU holds it. `safetensors` would copy its memory whatever its strides."""
    if any(dtype.is_packed and dtype.numpy_name == array.dtype.name for dtype in DType):
        array = paired(array)
    return array if array.flags.c_contiguous else array.copy()


def weights_file(arrays: Mapping[str, Any]) -> bytes:
    """Of NumPy arrays."""
    from safetensors.numpy import save

    return save({name: as_stored(x) for name, x in arrays.items()}, {VERSION_KEY: VERSION})
