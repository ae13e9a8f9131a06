"""PTX ISA, "cvt"."""

from collections.abc import Callable

import ml_dtypes
import numpy as np

from texpr_mlir.sim.isa.operation import Operation, Run
from texpr_mlir.sim.isa.rounding import DIRECTIONS, flush, narrow, rectify, saturate
from texpr_mlir.sim.isa.table import instruction
from texpr_mlir.sim.ptx.types import Array, Type

Conversion = Callable[[Array], Array]
_TO_INTEGRAL = {"rni": np.rint, "rzi": np.trunc, "rmi": np.floor, "rpi": np.ceil}


@instruction("cvt")
def _cvt(op: Operation) -> Run:
    to, source = op.type(), op.type()
    convert = _conversion(op, to.element or to, source.element or source)
    if source.element:
        halves = source.element.dtype
        return op.map(lambda a: convert(a.view(halves)).view(to.dtype), to, source)
    if to.element:

        def pack(upper: Array, lower: Array) -> Array:
            return convert(np.stack(np.broadcast_arrays(lower, upper), axis=1).reshape(-1)).view(to.dtype)

        return op.map(pack, to, source, source)
    return op.map(convert, to, source)


def _conversion(op: Operation, to: Type, source: Type) -> Conversion:
    if source.name[0] in "su" and to.name[0] in "su":
        return _between_integers(op, to, source)
    if to.name[0] in "su":
        return _to_integer(op, to, source)
    if to.name == "tf32":
        op.require("rna")
        return lambda a: np.where(np.isfinite(a), a.view(np.uint32) + 0x1000 >> 13 << 13, a.view(np.uint32))
    return _to_float(op, to, source)


def _between_integers(op: Operation, to: Type, source: Type) -> Conversion:
    if not op.take("sat"):
        return lambda a: a.astype(to.dtype)
    own, wanted = np.iinfo(source.dtype), np.iinfo(to.dtype)
    low, high = max(own.min, wanted.min), min(own.max, wanted.max)
    return lambda a: a.clip(low, high).astype(to.dtype)


def _to_integer(op: Operation, to: Type, source: Type) -> Conversion:
    integral, flushes, limits = _TO_INTEGRAL[op.require(*_TO_INTEGRAL)], op.take("ftz"), np.iinfo(to.dtype)
    op.take("sat")  # It always does.
    for_nan = np.array([1 << to.bits - 1 if 64 in (to.bits, source.bits) else 0], np.uint64).astype(to.dtype)

    def convert(a: Array) -> Array:
        whole = np.maximum(integral((flush(a) if flushes else a).astype(np.float64)), float(limits.min))
        result = np.where(whole >= float(limits.max), to.dtype.type(limits.max), whole.astype(to.dtype))
        return np.where(np.isnan(whole), for_nan, result)

    return convert


def _to_float(op: Operation, to: Type, source: Type) -> Conversion:
    direction, integral = op.take(*DIRECTIONS) or "rn", op.take(*_TO_INTEGRAL)
    flushes, clamp, stays_finite = op.take("ftz"), op.take("sat", "relu"), op.take("satfinite")
    # A long double holds any 64-bit integer on both x86-64 and AArch64.
    wide = {"s64": np.longdouble, "u64": np.longdouble, "s32": float, "u32": float, "f64": float}.get(source.name, "f4")
    largest = float(ml_dtypes.finfo(to.dtype).max)

    def convert(a: Array) -> Array:
        exact = (flush(a) if flushes and source.name == "f32" else a).astype(wide, copy=False)
        if integral:
            exact = _TO_INTEGRAL[integral](exact)
        result = narrow(exact.clip(-largest, largest) if stays_finite else exact, to.dtype, direction)
        if flushes and to.name == "f32":
            result = flush(result)
        return result if not clamp else saturate(result) if clamp == "sat" else rectify(result)

    return convert
