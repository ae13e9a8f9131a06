"""The functions of a bundle's shared library, called in this process."""

import ctypes
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from texpr_mlir.errors import LaunchError


class Library:
    """A status other than 0 raises `LaunchError`. Only `init`, `launch` and `fault` open the CUDA driver."""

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
        size_bytes = ctypes.c_size_t()
        self._call("workspace_bytes", _integers(shapes), ctypes.byref(size_bytes))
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
        held = [item if isinstance(item, int) else ctypes.create_string_buffer(item) for item in inputs]
        addresses = [item if isinstance(item, int) else ctypes.addressof(item) for item in held]
        handles = map(ctypes.c_void_p, (workspace, stream))
        self._call("launch", _integers(shapes), _pointers(addresses), _pointers(outputs), *handles)

    def fault(self, stream: int = 0) -> None:
        self._call("fault", ctypes.c_void_p(stream))

    def _call(self, suffix: str, *arguments: Any) -> None:
        if getattr(self._library, self._prefix + suffix)(*arguments):
            raise LaunchError(self._error().decode(errors="replace"))


def _integers(values: Sequence[int]) -> ctypes.Array[ctypes.c_int64]:
    return (ctypes.c_int64 * len(values))(*values)


def _pointers(addresses: Sequence[int]) -> ctypes.Array[ctypes.c_void_p]:
    return (ctypes.c_void_p * len(addresses))(*addresses)
