"""Share a chain's keys among blocks."""

from dataclasses import dataclass, replace

from texpr_mlir.dialect import build, indices
from texpr_mlir.dialect.buffers import extents_of
from texpr_mlir.dialect.ops import Subscript
from texpr_mlir.dialect.types import Index
from texpr_mlir.transforms.chains.masks import Keys
from texpr_mlir.transforms.terms.algebra import Term
from texpr_mlir.transforms.terms.reading import Store


@dataclass(frozen=True)
class Slices:
    """Blocks that share the keys leave their own totals and sums in `parts`."""

    count: Index
    parts: dict[Term, Store]  # Whose targets have a first axis for the slices.

    def stores_of(self, number: Index) -> list[Store]:
        return [
            replace(s, target=build.window(s.target, [number, *(Subscript(0, n) for n in extents_of(s.target)[1:])]))
            for s in self.parts.values()
        ]


def steps_of(keys: Keys, extent: Index, length: int, slices: Slices | None, number: Index) -> tuple[Index, Index]:
    """The first and the end of the stretches of `length` keys that one slice takes."""
    low = indices.minimum(keys.low or 0, extent)
    first, end = indices.div(low, length), indices.cdiv(indices.maximum(keys.high or 0, 0), length)
    if slices is None:
        return first, end
    each = indices.cdiv(indices.maximum(indices.sub(end, first), 0), slices.count)
    first = indices.minimum(indices.add(first, indices.mul(number, each)), end)
    return first, indices.minimum(indices.add(first, each), end)
