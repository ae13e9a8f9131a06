"""Patterns that fold a copy or a transposition into the op on either side of it, where a spec says the outcome.

%t = texpr.transpose ins(%a)
%c = texpr.matmul ins(%t, %b)     =>    %c = texpr.matmul_tn ins(%a, %b)
"""

from dataclasses import replace

from mlir import ir

from texpr_mlir.dialect import build
from texpr_mlir.dialect.named import Named, element_dtype, is_tensor
from texpr_mlir.dialect.named_terms import Element, converted, unconverted
from texpr_mlir.transforms.named.forms import Access, Form, match
from texpr_mlir.transforms.named.memory import is_read_once, producer_of


def _permutation(named: Named | None) -> list[int] | None:
    """For each dimension of the input, that of the output, if the op only moves and converts elements."""
    if named is None or named.spec.combiner is not None or len(named.spec.reads) != 1:
        return None
    form = Form.of(named)
    order = form.reads[0].indices
    return (
        order if order is not None and len(order) == form.kept and isinstance(unconverted(form.term), Element) else None
    )


def read_through_permutation(op: ir.OpView) -> ir.OpView | None:
    if (named := Named.of(op)) is None:
        return None
    form = Form.of(named)
    for position, access in enumerate(form.reads):
        producer = producer_of(access.value, op) if access.subscripts else None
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
    if named.output is None and (producer.output is not None or producer.spec.needs_output):
        return None  # The producer's extents may come from its output.
    if form.combiner is None:
        form = replace(form, term=converted(form.term, dtype))
    elif dtype is not form.dtype and not (form.dtype is form.term.dtype and _share_identity(form, named)):
        return None  # The rounding between the two was asked for.
    kept = [order.index(axis) for axis in range(form.kept)]
    found = match(replace(form, dtype=dtype).reordered([*kept, *range(form.kept, form.rank)]))
    return found.instead_of(named) if found else None


def _share_identity(form: Form, named: Named) -> bool:
    assert form.combiner is not None
    return build.identity(form.combiner, form.dtype) == build.identity(form.combiner, element_dtype(named.target))


def drop_copy(op: ir.OpView) -> ir.Value | None:
    """A tensor is a value, so its copy is itself."""
    named = Named.of(op)
    if named is None or not is_tensor(named.target) or _permutation(named) != list(range(named.spec.kept)):
        return None
    return named.inputs[0] if named.inputs[0].type == named.target.type else None
