"""Tensors and their slices: declaring them, and reading and writing their elements."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import TypeVar

from mlir import ir

from texpr_mlir.analysis.poly import Poly
from texpr_mlir.base.dtypes import DType
from texpr_mlir.base.errors import Place
from texpr_mlir.dialect import build
from texpr_mlir.dialect.ops import Edge, Kind, Level, Subscript
from texpr_mlir.dialect.types import buffer_type, scalar_type
from texpr_mlir.frontend import limits
from texpr_mlir.frontend.builder import arithmetic, precision
from texpr_mlir.frontend.builder.cuts import as_size
from texpr_mlir.frontend.builder.emitter import Emitter
from texpr_mlir.frontend.builder.inference import Guess
from texpr_mlir.frontend.builder.numbers import is_exact_in
from texpr_mlir.frontend.builder.scalars import TRUE, Computed, Constant, Literal, Scalar, Symbolic, known_number

ZERO = Literal(0)
_Item = TypeVar("_Item")


@dataclass(eq=False)
class Storage:
    """The memory of an argument or a `let`. It has a `guess` if its type comes from the values assigned to it."""

    buffer: ir.Value
    dtype: DType
    key: Hashable = None
    guess: Guess | None = None
    is_used: bool = False
    first_fill: tuple[ir.OpView, Scalar] | None = None
    starts: tuple[Poly, ...] = ()  # In a `def`, where the ranges of the comprehension that declared it start.


@dataclass(frozen=True)
class Span:
    """What a slice takes of one dimension. With no extent, it takes one position and drops the dimension."""

    start: Poly
    extent: Poly | None = None
    edge: Edge = Edge.INSIDE


@dataclass(frozen=True, eq=False)
class Tensor:
    """A slice of `buffer`, which is the storage's own or a window onto it. `place` is where the program names it."""

    storage: Storage
    buffer: ir.Value
    buffer_extents: tuple[Poly, ...]
    spans: tuple[Span, ...]
    name: str
    place: Place
    is_writable: bool = True
    is_temporary: bool = False  # Nothing else can name its storage.
    window_onto: "Tensor | None" = None  # The slice that `buffer` is, if that is a window.
    pad: Scalar | None = None  # What is read outside a span whose edge is `pad`.
    axes: tuple[int, ...] | None = None  # For each dimension, which of the spans with an extent it is, if not in order.

    @property
    def dtype(self) -> DType:
        return self.storage.dtype

    @property
    def extents(self) -> tuple[Poly, ...]:
        kept = tuple(span.extent for span in self.spans if span.extent is not None)
        return kept if self.axes is None else tuple(kept[axis] for axis in self.axes)

    def _as_stored(self, items: Sequence[_Item]) -> Iterator[_Item]:
        """One item for each dimension, in the buffer's order."""
        return iter(items if self.axes is None else [items[self.axes.index(axis)] for axis in range(len(items))])

    @property
    def is_whole(self) -> bool:
        return self.spans == whole_spans(self.buffer_extents)

    @property
    def unsliced(self) -> "Tensor":
        return replace(self, spans=whole_spans(self.buffer_extents), axes=None)

    def position(self, indices: Sequence[Poly]) -> list[Poly]:
        """Where in the buffer an element of the slice lies."""
        rest = self._as_stored(indices)
        return [span.start if span.extent is None else span.start + next(rest) for span in self.spans]

    def sliced(self, spans: Sequence[Span]) -> "Tensor":
        rest = self._as_stored(spans)
        composed = []
        for span in self.spans:
            inner = Span(Poly(0)) if span.extent is None else next(rest)
            composed.append(Span(span.start + inner.start, inner.extent, max(span.edge, inner.edge)))
        kept = [axis for axis, span in zip(self.axes or (), spans, strict=False) if span.extent is not None]
        axes = None if self.axes is None else tuple(map(sorted(kept).index, kept))
        return replace(self, spans=tuple(composed), is_temporary=False, axes=axes)


@dataclass(frozen=True)
class Access:
    """A read, as range inference and the test for overlap see it. None stands for any position in its dimension."""

    tensor: Tensor
    position: tuple[Poly | None, ...]
    is_guarded: bool = False  # By `pad` or `?:`.
    gives_ranges: bool = True


def whole_spans(extents: Sequence[Poly]) -> tuple[Span, ...]:
    return tuple(Span(Poly(0), extent) for extent in extents)


def whole(b: Emitter, storage: Storage, extents: Sequence[Poly], name: str) -> Tensor:
    return Tensor(storage, storage.buffer, tuple(extents), whole_spans(extents), name, b.place)


def memref(b: Emitter, extents: Sequence[Poly], dtype: DType, name: str) -> ir.Type:
    if len(extents) > limits.RANK:
        raise b.error(f"`{name}` has {len(extents)} dimensions, more than the limit of {limits.RANK}")
    if prod(extent.constant or 1 for extent in extents) > limits.EXTENT:
        raise b.error(f"`{name}` has more than the limit of 2^{limits.EXTENT.bit_length() - 1} elements")
    return buffer_type([b.index(extent) for extent in extents], scalar_type(dtype))


def new_storage(b: Emitter, buffer: ir.Value, dtype: DType | None, key: Hashable) -> Storage:
    """With no `dtype`, the type is inferred, and `key` must tell the tensor from all others in every build."""
    if dtype is not None:
        return Storage(buffer, dtype)
    storage = Storage(buffer, DType.F32, key, Guess(b.inference.settled.get(key), adapts=key in b.inference.adapting))
    _retype(b, storage)
    return storage


def declare(
    b: Emitter,
    name: str,
    extents: Sequence[Poly],
    dtype: DType | None,
    *,
    key: Hashable = None,
    level: Level | None = None,
) -> Tensor:
    """A new tensor that holds anything."""
    extents = [extent if b.verbatim and extent.constant is None else b.algebra.clamped(extent) for extent in extents]
    extents = [as_size(b, extent, name) for extent in extents]
    element = memref(b, extents, dtype or DType.F32, name).element_type
    buffer = build.let([b.index(extent) for extent in extents], element, name, level)
    b.note_memory(changes=False)
    return whole(b, new_storage(b, buffer, dtype, key), extents, name)


def initialise(b: Emitter, tensor: Tensor, value: Scalar = ZERO) -> None:
    """Fill a new tensor with a constant, in a way that leaves its type open."""
    # While the type is open, a literal that does not fit it may yet fit the one that later assignments give.
    convert = arithmetic.stored if tensor.storage.guess is None else arithmetic.convert
    op = build.bind(tensor.buffer, [], arithmetic.emit(b, convert(b, value, tensor.dtype)))
    tensor.storage.first_fill = op, value
    b.note_memory(changes=True)


def drop_first_fill(tensor: Tensor) -> None:
    if first := tensor.storage.first_fill:
        first[0].erase()
    tensor.storage.first_fill = None


def note_assignment(b: Emitter, tensor: Tensor, value: Scalar) -> None:
    """Let a value that is about to be written have its say in the tensor's type."""
    if guess := tensor.storage.guess:
        guess.add(value)
        _retype(b, tensor.storage)


def _retype(b: Emitter, storage: Storage) -> None:
    assert storage.guess is not None
    dtype = storage.guess.dtype
    if dtype is storage.dtype:
        return
    storage.dtype = dtype
    storage.buffer.set_type(ir.MemRefType.get(storage.buffer.type.shape, scalar_type(dtype)))
    if storage.is_used:
        b.inference.revised[storage.key] = storage.guess
    elif storage.first_fill:
        op, value = storage.first_fill
        with ir.InsertionPoint(op), op.location:
            op.operands[1] = arithmetic.emit(b, arithmetic.convert(b, value, dtype))


def note_access(b: Emitter, access: Access) -> None:
    if b.fragments:
        b.fragments[-1].accesses.append(access)


def _load(b: Emitter, tensor: Tensor, position: Sequence[Poly], edge: Edge, pad: Scalar | None = None) -> Scalar:
    storage = tensor.storage
    storage.is_used = True
    key = ("read", b.memory_version, tensor.buffer, *position)
    edges, pad = [edge or span.edge for span in tensor.spans], pad or tensor.pad
    is_reusable = not any(edges) and not b.verbatim
    lasting = ("read", None, *key[2:]) if b.is_read_only(tensor.buffer) else key
    # Ragged extents are evidently equal only if they come from the same reads.
    value = b.recall(lasting if b.is_ragged else key) if is_reusable else None
    if value is None:
        subscripts = [Subscript(b.index(index), None, own) for index, own in zip(position, edges, strict=True)]
        with b.at(tensor.place):
            value = build.read(tensor.buffer, subscripts, pad and arithmetic.emit(b, pad))
        b.note_memory(changes=False)
        if is_reusable:
            b.remember(key, value)
        if is_reusable and b.recall(lasting) is None:
            b.remember(lasting, value)
    if storage.guess is not None and storage.guess.adapts:
        return precision.adapting(value)
    if storage.guess is None or storage.guess.typed is not None:
        return Computed(value, storage.dtype)
    b.inference.revised[storage.key] = storage.guess
    return Computed(value, storage.guess.literal or DType.I32, is_provisional=True)


def read(b: Emitter, tensor: Tensor, indices: Sequence[Poly] = ()) -> Scalar:
    position = tensor.position(indices)
    note_access(b, Access(tensor, tuple(position)))
    return _load(b, tensor, position, Edge.INSIDE)


def read_padded(b: Emitter, tensor: Tensor, indices: Sequence[Poly], pad: Scalar | None) -> Scalar:
    """Out of bounds, gives `pad`, or the nearest element if that is None."""
    position = tensor.position(indices)
    note_access(b, Access(tensor, tuple(position), is_guarded=True))
    return _load_padded(b, tensor, position, pad)


def _load_padded(b: Emitter, tensor: Tensor, position: Sequence[Poly], pad: Scalar | None) -> Scalar:
    """A window can overhang its base in a partial tile. The pad holds there too, so it is the base that is read."""
    dimensions = list(zip(position, tensor.buffer_extents, strict=True))
    base = tensor.window_onto and replace(tensor.window_onto, place=tensor.place)
    if pad is None:
        nearest = [b.algebra.clamped(b.algebra.apply(Kind.MIN, index, extent - 1)) for index, extent in dimensions]
        return _load_padded(b, base, base.position(nearest), None) if base else _load(b, tensor, nearest, Edge.PAD)
    number = known_number(pad)
    if is_exact_in(number, tensor.dtype) if number is not None else pad.dtype is tensor.dtype:
        pad = arithmetic.convert(b, pad, tensor.dtype)
        if base is None:
            return _load(b, tensor, position, Edge.PAD, pad)
    inside: Scalar = TRUE
    for index, extent in dimensions:
        for kind, bound in ((Kind.GE, Poly(0)), (Kind.LT, extent)):
            holds = arithmetic.apply(b, kind, Symbolic(index), Symbolic(bound))
            inside = arithmetic.logical(b, Kind.AND, inside, holds)
    if base:
        element = _load_padded(b, base, base.position(position), pad)
    else:
        element = _load(b, tensor, position, Edge.PAD, Constant(0, tensor.dtype))
    return arithmetic.select(b, inside, element, pad)


def write(
    b: Emitter,
    tensor: Tensor,
    indices: Sequence[Poly],
    value: Scalar,
    combiner: Kind | None = None,
    *,
    atomic: bool = False,
) -> None:
    """With a combiner, the value must have the type in which to combine."""
    if combiner is None:
        value = arithmetic.stored(b, value, tensor.dtype)
    emitted, places = arithmetic.emit(b, value), zip(tensor.position(indices), tensor.spans, strict=True)
    position = [Subscript(b.index(index), None, span.edge) for index, span in places]
    with b.at(tensor.place):
        op = build.bind(tensor.buffer, position, emitted, combiner)
    if atomic:
        op.attributes["atomic"] = ir.UnitAttr.get()
    tensor.storage.is_used = True
    b.note_memory(changes=True)


def fill_whole(b: Emitter, tensor: Tensor, value: Scalar) -> None:
    build.bind(tensor.buffer, [], arithmetic.emit(b, arithmetic.stored(b, value, tensor.dtype)))
    tensor.storage.is_used = True
    b.note_memory(changes=True)


def as_window(b: Emitter, tensor: Tensor, *, always: bool = False) -> Tensor:
    """The same elements behind a buffer of their own, so that accesses are bounded by the slice."""
    if tensor.is_whole and not always:
        return tensor
    position = tuple(span.start if span.extent is None else None for span in tensor.spans)
    note_access(b, Access(tensor, position))
    tensor.storage.is_used = True
    memref(b, tensor.extents, tensor.dtype, tensor.name)
    subscripts = [Subscript(b.index(s.start), s.extent and b.index(s.extent), s.edge) for s in tensor.spans]
    with b.at(tensor.place):
        window = build.window(tensor.buffer, subscripts, tensor.pad and arithmetic.emit(b, tensor.pad))
    base = replace(tensor, axes=None)
    spans = whole_spans(base.extents)
    return replace(tensor, buffer=window, buffer_extents=base.extents, spans=spans, window_onto=base, pad=None)
