"""Statements that carry both their text and their effect. Several spellings may share one effect."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tools.fuzz.arithmetic import Unfit, combine, computed_in, convert, identity
from tools.fuzz.oracle import Expression, Lanes, Tensor, literal, named, positions_of

ZERO = literal(0)


@dataclass(frozen=True)
class Statement:
    """`run` gives the lanes for the next statement, which see what this one declared."""

    text: str
    run: Callable[[Lanes], Lanes]

    def respelled(self, text: str) -> "Statement":
        return replace(self, text=text)


@dataclass(frozen=True)
class Index:
    """It runs over `low:high`, which lies within `0:extent`."""

    name: str
    extent: Expression
    low: Expression = ZERO
    narrowed_high: Expression | None = None

    @property
    def high(self) -> Expression:
        return self.narrowed_high or self.extent

    @property
    def value(self) -> Expression:
        return named(self.name)

    @property
    def is_whole(self) -> bool:
        return self.low == ZERO and self.high == self.extent

    @property
    def range_text(self) -> str:
        return f"{self.low.within(9)}:{self.high.within(9)}"  # A bare `|` or `?:` would end the range.

    def __str__(self) -> str:
        return self.name


def spread(lanes: Lanes, indices: Sequence[Index]) -> Lanes:
    for index in indices:
        lanes = lanes.spread(index.name, *positions_of([index.low, index.high], lanes))
    return lanes


def braced(head: str, body: object) -> str:
    return head + " {\n" + "".join(f"    {line}\n" for line in str(body).splitlines()) + "}"


def sequence(*statements: Statement) -> Statement:
    def run(lanes: Lanes) -> Lanes:
        for statement in statements:
            lanes = statement.run(lanes)
        return lanes

    return Statement("\n".join(statement.text for statement in statements if statement.text), run)


def evaluation(expression: Expression) -> Statement:
    return Statement("", lambda lanes: lanes.bind("", expression.evaluate(lanes)))


def declare(tensor: Tensor, initial: Expression = ZERO, level: str = "") -> Statement:
    def run(lanes: Lanes) -> Lanes:
        shape = tensor.shape_in(lanes.world)
        if lanes.count * np.prod(shape) > 10**6:
            raise Unfit("too many copies")
        values = tensor.stored(initial.evaluate(lanes))
        lanes.world.arrays[tensor.name] = np.repeat(values, int(np.prod(shape))).reshape(lanes.count, *shape)
        return lanes.bind(tensor.name, np.arange(lanes.count))

    start = "" if initial == ZERO and not tensor.is_scalar else f" = {initial}"
    return Statement(f"let {tensor}{level}{start}", run)


def write(tensor: Tensor, subscripts: Sequence[Expression], operator: str, value: Expression) -> Statement:
    """`operator` is what stands before the `=`."""

    def run(lanes: Lanes) -> Lanes:
        lanes.world.step()
        at, values = tensor.locate(lanes, positions_of(subscripts, lanes)), value.evaluate(lanes)
        if not operator:
            tensor.flat(lanes)[at] = tensor.stored(values)
            return lanes
        terms = convert(values, computed_in(tensor.dtype) if tensor.dtype.is_float else tensor.dtype)
        if tensor.dtype.is_float and tensor.dtype.bits == 8 and np.isinf(terms).any():
            raise Unfit("each step saturates")
        folded = ("+", -terms) if operator == "-" else (operator, terms)
        combine(folded[0], tensor.flat(lanes), at, folded[1], tensor.dtype)
        return lanes

    return Statement(f"{tensor.spell(subscripts, '[]')} {operator}= {value}", run)


def comprehend(
    tensor: Tensor,
    subscripts: Sequence[Expression],
    operator: str,
    value: Expression,
    indices: Sequence[Index],
    cleared: Sequence[Expression | None] | None = None,
) -> Statement:
    """`cleared` stands for a `!`: it holds the subscripts that select what is reset, and `None` for the others."""

    def run(lanes: Lanes) -> Lanes:
        lanes.world.step()
        inner = spread(lanes, indices)
        at, values = tensor.locate(inner, positions_of(subscripts, inner)), value.evaluate(inner)
        held = tensor.flat(lanes)
        if cleared is not None:
            axes = [Index(f"#{axis}", extent) for axis, extent in enumerate(tensor.shape)]
            part = spread(lanes, [axis for axis, fixed in zip(axes, cleared, strict=True) if fixed is None])
            whole = [fixed or axis.value for axis, fixed in zip(axes, cleared, strict=True)]
            held[tensor.locate(part, positions_of(whole, part))] = identity(operator, tensor.dtype)
        if not operator:
            held[at] = tensor.stored(values)
        elif operator.startswith("arg"):
            held[:] = _best_positions(operator, len(held), at, values, inner.values[indices[-1].name])
        else:
            wide = computed_in(tensor.dtype) if tensor.dtype.is_float else tensor.dtype
            # Each iteration of a `par` rounds its own sum into the element, in any order.
            combine(operator, held, at, convert(values, wide), tensor.dtype if lanes.count > 1 else wide)
            held[at] = tensor.stored(held[at])
        return lanes

    bang = "!" if cleared is not None or operator.startswith("arg") else ""
    left = tensor.spell(subscripts, "()") if subscripts or tensor.is_scalar else f"{tensor.name}()"
    return Statement(f"{left} {operator}={bang} {value}", run)


def _best_positions(operator: str, count: int, at: np.ndarray, values: np.ndarray, where: np.ndarray) -> np.ndarray:
    best = np.full(count, -1)
    slots, starts = np.unique(at, return_index=True)  # The reduced index is innermost, so each slot is one stretch.
    for slot, start, end in zip(slots, starts, [*starts[1:], len(at)], strict=False):
        best[slot] = where[start + getattr(np, operator)(values[start:end])]
    return best


def par(indices: Sequence[Index], body: Statement) -> Statement:
    def run(lanes: Lanes) -> Lanes:
        body.run(spread(lanes, indices))
        return lanes

    extents, names = (", ".join(str(part) for part in parts) for parts in ([i.extent for i in indices], indices))
    return Statement(braced(f"par ({extents}) |{names}|", body.text), run)


def seq(index: Index, body: Statement, step: int = 1, stop: Expression | None = None) -> Statement:
    """`stop` is tested at the end of each iteration."""

    def run(lanes: Lanes) -> Lanes:
        low, high = positions_of([index.low, index.high], lanes)
        live = lanes.bind(index.name, low).bind(f"{index}#end", high)
        while (live := live.select(live.values[index.name] < live.values[f"{index}#end"])).count:
            live.world.step()
            live = body.run(live)
            live = live if stop is None else live.select(~stop.evaluate(live))
            live = live.bind(index.name, live.values[index.name] + step)
        return lanes

    bounds = index.extent.within(9) if index.is_whole and step == 1 else index.range_text + f":{step}" * (step > 1)
    leave = "" if stop is None else f"\nif {stop} {{ break }}"
    return Statement(braced(f"seq {bounds} |{index}|", body.text + leave), run)


def branch(
    condition: Expression, yes: Statement, no: Statement | None = None, *, is_chained: bool = False
) -> Statement:
    def run(lanes: Lanes) -> Lanes:
        taken = condition.evaluate(lanes)
        yes.run(lanes.select(taken))
        if no:
            no.run(lanes.select(~taken))
        return lanes

    text = braced(f"if {condition}", yes.text)
    if no:
        text += f" else {no.text}" if is_chained else braced(" else", no.text)
    return Statement(text, run)


def repeat(condition: Expression, body: Statement) -> Statement:
    def run(lanes: Lanes) -> Lanes:
        live = lanes
        while (live := live.select(condition.evaluate(live))).count:
            live = body.run(live)
        return lanes

    return Statement(braced(f"while {condition}", body.text), run)
