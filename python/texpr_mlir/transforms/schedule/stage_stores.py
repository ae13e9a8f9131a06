"""Send a register tile to global memory through a ring of narrow shared panels, which the copy engine empties.

                                   %stage = texpr.let shared ring 2 : memref<128x64xbf16>
                                   texpr.seq %panel in 0 to 4 unroll {
    c[...](i, j) = f(t(i, j))  =>    texpr.produce %stage { stage(i, j) = f(t[:, %panel * 64 for 64](i, j)) }
                                     texpr.consume %stage { c[...][:, %panel * 64 for 64](i, j) = stage(i, j) }
                                   }

The engine writes whole lines and clips at the edges, and the threads go on to their next tile meanwhile.
"""

from mlir import ir
from mlir.dialects import func

from texpr_mlir.dialect import build, indices
from texpr_mlir.dialect.buffers import root_of
from texpr_mlir.dialect.describe import buffer_name
from texpr_mlir.dialect.ops import ConsumeOp, LetOp, Level, ParOp, ProduceOp, Subscript, source_of
from texpr_mlir.dialect.scopes import grids
from texpr_mlir.dialect.structured import Structured, build_copy, build_part, structured_in
from texpr_mlir.dialect.types import dtype_of
from texpr_mlir.layout import standard
from texpr_mlir.targets.rules import tma, wgmma
from texpr_mlir.targets.rules.rule import Declined
from texpr_mlir.transforms.products import stores_of
from texpr_mlir.transforms.rewriting import before

_SLOTS = 2  # One is being filled while the other is being stored.
_MAX_RINGS = 2  # More would leave too little memory to load ahead.


def stage_stores(function: func.FuncOp) -> None:
    for grid in grids(function):
        if all(isinstance(wgmma.warpgroups_for(statement), Declined) for statement in structured_in(grid)):
            continue
        for store in stores_of(grid)[:_MAX_RINGS]:
            if not tma.decline_facts(root_of(store.output), store.op) and not tma.decline_store(store.output, store.op):
                _stage(store, grid)


def _stage(store: Structured, grid: ParOp) -> None:
    (rows, columns), size_bytes = store.output.type.shape, dtype_of(store.output.type).size_bytes
    layout = standard.swizzled((rows, columns), size_bytes)
    assert layout is not None, "TMA has accepted the tile"
    width = layout.swizzle_bytes // size_bytes
    if width % 8:  # An accumulator cannot be cut finer.
        return
    with before(grid.body.operations[0]), store.op.location:
        stage = build.let(
            [rows, width], store.output.type.element_type, f"{buffer_name(store.output)}_stage", Level.SHARED
        )
        source_of(stage, LetOp).ring = _SLOTS
    with before(store.op):
        loop = build.seq(0, columns // width, name="panel", unroll=True)
        with ir.InsertionPoint(loop.body):
            panel = Subscript(indices.mul(loop.index, width), width)
            with ir.InsertionPoint(build.with_body(ProduceOp([stage])).body):
                build_part(store, {store.maps[-1][1]: panel}, {store.output: stage})
            with ir.InsertionPoint(build.with_body(ConsumeOp([stage])).body):
                build_copy(stage, build.window(store.output, [Subscript(0, rows), panel]))
    store.op.erase()
