"""Programs that are bound by memory, with NumPy's answers, at sizes that reach each variant of their schedules."""

from functools import partial

import ml_dtypes
import numpy as np

from case import EXAMPLES_FOLDER, Case
from example_programs import normal

FUSED = EXAMPLES_FOLDER / "fused.texpr"
half = partial(normal, dtype=ml_dtypes.bfloat16)


def runs_of(make, *sizes):
    return lambda: (make(np.random.default_rng(6), *each) for each in sizes)


def softmax_of(x, axis=-1):
    with np.errstate(invalid="ignore"):
        weights = np.exp(x - x.max(axis, keepdims=True, initial=-np.inf))
        return weights / weights.sum(axis, keepdims=True)


def softmax(rng, rows, columns):
    x = half(rng, rows, columns) * 4
    x[:1, : columns // 2] = -np.inf  # A running maximum starts there too.
    x[1:2] = -np.inf
    return {"x": x}, {"out": softmax_of(x)}


def layernorm(rng, rows, columns):
    x, gain, bias = half(rng, rows, columns), half(rng, columns), half(rng, columns)
    unit = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5)
    return {"x": x, "gain": gain, "bias": bias}, {"out": unit * gain + bias}


def residual_rmsnorm(rng, rows, columns):
    x, skip, gain = half(rng, rows, columns), half(rng, rows, columns), half(rng, columns)
    y = (x + skip) / np.sqrt(((x + skip) ** 2).mean(1, keepdims=True) + 1e-5) * gain
    return {"x": x, "skip": skip, "gain": gain}, {"y": y, "stream": x + skip}


def cross_entropy(rng, rows, classes):
    logits, label = normal(rng, rows, classes), rng.integers(0, classes, rows)
    return {"logits": logits, "label": label}, {"out": -np.log(softmax_of(logits)[np.arange(rows), label])}


def rotary(rng, positions, heads, pairs):
    x, rate = half(rng, positions, heads, 2 * pairs), 0.5 ** np.arange(pairs)
    turned = (x[..., ::2] + 1j * x[..., 1::2]) * np.exp(1j * np.outer(3 + np.arange(positions), rate))[:, None]
    return {"x": x, "rate": rate, "start": 3}, {"out": np.stack([turned.real, turned.imag], -1).reshape(x.shape)}


def adam(rng, count):
    weight, mean, gradient, power = normal(rng, count), normal(rng, count), half(rng, count), normal(rng, count) ** 2
    inputs = {"weight": weight, "mean": mean, "power": power, "gradient": gradient, "rate": 0.01, "step": 300}
    mean, power = 0.9 * mean + 0.1 * gradient, 0.999 * power + 0.001 * gradient**2
    stride = 0.01 * np.sqrt(1 - 0.999**300) / (1 - 0.9**300)
    return inputs, {"weight": weight - stride * mean / (np.sqrt(power) + 1e-8), "mean": mean, "power": power}


def sharpen(rng, height, width):
    image, taps = normal(rng, height, width), np.array([1, 4, 6, 4, 1]) / 16
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(image, 2, "edge"), (5, 5))
    return {"image": image, "amount": 0.5}, {"out": 1.5 * image - 0.5 * (windows @ taps @ taps)}


def of_integers(answers, *shapes):
    """Small integers, so that a sum of floats is exact in any order."""

    def make(rng, *shape):
        x = rng.integers(-8, 9, shape).astype(np.float64)
        return {"x": x}, answers(x)

    return runs_of(make, *shapes)


def embedding(rng, rows, width, count):
    table, ids = half(rng, rows, width), rng.integers(0, rows, count)
    return {"table": table, "ids": ids}, {"out": table[ids]}


def pooled(x):
    padded = np.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)], constant_values=-np.inf)
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (1, 2))[:, ::2, ::2]
    return {"out": windows.max((-2, -1))[:, : x.shape[1] // 2, : x.shape[2] // 2]}


def histogram(rng, count, bins):
    x = rng.integers(0, bins, count)
    return {"x": x, "B": bins}, {"out": np.bincount(x, minlength=bins)}


def running_scale(rng, rows, columns):
    x, scale = normal(rng, rows, columns), normal(rng, rows)
    scaled = x * scale[:, None]
    return {"x": x, "scale": scale}, {"x": scaled - scaled.max(1, keepdims=True), "scale": scaled.max(1)}


BF16 = {"dtype": "bf16", "rtol": 2**-7, "atol": 1e-5}
F32 = {"rtol": 1e-4, "atol": 1e-5}

# Each of these is one launch, with no workspace, and its first run has aligned rows.
ONE_LAUNCH = [
    Case(
        "fused softmax",
        FUSED,
        runs_of(softmax, (11, 1024), (300, 8), (3, 333), (3, 16400), (3, 131080), (3, 8193), (9, 1023), (2, 0)),
        "softmax",
        **BF16,
    ),
    Case("fused layernorm", FUSED, runs_of(layernorm, (13, 768), (2, 8200), (1, 8201), (3, 1)), "layernorm", **BF16),
    Case("fused rmsnorm", FUSED, runs_of(residual_rmsnorm, (6, 4096), (2, 9001)), "residual_rmsnorm", **BF16),
    Case("fused cross-entropy", FUSED, runs_of(cross_entropy, (9, 1000), (2, 50257)), "cross_entropy", **F32),
    Case("fused rotary", FUSED, runs_of(rotary, (6, 8, 16), (2, 3, 5)), "rotary", **BF16),
    Case("fused adam", FUSED, runs_of(adam, (4099,), (1,)), "adam", dtype="bf16", **F32),
    Case("fused sharpen", FUSED, runs_of(sharpen, (64, 128), (37, 71), (1, 2)), "sharpen", **F32),
]

FUSION = [
    *ONE_LAUNCH,
    Case(
        "column sums",
        "pub fn f(x: [R, C]): [C] { y(c) +=! x(r, c) }",
        of_integers(lambda x: {"out": x.sum(0)}, (700, 256), (9000, 4), (3, 333), (0, 3)),
    ),
    Case(
        "sibling totals",
        "pub fn f(x: [A, B]): (sum: [], top: []) { sum() +=! x(i, j); top() max=! abs(x(i, j)) }",
        of_integers(lambda x: {"sum": x.sum(), "top": abs(x).max(initial=-np.inf)}, (300, 200), (3, 20001), (0, 4)),
    ),
    Case(
        "a total beside halves in place",
        "pub fn f(mut x: [2, N]): (t: []) { t() +=! x(0, i) * x(1, i); x(0, i) = 2 * x(0, i); x(1, i) = -x(1, i) }",
        of_integers(lambda x: {"t": x[0] @ x[1], "x": x * [[2], [-1]]}, (2, 64), (2, 3)),
    ),
    Case(
        "running sums between maps",
        "pub fn f(x: [R, N]): i64[R, N] {\n"
        "t(r, i) = i64(x(r, i)) << 40; let s = cumsum(t); y(r, i) = s(r, i) - t(r, i) / 2 }",
        of_integers(lambda x: {"out": (x.cumsum(1) - x / 2) * 2**40}, (3, 9000), (40, 7), (2, 0)),
    ),
    Case(
        "softmax down columns",
        "pub fn f(x: [B, C, W]): [B, C, W] { m(b, w) max=! x(b, c, w); e(b, c, w) = exp(x(b, c, w) - m(b, w))\n"
        "z(b, w) +=! e(b, c, w); y(b, c, w) = e(b, c, w) / z(b, w) }",
        of_integers(lambda x: {"out": softmax_of(x, 1)}, (2, 21, 40), (1, 300, 8), (2, 5, 3)),
        **F32,
    ),
    Case(
        "a permutation beside a copy",
        "pub fn f(x: bf16[A, B, C]): (y: bf16[C, A, B], z: f32[A, B, C]) {\n"
        "y(c, a, b) = x(a, b, c); z(a, b, c) = 2 * x(a, b, c) }",
        of_integers(lambda x: {"y": x.transpose(2, 0, 1), "z": 2 * x}, (2, 136, 24), (1, 67, 33), (3, 2, 50)),
    ),
    Case(
        "gathered rows",
        "pub fn f(table: bf16[V, D], ids: i32[N]): bf16[N, D] { y(n, d) = table(ids(n), d) }",
        runs_of(embedding, (50, 64, 33), (7, 5, 300)),
    ),
    Case(
        "pooled windows",
        "pub fn f(x: bf16[N, H, W, C]): bf16[N, H / 2, W / 2, C] {\n"
        "y(n, h, w, c) max=! pad(x(n, 2 * h + r - 1, 2 * w + s - 1, c), -inf) where r in 0:3, s in 0:3 }",
        of_integers(pooled, (2, 10, 8, 16), (1, 5, 7, 3)),
    ),
    Case(
        "private histogram",
        "pub fn f(x: i32[N], B: size): i32[B] { h(x(i)) +=! 1 }",
        runs_of(histogram, (40001, 100), (20000, 7000), (5, 2)),
    ),
    Case(
        "rows and their scales in place",
        "pub fn f(mut x: [R, C], mut scale: [R]) {\n"
        "x(r, c) = x(r, c) * scale(r); scale(r) max=! x(r, c); x(r, c) = x(r, c) - scale(r) }",
        runs_of(running_scale, (5, 512), (2, 9000), (2, 9001)),
        **F32,
    ),
]
