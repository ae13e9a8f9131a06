"""Give each chain's tiles of rows to the blocks of a grid, which take them through the keys: see `chains/tiles.py`.

                                       scf.if (few tiles, or few rows) && (many keys) {
    texpr.kernel {...} {texpr.chain}     ...blocks share the keys, and a second kernel combines their parts...
                                 =>    } else { texpr.par grid (%batch, %rows) { texpr.seq %step { ... } } }

A single row that the tensor cores cannot take has no tiles: see `chains/single_row.py`.

The parts are combined by the same correction that lets the sums run with their maximum.
"""

from collections.abc import Callable
from functools import partial

from mlir.dialects import func

from texpr_mlir.analysis.facts import Facts
from texpr_mlir.analysis.invariance import is_function_of_sizes
from texpr_mlir.dialect import build, indices
from texpr_mlir.dialect.buffers import extents_of
from texpr_mlir.dialect.ops import Edge, KernelOp, Kind, LetOp
from texpr_mlir.dialect.scopes import target_of
from texpr_mlir.dialect.structured import structured_in
from texpr_mlir.dialect.traverse import erase_unused, nested
from texpr_mlir.dialect.types import Index
from texpr_mlir.targets.nvvm.vectors import VECTOR_BYTES
from texpr_mlir.transforms.chains.anatomy import Chain, read_chain
from texpr_mlir.transforms.chains.rows import Rows
from texpr_mlir.transforms.chains.shapes import Shape, choose_shape, other_shapes, with_few_rows
from texpr_mlir.transforms.chains.single_row import Lanes, build_single_rows, choose_lanes
from texpr_mlir.transforms.chains.slices import Slices
from texpr_mlir.transforms.chains.tiles import build_chain
from texpr_mlir.transforms.choices import journal, steering
from texpr_mlir.transforms.edits.guards import Guard, build_variants
from texpr_mlir.transforms.edits.rewriting import before
from texpr_mlir.transforms.group.fuse_chains import CHAIN_ATTRIBUTE
from texpr_mlir.transforms.terms.algebra import Form, Source, Term
from texpr_mlir.transforms.terms.reading import Flow, Store
from texpr_mlir.transforms.terms.running import base_of
from texpr_mlir.transforms.terms.tiles import NARROW
from texpr_mlir.transforms.threads.groups import Sharing, build_rows

_FEW_TILES = 100  # With more, every multiprocessor has work.
_FEW_ROWS = 32  # With these, memory sets the pace, so work should be spread evenly however many tiles there are.
_SLICED_TILES = 1024
_SLICE_KEYS = 512
_LEAST_SHARED_KEYS = 768  # One block takes fewer in the time of a second kernel.
_SINGLE_ROW_SLICE_KEYS = 1024
_MAX_SLICES = 256
_THREADS = 256
_PARTS_IN_FLIGHT = 4

_Variants = list[tuple[Guard, Callable[[], None]]]


def tile_chains(function: func.FuncOp) -> None:
    for kernel in [kernel for kernel in nested(function, KernelOp) if CHAIN_ATTRIBUTE in kernel.attributes]:
        with before(kernel):
            chain = read_chain(structured_in(kernel), [op.result for op in kernel.body if isinstance(op, LetOp)])
            if chain.stores:
                _schedule(chain, kernel)
        kernel.erase()
    erase_unused(function)


def _schedule(chain: Chain, kernel: KernelOp) -> None:
    rows, facts = Rows(chain), Facts(kernel)
    shape = choose_shape(chain, kernel, rows.extent)
    shape = steering.decide("chain", other_shapes(shape)) or shape
    names = " and ".join(f"`{chain.terms.names.get(score, 'the scores')}`" for score in chain.scores)
    how = "; the sums are corrected as their maximum grows" if chain.running else ""
    if shape.unit is None and (lanes := choose_lanes(chain, rows)) is not None:
        journal.note(kernel, f"{lanes.count} lanes share each key of the one row, and never store {names}{how}")
        _schedule_single_rows(chain, rows, lanes, kernel)
        return
    journal.note(kernel, f"tiles of {names}, of {shape.rows}x{shape.keys}, are never stored{how}")
    if shape.unit is None:
        journal.note(
            kernel, "the tensor cores are not used, because the operands of its products are not all of 16 bits"
        )
    variants: _Variants = [(Guard(facts), partial(build_chain, chain, rows, shape))]
    sliced = Guard(facts)
    if not shape.loops_over_width and all(map(is_function_of_sizes, chain.extents.values())):
        narrow = with_few_rows(shape) if chain.sums else shape
        sliced.at_least(count := _slice_count(chain, rows, shape, narrow, target_of(kernel).multiprocessors), 2)
        _require_fast_loads(sliced, chain, engine=bool(target_of(kernel).tma))
        if sliced.is_possible:
            variants.insert(0, (sliced, _sliced(chain, count, partial(build_chain, chain, rows, narrow), kernel)))
    build_variants(variants)


def _schedule_single_rows(chain: Chain, rows: Rows, lanes: Lanes, kernel: KernelOp) -> None:
    facts, make = Facts(kernel), partial(build_single_rows, chain, rows, lanes)
    aligned, sliced = Guard(facts), Guard(facts)
    for guard in (aligned, sliced):
        _require_fast_loads(guard, chain, engine=False)
    variants: _Variants = [(aligned, make), (Guard(facts), make)]
    if all(map(is_function_of_sizes, chain.extents.values())):
        wanted = indices.div(_SLICED_TILES, indices.maximum(indices.product(rows.batches), 1))
        most = indices.minimum(indices.div(chain.extents[chain.key], _SINGLE_ROW_SLICE_KEYS), _MAX_SLICES)
        sliced.at_least(count := indices.maximum(indices.minimum(wanted, most), 1), 2)
        if sliced.is_possible:
            variants.insert(0, (sliced, _sliced(chain, count, make, kernel)))
    build_variants(variants)


def _require_fast_loads(guard: Guard, chain: Chain, *, engine: bool) -> None:
    """Later passes then need no second copy of the variant, for tensors that only the threads can load."""
    for read in (x for factors in chain.factors for x in (factors.left, factors.right) if x.kind is Form.READ):
        extents = extents_of(read.root)
        guard.aligned(read.root, VECTOR_BYTES)
        if extents and not isinstance(extents[-1], int):
            guard.multiple(extents[-1], VECTOR_BYTES // read.dtype.size_bytes)
        for extent in extents if engine else ():
            guard.at_least(extent, 1)
            guard.at_most(extent, NARROW)


def _slice_count(chain: Chain, rows: Rows, shape: Shape, narrow: Shape, multiprocessors: int) -> Index:
    """1 where the keys are not to be shared."""

    def tiles_of(own: Shape) -> Index:
        return indices.maximum(indices.product([*rows.batches, indices.cdiv(rows.extent, own.rows)]), 1)

    gains = indices.add(
        indices.div(_FEW_TILES, tiles_of(shape)), indices.div(_FEW_ROWS, indices.maximum(rows.extent, 1))
    )
    wanted = indices.mul(
        indices.minimum(gains, 1), indices.minimum(indices.div(_SLICED_TILES, tiles_of(narrow)), _MAX_SLICES)
    )
    keys = chain.extents[chain.key]
    # Slices are long, unless it takes shorter ones to give each multiprocessor a tile.
    short = indices.minimum(indices.div(multiprocessors, tiles_of(narrow)), indices.cdiv(keys, narrow.keys))
    short = indices.mul(short, indices.minimum(indices.div(keys, _LEAST_SHARED_KEYS), 1))
    return indices.maximum(indices.minimum(wanted, indices.maximum(indices.div(keys, _SLICE_KEYS), short)), 1)


def _slices(chain: Chain, count: Index) -> Slices:
    kept, parts = indices.mul(count, indices.minimum(indices.sub(count, 1), 1)), {}
    outer = [*chain.batch, *([] if chain.row is None else [chain.row])]
    for total in (*chain.totals, *chain.sums):
        dimensions = (*outer, *([chain.width] if total in chain.sums and chain.width is not None else []))
        name = f"{chain.terms.names.get(total, 'total')}_parts"
        tensor = build.let([kept, *(chain.extents[dimension] for dimension in dimensions)], total.type, name)
        parts[total] = Store(tensor, dimensions, total, total.location)
    return Slices(count, parts)


def _sliced(chain: Chain, count: Index, make: Callable[[Slices], None], kernel: KernelOp) -> Callable[[], None]:
    """What builds the variant in which blocks share the keys."""
    journal.note(kernel, "with few rows and many keys, blocks share the keys, and a second kernel combines their parts")
    return partial(_build_sliced, chain, make, _slices(chain, count), kernel)


def _build_sliced(chain: Chain, make: Callable[[Slices], None], slices: Slices, kernel: KernelOp) -> None:
    make(slices)
    terms, outer = chain.terms, max((part.dimensions for part in slices.parts.values()), key=len)
    numbers = {terms.index(dimension): terms.index(number) for number, dimension in enumerate(outer)}
    over, combined = len(outer), dict[Term, Term]()

    def part_of(total: Term) -> Term:
        part = slices.parts[total]
        element = [terms.index(over), *(numbers[terms.index(dimension)] for dimension in part.dimensions)]
        return terms.read(Source(part.target, (Edge.INSIDE,) * len(element)), element)

    for total in slices.parts:
        value = part_of(total)
        if (running := chain.running.get(total)) is not None:
            top = combined[running.top]  # If it is infinite, and no sum is guarded, all are NaN in the end.
            base = base_of(terms, top) if chain.is_guarded else top
            value = terms.apply(Kind.MUL, value, running.weight_at(terms, part_of(running.top), base))
        combined[total] = terms.total(total.detail.combiner, value, [over])
    stores = [
        Store(
            s.target, tuple(map(outer.index, s.dimensions)), terms.substituted(s.term, numbers | combined), s.location
        )
        for s in chain.stores
    ]
    flow = Flow(chain.reader, [*(chain.extents[dimension] for dimension in outer), slices.count], range(over), stores)
    build_rows(flow, Sharing(over - 1, 1, _PARTS_IN_FLIGHT, _THREADS), None, kernel)
