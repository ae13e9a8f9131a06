"""A program under construction, with the calls that will test it. Each statement runs as soon as it is added."""

import copy
import itertools
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from random import Random
from typing import TypeVar

import numpy as np

from texpr_mlir.base.dtypes import DType
from tools.fuzz.arithmetic import Unfit, convert, held_as
from tools.fuzz.oracle import Expression, Lanes, Tensor, World, literal, size
from tools.fuzz.statements import Index, Statement, declare

T = TypeVar("T")
_TYPES = [DType.F32] * 10 + [DType.I32] * 4 + [DType.F16, DType.BF16, DType.I64]
_TYPES += [dtype for dtype in DType if not dtype.is_for_storage]


@dataclass(frozen=True)
class Part:
    """What an iteration may touch of a tensor without a race: `owned` fixes some subscripts."""

    tensor: Tensor
    owned: tuple[Expression | None, ...]
    is_writable: bool = True
    only_operator: str | None = None  # Iterations share it, so it may be reduced into and not read.

    @staticmethod
    def whole(tensor: Tensor, *, is_writable: bool = True) -> "Part":
        return Part(tensor, (None,) * len(tensor.shape), is_writable)

    @property
    def free_extents(self) -> list[Expression]:
        return [extent for extent, fixed in zip(self.tensor.shape, self.owned, strict=True) if fixed is None]

    def filled(self, free: Sequence[T]) -> list[T | Expression]:
        rest = iter(free)
        return [fixed or next(rest) for fixed in self.owned]


@dataclass(frozen=True)
class Scope:
    parts: tuple[Part, ...] = ()
    indices: tuple[Index, ...] = ()
    brackets: str = "[]"

    def with_indices(self, indices: Sequence[Index], brackets: str = "[]") -> "Scope":
        return Scope(self.parts, (*self.indices, *indices), brackets)

    def with_part(self, part: Part) -> "Scope":
        return replace(self, parts=(*self.parts, part))

    @property
    def readable(self) -> list[Part]:
        return [part for part in self.parts if part.only_operator is None]


@dataclass
class Contents:
    worlds: list[World]
    items: list[str] = field(default_factory=list)
    parameters: list[Tensor] = field(default_factory=list)
    updated: list[Tensor] = field(default_factory=list)
    results: list[Tensor] = field(default_factory=list)
    approximate: list[Tensor] = field(default_factory=list)
    parts: list[Part] = field(default_factory=list)
    body: list[str] = field(default_factory=list)
    defines: dict[str, int] = field(default_factory=dict)

    def copied(self) -> "Contents":
        others = {name: copy.copy(value) for name, value in vars(self).items() if name != "worlds"}
        return Contents(copy.deepcopy(self.worlds), **others)


class Draft:
    def __init__(self, random: Random, worlds: list[World]):
        self.random = random
        self.contents = Contents(worlds)
        self.sizes = [size(name) for name in worlds[0].sizes]
        self._numbers = itertools.count()
        self._data = np.random.default_rng(random.randrange(2**16))

    def chance(self, probability: float) -> bool:
        return self.random.randrange(100) >= 100 * (1 - probability)  # So that Hypothesis shrinks towards "no".

    def pick(self, options: Sequence[T]) -> T:
        if not options:
            raise Unfit("nothing to choose from")
        return options[self.random.randrange(len(options))]

    def weighted(self, weights: Mapping[T, int]) -> T:
        return self.pick([option for option, weight in weights.items() for _ in range(weight)])

    def shuffled(self, items: Sequence[T]) -> list[T]:
        rest = list(items)
        return [rest.pop(self.random.randrange(len(rest))) for _ in items]

    def name(self, prefix: str) -> str:
        return f"{prefix}_{next(self._numbers)}"

    def dtype(self) -> DType:
        return self.pick(_TYPES)

    def extent(self) -> Expression:
        return literal(self.pick([1, 2, 3, 4, 5, 8, 32, 33])) if self.chance(0.15) else self.pick(self.sizes)

    def shape(self) -> tuple[Expression, ...]:
        if self.contents.parts and self.chance(0.5):
            return self.pick(self.contents.parts).tensor.shape
        return tuple(self.extent() for _ in range(self.pick([1, 1, 1, 2, 2, 2, 2, 3, 0])))

    def index(self, extent: Expression) -> Index:
        return Index(self.name("i"), extent)

    @property
    def scope(self) -> Scope:
        return Scope(tuple(self.contents.parts))

    def parameter(
        self,
        shape: Sequence[Expression],
        dtype: DType | None = None,
        values: Callable[[World, np.random.Generator], np.ndarray] | None = None,
        *,
        is_mut: bool = False,
    ) -> Tensor:
        is_scalar = not shape and not is_mut and self.chance(0.7)
        tensor = Tensor(self.name("x"), dtype or self.dtype(), tuple(shape), is_scalar)
        is_wild = self.chance(0.15)
        for world in self.contents.worlds:
            data = values(world, self._data) if values else self._random_values(tensor, world, is_wild)
            world.inputs[tensor.name] = convert(data.reshape(-1), tensor.dtype).reshape(tensor.shape_in(world))
            world.arrays[tensor.name] = world.inputs[tensor.name][None].copy()
        self.contents.parameters.append(tensor)
        self.contents.updated += [tensor] * is_mut
        self.contents.parts.append(Part.whole(tensor, is_writable=is_mut))
        return tensor

    def _random_values(self, tensor: Tensor, world: World, is_wild: bool) -> np.ndarray:
        count, dtype = int(np.prod(tensor.shape_in(world))), tensor.dtype
        least, greatest = (-3, 3) if dtype.is_float else dtype.limits
        values = self._data.integers(max(least, -3), min(greatest, 3) + 1, count).astype(held_as(dtype))
        rare = self._data.random(count) < 2 / (count + 6)
        if dtype.is_float:
            values *= 0.5 if is_wild else 1
            values[rare & world.has_specials] = self._data.choice([np.nan, np.inf, -np.inf], count)[
                rare & world.has_specials
            ]
        elif is_wild:
            drawn = np.int8 if dtype.is_packed else held_as(dtype)
            values = self._data.integers(least, greatest, count, drawn, endpoint=True).astype(held_as(dtype))
            values[rare] = self._data.choice(np.array([least, greatest], held_as(dtype)), count)[rare]
        return values

    def result(self, shape: Sequence[Expression], dtype: DType) -> Tensor:
        tensor = Tensor(self.name("y"), dtype, tuple(shape))
        for world in self.contents.worlds:
            declare(tensor).run(Lanes(world))
        self.contents.results.append(tensor)
        return tensor

    def destination(self, shape: Sequence[Expression], dtype: DType | None = None) -> Tensor:
        """A new result, `mut` parameter or temporary."""
        kind, dtype = self.pick(["result", "result", "let", "let", "mut"]), dtype or self.dtype()
        if kind == "mut":
            return self.parameter(shape, dtype, is_mut=True)
        if kind == "result":
            tensor = self.result(shape, dtype)
        else:
            tensor = Tensor(self.name("t"), dtype, tuple(shape), may_keep_precision=True)
            self.add(declare(tensor, literal(1, text="1")) if self.chance(0.2) else declare(tensor))
        self.contents.parts.append(Part.whole(tensor))
        return tensor

    def tile(self, choices: Sequence[int]) -> str:
        """A tile parameter or a constant, in one of its spellings."""
        name, value = self.name("T"), self.pick(choices)
        kind = self.pick(["tile", "tile", "options", "free", "define"])
        if kind == "define":
            self.contents.defines[name] = value
        elif kind != "free":
            other = self.pick([choice for choice in choices if choice != value])
            self.contents.items.append(f"tile {name} " + (f"= {value}" if kind == "tile" else f"in ({value}, {other})"))
        return name

    def add(self, statement: Statement) -> None:
        for world in self.contents.worlds:
            world.steps = 0
            statement.run(Lanes(world))
        self.contents.body += statement.text.splitlines()

    def attempt(self, maker: Callable[["Draft"], None]) -> bool:
        """Whether what `maker` added has one right answer in every world. If not, it is taken out again."""
        before = self.contents.copied()
        try:
            with np.errstate(all="ignore"):
                maker(self)
        except Unfit:
            self.contents = before
            return False
        return True

    def mentions(self, name: str) -> int:
        return len(re.findall(rf"\b{name}\b", "\n".join(self.contents.body)))
