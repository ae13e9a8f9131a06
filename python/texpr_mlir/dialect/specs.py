"""The named ops, as their specs in `dialect/Named.td` describe them. Imports no MLIR."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from types import MappingProxyType
from typing import Any, TypeVar

from texpr_mlir._gen._specs_gen import SPECS as _FIELDS

DOTS = "..."

# ("read", position in `reads`), ("index", position in `indices`), ("number", text), ("convert", type, operand), or
# the name of a `texpr.elemwise` kind followed by its operands.
Expression = tuple[Any, ...]

_Extent = TypeVar("_Extent")


@dataclass(frozen=True)
class Affine:
    """A subscript: the sum of each index times its factor, plus the offset."""

    factors: tuple[int, ...]
    offset: int = 0

    @staticmethod
    def of_index(index: int, count: int) -> "Affine":
        return Affine(tuple(int(other == index) for other in range(count)))

    @property
    def alone(self) -> int | None:
        """The index, if it is all that there is."""
        used = [index for index, factor in enumerate(self.factors) if factor]
        return used[0] if len(used) == 1 and self.factors[used[0]] == 1 and not self.offset else None


@dataclass(frozen=True)
class Read:
    operand: int
    subscripts: tuple[Affine, ...]


@dataclass(frozen=True)
class Spec:
    """The first `kept` of the indices are the output's subscripts, and the rest are reduced.

    >>> spec = SPECS["reduce_sum"]
    >>> spec.text, spec.indices, spec.expanded(2).indices
    ('B(...) +=! A(..., k)', ('...', 'k'), ('i0', 'i1', 'k'))
    """

    name: str
    text: str
    summary: str
    inputs: tuple[str, ...]
    output: str
    indices: tuple[str, ...]
    kept: int
    ranges: tuple[int | None, ...]  # The extents that `where` gives.
    reads: tuple[Read, ...]
    body: Expression
    combiner: str | None
    resets: bool  # The old values of the output play no part.
    needs_output: bool  # The inputs alone do not give the output.
    needs_integers: bool

    def leading_rank(self, input_ranks: Sequence[int], output_rank: int | None) -> int:
        """How many dimensions `...` stands for. Negative if the operand that decides it has too few."""
        if DOTS not in self.indices:
            return 0
        for read in self.reads:
            if any(subscript.alone == self.indices.index(DOTS) for subscript in read.subscripts):
                return input_ranks[read.operand] - len(read.subscripts) + 1
        assert output_rank is not None, "a spec whose `...` is only on the left needs its output"
        return output_rank - self.kept + 1

    def expanded(self, leading: int) -> "Spec":
        """With that many indices in place of `...`."""
        if DOTS not in self.indices:
            return self
        at, count = self.indices.index(DOTS), len(self.indices) - 1 + leading

        def spliced(items: tuple[Any, ...], new: Sequence[Any]) -> tuple[Any, ...]:
            return (*items[:at], *new, *items[at + 1 :])

        def widened(subscript: Affine) -> list[Affine]:
            if subscript.alone == at:
                return [Affine.of_index(at + number, count) for number in range(leading)]
            return [Affine(spliced(subscript.factors, [0] * leading), subscript.offset)]

        def renumbered(node: Any) -> Any:
            if not isinstance(node, tuple):
                return node
            return (
                ("index", node[1] + (leading - 1) * (node[1] > at)) if node[0] == "index" else (*map(renumbered, node),)
            )

        return replace(
            self,
            indices=spliced(self.indices, [f"i{number}" for number in range(leading)]),
            kept=self.kept + (leading - 1) * (at < self.kept),
            ranges=spliced(self.ranges, [None] * leading),
            reads=tuple(Read(r.operand, tuple(new for s in r.subscripts for new in widened(s))) for r in self.reads),
            body=renumbered(self.body),
        )

    def infer_extents(
        self,
        shapes: Sequence[Sequence[_Extent | int]],
        output: Sequence[_Extent | int] | None,
        apply: Callable[[str, _Extent | int, _Extent | int], _Extent | int],
        agree: Callable[[str, tuple[str, _Extent | int], tuple[str, _Extent | int]], None],
    ) -> list[_Extent | int]:
        """The extent of each index of an expanded spec, by the language's rules.

        `apply` does arithmetic on extents. `agree` is given an index and two operands' extents for it, by name.

        >>> import operator
        >>> others = {"cdiv": lambda a, b: -(-a // b), "max": max}
        >>> apply = lambda name, a, b: (others.get(name) or getattr(operator, name))(a, b)
        >>> SPECS["conv1d"].infer_extents([[10], [3]], None, apply, print)
        [8, 3]
        """
        uses = [
            (subscript, (self.inputs[read.operand], extent))
            for read in self.reads
            for subscript, extent in zip(read.subscripts, shapes[read.operand], strict=True)
        ]
        uses += [(Affine.of_index(n, len(self.indices)), (self.output, e)) for n, e in enumerate(output or ())]
        found: dict[int, tuple[str, _Extent | int]] = {
            index: ("its range", extent) for index, extent in enumerate(self.ranges) if extent is not None
        }
        for subscript, use in uses:
            if (index := subscript.alone) is not None and found.setdefault(index, use) is not use:
                agree(self.indices[index], found[index], use)
        extents = {index: extent for index, (_, extent) in found.items()}
        while len(extents) < len(self.indices):
            ends: dict[int, _Extent | int] = {}
            for subscript, (_, limit) in uses:
                unsettled = [n for n, factor in enumerate(subscript.factors) if factor and n not in extents]
                if len(unsettled) != 1:
                    continue
                room = apply("sub", limit, subscript.offset)
                for other, extent in extents.items():
                    if factor := subscript.factors[other]:
                        room = apply("sub", room, apply("mul", apply("sub", extent, 1), factor))
                end = apply("max", apply("cdiv", room, subscript.factors[index := unsettled[0]]), 0)
                ends[index] = apply("min", ends[index], end) if index in ends else end
            assert ends, "a spec whose inputs leave an index with no range needs its output"
            extents |= ends
        return [extents[index] for index in range(len(self.indices))]


def _spec(fields: dict[str, Any]) -> Spec:
    reads = tuple(Read(operand, tuple(Affine(*item) for item in items)) for operand, items in fields["reads"])
    return replace(Spec(**fields), reads=reads)


SPECS: Mapping[str, Spec] = MappingProxyType({fields["name"]: _spec(fields) for fields in _FIELDS})
