"""Which threads of a block agree on a value, and which reach an op together. When unsure, they differ.

A `Spread` has a number for each thread. For a value that depends on thread numbers and literals alone, that is the
value itself. Any other value only has classes: threads with one number agree on it, whatever it is.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from mlir import ir
from mlir.dialects import scf

from texpr_mlir.analysis.accesses import accesses_to
from texpr_mlir.base.architectures import WARP_THREADS, WARPGROUP_THREADS
from texpr_mlir.dialect.buffers import let_of
from texpr_mlir.dialect.indices import FOLDS, TESTS
from texpr_mlir.dialect.ops import (
    ElemwiseOp,
    ExitOp,
    InstructionOp,
    Kind,
    Level,
    ParOp,
    Scope,
    SeqOp,
    ViewOp,
    defining_op,
    literal_of,
)
from texpr_mlir.dialect.scopes import iterations_of, pars_around, team_of
from texpr_mlir.dialect.structured import GenericOp
from texpr_mlir.dialect.traverse import ancestors, blocks_of, is_defined_in, is_within, nested, statement_in
from texpr_mlir.dialect.types import Index, dtype_of, is_index

_LOGIC = {Kind.AND: lambda a, b: a & b, Kind.OR: lambda a, b: a | b, Kind.XOR: lambda a, b: a ^ b}
_SHARED_BY_WARP = ("vote_all", "vote_any", "ballot")
_NEVER = -1


@dataclass(frozen=True)
class Spread:
    numbers: tuple[int, ...]
    is_exact: bool = False


def _classes(spreads: Iterable[Spread], threads: int) -> Spread:
    numbering: dict[tuple[int, ...], int] = {}
    rows = zip((0,) * threads, *(spread.numbers for spread in spreads), strict=True)
    return Spread(tuple(numbering.setdefault(row, len(numbering)) for row in rows))


class Divergence:
    """Threads are numbered through the blocks of one cluster."""

    def __init__(self, launch: ParOp):
        self._launch, self._count = launch, launch.threads * launch.cluster
        self._values: dict[ir.Value, Spread] = {}
        self._variables: dict[ir.Value, Spread] = {}  # What each thread's own buffers hold, so far as is yet known.
        self._exits = nested(launch, ExitOp)

    def size_of(self, scope: Scope | None) -> int:
        sizes = {Scope.WARP: WARP_THREADS, Scope.WARPGROUP: WARPGROUP_THREADS, Scope.CLUSTER: self._count}
        return 1 if scope in (Scope.THREAD, Scope.GRID_THREADS) else sizes.get(scope) or self._launch.threads

    def parting(self, op: ir.OpView, group_threads: int) -> tuple[ir.OpView, int, int] | None:
        """A loop, condition or exit at which two threads of one group may part on their way to `op`, and the two."""
        while True:  # Until what the variables hold is settled.
            known, self._values = dict(self._variables), {}
            causes = self._causes(op)
            for root in list(self._variables):
                self._variables[root] = self._held_in(root)
            if known == self._variables:
                break
        reach = self._joined(spread for _, spread in causes).numbers
        for thread, number in enumerate(reach):
            if number != reach[first := thread - thread % group_threads]:
                cause = next(cause for cause, spread in causes if spread.numbers[first] != spread.numbers[thread])
                return cause, first % self._launch.threads, thread % self._launch.threads
        return None

    def _joined(self, reaches: Iterable[Spread]) -> Spread:
        """Threads that never arrive are alike, whatever stops each."""
        spreads = list(reaches)
        numbers = _classes(spreads, self._count).numbers
        absent = [any(spread.numbers[thread] == _NEVER for spread in spreads) for thread in range(self._count)]
        return Spread(tuple(_NEVER if never else number for number, never in zip(numbers, absent, strict=True)))

    def _causes(self, op: ir.OpView, *, with_exits: bool = True) -> list[tuple[ir.OpView, Spread]]:
        """For each op that decides whether `op` runs, the threads for which it decides alike."""
        causes, inner = [], op
        for outer in ancestors(op) if op != self._launch else ():
            causes.append((outer, self._control(outer, inner)))
            if (inner := outer) == self._launch:
                break
        for exit_ in self._exits if with_exits else ():
            if self._may_follow(op, exit_):
                reach = self._joined(spread for _, spread in self._causes(exit_, with_exits=False))
                causes.append((exit_, _classes([reach], self._count)))
        return causes[::-1]

    def _may_follow(self, op: ir.OpView, exit_: ExitOp) -> bool:
        """In another iteration than the exit's own, whose rest is under conditions anyway."""
        loop = pars_around(exit_)[0]
        common = next(outer for outer in ancestors(loop) if is_within(op, outer))
        loops = [outer for outer in (common, *ancestors(common)) if isinstance(outer, SeqOp | scf.WhileOp)]
        if any(is_within(outer, self._launch) for outer in loops):
            return True
        pairs = [(statement_in(block, loop), statement_in(block, op)) for block in blocks_of(common)]
        return any(a is not None and b is not None and a != b and a.is_before_in_block(b) for a, b in pairs)

    def _control(self, outer: ir.OpView, inner: ir.OpView) -> Spread:
        if isinstance(outer, scf.IfOp):
            condition, taken = self._of(outer.condition), inner.operation.block == blocks_of(outer)[0]
            if condition.is_exact:
                return Spread(tuple(0 if bool(number) == taken else _NEVER for number in condition.numbers))
            return condition
        if isinstance(outer, SeqOp):
            bounds = [self._of(bound) for bound in outer.bounds]
            if outer.until is None and all(bound.is_exact for bound in bounds):
                rows = zip(*(bound.numbers for bound in bounds), strict=True)
                return Spread(tuple(len(range(lower, upper, max(step, 1))) or _NEVER for lower, upper, step in rows))
            return _classes([*bounds, *([] if outer.until is None else [self._read(outer.until, [])])], self._count)
        if isinstance(outer, scf.WhileOp):
            return _classes([self._of(list(outer.before.blocks[0])[-1].operands[0])], self._count)
        return self._trips(outer) if isinstance(outer, ParOp) else self._same()

    def _same(self, number: int = 0, *, is_exact: bool = False) -> Spread:
        return Spread((number,) * self._count, is_exact)

    def _takers(self, par: ParOp) -> tuple[list[int], int]:
        """Each thread's first iteration of a loop, and how far apart its iterations are."""
        team, size = team_of(par), self.size_of(par.scope)
        whole = self._count if team is None else self.size_of(team.scope)
        return [thread % whole // size for thread in range(self._count)], max(whole // size, 1)

    def _trips(self, par: ParOp) -> Spread:
        (own, takers), total = self._takers(par), iterations_of(par)
        if total is None:
            extents = [self._of(extent) for extent in par.extents]
            return _classes([Spread(tuple(own)), *extents], self._count)
        return Spread(tuple(len(range(first, total, takers)) or _NEVER for first in own))

    def _of(self, value: Index) -> Spread:
        if isinstance(value, int):
            return self._same(value, is_exact=True)
        if value not in self._values:
            self._values[value] = self._derive(value)
        return self._values[value]

    def _derive(self, value: ir.Value) -> Spread:
        op = defining_op(value)
        if isinstance(number := literal_of(value), int):
            return self._same(number, is_exact=True)
        if not is_defined_in(value, self._launch):
            return self._same()
        if op is None:
            return self._index(value.owner.owner.opview, value.arg_number)
        if isinstance(op, ViewOp):
            return self._read(op.base, list(op.operands)[1:])
        if isinstance(op, InstructionOp) and not op.pure:
            return self._result_of(op)
        if isinstance(op, scf.IfOp):
            sides = [list(block)[-1].operands[value.result_number] for block in blocks_of(op)]
            return _classes(map(self._of, [op.condition, *sides]), self._count)
        operands = [self._of(operand) for operand in op.operands]
        function = _function_of(op) if all(operand.is_exact for operand in operands) else None
        if function is None:
            return _classes(operands, self._count)
        return Spread(tuple(map(int, map(function, *(operand.numbers for operand in operands)))), is_exact=True)

    def _index(self, loop: ir.OpView, position: int) -> Spread:
        if not isinstance(loop, ParOp):
            return _classes(
                [self._of(bound) for bound in loop.bounds[::2]] if isinstance(loop, SeqOp) else [], self._count
            )
        (own, takers), total = self._takers(loop), iterations_of(loop)
        if loop == self._launch or not total or total > takers:
            return Spread(tuple(own))
        below = total
        for extent in loop.extents[: position + 1]:
            below //= extent
        return Spread(tuple(first // below % loop.extents[position] for first in own), is_exact=True)

    def _result_of(self, op: InstructionOp) -> Spread:
        name, warps = op.callee.value, Spread(tuple(thread // WARP_THREADS for thread in range(self._count)))
        if name in _SHARED_BY_WARP:
            return warps
        return (
            _classes([warps, self._of(op.inputs[1])], self._count)
            if name == "shfl"
            else Spread(tuple(range(self._count)))
        )

    def _read(self, buffer: ir.Value, operands: list[ir.Value]) -> Spread:
        parts, let = [self._of(operand) for operand in operands], let_of(buffer)
        if isinstance(defining_op(buffer), ViewOp):
            parts.append(self._of(buffer))
        elif let is not None and let.level is Level.REG:
            parts.append(self._variables.setdefault(let.result, self._same()))
        elif let is not None and (team := team_of(let)) is not None:  # Each team has its own.
            parts.append(Spread(tuple(thread // self.size_of(team.scope) for thread in range(self._count))))
        return _classes(parts, self._count)

    def _held_in(self, root: ir.Value) -> Spread:
        parts = [self._variables[root]]
        for access in (access for access in accesses_to(root) if access.writes):
            if isinstance(access.op, GenericOp | InstructionOp):
                return Spread(tuple(range(self._count)))
            parts += [self._of(value) for value in access.op.operands if value != root]
            parts += [
                spread for cause, spread in self._causes(access.op, with_exits=False) if not is_defined_in(root, cause)
            ]
        return _classes(parts, self._count)


def _function_of(op: ir.OpView) -> Callable[..., Any] | None:
    """The op on Python's integers, where those cannot differ from its own."""
    if not isinstance(op, ElemwiseOp):
        return None
    if op.kind in TESTS or op.kind in _LOGIC:
        return TESTS.get(op.kind) or _LOGIC[op.kind]
    if op.kind is Kind.NOT and dtype_of(op.result.type).bits == 1:
        return lambda holds: not holds
    if op.kind is Kind.SHR and is_index(op.result):
        return lambda number, count: number >> (count if 0 <= count < 64 else 63)
    return FOLDS.get(op.kind) if is_index(op.result) else None
