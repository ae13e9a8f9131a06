"""Make the rings that `@pipeline` and `@via(tma)` call for, and give those that exist the depth that is asked.

    @pipeline(3) texpr.seq %k {             %at = texpr.let shared ring 3
      %at = texpr.let shared                texpr.seq %k {
      at = a[...]                     =>      texpr.produce %at { at = a[...] }
      (use %at)                               texpr.consume %at { (use %at) }
    }                                       }

The copy engine signals through a ring, so a copy that names it gets one, if only of one slot.
"""

from collections.abc import Callable

from mlir import ir
from mlir.dialects import func

from texpr_mlir.analysis.accesses import accesses_to
from texpr_mlir.analysis.effects import effects_of
from texpr_mlir.dialect import build
from texpr_mlir.dialect.buffers import level_of
from texpr_mlir.dialect.describe import buffer_name
from texpr_mlir.dialect.hints import hint_of
from texpr_mlir.dialect.ops import ConsumeOp, LetOp, Level, ParOp, ProduceOp, SeqOp, defining_op, source_of
from texpr_mlir.dialect.places import error_at
from texpr_mlir.dialect.scopes import outermost_pars, team_of
from texpr_mlir.dialect.structured import GenericOp, Structured
from texpr_mlir.dialect.traverse import (
    move,
    nested,
    parent_of,
    statement_in,
    statements,
    users_of,
)
from texpr_mlir.transforms.edits.nesting import lift_out
from texpr_mlir.transforms.edits.rewriting import before
from texpr_mlir.transforms.tiles.marks import is_tile_kernel
from texpr_mlir.transforms.tiles.rings import as_ring, make_ring
from texpr_mlir.transforms.tiles.units import asked_via


def pipeline_loops(function: func.FuncOp) -> None:
    for launch in outermost_pars(function):
        if not is_tile_kernel(launch):
            make_asked_rings(launch, lambda op: hint_of(op, "pipeline"))


def make_asked_rings(launch: ParOp, slots_for: Callable[[ir.OpView], int | None]) -> None:
    hinted = [
        op
        for op in nested(launch, GenericOp)
        if team_of(op) is not None and (slots_for(op) is not None or asked_via(op))
    ]
    loads: dict[ir.Block, list[Structured]] = {}
    for statement in map(Structured.of, hinted):
        holder, slots = parent_of(statement.op), slots_for(statement.op)
        by_engine = asked_via(statement.op) == "tma"
        if slots == 0:
            raise error_at(statement.op, "`@pipeline` needs at least one stage")
        if isinstance(holder, ProduceOp):
            if slots and level_of(statement.output) is Level.SHARED and _reads_global(statement):
                for ring in holder.operands:
                    source_of(ring, LetOp).ring = slots
        elif _is_load(statement) and (by_engine or (slots and isinstance(holder, SeqOp))):
            loads.setdefault(statement.op.operation.block, []).append(statement)
        elif by_engine and _is_store(statement):
            _ring_for_store(statement)
    for block, own in loads.items():
        _ring_for_loads(block, own, slots_for(own[0].op) or 1)


def _reads_global(statement: Structured) -> bool:
    return bool(statement.inputs) and all(level_of(source) is Level.GLOBAL for source in statement.inputs)


def _users_in_order(tile: ir.Value, block: ir.Block) -> list[ir.OpView]:
    """The statements of the block that use a plain shared tile; none if anything else does too."""
    let = defining_op(tile)
    if not isinstance(let, LetOp) or let.level is not Level.SHARED or let.ring or len(let.operands):
        return []
    users = [statement_in(block, access.op) for access in accesses_to(tile)]
    return [] if any(user is None for user in users) else [op for op in block if op in users]


def _is_load(statement: Structured) -> bool:
    """Whether it fills a whole tile from global memory before anything else in its block uses that."""
    users = _users_in_order(statement.output, statement.op.operation.block)
    return bool(users) and users[0] == statement.op and _reads_global(statement) and not statement.reads_output


def _is_store(statement: Structured) -> bool:
    users = _users_in_order(statement.inputs[0], statement.op.operation.block) if statement.is_copy else []
    return len(users) > 1 and users[-1] == statement.op


def _overwriters(load: ir.OpView) -> list[ir.OpView]:
    sources, later = effects_of(load).reads, filter(load.is_before_in_block, load.operation.block)
    return [op for op in later if not sources.isdisjoint(effects_of(op).writes)]


def _ring_for_loads(block: ir.Block, loads: list[Structured], slots: int) -> None:
    """Loads go round together until one of their tiles is read, or what one of them reads is written."""
    stops = [op for load in loads for op in (*_users_in_order(load.output, block)[1:], *_overwriters(load.op))]
    together = [load for load in loads if not any(stop.is_before_in_block(load.op) for stop in stops)]
    users = {op for load in together for op in _users_in_order(load.output, block)[1:]}
    rest = [op for op in statements(block) if together[-1].op.is_before_in_block(op)]
    if users:
        make_ring(together, rest[0], rest[-1], slots)
    if later := loads[len(together) :]:
        _ring_for_loads(later[0].op.operation.block, later, slots)


def _ring_for_store(store: Structured) -> None:
    tile, block = store.inputs[0], store.op.operation.block
    first = next(op for op in block if any(statement_in(block, user) == op for user in users_of(tile)))
    filling = [op for op in block if not op.is_before_in_block(first) and op.is_before_in_block(store.op)]
    as_ring(tile, 1)
    with before(first):
        produce = build.with_body(ProduceOp([tile]))
    move(filling, produce.body)
    for op in filling:  # What later statements need stays outside.
        escapes = any(statement_in(produce.body, user) is None for result in op.results for user in users_of(result))
        if escapes and not lift_out(op.results, produce):
            raise error_at(op, f"`{buffer_name(tile)}` is filled for TMA, so what it defines here cannot be used later")
    with before(store.op):
        move([store.op], build.with_body(ConsumeOp([tile])).body)
