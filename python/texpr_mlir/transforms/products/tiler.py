"""Build the tile kernel of a region, under a schedule. It knows no kernel by name, only these rules.

1. Each term is computed in the outermost loop in which its dimensions are bound. Equal reads are one tile.
2. A reduction starts before its loop, accumulates inside, and finishes after it. One of a factor reads that one's tile.
3. A reduction over a dimension on the grid writes parts, which a second kernel combines.
4. A subscript that is constant over a tile, even one from data, becomes the start of a window.
5. Where a term is its reduction's identity outside a condition, that narrows the loop, and only edge tiles test it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from mlir import ir

from texpr_mlir.base.architectures import WARP_THREADS
from texpr_mlir.base.dtypes import DType
from texpr_mlir.dialect import build, indices, spelling
from texpr_mlir.dialect.attributes import TILE_MARKS, set_choice
from texpr_mlir.dialect.ops import Kind, Scope
from texpr_mlir.dialect.places import error_at
from texpr_mlir.dialect.scopes import is_batch_invariant
from texpr_mlir.dialect.types import Index, scalar_type
from texpr_mlir.transforms.edits.guards import when
from texpr_mlir.transforms.products.block import Block
from texpr_mlir.transforms.products.factors import Product, factors_in, place_of, product_of, side_of
from texpr_mlir.transforms.products.narrowing import zero_unless
from texpr_mlir.transforms.products.ranges import Ranges, share_of
from texpr_mlir.transforms.products.regions import Region
from texpr_mlir.transforms.products.searches import search
from texpr_mlir.transforms.products.weights import RunningMaximum
from texpr_mlir.transforms.terms.algebra import Form, Term, below, reads_in, totals_in
from texpr_mlir.transforms.terms.precision import approximated, inexact_in
from texpr_mlir.transforms.terms.reading import Store
from texpr_mlir.transforms.terms.running import maxima_of, weight_in
from texpr_mlir.transforms.terms.writing import to_hold
from texpr_mlir.transforms.threads.parts import Parts
from texpr_mlir.transforms.tiles.units import Unit

_PROBED = 32  # Indices of the depth, at a time.


@dataclass(frozen=True)
class Schedule:
    """A dimension that is neither on the grid nor whole is taken in order. One with no length has single indices."""

    grid: tuple[int, ...]
    lengths: Mapping[int, int]  # In the order of the axes of the tiles of results.
    whole: frozenset[int]
    names: Mapping[int, str]
    unit: Unit
    threads: int  # That compute a tile.
    marks: Mapping[str, int] = field(default_factory=dict)  # Of the grid.
    widens: bool = False  # Whether a left operand is computed in registers, from tiles of narrower matrices.
    kept: frozenset[int] = frozenset()  # Depths that tiles divide, of which the rows' factor has all in one tile.


def build_kernel(region: Region, schedule: Schedule, parts: Parts | None = None) -> None:
    """With `parts`, the blocks share the one dimension on the grid that the region reduces."""
    constants = {
        f"T{schedule.names[d]}": d for d in schedule.lengths if d not in schedule.whole and d in schedule.names
    }
    lengths = {d: spelling.named(None, name, schedule.lengths[d]) for name, d in constants.items()}
    schedule = replace(schedule, lengths={**schedule.lengths, **lengths})
    results = frozenset().union(*(store.dimensions for store in region.stores))

    def count_of(dimension: int) -> Index:
        if dimension in schedule.whole:
            return 1
        if parts is not None and dimension not in results:
            return parts.count
        count = indices.cdiv(region.extents[dimension], schedule.lengths.get(dimension, 1))
        if "share" not in schedule.marks or dimension != schedule.grid[-2]:
            return count
        blocks = spelling.named(None, "Share", schedule.marks["share"])
        return indices.mul(indices.cdiv(count, blocks), blocks)

    counts = {dimension: count_of(dimension) for dimension in schedule.grid}
    counts = {d: count for d, count in counts.items() if d in schedule.lengths or not indices.is_literal(count, 1)}
    names = [schedule.names.get(d, "batch") if d in results else "part" for d in counts]
    grid = build.par(list(counts.values()), names, Scope.GRID, schedule.threads)
    for name, choice in {"warps": schedule.threads // WARP_THREADS, **schedule.marks}.items():
        if choice != TILE_MARKS.get(name):
            set_choice(grid, name, choice)
    for name, dimension in constants.items():
        spelling.named(grid, name, schedule.lengths[dimension])
    if "share" in schedule.marks:
        spelling.named(grid, "Share", schedule.marks["share"])
    with ir.InsertionPoint(grid.body):
        point = dict.fromkeys(schedule.grid, 0) | dict(zip(counts, grid.indices, strict=True))
        shared = next((dimension for dimension in schedule.grid if dimension not in results), None)
        share = None if parts is None or shared is None else _Share(shared, parts.count, point.pop(shared))
        stores = region.stores if parts is None or share is None else parts.stores(share.number)
        _Tiler(Block(replace(region, stores=stores), schedule, grid), share).run(point, counts)


@dataclass(frozen=True)
class _Share:
    dimension: int
    count: Index
    number: Index


class _Tiler:
    def __init__(self, block: Block, share: _Share | None):
        self._block, self._share = block, share
        self._region, self._schedule, self._terms = block.region, block.schedule, block.terms
        self._roots: list[Term] = []
        self._are_exact = False
        self._sides: dict[Term, Term] = {}  # For each total of a factor, the tile in which its terms gather.

    def run(self, point: dict[int, Index], counts: Mapping[int, Index]) -> None:
        block, schedule = self._block, self._schedule
        self._roots = block.bind(self._region.roots, {d: n for d, n in point.items() if d not in schedule.lengths})
        for dimension in schedule.lengths:
            if dimension in schedule.whole:
                block.cut(dimension, 0)
            elif (number := point.get(dimension)) is not None:
                if self._grows_with(dimension):  # The longest go first.
                    number = indices.maximum(indices.sub(indices.sub(counts[dimension], 1), number), 0)
                is_paired = schedule.marks.get("share", 1) > 1 and dimension == schedule.grid[-2]
                block.cut(dimension, number, may_overhang=is_paired)
        self._finish(self._region.with_roots(self._roots).stores, point)

    def _grows_with(self, row: int) -> bool:
        for total in totals_in(self._roots):
            for key in total.detail.dimensions.intersection(self._schedule.lengths) - self._schedule.whole:
                ranges = Ranges(self._terms, key, [row])
                if ranges.grows_with(ranges.counting(total, total.operands[0]), row):
                    return True
        return False

    # Stores.

    def _finish(self, stores: Sequence[Store], point: Mapping[int, Index]) -> None:
        block = self._block
        self._prepare([store.term for store in stores])
        later = [store for store in stores if not block.cuts.keys() >= set(store.dimensions)]
        self._store([store for store in stores if store not in later], point)
        if later:
            dimension, roots = min(set(later[0].dimensions) - block.cuts.keys()), [store.term for store in later]
            self._stage_outside(totals_in(roots))
            with block.loops({dimension: (0, block.tiles_along(dimension))}):
                self._finish(later, point)

    def _store(self, stores: Sequence[Store], point: Mapping[int, Index]) -> None:
        """Of the blocks that have the same value to store, only the first does."""
        block, written = self._block, list[ir.Value]()
        roots = approximated(self._terms, block.sealed([store.term for store in stores]))
        for store, root in zip(stores, roots, strict=True):
            for term in block.outermost([root], lambda t, own=root: block.rank(t) < block.rank(own)):  # type: ignore[misc]
                if block.is_from_tiles(term) and not term.is_index:
                    block.hold(term)
            for read in reads_in([root]):
                if any(map(read.may_read, written)) and read not in block.held:
                    block.hold(read)
            written.append(store.target)
        for store, root in zip(stores, roots, strict=True):
            with when(
                *((Kind.EQ, n, 0) for d, n in point.items() if d not in {*store.dimensions, *self._schedule.whole})
            ):
                block.part.store(store, block.local(root))

    # Reductions.

    def _prepare(self, roots: Sequence[Term]) -> None:
        """Take the totals whose dimensions are bound. Those over one range that need not wait share a loop."""
        block = self._block
        while pending := [t for t in block.needed(roots) if t.kind is Form.TOTAL and t.dimensions <= block.cuts.keys()]:
            together = [total for total in pending if total.detail.dimensions == pending[0].detail.dimensions]
            self._reduce([total for total in together if set(pending).isdisjoint(self._awaited(total))])

    def _awaited(self, total: Term) -> list[Term]:
        return below(total.operands, lambda term: term not in self._block.held and term.kind is not Form.BASE)

    def _stage_outside(self, totals: Sequence[Term]) -> None:
        block = self._block
        for total in (total for total in totals if total not in block.held and not self._are_exact):
            product = product_of(self._terms, total)
            if product is None or product.factors.mask is not None:
                continue
            for factor in product.factors.both:
                if not (free := factor.dimensions - block.cuts.keys()):
                    block.operand(factor, product)
                elif free == {product.depth} and not total.dimensions <= block.cuts.keys():
                    block.keep(factor, product)

    def _reduce(self, totals: list[Term]) -> None:
        block, lengths = self._block, self._schedule.lengths
        looped = sorted(totals[0].detail.dimensions - block.cuts.keys(), key=lambda d: (d in lengths, d))
        if looped:
            self._stage_outside(totals_in(totals))
            self._hold_vectors([total.operands[0] for total in totals], runs=False)
        first = next(filter(None, (product_of(self._terms, total) for total in totals)), None)
        sides = [total for total in totals if looped and first is not None and side_of(first, total)]
        for total in totals:
            if total in sides:
                self._sides[total] = block.start_side(total, looped[-1])
            else:
                block.hold(total, self._terms.identity(total.detail.combiner, total.type))
        maxima = [
            RunningMaximum(block, maximum, is_fast=not self._are_exact) for maximum in maxima_of(self._terms, totals)
        ]
        if not looped:
            self._step(totals, maxima, {}, None)
        else:
            self._loop(totals, maxima, looped)
        for maximum in maxima:
            maximum.finish()
        for total in sides:
            block.finish_side(total, self._sides.pop(total), looped[-1])
        if looped and not self._are_exact:
            self._repair(totals, looped)

    def _loop(self, totals: list[Term], maxima: list[RunningMaximum], looped: list[int]) -> None:
        block, key = self._block, looped[-1]
        bounds = {dimension: self._bounds(totals, dimension) for dimension in looped}
        products = [product_of(self._terms, total) for total in totals]
        if self._are_exact or key not in self._schedule.lengths:
            self._each_index(totals, maxima, bounds)
            return
        length, extent, (first, end) = self._schedule.lengths[key], block.region.extents[key], bounds[key]
        are_products = all(product or total in self._sides for total, product in zip(totals, products, strict=True))
        is_ragged = not block.facts.is_multiple(extent, length)
        if is_ragged and any(product is not None and not product.factors.multiplies for product in products):
            # Zeros would count, and a mask would slow every step.
            full = indices.maximum(first, indices.minimum(end, indices.div(extent, length)))
            with block.loops(bounds | {key: (first, full)}, inside=True) as point:
                self._step(totals, maxima, point, key)
            self._each_index(totals, maxima, bounds | {key: (full, end)})
        elif (
            (share := self._share) and share.dimension == key and are_products and not block.ranges(key).limits(totals)
        ):
            # Zeros fill the last share, so that every block has as many steps.
            each = indices.cdiv(block.tiles_along(key), share.count)
            with block.loops(
                bounds | {key: (0, each)}, start=indices.mul(share.number, indices.mul(each, length))
            ) as point:
                self._step(totals, maxima, point, key)
        else:
            with block.loops(bounds) as point:
                self._step(totals, maxima, point, key)

    def _each_index(
        self, totals: list[Term], maxima: list[RunningMaximum], bounds: Mapping[int, tuple[Index, Index]]
    ) -> None:
        """Take the steps along the last dimension one index at a time."""
        key = list(bounds)[-1]
        if (length := self._schedule.lengths.get(key)) is not None:
            first, end = (indices.mul(bound, length) for bound in bounds[key])
            bounds = {**bounds, key: (first, indices.minimum(end, self._region.extents[key]))}
        with self._block.loops(bounds, singly=True) as point:
            self._step(totals, maxima, point, None)

    def _bounds(self, totals: Sequence[Term], dimension: int) -> tuple[Index, Index]:
        block, extent = self._block, self._region.extents[dimension]
        first, end = 0, extent
        if (length := self._schedule.lengths.get(dimension)) is not None:
            first, end = block.span(dimension, block.ranges(dimension).limits(totals), for_all=False).steps(
                extent, length
            )
        if self._share is not None and self._share.dimension == dimension:
            return share_of(first, end, self._share.count, self._share.number)
        return first, end

    def _step(
        self, totals: list[Term], maxima: list[RunningMaximum], point: Mapping[int, Index], key: int | None
    ) -> None:
        """Take one tile of terms into each total. `point` has the single indices, and `key` is cut anew."""
        block, tops = self._block, [maximum.top for maximum in maxima]
        summed = [total.operands[0] for total in totals]
        terms = dict(zip(totals, summed if maxima or not point else block.bind(summed, point), strict=True))
        products = {total: product for total, term in terms.items() if (product := self._product(total, term))}
        block.inexact |= inexact_in([*terms.values(), *self._roots])
        if point:
            self._hold_vectors(list(terms.values()), runs=True)
        self._prepare(list(terms.values()))
        rest = {
            total: term
            for total, term in terms.items()
            if total not in tops and total not in self._sides and not any(m.takes(total) for m in maxima)
        }
        if key is not None and not point:
            rest = {total: term for total, term in rest.items() if not search(block, total, term, key)}
        for total in [total for total in rest if maxima and total not in products and weight_in(total) is None]:
            block.accumulate(total, self._counted(total, rest.pop(total), []))  # Before weights take the scores' place.
        for maximum in maxima:
            maximum.advance(key)
        self._hold_shared(list(rest.values()), key)
        operands: dict[Term, list[Term]] = {}
        for total in sorted(rest, key=products.__contains__):
            for maximum in maxima:
                maximum.correct(total)
            if total in products:
                operands[total] = self._factors(products[total], maxima)
            else:
                block.accumulate(total, self._counted(total, rest[total], maxima))
        for total, factors in operands.items():
            block.multiply(total, rest[total], products[total], factors)
        for total, gathered in self._sides.items():
            block.add_to_side(total, gathered, terms[total], next(iter(products.values())))

    def _product(self, total: Term, term: Term) -> Product | None:
        """Unless the step has too few dimensions for tiles of both factors."""
        product = product_of(self._terms, total, term)
        has_tiles = product is not None and all(self._block.rank(factor) == 2 for factor in product.factors.both)
        return product if has_tiles and not self._are_exact else None

    def _hold_vectors(self, roots: list[Term], *, runs: bool) -> None:
        """Those along the rows, of which a thread has few, are on their way while a product runs.

        Unless the step surely `runs`, only those are loaded that cannot be out of bounds.
        """
        block, row = self._block, next(iter(self._schedule.lengths))
        needed = below(roots, lambda term: term not in block.held and term.kind not in (Form.TOTAL, Form.READ))
        if any(term.kind is Form.TOTAL and term not in block.held for term in needed) and not self._are_exact:
            for read in (term for term in needed if term.kind is Form.READ and term not in block.held):
                if read.dimensions == {row} and (runs or (place_of(read) and read.root == read.detail.buffer)):
                    block.hold(read)

    def _hold_shared(self, roots: list[Term], key: int | None) -> None:
        """What several statements would compute, and what has a mask that only edge tiles need test."""
        block = self._block
        ranges, own = None if key is None else block.ranges(key), set(block.needed(roots))

        def mask_of(term: Term) -> tuple[tuple[Term, ...], Term, Term] | None:
            is_tile = term in own and term.dimensions <= block.cuts.keys() and block.rank(term) == 2
            mask = ranges.as_mask(term) if ranges is not None and is_tile else None
            return mask if mask is not None and mask[0] else None

        for term in to_hold([*roots, *self._roots], block.held.__contains__, lambda term: mask_of(term) is not None):
            if term in own and block.rank(term) == 2 and block.is_from_tiles(term):
                mask = mask_of(term)
                block.hold(term, mask and mask[1])
                if mask is not None and key is not None:
                    block.mask_at_edges(term, key, mask[0], mask[2])

    def _counted(self, total: Term, term: Term, maxima: list[RunningMaximum]) -> Term:
        """A term of a reduction, with the identity beyond the end of its range."""
        if any(maximum.is_weight(term) for maximum in maxima):  # That is 0 there.
            return term
        inside = self._terms.all_of(map(self._block.inside, sorted(total.detail.dimensions)))
        return self._terms.apply(Kind.SELECT, inside, term, self._terms.identity(total.detail.combiner, term.type))

    def _factors(self, product: Product, maxima: list[RunningMaximum]) -> list[Term]:
        """With their mask. Those that other tiles give are held now, and the rest are staged when they are used."""
        block, mask, found = self._block, product.factors.mask, []
        for factor in product.factors.both:
            is_weight = any(maximum.is_weight(factor, mask) for maximum in maxima)
            own = product.factors.mask_on(self._terms, factor)
            found.append(factor if is_weight else zero_unless(self._terms, own, factor))
            if block.is_from_tiles(factor):
                block.operand(found[-1], product, is_zero=is_weight)
        return found

    def _repair(self, totals: list[Term], looped: list[int]) -> None:
        """A mask that only one factor takes gives 0 times the other. If that may be NaN, take the totals again."""
        block, terms = self._block, self._terms
        factors = [own for total in totals if (own := factors_in(total)) is not None and own.mask is not None]
        doubtful = [(f.mask, x) for f in factors for x in f.both if f.mask and not f.mask.dimensions <= x.dimensions]
        if not (doubtful := [(mask, factor) for mask, factor in doubtful if factor.dtype.is_float]):
            return
        row = next(iter(self._schedule.lengths))
        if is_batch_invariant(self._region.op) and any(row in factor.dimensions for _, factor in doubtful):
            raise error_at(self._region.op, "this masked product cannot be invariant", help="mask both its factors")
        bounds = {dimension: self._bounds(totals, dimension) for dimension in looped}
        found = terms.variable(terms.constant(0, scalar_type(DType.F32)), "non_finite")
        block.hold(found, terms.constant(0, found.type))
        for mask, factor in dict.fromkeys(doubtful):
            block.probe(found, factor, mask, bounds, _PROBED)
        with build.inside(build.branch(build.elemwise(Kind.ISNAN, build.read(block.held[found]))).then_block):
            self._are_exact = True
            with block.scope(
                forgets=[
                    term
                    for term in block.held
                    if term.dimensions and term not in totals and term.kind is not Form.TOTAL
                ]
            ):
                self._reduce(totals)
            self._are_exact = False
