"""Open loops over a box, in the form that the front end gives a comprehension."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from mlir import ir

from texpr_mlir.dialect import build
from texpr_mlir.dialect.types import Index
from texpr_mlir.transforms.edits.rewriting import at_end_of, seq_nest


@contextmanager
def in_parallel(extents: Sequence[Index], names: Sequence[str] = ()) -> Iterator[list[ir.Value]]:
    if not extents:
        yield []
        return
    loop = build.par(extents, names or [f"i{number}" for number in range(len(extents))])
    with ir.InsertionPoint(loop.body):
        yield loop.indices


@contextmanager
def in_sequence(extents: Sequence[Index], names: Sequence[str] = ()) -> Iterator[list[ir.Value]]:
    body, made = seq_nest(extents, names or [f"k{number}" for number in range(len(extents))])
    with at_end_of(body):
        yield made


def accumulator(start: ir.Value, name: str = "acc") -> ir.Value:
    buffer = build.let([], start.type, name)
    build.bind(buffer, [], start)
    return buffer
