"""Draw the sizes at which a product's plans are compared. They are the same in every build."""

import math
import random
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from texpr_mlir.analysis.expressions import evaluate, leaves, order_of, poly_of
from texpr_mlir.analysis.facts import Facts
from texpr_mlir.analysis.invariance import is_invariant
from texpr_mlir.analysis.poly import Poly
from texpr_mlir.analysis.ragged import ragged_loops, slices_in
from texpr_mlir.dialect import indices
from texpr_mlir.transforms.edits.upper_bounds import bound_given
from texpr_mlir.transforms.products.costs import Problem
from texpr_mlir.transforms.products.regions import Region

Sample = dict[Any, int]

_SAMPLES = 96
_POINT_BITS = (9, 48, 31)  # Of the product of the sizes: the least, the most and the likeliest.
_SQUARE_EVERY = 4
_LAYER_EVERY = 3
# Of the rows with their batch, and of the columns and the depth, as in a model's layers: from one token to thousands.
_TOKEN_BITS, _WIDTH_BITS = 16, (9.5, 14)


def samples_for(problems: Sequence[Problem[Poly]], facts: Facts) -> list[Sample]:
    sizes = sorted({leaf for problem in problems for size in problem.sizes for leaf in leaves(size)}, key=order_of)
    return [_sample(problems, sizes, seed, facts) for seed in range(_SAMPLES if sizes else 1)]


def typical(problem: Problem[Poly], region: Region) -> Problem[Poly]:
    """For all the iterations of a ragged loop, as if slices shared their axes evenly. It builds host code."""
    loops = ragged_loops(region.op)
    count = indices.maximum(indices.product(loop.bounds[1] for loop in loops), 1)
    shares = {
        poly_of(subscript.extent or 0): limit if is_invariant(subscript.start, loops[0]) else indices.cdiv(limit, count)
        for _, subscript, limit in slices_in(loops[0])
    }
    usual = {poly_of(n): poly_of(bound_given(n, region.op, shares) or 1) for n in region.extents.values()}

    def is_fixed(size: Poly) -> bool:
        return all(is_invariant(leaf, loops[0]) for leaf in leaves(size))

    def of_atom(atom: Any) -> Poly:
        return size if is_fixed(size := Poly.atom(atom)) else usual.get(size, Poly(1))

    def of(size: Poly) -> Poly:
        terms = (
            math.prod((of_atom(atom) for atom, power in monomial for _ in range(power)), start=Poly(abs(factor)))
            for monomial, factor in size.terms.items()
        )
        return size if is_fixed(size) else usual.get(size) or sum(terms, Poly())

    each = problem.map(of)
    return replace(each, batch=each.batch * poly_of(count), moved_bytes=each.moved_bytes * poly_of(count))


def at_sample(problem: Problem[Poly], sample: Sample) -> Problem[Any]:
    return problem.map(partial(evaluate, value_of=sample.get, apply=indices.apply))


def _sample(problems: Sequence[Problem[Poly]], sizes: Sequence[Any], seed: int, facts: Facts) -> Sample:
    """Sizes whose product is some billions, give or take much.

    In every other sample the rows, the columns and the depth are drawn alike, however many sizes make up each, and in
    half of those they are nearly equal. Half of the sizes are powers of 2, and all but the smallest are multiples of 8.
    """
    rng, sample = random.Random(seed), {}
    spans = [set(leaves(size)) for p in problems for size in (p.batch, p.rows, p.columns, p.passes * p.depth)]
    rows = {leaf for problem in problems for size in (problem.batch, problem.rows) for leaf in leaves(size)}
    common_bits, token_bits = rng.triangular(*_POINT_BITS), _TOKEN_BITS * seed / _SAMPLES
    is_layer = seed % _LAYER_EVERY == 0 and not any(problem.traits.gathers for problem in problems)
    for size in sizes:
        sharing, known = max((len(span) for span in spans if size in span), default=2), facts.interval(size)
        point_bits = rng.triangular(*_POINT_BITS)
        if seed % _SQUARE_EVERY == 1:
            point_bits = common_bits + rng.uniform(-2, 2)
        bits = point_bits / (3 * sharing if seed % 2 else max(len(sizes), 3))
        if is_layer:
            bits = token_bits / len(rows) if size in rows else rng.uniform(*_WIDTH_BITS) / sharing
        drawn = 2 ** max(round(bits), 0) if rng.random() < 0.5 else max(int(2**bits), 1)
        sample[size] = min(max(drawn if drawn < 8 else drawn // 8 * 8, known.low), known.high)
    return sample
