"""What the guards and requirements around an op say about sizes and addresses. When unsure, it knows nothing."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import takewhile

from mlir import ir
from mlir.dialects import scf

from texpr_mlir.analysis.expressions import Apply, poly_of, widened_from
from texpr_mlir.analysis.intervals import Interval
from texpr_mlir.analysis.poly import Poly
from texpr_mlir.dialect import ops
from texpr_mlir.dialect.ops import ElemwiseOp, Kind, ParOp, SeqOp, defining_op, literal_of
from texpr_mlir.dialect.scopes import function_of
from texpr_mlir.dialect.signature import as_argument
from texpr_mlir.dialect.traverse import does_work, parent_of
from texpr_mlir.dialect.types import Index, dtype_of, is_index

WORKSPACE_ALIGNMENT_BYTES = 256
_MAX_SIZE = 2**48  # `MAX_SIZE_BITS` in the stub, which refuses a larger size.
_MAX_MULTIPROCESSORS = 2**16
_MAX_DEPTH = 64

INTERVAL_RULES: dict[Kind, Callable[[Interval, Interval], Interval]] = {
    Kind.ADD: Interval.__add__,
    Kind.SUB: Interval.__sub__,
    Kind.MUL: Interval.__mul__,
    Kind.DIV: Interval.div,
    Kind.REM: Interval.rem,
    Kind.CDIV: Interval.cdiv,
    Kind.TILES: Interval.cdiv,
    Kind.MIN: Interval.min,
    Kind.MAX: Interval.max,
}


def branches_around(op: ir.OpView, outermost: ir.OpView | None = None) -> Iterator[tuple[ir.Value, bool]]:
    """The condition of each `scf.if` around `op`, from the innermost, and the value that it has there."""
    while (outermost is None or op != outermost) and (parent := parent_of(op)) is not None:
        if isinstance(parent, scf.IfOp):
            yield parent.operands[0], op.operation.block == parent.regions[0].blocks[0]
        op = parent


def requirements_of(op: ir.OpView) -> list[ir.Value]:
    preamble = takewhile(lambda each: not does_work(each), function_of(op).entry_block)
    return [each.condition for each in preamble if isinstance(each, ops.RequireOp)]


class Facts:
    def __init__(self, op: ir.OpView):
        self._alignments: dict[ir.Value, int] = {}
        self._multiples: dict[Poly, int] = {}
        self._non_multiples: set[tuple[Poly, int | None]] = set()
        self._limits: dict[Poly, Interval] = {}
        self._intervals: dict[ir.Value, Interval] = {}
        self.sources: list[ir.Value] = []  # The conditions that it has learnt from.
        pending = [*requirements_of(op), *(condition for condition, holds in branches_around(op) if holds)]
        while pending:
            pending += self._learn(defining_op(pending.pop()))

    def _learn(self, op: ir.OpView | None) -> list[ir.Value]:
        """Take note of a true condition, and give the further conditions that it implies."""
        if isinstance(op, ops.AlignedOp):
            self._alignments[op.base] = math.lcm(self._alignments.get(op.base, 1), op.bytes.value)
            self.sources.append(op.result)
        if not isinstance(op, ElemwiseOp):
            return []
        if op.kind is Kind.AND:
            return list(op.operands)
        if len(op.operands) != 2 or not is_index(op.operands[0]) or (bound := poly_of(op.operands[1]).constant) is None:
            return []
        self.sources.append(op.result)
        subject = defining_op(op.operands[0])
        if bound == 0 and isinstance(subject, ElemwiseOp) and subject.kind is Kind.REM:
            dividend, divisor = map(poly_of, subject.operands)
            if op.kind is Kind.EQ:
                self._multiples[dividend] = math.lcm(self._multiples.get(dividend, 1), divisor.constant or 1)
            elif op.kind is Kind.NE:
                self._non_multiples.add((dividend, divisor.constant))
        limits = {
            Kind.LT: Interval(high=bound - 1),
            Kind.LE: Interval(high=bound),
            Kind.GT: Interval(low=bound + 1),
            Kind.GE: Interval(low=bound),
        }
        if op.kind in limits:
            poly = poly_of(op.operands[0])
            self._limits[poly] = self._limits.get(poly, Interval()).meet(limits[op.kind])
        return []

    def alignment_bytes(self, root: ir.Value) -> int:
        known = dtype_of(root.type).size_bytes if as_argument(root) else WORKSPACE_ALIGNMENT_BYTES
        if isinstance(alias := defining_op(root), ops.AliasOp):
            known = min(map(self.alignment_bytes, alias.tensors))
        return max(known, self._alignments.get(root, 1))

    def is_multiple(self, index: Index, factor: int) -> bool:
        return self.multiple(index) % factor == 0

    def is_no_multiple(self, index: Index, factor: int) -> bool:
        return (isinstance(index, int) and index % factor != 0) or (poly_of(index), factor) in self._non_multiples

    def multiple(self, index: Index) -> int:
        """A number that divides the value; 0 if the value is 0."""
        return self.multiple_of(poly_of(index))

    def multiple_of(self, poly: Poly) -> int:
        def of_atom(atom: object) -> int:
            derived = 1
            if isinstance(atom, Apply) and atom.kind in (Kind.MIN, Kind.MAX, Kind.REM):
                derived = math.gcd(self.multiple_of(atom.left), self.multiple_of(atom.right))
            return math.lcm(derived, self._multiples.get(Poly.atom(atom), 1))

        terms = (factor * math.prod(of_atom(atom) for atom, _ in monomial) for monomial, factor in poly.terms.items())
        return math.lcm(math.gcd(*terms), self._multiples.get(poly, 1))

    def limits_of(self, poly: Poly) -> Interval:
        """What the guards say of this very expression."""
        return self._limits.get(poly, Interval())

    def most_of_product(self, factors: Sequence[Index]) -> float:
        """A bound on a product of counts. A guard on one whose factors are each as large or larger holds for it too."""
        most: float = math.prod(self.interval(factor).high for factor in factors)
        for poly, limit in self._limits.items():
            (monomial, scale), *others = poly.terms.items() or [(frozenset(), 0)]
            atoms, bound = [atom for atom, power in monomial for _ in range(power)], limit.high / max(scale, 1)
            for factor in factors if scale > 0 and not others else ():
                if (larger := next((atom for atom in atoms if _is_at_most(poly_of(factor), atom)), None)) is None:
                    bound *= self.interval(factor).high
                else:
                    atoms.remove(larger)
            most = min(most, bound) if monomial and not atoms else most
        return most

    def interval(self, index: Index, depth: int = _MAX_DEPTH) -> Interval:
        if isinstance(index, int):
            return Interval(index, index)
        if index not in self._intervals:
            found = self._derive(index, depth - 1) if depth else Interval()
            limit = self._limits.get(poly_of(index)) if self._limits else None
            self._intervals[index] = found.meet(limit) if limit else found
        return self._intervals[index]

    def _derive(self, value: ir.Value, depth: int) -> Interval:
        op = defining_op(value)
        if isinstance(number := literal_of(value), int):
            return Interval(number, number)
        if isinstance(op, ElemwiseOp) and (source := widened_from(op)) is not None:
            return self.interval(source, depth)
        if not is_index(value):
            return Interval.around(*dtype_of(value.type).limits)
        if isinstance(op, ElemwiseOp) and op.kind in INTERVAL_RULES:
            return INTERVAL_RULES[op.kind](*(self.interval(operand, depth) for operand in op.operands))
        if isinstance(op, ops.MultiprocessorsOp):
            return Interval(1, _MAX_MULTIPROCESSORS)
        if op is not None:
            return Interval()
        loop = value.owner.owner.opview
        if not isinstance(loop, ParOp | SeqOp):
            return Interval(0, _MAX_SIZE) if as_argument(value) else Interval()
        lower, upper = (0, loop.extents[value.arg_number]) if isinstance(loop, ParOp) else loop.bounds[:2]
        return Interval(low=self.interval(lower, depth).low).meet(Interval(high=self.interval(upper, depth).high - 1))


def _is_at_most(count: Poly, atom: object) -> bool:
    """For counts of tiles, of which larger ones make fewer."""
    if count == Poly.atom(atom):
        return True
    own = next(count.atoms(), None)
    if (
        count != Poly.atom(own)
        or not isinstance(own, Apply)
        or own.kind is not Kind.CDIV
        or (own.right.constant or 0) < 1
    ):
        return False
    if isinstance(atom, Apply) and (atom.kind, atom.left) == (Kind.CDIV, own.left):
        return 0 < (atom.right.constant or 0) <= (own.right.constant or 0)
    return _is_at_most(own.left, atom)
