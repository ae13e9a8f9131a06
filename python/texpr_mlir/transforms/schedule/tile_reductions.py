"""Give a product of tiles a loop over short stretches of its reduced dimension.

                                              texpr.seq %k in 0 to cdiv(K, 64) {
    t(i, j) += a(i, k) * b(k, j)        =>      t(i, j) += a[:, %k * 64 for 64 pad](i, k) * b[...](k, j)
                                              }

Both operands read 0 beyond the end, which adds nothing to a sum of products. Further reduced dimensions join that loop.
This is for the user's own tile loops. A product whose operands are all tiles is left as it was tiled.
"""

from mlir import ir
from mlir.dialects import func

from texpr_mlir.analysis.contractions import Contraction
from texpr_mlir.analysis.expressions import is_multiple, poly_of
from texpr_mlir.dialect import build, indices
from texpr_mlir.dialect.ops import Edge, Subscript
from texpr_mlir.dialect.scopes import is_kernels_own
from texpr_mlir.dialect.structured import build_part
from texpr_mlir.transforms.edits.rewriting import before, digits_of
from texpr_mlir.transforms.tiles.feeds import products_on_tiles, tile_shape_for


def tile_reductions(function: func.FuncOp) -> None:
    for product in products_on_tiles(function):
        if not any(map(is_kernels_own, product.statement.inputs)):
            _loop_over(product, tile_shape_for(product).depth)


def _loop_over(product: Contraction, length: int) -> None:
    statement, depth, extents = product.statement, product.depth, product.statement.extents
    outer = [dimension for dimension in statement.reduced if dimension != depth]
    edge = Edge.INSIDE if is_multiple(poly_of(extents[depth]), length) else Edge.PAD
    with before(statement.op):
        counts = [*(extents[dimension] for dimension in outer), indices.cdiv(extents[depth], length)]
        if not indices.is_literal(counts[-1], 0):
            loop = build.seq(0, indices.product(counts), name="k")
            with ir.InsertionPoint(loop.body):
                *point, step = digits_of(loop.index, counts)
                cuts = dict(zip(outer, map(Subscript, point), strict=True))
                build_part(statement, cuts | {depth: Subscript(indices.mul(step, length), length, edge)})
    statement.op.erase()
