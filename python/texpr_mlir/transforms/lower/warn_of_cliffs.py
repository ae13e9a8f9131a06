"""Warn where a schedule is far slower, or needs far more memory, than the program that it came from suggests."""

import math

from mlir import ir
from mlir.dialects import func

from texpr_mlir.analysis.expressions import evaluate, leaves, poly_of
from texpr_mlir.analysis.invariance import is_function_of_sizes, values_behind
from texpr_mlir.dialect import indices
from texpr_mlir.dialect.buffers import extents_of, level_of, windows_over
from texpr_mlir.dialect.describe import buffer_name, describe
from texpr_mlir.dialect.ops import LetOp, Level, Scope, SeqOp, ViewOp
from texpr_mlir.dialect.places import place_of
from texpr_mlir.dialect.scopes import outermost_pars
from texpr_mlir.dialect.traverse import ancestors, nested, parent_of
from texpr_mlir.dialect.types import dtype_of, is_buffer
from texpr_mlir.transforms.choices import journal
from texpr_mlir.transforms.lower.missed_products import loops_around, missed_products

_SMALL, _LARGE = 64, 8192  # Sizes at which to compare the growth of tensors.
_TIMES_ARGUMENTS, _LEAST_BYTES = 8, 2**26
_LONG_ROW = 4096


def warn_of_cliffs(written: func.FuncOp, scheduled: func.FuncOp) -> None:
    for bind, narrow, advice in missed_products(written, scheduled):
        journal.warn(bind, f"this product of `{narrow}` does not run on the tensor cores", help=advice)
    _large_temporaries(written, scheduled)
    _lonely_threads(scheduled)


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
            loops, start = loops_around(read), poly_of(read.subscripts[-1].start)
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
