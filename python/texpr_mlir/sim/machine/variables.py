"""Puts a module's `.global` and `.const` variables in memory."""

import re

from texpr_mlir.sim.machine.memory import GlobalMemory
from texpr_mlir.sim.ptx.syntax import Module
from texpr_mlir.sim.ptx.types import literal


def allocate_variables(module: Module, memory: GlobalMemory) -> dict[str, int]:
    """Their addresses, by name. What has no initialiser starts as zeros."""
    variables = [variable for variable in module.variables.values() if variable.space in ("global", "const")]
    addresses = {variable.name: memory.allocate(variable.size_bytes) for variable in variables}

    def resolved(text: str) -> str:
        match = re.fullmatch(r"(?:generic\()?([\w$]+)\)?(?:\+(\d+))?", text)
        return str(addresses[match[1]] + int(match[2] or 0)) if match and match[1] in addresses else text

    for variable in variables:
        data = b"".join(literal(resolved(text), variable.type.name).tobytes() for text in variable.initial)
        memory.write(addresses[variable.name], data.ljust(variable.size_bytes, b"\0"))
    return addresses
