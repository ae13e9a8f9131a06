"""Contractions for `mma.sync` and for plain threads. As in `product_programs`, every result is exact."""

from dataclasses import replace

import numpy as np

from case import Case
from contraction_programs import (
    CHOSEN_ROWS,
    FOUR_INDICES,
    GATED,
    INTEGERS,
    LINEAR,
    MATRICES,
    SCALED,
    STRIDED,
    Planned,
    einsum,
)
from product_programs import whole

_SIZES = [(70, 132, 108), (37, 131, 67), (1, 1, 1), (3, 2, 0)]


def _pairwise(name, statement, reduce, types=("f32", "f32"), sizes=_SIZES):
    """`reduce` takes `a` and `b` with the axes `m`, `n` and `k`, and `c`, which the statement updates."""
    source = "pub fn f(a: {0}[M, K], b: {0}[N, K], mut c: {1}[M, N]) {{ {2} }}".format(*types, statement)
    factor, total = ({"f32": np.float32, "f64": np.float64, "i32": np.int32, "i8": np.int8}[t] for t in types)

    def runs():
        rng = np.random.default_rng(9)
        for m, n, k in sizes:
            # All positive, so that a zero from beyond the edge would win a minimum.
            a, b = (rng.integers(1, 100, shape).astype(factor) for shape in ((m, k), (n, k)))
            c = rng.integers(1, 40, (m, n)).astype(total)
            yield {"a": a, "b": b, "c": c}, {"c": reduce(a.astype(float)[:, None], b.astype(float), c)}

    return Case(name, source, runs)


MIN_PLUS = _pairwise("min-plus", "c(i, j) min=! a(i, k) + b(j, k)", lambda a, b, c: (a + b).min(2, initial=np.inf))
RELAXED = _pairwise(
    "max-min-of-what-it-held",
    "c(i, j) max= min(0 - a(i, k), 0 - b(j, k)) + 50",
    lambda a, b, c: np.maximum(c, (np.minimum(-a, -b) + 50).max(2, initial=-np.inf)),
    ("i32", "i32"),
)
DISTANCES = _pairwise(
    "weighted-distances",
    "c(i, j) +=! (a(i, k) - b(j, k) + 1) * (a(i, k) - b(j, k) + 1) * (k % 3)",
    lambda a, b, c: ((a - b + 1) ** 2 * (np.arange(a.shape[2]) % 3)).sum(2),
    ("f64", "f64"),
)
NARROW = _pairwise(
    "absolute-differences-of-bytes",
    "c(i, j) +=! abs(i32(a(i, k)) - i32(b(j, k)))",
    lambda a, b, c: np.abs(a - b).sum(2),
    ("i8", "i32"),
)


def _erosion_runs():
    rng = np.random.default_rng(10)
    for width, channels, filters in [(40, 37, 20), (3, 2, 1)]:
        x, w = whole(rng, width + 2, channels) + 9, whole(rng, filters, 3, channels)
        terms = np.lib.stride_tricks.sliding_window_view(x, 3, 0).swapaxes(1, 2)[:, None] - w
        yield {"x": x, "w": w}, {"out": terms.min((2, 3))}


EROSION = Case(
    "erosion",
    "pub fn f(x: [W + 2, C], w: [F, 3, C]): [W, F] { y(i, f) min=! x(i + r, c) - w(f, r, c) }",
    _erosion_runs,
)

SEMIRINGS = [MIN_PLUS]


def _product(spec, dtype, result="f32", mark=""):
    case = einsum(f"{spec}-{dtype}", spec, "m=80 n=144 k=336", "m=37 n=21 k=67", dtype=dtype, result=result)
    return replace(case, source=mark + case.source)


_SQUARE = "mma 128x128x32 threads=128 engine=1"
_SMALL = "mma 64x64x64 threads=128"
_COPIES, _WORDS = "cp.async.cg", "cp.async.ca"

# By the architecture.
PLANNED = {
    "sm_80": [
        Planned(MATRICES, "mma 128x256x32 threads=256 engine=1", _COPIES),
        Planned(_product("mk,nk->mn", "f16"), _SQUARE, "f32.f16.f16"),
        Planned(_product("km,kn->mn", "bf16"), "mma 32x128x64 threads=128 engine=1", "x4.trans"),
        Planned(_product("mk,nk->mn", "i8", "i32"), "mma 128x32x128 threads=128 engine=1", "s32.s8.s8"),
        Planned(_product("mk,kn->mn", "f32", mark="@tf32 "), "mma 64x64x32 threads=128", "tf32"),
        Planned(INTEGERS, "mma 64x64x128 threads=128 engine=1 packing=factors", _COPIES, launches=3),
        Planned(LINEAR, _SQUARE + " split=128", _COPIES, launches=2),
        Planned(GATED, "mma 128x64x64 threads=128 engine=1", _COPIES),
        Planned(SCALED, _SMALL, "mma.sync"),
        Planned(CHOSEN_ROWS, _SMALL, "mma.sync"),
        Planned(FOUR_INDICES, _SMALL + " engine=1 packing=all", _COPIES, launches=4),
        Planned(STRIDED, _SMALL + " engine=1", _COPIES),
        Planned(_product("mk,kn->mn", "f64", "f64"), "scalar 128x64x8 threads=128 engine=1", _COPIES),
        Planned(RELAXED, "scalar 64x64x16 threads=128 split=128", "max.s32", launches=2),
        Planned(DISTANCES, "scalar 32x32x16 threads=64", _WORDS),
    ],
    "sm_89": [Planned(_product("mk,nk->mn", "f8e4m3"), "mma 64x64x128 threads=128 engine=1", "e4m3")],
    "sm_90a": [
        Planned(_product("mk,kn->mn", "f32"), "scalar 128x256x16 threads=256 engine=1", _COPIES),
        Planned(_product("km,nk->mn", "f32"), "scalar 128x64x16 threads=128 split=128", _WORDS, launches=2),
        Planned(NARROW, "scalar 32x128x16 threads=128", "ld.shared"),
        Planned(EROSION, "scalar 32x32x32 threads=64", _WORDS),
    ],
}
