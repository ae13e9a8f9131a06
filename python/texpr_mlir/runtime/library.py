"""The functions of a bundle's shared library, called in this process."""

import ctypes
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from texpr_mlir.base.errors import LaunchError
from texpr_mlir.files.manifest import Parameter

_Allocate = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t)
_Free = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)


class _Allocator(ctypes.Structure):
    _fields_ = (("alloc", _Allocate), ("free", _Free), ("context", ctypes.c_void_p))


class Library:
    """A status other than 0 raises `LaunchError`. The functions of shapes do not open the CUDA driver."""

    def __init__(self, path: Path, symbol: str):
        self.path = path
        self._prefix = f"texpr_{symbol}_"
        try:
            self._library = ctypes.CDLL(str(path))
            self._error = self._library[self._prefix + "error"]
        except (OSError, AttributeError) as error:
            raise LaunchError(f"error: cannot load {path.name}: {error}") from None
        self._error.restype = ctypes.c_char_p

    def init(self) -> None:
        self._call("init")

    def input_shapes(self, sizes: Sequence[int], count: int) -> list[int]:
        shapes = _integers([0] * count)
        self._call("input_shapes", _integers(sizes), shapes)
        return list(shapes)

    def output_shapes(self, shapes: Sequence[int], count: int) -> list[int]:
        out_shapes = _integers([0] * count)
        self._call("output_shapes", _integers(shapes), out_shapes)
        return list(out_shapes)

    def workspace_bytes(self, shapes: Sequence[int]) -> int:
        """Enough for all smaller shapes too."""
        return self._count_bytes("workspace_bytes", shapes)

    def workspace_exact(self, shapes: Sequence[int]) -> int:
        return self._count_bytes(self._spelt("workspace_exact") or "workspace_bytes", shapes)

    def _count_bytes(self, suffix: str, shapes: Sequence[int]) -> int:
        self._call(suffix, _integers(shapes), ctypes.byref(size_bytes := ctypes.c_size_t()))
        return size_bytes.value

    def launch(
        self,
        shapes: Sequence[int],
        inputs: Sequence[int | bytes],
        outputs: Sequence[int],
        workspace: int,
        stream: int = 0,
    ) -> None:
        """An input is a device address, or the bytes of a scalar."""
        handles = map(ctypes.c_void_p, (workspace, stream))
        self._call("launch", _integers(shapes), _inputs(inputs), _pointers(outputs), *handles)

    def launch_with(
        self,
        allocator: tuple[Callable[[int], int], Callable[[int], object]],
        shapes: Sequence[int],
        inputs: Sequence[int | bytes],
        outputs: Sequence[int],
        results: Sequence[Parameter],
        stream: int = 0,
    ) -> list[tuple[tuple[int, ...], int]]:
        """`allocator` has a function to allocate and one to free. Gives the shape and the address of each result."""
        failures: list[Exception] = []

        def allocate(_: int, size_bytes: int) -> int:
            try:
                return allocator[0](size_bytes)
            except Exception as error:  # No exception can pass through the stub.
                failures.append(error)
                return 0

        hooks = _Allocator(_Allocate(allocate), _Free(lambda _, address: allocator[1](address)))
        out, entries = _pointers([*outputs, *[0] * len(results)]), _integers([0] * sum(len(r.shape) for r in results))
        try:
            given = ctypes.byref(hooks), _integers(shapes), _inputs(inputs)
            self._call("launch_with", *given, out, entries, ctypes.c_void_p(stream))
        except LaunchError as error:
            raise error from next(iter(failures), None)
        rest = iter(entries)
        return [(tuple(next(rest) for _ in r.shape), out[at] or 0) for at, r in enumerate(results, len(outputs))]

    def fault(self, stream: int = 0) -> None:
        self._call("fault", ctypes.c_void_p(stream))

    def poll(self) -> None:
        self._call(self._spelt("poll") or "fault", None)

    def _spelt(self, suffix: str) -> str | None:
        """It may have given way to another entry point's name. None in a bundle of version 0.1."""
        return next((own for own in (suffix, f"{suffix}_") if hasattr(self._library, self._prefix + own)), None)

    def _call(self, suffix: str, *arguments: Any) -> None:
        if getattr(self._library, self._prefix + suffix)(*arguments):
            raise LaunchError(self._error().decode(errors="replace"))


def _integers(values: Sequence[int]) -> ctypes.Array[ctypes.c_int64]:
    return (ctypes.c_int64 * len(values))(*values)


def _pointers(addresses: Sequence[int]) -> ctypes.Array[ctypes.c_void_p]:
    return (ctypes.c_void_p * len(addresses))(*addresses)


def _inputs(inputs: Sequence[int | bytes]) -> ctypes.Array[ctypes.c_void_p]:
    held = [item if isinstance(item, int) else ctypes.create_string_buffer(item) for item in inputs]
    pointers = _pointers([item if isinstance(item, int) else ctypes.addressof(item) for item in held])
    pointers.held = held  # type: ignore[attr-defined]  # The scalars last as long as the pointers to them.
    return pointers
