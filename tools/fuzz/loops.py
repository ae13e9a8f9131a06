"""Nests of loops and branches. They have no races, because each `par` deals out the parts that its body may touch."""

from collections.abc import Sequence
from dataclasses import replace

from texpr_mlir.base.dtypes import DType
from tools.fuzz import comprehensions, expressions, statements
from tools.fuzz.draft import Draft, Part, Scope
from tools.fuzz.expressions import condition, operator_for, term_for, value
from tools.fuzz.oracle import Expression, Tensor, apply, cast, literal, logical, read
from tools.fuzz.statements import Index, Statement, braced, declare, sequence, write


def add_nest(draft: Draft) -> None:
    writable = [part for part in draft.scope.parts if part.is_writable]
    goal = draft.pick(writable) if writable and draft.chance(0.3) else Part.whole(draft.destination(draft.shape()))
    maker = draft.pick([_par, _par, _par, _par, _seq, _seq, _block, _branch, _while])
    draft.add(maker(draft, draft.scope, goal.tensor, draft.pick([1, 2, 2, 3])))


def add_rows(draft: Draft) -> None:
    """Statements that take turns on a row and on a scalar beside it, as the threads of a block must."""
    row, length = draft.index(draft.pick(draft.sizes)), draft.extent()
    dtype = draft.pick([DType.F32, DType.I32, None])
    shapes = [(row.extent, length), (row.extent,), (row.extent, length)][: draft.pick([2, 3])]
    goals = [draft.destination(shape, dtype) for shape in shapes]
    is_shared = draft.chance(0.75)  # Otherwise the host runs the loop.
    parts = [_dealt(draft, part, [row], is_goal=True) for part in draft.scope.parts if part.tensor in goals]
    scope, lines = Scope(tuple(parts), (row,)), []
    for shape in draft.shuffled([(), (length,), (length,)])[: draft.pick([0, 1, 2])]:
        local = Tensor(draft.name("v"), dtype or draft.dtype(), shape, not shape, may_keep_precision=True)
        lines.append(declare(local, value(draft, scope, 0)) if draft.chance(0.4) else declare(local))
        scope, goals = scope.with_part(Part.whole(local)), [*goals, local]
    for _ in range(draft.pick([2, 3, 4, 5])):
        lines.append(_statement(draft, scope, draft.pick(goals), draft.pick([0, 1, 1, 2])))
    body = sequence(*lines, _statement(draft, scope, goals[0], 1))
    draft.add(statements.par([row], body) if is_shared else statements.seq(row, body))


def _part_of(scope: Scope, tensor: Tensor) -> Part:
    return next(part for part in scope.parts if part.tensor == tensor)


def _block(draft: Draft, scope: Scope, goal: Tensor, depth: int) -> Statement:
    """Some preparation, and then a statement that writes `goal`."""
    lines = []
    for _ in range(draft.pick([0, 0, 1, 1, 2]) if depth else draft.pick([0, 0, 1])):
        kind = draft.weighted({"variable": 4, "tensor": 3, "other": 2, "call": 1})
        if kind == "call":
            statement, part = comprehensions.row_call(draft, scope)
            lines.append(statement)
            scope = scope.with_part(part)
            continue
        if kind == "other":
            tensor = draft.pick([part for part in scope.parts if part.is_writable]).tensor
        else:
            tensor, declaration = _local(draft, scope, is_scalar=kind == "variable")
            lines.append(declaration)
            scope = scope.with_part(Part.whole(tensor))
        if kind != "variable" or draft.chance(0.7):
            lines.append(_statement(draft, scope, tensor, depth))
    return sequence(*lines, _statement(draft, scope, goal, depth))


def _local(draft: Draft, scope: Scope, *, is_scalar: bool) -> tuple[Tensor, Statement]:
    wanted = [extent for part in scope.parts[-4:] for extent in part.free_extents]
    rank = 0 if is_scalar else draft.pick([1, 1, 1, 2])
    shape = tuple(draft.pick(wanted) if wanted and draft.chance(0.6) else draft.extent() for _ in range(rank))
    tensor = Tensor(draft.name("v"), draft.dtype(), shape, is_scalar, may_keep_precision=True)
    level = " {global}" if shape and draft.chance(0.1) else ""
    return tensor, declare(tensor, value(draft, scope, 1) if draft.chance(0.4) else statements.ZERO, level)


def _statement(draft: Draft, scope: Scope, goal: Tensor, depth: int) -> Statement:
    part = _part_of(scope, goal)
    extents = [index.extent for index in scope.indices]
    is_reachable = all(extent in extents for extent in part.free_extents)
    if depth and draft.chance(0.6 if is_reachable else 0.85):
        maker = draft.weighted({_par: 5 if part.free_extents else 1, _seq: 4, _branch: 2, _while: 1})
        return maker(draft, scope, goal, depth - 1)
    if not goal.is_scalar and draft.chance(0.15 if is_reachable else 0.9):
        return draft.pick([comprehensions.update, comprehensions.slice_update])(draft, scope, part)
    operator = part.only_operator or (operator_for(draft, goal.dtype) if draft.chance(0.5) else "")
    operator = "-" if operator == "+" and not part.only_operator and draft.chance(0.2) else operator
    term = value(draft, scope)
    if (local := [p for p in scope.readable if p.tensor.name[0] == "v" and p != part]) and draft.chance(0.7):
        term = apply("+", expressions.element(draft, scope, local[-1]), term)
    at = part.filled(expressions.subscripts(draft, scope, part.free_extents))
    if not operator and draft.chance(0.05):
        halved = write(goal, at, "", apply("/", read(goal, at, "[]"), 2))
        return halved.respelled(f"{goal.spell(at, '[]')} /= 2")
    return write(goal, at, operator, term_for(term, operator, goal.dtype))


def _dealt(draft: Draft, part: Part, indices: Sequence[Index], *, is_goal: bool) -> Part:
    """What one iteration of a `par` over `indices` may do with `part`."""
    if not part.is_writable:
        return part
    owned, is_private = list(part.owned), True
    for index in indices:
        axes = [a for a, extent in enumerate(part.tensor.shape) if extent == index.extent and owned[a] is None]
        is_private &= bool(axes)
        if axes:
            mirrored = apply("-", apply("-", index.extent, 1), index.value)
            owned[draft.pick(axes)] = mirrored if draft.chance(0.1) else index.value
    if part.only_operator or (is_private and (is_goal or draft.chance(0.5))):
        return replace(part, owned=tuple(owned))
    if is_goal:
        return replace(part, owned=tuple(owned), only_operator=operator_for(draft, part.tensor.dtype))
    return replace(part, is_writable=False)


def _par(draft: Draft, scope: Scope, goal: Tensor, depth: int) -> Statement:
    free = _part_of(scope, goal).free_extents
    extents = (draft.shuffled(free) if draft.chance(0.3) else free)[: draft.pick([1, 1, 2, 3])]
    extents += [draft.extent()] if not extents or draft.chance(0.1) else []
    indices = [draft.index(extent) for extent in extents]
    parts = tuple(_dealt(draft, part, indices, is_goal=part.tensor == goal) for part in scope.parts)
    body = _block(draft, replace(scope, parts=parts).with_indices(indices), goal, depth)
    loop = statements.par(indices, body)
    if len(indices) == 1 and draft.chance(0.2):
        return loop.respelled(_tiled(draft, indices[0], body, "par", draft.pick(["par", "par", "seq"])))
    return loop


def _tiled(draft: Draft, index: Index, body: Statement, outer: str, inner: str) -> str:
    tile = draft.tile([2, 3, 4, 8, 32])
    guarded = f"let {index} = {index}t * {tile} + {index}r\n" + braced(f"if {index} < {index.extent}", body.text)
    return braced(f"{outer} {index.extent.within(10)}/{tile} |{index}t|", braced(f"{inner} {tile} |{index}r|", guarded))


def _seq(draft: Draft, scope: Scope, goal: Tensor, depth: int) -> Statement:
    free = _part_of(scope, goal).free_extents
    index = draft.index(draft.pick(free) if free and draft.chance(0.6) else draft.extent())
    index = expressions.narrowed(draft, scope, index) if draft.chance(0.3) else index
    inner = scope.with_indices([index])
    if index.extent in free and draft.chance(0.4):  # Often parallel, for the compiler to find out.
        parts = [_dealt(draft, p, [index], is_goal=True) if p.tensor == goal else p for p in scope.parts]
        inner = replace(inner, parts=tuple(parts))
    body = _block(draft, inner, goal, depth)
    if index.is_whole and draft.chance(0.1):
        return statements.seq(index, body).respelled(_tiled(draft, index, body, "seq", "seq"))
    stop = condition(draft, inner) if draft.chance(0.15) else None
    return statements.seq(index, body, draft.pick([1, 1, 1, 1, 1, 2, 3]), stop)


def _branch(draft: Draft, scope: Scope, goal: Tensor, depth: int) -> Statement:
    is_chained = draft.chance(0.15)
    otherwise = (_branch if is_chained else _block)(draft, scope, goal, 0) if is_chained or draft.chance(0.5) else None
    test, body = condition(draft, scope), _block(draft, scope, goal, depth)
    return statements.branch(test, body, otherwise, is_chained=is_chained)


def _while(draft: Draft, scope: Scope, goal: Tensor, depth: int) -> Statement:
    counter = Tensor(draft.name("n"), DType.I32, (), is_scalar=True)
    scope = scope.with_part(Part.whole(counter, is_writable=False))
    limits: list[Expression | int] = [2, 3, cast(draft.extent(), DType.I32)]
    going = apply("<", read(counter, [], "[]"), draft.pick(limits))
    going = logical("&&", going, condition(draft, scope)) if draft.chance(0.5) else going
    body = sequence(_block(draft, scope, goal, depth), write(counter, [], "+", literal(1)))
    return sequence(declare(counter), statements.repeat(going, body))
