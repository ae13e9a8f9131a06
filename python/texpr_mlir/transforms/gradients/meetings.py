"""Take out of a `par` the maxima, minima, products and scatters in which its iterations meet.

par N |i| { ...; top[f(i)] max= v }     =>     par N |i| { ...; top_term[i] = v; top_place[i] = f(i) }
                                               top(top_place(i)) max= top_term(i)

Their gradients need all the terms of an element, and so cannot be found one iteration at a time.
"""

from collections.abc import Callable, Sequence

from texpr_mlir.base.dtypes import DType
from texpr_mlir.dialect.ops import Edge, Kind
from texpr_mlir.dialect.types import scalar_type
from texpr_mlir.transforms.gradients.boxes import box_over
from texpr_mlir.transforms.gradients.comprehensions import determines
from texpr_mlir.transforms.gradients.formulas import Formulas, Range, Tensor, indices_of, tensor_of
from texpr_mlir.transforms.gradients.statements import (
    Assign,
    Branch,
    Let,
    Loop,
    Statement,
    declared_in,
    has_grad,
    rebuilt,
    set_to,
    walk,
    writers_of,
)


def _meets(f: Formulas, statement: Statement, loops: Sequence[Loop]) -> bool:
    """Whether iterations of the `par`s around it may give one element terms that do not just add up."""
    if not isinstance(statement, Assign) or not statement.tensor.dtype.is_float:
        return False
    parallel = indices_of([range_ for loop in loops if loop.is_parallel for range_ in loop.ranges])
    is_shared = statement.is_atomic if statement.combiner is None else statement.combiner is not Kind.ADD
    return is_shared and not determines(
        f, f.in_root(statement.target).indices, parallel | indices_of(statement.ranges) if parallel else ()
    )


def loops_that_meet(f: Formulas, block: Sequence[Statement], is_active: Callable[[Statement], bool]) -> list[Loop]:
    """Those that this pass could not help, as they also use the tensor in other ways. They must run in order."""
    return [
        loop
        for loop in walk(block)
        if isinstance(loop, Loop) and loop.is_parallel
        if any(
            is_active(own) and _meets(f, own, [loop])
            for tensor in loop.writes.keys() - declared_in([loop])
            for own, _ in writers_of(loop, tensor)
        )
    ]


def with_meetings_apart(f: Formulas, block: Sequence[Statement]) -> list[Statement]:
    found: list[Statement] = []
    for statement in block:
        before, after = list[Statement](), list[Statement]()
        if isinstance(statement, Loop) and statement.is_parallel and not has_grad([statement]):
            local = declared_in([statement])
            for tensor in [own for own in statement.writes if own not in local and own not in statement.reads]:
                statement = _apart(f, statement, tensor, before, after)
        blocks = [with_meetings_apart(f, inner) for inner in statement.blocks]
        found += [*before, statement.with_blocks(*blocks), *after]
    return found


def _apart(f: Formulas, loop: Loop, tensor: Tensor, before: list[Statement], after: list[Statement]) -> Loop:
    writers = writers_of(loop, tensor)
    if len({getattr(own, "combiner", own) for own, _ in writers}) > 1 or not any(_meets(f, *pair) for pair in writers):
        return loop
    if getattr(writers[0][0], "combiner", None) is None and not all(map(_is_scatter, writers)):
        return loop
    changed: dict[Statement, list[Statement]] = {}
    for statement, loops in writers:
        assert isinstance(statement, Assign)
        with statement.origin:
            ranges = [*(range_ for own in loops for range_ in own.ranges), *statement.domain]
            changed[statement] = _stored(f, statement, ranges, before, after)
    return loop.with_blocks(rebuilt(loop.body, lambda old, new: changed.get(old, [new])))


def _is_scatter(writer: tuple[Statement, object]) -> bool:
    return isinstance(own := writer[0], Assign) and any(index.has_data for index in own.target.indices)


def _stored(
    f: Formulas, statement: Assign, ranges: Sequence[Range], before: list[Statement], after: list[Statement]
) -> list[Statement]:
    """A place of -1 marks a point that was not reached."""
    target, name, combiner = f.in_root(statement.target), statement.tensor.name, statement.combiner
    terms = tensor_of(term := box_over(f, f"{name}_term", statement.value, ranges, (), lambda _: False))
    moving = [index for index in target.indices if index.has_data or index.dimensions & indices_of(ranges)]
    keys = moving or [f.constant(0)]
    places = {index: f.shaped_as(terms, f"{name}_place", scalar_type(DType.I64)) for index in keys}
    for tensor in (terms, *places.values()):
        before += [Let(tensor), set_to(f, tensor, f.constant(0 if tensor is terms else -1, tensor.element))]
    found = {index: f.cast(f.element(place), index.type) for index, place in places.items()}
    at = [found[index] if index in moving else index for index in target.indices]
    element, value, box = f.element(tensor_of(target), at, [Edge.PAD] * len(at)), f.element(terms), f.ranges_of(terms)
    is_reached = f.apply(Kind.GE, found[keys[0]], f.constant(0))
    if moving:
        after.append(Assign(element, value, box, combiner=combiner, is_atomic=combiner is None))
    else:
        assert combiner is not None
        value = f.apply(Kind.SELECT, is_reached, value, f.identity(combiner, value.type))
        after.append(Assign(element, value, (), box, combiner, combiner))
    marks = [Assign(f.redirected(term, place), f.cast(index, place.element)) for index, place in places.items()]
    body: tuple[Statement, ...] = (Assign(term, statement.value), *marks)
    inside = f.inside(statement.target) if statement.tensor.window else []
    body = (Branch(f.both(inside), body),) if inside else body
    return [Loop(statement.domain, body, is_parallel=True)] if statement.domain else list(body)
