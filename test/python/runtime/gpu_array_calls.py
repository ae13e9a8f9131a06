"""Calls on arrays that say they are on a GPU. Run it on the stand-in driver, in a folder with the bundles `f` to `h`.

No library of GPU arrays runs without a GPU, so these have just what TExpr uses of theirs. NumPy makes their capsules.
"""

import copy
import ctypes
import sys
from contextlib import nullcontext
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

import texpr_mlir as texpr
from texpr_mlir.runtime import dlpack, gpu

_driver = ctypes.CDLL("libcuda.so.1")


def drive(name, *arguments):
    """In place of cuda-python, which finds its functions in a way that the stand-in driver lacks."""
    result, name = ctypes.c_uint64(), name if hasattr(_driver, name) else f"{name}_v2"
    gives = any(word in name for word in ("Get", "Retain", "Alloc", "Create"))
    addresses = [np.frombuffer(x, np.uint8).ctypes.data if isinstance(x, bytes | bytearray) else x for x in arguments]
    words = [each if isinstance(each, ctypes.c_void_p) else ctypes.c_uint64(each) for each in addresses]
    assert getattr(_driver, name)(*[ctypes.byref(result)] * gives, *words) == 0, name
    return result.value


_bindings = SimpleNamespace(cuCtxPopCurrent=partial(drive, "cuCtxPopCurrent", 0), cuMemFree=partial(drive, "cuMemFree"))
gpu.drive, gpu.bindings = drive, lambda: _bindings
streams_asked = []


class Array:
    def __init__(self, values, device=0, strides=None):
        self.host, self.device = np.array(values), device
        with gpu.Gpu(device):
            self.address = drive("cuMemAlloc", max(self.host.nbytes, 1))
            drive("cuMemcpyHtoD", self.address, self.host.ctypes.data, self.host.nbytes)
        self.seen = self.host if strides is None else np.lib.stride_tricks.as_strided(self.host, strides=strides)

    def __dlpack_device__(self):
        return 2, self.device

    def __dlpack__(self, *, stream, max_version=None):
        streams_asked.append(stream)
        capsule = self.seen.__dlpack__(max_version=max_version)
        address = dlpack._pointer_in(capsule, dlpack._name_of(capsule)) + 32 * bool(max_version)
        dlpack.Tensor.from_address(address).data = self.address
        return capsule

    def __array_namespace__(self):
        return SimpleNamespace(empty=lambda shape, dtype, device: Array(np.zeros(shape, dtype), device))

    def _seen_as(self, host):
        other = copy.copy(self)
        other.host = other.seen = host
        return other

    def __getitem__(self, prefix):
        return self._seen_as(self.host[prefix])

    def view(self, dtype):
        return self._seen_as(self.host.view(dtype))

    def reshape(self, shape):
        return self._seen_as(self.host.reshape(shape))

    def tolist(self):
        with gpu.Gpu(self.device):
            drive("cuMemcpyDtoH", self.host.ctypes.data, self.address, self.host.nbytes)
        return self.host.tolist()


class OldArray(Array):
    def __dlpack__(self, *, stream):
        return super().__dlpack__(stream=stream)


class CupyArray(Array):
    __module__ = "cupy._core"


def floats(*shape, kind=Array, **options):
    return kind(np.arange(np.prod(shape), dtype=np.float32).reshape(shape), **options)


first_rows = texpr.load(".", "g")
assert first_rows(floats(3, 2), Array(np.int32(2))).tolist() == [[0, 1], [2, 3]]
assert first_rows(np.ones((3, 2)), np.int32(1), on="gpu").tolist() == [[1, 1]]
with pytest.raises(texpr.LaunchError, match="cannot be negative"):
    first_rows(floats(3, 2), Array(np.int32(-1)))

program = texpr.load(".", "f")
for kind, device in ((Array, 0), (OldArray, 1)):
    seen = floats(2, kind=kind, device=device)
    y, total = program(floats(2, 3, kind=kind, device=device), 2, seen)
    assert (y.tolist(), total.tolist(), seen.tolist()) == ([[0, 2, 4], [6, 8, 10]], 15, [1, 2])
    assert isinstance(y, Array) and y.device == device and set(streams_asked) == {1}
assert program(floats(2, 0), 1, floats(2))[1].tolist() == 0

with gpu.Gpu(0):
    stream, graph = drive("cuStreamCreate", 0), ctypes.c_uint64()
    cuda = SimpleNamespace(Device=nullcontext, get_current_stream=lambda: SimpleNamespace(ptr=stream))
    sys.modules["cupy"] = SimpleNamespace(cuda=cuda, empty=lambda shape, dtype: CupyArray(np.zeros(shape, dtype)))
    streams_asked.clear()
    drive("cuStreamBeginCapture", stream, 2)
    y, _ = program(floats(1, 2, kind=CupyArray), 3, floats(1))
    drive("cuStreamEndCapture", stream, ctypes.addressof(graph))
    assert isinstance(y, CupyArray) and set(streams_asked) == {stream} and y.tolist() == [[0, 0]]
    drive("cuGraphLaunch", graph.value, stream)
    assert y.tolist() == [[0, 3]]

    gather, x, good = texpr.load(".", "h"), floats(3, kind=CupyArray), CupyArray(np.int32([2]))
    for learn, message in ((gather.library.poll, "1:44: error: an index"), (lambda: gather(x, good), "earlier call")):
        gather(x, CupyArray(np.int32([3])))
        with pytest.raises(texpr.LaunchError, match=message):
            learn()
        assert gather(x, good).tolist() == [2]

sliced = floats(2, 3)
sliced.seen = sliced.host[:, :2]
assert texpr.load(".", "s")(sliced).tolist() == [[0, 1], [3, 4]]
sliced.seen = sliced.host[:, ::2]
with pytest.raises(texpr.LaunchError, match=r"must have strides \[2, 1\], but has \[3, 2\]"):
    texpr.load(".", "s")(sliced)

frozen = floats(2)
frozen.seen = np.broadcast_to(frozen.host, 2)
for arguments, message in [
    ((floats(2, 3), 1, np.zeros(2)), "`seen` is not on a GPU, but `x` is on GPU 0"),
    ((floats(2, 3), 1, floats(2, device=1)), "`seen` is on GPU 1, but `x` is on GPU 0"),
    ((Array(np.zeros((2, 3))), 1, floats(2)), "`x` must hold f32, not f64"),
    ((floats(2), 1, floats(2)), "`x` must have rank 2"),
    ((floats(2, 3), 1, floats(3)), "dimension 0 of `seen` is 3"),
    ((floats(2, 3, strides=(4, 8)), 1, floats(2)), "`x` must be dense and row-major"),
    ((floats(2, 3), floats(1), floats(2)), "`alpha` is passed by value"),
    ((np.ones((2, 3)), floats(1), np.ones(2)), "`alpha` must hold real numbers"),
    ((floats(2, 3), 1, frozen), "`seen` is updated in place"),
    ((floats(2, 3), 1), "needs a value for `seen`"),
]:
    with pytest.raises(texpr.LaunchError, match=message):
        program(*arguments)
print("done")
