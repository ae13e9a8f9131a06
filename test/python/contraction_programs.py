"""Contractions, and products with work around them. As in `product_programs`, every sum is exact."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from case import Case
from product_programs import rounded, whole
from texpr_mlir.transforms.choices.steering import Steering, steered

LARGE = "wgmma 128x256x64 threads=256 engine=1"
SQUARE = "wgmma 128x128x64 threads=256 engine=1"
IN_TURNS = "wgmma 128x128x64 threads=128 engine=1 cluster=2 teams=2"
FEW_ROWS = "wgmma 32x64x128 threads=128 engine=1 transposed=1"
SMALL = "wgmma 64x64x64 threads=128 engine=1"


def planned(plan):
    """Around a build: its first product gets this plan, whatever the sizes."""
    return steered(Steering({}, {"product": plan}))


def einsum(name, spec, *sizes, dtype="bf16", result="f32"):
    """`sizes` are strings such as `m=3 n=4 k=5`."""
    left, right, kept = spec.replace("->", ",").split(",")
    shapes, indices = ([", ".join(case(word)) for word in (left, right, kept)] for case in (str.upper, str.lower))
    header = "pub fn f(x: {3}[{0}], y: {3}[{1}]): {4}[{2}]".format(*shapes, dtype, result)

    def runs():
        rng = np.random.default_rng(5)
        for text in sizes:
            extents = {index: int(n) for index, n in (item.split("=") for item in text.split())}
            x, y = (whole(rng, *map(extents.get, word)) for word in (left, right))
            x, y = (operand.astype(np.int8) if dtype == "i8" else operand for operand in (x, y))
            total = np.einsum(spec, x.astype(np.float64), y)
            yield {"x": x, "y": y}, {"out": total if result == "i32" else rounded(total, result)}

    return Case(name, header + " {{ z({2}) +=! x({0}) * y({1}) }}".format(*indices), runs)


def convolution(name, taps, *sizes, strides=(1, 1), pads=(1, 1), dilation=1, channels_last=True, defines=None):
    """`sizes` have the batch, the height, the width, the channels and the filters."""
    spans = [dilation * (n - 1) + 1 for n in taps]
    extents = [f"({n} + {2 * p} - {span}) / {s} + 1" for n, p, span, s in zip("HW", pads, spans, strides, strict=True)]
    reads = [f"{s} * {i} + {dilation} * {r} - {p}" for s, i, r, p in zip(strides, "ij", "rs", pads, strict=True)]

    def axes(first, image, channel):
        return ", ".join(map(str, [first, *image, channel] if channels_last else [first, channel, *image]))

    parameters = f"x: bf16[{axes('B', 'HW', 'C')}], w: bf16[{axes('F', taps, 'C')}]"
    source = f"""pub fn f({parameters}): f32[{axes("B", extents, "F")}] {{
        y({axes("b", "ij", "f")}) +=! pad(x({axes("b", reads, "c")}), 0) * w({axes("f", "rs", "c")})
    }}"""

    def runs():
        rng = np.random.default_rng(6)
        for batch, height, width, channels, filters in sizes:
            x, w = whole(rng, batch, height, width, channels), whole(rng, filters, *taps, channels)
            windows = sliding_window_view(np.pad(x, [(0, 0), pads[:1] * 2, pads[1:] * 2, (0, 0)]), spans, axis=(1, 2))
            y = np.einsum("bijcrs,frsc->bijf", windows[:, :: strides[0], :: strides[1], :, ::dilation, ::dilation], w)
            x, w, y = (t if channels_last else t.transpose(0, 3, 1, 2).copy() for t in (x, w, y))
            yield {"x": x, "w": w}, {"out": y}

    return Case(name, source, runs, defines=defines or {})


def _with_inputs(shapes, expect, *sizes):
    """`shapes` has each input's extents as letters, and `expect` gives the results from the inputs."""
    rng = np.random.default_rng(7)
    for extents in sizes:
        inputs = {name: whole(rng, *(extents[letter] for letter in word)) for name, word in shapes.items()}
        yield inputs, expect(**inputs)


def _case(name, source, shapes, expect, *sizes, **options):
    return Case(name, source, partial(_with_inputs, shapes, expect, *sizes), **options)


_MNK, _RAGGED_MNK = {"m": 200, "n": 264, "k": 136}, {"m": 37, "n": 131, "k": 67}

LINEAR = _case(
    "linear-with-residual",
    """pub fn f(x: bf16[M, K], w: bf16[N, K], bias: bf16[N], scale: [M], skip: bf16[M, N]): bf16[M, N] {
        t(m, n) +=! x(m, k) * w(n, k)
        u(m, n) = t(m, n) * scale(m) + bias(n)
        y(m, n) = relu(u(m, n)) + skip(m, n)
    }""",
    {"x": "mk", "w": "nk", "bias": "n", "scale": "m", "skip": "mn"},
    lambda x, w, bias, scale, skip: {"out": rounded(np.maximum(x @ w.T * scale[:, None] + bias, 0) + skip, "bf16")},
    _MNK,
    _RAGGED_MNK,
)
GATED = _case(
    "two-products-and-a-gate",
    """pub fn f(x: bf16[M, K], u: bf16[N, K], v: bf16[N, K]): f32[M, N] {
        g(m, n) +=! x(m, k) * u(n, k)
        gate(m, n) = relu(g(m, n))
        h(m, n) +=! x(m, k) * v(n, k)
        y(m, n) = gate(m, n) * h(m, n)
    }""",
    {"x": "mk", "u": "nk", "v": "nk"},
    lambda x, u, v: {"out": np.maximum(x @ u.T, 0) * (x @ v.T)},
    _MNK,
    _RAGGED_MNK,
)
GATED_BY_COLUMNS = _case(
    "two-products-of-columns",
    GATED.source.replace("[N, K]", "[K, N]").replace("(n, k)", "(k, n)"),
    {"x": "mk", "u": "kn", "v": "kn"},
    lambda x, u, v: {"out": np.maximum(x @ u, 0) * (x @ v)},
    _MNK,
)
UPDATES = _case(
    "product-that-updates-two-tensors",
    """pub fn f(a: f16[M, K], b: f16[K, N], mut c: [M, N], mut d: [M, N]) {
        old(m, n) = c(m, n)
        t(m, n) +=! a(m, k) * b(k, n)
        u(m, n) = t(m, n) + c(m, n) + d(m, n)
        c(m, n) = u(m, n) * 2
        d(m, n) = u(m, n) - c(m, n) + old(m, n)
    }""",
    {"a": "mk", "b": "kn", "c": "mn", "d": "mn"},
    lambda a, b, c, d: {"c": 2 * (a @ b + c + d), "d": -(a @ b + d)},
    _MNK,
    _RAGGED_MNK,
)
SEQUENCES = _case(
    "rows-of-two-dimensions",
    """pub fn f(x: f16[B, S, K], w: f16[K, N], place: [S, N]): [B, S, N] {
        t(b, s, n) +=! x(b, s, k) * w(k, n)
        y(b, s, n) = t(b, s, n) + place(s, n) + b
    }""",
    {"x": "bsk", "w": "kn", "place": "sn"},
    lambda x, w, place: {"out": x @ w + place + np.arange(len(x))[:, None, None]},
    {"b": 3, "s": 50, "n": 72, "k": 80},
    {"b": 2, "s": 3, "n": 5, "k": 7},
)
NORMALISED = _case(
    "product-with-row-reductions",
    """pub fn f(x: f16[M, K], w: f16[N, K], bias: [N]): (y: [M, N], top: [M]) {
        t(m, n) +=! x(m, k) * w(n, k)
        u(m, n) = t(m, n) + bias(n) - 1000
        top(m) max=! u(m, n)
        total(m) +=! u(m, n) - top(m) + 1
        twice(m) = 2 * total(m)
        y(m, n) = u(m, n) + twice(m)
    }""",
    {"x": "mk", "w": "nk", "bias": "n"},
    lambda x, w, bias: {
        "top": (top := (u := x @ w.T + bias - 1000).max(1)),
        "y": u + 2 * (u - top[:, None] + 1).sum(1, keepdims=True),
    },
    {"m": 200, "n": 200, "k": 136},
    {"m": 37, "n": 200, "k": 67},
    defines={"N": 200},
)
# Beyond the end of the depth, the factor would be 0 / 0.
SCALED = _case(
    "product-with-prologue",
    """pub fn f(x: bf16[M, K], w: bf16[N, K], s: [K]): f32[M, N] {
        scaled(m, k) = bf16(x(m, k) * (s(k) * s(k) + 1) / (s(k) * s(k) + (k < K ? 1 : 0)) * 2)
        y(m, n) +=! scaled(m, k) * w(n, k)
    }""",
    {"x": "mk", "w": "nk", "s": "k"},
    lambda x, w, s: {"out": 2 * x @ w.T},
    _MNK,
    _RAGGED_MNK,
)
SCALED_TERMS = _case(
    "product-with-scaled-terms",
    """pub fn f(a: bf16[M, K], q: bf16[N, K], alpha: f32[1], rows: [M], columns: [N], mut c: [M, N]) {
        w(n, k) = q(n, k) * columns(n)
        c(m, n) += -alpha(0) * a(m, k) * w(n, k) / (rows(m) > 0 ? 2 : 4)
    }""",
    {"a": "mk", "q": "nk", "alpha": "i", "rows": "m", "columns": "n", "c": "mn"},
    lambda a, q, alpha, rows, columns, c: {"c": c - alpha * (a @ q.T) * columns / np.where(rows > 0, 2, 4)[:, None]},
    *(sizes | {"i": 1} for sizes in (_MNK, _RAGGED_MNK)),
)
UPDATES_IN_LOOPS = _case(
    "two-products-in-place",
    """pub fn f(a: bf16[M, K], u: bf16[K, N], v: bf16[K, N], mut c: [M, N], mut d: [M, N]) {
        par (M, N) |i, j| { seq K |k| { c[i, j] += a[i, k] * u[k, j] } }
        par (M, N) |i, j| { seq K |k| { d[i, j] += a[i, k] * v[k, j] } }
    }""",
    {"a": "mk", "u": "kn", "v": "kn", "c": "mn", "d": "mn"},
    lambda a, u, v, c, d: {"c": c + a @ u, "d": d + a @ v},
    _MNK,
    _RAGGED_MNK,
)


def _unpacked_runs():
    rng = np.random.default_rng(9)
    for m, n, k in [(9, 136, 544), (3, 5, 6)]:
        x, level, scale = whole(rng, m, k), rng.integers(0, 16, (n, k)), whole(rng, n, -(-k // 32))
        packed, w = (level[:, ::2] + 16 * level[:, 1::2]).astype(np.uint8), (level - 8) * scale.repeat(32, 1)[:, :k]
        yield {"x": x, "packed": packed, "scale": scale}, {"out": x @ w.T}


UNPACKED = Case(
    "product-of-four-bit-weights",
    """pub fn f(x: bf16[M, K], packed: u8[N, cdiv(K, 2)], scale: bf16[N, cdiv(K, 32)]): f32[M, N] {
        level(n, k) = ((packed(n, k / 2) >> i32(k % 2 * 4)) & 15) - 8 where k in 0:K
        w(n, k) = bf16(level(n, k) * scale(n, k / 32))
        y(m, n) +=! x(m, k) * w(n, k)
    }""",
    _unpacked_runs,
)


def _chosen_rows_runs():
    rng = np.random.default_rng(8)
    for m, n, k in [(70, 72, 136), (3, 5, 7)]:
        x, w, ids = whole(rng, 9, k), whole(rng, n, k).astype(np.int8), rng.integers(1, 10, m, np.int32)
        yield {"x": x, "w": w, "ids": ids}, {"out": x[ids - 1] @ w.T}


# A tile's spare rows would read `ids` as 0, and report the index -1.
CHOSEN_ROWS = Case(
    "product-of-gathered-rows",
    "pub fn f(x: bf16[R, K], w: i8[N, K], ids: i32[M]): f32[M, N] { y(m, n) +=! x(ids(m) - 1, k) * w(n, k) }",
    _chosen_rows_runs,
)
GROUPED = _case(
    "grouped-convolution",
    """pub fn f(x: bf16[B, W, 3 * C], w: bf16[3, F, 2, C]): f32[B, W, 3, F] {
        y(b, i, g, f) +=! pad(x(b, i + r, g * C + c), 0) * w(g, f, r, c)
    }""",
    {"x": "bwd", "w": "gfrc"},
    lambda x, w: {
        "out": np.einsum(
            "bigcr,gfrc->bigf",
            sliding_window_view(np.pad(x, [(0, 0), (0, 1), (0, 0)]), 2, 1).reshape(*x.shape[:2], 3, -1, 2),
            w,
        )
    },
    {"b": 3, "w": 29, "g": 3, "c": 24, "d": 72, "f": 16, "r": 2},
    defines={"C": 24},
)

MATRICES = einsum("matrices", "mk,kn->mn", "m=200 n=264 k=600", "m=37 n=131 k=67", result="bf16")
FOUR_INDICES = einsum("four-indices", "aebf,dfce->acbd", "a=9 b=16 c=11 d=8 e=8 f=24", "a=5 b=7 c=3 d=11 e=13 f=3")
INTEGERS = einsum("transposed-integers", "km,kn->mn", "m=80 n=144 k=176", "m=5 n=3 k=7", dtype="i8", result="i32")
STRIDED = convolution("strided-convolution", (3, 2), (2, 17, 20, 72, 40), (3, 8, 7, 3, 5), strides=(2, 3), pads=(1, 0))
DILATED = convolution("dilated-nchw", (3, 3), (2, 9, 10, 24, 40), pads=(2, 1), dilation=2, channels_last=False)

FIRST_ROWS = Case(
    "first-rows",
    """pub fn f(a: bf16[M, K], b: bf16[K, N], n: i32, mut c: f32[M, N]) {
        par (min(n, M), N) |i, j| { seq K |k| { c[i, j] += f32(a[i, k]) * f32(b[k, j]) } }
    }""",
    lambda: [
        (
            {"a": np.ones((72, 64)), "b": np.ones((64, 40)), "n": 67, "c": np.zeros((72, 40))},
            {"c": np.repeat(64.0 * (np.arange(72) < 67)[:, None], 40, axis=1)},
        )
    ],
)

CONTRACTIONS = [GATED, NORMALISED, SCALED, STRIDED]


@dataclass(frozen=True)
class Planned:
    """A case under one plan, with an instruction that its first run executes and the launches that it takes."""

    case: Case
    plan: str
    executes: str = "cp.async.bulk.tensor"
    launches: int = 1


_THREADS = "wgmma 64x64x64 threads=128 slots=1"

PLANNED = [
    Planned(MATRICES, "wgmma 128x192x64 threads=256 engine=1"),
    Planned(MATRICES, "wgmma 128x32x32 threads=256 engine=1"),
    Planned(MATRICES, LARGE + " cluster=2", "multicast"),
    Planned(LINEAR, LARGE),
    Planned(LINEAR, IN_TURNS, "multicast"),
    Planned(LINEAR, SQUARE + " split=128", launches=2),
    Planned(LINEAR, SMALL + " split_cluster=4", "st.async"),
    Planned(GATED, "wgmma 128x64x64 threads=256 engine=1 split_cluster=2", "st.async"),
    Planned(LINEAR, FEW_ROWS, "m64n32k16"),
    Planned(GATED_BY_COLUMNS, FEW_ROWS.replace("transposed", "split=128 transposed"), "m64n32k16", launches=2),
    Planned(GATED, SQUARE, "m64n256k16"),
    Planned(GATED_BY_COLUMNS, SQUARE + " cluster=2", "m64n256k16"),
    Planned(GATED, "wgmma 128x64x64 threads=256 engine=1 split=128", launches=2),
    Planned(UPDATES, SMALL, launches=2),
    Planned(UPDATES_IN_LOOPS, SQUARE, "m64n256k16"),
    Planned(SCALED_TERMS, _THREADS, "f32.bf16.bf16"),
    Planned(NORMALISED, LARGE),
    Planned(SEQUENCES, SMALL),
    Planned(FIRST_ROWS, _THREADS, "wgmma"),
    Planned(SCALED, _THREADS + " split=128", "wgmma", launches=2),
    Planned(SCALED, SMALL + " packing=factors", launches=2),
    Planned(CHOSEN_ROWS, _THREADS, "wgmma"),
    Planned(GROUPED, SMALL + " by_threads=1", "cp.async"),
    Planned(UNPACKED, SMALL + " by_threads=1 split=128", "cp.async", launches=2),
    Planned(FOUR_INDICES, SMALL + " packing=all", launches=4),
    Planned(INTEGERS, "wgmma 64x64x128 threads=128 slots=1", "s32.s8.s8"),
    Planned(INTEGERS, "wgmma 64x64x128 threads=128 engine=1 packing=factors", launches=3),
    Planned(STRIDED, SQUARE + " split=128", "im2col", launches=2),
    Planned(STRIDED, SMALL + " split_cluster=8", "st.async"),
    Planned(DILATED, SMALL + " packing=all", "im2col", launches=4),
    Planned(
        einsum("f8", "mk,nk->mn", "m=72 n=264 k=400", dtype="f8e4m3"), "wgmma 128x256x128 threads=256 engine=1", "e4m3"
    ),
]
