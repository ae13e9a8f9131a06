"""Translate a call to a named op: check its arguments against the spec, and make the op and its output."""

from collections.abc import Sequence
from dataclasses import replace

from mlir import ir

from texpr_mlir.analysis.poly import Poly
from texpr_mlir.base.dtypes import DType
from texpr_mlir.dialect.named import build_named, term_for
from texpr_mlir.dialect.ops import Kind
from texpr_mlir.dialect.specs import Spec
from texpr_mlir.frontend.builder import arithmetic, elementwise, tensors
from texpr_mlir.frontend.builder.elementwise import Value
from texpr_mlir.frontend.builder.emitter import Emitter
from texpr_mlir.frontend.builder.scalars import Constant, Scalar, adapts, operation_type
from texpr_mlir.frontend.builder.shapes import make_equal
from texpr_mlir.frontend.builder.symbols import spell, spell_shape, unclamped
from texpr_mlir.frontend.builder.tensors import Access, Tensor
from texpr_mlir.frontend.syntax import tree
from texpr_mlir.frontend.translate import expressions
from texpr_mlir.frontend.translate.frame import Frame
from texpr_mlir.frontend.wording import counted, error


def call(f: Frame, node: tree.Call, spec: Spec) -> Value:
    """An op whose inputs do not give its output takes one more argument, which the result starts as a copy of."""
    b, count = f.b, len(spec.inputs)
    if f.function is None:
        raise b.error(f"a const cannot call `{spec.name}`", "it can use only operators and built-ins")
    if len(node.arguments) != count + spec.needs_output:
        takes = f"takes {counted(count + spec.needs_output, 'argument')}, but is given {len(node.arguments)}"
        hint = f"the last gives the shape of `{spec.output}`" if spec.needs_output else None
        raise b.error(f"`{spec.name}` {takes}", _meaning(spec), help=hint)
    with f.extent_rules(False):
        values = [expressions.evaluate(f, argument) for argument in node.arguments]
    shapes = [elementwise.extents_of(value) for value in values]
    model = shapes[count] if spec.needs_output else None
    leading = spec.leading_rank([len(shape) for shape in shapes], None if model is None else len(model))
    spec = spec.expanded(max(leading, 0))
    _check_ranks(spec, node, shapes)
    extents = _extents(b, spec, node, shapes)

    inputs = [_in_memory(b, value, name) for value, name in zip(values, spec.inputs, strict=False)]
    inputs = [value if isinstance(value, Tensor) else _settled(b, value, inputs) for value in inputs]
    for name, value, argument in zip(spec.inputs, inputs, node.arguments, strict=False):
        if spec.needs_integers and value.dtype.is_float:
            raise error(argument.place, f"`{spec.name}` works on integers, but `{name}` holds `{value.dtype}`")
    if spec.resets:
        like = values[count] if spec.needs_output else None
        dtype = like.dtype if isinstance(like, Tensor) else term_for(spec, [v.dtype for v in inputs], None).dtype
        output = tensors.declare(b, spec.name, extents[: spec.kept], dtype)
    else:
        output = elementwise.in_new_tensor(b, values[count], spec.name)
    build_named(spec, [_operand(b, value) for value in inputs], output.buffer)
    output.storage.is_used = True
    b.note_memory(changes=True)
    return elementwise.loaded(b, replace(output, is_temporary=True))


def _meaning(spec: Spec) -> str:
    return f"`{spec.name}` computes {spec.text}"


def _check_ranks(spec: Spec, node: tree.Call, shapes: Sequence[Sequence[Poly]]) -> None:
    ranks = {read.operand: len(read.subscripts) for read in spec.reads} | {len(spec.inputs): spec.kept}
    for position, (name, shape) in enumerate(zip((*spec.inputs, spec.output), shapes, strict=False)):
        if len(shape) != ranks[position]:
            found = f"has shape {spell_shape(shape)}" if shape else "is a scalar"
            message = f"`{spec.name}` needs `{name}` of rank {ranks[position]}, but this argument {found}"
            raise error(node.arguments[position].place, message, _meaning(spec))


def _extents(b: Emitter, spec: Spec, node: tree.Call, shapes: Sequence[Sequence[Poly]]) -> list[Poly]:
    places = dict(zip((*spec.inputs, spec.output), (argument.place for argument in node.arguments), strict=False))

    def apply(name: str, left: Poly | int, right: Poly | int) -> Poly:
        return b.algebra.apply(Kind[name.upper()], Poly() + left, Poly() + right)

    def agree(index: str, first: tuple[str, Poly | int], other: tuple[str, Poly | int]) -> None:
        one, two = Poly() + first[1], Poly() + other[1]
        message = (
            f"index `{index}` of `{spec.name}` has extent {spell(unclamped(two))} in `{other[0]}` "
            f"but {spell(unclamped(one))} in `{first[0]}`"
        )
        with b.at(places[other[0]]):
            make_equal(b, one, two, message, _meaning(spec))

    model = shapes[-1] if spec.needs_output else None
    return [Poly() + extent for extent in spec.infer_extents(shapes, model, apply, agree)]


def _in_memory(b: Emitter, value: Value, name: str) -> Tensor | Scalar:
    is_permuted = isinstance(value, Tensor) and value.axes not in (None, tuple(range(len(value.extents))))
    if is_permuted or isinstance(value, elementwise.Elementwise):
        return elementwise.in_new_tensor(b, value, name)
    if not isinstance(value, Tensor):
        return value
    # A statement around the call must see that it reads the tensor, but gets no ranges from that.
    tensors.note_access(b, Access(value, (None,) * len(value.spans), gives_ranges=False))
    value.storage.is_used = True
    if value.storage.guess is not None and value.storage.guess.typed is None:
        b.inference.revised[value.storage.key] = value.storage.guess
    return tensors.as_window(b, value)


def _settled(b: Emitter, scalar: Scalar, inputs: Sequence[Tensor | Scalar]) -> Scalar:
    """A literal takes the type in which it would be combined with the tensors."""
    dtypes: list[DType] = [value.dtype for value in inputs if isinstance(value, Tensor)]
    if not dtypes or not adapts(scalar):
        return arithmetic.settled(b, scalar)
    return arithmetic.adapt(b, scalar, operation_type([scalar, *(Constant(0, dtype) for dtype in dtypes)]))


def _operand(b: Emitter, value: Tensor | Scalar) -> ir.Value:
    return value.buffer if isinstance(value, Tensor) else arithmetic.emit(b, value)
