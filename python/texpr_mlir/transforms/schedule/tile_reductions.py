"""Give a product of tiles a loop over short stretches of its reduced dimension.

                                              texpr.seq %k in 0 to cdiv(K, 64) {
    t(i, j) += a(i, k) * b(k, j)        =>      t(i, j) += a[:, %k * 64 for 64 pad](i, k) * b[...](k, j)
                                              }

Both operands read 0 beyond the end, which adds nothing. Further reduced dimensions become loops around that one, and
the products of one plan share their loops. A product whose operands are all tiles of the user's own is left as it was
tiled.
"""

from collections.abc import Sequence

from mlir import ir
from mlir.dialects import func

from texpr_mlir.analysis.contractions import Contraction
from texpr_mlir.analysis.expressions import is_multiple, poly_of
from texpr_mlir.dialect import build, indices
from texpr_mlir.dialect.buffers import let_of
from texpr_mlir.dialect.ops import Edge, Subscript
from texpr_mlir.dialect.scopes import outermost_pars, pars_around
from texpr_mlir.dialect.structured import build_part
from texpr_mlir.transforms.products import plan_of, tile_products, tile_shape_for
from texpr_mlir.transforms.rewriting import at_end_of, before, seq_nest


def tile_reductions(function: func.FuncOp) -> None:
    for launch in outermost_pars(function):
        products = [product for product in tile_products(launch) if not _reads_tiles(product)]
        if (plan := plan_of(launch)) is not None:
            _loop_over(products, plan.tile.depth)
            continue
        for product in products:
            _loop_over([product], tile_shape_for(product).depth)


def _reads_tiles(product: Contraction) -> bool:
    return any((let := let_of(operand)) is not None and pars_around(let) for operand in product.statement.inputs)


def _loop_over(products: Sequence[Contraction], length: int) -> None:
    last = products[-1]
    depth, extents = products[0].depth, last.statement.extents
    outer = [dimension for dimension in last.statement.reduced if dimension != depth]
    with before(last.statement.op):
        steps = indices.cdiv(extents[depth], length)
        block, outer_indices = seq_nest([extents[dimension] for dimension in outer], ["r"] * len(outer))
        with at_end_of(block):
            loop = build.seq(0, steps, name="k")
        with ir.InsertionPoint(loop.body):
            edge = Edge.INSIDE if is_multiple(poly_of(extents[depth]), length) else Edge.PAD
            cuts = {dimension: Subscript(index) for dimension, index in zip(outer, outer_indices, strict=True)}
            cuts[depth] = Subscript(indices.mul(loop.index, length), length, edge)
            for product in products:
                with product.statement.op.location:
                    build_part(product.statement, cuts)
    for product in products:
        product.statement.op.erase()
