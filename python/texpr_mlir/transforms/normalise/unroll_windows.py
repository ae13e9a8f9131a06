"""Write out a reduction over a small window, so that a pooling, a filter or a depthwise convolution is a map.

    texpr.par (%i) in (%N) {                     texpr.par (%i) in (%N) {
      texpr.seq %r = 0 to 2 {              =>      s max= max(x[2 * i], x[2 * i + 1])
        s max= x[2 * i + r] } }                  }

A thread then takes vectors of neighbouring results, and loads once what their windows share. A window that several
results read whole, as a convolution's channels do, belongs to a product and is left alone.
"""

import math
from collections.abc import Iterator, Sequence
from functools import partial, reduce

from mlir import ir
from mlir.dialects import func

from texpr_mlir.analysis.expressions import leaves, poly_of
from texpr_mlir.analysis.reductions import only_update, perfect_nest
from texpr_mlir.dialect import build
from texpr_mlir.dialect.ops import BindOp, ParOp, SeqOp, ViewOp
from texpr_mlir.dialect.scopes import is_flat, outermost_pars
from texpr_mlir.dialect.traverse import clone_all, nested
from texpr_mlir.transforms.edits.rewriting import before

_MAX_TERMS = 32


def unroll_windows(function: func.FuncOp) -> None:
    for par in outermost_pars(function):
        if not is_flat(par) or not par.extents:
            continue
        for loop in [op for op in par.body if isinstance(op, SeqOp)]:
            nest = perfect_nest(loop, par)
            if _is_small(nest) and _slides(par, nest) and (update := only_update(nest)) is not None:
                _unroll(nest, update)


def _is_small(nest: Sequence[SeqOp]) -> bool:
    is_literal = all(isinstance(bound, int) for loop in nest for bound in loop.bounds)
    return bool(nest) and is_literal and 0 < math.prod(len(range(*loop.bounds)) for loop in nest) <= _MAX_TERMS


def _slides(par: ParOp, nest: Sequence[SeqOp]) -> bool:
    """Whether some read has a window of its own for each iteration of the `par`."""
    outer, inner = set(par.indices), {loop.index for loop in nest}
    for read in nested(nest[0], ViewOp):
        axes = [set(leaves(poly_of(subscript.start))) for subscript in read.subscripts]
        if outer <= set().union(*axes) and any(axis & outer and axis & inner for axis in axes):
            return True
    return False


def _unroll(nest: Sequence[SeqOp], update: BindOp) -> None:
    def copies(loops: Sequence[SeqOp], mapping: dict[ir.Value, ir.Value]) -> Iterator[dict[ir.Value, ir.Value]]:
        """What stands for the loops' values in each iteration."""
        loop, *inner = loops
        for number in range(*loop.bounds):
            own = mapping | {loop.index: build.index(number)}
            clone_all([op for op in loop.body if len(op.results)], own)
            yield from copies(inner, own) if inner else [own]

    with before(nest[0]), update.origin:
        mappings = list(copies(nest, {}))
        terms = [mapping.get(update.value, update.value) for mapping in mappings]
        clone_all([update], mappings[0] | {update.value: reduce(partial(build.elemwise, update.combiner), terms)})
    nest[0].erase()
