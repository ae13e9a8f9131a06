"""Patterns that fold a copy or a transposition into the op on either side of it, where a spec says the outcome.

%t = texpr.transpose ins(%a)
%c = texpr.matmul ins(%t, %b)     =>    %c = texpr.matmul_tn ins(%a, %b)
"""

from dataclasses import replace

from mlir import ir

from texpr_mlir.analysis.expressions import same
from texpr_mlir.dialect import build
from texpr_mlir.dialect.buffers import extents_of
from texpr_mlir.dialect.named import Named, element_dtype, is_tensor
from texpr_mlir.dialect.named_terms import Element, converted, unconverted
from texpr_mlir.dialect.ops import BindOp, Edge, ElemwiseOp, Kind, ParOp, ViewOp
from texpr_mlir.dialect.specs import Affine, Spec
from texpr_mlir.transforms.named.extents import empty_tensor, has_known_extents, in_shape_of, measure
from texpr_mlir.transforms.named.forms import Access, Form, match, takes_extents_from_output
from texpr_mlir.transforms.named.memory import is_read_once, producer_of


def _permutation(named: Named | None) -> list[int] | None:
    """For each dimension of the input, that of the output, if the op only moves and converts elements."""
    if named is None or not _is_unary(named.spec):
        return None
    form = Form.of(named)
    order = form.reads[0].indices
    return (
        order if order is not None and len(order) == form.kept and isinstance(unconverted(form.term), Element) else None
    )


def _is_unary(spec: Spec) -> bool:
    return spec.combiner is None and len(spec.reads) == 1


def read_through_permutation(op: ir.OpView) -> ir.OpView | None:
    if (named := Named.of(op)) is None:
        return None
    form = Form.of(named)
    for position, access in enumerate(form.reads):
        producer = producer_of(access.value, op, _is_unary) if access.subscripts else None
        order = _permutation(producer)
        if producer is None or order is None or element_dtype(producer.inputs[0]) is not element_dtype(access.value):
            continue
        reads = list(form.reads)
        reads[position] = Access(producer.inputs[0], tuple(access.subscripts[axis] for axis in order))
        if found := match(replace(form, reads=tuple(reads)), accumulates=named.accumulates):
            return found.instead_of(named)
    return None


def write_through_permutation(op: ir.OpView) -> ir.OpView | None:
    named = Named.of(op)
    order = _permutation(named)
    if named is None or order is None or not is_read_once(named.inputs[0]):
        return None
    if (producer := producer_of(named.inputs[0], op)) is None:
        return None
    form, dtype = Form.of(producer), element_dtype(named.target)
    if form.combiner is None:
        form = replace(form, term=converted(form.term, dtype))
    elif dtype is not form.dtype and not (form.dtype is form.term.dtype and _share_identity(form, named)):
        return None  # The rounding between the two was asked for.
    kept = [order.index(axis) for axis in range(form.kept)]
    found = match(replace(form, dtype=dtype).reordered([*kept, *range(form.kept, form.rank)]))
    if found is None:
        return None
    if named.output is None and producer.output is not None and takes_extents_from_output(producer.spec):
        extents = measure(producer.output)
        shape = in_shape_of(named.target.type, [extents[axis] for axis in kept])
        return found.into(empty_tensor(shape, named.target.type.element_type), accumulate=False)
    if named.output is None and found.spec.needs_output and not named.target.type.has_static_shape:
        return None
    return found.instead_of(named)


def _share_identity(form: Form, named: Named) -> bool:
    assert form.combiner is not None
    return build.identity(form.combiner, form.dtype) == build.identity(form.combiner, element_dtype(named.target))


def raise_copy(op: ir.OpView) -> ir.OpView | None:
    """The loop by which an assignment copies what a named op gave. As a named op itself, it can be folded."""
    if not isinstance(op, ParOp) or op.scope is not None or len(op.body.operations) not in (2, 3):
        return None
    read, *casts, write = op.body
    if not isinstance(read, ViewOp) or not isinstance(write, BindOp) or write.combiner is not None or write.atomic:
        return None
    if not all(isinstance(cast, ElemwiseOp) and cast.kind is Kind.CAST for cast in casts) or read.is_window:
        return None
    if [(read, *casts)[-1].result, *(cast.operands[0] for cast in casts)] != [write.value, *[read.result] * len(casts)]:
        return None
    if not all(_is_whole(access, op) for access in (read, write)) or producer_of(read.base, op) is None:
        return None
    rank, dtype = len(op.extents), element_dtype(write.base)
    source = Access(read.base, tuple(Affine.of_index(index, rank) for index in range(rank)))
    found = match(
        Form(rank, (None,) * rank, (source,), converted(Element(0, element_dtype(read.base)), dtype), None, dtype)
    )
    return found.into(write.base, accumulate=False) if found else None


def _is_whole(access: ViewOp | BindOp, loop: ParOp) -> bool:
    """Whether the loop's iterations take each element of the buffer in turn."""
    if len(access.subscripts) != len(loop.indices) or not has_known_extents(access.base):
        return False
    dimensions = zip(access.subscripts, loop.indices, extents_of(access.base), loop.extents, strict=True)
    return all(s.edge is Edge.INSIDE and same(s.start, i) and same(own, other) for s, i, own, other in dimensions)


def drop_copy(op: ir.OpView) -> ir.Value | None:
    """A tensor is a value, so its copy is itself."""
    named = Named.of(op)
    if named is None or not is_tensor(named.target) or _permutation(named) != list(range(named.spec.kept)):
        return None
    return named.inputs[0] if named.inputs[0].type == named.target.type else None
