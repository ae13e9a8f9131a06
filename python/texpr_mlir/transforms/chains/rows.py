"""Choose the rows of a chain's tiles, and take the chain to one index of its batch.

Where the left operands have no dimension of their own, as when one token is decoded, the rows are the indices of a
batch dimension that share their right operands: a group of heads `h` with the same `h / G`, or else just one.
"""

from collections.abc import Sequence
from dataclasses import replace

from texpr_mlir.dialect import build, indices
from texpr_mlir.dialect.buffers import extents_of
from texpr_mlir.dialect.ops import Kind, Subscript
from texpr_mlir.dialect.types import Index
from texpr_mlir.transforms.chains.anatomy import Chain, Factors
from texpr_mlir.transforms.terms.algebra import Form, Term, below
from texpr_mlir.transforms.terms.reading import Store
from texpr_mlir.transforms.terms.running import Running
from texpr_mlir.transforms.terms.writing import Part


class Rows:
    def __init__(self, chain: Chain):
        self._chain = chain
        self.dimension = self._pick() if chain.row is None else chain.row
        self.group = None if chain.row is not None else self._group(self.dimension)
        self.extent: Index = self.group or chain.extents[self.dimension]
        self.batches = [indices.div(chain.extents[d], (d == self.dimension and self.group) or 1) for d in chain.batch]

    def _pick(self) -> int:
        lefts = [factors.left for factors in self._chain.scores.values()]
        own = [d for d in self._chain.batch if all(d in left.dimensions for left in lefts)] or self._chain.batch
        return max(own, key=lambda dimension: (self._group(dimension), dimension))

    def _group(self, dimension: int) -> int:
        """The literal by which the right operands divide an index wherever they use it, if it divides the extent."""
        terms, index = self._chain.terms, self._chain.terms.index(dimension)
        users = [term for term in below(factors.right for factors in self._chain.factors) if index in term.operands]
        divisors = {term.operands[1].number if term.kind is Kind.DIV else 1 for term in users}
        group = divisors.pop() if len(divisors) == 1 else 1
        extent = terms.poly(terms.value(self._chain.extents[dimension]))
        return (
            group if isinstance(group, int) and group > 1 and not any(n % group for n in extent.terms.values()) else 1
        )

    def at(self, point: Sequence[Index]) -> "Batch":
        return Batch(self._chain, self.dimension, self.group, dict(zip(self._chain.batch, point, strict=True)))


class Batch:
    """Builds, at the insertion point, the scalars that are the same for a whole block."""

    def __init__(self, chain: Chain, row: int, group: int | None, point: dict[int, Index]):
        terms, self.row, self._group, self._point = chain.terms, row, group, point
        self._terms, index = terms, terms.index(row)
        self._known = {terms.index(dimension): terms.value(own) for dimension, own in point.items()}
        if group is not None:
            self._first = indices.mul(point[row], group)
            moved = {**self._known, index: terms.apply(Kind.ADD, index, terms.value(self._first))}
            if group > 1:
                self._known = {**moved, terms.apply(Kind.DIV, index, terms.constant(group)): terms.value(point[row])}
            # In a group of one, only the left operands need have a row, and all else is the same for the block.
            self._known |= {f.left: terms.substituted(f.left, moved) for f in chain.scores.values() if group == 1}
        own = self._own
        running = {
            own(total): Running(own(each.top), own(each.weight), [(kind, own(x)) for kind, x in each.others], [])
            for total, each in chain.running.items()
        }
        self.chain = replace(
            chain,
            extents=chain.extents | ({} if group is None else {row: group}),
            scores={own(total): Factors(own(f.left), own(f.right)) for total, f in chain.scores.items()},
            sums={own(total): Factors(own(f.left), own(f.right)) for total, f in chain.sums.items()},
            top=chain.top and own(chain.top),
            totals=list(dict.fromkeys(map(own, chain.totals))),
            running=running,
            stores=[self.store(store) for store in chain.stores],
        )

    def _own(self, root: Term) -> Term:
        for term in below([root], lambda term: term not in self._known):
            if term not in self._known:
                made = self._terms.like(term, [self._known[operand] for operand in term.operands])
                if made.kind is Form.READ and not made.dimensions:  # Such as a sequence's length.
                    made = self._terms.value(Part(self._terms, {}, {}).scalar(made))
                self._known[term] = made
        return self._known[root]

    def store(self, store: Store) -> Store:
        subscripts = [
            Subscript(self._point[dimension]) if dimension in self._point else Subscript(0, extent)
            for dimension, extent in zip(store.dimensions, extents_of(store.target), strict=True)
        ]
        if self._group is not None:
            subscripts[store.dimensions.index(self.row)] = Subscript(self._first, self._group)
        dimensions = tuple(d for d, s in zip(store.dimensions, subscripts, strict=True) if s.extent is not None)
        return Store(build.window(store.target, subscripts), dimensions, self._own(store.term), store.location)
