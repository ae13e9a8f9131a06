"""The parts of a step that decodes one token, with NumPy's answers."""

import numpy as np

from case import Case
from example_programs import normal
from fusion_programs import half, runs_of, softmax_of

# The key lanes outnumber the value lanes, and neither is a power of two.
ONE_QUERY = """const D = 40
const E = 12
pub fn f(q: [B, D], k: bf16[B, T, D], v: [B, T, E], length: i32[B], window: i64): (o: [B, E], lse: [B]) {
    s(b, j) +=! q(b, d) * k(b, j, d)
    x(b, j) = j < length(b) && length(b) - j <= window ? s(b, j) / 4 : -inf
    m(b) max=! x(b, j)
    z(b) +=! exp(x(b, j) - m(b))
    o(b, e) +=! exp(x(b, j) - m(b)) / z(b) * v(b, j, e)
    lse(b) = m(b) + log(z(b))
}"""


def one_query(rng, places, lengths, window):
    q, k, v = normal(rng, len(lengths), 40), half(rng, len(lengths), places, 40), normal(rng, len(lengths), places, 12)
    ahead = np.array(lengths)[:, None] - np.arange(places)
    x = np.where((ahead > 0) & (ahead <= window), np.einsum("bd,bjd->bj", q, k) / 4, -np.inf)
    lse = np.where(np.isinf(x).all(1) & (places > 0), np.nan, np.logaddexp.reduce(x, 1, initial=-np.inf))
    inputs = {"q": q, "k": k, "v": v, "length": lengths, "window": window}
    return inputs, {"o": np.einsum("bj,bje->be", softmax_of(x), v), "lse": lse}


APPEND = """const C = 160
pub fn f(x: [C], w: bf16[2, 20, C], bias: [20], mut cache: [T, 20], mut at: i32[]): [20] {
    squares() +=! x(c) * x(c)
    unit(c) = x(c) * rsqrt(squares / C)
    a(n) +=! w(0, n, c) * unit(c)
    b(n) +=! w(1, n, c) * unit(c)
    cache(at, n) = b(n) + bias(n)
    at += 1
    y(n) = tanh(a(n))
}"""


def append(rng, places, at):
    x, w, bias, cache = normal(rng, 160), half(rng, 2, 20, 160), normal(rng, 20), normal(rng, places, 20)
    a, b = w @ (x / np.sqrt((x * x).mean()))
    after = np.where(np.arange(places)[:, None] == at, b + bias, cache)
    return {"x": x, "w": w, "bias": bias, "cache": cache, "at": at}, {"out": np.tanh(a), "cache": after, "at": at + 1}


APPEND_ROWS = """pub fn f(x: bf16[M, 64], w: bf16[64, 64], at: i32[], mut cache: bf16[M, T, 64]) {
    t(m, n) +=! x(m, k) * w(n, k)
    cache[:, at, :] = t
}"""


def append_rows(rng, rows, places, at):
    x, w, cache = (rng.integers(-1, 2, shape) for shape in ((rows, 64), (64, 64), (rows, places, 64)))
    after = np.where(np.arange(places)[:, None] == at, (x @ w.T)[:, None], cache)
    return {"x": x, "w": w, "at": at, "cache": cache}, {"cache": after}


DECODING = [
    Case(
        "one query in a window",
        ONE_QUERY,
        runs_of(one_query, (300, [300, 1, 0, 270], 260), (2100, [2100, 40], 2**63 - 1), (0, [0], 1)),
        rtol=1e-4,
        atol=1e-5,
    ),
    Case("a norm, two products and a cache", APPEND, runs_of(append, (3, 1), (1, 0)), rtol=1e-4, atol=1e-4),
    Case("a product into a cache", APPEND_ROWS, runs_of(append_rows, (70, 3, 2), (1, 1, 0))),
]
