"""Products. Their inputs are small whole numbers, so every order of summation gives the same, exact answer."""

from functools import partial

import ml_dtypes
import numpy as np

from case import EXAMPLES_FOLDER, Case

MATMUL = EXAMPLES_FOLDER / "matmul.texpr"

# Rows, columns and depth. The copy engine takes the first kind, and the second has rows that it cannot.
ALIGNED = [(200, 264, 136), (8, 8, 8), (392, 520, 72), (136, 72, 456)]
RAGGED = [(1, 1, 1), (37, 131, 67), (0, 8, 8), (8, 0, 8), (4, 8, 0), (131, 263, 5)]
_TYPES = {"bf16": ml_dtypes.bfloat16, "f16": np.float16, "f32": np.float32, "f64": np.float64}


def whole(rng, *shape):
    return rng.integers(-3, 4, shape).astype(np.float64)


def rounded(values, dtype):
    return values.astype(_TYPES[dtype]).astype(np.float64)


def product_runs(sizes, dtype, order="nn"):
    rng = np.random.default_rng(0)
    for m, n, k in sizes:
        a, b = whole(rng, m, k), whole(rng, k, n)
        yield {"a": a.T if order[0] == "t" else a, "b": b.T if order[1] == "t" else b}, {"out": rounded(a @ b, dtype)}


def product_source(order, result=""):
    a, b = ("K, M" if order[0] == "t" else "M, K"), ("N, K" if order[1] == "t" else "K, N")
    return f"pub fn f(a: [{a}], b: [{b}]): {result}[M, N] {{ c(m, n) +=! a({a.lower()}) * b({b.lower()}) }}"


def _linear_runs():
    rng = np.random.default_rng(1)
    for m, n, k in [(200, 264, 136), (5, 13, 7)]:
        x, w, bias, skip = whole(rng, m, k), whole(rng, n, k), whole(rng, n), whole(rng, m, n)
        t = x @ w.T + bias
        yield {"x": x, "w": w, "bias": bias, "skip": skip}, {"y": rounded(np.maximum(t, 0) + skip, "bf16"), "raw": t}


def _batched_runs():
    rng = np.random.default_rng(2)
    for batch, m, n, k in [(3, 136, 72, 80), (5, 3, 4, 5), (2, 33, 35, 9), (0, 40, 40, 8)]:
        a, b = whole(rng, batch, m, k), whole(rng, batch, k, n)
        yield {"a": a, "b": b}, {"out": a @ b}


def _accumulating_runs():
    rng = np.random.default_rng(3)
    for m, n, k in [(136, 264, 72), (7, 9, 11), (8, 8, 0)]:
        a, b, c = whole(rng, m, k), whole(rng, k, n), whole(rng, m, n)
        yield {"a": a, "b": b, "c": c}, {"c": c + a @ b}


def _chain_runs():
    rng = np.random.default_rng(4)
    for m, k, h, n in [(136, 16, 72, 264), (9, 5, 7, 3)]:
        x, u, v = whole(rng, m, k), whole(rng, k, h), whole(rng, h, n)
        yield {"x": x, "u": u, "v": v}, {"out": np.maximum(x @ u, 0) @ v}


def _example(fn, dtype, sizes, name="", **defines):
    return Case(f"{fn}-{dtype}{name}", MATMUL, partial(product_runs, sizes, dtype), fn, dtype, defines)


_FEW = [(200, 264, 136), (1, 1, 1), (37, 131, 67), (0, 8, 8), (4, 8, 0)]

PRODUCTS = [
    *(
        Case(f"product-{order}-{dtype}", product_source(order), partial(product_runs, sizes, dtype, order), dtype=dtype)
        for order, dtype, sizes in [
            ("nn", "bf16", ALIGNED + RAGGED),
            ("nt", "f16", ALIGNED[:2] + RAGGED[:2]),
            ("tn", "f16", ALIGNED[:2] + RAGGED[:2]),
            ("tt", "bf16", ALIGNED[:2] + RAGGED[:2]),
            ("nn", "f32", _FEW),
            ("nt", "f64", RAGGED),
        ]
    ),
    Case("product-into-f32", product_source("nt", "f32"), partial(product_runs, _FEW, "f32", "nt"), dtype="bf16"),
    Case(
        "product-of-fixed-sizes",
        product_source("nn"),
        partial(product_runs, [(64, 96, 200)], "f16"),
        dtype="f16",
        defines={"M": 64, "N": 96, "K": 200},
    ),
    *(_example(fn, dtype, _FEW) for fn in ("matmul", "matmul2", "matmul3") for dtype in ("f32", "bf16")),
    _example("matmul2", "f32", RAGGED, "-odd-tiles", Tn=20, Tm=12, Tk=7, Rn=3, Rm=5, Rk=2),
    _example("matmul3", "f16", _FEW, "-tall-tiles", Tn=256, Tm=96, Tk=32),
    _example("matmul3", "bf16", _FEW, "-small-tiles", Tn=64, Tm=48, Tk=16),
    _example("matmul3", "bf16", _FEW, "-deep-tiles", Tn=192, Tm=128, Tk=128),
    _example("matmul3", "bf16", RAGGED, "-odd-tiles", Tn=10, Tm=7, Tk=9),
    Case(
        "product-with-epilogue",
        """pub fn f(x: bf16[M, K], w: bf16[N, K], bias: [N], skip: bf16[M, N]): (y: bf16[M, N], raw: [M, N]) {
            t(m, n) +=! x(m, k) * w(n, k)
            u(m, n) = t(m, n) + bias(n)
            raw(m, n) = u(m, n)
            y(m, n) = relu(u(m, n)) + skip(m, n)
        }""",
        _linear_runs,
    ),
    Case(
        "batch-of-products",
        "pub fn f(a: f16[B, M, K], b: f16[B, K, N]): [B, M, N] { c(p, m, n) +=! a(p, m, k) * b(p, k, n) }",
        _batched_runs,
    ),
    Case(
        "batch-of-hand-tiled-products",
        """fn product(a: [M, K], b: [K, N]): [M, N] { c(m, n) +=! a(m, k) * b(k, n) }
        pub fn f(a: f16[B, M, K], b: f16[B, K, N]): (out: [B, M, N]) {
            par B |p| {
                par (M/Tm, N/Tn) |i, j| {
                    out[p, i*Tm : (i+1)*Tm, j*Tn : (j+1)*Tn] =
                        product(a[p, i*Tm : (i+1)*Tm, :], b[p, :, j*Tn : (j+1)*Tn])
                }
            }
        }""",
        _batched_runs,
    ),
    Case("product-of-no-rows", product_source("nn"), partial(product_runs, [(0, 8, 8)], "f32"), defines={"M": 0}),
    Case(
        "product-into-its-argument",
        """pub fn f(a: f16[M, K], b: f16[K, N], mut c: [M, N]) {
            seq M |i| { seq N |j| { seq K |k| { c[i, j] += a[i, k] * b[k, j] } } }
        }""",
        _accumulating_runs,
    ),
    Case(
        "chain-of-products",
        """pub fn f(x: f16[M, K], u: f16[K, H], v: f16[H, N]): [M, N] {
            t(m, h) +=! x(m, k) * u(k, h)
            hidden(m, h) = f16(relu(t(m, h)))
            y(m, n) +=! hidden(m, h) * v(h, n)
        }""",
        _chain_runs,
    ),
]
