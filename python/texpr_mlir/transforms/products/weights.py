"""Take a maximum, and the sums that run with it, through the tiles of their loop.

x = the scores                      only in tiles at an edge: x = -inf where a mask or the end says so
new = max(top, the maximum of x);  scale = exp(top - new);  weight = exp(x - new)
total = total * scale + ...
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager

from mlir import ir

from texpr_mlir.base.architectures import WARP_THREADS
from texpr_mlir.base.dtypes import DType
from texpr_mlir.dialect import build, indices
from texpr_mlir.dialect.ops import Kind, Subscript
from texpr_mlir.dialect.structured import build_structured
from texpr_mlir.layout.fragments import PIECE_ROWS
from texpr_mlir.transforms.products.block import Block
from texpr_mlir.transforms.products.factors import unmasked
from texpr_mlir.transforms.products.scores import as_scaled
from texpr_mlir.transforms.terms.algebra import Form, Term, Terms, below
from texpr_mlir.transforms.terms.precision import fast_exp
from texpr_mlir.transforms.terms.running import Maximum
from texpr_mlir.transforms.terms.writing import Part
from texpr_mlir.transforms.tiles.units import Unit

_COLUMNS = 8  # The fewest of an accumulator of which every thread has some.
# Of a maximum times its factor, in units of log(2). Up to this, rounding that product moves a weight by under 2^-17.
_MOST_OFFSET = 2.0**8


class RunningMaximum:
    """If it `is_fast`, the scores come from narrow operands, beside whose rounding that of `exp2` does not count.

    If there is a quick form of the scores, they and their maximum are held without its factor wherever that is tame.
    Make it before the loop, where it builds the scalars that this takes.
    """

    def __init__(self, block: Block, maximum: Maximum, *, is_fast: bool):
        self._block, self._terms, self._maximum, self.top = block, block.terms, maximum, maximum.top
        self._is_fast = is_fast and block.schedule.unit is not Unit.SCALAR
        terms, weight, self._key = block.terms, maximum.weight, max(self.top.detail.dimensions)
        self._score = terms.variable(maximum.score, "score")
        self._conditions, unmasked = block.ranges(self._key).unmasked(maximum.score)
        self._unmasked = _with_reciprocals(terms, unmasked) if self._is_fast else unmasked
        self._quick: Term | None = None
        others = below((total.operands[0] for total in maximum.sums), lambda term: term is not weight)
        is_plain = weight.kind is Kind.EXP and weight.operands[0].kind is Kind.SUB and weight.dtype is DType.F32
        if self._is_fast and is_plain and not any(t.kind is Form.TOTAL and self._key in t.dimensions for t in others):
            self._leave_factor_out(unmasked)
        self._columns = {
            total: terms.variable(weight, f"{block.region.name_of(total)}_columns") for total in maximum.sums
        }
        # Only a warp that holds whole rows has each of a few columns.
        rows = next(iter(block.schedule.lengths.values()))
        is_apart = self._is_fast and rows * WARP_THREADS >= PIECE_ROWS * block.schedule.threads
        self._columns = {t: x for t, x in self._columns.items() if is_apart and self.is_weight(t.operands[0])}
        for columns in self._columns.values():
            with self._few_columns():
                block.hold(columns, terms.constant(0, weight.type))

    def _leave_factor_out(self, score: Term) -> None:
        terms, scaled = self._terms, as_scaled(self._terms, score)

        def built(term: Term) -> Term:
            return term if term.number is not None else terms.value(Part(terms, {}, {}).scalar(term))

        self._is_tame, log2_e = built(scaled.is_tame), math.log2(math.e)
        self._quick = self._unmasked if self._is_tame.number == 0 else scaled.rest
        self._factor = built(terms.apply(Kind.SELECT, self._is_tame, scaled.factor, self._number(1)))
        known = self._factor.number
        self._slope = (
            self._number(known * log2_e) if known else built(terms.apply(Kind.MUL, self._factor, self._number(log2_e)))
        )

    def _number(self, value: float) -> Term:
        return self._terms.constant(value, self.top.type)

    @contextmanager
    def _few_columns(self) -> Iterator[None]:
        """The sum of the weights is kept for a few columns, each thread's own, so that lanes meet only at the end."""
        cuts = self._block.cuts
        self._block.cuts = cuts | {self._key: Subscript(0, _COLUMNS)}
        yield
        self._block.cuts = cuts

    def is_weight(self, term: Term, mask: Term | None = None) -> bool:
        """Whether a term is just the weight, and that is 0 outside any mask that it has or is given."""
        own, term = unmasked(term, 0)
        term = term.operands[0] if term.kind is Kind.CAST else term
        return term is self._maximum.weight and {own, mask} <= {None, unmasked(self._maximum.score, -math.inf)[0]}

    def takes(self, total: Term) -> bool:
        return total in self._columns

    def advance(self, key: int | None) -> None:
        """Raise the maximum by this step's scores, and hold their weights. `key` is None unless the step is a tile."""
        block, maximum, terms, score = self._block, self._maximum, self._terms, self._score
        if self._quick is None or self._is_tame.number is not None:
            block.hold(score, self._quick or self._unmasked)
        else:
            block.held[score] = block.new_tile(score)
            branch = build.branch(self._is_tame.detail, has_else=True)
            for side, value in ((branch.then_block, self._quick), (branch.else_block, self._unmasked)):
                with build.inside(side):
                    block.hold(score, value)
        block.mask_at_edges(score, self._key, self._conditions, self._number(-math.inf), block.inside(self._key))
        block.hold(maximum.scale, maximum.old)
        block.accumulate(self.top, score)
        block.hold(maximum.base, maximum.new)
        block.hold(maximum.scale, self._weight_of(maximum.scale))
        if self._quick is None:
            block.held.setdefault(maximum.score, block.held[score])
            block.hold(maximum.weight, self._weight_of(score))
        else:
            self._hold_quick_weights()
        for columns in self._columns.values():
            with self._few_columns():
                block.hold(columns, terms.apply(Kind.MUL, columns, maximum.scale))
            self._add_columns(columns)

    def _weight_of(self, score: Term) -> Term:
        terms, base = self._terms, self._maximum.base
        if self._quick is not None:
            return terms.apply(Kind.EXP2, terms.apply(Kind.MUL, terms.apply(Kind.SUB, score, base), self._slope))
        weight = self._maximum.weight_at(score, base)
        is_fast = self._is_fast and weight.kind is Kind.EXP and weight.dtype is DType.F32
        return fast_exp(terms, weight.operands[0]) if is_fast else weight

    def _hold_quick_weights(self) -> None:
        """One multiply-add gives each exponent. Only a row whose maximum is too large for that subtracts it first."""
        block, terms, score, base = self._block, self._terms, self._score, self._maximum.base
        offset = terms.apply(Kind.MUL, base, self._slope)
        is_large = terms.apply(Kind.GT, terms.apply(Kind.ABS, offset), self._number(_MOST_OFFSET))
        block.hold(score, terms.apply(Kind.SELECT, is_large, terms.apply(Kind.SUB, score, base), score))
        block.hold(base, terms.apply(Kind.SELECT, is_large, self._number(0), offset))
        exponent = terms.apply(Kind.FMA, score, self._slope, terms.apply(Kind.NEG, base))
        block.hold(self._maximum.weight, terms.apply(Kind.EXP2, exponent))

    def _add_columns(self, columns: Term) -> None:
        block, weight = self._block, self._maximum.weight
        rows, keys = block.held[weight].type.shape[0], block.schedule.lengths[self._key]
        with ir.InsertionPoint((loop := build.seq(0, indices.cdiv(keys, _COLUMNS), name="column", unroll=True)).body):
            window = build.window(
                block.held[weight], [Subscript(0, rows), Subscript(indices.mul(loop.index, _COLUMNS), _COLUMNS)]
            )
            build_structured(
                [window, block.held[columns]], [(0, 1)] * 2, lambda x: build.elemwise(Kind.ADD, x[1], x[0])
            )

    def correct(self, total: Term) -> None:
        if total in self._maximum.sums:
            self._block.hold(total, self._maximum.corrected(total))

    def finish(self) -> None:
        for total, columns in self._columns.items():
            with self._few_columns():
                self._block.accumulate(total, columns)
        if self._quick is not None and self._factor.number != 1:
            self._block.hold(self.top, self._terms.apply(Kind.MUL, self.top, self._factor))


def _with_reciprocals(terms: Terms, term: Term) -> Term:
    """A division by a constant becomes a product, which is within 2 ulp of it."""

    def change(own: Term, operands: list[Term]) -> Term | None:
        number = operands[1].number if own.kind is Kind.DIV and own.dtype is DType.F32 else None
        if number is None or not 2**-100 < abs(number) < 2**100:
            return None
        return terms.apply(Kind.MUL, operands[0], terms.constant(1 / number, own.type))

    return terms.rewritten([term], change, lambda own: own.kind is not Form.TOTAL)[0]
