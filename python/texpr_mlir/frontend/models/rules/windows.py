"""Convolutions and poolings, of any number of dimensions. Convolutions take and give channels last."""

import math
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

from torch.nn.functional import pad

from texpr_mlir.analysis.poly import Poly
from texpr_mlir.base.dtypes import DType
from texpr_mlir.frontend.models import terms
from texpr_mlir.frontend.models.indices import as_poly, digits, divide, flat, greatest, least, product, remainder
from texpr_mlir.frontend.models.rules.pointwise import quotient
from texpr_mlir.frontend.models.rules.reductions import reduced
from texpr_mlir.frontend.models.rules.site import Site, operand, rule
from texpr_mlir.frontend.models.terms import Term, binary, choose, compare, widened
from texpr_mlir.frontend.models.values import Point, Value, of_tensor

_FEW, _DEPTH_STEP = 8, 16  # Channels of 16 bits: 16 bytes for the copy engine, and a step of the tensor cores.


@dataclass(frozen=True)
class Window:
    """Tap `r` of output `o` is input `o * stride + r * dilation - padding`."""

    size: tuple[Poly, ...]
    stride: tuple[int, ...]
    padding: tuple[int, ...]
    dilation: tuple[int, ...]

    @staticmethod
    def of(rank: int, size: Any, stride: Any, padding: Any, dilation: Any = 1) -> "Window":
        given = [[x] if isinstance(x, int) else list(x) for x in (size, stride or size, padding, dilation)]
        size, stride, padding, dilation = (tuple(x * (rank // len(x))) for x in given)
        return Window(tuple(map(as_poly, size)), stride, padding, dilation)

    @property
    def rank(self) -> int:
        return len(self.size)

    @property
    def is_plain(self) -> bool:
        """As the library's functions take it."""
        return self.rank <= 2 and len({*self.stride}) == len({*self.padding}) == 1 and {*self.dilation} == {1}

    def inputs(self, outputs: Point, taps: Point) -> list[Poly]:
        axes = zip(outputs, taps, self.stride, self.dilation, self.padding, strict=True)
        return [o * stride + r * dilation - padding for o, r, stride, dilation, padding in axes]

    def read(self, x: Value, leading: Point, outputs: Point, taps: Point, outside: Any = 0) -> Term:
        return _padded(x, [*leading, *self.inputs(outputs, taps)], outside)

    def read_back(self, y: Value, leading: Point, inputs: Point, taps: Point) -> Term:
        """The output that has this input under this tap, or 0."""
        starts = [i + p - r * d for i, r, p, d in zip(inputs, taps, self.padding, self.dilation, strict=True)]
        strides = list(map(Poly, self.stride))
        exists = terms.all_of([compare(rest, "==", 0) for rest in map(remainder, starts, strides)])
        return choose(exists, _padded(y, [*leading, *map(divide, starts, strides)], 0), operand(0, y.dtype))


def _padded(x: Value, point: Point, outside: Any) -> Term:
    """`x` is plain."""
    term = x.at(point)
    tests = [test for i, n in zip(point, x.shape, strict=True) for test in (compare(i, ">=", 0), compare(i, "<", n))]
    is_inside = terms.all_of(tests).number is True
    return term if is_inside else terms.call("pad", term, operand(outside, x.dtype), dtype=term.dtype)


def _channels_last(site: Site, x: Value) -> Value:
    tensor = site.body.whole(x.moved(1, -1), site.body.storage_type(x.dtype))
    return of_tensor(tensor, x.dtype, may_narrow=True).moved(-1, 1)


def _sum(site: Site, each: Value, rank: int) -> Value:
    """Over all but the first dimensions, which are then stored in their order."""
    return site.body.reduce(each, range(rank, each.rank), "+", widened(each.dtype), is_product=True, splits=False)


def _convolve(site: Site, x: Value, w: Value, window: Window, shape: Point, is_transposed: bool, groups: int) -> Value:
    rank, filters, channels = window.rank, divide(shape[1], Poly(groups)), divide(x.shape[1], Poly(groups))
    x = _channels_last(site, x)
    is_turned = is_transposed or channels == 1  # Its first dimension then goes with the image's channels.
    w = _channels_last(site, w.moved(0, 1)).moved(0, 1) if is_turned else _channels_last(site, w)

    def at(point: Point) -> Term:
        b, places, f, taps = point[0], point[1 : rank + 1], point[rank + 1], point[rank + 2 :][:rank]
        c = Poly() if channels == 1 else point[-1]
        channel = divide(f, filters) * channels + c
        if is_transposed:
            return binary(
                window.read_back(x, [b, channel], places, taps), "*", w.at([channel, remainder(f, filters), *taps])
            )
        return binary(window.read(x, [b, channel], places, taps), "*", w.at([f, c, *taps]))

    each = Value((shape[0], *shape[2:], shape[1], *window.size, *[channels] * (channels != 1)), x.dtype, at)
    return _sum(site, each, rank + 2).moved(-1, 1)


def _deepened(site: Site, x: Value, w: Value, window: Window) -> tuple[Value, Value]:
    """The pixels of each stride become channels, and zeros fill those up, as the copy engine and tensor cores need.

    What is left has a stride of 1 and no padding. The filters grow by zeros to a multiple of the stride.
    """
    x, rank, (filters, channels, *size) = site.body.plain(x), window.rank, w.constant.shape
    taps, depth = (
        [-(-n // step) for n, step in zip(size, window.stride, strict=True)],
        channels * math.prod(window.stride),
    )
    spare = [gap for n, tap, step in zip(size, taps, window.stride, strict=True) for gap in (tap * step - n, 0)]
    cut = pad(w.constant, spare[::-1]).reshape(filters, channels, *chain(*zip(taps, window.stride, strict=True)))
    data = cut.permute(0, *range(2, cut.dim(), 2), *range(1, cut.dim(), 2)).reshape(filters, *taps, depth)
    data = pad(data, (0, -depth % _DEPTH_STEP))
    weight = site.body.weight(data, site.body.storage_type(w.dtype), w.label)

    def at(point: Point) -> Term:
        channel, *within = digits(point[1], list(map(Poly, (channels, *window.stride))))
        pixel = window.read(x, [point[0], channel], point[2:], within)
        return choose(compare(point[1], "<", depth), pixel, operand(0, x.dtype))

    places = [extent + tap - 1 for extent, tap in zip(site.shape[2:], taps, strict=True)]
    image = Value((x.shape[0], Poly(data.shape[-1]), *places), x.dtype, at, (*site.body.label, "input"), True)
    return image, of_tensor(weight, w.dtype).moved(rank + 1, 1)


@rule("convolution")
def convolution(site: Site, x: Value, w: Value, bias: Value | None, *options: Any) -> Value:
    body, (stride, padding, dilation, is_transposed, _, groups) = site.body, options
    window, dtype = Window.of(x.rank - 2, w.shape[2:], stride, padding, dilation), site.body.storage_type(x.dtype)
    is_dense, is_even = groups == 1 and not is_transposed and x.dtype.is_float, not site.node.meta.get("is_uneven")
    if is_dense and dtype.bits == 16 and w.constant is not None and w.constant.shape[1] < _FEW and max(dilation) == 1:
        x, w = _deepened(site, x, w, window)
        window, is_even = Window.of(window.rank, w.shape[2:], 1, 0), True
    if is_dense and is_even and bias and window.is_plain:
        given = [
            *(body.whole(v.moved(1, -1), dtype) for v in (x, w)),
            body.whole(bias),
            window.stride[0],
            window.padding[0],
        ]
        result = body.call(f"conv{window.rank}d", given, (site.shape[0], *site.shape[2:], site.shape[1]), dtype)
        return of_tensor(result, x.dtype, may_narrow=True).moved(-1, 1)
    total = _convolve(site, x, w, window, site.shape, is_transposed, groups)
    if bias is None:
        return total
    return site.mapped(lambda a, b: binary(a, "+", b), total, bias.reshaped([*bias.shape, *[Poly(1)] * window.rank]))


@rule("convolution_backward")
def convolution_backward(site: Site, dy: Value, x: Value, w: Value, _: Any, *options: Any) -> list[Value]:
    stride, padding, dilation, is_transposed, _, groups, _ = options
    window = Window.of(x.rank - 2, w.shape[2:], stride, padding, dilation)
    dx = _convolve(site, dy, w, window, x.shape, not is_transposed, groups)
    few, many = (_channels_last(site, v) for v in ((x, dy) if is_transposed else (dy, x)))

    def at(point: Point) -> Term:
        (f, c, *taps), (b, *places) = point[: w.rank], point[w.rank :]
        channel = divide(f, divide(w.shape[0], Poly(groups))) * w.shape[1] + c
        return binary(few.at([b, f, *places]), "*", window.read(many, [b, channel], places, taps))

    dw = _sum(site, Value((*w.shape, few.shape[0], *few.shape[2:]), x.dtype, at), w.rank)
    return [dx, dw, reduced(site, dy, [0, *range(2, dy.rank)], "+").reshaped(dy.shape[1:2])]


def _patches(x: Value, window: Window, shape: Point, outside: Any) -> Value:
    """With a dimension for each of the window's after those of `shape`. `x` is plain."""
    lead = x.rank - window.rank
    return Value(
        (*shape, *window.size), x.dtype, lambda p: window.read(x, p[:lead], p[lead : x.rank], p[x.rank :], outside)
    )


@rule("max_pool2d_with_indices max_pool3d_with_indices")
def max_pool(site: Site, x: Value, size: Any, stride: Any, padding: Any, dilation: Any, is_ceil: bool) -> list[Value]:
    body, window = site.body, Window.of(3 if "3d" in str(site.node.target) else 2, size, stride, padding, dilation)
    x, lead = body.plain(x), x.rank - window.rank
    patches = _patches(x, window, site.shape, -math.inf if x.dtype.is_float else x.dtype.limits[0])
    image = x.moved(1, -1).whole() if x.rank == 4 and x.dtype.is_float else None
    if image and window.is_plain and len({*window.size}) == 1 and not is_ceil:
        given = [image, window.size[0], window.stride[0], window.padding[0]]
        result = body.call("max_pool2d", given, (site.shape[0], *site.shape[2:], site.shape[1]), image.dtype)
        best = of_tensor(result, x.dtype).moved(-1, 1)
    else:
        best = reduced(site, patches, range(x.rank, patches.rank), "max").reshaped(site.shape)
    rows = patches.reshaped([*site.shape, product(window.size)])
    taps = body.reduce(rows, [x.rank], "argmax", DType.I32, splits=False)

    def if_nan(point: Point) -> Term:
        is_nan = terms.call("isnan", rows.at(point), dtype=DType.BOOL)
        return choose(is_nan, operand(point[-1], DType.I32), taps.at(point[:-1]))

    # PyTorch takes the last NaN, and `argmax` the first.
    last = body.reduce(replace(rows, at=if_nan), [x.rank], "max", DType.I32, splits=False) if x.dtype.is_float else taps

    def at(point: Point) -> Term:
        places = window.inputs(point[lead:], digits(terms.as_index(last.at(point)), window.size))
        inside = [greatest(i, remainder(i, Poly(step))) for i, step in zip(places, window.dilation, strict=True)]
        return terms.of_index(flat(inside, x.shape[lead:]))

    return [replace(best, may_narrow=x.may_narrow), Value(site.shape, DType.I64, at, body.label)]


def _averaged(y: Value, window: Window, extents: Point, counts_padding: bool, divisor: int | None) -> Value:
    """`y` over the number of terms of each window."""

    def at(point: Point) -> Term:
        starts, count = window.inputs(point[-window.rank :], [Poly()] * window.rank), operand(1, y.dtype)
        for start, size, extent, padding in zip(
            starts, window.size, extents[-window.rank :], window.padding, strict=True
        ):
            end = least(start + size, extent + padding * counts_padding)
            count = binary(operand(end - (start if counts_padding else greatest(start, Poly())), y.dtype), "*", count)
        count = operand(divisor, y.dtype) if divisor else count
        return quotient(y.at(point), count, None if y.dtype.is_float else "trunc")

    return replace(y, at=at, constant=None)


@rule("avg_pool2d avg_pool3d")
def average_pool(site: Site, x: Value, size: Any, stride: Any, padding: Any, _: Any, *options: Any) -> Value:
    window = Window.of(3 if "3d" in str(site.node.target) else 2, size, stride, padding)
    patches = _patches(site.body.plain(x), window, site.shape, 0)
    total = reduced(site, patches, range(x.rank, patches.rank), "+").reshaped(site.shape)
    return replace(_averaged(total, window, x.shape, *options), may_narrow=x.may_narrow)


@rule("avg_pool2d_backward avg_pool3d_backward")
def average_pool_backward(
    site: Site, dy: Value, x: Value, size: Any, stride: Any, padding: Any, *options: Any
) -> Value:
    window = Window.of(3 if "3d" in str(site.node.target) else 2, size, stride, padding)
    shares, lead = site.body.plain(_averaged(dy, window, x.shape, *options[1:])), x.rank - window.rank
    each = Value(
        (*x.shape, *window.size), x.dtype, lambda p: window.read_back(shares, p[:lead], p[lead : x.rank], p[x.rank :])
    )
    return _sum(site, each, x.rank)
