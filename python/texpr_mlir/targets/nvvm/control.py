"""Branches and loops in a kernel."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from mlir import ir
from mlir.dialects import scf

from texpr_mlir.analysis.intervals import Interval
from texpr_mlir.dialect.ops import defining_op
from texpr_mlir.dialect.traverse import is_defined_in
from texpr_mlir.targets.nvvm.indices import Int


@contextmanager
def when(condition: ir.Value | None) -> Iterator[None]:
    """None is a condition that always holds."""
    if condition is None:
        yield
        return
    with ir.InsertionPoint(scf.IfOp(condition).then_block):
        yield
        scf.YieldOp([])


def choose(
    condition: ir.Value,
    types: Sequence[ir.Type],
    if_true: Callable[[], Sequence[ir.Value]],
    if_false: Callable[[], Sequence[ir.Value]],
) -> list[ir.Value]:
    op = scf.IfOp(condition, types, has_else=True)
    for block, side in ((op.then_block, if_true), (op.else_block, if_false)):
        with ir.InsertionPoint(block):
            scf.YieldOp(list(side()))
    return list(op.results)


@contextmanager
def loop(
    lower: Int | int, upper: Int | int, step: Int | int = 1, *, rolled: bool = False, copies: int = 0
) -> Iterator[Int]:
    """With `rolled`, LLVM may not unroll it: a body of tile statements is large already. With `copies`, it must."""
    lower, upper, step = Int.of(lower), Int.of(upper), Int.of(step).assuming(Interval(low=1))
    span = upper.interval - lower.interval
    if span.low > 0 and span.high <= step.interval.low and lower.constant is not None:
        yield lower  # LLVM would hoist the body of a loop that runs once, and drop its source lines.
        return
    bits = max(lower.bits, step.bits, upper.bits, 32 if (upper.interval + step.interval).fits(32) else 64)
    op = scf.ForOp(*(bound.as_bits(bits) for bound in (lower, upper, step)))
    if rolled or copies:
        unroll = "disable = true" if rolled else f"count = {copies} : i32"
        op.attributes["loop_annotation"] = ir.Attribute.parse(f"#llvm.loop_annotation<unroll = <{unroll}>>")
    with ir.InsertionPoint(op.body):
        inside = Interval(low=lower.interval.low).meet(Interval(high=upper.interval.high - 1))
        yield Int.holding(op.induction_variable, inside, math.gcd(lower.multiple, step.multiple))
        scf.YieldOp([])


def hoist(value: ir.Value) -> None:
    """Move the arithmetic behind a value out of the loops that it is the same in. LLVM dares not move a division."""
    if not isinstance(value.owner, ir.Operation | ir.OpView):
        return
    holder = value.owner.operation.parent
    while holder.name.startswith("scf.") and (needed := _arithmetic_in(holder, value)) is not None:
        for op in needed if holder.name != "scf.if" else ():
            op.move_before(holder)
        holder = holder.parent


def _arithmetic_in(holder: ir.Operation, value: ir.Value) -> list[ir.OpView] | None:
    """What computes the value there, each op after its operands; or None if it takes more than arithmetic."""
    found: dict[ir.Value, ir.OpView] = {}

    def enter(each: ir.Value) -> bool:
        if each in found or not is_defined_in(each, holder.opview):
            return True
        op = defining_op(each)
        if op is None or not op.operation.name.startswith("arith.") or not all(map(enter, op.operands)):
            return False
        found[each] = op
        return True

    return list(found.values()) if enter(value) else None


@contextmanager
def repeat(test: Callable[[], ir.Value]) -> Iterator[None]:
    """A `while` loop."""
    op = scf.WhileOp([], [])
    with ir.InsertionPoint(op.before.blocks.append()):
        scf.ConditionOp(test(), [])
    with ir.InsertionPoint(op.after.blocks.append()):
        yield
        scf.YieldOp([])
