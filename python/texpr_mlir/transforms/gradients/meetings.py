"""Take out of a `par` the maxima, minima, products and scatters in which its iterations meet.

par N |i| { ...; top[f(i)] max= v }     =>     par N |i| { ...; top_term[i] = v; top_place[i] = f(i) }
                                               top(top_place(i)) max= top_term(i)

Their gradients need all the terms of an element, and so cannot be found one iteration at a time.
"""

from collections.abc import Sequence
from dataclasses import replace

from texpr_mlir.base.dtypes import DType
from texpr_mlir.dialect.ops import Edge, Kind
from texpr_mlir.dialect.types import scalar_type
from texpr_mlir.transforms.gradients.boxes import box_over
from texpr_mlir.transforms.gradients.comprehensions import determines, indices_of
from texpr_mlir.transforms.gradients.formulas import Formulas, Range, Tensor, tensor_of
from texpr_mlir.transforms.gradients.statements import (
    Assign,
    Branch,
    Grad,
    Let,
    Loop,
    Statement,
    declared_in,
    set_to,
    walk,
    writers_of,
)


def meets(f: Formulas, statement: Statement, loops: Sequence[Loop]) -> bool:
    """Whether iterations of the `par`s around it may give one element terms that do not just add up."""
    if not isinstance(statement, Assign) or not statement.tensor.dtype.is_float:
        return False
    parallel = indices_of([range_ for loop in loops if loop.is_parallel for range_ in loop.ranges])
    is_shared = statement.is_atomic if statement.combiner is None else statement.combiner is not Kind.ADD
    return is_shared and not determines(
        f, f.in_root(statement.target).indices, parallel | indices_of(statement.ranges) if parallel else ()
    )


def with_meetings_apart(f: Formulas, block: Sequence[Statement]) -> list[Statement]:
    found: list[Statement] = []
    for statement in block:
        before, after = list[Statement](), list[Statement]()
        if (
            isinstance(statement, Loop)
            and statement.is_parallel
            and not any(isinstance(s, Grad) for s in walk([statement]))
        ):
            local = declared_in([statement])
            for tensor in (
                tensor for tensor in statement.writes if tensor not in local and tensor not in statement.reads
            ):
                statement = _apart(f, statement, tensor, before, after)
        blocks = [with_meetings_apart(f, inner) for inner in statement.blocks]
        found += [*before, statement.with_blocks(*blocks), *after]
    return found


def _apart(f: Formulas, loop: Loop, tensor: Tensor, before: list[Statement], after: list[Statement]) -> Loop:
    writers = writers_of(loop, tensor)
    if len({getattr(own, "combiner", own) for own, _ in writers}) > 1 or not any(meets(f, *pair) for pair in writers):
        return loop
    changed: dict[Statement, list[Statement]] = {}
    for statement, loops in writers:
        assert isinstance(statement, Assign)
        with statement.location:
            ranges = [*(range_ for own in loops for range_ in own.ranges), *statement.domain]
            changed[statement] = _stored(f, statement, ranges, before, after)

    def rewritten(block: Sequence[Statement]) -> list[Statement]:
        return [new for own in block for new in changed.get(own) or [own.with_blocks(*map(rewritten, own.blocks))]]

    return loop.with_blocks(rewritten(loop.body))


def _stored(
    f: Formulas, statement: Assign, ranges: Sequence[Range], before: list[Statement], after: list[Statement]
) -> list[Statement]:
    """A place of -1 marks a point that was not reached."""
    target, name = f.in_root(statement.target), statement.tensor.name
    term = box_over(f, f"{name}_term", statement.value, ranges, (), lambda _: False)
    terms = tensor_of(term)
    places = [f.shaped_as(terms, f"{name}_place", scalar_type(DType.I64)) for _ in target.indices or [None]]
    before += [Let(terms), set_to(f, terms, f.constant(0, terms.element))]
    before += [own for place in places for own in (Let(place), set_to(f, place, f.constant(-1, place.element)))]
    at = [f.cast(f.element(place), f.constant(0).type) for place in places]
    value, edges = f.element(terms), [Edge.PAD] * len(target.indices)
    if not target.indices and statement.combiner is not None:
        value = f.apply(
            Kind.SELECT, f.apply(Kind.GE, at[0], f.constant(0)), value, f.identity(statement.combiner, value.type)
        )
    gathered = Assign(
        f.element(tensor_of(target), at[: len(edges)], edges), value, f.ranges_of(terms), combiner=statement.combiner
    )
    if not edges and statement.combiner is not None:
        gathered = replace(gathered, ranges=(), reduced=gathered.ranges, reducer=statement.combiner)
    after.append(replace(gathered, is_atomic=statement.combiner is None))
    writes = [
        (term, statement.value),
        *(
            (f.redirected(term, p), f.cast(i, p.element))
            for p, i in zip(places, target.indices or [f.constant(0)], strict=True)
        ),
    ]
    body: tuple[Statement, ...] = tuple(Assign(element, own) for element, own in writes)
    inside = f.inside(statement.target) if statement.tensor.window else []
    body = (Branch(f.both(inside), body),) if inside else body
    return [Loop(statement.domain, body, is_parallel=True)] if statement.domain else list(body)
