"""Load a tile of a convolution's patches with the copy engine. PTX ISA, "Tensor Access Modes: im2col"."""

from collections.abc import Mapping
from typing import Any

from mlir import ir

from texpr_mlir.analysis.expressions import Dimension, evaluate, is_multiple, leaves, poly_of
from texpr_mlir.analysis.facts import INTERVAL_RULES, Facts
from texpr_mlir.analysis.intervals import Interval
from texpr_mlir.analysis.invariance import slice_of
from texpr_mlir.analysis.patches import ImageAxis, Patches, as_patches
from texpr_mlir.analysis.placement import gives_zeros
from texpr_mlir.analysis.poly import Poly
from texpr_mlir.base.architectures import CopyEngine
from texpr_mlir.dialect.buffers import level_of
from texpr_mlir.dialect.describe import buffer_name
from texpr_mlir.dialect.native import free_values
from texpr_mlir.dialect.ops import Kind, Level, ViewOp, defining_op
from texpr_mlir.dialect.scopes import launch_of, target_of
from texpr_mlir.dialect.structured import Structured
from texpr_mlir.dialect.traverse import is_defined_in
from texpr_mlir.dialect.types import Index, dtype_of, is_buffer, is_index
from texpr_mlir.layout import standard
from texpr_mlir.targets.nvvm import instructions
from texpr_mlir.targets.nvvm.control import hoist
from texpr_mlir.targets.nvvm.indices import Int
from texpr_mlir.targets.nvvm.kernel import Kernel
from texpr_mlir.targets.nvvm.pointers import advance
from texpr_mlir.targets.rules.rule import Declined

Limit = tuple[Poly, int, int]  # A function of the sizes, and the least and the most that it may be.

_MAX_TAPS = 16  # Along one axis of a filter whose extent is no literal.


def patches_of(statement: Structured) -> Patches | None:
    """If all that the statement does is to gather a tile of patches from global memory."""
    read = defining_op(statement.yielded)
    if not isinstance(read, ViewOp) or statement.maps != ((0, 1),) or level_of(read.base) is not Level.GLOBAL:
        return None
    return as_patches(read.base, [poly_of(s.start) for s in read.subscripts], 0, 1) if gives_zeros(read) else None


def _in_values(poly: Poly, statement: Structured) -> Poly:
    """With the values that the kernel has computed already, of which more is known, in place of their expressions."""
    used = free_values(statement.op)
    values = {poly_of(op.results[0]): op.results[0] for op in slice_of(used, is_buffer) if is_index(op.results[0])}
    return poly.substitute(lambda atom: Poly.atom(values.get(Poly.atom(atom), atom)))


def _interval(poly: Poly, interval_of: Any) -> Interval:
    def apply(kind: Kind, a: Interval | int, b: Interval | int) -> Interval:
        return INTERVAL_RULES[kind](*(Interval(x, x) if isinstance(x, int) else x for x in (a, b)))

    return apply(Kind.ADD, evaluate(poly, interval_of, apply), 0)


def _limits(patches: Patches, offsets: list[Interval], engine: CopyEngine) -> list[Limit] | Declined:
    name, bits = buffer_name(patches.images), dict(enumerate(engine.corner_bits, 1)).get(len(patches.axes))
    if bits is None or any(axis.step > engine.max_step for axis in patches.axes):
        return Declined(f"the images of `{name}` have over three axes, or a stride over {engine.max_step}")
    half = 2 ** (bits - 1)
    if any(not -half <= offset.low < half or offset.high - offset.low >= 2**bits for offset in offsets):
        return Declined(f"the filter reaches too far from each pixel of `{name}`")
    corners = [(axis.upper(offset.low), -half, half - 1) for axis, offset in zip(patches.axes, offsets, strict=True)]
    return [*corners, *((axis.pixels, 1, engine.max_extent) for axis in patches.axes)]


def limits_for(patches: Patches, op: ir.OpView, extents: Mapping[int, Index]) -> list[Limit] | Declined:
    """What a guard must say, for the tiles of a factor that has not been cut yet."""
    engine, facts = target_of(op).tma, Facts(op)
    assert engine is not None
    own = dict.fromkeys(leaf for axis in patches.axes for leaf in leaves(axis.offset))
    taps = {leaf: poly_of(extents[leaf.number]) for leaf in own if isinstance(leaf, Dimension)}
    sizes = {leaf for extent in taps.values() if extent.constant is None for leaf in leaves(extent)}

    def interval_of(leaf: Any) -> Interval:
        if leaf in taps:
            return Interval(0, (taps[leaf].constant or _MAX_TAPS) - 1)
        return Interval(1, _MAX_TAPS) if leaf in sizes and Poly.atom(leaf) in taps.values() else facts.interval(leaf)

    limits = _limits(patches, [_interval(axis.offset, interval_of) for axis in patches.axes], engine)
    return (
        limits
        if isinstance(limits, Declined)
        else [*limits, *((extent, 1, extent.constant or _MAX_TAPS) for extent in taps.values())]
    )


def decline_tile(patches: Patches, statement: Structured) -> Declined | None:
    """Besides what the engine needs of any tensor."""
    engine, facts, root = target_of(statement.op).tma, Facts(statement.op), patches.images
    if engine is None:
        return Declined(f"{target_of(statement.op).name} has no TMA")
    name, size_bytes, shape = buffer_name(root), dtype_of(root.type).size_bytes, statement.output.type.shape
    if min(shape) < 1 or shape[0] > engine.max_box_extent or standard.swizzled(shape, size_bytes) is None:
        return Declined(
            f"the tile must have a multiple of 8 rows up to {engine.max_box_extent}, of a multiple of 32 bytes"
        )
    if not is_multiple(patches.first_channel * size_bytes, engine.alignment_bytes):
        return Declined(
            f"the tile may not start on a multiple of {engine.alignment_bytes} bytes in a pixel of `{name}`"
        )
    polys = [patches.first_pixel, patches.first_channel, *(p for a in patches.axes for p in (a.offset, a.pixels))]
    sizes = [leaf for axis in patches.axes for leaf in leaves(axis.pixels)]
    if any(is_defined_in(leaf, statement.op) for poly in polys for leaf in leaves(poly)) or any(
        is_defined_in(leaf, launch_of(statement.op)) for leaf in sizes
    ):
        return Declined(f"data or a loop decides how the patches of `{name}` lie")
    pixel, channel = (_interval(_in_values(poly, statement), facts.interval) for poly in polys[:2])
    if min(pixel.low, channel.low) < 0 or not pixel.fits(32):
        return Declined(f"no guard says that the tile's place in `{name}` fits 32 bits")
    limits = _limits(patches, [_interval(axis.offset, facts.interval) for axis in patches.axes], engine)
    if isinstance(limits, Declined):
        return limits
    for poly, low, high in limits:
        known = _interval(poly, facts.interval).meet(facts.limits_of(poly))
        if known.low < low or known.high > high:
            return Declined(f"no guard says that the patches end near the edge of `{name}`")
    return None


def emit(patches: Patches, statement: Structured, kernel: Kernel) -> None:
    """For the one thread that a ring picks. Each panel is a load."""

    def value_of(poly: Poly) -> Int:
        return Int.of(
            evaluate(_in_values(poly, statement), kernel.__getitem__, lambda kind, a, b: Int.of(a).apply(kind, b))
        )

    def lower_of(axis: ImageAxis) -> int:
        return _interval(axis.offset, facts.interval).low

    home, facts, (rows, columns) = kernel[statement.output], Facts(statement.op), statement.output.type.shape
    width = home.layout.swizzle_bytes // home.dtype.size_bytes
    walks = [(axis.step, lower_of(axis), axis.upper(lower_of(axis))) for axis in patches.axes]
    tensor_map = kernel.tensor_map(patches.images, [rows, width], home.layout.swizzle_bytes, walks)
    count, corner = value_of(patches.first_pixel).assuming(Interval(0, 2**31 - 1)), list[Int]()
    for axis in reversed(patches.axes):
        pixels = value_of(axis.pixels).assuming(Interval(1, CopyEngine.max_extent))
        corner.insert(0, count % pixels * axis.step + lower_of(axis))
        count = count // pixels
    place = [index.as_bits(32) for index in (count, *corner)]
    for coordinate in place:
        hoist(coordinate)
    taps = [(value_of(axis.offset) - lower_of(axis)).as_bits(16) for axis in patches.axes]
    for panel in range(columns // width):
        channel = (value_of(patches.first_channel) + panel * width).apply(Kind.MIN, CopyEngine.max_extent)
        address = advance(home.pointer, panel * rows * home.layout.swizzle_bytes)
        instructions.tensor_load(address, tensor_map, [*place, channel.as_bits(32)], kernel.full_barrier, taps)
