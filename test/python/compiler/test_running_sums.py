"""The laws of `terms/running.py`: a sum that runs with its maximum gives what the plain one does, at infinities too."""

import numpy as np
import pytest
from tools.fuzz.softmaxes import GUARDS, odd_rows

import texpr_mlir as texpr
from agreement import assert_right
from texpr_mlir.sim import Simulator

LOWEST = float(np.finfo(np.float32).min)


def assert_agrees(source, runs, launches, arch="sm_90a", tolerance=1e-4):
    """With the reference, which does as the program says."""
    program = texpr.compile(source, arch=arch)
    for inputs, most in zip(runs, launches, strict=True):
        with Simulator(arch) as simulator:
            found = program.run(inputs, on=simulator)
            assert simulator.stats["launches"] == most
        for name, right in program.run(inputs, on="ref").items():
            np.testing.assert_allclose(found[name], right, tolerance, tolerance, err_msg=name)
    return found


def spelt(guard):
    return guard.replace("top", "top(i)").replace("sink", "sink(i)")


@pytest.mark.parametrize("guard", GUARDS)
def test_a_long_row(guard):
    source = f"""pub fn f(x: [11, 17000], sink: [11]): (z: [11], weighted: [11]) {{
        top(i) max=! x(i, j)
        m(i) = {spelt(guard)}
        z(i) +=! exp(x(i, j) - m(i))
        weighted(i) +=! exp(x(i, j) - m(i)) * (j % 3 + 1) / max(z(i), 1)
    }}"""
    inputs = {"x": odd_rows(np.random.default_rng(0), (11, 17000)), "sink": np.ones(11)}
    assert_agrees(source, [inputs], [1], "sm_80")


@pytest.mark.parametrize(("guard", "arch"), list(zip(GUARDS, ["sm_90a", "sm_80"] * 3, strict=True)))
def test_attention_in_one_block_and_in_several(guard, arch):
    source = f"""pub fn f(q: bf16[11, 16], k: bf16[T, 16], v: bf16[T, 16], bias: [11, T],
                 sink: [11]): (o: [11, 16], z: [11]) {{
        s(i, j) +=! q(i, d) * k(j, d)
        x(i, j) = s(i, j) * 0.25 + bias(i, j)
        top(i) max=! x(i, j)
        m(i) = {spelt(guard)}
        z(i) +=! exp(x(i, j) - m(i))
        o(i, e) +=! bf16(exp(x(i, j) - m(i)) / max(z(i), 1e-20)) * v(j, e)
    }}"""
    data = np.random.default_rng(0)

    def inputs(keys):
        operands = {"q": (11, 16), "k": (keys, 16), "v": (keys, 16)}
        drawn = {name: data.integers(1, 3, shape) for name, shape in operands.items()}
        return drawn | {"bias": odd_rows(data, (11, keys)), "sink": np.ones(11)}

    assert_agrees(source, [inputs(136), inputs(800)], [1, 2], arch, 2e-2)


def test_the_lowest_number_as_a_mask_before_a_scale():
    source = f"""pub fn f(q: bf16[8, 16], k: bf16[40, 16], v: bf16[40, 16], c: f32): [8, 16] {{
        s(i, j) +=! q(i, d) * k(j, d)
        x(i, j) = (j < i - 2 ? s(i, j) : {LOWEST!r}) * c
        m(i) max=! x(i, j)
        z(i) +=! exp(x(i, j) - m(i))
        o(i, e) +=! bf16(exp(x(i, j) - m(i)) / z(i)) * v(j, e)
    }}"""
    ones = {"q": np.ones((8, 16)), "k": np.ones((40, 16)), "v": np.ones((40, 16))}
    found = assert_agrees(source, [ones | {"c": c} for c in (0.9, 1)], [1, 1], tolerance=2e-2)
    assert np.allclose(found["out"], 1, 2e-2)


def test_weights_that_fit_f16_only_after_their_division():
    source = """pub fn f(q: f16[8, 16], k: f16[40, 16], v: f16[40, 16], g: [40]): [8, 16] {
        s(i, j) +=! q(i, d) * k(j, d)
        m(i) max=! s(i, j)
        z(i) +=! exp(s(i, j) - m(i))
        o(i, e) +=! f16(exp(s(i, j) - m(i)) * g(j) / z(i)) * v(j, e)
    }"""
    operands = np.zeros((8, 16)), np.ones((40, 16)), np.ones((40, 16)), np.full(40, 1e5)
    np.testing.assert_allclose(texpr.compile(source, arch="sm_80")(*operands, on="sim"), 1e5, 1e-3)


@pytest.mark.parametrize("scores", ["s(i, j) = q(i, j % 16)", "s(i, j) +=! q(i, d) * k(j, d)"])
def test_a_term_that_is_squared_sixty_times_is_walked_once(scores):
    squares = "\n".join(f"e{n + 1}(i, j) = e{n}(i, j) * e{n}(i, j)" for n in range(60))
    source = f"""pub fn f(q: bf16[8, 16], k: bf16[16, 16]): [8] {{
        {scores} where j in 0:16
        m(i) max=! s(i, j)
        e0(i, j) = exp(s(i, j) - m(i))
        {squares}
        z(i) +=! e60(i, j)
    }}"""
    q = np.arange(8)[:, None] >= np.arange(16)
    assert texpr.compile(source, arch="sm_80")(q, np.eye(16), on="sim").tolist() == list(range(1, 9))


@pytest.mark.parametrize(
    ("parameters", "scores"),
    [("s: [2, 17000]", ""), ("q: bf16[8, 16], k: bf16[300, 16]", "s(i, j) +=! q(i, d) * k(j, d)")],
)
def test_a_softmax_of_a_softmax(parameters, scores):
    source = f"""pub fn f({parameters}): [] {{
        {scores}
        m(i) max=! s(i, j); z(i) +=! exp(s(i, j) - m(i)); u(i, j) = 3 * exp(s(i, j) - m(i)) / z(i)
        n(i) max=! u(i, j); w(i) +=! exp(u(i, j) - n(i)); total() +=! w(i)
    }}"""
    assert_right(texpr.compile(source, arch="sm_80"))


def test_a_row_with_no_key_sums_to_zero_where_blocks_share_the_keys():
    source = """pub fn f(q: bf16[2, 16], k: bf16[800, 16]): [2] {
        s(i, j) +=! q(i, d) * k(j, d)
        m(i) max=! s(i, j) where j in 0:i * 600
        z(i) +=! exp(s(i, j) - m(i)) where j in 0:i * 600
    }"""
    found, stats = assert_right(texpr.compile(source, arch="sm_80"))
    assert (found["out"][0], stats["launches"]) == (0, 2)


@pytest.mark.parametrize(
    ("values", "weight"), [("i32", "i32(127 * exp(s(i, j) - m(i)))"), ("f64", "exp(s(i, j) - m(i))")]
)
def test_a_sum_of_another_type_than_its_weights(values, weight):
    source = f"""pub fn f(q: [8, 16], k: [80, 16], v: {values}[80, 16]): {values}[8, 16] {{
        s(i, j) +=! q(i, d) * k(j, d); m(i) max=! s(i, j); y(i, e) +=! {weight} * v(j, e)
    }}"""
    assert_right(texpr.compile(source, arch="sm_80"))
