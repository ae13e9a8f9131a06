"""Spell out the types that are only for storage, so that the scheduler sees bytes and arithmetic.

    x = w[n, k]           =>    bytes = alias(w, N, K / 2);  x = bitcast(u4(bytes[n, k / 2] >> k % 2 * 4))

A tensor of four bits that the function writes gets a temporary, which is packed at the end, because neighbours that
share a byte may be written by different threads. `f8e8m0` has no zero, which the later passes take every conversion to
keep, so its conversions become arithmetic on its bits.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import reduce

from mlir import ir
from mlir.dialects import func

from texpr_mlir.analysis.accesses import accesses_to
from texpr_mlir.analysis.placement import whole_axes
from texpr_mlir.base.dtypes import DType
from texpr_mlir.dialect import build, indices
from texpr_mlir.dialect.buffers import extents_of, windows_over
from texpr_mlir.dialect.build import cast, elemwise
from texpr_mlir.dialect.ops import AliasOp, AlignedOp, Edge, ElemwiseOp, Kind, ShapeOp, Subscript, ViewOp
from texpr_mlir.dialect.signature import Argument, Role, arguments_of
from texpr_mlir.dialect.traverse import erase_unused, first_statement, nested, replace
from texpr_mlir.dialect.types import Index, dtype_of, is_buffer, scalar_type
from texpr_mlir.transforms.edits.rewriting import before

_GUARDED = (Edge.PAD, Edge.CHECK)


def unpack_storage(function: func.FuncOp) -> None:
    for op in nested(function, ElemwiseOp):
        if op.kind is Kind.CAST and DType.F8E8M0 in (dtype_of(op.result.type), dtype_of(op.operands[0].type)):
            with before(op):
                replace(op, _converted(op.operands[0], op.result.type))
    for argument, tensor in arguments_of(function):
        if is_buffer(tensor) and dtype_of(tensor.type).is_packed and _own_uses(tensor):
            _unpack(function, argument, tensor)
            erase_unused(function)


def _number(number: float, dtype: DType = DType.I32) -> ir.Value:
    return build.constant(number, scalar_type(dtype))


def _bits_as(value: ir.Value, type_: ir.Type) -> ir.Value:
    return value if value.type == type_ else elemwise(Kind.BITCAST, value, result=type_)


def _bits_of(value: ir.Value) -> ir.Value:
    unsigned = scalar_type(DType(f"u{dtype_of(value.type).bits}"))
    return cast(_bits_as(value, unsigned), scalar_type(DType.I32))


def _converted(value: ir.Value, type_: ir.Type) -> ir.Value:
    source = dtype_of(value.type)
    if source is DType.F8E8M0:
        bits, half = _bits_of(value), _number(2**22)  # That bit makes 2^-127 of 0, and NaN of infinity.
        following = elemwise(Kind.ADD, bits, _number(1))
        is_special = elemwise(Kind.EQ, elemwise(Kind.AND, following, _number(254)), _number(0))
        word = elemwise(Kind.OR, elemwise(Kind.SHL, bits, _number(23)), build.select(is_special, half, _number(0)))
        value = _bits_as(word, scalar_type(DType.F32))
    if dtype_of(type_) is not DType.F8E8M0:
        return cast(value, type_)
    is_wide = source is DType.F64 or (source.bits >= 32 and not source.is_float)
    wide, whole, mantissa, bias = (DType.F64, DType.I64, 52, 1023) if is_wide else (DType.F32, DType.I32, 23, 127)
    value = elemwise(Kind.MIN, cast(value, scalar_type(wide)), _number(2.0**127, wide))
    rounded = elemwise(Kind.ADD, _bits_as(value, scalar_type(whole)), _number(2 ** (mantissa - 1), whole))
    bits = elemwise(Kind.SUB, elemwise(Kind.SHR, rounded, _number(mantissa, whole)), _number(bias - 127, whole))
    bits = build.select(elemwise(Kind.LT, value, _number(1.5 * 2.0**-127, wide)), _number(0, whole), bits)
    bits = build.select(elemwise(Kind.ISNAN, value), _number(255, whole), bits)
    return _bits_as(cast(bits, scalar_type(DType.U8)), type_)


def _own_uses(tensor: ir.Value) -> list[ir.OpOperand]:
    return [use for use in tensor.uses if not isinstance(use.owner.opview, ShapeOp | AliasOp | AlignedOp)]


def _unpack(function: func.FuncOp, argument: Argument, tensor: ir.Value) -> None:
    extents, type_, accesses = extents_of(tensor), tensor.type.element_type, accesses_to(tensor)
    firsts = [first_statement(function), *(use.owner.opview for use in _own_uses(tensor))]
    top = next(op for op in function.entry_block if op in firsts)
    with before(top):
        halved = [*extents[:-1], indices.div(extents[-1], 2)]
        packed = build.alias(tensor, halved)
    if all(isinstance(access.op, ViewOp) and _is_direct(access.op) for access in accesses):
        for read in (access.op for access in accesses):
            with before(read):
                replace(read, _read(packed, read))
        return
    with before(top):
        unpacked = build.let(extents, type_, f"{argument.name}_unpacked")
        for use in _own_uses(tensor):
            use.owner.operands[use.operand_number] = unpacked
        if argument.role is not Role.OUT:
            with _each(extents) as (*row, column):
                byte = build.read(packed, [*row, indices.div(column, 2)])
                build.bind(unpacked, [*row, column], _nibble(byte, column, type_))
    if argument.role is not Role.IN:
        with before(list(function.entry_block)[-1]), tensor.location, _each(halved) as (*row, pair):
            low, high = (_bits_of(build.read(unpacked, [*row, indices.add(indices.mul(pair, 2), n)])) for n in (0, 1))
            both = elemwise(Kind.OR, low, elemwise(Kind.SHL, high, _number(4)))
            build.bind(packed, [*row, pair], cast(both, packed.type.element_type))


@contextmanager
def _each(extents: Sequence[Index]) -> Iterator[list[ir.Value]]:
    with ir.InsertionPoint((loop := build.par(extents, ["i"] * len(extents))).body):
        yield loop.indices


def _nibble(byte: ir.Value, column: Index, type_: ir.Type) -> ir.Value:
    i32 = scalar_type(DType.I32)
    shift = cast(build.index(indices.mul(indices.rem(column, 2), 4)), i32)
    return _bits_as(cast(elemwise(Kind.SHR, cast(byte, i32), shift), scalar_type(DType.U4)), type_)


def _levels(read: ViewOp) -> list[ViewOp]:
    """The views from the tensor to the element."""
    return [*reversed(windows_over(read.base)), read]


def _along_rows(read: ViewOp) -> list[ViewOp]:
    """Those of the levels whose last subscript is along the tensor's last dimension."""
    levels = _levels(read)
    return levels[: 1 + next(n for n, view in enumerate(levels) if view.subscripts[-1].extent is None)]


def _is_direct(read: ViewOp) -> bool:
    """Whether nothing but the tensor's own edge guards the column."""
    guarded = [view for view in _along_rows(read) if view.subscripts[-1].edge in _GUARDED]
    return all(whole_axes(view.base)[-1] is not None for view in guarded)


def _read(packed: ir.Value, read: ViewOp) -> ir.Value:
    """Windows keep whole rows of bytes, and the column comes last."""

    def pad_of(view: ViewOp) -> ir.Value | None:
        both = view.pad and elemwise(Kind.MUL, _bits_of(view.pad), _number(17))
        return both and cast(both, packed.type.element_type)

    along, buffer, row = _along_rows(read), packed, Subscript(0, extents_of(packed)[-1])
    column = reduce(indices.add, (view.subscripts[-1].start for view in along))
    guard = next((view for view in reversed(along) if view.subscripts[-1].edge in _GUARDED), None)
    last = Subscript(indices.div(column, 2), None, guard.subscripts[-1].edge if guard else Edge.INSIDE)
    for view in _levels(read):
        others = view.subscripts[:-1] if view in along else view.subscripts
        if view == read and guard in (None, read):
            return _nibble(build.read(buffer, [*others, last], pad_of(read)), column, read.result.type)
        buffer = build.window(buffer, [*others, row], pad_of(view))
    return _nibble(build.read(buffer, [last], guard and pad_of(guard)), column, read.result.type)
