"""The NumPy interpreter of the dialect: what every other way of running a program is compared with."""

from collections.abc import Mapping

import numpy as np
from mlir.dialects import func

from texpr_mlir.dialect.signature import Role, arguments_of
from texpr_mlir.reference.boundary import given_values
from texpr_mlir.reference.faults import fault
from texpr_mlir.reference.machine import Machine
from texpr_mlir.reference.planner import Planner

__all__ = ["run"]


def run(function: func.FuncOp, arguments: Mapping[str, np.ndarray | int | float | bool]) -> dict[str, np.ndarray]:
    """Run a checked function, and give each `mut` and `out` tensor by name. Raises `LaunchError` for a fault.

    `arguments` has each `in`, `mut` and `size` argument, with tensors in their parameter's type. None is modified.
    """
    signature = arguments_of(function)
    with np.errstate(all="ignore"):
        plan = Planner(function)
        machine = Machine([*given_values(signature, arguments), *plan.slots[len(signature) :]])
        try:
            machine.run(plan.steps)
        except MemoryError:
            raise fault(None, "the tensors are too large for this machine's memory") from None
    buffers = zip(signature, machine.slots, strict=False)
    return {a.name: buffer.flat.reshape(buffer.extents) for (a, _), buffer in buffers if a.role in (Role.MUT, Role.OUT)}
