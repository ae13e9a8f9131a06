"""Where a window lies in the memory behind it."""

from dataclasses import dataclass
from enum import Enum, auto

from mlir import ir

from texpr_mlir.analysis.accesses import accesses_to
from texpr_mlir.analysis.expressions import poly_of, same
from texpr_mlir.analysis.invariance import is_invariant, is_read_from_memory
from texpr_mlir.analysis.liveness import is_always_written
from texpr_mlir.analysis.poly import Poly
from texpr_mlir.dialect.buffers import extents_of, root_of, windows_over
from texpr_mlir.dialect.ops import Edge, ViewOp, literal_of
from texpr_mlir.dialect.scopes import launch_of
from texpr_mlir.dialect.types import Index


class Overhang(Enum):
    NONE = auto()
    ZEROS = auto()  # Only beyond the root, where it reads 0 and drops writes.
    OTHER = auto()


@dataclass(frozen=True)
class Placement:
    root: ir.Value
    starts: tuple[Poly, ...]  # For each axis of the root.
    axes: tuple[int, ...]  # For each axis of the window, the root's.
    overhang: Overhang


def placement_of(buffer: ir.Value) -> Placement:
    starts, axes = [Poly()] * buffer.type.rank, list(range(buffer.type.rank))
    overhang, clipped = Overhang.NONE, set[int]()
    for view in windows_over(buffer):
        subscripts, limits = view.subscripts, extents_of(view.base)
        kept = [axis for axis, subscript in enumerate(subscripts) if subscript.extent is not None]
        clipped = {kept[axis] for axis in clipped}
        # An edge of an outer window is the root's own only if the windows under it take that whole axis.
        whole = all(same(subscripts[a].start, 0) and same(subscripts[a].extent, limits[a]) for a in clipped)
        clipped |= {axis for axis, subscript in enumerate(subscripts) if subscript.edge is not Edge.INSIDE}
        if overhang is Overhang.OTHER or not whole or not gives_zeros(view, but_for_faults=True):
            overhang = Overhang.OTHER
        elif clipped:
            overhang = Overhang.ZEROS
        within = iter(starts)
        starts = [poly_of(s.start) + (0 if s.extent is None else next(within)) for s in subscripts]
        axes = [kept[axis] for axis in axes]
    return Placement(root_of(buffer), tuple(starts), tuple(axes), overhang)


def slice_around(buffer: ir.Value) -> int | None:
    """If a window has zeros beyond a slice of its first axis, and else only beyond its root: the slice's place among
    the windows. The slice lies inside the root.
    """
    views, axis, is_clipped = windows_over(buffer), 0, False
    for number, view in enumerate(views):
        place, axis = axis, [n for n, subscript in enumerate(view.subscripts) if subscript.extent is not None][axis]
        own, limit = view.subscripts[axis], extents_of(view.base)[axis]
        if is_clipped and not (same(own.start, 0) and same(own.extent or 0, limit)):
            below, others = placement_of(view.result), whole_axes(view.result)[place + 1 :]
            is_plain = all(s.edge is Edge.INSIDE or s.extent is None for v in views[number:] for s in v.subscripts)
            above = all(gives_zeros(outer, but_for_faults=True) for outer in views[:number])
            is_alone = None not in others and _cuts_once(views[:number])
            return number if is_plain and above and is_alone and below.overhang is not Overhang.OTHER else None
        is_clipped |= own.edge is not Edge.INSIDE
    return None


def corner_of(buffer: ir.Value) -> list[Index] | None:
    """If a window is a corner of a root that is only read, of extents that the host knows, or has zeros beyond one:
    those extents, for each axis of the root. A strided parameter is such a corner.
    """
    if not (views := windows_over(buffer)):
        return None
    *above, last = views
    if (above and not _cuts_once(above)) or not all(map(gives_zeros, above)):
        return None
    ranges, limits = [s for s in last.subscripts if s.extent is not None], extents_of(last.base)
    if any(s.edge is not Edge.INSIDE for s in last.subscripts) or any(a.writes for a in accesses_to(last.base)):
        return None
    lengths = [subscript.extent or 0 for subscript in ranges]
    is_known = not any(map(is_read_from_memory, lengths)) and all(is_invariant(n, launch_of(last)) for n in lengths)
    if not is_known or not all(same(subscript.start, 0) for subscript in ranges):
        return None
    return [limit if s.extent is None else s.extent for s, limit in zip(last.subscripts, limits, strict=True)]


def _cuts_once(views: list[ViewOp]) -> bool:
    """Whether only the last of some windows has an edge, and no single index of it is padded."""
    edges = [subscript.edge for view in views[:-1] for subscript in view.subscripts]
    return set(edges) <= {Edge.INSIDE} and all(
        s.extent is not None or s.edge is not Edge.PAD for s in views[-1].subscripts
    )


def whole_axes(buffer: ir.Value) -> list[int | None]:
    """For each axis of a window, the axis of the root of which it takes exactly all, if it does."""
    placement, limits = placement_of(buffer), extents_of(root_of(buffer))
    return [
        axis
        if placement.overhang is not Overhang.OTHER and placement.starts[axis] == 0 and same(n, limits[axis])
        else None
        for axis, n in zip(placement.axes, extents_of(buffer), strict=True)
    ]


def can_fault(*views: ViewOp) -> bool:
    return any(subscript.edge is Edge.CHECK for view in views for subscript in view.subscripts)


def may_read_anywhere(read: ViewOp) -> bool:
    """Whether making the read where its condition fails can do no harm, once it is padded."""
    return not can_fault(read, *windows_over(read.base)) and is_always_written(root_of(read.base))


def gives_zeros(view: ViewOp, *, but_for_faults: bool = False) -> bool:
    """`but_for_faults` allows a check of a single index, which holds or fails for the whole window."""
    is_zero = view.pad is None or str(literal_of(view.pad)) in ("0", "0.0")  # Not -0.0.
    checked = [subscript for subscript in view.subscripts if subscript.edge is Edge.CHECK]
    return is_zero and all(but_for_faults and view.is_window and subscript.extent is None for subscript in checked)
