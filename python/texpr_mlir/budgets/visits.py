"""The times that a block of a schedule is reached, side by side in NumPy arrays, with the indices at each.

Tensors are taken to be aligned. What they hold is unknown, which is None, unless `contents.py` has it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from mlir import ir

from texpr_mlir.base.dtypes import DType
from texpr_mlir.dialect import ops
from texpr_mlir.dialect.buffers import root_of, windows_over
from texpr_mlir.dialect.ops import ElemwiseOp, Kind, defining_op, literal_of
from texpr_mlir.dialect.types import Index, dtype_of
from texpr_mlir.reference import scalars

_MOST_VISITS = 2**19  # Of a loop's body. Beyond this, a random few of each loop's iterations stand for all.
MULTIPROCESSORS, CONTENTS = "multiprocessors", "contents"


@dataclass
class Visits:
    """`known` has the values of the IR, and the caller's own labels: each a number, or one for each visit."""

    weights: np.ndarray  # How many each stands for.
    known: dict[Any, Any]
    outer: "Visits | None" = None
    origins: np.ndarray = field(default_factory=lambda: np.zeros(0, int))  # Among the outer visits.

    def __getitem__(self, key: Index | str) -> Any:
        if isinstance(key, int):
            return np.int64(key)
        if key not in self.known:
            holder = self.outer
            while holder is not None and key not in holder.known:
                holder = holder.outer
            if holder is not None and self.outer is not None:
                found = self.outer[key]
                self.known[key] = found[self.origins] if np.ndim(found) else found
            else:
                self.known[key] = None if isinstance(key, str) else self._computed(key)
        return self.known[key]

    def each(self, key: Index | str) -> np.ndarray:
        """0 where it is unknown."""
        return np.broadcast_to(0 if (value := self[key]) is None else value, self.weights.shape)

    def _computed(self, value: ir.Value) -> Any:
        op = defining_op(value)
        if isinstance(op, ops.AlignedOp):
            return np.True_
        if isinstance(op, ops.MultiprocessorsOp):
            return self[MULTIPROCESSORS]
        if op is None or dtype_of(value.type).is_float:
            return None
        type_ = scalars.numpy_type(dtype_of(value.type))
        if (number := literal_of(value)) is not None:
            return np.asarray(number).astype(type_)[()]
        if isinstance(op, ops.ViewOp):
            return self._read(op)
        if not isinstance(op, ElemwiseOp):
            return None
        operands = [self[operand] for operand in op.operands]
        known = [operand for operand in operands if operand is not None]
        if len(known) < len(operands):  # Data leaves each range as long as it can be, and each condition true.
            is_limit = op.kind is Kind.MIN and known and literal_of(op.operands[1]) is None
            return (
                known[0] if is_limit or (op.kind is Kind.AND and known and dtype_of(value.type) is DType.BOOL) else None
            )
        if op.kind in scalars.FUNCTIONS:
            return scalars.FUNCTIONS[op.kind](*operands)
        return (scalars.cast if op.kind is Kind.CAST else scalars.bitcast)(operands[0], type_)

    def _read(self, read: ops.ViewOp) -> Any:
        """Beyond its tensor, the nearest element."""
        table, place = (self[CONTENTS] or {}).get(root_of(read.base)), list[Any]()
        for view in [read, *windows_over(read.base)]:
            starts, within = [self[subscript.start] for subscript in view.subscripts], iter(place)
            if table is None or not table.size or any(start is None for start in starts):
                return None
            place = [
                n + (0 if s.extent is None else next(within)) for n, s in zip(starts, view.subscripts, strict=True)
            ]
        assert table is not None
        found = table[tuple(np.clip(index, 0, n - 1) for index, n in zip(place, table.shape, strict=True))]
        return found.astype(scalars.numpy_type(dtype_of(read.result.type)))

    def where(self, holds: Any) -> "Visits":
        origins = np.flatnonzero(np.broadcast_to(holds, self.weights.shape))
        return Visits(self.weights[origins], {}, self, origins)

    def repeated(self, extents: Sequence[Any]) -> tuple["Visits", list[np.ndarray]]:
        """Once for each point of a box, whose unknown extents are 1. With the indices."""
        lengths = [np.broadcast_to(1 if n is None else np.maximum(n, 0), self.weights.shape) for n in extents]
        counts = np.prod([np.ones(len(self.weights), np.int64), *lengths], axis=0)
        is_few = counts.sum(dtype=float) <= _MOST_VISITS
        taken = counts if is_few else np.minimum(counts, max(1, _MOST_VISITS // len(counts)))
        origins = np.repeat(np.arange(len(counts)), taken)
        numbers, shares = np.arange(len(origins)) - (np.cumsum(taken) - taken)[origins], counts / np.maximum(taken, 1)
        shifts = np.random.default_rng(0).random(len(origins)) * (counts > taken)[origins]
        numbers, point = ((numbers + shifts) * shares[origins]).astype(np.int64), list[np.ndarray]()
        for length in reversed(lengths):
            numbers, index = np.divmod(numbers, length[origins])
            point.insert(0, index)
        return Visits((self.weights * shares)[origins], {}, self, origins), point
