"""Reach the registers of another lane, and the shared memory of another block."""

from mlir import ir
from mlir.dialects import arith, nvvm

from texpr_mlir.analysis.intervals import Interval
from texpr_mlir.base.architectures import WARP_THREADS
from texpr_mlir.targets.nvvm.conversions import reinterpret
from texpr_mlir.targets.nvvm.indices import Int
from texpr_mlir.targets.nvvm.pointers import Space, pointer_type
from texpr_mlir.targets.nvvm.signless import constant, i32, integer, intrinsic, resize


def exchange(value: ir.Value, mask: int) -> ir.Value:
    """The value in the lane whose number differs from this one's by these bits."""
    return shuffled(value, "bfly", i32(mask))


def any_of(holds: ir.Value) -> ir.Value:
    """Whether it holds in some lane of the warp."""
    return intrinsic("llvm.nvvm.vote.any.sync", integer(1), i32(-1), holds)


def fetch(value: ir.Value, lane: Int) -> ir.Value:
    return shuffled(value, "idx", lane.as_bits(32))


def shuffled(value: ir.Value, mode: str, operand: ir.Value) -> ir.Value:
    """A value of any type goes 32 bits at a time. PTX ISA, "shfl.sync"."""
    width, kind = value.type.width, ir.Attribute.parse(f"#nvvm<shfl_kind {mode}>")
    bits, total = reinterpret(value, integer(width)), None
    for first in range(0, width, 32):
        word = resize(arith.shrui(bits, constant(first, bits.type)) if first else bits, 32, signed=False)
        moved = nvvm.ShflOp(
            integer(32), i32(-1), word, operand, i32(0 if mode == "up" else WARP_THREADS - 1), kind
        ).result
        part = resize(moved, width, signed=False)
        total = part if total is None else arith.ori(total, arith.shli(part, constant(first, bits.type)))
    return reinterpret(total, value.type)


def in_group(own: Int, count: Int, number: Int) -> Int:
    """Member `number`, modulo `count`, of the aligned group of that many that `own` is in. That is a power of two."""
    mask = (count - 1).as_bits(32)
    differing = arith.andi(arith.xori(own.as_bits(32), number.as_bits(32)), mask)
    return Int(arith.xori(own.as_bits(32), differing), Interval(0, max(own.interval.high, count.interval.high - 1)))


def in_block(pointer: ir.Value, rank: Int) -> ir.Value:
    """The same place in the shared memory of a block of the cluster. PTX ISA, "mapa"."""
    return nvvm.MapaOp(pointer_type(Space.SHARED_CLUSTER), pointer, rank.as_bits(32)).result
