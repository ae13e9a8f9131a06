"""An instruction being decoded: its modifiers, and functions that read and write its operands for a set of lanes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from texpr_mlir.sim.faults import Fault, Site
from texpr_mlir.sim.gpu import capability_of
from texpr_mlir.sim.isa.special import SPECIAL_REGISTERS
from texpr_mlir.sim.machine.batch import Batch
from texpr_mlir.sim.machine.lanes import Lanes
from texpr_mlir.sim.ptx.operands import Address, Literal, Operand, Register, Sink, Special, Symbol, Vector
from texpr_mlir.sim.ptx.program import DYNAMIC_SHARED, STATIC_SHARED, Program
from texpr_mlir.sim.ptx.spaces import SPACES, Space
from texpr_mlir.sim.ptx.types import TYPES, U64, UNSIGNED, Array, Type, literal, parse_integer

Run = Callable[[Batch, Lanes], None]
Reader = Callable[[Batch, Lanes], Array]
Writer = Callable[[Batch, Lanes, Array], None]


@dataclass
class Operation:
    """A decoder takes each modifier that it honours. Any that is left makes the instruction unknown."""

    program: Program
    at: int
    name: str
    modifiers: list[str]
    accumulator_slots: dict[int, int]

    @property
    def site(self) -> Site:
        return self.program.statements[self.at].site

    @property
    def operands(self) -> tuple[Operand, ...]:
        return self.program.statements[self.at].operands

    def operand(self, index: int) -> Operand:
        if index >= len(self.operands):
            raise Fault(f"`{self.site.opcode}` has too few operands")
        return self.operands[index]

    def take(self, *choices: str) -> str | None:
        """Removes and returns the first modifier that is one of `choices`."""
        for modifier in self.modifiers:
            if modifier in choices:
                self.modifiers.remove(modifier)
                return modifier
        return None

    def require(self, *choices: str) -> str:
        if modifier := self.take(*choices):
            return modifier
        raise Fault(f"unknown instruction `{self.site.opcode}`: it needs one of .{', .'.join(choices)}")

    def need(self, sm: int, what: str) -> None:
        if divmod(sm, 10) > capability_of(self.program.target):
            raise Fault(f"{what} needs sm_{sm}; the target is {self.program.target}")

    def ignore(self, *prefixes: str) -> None:
        """Takes the modifiers, such as cache hints, that change no result."""
        self.modifiers[:] = [modifier for modifier in self.modifiers if not modifier.startswith(prefixes)]

    def type(self) -> Type:
        for modifier in self.modifiers:
            if modifier in TYPES:
                self.modifiers.remove(modifier)
                return TYPES[modifier]
        raise Fault(f"unknown instruction `{self.site.opcode}`: it lacks a type that the simulator has")

    def space(self) -> Space:
        return SPACES.get(self.take(*SPACES) or "", Space.GENERIC)

    def constant(self, index: int) -> int:
        operand = self.operand(index)
        if not isinstance(operand, Literal):
            raise Fault(f"operand {index + 1} of `{self.site.opcode}` must be a constant")
        return parse_integer(operand.text)

    def source(self, index: int, type: Type) -> Reader:
        return reader(self.operand(index), type)

    def result(self, index: int, type: Type) -> Writer:
        return writer(self.operand(index), type)

    def elements(self, index: int) -> Sequence[Operand]:
        operand = self.operand(index)
        return operand.elements if isinstance(operand, Vector) else (operand,)

    def address(self, index: int) -> Address:
        operand = self.operand(index)
        if not isinstance(operand, Address):
            raise Fault(f"operand {index + 1} of `{self.site.opcode}` must be an address")
        return operand

    def addresses(self, index: int) -> Reader:
        """Reads an address, offset included, for every lane."""
        address = self.address(index)
        base, offset = reader(address.base, U64), np.uint64(address.offset_bytes % 2**64)
        return lambda batch, lanes: lanes.each(base(batch, lanes) + offset)

    def map(self, function: Callable[..., Array], result: Type, *sources: Type) -> Run:
        """Runs `d = function(a, b, ...)` on operands of these types."""
        if len(self.operands) != 1 + len(sources):
            raise Fault(f"`{self.site.opcode}` takes {1 + len(sources)} operands, not {len(self.operands)}")
        write = self.result(0, result)
        reads = [self.source(1 + index, type) for index, type in enumerate(sources)]
        if len(reads) == 1:
            (a,) = reads
            return lambda batch, lanes: write(batch, lanes, function(a(batch, lanes)))
        if len(reads) == 2:
            a, b = reads
            return lambda batch, lanes: write(batch, lanes, function(a(batch, lanes), b(batch, lanes)))
        return lambda batch, lanes: write(batch, lanes, function(*[read(batch, lanes) for read in reads]))


def reader(operand: Operand, type: Type) -> Reader:
    dtype = type.dtype
    if isinstance(operand, Register):
        number = operand.number
        if operand.negated:
            return lambda batch, lanes: ~batch.registers.read(number, lanes)
        if operand.size_bytes != type.size_bytes:
            # Loads, stores and conversions may use the low part of a register, and a shared address may be short.
            held, wanted = UNSIGNED[operand.size_bytes].dtype, UNSIGNED[type.size_bytes].dtype
            return lambda batch, lanes: batch.registers.read(number, lanes).view(held).astype(wanted).view(dtype)

        def read(batch: Batch, lanes: Lanes) -> Array:
            values = batch.registers.read(number, lanes)
            return values if values.dtype is dtype else values.view(dtype)

        return read
    if isinstance(operand, Literal):
        constant = literal(operand.text, type.name)
        return lambda batch, lanes: constant
    if isinstance(operand, Symbol):
        name, offset_bytes = operand.name, operand.offset_bytes
        if name in (STATIC_SHARED, DYNAMIC_SHARED):
            return lambda batch, lanes: (batch.window(lanes) + batch.launch.symbols[name] + offset_bytes).astype(dtype)
        return lambda batch, lanes: np.array([batch.launch.symbols[name] + offset_bytes]).astype(dtype)
    if isinstance(operand, Special):
        if operand.name not in SPECIAL_REGISTERS:
            raise Fault(f"unknown register `{operand.name}`")
        special = SPECIAL_REGISTERS[operand.name]
        return lambda batch, lanes: np.atleast_1d(special(batch, lanes)).astype(dtype)
    raise Fault("an operand is not a single value")


def writer(operand: Operand, type: Type) -> Writer:
    if isinstance(operand, Sink):
        return lambda batch, lanes, values: None
    if not isinstance(operand, Register) or operand.size_bytes < type.size_bytes:
        raise Fault(f"a result is not a register that can hold .{type.name}")
    number = operand.number
    if operand.size_bytes == type.size_bytes:
        return lambda batch, lanes, values: batch.registers.write(number, lanes, values)
    # PTX ISA, "Operand Size Exceeding Instruction-Type Size": only signed types extend their sign.
    narrow, wide = (type if type.is_signed else UNSIGNED[type.size_bytes]).dtype, UNSIGNED[operand.size_bytes].dtype
    return lambda batch, lanes, values: batch.registers.write(number, lanes, values.view(narrow).astype(wide))


def gather(operands: Sequence[Operand], type: Type) -> Reader:
    """Reads a vector as a contiguous array with a row for each lane."""
    reads = [reader(operand, type) for operand in operands]

    def read(batch: Batch, lanes: Lanes) -> Array:
        rows = np.empty((lanes.count, len(reads)), type.dtype)
        for column, read_one in enumerate(reads):
            rows[:, column] = read_one(batch, lanes)
        return rows

    return read


def scatter(operands: Sequence[Operand], type: Type) -> Writer:
    """Writes the rows of an array, one for each lane, to a vector."""
    writes = [writer(operand, type) for operand in operands]

    def write(batch: Batch, lanes: Lanes, rows: Array) -> None:
        for write_one, column in zip(writes, np.ascontiguousarray(rows.T), strict=True):
            write_one(batch, lanes, column)

    return write
