"""Infer the ranges of a comprehension's indices from its left side and its reads."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce

from texpr_mlir.analysis.poly import Monomial, Poly
from texpr_mlir.base.errors import Place
from texpr_mlir.dialect.ops import Kind
from texpr_mlir.frontend.builder.emitter import Emitter, Fragment
from texpr_mlir.frontend.builder.shapes import make_equal
from texpr_mlir.frontend.builder.symbols import (
    Source,
    Symbol,
    indices_in,
    is_at_least,
    is_uniform,
    lone_symbol,
    spell,
    spell_shape,
    unclamped,
)
from texpr_mlir.frontend.builder.tensors import Access, Tensor
from texpr_mlir.frontend.wording import error


@dataclass(frozen=True)
class Range:
    """Half open. `fragment` computes whatever data the bounds use."""

    lower: Poly
    upper: Poly
    fragment: Fragment | None = None

    @property
    def indices(self) -> frozenset[Symbol]:
        """The indices that the bounds depend on."""
        used = self.fragment.indices if self.fragment else ()
        return indices_in(self.lower).union(indices_in(self.upper), used)


Ranges = dict[Symbol, Range]


@dataclass(frozen=True)
class _Use:
    """One subscript of one access."""

    subscript: Poly
    extent: Poly
    tensor: Tensor
    is_guarded: bool
    start: Poly  # Of the part of the dimension that has been given values.


def infer_ranges(
    b: Emitter,
    places: dict[Symbol, Place],
    given: Ranges,
    left: Access | None,
    reads: Sequence[Access],
    *,
    as_in_def: bool,
) -> Ranges:
    """A range for each index in `places`. `left` is the write, if its tensor is already declared.

    In a `def`, as in Tensor Comprehensions, the smaller extent wins, and a range starts as late as the reads need.
    """
    ranges = dict(given)
    uses = [use for access in reads if access.gives_ranges for use in _uses(access)]

    def settle_alone(candidates: Sequence[_Use]) -> dict[Symbol, Poly]:
        alone: dict[Symbol, list[_Use]] = {}
        for use in candidates:
            if (index := lone_symbol(use.subscript)) and index in places and index not in ranges:
                alone.setdefault(index, []).append(use)
        return {index: _agreed_extent(b, index, found, as_in_def) for index, found in alone.items()}

    def next_round(*, by_sizes: bool) -> dict[Symbol, Poly]:
        plain = [use for use in uses if not use.is_guarded]
        ends = settle_alone(plain)
        for use in plain:
            unsettled = [index for index in indices_in(use.subscript) if index in places and index not in ranges]
            if len(unsettled) == 1 and use.subscript != unsettled[0].poly and not starts_later(use, unsettled[0], ends):
                end = _end_within(b, use, unsettled[0], ranges, by_sizes=by_sizes)
                if end is not None:
                    ends[unsettled[0]] = b.algebra.apply(Kind.MIN, ends.get(unsettled[0], end), end)
        return ends

    def starts_later(use: _Use, index: Symbol, ends: dict[Symbol, Poly]) -> bool:
        """In `y(i) += x(i - r) * w(r)`, `r` keeps all of `w`, and `i` gives way."""
        falls = (use.subscript.coefficient(index) or 0) < 0
        return as_in_def and falls and index in ends and any(other in on_left for other in indices_in(use.subscript))

    def start_of(index: Symbol, others: Ranges) -> Poly:
        own = [use for use in uses if index in indices_in(use.subscript) and not use.is_guarded] if as_in_def else []
        usable = (use for use in own if all(i == index or i in others for i in indices_in(use.subscript)))
        starts = (start for use in usable if (start := _start_within(b, use, index, others)) is not None)
        return reduce(partial(b.algebra.apply, Kind.MAX), (s for s in starts if not is_at_least(-s, 0)), Poly(0))

    ends = on_left = settle_alone(list(_uses(left))) if left else {}
    while True:
        ranges |= {index: Range(start_of(index, ranges), end) for index, end in ends.items()}
        if len(ranges) == len(places):
            inner = {index: bounds for index, bounds in ranges.items() if index not in on_left}
            return ranges | {index: Range(start_of(index, inner), end) for index, end in on_left.items()}
        # A stride that is a size is not affine, but is better than an error.
        ends = next_round(by_sizes=False) or settle_alone(uses) or next_round(by_sizes=True)
        if not ends:
            index = next(index for index in places if index not in ranges)
            raise error(
                places[index],
                f"cannot infer the range of index `{index.name}`",
                "a range comes from a read in which the index is the only one without a range, and is affine",
                help=f"add `where {index.name} in 0:...`",
            )


def _uses(access: Access) -> Iterator[_Use]:
    tensor = access.tensor
    starts = (tensor.window_onto is None and tensor.storage.starts) or [Poly(0)] * len(access.position)
    for subscript, extent, start in zip(access.position, tensor.buffer_extents, starts, strict=True):
        if subscript is not None:
            yield _Use(subscript, extent, tensor, access.is_guarded, start)


def _agreed_extent(b: Emitter, index: Symbol, uses: Sequence[_Use], smaller_wins: bool) -> Poly:
    first, extent = uses[0], uses[0].extent
    for use in uses[1:]:
        if smaller_wins:
            extent = b.algebra.apply(Kind.MIN, extent, use.extent)
        elif use.extent != extent:
            one, other = first.tensor, use.tensor
            shapes = dict.fromkeys(f"`{t.name}` has shape {spell_shape(t.buffer_extents)}" for t in (one, other))
            with b.at(other.place):
                make_equal(
                    b,
                    extent,
                    use.extent,
                    f"index `{index.name}` has extent {spell(unclamped(use.extent))} in `{other.name}` "
                    f"but {spell(unclamped(extent))} in `{one.name}`",
                    " and ".join(shapes),
                    help=f"to use only part of a dimension, add `where {index.name} in 0:...`",
                )
    return extent


def _split(poly: Poly, index: Symbol) -> tuple[Poly, Poly] | None:
    """`stride` and `rest`, neither of which depends on `index`, such that `poly` is `stride * index + rest`."""
    stride: dict[Monomial, int] = {}
    rest: dict[Monomial, int] = {}
    for monomial, factor in poly.terms.items():
        others = monomial - {(index, 1)}
        if any(index in symbol.indices for symbol, _ in others):
            return None
        (stride if others != monomial else rest)[others] = factor
    return Poly(stride), Poly(rest)


def extreme(poly: Poly, ranges: Ranges, *, greatest: bool, takes_data: bool = False) -> Poly | None:
    """The greatest or least value of `poly` over the ranges of its indices, if it is affine in them.

    If it `takes_data`, that must have been read before the comprehension.
    """
    for _ in range(len(ranges) ** 2 + 1):  # A bound can bring in other indices, and in a faulty program go round.
        present = [index for index in ranges if index in indices_in(poly)]
        if not present:
            return poly
        index = next((i for i in present if not any(i in ranges[other].indices for other in present)), present[0])
        parts = _split(poly, index)
        if parts is None or not is_uniform(parts[0]):
            return None
        (stride, rest), bounds = parts, ranges[index]
        rises = is_at_least(stride, 0)
        bound = bounds.upper - 1 if rises == greatest else bounds.lower
        is_unknown = any(Source.DATA in s.sources for s in bound.atoms()) and (not takes_data or bounds.fragment)
        if not (rises or is_at_least(-stride, 0)) or is_unknown:
            return None
        poly = stride * bound + rest
    return None


def _end_within(b: Emitter, use: _Use, index: Symbol, ranges: Ranges, *, by_sizes: bool) -> Poly | None:
    """How far `index` can run from 0 with the subscript inside its dimension."""
    parts = _split(use.subscript, index)
    if parts is None or any(Source.DATA in symbol.sources for symbol in use.subscript.atoms()):
        return None
    stride, rest = parts
    if stride.constant is None and not (by_sizes and is_uniform(stride) and is_at_least(stride, 0)):
        return None
    rises = is_at_least(stride, 0)
    offset = extreme(rest, ranges, greatest=rises)
    if offset is None or index in indices_in(offset):
        return None
    return b.algebra.apply(Kind.CDIV, *((use.extent - offset, stride) if rises else (offset - use.start + 1, -stride)))


def _start_within(b: Emitter, use: _Use, index: Symbol, ranges: Ranges) -> Poly | None:
    """The first value of `index` at which the subscript is inside its dimension."""
    parts = _split(use.subscript, index)
    if parts is None or not parts[0].constant or any(Source.DATA in s.sources for s in use.subscript.atoms()):
        return None
    stride, rest = parts
    rises = is_at_least(stride, 0)
    offset = extreme(rest, ranges, greatest=not rises)
    if offset is None or indices_in(offset):
        return None
    return b.algebra.apply(Kind.CDIV, *((use.start - offset, stride) if rises else (offset - use.extent + 1, -stride)))
