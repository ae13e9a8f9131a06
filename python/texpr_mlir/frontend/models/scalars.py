"""Nodes that give no tensor: arithmetic on sizes, and assertions."""

import math
import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import Node

from texpr_mlir.analysis.poly import Poly
from texpr_mlir.base.dtypes import DType
from texpr_mlir.frontend.models import terms
from texpr_mlir.frontend.models.rules.site import operand
from texpr_mlir.frontend.models.sizes import Sizes
from texpr_mlir.frontend.models.terms import Term
from texpr_mlir.frontend.models.values import Unsupported, Value

_INFIX = {"add": "+", "sub": "-", "mul": "*", "truediv": "/", "and_": "&&", "or_": "||"}
_INFIX |= {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_CALLS = {"pow": "pow", "sqrt": "sqrt", "_sym_sqrt": "sqrt", "sym_max": "max", "sym_min": "min"}
_CALLS |= {"floor": "floor", "ceil": "ceil", "trunc": "trunc"}


def is_scalar(node: Node) -> bool:
    """Taking one of several results counts too."""
    is_plain = getattr(node.target, "__module__", None) in (operator.add.__module__, math.__name__, "torch")
    return is_plain or str(node.target).startswith(("aten.sym_", "aten._assert_"))


def evaluate(node: Node, given: Sequence[Any], sizes: Sizes) -> Any:
    example, name = node.meta.get("val"), node.target.__name__
    if name.startswith("_assert_scalar"):
        if isinstance(given[0], Term) and not given[0].reads and not _excludes_one(node.args[0].meta["val"]):
            sizes.require(given[0])
        return None
    if example is None or isinstance(example, bool | float):
        return example
    if name == "sym_ite":
        return terms.choose(*(as_value(x).at(()) for x in given))
    if isinstance(example, int | torch.SymInt):
        return sizes.poly(example)
    found = [as_value(x).at(()) for x in given]
    if name == "sym_not":
        return terms.prefix("!", found[0])
    if isinstance(example, torch.SymFloat) or any(x.dtype.is_float for x in found):
        found = [operand(x, DType.F64) for x in found]
    if name in _INFIX:
        return terms.binary(found[0], _INFIX[name], found[1])
    if name in (*_CALLS, "sym_float", "neg"):
        return (
            terms.call(_CALLS[name], *found)
            if name in _CALLS
            else terms.prefix("-", *found)
            if name == "neg"
            else found[0]
        )
    raise Unsupported("there is no rule for it")


def _excludes_one(condition: Any) -> bool:
    """Whether it only says that a size is not 0 or 1, which the export takes for granted."""
    relation = condition.node.expr if isinstance(condition, torch.SymBool) else None
    if relation is None or not relation.is_Relational:
        return False
    relation = relation.canonical
    return relation.lhs.is_Symbol and (relation.rel_op, relation.rhs) in ((">=", 2), (">", 1), ("!=", 1))


def as_value(scalar: Any) -> Value:
    kinds = {bool: DType.BOOL, int: DType.I64, Poly: DType.I64, float: DType.F64}
    dtype = scalar.dtype if isinstance(scalar, Term) else kinds[type(scalar)]
    return Value((), dtype, lambda _: operand(scalar, dtype))
