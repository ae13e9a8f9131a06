"""Choose the function that carries out one `texpr.elemwise`."""

from collections.abc import Callable, Container
from functools import partial
from typing import Any

from mlir import ir

from texpr_mlir.dialect import ops
from texpr_mlir.dialect.ops import Kind
from texpr_mlir.dialect.traverse import users_of
from texpr_mlir.dialect.types import dtype_of, is_index
from texpr_mlir.reference import lanes, scalars
from texpr_mlir.reference.reductions import Product

_ON_INDICES = {Kind.ADD: lanes.add, Kind.SUB: lanes.subtract, Kind.MUL: lanes.multiply}
_FACTORS = 4  # A longer product is worked out as it goes.


def function_of(op: ops.ElemwiseOp, summed: Container[ir.Value]) -> Callable[..., Any]:
    """`summed` are values that are only added to memory, besides those that a `texpr.bind` adds."""
    kind, gives_index = op.kind, is_index(op.result)
    if gives_index and kind in _ON_INDICES:
        return _ON_INDICES[kind]
    if kind is Kind.MUL and _is_only_summed(op, summed, _FACTORS):
        return Product
    if kind in scalars.FUNCTIONS:
        function = scalars.FUNCTIONS[kind]
    else:
        convert = scalars.cast if kind is Kind.CAST else scalars.bitcast
        function = partial(convert, target=scalars.numpy_type(dtype_of(op.result.type)))
    if not gives_index and not any(map(is_index, op.operands)):
        return function

    def with_indices(*operands: Any) -> Any:
        result = function(*map(lanes.dense, operands))
        return lanes.as_index(result) if gives_index else result

    return with_indices


def _is_only_summed(op: ops.ElemwiseOp, summed: Container[ir.Value], factors: int) -> bool:
    users = users_of(op.result)
    if len(users) != 1 or factors == 0:
        return False
    if op.result in summed:
        return True
    [user] = users
    if isinstance(user, ops.BindOp):
        return user.combiner is Kind.ADD
    return isinstance(user, ops.ElemwiseOp) and user.kind is Kind.MUL and _is_only_summed(user, summed, factors - 1)
