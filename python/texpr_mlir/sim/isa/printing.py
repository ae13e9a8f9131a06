"""`vprintf`. PTX Writer's Guide to Interoperability, "System Calls"."""

import re
import struct
import sys

import numpy as np

from texpr_mlir.sim.faults import Fault
from texpr_mlir.sim.isa.operation import Operation, Run
from texpr_mlir.sim.isa.table import instruction
from texpr_mlir.sim.machine.access import Access
from texpr_mlir.sim.machine.batch import Batch
from texpr_mlir.sim.machine.checker import Kind
from texpr_mlir.sim.machine.lanes import Lanes
from texpr_mlir.sim.ptx.spaces import Space, align
from texpr_mlir.sim.ptx.types import U64

_CONVERSION = re.compile(r"%([-+ #0]*\d*(?:\.\d+)?)(hh|h|ll|l|z)?(.?)", re.DOTALL)


@instruction("vprintf")
def _vprintf(op: Operation) -> Run:
    """The linker gives it the addresses of the call's result and of its two parameters."""
    result, *parameters = (op.source(index, U64) for index in range(3))

    def run(batch: Batch, lanes: Lanes) -> None:
        for thread in lanes.threads:
            caller = _Caller(batch, op.at, int(thread))
            text, values = (caller.number(int(address(batch, lanes)[0]), "Q") for address in parameters)
            sys.stdout.write(caller.formatted(caller.string(text), values))
        status = Access(op.at, Space.GENERIC, Kind.WRITE, 4)
        batch.memory.store(status, lanes.threads, lanes.each(result(batch, lanes)), np.zeros(lanes.count, np.int32))

    return run


class _Caller:
    """Memory as one thread sees it."""

    def __init__(self, batch: Batch, site: int, thread: int):
        self._memory, self._site, self._thread = batch.memory, site, np.array([thread])

    def number(self, address: int, code: str) -> int:
        access = Access(self._site, Space.GENERIC, Kind.READ, struct.calcsize(code))
        return struct.unpack(code, self._memory.load(access, self._thread, np.array([address], np.uint64)).tobytes())[0]

    def string(self, address: int) -> str:
        data = bytearray()
        while byte := self.number(address + len(data), "B"):
            data.append(byte)
        return data.decode(errors="replace")

    def formatted(self, text: str, address: int) -> str:
        def convert(found: re.Match[str]) -> str:
            nonlocal address
            flags, length, kind = found.groups()
            if kind == "%":
                return "%"
            if not kind or kind not in "diuxXocspeEfgG":
                raise Fault(f"the simulator's `printf` has no `{found[0]}`")
            is_wide = kind in "sp" or length in ("l", "ll", "z")
            code = "d" if kind in "eEfgG" else ("iq" if kind in "di" else "IQ")[is_wide]
            address = align(address, struct.calcsize(code))
            value, address = self.number(address, code), address + struct.calcsize(code)
            return hex(value) if kind == "p" else f"%{flags}{kind}" % (self.string(value) if kind == "s" else value)

        return _CONVERSION.sub(convert, text)
