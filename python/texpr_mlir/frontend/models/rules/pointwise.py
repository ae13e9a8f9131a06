"""Operators that work element by element, and those that make a tensor of numbers or positions."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from texpr_mlir.base.dtypes import DType
from texpr_mlir.frontend.models import terms
from texpr_mlir.frontend.models.rules.site import RULES, Site, operand, rule
from texpr_mlir.frontend.models.sizes import dtype_of, torch_type
from texpr_mlir.frontend.models.terms import Term, binary, call, choose, literal, prefix
from texpr_mlir.frontend.models.values import Unsupported, Value

_SAME_NAME = (
    "abs acos acosh asin asinh atan atan2 atanh copysign cos cosh erf erfc exp exp2 expm1 fmod hypot log log10 log1p"
    " log2 relu rsqrt sigmoid sign silu sin sinh sqrt tan tanh"
)
_ABRUPT = ("remainder", "fmod")
_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}


def _infix(operator: str, on_bools: str = "") -> Callable[[Term, Term], Term]:
    return lambda a, b: binary(a, on_bools if on_bools and a.dtype is DType.BOOL else operator, b)


def _on_floats(name: str) -> Callable[[Term], Term]:
    return lambda x: call(name, x) if x.dtype.is_float else x


def _scaled(operator: str) -> Callable[..., Term]:
    def function(a: Term, b: Term, alpha: Term) -> Term:
        return binary(a, operator, binary(b, "*", alpha))

    return function


def _clamp(x: Term, lowest: Term | None, highest: Term | None) -> Term:
    if lowest and highest:
        return call("clamp", x, lowest, highest)
    return call("max", x, lowest) if lowest else call("min", x, highest) if highest else x


def quotient(a: Term, b: Term, rounding: str | None = None) -> Term:
    if rounding == "trunc" and not a.dtype.is_float:
        return binary(binary(a, "-", call("fmod", a, b)), "/", b)
    if rounding == "floor" and a.dtype.is_float:
        return call("floor_divide", a, b)
    return call("trunc", binary(a, "/", b)) if rounding == "trunc" else binary(a, "/", b)


def _power(x: Term, exponent: Term) -> Term:
    if exponent.number == 2 and x.read:
        return binary(x, "*", x)
    if not x.dtype.is_float:
        return call("whole_power", x, exponent, dtype=DType.I64)
    return call("sqrt", x) if exponent.number == 0.5 else call("pow", x, exponent)


_FORMULAS: dict[str, Callable[..., Term]] = {
    **{name: partial(call, name) for name in _SAME_NAME.split()},
    **{name: _on_floats(name.removesuffix(".default")) for name in ("ceil", "floor", "round.default", "trunc")},
    "add": _scaled("+"),
    "sub": _scaled("-"),
    "mul": _infix("*", "&&"),
    "div": quotient,
    "floor_divide": partial(quotient, rounding="floor"),
    "remainder": _infix("%"),
    "pow": _power,
    "neg": partial(prefix, "-"),
    "reciprocal": lambda x: binary(literal(1, terms.widened(x.dtype)), "/", x),
    "maximum": partial(call, "max"),
    "minimum": partial(call, "min"),
    "clamp": _clamp,
    "hardtanh": _clamp,
    "gelu": lambda x, approximation: call("gelu_tanh" if approximation == "tanh" else "gelu", x),
    "leaky_relu": partial(call, "leaky"),
    "elu": partial(call, "scaled_elu"),
    "bitwise_and": _infix("&", "&&"),
    "bitwise_or": _infix("|", "||"),
    "bitwise_xor": _infix("^", "!="),
    **dict.fromkeys(("bitwise_left_shift", "__lshift__"), _infix("<<")),
    **dict.fromkeys(("bitwise_right_shift", "__rshift__"), _infix(">>")),
    "bitwise_not": lambda x: prefix("!" if x.dtype is DType.BOOL else "~", x),
    "logical_and": _infix("&&"),
    "logical_or": _infix("||"),
    "logical_xor": _infix("!="),
    "logical_not": partial(prefix, "!"),
}


def _rounded(given: Any, dtype: DType) -> Term:
    """An operand that holds only what the type itself can, though arithmetic on it is wider."""
    term = operand(given, dtype)
    if term.number is not None and dtype.is_float:
        return operand(torch.tensor(term.number, dtype=torch.float64).to(torch_type(dtype)).item(), dtype)
    return terms.cast(term, dtype)


def _apply(
    formula: Callable[..., Term], site: Site, *given: Any, dtype: DType | None = None, is_abrupt: bool = False
) -> Value:
    """The operands take `dtype`, or else the result's type. If the formula `is_abrupt`, their last bits matter."""
    own = dtype or site.dtype
    take = _rounded if own.bits < 32 and (is_abrupt or not own.is_float) else operand

    def function(*found: Any) -> Term:
        return formula(*(x if x is None or isinstance(x, str) else take(x, own) for x in found))

    return site.mapped(function, *given)


def _compare(operator: str, site: Site, *given: Any) -> Value:
    def example(x: Any) -> Any:
        if isinstance(x, Value):
            return torch.empty((1,) * min(x.rank, 1), dtype=torch_type(x.dtype))
        return x if isinstance(x, int | float) else 0.0 if isinstance(x, Term) and x.dtype.is_float else 0

    dtype = dtype_of(torch.result_type(*map(example, given)))
    return _apply(_infix(operator), site, *given, dtype=dtype, is_abrupt=True)


def _test(name: str, site: Site, x: Value) -> Value:
    if not x.dtype.is_float:
        return full(site, None, False)
    return site.mapped(lambda term: call(name, _rounded(term, x.dtype), dtype=DType.BOOL), x)


RULES.update({name: partial(_apply, formula, is_abrupt=name in _ABRUPT) for name, formula in _FORMULAS.items()})
RULES.update({name: partial(_compare, operator) for name, operator in _COMPARISONS.items()})
RULES.update({name: partial(_test, name) for name in ("isnan", "isinf")})


@rule("where.self")
def where(site: Site, condition: Value, then: Value, otherwise: Value) -> Value:
    def function(holds: Term, *sides: Term) -> Term:
        return choose(terms.cast(holds, DType.BOOL), *(operand(side, site.dtype) for side in sides))

    return site.mapped(function, condition, then, otherwise)


def converted(value: Value, dtype: DType) -> Value:
    if value.dtype is dtype:
        return value
    return replace(value, dtype=dtype, at=lambda p: terms.cast(value.at(p), dtype), constant=None)


@rule("_to_copy prims::convert_element_type")
def to(site: Site, x: Value, *_: Any) -> Value:
    return converted(x, site.dtype)


@rule("copy")
def copy(site: Site, _: Value, source: Any, *__: Any) -> Value:
    return converted(source, site.dtype).broadcast(site.shape) if isinstance(source, Value) else full(site, _, source)


@rule("view.dtype")
def bitcast(site: Site, x: Value, _: Any) -> Value:
    if x.dtype.size_bytes != site.dtype.size_bytes:
        raise Unsupported("the two types differ in size")
    if DType.BOOL in (x.dtype, site.dtype):  # Its byte is 0 or 1.
        return converted(x, site.dtype)
    type_name = Term(site.dtype, site.dtype)
    return site.mapped(lambda term: call("bitcast", terms.cast(term, x.dtype), type_name, dtype=site.dtype), x)


@rule("full full_like")
def full(site: Site, _: Any, number: Any, *__: Any) -> Value:
    term = _rounded(number, site.dtype)
    return site.mapped(lambda: term)


@rule("scalar_tensor")
def scalar_tensor(site: Site, number: Any, *_: Any) -> Value:
    return full(site, None, number)


@rule("empty empty_strided empty_permuted")
def empty(site: Site, *_: Any) -> Value:
    return full(site, None, 0)


@rule("arange.start_step")
def arange(site: Site, start: Any, _: Any, step: Any, *__: Any) -> Value:
    is_fractional = site.dtype.is_float and any(isinstance(x, float | Term) for x in (start, step))
    dtype = DType.F64 if is_fractional else DType.I64
    first, stride = operand(start, dtype), operand(step, dtype)

    def at(point: Any) -> Term:
        return terms.cast(binary(first, "+", binary(operand(point[0], dtype), "*", stride)), site.dtype)

    return Value(site.shape, site.dtype, at, site.body.label)


@rule("native_dropout")
def dropout(site: Site, x: Value, rate: float, is_training: bool | None) -> tuple[Value, Value]:
    if is_training is not False and rate:
        raise Unsupported("it draws random numbers; call `model.eval()` before the export")
    return x, site.mapped(lambda: literal(True, DType.BOOL), dtype=DType.BOOL)
