"""Bound the length of each range that comes from data, so that a tape can have an element for each of its points.

                                           par N |i| { longest max= n[i] }
par N |i| { seq n[i] |t| { ... } }    =>   (a cut of the program, after which `longest` is a size)
                                           par N |i| { seq n[i] |t| { ... } }

An index that is a subscript goes no further than that dimension. For any other, the statement is rehearsed on copies of
what it writes. `pruning.py` leaves of that what the length needs, and nothing at all unless a tape needs the size.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

from texpr_mlir.base.dtypes import DType
from texpr_mlir.dialect.ops import Edge, Kind
from texpr_mlir.dialect.types import scalar_type
from texpr_mlir.transforms.gradients.boxes import is_bounded
from texpr_mlir.transforms.gradients.comprehensions import determines
from texpr_mlir.transforms.gradients.formulas import Formulas, Range, Tensor, certain_reads, tensor_of
from texpr_mlir.transforms.gradients.pruning import only_writing, plain, pruned
from texpr_mlir.transforms.gradients.statements import (
    Assign,
    Cut,
    Let,
    Loop,
    Renaming,
    Statement,
    declared_in,
    has_grad,
    rebuilt,
    set_to,
    with_each,
)
from texpr_mlir.transforms.terms.algebra import Term

NewSize = Callable[[], Term | None]  # None where the program may not be cut.


def with_lengths_bounded(f: Formulas, program: Sequence[Statement], new_size: NewSize) -> list[Statement]:
    found: list[Statement] = []
    for statement in program:
        with statement.origin:
            marked = _marked(f, statement, (), new_size, counters := dict[Term, Tensor]())
            rehearsal = _rehearsal(f, marked, found, counters) if counters else []
            if has_grad(rehearsal):
                marked, rehearsal = _marked(f, statement, (), lambda: None, {}), []
        found += [*rehearsal, marked]
    return found


def _marked(
    f: Formulas, statement: Statement, around: Sequence[Range], new_size: NewSize, counters: dict[Term, Tensor]
) -> Statement:
    ranges = [*around, *statement.domain]

    def marked(range_: Range) -> Range:
        if is_bounded(f, range_, ranges):
            return range_
        if (most := _dimension_along(f, statement, range_)) is None and (most := new_size()) is not None:
            counters[most] = f.tensor("longest", scalar_type(DType.I64), [])
        return replace(range_, most=most)

    blocks = [[_marked(f, own, ranges, new_size, counters) for own in block] for block in statement.blocks]
    return (with_each(statement, Range, marked) if statement.domain else statement).with_blocks(*blocks)


def _dimension_along(f: Formulas, statement: Statement, range_: Range) -> Term | None:
    """One that is made of sizes, and in which each point of the range takes another place."""
    for own in statement.body if isinstance(statement, Loop) else [statement]:
        terms = [own.target, own.value] if isinstance(own, Assign) else []
        for read in (f.in_root(read) for term in terms for read in certain_reads(term)):
            for index, extent, edge in zip(read.indices, tensor_of(read).extents, read.detail.edges, strict=True):
                is_fixed = not extent.has_data and not extent.dimensions
                if is_fixed and edge is Edge.INSIDE and determines(f, [index], [range_.index]):
                    return extent
    return None


def _rehearsal(
    f: Formulas, statement: Statement, earlier: Sequence[Statement], counters: Mapping[Term, Tensor]
) -> list[Statement]:
    def counting(_: Statement, own: Statement) -> Iterator[Statement]:
        for number, range_ in enumerate(own.domain):
            if range_.most and range_.most in counters:
                counter, outer = f.element(counters[range_.most]), own.domain[:number]
                length = f.cast(f.length(range_), counter.type)
                yield Assign(counter, length, (), outer, Kind.MAX if outer else None, Kind.MAX)
        yield own

    local = set(declared_in([statement]))
    copies = {tensor: replace(tensor) for tensor in statement.writes if tensor not in local}
    starts = {copy: f.element(tensor) for tensor, copy in copies.items()}
    starts |= dict.fromkeys(counters.values(), f.constant(0, scalar_type(DType.I64)))
    slices = [own for own in earlier if isinstance(own, Let) and own.tensor.window and own.tensor.root in copies]
    block = [
        *(own for tensor, value in starts.items() for own in (Let(tensor), set_to(f, tensor, value))),
        *Renaming(f, copies, renews=True).block([*slices, *rebuilt(plain(f, [statement]), counting)]),
    ]
    cuts = [Cut(size, f.element(counter), is_optional=True) for size, counter in counters.items()]
    return [*pruned(only_writing(block, set(declared_in(block))), counters.values()), *cuts]
