"""Ejecting a program and building that again must give the same PTX."""

import difflib
import re

from texpr_mlir.compilation import Compilation, parse_module
from texpr_mlir.dtypes import DType
from texpr_mlir.source import Source, read_source


def compilation_of(source, fn=None, defines=None, dtype=None, file="f.texpr"):
    """`source` is a text or a path."""
    source = Source(file, source) if isinstance(source, str) else read_source(source)
    return Compilation(parse_module(source, fn, defines, dtype and DType(dtype)), source, fn)


def instructions_of(ptx):
    """Without source lines."""
    return [line for line in ptx.splitlines() if not re.match(r"\s*(\.loc|\.file|\$L__tmp|//|$)", line)]


def assert_round_trip(compilation, archs=None, mlir=False):
    """Gives the ejected text."""
    text = compilation.eject_mlir(archs) if mlir else compilation.eject_source(archs)
    again = compilation_of(text, file="ejected.mlir" if mlir else "ejected.texpr")
    for name in compilation.names:
        assert again.signature(name) == compilation.signature(name)
        for first, second in zip(compilation.lower(name, archs), again.lower(name, None, schedule=False), strict=True):
            old, new = instructions_of(first.ptx), instructions_of(second.ptx)
            assert old == new, "\n".join([text, *list(difflib.unified_diff(old, new, lineterm=""))[:40]])
    return text
