"""PTX ISA, "Logic and Shift Instructions", and the instructions on bit fields.

NumPy's shifts saturate as PTX's do: a shift by the width or more leaves zeros, or copies of the sign.
"""

import numpy as np

from texpr_mlir.sim.isa.operation import Operation, Run
from texpr_mlir.sim.isa.table import instruction
from texpr_mlir.sim.ptx.types import BITS, INTEGERS, U32, UNSIGNED, Array

_LOGIC = {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}
_REVERSED_BYTES = np.array([int(f"{byte:08b}"[::-1], 2) for byte in range(256)], np.uint8)


@instruction(*_LOGIC, types=BITS | {"pred"})
def _logic(op: Operation) -> Run:
    type = op.type()
    return op.map(_LOGIC[op.name], type, type, type)


@instruction("not", "cnot", types=BITS | {"pred"})
def _not(op: Operation) -> Run:
    type = op.type()
    return op.map(np.invert if op.name == "not" else lambda a: (a == 0).astype(type.dtype), type, type)


@instruction("lop3", types=("b32",))
def _lop3(op: Operation) -> Run:
    type, table = op.type(), op.constant(4)

    def combine(a: Array, b: Array, c: Array, _: Array) -> Array:
        result = a & b & c & 0
        for row in range(8):
            if table >> row & 1:
                result |= (a if row & 4 else ~a) & (b if row & 2 else ~b) & (c if row & 1 else ~c)
        return result

    return op.map(combine, type, type, type, type, type)


@instruction("shl", "shr", types=BITS | INTEGERS)
def _shift(op: Operation) -> Run:
    type = op.type()
    shift = np.left_shift if op.name == "shl" else np.right_shift
    return op.map(lambda a, b: shift(a, np.minimum(b, type.bits).astype(type.dtype)), type, type, U32)


@instruction("shf", types=("b32",))
def _funnel_shift(op: Operation) -> Run:
    type, left, clamps = op.type(), op.require("l", "r") == "l", op.require("clamp", "wrap") == "clamp"

    def shift(low: Array, high: Array, amount: Array) -> Array:
        amount = np.minimum(amount, 32) if clamps else amount & 31
        return high << amount | low >> 32 - amount if left else high << 32 - amount | low >> amount

    return op.map(shift, type, type, type, type)


def _length(a: Array) -> Array:
    """The number of bits up to the highest that is set."""
    for shift in (1, 2, 4, 8, 16, 32):
        a = a | a >> shift
    return np.bitwise_count(a).astype(np.uint32)


@instruction("popc", types=("b32", "b64"))
def _popc(op: Operation) -> Run:
    return op.map(lambda a: np.bitwise_count(a).astype(np.uint32), U32, op.type())


@instruction("clz", types=("b32", "b64"))
def _clz(op: Operation) -> Run:
    type = op.type()
    return op.map(lambda a: type.bits - _length(a), U32, type)


@instruction("bfind", types=INTEGERS)
def _bfind(op: Operation) -> Run:
    type, as_shift = op.type(), op.take("shiftamt")

    def find(a: Array) -> Array:
        length = _length(np.where(a < 0, ~a, a))
        return np.where(length == 0, length - 1, type.bits - length) if as_shift else length - 1

    return op.map(find, U32, type)


@instruction("brev", types=("b32", "b64"))
def _brev(op: Operation) -> Run:
    type = op.type()
    return op.map(lambda a: _REVERSED_BYTES[a.byteswap().view(np.uint8)].view(type.dtype), type, type)


@instruction("bfe", types=INTEGERS)
def _bfe(op: Operation) -> Run:
    type = op.type()

    def extract(a: Array, start: Array, length: Array) -> Array:
        start, length = (start & 255).astype(type.dtype), (length & 255).astype(type.dtype)
        spare = type.bits - np.minimum(length, type.bits)
        return np.where(length == 0, 0, a >> start << spare >> spare)

    return op.map(extract, type, type, U32, U32)


@instruction("bfi", types=("b32", "b64"))
def _bfi(op: Operation) -> Run:
    type = op.type()

    def insert(field: Array, into: Array, start: Array, length: Array) -> Array:
        mask = (np.ones(1, type.dtype) << (length & 255)) - 1 << (start & 255)
        return into & ~mask | field << (start & 255) & mask

    return op.map(insert, type, type, type, U32, U32)


@instruction("szext", types=("s32", "u32"))
def _szext(op: Operation) -> Run:
    type, clamps = op.type(), op.require("clamp", "wrap") == "clamp"

    def extend(a: Array, length: Array) -> Array:
        spare = (32 - (np.minimum(length, 32) if clamps else length & 31)).astype(type.dtype)
        return a << spare >> spare

    return op.map(extend, type, type, U32)


@instruction("bmsk", types=("b32",))
def _bmsk(op: Operation) -> Run:
    type, limit = op.type(), 0xFFFFFFFF if op.require("clamp", "wrap") == "clamp" else 31
    return op.map(lambda start, length: (np.uint32(1) << (length & limit)) - 1 << (start & limit), type, type, type)


# For each mode of `prmt`, the selector of the generic form that each value of the low two bits stands for.
_PERMUTATIONS = {
    "f4e": (0x3210, 0x4321, 0x5432, 0x6543),
    "b4e": (0x5670, 0x6701, 0x7012, 0x0123),
    "rc8": (0x0000, 0x1111, 0x2222, 0x3333),
    "ecl": (0x3210, 0x3211, 0x3222, 0x3333),
    "ecr": (0x0000, 0x1110, 0x2210, 0x3210),
    "rc16": (0x1010, 0x3232, 0x1010, 0x3232),
}


@instruction("prmt")
def _prmt(op: Operation) -> Run:
    op.require("b32")
    mode = op.take(*_PERMUTATIONS)
    places = np.arange(0, 16, 4, dtype=np.uint64)

    def permute(a: Array, b: Array, selector: Array) -> Array:
        if mode:
            selector = np.array(_PERMUTATIONS[mode], np.uint32)[selector & 3]
        nibbles = selector[:, None] >> places
        chosen = ((b.astype(np.uint64) << 32 | a)[:, None] >> (nibbles & 7) * 8).astype(np.int8)
        return np.where(nibbles & 8, chosen >> 7, chosen).view(UNSIGNED[4].dtype).reshape(-1)

    return op.map(permute, U32, U32, U32, U32)
