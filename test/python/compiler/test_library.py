"""The functions of `texpr/nn.texpr`, and the random numbers that some of them use."""

import re
from pathlib import Path

import numpy as np
import pytest

import texpr_mlir as t
from texpr_mlir.frontend.syntax.imports import LIBRARY
from texpr_mlir.sim import Simulator

PAGE = (Path(__file__).parents[3] / "docs" / "library.md").read_text()
DATA = np.random.default_rng(0)
X, Y, GAIN = (np.round(16 * DATA.standard_normal(shape)) / 8 for shape in [(5, 40), (5, 40), 40])
Q, K, V = (np.round(8 * DATA.standard_normal((2, rows, 64))) / 8 for rows in (70, 90, 90))
AT, DRAWS = np.array([3, 0, 39, 7, 7]), t.uniform(7, 100 + np.arange(200)).reshape(5, 40)


def log_softmax(x):
    return x - np.logaddexp.reduce(x, -1, keepdims=True)


def attention(mask):
    return np.exp(log_softmax(np.where(mask, Q @ K.swapaxes(1, 2) / 8, -np.inf))) @ V


def rotary():
    turned = (Q[..., :32] + 1j * Q[..., 32:]) * np.exp(1j * AT[2:4, None, None] * 1e4 ** (-np.arange(32) / 32))
    return np.concatenate([turned.real, turned.imag], -1)


CALLS = {
    "leaky_relu(x, 0.25)": np.where(X < 0, X / 4, X),
    "elu(x)": np.where(X < 0, np.expm1(X), X),
    "softplus(50 * x)": np.logaddexp(0, 50 * X),
    "hard_swish(x)": X * np.clip(X + 3, 0, 6) / 6,
    "swiglu(x, y)": X / (1 + np.exp(-X)) * Y,
    "soft_cap(x, 2)": 2 * np.tanh(X / 2),
    "softmax(x)": np.exp(log_softmax(X)),
    "log_softmax(100 * x)": log_softmax(100 * X),
    "log_sum_exp(x)": np.logaddexp.reduce(X, -1),
    "rms_norm(x, gain, 0.5)": X / np.sqrt((X * X).mean(1, keepdims=True) + 0.5) * GAIN,
    "layer_norm(x, gain, 2 * gain, 0.5)": ((X.T - X.mean(1)) / np.sqrt(X.var(1) + 0.5)).T * GAIN + 2 * GAIN,
    "rotary(q, at[2:4], 10000)": rotary(),
    "attention(q, k, v)": attention(True),
    "causal_attention(q, k, v)": attention(np.tri(70, 90, 20, bool)),
    "cross_entropy(x, at)": -log_softmax(X)[range(5), AT],
    "binary_cross_entropy(x, y)": np.logaddexp(0, X) - X * Y,
    "mean_squared_error(x, y)": ((X - Y) ** 2).mean(1),
    "dropout(x, 0.25, 7, 100)": np.where(DRAWS < 0.25, 0, X / 0.75),
    "sample(x, 2, 7, 100)": (X / 2 - np.log(-np.log(DRAWS))).argmax(1),
}
GIVEN = {"x": X, "y": Y, "gain": GAIN, "q": Q, "k": K, "v": V, "at": AT}


def run(source, given, arch="sm_90a"):
    with Simulator(arch) as simulator:
        return t.compile(source, arch=arch).run(given, on=simulator), simulator.stats


@pytest.mark.parametrize("call", CALLS)
def test_a_function_is_right_in_one_launch(call):
    given = {name: value for name, value in GIVEN.items() if re.search(rf"\b{name}\b", call)}
    parameters = ", ".join(f"{name}: {'i32' if name == 'at' else 'bf16'}{list(x.shape)}" for name, x in given.items())
    source = f'import "texpr/nn.texpr"\npub fn f({parameters}): f32{list(CALLS[call].shape)} {{ return {call} }}'
    got, stats = run(source, given)
    np.testing.assert_allclose(got["out"], CALLS[call], rtol=1e-4, atol=2e-2 if "attention" in call else 1e-4)
    assert stats["launches"] == 1
    assert any(opcode.startswith("wgmma") for opcode in stats["instructions"]) == ("attention" in call)


def test_each_function_is_tested_and_in_the_manual():
    names = re.findall(r"^fn (\w+)", (LIBRARY / "nn.texpr").read_text(), re.MULTILINE)
    assert sorted(names) == sorted(call.partition("(")[0] for call in CALLS)
    assert [name for name in names if f"`{name}(" not in PAGE] == []


def test_the_manuals_example_draws_tokens_as_often_as_their_chances():
    [source] = re.findall(r"^```texpr\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL)
    program, chances = t.compile(source, defines={"B": 4000, "D": 1, "V": 3}, arch="sm_80"), np.array([1, 2, 5]) / 8
    ones, w = np.ones((4000, 1)), np.log(chances)[:, None]
    np.testing.assert_allclose(np.bincount(program(ones, ones[0], w, 1, 5, on="ref")) / 4000, chances, atol=0.025)
    assert set(program(ones, ones[0], w, 0, 5, on="ref")) == {2}


def test_the_draws_are_those_of_philox():
    """The first four of seed 0 are the published answer."""
    source = "pub fn f(seed: u64, at: i64[N]): u32[N] { y(i) = random(seed, at(i)) }"
    at = np.array([0, 1, 2, 3, 5, 2**35 + 2, 2**63 - 1, -1])
    assert t.random(0, at)[:4].tolist() == [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]
    for seed in (0, 2**63 + 9):
        assert run(source, {"seed": seed, "at": at}, "sm_80")[0]["out"].tolist() == t.random(seed, at).tolist()


def test_a_script_draws_what_python_does():
    @t.script
    def noisy(x: t.f32[9], seed: t.u64):
        y = t.array(x.shape, "f32")
        for i in range(x.shape[0]):
            y[i] = x[i] + t.uniform(seed, i)
        return y

    got = t.compile(noisy, arch="sm_80")(np.zeros(9, np.float32), 3, on="sim")
    assert got.tolist() == t.uniform(3, np.arange(9)).tolist()


def test_a_seed_must_be_an_integer():
    with pytest.raises(t.CompileError, match="are integers"):
        t.compile("pub fn f(x: [N]): [N] { y(i) = uniform(x(i), i) }")


@pytest.mark.parametrize(
    ("body", "launches"),
    [
        ("seq 3 |r| { h = h * h / 64 + r }", 1),
        ("seq 2 |r| { let g = h; seq 1:4:2 |s| { g += h > s ? s : r }; h = g / 2 }", 1),
        ("seq 3 |r| { if h > r { h -= 1 } }", 2),
        ("seq 3 |r| { h += 1; if h > 4 { break } }", 2),
    ],
)
def test_a_function_with_a_short_loop_joins_a_product(body, launches):
    source = f"""fn g(v: f32): f32 {{ let h = v; {body}; return h }}
    pub fn f(a: bf16[70, 64], b: bf16[90, 64]): f32[70, 90] {{ s(i, j) +=! a(i, k) * b(j, k); y(i, j) = g(s(i, j)) }}"""
    got, stats = run(source, given := {"a": Q[0], "b": K[0]})
    np.testing.assert_allclose(got["out"], t.compile(source, arch="sm_90a").run(given, on="ref")["out"], rtol=1e-5)
    assert stats["launches"] <= launches
