"""Rough counts of instructions, to weigh work that is repeated against bytes that are moved."""

from collections.abc import Iterable

from texpr_mlir.dialect.ops import Kind
from texpr_mlir.transforms.terms.algebra import Form, Term, below

# An H100 issues about ten instructions, counted for each thread, in the time that its memory moves one byte.
INSTRUCTIONS_PER_BYTE = 10
INSTRUCTIONS_PER_LAUNCH = 2**26  # And this many in the two microseconds that the least kernel of a graph takes.

_FLOAT_WORK = {
    **dict.fromkeys((Kind.DIV, Kind.SQRT, Kind.RSQRT, Kind.EXP), 8),
    **dict.fromkeys((Kind.LOG, Kind.LOG2, Kind.LOG1P, Kind.EXPM1, Kind.TANH, Kind.SIGMOID, Kind.SILU), 20),
    **dict.fromkeys((Kind.SIN, Kind.COS, Kind.ERF, Kind.GELU, Kind.GELU_TANH, Kind.ATAN2), 32),
    **dict.fromkeys((Kind.EXP10, Kind.LOG10, Kind.CBRT, Kind.HYPOT, Kind.SINH, Kind.COSH), 20),
    **dict.fromkeys((Kind.TAN, Kind.ASIN, Kind.ACOS, Kind.ATAN, Kind.ERFC), 32),
    **dict.fromkeys((Kind.POW, Kind.REM), 64),
}
_INTEGER_DIVISION_WORK = 24


def work_of_one(term: Term) -> int:
    if isinstance(term.kind, Form):
        return {Form.READ: 2, Form.CALL: 4, Form.TOTAL: 1}.get(term.kind, 0)
    if term.dtype.is_float:
        return _FLOAT_WORK.get(term.kind, 1) * (2 if term.dtype.bits == 64 else 1)
    is_division = term.kind in (Kind.DIV, Kind.REM, Kind.CDIV)
    return _INTEGER_DIVISION_WORK if is_division and term.operands[1].number is None else 1


def work_of(roots: Iterable[Term]) -> int:
    return sum(map(work_of_one, below(roots)))
