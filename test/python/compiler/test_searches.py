"""Products whose results are searched, triangular, or too wide for a warp's rows."""

import numpy as np
import pytest

import texpr_mlir as texpr
from texpr_mlir.sim import Simulator

DATA = np.random.default_rng(0)


@pytest.mark.parametrize("arch", ["sm_90a", "sm_80"])
def test_the_first_best_position_wins_in_any_tile(arch):
    source = """pub fn f(a: bf16[70, 64], b: bf16[400, 64], bias: [70, 400]): (most: i32[70], least: i32[70]) {
        s(i, j) +=! a(i, k) * b(j, k)
        most(i) argmax=! s(i, j) + bias(i, j)
        least(i) argmin=! s(i, j) + bias(i, j) where j in 9:min(6 * i, 400)
    }"""
    a, b, bias = DATA.integers(-1, 2, (70, 64)), DATA.integers(-1, 2, (400, 64)), np.zeros((70, 400))
    a[60], bias[61], bias[62], bias[63, [200, 330]], bias[64, 399] = 0, -np.inf, np.inf, np.nan, 99
    x = a @ b.T + bias
    with Simulator(arch) as simulator:
        got = texpr.compile(source, arch=arch).run({"a": a, "b": b, "bias": bias}, on=simulator)
        assert any(name.startswith("vote") for name in simulator.stats["instructions"])
    np.testing.assert_array_equal(got["most"], x.argmax(1))
    np.testing.assert_array_equal(got["least"], [9 + x[i, 9 : 6 * i].argmin() if i > 1 else -1 for i in range(70)])


@pytest.mark.parametrize(
    ("update", "span", "kept"), [("+=", "i:100", np.triu), ("+=!", "0:i", lambda x: np.tril(x, -1))]
)
def test_a_triangle_of_results_takes_the_tensor_cores(update, span, kept):
    source = f"""pub fn f(a: bf16[100, 64], mut c: [100, 100]) {{
        c(i, j) {update} a(i, k) * a(j, k) where j in {span}
    }}"""
    a, c = DATA.integers(-2, 3, (100, 64)), DATA.integers(-9, 9, (100, 100))
    with Simulator("sm_80") as simulator:
        got = texpr.compile(source, arch="sm_80").run({"a": a, "c": c}, on=simulator)["c"]
        assert any(name.startswith("mma") for name in simulator.stats["instructions"])
    np.testing.assert_array_equal(got, c * (update == "+=") + kept(a @ a.T))


@pytest.mark.parametrize(("arch", "heads"), [("sm_90a", 24), ("sm_80", 16)])
def test_few_heads_compute_the_scores_of_a_latent_cache_once(arch, heads):
    source = """pub fn f(q: bf16[H, 576], cache: bf16[790, 576]): [H, 512] {
        s(h, j) +=! q(h, d) * cache(j, d)
        m(h) max=! s(h, j) / 8
        z(h) +=! exp(s(h, j) / 8 - m(h))
        o(h, d) +=! bf16(exp(s(h, j) / 8 - m(h)) / z(h)) * cache(j, d)
    }"""
    q, cache = DATA.integers(-1, 2, (heads, 576)), DATA.integers(-1, 2, (790, 576))
    with Simulator(arch) as simulator:
        got = texpr.compile(source, defines={"H": heads}, arch=arch)(q, cache, on=simulator)
        products = sum(count for name, count in simulator.stats["instructions"].items() if name.startswith("mma"))
    weights = np.exp(q @ cache.T / 8)
    np.testing.assert_allclose(got, weights @ cache[:, :512] / weights.sum(1, keepdims=True), atol=2**-7)
    assert products == -(-heads // 16) * 800 * (576 + 512) // (8 * 16)
