"""Spell scalar ops as C expressions, over the functions of `c/arithmetic.c`. They have no undefined behaviour."""

import struct
from collections.abc import Sequence

from texpr_mlir.base.dtypes import DType
from texpr_mlir.dialect.ops import Kind

_COMPARISONS = {Kind.EQ: "==", Kind.NE: "!=", Kind.LT: "<", Kind.LE: "<=", Kind.GT: ">", Kind.GE: ">="}

# Narrower integers are widened to `int64_t`, which holds all their values, and the result is cut back.
_INTEGER = {
    Kind.ADD: "wrapping_add({0}, {1})",
    Kind.SUB: "wrapping_sub({0}, {1})",
    Kind.MUL: "wrapping_mul({0}, {1})",
    Kind.NEG: "wrapping_sub(0, {0})",
    Kind.ABS: "wrapping_abs({0})",
    Kind.DIV: "floor_div({0}, {1})",
    Kind.REM: "floor_rem({0}, {1})",
    Kind.CDIV: "ceil_div({0}, {1})",
    Kind.TILES: "ceil_div({0}, {1})",
    Kind.MIN: "least({0}, {1})",
    Kind.MAX: "greatest({0}, {1})",
    Kind.SHL: "shift_left({0}, {1})",
    Kind.SHR: "shift_right({0}, {1})",
    Kind.AND: "{0} & {1}",
    Kind.OR: "{0} | {1}",
    Kind.XOR: "{0} ^ {1}",
    Kind.NOT: "~{0}",
    Kind.PREFER: "{0}",
}
_U64 = {
    Kind.ABS: "{0}",
    Kind.DIV: "{1} ? {0} / {1} : 0",
    Kind.REM: "{1} ? {0} % {1} : 0",
    Kind.CDIV: "{1} ? {0} / {1} + ({0} % {1} != 0) : 0",
    Kind.MIN: "{0} < {1} ? {0} : {1}",
    Kind.MAX: "{0} > {1} ? {0} : {1}",
    Kind.SHR: "{1} < 64 ? {0} >> {1} : 0",
}
_CHECKED = {
    Kind.ADD: "checked_add({0}, {1}, &call->overflow)",
    Kind.SUB: "checked_sub({0}, {1}, &call->overflow)",
    Kind.MUL: "checked_mul({0}, {1}, &call->overflow)",
    Kind.SHL: "checked_shift_left({0}, {1}, &call->overflow)",
}


def expression(kind: Kind, operands: Sequence[str], given: DType, result: DType, *, checked: bool) -> str:
    """`given` is the type of the last operand. If `checked`, an overflow is noted in `call` and does not just wrap."""
    if kind is Kind.SELECT:
        return "{} ? {} : {}".format(*operands)
    if kind in _COMPARISONS:
        assert not given.is_float or given.bits >= 32, f"host code cannot compare values of type {given}"
        if operands[0] == operands[1] and not given.is_float:  # Compilers warn of this comparison.
            return f"((void){operands[0]}, {int(kind in (Kind.EQ, Kind.LE, Kind.GE))})"
        return f"{operands[0]} {_COMPARISONS[kind]} {operands[1]}"
    assert not given.is_float and not result.is_float, f"host code cannot do `{kind}` from {given} to {result}"
    if kind in (Kind.CAST, Kind.BITCAST):
        return f"{operands[0]} != 0" if result is DType.BOOL else operands[0]
    if kind is Kind.CLZ:
        return f"leading_zeros({operands[0]}, {given.bits})"
    if given is DType.BOOL and kind is Kind.NOT:
        return f"!{operands[0]}"
    forms = _INTEGER | (_CHECKED if checked else _U64 if given is DType.U64 else {})
    assert kind in forms, f"host code cannot do `{kind}`"
    return forms[kind].format(*operands)


def literal(number: int | float, dtype: DType) -> str:
    """
    >>> literal(-2**63, DType.I64), literal(-3, DType.I32), literal(0.5, DType.F32), literal(1.0, DType.BF16)
    ('INT64_MIN', '(-3)', 'f32_from_bits(0x3f000000)', '0x3f80')
    """
    if dtype is DType.F32:
        return f"f32_from_bits(0x{struct.pack('>f', number).hex()})"
    if dtype is DType.F64:
        return f"f64_from_bits(0x{struct.pack('>d', number).hex()})"
    if dtype.is_float:
        import ml_dtypes  # noqa: F401  Loaded late, since such constants are rare.
        import numpy as np

        return hex(int.from_bytes(np.array(number, dtype.numpy_name).tobytes(), "little"))
    if number == -(2**63):
        return "INT64_MIN"
    return f"({number})" if number < 0 else str(number)
