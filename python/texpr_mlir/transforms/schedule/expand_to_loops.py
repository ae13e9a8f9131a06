"""The plain lowering, which always applies: one iteration of a `par` for each element, with reductions as `seq`.

    texpr.kernel {                        texpr.par (%i) in (%N) {
      %t = texpr.let (%N)                   %t = texpr.let
      t(i) = 0                              t = 0
      t(i) += a(i, k)               =>      texpr.seq %k in 0 to %K { t += a[%i, %k] }
      y(i) = sqrt(t(i))                     y[%i] = sqrt(t)
    }                                     }

It also expands the statements of a loop that is not bound yet, and those too large for one thread to unroll. The
others wait for an instruction.
"""

from collections.abc import Sequence

from mlir import ir
from mlir.dialects import func

from texpr_mlir.dialect import build
from texpr_mlir.dialect.ops import Subscript, ViewOp, defining_op
from texpr_mlir.dialect.scopes import is_block_level, par_around
from texpr_mlir.dialect.structured import Structured, structured_in
from texpr_mlir.dialect.traverse import erase_unused
from texpr_mlir.dialect.types import Index
from texpr_mlir.targets.rules.one_thread import decline_size
from texpr_mlir.transforms.edits.kernels import expand_kernel, row_kernels
from texpr_mlir.transforms.edits.rewriting import at_end_of, before, seq_nest


def expand_to_loops(function: func.FuncOp) -> None:
    for kernel in row_kernels(function):
        expand_kernel(kernel)
    expand_statements(function)


def expand_statements(function: func.FuncOp) -> None:
    found = [(s, par) for s in structured_in(function) if (par := par_around(s.op)) is not None]
    for statement in [s for s, par in found if (par.scope is None or decline_size(s)) and not is_block_level(s.op)]:
        _expand(statement)
    erase_unused(function)


def _element(buffer: ir.Value, element: Sequence[Index]) -> tuple[ir.Value, Sequence[Subscript | Index]]:
    """Look through a window that holds one element and has no pad value of its own."""
    view = defining_op(buffer)
    if isinstance(view, ViewOp) and not element and view.pad is None:
        return view.base, view.subscripts
    return buffer, element


def _expand(statement: Structured) -> None:
    with before(statement.op):
        block, point = seq_nest(statement.extents)
        with at_end_of(block):
            places = [
                _element(o, [point[d] for d in m]) for o, m in zip(statement.operands, statement.maps, strict=True)
            ]
            elements = [build.read(*place) for place in places[:-1]]
            old = build.read(*places[-1]) if statement.reads_output else None
            value, combiner = statement.evaluate([*elements, old], point.__getitem__), None
            if statement.combination is not None:  # Later passes know a reduction by its combining `bind`.
                combiner, value = statement.combination[0], next(x for x in value.owner.operands if x != old)
            build.bind(*places[-1], value, combiner)
    statement.op.erase()
