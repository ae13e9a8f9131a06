"""A loop that carries a product, an extreme or a linear recurrence is shared by many threads."""

import numpy as np
import pytest

import texpr_mlir as texpr
from texpr_mlir.sim import Simulator

LENGTH = 9001
STEPS = {
    "h = a[r, i] * h + x[r, i]; y[r, i] = h": (0.0, lambda h, a, x: a * h + x),
    "let next = x[r, i] + h * a[r, i]; y[r, i] = next; h = next": (2.0, lambda h, a, x: a * h + x),
    "h = fma(0.5, h, x[r, i]); y[r, i] = h": (-3.0, lambda h, a, x: h / 2 + x),
    "h = max(x[r, i], h); y[r, i] = h": (1.0, lambda h, a, x: np.maximum(h, x)),
    "h = h * (1 + x[r, i] / 64); y[r, i] = h": (1.0, lambda h, a, x: h * (1 + x / 64)),
}


def compiled(step, start):
    loop = f"par R |r| {{ let h = {start}; seq N |i| {{ {step} }} }}"
    return texpr.compile(f"pub fn f(a: [R, N], x: [R, N]): (y: [R, N]) {{ {loop} }}", defines={"R": 2}, arch="sm_80")


def in_order(step, start, a, x):
    y, h = np.zeros_like(x), np.full(2, start, np.float32)
    with np.errstate(all="ignore"):
        for i in range(x.shape[1]):
            y[:, i] = h = step(h, a[:, i], x[:, i])
    return y


@pytest.mark.parametrize("step", STEPS)
def test_threads_share_a_long_row(step):
    data, (start, meaning) = np.random.default_rng(0), STEPS[step]
    a, x = (data.uniform(low, 1, (2, LENGTH)).astype(np.float32) for low in (0.999, -1))
    with Simulator("sm_80") as simulator:
        got, executed = compiled(step, start)(a, x, on=simulator), simulator.stats["instructions"]
    np.testing.assert_allclose(got, in_order(meaning, start, a, x), rtol=1e-3, atol=1e-3)
    assert sum(count for opcode, count in executed.items() if opcode.startswith("st.global")) < LENGTH / 8


@pytest.mark.parametrize(
    ("factor", "first", "term"),
    [(2, 0, 0), (2, 1, -1), (0.5, np.inf, 1), (0, np.inf, 1)],
    ids=["nothing grows", "growth cancels", "an infinity decays", "an infinity is forgotten"],
)
def test_a_scan_has_only_the_nans_of_its_loop(factor, first, term):
    a, x = np.full((2, 400), factor, np.float32), np.full((2, 400), term, np.float32)
    a[1], x[0, 0] = 0.5, first
    step, (start, meaning) = next(iter(STEPS.items()))
    np.testing.assert_allclose(compiled(step, start)(a, x, on="sim"), in_order(meaning, start, a, x), rtol=1e-5)


def test_a_loop_that_adds_to_its_result_runs_once():
    a, x = np.full((2, 400), 2, np.float32), np.zeros((2, 400), np.float32)
    assert (compiled("h = a[r, i] * h + x[r, i]; y[r, i] += h + 1", 0.0)(a, x, on="sim") == 1).all()


X = np.random.default_rng(0).integers(-9, 9, (3, 300)).astype(np.float32)
BY_ROWS = "seq R |r| { y[r, :] = centred(x[r, :]) }"
HALVING = "par R |r| { let c = 9.0; seq 3 { n() +=! f32(x(r, k / 2) < c) where k in 0:600; c = n / 100 }; y[r, 0] = c }"


def halved(c):
    for _ in range(3):
        c = 2 * (c > X).sum(1, keepdims=True) / 100
    return np.pad(c, ((0, 0), (0, 299)))


@pytest.mark.parametrize(
    ("body", "expected", "most_loads"),
    [
        ("y(r, i) +=! x(r, k) where k in 0:i + 1", X.cumsum(1), 100),
        ("y(r, i) max=! x(r, k) where k in 0:i", np.maximum.accumulate(np.insert(X, 0, -np.inf, 1), 1)[:, :-1], 100),
        ("y(r, i) +=! x(r, k) where k in i + 1:300", X.sum(1, keepdims=True) - X.cumsum(1), 100),
        ("y(r, i) +=! x(k, i) where k in 0:r + 1", X.cumsum(0), 100),
        ("y(r, i) +=! x(r, k) * (i - k) where k in 0:i + 1", X.cumsum(1).cumsum(1) - X.cumsum(1), 10**5),
        (HALVING, halved(9), 400),
        (BY_ROWS, X - X.max(1, keepdims=True), 200),
    ],
    ids=["prefix", "strict prefix", "suffix", "down columns", "no prefix", "a loop of reductions", "a loop over rows"],
)
def test_long_rows_are_read_by_many_threads_and_once(body, expected, most_loads):
    source = f"""fn centred(x: [N]): [N] {{ m() max=! x(i); y(i) = x(i) - m }}
    pub fn f(x: [R, 300]): (y: [R, 300]) {{ {body} }}"""
    with Simulator("sm_80") as simulator:
        got, stats = texpr.compile(source, arch="sm_80")(X, on=simulator), simulator.stats
    np.testing.assert_allclose(got, expected, rtol=1e-6)
    assert sum(count for opcode, count in stats["instructions"].items() if opcode.startswith("ld.global")) <= most_loads
    assert stats["launches"] <= 2


def test_a_scan_stays_ahead_of_a_read_of_one_of_its_results():
    source = """pub fn f(x: [300]): (y: [300], u: [300]) {
        let t: [300]
        let s = 0.0
        seq 300 |i| { s += x[i]; t[i] = s; u[i] = s }
        let last = u[299]
        par 300 |i| { y[i] = t[i] + last }
    }"""
    got = texpr.compile(source, arch="sm_80").run({"x": X[0]}, on="sim")
    np.testing.assert_array_equal(got["y"], X[0].cumsum() + X[0].sum())
