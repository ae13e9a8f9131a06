"""Decide how the iterations of a `par` that update one element take turns.

A scatter becomes atomic. Any other reduction must give the same bits on every run, so its dimensions become `seq`
loops, unless that would leave no parallel work and the order cannot matter.

    texpr.par (%i, %k) in (%N, %K) {          texpr.par (%i) in (%N) {
      texpr.bind %y[%i] add %v          =>      texpr.seq %k in 0 to %K { texpr.bind %y[%i] add %v }
    }                                         }
"""

from mlir import ir
from mlir.dialects import func

from texpr_mlir.analysis.accesses import Access, accesses_in
from texpr_mlir.analysis.constraints import Constraints
from texpr_mlir.analysis.dependences import Collision, collisions
from texpr_mlir.analysis.expressions import leaves
from texpr_mlir.dialect import build
from texpr_mlir.dialect.ops import Kind, ParOp
from texpr_mlir.dialect.traverse import is_defined_in, nested
from texpr_mlir.dialect.types import dtype_of
from texpr_mlir.transforms.rewriting import at_end_of, before, index_names, seq_nest, take_body


def order_reductions(function: func.FuncOp) -> None:
    for loop in reversed(nested(function, ParOp)):
        if loop.scope is not None:
            continue
        reductions = [collision for collision in collisions(loop) if collision.is_reduction]
        regular = [collision for collision in reductions if not _is_scatter(loop, collision)]
        serial = {index for collision in regular for index in collision.indices}
        if len(serial) == len(loop.indices) and all(_commutes(c.first) and _commutes(c.second) for c in regular):
            serial, regular = set(), []
        atomic = {(c.first.root, c.first.combiner) for c in reductions if not any(c is other for other in regular)}
        for access in accesses_in(loop) if atomic else ():
            if (access.root, access.combiner) in atomic:
                access.op.atomic = True
        if serial:
            _serialise(loop, serial)


def _is_scatter(loop: ParOp, collision: Collision) -> bool:
    """Whether data decides which elements are updated: through an index, or the bounds of an inner loop."""
    places = [*collision.first.root_indices, *collision.second.root_indices]
    constraints = Constraints(loop)
    for index in places:
        constraints.term(index)
    inner = [leaf for index in places for leaf in leaves(index) if isinstance(leaf, ir.BlockArgument)]
    by_inner_loop = any(is_defined_in(leaf, loop) and leaf not in loop.indices for leaf in inner)
    return not constraints.exact_inside or (by_inner_loop and not collision.constraints.exact_inside)


def _commutes(access: Access) -> bool:
    """Whether updates like this one give the same bits in any order."""
    element, value = dtype_of(access.buffer.type), dtype_of(access.op.value.type)
    if element.is_float or value.is_float:
        return element.is_float and value.is_float and access.combiner in (Kind.MIN, Kind.MAX)
    return element == value or (element.bits > 1 and access.combiner not in (Kind.MIN, Kind.MAX))


def _serialise(loop: ParOp, serial: set[ir.Value]) -> None:
    dimensions = list(zip(loop.indices, loop.extents, index_names(loop), strict=True))
    outer = [dimension for dimension in dimensions if dimension[0] not in serial]
    inner = [dimension for dimension in dimensions if dimension[0] in serial]
    with before(loop):
        par = build.par([extent for _, extent, _ in outer], [name for *_, name in outer]) if outer else None
        with at_end_of(None if par is None else par.body):
            block, made = seq_nest([extent for _, extent, _ in inner], [name for *_, name in inner])
    made = made if par is None else [*par.indices, *made]
    new = dict(zip((index for index, *_ in (*outer, *inner)), made, strict=True))
    take_body(loop, block, [new[index] for index in loop.indices])
