"""Check a call's arguments against the function: its sizes, its shapes and its conditions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from mlir import ir

from texpr_mlir.base.errors import Place
from texpr_mlir.dialect.places import place_at
from texpr_mlir.dialect.signature import Argument, Role
from texpr_mlir.dialect.types import dtype_of, is_buffer, is_index
from texpr_mlir.reference.faults import fault
from texpr_mlir.reference.machine import Machine
from texpr_mlir.reference.memory import Buffer, zeros
from texpr_mlir.reference.scalars import cast, numpy_type


def given_values(signature: Sequence[tuple[Argument, ir.Value]], given: Mapping[str, Any]) -> list[Any]:
    """What each argument starts as. A result is None until its shape is known."""
    wanted = [argument.name for argument, _ in signature if argument.role not in (Role.EXTENT, Role.OUT)]
    if missing := [name for name in wanted if name not in given]:
        raise fault(None, f"no value is given for `{missing[0]}`")
    if extra := [name for name in given if name not in wanted]:
        raise fault(None, f"there is no parameter `{extra[0]}`")
    values: list[Any] = [
        None if argument.role in (Role.EXTENT, Role.OUT) else _converted(argument, value, given[argument.name])
        for argument, value in signature
    ]
    for position, (argument, _) in enumerate(signature):
        if origin := argument.origin:
            tensor = values[origin.argument]
            values[position] = tensor.extents[origin.dimension] - origin.offset
            if values[position] < 0:
                shape = f"`{tensor.name}` has shape {list(tensor.extents)}"
                raise fault(
                    place_at(signature[origin.argument][1].location),
                    f"{shape}, which makes the size `{argument.name}` negative",
                )
    return values


def _converted(argument: Argument, value: ir.Value, given: Any) -> Any:
    name, dtype = argument.name, dtype_of(value.type)
    type_, array = numpy_type(dtype), np.asarray(given)
    rank = value.type.rank if is_buffer(value) else 0
    if array.ndim != rank:
        raise fault(None, f"`{name}` must have rank {rank}, but has shape {list(array.shape)}")
    if is_buffer(value):
        if array.dtype != type_:
            raise fault(None, f"`{name}` must hold `{dtype}`, not `{array.dtype}`")
        return Buffer.of(name, np.array(array, order="C", copy=True if argument.role is Role.MUT else None))
    number = array.item()
    if dtype.is_float:
        return cast(np.float64(number), type_)
    least, greatest = dtype.limits
    if not isinstance(number, int) or not (0 if argument.role is Role.SIZE else least) <= number <= greatest:
        kind = "a size" if argument.role is Role.SIZE else f"`{dtype}`"
        raise fault(None, f"{number} does not fit `{name}`, which is {kind}")
    return int(number) if is_index(value) else type_.type(number)


@dataclass
class Shape:
    """Makes a result, or checks a parameter. `spellings` are the extents as the program gives them."""

    argument: int
    name: str
    place: Place | None
    dtype: np.dtype
    extents: Sequence[int]
    spellings: Sequence[str]
    origins: Mapping[str, str]  # The parameter that each size is read from.

    def run(self, m: Machine) -> None:
        extents = [int(extent) for extent in m.get(self.extents)]
        buffer = m.slots[self.argument]
        if buffer is None:
            m.slots[self.argument] = Buffer.of(self.name, zeros(extents, self.dtype))
            return
        for dimension, (actual, extent) in enumerate(zip(buffer.extents, extents, strict=True)):
            if actual != extent:
                spelling = self.spellings[dimension]
                wanted = str(extent) if spelling == str(extent) else f"{spelling} = {extent}"
                notes = [f"`{spelling}` comes from `{self.origins[spelling]}`"] if spelling in self.origins else []
                raise fault(
                    self.place, f"dimension {dimension} of `{self.name}` is {actual}, but must be {wanted}", *notes
                )


@dataclass
class Require:
    condition: int
    message: str
    place: Place | None
    sizes: Mapping[str, int]  # The slot of each size that the message names.

    def run(self, m: Machine) -> None:
        if not m.slots[self.condition]:
            notes = [f"`{name}` is {m.slots[slot]}" for name, slot in self.sizes.items()]
            raise fault(self.place, f"the condition `{self.message}` is false", *notes)
