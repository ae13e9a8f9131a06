"""Write a recurrence whose every step is used as updates of its variable, which is how a scan is known.

m = max(m, x[%i]);  y[%i] = m                  m max= x[%i];  y[%i] = m
h = a[%i] * h + x[%i];  y[%i] = h      =>      h *= a[%i];  h += x[%i];  y[%i] = h
"""

from mlir import ir
from mlir.dialects import func

from texpr_mlir.dialect import build
from texpr_mlir.dialect.ops import BindOp, ElemwiseOp, Kind, SeqOp, ViewOp, defining_op
from texpr_mlir.dialect.scopes import pars_around
from texpr_mlir.dialect.traverse import erase_unused, nested, replace, statement_in, users_of
from texpr_mlir.transforms.edits.rewriting import before

_COMBINERS = (Kind.ADD, Kind.MUL, Kind.MAX, Kind.MIN)


def spell_updates(function: func.FuncOp) -> None:
    for loop in nested(function, SeqOp):
        if len(nested(loop, SeqOp)) == 1 and all(par.scope is None for par in pars_around(loop)):
            for bind in [op for op in loop.body if isinstance(op, BindOp)]:
                if bind.combiner is None and not bind.base.type.rank and not bind.atomic:
                    _spell(bind, loop)
    erase_unused(function)


def _spell(bind: BindOp, loop: SeqOp) -> None:
    users = [(op, holder) for op in users_of(bind.base) if op != bind and (holder := statement_in(loop.body, op))]
    earlier = [op for op, holder in users if holder.is_before_in_block(bind)]
    is_used = len(users) > 1 or len(users_of(bind.value)) > 1
    if len(earlier) != 1 or not is_used or not all(isinstance(op, ViewOp) and not op.is_window for op, _ in users):
        return
    if updates := _updates(bind.value, earlier[0].result):
        made = defining_op(bind.value)
        with before(made):
            for kind, term in updates:
                build.bind(bind.base, [], term, kind)
            new = build.read(bind.base)
        bind.erase()
        replace(made, new)


def _updates(new: ir.Value, old: ir.Value) -> list[tuple[Kind, ir.Value]]:
    """What makes the one value from the other, if nothing else needs a value on the way."""

    def step(value: ir.Value) -> tuple[ElemwiseOp, list[ir.Value]] | None:
        op, *others = users_of(value) or [None]
        is_plain = isinstance(op, ElemwiseOp) and not others and op.operation.block == new.owner.operation.block
        return (op, [operand for operand in op.operands if operand != value]) if is_plain else None

    if defining_op(new) is None or (first := step(old)) is None or len(first[1]) != len(first[0].operands) - 1:
        return []
    op, terms = first
    if op.result == new and op.kind is Kind.FMA and op.operands[2] != old:
        return list(zip((Kind.MUL, Kind.ADD), terms, strict=True))
    if op.result == new:
        return [(op.kind, terms[0])] if op.kind in _COMBINERS else []
    last, added = step(op.result) or (op, [])
    is_linear = op.kind is Kind.MUL and last.kind is Kind.ADD and last.result == new and len(added) == 1
    return [(Kind.MUL, terms[0]), (Kind.ADD, added[0])] if is_linear else []
