"""The derivative of each function of scalars.

A rule takes the gradient `g` of the result `y`, and the operands, and gives a gradient for each operand. What is not in
the table passes nothing back. `select`, `cast` and reads are for `pullback.py`.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from texpr_mlir.dialect.ops import Kind
from texpr_mlir.transforms.gradients.formulas import Formulas
from texpr_mlir.transforms.terms.algebra import Term


@dataclass(frozen=True)
class Number:
    """A term with Python's operators."""

    f: Formulas
    term: Term

    def like(self, other: "Number | float") -> "Number":
        return other if isinstance(other, Number) else Number(self.f, self.f.constant(other, self.term.type))

    def of(self, kind: Kind, *others: "Number | float") -> "Number":
        return Number(self.f, self.f.apply(kind, self.term, *(self.like(other).term for other in others)))

    def _by(self, operation: Callable[[Term, Term], Term], other: "Number | float") -> "Number":
        return Number(self.f, operation(self.term, self.like(other).term))

    def __add__(self, other: "Number | float") -> "Number":
        return self._by(self.f.plus, other)

    def __sub__(self, other: "Number | float") -> "Number":
        return self._by(self.f.minus, other)

    def __mul__(self, other: "Number | float") -> "Number":
        return self._by(self.f.times, other)

    def __truediv__(self, other: "Number | float") -> "Number":
        return self._by(self.f.over, other)

    def __rsub__(self, other: float) -> "Number":
        return self.like(other) - self

    def __neg__(self) -> "Number":
        return Number(self.f, self.f.negated(self.term))

    def where(self, condition: "Number", otherwise: "Number | float" = 0) -> "Number":
        return Number(self.f, self.f.apply(Kind.SELECT, condition.term, self.term, self.like(otherwise).term))


def _extremum(g: Number, x: Number, z: Number, loses: Kind) -> list[Number]:
    shared = (g * 0.5).where(x.of(Kind.EQ, z), g)
    return [g.like(0).where(one.of(loses, other), shared) for one, other in ((x, z), (z, x))]


def _power(g: Number, y: Number, x: Number, n: Number) -> list[Number]:
    if (number := n.term.number) is not None:
        lower = x.like(1) if number == 1 else x if number == 2 else x.of(Kind.POW, number - 1)
        return [g * (n * lower) if number else g.like(0), g.like(0)]
    is_flat = x.of(Kind.EQ, 0).of(Kind.AND, n.of(Kind.GE, 0))
    return [
        (g * (n * x.of(Kind.POW, n - 1))).where(n.of(Kind.NE, 0)),
        g.like(0).where(is_flat, g * (y * x.of(Kind.LOG))),
    ]


def _bell(x: Number, spread: float) -> Number:
    return (x * x * -spread).of(Kind.EXP)


def _silu(x: Number) -> Number:
    s = x.of(Kind.SIGMOID)
    return s * (x * (1 - s) + 1)


def _gelu_tanh(x: Number) -> Number:
    """It is `x * sigmoid(2 * u)`, for the usual cubic `u`."""
    scale = 2 * math.sqrt(2 / math.pi)
    s = (x * (x * x * (0.044715 * scale) + scale)).of(Kind.SIGMOID)
    return s + x * (s * (1 - s)) * (x * x * (3 * 0.044715 * scale) + scale)


_LN2, _LN10, _ERF = math.log(2), math.log(10), 2 / math.sqrt(math.pi)

RULES: dict[Any, Callable[..., Sequence[Number]]] = {
    Kind.ADD: lambda g, y, x, z: [g, g],
    Kind.SUB: lambda g, y, x, z: [g, -g],
    Kind.MUL: lambda g, y, x, z: [g * z, g * x],
    Kind.DIV: lambda g, y, x, z: [g / z, -(g * y / z)],
    Kind.REM: lambda g, y, x, z: [g, -(g * ((x - y) / z).of(Kind.ROUND))],
    Kind.FMA: lambda g, y, x, z, w: [g * z, g * x, g],
    Kind.NEG: lambda g, y, x: [-g],
    Kind.ABS: lambda g, y, x: [g.where(x.of(Kind.GT, 0), (-g).where(x.of(Kind.LT, 0)))],
    Kind.MAX: lambda g, y, x, z: _extremum(g, x, z, Kind.LT),
    Kind.MIN: lambda g, y, x, z: _extremum(g, x, z, Kind.GT),
    Kind.POW: _power,
    Kind.SQRT: lambda g, y, x: [g * 0.5 / y],
    Kind.RSQRT: lambda g, y, x: [g * -0.5 * (y * y * y)],
    Kind.CBRT: lambda g, y, x: [g / (y * y * 3)],
    Kind.HYPOT: lambda g, y, x, z: [g * (x / y), g * (z / y)],
    Kind.EXP: lambda g, y, x: [g * y],
    Kind.EXP2: lambda g, y, x: [g * y * _LN2],
    Kind.EXP10: lambda g, y, x: [g * y * _LN10],
    Kind.EXPM1: lambda g, y, x: [g * x.of(Kind.EXP)],
    Kind.LOG: lambda g, y, x: [g / x],
    Kind.LOG2: lambda g, y, x: [g / (x * _LN2)],
    Kind.LOG10: lambda g, y, x: [g / (x * _LN10)],
    Kind.LOG1P: lambda g, y, x: [g / (x + 1)],
    Kind.SIN: lambda g, y, x: [g * x.of(Kind.COS)],
    Kind.COS: lambda g, y, x: [-(g * x.of(Kind.SIN))],
    Kind.TAN: lambda g, y, x: [g * (y * y + 1)],
    Kind.ASIN: lambda g, y, x: [g * (1 - x * x).of(Kind.RSQRT)],
    Kind.ACOS: lambda g, y, x: [-(g * (1 - x * x).of(Kind.RSQRT))],
    Kind.ATAN: lambda g, y, x: [g / (x * x + 1)],
    Kind.ATAN2: lambda g, y, x, z: [(g * n / (x * x + z * z)).where((x * x + z * z).of(Kind.NE, 0)) for n in (z, -x)],
    Kind.SINH: lambda g, y, x: [g * x.of(Kind.COSH)],
    Kind.COSH: lambda g, y, x: [g * x.of(Kind.SINH)],
    Kind.TANH: lambda g, y, x: [g * (1 - y * y)],
    Kind.ERF: lambda g, y, x: [g * (_bell(x, 1) * _ERF)],
    Kind.ERFC: lambda g, y, x: [g * (_bell(x, 1) * -_ERF)],
    Kind.SIGMOID: lambda g, y, x: [g * (y * (1 - y))],
    Kind.SILU: lambda g, y, x: [g * _silu(x)],
    Kind.GELU: lambda g, y, x: [
        g * ((x * 0.5**0.5).of(Kind.ERF) * 0.5 + 0.5 + x * _bell(x, 0.5) * (2 * math.pi) ** -0.5)
    ],
    Kind.GELU_TANH: lambda g, y, x: [g * _gelu_tanh(x)],
}


def gradients_of(f: Formulas, result: Term, g: Term) -> list[Term]:
    numbers = (Number(f, term) for term in (g, result, *result.operands))
    return [number.term for number in RULES[result.kind](*numbers)]
