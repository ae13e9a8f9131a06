"""Edits to loops and accesses that several passes make."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import dropwhile, takewhile

from mlir import ir

from texpr_mlir.analysis.facts import Facts
from texpr_mlir.analysis.invariance import slice_of
from texpr_mlir.dialect import build, indices
from texpr_mlir.dialect.hints import origin_of
from texpr_mlir.dialect.native import clone
from texpr_mlir.dialect.ops import ElemwiseOp, LetOp, ParOp, SeqOp, defining_op, labels_of, literal_of
from texpr_mlir.dialect.traverse import is_defined_in, is_pure, move
from texpr_mlir.dialect.types import Index, is_index
from texpr_mlir.transforms.edits.branches import always


@contextmanager
def before(op: ir.OpView) -> Iterator[None]:
    """Build before `op`, at its place in the source."""
    with ir.InsertionPoint(op), origin_of(op):
        yield


def ops_from(first: ir.OpView, end: ir.OpView) -> list[ir.OpView]:
    """The ops of a block from `first` on, up to but without `end`."""
    return list(takewhile(lambda op: op != end, dropwhile(lambda op: op != first, first.operation.block)))


def variant_of(op: ir.OpView, conditions: Sequence[ir.Value]) -> ir.OpView:
    """A copy of `op` that runs in its place when the conditions hold. With none, that is `op` itself."""
    if not conditions:
        return op
    with before(op):
        variants = build.branch(indices.all_of(conditions), has_else=True)
        with build.inside(variants.then_block):
            copy = clone(op, {})
    move([op], variants.else_block)
    return copy


def not_negative(index: Index, facts: Facts) -> Index:
    """`max(index, 0)`, unless the facts make that needless. A loop's extent may be negative, but no count is."""
    return index if facts.interval(index).low >= 0 else indices.maximum(index, 0)


def index_names(loop: ParOp | SeqOp) -> list[str]:
    return labels_of(loop) or ["i"] * len(loop.body.arguments)


def take_body(old: ParOp | SeqOp, block: ir.Block, new_indices: Sequence[Index]) -> None:
    """Move the body of `old` to the end of `block`, with new values for its indices, and erase it."""
    with build.inside(block), old.origin:
        for argument, index in zip(old.body.arguments, new_indices, strict=True):
            argument.replace_all_uses_with(build.index(index))
    move(old.body, block)
    old.erase()


def seq_nest(extents: Sequence[Index], names: Sequence[str] = ()) -> tuple[ir.Block | None, list[ir.Value]]:
    """Nested `seq` loops from 0: the innermost body, which is None if there are no extents, and the indices."""
    block, made = None, []
    for number, extent in enumerate(extents):
        with ir.InsertionPoint.current if block is None else ir.InsertionPoint(block):
            loop = build.seq(0, extent, name=names[number] if names else None)
        block = loop.body
        made.append(loop.index)
    return block, made


def at_end_of(block: ir.Block | None) -> ir.InsertionPoint:
    """None stands for where we already are."""
    return ir.InsertionPoint.current if block is None else ir.InsertionPoint(block)


def recompute(index: Index, is_leaf: Callable[[ir.Value], bool], given: dict[ir.Value, Index] | None = None) -> Index:
    """Compute a value again at the insertion point, from its leaves and from `given` values for some of them."""
    if isinstance(index, int):
        return index
    known = dict(given or {})
    for op in slice_of([index], lambda value: value in known or (is_leaf(value) and not _is_literal(value))):
        operands = [known.get(operand, operand) for operand in op.operands]
        if _is_literal(op.result):
            known[op.result] = literal_of(op.result)
        elif isinstance(op, ElemwiseOp) and op.kind in indices.FOLDS and is_index(op.result):
            known[op.result] = indices.apply(op.kind, *operands)
        else:
            known[op.result] = clone(op, dict(zip(op.operands, map(build.index, operands), strict=True))).result
    return known.get(index, index)


def _is_literal(value: ir.Value) -> bool:
    return is_index(value) and literal_of(value) is not None


def hoist(values: Iterable[ir.Value], op: ir.OpView) -> bool:
    """Move what computes `values` in the block of `op` before it, if that is only arithmetic and buffers."""

    def is_ready(value: ir.Value) -> bool:
        source = defining_op(value)
        return source is None or source.operation.block != op.operation.block or source.is_before_in_block(op)

    late = slice_of(values, is_ready)
    if not all(is_pure(source) or isinstance(source, LetOp) for source in late):
        return False
    for source in late:
        source.move_before(op)
    return True


def hoisted(index: Index, loop: ir.OpView, given: dict[ir.Value, Index] | None = None) -> Index:
    """An invariant value of `loop`, computed at the insertion point."""
    return recompute(index, lambda value: not is_defined_in(value, loop), given)


def digits_of(number: Index, counts: Sequence[Index]) -> list[Index]:
    """The indices of a nest of loops at one of its iterations."""
    digits: list[Index] = []
    for count in counts[:0:-1]:
        divisor = indices.maximum(count, 1)
        digits, number = [indices.rem(number, divisor), *digits], indices.div(number, divisor)
    return [number, *digits]


def number_of(digits: Iterable[tuple[Index, Index]]) -> Index:
    """The inverse of `digits_of`, from each index with its count."""
    total: Index = 0
    for digit, count in digits:
        total = indices.add(indices.mul(total, count), digit)
    return total


@contextmanager
def scratch(op: ir.OpView) -> Iterator[None]:
    """Build before `op` what is only to be looked at. It is erased afterwards."""
    with before(op):
        holder = always()
        try:
            with build.inside(holder.then_block):
                yield
        finally:
            holder.erase()
