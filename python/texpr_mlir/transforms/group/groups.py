"""Decide which statements of a block share a kernel.

A group has one domain. Its reductions are all over the same, inner, dimensions, and each of its maps covers either the
whole domain or the outer dimensions alone. A tensor that it writes is touched only at the element that belongs to each
point, so a thread, or the threads of one row, need nothing from others.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

from mlir import ir

from texpr_mlir.analysis.accesses import Access, accesses_in
from texpr_mlir.analysis.effects import Effects, effects_of
from texpr_mlir.analysis.expressions import Dimension, poly_of
from texpr_mlir.analysis.poly import Poly
from texpr_mlir.dialect.buffers import edges_over, let_of, tensors_behind
from texpr_mlir.dialect.describe import buffer_name
from texpr_mlir.dialect.structured import GenericOp, Structured

# Past this, a kernel's arguments and live values grow, and LLVM's time grows faster than the program.
_MAX_STATEMENTS = 64
_MAX_LOOKBACK = 12  # Groups, which keeps the work linear.
SHORT_TERMS = 8192  # One block holds this many, and is done with them before more blocks could meet.

Numbering = dict[int, int]  # From a statement's dimensions to its group's.


class Apart(Exception):
    """Why a statement cannot join a group."""


@dataclass(frozen=True)
class _Touch:
    place: tuple[Poly, ...] | None  # In the group's dimensions. None for a gather, or one that may leave its tensor.
    lengths: tuple[Poly, ...]
    writes: bool

    def may_share_with(self, other: "_Touch") -> bool:
        """Whether the two are always one element of the same point, or never one element."""
        if self.place is None or other.place is None:
            return False
        axes = zip(self.place, self.lengths, other.place, other.lengths, strict=True)
        return self.place == other.place or any(_are_apart(*axis) for axis in axes)


def _are_apart(a: Poly, a_length: Poly, b: Poly, b_length: Poly) -> bool:
    def start(index: Poly) -> Poly:
        return index.substitute(lambda atom: Poly() if isinstance(atom, Dimension) else Poly.atom(atom))

    gaps = (start(b) - start(a) - a_length, start(a) - start(b) - b_length)
    return any(gap.constant is not None and gap.constant >= 0 for gap in gaps)


@dataclass(eq=False)
class Group:
    """Statements that share a kernel, or one op of another kind, which nothing joins."""

    anchor: ir.OpView  # Where it stands.
    members: list[tuple[Structured, Numbering]] = field(default_factory=list)
    effects: Effects = field(default_factory=effects_of)
    extents: list[Poly] = field(default_factory=list)
    inner: frozenset[int] = frozenset()
    reason: str = ""  # Why it did not join the group that it takes its data from.
    _touches: dict[ir.Value, list[_Touch]] = field(default_factory=dict)
    _reduced: set[ir.Value] = field(default_factory=set)  # What depends on a reduction of the group.
    _in_order: bool = False

    @property
    def _is_short(self) -> bool:
        terms = math.prod(self.extents, start=Poly(1)).constant
        return terms is not None and terms <= SHORT_TERMS

    def admit(self, statements: list[Structured]) -> None:
        """Add a statement, after the fill that starts it if it has one. Raises `Apart` and changes nothing if not."""
        *fills, statement = statements
        accesses = accesses_in(statement.op)
        if self.members:
            numbering = self._match(statement, accesses)
            self._check(statement, accesses, numbering)
        else:
            numbering = {dimension: dimension for dimension in range(statement.rank)}
        extents = {numbering[d]: poly_of(extent) for d, extent in enumerate(statement.extents)}
        self.extents += [extents[dimension] for dimension in range(len(self.extents), len(extents))]
        self.inner = self.inner or frozenset(numbering[dimension] for dimension in statement.reduced)
        self._in_order |= _must_keep_order(statement)
        for fill in fills:
            self.members.append(
                (fill, {d: numbering[e] for d, e in zip(fill.maps[-1], statement.maps[-1], strict=True)})
            )
        self.members.append((statement, numbering))
        if statement.reduced or any(access.root in self._reduced for access in accesses):
            self._reduced.add(accesses[-1].root)
        for access in accesses:
            self._touches.setdefault(access.root, []).append(_touch(access, statement, numbering))
        self.effects.add(Effects.of(accesses))

    def _match(self, statement: Structured, accesses: list[Access]) -> Numbering:
        """Pair dimensions that index the same axis of a tensor, a written one above all, and the rest by extent."""
        extents, numbering = list(map(poly_of, statement.extents)), dict[int, int]()
        free = {d for d in range(len(self.extents)) if statement.rank == len(self.extents) or d not in self.inner}

        def pair(own: int | None, other: int | None) -> None:
            if own is None or own in numbering or other not in free or extents[own] != self.extents[other]:
                return
            if not (self.inner and statement.reduced) or (own in statement.reduced) == (other in self.inner):
                numbering[own] = other
                free.remove(other)

        for access in sorted(accesses, key=lambda access: not (access.writes or access.root in self.effects.writes)):
            place = next((touch.place for touch in self._touches.get(access.root, ()) if touch.place), None)
            for index, other in zip(access.root_indices, place or (), strict=False):
                pair(None if access.is_gather else _dimension_in(index), _dimension_in(other))
        extends = bool(statement.reduced) and not self.inner and len(statement.parallel) == len(self.extents)
        if extends:
            numbering = {own: other for own, other in numbering.items() if own in statement.parallel}
            free = set(range(len(self.extents))) - set(numbering.values())
        for own in statement.parallel if extends else range(statement.rank):
            for dimension in sorted(free):
                pair(own, dimension)
        if extends:
            numbering |= {own: len(self.extents) + n for n, own in enumerate(statement.reduced)}
        if free or len(numbering) < statement.rank:
            raise Apart("their loops differ")
        return numbering

    def _check(self, statement: Structured, accesses: list[Access], numbering: Numbering) -> None:
        inner = self.inner or frozenset(numbering[dimension] for dimension in statement.reduced)
        if len(self.members) >= _MAX_STATEMENTS:
            raise Apart(f"a kernel takes at most {_MAX_STATEMENTS} statements")
        if statement.reduced and {numbering[dimension] for dimension in statement.reduced} != inner:
            raise Apart("they reduce along different dimensions")
        is_whole = not inner.isdisjoint(numbering.values())
        has_whole_maps = any(not s.reduced and not inner.isdisjoint(n.values()) for s, n in self.members)
        if (self._in_order or _must_keep_order(statement)) and (has_whole_maps or (is_whole and not statement.reduced)):
            raise Apart("a reduction must take its terms in order")
        is_total = len(inner) == len(self.extents) and not self._is_short
        if is_whole and is_total and any(access.root in self._reduced for access in accesses if access.reads):
            raise Apart("it needs a total to which every block adds")
        for access in accesses:
            own = _touch(access, statement, numbering)
            others = [touch for touch in self._touches.get(access.root, ()) if touch.writes or own.writes]
            if self._meets_by_alias(access) or not all(own.may_share_with(other) for other in others):
                raise Apart(f"an element needs other elements of `{buffer_name(access.root)}` than its own")

    def _meets_by_alias(self, access: Access) -> bool:
        """Whether the group touches the same memory under another name, and one of the two writes."""
        if not self.effects.shared_with(Effects.of([access])):
            return False
        tensors = set(tensors_behind(access.root))
        names = [root for root in self._touches if root != access.root and tensors.intersection(tensors_behind(root))]
        return any(access.writes or touch.writes for root in names for touch in self._touches[root])


def _must_keep_order(statement: Structured) -> bool:
    return bool(statement.reduced) and statement.combination is None


def _dimension_in(index: Poly) -> int | None:
    return next((atom.number for atom in index.atoms() if isinstance(atom, Dimension)), None)


def _touch(access: Access, statement: Structured, numbering: Numbering) -> _Touch:
    def renumber(atom: object) -> Poly:
        return Poly.atom(Dimension(numbering[atom.number]) if isinstance(atom, Dimension) else atom)

    if access.is_gather or edges_over(access.buffer):
        return _Touch(None, (), access.writes)
    along, extents = [_dimension_in(index) for index in access.root_indices], statement.extents
    lengths = tuple(Poly(1) if dimension is None else poly_of(extents[dimension]) for dimension in along)
    return _Touch(tuple(index.substitute(renumber) for index in access.root_indices), lengths, access.writes)


def _steps(block: ir.Block) -> Iterator[tuple[ir.OpView, list[Structured]]]:
    """Each op that does work, with the statements to run there: none, if it is no statement.

    A fill is put off until the next op that touches its tensor, so that a reduction takes its initial value with it.
    """
    fills: dict[ir.Value, Structured] = {}
    for op in block:
        if not len(op.regions):
            continue
        statement = Structured.of(op) if isinstance(op, GenericOp) else None
        touched = effects_of(op).touched
        due = [fills.pop(root) for root in list(fills) if statement is None or root in touched]
        own = [fill for fill in due if statement is not None and _starts(fill, statement)]
        yield from ((op, [fill]) for fill in due if fill not in own)
        if statement is not None and statement.is_fill and not own and len(touched) == 1:
            fills[touched.pop()] = statement
        else:
            yield op, [] if statement is None else [*own, statement]
    yield from ((block.operations[len(block.operations) - 1], [fill]) for fill in fills.values())


def _starts(fill: Structured, statement: Structured) -> bool:
    *others, written = accesses_in(statement.op)
    is_alone = all(access.root != written.root for access in others)
    return fill.output == statement.output and is_alone and not edges_over(fill.output)


def groups_of(block: ir.Block, *, is_eager: bool = False) -> list[Group]:
    """In an order in which they can run. A statement joins an earlier group if nothing between them is in its way.

    Unless it `is_eager`, a reduction joins only one with which it shares a tensor.
    """
    groups: list[Group] = []
    for anchor, statements in _steps(block):
        effects = effects_of(statements[-1].op if statements else anchor)
        if not statements:
            groups.append(Group(anchor, [], effects))
        elif (reason := _join(statements, groups[-_MAX_LOOKBACK:], effects, is_eager)) is not None:
            groups.append(Group(anchor, reason=reason))
            groups[-1].admit(statements)
    return groups


def _join(statements: list[Structured], groups: list[Group], effects: Effects, is_eager: bool) -> str | None:
    """None if some group takes the statements. Otherwise, why not one whose results they read, if there is one."""
    first = max((n for n, group in enumerate(groups) if group.effects.shared_with(effects)), default=0)
    # The more tensors they share with a group, the fewer bytes move. With none, joining still saves a launch.
    shares = {group: len(group.effects.touched & effects.touched) for group in groups[first:] if group.members}
    reason = ""
    # A temporary's readers will most likely need the last group's results too.
    is_step = is_eager or (not statements[-1].reduced and let_of(statements[-1].output) is not None)
    for group in sorted(shares, key=shares.__getitem__)[::-1]:
        if shares[group] or (group is groups[-1] and (is_step or not (group.inner or statements[-1].reduced))):
            try:
                group.admit(statements)
            except Apart as why:
                if not reason and (taken := sorted(map(buffer_name, group.effects.writes & effects.reads))):
                    reason = f"this does not join the kernel that writes `{taken[0]}`, because {why}"
            else:
                return None
    return reason
