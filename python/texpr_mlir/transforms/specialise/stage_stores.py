"""Send a register tile to global memory through a ring of narrow shared panels, which the copy engine empties.

                                           %stage = texpr.let shared ring 2 : memref<128x64xbf16>
                                           %ahead = texpr.let shared ring 3 : memref<128x64xbf16>
                                           texpr.seq %panel in 0 to 4 unroll {
                                             texpr.produce %ahead { ahead = r[...][:, %panel * 64 for 64] }
    c[...](i, j) = t(i, j) + r(i, j)  =>     texpr.consume %ahead {
                                               texpr.produce %stage { stage = t[:, %panel * 64 for 64] + ahead }
                                             }
                                             texpr.consume %stage { c[...][:, %panel * 64 for 64] = stage }
                                           }

The engine writes whole lines and clips at the edges, and the threads go on to their next tile meanwhile. The other
matrices that the statement reads come in the same way, so that a role can load them while the product still runs.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from mlir import ir

from texpr_mlir.analysis.accesses import is_written_in
from texpr_mlir.dialect import build, indices
from texpr_mlir.dialect.buffers import level_of, root_of
from texpr_mlir.dialect.describe import buffer_name
from texpr_mlir.dialect.ops import ConsumeOp, LetOp, Level, ParOp, ProduceOp, Subscript, source_of
from texpr_mlir.dialect.structured import Structured, build_copy, build_part, build_structured
from texpr_mlir.dialect.types import dtype_of
from texpr_mlir.layout import standard
from texpr_mlir.targets.rules import tma
from texpr_mlir.transforms.edits.bodies import index_of, places_of, replace_statement
from texpr_mlir.transforms.edits.rewriting import at_end_of, before
from texpr_mlir.transforms.tiles.feeds import stores_of
from texpr_mlir.transforms.tiles.marks import count_of

# Of shared memory, for all the stores and for all that they read. More would leave too little to load ahead.
_STORE_BYTES = 32 * 1024
_LOAD_BYTES = 48 * 1024
_STORE_SLOTS = 2  # One is being filled while the other is being stored.
_MAX_RINGS = 3


@dataclass(frozen=True)
class Stage:
    store: Structured
    slots: int
    sources: Sequence[ir.Value]  # The windows that are loaded ahead,
    depth: int  # by this many panels.

    def size_bytes(self, teams: int) -> int:
        return teams * self.slots * _panel_bytes(self.store, [self.store.output]) + self.depth * _panel_bytes(
            self.store, self.sources
        )

    def make(self, grid: ParOp) -> None:
        _stage(_reading_as_input(self.store) if self.store.reads_output else self.store, grid, self)


def stages_for(grid: ParOp) -> list[Stage]:
    stores, stages = [store for store in stores_of(grid) if _can_store(store)][:_MAX_RINGS], []
    for store in stores:
        read = store.operands if store.reads_output else store.inputs
        sources = [x for x in dict.fromkeys(read) if _can_load(store, x, grid)]
        while sources and _panel_bytes(store, sources) > _LOAD_BYTES // len(stores):
            sources.pop()
        panels = store.output.type.shape[1] // _panel_width(store.output)
        depth = min(_LOAD_BYTES // len(stores) // _panel_bytes(store, sources), max(2, panels)) if sources else 0
        slots = _STORE_BYTES // count_of(grid, "teams") // len(stores) // _panel_bytes(store, [store.output])
        stages.append(Stage(store, max(1, min(_STORE_SLOTS, slots)), sources, depth))
    return stages


def _panel_bytes(store: Structured, windows: Sequence[ir.Value]) -> int:
    return store.output.type.shape[0] * _panel_width(store.output) * sum(dtype_of(x.type).size_bytes for x in windows)


def _panel_width(window: ir.Value) -> int:
    size_bytes = dtype_of(window.type).size_bytes
    layout = standard.swizzled(window.type.shape, size_bytes)
    assert layout is not None, "TMA has accepted the tile"
    return layout.swizzle_bytes // size_bytes


def _can_store(store: Structured) -> bool:
    declined = tma.decline_facts(root_of(store.output), store.op) or tma.decline_store(store.output, store.op)
    return not declined and _panel_width(store.output) % 8 == 0  # An accumulator cannot be cut finer.


def _can_load(store: Structured, window: ir.Value, grid: ParOp) -> bool:
    maps = {map_ for operand, map_ in places_of(store) if operand == window}
    if level_of(window) is not Level.GLOBAL or maps != {store.maps[-1]}:
        return False
    is_wide = standard.swizzled((8, _panel_width(store.output)), dtype_of(window.type).size_bytes) is not None
    declined = tma.decline_window(window, store.op) or tma.decline_facts(root_of(window), store.op)
    return is_wide and not declined and (window == store.output or not is_written_in(grid, window))


def _ring(grid: ParOp, shape: list[int], like: ir.Value, suffix: str, slots: int) -> ir.Value:
    with ir.InsertionPoint(grid.body.operations[0]):
        ring = build.let(shape, like.type.element_type, f"{buffer_name(like)}_{suffix}", Level.SHARED)
    source_of(ring, LetOp).ring = slots
    return ring


def _reading_as_input(store: Structured) -> Structured:
    operands, maps = [*store.operands, store.output], [*store.maps, store.maps[-1]]
    return replace_statement(
        store, lambda: build_structured(operands, maps, lambda x: store.evaluate(x[:-1], index_of))
    )


def _stage(store: Structured, grid: ParOp, plan: Stage) -> None:
    (rows, columns), width, target = store.output.type.shape, _panel_width(store.output), store.output
    with before(store.op):
        stage = _ring(grid, [rows, width], target, "stage", plan.slots)
        rings = {source: _ring(grid, [rows, width], source, "ahead", plan.depth) for source in plan.sources}
        loop = build.seq(0, columns // width, name="panel", unroll=True)
        with ir.InsertionPoint(loop.body):
            panel = Subscript(indices.mul(loop.index, width), width)
            if rings:
                with ir.InsertionPoint(build.with_body(ProduceOp(list(rings.values()))).body):
                    for source, ring in rings.items():
                        build_copy(build.window(source, [Subscript(0, rows), panel]), ring)
            holder = build.with_body(ConsumeOp(list(rings.values()))).body if rings else None
            with at_end_of(holder), ir.InsertionPoint(build.with_body(ProduceOp([stage])).body):
                part = build_part(store, {store.maps[-1][1]: panel}, rings)
                part.op.operands[len(part.inputs)] = stage
            with ir.InsertionPoint(build.with_body(ConsumeOp([stage])).body):
                build_copy(stage, build.window(target, [Subscript(0, rows), panel]))
    store.op.erase()
