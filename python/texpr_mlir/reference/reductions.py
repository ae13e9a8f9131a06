"""Combine the lanes that update one element. Sums of products go to BLAS, and are never written out in full."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from texpr_mlir.dialect.ops import Kind
from texpr_mlir.reference.scalars import COMBINERS, identity

_STEP = 2**18  # The terms that are written out at once, where BLAS does not apply.
_BLAS_WORK = 4096  # For fewer multiplications than this in each matrix product, a call costs more than it saves.


@dataclass(frozen=True, slots=True)
class Product:
    """A multiplication that is put off, because all that happens to it is that it is added to something."""

    left: Any
    right: Any

    def factors(self) -> list[Any]:
        sides = (self.left, self.right)
        return [factor for side in sides for factor in (side.factors() if type(side) is Product else [side])]

    @property
    def dtype(self) -> np.dtype:
        return self.left.dtype


def forced(value: Any) -> Any:
    return forced(value.left) * forced(value.right) if type(value) is Product else value


def padded(value: Any, rank: int) -> Any:
    """The same lanes with an array axis for every loop."""
    value = np.asarray(value)
    return value.reshape((1,) * (rank - value.ndim) + value.shape)


def reduce(combiner: Kind, value: Any, mask: Any, lanes: Sequence[int], axes: tuple[int, ...]) -> Any:
    """Combine along `axes` of `lanes`, the shape of all the loops, keeping each as length 1."""
    if type(value) is Product and (mask is None or all(padded(mask, len(lanes)).shape[axis] == 1 for axis in axes)):
        total = _sum_of_products([padded(factor, len(lanes)) for factor in value.factors()], lanes, axes)
        if total is not None:
            return total
    value = forced(value)
    if mask is not None:
        value = np.where(mask, value, identity(combiner, value.dtype))
    value = padded(value, len(lanes))
    value = np.broadcast_to(value, [lanes[axis] if axis in axes else length for axis, length in enumerate(value.shape)])
    working = np.float64 if combiner is Kind.ADD and value.dtype.kind == "f" else value.dtype
    return COMBINERS[combiner].reduce(value, axes, working, keepdims=True).astype(value.dtype)


def _varying(factor: Any) -> set[int]:
    return {axis for axis, length in enumerate(factor.shape) if length > 1}


def _sum_of_products(factors: list[Any], lanes: Sequence[int], axes: tuple[int, ...]) -> Any:
    """None if the product is no larger than its factors, so that nothing is gained."""
    merged: list[Any] = []
    for factor in sorted(factors, key=lambda factor: -factor.size):
        host = next((at for at, other in enumerate(merged) if _varying(factor) <= _varying(other)), None)
        if host is None:
            merged.append(factor)
        else:
            merged[host] = merged[host] * factor
    if len(merged) < 2:
        return None
    on_left, on_right = _varying(merged[0]), _varying(merged[1])
    if len(merged) == 2 and set(axes) <= on_left & on_right:
        rows, columns = sorted(on_left - on_right), sorted(on_right - on_left)
        if prod(lanes[axis] for axis in (*rows, *columns, *axes)) >= _BLAS_WORK:
            return _matrix_product(merged[0], merged[1], lanes, rows, columns, list(axes))
    return _sum_by_steps(merged, lanes, axes)


def _sum_by_steps(factors: Sequence[Any], lanes: Sequence[int], axes: tuple[int, ...]) -> Any:
    """A few positions of the innermost loop at a time, as that is the one whose length no budget has limited."""
    first, total = axes[0], None
    length = max(1, _STEP // (prod(lanes) // lanes[first]))
    for start in range(0, lanes[first], length):
        cut = (slice(None),) * first + (slice(start, start + length),)
        term, *rest = (factor[cut] if factor.shape[first] > 1 else factor for factor in factors)
        for factor in rest:
            term = term * factor
        part = [*lanes[:first], min(length, lanes[first] - start), *lanes[first + 1 :]]
        if any(part[axis] > 1 for axis in axes):
            term = reduce(Kind.ADD, term, None, part, axes)
        total = term if total is None else np.add(total, term, out=total)
    return total


def _matrix_product(
    left: Any, right: Any, lanes: Sequence[int], rows: list[int], columns: list[int], inner: list[int]
) -> Any:
    batch = [axis for axis in range(len(lanes)) if axis not in (*rows, *columns, *inner)]
    dtype, depth = left.dtype, prod(lanes[axis] for axis in inner)
    # Integers are exact in doubles while no sum can reach 2^53. Past that, NumPy's own loop wraps as the language does.
    is_exact = dtype.kind == "f" or _magnitude(left) * _magnitude(right) * depth < 2**53

    def matrices(factor: Any, first: list[int], second: list[int], absent: list[int]) -> Any:
        ordered = np.ascontiguousarray(
            factor.transpose(batch + first + second + absent), np.float64 if is_exact else dtype
        )
        return ordered.reshape(-1, prod(lanes[axis] for axis in first), prod(lanes[axis] for axis in second))

    total = matrices(left, rows, inner, columns) @ matrices(right, inner, columns, rows)
    if dtype.kind != "f" and is_exact:
        total = total.astype(np.int64)
    shape = [left.shape[axis] for axis in batch] + [lanes[axis] for axis in rows + columns] + [1] * len(inner)
    return total.astype(dtype).reshape(shape).transpose(np.argsort(batch + rows + columns + inner))


def _magnitude(integers: Any) -> int:
    return max(int(integers.max()), -int(integers.min()))
