"""Bring a region of products to the form that a plan needs, and read from it the sizes and the needs of that form."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from mlir import ir

from texpr_mlir.analysis.expressions import Dimension, is_multiple, poly_of
from texpr_mlir.analysis.liveness import is_always_written
from texpr_mlir.analysis.patches import as_patches
from texpr_mlir.analysis.placement import corner_of, whole_axes
from texpr_mlir.analysis.poly import Poly
from texpr_mlir.analysis.ragged import ragged_loops
from texpr_mlir.base.architectures import CopyEngine
from texpr_mlir.dialect.buffers import extents_of, tensors_behind, windows_over
from texpr_mlir.dialect.ops import Edge, Kind
from texpr_mlir.dialect.signature import as_argument, strides_of
from texpr_mlir.dialect.types import dtype_of
from texpr_mlir.targets.rules import im2col, wgmma
from texpr_mlir.targets.rules.rule import Declined
from texpr_mlir.transforms.products.costs import Problem
from texpr_mlir.transforms.products.dimensions import longest_run, merged, written_places
from texpr_mlir.transforms.products.factors import (
    Product,
    axes_of,
    contiguous,
    ends_in_zeros,
    name_of_factor,
    narrow_sources,
    place_of,
)
from texpr_mlir.transforms.products.packing import Packed, channel_of, pack_factors, pack_results
from texpr_mlir.transforms.products.padding import row_multiple
from texpr_mlir.transforms.products.plans import ROW_BYTES, Packing, Plan, Traits
from texpr_mlir.transforms.products.regions import Region
from texpr_mlir.transforms.products.results import Products
from texpr_mlir.transforms.terms.algebra import Form, Term, Terms, below, reads_in
from texpr_mlir.transforms.terms.reading import Store, can_fault, read_behind
from texpr_mlir.transforms.tiles.units import Unit, takes_either_order

# Instructions, roughly, for the kinds that take more than one.
_COSTS = dict.fromkeys((Kind.DIV, Kind.REM, Kind.SQRT, Kind.EXP, Kind.LOG, Kind.SIGMOID, Kind.SILU), 6)
_COSTS |= dict.fromkeys((Kind.TANH, Kind.ERF, Kind.GELU, Kind.GELU_TANH, Kind.POW, Kind.SIN, Kind.COS), 12)
_COSTS |= dict.fromkeys((Kind.TAN, Kind.ASIN, Kind.ACOS, Kind.ATAN, Kind.SINH, Kind.COSH, Kind.ERFC), 12)
_COSTS |= dict.fromkeys((Kind.CBRT, Kind.EXP10, Kind.LOG10, Kind.HYPOT), 12)
# The instructions that take as long as to move an element: in runs of 16 bytes, and with a sector to itself.
_SHORT_RUN_OPS, _SCATTERED_OPS = 16, 100


def traits_of(products: Products) -> Traits:
    first, op = products.first, products.region.op
    return Traits(
        first.unit(op),
        max(factor.dtype.size_bytes for factor in first.factors.both),
        first.total.dtype.size_bytes,
        len(products.products),
        poly_of(products.region.extents[first.column]).offset if products.reduces_rows else 0,
        not wgmma.sums_in_parts(op, first.factors.left.dtype) and products.block is None,
        first.factors.multiplies,
        any(
            not _is_window(products, product, factor)
            for product in products.products
            for factor in product.factors.both
        ),
        products.block,
        products.are_few([*products.batch, *first.rows]),
        _narrow_side(products),
    )


def _narrow_side(products: Products) -> int | None:
    def is_fit(product: Product, side: int) -> bool:
        (own, across), (other, _) = product.sides[side], product.sides[1 - side]
        sources = narrow_sources(products.region.terms, own, across, product.depth)
        return bool(sources) and own.dtype.bits == 16 and _is_window(products, product, other)

    sides = (0, 1) if products.first.unit(products.region.op) is not Unit.SCALAR else ()
    return next((side for side in sides if all(is_fit(product, side) for product in products.products)), None)


def _is_window(products: Products, product: Product, factor: Term) -> bool:
    spanned = (product.row, product.column, product.depth)
    return axes_of(products.region.terms, factor, spanned) is not None and product.factors.mask is None


class Arrangement(NamedTuple):
    """What plans must have in common to share the copies around their kernels, and their guard."""

    packing: Packing = Packing.NONE
    engine: bool = False
    by_threads: bool = False
    widens: bool = False

    @staticmethod
    def of(plan: Plan) -> "Arrangement":
        return Arrangement(plan.packing, plan.engine, plan.by_threads, plan.widens)


def arranged(products: Products, form: Arrangement) -> Packed:
    packed, first, terms = Packed(products), products.first, products.region.terms
    # The engine walks through the taps of a filter one by one, so they must not merge with the channels.
    has_taps = form.engine and any(channel_of(terms, first, factor) for factor in first.factors.both)
    if form.packing is Packing.ALL:
        packed = pack_results(packed)
    if form.packing is not Packing.NONE:
        packed = pack_factors(packed, transposes=_takes_either_order(products))
    region, first = packed.products.region, packed.products.first
    plain = [
        (x.detail.buffer, axes) for own in packed.products.products for x in own.factors.both if (axes := place_of(x))
    ]
    kinds = [(first.row, first.rows), (first.column, () if products.reduces_rows else first.columns)]
    kinds += [(first.depth, first.depths)] * (bool(plain) and not has_taps)
    for run in [longest_run(anchor, among, [*written_places(region), *plain]) for anchor, among in kinds]:
        region = merged(region, run)
    return replace(packed, products=Products(region))


def with_open_slices(products: Products) -> Products:
    """Read a slice of a factor in the tensor behind it, where only that makes its tiles boxes.

    A tile that overhangs then has the slice's neighbours, in rows or columns that are dropped.
    """
    region, given = products.region, dict[Term, Term]()
    written = {tensor for store in region.stores for tensor in tensors_behind(store.target)}

    def opens(read: Term, spanned: list[int]) -> bool:
        tensors, opened = tensors_behind(read.root), _opened(region.terms, read)
        if opened is read:
            return False
        was_box, is_box = (any(_is_box(region, x, spanned, last) for last in spanned) for x in (read, opened))
        return is_box and not was_box and written.isdisjoint(tensors) and all(map(is_always_written, tensors))

    for product in products.products if not ragged_loops(region.op) else ():
        for factor, across in product.sides:
            given |= {x: _opened(region.terms, x) for x in reads_in([factor]) if opens(x, [across, product.depth])}
    return Products(region.substituted(given)) if given else products


def _opened(terms: Terms, read: Term) -> Term:
    """An element of a slice, as one of its tensor. Any other read stays."""
    views = windows_over(read.detail.buffer)
    is_slice = len(views) == 1 and all(s.edge is Edge.INSIDE for s in views[0].subscripts) and place_of(read)
    return read_behind(terms, views[0], read.indices) if is_slice else read


def _takes_either_order(products: Products) -> bool:
    return takes_either_order(products.first.unit(products.region.op), products.first.factors.left.dtype)


def _bytes_touched(stores: Sequence[Store]) -> Poly:
    buffers = [*(read.detail.buffer for read in reads_in(store.term for store in stores)), *(s.target for s in stores)]
    sizes = (
        math.prod(map(poly_of, extents_of(x)), start=Poly(dtype_of(x.type).size_bytes)) for x in dict.fromkeys(buffers)
    )
    return sum(sizes, Poly())


def problem_of(packed: Packed) -> Problem[Poly]:
    products, first, region = packed.products, packed.products.first, packed.products.region
    extents, copies = {d: poly_of(n) for d, n in region.extents.items()}, [*packed.before, *packed.after]
    left, right = (below([factor]) for factor in first.factors.both)
    epilogues = [below([store.term], lambda term: term not in products.sums) for store in region.stores]
    return Problem(
        math.prod((extents[d] for d in products.outer if d not in (first.row, first.column)), start=Poly(1)),
        extents[first.row],
        extents[first.column],
        *products.passes_and_depth,
        _bytes_touched(region.stores),
        sum((_bytes_touched([store]) for _, store in copies), Poly()),
        traits_of(products),
        len(copies),
        (_arithmetic_ops(left), _arithmetic_ops(right)),
        (_address_ops(region.terms, first, left), _address_ops(region.terms, first, right)),
        sum(map(_arithmetic_ops, epilogues))
        + sum(_store_ops(products, s) for s in region.stores if first.column in s.dimensions),
    )


def _arithmetic_ops(terms: Sequence[Term]) -> int:
    return sum(_COSTS.get(t.kind, 1) for t in terms if isinstance(t.kind, Kind) and not t.operands[0].is_index)


def _address_ops(terms: Terms, product: Product, own: Sequence[Term]) -> int:
    """`own` ends with a factor, and has what it is made of."""
    is_scattered = contiguous(terms, own[-1]) not in (product.row, product.column, product.depth, None)
    return sum(isinstance(term.kind, Kind) and term.is_index for term in own) + _SCATTERED_OPS * is_scattered


def _store_ops(products: Products, store: Store) -> int:
    spanned = (products.first.row, products.first.column)
    if _may_be_box(products.region, products.region.element(store.target, store.dimensions), products.first):
        return 0
    return _SHORT_RUN_OPS if store.dimensions[-1] in spanned else _SCATTERED_OPS


def _is_box(region: Region, read: Term, spanned: Sequence[int], contiguous: int) -> bool:
    """Whether tiles of a read are boxes of its tensor, with zeros or nothing beyond the edge."""
    axes = axes_of(region.terms, read, spanned)
    if axes is None or not set(spanned) <= set(axes) or read.root.type.rank > CopyEngine.max_rank:
        return False
    whole, start = (
        whole_axes(read.detail.buffer),
        region.terms.poly(read.indices[-1]) - Poly.atom(Dimension(contiguous)),
    )
    views = windows_over(read.detail.buffer)
    is_sliced = bool(ragged_loops(region.op)) and read.root.type.rank < CopyEngine.max_rank
    is_whole = all(axis is not None for axis, dimension in zip(whole, axes, strict=True) if dimension is not None)
    is_whole |= is_sliced and all(s.edge is Edge.INSIDE or s.extent is None for view in views for s in view.subscripts)
    is_aligned = is_multiple(start, row_multiple(read.root)) and read.pad.is_zero
    is_corner = len(views) == 1 and corner_of(read.detail.buffer) is not None and views[0].subscripts[-1].extent
    fits = bool(is_corner) or (is_whole and whole[-1] == read.root.type.rank - 1)
    return fits and is_aligned and axes[-1] == contiguous


@dataclass(frozen=True)
class Needs:
    """What must hold for the copy engine to move a kernel's tiles."""

    tensors: tuple[ir.Value, ...]  # Roots, which must have extents in range and rows of whole 16-byte units.
    whole: frozenset[ir.Value]  # Those of which the kernel uses all, so that a padded copy can stand in.
    limits: tuple[tuple[Poly, int, int], ...]

    @property
    def arguments(self) -> list[ir.Value]:
        """Those that must be aligned."""
        return list(dict.fromkeys(t for root in self.tensors for t in tensors_behind(root) if as_argument(t)))


def _needs_of_threads(products: Products) -> Needs | Declined:
    """They load 16 bytes at a time from the matrices that a factor reads in runs, or unpacks from bytes."""
    terms, first, roots = products.region.terms, products.first, []
    for read in reads_in(factor for product in products.products for factor in product.factors.both):
        if len(read.indices) > 1 and (read.dimensions >= {first.depth} or place_of(read) is None):
            last = terms.poly(read.indices[-1])
            is_run = any(last.coefficient(Dimension(d)) == 1 for d in (first.row, first.column, first.depth))
            roots += [read.root] * (is_run or (read.dtype.size_bytes == 1 and place_of(read) is None))
    return Needs(tuple(dict.fromkeys(roots)), frozenset(), ()) if roots else Declined("no factor is read in runs")


def needs_of(products: Products, form: Arrangement) -> Needs | Declined:
    if form.by_threads:
        return _needs_of_threads(products)
    region, first, limits = products.region, products.first, list[tuple[Poly, int, int]]()
    factors = [(product, *side) for product in products.products for side in product.sides]
    sources: list[Term] = []
    for product, factor, across in list(factors) if form.widens else ():
        for plain, count in narrow_sources(region.terms, factor, across, product.depth).values():
            start = region.terms.poly(plain.indices[-1]) - Poly.atom(Dimension(product.depth))
            is_aligned = is_multiple(start, count * row_multiple(plain.root))
            if not is_aligned or not _is_box(region, plain, [across, product.depth], product.depth):
                return Declined(f"the tiles of `{name_of_factor(region.terms, plain)}` are not boxes")
            sources.append(plain)
            factors = [each for each in factors if each[1] is not factor]
    for product, factor, across in factors:
        if isinstance(found := _factor_needs(products, product, factor, across), Declined):
            return found
        limits += found
    reads = [*reads_in(region.roots), *(region.element(*place) for place in written_places(region))]
    reads = [] if form.widens and _narrow_side(products) == 1 else reads  # Transposed sums go straight to memory.
    boxes = [read for read in reads if place_of(read) and _may_be_box(region, read, first)]
    roots = tuple(dict.fromkeys(read.root for read in (*(factor for _, factor, _ in factors), *sources, *boxes)))
    # A window, or a gather with its own edges, would find other things beyond the end of a padded row.
    images = {factor for product, factor, _ in factors if factor.indices[-1] is region.terms.index(product.depth)}
    partly = {r.root for r in reads if r.root != r.detail.buffer or (place_of(r) is None and r not in images)}
    partly |= set(filter(strides_of, roots))
    pads = first.unit(region.op) is not Unit.SCALAR  # Which does nearly as well with rows as they are.
    pads &= not ragged_loops(region.op) and not form.widens
    return Needs(roots, frozenset(roots if pads else ()) - partly, tuple(limits))


def _may_be_box(region: Region, read: Term, product: Product) -> bool:
    """For a matrix of the epilogue. The tiles of a slice are boxes too, unless they overhang it along its rows."""
    spanned, last = [product.row, product.column], extents_of(read.root)[-1:]
    is_even = all(region.facts.is_multiple(extent, row_multiple(read.root)) for extent in last)
    return any(_is_box(region, x, spanned, product.column) for x in (read, *[_opened(region.terms, read)] * is_even))


def _factor_needs(
    products: Products, product: Product, factor: Term, across: int
) -> list[tuple[Poly, int, int]] | Declined:
    region, name, spanned = products.region, name_of_factor(products.region.terms, factor), [across, product.depth]
    if _is_window(products, product, factor) and axes_of(region.terms, factor, product.depths) is not None:
        lasts = [product.depth, *[across] * _takes_either_order(products)]
        if any(_is_box(region, factor, spanned, last) for last in lasts) and (
            products.blocks or _needs_no_mask(region, factor, product.depth)
        ):
            return []
        return Declined(f"the tiles of `{name}` are not boxes that the tensor cores can read")
    is_plain = factor.kind is Form.READ and factor.condition.number == 1 and product.factors.mask is None
    is_plain = is_plain and not can_fault(factor) and factor.pad.is_zero
    patches = (
        as_patches(factor.detail.buffer, list(map(region.terms.poly, factor.indices)), *spanned) if is_plain else None
    )
    if patches is None or not is_multiple(patches.first_channel, row_multiple(factor.root)):
        return Declined(f"the factor that reads `{name}` is computed, or gathered")
    if not _needs_no_mask(region, factor, product.depth):
        return Declined(f"the product takes only some of the channels of `{name}`")
    return im2col.limits_for(patches, region.op, region.extents) if product.unit(region.op) is Unit.WGMMA else []


def _needs_no_mask(region: Region, factor: Term, depth: int) -> bool:
    is_even = region.facts.is_multiple(region.extents[depth], ROW_BYTES // factor.dtype.size_bytes)
    return is_even or ends_in_zeros(region, factor, depth)
