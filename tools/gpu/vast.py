"""Reach at small sizes the kernels that are for vast ones. They assume nothing of the guards that fail before them."""

import ctypes
import re
from collections.abc import Iterator
from contextlib import contextmanager

from texpr_mlir.files.manifest import Bundle
from texpr_mlir.runtime.program import Program

_SWITCH = "texpr_sizes_seem_vast"
_LIMIT = re.compile(rb"^( +uint8_t v\d+ = \S+ <= \d{9,});$", re.MULTILINE)


def with_switch(bundle: Bundle) -> Bundle:
    """Its stub has a variable that makes every test of a size against a vast limit fail."""
    stub = f"{bundle.name}.c"
    text = f"int {_SWITCH};\n".encode() + _LIMIT.sub(rf"\1 && !{_SWITCH};".encode(), bundle.files[stub])
    return Bundle(bundle.name, {**bundle.files, stub: text})


@contextmanager
def seeming_vast(program: Program, is_on: bool) -> Iterator[None]:
    switch = ctypes.c_int.in_dll(ctypes.CDLL(str(program.library.path)), _SWITCH)
    switch.value = is_on
    try:
        yield
    finally:
        switch.value = False
