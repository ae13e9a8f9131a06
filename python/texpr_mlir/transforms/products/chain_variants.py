"""Build the variants of a chain's kernel.

    scf.if (few tiles, or few rows) && (many keys) {
      ...blocks share the keys, and a second kernel combines their parts...
    } else { texpr.par grid (%batch, %row) { texpr.seq %key { ... } } }

A single row that the tensor cores cannot take has no tiles: see `single_row.py`.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from texpr_mlir.analysis.invariance import is_function_of_sizes
from texpr_mlir.analysis.ragged import limits_of, ragged_loops, slices_in
from texpr_mlir.dialect import indices
from texpr_mlir.dialect.buffers import extents_of, tensors_behind
from texpr_mlir.dialect.scopes import is_batch_invariant, target_of
from texpr_mlir.dialect.types import Index
from texpr_mlir.targets.nvvm.vectors import VECTOR_BYTES
from texpr_mlir.transforms.choices import journal, steering
from texpr_mlir.transforms.edits.guards import Guard, build_variants
from texpr_mlir.transforms.edits.upper_bounds import bound_given
from texpr_mlir.transforms.products.asked_plans import chain_as_asked
from texpr_mlir.transforms.products.chain_shapes import choose_schedule, other_schedules, with_few_rows
from texpr_mlir.transforms.products.chains import Chain
from texpr_mlir.transforms.products.single_row import Lanes, build_single_rows, choose_lanes
from texpr_mlir.transforms.products.tiler import Schedule, build_kernel
from texpr_mlir.transforms.terms.algebra import reads_in
from texpr_mlir.transforms.terms.tiles import NARROW
from texpr_mlir.transforms.threads.groups import Sharing, build_rows
from texpr_mlir.transforms.threads.parts import Parts, if_several
from texpr_mlir.transforms.tiles.units import Unit

_FEW_TILES = 100  # With more, every multiprocessor has work.
_FEW_ROWS = 32  # With these, memory sets the pace, so work should be spread evenly however many tiles there are.
_SLICED_TILES = 1024
_SLICE_KEYS = 512
_LEAST_SHARED_KEYS = 768  # One block takes fewer in the time of a second kernel.
_SINGLE_ROW_SLICE_KEYS = 1024
_MAX_SLICES = 256
_USUAL_BATCH, _USUAL_KEYS = 128, 4096  # Where the batch, or the longest of its slices, may not decide.
_THREADS = 256
_PARTS_IN_FLIGHT = 4
_WIDE_VECTOR = 4  # Of the parts of a result that is wider than a block.

_Variants = list[tuple[Guard, Callable[[], None]]]


def build_chain(chain: Chain) -> None:
    region, schedule = chain.region, choose_schedule(chain)
    is_invariant, asked = is_batch_invariant(region.op), chain_as_asked(chain, schedule)
    if asked is not None:
        schedule = asked
    elif not is_invariant:
        schedule = steering.decide("chain", other_schedules(chain, schedule)) or schedule
    names = " and ".join(f"`{region.terms.names.get(score, 'the scores')}`" for score in chain.scores)
    how = "; the sums are corrected as their maximum grows" * bool(chain.weights)
    how += f"; they are computed in {chain.passes} passes" * (chain.passes > 1)
    may_share = chain.passes == 1 and _usual_keys(chain) is not None
    may_share &= not is_invariant or region.facts.interval(region.extents[chain.row]).high <= _FEW_ROWS
    if schedule.unit is Unit.SCALAR and (lanes := choose_lanes(chain)) is not None:
        journal.note(region.op, f"{lanes.count} lanes share each key of the one row, and never store {names}{how}")
        build_variants(_single_rows(chain, lanes, may_share=may_share))
        return
    tile = f"{schedule.lengths[chain.row]}x{schedule.lengths[chain.key]}"
    journal.note(region.op, f"tiles of {names}, of {tile}, are never stored{how}")
    if schedule.unit is Unit.SCALAR:
        journal.note(region.op, "its tiles are small, because not all its products suit the tensor cores")
    variants: _Variants = [(Guard(region.facts), partial(build_kernel, region, schedule))]
    if may_share and chain.key not in schedule.whole:
        sliced, target = Guard(region.facts), target_of(region.op)
        narrow = with_few_rows(chain, schedule) if chain.sums and asked is None else schedule
        sliced.at_least(count := _slice_count(chain, schedule, narrow, target.multiprocessors), 2)
        _require_fast_loads(sliced, chain, engine=bool(target.tma))
        if sliced.is_possible:
            narrow = replace(narrow, grid=(*narrow.grid, chain.key), marks={"variants": 1})
            variants.insert(0, (sliced, _sliced(chain, count, partial(build_kernel, region, narrow))))
    build_variants(variants)


def _usual_keys(chain: Chain) -> Index | None:
    """Half of the most, if they are ragged. None if data decides how much memory the parts of a split would need."""
    extents, loops = chain.region.extents, ragged_loops(chain.region.op)
    if not all(is_function_of_sizes(extent) for d, extent in extents.items() if d != chain.key or not loops):
        return None
    limits = limits_of(slices_in(loops[0])) if loops else {}
    if is_function_of_sizes(keys := extents[chain.key]):
        return keys
    if is_batch_invariant(chain.region.op):
        return _USUAL_KEYS
    return None if (most := bound_given(keys, chain.region.op, limits)) is None else indices.div(most, 2)


def _batch(chain: Chain) -> list[Index]:
    if is_batch_invariant(chain.region.op):
        return [_USUAL_BATCH]
    return [
        *(loop.bounds[1] for loop in ragged_loops(chain.region.op)),
        *map(chain.region.extents.__getitem__, chain.batch),
    ]


def _single_rows(chain: Chain, lanes: Lanes, *, may_share: bool) -> _Variants:
    facts, make = chain.region.facts, partial(build_single_rows, chain, lanes)
    aligned, sliced = Guard(facts), Guard(facts)
    for guard in (aligned, sliced):
        _require_fast_loads(guard, chain, engine=False)
    variants: _Variants = [(aligned, make), (Guard(facts), make)]
    if may_share:
        wanted = indices.div(_SLICED_TILES, indices.maximum(indices.product(_batch(chain)), 1))
        most = indices.minimum(indices.div(_usual_keys(chain) or 0, _SINGLE_ROW_SLICE_KEYS), _MAX_SLICES)
        sliced.at_least(count := indices.maximum(indices.minimum(wanted, most), 1), 2)
        if sliced.is_possible:
            variants.insert(0, (sliced, _sliced(chain, count, make)))
    return variants


def _require_fast_loads(guard: Guard, chain: Chain, *, engine: bool) -> None:
    """The variant then needs no second copy, for tensors that only the threads can load."""
    for read in (read for x in chain.operands for read in reads_in([x]) if read.dimensions == x.dimensions):
        extents = extents_of(read.root)
        for tensor in tensors_behind(read.root):
            guard.aligned(tensor, VECTOR_BYTES)
        if extents and not isinstance(extents[-1], int):
            guard.multiple(extents[-1], VECTOR_BYTES // read.dtype.size_bytes)
        for extent in extents if engine else ():
            guard.at_least(extent, 1)
            guard.at_most(extent, NARROW)


def _slice_count(chain: Chain, schedule: Schedule, narrow: Schedule, multiprocessors: int) -> Index:
    """1 where the keys are not to be shared."""
    rows, keys, batch = chain.region.extents[chain.row], _usual_keys(chain) or 0, _batch(chain)
    rows = 1 if is_batch_invariant(chain.region.op) else rows

    def tiles_of(own: Schedule) -> Index:
        across = [indices.cdiv(chain.region.extents[d], own.lengths[d]) for d in chain.widths if d in own.grid]
        return indices.maximum(indices.product([*batch, *across, indices.cdiv(rows, own.lengths[chain.row])]), 1)

    gains = indices.add(indices.div(_FEW_TILES, tiles_of(schedule)), indices.div(_FEW_ROWS, indices.maximum(rows, 1)))
    most = indices.minimum(indices.div(_SLICED_TILES, tiles_of(narrow)), _MAX_SLICES)
    wanted = indices.mul(indices.minimum(gains, 1), most)
    # Slices are long, unless it takes shorter ones to give each multiprocessor a tile. With as many rows as keys, the
    # parts of those would be as large as the scores.
    steps = indices.cdiv(keys, narrow.lengths[chain.key])
    short = indices.minimum(indices.div(multiprocessors, tiles_of(narrow)), steps)
    short = indices.mul(
        short, indices.minimum(indices.div(keys, indices.maximum(indices.mul(rows, 2), _LEAST_SHARED_KEYS)), 1)
    )
    return indices.maximum(indices.minimum(wanted, indices.maximum(indices.div(keys, _SLICE_KEYS), short)), 1)


def _sliced(chain: Chain, count: Index, make: Callable[[Parts], None]) -> Callable[[], None]:
    """What builds the variant in which blocks share the keys."""
    region = chain.region
    extents = {d: region.extents[d] for d in (*chain.batch, chain.row, *chain.widths)}
    parts = Parts(region.reader, chain.totals, extents, count, if_several(count))
    journal.note(
        region.op, "with few rows and many keys, blocks share the keys, and a second kernel combines their parts"
    )

    def build_both() -> None:
        make(parts)
        for width in list[int | None](chain.widths) or [None]:
            others = set(chain.widths) - {width}
            stores = [
                s
                for s in region.stores
                if width in s.dimensions
                or (others.isdisjoint(s.dimensions) and width == min(chain.widths, default=None))
            ]
            own = {d: extent for d, extent in extents.items() if d not in others}
            flow = parts.combined(stores, own, has_terms=not (ragged_loops(region.op) or chain.has_masked_sums))
            along = max((d for d in flow.outer if not indices.is_literal(flow.extents[d], 1)), default=0)
            extent = flow.extents[along]
            vector = math.gcd(extent, _WIDE_VECTOR) if isinstance(extent, int) and extent > _THREADS else 1
            build_rows(flow, Sharing(along, vector, _PARTS_IN_FLIGHT, _THREADS), None, region.op)

    return build_both
