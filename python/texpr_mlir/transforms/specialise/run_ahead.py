"""Where one team both fills a ring and empties it, fill each slot some steps before it is used.

                                        texpr.seq %k in 0 to min(%n, 3) { texpr.produce %at { at = a[%k] } }
    texpr.seq %k in 0 to %n {           texpr.seq %k in 0 to %n {
      texpr.produce %at { at = a[%k] }    texpr.consume %at { ... }
      texpr.consume %at { ... }     =>    scf.if %k + 3 < %n { texpr.produce %at { at = a[%k + 3] } }
    }                                   }

That is for four slots. The spare one lets a step do with one barrier; a ring of two has none, and is filled first.
"""

from mlir import ir
from mlir.dialects import func

from texpr_mlir.analysis.accesses import accesses_in
from texpr_mlir.analysis.invariance import slice_of
from texpr_mlir.dialect import build, indices
from texpr_mlir.dialect.buffers import level_of
from texpr_mlir.dialect.describe import buffer_name
from texpr_mlir.dialect.native import free_values
from texpr_mlir.dialect.ops import ConsumeOp, Kind, LetOp, Level, ProduceOp, SeqOp, ViewOp, source_of
from texpr_mlir.dialect.traverse import clone_all, erase_unused, is_defined_in, is_pure, nested, parent_of, users_of
from texpr_mlir.dialect.types import Index
from texpr_mlir.transforms.choices import journal
from texpr_mlir.transforms.edits.rewriting import before


def run_ahead(function: func.FuncOp) -> None:
    for produce in nested(function, ProduceOp):
        loop, ring = parent_of(produce), produce.operands[0]
        if (
            not isinstance(loop, SeqOp)
            or loop.until is not None
            or loop.unroll
            or (source_of(ring, LetOp).ring or 1) < 2
        ):
            continue
        others = [op for op in users_of(ring) if isinstance(op, ProduceOp | ConsumeOp) and op != produce]
        if (
            len(others) != 1
            or others[0] not in nested(loop, ConsumeOp)
            or not _is_once_a_step(others[0], produce, loop)
        ):
            continue
        holds_slot = others[0].overlap and source_of(ring, LetOp).ring == 2  # The only one that could be filled.
        if not holds_slot and (inputs := _inputs(produce, loop)) is not None:
            _skew(loop, produce, others[0], inputs)
    erase_unused(function)


def _is_once_a_step(consume: ir.OpView, produce: ProduceOp, loop: SeqOp) -> bool:
    while isinstance(parent := parent_of(consume), ConsumeOp):
        consume = parent
    return parent == loop and produce.is_before_in_block(consume)


def _inputs(produce: ProduceOp, loop: SeqOp) -> list[ir.OpView] | None:
    """The loop's ops that a `produce` needs, if it touches only its rings and tensors that the loop never writes."""
    used = free_values(produce)
    inputs, rings = slice_of(used, lambda value: not is_defined_in(value, loop)), list(produce.operands)
    if not all(is_pure(op) or isinstance(op, ViewOp) for op in inputs) or any(is_defined_in(r, loop) for r in rings):
        return None
    written = {access.root for access in accesses_in(loop) if access.writes}
    touched = {access.root for op in (*inputs, produce) for access in accesses_in(op)}
    sources = touched - set(rings)
    return inputs if all(level_of(root) is Level.GLOBAL and root not in written for root in sources) else None


def _skew(loop: SeqOp, produce: ProduceOp, consume: ConsumeOp, inputs: list[ir.OpView]) -> None:
    (lower, upper, step), steps = loop.bounds, (source_of(produce.operands[0], LetOp).ring or 1) - 1

    def fill(block: ir.Block, index: Index) -> None:
        with build.inside(block):
            clone_all([*inputs, produce], {loop.index: build.index(index)})

    with before(loop):
        distance = indices.mul(step, steps)
        first = build.seq(lower, indices.minimum(upper, indices.add(lower, distance)), step, "ahead")
        fill(first.body, first.index)
    with before(produce):
        later = indices.add(loop.index, distance)
        guard = build.branch(build.elemwise(Kind.LT, later, upper))
        fill(guard.then_block, later)
    if steps > 1:
        guard.move_after(consume if parent_of(consume) == loop else loop.body.operations[len(loop.body.operations) - 1])
    journal.note(loop, f"`{buffer_name(produce.operands[0])}` is filled {steps} step{'s' * (steps > 1)} ahead")
    produce.erase()
