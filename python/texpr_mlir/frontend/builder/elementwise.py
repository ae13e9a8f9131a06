"""Expressions on whole tensors, and assignments of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from texpr_mlir.analysis.accesses import accesses_in
from texpr_mlir.analysis.poly import Poly
from texpr_mlir.base.dtypes import DType
from texpr_mlir.dialect.ops import Kind
from texpr_mlir.dialect.traverse import is_defined_in
from texpr_mlir.frontend.builder import arithmetic, control, nests, tensors
from texpr_mlir.frontend.builder.comprehension import Comprehension
from texpr_mlir.frontend.builder.emitter import Emitter, Fragment
from texpr_mlir.frontend.builder.operators import ASSIGN, Operator, operand_for
from texpr_mlir.frontend.builder.scalars import FALSE, TRUE, Scalar, known_number, widened
from texpr_mlir.frontend.builder.shapes import make_same_shape
from texpr_mlir.frontend.builder.symbols import Source, sources_of, spell_shape
from texpr_mlir.frontend.builder.tensors import Tensor


@dataclass(frozen=True)
class Elementwise:
    """A tensor that is in no memory: `element` emits what it holds at some indices."""

    extents: tuple[Poly, ...]
    element: Callable[[Sequence[Poly]], Scalar]


Value = Scalar | Tensor | Elementwise


def extents_of(value: Value) -> tuple[Poly, ...]:
    return value.extents if isinstance(value, Tensor | Elementwise) else ()


def subject(value: Value, otherwise: str) -> str:
    """What a message calls the value."""
    if not isinstance(value, Tensor):
        return otherwise
    return f"`{value.name}`" if value.is_whole else f"the slice of `{value.name}`"


def element_of(b: Emitter, value: Value, indices: Sequence[Poly]) -> Scalar:
    """A scalar is its own element everywhere."""
    if isinstance(value, Tensor):
        return tensors.read(b, value, indices)
    return value.element(indices) if isinstance(value, Elementwise) else value


def subscripted(b: Emitter, value: Elementwise, indices: Sequence[Poly]) -> Scalar:
    """An element that the program names. Ranges come from the value's shape, not from the tensors that it slices."""
    accesses = b.fragments[-1].accesses if b.fragments else []
    count, element = len(accesses), value.element(indices)
    if own := [replace(access, gives_ranges=False) for access in accesses[count:]]:
        like = own[0].tensor
        shaped = tensors.whole(b, tensors.Storage(like.buffer, like.dtype), value.extents, like.name)
        accesses[count:] = [*own, tensors.Access(shaped, tuple(indices), all(access.is_guarded for access in own))]
    return element


def loaded(b: Emitter, value: Value) -> Value:
    """The value, read now if it is a tensor of rank 0."""
    return value if extents_of(value) else element_of(b, value, ())


def as_scalar(b: Emitter, value: Value, what: str) -> Scalar:
    if extents := extents_of(value):
        raise b.error(f"{what} must be a scalar, but {subject(value, 'this')} has shape {spell_shape(extents)}")
    return element_of(b, value, ())


def common_extents(b: Emitter, operands: Sequence[Value]) -> tuple[Poly, ...]:
    shaped = [operand for operand in operands if extents_of(operand)]
    for other in shaped[1:]:
        subjects = subject(shaped[0], "one operand"), subject(other, "another")
        make_same_shape(b, extents_of(shaped[0]), extents_of(other), subjects)
    return extents_of(shaped[0]) if shaped else ()


def lift(b: Emitter, operands: Sequence[Value], function: Callable[[list[Callable[[], Scalar]]], Scalar]) -> Value:
    """Apply a function of scalars element by element. It gets each operand as a thunk, so that it can skip some."""
    operands = [loaded(b, operand) for operand in operands]
    place = b.place

    def element(indices: Sequence[Poly]) -> Scalar:
        with b.at(place):
            return function([partial(element_of, b, operand, indices) for operand in operands])

    extents = common_extents(b, operands)
    return Elementwise(extents, element) if extents else element(())


def must_wait(*sides: tuple[Fragment, Value]) -> bool:
    """Whether a side of a choice does what could be seen: a write, or a read that may be bad.

    It cannot wait if its shape comes from data, which it may itself read.
    """
    if any(Source.DATA in sources_of(extent) for _, value in sides for extent in extents_of(value)):
        return False
    return any(f.changes_memory or (f.touches_memory and any(a.position for a in f.accesses)) for f, _ in sides)


def choose(b: Emitter, condition: Scalar, *sides: tuple[Fragment, Value]) -> Value:
    """`?:` between two sides that were evaluated `aside`, and of which at least one is a tensor."""
    extents = common_extents(b, [value for _, value in sides])
    with b.extending(b.new_fragment()) as trial:
        samples = [element_of(b, value, [Poly(0)] * len(extents)) for _, value in sides]
    dtype, number = arithmetic.choice_type(*samples), known_number(condition)
    if number is not None:
        (needed, value), (other, _) = sides if number else sides[::-1]
        b.paste(needed)
        b.discard(other)
    b.discard(trial)  # It uses what the sides compute, so it must be erased before them.
    if number is not None:
        return Elementwise(extents, lambda indices: arithmetic.adapt(b, element_of(b, value, indices), dtype))
    chosen = tensors.declare(b, "chosen", extents, dtype)
    control.branch(b, condition, *(partial(_take, b, chosen, side) for side in sides))
    return replace(chosen, is_temporary=True)


def is_seen(side: tuple[Fragment, Value]) -> bool:
    """Whether it can wait, and writes a tensor from outside it, as through a `mut` parameter."""
    holder = side[0].holder
    return must_wait(side) and any(a.writes and not is_defined_in(a.root, holder) for a in accesses_in(holder))


def if_any(b: Emitter, mask: Tensor, wanted: bool, side: tuple[Fragment, Value]) -> Value:
    """A side of a choice among elements. If it `is_seen`, it is evaluated only if the mask holds `wanted` somewhere."""
    fragment, value = side
    if not is_seen(side):
        b.paste(fragment)
        return value
    search, is_needed = Comprehension(b), control.new_flag(b, "is_needed")
    pairs = zip(nests.index_names(len(mask.extents)), mask.extents, strict=True)
    indices = [search.index(*pair).poly for pair in pairs]
    search.value(lambda: arithmetic.logical(b, Kind.XOR, tensors.read(b, mask, indices), FALSE if wanted else TRUE))
    search.assign(is_needed, Operator("||"))
    with b.extending(b.new_fragment()) as trial:
        dtype = element_of(b, value, [Poly(0)] * len(extents_of(value))).dtype
    b.discard(trial)
    tensors.initialise(b, kept := tensors.declare(b, "side", extents_of(value), dtype))
    control.branch(b, tensors.read(b, is_needed), partial(_take, b, kept, side))
    return kept


def _take(b: Emitter, target: Tensor, side: tuple[Fragment, Value]) -> None:
    b.paste(side[0])
    assign(b, target, ASSIGN, side[1])


def _over_elements(b: Emitter, extents: Sequence[Poly], value: Value) -> tuple[Comprehension, Scalar]:
    comprehension = Comprehension(b)
    names = nests.index_names(len(extents))
    indices = [comprehension.index(name, extent).poly for name, extent in zip(names, extents, strict=True)]
    for index in indices:
        comprehension.subscript(partial(Poly, index.terms))
    return comprehension, comprehension.value(lambda: element_of(b, value, indices))


def assign(b: Emitter, target: Tensor, operator: Operator, value: Value) -> None:
    """Write an element, a slice or a whole tensor. A `!` belongs to comprehensions."""
    assert not operator.resets
    value = loaded(b, value)
    if isinstance(value, Tensor | Elementwise):
        make_same_shape(b, target.extents, value.extents, (subject(target, ""), subject(value, "the value")))
    elif operator.kind is None:
        operand = operand_for(b, target, operator, value)
        if target.extents:
            nests.fill(b, target, operand)
        else:
            tensors.write(b, target, [], operand)
        return
    elif not target.extents and operator.combiner is not None:
        tensors.write(b, target, [], operand_for(b, target, operator, value), operator.combiner)
        return
    _over_elements(b, target.extents, value)[0].assign(target, operator)


def in_new_tensor(b: Emitter, value: Value, name: str, dtype: DType | None = None) -> Tensor:
    """A copy of the value, in `dtype` or its own type."""
    comprehension, element = _over_elements(b, extents_of(value), value)
    target = tensors.declare(b, name, extents_of(value), dtype or element.dtype)
    comprehension.assign(target, ASSIGN)
    return replace(target, is_temporary=True)


def cumsum(b: Emitter, value: Value) -> Tensor:
    if not extents_of(value):
        raise b.error("`cumsum` takes a tensor of rank 1 or more, but this is a scalar")
    source = value if isinstance(value, Tensor) else in_new_tensor(b, value, "terms")
    *leading, last = source.extents
    dtype = widened(source.dtype)
    sums = tensors.declare(b, "cumsum", source.extents, dtype)
    *names, last_name = nests.index_names(len(source.extents))
    with control.par(b, leading, names) as row:
        running = tensors.declare(b, "running", [], dtype)
        tensors.initialise(b, running)
        with control.seq(b, Poly(0), last, last_name) as at:
            tensors.write(b, running, [], arithmetic.convert(b, tensors.read(b, source, [*row, at]), dtype), Kind.ADD)
            tensors.write(b, sums, [*row, at], tensors.read(b, running))
    return replace(sums, is_temporary=True)
