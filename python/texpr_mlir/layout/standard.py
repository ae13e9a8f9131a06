"""The layouts that instructions fix, and those that we choose where none does."""

import math
from collections.abc import Sequence

from texpr_mlir.layout.algebra import SWIZZLE_WIDTHS_BYTES, Axis, Factor, Layout

_LANES = 32
_VECTOR = 4  # Neighbours in one thread: 16 bytes of f32.


def row_major(shape: Sequence[int]) -> Layout:
    """
    >>> str(row_major((4, 8)))
    '[4:8@mem] [8:1@mem]'
    """
    return Layout(tuple((Factor(n, math.prod(shape[d + 1 :]), Axis.MEMORY),) for d, n in enumerate(shape)))


def column_major(shape: Sequence[int], element_bytes: int) -> Layout:
    """With 16 bytes after each column, so that a row spreads over the banks and columns stay aligned.

    >>> str(column_major((128, 16), element_bytes=4))
    '[128:1@mem] [16:132@mem]'
    """
    rows, columns = shape
    return Layout(((Factor(rows, 1, Axis.MEMORY),), (Factor(columns, rows + 16 // element_bytes, Axis.MEMORY),)))


def interleaved(shape: Sequence[int], block: int, vector: int) -> Layout:
    """For threads that each read a `block` of neighbours in a row: the `vector`s that they read at once lie together.

    >>> str(interleaved((16, 128), block=8, vector=4))
    '[16:128@mem] [16:4@mem, 2:64@mem, 4:1@mem]'
    """
    (rows, columns), threads = shape, shape[1] // block
    across = ((threads, vector), (block // vector, threads * vector), (vector, 1))
    return Layout(((Factor(rows, columns, Axis.MEMORY),), tuple(Factor(*each, Axis.MEMORY) for each in across)))


def swizzled(shape: Sequence[int], element_bytes: int) -> Layout | None:
    """Panels of whole columns, each as wide as its swizzle: what the copy engine writes and tensor cores read.

    >>> str(swizzled((64, 256), element_bytes=2))
    '[64:64@mem] [4:4096@mem, 64:1@mem] swizzle 128'
    """
    if len(shape) != 2 or shape[0] % 8 or 0 in shape:
        return None
    rows, columns = shape
    width_bytes = next((width for width in SWIZZLE_WIDTHS_BYTES if columns * element_bytes % width == 0), None)
    if width_bytes is None:
        return None
    width = width_bytes // element_bytes
    panels = (Factor(columns // width, rows * width, Axis.MEMORY), Factor(width, 1, Axis.MEMORY))
    return Layout(((Factor(rows, width, Axis.MEMORY),), panels), width_bytes)


def accumulator(shape: Sequence[int], warpgroups: int) -> Layout | None:
    """Each warpgroup holds an equal run of rows. PTX ISA, "Register Fragments and Shared Memory Matrix Layouts".

    >>> str(accumulator((64, 256), warpgroups=1))
    '[4:1@warp, 2:2@reg, 8:4@lane] [32:4@reg, 4:1@lane, 2:1@reg]'
    """
    if len(shape) != 2 or warpgroups < 1 or shape[0] % (64 * warpgroups) or shape[1] % 8 or 0 in shape:
        return None
    rows = (
        Factor(warpgroups, 4, Axis.WARP),
        Factor(shape[0] // (64 * warpgroups), shape[1] // 2, Axis.REGISTER),
        Factor(4, 1, Axis.WARP),
        Factor(2, 2, Axis.REGISTER),
        Factor(8, 4, Axis.LANE),
    )
    return Layout(
        (rows, (Factor(shape[1] // 8, 4, Axis.REGISTER), Factor(4, 1, Axis.LANE), Factor(2, 1, Axis.REGISTER)))
    )


def dealt(threads: Sequence[int], inner: Sequence[int], outer: Sequence[int]) -> Layout | None:
    """A box of threads, numbered in row-major order, that hold `inner` neighbours each, repeated `outer` times.

    None if a warp's edge falls inside a row of threads that it does not divide.

    >>> str(dealt(threads=(4, 16), inner=(1, 4), outer=(2, 1)))
    '[2:4@reg, 2:1@warp, 2:16@lane] [16:1@lane, 4:1@reg]'
    """
    dimensions: list[tuple[Factor, ...]] = []
    thread, register = 1, 1
    for count, near, far in zip(threads[::-1], inner[::-1], outer[::-1], strict=True):
        lanes = min(count, max(1, _LANES // thread))
        if count % lanes or (thread < _LANES and _LANES % (thread * lanes)):
            return None
        factors = (
            Factor(far, register * near, Axis.REGISTER),
            Factor(count // lanes, max(1, thread // _LANES), Axis.WARP),
            Factor(lanes, thread, Axis.LANE),
            Factor(near, register, Axis.REGISTER),
        )
        dimensions.insert(0, factors)
        thread, register = thread * count, register * near * far
    return Layout(tuple(dimensions))


def blocked(shape: Sequence[int], threads: int) -> Layout | None:
    """Give each thread a part that is as near square as it can be, since a product then loads the least.

    >>> blocked((128, 128), threads=256).span(Axis.REGISTER)
    64
    """
    counts = [1] * len(shape)
    while math.prod(counts) < threads:
        even = [d for d in range(len(shape)) if shape[d] // counts[d] % 2 == 0]
        if not even or 0 in shape:
            return None
        counts[max(even, key=lambda d: (shape[d] // counts[d], d))] *= 2
    if math.prod(counts) != threads:
        return None
    owned = [extent // count for extent, count in zip(shape, counts, strict=True)]
    inner = [math.gcd(n, _VECTOR) for n in owned]
    return dealt(counts, inner, [n // near for n, near in zip(owned, inner, strict=True)])


def by_rows(shape: Sequence[int], threads: int, vector: int) -> Layout | None:
    """Give each thread up to `vector` neighbours, and a warp as long a piece of a row as it can have.

    >>> str(by_rows((8, 1024), threads=128, vector=8))
    '[2:32@reg, 4:1@warp] [4:8@reg, 32:1@lane, 8:1@reg]'
    """
    if 0 in shape or math.prod(shape) % threads:
        return None
    if not shape:
        return Layout(())
    inner = [*[1] * (len(shape) - 1), math.gcd(vector, shape[-1], math.prod(shape) // threads)]
    counts = [*[1] * (len(shape) - 1), math.gcd(shape[-1] // inner[-1], threads, _LANES)]
    for axis in (*reversed(range(len(shape) - 1)), -1):
        counts[axis] *= math.gcd(shape[axis] // (inner[axis] * counts[axis]), threads // math.prod(counts))
    return dealt(counts, inner, [n // (count * near) for n, count, near in zip(shape, counts, inner, strict=True)])


def over_blocks(layout: Layout, axis: int, blocks: int) -> Layout:
    """The layout of a tile that is `blocks` times as long, of which each block of a cluster holds one stretch."""
    dimensions = list(layout.dimensions)
    dimensions[axis] = (Factor(blocks, 1, Axis.BLOCK), *dimensions[axis])
    return Layout(tuple(dimensions))


def for_transposing(side: int, element_bytes: int, vector: int) -> Layout:
    """A square that warps write along its rows and read down its columns, with no bank conflict either way.

    With single elements, each row is one word longer than it need be. With vectors, a thread reads that many rows, so
    those of neighbouring threads are made neighbours, which the swizzle then spreads.

    >>> str(for_transposing(64, element_bytes=4, vector=4))
    '[16:32@mem, 4:512@mem] [2:2048@mem, 32:1@mem] swizzle 128'
    """
    layout = swizzled((side, side), element_bytes) if vector > 1 else None
    if layout is None:
        row = side + max(1, 4 // element_bytes)
        return Layout(((Factor(side, row, Axis.MEMORY),), (Factor(side, 1, Axis.MEMORY),)))
    width = layout.swizzle_bytes // element_bytes
    rows = (Factor(side // vector, width, Axis.MEMORY), Factor(vector, side // vector * width, Axis.MEMORY))
    return Layout((rows, layout.dimensions[1]), layout.swizzle_bytes)
