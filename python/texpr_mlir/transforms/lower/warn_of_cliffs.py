"""Warn where a schedule is far slower, or needs far more memory, than the program that it came from suggests."""

import itertools
import math
from collections.abc import Iterator

from mlir import ir
from mlir.dialects import func, scf

from texpr_mlir.analysis.expressions import evaluate, leaves, poly_of
from texpr_mlir.analysis.facts import Facts
from texpr_mlir.analysis.invariance import is_function_of_sizes, slice_of, values_behind
from texpr_mlir.base.dtypes import DType
from texpr_mlir.dialect import indices
from texpr_mlir.dialect.buffers import extents_of, level_of, root_of, windows_over
from texpr_mlir.dialect.describe import buffer_name, describe
from texpr_mlir.dialect.ops import (
    BindOp,
    ElemwiseOp,
    Kind,
    LetOp,
    Level,
    ParOp,
    Scope,
    SeqOp,
    ViewOp,
    defining_op,
    literal_of,
)
from texpr_mlir.dialect.places import place_of
from texpr_mlir.dialect.scopes import outermost_pars
from texpr_mlir.dialect.structured import GenericOp
from texpr_mlir.dialect.traverse import ancestors, blocks_of, nested, parent_of
from texpr_mlir.dialect.types import dtype_of, is_buffer
from texpr_mlir.transforms.choices import journal
from texpr_mlir.transforms.tiles.units import asked_via, tensor_unit_of

_HALVES = (DType.F16, DType.BF16)
_LEAST_SIDE, _LEAST_TERMS = 32, 2**24  # Of a product that would gain much.
_SMALL, _LARGE = 64, 8192  # Sizes at which to compare the growth of tensors.
_TIMES_ARGUMENTS, _LEAST_BYTES = 8, 2**26
_LONG_ROW = 4096


def warn_of_cliffs(written: func.FuncOp, scheduled: func.FuncOp) -> None:
    _missed_tensor_cores(written, scheduled)
    _large_temporaries(written, scheduled)
    _lonely_threads(scheduled)


def _loops_around(op: ir.OpView) -> dict[ir.Value, int]:
    """Each index, with the most values that it may take."""
    facts, found = Facts(op), dict[ir.Value, int]()
    for loop in ancestors(op):
        if isinstance(loop, ParOp):
            found |= {index: facts.interval(n).high for index, n in zip(loop.indices, loop.extents, strict=True)}
        elif isinstance(loop, SeqOp):
            first, end, _ = loop.bounds
            found[loop.index] = (poly_of(end) - poly_of(first)).constant or facts.interval(end).high
    return found


def _addends(value: ir.Value) -> list[ir.Value]:
    def is_addend(own: ir.Value) -> bool:
        return not isinstance(op := defining_op(own), ElemwiseOp) or op.kind not in (Kind.ADD, Kind.SUB)

    return list(filter(is_addend, [value, *(x for op in slice_of([value], is_addend) for x in op.operands)]))


def _sides_of(op: ir.OpView | None) -> list[ir.Value]:
    """Of a choice. Nothing, for any other op."""
    if isinstance(op, scf.IfOp) and len(op.results) == 1:
        return [list(block)[-1].operands[0] for block in blocks_of(op)]
    return list(op.operands[1:]) if isinstance(op, ElemwiseOp) and op.kind is Kind.SELECT else []


def _factors(value: ir.Value) -> Iterator[ir.Value]:
    """Each before its conversion."""
    op = defining_op(value)
    if isinstance(op, ElemwiseOp) and op.kind is Kind.MUL:
        yield from (factor for operand in dict.fromkeys(op.operands) for factor in _factors(operand))
    elif 0 in map(literal_of, sides := _sides_of(op)):
        yield from (factor for side in sides if literal_of(side) != 0 for factor in _factors(side))
    else:
        yield op.operands[0] if isinstance(op, ElemwiseOp) and op.kind is Kind.CAST else value


def _missed_tensor_cores(written: func.FuncOp, scheduled: func.FuncOp) -> None:
    statements = nested(scheduled, GenericOp)
    served = {(at.file, at.line) for op in statements if (tensor_unit_of(op) or asked_via(op)) and (at := place_of(op))}
    for bind in nested(written, BindOp):
        if bind.combiner is not Kind.ADD or (place := place_of(bind)) is None or (place.file, place.line) in served:
            continue
        loops = _loops_around(bind)
        kept = values_behind([bind.base, *(s.start for s in bind.subscripts)]).intersection(loops)
        if (let := defining_op(root_of(bind.base))) is not None:
            kept |= set(_loops_around(let))
        products = [
            {x: values_behind([x]).intersection(loops) for x in _factors(addend)} for addend in _addends(bind.value)
        ]
        for (left, a), (right, b) in (pair for own in products for pair in itertools.permutations(own.items(), 2)):
            sides = [math.prod(map(loops.__getitem__, x)) for x in ((a - b) & kept, (b - a) & kept, (a & b) - kept)]
            narrow, other = dtype_of(left.type), dtype_of(right.type)
            is_byte = narrow.size_bytes == 1 and narrow is not DType.BOOL and other not in _HALVES
            if (narrow in _HALVES or is_byte) and min(sides) >= _LEAST_SIDE and math.prod(sides) >= _LEAST_TERMS:
                advice = (
                    "convert a factor with `bf16(...)`"
                    if is_byte and (other is not narrow or narrow.is_float)
                    else f"round its other factor, which is `{other}`, with `{narrow}(...)`"
                    if other.bits > narrow.bits
                    else f"sum it in `f32`, not `{dtype_of(bind.value.type)}`"
                    if dtype_of(bind.value.type) is not DType.F32 and not is_byte
                    else "give each product a sum of its own, and add the sums"
                    if len(products) > 1
                    else "let it gather two factors, over ranges that need no data, or write it as loops over tiles"
                )
                journal.warn(bind, f"this product of `{narrow}` does not run on the tensor cores", help=advice)
                break


def _large_temporaries(written: func.FuncOp, scheduled: func.FuncOp) -> None:
    def bytes_at(buffer: ir.Value, large: ir.Value | None) -> int:
        extents = [
            evaluate(poly_of(n), lambda size: _LARGE if large is None or size == large else _SMALL, indices.apply)
            for n in extents_of(buffer)
        ]
        return math.prod(extents) * dtype_of(buffer.type).size_bytes

    own = {(place_of(let), buffer_name(let.result)) for let in nested(written, LetOp)}
    arguments = [value for value in scheduled.arguments if is_buffer(value)]
    for let in nested(scheduled, LetOp):
        extents, name = extents_of(let.result), buffer_name(let.result)
        if (
            parent_of(let) != scheduled
            or (place_of(let), name) not in own
            or not all(map(is_function_of_sizes, extents))
        ):
            continue
        for large in {None, *(leaf for extent in extents for leaf in leaves(poly_of(extent)))}:
            given_bytes = sum(bytes_at(argument, large) for argument in arguments)
            if bytes_at(let.result, large) > max(_TIMES_ARGUMENTS * given_bytes, _LEAST_BYTES):
                shape = f"{dtype_of(let.result.type)}[{', '.join(map(describe, extents))}]"
                message = f"`{name}` is stored whole, as `{shape}`, which outgrows the arguments"
                advice = "let only maps and reductions read it, at the indices that write it; `texpr explain` says why"
                journal.warn(let, message, help=f"{advice} it is kept")
                break


def _lonely_threads(scheduled: func.FuncOp) -> None:
    """A launch under a guard is a variant for the sizes that suit it."""
    for launch in outermost_pars(scheduled):
        if launch.scope is not Scope.GRID_THREADS or parent_of(launch) != scheduled:
            continue
        for read in nested(launch, ViewOp):
            if read.is_window or level_of(read.base) is not Level.GLOBAL or not read.subscripts:
                continue
            loops, start = _loops_around(read), poly_of(read.subscripts[-1].start)
            own = [loop for loop in ancestors(read) if isinstance(loop, SeqOp) and start.coefficient(loop.index) == 1]
            subscripts = [*read.subscripts[:-1], *(s for view in windows_over(read.base) for s in view.subscripts)]
            is_own_row = not launch.indices or values_behind(s.start for s in subscripts) & set(launch.indices)
            if own and loops[own[0].index] >= _LONG_ROW and is_own_row and _is_whole_row(own[0], read):
                message = f"one thread takes a whole row of `{buffer_name(read.base)}`, however long"
                advice = "write its reductions and sums so far as statements of their own, or make rows the last axis"
                journal.warn(own[0], message, help=advice)
                break


def _is_whole_row(loop: SeqOp, read: ViewOp) -> bool:
    end, extent = loop.bounds[1], extents_of(read.base)[-1]
    return isinstance(end, int) or not set(leaves(poly_of(end))).isdisjoint(leaves(poly_of(extent)))
