"""Give a product of tiles a loop over short stretches of its reduced dimension.

                                              texpr.seq %k in 0 to cdiv(K, 64) {
    t(i, j) += a(i, k) * b(k, j)        =>      t(i, j) += a[:, %k * 64 for 64 pad](i, k) * b[...](k, j)
                                              }

Both operands read 0 beyond the end, which adds nothing. Further reduced dimensions become loops around that one. A
product whose operands are all tiles of the user's own is left as it was tiled.
"""

from mlir import ir
from mlir.dialects import func

from texpr_mlir.dialect import build, indices
from texpr_mlir.dialect.buffers import let_of
from texpr_mlir.dialect.ops import Edge, Subscript
from texpr_mlir.dialect.scopes import pars_around
from texpr_mlir.dialect.structured import build_part
from texpr_mlir.transforms.products import tile_products, tile_shape_for
from texpr_mlir.transforms.rewriting import at_end_of, before, seq_nest


def tile_reductions(function: func.FuncOp) -> None:
    for product in tile_products(function):
        statement, extents = product.statement, product.statement.extents
        if any((let := let_of(operand)) is not None and pars_around(let) for operand in statement.inputs):
            continue
        outer = [dimension for dimension in statement.reduced if dimension != product.depth]
        depth, length = extents[product.depth], tile_shape_for(product).depth
        with before(statement.op):
            steps = indices.cdiv(depth, length)
            block, outer_indices = seq_nest([extents[dimension] for dimension in outer], ["r"] * len(outer))
            with at_end_of(block):
                loop = build.seq(0, steps, name="k")
            with ir.InsertionPoint(loop.body):
                edge = Edge.INSIDE if isinstance(depth, int) and depth % length == 0 else Edge.PAD
                cuts = {dimension: Subscript(index) for dimension, index in zip(outer, outer_indices, strict=True)}
                build_part(statement, cuts | {product.depth: Subscript(indices.mul(loop.index, length), length, edge)})
        statement.op.erase()
