"""Spell out the types that are only for storage, so that the scheduler sees bytes and arithmetic.

    x = w[n, k]           =>    bytes = alias(w, N, K / 2);  x = bitcast(u4(bytes[n, k / 2] >> k % 2 * 4))

Neighbours that share a byte must not be written by different threads. So a loop along the rows of a `mut` tensor takes
two columns in each iteration, and any other tensor that is written gets a temporary, which is packed at the end.
`f8e8m0` has no zero, which the later passes take every conversion to keep, so its conversions become arithmetic on
its bits.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial, reduce

from mlir import ir
from mlir.dialects import func

from texpr_mlir.analysis.accesses import Access, accesses_in, accesses_to
from texpr_mlir.analysis.expressions import build_poly, leaves
from texpr_mlir.analysis.facts import Facts
from texpr_mlir.analysis.invariance import is_invariant, slice_of
from texpr_mlir.analysis.placement import whole_axes
from texpr_mlir.analysis.poly import Poly
from texpr_mlir.base.dtypes import DType
from texpr_mlir.dialect import build, indices
from texpr_mlir.dialect.buffers import extents_of, windows_over
from texpr_mlir.dialect.build import cast, elemwise
from texpr_mlir.dialect.ops import AliasOp, AlignedOp, BindOp, Edge, ElemwiseOp, Kind, LetOp, ShapeOp, Subscript, ViewOp
from texpr_mlir.dialect.scopes import pars_around
from texpr_mlir.dialect.signature import Argument, Role, arguments_of, as_argument
from texpr_mlir.dialect.traverse import clone_all, erase_unused, first_statement, nested, parent_of, replace, statements
from texpr_mlir.dialect.types import Index, dtype_of, is_buffer, scalar_type
from texpr_mlir.transforms.edits.guards import when
from texpr_mlir.transforms.edits.rewriting import before, hoisted, index_names

_GUARDED = (Edge.PAD, Edge.CHECK)

_Access = ViewOp | BindOp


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
        bits, half = _bits_of(value), _number(2**6)  # That bit makes 2^-127 of 0, and NaN of infinity.
        following = elemwise(Kind.ADD, bits, _number(1))
        is_special = elemwise(Kind.EQ, elemwise(Kind.AND, following, _number(254)), _number(0))
        word = elemwise(Kind.OR, elemwise(Kind.SHL, bits, _number(7)), build.select(is_special, half, _number(0)))
        value = _bits_as(cast(word, scalar_type(DType.U16)), scalar_type(DType.BF16))
    if dtype_of(type_) is not DType.F8E8M0:
        return cast(value, type_)
    if source.bits == 64 and not source.is_float:  # Two bits decide. With the third clear, no rounding reaches them.
        third = elemwise(Kind.SHR, elemwise(Kind.MAX, value, _number(0, source)), _number(2, source))
        value = elemwise(Kind.SUB, value, elemwise(Kind.AND, value, third))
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
    are_direct = all(isinstance(a.op, ViewOp | BindOp) and a.op.subscripts and _is_direct(a.op) for a in accesses)
    writes = [_as_update(access) for access in accesses if access.writes] if are_direct else []
    if are_direct and argument.role is not Role.OUT and all(writes):
        for write in filter(None, writes):
            write(packed)
        for read in (access.op for access in accesses_to(tensor) if access.root == tensor):
            with before(read):
                replace(read, _nibble(build.read(*_place(packed, read)), _column(read), type_))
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
            low, high = (build.read(unpacked, [*row, indices.add(indices.mul(pair, 2), n)]) for n in (0, 1))
            build.bind(packed, [*row, pair], _byte(low, high))


def _byte(low: ir.Value, high: ir.Value) -> ir.Value:
    return cast(elemwise(Kind.OR, _bits_of(low), elemwise(Kind.SHL, _bits_of(high), _number(4))), scalar_type(DType.U8))


def _as_update(access: Access) -> Callable[[ir.Value], None] | None:
    """What makes a write in the tensor's bytes, if each of those can belong to one iteration."""
    bind, loops, (*row, column) = access.op, pars_around(access.op), access.root_indices
    others = [a for loop in loops[-1:] for a in accesses_in(loop) if a.root == access.root and a.op != bind]
    if any(loop.scope for loop in loops) or any(o.writes or o.root_indices != access.root_indices for o in others):
        return None
    if not (moving := _indices_behind([column])):
        return None if bind.atomic else partial(_update, bind)
    loop, index = next(((own, i) for own in loops for i in own.indices if column.coefficient(i) == 1), (None, None))
    if loop is None or index in _indices_behind([*row, rest := column - Poly.atom(index)]) or parent_of(bind) != loop:
        return None
    with before(bind):
        ends = build_poly(rest), loop.extents[loop.indices.index(index)]
    is_even = all(Facts(bind).is_multiple(end, 2) for end in ends) and statements(loop.body)[-1] == bind
    if not is_even and (len(moving) > 1 or bind.atomic or not is_invariant(ends[0], loop)):
        return None
    return partial(_update_pairs, bind, loop.indices.index(index), 0 if is_even else ends[0], is_even)


def _indices_behind(polys: Sequence[Poly]) -> set[ir.Value]:
    """A variable may hold anything that the loops around it give."""
    values = [leaf for poly in polys for leaf in leaves(poly)]
    for op in [inner for outer in slice_of(values, lambda _: False) for inner in nested(outer)]:
        values += [i for loop in pars_around(op) for i in loop.indices] if isinstance(op, LetOp) else op.operands
    return {value for value in values if isinstance(value, ir.BlockArgument) and not as_argument(value)}


def _update(bind: BindOp, packed: ir.Value) -> None:
    with before(bind):
        buffer, subscripts, _ = _place(packed, bind)
        old, is_even = build.read(buffer, subscripts), elemwise(Kind.EQ, build.index(indices.rem(_column(bind), 2)), 0)
        low, high = (_nibble(old, half, bind.value.type) for half in range(2))
        build.bind(buffer, subscripts, build.select(is_even, _byte(bind.value, high), _byte(low, bind.value)))
    bind.erase()


def _update_pairs(bind: BindOp, axis: int, start: Index, is_even: bool, packed: ir.Value) -> None:
    loop, halves = pars_around(bind)[0], []
    body, extents = list(loop.body), list(loop.extents)
    with before(loop):
        odd, length = indices.rem(hoisted(start, loop), 2), extents[axis]
        extents[axis] = indices.cdiv(indices.add(length, odd), 2)
        pairs = build.par(extents, index_names(loop))
        for half in range(2):
            with ir.InsertionPoint(pairs.body):
                index = build.index(indices.sub(indices.add(indices.mul(pairs.indices[axis], 2), half), odd))
                given = dict(zip(loop.indices, pairs.indices, strict=True)) | {loop.indices[axis]: index}
                with when(*([] if is_even else [(Kind.GE, index, 0), (Kind.LT, index, length)])):
                    halves.append(clone_all(body, given)[body.index(bind)])
    loop.erase()
    if is_even:
        with before(halves[1]):
            build.bind(*_place(packed, halves[0])[:2], _byte(*(x.value for x in halves))).atomic = halves[0].atomic
        for own in halves:
            own.erase()
    else:
        for own in halves:
            _update(own, packed)


@contextmanager
def _each(extents: Sequence[Index]) -> Iterator[list[ir.Value]]:
    with ir.InsertionPoint((loop := build.par(extents, ["i"] * len(extents))).body):
        yield loop.indices


def _nibble(byte: ir.Value, column: Index, type_: ir.Type) -> ir.Value:
    i32 = scalar_type(DType.I32)
    shift = cast(build.index(indices.mul(indices.rem(column, 2), 4)), i32)
    return _bits_as(cast(elemwise(Kind.SHR, cast(byte, i32), shift), scalar_type(DType.U4)), type_)


def _levels(read: _Access) -> list[_Access]:
    """The views from the tensor to the element."""
    return [*reversed(windows_over(read.base)), read]


def _along_rows(read: _Access) -> list[_Access]:
    """Those of the levels whose last subscript is along the tensor's last dimension."""
    levels = _levels(read)
    return levels[: 1 + next(n for n, view in enumerate(levels) if view.subscripts[-1].extent is None)]


def _is_direct(read: _Access) -> bool:
    """Whether nothing but the tensor's own edge guards the column."""
    guarded = [view for view in _along_rows(read) if view.subscripts[-1].edge in _GUARDED]
    return all(whole_axes(view.base)[-1] is not None for view in guarded)


def _column(read: _Access) -> Index:
    return reduce(indices.add, (view.subscripts[-1].start for view in _along_rows(read)))


def _place(packed: ir.Value, read: _Access) -> tuple[ir.Value, list[Subscript], ir.Value | None]:
    """Of an element's byte, with its pad. Windows keep whole rows of bytes, and the column comes last."""

    def pad_of(view: _Access) -> ir.Value | None:
        return _byte(view.pad, view.pad) if isinstance(view, ViewOp) and view.pad else None

    along, buffer, row = _along_rows(read), packed, Subscript(0, extents_of(packed)[-1])
    guard = next((view for view in reversed(along) if view.subscripts[-1].edge in _GUARDED), None)
    last = Subscript(indices.div(_column(read), 2), None, guard.subscripts[-1].edge if guard else Edge.INSIDE)
    for view in _levels(read):
        others = view.subscripts[:-1] if view in along else view.subscripts
        if view == read and guard in (None, read):
            return buffer, [*others, last], pad_of(read)
        buffer = build.window(buffer, [*others, row], pad_of(view))
    return buffer, [last], guard and pad_of(guard)
