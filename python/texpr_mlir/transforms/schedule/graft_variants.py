"""Put another schedule of a function before its own, under a preference for some ranges of sizes.

    func.func @f(%N, ...) {             func.func @f(%N, ...) {
      ...its own kernels...       =>      scf.if prefer(%N >= 800 && %N <= 1250) && aligned(...) {
    }                                       ...the other schedule's kernels...
                                          } else { ...its own kernels... }
                                        }

Of the other schedule's variants only those that the tuned sizes take are kept, and their guards join the new one.
"""

from collections.abc import Mapping, Sequence
from functools import reduce

from mlir import ir
from mlir.dialects import func, scf

from texpr_mlir.dialect import build, indices
from texpr_mlir.dialect.ops import AlignedOp, ElemwiseOp, Kind, RequireOp, ShapeOp, defining_op, literal_of
from texpr_mlir.dialect.signature import arguments_of
from texpr_mlir.dialect.traverse import clone_all, erase_unused, first_statement, move
from texpr_mlir.dialect.types import is_index
from texpr_mlir.transforms.choices.steering import value_at
from texpr_mlir.transforms.edits.nesting import dissolve
from texpr_mlir.transforms.edits.rewriting import before, hoisted

Sizes = Mapping[str, int]
Ranges = Mapping[str, Sequence[int]]


def graft_variants(function: func.FuncOp, other: func.FuncOp, shapes: Sequence[tuple[Sizes, Ranges]]) -> None:
    """`other` has the same signature and conditions. Each of `shapes` has the sizes that were measured."""
    top, named = first_statement(function), {argument.name: value for argument, value in arguments_of(function)}
    own = [op for op in _work_of(function) if not op.is_before_in_block(top)]
    with before(top):
        boxes = [
            indices.all_of(
                build.elemwise(kind, named[name], end)
                for name, ends in ranges.items()
                for kind, end in zip((Kind.GE, Kind.LE), ends, strict=True)
            )
            for _, ranges in shapes
        ]
        guard = [build.elemwise(Kind.PREFER, reduce(lambda a, b: build.elemwise(Kind.OR, a, b), boxes))]
        variants = build.branch(guard[0], has_else=True)
        with build.inside(variants.then_block):
            pending = clone_all(_work_of(other), dict(zip(other.arguments, function.arguments, strict=True)))
    move(own, variants.else_block)
    while pending:
        if isinstance(op := pending.pop(), scf.IfOp) and not len(op.results):
            pending += _settle(op, [sizes for sizes, _ in shapes], variants, guard)
    with before(variants):
        variants.operands[0] = indices.all_of(guard)
    erase_unused(function)


def _work_of(function: func.FuncOp) -> list[ir.OpView]:
    return [op for op in function.entry_block if not isinstance(op, ShapeOp | RequireOp | func.ReturnOp)]


def _settle(branch: scf.IfOp, shapes: Sequence[Sizes], variants: scf.IfOp, guard: list[ir.Value]) -> list[ir.OpView]:
    """If every shape takes one side, put that in the branch's place and give its ops."""
    outcomes = {_holds(branch.condition, sizes) for sizes in shapes}
    if outcomes not in ({True}, {False}):
        return []
    needs = [term for term in indices.terms_of(branch.condition) if not indices.is_preference(term)]
    if len(met := {all(_holds(term, sizes) for term in needs) for sizes in shapes}) > 1:
        return []
    with before(variants):
        if outcomes == {True}:
            guard += [hoisted(term, variants) for term in needs]
        elif met == {False}:
            guard.append(build.elemwise(Kind.NOT, indices.all_of(hoisted(term, variants) for term in needs)))
    return dissolve(branch, side=0 if outcomes == {True} else 1)


def _holds(condition: ir.Value, sizes: Sizes) -> bool | None:
    """As it did when it was measured, with aligned tensors. None if more than the sizes decide that."""
    op = defining_op(condition)
    if isinstance(op, AlignedOp):
        return True
    if not isinstance(op, ElemwiseOp):
        return None if (number := literal_of(condition)) is None else bool(number)
    if op.kind in indices.TESTS and is_index(op.operands[0]):
        left, right = (value_at(operand, sizes) for operand in op.operands)
        return None if left is None or right is None else indices.TESTS[op.kind](left, right)
    if op.kind not in (Kind.AND, Kind.OR, Kind.NOT, Kind.PREFER):
        return None
    values = [_holds(operand, sizes) for operand in op.operands]
    if None in values:
        return None
    return not values[0] if op.kind is Kind.NOT else any(values) if op.kind is Kind.OR else all(values)
