"""Build a kernel's variants, each under the conditions on sizes and addresses that it needs."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from mlir import ir

from texpr_mlir.analysis.expressions import poly_of
from texpr_mlir.analysis.facts import Facts
from texpr_mlir.analysis.invariance import is_invariant
from texpr_mlir.analysis.poly import Poly
from texpr_mlir.analysis.ragged import limits_of, ragged_loops, slices_in
from texpr_mlir.base.dtypes import DType
from texpr_mlir.dialect import build
from texpr_mlir.dialect.ops import AlignedOp, Kind, SeqOp, defining_op
from texpr_mlir.dialect.signature import as_argument
from texpr_mlir.dialect.types import Index, is_index, scalar_type
from texpr_mlir.transforms.edits.branches import Test, chain, compare, conjunction
from texpr_mlir.transforms.edits.upper_bounds import bound_given


class Guard:
    """Gathers conditions, leaving out those that are known to hold at an op."""

    def __init__(self, facts: Facts):
        self._facts = facts
        self._alignments: dict[ir.Value, int] = {}
        self._tests: dict[tuple[Kind, Poly, int], Index] = {}
        self.is_possible = True

    @staticmethod
    def is_size(value: ir.Value) -> bool:
        return is_index(value) and as_argument(value) is not None

    def aligned(self, root: ir.Value, alignment_bytes: int) -> None:
        if self._facts.alignment_bytes(root) % alignment_bytes:
            self._alignments[root] = max(self._alignments.get(root, 1), alignment_bytes)

    def multiple(self, index: Index, factor: int) -> None:
        if not self._facts.is_multiple(index, factor):
            self.is_possible &= _ragged_loop(index) is None and not self._facts.is_no_multiple(index, factor)
            self._tests[Kind.REM, poly_of(index), factor] = index

    def at_most(self, index: Index, limit: int) -> None:
        if (loop := _ragged_loop(index)) is not None:
            bound = bound_given(index, loop, limits_of(slices_in(loop)))
            index = limit + 1 if bound is None else bound
        self.is_possible &= self._facts.interval(index).low <= limit
        if self._facts.interval(index).high > limit:
            self._tests[Kind.LE, poly_of(index), limit] = index

    def at_least(self, index: Index, limit: int) -> None:
        self.is_possible &= self._facts.interval(index).high >= limit
        if self._facts.interval(index).low < limit:
            self.is_possible &= _ragged_loop(index) is None
            self._tests[Kind.GE, poly_of(index), limit] = index

    def implies(self, other: "Guard") -> bool:
        """Whether this asks for all that the other one does."""
        is_aligned = all(self._alignments.get(root, 1) % size == 0 for root, size in other._alignments.items())
        return is_aligned and other._tests.keys() <= self._tests.keys()

    def conditions(self) -> list[ir.Value]:
        found = [AlignedOp(scalar_type(DType.BOOL), root, size).result for root, size in self._alignments.items()]
        for (kind, _, number), index in self._tests.items():
            value = build.elemwise(kind, index, number)
            found.append(build.elemwise(Kind.EQ, value, 0) if kind is Kind.REM else value)
        return found


def _ragged_loop(index: Index) -> SeqOp | None:
    """The one whose iterations differ in this value, though they all take one variant."""
    loops = ragged_loops(op) if not isinstance(index, int) and (op := defining_op(index)) is not None else []
    return loops[0] if loops and not is_invariant(index, loops[0]) else None


def build_variants(variants: Iterable[tuple[Guard, Callable[[], None]]]) -> None:
    """At the insertion point: the first variant whose guard holds. The last must need nothing."""
    earlier: list[Guard] = []

    def choices() -> Iterator[tuple[Test, Callable[[], None]]]:
        for guard, make in variants:
            if guard.is_possible and not any(map(guard.implies, earlier)):
                earlier.append(guard)
                yield conjunction(guard.conditions()), make

    for make in chain(choices()):
        make()


@contextmanager
def when(*tests: tuple[Kind, Index, Index]) -> Iterator[None]:
    """Build under the comparisons that are not known to hold."""
    holds = conjunction([compare(*test) for test in tests])
    if holds is True:
        yield
        return
    condition = build.constant(0, scalar_type(DType.BOOL)) if holds is False else holds
    with build.inside(build.branch(condition).then_block):
        yield
