"""Give a product of tiles a loop over short stretches of its reduced dimension.

                                              texpr.seq %k in 0 to cdiv(K, 64) {
    t(i, j) += a(i, k) * b(k, j)        =>      t(i, j) += a[:, %k * 64 for 64 pad](i, k) * b[...](k, j)
                                              }

Both operands read 0 beyond the end, which adds nothing to a sum of products. With other operators, the loop takes the
whole stretches and a last statement the rest. Further reduced dimensions become loops around that one, and the products
of one plan share their loops. A product whose operands are all tiles of the user's own is left as it was tiled.
"""

from collections.abc import Mapping, Sequence

from mlir import ir
from mlir.dialects import func

from texpr_mlir.analysis.contractions import Contraction
from texpr_mlir.analysis.expressions import is_multiple, poly_of
from texpr_mlir.dialect import build, indices
from texpr_mlir.dialect.buffers import let_of
from texpr_mlir.dialect.ops import Edge, Subscript
from texpr_mlir.dialect.scopes import outermost_pars, pars_around
from texpr_mlir.dialect.structured import build_part
from texpr_mlir.dialect.types import Index
from texpr_mlir.transforms.edits.rewriting import at_end_of, before, seq_nest
from texpr_mlir.transforms.tiles.feeds import kept_depth, plan_of, tile_products, tile_shape_for
from texpr_mlir.transforms.tiles.plans import Unit
from texpr_mlir.transforms.tiles.units import unit_for


def tile_reductions(function: func.FuncOp) -> None:
    for launch in outermost_pars(function):
        products = [product for product in tile_products(launch) if not _reads_tiles(product)]
        if (plan := plan_of(launch)) is not None:
            _loop_over(products, kept_depth(launch, products[0]), plan.tile.depth)
            continue
        for product in products:
            _loop_over([product], product.depth, tile_shape_for(product).depth)


def _reads_tiles(product: Contraction) -> bool:
    return any((let := let_of(operand)) is not None and pars_around(let) for operand in product.statement.inputs)


def _loop_over(products: Sequence[Contraction], depth: int, length: int) -> None:
    first, last = products[0], products[-1]
    extents = last.statement.extents
    outer = [dimension for dimension in last.statement.reduced if dimension != depth]
    passes, is_even = [extents[dimension] for dimension in outer], is_multiple(poly_of(extents[depth]), length)
    pads = first.is_sum_of_products and not is_even
    with before(last.statement.op):
        steps = (indices.cdiv if first.is_sum_of_products else indices.div)(extents[depth], length)
        if not indices.is_literal(steps, 0):
            block, point = _loops([*passes, steps], merged=unit_for(first) is not Unit.WGMMA)
            with at_end_of(block):
                stretch = Subscript(indices.mul(point[-1], length), length, Edge.PAD if pads else Edge.INSIDE)
                _build_parts(products, {**dict(zip(outer, map(Subscript, point), strict=False)), depth: stretch})
        if not pads and not is_even:
            rest = Subscript(indices.mul(steps, length), indices.rem(extents[depth], length))
            block, point = seq_nest(passes, ["r"] * len(outer))
            with at_end_of(block):
                _build_parts(products, {**dict(zip(outer, map(Subscript, point), strict=True)), depth: rest})
    for product in products:
        product.statement.op.erase()


def _loops(extents: Sequence[Index], *, merged: bool) -> tuple[ir.Block | None, list[Index]]:
    """Threads load ahead only within one loop, so for them the nest is `merged`."""
    if not merged:
        return seq_nest(extents, [*["r"] * (len(extents) - 1), "k"])
    loop, point = build.seq(0, indices.product(extents), name="k"), list[Index]()
    with ir.InsertionPoint(loop.body):
        rest: Index = loop.index
        for extent in extents[:0:-1]:
            divisor = indices.maximum(extent, 1)
            point, rest = [indices.rem(rest, divisor), *point], indices.div(rest, divisor)
    return loop.body, [rest, *point]


def _build_parts(products: Sequence[Contraction], cuts: Mapping[int, Subscript]) -> None:
    for product in products:
        with product.statement.op.location:
            build_part(product.statement, cuts)
