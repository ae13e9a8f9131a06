"""Find what a loss does not depend on, and where a long sum equals a short one.

Both come from moving one number for each row by `t`, and following what happens to the tensors after it. Each is then
unchanged, or shifted by `c * t`, or scaled by `exp(c * t)`; anything else ends the attempt.

- If the loss is unchanged, that number has no gradient. So the maximum in a softmax cancels.
- The way back may then use any other number in its place. With the log of the sum of exponentials, that sum is 1.
- If the change ends in sums `o` that it scales, the gradient is the sum of `c * o * d_o`. That is how the sum over keys
  of `p * d_p` becomes one over a head's width.
"""

import heapq
import math
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass, field

from texpr_mlir.analysis.poly import Poly
from texpr_mlir.dialect.build import GIVE_BOOL
from texpr_mlir.dialect.ops import Edge, Kind
from texpr_mlir.transforms.gradients.formulas import Formulas, Tensor, is_posing, tensor_of, uncast
from texpr_mlir.transforms.gradients.pullback import product_factors
from texpr_mlir.transforms.gradients.statements import Assign, Statement
from texpr_mlir.transforms.terms.algebra import Form, Term, below, reads_in

_MAX_STATEMENTS = 64  # That one attempt follows.


@dataclass(frozen=True)
class Change:
    shift: Poly = field(default_factory=Poly)
    scale: Poly = field(default_factory=Poly)


_NONE = Change()


class _Lost(Exception):
    """The change is of no known kind."""


@dataclass
class Effect:
    """Of moving `source`. For each tensor that changes: how, and which of its axes are the source's."""

    source: Tensor
    changes: dict[Tensor, tuple[Change, tuple[int, ...]]]
    visited: list[Assign] = field(default_factory=list)
    sums: list[Assign] = field(default_factory=list)  # In which it ends.
    is_tested: bool = False  # Whether a condition depends on it.
    is_posing: bool = False  # Whether `stop_grad` or its like stands in its way.


class Softmaxes:
    """`useful` are the statements of the block that lead to the loss. What `is_observed` must stay unchanged."""

    def __init__(
        self,
        f: Formulas,
        block: Sequence[Statement],
        defined: dict[Tensor, Assign],
        useful: Container[Statement],
        is_observed: Callable[[Tensor], bool],
    ):
        self._f, self._block, self._is_observed = f, block, is_observed
        self.defined = defined
        self._readers: dict[Tensor, list[int]] = {}
        for position, statement in enumerate(block):
            for tensor in statement.reads if statement in useful else ():
                self._readers.setdefault(tensor, []).append(position)
        self.cancelled: set[Tensor] = set()
        self.free: list[Effect] = []  # Of the numbers that the way back may choose.
        self._stopped: set[tuple[Statement, Tensor]] = set()
        self._shortcuts: dict[Statement, list[tuple[Effect, Tensor]]] = {}
        tops: set[Tensor] = set()
        for tensor, statement in self.defined.items():
            is_map = not statement.reduced and any(
                t in tops and len(t.axes) == len(tensor.axes) for t in statement.reads
            )
            if tensor.dtype.is_float and (statement.reducer in (Kind.MAX, Kind.MIN) or is_map):
                tops.add(tensor)
                self._try_top(tensor, is_useful=statement in useful)

    def stops(self, statement: Statement, tensor: Tensor) -> bool:
        return tensor in self.cancelled or (statement, tensor) in self._stopped

    def shortcuts(self, statement: Assign, g: Term) -> Iterable[tuple[Term, Term]]:
        """Reads of rows' numbers, and what flows to each at a point of a sum's result, whose gradient is `g`."""
        f = self._f
        for effect, result in self._shortcuts.get(statement, ()):
            change, axes = effect.changes[statement.tensor]
            row = f.element(effect.source, [statement.target.indices[axis] for axis in axes])
            value = f.times(g, f.cast(f.element(result, statement.target.indices), g.type))
            value = f.times(f.constant(change.scale.offset, g.type), value)
            yield row, value if effect.changes[effect.source][0].shift != 0 else f.over(value, f.cast(row, g.type))

    def _try_top(self, top: Tensor, *, is_useful: bool) -> None:
        effect = (
            None if self._is_observed(top) else self._follow(top, Change(shift=Poly(1)), self._readers.get(top, []))
        )
        if effect is None or not effect.visited or (effect.is_posing and is_useful):
            return
        self.cancelled.add(top)
        self.free += [] if effect.is_tested else [effect]
        for row in (own.tensor for own in effect.visited if len(own.tensor.axes) == len(top.axes)):
            readers = {n: self._block[n] for n in self._readers.get(row, [])}
            wide = [n for n, own in readers.items() if isinstance(own, Assign) and len(own.domain) > len(row.axes)]
            # A maximum and a copy of it lead to the same rows, and each has one gradient.
            is_open = row in self.defined and not any(own is row for _, own in self._stopped)
            for change in (Change(scale=Poly(1)), Change(shift=Poly(1))) if is_open else ():
                found = self._follow(row, change, wide, ends_in_sums=True)
                if found is not None and not found.is_posing and found.sums and all(map(product_factors, found.sums)):
                    self._stopped.update((own, row) for own in found.visited)
                    for own in found.sums:
                        self._shortcuts.setdefault(own, []).append((found, self._kept_form(own.tensor)))
                    break

    def _kept_form(self, tensor: Tensor) -> Tensor:
        """A copy in 16 bits that is all that the program uses."""
        readers = [self._block[position] for position in self._readers.get(tensor, [])]
        if len(readers) == 1 and isinstance(copy := readers[0], Assign) and self.defined.get(copy.tensor) is copy:
            is_copy = not copy.reduced and uncast(copy.value) is self._f.element(tensor, copy.target.indices)
            if (
                is_copy
                and copy.tensor.extents == tensor.extents
                and copy.tensor.dtype.is_float
                and copy.tensor.dtype.bits >= 16
            ):
                return self._kept_form(copy.tensor)
        return tensor

    def _follow(
        self, source: Tensor, change: Change, readers: Sequence[int], *, ends_in_sums: bool = False
    ) -> Effect | None:
        effect, pending = Effect(source, {source: (change, tuple(range(len(source.axes))))}), sorted(readers)
        try:
            while pending:
                statement = self._block[heapq.heappop(pending)]
                if not isinstance(statement, Assign) or len(effect.visited) > _MAX_STATEMENTS:
                    return None
                if statement not in effect.visited and self._enter(statement, effect, ends_in_sums):
                    for position in self._readers.get(statement.tensor, []):
                        heapq.heappush(pending, position)
        except _Lost:
            return None
        return effect

    def _enter(self, statement: Assign, effect: Effect, ends_in_sums: bool) -> bool:
        """Whether the change goes on from its tensor."""
        effect.visited.append(statement)
        tensor, subscripts = statement.tensor, statement.target.indices
        reads = [read for read in reads_in(statement.terms) if tensor_of(read).root in effect.changes]
        if any(tensor_of(read).window for read in reads):
            raise _Lost
        rows = {tuple(read.indices[axis] for axis in effect.changes[tensor_of(read)][1]) for read in reads}
        if len(rows) != 1 or any(tensor_of(read) in effect.changes for read in reads_in(statement.terms[:-1])):
            raise _Lost
        [row] = rows
        change = _change_of(statement.value, effect)
        if change == _NONE and not ends_in_sums:
            return False
        is_sum = statement.reducer is Kind.ADD
        if (
            self.defined.get(tensor) is not statement
            or not set(row) <= set(subscripts)
            or statement.reducer is Kind.MUL
        ):
            raise _Lost
        if is_sum and change.shift != 0:
            raise _Lost
        effect.changes[tensor] = change, tuple(map(subscripts.index, row))
        if ends_in_sums and statement.reduced:
            if not is_sum or change.scale != -1:
                raise _Lost
            effect.sums.append(statement)
            return False
        if self._is_observed(tensor):
            raise _Lost
        return True


def _change_of(root: Term, effect: Effect) -> Change:
    found: dict[Term, Change] = {}
    for term in below([root]):
        own = [found[operand] for operand in term.operands]
        if term.kind is Form.READ and all(change == _NONE for change in own):
            found[term] = effect.changes.get(tensor_of(term), (_NONE,))[0]
            if found[term] != _NONE and Edge.PAD in term.detail.edges:
                raise _Lost
        elif all(change == _NONE for change in own):
            found[term] = _NONE
        elif term.kind in GIVE_BOOL:
            found[term], effect.is_tested = _NONE, True
        else:
            effect.is_posing |= is_posing(term) and own[0] != own[1]
            found[term] = _combined(term, own)
    return found[root]


def _combined(term: Term, own: Sequence[Change]) -> Change:
    kind, first, last = term.kind, own[0], own[-1]
    shifts, scales = all(change.scale == 0 for change in own), all(change.shift == 0 for change in own)
    if is_posing(term) or (kind is Kind.CAST and term.dtype.is_float):
        return first
    if kind is Kind.NEG:
        return Change(-first.shift, first.scale)
    if kind is Kind.SELECT:
        for side, other in ((1, 2), (2, 1)):
            number = term.operands[other].number
            if own[1] == own[2] or (scales and number == 0) or (shifts and number is not None and math.isinf(number)):
                return own[side]
    if kind in (Kind.ADD, Kind.SUB) and shifts:
        return Change(shift=first.shift + last.shift * (1 if kind is Kind.ADD else -1))
    if kind in (Kind.ADD, Kind.SUB, Kind.MAX, Kind.MIN) and first == last:
        return first
    if kind in (Kind.MUL, Kind.DIV) and scales:
        return Change(scale=first.scale + last.scale * (1 if kind is Kind.MUL else -1))
    if kind in (Kind.MUL, Kind.DIV) and shifts:
        for side, other in ((0, 1), (1, 0))[: 2 if kind is Kind.MUL else 1]:
            if own[other] == _NONE and not (factor := term.operands[other]).dimensions:
                return Change(shift=own[side].shift * Poly.atom((str(kind), factor)))
    if kind in (Kind.EXP, Kind.EXP2) and shifts:
        return Change(scale=first.shift * (1 if kind is Kind.EXP else Poly.atom("ln 2")))
    if kind is Kind.LOG and scales:
        return Change(shift=first.scale)
    raise _Lost
