"""PTX ISA, "Floating-Point Instructions" and "Half Precision Floating-Point Instructions".

An `.approx` instruction gives the correctly rounded result, which is within the error that the ISA allows.
"""

from collections.abc import Callable
from functools import partial

import ml_dtypes
import numpy as np

from texpr_mlir.sim.isa.operation import Operation, Run
from texpr_mlir.sim.isa.rounding import DIRECTIONS, compute, flush, fma_of_halves, narrow, rectify, saturate
from texpr_mlir.sim.isa.table import instruction
from texpr_mlir.sim.ptx.types import FLOATS, PRED, Array, Type

Function = Callable[..., Array]


def _map(op: Operation, function: Function, type: Type, arity: int) -> Run:
    """Applies `.ftz`, `.sat` and `.relu` around `function`, and runs it on both halves of a packed type."""
    flushes, clamp = op.take("ftz"), op.take("sat", "relu")

    def modified(*operands: Array) -> Array:
        result = flush(function(*map(flush, operands))) if flushes else function(*operands)
        return result if not clamp else saturate(result) if clamp == "sat" else rectify(result)

    scalar = modified if flushes or clamp else function

    def packed(*operands: Array) -> Array:
        assert type.element is not None
        return scalar(*[each.view(type.element.dtype).reshape(-1, 2) for each in operands]).reshape(-1).view(type.dtype)

    return op.map(packed if type.element else scalar, type, *[type] * arity)


def _direction(op: Operation, type: Type) -> str:
    return (op.take(*DIRECTIONS) if type.name in ("f32", "f64") else op.take("rn")) or "rn"


# NumPy works on 16-bit floats in float32, which has enough bits that rounding twice is harmless for these.
_ARITHMETIC = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide, "sqrt": np.sqrt}


@instruction(*_ARITHMETIC, types=FLOATS)
def _arithmetic(op: Operation) -> Run:
    type = op.type()
    direction = _direction(op, type)
    function: Function = _ARITHMETIC[op.name] if direction == "rn" else partial(compute, op.name, direction)
    if op.take("approx", "full") == "approx" and op.name == "div":
        function = _approximate_quotient
    return _map(op, function, type, 1 if op.name == "sqrt" else 2)


def _approximate_quotient(a: Array, b: Array) -> Array:
    """`div.approx` multiplies by a reciprocal, which is 0 beyond 2^126."""
    return np.where(np.abs(b) > np.float32(2.0**126), a * np.copysign(np.float32(0), b), a / b)


@instruction("fma", "mad", types=FLOATS)
def _fma(op: Operation) -> Run:
    type = op.type()
    direction = _direction(op, type)
    return _map(op, partial(compute, "fma", direction) if type.name in ("f32", "f64") else fma_of_halves, type, 3)


_APPROXIMATE: dict[str, Function] = {
    "rcp": np.reciprocal,
    "rsqrt": lambda a: 1 / np.sqrt(a),
    "ex2": np.exp2,
    "lg2": np.log2,
    "sin": np.sin,
    "cos": np.cos,
    "tanh": np.tanh,
}


@instruction(*_APPROXIMATE, types=FLOATS)
def _approximate(op: Operation) -> Run:
    type, function = op.type(), _APPROXIMATE[op.name]
    if op.name == "rcp" and (direction := op.take(*DIRECTIONS)):
        return _map(op, lambda a: compute("div", direction, np.ones(1, a.dtype), a), type, 1)
    op.require("approx")
    if type.name == "f64" and "ftz" in op.modifiers:
        return _map(op, lambda a: _upper_word(function(_upper_word(a))), type, 1)
    return _map(op, lambda a: narrow(function(a.astype(np.float64)), a.dtype, "rn"), type, 1)


def _upper_word(a: Array) -> Array:
    """`rcp.approx.ftz.f64` and `rsqrt.approx.ftz.f64` read and write only the upper 32 bits."""
    return np.where(np.isnan(a), np.nan, (a.view(np.uint64) >> 32 << 32).view(np.float64))


def _bits(a: Array) -> Array:
    return a.view(f"u{a.itemsize}")


def _sign(a: Array) -> int:
    return 1 << 8 * a.itemsize - 1


@instruction("abs", types=FLOATS)
def _abs(op: Operation) -> Run:
    return _map(op, lambda a: (_bits(a) & _sign(a) - 1).view(a.dtype), op.type(), 1)


@instruction("neg", types=FLOATS)
def _neg(op: Operation) -> Run:
    return _map(op, lambda a: (_bits(a) ^ _sign(a)).view(a.dtype), op.type(), 1)


@instruction("copysign", types=("f32", "f64"))
def _copysign(op: Operation) -> Run:
    return _map(op, lambda sign, size: np.copysign(size, sign), op.type(), 2)


@instruction("min", "max", types=FLOATS)
def _extreme(op: Operation) -> Run:
    largest, keeps_nan = op.name == "max", op.take("NaN")
    choose = (np.maximum if largest else np.minimum) if keeps_nan else (np.fmax if largest else np.fmin)
    break_tie = np.bitwise_and if largest else np.bitwise_or  # -0 is less than +0.

    def extreme(a: Array, b: Array) -> Array:
        chosen = choose(a, b)
        if not keeps_nan and (lost := np.isnan(chosen)).any():  # C's fmax gives NaN if either one signals.
            chosen = np.where(lost, np.where(np.isnan(a), b, a), chosen)
        bits = np.where(a == b, break_tie(_bits(a), _bits(b)), _bits(chosen))
        return np.where(np.isnan(chosen), _sign(a) - 1, bits).view(a.dtype)

    return _map(op, extreme, op.type(), 2)


def _is_subnormal(a: Array) -> Array:
    return (a != 0) & (np.abs(a) < ml_dtypes.finfo(a.dtype).smallest_normal)


_CLASSES: dict[str, Function] = {
    "finite": np.isfinite,
    "infinite": np.isinf,
    "number": lambda a: ~np.isnan(a),
    "notanumber": np.isnan,
    "normal": lambda a: np.isfinite(a) & ~_is_subnormal(a),  # The ISA counts zero as normal.
    "subnormal": _is_subnormal,
}


@instruction("testp", types=("f32", "f64"))
def _testp(op: Operation) -> Run:
    return op.map(_CLASSES[op.require(*_CLASSES)], PRED, op.type())
