"""Say in which iterations a value is absent, because it comes from beyond the edge of a partial tile."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Any

from mlir import ir

from texpr_mlir.analysis.accesses import Access
from texpr_mlir.analysis.bounds import counts_tiles, range_of
from texpr_mlir.analysis.constraints import Constraints
from texpr_mlir.analysis.expressions import Apply, combine, leaves
from texpr_mlir.analysis.poly import Poly
from texpr_mlir.dialect.buffers import windows_over
from texpr_mlir.dialect.describe import buffer_name
from texpr_mlir.dialect.indices import is_literal
from texpr_mlir.dialect.ops import BindOp, Edge, ViewOp
from texpr_mlir.dialect.traverse import is_defined_in

FORGIVEN = "texpr.forgiven"  # On an access: the dimensions that `check_bounds` padded, where the user had not.


class Presence(Enum):
    ABSENT = auto()
    MAYBE = auto()  # Absent or not, as a branch went.
    IDLE = auto()  # A sum or the like that only absent values reached. It can be stored, but joins no reduction.


@dataclass(frozen=True)
class Absence:
    """Holds where `gap` and all the `terms` are at least 0, and each value in `when` has its truth.

    For `x[t * 8 + j]`, the gap is `t * 8 + j - N` and the counter is `t`. With no gap, we have lost track of where.
    """

    gap: Poly | None
    presence: Presence = Presence.ABSENT
    terms: tuple[Poly, ...] = ()
    when: tuple[tuple[ir.Value, bool], ...] = ()
    counter: Any = field(default=None, compare=False)
    source: str = field(default="", compare=False)
    is_stored: bool = field(default=False, compare=False)  # It has been in a tile.

    @property
    def polys(self) -> tuple[Poly, ...]:
        return () if self.gap is None else (self.gap, *self.terms)

    @property
    def lanes(self) -> list[Any]:
        """The indices that run within a tile."""
        found = () if self.gap is None else leaves(self.gap)
        return [leaf for leaf in dict.fromkeys(found) if is_loop_index(leaf) and leaf != self.counter]

    @property
    def lost(self) -> "Absence":
        return Absence(None, source=self.source)

    @property
    def doubted(self) -> "Absence":
        is_sure = self.gap is not None and self.presence is Presence.ABSENT
        return replace(self, when=(), presence=Presence.MAYBE if is_sure else self.presence)

    @property
    def idle(self) -> "Absence":
        return replace(self, presence=Presence.IDLE)

    def depends_on(self, scope: ir.OpView) -> bool:
        return any(is_inside(leaf, scope) for poly in self.polys for leaf in leaves(poly))

    def where(self, terms: Iterable[Poly]) -> "Absence":
        if self.gap is None:
            return self
        needed = (term for term in (*self.terms, *terms) if term.constant is None or term.constant < 0)
        return replace(self, terms=tuple(dict.fromkeys(needed)))

    def substituted(self, values: Mapping[Any, Poly]) -> "Absence":
        if self.gap is None:
            return self
        gap, *terms = (substituted(poly, values) for poly in self.polys)
        return replace(self, gap=gap, terms=()).where(terms)

    def can_hold(self, op: ir.OpView, *more: Poly, when: Iterable[tuple[ir.Value, bool]] = ()) -> bool:
        """Whether it may hold as `op` runs, with `more` at least 0. When unsure, it may."""
        if self.gap is None:
            return True
        if any(_is_negative(self.gap + poly) for poly in (Poly(), *more)):
            return False
        constraints = Constraints()
        constraints.enter(op)
        facts = [f"{constraints.term(poly)} >= 0" for poly in (*self.polys, *more)]
        return constraints.allows(*facts, *(constraints.condition(*test) for test in (*self.when, *when)))


# For each way in which a value can be absent, whether it is 0 there.
Absences = dict[Absence, bool]


def merged(pairs: Iterable[tuple[Absence, bool]]) -> Absences:
    found: Absences = {}
    for absence, is_zero in pairs:
        found[absence] = is_zero and found.get(absence, True)
    return found


def _is_negative(poly: Poly) -> bool:
    """Plainly so, which spares most questions to isl."""
    falls = ((poly.coefficient(atom) or 0) < 0 and _counts_from_zero(atom) for atom in poly.atoms())
    return poly.offset < 0 and all(falls)


def _counts_from_zero(atom: Any) -> bool:
    return (bounds := range_of(atom)) is not None and is_literal(bounds[0], 0)


def is_loop_index(leaf: Any) -> bool:
    return isinstance(leaf, ir.BlockArgument) and leaf.owner.owner.operation.name != "func.func"


def is_inside(leaf: Any, scope: ir.OpView) -> bool:
    return isinstance(leaf, ir.Value) and is_defined_in(leaf, scope)


def substituted(poly: Poly, values: Mapping[Any, Poly]) -> Poly:
    def value_of(atom: Any) -> Poly:
        if atom in values:
            return values[atom]
        if isinstance(atom, Apply):
            return combine(atom.kind, substituted(atom.left, values), substituted(atom.right, values)) or Poly()
        return Poly.atom(atom)

    return poly.substitute(value_of)


def room_of(access: Access) -> list[Poly]:
    """All are at least 0 where the access stays inside its tensor."""
    return [poly for level in access.levels() for index, extent in level for poly in (index, extent - 1 - index)]


def overhangs_of(access: Access) -> Iterator[Absence]:
    """Where the access leaves a dimension that was forgiven, its own or a window's."""
    inner: list[Poly] = []  # What an inner level pads is meant, wherever it would lie in an outer one.
    for op, level in zip((access.op, *windows_over(access.buffer)), access.levels(), strict=True):
        for dimension in op.attributes[FORGIVEN] if FORGIVEN in op.attributes else ():  # noqa: SIM401
            index, extent = level[dimension]
            counters = [leaf for leaf in leaves(index) if counts_tiles(leaf)]
            outermost = (c for c in counters if all(is_defined_in(d, c.owner.owner.opview) for d in counters))
            counter = next(outermost, None)
            for gap in (index - extent, -1 - index):
                absence = Absence(gap, counter=counter, source=buffer_name(access.buffer)).where(inner)
                if absence.can_hold(access.op):
                    yield absence
        inner += padded_room(op, level)


def padded_room(op: ir.OpView, level: list[tuple[Poly, Poly]]) -> list[Poly]:
    """All are at least 0 where the subscripts that the user padded stay inside."""
    forgiven = list(op.attributes[FORGIVEN]) if FORGIVEN in op.attributes else []
    subscripts = op.subscripts if isinstance(op, ViewOp | BindOp) else []
    padded = [level[n] for n, s in enumerate(subscripts) if s.edge is Edge.PAD and n not in forgiven]
    return [poly for index, extent in padded for poly in (index, extent - 1 - index)]
