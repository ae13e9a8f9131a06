"""Make the loops of a comprehension.

c(i, j) +=! a(i, k) * b(k, j)    =>    par (N, M) |i, j| {
                                           let sum = 0
                                           seq K |k| { sum += a[i, k] * b[k, j] }
                                           c[i, j] = sum
                                       }
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace

from texpr_mlir.analysis.poly import Poly
from texpr_mlir.base.dtypes import DType
from texpr_mlir.dialect.ops import Kind
from texpr_mlir.dialect.scopes import pars_here
from texpr_mlir.frontend.builder import arithmetic, control, positions, tensors
from texpr_mlir.frontend.builder.emitter import Emitter, Fragment
from texpr_mlir.frontend.builder.operators import ASSIGN, Operator
from texpr_mlir.frontend.builder.ranges import Ranges
from texpr_mlir.frontend.builder.scalars import TRUE, Scalar, Symbolic
from texpr_mlir.frontend.builder.symbols import Source, Symbol, indices_in, lone_symbol, sources_of
from texpr_mlir.frontend.builder.tensors import Access, Span, Tensor
from texpr_mlir.frontend.wording import listed


@dataclass(frozen=True)
class Nest:
    """`target[position] operator value`. `kept` are the indices of `position`, and `reduced` are the others."""

    target: Tensor
    position: Sequence[Poly]
    operator: Operator
    value: Scalar
    kept: Sequence[Symbol]
    reduced: Sequence[Symbol]
    ranges: Ranges
    left: Fragment
    right: Fragment
    reads: Sequence[Access]

    def varies(self, subscript: Poly) -> bool:
        return not indices_in(subscript).isdisjoint(self.kept)

    @property
    def selection(self) -> Tensor:
        """The slice that the loop variables and constants on the left select."""
        dimensions = zip(self.position, self.target.spans, strict=True)
        return self.target.sliced([span if self.varies(at) else Span(at) for at, span in dimensions])

    def is_from_data(self, subscript: Poly) -> bool:
        return any(Source.DATA in symbol.sources and symbol.indices & set(self.kept) for symbol in subscript.atoms())

    @property
    def is_scatter(self) -> bool:
        return any(map(self.is_from_data, self.position))

    @property
    def is_injective(self) -> bool:
        """Whether each element is written for one value of the kept indices. Errs towards no."""
        if self.left.touches_memory or self.is_scatter:
            return False
        if any(self.ranges[index].indices & set(self.reduced) for index in self.kept):
            return False
        return all(any(self._determines(at, index) for at in self.position) for index in self.kept)

    def _determines(self, subscript: Poly, index: Symbol) -> bool:
        stride = subscript.coefficient(index)
        return bool(stride) and not self.varies(subscript - index.poly * (stride or 0))

    @property
    def is_box(self) -> bool:
        """Whether the kept indices have ranges that could be the shape of a temporary."""
        lengths = [self.ranges[index].upper - self.ranges[index].lower for index in self.kept]
        independent = not any(self.ranges[index].indices & self.ranges.keys() for index in self.kept)
        return independent and not any(Source.DATA in sources_of(length) for length in lengths)

    @property
    def can_loop_twice(self) -> bool:
        """Whether all the data that the ranges of the kept indices use can be read before their loops."""
        inner = [self.ranges[index] for index in self.kept if self.ranges[index].indices & self.ranges.keys()]
        return not any(bounds.fragment and len(bounds.fragment.holder.body.operations) for bounds in inner)


def emit_nest(b: Emitter, nest: Nest) -> None:
    operator = nest.operator
    injective = nest.is_injective
    if not injective and operator.combiner is None and operator.kind is not None:
        raise b.error(f"`{operator}` needs a left side that names each element once")
    needs_fill = operator.resets and not (injective and _covers(b, nest))
    own_reads = [access for access in nest.reads if _may_overlap(nest, access)]
    # Reading exactly the element that is written is harmless, unless something is written there first.
    hazard = any(needs_fill or not injective or not _is_written_element(nest, access) for access in own_reads)
    rounds = not injective and _would_round_each_step(nest)
    if hazard and nest.can_loop_twice and (injective or (nest.is_box and not (needs_fill or rounds))):
        _in_two_steps(b, nest, needs_fill)
    elif hazard or rounds:
        _through_copy(b, nest)
    else:
        if needs_fill:
            fill(b, nest.selection, operator.identity(nest.target.dtype, nest.target.dtype))
        _direct(b, nest)


def _covers(b: Emitter, nest: Nest) -> bool:
    varying = [pair for pair in zip(nest.position, nest.target.extents, strict=True) if nest.varies(pair[0])]
    for subscript, extent in varying:
        index = lone_symbol(subscript)
        bounds = nest.ranges.get(index) if index else None
        if bounds is None or bounds.lower != 0 or b.algebra.clamped(bounds.upper) != extent:
            return False
    return len(varying) == len(nest.kept)


def _may_overlap(nest: Nest, access: Access) -> bool:
    if access.tensor.storage is not nest.target.storage:
        return False
    if access.tensor.buffer != nest.target.buffer:
        return True
    pairs = zip(access.position, nest.position, strict=True)
    return not any(read is not None and not nest.varies(at) and (read - at).constant for read, at in pairs)


def _is_written_element(nest: Nest, access: Access) -> bool:
    return access.tensor.buffer == nest.target.buffer and list(access.position) == list(nest.position)


def _would_round_each_step(nest: Nest) -> bool:
    """Whether combining straight into the target could differ from accumulating and converting once."""
    held, working = nest.target.dtype, nest.value.dtype
    if nest.operator.combiner is None or held is working or working is DType.BOOL:
        return False
    wraps = not (held.is_float or working.is_float or held is DType.BOOL)
    return not wraps or nest.operator.combiner in (Kind.MIN, Kind.MAX)


@contextmanager
def _loops(b: Emitter, nest: Nest, indices: Sequence[Symbol], *, parallel: bool) -> Iterator[None]:
    """Open loops over `indices`, each inside those that its range depends on."""
    with ExitStack() as stack:
        pending = list(indices)
        while pending:
            ready = [index for index in pending if nest.ranges[index].indices.isdisjoint(pending)]
            if not ready:
                raise b.error(f"the ranges of {listed(index.name for index in pending)} depend on themselves")
            ready = ready if parallel else ready[:1]
            ranges = [nest.ranges[index] for index in ready]
            for bounds in ranges:
                if bounds.fragment:
                    b.paste(bounds.fragment)
            if parallel:
                lengths = [bounds.upper - bounds.lower for bounds in ranges]
                counters = stack.enter_context(control.par(b, lengths, [index.name for index in ready]))
                values = [counter + bounds.lower for counter, bounds in zip(counters, ranges, strict=True)]
            else:
                values = [stack.enter_context(control.seq(b, ranges[0].lower, ranges[0].upper, ready[0].name))]
            for index, value in zip(ready, values, strict=True):
                assert index.value is not None
                index.value.replace_all_uses_with(actual := b.value(value))
                index.value = actual
            pending = [index for index in pending if index not in ready]
        yield


def _direct(b: Emitter, nest: Nest) -> None:
    if nest.is_injective:
        with _loops(b, nest, nest.kept, parallel=True):
            b.paste(nest.left)
            _update(b, nest.target, nest.position, nest.operator, _reduce(b, nest))
        return
    with _loops(b, nest, [*nest.kept, *nest.reduced], parallel=True):
        b.paste(nest.left)
        b.paste(nest.right)
        combiner = nest.operator.combiner
        tensors.write(b, nest.target, nest.position, nest.value, combiner, atomic=combiner is None and nest.is_scatter)


def _update(
    b: Emitter, target: Tensor, position: Sequence[Poly], operator: Operator, value: Scalar, *, collides: bool = False
) -> None:
    if operator.kind is Kind.DIV:
        value = arithmetic.apply(b, Kind.DIV, tensors.read(b, target, position), value)
    combiner = None if operator.resets else operator.combiner
    tensors.write(b, target, position, value, combiner, atomic=collides and combiner is None)


def _reduce(b: Emitter, nest: Nest) -> Scalar:
    """The right side for one value of the kept indices."""
    if not nest.reduced:
        b.paste(nest.right)
        kind, held = nest.operator.kind, nest.target.dtype
        if nest.operator.resets and kind in (Kind.MIN, Kind.MAX) and not held.is_float and held is not nest.value.dtype:
            return arithmetic.apply(b, kind, _start(nest), nest.value)
        return nest.value
    if nest.operator.finds_position:
        return _find_position(b, nest)
    accumulator = tensors.declare(b, nest.target.name, [], nest.value.dtype)
    tensors.initialise(b, accumulator, _start(nest))
    with _loops(b, nest, nest.reduced, parallel=False):
        b.paste(nest.right)
        tensors.write(b, accumulator, [], nest.value, nest.operator.combiner)
    return tensors.read(b, accumulator)


def _start(nest: Nest) -> Scalar:
    """Under `!`, an empty reduction must give the identity of the target's type, which a wider one's may wrap past."""
    working = nest.value.dtype
    return nest.operator.identity(nest.target.dtype if nest.operator.resets else working, working)


def _find_position(b: Emitter, nest: Nest) -> Scalar:
    [index] = nest.reduced
    assert nest.operator.kind is not None
    search = positions.search_for(nest.value.dtype)(b, nest.target.name, nest.operator.kind, nest.value.dtype)
    lower = nest.ranges[index].lower
    with _loops(b, nest, nest.reduced, parallel=False):
        b.paste(nest.right)
        search.consider(nest.value, index.poly, lower)
    return search.result()


def _in_two_steps(b: Emitter, nest: Nest, needs_fill: bool) -> None:
    """Compute every value into a temporary, and only then write them. Other elements may be another iteration's.

    The temporary has a dimension for each kept index if it can, and otherwise the shape of the selected slice.
    """
    is_box = nest.is_box
    for index in nest.kept:  # Both nests need the bounds, so they go before the first.
        if fragment := nest.ranges[index].fragment:
            b.paste(fragment)
    bare = {index: replace(nest.ranges[index], fragment=None) for index in nest.kept}
    nest = replace(nest, ranges=nest.ranges | bare)
    operator, target = nest.operator, nest.target
    lengths = [bounds.upper - bounds.lower for bounds in bare.values()] if is_box else nest.selection.extents
    staged = tensors.declare(b, f"{target.name}_new", lengths, target.dtype if operator.resets else nest.value.dtype)
    offsets = [index.poly - bounds.lower for index, bounds in bare.items()]
    offsets = offsets if is_box else list(filter(nest.varies, nest.position))
    places = {at: tensors.declare(b, "place", lengths, DType.I64) for at in nest.position if nest.is_from_data(at)}
    with _loops(b, nest, nest.kept, parallel=True):
        b.paste(nest.left)
        tensors.write(b, replace(staged, place=target.place), offsets, _reduce(b, nest))
        for at, place in places.items():
            tensors.write(b, place, offsets, Symbolic(at))
    if needs_fill:
        fill(b, nest.selection, operator.identity(target.dtype, target.dtype))
    if is_box:
        with control.par(b, lengths, [index.name for index in nest.kept]) as counters:
            for (index, bounds), counter in zip(bare.items(), counters, strict=True):
                index.value = b.value(counter + bounds.lower)
            found = {at: arithmetic.as_index(b, tensors.read(b, place, counters)) for at, place in places.items()}
            position, value = [found.get(at, at) for at in nest.position], tensors.read(b, staged, counters)
            _update(b, target, position, operator, value, collides=nest.is_scatter)
        return
    for index in nest.kept:
        index.value = b.placeholder()
    with _loops(b, nest, nest.kept, parallel=True):
        _update(b, target, nest.position, operator, tensors.read(b, replace(staged, place=target.place), offsets))


def _through_copy(b: Emitter, nest: Nest) -> None:
    """Carry the statement out on a temporary with the shape of the selected slice, and then copy that over.

    Only what it has updated is copied where the other elements may be another iteration's, or may be integers that a
    float cannot hold.
    """
    operator, selection = nest.operator, nest.selection
    accumulates, position = operator.combiner is not None, [at for at in nest.position if nest.varies(at)]
    dtype = nest.value.dtype if accumulates or operator.kind is Kind.DIV else selection.dtype
    staged = replace(tensors.declare(b, f"{selection.name}_new", selection.extents, dtype), place=selection.place)
    if accumulates or operator.resets:
        fill(b, staged, _start(nest) if accumulates else operator.identity(dtype, dtype))
    inner = replace(
        nest, target=staged, position=position, operator=operator if accumulates or operator.resets else ASSIGN
    )
    if operator.resets or (accumulates and (selection.dtype.is_float or not dtype.is_float) and not pars_here()):
        _direct(b, inner)
        copy(b, selection, staged, None if operator.resets else operator.combiner)
        return
    tensors.initialise(b, written := tensors.declare(b, "written", selection.extents, DType.BOOL))
    with b.extending(nest.left):
        tensors.write(b, replace(written, place=selection.place), position, TRUE, atomic=True)
    _direct(b, inner)
    with control.par(b, selection.extents, index_names(len(selection.extents))) as indices:

        def update() -> None:
            _update(b, selection, indices, operator, tensors.read(b, staged, indices))

        control.branch(b, tensors.read(b, written, indices), update)


def index_names(count: int) -> list[str]:
    """Names for indices that the program does not name."""
    return [f"i{number}" for number in range(count)]


def fill(b: Emitter, target: Tensor, value: Scalar) -> None:
    if target.is_whole:
        tensors.fill_whole(b, target, value)
        return
    with control.par(b, target.extents, index_names(len(target.extents))) as indices:
        tensors.write(b, target, indices, value)


def copy(b: Emitter, target: Tensor, source: Tensor, combiner: Kind | None = None) -> None:
    """The two must have one shape, and must not overlap."""
    with control.par(b, target.extents, index_names(len(target.extents))) as indices:
        tensors.write(b, target, indices, tensors.read(b, source, indices), combiner)
