"""Change a function's arguments, among them the sizes that its stages find, as `analysis/stages.py` orders them."""

from collections.abc import Sequence

from mlir import ir
from mlir.dialects import func

from texpr_mlir.analysis.stages import stages_of
from texpr_mlir.base.dtypes import DType
from texpr_mlir.dialect.attributes import PREFIX, choice_of, set_choice
from texpr_mlir.dialect.signature import Argument, Role, argument_at, arguments_of, set_signature
from texpr_mlir.dialect.types import buffer_type, index_type, scalar_type


def new_name(name: str, taken: set[str]) -> str:
    unique = next(own for own in (name, *(f"{name}_{n}" for n in range(2, len(taken) + 3))) if own not in taken)
    taken.add(unique)
    return unique


def add_argument(function: func.FuncOp, name: str, role: Role, type_: ir.Type) -> ir.Value:
    arguments = [argument for argument, _ in arguments_of(function)]
    value = function.entry_block.add_argument(type_, function.location)
    set_signature(function, [*arguments, Argument(new_name(name, {own.name for own in arguments}), role)])
    return value


def add_size(function: func.FuncOp) -> ir.Value:
    if not choice_of(function, "staged"):
        roles = [argument.role for argument, _ in arguments_of(function) if argument.role is not Role.EXTENT]
        set_choice(function, "staged", (len(roles) - roles.count(Role.OUT), roles.count(Role.OUT)))
        add_argument(function, "stage", Role.SIZE, index_type())
        add_argument(function, "found", Role.MUT, buffer_type([], scalar_type(DType.I64)))
    return add_argument(function, "most", Role.SIZE, index_type())


def keep_sizes(function: func.FuncOp, sizes: Sequence[ir.Value]) -> None:
    """Only these, in this order. With none, the function has no stages."""
    if (stages := stages_of(function)) is None:
        return
    first = (stages.sizes[0] if sizes else stages.stage).arg_number
    arguments = [argument_at(function, number) for number in (*range(first), *(size.arg_number for size in sizes))]
    count = len(function.arguments)
    for size in sizes:
        size.replace_all_uses_with(function.entry_block.add_argument(size.type, size.location))
    for number in reversed(range(first, count)):
        function.entry_block.erase_argument(number)
    set_signature(function, arguments)
    if not sizes:
        del function.attributes[f"{PREFIX}staged"]
