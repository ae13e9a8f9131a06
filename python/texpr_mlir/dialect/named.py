"""Typed access to the named ops, and one builder for them all."""

from collections.abc import Sequence
from dataclasses import dataclass

from mlir import ir

from texpr_mlir.base.dtypes import DType
from texpr_mlir.dialect import build
from texpr_mlir.dialect.named_terms import Element, Number, Term, body_of, combiner_of, converted, emit
from texpr_mlir.dialect.ops import Kind
from texpr_mlir.dialect.specs import SPECS, Spec
from texpr_mlir.dialect.traverse import nested
from texpr_mlir.dialect.types import DYNAMIC, dtype_of, is_buffer, scalar_type


def is_tensor(value: ir.Value) -> bool:
    return isinstance(value.type, ir.RankedTensorType | ir.UnrankedTensorType)


def shape_of(value: ir.Value) -> list[int]:
    """Of a tensor or a buffer. A scalar has rank 0."""
    return list(value.type.shape) if is_tensor(value) or is_buffer(value) else []


def element_dtype(value: ir.Value) -> DType:
    return dtype_of(value.type.element_type if is_tensor(value) else value.type)


def spec_of(op: ir.OpView) -> Spec | None:
    dialect, _, name = op.operation.name.partition(".")
    return SPECS.get(name) if dialect == "texpr" else None


@dataclass(frozen=True, eq=False)
class Named:
    op: ir.OpView
    spec: Spec  # With no `...`.
    inputs: tuple[ir.Value, ...]
    output: ir.Value | None  # What stands in `outs`.

    @staticmethod
    def of(op: ir.OpView | None) -> "Named | None":
        if op is None or (spec := spec_of(op)) is None:
            return None
        operands, count = tuple(op.operands), len(spec.inputs)
        target = op.results[0] if len(op.results) else operands[-1]
        leading = spec.leading_rank([len(shape_of(value)) for value in operands], len(shape_of(target)))
        return Named(op, spec.expanded(leading), operands[:count], operands[count] if operands[count:] else None)

    @property
    def target(self) -> ir.Value:
        """What holds the outcome: the result, or the buffer that is written."""
        return self.op.results[0] if len(self.op.results) else self.output

    @property
    def accumulates(self) -> bool:
        return "accumulate" in self.op.attributes or not self.spec.resets

    @property
    def term(self) -> Term:
        return term_for(self.spec, [element_dtype(value) for value in self.inputs], element_dtype(self.target))

    def build_identity(self) -> ir.Value:
        """What a reduction starts from. If it is empty it must give the identity of the output's type."""
        combiner, working = combiner_of(self.spec), self.term.dtype
        assert combiner is not None
        dtype = working if self.accumulates else element_dtype(self.target)
        if dtype.is_float != working.is_float and combiner in (Kind.MIN, Kind.MAX):
            dtype = working  # An infinity saturates to the integer's own identity.
        number = build.identity(combiner, dtype)
        return emit(converted(Number(number, working if working.is_float else dtype), working), (), build.index)


def named_in(op: ir.OpView) -> list[Named]:
    return [named for inner in nested(op) if (named := Named.of(inner))]


def term_for(spec: Spec, inputs: Sequence[DType], output: DType | None) -> Term:
    return body_of(spec, [Element(n, inputs[read.operand]) for n, read in enumerate(spec.reads)], output)


def build_named(
    spec: Spec,
    inputs: Sequence[ir.Value],
    output: ir.Value | None = None,
    *,
    result: ir.Type | None = None,
    accumulate: bool = False,
) -> ir.OpView:
    """With neither an output nor a result's type, that is inferred. The verifier checks what does not affect it."""
    if output is not None:
        results = [output.type] if is_tensor(output) else []
    else:
        results = [_inferred_type(spec, inputs) if result is None else result]
    attributes = {"operandSegmentSizes": ir.DenseI32ArrayAttr.get([len(inputs), int(output is not None)])}
    if accumulate:
        attributes["accumulate"] = ir.UnitAttr.get()
    operands = [*inputs] if output is None else [*inputs, output]
    return ir.Operation.create(f"texpr.{spec.name}", results, operands, attributes).opview


def _inferred_type(spec: Spec, inputs: Sequence[ir.Value]) -> ir.Type:
    def apply(name: str, a: int, b: int) -> int:
        if DYNAMIC in (a, b):
            return DYNAMIC
        return {"sub": a - b, "mul": a * b, "cdiv": -(-a // (b or 1)), "min": min(a, b), "max": max(a, b)}[name]

    if spec.needs_output or len(inputs) != len(spec.inputs):
        raise ValueError(f"cannot infer the result of `texpr.{spec.name}` from {len(inputs)} inputs")
    shapes = [shape_of(value) for value in inputs]
    spec = spec.expanded(max(spec.leading_rank([len(shape) for shape in shapes], None), 0))
    if any(len(read.subscripts) != len(shapes[read.operand]) for read in spec.reads):
        raise ValueError(f"the ranks of the inputs do not fit `{spec.text}`")
    extents = spec.infer_extents(shapes, None, apply, lambda *_: None)
    dtype = term_for(spec, [element_dtype(value) for value in inputs], None).dtype
    return ir.RankedTensorType.get(extents[: spec.kept], scalar_type(dtype))
