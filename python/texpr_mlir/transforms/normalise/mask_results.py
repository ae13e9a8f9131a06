"""Compute all of a result of which only a part is written, and mask what is written.

        texpr.par (%i) in (%N) { texpr.par (%j) in (%i + 1) { s[%i, %j] = f(%i, %j) } }
    =>  texpr.par (%i, %j) in (%N, %N) { scf.if %j < %i + 1 { s[%i, %j] = f(%i, %j) } }
    =>  texpr.par (%i, %j) in (%N, %N) { s[%i, %j] = %j < %i + 1 ? f(%i, %j) : s[%i, %j] }

It is then a statement like any other. There is no mask where nothing reads the rest. This is only for a loop that
multiplies two matrices, or that maps a temporary of the same extents.
"""

from dataclasses import dataclass

from mlir import ir
from mlir.dialects import func, scf

from texpr_mlir.analysis.accesses import Access, accesses_in, accesses_to
from texpr_mlir.analysis.constraints import Constraints
from texpr_mlir.analysis.effects import effects_of
from texpr_mlir.analysis.expressions import build_poly, leaves, poly_of, same
from texpr_mlir.analysis.invariance import is_invariant
from texpr_mlir.analysis.liveness import in_order, is_always_written
from texpr_mlir.analysis.placement import may_read_anywhere
from texpr_mlir.analysis.poly import Poly
from texpr_mlir.analysis.reductions import multiplies_matrices
from texpr_mlir.dialect import build, indices
from texpr_mlir.dialect.buffers import extents_of, let_of, root_of, tensors_behind
from texpr_mlir.dialect.instructions import has_effects_by_hand
from texpr_mlir.dialect.ops import BindOp, Edge, Kind, LetOp, ParOp, SeqOp, ViewOp, defining_op
from texpr_mlir.dialect.scopes import outermost_pars
from texpr_mlir.dialect.signature import Role, as_argument
from texpr_mlir.dialect.structured import GenericOp
from texpr_mlir.dialect.traverse import blocks_of, erase_unused, is_defined_in, is_within, nested, statements
from texpr_mlir.transforms.edits.nesting import dissolve
from texpr_mlir.transforms.edits.redirects import pad_unproved
from texpr_mlir.transforms.edits.rewriting import before, index_names, take_body

_LEAST_LENGTH = 32  # A narrower band is quicker as it is.


@dataclass(frozen=True)
class _Part:
    par: ParOp
    holder: ir.OpView  # The loop or the branch that leaves elements out.
    write: BindOp


def mask_results(function: func.FuncOp) -> None:
    parts = [part for part in map(_as_part, outermost_pars(function)) if part is not None]
    squared = [_squared(part) if isinstance(part.holder, ParOp) else _if_dense(part) for part in parts]
    for part, is_masked in [(part, _is_read_elsewhere(part)) for part in squared if part is not None]:
        _drop_branch(part, is_masked=is_masked)
    erase_unused(function)


def _as_part(par: ParOp) -> _Part | None:
    holders = [op for op in nested(par, (ParOp, scf.IfOp))[1:] if not len(op.results)]
    writes = [op for holder in holders for op in nested(holder, BindOp) if not is_defined_in(op.base, holder)]
    if len(holders) != 1 or len(writes) != 1 or has_effects_by_hand(par) or nested(par, (GenericOp, scf.WhileOp)):
        return None
    [holder], [write], loops = holders, writes, nested(par, SeqOp)
    written, own = effects_of(par).writes, [index for op in nested(par, ParOp) for index in op.indices]
    is_plain = (
        all(op.scope is None for op in nested(par, ParOp))
        and not any(map(statements, blocks_of(holder)[1:]))
        and not any(op.result.type.rank for op in nested(par, LetOp))
        and not (write.atomic or write.is_fill or write.base != root_of(write.base))
        and all(subscript.edge is Edge.INSIDE for subscript in write.subscripts)
        and (write.combiner is not None or not any(is_within(write, loop) for loop in loops))
        and all(op.until is None and all(is_invariant(n, par, own) for n in op.bounds) for op in loops)
        and all(is_defined_in(op.base, holder) or _may_stray(op, written) for op in nested(holder, ViewOp))
        and not any(op.is_window for op in nested(par, ViewOp))
        and is_always_written(write.base)
    )
    return _Part(par, holder, write) if is_plain else None


def _if_dense(part: _Part) -> _Part | None:
    is_own = is_defined_in(part.write.base, part.par) or _other_axes(part.par, part.write) == []
    return part if is_own and any(map(multiplies_matrices, nested(part.par, SeqOp))) else None


def _may_stray(read: ViewOp, written: set[ir.Value]) -> bool:
    """Whether the read does no harm for any other element, once it is padded."""
    return written.isdisjoint(tensors_behind(read.base)) and may_read_anywhere(read)


def _other_axes(par: ParOp, write: BindOp) -> list[int] | None:
    """Those of the result along which no index of the loop runs. None unless each index runs along all of one."""
    axes = [(poly_of(s.start), poly_of(n)) for s, n in zip(write.subscripts, extents_of(write.base), strict=True)]
    whole = [(Poly.atom(index), poly_of(n)) for index, n in zip(par.indices, par.extents, strict=True)]
    rest = [axis for axis, pair in enumerate(axes) if pair not in whole]
    return rest if set(whole) <= set(axes) and len(axes) == len(whole) + len(rest) else None


def _squared(part: _Part) -> _Part | None:
    """With one loop over the whole result, and a branch."""
    outer, inner, write = part.par, part.holder, part.write
    axes, length = _other_axes(outer, write) or [], inner.extents[0] if len(inner.extents) == 1 else 0
    if len(axes) != 1 or statements(outer.body) != [inner] or is_invariant(length, outer):
        return None
    along, extent = inner.indices[0], extents_of(write.base)[axes[0]]
    first = poly_of(write.subscripts[axes[0]].start) - Poly.atom(along)
    if not all(is_invariant(x, outer, outer.indices) for x in (length, *leaves(first))) or not _gains(part, first):
        return None
    with before(outer):
        whole = build.par([*outer.extents, extent], [*index_names(outer), *index_names(inner)])
    *kept, at = whole.indices
    with before(inner):
        lower, upper = build_poly(first), build_poly(first + poly_of(length))
        tests = [build.elemwise(Kind.GE, at, lower)] * (not same(lower, 0))
        tests += [build.elemwise(Kind.LT, at, upper)] * (not same(upper, extent))
        branch, within = build.branch(indices.all_of(tests)), indices.sub(at, lower)
    take_body(inner, branch.then_block, [within])
    take_body(outer, whole.body, kept)
    return _Part(whole, branch, write)


def _gains(triangle: _Part, first: Poly) -> bool:
    inner, own = triangle.holder, {*triangle.par.indices, *triangle.holder.indices}

    def shifted(index: Poly) -> Poly:
        return index - first * (index.coefficient(inner.indices[0]) or 0)

    if loops := nested(inner, SeqOp):
        is_dense = any(multiplies_matrices(loop, shifted) for loop in loops)
    else:
        reads = [access for access in accesses_in(inner) if not access.writes and let_of(access.root) is not None]
        is_dense = any(own <= {leaf for index in read.indices for leaf in leaves(index)} for read in reads)
    (constraints := Constraints()).enter(inner)
    return is_dense and constraints.allows(f"{constraints.term(poly_of(inner.extents[0]))} >= {_LEAST_LENGTH}")


def _is_read_elsewhere(part: _Part) -> bool:
    """Whether anything may need an element, or a term, that the branch leaves out."""
    tensor, let = part.write.base, defining_op(part.write.base)
    if not isinstance(let, LetOp) or let.operation.block != part.par.operation.block:
        return True

    def may_be_elsewhere(access: Access) -> bool:
        (constraints := Constraints()).enter(access.op)
        pairs = zip(access.indices, part.write.subscripts, strict=True)
        equal = [f"{constraints.term(index)} = {constraints.term(poly_of(s.start))}" for index, s in pairs]
        return constraints.allows(*equal, constraints.condition(part.holder.condition, False))

    reads = [access for access in accesses_to(tensor) if access.reads and access.op != part.write]
    return part.holder.operation.block != part.par.body or any(a.buffer != tensor or may_be_elsewhere(a) for a in reads)


def _drop_branch(part: _Part, *, is_masked: bool) -> None:
    branch, write, reads = part.holder, part.write, nested(part.holder, ViewOp)
    element, value, combiner = write.subscripts, write.value, write.combiner
    if is_masked:
        _fill_first(write.base, write.location)
    with before(write):
        if combiner is not None and any(is_within(write, loop) for loop in nested(part.par, SeqOp)):
            rest = build.identity_constant(combiner, value.type)
        else:
            rest = _filled_with(part) or build.read(write.base, element)
            if combiner is not None:
                value = build.combined(combiner, rest, value)
            combiner = None
        build.bind(write.base, element, build.select(branch.condition, value, rest) if is_masked else value, combiner)
    write.erase()
    dissolve(branch)
    for read in reads:
        pad_unproved(read)


def _fill_first(tensor: ir.Value, location: ir.Location) -> None:
    """The mask reads elements that nothing read before, so their fill may be gone. If this one is dead, it goes too."""
    let, argument = defining_op(tensor), as_argument(tensor)
    if isinstance(let, LetOp) or (argument is not None and argument.role is Role.OUT):
        with ir.InsertionPoint.at_block_begin(tensor.owner) if let is None else ir.InsertionPoint.after(let), location:
            build.bind(tensor, [], build.constant(0, tensor.type.element_type))


def _filled_with(part: _Part) -> ir.Value | None:
    """The value of every element, if a fill is the last thing to touch the result before the write."""
    tensor, par = part.write.base, part.par
    others = [access for access in accesses_to(tensor) if access.op != part.write]
    earlier = [op for op, _ in in_order(par.operation.block, others) if not par.is_before_in_block(op)]
    last = earlier[-1] if earlier and tensors_behind(tensor) == [tensor] else None
    is_fill = isinstance(last, BindOp) and last.is_fill and last.base == tensor and last.combiner is None
    return last.value if last is not None and is_fill else None
