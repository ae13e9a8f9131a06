"""A real GPU as a `Device`, through cuda-python."""

import ctypes
import math
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any, Self

from texpr_mlir.base.architectures import ARCHITECTURES
from texpr_mlir.base.errors import LaunchError
from texpr_mlir.files.manifest import Parameter
from texpr_mlir.runtime.library import Library


@cache
def why_no_gpu() -> str | None:
    """None if there is a GPU."""
    try:
        ctypes.CDLL("libcuda.so.1")  # Far quicker than learning the same by importing cuda-python.
    except OSError:
        return "no CUDA driver (libcuda.so.1) was found"
    try:
        drive("cuInit", 0)
        return None if drive("cuDeviceGetCount") else "the CUDA driver has no device"
    except (LaunchError, RuntimeError) as error:
        return f"the CUDA driver did not start: {str(error).removeprefix('error: ')}"


def bindings() -> Any:
    from cuda.bindings import driver

    return driver


def drive(function: str, *arguments: Any) -> Any:
    """Call the driver, and give its one result, if it has one."""
    status, *results = getattr(bindings(), function)(*arguments)
    if int(status):
        raise LaunchError(f"error: {function} failed with {status.name} ({int(status)})")
    return results[0] if results else None


@cache
def _primary_context(ordinal: int) -> Any:
    """Kept for the life of the process: making a context takes a good part of a second."""
    return drive("cuDevicePrimaryCtxRetain", drive("cuDeviceGet", ordinal))


class Gpu:
    """A context manager. It uses the thread's current context or, if there is none, the first GPU's primary one.

    Given a GPU's ordinal, it uses that one's primary context, as PyTorch, CuPy and JAX do.
    """

    def __init__(self, ordinal: int | None = None):
        self._ordinal = ordinal

    def __enter__(self) -> Self:
        if reason := why_no_gpu():
            raise LaunchError(f"error: there is no GPU: {reason}")
        current = drive("cuCtxGetCurrent") if self._ordinal is None else 0
        drive("cuCtxPushCurrent", current if int(current) else _primary_context(self._ordinal or 0))
        self._device = drive("cuCtxGetDevice")
        return self

    def __exit__(self, *_: object) -> None:
        bindings().cuCtxPopCurrent()

    @property
    def description(self) -> str:
        return drive("cuDeviceGetName", 256, self._device).split(b"\0")[0].decode(errors="replace")

    @property
    def arch(self) -> str | None:
        """The newest architecture whose code runs here, if there is one."""
        major, minor = (self.attribute(f"COMPUTE_CAPABILITY_{part}") for part in ("MAJOR", "MINOR"))
        fitting = [
            (each.capability, name)
            for name, each in ARCHITECTURES.items()
            if each.capability == major * 10 + minor
            or (each.capability // 10 == major and each.capability % 10 < minor and not name.endswith("a"))
        ]
        return max(fitting)[1] if fitting else None

    def attribute(self, name: str) -> int:
        which = getattr(bindings().CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return drive("cuDeviceGetAttribute", which, self._device)

    def allocate(self, size_bytes: int) -> int:
        size_bytes = -(-max(size_bytes, 1) // 4) * 4  # A narrow atomic swaps the whole word around its element.
        address = int(drive("cuMemAlloc", size_bytes))
        # Ones are a NaN in every float type, so an element that no kernel writes does not pass for a result.
        drive("cuMemsetD8", address, 0xFF, size_bytes)
        return address

    def free(self, address: int) -> None:
        bindings().cuMemFree(address)  # After a kernel has failed this fails too, and would hide that first error.

    def write(self, address: int, data: bytes) -> None:
        if data:
            drive("cuMemcpyHtoD", address, data, len(data))

    def read(self, address: int, size_bytes: int) -> bytes:
        data = bytearray(size_bytes)
        if size_bytes:
            drive("cuMemcpyDtoH", data, address, size_bytes)
        return bytes(data)

    def launch(
        self,
        library: Path,
        name: str,
        shapes: Sequence[int],
        inputs: Sequence[int | bytes],
        outputs: Sequence[int],
        workspace: int,
    ) -> None:
        stub = Library(library, name)
        stub.launch(shapes, inputs, outputs, workspace)
        stub.fault()

    def launch_allocating(
        self,
        library: Path,
        name: str,
        shapes: Sequence[int],
        inputs: Sequence[int | bytes],
        outputs: Sequence[int],
        results: Sequence[Parameter],
    ) -> list[tuple[tuple[int, ...], bytes]]:
        stub = Library(library, name)
        made = stub.launch_with((self.allocate, self.free), shapes, inputs, outputs, results)
        try:
            stub.fault()
            sizes = [math.prod(shape) * r.dtype.size_bytes for r, (shape, _) in zip(results, made, strict=True)]
            return [(shape, self.read(address, size)) for (shape, address), size in zip(made, sizes, strict=True)]
        finally:
            for _, address in made:
                self.free(address)
