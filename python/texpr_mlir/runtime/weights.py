"""Take parameters from a `.safetensors` file, by name."""

from pathlib import Path

from texpr_mlir.base.dtypes import DType
from texpr_mlir.base.errors import LaunchError
from texpr_mlir.files.manifest import Signature
from texpr_mlir.files.weights import VERSION, VERSION_KEY, type_name
from texpr_mlir.runtime.values import Arrays, convert, from_bytes

_TYPES = {type_name(dtype): dtype for dtype in DType if not dtype.is_packed}


def read_weights(path: Path, signature: Signature) -> Arrays:
    """Whatever else the file holds is ignored."""
    import safetensors

    data, arrays = path.read_bytes(), {}
    try:
        tensors = dict(safetensors.deserialize(data))
        with safetensors.safe_open(path, "numpy") as file:
            version = (file.metadata() or {}).get(VERSION_KEY, VERSION)
    except safetensors.SafetensorError as error:
        raise LaunchError(f"error: {path} is cut short, or is not a .safetensors file\nnote: {error}") from None
    if version != VERSION:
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
        raise LaunchError(
            f"error: {path} has none of the parameters of `{signature.name}`, such as `{signature.weights[0]}`"
        )
    return arrays
