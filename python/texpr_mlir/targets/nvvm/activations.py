"""Short forms of the activation functions, for values that are about to be rounded to 16 bits or fewer.

Each is within 2^-11 of the true value in relative terms, and within 2^-20 of it for each unit of its argument's size.
So the error stays below that rounding even after a sum.
"""

import math
from functools import reduce

from mlir import ir
from mlir.dialects import arith

from texpr_mlir.base.dtypes import DType
from texpr_mlir.dialect.ops import ElemwiseOp, Kind
from texpr_mlir.dialect.traverse import users_of
from texpr_mlir.dialect.types import dtype_of
from texpr_mlir.targets.nvvm.signless import constant, intrinsic

_KINDS = frozenset({Kind.GELU, Kind.GELU_TANH, Kind.SIGMOID, Kind.SILU})
_GENTLE = frozenset({Kind.ADD, Kind.SUB, Kind.MUL, Kind.NEG, Kind.SELECT})
_MAX_STEPS = 4

# A minimax fit of log2 of the normal distribution's tail, from 0 to where the tail is subnormal. Highest power first.
_TAIL_END = 13.25
_TAIL = [3.99294002e-8, -2.39293922e-6, 6.13727534e-5, -8.92105862e-4, 8.28584936e-3, -5.34820743e-2]
_TAIL += [-0.458876789, -1.1511333, -1.0]


def has_short_form(op: ElemwiseOp) -> bool:
    return op.kind in _KINDS and dtype_of(op.result.type) is DType.F32 and _is_rounded(op.result, _MAX_STEPS)


def _is_rounded(value: ir.Value, steps: int) -> bool:
    def rounds(user: ir.OpView) -> bool:
        if not isinstance(user, ElemwiseOp):
            return False
        if user.kind is Kind.CAST:
            return dtype_of(user.result.type).is_float and dtype_of(user.result.type).bits <= 16
        return steps > 0 and user.kind in _GENTLE and _is_rounded(user.result, steps - 1)

    return all(map(rounds, users_of(value)))


def short_form(kind: Kind, x: ir.Value) -> ir.Value:
    def number(value: float) -> ir.Value:
        return constant(value, x.type)

    def fma(a: ir.Value, b: ir.Value, c: ir.Value) -> ir.Value:
        return intrinsic("llvm.fma", x.type, a, b, c)

    def exp2(exponent: ir.Value) -> ir.Value:
        return intrinsic("llvm.nvvm.ex2.approx.ftz", x.type, exponent)

    if kind is Kind.GELU:
        distance = arith.minnumf(intrinsic("llvm.fabs", x.type, x), number(_TAIL_END))
        tail = exp2(reduce(lambda total, term: fma(total, distance, term), map(number, _TAIL)))
        return fma(arith.minnumf(x, arith.negf(distance)), tail, arith.maximumf(x, number(0)))
    slope = number(-math.log2(math.e))
    if kind is Kind.GELU_TANH:  # (1 + tanh(u)) / 2 is sigmoid(2u).
        scale = -2 * math.sqrt(2 / math.pi) * math.log2(math.e)
        slope = fma(arith.mulf(x, x), number(0.044715 * scale), number(scale))
    logistic = intrinsic("llvm.nvvm.rcp.approx.ftz.f", x.type, arith.addf(number(1), exp2(arith.mulf(x, slope))))
    return logistic if kind is Kind.SIGMOID else arith.mulf(x, logistic)
