"""Build a bound on an extent that varies, so that memory can be set aside for it beforehand."""

from collections.abc import Callable, Mapping

from mlir import ir

from texpr_mlir.analysis.expressions import poly_of, same, widened_from
from texpr_mlir.analysis.facts import Facts
from texpr_mlir.analysis.invariance import is_function_of_sizes
from texpr_mlir.analysis.poly import Poly
from texpr_mlir.dialect import indices
from texpr_mlir.dialect.describe import describe
from texpr_mlir.dialect.ops import ElemwiseOp, Kind, LetOp, ParOp, SeqOp, defining_op, literal_of
from texpr_mlir.dialect.places import error_at
from texpr_mlir.dialect.types import Index, is_index
from texpr_mlir.transforms.edits.rewriting import recompute

_MAX_DEPTH = 16


def has_upper_bound(extent: Index, op: ir.OpView) -> bool:
    """This may leave unused ops at the insertion point."""
    return bound_given(extent, op, {}) is not None


def bound_given(extent: Index, op: ir.OpView, limits: Mapping[Poly, Index]) -> Index | None:
    """A function of the sizes that an extent never exceeds, if no expression exceeds its limit."""
    return _bound(extent, True, Facts(op), _MAX_DEPTH, limits)


def upper_bound(extent: Index, let: LetOp) -> Index:
    """A function of the sizes, built at the insertion point, that an extent around or of `let` never exceeds."""
    bound = bound_given(extent, let, {})
    if bound is None:
        raise error_at(
            let,
            "a tensor whose size depends on data is not supported yet",
            f"the memory for this one must be known before the launch, but `{describe(extent)}` is not",
            help="give it an extent that depends on sizes alone",
        )
    return bound if is_function_of_sizes(extent) and Facts(let).interval(extent).low >= 0 else indices.maximum(bound, 0)


def _bound(index: Index, upper: bool, facts: Facts, depth: int, limits: Mapping[Poly, Index]) -> Index | None:
    if isinstance(index, int) or (is_index(index) and is_function_of_sizes(index)):
        return recompute(index, lambda _: False)
    if isinstance(number := literal_of(index), int):
        return number
    if depth == 0:
        return None

    def of(operand: Index, same_side: bool = True) -> Index | None:
        return _bound(operand, upper == same_side, facts, depth - 1, limits)

    if upper and limits and (limit := limits.get(poly_of(index))) is not None and not same(limit, index):
        return of(limit)
    op = defining_op(index)
    if op is None and isinstance(loop := index.owner.owner.opview, ParOp | SeqOp):
        lower, end = (0, loop.extents[index.arg_number]) if isinstance(loop, ParOp) else loop.bounds[:2]
        return _both(indices.sub, of(end), 1) if upper else of(lower)
    if isinstance(op, ElemwiseOp) and (source := widened_from(op)) is not None:
        return of(source)
    if not isinstance(op, ElemwiseOp) or op.kind not in (indices.FOLDS if is_index(index) else (Kind.MIN, Kind.MAX)):
        return None
    kind, (left, right) = op.kind, op.operands
    if kind in (Kind.MIN, Kind.MAX):
        known = [bound for bound in (of(left), of(right)) if bound is not None]
        if len(known) == 2:
            return indices.apply(kind, *known)
        return known[0] if known and upper == (kind is Kind.MIN) else None
    if kind in (Kind.ADD, Kind.SUB):
        return _both(lambda a, b: indices.apply(kind, a, b), of(left), of(right, kind is Kind.ADD))
    if kind is Kind.MUL and poly_of(left).constant is not None:
        left, right = right, left
    if facts.interval(right).low < 0:
        return None
    if kind is Kind.REM:
        return of(right) if upper else 0
    if is_function_of_sizes(right) or (kind is Kind.MUL and facts.interval(left).low >= 0):
        return _both(lambda a, b: indices.apply(kind, a, b), of(left), of(right))
    if kind is not Kind.MUL and upper and (least := facts.interval(right).low) > 0:  # A quotient.
        return _both(lambda a, b: indices.apply(kind, indices.maximum(a, 0), b), of(left), least)
    return None


def _both(combine: Callable[[Index, Index], Index], a: Index | None, b: Index | None) -> Index | None:
    return None if a is None or b is None else combine(a, b)
