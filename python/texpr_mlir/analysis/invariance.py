"""What a value is computed from, and whether a loop changes it."""

from collections.abc import Callable, Iterable, Sequence

from mlir import ir

from texpr_mlir.dialect.native import free_values
from texpr_mlir.dialect.ops import defining_op
from texpr_mlir.dialect.signature import as_argument
from texpr_mlir.dialect.traverse import is_defined_in, is_pure
from texpr_mlir.dialect.types import Index, is_index


def slice_of(values: Iterable[ir.Value], is_leaf: Callable[[ir.Value], bool]) -> list[ir.OpView]:
    """The ops that compute `values` from leaves and block arguments, each after those whose results it uses."""
    order, seen = [], set()
    stack = [(value, False) for value in reversed(list(values))]
    while stack:
        value, expanded = stack.pop()
        op = defining_op(value)
        if expanded:
            order.append(op)
        elif op is not None and value not in seen and not is_leaf(value):
            seen.add(value)
            stack += [(value, True), *((operand, False) for operand in reversed(list(op.operands)))]
    return order


def _arguments_behind(index: Index, is_leaf: Callable[[ir.Value], bool]) -> list[ir.Value] | None:
    """The block arguments that the value is computed from, or None if that takes more than pure ops."""
    if isinstance(index, int):
        return []
    ops = slice_of([index], is_leaf)
    values = [index, *(operand for op in ops for operand in op.operands)]
    return [value for value in values if isinstance(value, ir.BlockArgument)] if all(map(is_pure, ops)) else None


def is_invariant(index: Index, loop: ir.OpView, allowed: Sequence[ir.Value] = ()) -> bool:
    """Whether pure ops compute the value from the `allowed` ones and from what is defined outside the loop."""
    arguments = _arguments_behind(index, lambda value: not is_defined_in(value, loop))
    return arguments is not None and all(value in allowed or not is_defined_in(value, loop) for value in arguments)


def is_read_from_memory(index: Index) -> bool:
    return _arguments_behind(index, lambda _: False) is None


def is_function_of_sizes(index: Index) -> bool:
    arguments = _arguments_behind(index, lambda _: False)
    return arguments is not None and all(is_index(value) and as_argument(value) for value in arguments)


def values_behind(values: Iterable[Index], is_leaf: Callable[[ir.Value], bool] = lambda _: False) -> set[ir.Value]:
    """The values, and all that they are computed from, in the sides of a branch too, as far as the leaves."""
    found, pending = set[ir.Value](), [value for value in values if not isinstance(value, int)]
    while pending:
        if (value := pending.pop()) not in found:
            found.add(value)
            if (op := defining_op(value)) is not None and not is_leaf(value):
                pending += free_values(op)
    return found
