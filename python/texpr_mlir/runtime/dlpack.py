"""Look at another library's array through DLPack. The structures are those of `dlpack.h`."""

import ctypes
from dataclasses import dataclass
from typing import Any

from texpr_mlir.base.dtypes import DType
from texpr_mlir.runtime.strides import dense_strides

_GPU_DEVICES = (2, 13)  # kDLCUDA and kDLCUDAManaged.
_LEGACY_STREAM = 1  # The protocol has no 0.
_READ_ONLY = 1
_FAMILIES = {0: "i", 1: "u", 2: "f", 4: "bf"}  # By `DLDataTypeCode`.
_NAMED = {(6, 8): DType.BOOL, (10, 8): DType.F8E4M3, (12, 8): DType.F8E5M2, (14, 8): DType.F8E8M0}
_NAMED[17, 4] = DType.F4E2M1


class Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_uint64),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager_and_deleter", ctypes.c_void_p * 2),
        ("flags", ctypes.c_uint64),
        ("tensor", Tensor),
    )


_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


@dataclass(frozen=True)
class View:
    """The memory lasts as long as `capsule`, which is never consumed, so that it frees itself."""

    address: int
    type_name: str  # As the language spells it, if it has that type.
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    is_read_only: bool
    capsule: object

    def lies_by(self, strides: tuple[int, ...]) -> bool:
        """An extent of 1 may have any stride."""
        axes = zip(self.shape, self.strides, strides, strict=True)
        return 0 in self.shape or all(extent == 1 or own == other for extent, own, other in axes)


def gpu_of(value: Any) -> int | None:
    """The ordinal of the GPU that holds an array, if one does."""
    if not hasattr(type(value), "__dlpack_device__"):
        return None
    try:
        kind, ordinal = value.__dlpack_device__()
    except (BufferError, RuntimeError, TypeError, ValueError):
        return None
    return int(ordinal) if kind in _GPU_DEVICES else None


def is_on_gpu(value: Any) -> bool:
    return gpu_of(value) is not None


def view_of(array: Any, stream: int) -> View:
    """The array's library makes `stream` wait for its contents. Raises what that library raises."""
    try:
        capsule = array.__dlpack__(stream=stream or _LEGACY_STREAM, max_version=(1, 1))
    except TypeError:  # A library from before DLPack 1.0.
        capsule = array.__dlpack__(stream=stream or _LEGACY_STREAM)
    name = _name_of(capsule)
    if name == b"dltensor":
        tensor, flags = Tensor.from_address(_pointer_in(capsule, name)), 0
    elif (
        name == b"dltensor_versioned" and (whole := _Versioned.from_address(_pointer_in(capsule, name))).version[0] == 1
    ):
        tensor, flags = whole.tensor, whole.flags
    else:
        raise BufferError("it gives no tensor of DLPack 1")
    family = _FAMILIES.get(tensor.code, f"DLPack's type {tensor.code} of ")
    type_name = _NAMED.get((tensor.code, tensor.bits), f"{family}{tensor.bits}") + f"x{tensor.lanes}" * (
        tensor.lanes > 1
    )
    shape = tuple(tensor.shape[: tensor.ndim])
    strides = tuple(tensor.strides[: tensor.ndim]) if tensor.strides else dense_strides(shape)
    return View(tensor.data + tensor.byte_offset, type_name, shape, strides, bool(flags & _READ_ONLY), capsule)
