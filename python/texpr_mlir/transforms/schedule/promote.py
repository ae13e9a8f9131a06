"""Put the factors of a product in tiles, which will go to shared memory, since many threads read each element.

                                                 %at = texpr.let : memref<128x64xbf16>
t(i, j) += bf16(a[...](i, k) * s) * bt(k, j) =>  at(i, k) = bf16(a[...](i, k) * s)
                                                 t(i, j) += at(i, k) * bt(k, j)

A tile keeps its tensor's contiguous dimension along its rows, unless the tensor cores need the depth there.
"""

import math

from mlir.dialects import func

from texpr_mlir.analysis.contractions import Contraction, Factor, contractions_in
from texpr_mlir.analysis.products import as_product
from texpr_mlir.dialect import build
from texpr_mlir.dialect.scopes import is_block_level, is_kernels_own, target_of
from texpr_mlir.dialect.structured import Map
from texpr_mlir.transforms.edits.bodies import Place, load_values, name_of_value, store_value
from texpr_mlir.transforms.edits.rewriting import before
from texpr_mlir.transforms.tiles.feeds import products_on_tiles
from texpr_mlir.transforms.tiles.units import Unit, takes_either_order, unit_of

_SHARE_OF_MEMORY = 1 / 3  # For one operand.


def promote(function: func.FuncOp) -> None:
    for product in [*products_on_tiles(function), *filter(_has_computed_factor, contractions_in(function))]:
        factors = sorted((product.left, product.right), key=lambda factor: factor.position or 0)
        orders = {factor: order for factor in factors if (order := _tile_order(product, factor)) is not None}
        if orders:
            load_values(product.statement, {x.value: _fill_tile(product, x, order) for x, order in orders.items()})


def _has_computed_factor(product: Contraction) -> bool:
    """And is for the tensor cores, which need that in a tile."""
    statement = product.statement
    is_tile = (
        is_block_level(statement.op) and statement.rank == 3 and all(isinstance(n, int) for n in statement.extents)
    )
    return is_tile and not as_product(statement) and unit_of(product) is not Unit.SCALAR


def _tile_order(product: Contraction, factor: Factor) -> Map | None:
    """The dimensions of the factor's tile, or None if it is to have none."""
    statement, extents = product.statement, product.statement.extents
    last = product.depth if factor.contiguous is None else factor.contiguous
    order = tuple(sorted(sorted(factor.dimensions), key=lambda dimension: dimension == last))
    if factor.position is not None:
        order = statement.maps[factor.position]
        if is_kernels_own(statement.operands[factor.position]):
            return None
    if not all(isinstance(extents[dimension], int) for dimension in order):
        return None
    if (
        math.prod(extents[d] for d in order) * factor.dtype.size_bytes
        > target_of(statement.op).shared_bytes * _SHARE_OF_MEMORY
    ):
        return None
    if not takes_either_order(unit_of(product), factor.dtype):
        return tuple(sorted(order, key=lambda dimension: dimension == product.depth))
    return order


def _fill_tile(product: Contraction, factor: Factor, order: Map) -> Place:
    statement = product.statement
    with before(statement.op):
        shape = [statement.extents[dimension] for dimension in order]
        tile = build.let(shape, factor.value.type, f"{name_of_value(statement, factor.value)}_tile")
        store_value(statement, factor.value, (tile, order))
    return tile, order
