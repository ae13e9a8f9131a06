"""The arguments of an entry point, as `dialect/TExprBase.td` describes them."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from mlir import ir
from mlir.dialects import func

BY_HAND = "texpr.by_hand"  # Marks a private function that holds one kernel, whose threads the user directs.


class Role(StrEnum):
    EXTENT = "extent"
    SIZE = "size"
    IN = "in"
    MUT = "mut"
    OUT = "out"


@dataclass(frozen=True)
class SizeAxis:
    """Dimension `dimension` of the function's argument number `argument` is the size plus `offset`."""

    argument: int
    dimension: int
    offset: int = 0


@dataclass(frozen=True)
class Argument:
    name: str
    role: Role
    origin: SizeAxis | None = None
    label: str | None = None  # What the body calls a result that has no name in the header.
    is_weight: bool = False  # Whether the bundle loads it from a file.
    strides: tuple[int, ...] = ()  # Unless it is dense. Each is a literal, or `-1 - n` for argument number `n`.


def set_arguments(function: func.FuncOp, arguments: Sequence[Argument]) -> None:
    def attributes(argument: Argument) -> ir.DictAttr:
        items = {"texpr.name": ir.StringAttr.get(argument.name), "texpr.role": ir.StringAttr.get(argument.role.value)}
        if origin := argument.origin:
            items["texpr.from"] = ir.DenseI64ArrayAttr.get([origin.argument, origin.dimension, origin.offset])
        if argument.label not in (None, argument.name):
            items["texpr.label"] = ir.StringAttr.get(argument.label)
        if argument.is_weight:
            items["texpr.weight"] = ir.UnitAttr.get()
        if argument.strides:
            items["texpr.strides"] = ir.DenseI64ArrayAttr.get(list(argument.strides))
        return ir.DictAttr.get(items)

    function.attributes["arg_attrs"] = ir.ArrayAttr.get([attributes(argument) for argument in arguments])


def argument_at(function: func.FuncOp, position: int) -> Argument:
    """An argument with no attributes, as in a test of one pass, is a `mut` tensor, a size or a scalar."""
    attributes = function.attributes["arg_attrs"][position] if "arg_attrs" in function.attributes else {}
    name = attributes["texpr.name"].value if "texpr.name" in attributes else f"arg{position}"
    origin = SizeAxis(*attributes["texpr.from"]) if "texpr.from" in attributes else None
    if "texpr.role" in attributes:
        label = attributes["texpr.label"].value if "texpr.label" in attributes else None
        strides = tuple(attributes["texpr.strides"]) if "texpr.strides" in attributes else ()
        role = Role(attributes["texpr.role"].value)
        return Argument(name, role, origin, label, "texpr.weight" in attributes, strides)
    roles = {ir.MemRefType: Role.MUT, ir.IndexType: Role.SIZE}
    return Argument(name, roles.get(type(function.arguments[position].type), Role.IN))


def arguments_of(function: func.FuncOp) -> list[tuple[Argument, ir.Value]]:
    return [(argument_at(function, position), value) for position, value in enumerate(function.arguments)]


def as_argument(value: ir.Value) -> Argument | None:
    """What `value` is to its function, if it is one of its arguments."""
    if isinstance(value, ir.BlockArgument) and isinstance(owner := value.owner.owner.opview, func.FuncOp):
        return argument_at(owner, value.arg_number)
    return None


def strides_of(root: ir.Value) -> list[ir.Value | int]:
    """In elements. Empty for a tensor that is dense, as all are but some parameters.

    Nothing may alias one that has strides. It is aligned beyond its element only if its rows are dense and all aligned.
    """
    argument = as_argument(root)
    return [n if n >= 0 else root.owner.arguments[-1 - n] for n in (argument.strides if argument else ())]


def spelt_strides(strides: Sequence[ir.Value | int]) -> tuple[int, ...]:
    """As an `Argument` has them."""
    return tuple(n if isinstance(n, int) else -1 - ir.BlockArgument(n).arg_number for n in strides)


def is_closed_kernel(function: func.FuncOp) -> bool:
    return BY_HAND in function.attributes and "sym_visibility" in function.attributes


def entry_points(module: ir.Module | ir.OpView) -> list[func.FuncOp]:
    return [op for op in module.operation.regions[0].blocks[0] if isinstance(op, func.FuncOp)]


def set_signature(function: func.FuncOp, arguments: Sequence[Argument], results: Sequence[ir.Type] = ()) -> None:
    """Its type too, after arguments have been added to its body or taken from it."""
    type_ = ir.FunctionType.get([value.type for value in function.arguments], list(results))
    function.attributes["function_type"] = ir.TypeAttr.get(type_)
    set_arguments(function, arguments)
