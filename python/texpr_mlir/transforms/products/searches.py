"""Take an `argmax` or an `argmin` through one tile of its loop.

The program has it as the maximum of keys, each a value's rank above its position. Only the best value needs a rank:

    best = the maximum of x;  at = 0
    in rows where that may beat the key:  at = the maximum of the positions at which x is best
    key = max(key, rank(best) above at)
"""

from texpr_mlir.base.dtypes import DType
from texpr_mlir.dialect.ops import Kind
from texpr_mlir.dialect.types import scalar_type
from texpr_mlir.transforms.products.block import Block
from texpr_mlir.transforms.products.factors import unmasked
from texpr_mlir.transforms.terms.algebra import Term, Terms, below

_SIGN, _ONES = 2**31, 2**32 - 1


def _key(terms: Terms, x: Term, position: Term, better: Kind) -> Term:
    """As `frontend/builder/positions.py` spells it."""
    word, wide, reverse = position.type, scalar_type(DType.U64), _ONES * (better is Kind.MIN)

    def by(kind: Kind, term: Term, number: int) -> Term:
        return terms.apply(kind, term, terms.constant(number, term.type))

    bits = terms.apply(Kind.BITCAST, x, result=word)
    sides = by(Kind.XOR, bits, _ONES ^ reverse), by(Kind.XOR, by(Kind.OR, bits, _SIGN), reverse)
    rank = terms.apply(Kind.SELECT, by(Kind.LT, x, 0), *sides)
    rank = terms.apply(Kind.SELECT, terms.apply(Kind.ISNAN, x), terms.constant(_ONES, word), rank)
    high, low = (terms.apply(Kind.CAST, half, result=wide) for half in (rank, position))
    return terms.apply(Kind.OR, by(Kind.SHL, high, 32), low)


def _parts_of(terms: Terms, term: Term) -> tuple[Term, Term, Kind] | None:
    """The value, the position, and the operator that picks the better value."""
    if term.kind is not Kind.OR or term.operands[1].kind is not Kind.CAST:
        return None
    tests = [t for t in below([term], lambda own: own.kind is not Kind.ISNAN) if t.kind is Kind.ISNAN]
    position = term.operands[1].operands[0]
    if not tests or position.dtype is not DType.U32 or (x := tests[0].operands[0]).dtype is not DType.F32:
        return None
    return next(((x, position, own) for own in (Kind.MAX, Kind.MIN) if _key(terms, x, position, own) is term), None)


def search(block: Block, total: Term, term: Term, key: int) -> bool:
    """Whether the total is one of those, and so has taken this tile."""
    terms, (mask, keyed) = block.terms, unmasked(term, 0)
    if total.detail.combiner is not Kind.MAX or block.rank(term) != 2 or (found := _parts_of(terms, keyed)) is None:
        return False
    (value, position, better), mask = found, mask or terms.truth()
    worst, (conditions, rest) = terms.identity(better, value.type), block.ranges(key).parts(mask)
    x, nowhere = terms.variable(value, "score"), terms.constant(0, position.type)
    block.hold(x, terms.apply(Kind.SELECT, rest, value, worst))
    block.mask_at_edges(x, key, conditions, worst, block.inside(key))
    best = terms.total(better, x, [key])
    terms.names[best] = "best"
    block.hold(best, worst)
    block.accumulate(best, x)
    may_win = terms.apply(Kind.GT, _key(terms, best, terms.constant(_ONES, position.type), better), total)
    is_best = terms.apply(Kind.OR, terms.apply(Kind.EQ, x, best), terms.apply(Kind.ISNAN, x))
    there = terms.apply(Kind.SELECT, terms.all_of([is_best, mask, block.inside(key)]), position, nowhere)
    at = terms.total(Kind.MAX, terms.apply(Kind.SELECT, may_win, there, nowhere), [key])
    terms.names[at] = "at"
    block.hold(at, nowhere)
    block.accumulate(at, at.operands[0])
    raised = terms.apply(Kind.MAX, total, _key(terms, best, at, better))
    block.hold(total, terms.apply(Kind.SELECT, terms.apply(Kind.EQ, at, nowhere), total, raised))
    return True
