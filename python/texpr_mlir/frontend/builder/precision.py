"""Floats whose precision no data decides, such as `rsqrt(N)`.

In the text language they are `f32`, and are worked out again where they meet `f64`. In Python they are `f64`, and are
rounded where they meet `f32`; a product or a quotient, which loses nothing by it, is then worked out again in `f32`.
"""

from collections.abc import Callable, Sequence

from mlir import ir

from texpr_mlir.base.dtypes import DType
from texpr_mlir.dialect import build
from texpr_mlir.dialect.ops import Kind
from texpr_mlir.dialect.types import scalar_type
from texpr_mlir.frontend.builder.scalars import Computed, Constant, Scalar, adapts, known_number

_WELL_CONDITIONED = frozenset({Kind.MUL, Kind.DIV, Kind.NEG, Kind.SQRT, Kind.RSQRT})
_MODEST = 1e12  # A few such factors stay within the range of `f32`.


def is_open(scalar: Scalar) -> bool:
    """Whether it is made of literals, sizes and indices alone."""
    if isinstance(scalar, Constant):
        return scalar.exact is not None or not scalar.dtype.is_float
    return not isinstance(scalar, Computed) or scalar.recipe is not None or scalar.remake is not None


def is_pythons(dtype: DType, operands: Sequence[Scalar]) -> bool:
    """Whether an operation is done in `f64` only because Python's floats are that wide."""
    return dtype is DType.F64 and all(adapts(operand) or not operand.dtype.is_float for operand in operands)


def exact_number(scalar: Scalar) -> float | None:
    return scalar.exact if isinstance(scalar, Constant) and scalar.exact is not None else known_number(scalar)


def adapting(value: ir.Value) -> Computed:
    """An `f64` that takes the type of the data that it meets."""
    return Computed(value, DType.F64, lambda wanted: Computed(build.cast(value, scalar_type(wanted)), wanted))


def suits_f32(kind: Kind, operands: Sequence[Scalar]) -> bool:
    """Whether the operation, done in `f32` on rounded operands, is within a few ulp."""
    numbers = [known_number(operand) for operand in operands]
    return kind in _WELL_CONDITIONED and all(not number or 1 / _MODEST < abs(number) < _MODEST for number in numbers)


def worked_again(scalar: Computed, dtype: DType, converted: Callable[[Scalar], ir.Value]) -> Computed:
    """`converted` gives an ingredient that has no recipe. One that is used twice is made once."""
    made: dict[int, ir.Value] = {}
    pending: list[Scalar] = [scalar]
    while pending:
        top = pending[-1]
        if not isinstance(top, Computed) or top.recipe is None:
            made[id(pending.pop())] = converted(top)
            continue
        kind, operands = top.recipe
        test = [operands[0].value] if kind is Kind.SELECT and isinstance(operands[0], Computed) else []
        if missing := next((operand for operand in operands[len(test) :] if id(operand) not in made), None):
            pending.append(missing)
        else:
            made[id(pending.pop())] = build.elemwise(kind, *test, *(made[id(o)] for o in operands[len(test) :]))
    return Computed(made[id(scalar)], dtype)
