"""The table from an opcode to the function that decodes it."""

from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cache

from texpr_mlir.sim.faults import Fault
from texpr_mlir.sim.isa.operation import Operation, Reader, Run
from texpr_mlir.sim.ptx.program import Program


@dataclass(frozen=True, slots=True)
class Step:
    """A decoded instruction. `gate` tells which lanes may run it yet; the others are asked again later."""

    run: Run
    gate: Reader | None = None
    waits_for: str = ""


Decoder = Callable[[Operation], Run | Step]
_TABLE: dict[str, list[tuple[Collection[str] | None, int, Decoder]]] = defaultdict(list)


def instruction(*names: str, types: Collection[str] | None = None, sm: int = 80) -> Callable[[Decoder], Decoder]:
    """Enters a decoder for the opcodes that start with one of `names` and, if given, end with one of `types`."""

    def enter(decoder: Decoder) -> Decoder:
        for name in names:
            _TABLE[name].append((types, sm, decoder))
        return decoder

    return enter


@cache
def _look_up(opcode: str) -> tuple[str, tuple[str, ...], int, Decoder]:
    parts = opcode.split(".")
    for length in range(len(parts), 0, -1):
        name = ".".join(parts[:length])
        for types, sm, decoder in _TABLE.get(name, ()):
            if types is None or parts[-1] in types:
                return name, tuple(parts[length:]), sm, decoder
    raise Fault(f"unknown instruction `{opcode}`")


def decode(program: Program, at: int, accumulator_slots: dict[int, int]) -> Step:
    site = program.statements[at].site
    try:
        name, modifiers, sm, decoder = _look_up(site.opcode)
        operation = Operation(program, at, name, list(modifiers), accumulator_slots)
        operation.need(sm, f"`{name}`")
        decoded = decoder(operation)
        if operation.modifiers:
            raise Fault(f"unknown instruction `{site.opcode}`: the simulator has no `.{operation.modifiers[0]}` here")
    except Fault as fault:
        fault.site = site
        raise
    return decoded if isinstance(decoded, Step) else Step(decoded)
