"""Values for many iterations at once.

Each loop that runs side by side adds an axis. Axis 0, the outermost loop's, is the last of a NumPy array, so a value
from outside a loop broadcasts inside it unchanged, and a value takes room only along the axes that it varies on.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

_SAFE = 2**62  # Below this, arithmetic on Python's integers agrees with 64-bit arithmetic.


@dataclass(frozen=True, slots=True)
class Affine:
    """The index `base + sum(stride * position)`. Memory at such an index is a strided view, and needs no gather.

    `steps` gives the stride and the length of each axis that it varies on.
    """

    base: int
    steps: dict[int, tuple[int, int]]

    @property
    def span(self) -> tuple[int, int]:
        """The least and the greatest value."""
        reaches = [stride * (length - 1) for stride, length in self.steps.values()]
        return self.base + sum(r for r in reaches if r < 0), self.base + sum(r for r in reaches if r > 0)

    @property
    def is_injective(self) -> bool:
        """Whether different positions on its axes give different values. Errs towards no."""
        covered = 0
        for stride, length in sorted((abs(stride), length) for stride, length in self.steps.values()):
            if stride <= covered:
                return False
            covered += stride * (length - 1)
        return True

    def layout(self) -> tuple[list[int], list[int]]:
        """Its shape and strides, in NumPy's order."""
        axes = [self.steps.get(axis, (0, 1)) for axis in range(max(self.steps), -1, -1)]
        return [length for _, length in axes], [stride for stride, _ in axes]


# An `index` is an int, an Affine or an array of int64. Any other scalar is a NumPy scalar or array of its type.
Lanes = Any


def dense(value: Lanes) -> Any:
    """The value as a NumPy scalar or array."""
    if type(value) is int:
        return np.int64(value)
    if type(value) is not Affine:
        return value
    total: Any = np.int64(value.base)
    for axis, (stride, length) in value.steps.items():
        total = total + (np.arange(length, dtype=np.int64) * stride).reshape((length,) + (1,) * axis)
    return total


def as_index(value: Any) -> Lanes:
    """An array of int64, as an int if it is the same for all lanes by its shape."""
    return int(value.item()) if value.size == 1 else value


def _checked(value: Affine | int) -> bool:
    if isinstance(value, int):
        return -_SAFE < value < _SAFE
    return abs(value.base) < _SAFE and all(abs(s) * length < _SAFE >> 6 for s, length in value.steps.values())


def add(first: Lanes, second: Lanes) -> Lanes:
    if type(first) is int:
        first, second = second, first
    total: Affine | int | None = None
    if type(second) is int and type(first) is int:
        total = first + second
    elif type(second) is int and type(first) is Affine:
        total = Affine(first.base + second, first.steps)
    elif type(first) is Affine and type(second) is Affine:
        steps = dict(first.steps)
        for axis, (stride, length) in second.steps.items():
            steps[axis] = stride + steps.get(axis, (0, 0))[0], length
        steps = {axis: step for axis, step in steps.items() if step[0]}
        total = Affine(first.base + second.base, steps) if steps else first.base + second.base
    return total if total is not None and _checked(total) else as_index(dense(first) + dense(second))


def multiply(first: Lanes, second: Lanes) -> Lanes:
    if type(first) is int:
        first, second = second, first
    product: Affine | int | None = None
    if type(second) is int and type(first) is int:
        product = first * second
    elif type(second) is int and type(first) is Affine:
        steps = {axis: (stride * second, length) for axis, (stride, length) in first.steps.items()}
        product = Affine(first.base * second, steps) if second else 0
    return product if product is not None and _checked(product) else as_index(dense(first) * dense(second))


def subtract(first: Lanes, second: Lanes) -> Lanes:
    return add(first, multiply(second, -1))


def outside(index: Lanes, extent: Lanes) -> Any:
    """Where `index` is not in `0:extent`, or None if that is nowhere."""
    if type(extent) is int and type(index) in (int, Affine):
        least, greatest = (index, index) if type(index) is int else index.span
        if least >= 0 and greatest < extent:
            return None
    index = dense(index)
    bad = (index < 0) | (index >= dense(extent))
    return bad if bad.any() else None


def both(mask: Any, other: Any) -> Any:
    """The lanes that are in two masks. None stands for all lanes."""
    return other if mask is None else mask if other is None else mask & other


def shape_of(value: Lanes) -> Sequence[int]:
    return value.layout()[0] if type(value) is Affine else np.shape(value)


def at_first(where: Any, *values: Lanes) -> list[int]:
    """The values in one lane for which `where` holds."""
    where, *arrays = np.broadcast_arrays(where, *map(dense, values))
    lane = np.unravel_index(np.argmax(where), where.shape)
    return [int(array[lane]) for array in arrays]
