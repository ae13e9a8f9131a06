"""Find the two factors of a reduction's term, and classify its dimensions by what each factor reads.

    y(b, i, j, f) +=! pad(x(b, i + r, j + s, c), 0) * w(f, r, s, c)

Here `b`, `i` and `j` are rows, since only the left factor depends on them; `f` is a column; `r`, `s` and `c` are
depths. A dimension of the result on which both depend, or neither, is a batch. The operators need not be `*` and `+`.
"""

import operator
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import partial

from mlir import ir

from texpr_mlir.analysis.expressions import Dimension, same
from texpr_mlir.analysis.placement import whole_axes
from texpr_mlir.analysis.poly import Poly
from texpr_mlir.dialect.buffers import extents_of
from texpr_mlir.dialect.describe import buffer_name
from texpr_mlir.dialect.ops import Edge, Kind
from texpr_mlir.transforms.products.regions import Region
from texpr_mlir.transforms.terms.algebra import Form, Term, Terms, below, conjuncts, dimensions_in, reads_in, totals_in
from texpr_mlir.transforms.tiles.units import Unit, unit_for

_IN_A_BYTE = (2, 4, 8)


@dataclass(frozen=True)
class Factors:
    both: Sequence[Term]  # Each before its conversion to the type of the sum.
    multiplies: bool = True  # Only then do zeros beyond the end of the depth change nothing.
    mask: Term | None = None  # The condition outside which a term of a sum of products is 0.

    @property
    def left(self) -> Term:
        return self.both[0]

    @property
    def right(self) -> Term:
        return self.both[1]

    def mask_on(self, terms: Terms, factor: Term) -> Term:
        """What a tile of one factor takes of the mask. They share it out only if neither can take it all."""
        is_shared = self.mask and not any(self.mask.dimensions <= each.dimensions for each in self.both)
        tests = () if self.mask is None else conjuncts(self.mask) if is_shared else [self.mask]
        return terms.all_of(test for test in tests if test.dimensions <= factor.dimensions)

    def summed(self, terms: Terms, type_: ir.Type) -> Term:
        product = terms.apply(Kind.MUL, *(terms.apply(Kind.CAST, x, result=type_) for x in self.both))
        return terms.apply(Kind.SELECT, self.mask or terms.truth(), product, terms.constant(0, type_))


@dataclass(frozen=True)
class Product:
    total: Term
    factors: Factors  # Columns have the later numbers.
    rows: tuple[int, ...]
    columns: tuple[int, ...]
    depths: tuple[int, ...]
    # Tiles span one dimension of each kind. Where there is a choice, it goes to a contiguous one.
    row: int
    column: int
    depth: int

    @property
    def sides(self) -> tuple[tuple[Term, int], tuple[Term, int]]:
        """Each factor with the dimension of its own that tiles span."""
        return (self.factors.left, self.row), (self.factors.right, self.column)

    def unit(self, op: ir.OpView) -> Unit:
        left, right = self.factors.both
        return unit_for(op, left.dtype, right.dtype, self.total.dtype) if self.factors.multiplies else Unit.SCALAR


def unmasked(term: Term, outside: float) -> tuple[Term | None, Term]:
    """For `mask ? x : outside`: the mask and `x`."""
    is_masked = term.kind is Kind.SELECT and term.operands[2].number == outside
    return (term.operands[0], term.operands[1]) if is_masked else (None, term)


def factors_in(total: Term, term: Term | None = None) -> Factors | None:
    """Those of a total's term, or of a `term` that stands for it."""
    term, over = term or total.operands[0], total.detail.dimensions
    mask, product = unmasked(term, 0)
    found = _joined(term, over)
    is_joined = len(found) == 2 and not any(x.is_index for x in found)
    if total.detail.combiner is Kind.ADD and product.kind is Kind.MUL:
        left, right = (x.operands[0] if x.kind is Kind.CAST else x for x in product.operands)
        takers = [x for x in (left, right) if totals_in([x])] or (left, right)
        takes_mask = mask is None or all(any(t.dimensions <= x.dimensions for x in takers) for t in conjuncts(mask))
        is_weighted = is_joined and any(x.dimensions <= over for x in (left, right)) and not totals_in([term])
        are_different = (mask or left.dimensions != right.dimensions) and not is_weighted
        if over & left.dimensions & right.dimensions and takes_mask and are_different:
            return Factors((left, right), True, mask)
    return Factors(found, multiplies=False) if is_joined else None


def _joined(term: Term, over: frozenset[int]) -> list[Term]:
    """The largest parts of a term that vary along a depth, and along only some of the term's other dimensions."""
    parallel, found, seen, pending = term.dimensions - over, [], {term}, [term]
    while pending:
        part = pending.pop()
        if part.dimensions.isdisjoint(over) or part.dimensions.isdisjoint(parallel):
            continue
        if part.dimensions >= parallel and isinstance(part.kind, Kind):
            pending += [operand for operand in dict.fromkeys(part.operands) if operand not in seen]
            seen.update(part.operands)
        else:
            found.append(part)
    return found[::-1]


def product_of(terms: Terms, total: Term, term: Term | None = None) -> Product | None:
    if (factors := factors_in(total, term)) is None:
        return None
    over, (one, other) = total.detail.dimensions, factors.both
    rows, columns = (tuple(sorted(a.dimensions - b.dimensions - over)) for a, b in ((one, other), (other, one)))
    if not rows or not columns or not (depths := tuple(sorted(over & one.dimensions & other.dimensions))):
        return None
    if rows[-1] > columns[-1]:
        rows, columns, factors = columns, rows, Factors((other, one), factors.multiplies, factors.mask)
    lasts = [contiguous(terms, factor) for factor in factors.both]

    def pick(among: tuple[int, ...], wishes: Sequence[int | None]) -> int:
        return next((wish for wish in wishes if wish is not None and wish in among), among[-1])

    spanned = pick(rows, lasts[:1]), pick(columns, lasts[1:]), pick(depths, lasts)
    return Product(total, factors, rows, columns, depths, *spanned)


def side_of(product: Product, total: Term, term: Term | None = None) -> Term | None:
    """The factor of which a total's term is a function, if it runs over the same depth."""
    is_plain = product.factors.multiplies and product.factors.mask is None and not totals_in(product.factors.both)
    for factor in (
        product.factors.both if is_plain and total.detail.dimensions == product.total.detail.dimensions else ()
    ):
        parts = below([term or total.operands[0]], partial(operator.is_not, factor))
        if factor in parts and not any(x.kind in (Form.READ, Form.INDEX, Form.TOTAL) for x in parts if x is not factor):
            return factor
    return None


def contiguous(terms: Terms, factor: Term) -> int | None:
    """The dimension along which a factor reads neighbours in memory."""
    reads = sorted(reads_in([factor]), key=lambda read: (-len(read.dimensions), place_of(read) is None))
    lasts = [terms.poly(read.indices[-1]) for read in reads if read.indices]
    return next((d for last in lasts for d in sorted(factor.dimensions) if last.coefficient(Dimension(d)) == 1), None)


def place_of(term: Term) -> tuple[int, ...] | None:
    """If a term is just an element of a buffer: the dimension along each axis."""
    if term.kind is not Form.READ or term.condition.number != 1 or set(term.detail.edges) - {Edge.INSIDE}:
        return None
    axes = tuple(index.detail for index in term.indices if index.kind is Form.INDEX)
    return axes if len(set(axes)) == len(term.indices) else None


def axes_of(terms: Terms, read: Term, spanned: Collection[int]) -> list[int | None] | None:
    """If a tile of a read is a window: for each axis, the `spanned` dimension that runs along it, if any."""
    if read.kind is not Form.READ or read.condition.number != 1 or read.pad.dimensions:
        return None
    axes: list[int | None] = []
    for index, edge in zip(read.indices, read.detail.edges, strict=True):
        along = min(index.dimensions.intersection(spanned), default=None)
        rest = terms.poly(index) - (0 if along is None else Poly.atom(Dimension(along)))
        if dimensions_in(rest).intersection(spanned) or (along is not None and (along in axes or edge is Edge.CHECK)):
            return None
        axes.append(along)
    return axes


def narrow_sources(terms: Terms, factor: Term, across: int, depth: int) -> dict[Term, tuple[Term, int]]:
    """The matrices from which a factor is computed, if tiles of them are windows, and smaller than its own.

    One element may serve several of the depth, as in `w(n, k / 2)`. Each comes as if undivided, with that count.
    """
    found = {}
    for read in reads_in([factor]) if factor.kind is not Form.READ and not totals_in([factor]) else ():
        if {across, depth} <= read.dimensions:
            *others, last = read.indices
            is_shared = last.kind is Kind.DIV and last.operands[1].number in _IN_A_BYTE
            last, count = (last.operands[0], int(last.operands[1].detail)) if is_shared else (last, 1)
            plain = terms.read(read.detail, [*others, last], read.pad, read.condition)
            axes = axes_of(terms, plain, (across, depth))
            if axes and across in axes and axes[-1] == depth and not last.has_data:
                found[read] = plain, count
    source_bytes = sum(read.dtype.size_bytes / count for read, (_, count) in found.items())
    return found if source_bytes < factor.dtype.size_bytes else {}


def unpacks(term: Term) -> bool:
    """Whether it takes several elements of a matrix from each byte."""
    lasts = [read.indices[-1] for read in reads_in([term]) if len(read.dimensions) > 1 and read.dtype.size_bytes == 1]
    return any(last.kind is Kind.DIV and last.operands[1].number in _IN_A_BYTE for last in lasts)


def takes_whole(buffer: ir.Value, axis: int, extent: ir.Value | int) -> bool:
    """Whether that many indices from 0 take exactly all of an axis of the tensor behind a buffer."""
    return whole_axes(buffer)[axis] is not None and same(extents_of(buffer)[axis], extent)


def ends_in_zeros(region: Region, term: Term, depth: int) -> bool:
    """Whether a term gives 0 beyond the end of a dimension, once its axes are padded."""
    term = term.operands[0] if term.kind is Kind.CAST else term
    if term.kind is not Form.READ or not term.pad.is_zero:
        return False
    axes = list(zip(term.indices, extents_of(term.detail.buffer), strict=True))
    if (length := region.zero_tails.get(term.detail.buffer)) is not None:
        axes.append((term.indices[-1], length))
    return any(index is region.terms.index(depth) and same(n, region.extents[depth]) for index, n in axes)


def name_of_factor(terms: Terms, factor: Term) -> str:
    reads = sorted(reads_in([factor]), key=lambda read: -len(read.dimensions))
    return terms.names.get(factor) or (buffer_name(reads[0].root) if reads else "factor")
