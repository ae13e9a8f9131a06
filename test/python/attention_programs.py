"""Chains of products and reductions, with NumPy's answers."""

import numpy as np

from case import EXAMPLES_FOLDER, Case
from example_programs import normal
from fusion_programs import half, runs_of, softmax_of

ATTENTION_EXAMPLE = EXAMPLES_FOLDER / "attention.texpr"
HEAD = 64


def attended(q, k, v, change=lambda scores, i, j: scores):
    i, j = np.ogrid[: q.shape[-2], : k.shape[-2]]
    return softmax_of(change(q @ k.swapaxes(-1, -2) / q.shape[-1] ** 0.5, i, j)) @ v


def heads(change):
    def make(rng, batch, count, queries, keys):
        q, k, v = (half(rng, batch, count, length, HEAD) for length in (queries, keys, keys))
        return {"q": q, "k": k, "v": v}, {"out": attended(q, k, v, change)}

    return make


def decode(rng, groups, places, lengths):
    q, (k, v) = half(rng, len(lengths), 4 * groups, HEAD), half(rng, 2, len(lengths), places, groups, HEAD)
    cached = [x.transpose(0, 2, 1, 3) for x in (k, v)]
    limits = np.reshape(lengths, (-1, 1, 1, 1))
    out = attended(q.reshape(-1, groups, 4, HEAD), *cached, lambda s, i, j: np.where(j < limits, s, -np.inf))
    k, v = (np.where(np.arange(places)[:, None, None] < limits, x, np.nan) for x in (k, v))
    return {"q": q, "k": k, "v": v, "length": lengths}, {"out": out.reshape(q.shape)}


BIASED = """pub fn f(q: [S, D], k: [T, D], v: [T, E], bias: [S, T]): (o: [S, E], lse: [S]) {
    s(j, i) +=! q(i, d) * k(j, d)
    x(j, i) = s(j, i) + bias(i, j)
    m(i) max=! x(j, i)
    z(i) +=! exp(x(j, i) - m(i))
    lse(i) = m(i) + log(z(i))
    o(i, d) +=! exp(x(j, i) - lse(i)) * v(j, d)
}"""


def biased(rng, queries, keys, depth, width):
    q, k, v, bias = (normal(rng, *s) for s in ((queries, depth), (keys, depth), (keys, width), (queries, keys)))
    x = q @ k.T + bias
    lse = np.logaddexp.reduce(x, 1, initial=-np.inf)
    return {"q": q, "k": k, "v": v, "bias": bias}, {"o": softmax_of(x) @ v, "lse": lse}


VOCABULARY = """pub fn f(x: bf16[R, D], w: bf16[V, D]): f32[R] {
    logit(r, v) +=! x(r, d) * w(v, d)
    peak(r) max=! logit(r, v)
    mass(r) +=! exp(logit(r, v) - peak(r))
    lse(r) = log(mass(r)) + peak(r)
}"""


def vocabulary(rng, rows, words, depth):
    x, w = half(rng, rows, depth), half(rng, words, depth)
    return {"x": x, "w": w}, {"out": np.logaddexp.reduce(x @ w.T, 1)}


PERCEPTRON = """pub fn f(x: bf16[M, K], u: bf16[48, K], w: bf16[N, 48], bias: bf16[N]): f32[M, N] {
    hidden(m, j) +=! x(m, k) * u(j, k)
    t(m, n) +=! bf16(relu(hidden(m, j))) * w(n, j)
    y(m, n) = t(m, n) + bias(n)
}"""


def perceptron(rng, rows, inputs, outputs):
    x, u, w, bias = (rng.integers(-1, 2, s) for s in ((rows, inputs), (48, inputs), (outputs, 48), outputs))
    return {"x": x, "u": u, "w": w, "bias": bias}, {"out": np.maximum(x @ u.T, 0) @ w.T + bias}


def capped_window(s, i, j):
    return np.where((j <= i) & (i - j < 40), 50 * np.tanh(s / 50), -np.inf)


CLOSE = {"rtol": 2**-7, "atol": 1e-2}

ATTENTION = [
    # In the second run, most rows see no key, and so are NaN.
    Case(
        "attention in a window",
        ATTENTION_EXAMPLE,
        runs_of(heads(capped_window), (1, 2, 270, 270), (1, 1, 140, 33)),
        "capped_window",
        defines={"D": HEAD, "WINDOW": 40},
        **CLOSE,
    ),
    Case(
        "attention for decoding",
        ATTENTION_EXAMPLE,
        runs_of(decode, (2, 200, [200, 1, 70]), (1, 1100, [1100, 513])),
        "decode",
        defines={"D": HEAD},
        **CLOSE,
    ),
    Case(
        "attention in f32",
        BIASED,
        runs_of(biased, (70, 100, 20, 5), (2, 1030, 4, 4), (3, 0, 2, 2)),
        rtol=1e-4,
        atol=1e-5,
    ),
    Case("log-sum-exp of logits", VOCABULARY, runs_of(vocabulary, (70, 300, 72), (3, 1100, 8)), rtol=2e-5, atol=1e-4),
    Case("two layers", PERCEPTRON, runs_of(perceptron, (150, 72, 136), (3, 5, 3))),
]
