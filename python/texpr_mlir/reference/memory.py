"""Buffers and windows, and reading and writing them for many lanes at once."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from texpr_mlir.base.errors import Place
from texpr_mlir.dialect.ops import Edge, Kind
from texpr_mlir.reference import lanes
from texpr_mlir.reference.faults import fault
from texpr_mlir.reference.lanes import Affine, Lanes, both, dense
from texpr_mlir.reference.reductions import forced, padded, reduce
from texpr_mlir.reference.scalars import COMBINERS, cast, identity


@dataclass(eq=False)
class Buffer:
    """An argument, or a `let` with a copy for each lane. The copies are interleaved: `origin` is a lane's first."""

    name: str
    flat: np.ndarray
    extents: Sequence[Lanes]
    strides: Sequence[int]
    origin: Lanes = 0

    @staticmethod
    def of(name: str, array: np.ndarray) -> "Buffer":
        return Buffer(name, array.reshape(-1), array.shape, _strides(array.shape, 1))

    @staticmethod
    def new(name: str, dtype: np.dtype, extents: Sequence[Lanes], room: Sequence[int], axes: Sequence[int]) -> "Buffer":
        """`room` is the greatest of each extent, and `axes` are the lengths of the loops' axes."""
        steps = {axis: (prod(axes[:axis]), length) for axis, length in enumerate(axes)}
        flat = zeros([prod(room) * prod(axes)], dtype)
        return Buffer(name, flat, extents, _strides(room, prod(axes)), Affine(0, steps) if steps else 0)

    def strided(self, address: Affine) -> np.ndarray:
        shape, strides = address.layout()
        size = self.flat.itemsize
        return np.ndarray(
            shape, self.flat.dtype, self.flat.view(np.uint8), address.base * size, [s * size for s in strides]
        )


def zeros(shape: Sequence[int], dtype: np.dtype) -> np.ndarray:
    try:
        return np.zeros(shape, dtype)
    except ValueError:  # NumPy's answer to a size that no address space could hold.
        raise MemoryError from None


def _strides(shape: Sequence[int], innermost: int) -> list[int]:
    return [innermost * prod(shape[at + 1 :]) for at in range(len(shape))]


@dataclass(eq=False)
class Window:
    """`spans` has a start and an extent, or None for one that is dropped, for each dimension of the base."""

    base: "Buffer | Window"
    spans: Sequence[tuple[Lanes, Lanes]]
    edges: Sequence[Edge]
    pad: Any
    place: Place | None

    @property
    def name(self) -> str:
        return self.base.name

    @property
    def extents(self) -> list[Lanes]:
        return [extent for _, extent in self.spans if extent is not None]


@dataclass
class Target:
    """Where an access lands. Outside `mask` the address may be anything, unless `is_inside`."""

    buffer: Buffer
    address: Lanes
    mask: Any
    is_inside: bool
    pads: list[tuple[Any, Any]]  # The lanes that fall outside each level, outermost window first, and what they read.


def locate(
    base: Buffer | Window, indices: Sequence[Lanes], edges: Sequence[Edge], pad: Any, place: Place | None, mask: Any
) -> Target:
    """Follow an access through its windows. Raises if a lane in `mask` leaves a dimension that is not padded."""
    pads, is_inside = [], True
    while True:
        extents = base.extents
        strays = [lanes.outside(index, extent) for index, extent in zip(indices, extents, strict=True)]
        if any(stray is not None for stray in strays):
            is_inside = False
            for stray, edge in zip(strays, edges, strict=True):
                if stray is not None and edge is Edge.PAD:
                    pads.append((stray, pad))
                    mask = both(mask, ~stray)
            for dimension, stray in enumerate(strays):
                if stray is not None and edges[dimension] is not Edge.PAD and (bad := both(mask, stray)).any():
                    index, extent = lanes.at_first(bad, indices[dimension], extents[dimension])
                    name = f"`{base.name}`" if isinstance(base, Buffer) else f"a slice of `{base.name}`"
                    where = f"dimension {dimension} of {name}" if len(extents) > 1 else name
                    raise fault(place, f"index {index} is out of bounds for {where}, which has extent {extent}")
        if isinstance(base, Buffer):
            break
        rest = iter(indices)
        indices = [start if extent is None else lanes.add(start, next(rest)) for start, extent in base.spans]
        edges, pad, place = base.edges, base.pad, base.place
        base = base.base
    address = base.origin
    for index, stride in zip(indices, base.strides, strict=True):
        address = lanes.add(address, lanes.multiply(index, stride))
    return Target(base, address, mask, is_inside, pads)


def read(target: Target) -> Any:
    flat, address = target.buffer.flat, target.address
    if target.is_inside:
        return target.buffer.strided(address).copy() if type(address) is Affine else flat[address]
    zero = flat.dtype.type(0)
    value = flat.take(dense(address), mode="clip") if flat.size else zero
    for stray, pad in reversed(target.pads):
        value = np.where(stray, zero if pad is None else pad, value)
    return value


def write(target: Target, value: Any, combiner: Kind | None, shape: Sequence[int]) -> None:
    """`shape` is that of all the lanes. Of several that assign to one element, any may win."""
    address, mask = target.address, target.mask
    if mask is not None and not mask.any():
        return
    own = (1,) * (len(shape) - len(lanes.shape_of(address))) + tuple(lanes.shape_of(address))
    shared = tuple(axis for axis, length in enumerate(own) if length < shape[axis])
    if shared and combiner is not None:
        value = reduce(combiner, value, mask, shape, shared)
        mask = None if mask is None else padded(mask, len(shape)).any(shared, keepdims=True)
    value = forced(value)
    is_strided = type(address) is int or (type(address) is Affine and address.is_injective)
    if not (target.is_inside and is_strided) or (shared and combiner is None):
        _scatter(target.buffer.flat, address, value, mask, combiner)
        return
    flat = target.buffer.flat
    view = (flat[address : address + 1] if type(address) is int else target.buffer.strided(address)).reshape(own)
    where = True if mask is None else mask
    if combiner is None:
        np.copyto(view, value, where=where)
    elif value.dtype == flat.dtype:
        COMBINERS[combiner](view, value, out=view, where=where)
    else:
        np.copyto(view, cast(COMBINERS[combiner](cast(view, value.dtype), value), flat.dtype), where=where)


def _scatter(flat: np.ndarray, address: Lanes, value: Any, mask: Any, combiner: Kind | None) -> None:
    address, value, chosen = np.broadcast_arrays(dense(address), value, True if mask is None else mask)
    address, value = (address.ravel(), value.ravel()) if mask is None else (address[chosen], value[chosen])
    if combiner is None:
        flat[address] = value
        return
    is_float_sum = combiner is Kind.ADD and value.dtype.kind == "f"
    if value.dtype == flat.dtype and not is_float_sum:
        COMBINERS[combiner].at(flat, address, value)
        return
    touched, slot = np.unique(address, return_inverse=True)
    if is_float_sum:
        totals = np.bincount(slot, value, len(touched)).astype(value.dtype)
    else:
        totals = np.full(len(touched), identity(combiner, value.dtype))
        COMBINERS[combiner].at(totals, slot, value)
    flat[touched] = cast(COMBINERS[combiner](cast(flat[touched], value.dtype), totals), flat.dtype)
