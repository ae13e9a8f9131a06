"""Let each step's products run while the next step's are issued, and wait only after the loop.

    texpr.seq %k {                                texpr.seq %k {
      texpr.consume %at { ct += at ... }    =>      texpr.consume %at overlap { ct += at ... }
    }                                             }
                                                  texpr.drain %at

Nothing else in the loop may touch an accumulator, so it may hold nothing else but the ring's own `produce`.
"""

from mlir import ir
from mlir.dialects import func

from texpr_mlir.dialect.buffers import level_of, root_of
from texpr_mlir.dialect.ops import ConsumeOp, DrainOp, Level, ProduceOp, SeqOp
from texpr_mlir.dialect.structured import structured_in
from texpr_mlir.dialect.traverse import nested, parent_of, statements
from texpr_mlir.targets.rules import wgmma
from texpr_mlir.transforms.edits.rewriting import before
from texpr_mlir.transforms.tiles.feeds import suits_tensor_cores


def overlap_products(function: func.FuncOp) -> None:
    for consume in nested(function, ConsumeOp):
        rings = list(consume.operands)
        if consume.overlap or not all(map(suits_tensor_cores, statements(consume.body))):
            continue
        products = structured_in(consume)
        if not all(level_of(p.output) is Level.REG and all(root_of(x) in rings for x in p.inputs) for p in products):
            continue
        if not all(map(wgmma.can_overlap, products)):
            continue
        outermost = consume
        while isinstance(loop := parent_of(outermost), SeqOp) and _holds_only(loop, outermost, rings):
            outermost = loop
        if outermost != consume:
            consume.overlap = True
            with before(outermost):
                DrainOp(rings).move_after(outermost)


def _holds_only(loop: SeqOp, inner: ir.OpView, rings: list[ir.Value]) -> bool:
    others = [op for op in statements(loop.body) if op != inner]
    return (
        loop.until is None
        and not loop.unroll
        and all(isinstance(op, ProduceOp) and list(op.operands) == rings for op in others)
    )
