"""Take the way back through a large product a part at a time, so that all of it is never held.

    s(m, c) +=! x(m, k) * w(c, k)            seq cdiv(C, 8192) |part| {
    d_s(m, c) = f(s(m, c))             =>        ...the same, for one part of `c`...
    d_x(m, k) +=! d_s(m, c) * w(c, k)            d_x(m, k) += d_s(m, j) * w(first + j, k)
    d_w(c, k) +=! d_s(m, c) * x(m, k)        }

It is for where no chain will do: one would repeat a deep product for each few hundred columns of `k`. The parts have
one length, so the last may overhang: it reads zeros there, and its sums leave those terms out.
"""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from texpr_mlir.dialect.ops import Edge, Kind
from texpr_mlir.transforms.gradients.boxes import is_plain
from texpr_mlir.transforms.gradients.families import alike_around, sides_of
from texpr_mlir.transforms.gradients.formulas import Formulas, Range, Tensor, tensor_of, uncast
from texpr_mlir.transforms.gradients.pullback import product_factors
from texpr_mlir.transforms.gradients.statements import (
    Assign,
    Let,
    Loop,
    Statement,
    declared_in,
    definitions_in,
    set_to,
    spans,
)
from texpr_mlir.transforms.terms.algebra import Form, Term, reads_in

PART = 8192  # A product this long fills the GPU, and pays for adding its result to the others'.
KEYS = 512  # Likewise, for the many matrices of attention.
_TILE = 256


def in_parts(f: Formulas, block: Sequence[Statement], seed: Tensor, axis: int, most: int) -> list[Statement] | None:
    """Cut along an axis of `seed`, into parts of at most this length. None if it cannot be done."""
    defined, local = definitions_in(block), set(declared_in(block))
    if seed not in defined or (seed.extents[axis].number or most + 1) <= most:
        return None
    starts = [defined[t] for t in alike_around(seed, defined, local) if t is seed or defined[t].reduced]
    members = {own: own.target.indices[axis].detail for own in starts}
    axes, wide = {own.tensor: axis for own in starts}, {own.tensor for own in starts}
    if any(not wide.isdisjoint(own.reads) or any(r.dimensions for r in own.domain) for own in starts):
        return None
    last_writes = {tensor: position for position, statement in enumerate(block) for tensor in statement.writes}
    first, end = min(map(block.index, starts)), max(map(block.index, starts))
    for position, statement in enumerate(block):
        if statement in members or axes.keys().isdisjoint(statement.reads):
            continue
        is_needed = not wide.isdisjoint(statement.reads)
        is_definition = isinstance(statement, Assign) and defined.get(statement.tensor) is statement
        index = _index_in(statement, axes) if is_definition else None
        if index is None or not isinstance(statement, Assign) or statement.reducer not in (None, Kind.ADD):
            if is_needed:
                return None
            continue
        is_ready = all(tensor in axes or last_writes.get(tensor, -1) <= end for tensor in statement.reads)
        if is_needed or (is_ready and not statement.reduced):
            members[statement], end = index, position if is_needed else end
            if f.index(index) in statement.target.indices:
                axes[statement.tensor] = statement.target.indices.index(f.index(index))
            wide.update([statement.tensor] if is_needed and not statement.reduced else [])
    written = {statement.tensor for statement in members}
    sums = written - axes.keys()
    if any(not sums.isdisjoint(own.reads) for own in members) or any(
        own not in members and not written.isdisjoint(own.reads) for own in block[first:end]
    ):
        return None
    shared = {t for t in axes if t not in local or any(t in own.reads for own in block if own not in members)}
    lets = [own for own in block if isinstance(own, Let) and own.tensor in shared | sums]
    with defined[seed].origin:
        made = _Parts(f, seed.extents[axis], axes, shared, most).statements(members, block)
    rest = [[] if own in members or (isinstance(own, Let) and own.tensor in written) else [own] for own in block]
    rest[end] = [*lets, *made]
    return [statement for part in rest for statement in part]


def with_lookups_in_parts(f: Formulas, block: Sequence[Statement], seeds: Collection[Tensor]) -> list[Statement]:
    """The gradient of a bias that is looked up needs that of the scores stored. It takes a narrow part at a time."""
    defined, found = definitions_in(block), list[Statement]()
    sides = {tuple(seed.extents[axis] for axis in sides_of(defined[seed])) for seed in seeds if seed in defined}
    sides = {side for side in sides if len(side) > 1}
    large = {t: own for t, own in defined.items() if any(Counter(side) <= Counter(t.extents) for side in sides)}
    last_writes = {tensor: position for position, statement in enumerate(block) for tensor in statement.writes}
    for statement in block:
        if not isinstance(statement, Assign) or (cut := _range_to_cut(statement, large)) is None:
            found.append(statement)
            continue
        members, axes = _makers_of(f, statement, cut, large)
        is_stale = any(last_writes.get(tensor, -1) > block.index(own) for own in members for tensor in own.reads)
        if is_stale or axes.keys().isdisjoint(seeds):
            found.append(statement)
            continue
        with statement.origin:
            found += _Parts(f, cut.upper, axes, (), _TILE).statements(members, block)
    return found


def _range_to_cut(total: Assign, large: Collection[Tensor]) -> Range | None:
    """Of a scatter of a large tensor, or of a sum that runs along one of its axes and shifts another."""
    reads = [read for read in reads_in([total.value]) if tensor_of(read) in large]
    if total.defines and total.reducer is Kind.ADD:
        moved = [index for read in reads for index in read.indices if len(index.dimensions) > 1]
        ranges = total.reduced
    else:
        is_scatter = total.combiner is Kind.ADD and bool(reads) and total.tensor not in large
        moved, ranges = [index for index in total.target.indices if index.has_data] * is_scatter, total.ranges[::-1]
    long = [r for r in ranges if r.lower.number == 0 and (r.upper.number or _TILE + 1) > _TILE and not r.has_data]
    found = (range_ for range_ in long if any(range_.index in index.dimensions for index in moved))
    return None if any(range_.dimensions for range_ in total.domain) else next(found, None)


def _makers_of(
    f: Formulas, total: Assign, cut: Range, large: Mapping[Tensor, Assign]
) -> tuple[dict[Assign, int], dict[Tensor, int]]:
    """With those behind them: the index at which each is cut, and the axis of each tensor. Empty if they clash."""
    members, axes, pending = {total: cut.index}, dict[Tensor, int](), [total]
    for statement in pending:
        index = f.index(members[statement])
        for read in (read for read in reads_in(statement.terms) if tensor_of(read) in large):
            tensor, maker = tensor_of(read), large[tensor_of(read)]
            axis = read.indices.index(index) if index in read.indices else -1
            axis = axis if spans(cut.upper, tensor.extents[axis]) else -1
            if axis < 0 or axes.setdefault(tensor, axis) != axis or any(r.dimensions for r in maker.domain):
                return {}, {}
            pending += [maker] * (maker not in members)
            members[maker] = maker.target.indices[axis].detail
    return members, axes


def _index_in(statement: Statement, axes: dict[Tensor, int]) -> int | None:
    """The one index that runs along the cut axis of all that the statement reads."""
    reads = [read for read in reads_in(statement.terms) if tensor_of(read).root in axes]
    if not all(tensor_of(read) in axes and is_plain(read, statement.domain) for read in reads):
        return None
    index, *others = {read.indices[axes[tensor_of(read)]].detail for read in reads}
    return None if others or any(range_.dimensions for range_ in statement.domain) else index


class _Parts:
    def __init__(self, f: Formulas, extent: Term, axes: dict[Tensor, int], shared: Collection[Tensor], most: int):
        self._f, self._extent, self._axes, self._shared = f, extent, axes, shared
        count = f.apply(Kind.CDIV, extent, f.constant(most))
        tiles = f.apply(Kind.CDIV, extent, f.times(count, f.constant(_TILE))) if most > _TILE else f.constant(1)
        self._length = f.times(tiles, f.constant(_TILE))
        self._range = Range(f.new_index("part"), f.constant(0), count)
        self._parts = {
            tensor: replace(
                tensor,
                extents=(*tensor.extents[:axis], self._length, *tensor.extents[axis + 1 :]),
                name=f"{tensor.name}_part",
            )
            for tensor, axis in axes.items()
        }

    def statements(self, members: dict[Assign, int], order: Sequence[Statement]) -> list[Statement]:
        f, starts, body = self._f, list[Statement](), list[Statement]()
        factors = {tensor for own in members if own.tensor not in self._axes for tensor in own.reads}
        for statement in sorted(members, key=order.index):
            tensor, index = statement.tensor, members[statement]
            place = f.plus(f.times(f.index(self._range.index), self._length), f.index(index))
            value, is_inside = self._in_part(statement.value, index, place), f.apply(Kind.LT, place, self._extent)
            is_masked = (
                tensor in factors and not statement.reduced
                if tensor in self._axes
                else not self._has_zeros(statement, members)
            )
            ranges, reduced = (
                tuple(replace(r, upper=self._length) if r.index == index else r for r in own)
                for own in (statement.ranges, statement.reduced)
            )
            own = replace(statement, value=f.where([is_inside] * is_masked, value), ranges=ranges, reduced=reduced)
            if tensor not in self._axes:
                starts += [set_to(f, tensor, f.constant(0, tensor.element))] * (own.combiner is None)
                body.append(replace(own, target=self._in_part(own.target, index, place), combiner=Kind.ADD))
                continue
            part = f.redirected(own.target, self._parts[tensor])
            body += [Let(self._parts[tensor]), replace(own, target=part)]
            if tensor in self._shared:
                whole = self._in_part(f.element(tensor, part.indices), index, place, is_cut=False)
                body.append(Assign(whole, part, ranges, origin=own.origin))
        return [*starts, Loop((self._range,), tuple(body), is_parallel=False)]

    def _has_zeros(self, total: Assign, members: Collection[Assign]) -> bool:
        """Whether it is a product with a factor that is masked already."""
        maps = {own.tensor for own in members if not own.reduced}
        return any(own.kind is Form.READ and tensor_of(own) in maps for own in map(uncast, product_factors(total)))

    def _in_part(self, root: Term, index: int, place: Term, *, is_cut: bool = True) -> Term:
        f = self._f

        def moved(term: Term, operands: list[Term]) -> Term | None:
            if term.kind is Form.READ and is_cut and tensor_of(term) in self._parts:
                axis = self._axes[tensor_of(term)]
                operands[axis] = term.indices[axis]
                return f.redirected(f.like(term, operands), self._parts[tensor_of(term)])
            if term.kind is Form.READ:
                edges = [
                    Edge.PAD if index in own.dimensions else edge
                    for own, edge in zip(term.indices, term.detail.edges, strict=True)
                ]
                return f.element(tensor_of(term), operands[:-2], edges, operands[-2])
            return place if term.kind is Form.INDEX else None

        return f.rewritten([root], moved, lambda term: index in term.dimensions)[0]
