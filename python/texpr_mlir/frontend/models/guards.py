"""The conditions under which a model took the branches that it did. PyTorch keeps them beside the graph, as Python.

L['x'].size()[1] % 2 == 0    =>    require S % 2 == 0
"""

import ast
import functools
import re
from collections.abc import Mapping, Sequence
from typing import Any

from texpr_mlir.analysis.poly import Poly
from texpr_mlir.frontend.models import indices, terms
from texpr_mlir.frontend.models.terms import Term
from texpr_mlir.frontend.models.values import Unsupported, Value

_ARITHMETIC = {
    ast.Add: Poly.__add__,
    ast.Sub: Poly.__sub__,
    ast.Mult: Poly.__mul__,
    ast.FloorDiv: indices.divide,
    ast.Mod: indices.remainder,
}
_COMPARISONS = {ast.Eq: "==", ast.NotEq: "!=", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">="}
_EXTREMES = {"min": indices.least, "max": indices.greatest}
# That a size is not 1, or not the end of an open slice, and how an example lay in memory.
_OF_TRACING = (
    r"^(?!.* (and|or) ).* != (1|9223372036854775807)$|^(1 <|2 <=) L\S*$|^L\S* (> 1|>= 2)$"
    r"|\.stride\(\)|\.storage_offset\(\)"
)


def conditions_of(guards: Sequence[str], inputs: Mapping[str, Any]) -> list[Term]:
    """`inputs` has a value or a size for each of the model's, by the name of its node."""

    def source(node: ast.expr) -> Any:
        keys = [key.strip("'") for key in re.findall(r"'[^']*'|\w+", ast.unparse(node))[1:]]
        if keys[:1] in (["flat_args"], ["args"]) and len(keys) == 2 and "_".join(keys) not in inputs:
            return list(inputs.values())[int(keys[1])]
        return inputs[re.sub(r"\W", "_", "_".join(keys[keys[:1] == ["kwargs"] :])).lower()]

    def size(node: ast.expr) -> Poly:
        match node:
            case ast.Constant(int(number)):
                return Poly(number)
            case ast.UnaryOp(ast.USub(), operand):
                return -size(operand)
            case ast.BinOp(left, ast.Pow(), ast.Constant(int(power))):
                return indices.product([size(left)] * power)
            case ast.BinOp(left, operator, right):
                return _ARITHMETIC[type(operator)](size(left), size(right))
            case ast.Call(ast.Name(name), operands):
                return functools.reduce(_EXTREMES[name], map(size, operands))
            case ast.Subscript(ast.Call(ast.Attribute(tensor, "size")), ast.Constant(int(axis))):
                return value.shape[axis] if isinstance(value := source(tensor), Value) else size(tensor)
            case ast.Subscript() if isinstance(found := source(node), Poly | int):
                return indices.as_poly(found)
        raise LookupError

    def test(node: ast.expr) -> Term:
        match node:
            case ast.BoolOp(operator, operands):
                symbol = "&&" if isinstance(operator, ast.And) else "||"
                return functools.reduce(lambda a, b: terms.binary(a, symbol, b), map(test, operands))
            case ast.UnaryOp(ast.Not(), operand):
                return terms.prefix("!", test(operand))
            case ast.Compare(left, [comparison], [right]):
                return terms.compare(size(left), _COMPARISONS[type(comparison)], size(right))
        raise LookupError

    def condition(guard: str) -> Term:
        try:
            return test(ast.parse(guard, mode="eval").body)
        except (LookupError, SyntaxError, ValueError):
            raise Unsupported(f"the export holds only if `{guard}`, which is no whole-number test of sizes") from None

    return [condition(guard) for guard in guards if not re.search(_OF_TRACING, guard)]
