"""Let several blocks share a reduction: each leaves its part in the workspace, and a second kernel combines them.

The number of parts depends on the sizes alone, and they are combined in a fixed order.
"""

from collections.abc import Mapping, Sequence

from texpr_mlir.dialect import build, indices
from texpr_mlir.dialect.buffers import extents_of
from texpr_mlir.dialect.ops import Edge, Kind, Subscript
from texpr_mlir.dialect.types import Index
from texpr_mlir.transforms.terms.algebra import Source, Term
from texpr_mlir.transforms.terms.reading import Flow, Reader, Store
from texpr_mlir.transforms.terms.running import maxima_of


def if_several(count: Index) -> Index:
    """How many parts need memory, where a single one is finished by its own kernel."""
    return indices.mul(count, indices.minimum(indices.sub(count, 1), 1))


class Parts:
    def __init__(
        self,
        reader: Reader,
        totals: Sequence[Term],
        extents: Mapping[int, Index],
        count: Index,
        kept: Index,
        *,
        are_alike: bool = False,
    ):
        """Sets aside `kept` parts of each total, at the insertion point. `extents` has their axes, in order.

        If they `are_alike`, each has all those axes, and one map can combine them.
        """
        self._reader, self._terms, self.count = reader, reader.terms, count
        self._parts: dict[Term, Store] = {}
        for total in totals:
            axes = tuple(d for d in extents if d in total.dimensions or are_alike) or tuple(extents)
            name = f"{reader.terms.names.get(total, 'total')}_parts"
            tensor = build.let([kept, *(extents[dimension] for dimension in axes)], total.type, name)
            self._parts[total] = Store(tensor, axes, total, total.origin)

    def stores(self, number: Index) -> list[Store]:
        def own(part: Store) -> Store:
            window = build.window(part.target, [number, *(Subscript(0, n) for n in extents_of(part.target)[1:])])
            return Store(window, part.dimensions, part.term, part.origin)

        return list(map(own, self._parts.values()))

    def combined(self, stores: Sequence[Store], extents: Mapping[int, Index], *, has_terms: bool = True) -> Flow:
        """What makes those stores from the parts. A sum that ran with a maximum is brought to the greatest one."""
        terms, outer, over = self._terms, list(extents), len(extents)
        given = {terms.index(dimension): terms.index(number) for number, dimension in enumerate(outer)}
        maxima = {total: maximum for maximum in maxima_of(terms, list(self._parts)) for total in maximum.sums}

        def part_of(total: Term) -> Term:
            part = self._parts[total]
            element = [terms.index(over), *(given[terms.index(dimension)] for dimension in part.dimensions)]
            return terms.read(Source(part.target, (Edge.INSIDE,) * len(element)), element)

        own = [total for total, part in self._parts.items() if extents.keys() >= set(part.dimensions)]
        for total in sorted(own, key=maxima.__contains__):
            value = part_of(total)
            if (maximum := maxima.get(total)) is not None:  # If none is guarded, all are NaN at an infinite maximum.
                base = terms.substituted(maximum.top if has_terms and not maximum.base.detail else maximum.new, given)
                value = terms.apply(Kind.MUL, value, maximum.weight_at(part_of(maximum.top), base))
            given[total] = terms.total(total.detail.combiner, value, [over])
            terms.names[given[total]] = terms.names.get(total, "total")
        made = [
            Store(s.target, tuple(map(outer.index, s.dimensions)), terms.substituted(s.term, given), s.origin)
            for s in stores
        ]
        return Flow(self._reader, made, [*extents.values(), self.count], range(over))
