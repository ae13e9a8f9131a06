"""Which elements of which memory an op reads and writes."""

from collections.abc import Sequence
from dataclasses import dataclass

from mlir import ir

from texpr_mlir.analysis.expressions import Dimension, poly_of
from texpr_mlir.analysis.poly import Poly
from texpr_mlir.dialect.buffers import extents_of, root_of, windows_over
from texpr_mlir.dialect.ops import AliasOp, BindOp, InstructionOp, Kind, SeqOp, ViewOp
from texpr_mlir.dialect.structured import GenericOp, Structured, statement_around
from texpr_mlir.dialect.traverse import is_within, nested, users_of
from texpr_mlir.dialect.types import is_buffer

_ACCESSING = (ViewOp, BindOp, SeqOp, GenericOp, InstructionOp)


@dataclass(frozen=True, eq=False)
class Access:
    op: ir.OpView
    buffer: ir.Value
    indices: tuple[Poly, ...]  # Into `buffer`.
    reads: bool
    writes: bool
    is_gather: bool = False  # Made by the body of a structured statement.

    @property
    def root(self) -> ir.Value:
        return root_of(self.buffer)

    @property
    def combiner(self) -> Kind | None:
        return self.op.combiner if isinstance(self.op, BindOp) else None

    @property
    def is_atomic(self) -> bool:
        if isinstance(self.op, InstructionOp):
            return self.op.callee.value.startswith("atomic_")
        return isinstance(self.op, BindOp) and self.op.atomic

    def levels(self) -> list[list[tuple[Poly, Poly]]]:
        """Each index with its dimension's extent: in `buffer`, then in each buffer behind it, ending at the root."""
        indices: Sequence[Poly] = self.indices
        found = [list(zip(indices, map(poly_of, extents_of(self.buffer)), strict=True))]
        for view in windows_over(self.buffer):
            within = iter(indices)
            indices = [poly_of(s.start) + (0 if s.extent is None else next(within)) for s in view.subscripts]
            found.append(list(zip(indices, map(poly_of, extents_of(view.base)), strict=True)))
        return found

    @property
    def root_indices(self) -> tuple[Poly, ...]:
        return tuple(index for index, _ in self.levels()[-1]) if windows_over(self.buffer) else self.indices


def _dimensions(numbers: Sequence[int]) -> tuple[Poly, ...]:
    return tuple(Poly.atom(Dimension(number)) for number in numbers)


def accesses_of(op: ir.OpView) -> list[Access]:
    """The accesses that `op` makes itself, leaving out those of the ops in its regions.

    A statement's gathers count as its own, and its write comes last.
    """
    if isinstance(op, ViewOp):
        return [] if op.is_window or statement_around(op) is not None else [_read(op, op)]
    if isinstance(op, BindOp):
        indices = _dimensions(range(op.base.type.rank)) if op.is_fill else [poly_of(s.start) for s in op.subscripts]
        return [Access(op, op.base, tuple(indices), reads=op.combiner is not None, writes=True)]
    if isinstance(op, SeqOp) and op.until is not None:
        return [Access(op, op.until, (), reads=True, writes=False)]
    if isinstance(op, InstructionOp):
        buffers = [(at, value) for at, value in enumerate(op.inputs) if is_buffer(value)]
        return [Access(op, value, _dimensions(range(value.type.rank)), True, op.may_write(at)) for at, value in buffers]
    if not isinstance(op, GenericOp):
        return []
    statement = Structured.of(op)
    *inputs, output = zip(statement.operands, map(_dimensions, statement.maps), strict=True)
    reads = [Access(op, buffer, indices, reads=True, writes=False) for buffer, indices in inputs]
    gathers = [_read(op, view) for view in statement.gathers]
    return [*reads, *gathers, Access(op, *output, reads=statement.reads_output, writes=True)]


def _read(op: ir.OpView, view: ViewOp) -> Access:
    indices = tuple(poly_of(s.start) for s in view.subscripts)
    return Access(op, view.base, indices, reads=True, writes=False, is_gather=op != view)


def accesses_in(op: ir.OpView) -> list[Access]:
    return [access for inner in nested(op, _ACCESSING) for access in accesses_of(inner)]


def accesses_to(buffer: ir.Value) -> list[Access]:
    """Every access to a buffer, or to a window onto it or an alias of it, in no particular order."""
    found = []
    users = (statement_around(user) or user if isinstance(user, ViewOp) else user for user in users_of(buffer))
    for user in dict.fromkeys(users):
        if isinstance(user, AliasOp) or (isinstance(user, ViewOp) and user.is_window):
            found += accesses_to(user.result)
        else:
            found += [access for access in accesses_of(user) if access.buffer == buffer]
    return found


def by_root(accesses: Sequence[Access]) -> dict[ir.Value, list[Access]]:
    groups: dict[ir.Value, list[Access]] = {}
    for access in accesses:
        groups.setdefault(access.root, []).append(access)
    return groups


def is_written_in(op: ir.OpView, buffer: ir.Value) -> bool:
    """Whether the op writes any element of the buffer's root."""
    return any(access.writes and is_within(access.op, op) for access in accesses_to(root_of(buffer)))
