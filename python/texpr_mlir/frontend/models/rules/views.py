"""Operators that move elements, which become subscripts."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from texpr_mlir.analysis.poly import Poly
from texpr_mlir.frontend.models import terms
from texpr_mlir.frontend.models.indices import as_poly, greatest, is_natural, least, product, remainder
from texpr_mlir.frontend.models.rules.pointwise import converted
from texpr_mlir.frontend.models.rules.site import Site, operand, rule
from texpr_mlir.frontend.models.terms import Term, choose, compare
from texpr_mlir.frontend.models.values import Point, Unsupported, Value, changed


@rule("alias clone detach lift_fresh_copy")
def same(site: Site, x: Value, *_: Any) -> Value:
    return x


@rule("view.default _unsafe_view unsqueeze squeeze.dims")
def view(site: Site, x: Value, *_: Any) -> Value:
    return x.reshaped(site.shape)


@rule("permute")
def permute(site: Site, x: Value, order: Sequence[int]) -> Value:
    return x.permuted(order)


@rule("expand")
def expand(site: Site, x: Value, *_: Any) -> Value:
    return x.broadcast(site.shape)


@rule("prims::broadcast_in_dim")
def broadcast_in_dim(site: Site, x: Value, shape: Any, axes: list[int]) -> Value:
    return x.reshaped([x.shape[axes.index(a)] if a in axes else Poly(1) for a in range(len(shape))]).broadcast(
        site.shape
    )


def wrapped(position: Any, extent: Poly) -> Poly:
    """A negative one counts from the end."""
    position = as_poly(position)
    if is_natural(position) or is_natural(-position - 1):
        return position if is_natural(position) else position + extent
    term = terms.of_index(position)
    return terms.as_index(choose(compare(position, "<", 0), terms.of_index(position + extent), term))


def start_of(start: Any, extent: Poly) -> Poly:
    """Of a slice. If it is beyond the end, the slice is empty."""
    return greatest(wrapped(start or 0, extent), Poly())


@rule("slice.Tensor")
def slice_(site: Site, x: Value, axis: int, start: Any, _: Any, step: Any) -> Value:
    axis = x.axis(axis)
    first = start_of(start, x.shape[axis])
    return x.along(axis, site.shape[axis], lambda i: first + i * step)


@rule("select.int")
def select(site: Site, x: Value, axis: int, position: Any) -> Value:
    axis = x.axis(axis)
    return x.view(site.shape, lambda p: (*p[:axis], wrapped(position, x.shape[axis]), *p[axis:]))


@rule("split_with_sizes")
def split(site: Site, x: Value, lengths: Sequence[Any], axis: int) -> list[Value]:
    starts = [as_poly(sum(lengths[:part])) for part in range(len(lengths))]
    return [
        x.along(x.axis(axis), as_poly(length), start.__add__) for start, length in zip(starts, lengths, strict=True)
    ]


@rule("flip")
def flip(site: Site, x: Value, dimensions: Sequence[int]) -> Value:
    axes = list(map(x.axis, dimensions))
    return x.view(x.shape, lambda p: [x.shape[a] - 1 - i if a in axes else i for a, i in enumerate(p)])


@rule("repeat")
def repeat(site: Site, x: Value, _: Any) -> Value:
    return x.view(site.shape, lambda p: list(map(remainder, p[len(p) - x.rank :], x.shape)))


@rule("diagonal.default")
def diagonal(site: Site, x: Value, offset: int, row: int, column: int) -> Value:
    row, column = x.axis(row), x.axis(column)
    planes = x.permuted([*(axis for axis in range(x.rank) if axis not in (row, column)), row, column])
    return planes.view(site.shape, lambda p: (*p[:-1], p[-1] + max(-offset, 0), p[-1] + max(offset, 0)))


@rule("unfold")
def unfold(site: Site, x: Value, axis: int, _: Any, step: Any) -> Value:
    axis = x.axis(axis)
    return x.view(site.shape, lambda p: changed(p[:-1], axis, p[axis] * step + p[-1])[: x.rank])


@rule("as_strided")
def as_strided(site: Site, x: Value, _: Any, strides: Sequence[Any], offset: Any) -> Value:
    example = site.node.args[0].meta["val"]
    order = example.dim_order()
    if example.storage_offset() != 0 or not example.permute(order).is_contiguous():
        raise Unsupported("its operand has gaps in memory")
    memory = x.permuted(order).reshaped([product(x.shape)])
    return memory.view(site.shape, lambda p: [sum(map(Poly.__mul__, p, strides), as_poly(offset or 0))])


@rule("cat.default")
def cat(site: Site, given: Sequence[Value], axis: int) -> Value:
    axis %= len(site.shape)
    parts = [converted(x, site.dtype) for x in given if x.rank == len(site.shape) and x.shape[axis] != 0]

    def at(point: Point, parts: Sequence[Value]) -> Term:
        if len(parts) <= 1:
            return parts[0].at(point) if parts else operand(0, site.dtype)
        first, rest = parts[: len(parts) // 2], parts[len(parts) // 2 :]
        end = sum((part.shape[axis] for part in first), Poly())
        return choose(
            compare(point[axis], "<", end), at(point, first), at(changed(point, axis, point[axis] - end), rest)
        )

    return Value(site.shape, site.dtype, lambda p: at(p, parts), site.body.label, any(x.may_narrow for x in parts))


def _befores(x: Value, widths: Sequence[Any]) -> list[Any]:
    return [*[0] * (x.rank - len(widths) // 2), *reversed(widths[::2])]


@rule("constant_pad_nd")
def constant_pad(site: Site, x: Value, widths: Sequence[Any], outside: Any) -> Value:
    def at(point: Point) -> Term:
        source = list(map(Poly.__sub__, point, _befores(x, widths)))
        tests = [t for i, n in zip(source, x.shape, strict=True) for t in (compare(i, ">=", 0), compare(i, "<", n))]
        return choose(terms.all_of(tests), x.at(source), operand(outside, x.dtype))

    return replace(x, shape=site.shape, at=at, constant=None)


@rule("replication_pad1d replication_pad2d replication_pad3d")
def replication_pad(site: Site, x: Value, widths: Sequence[Any]) -> Value:
    def source(i: Poly, before: Any, extent: Poly) -> Poly:
        return least(greatest(i - before, Poly()), extent - 1)

    return x.view(site.shape, lambda p: list(map(source, p, _befores(x, widths), x.shape)))


@rule("reflection_pad1d reflection_pad2d reflection_pad3d")
def reflection_pad(site: Site, x: Value, widths: Sequence[Any]) -> Value:
    def source(i: Poly, before: Any, extent: Poly) -> Poly:
        return least(greatest(i - before, before - i), 2 * extent - 2 + before - i)

    return x.view(site.shape, lambda p: list(map(source, p, _befores(x, widths), x.shape)))
