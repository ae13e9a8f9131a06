"""Named sizes, and their values in one call."""

import operator
from collections.abc import Callable, Mapping
from typing import Any

from texpr_mlir.base.dtypes import DType
from texpr_mlir.frontend.python.places import here, misuse
from texpr_mlir.frontend.python.trace import PYTHONS, Term
from texpr_mlir.frontend.python.values import ArrayType, Value, term_of
from texpr_mlir.frontend.syntax import tree

_ARITHMETIC: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
    "**": operator.pow,
}


def size(name: str) -> Value:
    """An extent that each call gives, unless `-D` fixes it. As a parameter's type, `size` itself passes one."""
    if not isinstance(name, str) or not (name.isidentifier() and name.isascii()):
        raise misuse(f"the name of a size must be an ASCII identifier, not {name!r}")
    return Value(Term(tree.Name(here(), name), dtype=DType.I64, sizes=frozenset({name}), makers=PYTHONS))


def sizes(names: str) -> tuple[Value, ...]:
    """A size for each of the names, which spaces or commas separate."""
    return tuple(size(name) for name in str(names).replace(",", " ").split())


def substituted(captured: Any, known: Mapping[str, Any]) -> Any:
    """`captured`, worked out if it is arithmetic on sizes that are all `known`."""
    if not isinstance(captured, Value):
        return captured
    term = term_of(captured)
    found = _evaluate(term.node, known) if term.block is None and term.sizes else None
    return captured if found is None else found


def _evaluate(node: tree.Node, known: Mapping[str, Any]) -> Any:
    match node:
        case tree.Number():
            return node.value
        case tree.Name():
            return known.get(node.text)
        case (
            tree.Chain(operands=(first, second), operators=((symbol, _),))
            | tree.Applied(arguments=(first, second), function=symbol)
        ) if symbol in _ARITHMETIC:
            left, right = _evaluate(first, known), _evaluate(second, known)
            return None if left is None or right is None else _ARITHMETIC[symbol](left, right)
    return None


def sizes_in_call(types: Mapping[str, Any], arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The sizes that the arguments give: integers for NumPy's arrays, and values for the builder's."""
    found = {name: arguments[name] for name, type_ in types.items() if type_ is size}
    for name, type_ in types.items():
        if not isinstance(type_, ArrayType) or name not in arguments:
            continue
        shape = getattr(arguments[name], "shape", ())
        if len(shape) != len(type_.shape):
            raise misuse(f"`{name}` must have rank {len(type_.shape)}, but has rank {len(shape)}")
        for declared, extent in zip(type_.shape, shape, strict=True):
            match declared.node if isinstance(declared, Term) else None:
                case tree.Name(text=text):
                    found.setdefault(text, extent)
                case tree.Chain(
                    operands=(tree.Name(text=text), tree.Number(value=offset)), operators=(("+" | "-" as sign, _),)
                ):
                    found.setdefault(text, extent - offset if sign == "+" else extent + offset)
                case tree.Chain(operands=(tree.Number(value=offset), tree.Name(text=text)), operators=(("+", _),)):
                    found.setdefault(text, extent - offset)
    return found
