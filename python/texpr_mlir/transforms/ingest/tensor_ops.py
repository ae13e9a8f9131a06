"""What each op of upstream's `tensor` dialect gives, in terms of the tensors that it takes."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from mlir import ir
from mlir.dialects import linalg

from texpr_mlir.dialect import build, indices
from texpr_mlir.dialect.ops import Edge, Subscript, join_indices
from texpr_mlir.dialect.places import error_at
from texpr_mlir.dialect.traverse import clone_all, nested, users_of
from texpr_mlir.dialect.types import Index
from texpr_mlir.transforms.ingest.constants import dense_constant, listed
from texpr_mlir.transforms.ingest.values import Tensor, Values, dealt, known, new_buffer, write
from texpr_mlir.transforms.named.extents import in_shape_of

# Gives what stands for each result: a tensor, or a scalar.
Rule = Callable[[Values, ir.OpView], Sequence[Tensor | ir.Value]]


def run_body(
    values: Values, block: ir.Block, arguments: Sequence[Index | None], point: Sequence[Index] = ()
) -> list[ir.Value]:
    """Copy a body to the insertion point, and give what it yields. An unused argument may be None."""
    given = {old: build.index(new) for old, new in zip(block.arguments, arguments, strict=True) if new is not None}
    *body, end = clone_all(list(block), given)
    for op in [inner for outer in body for inner in nested(outer, linalg.IndexOp)]:
        op.result.replace_all_uses_with(build.index(point[op.dim.value]))
    values.lower(body)
    yielded = list(end.operands)
    end.erase()
    return yielded


def _given_extents(values: Values, op: ir.OpView, dynamic: Sequence[ir.Value]) -> list[Index]:
    return values.extents(op, join_indices(op.result.type.shape, dynamic))


def _empty(values: Values, op: ir.OpView) -> list[Tensor]:
    """Its elements may be anything, and zeros are never a read of memory that was not written."""
    return [Tensor.filled(_given_extents(values, op, op.operands), build.constant(0, op.result.type.element_type))]


def _splat(values: Values, op: ir.OpView) -> list[Tensor]:
    return [Tensor.filled(_given_extents(values, op, op.operands[1:]), op.operands[0])]


def _generate(values: Values, op: ir.OpView) -> list[Tensor]:
    return [_generated(values, op, _given_extents(values, op, op.operands))]


def _generated(values: Values, op: ir.OpView, extents: Sequence[Index]) -> Tensor:
    body = op.regions[0].blocks[0]
    return Tensor(extents, op.result.type.element_type, lambda point: run_body(values, body, point)[0]).copied()


def _from_elements(_: Values, op: ir.OpView) -> list[Tensor]:
    type_, items = op.result.type, list(op.operands)
    if len(items) < 2:
        return [Tensor.filled(type_.shape, items[0] if items else build.constant(0, type_.element_type))]
    return [listed(type_.shape, type_.element_type, items.__getitem__)]


def _dim(values: Values, op: ir.OpView) -> list[ir.Value]:
    extents, axis = values[op.operands[0]].extents, known(op.operands[1])
    if not isinstance(axis, int) or not 0 <= axis < len(extents):
        raise error_at(op, f"`{op.operation.name}` is supported only with a constant dimension below {len(extents)}")
    return [build.index(extents[axis])]


def _insert(values: Values, op: ir.OpView) -> list[Tensor]:
    value, whole, *point = op.operands
    copy = values[whole].copied()
    write(copy.stored(), point, value)
    return [copy]


def _indices(op: ir.OpView, name: str) -> list[Index]:
    """A list of which some are operands, and the others stand in an attribute."""
    return [known(index) for index in join_indices(op.attributes[f"static_{name}"], getattr(op, name))]


def _slice_of(values: Values, op: ir.OpView, shape: Sequence[int]) -> tuple[list[Index], Callable[..., list[Index]]]:
    """The extents of a slice whose type has `shape`, and where each of its points lies in the whole."""
    starts, sizes, strides = _indices(op, "offsets"), _indices(op, "sizes"), _indices(op, "strides")
    kept: list[int] = []  # The type may drop dimensions of extent 1.
    for axis, size in enumerate(op.attributes["static_sizes"]):
        if len(kept) < len(shape) and size == shape[len(kept)]:
            kept.append(axis)

    def place(point: Sequence[Index]) -> list[Index]:
        within = dict(zip(kept, point, strict=True))
        return [indices.add(indices.mul(within.get(n, 0), strides[n]), start) for n, start in enumerate(starts)]

    return values.extents(op, [sizes[axis] for axis in kept]), place


def _extract_slice(values: Values, op: ir.OpView) -> list[Tensor]:
    whole = values[op.operands[0]]
    extents, place = _slice_of(values, op, op.result.type.shape)
    return [Tensor(extents, whole.element, lambda point: whole.read(place(point)), uniform=whole.uniform)]


def _insert_slice(values: Values, op: ir.OpView) -> list[Tensor]:
    part, copy = values[op.operands[0]], values[op.operands[1]].copied()
    extents, place = _slice_of(values, op, op.operands[0].type.shape)
    agreed = [values.agree(op, *pair) for pair in zip(extents, part.extents, strict=True)]
    replace(part, extents=agreed).write_to(copy.stored(), place)
    return [copy]


def _shifted(offsets: Sequence[Index]) -> Callable[[Sequence[Index]], list[Index]]:
    return lambda point: [indices.add(index, offset) for index, offset in zip(point, offsets, strict=True)]


def _pad(values: Values, op: ir.OpView) -> list[Tensor]:
    source, body = values[op.operands[0]], op.regions[0].blocks[0]
    low, high = _indices(op, "low"), _indices(op, "high")
    extents = values.extents(
        op, [indices.add(e, indices.add(a, b)) for e, a, b in zip(source.extents, low, high, strict=True)]
    )
    if any(users_of(argument) for argument in body.arguments):
        padded = _generated(values, op, extents)
        source.write_to(padded.stored(), _shifted(low))
        return [padded]
    buffer = source.stored()
    outside = build.cast(run_body(values, body, [0] * len(extents))[0], buffer.type.element_type)
    edges = [
        Edge.INSIDE if indices.is_literal(a, 0) and indices.is_literal(b, 0) else Edge.PAD
        for a, b in zip(low, high, strict=True)
    ]

    def read(point: Sequence[Index]) -> ir.Value:
        items = [Subscript(indices.sub(i, start), None, edge) for i, start, edge in zip(point, low, edges, strict=True)]
        return build.cast(build.read(buffer, items, outside if Edge.PAD in edges else None), source.element)

    return [Tensor(extents, source.element, read)]


def _concat(values: Values, op: ir.OpView) -> list[Tensor]:
    parts, axis = [values[operand] for operand in op.operands], op.attributes["dim"].value
    extents = list(parts[0].extents)
    starts: list[Index] = [0]
    for part in parts[1:]:
        starts.append(extents[axis])
        for n, extent in enumerate(part.extents):
            extents[n] = indices.add(extents[n], extent) if n == axis else values.agree(op, extents[n], extent)
    buffer = new_buffer(extents, parts[0].element)
    for part, start in zip(parts, starts, strict=True):
        part.write_to(buffer, _shifted([start if n == axis else 0 for n in range(len(extents))]))
    return [Tensor.in_buffer(buffer, parts[0].element)]


def _groups(op: ir.OpView) -> list[list[int]]:
    return [[axis.value for axis in group] for group in op.attributes["reassociation"]]


def _expand_shape(values: Values, op: ir.OpView) -> list[Tensor]:
    source, groups = values[op.operands[0]], _groups(op)
    extents = values.extents(op, join_indices(op.attributes["static_output_shape"], op.operands[1:]))
    digits: dict[int, Sequence[Index]] = {}
    for axis, (group, extent) in enumerate(zip(groups, source.extents, strict=True)):
        values.agree(op, indices.product(extents[n] for n in group), extent)
        own = source.digits.get(axis, ())
        digits |= {n: own[part] for n, part in zip(group, dealt(own, [extents[n] for n in group]) or (), strict=False)}

    def read(point: Sequence[Index]) -> ir.Value:
        return source.read([values.joined([point[n] for n in group], [extents[n] for n in group]) for group in groups])

    return [Tensor(extents, source.element, read, uniform=source.uniform, digits=digits)]


def _collapse_shape(values: Values, op: ir.OpView) -> list[Tensor]:
    source, groups = values[op.operands[0]], _groups(op)
    parts = [[source.extents[axis] for axis in group] for group in groups]
    digits = [[n for axis in group for n in source.digits.get(axis) or [source.extents[axis]]] for group in groups]

    def read(point: Sequence[Index]) -> ir.Value:
        within = [index for whole, own in zip(point, parts, strict=True) for index in values.split(whole, own)]
        return source.read(within or [0] * len(source.extents))

    wide = [[n for n in own if not indices.is_literal(n, 1)] for own in digits if source.uniform is None]
    return [
        Tensor(list(map(indices.product, parts)), source.element, read, None, source.uniform, dict(enumerate(wide)))
    ]


def _to_buffer(values: Values, op: ir.OpView) -> list[ir.Value]:
    tensor = values.declared(op, values[op.operands[0]], op.result.type)
    if "read_only" in op.attributes and tensor.buffer is not None and tensor.buffer.type == op.result.type:
        return [tensor.buffer]
    buffer = build.let(in_shape_of(op.result.type, tensor.extents), tensor.element)
    tensor.write_to(buffer)
    return [buffer]


RULES: dict[str, Rule] = {
    "arith.constant": lambda _, op: [dense_constant(op)],
    "linalg.index": lambda _, op: [build.index(0)],  # `run_body` has taken its uses.
    "tensor.empty": _empty,
    "tensor.splat": _splat,
    "tensor.generate": _generate,
    "tensor.from_elements": _from_elements,
    "tensor.dim": _dim,
    "memref.dim": _dim,
    "tensor.rank": lambda values, op: [build.index(len(values[op.operands[0]].extents))],
    "tensor.cast": lambda values, op: [values[op.operands[0]]],
    "tensor.extract": lambda values, op: [values[op.operands[0]].read([known(index) for index in op.operands[1:]])],
    "tensor.insert": _insert,
    "tensor.extract_slice": _extract_slice,
    "tensor.insert_slice": _insert_slice,
    "tensor.pad": _pad,
    "tensor.concat": _concat,
    "tensor.expand_shape": _expand_shape,
    "tensor.collapse_shape": _collapse_shape,
    "bufferization.to_tensor": lambda values, op: [values[op.operands[0]].copied()],  # The buffer may change later.
    "bufferization.to_buffer": _to_buffer,
}
