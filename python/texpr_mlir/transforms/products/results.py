"""Read a region as products whose results are tiled on the grid, or say why it is none.

    sum(m, n) = a product of left(m, k) and right(n, k), or the sum over blocks of the depth of such, each scaled
    total(m)  = a reduction over n, or its last dimension, of any function of the sums, if one tile can span that
    side(m)   = a reduction over k of any function of left(m, k), if there are few rows; likewise for the columns

Whatever is stored is a function of those.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from texpr_mlir.analysis.expressions import poly_of
from texpr_mlir.analysis.poly import Poly
from texpr_mlir.dialect import indices
from texpr_mlir.transforms.products.dimensions import can_split, divisor_of, split
from texpr_mlir.transforms.products.factors import Product, factors_in, product_of, side_of, unpacks
from texpr_mlir.transforms.products.regions import Region, Unfit
from texpr_mlir.transforms.terms.algebra import Term, totals_in
from texpr_mlir.transforms.tiles.shapes import TENSOR_CORE_PRODUCT
from texpr_mlir.transforms.tiles.units import Unit

_MAX_PRODUCTS = 2  # Their accumulators share the registers.
_LEAST_GROUP = 16  # Of rows or columns that share the other factor.
_SHALLOW = 256  # Up to this depth, storing one product for the other costs more than the smaller tiles of both.
_WIDE = 96  # With fewer columns, shared memory cannot keep up with the tensor cores.
_FILLING_SUMS = 64 * 128 * 128  # With these, most multiprocessors have a tile.
_FEW_ROWS = 128  # Up to here memory sets the pace.


@dataclass(frozen=True, eq=False)
class Products:
    region: Region

    @cached_property
    def products(self) -> list[Product]:
        totals = (total for total in totals_in(self.region.roots) if not totals_in(total.operands))
        return [product for total in totals if (product := product_of(self.region.terms, total))]

    @property
    def first(self) -> Product:
        return self.products[0]

    @cached_property
    def sums(self) -> list[Term]:
        """The totals that have an element for each of the result's."""
        wide = [
            total for total in totals_in(self.region.roots) if {self.first.row, self.first.column} <= total.dimensions
        ]
        return [total for total in wide if total not in totals_in(other.operands[0] for other in wide)]

    @cached_property
    def sides(self) -> list[Term]:
        """The totals of a factor."""
        return [total for total in totals_in(self.region.roots) if side_of(self.first, total) is not None]

    @property
    def outer(self) -> list[int]:
        return sorted(self.sums[0].dimensions)

    @property
    def batch(self) -> list[int]:
        return [d for d in self.outer if d not in (*self.first.rows, *self.first.columns)]

    @property
    def blocks(self) -> list[int]:
        """The dimensions that count the blocks of the depth."""
        return [] if self.sums[0] is self.first.total else sorted(self.sums[0].detail.dimensions)

    @property
    def block(self) -> int | None:
        """The depth of one, if there are blocks: 0 if it is no literal."""
        depth = self.region.extents[self.first.depth]
        return None if not self.blocks else depth if isinstance(depth, int) else 0

    @property
    def reduces_rows(self) -> bool:
        return any(self.first.column in total.detail.dimensions for total in totals_in(self.region.roots))

    def are_few(self, dimensions: Iterable[int]) -> bool:
        """By literal sizes or a `require`."""
        return math.prod(self.region.facts.interval(self.region.extents[d]).high for d in dimensions) <= _FEW_ROWS

    @property
    def passes_and_depth(self) -> tuple[Poly, Poly]:
        """The iterations of the reduced dimensions that a split cannot share, and of those that it can."""
        shared = {self.first.depth, *self.blocks[-1:]}
        others = {*self.first.total.detail.dimensions, *self.blocks} - shared
        passes, depth = (
            math.prod((poly_of(self.region.extents[d]) for d in own), start=Poly(1)) for own in (others, shared)
        )
        return passes, depth


def read_products(region: Region) -> Products:
    """Raises `Unfit`."""
    products = Products(_with_groups(region))
    region, inner = (
        products.region,
        [total for total in totals_in(products.region.roots) if not totals_in(total.operands)],
    )
    if not products.products:
        raise Unfit("")
    first, count = products.first, len(products.products)
    is_vector = any(all(indices.is_literal(region.extents[d], 1) for d in own) for own in (first.rows, first.columns))
    if is_vector and (first.unit(region.op) is Unit.SCALAR or not unpacks(first.total)):
        raise Unfit("")  # It reads each element of its matrix once, and memory sets the pace.

    def form(product: Product) -> tuple[object, ...]:
        types = [term.dtype for term in (*product.factors.both, product.total)]
        return (
            product.rows,
            product.columns,
            product.total.detail,
            product.total.dimensions,
            *types,
            product.factors.multiplies,
        )

    for side in products.sides:
        _check_side(products, side)
    if count + len(products.sides) < len(inner) or any(form(product) != form(first) for product in products.products):
        raise Unfit("its extents or types are not those of the product before it")
    if count > _MAX_PRODUCTS:
        raise Unfit("the registers hold the sums of two products at most")
    is_joint = all(set(totals_in([root])) >= {product.total for product in products.products} for root in region.roots)
    is_joint &= region.facts.interval(region.extents[first.depth]).high <= _SHALLOW
    if not is_joint and any(set(first.factors.both).isdisjoint(product.factors.both) for product in products.products):
        raise Unfit("it shares no operand with the product before it")
    ranges = {(total.detail.dimensions, total.dimensions) for total in products.sums}
    if len(ranges) > 1 or not {*first.rows, *first.columns} <= {*products.outer} <= first.total.dimensions:
        raise Unfit("its reductions run along different dimensions")
    for total in set(totals_in(region.roots)) - {*products.sums, *inner}:
        _check_row_reduction(products, total)
    outer = set(products.outer)
    if not all(set(store.dimensions) in (outer, outer - {first.column}) for store in region.stores):
        raise Unfit("something else needs the sum of each block" if products.blocks else "its loops differ")
    return products


def _check_side(products: Products, side: Term) -> None:
    region, first = products.region, products.first
    if products.blocks or first.unit(region.op) is Unit.SCALAR:
        raise Unfit("")
    if not products.are_few(side.dimensions):
        raise Unfit(f"it may have more than {_FEW_ROWS} rows, and every tile of the product would repeat it")


def _check_row_reduction(products: Products, total: Term) -> None:
    first, extents, facts = products.first, products.region.extents, products.region.facts
    is_along = total.detail.dimensions == {first.column} == {first.columns[-1]}  # Which it spans once packed, too.
    if not is_along or not total.dimensions <= {*products.outer}:
        raise Unfit("it does not run along the rows of the product before it")
    columns = extents[first.column]
    if not isinstance(columns, int) or columns > TENSOR_CORE_PRODUCT.columns // len(products.products) // (
        1 + bool(products.blocks)
    ):
        raise Unfit("a tile of the product before it may not span a whole row")
    least = math.prod(facts.interval(extents[dimension]).low for dimension in products.outer)
    if len(first.columns) > 1 and least < _FILLING_SUMS:
        raise Unfit("the product before it may have few rows, and is then faster with its depth split")
    if len(first.columns) > 1 and columns < _WIDE and facts.interval(extents[first.depth]).high > _SHALLOW:
        raise Unfit("tiles as narrow as its rows would slow the product before it")


def _with_groups(region: Region) -> Region:
    """Where one factor takes a dimension only in groups, as `f / F` does, each group is a product of its own."""
    terms = region.terms
    for total in totals_in(region.roots)[:1]:
        factors = factors_in(total)
        for factor in factors.both if factors is not None and product_of(terms, total) is None else ():
            for dimension in sorted(factor.dimensions & total.dimensions, reverse=True):
                size = divisor_of(terms, [factor], dimension) or 1
                if (
                    size >= _LEAST_GROUP
                    and region.facts.is_multiple(region.extents[dimension], size)
                    and can_split(region, dimension)
                ):
                    return split(region, dimension, size)[0]
    return region
