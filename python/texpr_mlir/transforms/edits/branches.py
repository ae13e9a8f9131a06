"""Build chains of branches from tests, some of which are settled while compiling."""

from collections.abc import Sequence
from typing import TypeAlias

from mlir import ir
from mlir.dialects import scf

from texpr_mlir.dialect import build, indices
from texpr_mlir.dialect.ops import Kind
from texpr_mlir.dialect.types import Index

Test: TypeAlias = ir.Value | bool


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


def chain(block: ir.Block, tests: Sequence[Test]) -> list[ir.Block | None]:
    """For each test, the block that runs if it is the first to hold; None if it never is. The last always holds."""
    blocks: list[ir.Block | None] = []
    rest: ir.Block | None = block
    for test in tests:
        if rest is None or test is False:
            blocks.append(None)
        elif test is True:
            blocks.append(rest)
            rest = None
        else:
            with build.inside(rest):
                branch = build.branch(test, has_else=True)
            blocks.append(branch.then_block)
            rest = branch.else_block
    return blocks


def always() -> scf.IfOp:
    """A branch that only holds ops, until it is erased or dissolved."""
    return build.branch(indices.all_of([]))


def dissolve(holder: scf.IfOp) -> None:
    """Put the ops of a branch that always runs in its place."""
    for op in list(holder.then_block)[:-1]:
        op.move_before(holder)
    holder.erase()
