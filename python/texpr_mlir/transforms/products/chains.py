"""Read a region as chains, or say why it is none. In a chain, reductions take a product's result tile by tile.

    score(i, j) = a product of left(i, k) and right(j, k), or the sum over blocks of the depth of such, each scaled
    total(i)    = a reduction over j of any function of the scores, which may run with a maximum: see `running.py`
    sum(i, n)   = the sum over j of such a function times value(j, n)

`i` is the row, `j` the key and `n` a width. Further dimensions are a batch. Reductions over the other dimension of the
scores make a chain of their own, which computes the scores again.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property, partial

from texpr_mlir.base.dtypes import DType
from texpr_mlir.dialect import indices
from texpr_mlir.dialect.ops import Kind
from texpr_mlir.transforms.products.dimensions import can_split, divisor_of, longest_run, merged, split, written_places
from texpr_mlir.transforms.products.factors import Factors, factors_in, place_of, product_of, unmasked
from texpr_mlir.transforms.products.ranges import Ranges
from texpr_mlir.transforms.products.regions import Region, Unfit
from texpr_mlir.transforms.terms.algebra import Form, Term, Terms, below, reads_in, totals_in
from texpr_mlir.transforms.terms.running import LARGEST, Running, as_running, largest, scaled, weight_in


@dataclass(frozen=True, eq=False)
class Chain:
    region: Region
    row: int
    key: int
    has_masked_sums: bool = False  # Among those that run. They stay 0 in a row with no key left.

    @cached_property
    def scores(self) -> list[Term]:
        return _scores(self.region)

    @cached_property
    def products(self) -> list[Term]:
        """The totals that multiply: one for each of the scores, and then the sums."""
        return [*(totals_in([score])[0] for score in self.scores), *self.sums]

    @cached_property
    def totals(self) -> list[Term]:
        """All that run over the keys."""
        return [total for total in totals_in(self.region.roots) if self.key in total.detail.dimensions]

    @cached_property
    def sums(self) -> list[Term]:
        return [total for total in self.totals if not total.dimensions <= self.scores[0].dimensions]

    @property
    def batch(self) -> list[int]:
        return sorted(self.scores[0].dimensions - {self.row, self.key})

    @property
    def widths(self) -> list[int]:
        return sorted({d for total in self.sums for d in total.dimensions - self.scores[0].dimensions})

    @property
    def factors(self) -> list[Factors]:
        return [factors for total in self.products if (factors := factors_in(total))]

    @property
    def operands(self) -> list[Term]:
        """The factors that need no scores."""
        return [factor for factors in self.factors for factor in factors.both if not totals_in([factor])]

    @property
    def weights(self) -> set[Term]:
        """One for each maximum with which sums run."""
        return set(filter(None, map(weight_in, self.totals)))

    @property
    def passes(self) -> int:
        """How often it takes the keys."""
        levels: dict[Term, int] = {}
        for term in below(self.totals):
            levels[term] = max(map(levels.__getitem__, term.operands), default=0) + (term in self.totals)
            levels[term] -= term.kind is Form.BASE
        return max(map(levels.__getitem__, self.totals))


def _innermost(region: Region) -> list[Term]:
    return [total for total in totals_in(region.roots) if not totals_in(total.operands) and factors_in(total)]


def _scores(region: Region) -> list[Term]:
    def with_blocks(product: Term) -> Term:
        users = [total for total in totals_in(region.roots) if totals_in(total.operands) == [product]]
        if len(users) != 1 or product in below(region.roots, lambda term: term is not users[0]):
            return product
        blocks, factors = users[0].detail.dimensions, factors_in(product)
        are_shared = factors is not None and all(blocks <= factor.dimensions for factor in factors.both)
        is_sum = users[0].detail.combiner is Kind.ADD and users[0].dimensions == product.dimensions - blocks
        return users[0] if is_sum and are_shared else product

    return list(map(with_blocks, _innermost(region)))


def keys_of(region: Region) -> list[frozenset[int]]:
    """The ranges that reductions have within one side of the first product's result."""
    if not (scores := _innermost(region)) or (factors := factors_in(scores[0])) is None:
        return []
    sides = [a.dimensions - b.dimensions for a, b in (factors.both, factors.both[::-1])]
    sides = [side - scores[0].detail.dimensions for side in sides]
    outer = [total for total in totals_in(region.roots) if scores[0] in below(total.operands)]
    taken = (next(filter(None, (side & total.detail.dimensions for side in sides[::-1])), None) for total in outer)
    return list(dict.fromkeys(filter(None, taken)))


def read_chains(region: Region) -> list[Chain | Region]:
    """What must run, in order: chains, and regions with no product left. It builds temporaries. Raises `Unfit`."""
    if not (scores := _scores(region)):
        return [region]
    wide = scores[0].dimensions
    for store in region.stores:
        needs = [*(other.term for other in region.stores if other is not store), *totals_in([store.term])]
        if any(read.may_read(store.target) for read in reads_in(needs)):
            raise Unfit("it reads a tensor that it writes")
        if wide <= set(store.dimensions):
            raise Unfit("something else needs all of it")
    if any(score.dimensions != wide for score in scores):
        raise Unfit("its products have different shapes")
    keys, outer = keys_of(region), set(totals_in(region.roots)) - set(totals_in(scores))
    if len(keys) == 1 and all(total.detail.dimensions == keys[0] for total in outer):
        return [_chain(region, keys[0])]
    return [found for part in _cut(region, keys) for found in read_chains(part)]


def _cut(region: Region, keys: list[frozenset[int]]) -> list[Region]:
    """Into the totals over one range that need no others, with the stores that need only those, and the rest."""
    terms, scores = region.terms, totals_in(_scores(region))

    def in_two(term: Term, operands: list[Term]) -> Term | None:
        inner = next((key for key in keys if term.kind is Form.TOTAL and key < term.detail.dimensions), None)
        if inner is None or term in scores:
            return None
        combiner = term.detail.combiner
        return terms.total(combiner, terms.total(combiner, operands[0], inner), term.detail.dimensions - inner)

    region = region.rewritten(in_two)
    outer = [total for total in totals_in(region.roots) if total not in scores]
    if not outer or (key := outer[0].detail.dimensions) not in keys:
        raise Unfit("its reductions run along different dimensions")
    first = [total for total in outer if all(t in scores or t.detail.dimensions == key for t in totals_in([total]))]
    now = [store for store in region.stores if set(totals_in([store.term])) <= {*first, *scores}]
    later = [store for store in region.stores if store not in now]
    kept, keyed = {}, [read for read in reads_in(scores) if key & read.dimensions]
    for total in below((store.term for store in later), lambda term: term not in first):
        if total in first:
            # Its rows come last and together, so that a tile can span several of their dimensions.
            order = sorted(total.dimensions, key=lambda d: (not any(d in x.dimensions for x in keyed), d))
            store, kept[total] = region.temporary(total, order, region.name_of(total))
            now.append(store)
    return [replace(region, stores=now), *([replace(region, stores=later).substituted(kept)] if later else [])]


def _chain(region: Region, keys: frozenset[int]) -> Chain:
    if any(not keys.isdisjoint(store.dimensions) for store in region.stores):
        raise Unfit("something else needs a total for each of its keys")
    region, key = merged(region, tuple(sorted(keys))), max(keys)
    given = Chain(region, key, key)
    if len((chain := _with_rows(given)).scores) < len(given.scores):
        raise Unfit("its mask needs both the row and the key, and neither factor has both")
    chain = _with_running_sums(chain)
    if len(chain.factors) < len(chain.products) or any(
        len(total.dimensions - chain.scores[0].dimensions) > 1 or not product_of(region.terms, total)
        for total in chain.sums
    ):
        raise Unfit("its second reduction is no product of the scores and another tensor")
    if any(totals_in([factors.left]) and totals_in([factors.right]) for factors in chain.factors):
        raise Unfit("both factors of its second product need the scores")
    for store in chain.region.stores:
        is_in_place = any(read.may_read(store.target) for read in reads_in([store.term]))
        if (
            set(store.dimensions) - set(chain.widths) != {*chain.batch, chain.row}
            or len({*store.dimensions} & {*chain.widths}) > 1
        ):
            raise Unfit("its results have other dimensions than its rows and their widths")
        if is_in_place and not set(chain.widths) <= set(store.dimensions):
            raise Unfit("it reads a tensor that it writes")
    return chain


def _with_rows(chain: Chain) -> Chain:
    """Where the left factors have no dimension of their own, as when one token is decoded, the rows are the indices of
    a batch dimension that share their right factors: a group of heads `h` with the same `h / G`, or else just one.
    """
    region, terms, key = chain.region, chain.region.terms, chain.key
    rights, lefts = ([x for x in chain.operands if (key in x.dimensions) == has_key] for has_key in (True, False))
    batch = sorted(chain.scores[0].dimensions - {key})
    own = [d for d in batch if not any(d in right.dimensions for right in rights)]
    if not batch or len(lefts) < len(chain.scores):
        raise Unfit("its first reduction is no product of two matrices" if batch else "it has only one row")
    if rows := [d for d in own if not indices.is_literal(region.extents[d], 1)]:
        places = [(left.detail.buffer, axes) for left in lefts if (axes := place_of(left))]
        run = longest_run(rows[-1], rows, [*places, *written_places(region)])
        return Chain(merged(region, run), max(run), key)

    def group_of(dimension: int) -> int:
        size = divisor_of(terms, rights, dimension)
        return size if size and region.facts.is_multiple(region.extents[dimension], size) else 1

    usable = [d for d in batch if all(d in left.dimensions for left in lefts) and can_split(region, d)]
    row = max(usable, key=lambda dimension: (group_of(dimension), dimension), default=None)
    if own and (row is None or group_of(row) == 1):
        return Chain(region, own[-1], key)
    if row is None:
        raise Unfit("it has only one row")
    if group_of(row) > 1:
        return Chain(split(region, row, group_of(row))[0], row, key)
    region = split(region, row, 1)[0]  # In a group of one, only the left factors need have a row.
    operands = Chain(region, row, key).operands
    given = {x: terms.substituted(x, {terms.index(row): terms.constant(0)}) for x in operands if key in x.dimensions}
    return Chain(region.substituted(given), row, key)


def _with_running_sums(chain: Chain) -> Chain:
    """The sums of one weight run with each maximum. Any other reduction that needs a total takes a pass of its own."""
    region, terms, key = chain.region, chain.region.terms, chain.key
    tops, weights, found = list[Term](), dict[Term, Term](), dict[Term, tuple[Running, Term]]()

    def change(term: Term, operands: list[Term], is_guarded: bool | None) -> Term | None:
        if term.kind is not Form.TOTAL or key not in term.detail.dimensions:
            return None
        total = terms.like(term, operands)
        tops.extend([total] if total.detail.combiner is Kind.MAX else [])
        if total.detail.combiner is not Kind.ADD or not any(key in t.detail.dimensions for t in totals_in(operands)):
            return total
        own = _as_running(chain, total, tops, is_guarded)
        if own is None or weights.setdefault(own[0].top, own[0].weight) is not own[0].weight:
            return total
        found[term] = own
        return own[1]

    region.rewritten(partial(change, is_guarded=None))
    is_guarded = any(running.is_guarded for running, _ in found.values())
    weights.clear()
    region = region.rewritten(partial(change, is_guarded=is_guarded))
    return replace(chain, region=region, has_masked_sums=any(running.is_masked for running, _ in found.values()))


def _as_running(chain: Chain, total: Term, tops: list[Term], is_guarded: bool | None) -> tuple[Running, Term] | None:
    """With what then stands for the total. A scaling may move across the conversion of a product's operand."""
    terms, key, extent = chain.region.terms, chain.key, chain.region.extents[chain.key]
    factors = factors_in(total) if not total.dimensions <= chain.scores[0].dimensions else None
    mask, written = unmasked(total.operands[0], 0)
    written = written if factors is None else next(factor for factor in factors.both if totals_in([factor]))
    is_rounded = written.kind is Kind.CAST and written.dtype.is_float and written.dtype.bits == 16
    value = written.operands[0] if is_rounded else written
    has_terms: Term | None = terms.apply(Kind.GT, terms.value(extent), terms.constant(0))
    counts = mask
    if mask is None and factors is not None and unmasked(value, 0)[1].kind is Kind.EXP:  # The weight is 0 there too.
        counts, value = unmasked(value, 0)
    if counts is not None:  # Where the term counts, a score is what it is with the same mask.
        scores = {
            x: top.operands[0] for top in tops for own, x in [unmasked(top.operands[0], -math.inf)] if own is counts
        }
        value = terms.rewritten(
            [value], lambda term, _: scores.get(term), lambda term: term.kind is not Form.TOTAL or term in scores
        )[0]
        has_terms = Ranges(terms, key, []).holds_somewhere(counts, extent)
    running = as_running(terms, value, frozenset([key]), tops)
    if isinstance(running, str) or has_terms is None or (factors is not None and not factors.multiplies):
        return None
    if running.weight.type != total.type:  # A correction has the weight's type.
        return None
    if counts is not mask and unmasked(running.top.operands[0], -math.inf)[0] is not counts:
        return None
    running = running if is_guarded is None else replace(running, is_guarded=is_guarded)
    if (fitting := _within_f16(terms, running, key) if written.dtype is DType.F16 else running) is None:
        return None
    running = replace(fitting, is_masked=counts is not None)
    summed = terms.apply(Kind.CAST, running.summed(terms), result=written.type)
    if factors is None:
        summed = terms.apply(Kind.SELECT, mask or terms.truth(), summed, terms.constant(0, summed.type))
    else:
        summed = Factors([summed if x is written else x for x in factors.both], True, mask).summed(terms, total.type)
    return running, running.finished(terms, terms.like(total, [summed]), has_terms)


def _within_f16(terms: Terms, found: Running, key: int) -> Running | None:
    """A running weight may be 1 where the final one is tiny, so its other factors must fit by themselves."""
    for kept in (found.others, [pair for pair in found.others if key in pair[1].dimensions]):
        if largest(scaled(terms, terms.constant(1, found.weight.type), kept)) <= LARGEST[DType.F16]:
            return replace(found, others=kept, after=[*found.after, *(p for p in found.others if p not in kept)])
    return None
