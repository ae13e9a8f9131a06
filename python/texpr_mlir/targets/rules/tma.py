"""Copy a tile between global and shared memory with the copy engine. PTX ISA, "cp.async.bulk.tensor"."""

import math
from collections.abc import Sequence
from itertools import combinations

from mlir import ir

from texpr_mlir.analysis.accesses import Access, accesses_in, is_written_in
from texpr_mlir.analysis.dependences import collisions
from texpr_mlir.analysis.expressions import is_multiple, poly_of, same
from texpr_mlir.analysis.facts import Facts
from texpr_mlir.analysis.placement import Overhang, corner_of, placement_of, slice_around
from texpr_mlir.analysis.poly import Poly
from texpr_mlir.analysis.roles import roles_reaching
from texpr_mlir.base.architectures import CopyEngine
from texpr_mlir.base.dtypes import DType
from texpr_mlir.dialect import build, indices, ops
from texpr_mlir.dialect.attributes import choice_of
from texpr_mlir.dialect.buffers import extents_of, level_of, root_of, tensors_behind, windows_over
from texpr_mlir.dialect.describe import buffer_name, describe
from texpr_mlir.dialect.instructions import has_effects_by_hand
from texpr_mlir.dialect.layouts import layout_of
from texpr_mlir.dialect.ops import Edge, Kind, Level, Scope
from texpr_mlir.dialect.scopes import launch_of, target_of, team_around
from texpr_mlir.dialect.signature import as_argument
from texpr_mlir.dialect.structured import GenericOp, Structured
from texpr_mlir.dialect.traverse import nested, parent_of
from texpr_mlir.dialect.types import bytes_of, dtype_of, scalar_type
from texpr_mlir.layout import standard
from texpr_mlir.targets.nvvm import instructions, memory
from texpr_mlir.targets.nvvm.indices import Int
from texpr_mlir.targets.nvvm.kernel import Kernel
from texpr_mlir.targets.nvvm.pointers import advance
from texpr_mlir.targets.rules import im2col
from texpr_mlir.targets.rules.rule import Declined, Rule, via_of

_PATTERN_ROWS = 8


def decline_window(window: ir.Value, op: ir.OpView) -> Declined | None:
    """Why the engine cannot take this window of global memory, whatever the guards."""
    engine, placement, name = target_of(op).tma, placement_of(window), buffer_name(window)
    if engine is None:
        return Declined(f"{target_of(op).name} has no TMA")
    rank, size_bytes, shape = placement.root.type.rank, dtype_of(window.type).size_bytes, window.type.shape
    if len(shape) != 2 or min(shape) < 1 or rank > engine.max_rank or placement.axes[-1] != rank - 1:
        return Declined(f"the tile must be a matrix of literal extents whose rows run along the last axis of `{name}`")
    if shape[0] > engine.max_box_extent or standard.swizzled(shape, size_bytes) is None:
        return Declined(
            f"the tile must have a multiple of 8 rows up to {engine.max_box_extent}, of a multiple of 32 bytes"
        )
    if placement.overhang is Overhang.OTHER and not _corner(window, op) and not _is_sliced(window, op):
        return Declined(f"the engine gives zeros beyond `{name}`, and this window needs something else")
    if not is_multiple(placement.starts[-1] * size_bytes, engine.alignment_bytes):
        return Declined(f"the tile may not start on a multiple of {engine.alignment_bytes} bytes in a row of `{name}`")
    extents = extents_of(placement.root)
    if any(isinstance(extent, int) and not 1 <= extent <= engine.max_extent for extent in extents):
        return Declined(f"`{name}` is empty, or too long for 32-bit coordinates")
    if isinstance(extents[-1], int) and extents[-1] * size_bytes % engine.alignment_bytes:
        return Declined(f"the rows of `{name}` are not a multiple of {engine.alignment_bytes} bytes")
    return None


def _corner(window: ir.Value, op: ir.OpView) -> list[Poly]:
    """The extents of a map that is smaller than its tensor, if such a one serves."""
    extents, facts = corner_of(window) or [], Facts(op)
    roots = extents_of(root_of(window))
    has_elements = all(facts.interval(n).low >= 1 or same(n, own) for n, own in zip(extents, roots, strict=False))
    return list(map(poly_of, extents)) if has_elements else []


def _is_sliced(window: ir.Value, op: ir.OpView) -> bool:
    """Whether a map with one more dimension can end where a slice does."""
    if (found := slice_around(window)) is None or root_of(window).type.rank == CopyEngine.max_rank:
        return False
    starts = (subscript.start for view in windows_over(window)[:found] for subscript in view.subscripts)
    facts = Facts(op)
    return all(facts.interval(start).low >= 0 for start in starts)


def decline_store(window: ir.Value, op: ir.OpView) -> Declined | None:
    """A store, unlike a load, may not start before its tensor."""
    facts = Facts(op)
    subscripts = (s for view in windows_over(window) for s in view.subscripts if s.edge is not Edge.INSIDE)
    if any(facts.interval(subscript.start).low < 0 for subscript in subscripts):
        return Declined(f"the tile may start before `{buffer_name(window)}`")
    return None


def build_conditions(roots: Sequence[ir.Value], engine: CopyEngine) -> list[ir.Value]:
    """What `decline_facts` needs a guard to say."""
    conditions = [
        ops.AlignedOp(scalar_type(DType.BOOL), root, engine.alignment_bytes).result
        for root in dict.fromkeys(tensor for root in roots for tensor in tensors_behind(root) if as_argument(tensor))
    ]
    rows = [(extents_of(root)[-1], engine.alignment_bytes // dtype_of(root.type).size_bytes) for root in roots]
    for length, multiple in dict.fromkeys(rows):
        if not isinstance(length, int):
            conditions.append(build.elemwise(Kind.EQ, indices.rem(length, multiple), 0))
    for extent in dict.fromkeys(extent for root in roots for extent in extents_of(root)):
        if not isinstance(extent, int):
            conditions += [build.elemwise(Kind.GE, extent, 1), build.elemwise(Kind.LE, extent, engine.max_extent)]
    return conditions


def decline_facts(root: ir.Value, op: ir.OpView) -> Declined | None:
    engine, facts, name, extents = target_of(op).tma, Facts(op), buffer_name(root), extents_of(root)
    assert engine is not None
    if facts.alignment_bytes(root) % engine.alignment_bytes:
        return Declined(f"no guard says that `{name}` is aligned to {engine.alignment_bytes} bytes")
    multiple = engine.alignment_bytes // dtype_of(root.type).size_bytes
    if not facts.is_multiple(extents[-1], multiple):
        return Declined(f"no guard says that {describe(extents[-1])} is a multiple of {multiple}")
    for extent in extents:
        if facts.interval(extent).low < 1 or facts.interval(extent).high > engine.max_extent:
            return Declined(f"no guard says that {describe(extent)} is from 1 to {engine.max_extent}")
    return None


def tensor_loaded(statement: Structured) -> ir.Value | None:
    """The global tensor of which a statement only copies a window or gathers patches, if it is such a one."""
    if statement.is_copy:
        return root_of(statement.inputs[0]) if level_of(statement.inputs[0]) is Level.GLOBAL else None
    return patches.images if (patches := im2col.patches_of(statement)) else None


def decline_load(statement: Structured) -> Declined | None:
    """Why the engine cannot make such a load, whatever is known of the tensor's alignment."""
    patches = im2col.patches_of(statement)
    return im2col.decline_tile(patches, statement) if patches else decline_window(statement.inputs[0], statement.op)


def is_multicast(op: ir.OpView) -> bool:
    return bool(choice_of(op, "multicast")) and via_of(op) == TMA.name


def can_multicast(statement: Structured, blocks: int) -> bool:
    """A share of the rows must start where the swizzle's pattern does."""
    is_load = statement.is_copy and tensor_loaded(statement) is not None
    return is_load and blocks > 1 and statement.output.type.shape[0] % (_PATTERN_ROWS * blocks) == 0


def _decline_multicast(statement: Structured) -> Declined | None:
    launch = launch_of(statement.op)
    blocks = math.prod(map(poly_of, launch.extents), start=Poly(1))
    if launch.scope is not Scope.GRID or not can_multicast(statement, launch.cluster):
        return Declined(f"a multicast needs a grid with clusters, and a tile with {_PATTERN_ROWS} rows for each block")
    return None if is_multiple(blocks, launch.cluster) else Declined("a multicast needs a whole number of clusters")


def _may_share_threads(one: ir.OpView, other: ir.OpView) -> bool:
    """Roles that do not are in no order anyway, but by their rings."""
    team = team_around(one)
    are_roles = team.scope is Scope.WARPGROUP and team == team_around(other)
    return not are_roles or not set(roles_reaching(one, team)).isdisjoint(roles_reaching(other, team))


def _needs_ordering(tensor: ir.Value, op: ir.OpView) -> bool:
    """Whether the kernel writes it, and does more than to read it into rings and then to copy their slots to it."""

    def is_of_ring(access: Access) -> bool:
        is_copy = isinstance(access.op, GenericOp) and Structured.of(access.op).is_copy
        holder = parent_of(access.op)
        return is_copy and isinstance(holder, ops.ConsumeOp) if access.writes else isinstance(holder, ops.ProduceOp)

    launch = launch_of(op)
    if not is_written_in(launch, tensor):
        return False
    accesses = [access for access in accesses_in(launch) if access.root == tensor]
    if not all(map(is_of_ring, accesses)):
        return True
    pairs = [(a.op, b.op) for a, b in combinations(accesses, 2) if a.writes and not b.writes]
    if any(has_effects_by_hand(launch) or _may_share_threads(*pair) for pair in pairs):
        return True
    loops = nested(launch, ops.SeqOp) if any(not access.writes for access in accesses) else ()
    return any(c.first.root == tensor and c.first.writes != c.second.writes for n in loops for c in collisions(n))


def _decline(statement: Structured) -> Declined | None:
    tensor, op = tensor_loaded(statement), statement.op
    loads = tensor is not None
    window, tile = (tensor, statement.output) if loads else (statement.output, statement.operands[0])
    if not (loads or statement.is_copy) or (level_of(window), level_of(tile)) != (Level.GLOBAL, Level.SHARED):
        return Declined("it is not a copy between global and shared memory")
    if declined := (decline_load(statement) if loads else decline_window(window, op)) or decline_facts(
        root_of(window), op
    ):
        return declined
    if not loads and (declined := decline_store(window, op)):
        return declined
    if choice_of(op, "multicast") and (declined := _decline_multicast(statement)):
        return declined
    if via_of(op) is None and _needs_ordering(root_of(window), op):
        return Declined(f"the kernel writes `{buffer_name(window)}`, and nothing would order its other uses with this")
    holder, slot, name = parent_of(op), root_of(tile), buffer_name(tile)
    if not isinstance(holder, ops.ProduceOp if loads else ops.ConsumeOp) or slot not in list(holder.operands):
        return Declined(f"`{name}` is not a slot of a ring that a `{'produce' if loads else 'consume'}` holds")
    layout, size_bytes = layout_of(tile), dtype_of(tile.type).size_bytes
    if layout is None or layout != standard.swizzled(slot.type.shape, size_bytes):
        return Declined(f"`{name}` is not laid out in swizzled panels")
    place, width = placement_of(tile), layout.swizzle_bytes // size_bytes
    is_cut_evenly = all(map(is_multiple, place.starts, (_PATTERN_ROWS, width))) and tile.type.shape[-1] % width == 0
    if tile != slot and not (statement.is_copy and is_cut_evenly and place.overhang is Overhang.NONE):
        return Declined(f"the window of `{name}` is not whole panels, from a multiple of {_PATTERN_ROWS} rows")
    return None


def bytes_moved(statement: Structured) -> int:
    return bytes_of(statement.output)


def _end_of_slice(window: ir.Value, kernel: Kernel) -> Int:
    """As an index of its root."""
    found = slice_around(window)
    assert found is not None
    around, axis = windows_over(window)[found].result, placement_of(window).axes[0]
    ends = zip(placement_of(around).axes, kernel[around].extents, strict=True)
    return memory.locate(kernel[around], [extent if own == axis else Int.of(0) for own, extent in ends])[1][axis]


def _emit(statement: Structured, kernel: Kernel) -> None:
    """For the one thread that a ring picks. Each panel is a box."""
    if patches := im2col.patches_of(statement):
        im2col.emit(patches, statement, kernel)
        return
    engine, loads = target_of(statement.op).tma, tensor_loaded(statement) is not None
    window, tile = statement.operands if loads else statement.operands[::-1]
    placement, (home, (top, left)) = placement_of(window), memory.origin_of(kernel[tile])
    assert engine is not None and home.layout is not None
    (rows, columns), swizzle_bytes = tile.type.shape, home.layout.swizzle_bytes
    width = swizzle_bytes // home.dtype.size_bytes
    blocks = launch_of(statement.op).cluster if is_multicast(statement.op) else 1
    rank = instructions.cluster_rank(blocks) if blocks > 1 else Int.of(0)
    # Each block of a cluster loads some of the panels or, if those do not divide, some rows of each.
    by_rows = columns // width % blocks != 0
    own_rows, own_panels = (rows // blocks, columns // width) if by_rows else (rows, columns // width // blocks)
    first_row, first_panel = (rank * own_rows, Int.of(0)) if by_rows else (Int.of(0), rank * own_panels)
    lengths = dict(zip(placement.axes, (own_rows, width), strict=True))
    box = [lengths.get(axis, 1) for axis in range(len(placement.starts))]
    corner = _corner(window, statement.op) if placement.overhang is Overhang.OTHER else []
    end = _end_of_slice(window, kernel) if placement.overhang is Overhang.OTHER and not corner else None
    sliced = None if end is None else placement.axes[0]
    tensor_map = kernel.tensor_map(placement.root, box, swizzle_bytes, corner=corner, sliced=sliced)
    memory.record_faults(kernel[window])
    for panel in (first_panel + number for number in range(own_panels)):
        _, start = memory.locate(kernel[window], [first_row, panel * width])
        if end is not None:  # See `encode_sliced_map` in the stub.
            top_row = start[axis := placement.axes[0]]
            inside = (end - top_row).apply(Kind.MAX, 0).apply(Kind.MIN, own_rows)
            start[axis] = Int.of(own_rows) - inside
            start.insert(0, (top_row + inside).apply(Kind.MAX, 0))
        # A box that starts further out than this is as wholly outside as the clamped one.
        near = [
            i if i.bits == 32 else i.apply(Kind.MAX, -engine.max_extent).apply(Kind.MIN, engine.max_extent)
            for i in start
        ]
        coordinates = [index.as_bits(32) for index in near]
        address = advance(
            home.pointer, ((left // width + panel) * home.layout.shape[0] + top + first_row) * swizzle_bytes
        )
        if loads:
            instructions.tensor_load(address, tensor_map, coordinates, kernel.full_barrier, blocks=blocks)
        else:
            instructions.tensor_store(address, tensor_map, coordinates)


TMA = Rule("tma", _decline, _emit)
