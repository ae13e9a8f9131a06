"""Build chains of branches from tests, some of which are settled while compiling."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from typing import TypeAlias, TypeVar

from mlir import ir
from mlir.dialects import scf

from texpr_mlir.dialect import build, indices
from texpr_mlir.dialect.ops import Kind
from texpr_mlir.dialect.types import Index

Test: TypeAlias = ir.Value | bool
_Choice = TypeVar("_Choice")


def compare(kind: Kind, a: Index, b: Index) -> Test:
    if isinstance(a, int) and isinstance(b, int):
        return indices.TESTS[kind](a, b)
    return build.elemwise(kind, a, b)


def conjunction(tests: Sequence[Test]) -> Test:
    open_tests = [test for test in tests if not isinstance(test, bool)]
    return not any(test is False for test in tests) and (not open_tests or indices.all_of(open_tests))


def either(a: Test, b: Test) -> Test:
    if isinstance(a, bool) or isinstance(b, bool):
        return a is True or b is True or (b if a is False else a)
    return build.elemwise(Kind.OR, a, b)


def chain(choices: Iterable[tuple[Test, _Choice]]) -> Iterator[_Choice]:
    """Gives each choice whose test may be the first to hold, while what is built goes into its branch."""
    with ExitStack() as others:
        for test, choice in choices:
            if test is True:
                yield choice
                return
            if test is not False:
                branch = build.branch(test, has_else=True)
                with build.inside(branch.then_block):
                    yield choice
                others.enter_context(build.inside(branch.else_block))


def always() -> scf.IfOp:
    """A branch that only holds ops, until it is erased."""
    return build.branch(indices.all_of([]))
