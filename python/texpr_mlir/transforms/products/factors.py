"""Edits to the factors of a contraction that keep its sum."""

from mlir import ir
from mlir.dialects import scf

from texpr_mlir.analysis.contractions import Contraction, Factor, contractions_in, ops_behind, reads_behind
from texpr_mlir.analysis.expressions import Dimension, poly_of
from texpr_mlir.analysis.placement import can_fault, gives_zeros
from texpr_mlir.analysis.poly import Poly
from texpr_mlir.base.dtypes import DType
from texpr_mlir.dialect import build, indices
from texpr_mlir.dialect.buffers import extents_of
from texpr_mlir.dialect.ops import Edge, ElemwiseOp, KernelOp, Kind, ViewOp, defining_op, source_of
from texpr_mlir.dialect.structured import Structured, guarded_read
from texpr_mlir.dialect.traverse import clone_all, nested
from texpr_mlir.dialect.types import dtype_of
from texpr_mlir.transforms.edits.bodies import index_of
from texpr_mlir.transforms.edits.rewriting import before
from texpr_mlir.transforms.products.padding import PADDED_ATTRIBUTE

_EXACT_IN_16_BITS = (DType.BOOL, DType.I8, DType.U8, DType.F8E4M3, DType.F8E5M2)


def _replace_factor(product: Contraction, factor: Factor, value: ir.Value) -> None:
    """`value` must stand before the multiplication."""
    multiplication = _multiplication(product)
    for position, operand in enumerate(multiplication.operands):
        source = defining_op(operand)
        is_widened = isinstance(source, ElemwiseOp) and source.kind is Kind.CAST and source.operands[0] == factor.value
        if operand == factor.value or is_widened:
            multiplication.operands[position] = build.cast(value, operand.type)


def _multiplication(product: Contraction) -> ElemwiseOp:
    assert product.statement.combination is not None
    return source_of(product.statement.combination[1], ElemwiseOp)


def widen_factors(kernel: KernelOp) -> None:
    """Beside a factor of `f16` or `bf16`, give that type to one whose every value it holds."""
    for product in (product for product in contractions_in(kernel) if product.is_sum_of_products):
        for narrow, other in ((product.left, product.right), (product.right, product.left)):
            is_float_sum = dtype_of(product.statement.output.type) is DType.F32
            if narrow.dtype in _EXACT_IN_16_BITS and other.dtype in (DType.F16, DType.BF16) and is_float_sum:
                with before(_multiplication(product)):
                    _replace_factor(product, narrow, build.cast(narrow.value, other.value.type))


def mask_factors(product: Contraction, depth: int, ragged: set[int]) -> None:
    """Make each computed factor 0 beyond the end of the depth, as a plain one is, and harmless beyond other edges.

    `ragged` has the dimensions whose last tile may be partial.
    """
    extents = product.statement.extents
    for factor in (product.left, product.right):
        faults = can_fault(*reads_behind(product.statement, factor.value))
        masked = sorted(ragged & factor.dimensions & (ragged if faults else {depth}))
        if factor.position is not None or not masked or (not faults and _ends_in_zeros(product, factor, depth)):
            continue
        with before(_multiplication(product)):
            inside = indices.all_of(build.elemwise(Kind.LT, index_of(d), extents[d]) for d in masked)
            value = _under(inside, product.statement, factor.value) if faults else factor.value
            if isinstance(op := defining_op(value), ElemwiseOp) and op.kind is Kind.CAST:  # Two round in one step.
                value = op.operands[0]
            masked_value = build.elemwise(Kind.SELECT, inside, value, build.constant(0, value.type))
            _replace_factor(product, factor, build.cast(masked_value, factor.value.type))


def _ends_in_zeros(product: Contraction, factor: Factor, depth: int) -> bool:
    if factor.read is None or not gives_zeros(factor.read):
        return False
    if PADDED_ATTRIBUTE in factor.read.attributes:  # Only patches that take all the channels are.
        return True
    whole = Poly.atom(Dimension(depth)), poly_of(product.statement.extents[depth])
    axes = zip(factor.read.subscripts, extents_of(factor.read.base), strict=True)
    return whole in [(poly_of(subscript.start), poly_of(extent)) for subscript, extent in axes]


def _under(condition: ir.Value, statement: Structured, value: ir.Value) -> ir.Value:
    """The value again, with each read that can fault made only under the condition."""
    known: dict[ir.Value, ir.Value] = {}
    for op in ops_behind(statement, [value]):
        [read] = nested(op, ViewOp) or [None]
        if read is not None and can_fault(read):
            own = [known.get(op.operands[0], op.operands[0])] if isinstance(op, scf.IfOp) else []
            known[op.results[0]] = guarded_read(indices.all_of([condition, *own]), read, known)
        else:
            clone_all([op], known)
    return known[value]


def pad_gathers(statement: Structured) -> None:
    """A partial tile makes its reads at points beyond the domain too, where nothing has been proved of them."""
    for read in statement.gathers:
        edges = [Edge.PAD if subscript.edge is not Edge.CHECK else subscript.edge for subscript in read.subscripts]
        read.attributes["edge_ids"] = ir.DenseI32ArrayAttr.get(list(map(int, edges)))
