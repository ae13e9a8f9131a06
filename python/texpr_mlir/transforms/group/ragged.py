"""Let the body of a `par` with extents from data fuse as host code does, if all of it then takes tiles or rows.

    texpr.par (%b) in (%B) {                  texpr.seq %b in 0 to %B {
      %n = (from data)                 =>       %n = (from data)
      (statements over %n)                      texpr.kernel { (statements over %n) } {texpr.tiled}
    }                                         } {texpr.ragged}

`open_ragged` makes the loop beside the `par`, and once statements have fused, `settle_ragged` keeps one of the two.
`schedule/flatten_ragged.py` later makes one grid of all the iterations' tiles. A temporary that passes from one kernel
to the next becomes a slice of one that all iterations share.
"""

from mlir import ir
from mlir.dialects import func

from texpr_mlir.analysis.accesses import accesses_in
from texpr_mlir.analysis.expressions import same
from texpr_mlir.analysis.facts import Facts
from texpr_mlir.analysis.invariance import is_function_of_sizes, is_invariant, is_read_from_memory, slice_of
from texpr_mlir.analysis.ragged import exclusive_slice, limits_of, slices_in
from texpr_mlir.dialect import build, indices
from texpr_mlir.dialect.attributes import PREFIX, choice_of, set_choice
from texpr_mlir.dialect.buffers import extents_of, root_of
from texpr_mlir.dialect.describe import buffer_name
from texpr_mlir.dialect.instructions import has_effects_by_hand
from texpr_mlir.dialect.ops import Edge, KernelOp, LetOp, ParOp, SeqOp, Subscript, ViewOp, defining_op
from texpr_mlir.dialect.scopes import function_of, outermost_pars
from texpr_mlir.dialect.structured import structured_in
from texpr_mlir.dialect.traverse import clone_all, erase_unused, is_defined_in, nested, replace, statements
from texpr_mlir.dialect.types import Index
from texpr_mlir.transforms.choices import journal
from texpr_mlir.transforms.edits.kernels import own_buffers
from texpr_mlir.transforms.edits.rewriting import (
    before,
    hoisted,
    index_names,
    not_negative,
    recompute,
    scratch,
    seq_nest,
)
from texpr_mlir.transforms.edits.upper_bounds import bound_given
from texpr_mlir.transforms.products.kernels import kernels_of
from texpr_mlir.transforms.products.regions import Region, Unfit


def open_ragged(function: func.FuncOp) -> None:
    for par in filter(_is_ragged, outermost_pars(function)):
        work = statements(par.body)
        # Statements would fuse across the read of an element of their own temporary.
        reads = [op for op in work if isinstance(op, ViewOp) and not is_defined_in(root_of(op.base), par)]
        if any(isinstance(op, ParOp) for op in work) and all(
            isinstance(op, ParOp | LetOp) or op in reads for op in work
        ):
            _open(par, list(par.indices), list(par.body))


def open_ragged_ranges(function: func.FuncOp) -> None:
    """For a comprehension whose reduced range is chosen by only some of its indices, if a matrix of results is left."""
    for par in [par for par in outermost_pars(function) if len(nested(par, ParOp)) == 1 and _is_ragged(par)]:
        head = _behind_bounds(par)
        used = {operand for op in head for operand in op.operands}
        deciding = [index for index in par.indices if index in used]
        is_plain = all(op.operation.block == par.body and not len(op.regions) for op in head)
        if is_plain and 0 < len(deciding) < len(par.indices) - 1:
            _open(par, deciding, head)


def _behind_bounds(par: ParOp) -> list[ir.OpView]:
    return slice_of([x for loop in nested(par, SeqOp) for x in loop.operands], lambda x: not is_defined_in(x, par))


def _is_ragged(par: ParOp) -> bool:
    loops, reads = nested(par, (ParOp, SeqOp)), (op for op in par.body if isinstance(op, ViewOp) and not op.is_window)
    if not par.extents or not any(is_read_from_memory(bound) for loop in loops for bound in loop.operands):
        return False
    is_free = all(op.scope is None for op in nested(par, ParOp)) and not has_effects_by_hand(par)
    written = {access.root for access in accesses_in(par) if access.writes and not is_defined_in(access.root, par)}
    return (
        is_free and all(map(is_function_of_sizes, par.extents)) and written.isdisjoint(root_of(x.base) for x in reads)
    )


def _open(par: ParOp, deciding: list[ir.Value], head: list[ir.OpView]) -> None:
    """The other indices, if there are any, keep a `par` around what is not in the `head`."""
    extents, names = (dict(zip(par.indices, own, strict=True)) for own in (par.extents, index_names(par)))
    number = 1 + max(_number_of(loop) for loop in nested(function_of(par), (ParOp, SeqOp)))
    with before(par):
        body, point = seq_nest([extents[index] for index in deciding], [names[index] for index in deciding])
    with ir.InsertionPoint(body), par.origin:
        clone_all(head, values := dict(zip(deciding, point, strict=True)))
        if others := [index for index in par.indices if index not in deciding]:
            inner = build.par([extents[index] for index in others], [names[index] for index in others])
            with ir.InsertionPoint(inner.body):
                clone_all(
                    [op for op in par.body if op not in head], values | dict(zip(others, inner.indices, strict=True))
                )
    for loop in (par, *(index.owner.owner.opview for index in point)):
        set_choice(loop, "ragged", number)


def _number_of(loop: ir.OpView) -> int:
    return number if isinstance(number := choice_of(loop, "ragged"), int) else 0


def settle_ragged(function: func.FuncOp) -> None:
    for par in list(filter(_number_of, outermost_pars(function))):
        loops = [loop for loop in nested(function, SeqOp) if _number_of(loop) == _number_of(par)]
        del par.attributes[PREFIX + "ragged"]
        if (reason := _decline(loops)) is None:
            for let in [op for op in loops[-1].body if isinstance(op, LetOp)]:
                _lay_end_to_end(let, loops)
            # Only now, as a temporary that has become a slice has fewer aliases.
            reason = next(filter(None, map(_decline_tiles, nested(loops[-1], KernelOp))), None)
        if reason is not None:
            journal.note(par, f"its iterations do not share their tiles, because {reason}")
            loops[0].erase()
            erase_unused(function)
            continue
        par.erase()
        for view in dict.fromkeys(view for view, _, _ in slices_in(loops[0])):
            _trust(view)
        erase_unused(function)


def _decline(loops: list[SeqOp]) -> str | None:
    work = [op for op in statements(loops[-1].body) if not isinstance(op, ViewOp | LetOp)]
    if not all(isinstance(op, KernelOp) and (choice_of(op, "tiled") or _takes_rows(op, loops[0])) for op in work):
        return "some of its work neither fuses with a product nor takes the rows of a slice one by one"
    for let in (op for op in loops[-1].body if isinstance(op, LetOp) and _place_of(op, loops) is None):
        return f"`{buffer_name(let.result)}` passes between its kernels, and is not as long as a slice that it writes"
    limits = limits_of(slices_in(loops[0]))
    for kernel in work:
        extents = [extent for statement in structured_in(kernel) for extent in statement.extents]
        if any(indices.is_literal(n, 0) for n in extents):
            return "one of its extents is 0"
        with scratch(kernel):
            if any(bound_given(extent, kernel, limits) is None for extent in extents):
                return "no size bounds its extents"
    pads = [view.pad for view in nested(loops[0], ViewOp) if view.is_window and view.pad is not None]
    return None if all(is_invariant(pad, loops[0]) for pad in pads) else "it pads with a value from data"


def _decline_tiles(kernel: KernelOp) -> str | None:
    if not choice_of(kernel, "tiled"):
        return None
    try:
        with scratch(kernel):
            found = kernels_of(structured_in(kernel), own_buffers(kernel), kernel)
    except Unfit as reason:
        return f"a product of its slices cannot be tiled{f': {reason}' * bool(str(reason))}"
    return "its products need more than one kernel" if len(found) != 1 or isinstance(found[0], Region) else None


def _takes_rows(kernel: KernelOp, loop: SeqOp) -> bool:
    """Whether only the first dimension is ragged, and is as long as a slice that it writes, or as a temporary."""
    main = max(structured_in(kernel), key=lambda statement: statement.rank)
    ragged = [d for d, extent in enumerate(main.extents) if not is_invariant(extent, loop)]
    if main.rank < 2 or ragged != [0] or 0 not in main.parallel:
        return False
    outputs = {root_of(statement.output) for statement in structured_in(kernel)} - own_buffers(kernel)
    return any(is_defined_in(x, loop) for x in outputs) or exclusive_slice(kernel, main.extents[0]) is not None


def _place_of(let: LetOp, loops: list[SeqOp]) -> tuple[Subscript, Index, list[SeqOp]] | None:
    """The slice that a temporary can take of one that all iterations share."""
    ragged = [extent for extent in extents_of(let.result) if not is_invariant(extent, loops[0])]
    kernels = nested(loops[-1], KernelOp) if len(ragged) == 1 and let.level is None else []
    found = filter(None, (exclusive_slice(kernel, ragged[0]) for kernel in kernels))
    return next((place for place in found if same(place[0].extent or 0, ragged[0])), None)


def _lay_end_to_end(let: LetOp, loops: list[SeqOp]) -> None:
    place, extents = _place_of(let, loops), extents_of(let.result)
    assert place is not None
    (taken, limit, apart), facts = place, Facts(loops[0])
    with before(loops[0]):
        shape = [*(loop.bounds[1] for loop in apart), *(n if is_invariant(n, loops[0]) else limit for n in extents)]
        whole = build.let_like(let, [not_negative(hoisted(n, loops[0]), facts) for n in shape])
    with before(let):
        start = recompute(taken.start, lambda value: _is_above(value, let))
        cuts = [Subscript(0 if is_invariant(n, loops[0]) else start, n) for n in extents]
        replace(let, build.window(whole, [*(loop.index for loop in apart), *cuts]))


def _is_above(value: ir.Value, op: ir.OpView) -> bool:
    own = defining_op(value)
    return own is None or own.operation.block != op.operation.block or own.is_before_in_block(op)


def _trust(view: ViewOp) -> None:
    """An iteration will have no tiles unless its slices lie inside their tensors."""
    subscripts = [
        Subscript(s.start, s.extent, Edge.INSIDE) if s.extent is not None and s.edge is Edge.CHECK else s
        for s in view.subscripts
    ]
    with before(view):
        replace(view, build.window(view.base, subscripts, view.pad))
