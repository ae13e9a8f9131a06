"""Turn the hints that lowering must obey into attributes of the tile statements that they are meant for.

    acc = 0                  asked: via = wgmma          acc = 0
    acc += a_tile * b_tile   asked: via = wgmma    =>    acc += a_tile * b_tile    {texpr.via = "wgmma"}

One statement of the source may have become several. The hint is for its reductions or, if it has none, for those that
write what the last one does. On a `produce`, it is for each statement.
"""

from mlir import ir
from mlir.dialects import func

from texpr_mlir.dialect.attributes import choice_of, set_choice
from texpr_mlir.dialect.buffers import root_of
from texpr_mlir.dialect.hints import hint_of, hints_of
from texpr_mlir.dialect.ops import BindOp, ProduceOp, SeqOp
from texpr_mlir.dialect.places import error_at
from texpr_mlir.dialect.scopes import launch_of
from texpr_mlir.dialect.structured import GenericOp, Structured
from texpr_mlir.dialect.traverse import nested, parent_of


def settle_hints(function: func.FuncOp) -> None:
    hinted = [op for op in nested(function, (GenericOp, BindOp)) if hints_of(op)]
    for name in ("via", "spread"):
        by_statement: dict[int, list[ir.OpView]] = {}
        for op in hinted:
            if hint := hints_of(op).get(name):
                by_statement.setdefault(hint.statement, []).append(op)
        for ops in by_statement.values():
            _settle(name, ops)
    _check_tiles([op for op in hinted if hint_of(op, "tile")])
    for loop in nested(function, SeqOp):
        if choice_of(loop, "unroll"):
            _settle_unroll(loop)


def _settle(name: str, ops: list[ir.OpView]) -> None:
    statements = [Structured.of(op) for op in ops if isinstance(op, GenericOp)]
    if not statements:
        note = "that is a copy, map or reduction of whole tiles, which the threads of a scope carry out together"
        raise error_at(ops[0], f"`@{name}` needs a tile statement, and this is a loop or a single element", note)
    last = {launch_of(statement.op): root_of(statement.output) for statement in statements}
    reductions = [statement for statement in statements if statement.reduced]
    fills = [s for s in statements if isinstance(turn := parent_of(s.op), ProduceOp) and name in hints_of(turn)]
    for statement in fills or reductions or [s for s in statements if root_of(s.output) == last[launch_of(s.op)]]:
        set_choice(statement.op, name, hint_of(statement.op, name))


def _check_tiles(ops: list[ir.OpView]) -> None:
    def is_tiled(op: ir.OpView) -> bool:
        statement = Structured.of(op) if isinstance(op, GenericOp) else None
        return statement is not None and hint_of(op, "tile")[-1] in [statement.extents[d] for d in statement.reduced]

    met = {hints_of(op)["tile"].statement for op in ops if is_tiled(op)}
    for op in ops:
        if hints_of(op)["tile"].statement not in met:
            raise error_at(op, "`@tile` needs a product of matrices that the compiler tiles")


def _settle_unroll(loop: SeqOp) -> None:
    if len(loop.operands):
        hint = "fix them with `-D`, or write `@unroll(4)` to unroll it in part"
        raise error_at(loop, "this loop cannot be unrolled, as its bounds are not known at build", help=hint)
    del loop.attributes["texpr.unroll"]
    loop.unroll = True
