"""The programs in `examples/`, each with NumPy's answers."""

from functools import partial
from statistics import NormalDist

import ml_dtypes
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from case import EXAMPLES_FOLDER, Case


def normal(rng, *shape, dtype=np.float32):
    """Values that `dtype` holds exactly, for arithmetic in `float64`."""
    return rng.standard_normal(shape).astype(dtype).astype(np.float64)


def sparse_rows(rng, rows, longest):
    return np.concatenate([[0], np.cumsum(rng.integers(0, longest + 1, rows))]).astype(np.int32)


def neighbourhoods(image, mode):
    if not image.size:
        return np.zeros((*image.shape, 3, 3), int)
    return sliding_window_view(np.pad(image, 1, mode), (3, 3))


def moving_average(rng, steps, channels):
    x, lag = normal(rng, steps, channels), np.subtract.outer(np.arange(steps), np.arange(steps))
    weights = np.tril(0.75 ** np.abs(lag))
    expected = {"y": weights @ x / weights.sum(1, keepdims=True), "last": (weights @ x)[-1:].sum(0)}
    return {"x": x, "decay": 0.75}, expected


def cholesky(rng, n):
    root = normal(rng, n, n)
    a = root @ root.T + np.eye(n)
    return {"a": a}, {"l": np.linalg.cholesky(a)}


def embedding_bag(rng, words, width, bags):
    table, start = normal(rng, words, width, dtype=np.float16), sparse_rows(rng, bags, 4)
    ids = rng.integers(0, words, start[-1])
    means = [table[bag].sum(0) / max(len(bag), 1) for bag in np.split(ids, start)[1:-1]]
    return {"table": table, "ids": ids, "start": start}, {"out": np.reshape(means, (bags, width))}


def experts(rng, width, hidden, count, top, tokens):
    x, router = rng.integers(-2, 3, (tokens, width)), rng.integers(-8, 9, (count, width)) / 64  # So scores are exact.
    gate, up = (normal(rng, count, hidden, width, dtype=ml_dtypes.bfloat16) / 8 for _ in range(2))
    down, scores = normal(rng, count, width, hidden, dtype=ml_dtypes.bfloat16) / 16, x @ router.T
    shares = np.exp(scores) * (np.argsort(np.argsort(-scores, stable=True)) < top)
    a, b = (np.einsum("tc,efc->tef", x, w) for w in (gate, up))
    y = np.einsum("te,tef,ecf->tc", shares / shares.sum(1, keepdims=True), a / (1 + np.exp(-a)) * b, down)
    return {"x": x, "router": router, "gate": gate, "up": up, "down": down}, {"out": y}


def histogram(rng, n):
    x = rng.integers(-24, 24, n) / 8
    counts = np.histogram(np.clip(x, -2, 2), 16, (-2, 2))[0]
    return {"x": x, "lo": -2, "hi": 2}, {"counts": counts, "below": np.cumsum(counts)}


def pagerank(rng, n):
    start = sparse_rows(rng, n, 5)
    source, links = rng.integers(0, max(n, 1), start[-1]), np.zeros((n, n))
    np.add.at(links, (np.repeat(np.arange(n), np.diff(start)), source), 1)
    ranks = [np.ones(n) / max(n, 1)]
    for _ in range(4):
        ranks.append(0.25 / max(n, 1) + 0.75 * links @ (ranks[-1] / np.maximum(links.sum(0), 1)))
    inputs = {"start": start, "source": source, "damping": 0.75, "rank": ranks[0]}
    return inputs, {"rank": ranks[-1], "change": np.abs(ranks[-1] - ranks[-2]).sum()}


def edges(rng, height, width):
    image, sobel = rng.integers(0, 256, (height, width, 3)), np.outer([1, 2, 1], [-1, 0, 1])
    windows = neighbourhoods(image @ [77, 150, 29] // 256, "edge")
    strength = np.minimum(sum(np.abs((windows * kernel).sum((2, 3))) for kernel in (sobel, sobel.T)), 255)
    return {"image": image, "threshold": 150}, {"strength": strength, "is_edge": strength > 150}


def life(rng, height, width):
    board = rng.integers(0, 2, (height, width))
    neighbours = neighbourhoods(board, "constant").sum((2, 3)) - board
    return {"board": board}, {"next": (neighbours == 3) | ((neighbours == 2) & (board == 1))}


def softmax(rng, *shape):
    scores = normal(rng, *shape).round(2).astype(np.float32) + np.float32(200)
    weights = np.exp(scores.astype(np.float64))
    return {"scores": scores}, {"out": weights / weights.sum(-1, keepdims=True)}


def layernorm(rng, rows, width):
    x, gain, bias = normal(rng, rows, width, dtype=ml_dtypes.bfloat16), normal(rng, width), normal(rng, width)
    mean, rstd = x.mean(1), (x.var(1) + 1e-5) ** -0.5
    y = (x - mean[:, None]) * rstd[:, None] * gain + bias
    return {"x": x, "gain": gain, "bias": bias}, {"y": y, "mean": mean, "rstd": rstd}


def linear(rng, m, n, k):
    x, w, residual = (normal(rng, *shape, dtype=np.float16) for shape in [(m, k), (n, k), (m, n)])
    bias = normal(rng, n)
    t = x @ w.T + bias
    return {"x": x, "w": w, "bias": bias, "residual": residual}, {"out": t / (1 + np.exp(-t)) + residual}


def nbody(rng, n):
    mass, position, velocity = np.abs(normal(rng, n)), normal(rng, n, 3), normal(rng, n, 3)
    gaps = position[None] - position[:, None]
    after = velocity + np.einsum("ijd,j,ij->id", gaps, mass, ((gaps**2).sum(2) + 0.01) ** -1.5) / 64
    inputs = {"mass": mass, "dt": 1 / 64, "position": position, "velocity": velocity}
    return inputs, {"position": position + after / 64, "velocity": after}


def nearest(rng, queries, points, width):
    query, point = rng.integers(-9, 10, (queries, width)), rng.integers(-9, 10, (points, width))
    label, distances = rng.integers(0, 100, points), np.linalg.norm(query[:, None] - point, axis=2)
    expected = {"Distance": distances.min(1), "Guess": label[distances.argmin(1)]}
    return {"Query": query, "Point": point, "Label": label}, expected


def warp_specialised(rng, m, n, k):
    a, b = (normal(rng, *shape, dtype=ml_dtypes.bfloat16) for shape in [(m, k), (k, n)])
    return {"a": a, "b": b}, {"c": a @ b}


def transpose(rng, m, n):
    x = normal(rng, m, n)
    return {"x": x}, {"y": x.T}


def shuffle_sum(rng, rows, n):
    x = normal(rng, rows, n)
    return {"x": x}, {"sums": x.sum(1)}


def quantiles(rng, n):
    uniform = rng.integers(1, 1024, (n, 3)) / 1024
    return {"uniform": uniform}, {"normal": np.sort(np.vectorize(NormalDist().inv_cdf, "d")(uniform))}


def _runs(answer, sizes):
    rng = np.random.default_rng(0)
    return [answer(rng, *each) for each in sizes]


def _example(answer, *sizes, tolerance=1e-5, **limits):
    [path] = EXAMPLES_FOLDER.glob(f"{answer.__name__}.t*")
    return Case(f"example_{path.stem}", path, partial(_runs, answer, sizes), rtol=tolerance, atol=tolerance, **limits)


EXAMPLES = [
    _example(moving_average, (23, 37), (1, 1), (0, 3), (3, 0)),
    _example(cholesky, (13,), (1,), (0,), tolerance=1e-11),
    _example(embedding_bag, (11, 35, 9), (1, 1, 1), (4, 8, 0), (4, 0, 3)),
    _example(
        experts,
        (64, 72, 4, 2, 150),
        tolerance=2**-6,
        defines={"C": 64, "F": 72, "E": 4, "TOP": 2, "T": 150},
        archs=("sm_90a",),
    ),
    _example(histogram, (1001,), (1,), (0,)),
    _example(pagerank, (45,), (1,), (0,)),
    _example(edges, (13, 37), (1, 1), (0, 4)),
    _example(life, (19, 70), (8, 32), (1, 1), (3, 0)),
    _example(softmax, (2, 3, 45), (1, 1, 1), (2, 0, 4), (2, 2, 0)),
    _example(layernorm, (5, 67), (2, 1), (0, 8), tolerance=2**-8),
    _example(linear, (72, 40, 24), (5, 13, 7), (0, 8, 8), (3, 8, 0), tolerance=2**-10),
    _example(nbody, (35,), (1,), (0,)),
    _example(nearest, (19, 33, 5), (1, 1, 1), (0, 2, 3), (2, 3, 0)),
    _example(transpose, (70, 33), (1, 1), (0, 5)),
    _example(shuffle_sum, (3, 700), (1, 1), (2, 0), tolerance=1e-4, has_reference=False),
    _example(quantiles, (70,), (0,), has_reference=False),
    _example(
        warp_specialised,
        (330, 264, 328),
        (1, 8, 8),
        tolerance=2**-7,
        archs=("sm_90a",),
        has_reference=False,
        needs_alignment=True,
    ),
]
