"""Turn a read around: find the points of a statement that read a given element.

    y(p) +=! x(2 * p + r) * w(r)      =>      p = (a - r) / 2, if (a - r) % 2 == 0 and 0 <= p < P, for each r

The gradient of `x(a)` is then a sum over what is left free, and no two threads write one element.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from texpr_mlir.analysis.expressions import Dimension
from texpr_mlir.analysis.poly import Poly
from texpr_mlir.dialect.ops import Kind
from texpr_mlir.transforms.gradients.formulas import Formulas, Range, Tensor, indices_of, tensor_of
from texpr_mlir.transforms.gradients.statements import spans
from texpr_mlir.transforms.terms.algebra import Form, Term, below, dimensions_in


@dataclass
class Solution:
    """In terms of the tensor's own indices, and those that are still `free`."""

    free: dict[int, Range]
    places: dict[int, Term] = field(default_factory=dict)
    conditions: list[Term] = field(default_factory=list)  # For the point to be in the domain.
    matches: list[Term] = field(default_factory=list)  # For its other subscripts to name the element.
    fixed: dict[int, Term] = field(default_factory=dict)  # The subscripts that no index of the domain moves, by axis.


def solved(f: Formulas, read: Term, domain: Sequence[Range]) -> Solution | None:
    """None if only a scatter will do."""
    solver, tensor = _Solver(f, read, domain), tensor_of(read)
    found, pending = solver.found, list(range(len(read.indices)))
    solver.split_quotients()
    for axis in list(pending):
        if not read.indices[axis].dimensions & indices_of(domain):
            found.fixed[axis] = read.indices[axis]
            pending.remove(axis)
    while axes := [axis for axis in pending if solver.unknowns(axis)]:
        axis = min(axes, key=lambda own: len(solver.unknowns(own)))
        solver.solve(tensor, axis)
        pending.remove(axis)
    if any(solver.subscripts[axis].dimensions & found.free.keys() for axis in pending):
        return None
    found.matches = [f.apply(Kind.EQ, f.index(tensor.axes[axis]), solver.subscripts[axis]) for axis in pending]
    return found


class _Solver:
    def __init__(self, f: Formulas, read: Term, domain: Sequence[Range]):
        self._f, self.subscripts = f, list(read.indices)
        renewed = {range_.index: f.new_index(f.labels[range_.index]) for range_ in domain}  # They may be a tensor's.
        self.found = Solution({renewed[r.index]: Range(renewed[r.index], r.lower, r.upper) for r in domain})
        self._put({old: f.index(new) for old, new in renewed.items()})

    def _put(self, places: dict[int, Term]) -> None:
        f, found = self._f, self.found
        self.subscripts = [f.tidied(f.at(subscript, places)) for subscript in self.subscripts]
        found.conditions = [f.at(condition, places) for condition in found.conditions]
        found.places = {index: f.tidied(f.at(place, places)) for index, place in found.places.items()} | places
        kept = (range_ for index, range_ in found.free.items() if index not in places)
        found.free = {r.index: Range(r.index, f.at(r.lower, places), f.at(r.upper, places)) for r in kept}

    def split_quotients(self) -> None:
        """Where a subscript has `h / 4` or `h % 4`, `h` becomes `4 * q + r`."""
        f, found = self._f, self.found
        while part := next(filter(self._is_split, below(self.subscripts)), None):
            (index, divisor), range_ = part.operands, found.free[part.operands[0].detail]
            label, zero = f.labels[range_.index], f.constant(0)
            share, rest = (f.index(f.new_index(f"{label}_{own}")) for own in ("share", "rest"))
            found.free[share.detail] = Range(share.detail, zero, f.tidied(f.apply(Kind.CDIV, range_.upper, divisor)))
            found.free[rest.detail] = Range(rest.detail, zero, divisor)
            parts = {f.apply(Kind.DIV, index, divisor): share, f.apply(Kind.REM, index, divisor): rest}
            self.subscripts = [f.substituted(subscript, parts) for subscript in self.subscripts]
            if not f.same(f.times(found.free[share.detail].upper, divisor), range_.upper):
                found.conditions.append(f.apply(Kind.LT, index, range_.upper))
            self._put({range_.index: f.plus(f.times(share, divisor), rest)})

    def _is_split(self, term: Term) -> bool:
        if term.kind not in (Kind.DIV, Kind.REM) or term.operands[0].kind is not Form.INDEX:
            return False
        range_, divisor = self.found.free.get(term.operands[0].detail), term.operands[1]
        is_positive = (divisor.number or 0) > 0 or (divisor.number is None and self._f.is_never_negative(divisor))
        return (
            range_ is not None
            and range_.lower.number == 0
            and is_positive
            and not (range_.dimensions | divisor.dimensions) & self.found.free.keys()
        )

    def unknowns(self, axis: int) -> dict[int, Poly]:
        """The free indices for which a subscript can be solved, with their factors. Empty unless it is linear."""
        f, free, factors = self._f, self.found.free, dict[int, Poly]()
        for monomial, factor in f.poly(self.subscripts[axis]).terms.items():
            own = [(atom, power) for atom, power in monomial if dimensions_in(Poly.atom(atom)) & free.keys()]
            if own and (len(own) > 1 or own[0][1] > 1 or not isinstance(own[0][0], Dimension)):
                return {}
            for atom, _ in own:
                factors[atom.number] = factors.get(atom.number, Poly()) + Poly({monomial - {(atom, 1)}: factor})
        is_awkward = any(free[index].has_data and free[index].dimensions & free.keys() for index in factors)
        is_literal = all(factor.constant is not None for factor in factors.values())
        return factors if not is_awkward and (is_literal or self._digits(factors)) else {}

    def _digits(self, factors: dict[int, Poly]) -> list[int] | None:
        """The indices, lowest first, if each counts in units of all those below it, as in `b * 128 + c`."""
        order, unit = list[int](), Poly(1)
        while index := next(([n] for n, factor in factors.items() if factor == unit and n not in order), None):
            range_ = self.found.free[index[0]]
            if range_.lower.number != 0 or range_.dimensions & self.found.free.keys():
                return None
            order, unit = order + index, unit * self._f.poly(range_.upper)
        return order if len(order) == len(factors) > 1 else None

    def solve(self, tensor: Tensor, axis: int) -> None:
        f, found, factors = self._f, self.found, self.unknowns(axis)
        own, digits = f.index(tensor.axes[axis]), self._digits(factors)
        chosen = digits or [
            max(factors, key=lambda index: (found.free[index].upper.number or 2**62, -abs(factors[index].offset)))
        ]
        moved = sum((factors[index] * Poly.atom(Dimension(index)) for index in chosen), Poly())
        rest = f.poly(own) - f.poly(self.subscripts[axis]) + moved
        stride = 1 if digits else factors[chosen[0]].offset
        value, last = f.from_poly(rest if stride > 0 else -rest), found.free[chosen[-1]]
        if not (value is own and last.lower.number == 0):
            found.conditions.append(f.apply(Kind.GE, value, f.tidied(f.times(last.lower, f.constant(abs(stride))))))
        end = f.from_poly(f.poly(last.upper) * (factors[chosen[-1]] if digits else abs(stride)))
        is_whole = spans(last.upper, tensor.extents[axis]) and stride == 1 and not digits
        if not (value is own and (is_whole or f.same(end, tensor.extents[axis]))):
            found.conditions.append(f.apply(Kind.LT, value, end))
        if abs(stride) > 1:
            found.conditions.append(f.apply(Kind.EQ, f.apply(Kind.REM, value, f.constant(abs(stride))), f.constant(0)))
        places = {}
        for index in chosen:
            place = f.over(value, f.from_poly(factors[index]) if digits else f.constant(abs(stride)))
            places[index] = place if index == chosen[-1] else f.apply(Kind.REM, place, found.free[index].upper)
        self._put(places)
