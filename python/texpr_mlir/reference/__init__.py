"""The NumPy interpreter of the dialect: what every other way of running a program is compared with."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from mlir.dialects import func

from texpr_mlir.analysis.stages import Stages, stages_of
from texpr_mlir.dialect.places import place_at
from texpr_mlir.dialect.signature import Role, arguments_of, as_argument
from texpr_mlir.reference.boundary import given_values
from texpr_mlir.reference.faults import fault
from texpr_mlir.reference.machine import Machine
from texpr_mlir.reference.planner import Planner

__all__ = ["run"]

_MAX_SIZE_BITS = 48


def run(function: func.FuncOp, arguments: Mapping[str, np.ndarray | int | float | bool]) -> dict[str, np.ndarray]:
    """Run a checked function, and give each `mut` and `out` tensor by name. Raises `LaunchError` for a fault.

    `arguments` has each `in`, `mut` and `size` argument, with tensors in their parameter's type. None is modified.
    """
    signature, stages = arguments_of(function), stages_of(function)
    given = len(signature) if stages is None else [*stages.results, stages.stage][0].arg_number
    values = [*given_values(signature[:given], arguments), *[None] * (len(signature) - given)]
    with np.errstate(all="ignore"):
        plan = Planner(function)
        try:
            values = _run_once(plan, values) if stages is None else _run_stages(plan, values, stages)
        except MemoryError:
            raise fault(None, "the tensors are too large for this machine's memory") from None
    buffers = zip(signature[: None if stages is None else stages.stage.arg_number], values, strict=False)
    return {a.name: buffer.flat.reshape(buffer.extents) for (a, _), buffer in buffers if a.role in (Role.MUT, Role.OUT)}


def _run_once(plan: Planner, values: list[Any]) -> list[Any]:
    machine = Machine([*values, *plan.slots[len(values) :]])
    machine.run(plan.steps)
    return machine.slots[: len(values)]


def _run_stages(plan: Planner, values: list[Any], stages: Stages) -> list[Any]:
    """A tensor that is None is made afresh, with the shape that the sizes so far give it."""
    for size in stages.sizes:
        values[size.arg_number] = 0
    for number, size in enumerate([*stages.sizes, None]):
        values[stages.stage.arg_number] = number
        for tensor in (*stages.results, *stages.kept):
            if stages.shaped_from(tensor) >= number:
                values[tensor.arg_number] = None
        values = _run_once(plan, values)
        if size is not None and (argument := as_argument(size)):
            found = values[size.arg_number] = int(values[stages.found.arg_number].flat[0])
            if not 0 <= found <= 2**_MAX_SIZE_BITS:
                problem = "cannot be negative" if found < 0 else f"is too large: the limit is 2^{_MAX_SIZE_BITS}"
                raise fault(place_at(size.location), f"the size `{argument.name}` {problem}")
    return values
