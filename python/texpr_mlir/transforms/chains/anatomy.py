"""Read some statements as a chain, or say why they are none.

    score(i, j) = the sum over k of left(i, k) * right(j, k)
    total(i)    = a reduction over j of any function of the scores, which may run with a maximum: see `running.py`
    sum(i, n)   = the sum over j of such a function times value(j, n)

Whatever is stored is a function of the totals and the sums. Further dimensions are a batch.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import reduce

from mlir import ir

from texpr_mlir.base.dtypes import DType
from texpr_mlir.dialect.buffers import root_of
from texpr_mlir.dialect.ops import Kind
from texpr_mlir.dialect.structured import Structured
from texpr_mlir.dialect.types import Index
from texpr_mlir.transforms.chains.labels import Labels
from texpr_mlir.transforms.terms.algebra import Form, Term, Terms, below, factors_of, reads_in
from texpr_mlir.transforms.terms.reading import Reader, Store, stores_of
from texpr_mlir.transforms.terms.running import LARGEST, Running, as_running, largest, scaled


class NoChain(Exception):
    """Why the statements cannot be one kernel."""


@dataclass(frozen=True)
class Factors:
    """The operands of a product, each in the type in which it is multiplied, before it is widened to be summed."""

    left: Term
    right: Term


@dataclass(frozen=True, eq=False)
class Chain:
    reader: Reader
    extents: dict[int, Index]  # For each dimension. They are numbered in the order of the fields below.
    batch: list[int]
    row: int | None  # None if the left operands have no dimension of their own.
    key: int  # What the totals and sums run over.
    width: int | None  # Of the sums, if there are any.
    scores: dict[Term, Factors]
    top: Term | None  # The maximum that others run with.
    running: dict[Term, Running]
    totals: list[Term]  # All but the sums.
    sums: dict[Term, Factors]
    stores: list[Store]
    is_guarded: bool  # Whether some running sum is.

    @property
    def terms(self) -> Terms:
        return self.reader.terms

    @property
    def factors(self) -> list[Factors]:
        return [*self.scores.values(), *self.sums.values()]

    @property
    def skips_masked_keys(self) -> bool:
        """Whether a key whose score is -inf adds nothing."""
        return all(total is self.top or total in self.running for total in (*self.totals, *self.sums))


def read_chain(statements: Sequence[Structured], private: Collection[ir.Value]) -> Chain:
    """Raises `NoChain`. Nothing else reads the `private` tensors."""
    labels = Labels(statements)
    if not labels.is_consistent or any(len(s.reduced) > 1 or (s.reduced and not s.combination) for s in statements):
        raise NoChain("its statements do not index their results alike, or reduce along several dimensions")
    first = _Reading(statements, labels.of, labels.extents, private).chain()
    # Tiles have their dimensions in the order of their numbers.
    order = [*first.batch, *(d for d in (first.row, first.key, first.width) if d is not None)]
    order += [label for label in labels.extents if label not in order]
    numbers = [[order.index(label) for label in own] for own in labels.of]
    return _Reading(statements, numbers, {order.index(d): n for d, n in labels.extents.items()}, private).chain()


def _narrowest(term: Term) -> Term:
    while term.kind is Kind.CAST and term.dtype.is_float and term.operands[0].dtype.is_float:
        if term.operands[0].dtype.bits >= term.dtype.bits:
            break
        term = term.operands[0]
    return term


def _multiplied(term: Term) -> list[Term]:
    return [factor for _, factor in factors_of(term, lambda each: each.kind is Kind.MUL)]


class _Reading:
    def __init__(
        self,
        statements: Sequence[Structured],
        labels: list[list[int]],
        extents: dict[int, Index],
        private: Collection[ir.Value],
    ):
        self._reader, self._extents = Reader(Terms(), looks_through=False), extents
        self._terms, self._stores = self._reader.terms, stores_of(statements, labels, self._reader, private)
        totals = [term for term in below(store.term for store in self._stores) if term.kind is Form.TOTAL]
        ranges = {total: min(total.detail.dimensions) for total in totals}
        outer = {ranges[total] for total in totals if any(t in ranges for t in below(total.operands))}
        if len(outer) != 1:
            raise NoChain("its reductions run along different dimensions")
        [self._key] = outer
        self._scores, self._sums, self._totals = dict[Term, Factors](), dict[Term, Factors](), list[Term]()
        self._running, self._tops = dict[Term, Running](), list[Term]()
        self._wide: frozenset[int] = frozenset()
        self._is_guarded = False

    def chain(self) -> Chain:
        terms, key = self._terms, self._key
        roots = terms.rewritten([store.term for store in self._stores], self._rewritten)
        stores = [replace(store, term=root) for store, root in zip(self._stores, roots, strict=True)]
        widths = {dimension for total in self._sums for dimension in total.dimensions - self._wide}
        tops = {running.top for running in self._running.values()}
        if len(widths) > 1 or len({running.weight for running in self._running.values()}) > 1:
            raise NoChain("its products have different widths, or its sums different weights")
        rights = [factors.right for factors in (*self._scores.values(), *self._sums.values())]
        own = [d for d in sorted(self._wide - {key}) if all(d not in right.dimensions for right in rights)]
        batch = sorted(self._wide - {key, *own[-1:]})
        if not own and not batch:
            raise NoChain("it has only one row")
        written = [root_of(store.target) for store in stores]
        if len(set(written)) < len(written) or not {read.root for read in reads_in(roots)}.isdisjoint(written):
            raise NoChain("it reads a tensor that it writes")
        for store in stores:
            if set(store.dimensions) - widths != self._wide - {key} or key in store.term.dimensions:
                raise NoChain("something else needs all of the scores")
        row, width, top = max(own, default=None), max(widths, default=None), next(iter(tops), None)
        return Chain(
            self._reader,
            self._extents,
            batch,
            row,
            key,
            width,
            self._scores,
            top,
            self._running,
            self._totals,
            self._sums,
            stores,
            self._is_guarded,
        )

    def _rewritten(self, term: Term, operands: list[Term]) -> Term | None:
        if term.kind is not Form.TOTAL:
            return None
        if self._key not in term.detail.dimensions:
            return self._score(term, operands[0])
        if not term.dimensions <= self._wide:
            return self._sum(term, operands[0])
        found = self._as_running(operands[0], term)
        summed = operands[0] if found is None else scaled(self._terms, found.weight, found.others)
        total = self._terms.total(term.detail.combiner, summed, [self._key])
        self._totals += [total] if total not in self._totals else []
        self._tops += [total] if term.detail.combiner is Kind.MAX else []
        return self._finished(total, found)

    def _as_running(self, summed: Term, total: Term) -> Running | None:
        if not any(term in self._totals or term in self._sums for term in below([summed])):
            return None
        is_sum = total.detail.combiner is Kind.ADD
        found = as_running(self._terms, summed, frozenset([self._key]), self._tops) if is_sum else "it is no sum"
        if isinstance(found, str):
            name = self._terms.names.get(total, "a reduction")
            raise NoChain(f"`{name}` must wait for an earlier reduction to end, since {found}")
        return found

    def _finished(self, total: Term, found: Running | None) -> Term:
        if found is None:
            return total
        self._running[total] = found
        self._is_guarded |= found.is_guarded
        return found.finished(self._terms, total, self._terms.value(self._extents[self._key]))

    def _product(self, factors: list[Term]) -> Term:
        return _narrowest(reduce(lambda a, b: self._terms.apply(Kind.MUL, a, b), factors))

    def _total_of(self, factors: Factors, type_: ir.Type, over: Collection[int]) -> Term:
        left, right = (self._terms.apply(Kind.CAST, x, result=type_) for x in (factors.left, factors.right))
        return self._terms.total(Kind.ADD, self._terms.apply(Kind.MUL, left, right), over)

    def _score(self, term: Term, summed: Term) -> Term:
        over, factors = term.detail.dimensions, _multiplied(summed)
        fixed = [factor for factor in factors if over.isdisjoint(factor.dimensions)]
        left, right = (
            [f for f in factors if f not in fixed and (self._key in f.dimensions) == has] for has in (False, True)
        )
        if (
            term.detail.combiner is not Kind.ADD
            or not left
            or not right
            or any(t.kind is Form.TOTAL for t in below([summed]))
        ):
            raise NoChain("its first reduction is no product of two tensors")
        if self._wide not in (frozenset(), term.dimensions):
            raise NoChain("its first products have different shapes")
        pair, self._wide = Factors(self._product(left), self._product(right)), term.dimensions
        self._scores[total := self._total_of(pair, term.type, over)] = pair
        return scaled(self._terms, total, [(Kind.MUL, factor) for factor in fixed])

    def _sum(self, term: Term, summed: Term) -> Term:
        """A scaling may move across the conversion of a product's operand."""
        factors = _multiplied(summed)
        right = [factor for factor in factors if not factor.dimensions <= self._wide]
        left = [factor for factor in factors if factor not in right]
        if term.detail.combiner is not Kind.ADD or not left or any(t.kind is Form.TOTAL for t in below(right)):
            raise NoChain("its second reduction is no product of the scores and another tensor")
        weights = self._product(left)
        is_rounded = weights.kind is Kind.CAST and weights.dtype.is_float and weights.dtype.bits == 16
        found = self._as_running(weights.operands[0] if is_rounded else weights, term)
        if found is not None:
            found = self._within_f16(found, term) if weights.dtype is DType.F16 else found
            weights = self._terms.apply(Kind.CAST, scaled(self._terms, found.weight, found.others), result=weights.type)
        pair = Factors(weights, self._product(right))
        self._sums[total := self._total_of(pair, term.type, [self._key])] = pair
        return self._finished(total, found)

    def _within_f16(self, found: Running, total: Term) -> Running:
        """A running weight may be 1 where the final one is tiny, so its other factors must fit by themselves."""
        terms, varying = self._terms, [pair for pair in found.others if self._key in pair[1].dimensions]
        for kept in (found.others, varying):
            if largest(scaled(terms, terms.constant(1, found.weight.type), kept)) <= LARGEST[DType.F16]:
                return replace(found, others=kept, after=[*found.after, *(p for p in found.others if p not in kept)])
        name = terms.names.get(total, "a reduction")
        raise NoChain(f"the weights of `{name}` might overflow `f16` before they are scaled; `bf16` ones cannot")
