"""Follow absent values through functions of scalars."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from mlir import ir

from texpr_mlir.dialect.ops import ElemwiseOp, Kind, literal_of
from texpr_mlir.dialect.types import dtype_of
from texpr_mlir.transforms.overhang.absences import Absence, Absences, Presence, merged

# Of zeros, these give 0.
_KEEP_ZERO = frozenset(
    {Kind.CAST, Kind.NEG, Kind.ABS, Kind.ADD, Kind.SUB, Kind.MIN, Kind.MAX, Kind.OR, Kind.XOR, Kind.SQRT, Kind.TANH}
    | {Kind.SIN, Kind.ERF, Kind.EXPM1, Kind.LOG1P, Kind.SILU, Kind.GELU, Kind.GELU_TANH, Kind.FLOOR, Kind.ROUND}
    | {Kind.CEIL, Kind.FMA}
)


def of_function(op: ElemwiseOp, known: Mapping[ir.Value, Absences]) -> Absences:
    inputs = [known.get(operand, {}) for operand in op.operands]
    if op.kind is Kind.SELECT:
        return of_choice(op, op.operands[0], inputs)
    numbers = [literal_of(operand) for operand in op.operands]

    def is_zero(absence: Absence) -> bool:
        zeros = [own.get(absence, number == 0) for own, number in zip(inputs, numbers, strict=True)]
        if op.kind in (Kind.MUL, Kind.AND):
            # 0 times an infinity is NaN. Where track is lost, a factor that is present could not be masked anyway.
            finite = [
                zero or (number is not None and math.isfinite(number)) or (absence.gap is None and absence not in own)
                for zero, number, own in zip(zeros, numbers, inputs, strict=True)
            ]
            return any(zeros) and (all(finite) or not dtype_of(op.result.type).is_float)
        if op.kind is Kind.DIV:
            return zeros[0] and abs(numbers[1] or 0) > 0
        return op.kind in _KEEP_ZERO and all(zeros)

    return {absence: is_zero(absence) for own in inputs for absence in own}


def of_choice(op: ir.OpView, test: ir.Value, inputs: Sequence[Absences]) -> Absences:
    """`inputs` are those of the test and of the two sides. A side counts only where it is taken."""
    found = [(absence, False) for absence in inputs[0]]
    for holds, own, other in ((True, inputs[1], inputs[2]), (False, inputs[2], inputs[1])):
        for absence, is_zero in own.items():
            if absence in inputs[0] or not absence.can_hold(op, when=[(test, holds)]):
                continue
            is_plain = absence in other or absence.gap is None or absence.presence is not Presence.ABSENT
            if is_plain or not absence.can_hold(op, when=[(test, not holds)]):
                found.append((absence, is_zero and (other.get(absence, False) or absence.gap is None or not is_plain)))
            else:
                found.append((replace(absence, when=(*absence.when, (test, holds))), is_zero))
    return merged(found)
