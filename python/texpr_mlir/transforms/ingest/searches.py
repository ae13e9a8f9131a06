"""Recognise a maximum or a minimum that keeps its position, and take it in passes that threads can share.

wins = v > best                             stop = the first NaN, if a NaN ends the search
best = max(v, best)                  =>     peak = the best number before it
at = wins ? index : at                      at = the first place of the peak, if that beats the start
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from mlir import ir
from mlir.dialects import linalg

from texpr_mlir.analysis.invariance import slice_of
from texpr_mlir.dialect import build
from texpr_mlir.dialect.build import elemwise
from texpr_mlir.dialect.ops import ElemwiseOp, Kind, defining_op
from texpr_mlir.dialect.traverse import nested
from texpr_mlir.dialect.types import Index, dtype_of
from texpr_mlir.transforms.ingest.combinations import origin, types_of, uncast

_BEST = {Kind.GT: Kind.MAX, Kind.LT: Kind.MIN}
Row = Mapping[int, Index]
# Builds a loop that combines a term of each point of each row, and gives a way to read the outcome.
Reduce = Callable[[Kind, ir.Type, Callable[[Row, ir.Value], ir.Value]], Callable[[Row], ir.Value]]


@dataclass(frozen=True)
class Search:
    """`term` has the type in which it is compared."""

    term: ir.Value
    wins: Kind
    keeps_nan: bool


def _operands(value: ir.Value, *kinds: Kind) -> list[ir.Value]:
    op = defining_op(value)
    return list(op.operands) if isinstance(op, ElemwiseOp) and op.kind in kinds else []


def search_in(olds: Sequence[ir.Value], news: Sequence[ir.Value], dimension: int) -> Search | None:
    """Of the best value and its position, in that order."""
    choice = _operands(news[1], Kind.SELECT)
    if not choice or choice[2] != olds[1] or not (sides := _operands(choice[0], *_BEST)):
        return None
    place, wins = defining_op(uncast(uncast(choice[1]))), next(k for k in _BEST if _operands(choice[0], k))
    if not isinstance(place, linalg.IndexOp) or place.dim.value != dimension:
        return None
    if origin(sides[0]) == olds[0]:
        sides, wins = sides[::-1], Kind.LT if wins is Kind.GT else Kind.GT
    term, held, working = origin(sides[0]), dtype_of(olds[0].type), sides[0].type
    if origin(sides[1]) != olds[0] or term.type != olds[0].type or not (held.is_float or dtype_of(working).is_signed):
        return None
    extremes = _operands(uncast(news[0]), _BEST[wins])
    if any(types_of(value)[1:] not in ([], [working]) for value in (*sides, *extremes)):
        return None  # Some are taken as unsigned.
    used = {
        x for op in slice_of([term], lambda x: isinstance(x, ir.BlockArgument)) for y in nested(op) for x in y.operands
    }
    is_extreme = set(map(origin, extremes)) == {term, olds[0]}
    is_chosen = _operands(news[0], Kind.SELECT) == [choice[0], term, olds[0]]
    if not (is_extreme or is_chosen) or not {term, *used}.isdisjoint(olds):
        return None
    return Search(sides[0], wins, is_extreme and held.is_float)


def searched(
    search: Search, reduce: Reduce, term: Callable[[Row, ir.Value], ir.Value], length: Index
) -> Callable[[Row, ir.Value, ir.Value], list[ir.Value]]:
    """Gives a row's two results, from the values that they start with."""
    kind, working, position = _BEST[search.wins], search.term.type, ir.IntegerType.get_signless(64)
    is_float = dtype_of(working).is_float

    def first(holds: Callable[[Row, ir.Value], ir.Value]) -> Callable[[Row], ir.Value]:
        def place(row: Row, at: ir.Value) -> ir.Value:
            return build.cast(elemwise(Kind.SELECT, holds(row, at), at, length), position)

        return reduce(Kind.MIN, position, place)

    def is_nan(row: Row, at: ir.Value) -> ir.Value:
        return elemwise(Kind.ISNAN, term(row, at))

    def number(row: Row, at: ir.Value) -> ir.Value:
        if not is_float:
            return term(row, at)
        is_out = elemwise(Kind.GE, build.cast(at, position), stop(row)) if search.keeps_nan else is_nan(row, at)
        return elemwise(Kind.SELECT, is_out, build.identity_constant(kind, working), term(row, at))

    if search.keeps_nan:
        stop = first(is_nan)
    peak = reduce(kind, working, number)
    place = first(lambda row, at: elemwise(Kind.EQ, term(row, at), peak(row)))

    def results(row: Row, best: ir.Value, at: ir.Value) -> list[ir.Value]:
        wins = elemwise(search.wins, peak(row), best := build.cast(best, working))
        best = elemwise(Kind.SELECT, wins, peak(row), best)
        if search.keeps_nan:
            has_nan = elemwise(Kind.LT, stop(row), build.cast(build.index(length), position))
            best = elemwise(Kind.SELECT, has_nan, build.constant(float("nan"), working), best)
        return [best, elemwise(Kind.SELECT, wins, build.cast(place(row), at.type), at)]

    return results
