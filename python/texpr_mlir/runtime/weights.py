"""Take the values of parameters, by name, from a `.safetensors` file."""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np

from texpr_mlir.base.dtypes import DType
from texpr_mlir.base.errors import LaunchError
from texpr_mlir.files.manifest import Signature
from texpr_mlir.files.weights import VERSION, VERSION_KEY, as_stored, type_name
from texpr_mlir.runtime.values import Arrays, convert, from_bytes

_TYPES = {type_name(dtype): dtype for dtype in DType if not dtype.is_packed}


def parse_weights(data: bytes, path: object, signature: Signature) -> Arrays:
    """Whatever else the file holds is ignored."""
    import safetensors

    try:
        tensors, arrays = dict(safetensors.deserialize(data)), {}
    except safetensors.SafetensorError as error:
        raise LaunchError(f"error: {path} is cut short, or is not a .safetensors file\nnote: {error}") from None
    header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
    if (version := (header.get("__metadata__") or {}).get(VERSION_KEY, VERSION)) != VERSION:
        raise LaunchError(f"error: {path} has format version {version}, but this TExpr reads {VERSION}")
    for parameter in signature.parameters:
        if (tensor := tensors.get(parameter.name)) is None:
            continue
        dtype, shape = _TYPES.get(tensor["dtype"]), tensor["shape"]
        if dtype is None:
            raise LaunchError(f"error: `{parameter.name}` in {path} has the type {tensor['dtype']}, which TExpr lacks")
        if parameter.dtype.is_packed and dtype is DType.U8 and shape:
            dtype, shape = parameter.dtype, [*shape[:-1], 2 * shape[-1]]
        arrays[parameter.name] = convert(parameter, from_bytes(tensor["data"], dtype).reshape(shape))
    if not arrays and signature.weights:
        example = signature.weights[0]
        raise LaunchError(f"error: {path} has none of the parameters of `{signature.name}`, such as `{example}`")
    return arrays


def read_weights(path: Path, signature: Signature) -> Arrays:
    return parse_weights(path.read_bytes(), path, signature)


def beside(model: Any, array: np.ndarray) -> Any:
    """A copy of the array, of the library of `model` and on its GPU."""
    array = as_stored(array)
    if hasattr(model, "new_empty"):
        torch = sys.modules["torch"]
        return torch.tensor(array.view(f"i{array.itemsize}"), device=model.device).view(
            getattr(torch, array.dtype.name)
        )
    if type(model).__module__.startswith("cupy"):
        with model.device:
            return sys.modules["cupy"].asarray(array)
    return model.__array_namespace__().asarray(array, device=model.device)
