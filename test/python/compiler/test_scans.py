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
