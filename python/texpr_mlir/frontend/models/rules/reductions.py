"""Reductions, and what else works along one dimension."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from texpr_mlir.analysis.poly import Poly
from texpr_mlir.base.dtypes import DType
from texpr_mlir.frontend.models import terms
from texpr_mlir.frontend.models.indices import as_poly, product, spell
from texpr_mlir.frontend.models.rules.pointwise import converted
from texpr_mlir.frontend.models.rules.site import RULES, Site, operand, rule
from texpr_mlir.frontend.models.terms import Tensor, binary, widened
from texpr_mlir.frontend.models.values import Value, changed, of_tensor


def axes_of(x: Value, dimensions: Any) -> list[int]:
    """None, and an empty list, mean all."""
    given = [dimensions] if isinstance(dimensions, int) else dimensions or range(x.rank)
    return sorted(set(map(x.axis, given)))[: x.rank]


def reduced(site: Site, x: Value, axes: Sequence[int], operator: str) -> Value:
    """With an extent of 1 for each of the axes."""
    dtype = x.dtype if x.dtype is DType.BOOL else widened(x.dtype)
    operator = {"max": "||", "+": "||", "min": "&&", "*": "&&"}[operator] if dtype is DType.BOOL else operator
    total = site.body.reduce(x, axes, operator, dtype) if axes else x
    total = total if x.dtype.is_float else converted(replace(total, dtype=dtype), x.dtype)
    return total.reshaped([Poly(1) if axis in axes else extent for axis, extent in enumerate(x.shape)])


def mean_of(site: Site, x: Value, axes: Sequence[int], correction: float = 0) -> Value:
    total, count = reduced(site, x, axes, "+"), operand(product([x.shape[axis] for axis in axes]), x.dtype)
    if correction:
        count = terms.call("max", binary(count, "-", operand(correction, x.dtype)), operand(0, x.dtype))
    return replace(total, at=lambda point: binary(total.at(point), "/", count), constant=None)


def moments(site: Site, x: Value, axes: Sequence[int], correction: float = 0) -> tuple[Value, Value, Value]:
    """The mean, the differences from it, and the variance."""
    x = site.body.stored(x)
    mean = mean_of(site, x, axes)
    centred = site.mapped(lambda a, m: binary(a, "-", m), x, mean, shape=x.shape, dtype=x.dtype)
    squares = site.mapped(lambda d: terms.call("square", d), centred, shape=x.shape, dtype=x.dtype)
    return mean, centred, mean_of(site, squares, axes, correction)


def _reduce(operator: str, site: Site, x: Value, dimensions: Any = None, *_: Any) -> Value:
    dimensions = dimensions if isinstance(dimensions, int | list | tuple) else None  # It may be the type.
    axes = axes_of(x, dimensions)
    if operator == "||":
        axes = [] if dimensions == [] else axes
        return converted(reduced(site, converted(x, DType.BOOL), axes, "max"), site.dtype).reshaped(site.shape)
    x = converted(x, site.dtype)
    return (mean_of(site, x, axes) if operator == "mean" else reduced(site, x, axes, operator)).reshaped(site.shape)


for _names, _operator in {
    "sum.dim_IntList sum.default prims::sum": "+",
    "prod.default prod.dim_int": "*",
    "amax max.default": "max",
    "amin min.default": "min",
    "any.default any.dim any.dims": "||",
    "mean.default mean.dim": "mean",
}.items():
    rule(_names)(partial(_reduce, _operator))


@rule("var.correction var_mean.correction")
def variance(site: Site, x: Value, dimensions: Any, correction: float | None, _: Any) -> Any:
    mean, _, spread = moments(site, x, axes_of(x, dimensions), 1 if correction is None else correction)
    results = spread.reshaped(site.shape), mean.reshaped(site.shape)
    return results if isinstance(site.node.meta["val"], tuple | list) else results[0]


def _position(kind: str, site: Site, x: Value, axis: int | None, _: Any) -> Value:
    x, axis = (x, x.axis(axis)) if axis is not None and x.rank else (x.reshaped([product(x.shape)]), 0)
    x = converted(x, DType.I32) if x.dtype is DType.BOOL else x
    best = site.body.reduce(x, [axis], f"arg{kind}", DType.I32, splits=False)
    return converted(replace(best, dtype=DType.I32), DType.I64).reshaped(site.shape)


def _with_position(kind: str, site: Site, x: Value, axis: int, _: Any) -> tuple[Value, Value]:
    x = site.body.stored(x)
    return _reduce(kind, site, x, axis), _position(kind, site, x, axis, _)


for _kind in ("max", "min"):
    RULES[f"arg{_kind}"], RULES[f"{_kind}.dim"] = partial(_position, _kind), partial(_with_position, _kind)


def _by_rows(site: Site, x: Value, axis: int, function: Callable[[Tensor], list[Tensor]]) -> list[Value]:
    """The first result has the operator's type, and the second is a position."""

    def apply(rows: Value) -> list[Value]:
        tensor = site.body.whole(rows, None if rows.whole() else site.body.storage_type(x.dtype, may_narrow=False))
        first, *places = function(tensor)
        positions = [converted(of_tensor(place, DType.I32), DType.I64) for place in places]
        return [of_tensor(first, site.dtype, may_narrow=x.may_narrow), *positions]

    return [result.view(site.shape, lambda p: p or [Poly()]) for result in site.body.by_rows(x, axis, apply)]


def _softmax(name: str, site: Site, x: Value, axis: int, _: Any) -> Value:
    x = converted(x, site.dtype)
    return _by_rows(site, x, axis, lambda rows: [site.body.call(name, [rows], rows.shape, widened(x.dtype))])[0]


RULES.update({f"_{name}": partial(_softmax, name) for name in ("softmax", "log_softmax", "safe_softmax")})


@rule("cumsum.default")
def cumsum(site: Site, x: Value, axis: int, _: Any) -> Value:
    if converted(x, site.dtype).sample()[1].number == 0:  # As where a mask tells packed sequences apart.
        return converted(x, site.dtype)

    def function(rows: Tensor) -> list[Tensor]:
        wide = site.body.whole(of_tensor(rows, rows.dtype), widened(site.dtype))
        return [site.body.call("cumsum", [wide], rows.shape, site.dtype)]

    return _by_rows(site, converted(x, site.dtype), axis, function)[0]


@rule("topk")
def topk(site: Site, x: Value, count: Any, axis: int, is_descending: bool, _: Any) -> list[Value]:
    body = site.body

    def function(rows: Tensor) -> list[Tensor]:
        shape = changed(rows.shape, len(rows.shape) - 1, as_poly(count)) if is_descending else rows.shape
        values, places = body.tensor(shape, rows.dtype), body.tensor(shape, DType.I32, (*body.label, "places"))
        if is_descending:
            body.add(f"let ({values}, {places}) = topk({rows}, {spell(shape[-1])})", values, places)
        else:
            body.add(f"let {values} = sort({rows})", values)
            body.add(f"let {places} = argsort({rows})", places)
        return [values, places]

    return _by_rows(site, x, axis, function)


@rule("sort.default sort.stable")
def sort(site: Site, x: Value, *options: Any) -> list[Value]:
    axis, is_descending = options[-2:]
    return topk(site, x, x.shape[axis] if x.rank else 1, axis, is_descending, True)
