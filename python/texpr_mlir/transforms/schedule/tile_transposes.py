"""Where a map reads along one dimension and writes along another, let each block turn a square over in shared memory.

                                    texpr.par grid (%i, %j) in (cdiv(N, 64), cdiv(M, 64)) {
    texpr.kernel {                    %x_tile = texpr.let shared layout "..."
      y(i, j) = f(x(j, i))    =>      x_tile(j, i) = x[%j * 64 for 64 pad, %i * 64 for 64 pad](j, i)
    }                                 y[%i * 64 for 64 pad, %j * 64 for 64 pad](i, j) = f(x_tile(j, i))
                                    }

Both sides then move whole lines of global memory, and the tile's layout keeps either from meeting a bank twice.
"""

import math
from functools import partial

from mlir import ir
from mlir.dialects import func

from texpr_mlir.analysis.facts import Facts
from texpr_mlir.dialect import build
from texpr_mlir.dialect.buffers import root_of
from texpr_mlir.dialect.describe import buffer_name
from texpr_mlir.dialect.layouts import set_layout
from texpr_mlir.dialect.native import clone
from texpr_mlir.dialect.ops import KernelOp, LetOp, Level, Scope, source_of
from texpr_mlir.dialect.traverse import erase_unused
from texpr_mlir.layout import standard
from texpr_mlir.transforms.choices import journal
from texpr_mlir.transforms.edits.guards import Guard, build_variants
from texpr_mlir.transforms.edits.kernels import row_kernels
from texpr_mlir.transforms.edits.rewriting import before
from texpr_mlir.transforms.terms.algebra import reads_in
from texpr_mlir.transforms.terms.footprints import Run, require_vectors, runs_of, vector_length
from texpr_mlir.transforms.terms.reading import Flow, flow_of
from texpr_mlir.transforms.terms.tiles import build_tiles, within_domain
from texpr_mlir.transforms.terms.writing import Part

_THREADS_A_SIDE = 16
_LEAST_EXTENT = 16  # Below this most of a square would be empty, and the caches do as well.
_MAX_VECTOR = 8
_SCALAR_SIDE = 64
_MAX_TILE_BYTES = 65536


def tile_transposes(function: func.FuncOp) -> None:
    for kernel in row_kernels(function):
        with before(kernel):
            flow = flow_of(kernel)
            if flow is None or flow.inner or not _plan(flow, kernel):
                continue
        kernel.erase()
    erase_unused(function)


def _crossings(flow: Flow) -> list[tuple[Run, Run]]:
    """Each store with each of its reads that runs across it."""
    runs = runs_of(flow)
    stores = [run for run in runs if run.read is None]
    reads = {run.read: run for run in runs if run.read is not None and flow.terms.plain_axes(run.read) is not None}
    return [
        (store, reads[read])
        for store in stores
        for read in reads_in([flow.stores[store.number].term])
        if read in reads and reads[read].dimension != store.dimension and store.dimension in read.dimensions
    ]


def _plan(flow: Flow, kernel: KernelOp) -> bool:
    crossings, runs, facts = _crossings(flow), runs_of(flow), Facts(kernel)
    square = sorted({run.dimension for pair in crossings for run in pair})
    written = {root_of(store.target) for store in flow.stores}
    element_bytes = sum(read.step_bytes for read in {read for _, read in crossings})
    if len(square) != 2 or any(read.root in written for read in reads_in(flow.roots)):
        return False
    vectors, scalars = Guard(facts), Guard(facts)
    length = math.gcd(_MAX_VECTOR, *(vector_length(runs, d, flow.extents[d]) for d in square))
    for dimension in square:
        require_vectors(vectors, runs, dimension, length)
        vectors.multiple(flow.extents[dimension], length)
        for guard in (vectors, scalars):
            guard.at_least(flow.extents[dimension], _LEAST_EXTENT)
    side = max(_SCALAR_SIDE // 2, _THREADS_A_SIDE * length)
    vectors.is_possible &= length > 1 and side**2 * element_bytes <= _MAX_TILE_BYTES
    if not scalars.is_possible or _SCALAR_SIDE**2 * element_bytes > _MAX_TILE_BYTES:
        return False
    journal.note(kernel, "each block turns a square over in shared memory")
    build_variants(
        [
            (vectors, partial(_build, flow, square, side, length)),
            (scalars, partial(_build, flow, square, _SCALAR_SIDE, 1)),
            (Guard(facts), partial(clone, kernel, {})),
        ]
    )
    return True


def _build(flow: Flow, square: list[int], side: int, vector: int) -> None:
    par, cuts = build_tiles(flow, dict.fromkeys(square, side), sorted(flow.outer, key=square.__contains__), Scope.GRID)
    with ir.InsertionPoint(par.body):
        flow = within_domain(flow, cuts)
        crossings, tiles = _crossings(flow), {}
        for across, run in crossings:
            if run.read is not None and run.read not in tiles:
                type_, axes = run.read.type, (across.dimension, run.dimension)
                tile = build.let([side, side], type_, f"{buffer_name(run.root)}_tile", Level.SHARED)
                set_layout(source_of(tile, LetOp), standard.for_transposing(side, run.read.dtype.size_bytes, vector))
                Part(flow.terms, cuts, {}).assign((tile, axes), run.read)
                tiles[run.read] = (tile, axes)
        for number, store in enumerate(flow.stores):
            own = {run.read: tiles[run.read] for across, run in crossings if across.number == number and run.read}
            Part(flow.terms, cuts, {}, given=own).store(store)
