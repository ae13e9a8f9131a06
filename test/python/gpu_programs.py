"""What `python -m tools.gpu` runs on a GPU. Each build is a case, an architecture, and a plan or None."""

from dataclasses import replace

import contraction_programs
import unit_programs
from case import Case
from contraction_programs import einsum
from programs import PROGRAMS
from stages import test_stages
from texpr_mlir.base.architectures import DEFAULT_ARCHITECTURES


def _narrow(name, dtype, result="f32", mark=""):
    case = einsum(name, "mk,nk->mn", "m=200 n=272 k=400", "m=37 n=21 k=67", dtype=dtype, result=result)
    return replace(case, source=mark + case.source)


def _staged(name, source, arguments, expected):
    source, fn = (test_stages.EXAMPLES, source) if source.isidentifier() else (source, None)
    return Case(f"shapes from data: {name}".replace(",", ""), source, lambda: [(arguments, expected)], fn)


_X = test_stages.X
_ON_HOPPER = [
    _narrow("product-f8", "f8e4m3"),
    _narrow("product-f8-fast", "f8e5m2", mark="@fast_accum "),
    _narrow("product-i8", "i8", "i32"),
    _narrow("product-tf32", "f32", mark="@tf32 "),
    _staged("select", "select", {"x": _X, "keep": _X > 0}, [_X[_X > 0]]),
    *(_staged(name, *fields) for name, fields in test_stages.PROGRAMS.items()),
]
_PLANNED = [("sm_90a", contraction_programs.PLANNED), *unit_programs.PLANNED.items()]

BUILDS = [
    *((case, arch, None) for case in PROGRAMS for arch in case.archs or DEFAULT_ARCHITECTURES),
    *((case, "sm_90a", None) for case in _ON_HOPPER),
    *((item.case, arch, item.plan) for arch, items in _PLANNED for item in items),
]
