"""Finds what the build made of `native/`."""

import ctypes
import importlib.util
from functools import cache
from pathlib import Path

from texpr_mlir.base.errors import LaunchError


def binary(name: str) -> Path:
    # An editable install keeps built files apart from the sources, so look beside another built file.
    spec = importlib.util.find_spec("texpr_mlir._gen._ops_gen")
    path = Path(spec.origin).parent / "sim" / name if spec and spec.origin else None
    if path is None or not path.is_file():
        raise LaunchError(f"error: the simulator's `{name}` was not built\nhelp: reinstall texpr-mlir")
    return path


@cache
def native_function(name: str, argument_count: int, returns_pointer: bool = False) -> "ctypes._NamedFuncPointer":
    """A function of the simulator's C library. All of them take only 64-bit integers and pointers."""
    function = _library()[name]
    function.argtypes = [ctypes.c_int64] * argument_count
    function.restype = ctypes.c_int64 if returns_pointer else ctypes.c_int
    return function


def pointer(array: object) -> int:
    """Where a NumPy array's data is. The caller must hold the array for as long as it uses the address.

    `array.ctypes.data` costs more than a small instruction does. NumPy's C ABI puts the address after the header.
    """
    return _word_at(id(array) + object.__basicsize__).value


_word_at = ctypes.c_int64.from_address


@cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL(str(binary("libtexpr_sim.so")))
