"""Copy tensors of a product to the workspace, in the order in which its dimensions can all merge.

                                                  xs(a, b, e, f) = x(a, e, b, f)
    t(a, b, c) += x(a, e, b, f) * y(c, e, f)  =>  t(a, b, c) += xs(a, b, e, f) * y(c, e, f)

A factor that is computed is stored, and the images of a convolution get their channels last. A tensor that is in
order already stays where it is. The temporaries are built at the insertion point.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from mlir import ir

from texpr_mlir.analysis.expressions import Dimension, leaves
from texpr_mlir.analysis.placement import whole_axes
from texpr_mlir.dialect.buffers import extents_of, root_of
from texpr_mlir.dialect.describe import buffer_name
from texpr_mlir.dialect.types import Index
from texpr_mlir.transforms.edits.bodies import Place
from texpr_mlir.transforms.products.dimensions import Run, is_run_of, longest_run, written_places
from texpr_mlir.transforms.products.factors import Product, name_of_factor, place_of
from texpr_mlir.transforms.products.regions import Region, write_kernel
from texpr_mlir.transforms.products.results import Products
from texpr_mlir.transforms.terms.algebra import Form, Source, Term, Terms, reads_in
from texpr_mlir.transforms.terms.reading import Store

Copy = tuple[Mapping[int, Index], Store]  # With the extents of its dimensions.


@dataclass(frozen=True)
class Packed:
    products: Products
    before: tuple[Copy, ...] = ()
    after: tuple[Copy, ...] = ()


@contextmanager
def copying(packed: Packed) -> Iterator[Products]:
    """Builds the copies around what is built meanwhile."""
    terms = packed.products.region.terms

    def write(copies: Sequence[Copy]) -> None:
        for extents, store in copies:
            numbers = {terms.index(dimension): terms.index(n) for n, dimension in enumerate(store.dimensions)}
            own = replace(store, dimensions=tuple(range(len(numbers))), term=terms.substituted(store.term, numbers))
            write_kernel(terms, dict(enumerate(map(extents.__getitem__, store.dimensions))), [own])

    write(packed.before)
    yield packed.products
    write(packed.after)


def channel_of(terms: Terms, product: Product, factor: Term) -> tuple[int, int] | None:
    """For a factor that reads a convolution's patches: the axis of the images that is a depth, and that dimension."""
    if (
        factor.kind is not Form.READ
        or place_of(factor)
        or factor.condition.number != 1
        or factor.root != factor.detail.buffer
    ):
        return None
    subscripts = list(map(terms.poly, factor.indices))
    if not all(isinstance(leaf, Dimension | ir.BlockArgument) for index in subscripts for leaf in leaves(index)):
        return None
    others = {*product.rows, *product.columns, *product.depths}
    moving = [index.dimensions & others for index in factor.indices]
    bare = [
        (n, d)
        for n, own in enumerate(moving)
        for d in product.depths
        if own == {d} and subscripts[n].coefficient(Dimension(d)) == 1
    ]
    return bare[0] if len(bare) == 1 and len(subscripts) > 2 else None


def _own_order(factor: Term, dimensions: Sequence[int]) -> Run:
    """As they lie in the factor's tensor."""
    return tuple(dimension for dimension in place_of(factor) or dimensions if dimension in dimensions)


def pack_results(packed: Packed) -> Packed:
    region, first, before, after = packed.products.region, packed.products.first, [*packed.before], [*packed.after]
    runs = _own_order(first.factors.left, first.rows), _own_order(first.factors.right, first.columns)
    for number, store in enumerate(region.stores):
        place, axes = (store.target, store.dimensions), store.dimensions
        if (runs[1][-1] == axes[-1] or runs[1][-1] not in axes) and all(is_run_of(place, run) for run in runs):
            continue
        spanned = [dimension for run in runs for dimension in run if dimension in axes]
        order, old = (*(dimension for dimension in axes if dimension not in spanned), *spanned), region.element(*place)
        copy, element = region.temporary(old, order, f"{buffer_name(store.target)}_packed")
        before += [(region.extents, copy)] * (old in reads_in(region.roots))
        after.append((region.extents, replace(store, term=element)))
        stores = [replace(copy, term=own.term) if n == number else own for n, own in enumerate(region.stores)]
        region = replace(region, stores=stores).substituted({old: element})
    return Packed(Products(region), tuple(before), tuple(after))


def pack_factors(packed: Packed, *, transposes: bool) -> Packed:
    """`transposes` says that the unit takes a factor whose contiguous dimension is no depth."""
    region, first, written = packed.products.region, packed.products.first, written_places(packed.products.region)
    terms, copies, given = region.terms, [*packed.before], dict[Term, Term]()
    last = {dimension: n for _, axes in written for n, dimension in enumerate(axes)}
    runs = [longest_run(max(own, key=lambda d: last.get(d, d)), own, written) for own in (first.rows, first.columns)]
    channels = [found for factor in first.factors.both if (found := channel_of(terms, first, factor))]
    depths = _depth_order(first, channels[0][1] if channels else None)
    for product in packed.products.products:
        for factor, run in ((x, run) for x, run in zip(product.factors.both, runs, strict=True) if x not in given):
            lasts, axes = {depths[-1], *[run[-1]] * transposes}, place_of(factor)
            if (channel := channel_of(terms, product, factor)) is not None:
                if channel[0] != len(factor.indices) - 1:
                    copy, given[factor] = _channels_last(region, factor, channel[0])
                    copies.append(copy)
            elif axes is None or not _is_in_order(
                (factor.detail.buffer, axes), [run, depths[-1:] if channels else depths], lasts
            ):
                order = (*sorted(factor.dimensions - {*run, *depths}), *run, *depths)
                store, given[factor] = region.temporary(factor, order, f"{name_of_factor(terms, factor)}_packed")
                copies.append((region.extents, store))
    return replace(packed, products=Products(region.substituted(given)), before=tuple(copies))


def _depth_order(product: Product, channel: int | None) -> Run:
    """That of the factor with the most dimensions, of those that could then stay where they are."""
    places = [(factor.detail.buffer, axes) for factor in product.factors.both if (axes := place_of(factor))]
    orders = [(is_run_of(p, run := tuple(d for d in p[1] if d in product.depths)), len(p[1]), run) for p in places]
    order = max(orders)[2] if orders else product.depths
    return tuple(sorted(order, key=lambda dimension: dimension == channel))


def _is_in_order(place: Place, runs: Sequence[Run], lasts: set[int]) -> bool:
    buffer, map_ = place
    whole = whole_axes(buffer)
    is_dense = None not in whole and whole[-1] == root_of(buffer).type.rank - 1
    return is_dense and map_[-1] in lasts and all(is_run_of(place, run) for run in runs)


def _channels_last(region: Region, read: Term, axis: int) -> tuple[Copy, Term]:
    axes, whole = range(len(read.indices)), replace(region, extents=dict(enumerate(extents_of(read.root))))
    order = (*(n for n in axes if n != axis), axis)
    store, _ = whole.temporary(region.element(read.root, axes), order, f"{buffer_name(read.root)}_packed")
    source = Source(store.target, tuple(read.detail.edges[n] for n in order))
    return (whole.extents, store), region.terms.read(source, [read.indices[n] for n in order], read.pad)
