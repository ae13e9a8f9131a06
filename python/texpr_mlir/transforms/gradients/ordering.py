"""Put the statements of a way back in an order in which they fuse. They come in the order in which they were found.

A map goes right after what it reads, where it can be an epilogue. The statements around a large product go together.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace

from texpr_mlir.dialect.ops import Kind
from texpr_mlir.transforms.gradients.boxes import is_plain
from texpr_mlir.transforms.gradients.families import alike_around, sides_of
from texpr_mlir.transforms.gradients.formulas import Formulas, Tensor, indices_of, tensor_of
from texpr_mlir.transforms.gradients.pullback import product_factors
from texpr_mlir.transforms.gradients.statements import Assign, Let, Renaming, Statement, definitions_in
from texpr_mlir.transforms.terms.algebra import Form, reads_in

_Place = tuple[int, ...]  # What the statements are sorted by.


def _without_lets(block: Sequence[Statement]) -> tuple[list[Statement], dict[Tensor, Let]]:
    lets = {own.tensor: own for own in block if isinstance(own, Let) and own.tensor.window is None}
    return [own for own in block if not (isinstance(own, Let) and own.tensor in lets)], lets


def _with_lets(block: Sequence[Statement], lets: dict[Tensor, Let]) -> list[Statement]:
    return [own for statement in block for own in (*(lets.pop(t) for t in statement.touched if t in lets), statement)]


def with_maps_early(block: Sequence[Statement]) -> list[Statement]:
    work, lets = _without_lets(block)
    places, written, touched = dict[Statement, _Place](), dict[Tensor, _Place](), dict[Tensor, _Place]()
    for number, statement in enumerate(work):
        place: _Place = (number,)
        if isinstance(statement, Assign) and statement.ranges and not statement.reduced:
            sources = [written[tensor] for tensor in statement.reads if tensor in written]
            if sources and all(tensor.window is None for tensor in (*statement.own_reads, statement.tensor)):
                place = (*max([*sources, touched.get(statement.tensor.root, ())]), number)
        places[statement] = place
        written |= dict.fromkeys(statement.writes, place)
        touched |= {tensor: max(place, touched.get(tensor, ())) for tensor in statement.touched}
    return _with_lets(sorted(work, key=places.__getitem__), lets)


def with_chains_together(f: Formulas, block: Sequence[Statement], seed: Tensor, *, by_side: bool) -> list[Statement]:
    """What reduces the tensors around `seed` along neither of its sides computes them for itself. So does each side."""
    work, lets = _without_lets(block)
    if seed not in (defined := definitions_in(work)):
        return list(block)
    wide, sides = alike_around(seed, defined, lets), sides_of(defined[seed])
    work = [own for statement in work for own in _by_rows(f, statement, wide, sides, lets)]
    ends = [own for own in work if not wide.keys().isdisjoint(own.reads) and wide.keys().isdisjoint(own.writes)]
    makers = [own for own in work if not wide.keys().isdisjoint(own.writes)]
    if not ends or not all(isinstance(end, Assign) for end in ends):
        return list(block)
    first, last = work.index(makers[0]), work.index(ends[-1]) + 1
    while last < len(work) and isinstance(following := work[last], Assign) and not following.reduced:
        last += 1
    members, after = {*makers, *ends}, list[Statement]()
    for own in work[first:last]:
        earlier = [other for other in (*members, *after) if work.index(other) < work.index(own)]
        if own not in members and any(_conflict(own, other) for other in earlier):
            after.append(own)
    if any(_conflict(own, other) for own in after for other in members if work.index(other) > work.index(own)) or any(
        not end.writes.keys().isdisjoint(own.reads) for end in ends for own in members
    ):
        return list(block)

    before = [own for own in work[:last] if own not in members and own not in after]
    groups: dict[object, list[Statement]] = {}
    for end in ends:
        along = _reduced_axes(end, wide) & sides
        groups.setdefault(along if by_side else bool(along), []).append(end)
    parts, written = list[Statement](), {tensor for own in work[first:last] for tensor in own.writes}
    for number, own_ends in enumerate(groups.values()):
        copies = {tensor: replace(tensor) for tensor in wide} if number else {}
        lets |= {copy: replace(lets[tensor], tensor=copy) for tensor, copy in copies.items()}
        outputs = {tensor for end in own_ends for tensor in end.writes}
        epilogues = [
            own
            for own in after
            if isinstance(own, Assign)
            and not own.reduced
            and own.reads.keys() & written <= outputs
            and _is_free(own, after)
        ]
        parts += [*Renaming(f, copies).block([*makers, *own_ends]), *epilogues]
        after = [own for own in after if own not in epilogues]
    return _with_lets([*before, *parts, *after, *work[last:]], lets)


def _by_rows(
    f: Formulas, end: Statement, wide: Collection[Tensor], sides: set[int], lets: dict[Tensor, Let]
) -> list[Statement]:
    """A chain sums along one side. A sum over more, as for a learned scale, takes those sums and adds them up."""
    if not isinstance(end, Assign) or end.reducer is not Kind.ADD or len(end.reduced) < 2 or product_factors(end):
        return [end]
    read = next((read for read in reads_in(end.terms) if tensor_of(read).root in wide), None)
    if read is None or len(end.domain) != len(read.indices) or not (along := _reduced_axes(end, wide) & sides):
        return [end]
    ranges = {range_.index: range_ for range_ in end.domain}
    key = ranges.pop(read.indices[max(along)].detail)
    outer = tuple(ranges[index.detail] for index in read.indices if index.detail in ranges)
    if indices_of(outer) != ranges.keys() or end.value.dtype.bits < 32:
        return [end]
    extents = tuple(extent for axis, extent in enumerate(tensor_of(read).extents) if axis != max(along))
    rows = Tensor(f"{end.tensor.name}_rows", end.value.type, extents, tuple(own.index for own in outer))
    lets[rows] = Let(rows, origin=end.origin)
    return [
        Assign(f.element(rows), end.value, outer, (key,), Kind.ADD, origin=end.origin),
        replace(end, value=f.element(rows), reduced=tuple(own for own in end.reduced if own is not key)),
    ]


def _is_free(statement: Statement, block: list[Statement]) -> bool:
    """Whether it may go before all of a block that it is in."""
    return not any(_conflict(statement, other) for other in block[: block.index(statement)])


def _conflict(one: Statement, other: Statement) -> bool:
    return not (one.writes.keys().isdisjoint(other.touched) and other.writes.keys().isdisjoint(one.touched))


def _reduced_axes(end: Statement, wide: Collection[Tensor]) -> frozenset[int]:
    assert isinstance(end, Assign)
    read = next(read for read in reads_in(end.terms) if tensor_of(read).root in wide)
    summed = indices_of(end.reduced) if is_plain(read, end.domain) else frozenset()
    return frozenset(n for n, index in enumerate(read.indices) if index.kind is Form.INDEX and index.detail in summed)
