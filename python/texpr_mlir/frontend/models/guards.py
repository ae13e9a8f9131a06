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
from texpr_mlir.frontend.models.sizes import LEAST_TRACED, OPEN_END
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
_OF_MEMORY = r"\.stride\(\)|\.storage_offset\(\)"  # How an example lay there.


def conditions_of(guards: Sequence[str], inputs: Mapping[str, Any]) -> list[Term]:
    """`inputs` has a value or a size for each of the model's, by its name."""

    def source(node: ast.expr) -> Any:
        keys = [key.strip("'") for key in re.findall(r"'[^']*'|\w+", ast.unparse(node))[1:]]
        if keys[:1] in (["flat_args"], ["args"]) and len(keys) == 2 and "_".join(keys) not in inputs:
            return list(inputs.values())[int(keys[1])]
        name = re.sub(r"\W", "_", "_".join(keys[keys[:1] == ["kwargs"] :]))
        return inputs[name if name in inputs else name.lower()]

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

    def is_of_tracing(node: ast.expr) -> bool:
        """That an extent is not 1, as every broadcast asks, or what holds wherever all sizes are 2 or more."""
        match node:
            case ast.Compare(ast.BinOp(_, ast.Mod())):
                return False
            case ast.Compare(_, [ast.NotEq()], [ast.Constant(number)]) if number in (1, OPEN_END):
                return True
            case ast.Compare(left, [comparison], [right]):
                one, other = (size(side).substitute(_traced) for side in (left, right))
                return terms.compare(one, _COMPARISONS[type(comparison)], other).number is True
        return False

    def condition(guard: str) -> Term:
        try:
            node = ast.parse(guard, mode="eval").body
            return terms.all_of([]) if is_of_tracing(node) else test(node)
        except (LookupError, SyntaxError, ValueError):
            raise Unsupported(f"the export holds only if `{guard}`, which is no whole-number test of sizes") from None

    return [condition(guard) for guard in guards if not re.search(_OF_MEMORY, guard)]


def _traced(atom: Any) -> Poly:
    return Poly.atom(atom) + LEAST_TRACED * isinstance(atom, indices.Size)
