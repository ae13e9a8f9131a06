"""Turn each named op into `linalg.generic`: one, or for a reduction also its fill and its final conversion.

                                             linalg.generic  t(i, j) = 0
    texpr.matmul ins(%a, %b) outs(%c)   =>   linalg.generic  t(i, j) += f32(a(i, k)) * f32(b(k, j))
                                             linalg.generic  c(i, j) = bf16(t(i, j))

`linalg` takes tensors or buffers but not both, so the inputs are made what the output is. It also needs an operand
for each extent, so a range that the spec fixes comes as an input that is never read.
"""

from collections.abc import Callable, Sequence
from functools import reduce

from mlir import ir
from mlir.dialects import func, linalg

from texpr_mlir.dialect import build
from texpr_mlir.dialect.named import Named, element_dtype, is_tensor
from texpr_mlir.dialect.named_terms import combiner_of, emit, unconverted
from texpr_mlir.dialect.ops import Kind
from texpr_mlir.dialect.specs import Affine
from texpr_mlir.dialect.traverse import erase_unused
from texpr_mlir.dialect.types import Index, is_buffer, scalar_type
from texpr_mlir.transforms.named.extents import empty_tensor, in_shape_of, loop_extents, measure
from texpr_mlir.transforms.named.memory import reads_what_it_writes
from texpr_mlir.transforms.named.patterns import apply_once

_Read = tuple[ir.Value, Sequence[Affine]]


def named_to_generic(function: func.FuncOp) -> None:
    apply_once(function, [_as_generic])
    erase_unused(function)


def _as_generic(op: ir.OpView) -> list[ir.Value] | None:
    if (named := Named.of(op)) is None:
        return None
    spec, term, combiner = named.spec, named.term, combiner_of(named.spec)
    rank, on_tensors, element = len(spec.indices), is_tensor(named.target), named.target.type.element_type
    output = named.output
    if output is None:
        extents = loop_extents(named, [*map(measure, named.inputs)], None)
        output = empty_tensor(in_shape_of(named.target.type, extents[: spec.kept]), element)

    reads: list[_Read] = [(_as_kind(named.inputs[r.operand], on_tensors), r.subscripts) for r in spec.reads]
    if fixed := {index: extent for index, extent in enumerate(spec.ranges) if extent is not None}:
        window = _new(list(fixed.values()), ir.IntegerType.get_signless(8), on_tensors)
        reads.append((window, [Affine.of_index(index, rank) for index in fixed]))

    def combined(value: ir.Value, old: ir.Value) -> ir.Value:
        return value if combiner is None else build.elemwise(combiner, build.cast(old, value.type), value)

    def step(elements: Sequence[ir.Value]) -> ir.Value:
        return combined(emit(term, elements, lambda index: linalg.IndexOp(index).result), elements[-1])

    def finish(elements: Sequence[ir.Value]) -> ir.Value:
        return combined(*elements) if named.accumulates else elements[0]

    working = scalar_type(term.dtype)
    # Choosing among integers of the output's own type loses nothing at any step.
    dtype = element_dtype(named.target)
    chooses = combiner in (Kind.MIN, Kind.MAX) and not dtype.is_float and unconverted(term).dtype is dtype
    is_staged = (working != element and not chooses) or reads_what_it_writes(named)
    total = _new(measure(output), working, on_tensors) if is_staged else output
    if combiner is not None and (is_staged or not named.accumulates):
        start = named.build_identity()
        total = _generic([], total, spec.kept, lambda _: start)
    total = _generic(reads, total, rank, step)
    whole = [Affine.of_index(index, spec.kept) for index in range(spec.kept)]
    outcome = _generic([(total, whole)], output, spec.kept, finish) if is_staged else total
    return [outcome] if on_tensors else []


def _new(extents: Sequence[Index], element: ir.Type, on_tensors: bool) -> ir.Value:
    return empty_tensor(extents, element) if on_tensors else build.let(extents, element)


def _as_kind(value: ir.Value, on_tensors: bool) -> ir.Value:
    if on_tensors and is_buffer(value):
        type_ = ir.RankedTensorType.get(value.type.shape, value.type.element_type)
        return ir.Operation.create("bufferization.to_tensor", [type_], [value]).result
    if not on_tensors and is_tensor(value):
        type_ = ir.MemRefType.get(value.type.shape, value.type.element_type)
        return ir.Operation.create("bufferization.to_buffer", [type_], [value], {"read_only": ir.UnitAttr.get()}).result
    return value


def _affine_map(subscripts: Sequence[Affine], rank: int) -> ir.AffineMap:
    def expression(subscript: Affine) -> ir.AffineExpr:
        terms = [ir.AffineDimExpr.get(index) * factor for index, factor in enumerate(subscript.factors) if factor]
        return reduce(ir.AffineAddExpr.get, [*terms, ir.AffineConstantExpr.get(subscript.offset)])

    return ir.AffineMap.get(rank, 0, [expression(subscript) for subscript in subscripts])


def _generic(
    reads: Sequence[_Read], output: ir.Value, rank: int, body: Callable[[Sequence[ir.Value]], ir.Value]
) -> ir.Value:
    """The first indices are the output's. Gives what holds the outcome."""
    kept, inputs = output.type.rank, [value for value, _ in reads]
    written = [Affine.of_index(index, rank) for index in range(kept)]
    maps = [_affine_map(subscripts, rank) for subscripts in (*(subscripts for _, subscripts in reads), written)]
    kinds = [linalg.IteratorType.parallel if index < kept else linalg.IteratorType.reduction for index in range(rank)]
    op = linalg.GenericOp([output.type] if is_tensor(output) else [], inputs, [output], maps, kinds)
    types = [v.type.element_type if is_tensor(v) or is_buffer(v) else v.type for v in (*inputs, output)]
    block = op.regions[0].blocks.append(*types)
    with ir.InsertionPoint(block):
        linalg.YieldOp([build.cast(body(list(block.arguments)), types[-1])])
    return op.results[0] if is_tensor(output) else output
