"""Products, norms and attention."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from texpr_mlir.analysis.poly import Poly
from texpr_mlir.base.dtypes import DType
from texpr_mlir.frontend.models import terms
from texpr_mlir.frontend.models.arrangement import arranged, extents
from texpr_mlir.frontend.models.body import as_it_lies
from texpr_mlir.frontend.models.indices import divide, product
from texpr_mlir.frontend.models.rules.reductions import mean_of, moments
from texpr_mlir.frontend.models.rules.site import Site, operand, rule
from texpr_mlir.frontend.models.sizes import torch_type
from texpr_mlir.frontend.models.terms import Term, binary, call, widened
from texpr_mlir.frontend.models.values import Point, Unsupported, Value, of_tensor


def _contract(site: Site, a: Value, b: Value) -> Value:
    """`a[..., m, k] * b[..., n, k]`, where `b` may have no batch and `a` then any rank."""
    a, b = site.body.factor(a), site.body.factor(b)

    def at(point: Point) -> Term:
        *rows, n, k = point
        return binary(a.at([*rows, k]), "*", b.at([*rows[: b.rank - 2], n, k]))

    each = Value((*a.shape[:-1], *b.shape[-2:]), a.dtype, at)
    total = site.body.reduce(each, [a.rank], "+", widened(a.dtype), is_product=True)
    return total if a.dtype.is_float else site.mapped(lambda x: x, total, shape=total.shape)


def _plus(site: Site, x: Value, bias: Value | None) -> Value:
    return x if bias is None else site.mapped(lambda a, b: binary(a, "+", b), x, bias)


@rule("linear")
def linear(site: Site, x: Value, weight: Value, bias: Value | None) -> Value:
    body, dtype = site.body, site.body.storage_type(x.dtype)
    if weight.rank == 1:
        return _plus(site, _contract(site, x, weight.reshaped([Poly(1), *weight.shape])).reshaped(site.shape), bias)
    layout = arranged(x := body.factor(x))
    depth = [axis for axis in layout.order if axis in layout.parts[-1]]
    if len(depth) > 1 and weight.constant is not None:  # Its columns are laid out as `x` lies.
        parts = layout.parts[-1]
        order = [0, *(1 + parts.index(axis) for axis in depth)]
        laid = body.factor(weight.reshaped([weight.shape[0], *extents(parts)]).permuted(order))
        weight = replace(laid.permuted(sorted(range(len(order)), key=order.__getitem__)), constant=None).reshaped(
            weight.shape
        )
    rows = as_it_lies(x, layout, layout.order)
    is_plain = x.dtype.is_float and depth == layout.order[-1:] and (bias is None or bias.shape == weight.shape[:1])
    if not is_plain or rows.whole() is None or (weight.constant is None and weight.whole() is None):
        return _plus(site, _contract(site, x, weight), bias)

    def function(rows: Value) -> list[Value]:
        given = [body.whole(rows), body.whole(weight, dtype), *([body.whole(bias)] if bias else [])]
        result = body.call("linear" if bias else "project", given, (*rows.shape[:-1], weight.shape[0]), dtype)
        return [of_tensor(result, x.dtype, may_narrow=True)]

    return body.by_rows(x, -1, function)[0]


@rule("mm.default")
def mm(site: Site, a: Value, b: Value) -> Value:
    return linear(site, a, b.permuted([1, 0]), None)


@rule("bmm.default")
def bmm(site: Site, a: Value, b: Value) -> Value:
    return _contract(site, a, b.permuted([0, 2, 1]))


@rule("addmm.default")
def addmm(site: Site, start: Value, a: Value, b: Value, beta: Any, alpha: Any) -> Value:
    if beta == alpha == 1:
        return linear(site, a, b.permuted([1, 0]), start)

    def function(total: Term, start: Term) -> Term:
        scaled = binary(total, "*", operand(alpha, site.dtype))
        return binary(scaled, "+", binary(start, "*", operand(beta, site.dtype))) if beta else scaled

    return site.mapped(function, mm(site, a, b), start)


def _norm(name: str, site: Site, x: Value, *rest: Any) -> Value:
    body, (*vectors, epsilon) = site.body, rest

    def function(rows: Value) -> list[Value]:
        given = [body.whole(rows), *map(body.whole, vectors), epsilon]
        result = body.call(name, given, rows.shape, body.storage_type(x.dtype))
        return [of_tensor(result, x.dtype, may_narrow=True)]

    return body.by_rows(x, -1, function)[0]


def _normalised(site: Site, x: Value, spread: Value, gain: Any, bias: Any, epsilon: float) -> tuple[Value, Value]:
    """With the reciprocal of the deviation."""
    small = operand(epsilon, x.dtype)
    scale = site.mapped(lambda v: call("rsqrt", binary(v, "+", small)), spread, shape=spread.shape)
    for factor in filter(None, (scale, gain)):
        x = site.mapped(lambda a, b: binary(a, "*", b), x, factor)
    return _plus(site, x, bias), scale


@rule("native_layer_norm")
def layer_norm(site: Site, x: Value, shape: Sequence[Any], gain: Any, bias: Any, epsilon: float) -> list[Any]:
    if len(shape) == 1 and gain and bias and x.dtype is not DType.F64 and all(u.args[1] == 0 for u in site.node.users):
        return [_norm("layer_norm", site, x, gain, bias, epsilon), None, None]
    mean, centred, variance = moments(site, x, range(x.rank - len(shape), x.rank))
    result, scale = _normalised(site, centred, variance, gain, bias, epsilon)
    return [result, mean, scale]


@rule("_native_batch_norm_legit_no_training.default")
def batch_norm(site: Site, x: Value, *given: Any) -> list[Value | None]:
    shape = [x.shape[1], *[Poly(1)] * (x.rank - 2)]
    gain, bias, mean, variance = (v and v.reshaped(shape) for v in given[:4])
    centred = site.mapped(lambda a, m: binary(a, "-", m), x, mean)
    nothing = Value((Poly(),), x.dtype, lambda _: operand(0, x.dtype))
    return [_normalised(site, centred, variance, gain, bias, given[5])[0], nothing, nothing]


@rule("rms_norm")
def rms_norm(site: Site, x: Value, shape: Sequence[Any], gain: Any, epsilon: float | None) -> Value:
    epsilon = torch.finfo(torch_type(widened(x.dtype))).eps if epsilon is None else epsilon
    if len(shape) == 1 and gain and x.dtype is not DType.F64:
        return _norm("rms_norm", site, x, gain, epsilon)
    x = site.body.stored(x)
    mean = mean_of(site, site.mapped(lambda a: binary(a, "*", a), x), range(x.rank - len(shape), x.rank))
    return _normalised(site, x, mean, gain, None, epsilon)[0]


@rule("scaled_dot_product_attention")
def attention(site: Site, q: Value, k: Value, v: Value, mask: Value | None, *options: Any) -> Value:
    body, (rate, is_causal, scale, is_grouped) = site.body, options
    if rate:
        raise Unsupported("it draws random numbers; call `model.eval()` before the export")
    batch, dtype = site.shape[:-2], body.storage_type(site.dtype)

    def by_heads(x: Value, last: Sequence[Poly]) -> Value:
        return x.broadcast((*batch, *last)).reshaped([product(batch[:-1]), product(batch[-1:]), *last])

    def tokens(x: Value, name: str) -> object:
        if is_grouped:
            group = divide(batch[-1], x.shape[-3])
            x = x.along(x.rank - 3, batch[-1], lambda head: divide(head, group))
        x = by_heads(body.factor(x), x.shape[-2:]).permuted([0, 2, 1, 3])
        return body.whole(replace(x, label=(*body.label[:-1], name)), dtype)

    given, scores = [tokens(q, "query"), tokens(k, "key"), tokens(v, "value")], (q.shape[-2], k.shape[-2])
    if is_causal:
        mask = Value(scores, DType.BOOL, lambda p: terms.compare(p[1], "<=", p[0]))
    if mask is not None and mask.sample()[1].number is not True:
        given.append(body.whole(replace(by_heads(mask, scores), label=(*body.label[:-1], "mask"))))
    name = (
        "attend"
        if mask is None or len(given) == 3
        else "attend_masked"
        if mask.dtype is DType.BOOL
        else "attend_biased"
    )
    if scale is None:
        width = q.shape[-1]
        scale = 1 / math.sqrt(width.constant) if width.constant else call("rsqrt", terms.of_index(width))
    shape = (product(batch[:-1]), site.shape[-2], product(batch[-1:]), site.shape[-1])
    body.label = (*body.label[:-1], "attended")
    result = of_tensor(body.call(name, [*given, scale], shape, dtype), site.dtype, may_narrow=True)
    return result.permuted([0, 2, 1, 3]).reshaped(site.shape)
