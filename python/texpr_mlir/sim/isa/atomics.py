"""PTX ISA, "atom" and "red"."""

from texpr_mlir.sim.faults import Fault
from texpr_mlir.sim.isa.loads import semantics
from texpr_mlir.sim.isa.operation import Operation, Run
from texpr_mlir.sim.isa.table import instruction
from texpr_mlir.sim.machine.access import Access
from texpr_mlir.sim.machine.batch import Batch
from texpr_mlir.sim.machine.checker import Atomic, Kind
from texpr_mlir.sim.machine.lanes import Lanes
from texpr_mlir.sim.ptx.spaces import Space
from texpr_mlir.sim.ptx.types import UNSIGNED, Type


def _operation(name: str, type: Type, space: Space) -> Atomic:
    if type.is_float:
        if name != "add":
            raise Fault(f"unknown instruction: the simulator has no atomic `{name}` of .{type.name}")
        if type.name == "f32" and space & Space.GLOBAL:  # Only global memory flushes subnormal numbers.
            return Atomic.ADD_F32_FTZ
        return Atomic[f"ADD_{(type.element or type).name.upper()}"]
    return Atomic[f"{name}_{type.name[0]}".upper() if name in ("min", "max") else name.upper()]


@instruction("atom", "red")
def _atomic(op: Operation) -> Run:
    name = op.require("add", "min", "max", "and", "or", "xor", "exch", "cas", "inc", "dec")
    op.take("noftz")
    type, space = op.type(), op.space() & (Space.GLOBAL | Space.DISTRIBUTED)
    operation, bits = _operation(name, type, space), UNSIGNED[type.size_bytes]
    kind = Kind.READ | Kind.WRITE | semantics(op, "relaxed")
    if type.name == "b32" and name != "exch":  # Narrower atomics are made of these, whose word can overhang the tensor.
        kind |= Kind.PARTIAL
    access = Access(op.at, space, kind, type.size_bytes)
    first = int(op.name == "atom")
    write = op.result(0, bits) if first else None
    addresses, value, swap = (
        op.addresses(first),
        op.source(first + 1, type),
        op.source(first + 1 + (name == "cas"), type),
    )

    def run(batch: Batch, lanes: Lanes) -> None:
        values, swaps = (lanes.each(read(batch, lanes)).view(bits.dtype) for read in (value, swap))
        old = batch.memory.atomic(access, operation, lanes.threads, addresses(batch, lanes), values, swaps)
        if write:
            write(batch, lanes, old)

    return run
