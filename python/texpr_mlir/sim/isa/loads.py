"""PTX ISA, "ld" and "st"."""

import numpy as np

from texpr_mlir.sim.faults import Fault
from texpr_mlir.sim.isa.operation import Operation, Run, gather, reader, scatter
from texpr_mlir.sim.isa.table import instruction
from texpr_mlir.sim.machine.access import Access
from texpr_mlir.sim.machine.batch import Batch
from texpr_mlir.sim.machine.checker import Kind
from texpr_mlir.sim.machine.lanes import Lanes
from texpr_mlir.sim.ptx.operands import Literal
from texpr_mlir.sim.ptx.spaces import PARAM_WINDOW, Space, space_of
from texpr_mlir.sim.ptx.types import U64, Type, parse_integer

_STRONG = Kind.STRONG | Kind.ORDERING
_SEMANTICS = {
    "weak": Kind(0),
    "volatile": _STRONG,
    "relaxed": _STRONG,
    "acquire": _STRONG | Kind.ACQUIRE,
    "release": _STRONG | Kind.RELEASE,
    "acq_rel": _STRONG | Kind.ACQUIRE | Kind.RELEASE,
}
_LONGEST_SWAP_LOOP = 64


def semantics(op: Operation, default: str) -> Kind:
    """Takes the modifiers of the memory model. Every scope counts as the whole GPU."""
    op.take("cta", "cluster", "gpu", "sys")
    op.ignore("L1::", "L2::")
    return _SEMANTICS[op.take(*_SEMANTICS) or default]


def _access(op: Operation, kind: Kind, address_index: int) -> tuple[Access, Type]:
    if op.take("nc"):
        kind |= Kind.READ_ONLY
    op.take("ca", "cg", "cs", "lu", "cv", "wb", "wt")
    count = int((op.take("v2", "v4", "v8") or "v1")[1:])
    if len(op.elements(1 - address_index)) != count:
        raise Fault(f"`{op.site.opcode}` moves {count} values, not {len(op.elements(1 - address_index))}")
    type, offset_bytes = op.type(), op.address(address_index).offset_bytes
    return Access(op.at, op.space(), kind | semantics(op, "weak"), count * type.size_bytes, offset_bytes), type


def _seeds_a_swap(op: Operation) -> bool:
    """Whether this load only makes the first guess of a compare-and-swap loop, so that any value would do."""
    for statement in op.program.statements[op.at + 1 : op.at + _LONGEST_SWAP_LOOP]:
        if op.operands[1] in statement.operands:
            return statement.site.opcode.startswith("atom") and ".cas" in statement.site.opcode
    return False


@instruction("ld", "ldu")
def _ld(op: Operation) -> Run:
    access, type = _access(op, Kind.READ, 1)
    address, write = op.address(1), scatter(op.elements(0), type)
    if isinstance(address.base, Literal) and access.spaces & Space.PARAM:
        start = parse_integer(address.base.text) + address.offset_bytes
        offset, count = start - PARAM_WINDOW, access.size_bytes // type.size_bytes
        if space_of(start) is Space.PARAM and offset + access.size_bytes <= op.program.parameter_bytes:
            return lambda batch, lanes: write(
                batch, lanes, np.frombuffer(batch.launch.parameters, type.dtype, count, offset)[None]
            )
    if access.size_bytes <= 8 and op.program.has_swaps and _seeds_a_swap(op):
        access.kind |= int(Kind.STRONG | (Kind.PARTIAL if access.size_bytes == 4 else 0))
    base = reader(address.base, U64)

    def run(batch: Batch, lanes: Lanes) -> None:
        write(batch, lanes, batch.memory.load(access, lanes.threads, lanes.each(base(batch, lanes))).view(type.dtype))

    def run_masked(batch: Batch, lanes: Lanes) -> None:
        """PTX ISA, "Pragma Strings: used_bytes_mask": nothing may depend on the other bytes."""
        addresses = lanes.each(base(batch, lanes))
        if ((addresses.astype(np.int64) + access.offset_bytes) % access.size_bytes).any():
            raise Fault(f"read of {access.size_bytes} bytes is misaligned")
        data = np.full((len(addresses), access.size_bytes), 0xFF, np.uint8)
        for byte in (byte for byte in range(access.size_bytes) if (op.site.used_bytes or 0) >> byte & 1):
            one = Access(op.at, Space(access.spaces), access.kind, 1, access.offset_bytes + byte)
            data[:, byte] = batch.memory.load(one, lanes.threads, addresses)[:, 0]
        write(batch, lanes, data.view(type.dtype))

    return run if op.site.used_bytes is None else run_masked


@instruction("st")
def _st(op: Operation) -> Run:
    access, type = _access(op, Kind.WRITE, 0)
    if access.spaces == Space.GENERIC:
        access.spaces &= ~int(Space.PARAM)
    base, values = reader(op.address(0).base, U64), gather(op.elements(1), type)

    def run(batch: Batch, lanes: Lanes) -> None:
        batch.memory.store(access, lanes.threads, lanes.each(base(batch, lanes)), values(batch, lanes))

    return run
