"""Which elements of a row a thread takes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from mlir import ir

from texpr_mlir.dialect import build, indices
from texpr_mlir.dialect.ops import Kind, Subscript
from texpr_mlir.dialect.types import Index, index_type
from texpr_mlir.transforms.edits.rewriting import number_of
from texpr_mlir.transforms.terms.algebra import Term
from texpr_mlir.transforms.terms.reading import Flow

Chunk = tuple[tuple[Kind, Index, Index], dict[int, Subscript]]  # The test of whether the row has it, and its place.


@dataclass(frozen=True)
class Chunks:
    """Those that a thread takes at a time. `held` has the buffers, with a slot for each, that hold terms for them."""

    count: int
    vector: int
    at_turn: Callable[[Index], Chunk]
    stays_inside: bool = False  # Whether even a chunk that the row lacks has a place in it.
    held: dict[Term, ir.Value] = field(default_factory=dict)


def row_start(row: Sequence[Index], extents: Sequence[Index]) -> Index:
    """How many elements of a dense tensor lie before the row."""
    return number_of(zip([*row, 0], extents, strict=True))


def shifted_chunks(
    flow: Flow, row: Mapping[int, Subscript], count: int, vector: int, member: Index, members: Index
) -> list[Chunks]:
    """For rows that start anywhere: the aligned vectors, and then one of the elements before and after those.

    The row must have a whole vector, and its group at least two members for each element of one.
    """
    [along] = flow.inner
    offset = row_start([row[dimension].start for dimension in flow.outer], flow.extents)  # In any tensor of that shape.
    head = indices.rem(indices.sub(0, offset), vector)
    vectors = indices.div(indices.sub(flow.extents[along], head), vector)

    def aligned(turn: Index) -> Chunk:
        number = indices.add(indices.mul(turn, members), member)
        start = indices.add(indices.mul(indices.minimum(number, indices.sub(vectors, 1)), vector), head)
        return (Kind.LT, number, vectors), {along: Subscript(start, vector)}

    def at_an_end(_: Index) -> Chunk:
        is_after = build.cast(build.elemwise(Kind.GE, build.index(member), head), index_type())
        column = indices.add(member, indices.mul(is_after, indices.mul(vectors, vector)))
        return (Kind.LT, column, flow.extents[along]), {along: Subscript(column)}

    return [Chunks(count, vector, aligned, stays_inside=True), Chunks(1, 1, at_an_end)]
