"""Take the reductions of all the prefixes of a row, or of all its suffixes, as one scan.

texpr.par (%i) in (%N) {                               s = 0
  s = 0                                                texpr.seq %i in 0 to %N {
  texpr.seq %k in 0 to %i + 1 { s += x[%k] }     =>      s += x[%i]
  y[%i] = s                                              y[%i] = s
}                                                      }
"""

from mlir import ir
from mlir.dialects import func

from texpr_mlir.analysis.expressions import poly_of, same
from texpr_mlir.analysis.invariance import values_behind
from texpr_mlir.analysis.poly import Poly
from texpr_mlir.analysis.reductions import only_update, updates_of
from texpr_mlir.dialect import build, indices
from texpr_mlir.dialect.buffers import let_of
from texpr_mlir.dialect.ops import BindOp, Kind, ParOp, SeqOp
from texpr_mlir.dialect.scopes import outermost_pars
from texpr_mlir.dialect.traverse import clone_all, is_pure, nested, statements, users_of
from texpr_mlir.transforms.edits.nesting import dimensions_of
from texpr_mlir.transforms.edits.reduced_terms import build_term, build_term_if
from texpr_mlir.transforms.edits.rewriting import before, index_names


def carry_prefixes(function: func.FuncOp) -> None:
    for par in outermost_pars(function):
        loops = nested(par, (ParOp, SeqOp))[1:]
        if par.scope is None and len(loops) == 1 and isinstance(loop := loops[0], SeqOp) and _is_plain(loop, par):
            for axis, index in enumerate(par.indices):
                lower, upper = (poly_of(bound) - Poly.atom(index) for bound in loop.bounds[:2])
                is_suffix = same(loop.bounds[1], par.extents[axis]) and lower.constant in (0, 1)
                is_prefix = indices.is_literal(loop.bounds[0], 0) and upper.constant in (0, 1)
                if (is_prefix or is_suffix) and not _uses([*loop.body, *_start_of(loop)], index):
                    _carry(par, loop, axis, -1 if is_suffix else 1, lower == 0 if is_suffix else upper == 1)
                    break


def _start_of(loop: SeqOp) -> list[ir.OpView]:
    return [op for op in statements(loop.operation.block) if op.is_before_in_block(loop)]


def _is_plain(loop: SeqOp, par: ParOp) -> bool:
    """Whether the `par` starts with one reduction into a variable of its own, which it then only reads."""
    if loop.operation.block != par.body or (update := only_update([loop])) is None or update.base.type.rank:
        return False
    writes = [op for op in users_of(update.base) if isinstance(op, BindOp) and op != update]
    is_own = len(writes) == 1 and _start_of(loop) == [let_of(update.base), *writes]
    return is_own and indices.is_literal(loop.bounds[2], 1)


def _uses(ops: list[ir.OpView], index: ir.Value) -> bool:
    return index in values_behind(value for op in ops for inner in nested(op) for value in inner.operands)


def _carry(par: ParOp, loop: SeqOp, axis: int, direction: int, is_inclusive: bool) -> None:
    [update], others = updates_of(loop), [index for index in par.indices if index != par.indices[axis]]
    earlier = [op for op in par.body if op.is_before_in_block(loop)]
    moving = [op for op in earlier if is_pure(op) and _uses([op], par.indices[axis])]
    with before(par):
        rows = build.par(*dimensions_of(par, others)) if others else None
    with before(par) if rows is None else ir.InsertionPoint(rows.body), par.origin:
        values = dict(zip(others, rows.indices if rows else (), strict=True))
        clone_all([op for op in earlier if op not in moving], values)
        scan = build.seq(0, par.extents[axis], name=index_names(par)[axis])
    with ir.InsertionPoint(scan.body), loop.origin:
        place = scan.index if direction > 0 else indices.sub(indices.sub(par.extents[axis], 1), scan.index)
        values[par.indices[axis]] = build.index(place)
        values[loop.index] = build.index(indices.sub(place, direction * (not is_inclusive)))
        if is_inclusive:
            term = build_term(update, values)
        else:
            term = build_term_if(build.elemwise(Kind.GT, scan.index, 0), update, values)
        build.bind(values[update.base], [], term, update.combiner)
        clone_all([*moving, *(op for op in par.body if loop.is_before_in_block(op))], values)
    par.erase()
