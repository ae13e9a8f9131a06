"""Convert a call's arguments to their parameters' types."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from texpr_mlir.base.dtypes import DType
from texpr_mlir.base.errors import LaunchError
from texpr_mlir.base.narrow_floats import saturated
from texpr_mlir.files.manifest import Parameter, Passing, Signature
from texpr_mlir.files.weights import paired
from texpr_mlir.runtime.strides import layout_of, with_strides

Arrays = dict[str, np.ndarray]


def numpy_type(dtype: DType) -> np.dtype:
    return np.dtype(dtype.numpy_name)


def as_bytes(array: np.ndarray, dtype: DType) -> bytes:
    """As a device holds it."""
    return (paired(array.reshape(-1)) if dtype.is_packed else array).tobytes()


def from_bytes(data: bytes, dtype: DType) -> np.ndarray:
    stored = np.frombuffer(data, np.uint8)
    return (np.stack([stored & 15, stored >> 4], -1).reshape(-1) if dtype.is_packed else stored).view(numpy_type(dtype))


def portable(array: np.ndarray) -> np.ndarray:
    """The array in a type that a `.npy` file can name."""
    if array.dtype.name.startswith(("bfloat", "float8_", "float6_", "float4_")):
        return array.astype(np.float32)
    return array.astype(np.int8) if array.dtype.kind == "V" and "int" in array.dtype.name else array  # Such as `int4`.


def convert_arguments(signature: Signature, arguments: Mapping[str, Any]) -> Arrays:
    """Dense row-major arrays, in the parameters' order. Scalars and sizes have rank 0."""
    arguments = with_strides(signature, arguments, lambda parameter: layout_of(arguments[parameter.name]))
    check_names(signature, arguments)
    return {parameter.name: convert(parameter, arguments[parameter.name]) for parameter in signature.parameters}


def check_names(signature: Signature, arguments: Mapping[str, Any]) -> None:
    names = [parameter.name for parameter in signature.parameters]
    for name in arguments:
        if name not in names:
            raise LaunchError(f"error: `{signature.name}` has no parameter `{name}`\nnote: {signature}")
    for name in names:
        if name not in arguments:
            raise LaunchError(f"error: `{signature.name}` needs a value for `{name}`\nnote: {signature}")


def returned(results: Sequence[Any]) -> Any:
    """What a call gives: its one result, a tuple of several, or None."""
    return results[0] if len(results) == 1 else tuple(results) or None


def shapes_of(signature: Signature, arrays: Arrays) -> list[int]:
    """The stub's `shapes`."""
    shapes: list[int] = []
    for parameter in signature.parameters:
        array = arrays[parameter.name]
        shapes += [int(array)] if parameter.passing is Passing.SIZE else array.shape
    return shapes


def convert(parameter: Parameter, value: Any) -> np.ndarray:
    try:
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise refuse(parameter, f"is not an array: {error}") from None
    if array.ndim != len(parameter.shape):
        wanted = f"have rank {len(parameter.shape)}" if parameter.is_tensor else "be one number"
        raise refuse(parameter, f"must {wanted}, but has shape {list(array.shape)}")
    target = numpy_type(parameter.dtype)
    if array.dtype == target:
        return np.asarray(array, order="C")
    array = portable(array)
    # NumPy holds integers of more than 64 bits as objects.
    is_huge = array.dtype == object and all(isinstance(item, int) for item in array.flat)
    if array.dtype.kind not in "biuf" and not is_huge:
        raise refuse(parameter, f"must hold real numbers, not values of type {array.dtype}")
    return _to_float(parameter, array) if parameter.dtype.is_float else _to_integer(parameter, array)


def _to_float(parameter: Parameter, array: np.ndarray) -> np.ndarray:
    target = numpy_type(parameter.dtype)
    with np.errstate(all="ignore"):
        try:
            wide = array if array.dtype in (np.float32, np.float64) else array.astype(np.float64)
        except OverflowError:
            raise refuse(parameter, f"holds an integer that does not fit in {parameter.dtype}") from None
        wide = np.asarray(wide, order="C")
        return np.asarray(saturated(wide, target)) if parameter.dtype.bits <= 8 else wide.astype(target)


def _to_integer(parameter: Parameter, array: np.ndarray) -> np.ndarray:
    if array.dtype.kind == "f":
        raise refuse(parameter, f"must hold integers, not values of type {array.dtype.name}")
    least, greatest = parameter.dtype.limits
    for extreme in (int(array.min()), int(array.max())) if array.size else ():
        if not least <= extreme <= greatest:
            raise refuse(parameter, f"holds {extreme}, which does not fit in {parameter.dtype}")
    return array.astype(numpy_type(parameter.dtype), order="C")


def refuse(parameter: Parameter, problem: str) -> LaunchError:
    return LaunchError(f"error: `{parameter.name}` {problem}\nnote: the parameter is `{parameter}`")
