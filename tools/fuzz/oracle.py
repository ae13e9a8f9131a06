"""Expressions that carry both their text and their value, so that answers owe nothing to the compiler's front end.

Each is evaluated for many iterations, or lanes, at once.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import reduce

import numpy as np

from texpr_mlir.base.dtypes import DType
from tools.fuzz.arithmetic import COMPARISONS, OPERATIONS, Unfit, convert, exactly, held_as, promote

_MAX_LANES = 100_000
_MAX_STEPS = 400
_LEVELS = ["||", "&&", "|", "^", "&", "== !=", "< <= > >=", "<< >>", "+ -", "* / %"]
_PRECEDENCE = {operator: level for level, operators in enumerate(_LEVELS, 1) for operator in operators.split()}
_TIGHTEST = len(_LEVELS) + 1


@dataclass
class World:
    """One call of the program. Each array has a leading axis: a copy for each lane that declared it."""

    sizes: dict[str, int]
    has_specials: bool
    arrays: dict[str, np.ndarray] = field(default_factory=dict)
    inputs: dict[str, np.ndarray] = field(default_factory=dict)
    steps: int = 0

    def step(self) -> None:
        self.steps += 1
        if self.steps > _MAX_STEPS:
            raise Unfit("too many steps")


@dataclass(frozen=True)
class Lanes:
    """`values` holds each loop index and, under a private tensor's name, which copy of it each lane sees."""

    world: World
    count: int = 1
    values: dict[str, np.ndarray] = field(default_factory=dict)

    def select(self, which: np.ndarray) -> "Lanes":
        count = int(which.sum()) if which.dtype == bool else len(which)
        return Lanes(self.world, count, {name: values[which] for name, values in self.values.items()})

    def bind(self, name: str, values: np.ndarray) -> "Lanes":
        return Lanes(self.world, self.count, {**self.values, name: values})

    def spread(self, name: str, low: np.ndarray, high: np.ndarray) -> "Lanes":
        """A lane for each value of a new index."""
        trips = np.maximum(high - low, 0)
        if trips.sum() > _MAX_LANES:
            raise Unfit("too many lanes")
        parents = np.repeat(np.arange(self.count), trips)
        offsets = np.arange(len(parents)) - (np.cumsum(trips) - trips)[parents]
        return self.select(parents).bind(name, low[parents] + offsets)


@dataclass(frozen=True)
class Expression:
    text: str
    dtype: DType
    evaluate: Callable[[Lanes], np.ndarray] = field(compare=False)
    precedence: int = _TIGHTEST

    def __str__(self) -> str:
        return self.text

    def within(self, precedence: int) -> str:
        return self.text if self.precedence >= precedence else f"({self.text})"

    def extent_in(self, world: World) -> int:
        return max(0, int(self.evaluate(Lanes(world))[0]))


@dataclass(frozen=True)
class Tensor:
    """A scalar or a variable is one of rank 0 that is written without brackets."""

    name: str
    dtype: DType
    shape: tuple[Expression, ...]
    is_scalar: bool = False
    may_keep_precision: bool = False

    @property
    def shape_text(self) -> str:
        return "" if self.is_scalar else f"[{listed(self.shape)}]"

    def __str__(self) -> str:
        return f"{self.name}: {self.dtype}{self.shape_text}"

    def shape_in(self, world: World) -> tuple[int, ...]:
        shape = tuple(extent.extent_in(world) for extent in self.shape)
        if np.prod(shape) > _MAX_LANES:
            raise Unfit("too many elements")
        return shape

    def spell(self, subscripts: Sequence[object], brackets: str) -> str:
        return f"{self.name}{brackets[0]}{listed(subscripts)}{brackets[1]}" if subscripts else self.name

    def locate(self, lanes: Lanes, positions: Sequence[np.ndarray]) -> np.ndarray:
        """Offsets in the flattened array."""
        copies = lanes.values.get(self.name, np.zeros(lanes.count, np.int64))
        if not lanes.count:
            return copies
        try:
            return np.ravel_multi_index((copies, *positions), lanes.world.arrays[self.name].shape)
        except ValueError:
            raise Unfit("out of bounds") from None

    def flat(self, lanes: Lanes) -> np.ndarray:
        return lanes.world.arrays[self.name].reshape(-1)

    def stored(self, values: np.ndarray) -> np.ndarray:
        return exactly(values, self.dtype) if self.may_keep_precision else convert(values, self.dtype)


def listed(items: Sequence[object]) -> str:
    return ", ".join(map(str, items))


def positions_of(subscripts: Sequence[Expression], lanes: Lanes) -> list[np.ndarray]:
    return [subscript.evaluate(lanes).astype(np.int64) for subscript in subscripts]


def literal(value: float, dtype: DType = DType.I64, text: str | None = None) -> Expression:
    """`dtype` is the type that its surroundings will give it."""
    return Expression(text or str(value), dtype, lambda lanes: np.full(lanes.count, value, held_as(dtype)))


def size(name: str) -> Expression:
    return Expression(name, DType.I64, lambda lanes: np.full(lanes.count, lanes.world.sizes[name]))


def named(name: str, dtype: DType = DType.I64) -> Expression:
    return Expression(name, dtype, lambda lanes: lanes.values[name])


def respelled(expression: Expression, text: str) -> Expression:
    return Expression(text, expression.dtype, expression.evaluate)


def read(tensor: Tensor, subscripts: Sequence[Expression], brackets: str) -> Expression:
    def evaluate(lanes: Lanes) -> np.ndarray:
        return tensor.flat(lanes)[tensor.locate(lanes, positions_of(subscripts, lanes))]

    return Expression(tensor.spell(subscripts, brackets), tensor.dtype, evaluate)


def padded(tensor: Tensor, subscripts: Sequence[Expression], brackets: str, fill: int | None) -> Expression:
    """With no `fill`, the nearest element."""

    def evaluate(lanes: Lanes) -> np.ndarray:
        pairs = list(zip(positions_of(subscripts, lanes), tensor.shape_in(lanes.world), strict=True))
        if fill is None:
            return tensor.flat(lanes)[tensor.locate(lanes, [np.clip(at, 0, extent - 1) for at, extent in pairs])]
        inside = np.all([(at >= 0) & (at < extent) for at, extent in pairs], axis=0)
        values = np.full(lanes.count, fill, held_as(tensor.dtype))
        values[inside] = tensor.flat(lanes)[tensor.locate(lanes.select(inside), [at[inside] for at, _ in pairs])]
        return values

    text = f"pad({tensor.spell(subscripts, brackets)}, {'edge' if fill is None else fill})"
    return Expression(text, tensor.dtype, evaluate)


def cast(operand: Expression, dtype: DType) -> Expression:
    return Expression(f"{dtype}({operand})", dtype, lambda lanes: convert(operand.evaluate(lanes), dtype))


def bitcast(operand: Expression, source: DType, target: DType) -> Expression:
    """Between integers only: the signs of zeros and the payloads of NaNs are not pinned down."""
    bits = cast(operand, source)
    return Expression(f"bitcast({bits}, {target})", target, lambda lanes: bits.evaluate(lanes).view(held_as(target)))


def apply(operator: str, *given: Expression | int) -> Expression:
    """An operator or a built-in. A plain number is a literal, and takes the type of the operation."""
    types = [operand.dtype for operand in given if isinstance(operand, Expression)]
    inner = reduce(promote, types, types[0])
    operands = [operand if isinstance(operand, Expression) else literal(operand, inner) for operand in given]
    outer = DType.BOOL if operator in COMPARISONS else inner

    def evaluate(lanes: Lanes) -> np.ndarray:
        values = [convert(operand.evaluate(lanes), inner) for operand in operands]
        if operator == "fma":
            exactly(values[0] * values[1], inner)
        return exactly(OPERATIONS[operator](*values), outer)

    if operator.isalpha():
        return Expression(f"{operator}({listed(operands)})", outer, evaluate)
    if len(operands) == 1:
        return Expression(f"{operator}{operands[0].within(_TIGHTEST)}", outer, evaluate, _TIGHTEST - 1)
    left, right = operands
    return _infix(operator, left, right, outer, evaluate)


def _infix(
    operator: str, left: Expression, right: Expression, dtype: DType, evaluate: Callable[[Lanes], np.ndarray]
) -> Expression:
    level = _PRECEDENCE[operator]
    # A chain of comparisons is refused, as the slip that it nearly always is.
    floors = (_PRECEDENCE["<<"],) * 2 if operator in COMPARISONS else (level, level + 1)
    return Expression(f"{left.within(floors[0])} {operator} {right.within(floors[1])}", dtype, evaluate, level)


def choose(condition: Expression, yes: Expression, no: Expression) -> Expression:
    dtype = DType.BOOL if yes.dtype is no.dtype is DType.BOOL else promote(yes.dtype, no.dtype)

    def evaluate(lanes: Lanes) -> np.ndarray:
        taken, values = condition.evaluate(lanes).astype(bool), np.zeros(lanes.count, held_as(dtype))
        for side, which in ((yes, taken), (no, ~taken)):
            values[which] = convert(side.evaluate(lanes.select(which)), dtype)
        return values

    return Expression(f"{condition.within(1)} ? {yes.within(1)} : {no}", dtype, evaluate, 0)


def logical(operator: str, left: Expression, right: Expression) -> Expression:
    settled = literal(operator == "||", DType.BOOL)
    sides = (settled, right) if operator == "||" else (right, settled)
    return _infix(operator, left, right, DType.BOOL, choose(left, *sides).evaluate)


def negated(condition: Expression) -> Expression:
    return Expression(f"!{condition.within(_TIGHTEST)}", DType.BOOL, lambda lanes: ~condition.evaluate(lanes))
