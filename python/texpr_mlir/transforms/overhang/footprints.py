"""Turn what is known of the iterations of a write into what is known of its tensor's elements, and back.

    par 8 |j| { t[j + 1] = x[k * 8 + j] }

The value is absent where `k * 8 + j >= N`. So element `e` is absent where `k * 8 + e - 1 >= N` and `1 <= e <= 8`.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile
from typing import Any

from mlir import ir
from mlir.dialects import scf

from texpr_mlir.analysis.accesses import Access
from texpr_mlir.analysis.bounds import range_of
from texpr_mlir.analysis.expressions import Apply, Dimension, combine, leaves, poly_of
from texpr_mlir.analysis.facts import branches_around
from texpr_mlir.analysis.invariance import slice_of
from texpr_mlir.analysis.poly import Poly
from texpr_mlir.dialect.buffers import extents_of, let_of
from texpr_mlir.dialect.indices import terms_of
from texpr_mlir.dialect.ops import ElemwiseOp, Kind, SeqOp, defining_op
from texpr_mlir.dialect.traverse import ancestors, is_within, parent_of
from texpr_mlir.dialect.types import is_index
from texpr_mlir.transforms.overhang.absences import Absence, is_loop_index, room_of, substituted


def _axis(number: int) -> Dimension:
    """An element's index. It is numbered apart from the dimensions of a fill."""
    return Dimension(-1 - number)


def at_element(absence: Absence, indices: Sequence[Poly]) -> Absence:
    return absence.substituted({_axis(number): index for number, index in enumerate(indices)})


class Footprint:
    """The elements of a `let` that a write reaches, over all the loops between the two."""

    def __init__(self, access: Access):
        self._access, self._indices = access, access.root_indices
        self._extents = [poly_of(extent) for extent in extents_of(access.root)]
        scope = parent_of(let_of(access.root))
        self._around = list(takewhile(lambda op: op != scope, ancestors(access.op)))
        self._movers = list(dict.fromkeys(a for index in self._indices for a in leaves(index) if self._varies(a)))
        loops = [mover.owner.owner.opview for mover in self._movers if is_loop_index(mover)]
        self._nest = next((op for op in reversed(self._around) if op in loops), access.op)
        self._branches = list(branches_around(access.op, self._around[-1])) if self._around else []

    def _varies(self, leaf: Any) -> bool:
        if isinstance(leaf, Dimension):
            return leaf.number >= 0
        owner = parent_of(op) if (op := defining_op(leaf)) is not None else leaf.owner.owner.opview
        return owner in self._around

    def _range(self, atom: Any) -> tuple[Poly, Poly] | None:
        """The first and last values of an atom."""
        if not any(map(self._varies, leaves(Poly.atom(atom)))):
            return Poly.atom(atom), Poly.atom(atom)
        if isinstance(atom, Dimension):
            return Poly(0), poly_of(extents_of(self._access.buffer)[atom.number]) - 1
        if isinstance(atom, Apply):
            if (divisor := atom.right.constant or 0) < 1 or (ends := self._ends(atom.left)) is None:
                return None
            low, high = (combine(Kind.DIV, end, atom.right) or Poly() for end in ends)
            return {Kind.DIV: (low, high), Kind.REM: (Poly(0), Poly(divisor - 1))}.get(atom.kind)
        if (bounds := range_of(atom)) is None:
            return None
        loop = atom.owner.owner.opview
        if isinstance(loop, SeqOp) and (poly_of(loop.bounds[2]) != 1 or loop.until is not None):
            return None
        low, high = poly_of(bounds[0]), poly_of(bounds[1]) - 1
        return None if any(self._varies(leaf) for end in (low, high) for leaf in leaves(end)) else (low, high)

    def _ends(self, index: Poly) -> tuple[Poly, Poly] | None:
        """The least and greatest values of a subscript."""
        least = greatest = index
        for atom in index.atoms():
            factor, ends = index.coefficient(atom), self._range(atom)
            if ends is None or (factor is None and ends[0] != ends[1]):
                return None
            low, high = ends if (factor or 0) > 0 else ends[::-1]
            least += (factor or 0) * (low - Poly.atom(atom))
            greatest += (factor or 0) * (high - Poly.atom(atom))
        return least, greatest

    def _box(self) -> list[tuple[Poly, Poly]] | None:
        """The ends of each subscript, if there are iterations enough for every element between them."""
        box = [ends for index in self._indices if (ends := self._ends(index))]
        ranges = [ends for mover in self._movers if (ends := self._range(mover))]
        if len(box) < len(self._indices) or len(ranges) < len(self._movers):
            return None
        steps, elements = (math.prod((b - a + 1 for a, b in ends), start=Poly(1)) for ends in (ranges, box))
        spare = (steps - elements).constant
        return box if spare is not None and spare >= 0 else None

    def _is_whole(self, number: int, ends: tuple[Poly, Poly]) -> bool:
        margins = (-ends[0]).constant, (ends[1] + 1 - self._extents[number]).constant
        return all(margin is not None and margin >= 0 for margin in margins)

    def replaces(self, absence: Absence) -> bool:
        """Whether it reaches every element at which `absence`, said of the element that it writes, holds."""
        box = self._box()
        if box is None or not all(self._is_whole(number, ends) for number, ends in enumerate(box)):
            return False
        tests, room = list(branches_around(self._access.op, self._nest)), room_of(self._access)
        if not tests:
            return True
        outermost = [op for op in self._around if isinstance(op, scf.IfOp)][len(tests) - 1]
        return not any(absence.can_hold(outermost, *room, when=[(test, not holds)]) for test, holds in tests)

    @property
    def branch(self) -> ir.OpView | None:
        """The outermost one that decides whether the whole write happens."""
        around = (op for op in reversed(self._around) if isinstance(op, scf.IfOp) and is_within(self._nest, op))
        return next(around, None)

    def repeats(self, absence: Absence) -> list[Any]:
        """The indices along which one element meets the absence in some iterations and not in others."""
        gap = self._solved(absence).gap
        return [leaf for leaf in dict.fromkeys(leaves(gap or Poly())) if self._varies(leaf)]

    def stages(self, absence: Absence) -> bool:
        """Whether the write loads a tile, each time for one step's use, rather than keeping a last value."""
        is_stepwise = bool(self._indices) and self.repeats(absence) == [absence.counter]
        values = [mover for mover in self._movers if isinstance(mover, ir.Value)]
        values += [operand for op in slice_of(values, lambda _: False) for operand in op.operands]
        return is_stepwise or any(lane in values for lane in absence.lanes)

    def throughout(self, absence: Absence) -> Absence | None:
        """Where it holds in every iteration that reaches an element, if that is so for some lanes of a tile."""
        if absence.gap is None:
            return None
        for index in self.repeats(absence):
            factor, ends = absence.gap.coefficient(index), self._range(index)
            if index == absence.counter or not factor or ends is None:
                return None
            absence = absence.substituted({index: ends[factor < 0]})
        return absence if absence.lanes else None

    def of_elements(self, absence: Absence, *, is_conditional: bool = True) -> Absence:
        """With `is_conditional`, only for the elements at which the branches around let the write happen."""
        for test, holds in self._branches if is_conditional else ():
            known = [_as_term(term, holds) for term in (terms_of(test) if holds else [test])]
            absence = absence.where(term for term in known if term is not None)
            absence = absence.doubted if None in known else absence
        solved = self._solved(absence.doubted if absence.when else absence)
        left = [leaf for poly in solved.polys for leaf in leaves(poly) if self._varies(leaf)]
        box, terms = self._box(), list[Poly]()
        for number, index in enumerate(self._indices):
            element = Poly.atom(_axis(number))
            if box is None or any(leaf in left for leaf in leaves(index)):
                terms += [element - index, index - element]
            elif not self._is_whole(number, box[number]):
                terms += [element - box[number][0], box[number][1] - element]
        return replace(solved.where(terms), is_stored=solved.is_stored or bool(self._indices))

    def _solved(self, absence: Absence) -> Absence:
        """In terms of the element's indices, as far as the subscripts can be undone."""
        simple, digits = dict[Any, Poly](), dict[Any, Poly]()
        for number, index in enumerate(self._indices):
            self._solve(index, Poly.atom(_axis(number)), simple)
            digits |= self._digits(index, Poly.atom(_axis(number)))
        for atom, quotient in list(simple.items()):  # As in `t[i / 8, i % 8]`.
            if isinstance(atom, Apply) and atom.kind is Kind.DIV and (rest := replace(atom, kind=Kind.REM)) in simple:
                self._solve(atom.left, quotient * atom.right + simple[rest], simple)
        solved = absence.substituted(simple)
        is_left = any(leaf in digits for poly in solved.polys for leaf in leaves(poly))
        return absence.substituted(simple | digits) if is_left else solved

    def _moving(self, index: Poly) -> list[Any]:
        return [atom for atom in index.atoms() if any(map(self._varies, leaves(Poly.atom(atom))))]

    def _solve(self, index: Poly, value: Poly, solved: dict[Any, Poly]) -> None:
        for atom in self._moving(index):
            if (factor := index.coefficient(atom) or 0) in (1, -1) and atom not in solved:
                solved[atom] = Poly.atom(atom) + (value - index) * factor
                return

    def _digits(self, index: Poly, element: Poly) -> dict[Any, Poly]:
        """The indices that make a subscript as digits make a number, as in `i * 8 + j`."""
        atoms = self._moving(index)
        rest, place, digits = element - substituted(index, dict.fromkeys(atoms, Poly())), 1, {}
        for atom in sorted(atoms, key=lambda atom: index.coefficient(atom) or 0):
            ends = self._range(atom)
            if ends is None or ends[0] != 0 or index.coefficient(atom) != place or (ends[1].constant or 0) < 1:
                return {}
            quotient = combine(Kind.DIV, rest, Poly(place)) or Poly()
            digits[atom] = combine(Kind.REM, quotient, ends[1] + 1) or Poly()
            place *= ends[1].offset + 1
        return digits


def _as_term(test: ir.Value, holds: bool) -> Poly | None:
    """What is at least 0 where a comparison of indices has this truth."""
    op = defining_op(test)
    if not isinstance(op, ElemwiseOp) or op.kind not in (Kind.LT, Kind.LE, Kind.GT, Kind.GE):
        return None
    if not is_index(op.operands[0]):
        return None
    gap = poly_of(op.operands[0]) - poly_of(op.operands[1])
    term = {Kind.GE: gap, Kind.GT: gap - 1, Kind.LE: -gap, Kind.LT: -gap - 1}[op.kind]
    return term if holds else -term - 1
