"""Turn each `linalg.generic` that some spec describes into that named op, whatever the order of its loops and operands.

    linalg.fill     c = 0
    linalg.generic  (k, j, i): c(i, j) = b(k, j) * a(i, k) + c(i, j)    =>    texpr.matmul ins(%a, %b) outs(%c)

Its body may be in `arith` and `math` or in `texpr.elemwise`. With no fill before it, a reduction gets `accumulate`.
"""

from mlir import ir
from mlir.dialects import func, linalg

from texpr_mlir.dialect import build, ops
from texpr_mlir.dialect.named import Named, element_dtype, is_tensor, shape_of
from texpr_mlir.dialect.named_terms import Applied, Element, Number, Position, Term, converted, unconverted
from texpr_mlir.dialect.native import clone
from texpr_mlir.dialect.ops import Kind, defining_op, literal_of
from texpr_mlir.dialect.specs import Affine
from texpr_mlir.dialect.traverse import is_defined_in, nested
from texpr_mlir.dialect.types import DYNAMIC, dtype_of
from texpr_mlir.transforms.edits.rewriting import before
from texpr_mlir.transforms.ingest.combinations import combination_of
from texpr_mlir.transforms.ingest.convert_scalars import convert_scalars
from texpr_mlir.transforms.ingest.maps import as_affine, maps_of
from texpr_mlir.transforms.ingest.types import is_supported
from texpr_mlir.transforms.named.forms import Access, Form, Match, match
from texpr_mlir.transforms.named.memory import erase_dead, is_left_alone, last_user, reads_what_it_writes
from texpr_mlir.transforms.named.patterns import apply_once
from texpr_mlir.transforms.named.permutations import write_through_permutation

_MAX_NODES = 256  # Of a body as a tree. No spec is near it, and a body that reuses values can grow exponentially.


class _Declined(Exception):
    """No spec could describe the op."""


def generic_to_named(function: func.FuncOp) -> None:
    for op in nested(function, linalg.GenericOp):
        types = [value.type for inner in nested(op) for value in (*inner.operands, *inner.results)]
        if len(op.outputs) != 1 or not all(map(is_supported, types)):
            continue
        with before(op):
            trial = clone(op, {})  # Its body can be converted, and the op still be left as it was.
            convert_scalars(trial)
            replacement = _raise(trial)
        trial.erase()
        if replacement is not None:
            for old, new in zip(op.results, replacement.results, strict=True):
                old.replace_all_uses_with(new)
            op.erase()
    erase_dead(function)
    # A reduction in a wider type, and the conversion of its result, are one named op.
    if apply_once(function, [write_through_permutation]):
        erase_dead(function)


def _raise(op: linalg.GenericOp) -> ir.OpView | None:
    output = op.outputs[0]
    for constants_are_inputs in (False, True):
        try:
            form = _Reader(op, constants_are_inputs).form()
        except _Declined:
            return None
        fill = None if form.combiner is None else _identity_fill(op, form)
        accumulates = form.combiner is not None and fill is None
        if (found := match(form, accumulates=accumulates)) is None:
            continue
        inputs = tuple(clone(v.owner, {}).result if is_defined_in(v, op) else _original(v, op) for v in found.inputs)
        if fill is not None and is_tensor(output) and is_tensor(fill.operands[len(fill.operands) - 1]):
            output = fill.operands[len(fill.operands) - 1]
        built = Match(found.spec, inputs).into(output, accumulate=accumulates)
        if (named := Named.of(built)) is None or reads_what_it_writes(named):
            built.erase()  # A named op reads the values from before it, and a generic does not.
            return None
        if fill is not None and not is_tensor(output):
            fill.erase()
        return built
    return None


def _original(value: ir.Value, reader: ir.OpView) -> ir.Value:
    """A named op takes tensors and buffers together, so it needs no conversion of one to the other."""
    op = defining_op(value)
    name = None if op is None else op.operation.name
    if op is not None and name == "bufferization.to_buffer" and "read_only" in op.attributes:
        return op.operands[0]
    if op is not None and name == "bufferization.to_tensor" and op.operation.block == reader.operation.block:
        return op.operands[0] if is_left_alone(op.operands[0], op, reader) else value
    return value


def _identity_fill(op: linalg.GenericOp, form: Form) -> ir.OpView | None:
    """The op that has just set all of the output to the identity of the reduction."""
    assert form.combiner is not None
    output = op.outputs[0]
    if is_tensor(output):
        fill = defining_op(output)
    else:
        fill = last_user(output, op, lambda _: True)
        if fill is None or not is_left_alone(output, fill, op, unread=True):
            return None
    value, target = None, None
    if isinstance(fill, ops.BindOp) and fill.combiner is None and not fill.subscripts:
        value, target = fill.value, fill.base
    elif isinstance(fill, linalg.FillOp):
        value, target = fill.operands[0], fill.results[0] if is_tensor(output) else fill.operands[1]
    elif (named := Named.of(fill)) and isinstance(unconverted(named.term), Element) and not named.spec.combiner:
        value, target = named.inputs[0], named.target
    if value is None or target != output or not is_supported(value.type) or is_tensor(value):
        return None
    return fill if _number(value) == build.identity(form.combiner, form.dtype) else None


def _number(value: ir.Value) -> int | float | None:
    """The constant that `value` is. One of an unsigned type is a cast."""
    op = defining_op(value)
    if isinstance(op, ops.ElemwiseOp) and op.kind is Kind.CAST and isinstance(inner := _number(op.operands[0]), int):
        number = converted(Number(inner, dtype_of(op.operands[0].type)), dtype_of(value.type))
        return number.value if isinstance(number, Number) else None
    return literal_of(value)


class _Reader:
    def __init__(self, op: linalg.GenericOp, constants_are_inputs: bool):
        self._op, self._constants_are_inputs = op, constants_are_inputs
        self._body = op.regions[0].blocks[0]
        self._maps = [[as_affine(result, map_.n_dims) for result in map_.results] for map_ in maps_of(op)]
        self._reads: list[Access] = []
        self._nodes = 0

    def form(self) -> Form:
        op, rank = self._op, len(self._op.iterator_types)
        kept = self._access(len(op.inputs)).indices
        if kept is None:
            raise _Declined
        yielded = self._body.operations[len(self._body.operations) - 1].operands[0]
        combination = combination_of(self._body.arguments[len(op.inputs)], yielded)
        if combination is None and len(kept) < rank:
            raise _Declined
        term = self._term(yielded if combination is None else combination.term)
        ranges: list[int | None] = [None] * rank
        for value, subscripts in zip(op.operands, self._maps, strict=True):
            for subscript, extent in zip(subscripts, shape_of(value), strict=True):
                if subscript is not None and subscript.alone is not None and extent != DYNAMIC:
                    ranges[subscript.alone] = extent
        combiner = None if combination is None else combination.kind
        form = Form(len(kept), tuple(ranges), tuple(self._reads), term, combiner, element_dtype(op.outputs[0]))
        return form.reordered([*kept, *(index for index in range(rank) if index not in kept)])

    def _access(self, position: int) -> Access:
        subscripts = [subscript for subscript in self._maps[position] if isinstance(subscript, Affine)]
        if len(subscripts) < len(self._maps[position]):
            raise _Declined
        return Access(self._op.operands[position], tuple(subscripts))

    def _element(self, access: Access) -> Term:
        if access not in self._reads:
            self._reads.append(access)
        return Element(self._reads.index(access), element_dtype(access.value))

    def _term(self, value: ir.Value) -> Term:
        self._nodes += 1
        op = defining_op(value)
        if self._nodes > _MAX_NODES or value == self._body.arguments[len(self._op.inputs)]:
            raise _Declined
        if op is None and value.owner == self._body:
            return self._element(self._access(ir.BlockArgument(value).arg_number))
        if (number := _number(value)) is not None and not self._constants_are_inputs:
            return Number(number, dtype_of(value.type))
        if literal_of(value) is not None or not is_defined_in(value, self._op):
            return self._element(Access(value, ()))
        if isinstance(op, linalg.IndexOp):
            return Position(op.dim.value)
        if not isinstance(op, ops.ElemwiseOp):
            raise _Declined
        operands = tuple(self._term(operand) for operand in op.operands)
        if op.kind is Kind.CAST:
            return converted(operands[0], dtype_of(value.type))
        return Applied(op.kind, operands, dtype_of(value.type))
