"""PyTorch's types and symbolic sizes, in ours."""

import functools
from typing import Any

import sympy
import torch

from texpr_mlir.analysis.poly import Poly
from texpr_mlir.base.dtypes import DType
from texpr_mlir.frontend.models import indices, terms
from texpr_mlir.frontend.models.names import fresh
from texpr_mlir.frontend.models.terms import Term
from texpr_mlir.frontend.models.values import Unsupported

_TYPES = {
    getattr(torch, t.numpy_name): t for t in DType if t is DType.BOOL or (t.bits >= 8 and hasattr(torch, t.numpy_name))
}
_TORCH_TYPES = {dtype: theirs for theirs, dtype in _TYPES.items()}
LEAST_TRACED = 2  # `torch.export` takes every dynamic size to be at least this.
OPEN_END = 2**63 - 1  # Of a slice.
_FUNCTIONS = {
    "Add": Poly.__add__,
    "Mul": Poly.__mul__,
    "FloorDiv": indices.divide,
    "CleanDiv": indices.divide,
    "CeilDiv": lambda a, b: indices.divide(a + b - 1, b),
    "Mod": indices.remainder,
    "PythonMod": indices.remainder,
    "Min": indices.least,
    "Max": indices.greatest,
}


def dtype_of(theirs: torch.dtype) -> DType:
    if theirs not in _TYPES:
        raise Unsupported(f"there is no type for `{theirs}`")
    return _TYPES[theirs]


def torch_type(dtype: DType) -> torch.dtype:
    return _TORCH_TYPES[dtype]


class Sizes:
    def __init__(self, taken: set[str]):
        self._taken = taken
        self.known: dict[Any, Poly] = {}  # By symbol.
        self.conditions: list[Term] = []

    def shape(self, example: Any) -> tuple[Poly, ...]:
        return tuple(self.poly(size, is_extent=True) for size in example.shape)

    def named(self, name: str) -> indices.Size:
        return indices.Size(fresh(name, self._taken))

    def introduce(self, size: Any, name: str) -> None:
        """Name an input's dimension, if it is `a * s + b` for a new symbol `s`."""
        if not isinstance(size, torch.SymInt):
            return
        offset, rest = size.node.expr.as_coeff_Add()
        factor, symbol = rest.as_coeff_Mul()
        if symbol.is_Symbol and symbol not in self.known:
            self.known[symbol] = own = Poly.atom(self.named(name))
            if factor != 1:
                self.known[size.node.expr] = own
                self.known[symbol] = indices.divide(own - int(offset), Poly(int(factor)))
                self.require(terms.compare(indices.remainder(own - int(offset), Poly(int(factor))), "==", 0))

    def bind(self, size: Any, poly: Poly) -> None:
        """A size that depends on data."""
        if isinstance(size, torch.SymInt) and size.node.expr.is_Symbol:
            self.known[size.node.expr] = poly

    def poly(self, size: Any, *, is_extent: bool = False) -> Poly:
        """An extent is not negative, so truncating it rounds down."""
        poly = functools.partial(self.poly, is_extent=is_extent)
        size = sympy.sympify(size.node.expr if isinstance(size, torch.SymInt) else size)
        if size.is_Integer:
            return Poly(int(size))
        if size in self.known:
            return self.known[size]
        if size.is_Pow and size.exp.is_Integer and size.exp > 0:
            return indices.product([poly(size.base)] * int(size.exp))
        if type(size).__name__ in _FUNCTIONS:
            return functools.reduce(_FUNCTIONS[type(size).__name__], map(poly, size.args))
        if type(size).__name__ in ("TruncToInt", "FloorToInt", "ToFloat"):  # As after a scale factor such as 0.5.
            factor, rest = size.args[0].as_coeff_Mul()
            top, bottom = float(factor).as_integer_ratio()
            if bottom <= 1024:
                scaled, is_floor = poly(rest) * top, is_extent or type(size).__name__ != "TruncToInt"
                upwards = 0 if is_floor else indices.least(indices.greatest(-scaled, Poly()), Poly(1)) * (bottom - 1)
                return indices.divide(scaled + upwards, Poly(bottom))
        raise Unsupported(f"the size `{size}` is not whole-number arithmetic on the inputs' sizes")

    def require(self, condition: Term) -> None:
        if condition.number is not True and condition not in self.conditions:
            self.conditions.append(condition)

    def require_range(self, size: Poly, bounds: Any) -> None:
        if bounds.lower.is_Integer and bounds.lower > LEAST_TRACED:
            self.require(terms.compare(size, ">=", int(bounds.lower)))
        if bounds.upper.is_Integer and bounds.upper < 2**48:
            self.require(terms.compare(size, "<=", int(bounds.upper)))
