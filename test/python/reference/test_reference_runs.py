"""Whole runs: faults, races, and the ways in which loops are run side by side."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from texpr_mlir import reference
from texpr_mlir.base.errors import LaunchError
from texpr_mlir.dialect.signature import entry_points
from texpr_mlir.frontend import parse_source
from texpr_mlir.reference import loops, races, reductions

pytestmark = pytest.mark.filterwarnings("error")


def run(source, **arguments):
    module = parse_source(source, "f.texpr")
    return reference.run(entry_points(module)[0], arguments)


@pytest.fixture(params=["whole", "chunked"])
def any_budget(request, monkeypatch):
    if request.param == "chunked":
        monkeypatch.setattr(loops, "LANES", 4)
        monkeypatch.setattr(reductions, "_STEP", 50)
        monkeypatch.setattr(races, "_BATCH", 1)


def floats(*shape):
    return np.zeros(shape, np.float32)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"b": floats(4)}, "f.texpr:1:21: error: dimension 0 of `b` is 4, but must be N = 3\nnote: `N` comes from `a`"),
        ({"a": floats(3, 5)}, "f.texpr:1:10: error: dimension 1 of `a` is 5, but must be 2"),
        ({"c": floats(0)}, "f.texpr:1:29: error: `c` has shape [0], which makes the size `R` negative"),
        ({"b": floats(3, 1)}, "error: `b` must have rank 1, but has shape [3, 1]"),
        ({"b": np.zeros(3)}, "error: `b` must hold `f32`, not `float64`"),
        ({"k": 256}, "error: 256 does not fit `k`, which is `u8`"),
        ({"n": -1}, "error: -1 does not fit `n`, which is a size"),
        ({"n": 2**62}, "error: the tensors are too large for this machine's memory"),
        ({"k": None}, "error: no value is given for `k`"),
        ({"z": 1}, "error: there is no parameter `z`"),
    ],
)
def test_faulty_call(changes, message):
    arguments = {"a": floats(3, 2), "b": floats(3), "c": floats(1), "k": 1, "n": 1} | changes
    source = "pub fn f(a: [N, 2], b: [N], c: [R + 1], k: u8, n: size): [n] { y = 1 }"
    with pytest.raises(LaunchError) as raised:
        run(source, **{name: value for name, value in arguments.items() if value is not None})
    assert str(raised.value) == message


def test_arguments_are_left_alone_whatever_their_order_in_memory():
    x = np.asfortranarray(np.arange(6, dtype=np.float32).reshape(2, 3))
    x.flags.writeable = False
    results = run("pub fn f(mut x: [N, M], z: [N, M]): [] { x += z; s() +=! x(i, j) }", x=x, z=x[::-1])
    assert_array_equal(results["x"], x + x[::-1])
    assert results["out"].shape == () and results["out"] == 30


def loop(body, at):
    source = f"pub fn f(at: i32[N]): (y: i32[4]) {{\npar N |i| {{ {body} }} }}"
    return run(source, at=np.array(at, np.int32))["y"]


@pytest.mark.parametrize(("body", "column"), [("y[at[i]] += 1", 13), ("y[0] += y[at[i]] * 0", 21)])
@pytest.mark.parametrize("index", [-1, 4])
def test_index_out_of_bounds(body, column, index):
    with pytest.raises(LaunchError) as raised:
        loop(body, [1, index])
    assert str(raised.value) == f"f.texpr:2:{column}: error: index {index} is out of bounds for `y`, which has extent 4"


@pytest.mark.usefixtures("any_budget")
@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y[at[i]] = 1", "iterations (i = 0) and (i = 4) both write `y[3]`"),
        ("if at[i] == 3 { y[0] = i }", "iterations (i = 0) and (i = 4) both write `y[0]`"),
        ("y[at[i]] += 1; y[at[i]] *= 2", "iterations (i = 0) and (i = 4) both touch `y[3]`"),
        ("if i < 4 { y[i] = y[at[i]] }", "iterations (i = 0) and (i = 1) both touch `y[0]`"),
    ],
)
def test_race_through_data(body, message):
    with pytest.raises(LaunchError, match=r"f.texpr:2:\d+: error: race in a `par`: " + re.escape(message)):
        loop(body, [3, 0, 1, 2, 3])


@pytest.mark.usefixtures("any_budget")
@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("y[at[i]] += i", [1, 2, 3, 4]),
        ("if i < 4 { y[at[i]] = i; y[at[i]] *= y[at[i]] }", [1, 4, 9, 0]),
        ("let t: i32[4]; par 4 |j| { t[(j + at[i]) % 4] = j }; y += t", [7, 8, 9, 6]),
        ("par at[i] |j| { y[j] += 1 }", [4, 3, 2, 0]),
        ("seq at[i]:4:2 |j| { y[j] max= i }", [1, 2, 3, 4]),
        ("let t: i32[i + 1] = 2; y[0] += t(k)", [30, 0, 0, 0]),
        ("par 2 |j| { y[(i + j) / 2] += 1 }; y[3] += 2", [3, 4, 3, 10]),
        ("if i < 3 { par 2 |j| { y[i + j] += at[i] } }", [3, 3, 1, 1]),
    ],
)
def test_iterations_that_do_not_race(body, expected):
    assert_array_equal(loop(body, [3, 0, 1, 2, 3]), expected)


@pytest.mark.usefixtures("any_budget")
@pytest.mark.parametrize("dtype", ["f32", "i32", "u64"])
@pytest.mark.parametrize(("left", "right"), [("ikp", "kjp"), ("pki", "kjp"), ("ijk", "ikk"), ("iik", "jjp")])
def test_sums_of_products(left, right, dtype):
    type_ = {"f32": np.float32, "i32": np.int32, "u64": np.uint64}[dtype]
    a, b = np.random.default_rng(0).integers(0, 9 if dtype == "f32" else 2**31, (2, 5, 5, 5)).astype(type_)
    source = f"""pub fn f(a: {dtype}[N, N, N], b: {dtype}[N, N, N]): {dtype}[N, N] {{
        y(i, j) +=! a({", ".join(left)}) * b({", ".join(right)})
    }}"""
    assert_array_equal(run(source, a=a, b=b)["out"], np.einsum(f"{left},{right}->ij", a, b))


@pytest.mark.parametrize(("type_", "greatest"), [(np.float32, 9), (np.int32, 2**15), (np.int32, 2**31)])
def test_product_larger_than_the_budget_of_lanes(type_, greatest):
    a, b = np.random.default_rng(0).integers(-greatest, greatest, (2, 2, 130, 130)).astype(type_)
    dtype = "f32" if type_ is np.float32 else "i32"
    source = f"""pub fn f(a: {dtype}[B, N, K], b: {dtype}[B, K, M]): {dtype}[B, N, M] {{
        c(p, i, j) +=! a(p, i, k) * b(p, k, j) * 2
    }}"""
    assert_array_equal(run(source, a=a, b=b)["out"], a @ b * 2)


def test_masked_terms_of_a_product_are_not_multiplied():
    a = np.tril(np.ones((20, 20), np.float32))
    a[a == 0] = np.inf
    source = "pub fn f(a: [N, N], b: [N, N]): [N, N] { c(i, j) +=! a(i, k) * b(k, j) where k in 0:i + 1 }"
    b = np.random.default_rng(0).standard_normal((20, 20)).astype(np.float32)
    assert_allclose(run(source, a=a, b=b)["out"], b.cumsum(0), atol=1e-5)


def test_narrow_variable_rounds_at_each_step():
    source = "pub fn f(n: size): [] { let s: bf16 = 0; seq n |k| { s += 1 }; return s }"
    assert run(source, n=300)["out"] == 256
