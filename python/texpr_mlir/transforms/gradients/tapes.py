"""Keep the values that the way back will read, where the program overwrites them first.

seq T |t| {                        seq T |t| {
    h = tanh(a * h + x[t])    =>       h_kept[t] = h
}                                      h = tanh(a * h + x[t])
                                   }

Every such read gets a tape, and `pruning.py` drops those that no gradient turns out to need. A tape is declared beside
the tensor that it copies, so one for a loop's own tensor is filled again when the way back repeats an iteration.
"""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise

from texpr_mlir.dialect.ops import Kind
from texpr_mlir.transforms.gradients.boxes import box_over, data_in, is_plain, unbounded
from texpr_mlir.transforms.gradients.formulas import Formulas, Range, Tensor, certain_reads, indices_of, tensor_of
from texpr_mlir.transforms.gradients.statements import (
    Assign,
    Derivative,
    Let,
    Loop,
    Opaque,
    Renaming,
    Repeat,
    Statement,
    declared_in,
    set_to,
    with_each,
)
from texpr_mlir.transforms.terms.algebra import Form, Term


@dataclass
class _Level:
    """A block, and the statement of it that is being visited."""

    owner: Statement | None
    last_writes: dict[Tensor, int]
    wholes: dict[Tensor, Term] = field(default_factory=dict)  # Tapes of tensors that have not been written since.
    position: int = 0
    current: Statement | None = None


class Tapes:
    """`steady` has the statements with their tapes, and reads nothing that changes. The program needs `before` too."""

    def __init__(self, f: Formulas, history: Sequence[Statement], is_ragged: bool, in_order: Container[Statement] = ()):
        """The `par`s that are `in_order` become `seq`s."""
        self._f, self._is_ragged, self._in_order = f, is_ragged, in_order
        self.shaping = set(data_in([n for tensor in declared_in(history) for n in tensor.extents]))
        self.before: dict[Statement, list[Statement]] = {}
        self.after: dict[Statement, list[Statement]] = {}
        self.origins: dict[Term, Term] = {}  # For a read of a tape, the read that it stands for.
        self.copied: dict[Tensor, Tensor] = {}  # The same for a copy of a whole tensor.
        self.old: dict[Statement, Term] = {}  # For a steady statement that needs it: what its target held before,
        self.new: dict[Statement, Term] = {}  # and afterwards.
        self.again: dict[Statement, list[Statement]] = {}  # What stands for an op that cannot be repeated.
        self.final: set[Statement] = set()  # Those whose tensor nothing writes after the loops around them.
        self.original: dict[Statement, Statement] = {}
        self.racing: list[Statement] = []  # The `par`s whose iterations would each copy what all of them write.
        self._levels: list[_Level] = []
        self._depths: dict[Tensor, int] = {}
        self._copies: dict[Tensor, Tensor] = {}  # Of tensors that have not been written since.
        self.steady = self._block(history, None)

    def follow(self, added: Mapping[Statement, Sequence[Statement]]) -> None:
        """Have the program run these too, after some of the steady statements."""
        for statement, statements in added.items():
            self.after.setdefault(self.original[statement], []).extend(statements)

    def _block(self, block: Sequence[Statement], owner: Statement | None) -> list[Statement]:
        level = _Level(owner, {tensor: n for n, statement in enumerate(block) for tensor in statement.writes})
        self._levels.append(level)
        steady: list[Statement] = []
        for level.position, level.current in enumerate(block):
            statement = block[level.position]
            with statement.origin:
                own = self._steadied(statement)
            self.original[own] = statement
            steady += [*self.before.get(statement, ()), own, *self.after.get(statement, ())]
            for tensor in statement.writes:
                self._copies.pop(tensor, None)
                level.wholes.pop(tensor, None)
        self._levels.pop()
        return steady

    def _steadied(self, statement: Statement) -> Statement:
        f = self._f
        if isinstance(statement, Let):
            self._depths[statement.tensor] = len(self._levels) - 1
            return statement
        if isinstance(statement, Opaque | Derivative):
            changed = {tensor.root for tensor in statement.targets}
            fleeting = [t for t in statement.sources if t.root not in changed and self._may_change(t.root)]
            statement = Renaming(f, {tensor: self._whole(tensor) for tensor in fleeting}).statement(statement)
        if statement in self._in_order:
            statement = in_order(statement)
        own = statement.domain if isinstance(statement, Assign) else ()
        certain = {read for term in statement.terms for read in certain_reads(term)}

        def kept(read: Term, operands: list[Term]) -> Term | None:
            if read.kind is not Form.READ or not self._may_change(tensor_of(read).root):
                return None
            return self._kept(f.like(read, operands), ranges, is_certain=read in certain)

        ranges: list[Range] = []
        for range_ in own:
            lower, upper = f.rewritten([range_.lower, range_.upper], kept)
            ranges.append(replace(range_, lower=lower, upper=upper))
        if not isinstance(statement, Assign):
            made = with_each(statement, Term, lambda term: f.rewritten([term], kept)[0])
            if isinstance(made, Opaque):
                self.again[made] = self._results_of(made)
            return made.with_blocks(*(self._block(block, made) for block in statement.blocks))
        value, *place = f.rewritten([statement.value, *statement.target.operands], kept)
        count = len(statement.ranges)
        made = replace(
            statement,
            target=f.like(statement.target, place),
            value=value,
            ranges=tuple(ranges[:count]),
            reduced=tuple(ranges[count:]),
        )
        home = self._levels_of(root := statement.tensor.root)[0]
        self.final.update([made] if home.last_writes[root] == home.position else [])
        if statement.tensor.dtype.is_float and statement.combiner not in (None, Kind.ADD):
            self.old[made] = self._tape(made.target, made.ranges, self.before)
        if statement.tensor.dtype.is_float and statement.combiner is None and statement.is_atomic:
            self.new[made] = self._tape(made.target, made.ranges, self.after)
        return made

    def _results_of(self, statement: Opaque) -> list[Statement]:
        """Read from tapes, for where the way back repeats a block that declares only some of what it writes."""
        f, outermost = self._f, min(statement.writes, key=lambda root: self._depths.get(root, 0), default=None)
        return [
            set_to(f, root, self._tape(f.element(root), f.ranges_of(root), self.after, outermost))
            for root in statement.writes
            if outermost and self._depths.get(root, 0) > self._depths.get(outermost, 0)
        ]

    def _levels_of(self, root: Tensor) -> list[_Level]:
        return self._levels[self._depths.get(root, 0) :]

    def _may_change(self, root: Tensor) -> bool:
        """Whether the statement that is being visited, or a later one, may write it."""
        home = self._levels_of(root)[0]
        if home.last_writes.get(root, -1) != home.position:
            return home.last_writes.get(root, -1) > home.position
        for level in self._levels_of(root)[1:]:
            last = level.last_writes.get(root, -1)
            if last < 0 or last > level.position or isinstance(level.owner, Loop | Repeat):
                return last >= 0
            if last < level.position:
                return False
        return True

    def _kept(self, read: Term, own: Sequence[Range], *, is_certain: bool) -> Term:
        tensor, (home, *inner) = tensor_of(read), self._levels_of(tensor_of(read).root)
        is_gradual = bool(inner) and tensor.root in getattr(home.current, "writes", ())
        if tensor.window is None and not is_gradual and (read.dimensions or not tensor.extents):
            return self._f.redirected(read, self._whole(tensor))
        if is_certain and tensor.window is None and is_plain(read, own):  # All such reads of one value share a tape.
            f, wholes = self._f, self._levels[-1].wholes
            wholes[tensor] = wholes.get(tensor) or self._tape(f.element(tensor), f.ranges_of(tensor), self.before)
            self.origins[kept := f.element_of(wholes[tensor], tensor, read.indices)] = read
            return kept
        safe = read if is_certain else self._f.padded(read)
        self.origins[kept := self._tape(safe, own, self.before)] = read
        return kept

    def _whole(self, tensor: Tensor) -> Tensor:
        """A copy of it as it is now."""
        f, (home, *inner) = self._f, self._levels_of(tensor.root)
        assert home.current is not None and self._levels[-1].current is not None
        if tensor.window is None and not (inner and tensor in home.current.writes):
            if tensor not in self._copies:
                copy = self._copies[tensor] = f.shaped_as(tensor, f"{tensor.name}_kept")
                self.before.setdefault(home.current, []).extend([Let(copy), set_to(f, copy, f.element(tensor))])
                self.copied[copy] = tensor
            return self._copies[tensor]
        for outer, level in pairwise([home, *inner]) if tensor.window is None else ():
            if outer.current and getattr(level.owner, "is_parallel", False) and tensor in outer.current.writes:
                self.racing.append(outer.current)
        kept = self._tape(f.element(tensor), f.ranges_of(tensor), self.before)
        spanned = tuple(bool(index.dimensions & {*tensor.axes}) for index in kept.indices)
        copy = f.shaped_as(tensor, tensor_of(kept).name)
        copy.window, copy.spanned = f.at(kept, dict.fromkeys(tensor.axes, f.constant(0))), spanned
        self.before[self._levels[-1].current].append(Let(copy))
        self.copied[copy] = tensor
        return copy

    def _tape(
        self, read: Term, own: Sequence[Range], fills: dict[Statement, list[Statement]], beside: Tensor | None = None
    ) -> Term:
        f, root = self._f, tensor_of(read).root
        home, *inner = self._levels_of(beside or root)
        loops = [level.owner for level in inner if isinstance(level.owner, Loop)]
        around = [range_ for loop in loops for range_ in loop.ranges]
        in_slice = [term.dimensions for t in _slices(tensor_of(read)) for term in Let(t).terms]
        needed = set(read.dimensions).union(
            *in_slice, *(indices_of(loop.ranges) for loop in loops if root in loop.writes)
        )
        for range_ in reversed([*around, *own]):
            needed |= range_.dimensions if range_.index in needed else set()
        own = [range_ for range_ in own if range_.index in needed]
        depth = self._depths.get(beside or root, 0)
        is_ragged = self._is_ragged or any(
            getattr(level.owner, "is_parallel", False) for level in self._levels[: depth + 1]
        )

        def is_known(data: Tensor | Term) -> bool:
            is_steady = isinstance(data, Term) or (
                self._depths.get(data, 0) <= depth and data.root not in getattr(home.current, "writes", ())
            )
            return is_ragged and is_steady and data in self.shaping

        box = [*(range_ for range_ in around if range_.index in needed), *own]
        assert home.current is not None and self._levels[-1].current is not None
        with self._levels[-1].current.origin:
            kept = box_over(f, f"{root.name}_kept", read, box, around, is_known)
            if any(isinstance(level.owner, Repeat) for level in inner):
                tensor_of(kept).refusal = unbounded(read)
        collides = any(loop.is_parallel and not indices_of(loop.ranges) <= needed for loop in loops)
        self.before.setdefault(home.current, []).append(Let(tensor_of(kept)))
        fills.setdefault(self._levels[-1].current, []).append(Assign(kept, read, tuple(own), is_atomic=collides))
        return kept


def in_order(loop: Statement) -> Statement:
    assert isinstance(loop, Loop)
    return replace(loop, is_parallel=False, attributes={})


def _slices(tensor: Tensor) -> list[Tensor]:
    return [] if tensor.window is None else [tensor, *_slices(tensor_of(tensor.window))]
