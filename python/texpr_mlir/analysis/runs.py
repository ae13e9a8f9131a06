"""Whether neighbouring points of a statement touch neighbouring addresses, in aligned runs. When unsure, they do not.

A run is `length` consecutive indices of one dimension, from a multiple of `length`.
"""

from enum import Enum, auto

from mlir import ir

from texpr_mlir.analysis.expressions import is_multiple
from texpr_mlir.analysis.facts import Facts
from texpr_mlir.analysis.placement import Overhang, placement_of
from texpr_mlir.dialect.buffers import extents_of, root_of, windows_over
from texpr_mlir.dialect.layouts import layout_of
from texpr_mlir.dialect.ops import Edge, ElemwiseOp, Kind, defining_op
from texpr_mlir.dialect.structured import IndexOp, Structured
from texpr_mlir.dialect.traverse import is_defined_in, nested
from texpr_mlir.dialect.types import Index, dtype_of, is_index


def has_shared_runs(tile: ir.Value, axis: int, length: int) -> bool:
    """For a window of a shared tile that has its layout. A swizzle moves 16 bytes at a time, so it splits no run."""
    layout, placement = layout_of(tile), placement_of(tile)
    if layout is None or placement.overhang is not Overhang.NONE:
        return False
    own = placement.axes[axis]
    return length == 1 or (layout.has_runs(own, length) and is_multiple(placement.starts[own], length))


def has_global_runs(buffer: ir.Value, axis: int, length: int, facts: Facts) -> bool:
    """For a window of a tensor. Each run is also wholly inside the tensor, or wholly outside it."""
    root, multiples = root_of(buffer), list[Index]()
    for view in windows_over(buffer):
        axis, subscript = [(n, s) for n, s in enumerate(view.subscripts) if s.extent is not None][axis]
        multiples += [subscript.start, *([] if subscript.edge is Edge.INSIDE else [extents_of(view.base)[axis]])]
    if root.type.rank > 1:
        multiples.append(extents_of(root)[-1])
    is_aligned = facts.alignment_bytes(root) % (length * dtype_of(root.type).size_bytes) == 0
    return axis == root.type.rank - 1 and is_aligned and all(facts.is_multiple(each, length) for each in multiples)


class Change(Enum):
    """What a value does along a run."""

    NONE = auto()
    COUNTS = auto()  # It is itself a run.
    OTHER = auto()


class Runs:
    """Follows the values of a statement's body along the runs of one dimension."""

    def __init__(self, statement: Structured, dimension: int, length: int, facts: Facts):
        self._statement, self._dimension, self._length, self._facts = statement, dimension, length, facts
        self._known: dict[ir.Value, Change] = {}

    def change(self, value: Index) -> Change:
        if isinstance(value, int) or not is_defined_in(value, self._statement.op):
            return Change.NONE
        if value not in self._known:
            self._known[value] = self._derive(value)
        return self._known[value]

    def divides(self, index: Index) -> bool:
        """Whether no run reaches across this value."""
        return self.change(index) is Change.NONE and self._facts.is_multiple(index, self._length)

    def _derive(self, value: ir.Value) -> Change:
        op = defining_op(value)
        if op is None:
            return Change.OTHER if self._dimension in self._statement.maps[value.arg_number] else Change.NONE
        if isinstance(op, IndexOp):
            return Change.COUNTS if op.dim.value == self._dimension else Change.NONE
        inner = nested(op)
        moves = any(isinstance(each, IndexOp) and each.dim.value == self._dimension for each in inner)
        if not moves and all(self.change(operand) is Change.NONE for each in inner for operand in each.operands):
            return Change.NONE
        if not isinstance(op, ElemwiseOp) or len(op.operands) != 2 or not is_index(op.operands[0]):
            return Change.OTHER
        left, right = op.operands
        if op.kind is Kind.ADD and self.change(right) is Change.COUNTS:
            left, right = right, left
        if self.change(left) is not Change.COUNTS or not self.divides(right):
            return Change.OTHER
        if op.kind in (Kind.ADD, Kind.SUB) or (op.kind is Kind.REM and self._facts.interval(right).low > 0):
            return Change.COUNTS
        is_flat = op.kind in (Kind.LT, Kind.GE) or (op.kind is Kind.DIV and self._facts.interval(right).low >= 0)
        return Change.NONE if is_flat else Change.OTHER
