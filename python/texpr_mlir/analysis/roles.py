"""Which iterations of a `warpgroup` loop reach an op. A condition that the role does not settle lets all through."""

from mlir import ir

from texpr_mlir.analysis.expressions import poly_of
from texpr_mlir.analysis.facts import branches_around
from texpr_mlir.analysis.poly import Poly
from texpr_mlir.dialect.indices import TESTS
from texpr_mlir.dialect.ops import ElemwiseOp, Kind, ParOp, defining_op
from texpr_mlir.dialect.traverse import is_defined_in
from texpr_mlir.dialect.types import is_index


def roles_reaching(op: ir.OpView, team: ParOp) -> list[int]:
    branches = [(condition, holds) for condition, holds in branches_around(op) if is_defined_in(condition, team)]
    return [
        role
        for role in range(team.extents[0])
        if all(_value(condition, team.indices[0], role) in (None, holds) for condition, holds in branches)
    ]


def _value(condition: ir.Value, index: ir.Value, role: int) -> bool | None:
    op = defining_op(condition)
    if not isinstance(op, ElemwiseOp):
        return None
    if op.kind in TESTS and is_index(op.operands[0]):
        gap = poly_of(op.operands[0]) - poly_of(op.operands[1])
        known = gap.substitute(lambda atom: Poly(role) if atom == index else Poly.atom(atom)).constant
        return None if known is None else TESTS[op.kind](known, 0)
    if op.kind not in (Kind.AND, Kind.OR, Kind.NOT):
        return None
    values = [_value(operand, index, role) for operand in op.operands]
    if op.kind is Kind.NOT:
        return None if values[0] is None else not values[0]
    decisive = op.kind is Kind.OR
    return decisive if decisive in values else None if None in values else not decisive
