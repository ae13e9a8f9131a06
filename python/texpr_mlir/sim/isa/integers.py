"""PTX ISA, "Integer Arithmetic Instructions" and "Extended-Precision Integer Arithmetic Instructions"."""

from collections.abc import Callable

import numpy as np

from texpr_mlir.sim.isa.operation import Operation, Run
from texpr_mlir.sim.isa.table import instruction
from texpr_mlir.sim.machine.batch import Batch
from texpr_mlir.sim.machine.lanes import Lanes
from texpr_mlir.sim.ptx.types import INTEGERS, TYPES, UNSIGNED, Array, Type

Binary = Callable[[Array, Array], Array]


def _remainder(a: Array, b: Array) -> Array:
    return np.where(b == 0, ~b, np.fmod(a, b))


def _quotient(a: Array, b: Array) -> Array:
    """Rounds toward zero. The ISA leaves division by zero open; it gives all ones here."""
    quotient = a // b if a.dtype.kind == "u" else (a - np.fmod(a, b)) // b
    return quotient if b.all() else np.where(b == 0, ~b, quotient)


_BINARY: dict[str, Binary] = {
    "add": np.add,
    "sub": np.subtract,
    "div": _quotient,
    "rem": _remainder,
    "min": np.minimum,
    "max": np.maximum,
}


@instruction(*_BINARY, types=INTEGERS)
def _binary(op: Operation) -> Run:
    type, function = op.type(), _BINARY[op.name]
    if op.name in ("add", "sub") and op.take("cc"):
        return _with_carry(op, type, carries_in=False, carries_out=True)
    if type.name == "s32" and op.take("sat"):
        low, high = -(2**31), 2**31 - 1
        return op.map(lambda a, b: function(a.astype(np.int64), b).clip(low, high).astype(np.int32), type, type, type)
    if op.take("relu"):
        return op.map(lambda a, b: np.maximum(function(a, b), 0), type, type, type)
    return op.map(function, type, type, type)


@instruction("add", "min", "max", types=("s16x2", "u16x2"), sm=90)
def _packed(op: Operation) -> Run:
    type, function, relu = op.type(), _BINARY[op.name], op.take("relu")
    assert type.element is not None
    element = type.element.dtype

    def pairwise(a: Array, b: Array) -> Array:
        pairs = function(a.view(element).reshape(-1, 2), b.view(element).reshape(-1, 2))
        return (np.maximum(pairs, 0) if relu else pairs).reshape(-1).view(type.dtype)

    return op.map(pairwise, type, type, type)


@instruction("abs", "neg", types=INTEGERS)
def _unary(op: Operation) -> Run:
    type = op.type()
    return op.map(np.abs if op.name == "abs" else np.negative, type, type)


@instruction("sad", types=INTEGERS)
def _sad(op: Operation) -> Run:
    type = op.type()
    return op.map(lambda a, b, c: c + np.where(a < b, b - a, a - b), type, type, type, type)


def _high_64(a: Array, b: Array) -> Array:
    x, y, mask = a.view(np.uint64), b.view(np.uint64), np.uint64(0xFFFFFFFF)
    middle = (x >> 32) * (y & mask) + ((x & mask) * (y & mask) >> 32)
    high = (x >> 32) * (y >> 32) + (middle >> 32) + ((x & mask) * (y >> 32) + (middle & mask) >> 32)
    # Read as unsigned, a negative factor is 2^64 too large.
    return (high - y * (a < 0) - x * (b < 0)).view(a.dtype)


def _product(op: Operation, type: Type) -> tuple[Binary, Type]:
    part = op.require("lo", "hi") if type.bits == 64 else op.require("lo", "hi", "wide")
    if part == "lo":
        return np.multiply, type
    if type.bits == 64:
        return _high_64, type
    wide = TYPES[f"{type.name[0]}{2 * type.bits}"]
    if part == "wide":
        return lambda a, b: np.multiply(a, b, dtype=wide.dtype), wide
    return lambda a, b: (np.multiply(a, b, dtype=wide.dtype) >> type.bits).astype(type.dtype), type


@instruction("mul", types=INTEGERS)
def _mul(op: Operation) -> Run:
    type = op.type()
    product, result = _product(op, type)
    return op.map(product, result, type, type)


@instruction("mad", types=INTEGERS)
def _mad(op: Operation) -> Run:
    type = op.type()
    if op.take("cc"):
        return _with_carry(op, type, carries_in=False, carries_out=True)
    product, result = _product(op, type)
    return op.map(lambda a, b, c: product(a, b) + c, result, type, type, result)


@instruction("mul24", "mad24", types=("s32", "u32"))
def _mul24(op: Operation) -> Run:
    type, shift = op.type(), 16 if op.require("lo", "hi") == "hi" else 0

    def product(a: Array, b: Array, c: Array | int = 0) -> Array:
        return (np.multiply(a << 8 >> 8, b << 8 >> 8, dtype=np.int64) >> shift).astype(type.dtype) + c

    return op.map(product, type, *[type] * (2 if op.name == "mul24" else 3))


@instruction("dp4a", "dp2a", types=("s32", "u32"))
def _dot(op: Operation) -> Run:
    first, second = op.type(), op.type()
    count = 4 if op.name == "dp4a" else 2
    start = 2 if count == 2 and op.require("lo", "hi") == "hi" else 0

    def dot(a: Array, b: Array, c: Array) -> Array:
        x = a.view(f"{first.dtype.kind}{4 // count}").reshape(-1, count)
        y = b.view(f"{second.dtype.kind}1").reshape(-1, 4)[:, start : start + count]
        return (np.multiply(x, y, dtype=np.int64).sum(axis=1) + c).astype(np.uint32)

    return op.map(dot, first, first, second, first)


@instruction("addc", "subc", "madc", types=INTEGERS)
def _carried(op: Operation) -> Run:
    return _with_carry(op, op.type(), carries_in=True, carries_out=bool(op.take("cc")))


def _with_carry(op: Operation, type: Type, *, carries_in: bool, carries_out: bool) -> Run:
    unsigned, subtracts = UNSIGNED[type.size_bytes], op.name.startswith("sub")
    product = _product(op, type)[0] if op.name.startswith("mad") else None
    write, reads = op.result(0, type), [op.source(index, type) for index in range(1, 4 if product else 3)]

    def run(batch: Batch, lanes: Lanes) -> None:
        values = [read(batch, lanes) for read in reads]
        a, b = (each.view(unsigned.dtype) for each in ((product(*values[:2]), values[2]) if product else values))
        carry = (batch.carry[lanes.threads] & carries_in).astype(unsigned.dtype)
        partial = a - b if subtracts else a + b
        total = partial - carry if subtracts else partial + carry
        if carries_out:
            batch.carry[lanes.threads] = (a < b) | (partial < carry) if subtracts else (partial < a) | (total < carry)
        write(batch, lanes, total)

    return run
