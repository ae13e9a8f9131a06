"""The way back through a `par` whose iterations each write their own slice of an axis, as packed sequences do.

No two such slices overlap, or the `par` would have a race. So:

- a tensor as long as the slice, such as attention's number for each row, is kept in one that they all share, and the
  forward pass is not repeated;
- what treats each place of the slice alike is done once, for the whole axis;
- a gradient for the same slice of another tensor needs no atomics;
- what one kernel hands to the next is shared too, and sums that need no product get a loop of their own.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from texpr_mlir.dialect.ops import Kind
from texpr_mlir.transforms.gradients.boxes import is_plain
from texpr_mlir.transforms.gradients.comprehensions import determines
from texpr_mlir.transforms.gradients.formulas import Formulas, Range, Tensor, compared_in, indices_of, tensor_of, uncast
from texpr_mlir.transforms.gradients.pruning import pruned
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
    walk,
    with_each,
    writers_of,
)
from texpr_mlir.transforms.gradients.tapes import Tapes
from texpr_mlir.transforms.terms.algebra import Form, Term, reads_in


@dataclass(frozen=True)
class Slice:
    start: Term
    length: Term
    limit: Term  # The extent of its axis.
    apart: tuple[Range, ...]  # Iterations that differ in these may have the same slice.


def _slice_in(f: Formulas, loop: Loop, statement: Statement) -> Slice | None:
    """The one that a statement of the loop's body writes."""
    if not isinstance(statement, Assign) or statement.is_atomic or statement.tensor.root in declared_in([loop]):
        return None
    target, outer = f.in_root(statement.target), {f.index(range_.index): range_ for range_ in loop.ranges}
    ragged = [range_ for range_ in statement.ranges if range_.has_data]
    moving = [n for n, i in enumerate(target.indices) if i not in outer and i.dimensions & indices_of(loop.ranges)]
    if not determines(f, target.indices, indices_of(statement.ranges)):
        return None
    if len(ragged) != 1 or len(moving) != 1 or ragged[0].lower.number != 0:
        return None
    start = f.tidied(f.minus(target.indices[moving[0]], f.index(ragged[0].index)))
    if (start.dimensions | ragged[0].dimensions) & indices_of(statement.ranges):
        return None
    apart = tuple(range_ for index, range_ in outer.items() if index in target.indices)
    return Slice(start, f.clamped(ragged[0].upper), tensor_of(target).extents[moving[0]], apart)


def _needs_product(block: Sequence[Statement], tensors: Collection[Tensor]) -> bool:
    return any(isinstance(own, Assign) and product_factors(own) for own in pruned(block, tensors))


def _is_handed_on(tensor: Tensor, earlier: Sequence[Statement], block: Sequence[Statement]) -> bool:
    """Whether it comes of a product and is then summed along the slice, which takes another kernel."""
    sums = (own for own in block if tensor in own.reads and isinstance(own, Assign))
    return any(r.has_data for own in sums for r in own.reduced) and _needs_product(earlier, [tensor])


class Slices:
    def __init__(self, f: Formulas, tapes: Tapes, loop: Loop, own: Slice):
        self._f, self._tapes, self._loop, self._slice = f, tapes, loop, own
        self._shared: dict[Tensor, Term] = {}  # For a tensor of the body, the element that stands for each of its own.
        self.before: list[Statement] = []  # The way back's loop.

    @staticmethod
    def of(f: Formulas, tapes: Tapes, loop: Statement) -> "Slices | None":
        if not isinstance(loop, Loop) or not loop.is_parallel or any(r.has_data or r.dimensions for r in loop.ranges):
            return None
        found = (_slice_in(f, loop, own) for own in loop.body if getattr(own, "combiner", Kind.ADD) is None)
        return Slices(f, tapes, loop, own) if (own := next(filter(None, found), None)) else None

    def body(
        self, repeated: Sequence[Statement], backward: Sequence[Statement], added: dict[Statement, list[Statement]]
    ) -> list[Statement]:
        """`added` are among the `repeated` statements, and not yet in the forward pass."""
        f, local = self._f, set(declared_in([*repeated, *backward]))
        backward = pruned(backward, {tensor for own in backward for tensor in own.writes if tensor not in local})
        defined, tapes = definitions_in(repeated), self._tapes
        needed = dict.fromkeys(tensor for own in backward for tensor in own.reads if tensor in defined)
        tapes.follow(added)
        makers = {own: statement for statement, statements in added.items() for own in statements}
        pairs = compared_in(term for own in walk(backward) for term in own.terms)
        compared = {tensor for one, other in pairs if other & local for tensor in one}  # Both need the same bits.
        for tensor in (tensor for tensor in needed if self._axis_of(tensor) is not None and tensor not in compared):
            source = uncast(defined[tensor].value)
            is_copy = source.kind is Form.READ and not defined[tensor].reduced and tensor_of(source).root not in local
            if not is_copy and (maker := makers.get(defined[tensor], defined[tensor])) in tapes.original:
                self._keep(tensor, tapes.original[maker])
        found = list(repeated)
        new = {own for tensor, own in definitions_in(backward).items() if tensor in local}
        for statement in backward:
            own = self._reading_shared(statement) if isinstance(statement, Assign) else None
            if own is None or statement not in new or not self._can_share(own.tensor, backward):
                found.append(own or statement)
            elif not self._hoist(own, backward):
                found.append(own)
                if _is_handed_on(own.tensor, found, backward):
                    self.before.append(Let(tensor_of(element := self._share(own.tensor, own.tensor.name))))
                    found.append(Assign(element, f.element(own.tensor), f.ranges_of(own.tensor), origin=own.origin))
        return found

    def loops(self, loop: Loop, zeros: Collection[Tensor]) -> list[Statement]:
        """The way back's loop, and another for what needs no product. The `zeros` hold nothing before it."""
        f, body, local = self._f, list(loop.body), set(declared_in([loop]))
        for tensor in zeros:
            (only, _), *others = writers_of(loop, tensor) or [(loop, ())]
            if isinstance(only, Assign) and not others and only in body:
                is_apart = determines(f, f.in_root(only.target).indices, indices_of([*loop.ranges, *only.ranges]))
                body[body.index(only)] = replace(only, combiner=None) if is_apart or self._owns(only) else only
        ends = [own for own in body if not local.issuperset(own.writes)]
        inner = [own for own in body if own not in ends]
        read = {tensor for own in body for tensor in own.reads}
        later = [
            end
            for end in ends
            if read.isdisjoint(end.writes)
            and all(own is end or own.writes.keys().isdisjoint(end.writes) for own in ends)
            and not _needs_product([*inner, end], end.writes)
        ]
        changed = {tensor for end in ends for tensor in end.writes} - {*map(tensor_of, self._shared.values())}
        if not any(_needs_product([*inner, end], end.writes) for end in ends) or not later or changed & read:
            return [*self.before, loop.with_blocks(body)]
        bodies = [own for own in body if own not in later], [*inner, *later]
        return [*self.before, *map(loop.with_blocks, bodies)]

    def _can_share(self, tensor: Tensor, block: Sequence[Statement]) -> bool:
        readers = [own for own in block if tensor in own.reads]
        reads = (read for own in readers for read in reads_in(own.terms) if tensor_of(read).root is tensor)
        return (
            self._axis_of(tensor) is not None
            and all(isinstance(own, Assign) for own in readers)
            and all(tensor_of(read) is tensor and not any(read.detail.edges) for read in reads)
        )

    def _owns(self, statement: Statement) -> bool:
        """Whether no other iteration writes what this statement does."""
        own = _slice_in(self._f, self._loop, statement)
        mine = self._slice
        return (
            own is not None and (own.start, own.length) == (mine.start, mine.length) and {*mine.apart} <= {*own.apart}
        )

    def _axis_of(self, tensor: Tensor) -> int | None:
        ragged = [axis for axis, extent in enumerate(tensor.extents) if extent.has_data or extent.dimensions]
        return ragged[0] if len(ragged) == 1 and spans(self._slice.length, tensor.extents[ragged[0]]) else None

    def _share(self, tensor: Tensor, name: str) -> Term:
        f, own, axis = self._f, self._slice, self._axis_of(tensor)
        extents = [own.limit if n == axis else extent for n, extent in enumerate(tensor.extents)]
        at = [f.plus(own.start, f.index(index)) if n == axis else f.index(index) for n, index in enumerate(tensor.axes)]
        whole = f.tensor(name, tensor.element, [*(f.clamped(range_.upper) for range_ in own.apart), *extents])
        self._shared[tensor] = f.element(whole, [*(f.index(range_.index) for range_ in own.apart), *at])
        return self._shared[tensor]

    def _keep(self, tensor: Tensor, maker: Statement) -> None:
        f, tapes = self._f, self._tapes
        readers = [own for own in self._loop.body if tensor in own.reads]
        if len(readers) == 1 and isinstance(copy := readers[0], Assign) and copy in tapes.final and self._owns(copy):
            read = uncast(copy.value)
            is_copy = (
                read.kind is Form.READ and is_plain(read, copy.ranges) and not copy.reduced and copy.combiner is None
            )
            if is_copy and copy.tensor.dtype.bits >= 16 and len(writers_of(self._loop, copy.tensor.root)) == 1:
                places = {index.detail: f.index(axis) for index, axis in zip(read.indices, tensor.axes, strict=True)}
                self._shared[tensor] = f.at(f.in_root(copy.target), places)
                return
        whole = tensor_of(element := self._share(tensor, f"{tensor.name}_kept"))
        tapes.before.setdefault(tapes.original[self._loop], []).extend(
            [Let(whole), set_to(f, whole, f.constant(0, whole.element))]
        )
        tapes.after.setdefault(maker, []).append(Assign(element, f.element(tensor), f.ranges_of(tensor)))

    def _reading_shared(self, statement: Assign) -> Assign:
        f = self._f

        def shared(read: Term) -> Term | None:
            if (tensor := tensor_of(read)) not in self._shared or any(read.detail.edges):
                return None
            return f.cast(f.element_of(self._shared[tensor], tensor, read.indices), read.type)

        if statement.tensor in self._shared:
            return statement
        return with_each(statement, Term, lambda term: f.with_reads(term, shared))

    def _hoist(self, statement: Assign, block: Sequence[Statement]) -> bool:
        """Beyond the slices it computes what nothing reads."""
        f, own, tensor, axis = self._f, self._slice, statement.tensor, self._axis_of(statement.tensor)
        assert axis is not None
        index = statement.target.indices[axis].detail
        value = f.at(f.with_reads(statement.value, f.in_root), {index: f.minus(f.index(index), own.start)})
        ranges = (*own.apart, *(replace(r, upper=own.limit) if r.index == index else r for r in statement.ranges))
        written = {tensor for other in block for tensor in other.writes} | set(declared_in([self._loop]))
        domain = [*ranges, *statement.reduced]
        is_free = value.dimensions <= indices_of(domain) and not any(r.has_data for r in statement.reduced)
        if not is_free or not all(is_plain(r, domain) and tensor_of(r) not in written for r in reads_in([value])):
            return False
        whole = tensor_of(self._share(tensor, tensor.name))
        target = f.element(whole, [*(f.index(range_.index) for range_ in own.apart), *statement.target.indices])
        self.before += [Let(whole), replace(statement, target=target, value=value, ranges=ranges)]
        return True
