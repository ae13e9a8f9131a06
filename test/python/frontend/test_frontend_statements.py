"""What loops, variables, slices, calls and results compute."""

from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from interpreting import interpret
from numpy.testing import assert_allclose, assert_array_equal

import texpr_mlir
from texpr_mlir.base.dtypes import DType
from texpr_mlir.base.errors import LaunchError
from texpr_mlir.frontend import parse_source
from texpr_mlir.pipelines.compile import eject_gradients

X = np.array([3, -1, 4, 1, -5, 9, 2], np.int32)
HELPERS = """
fn twice(v) : i32 { return 2 * v }
fn sign(v: i32): i32 { if v < 0 { return -1 } else if v > 0 { return 1 }; return 0 }
fn find(t: [K], v: i32): i64 { seq K |k| { if t[k] == v { return k } }; return -1 }
fn total(t: [..., K]): [...] { s(...) +=! t(..., k) }
fn halves(t: [K]): (low: [K / 2], high: [K - K / 2]) { low = t[:K / 2]; high = t[K / 2:] }
fn swapped(a: i32, b: i32): (i32, i32) { return b, a }
fn bump(mut t: [K], by: [K]) { seq K |k| { t[k] += by[K - 1 - k] } }
fn count(mut n: i32) { n += 1 }
fn again(step, mut n: i32) { step(n); step(n) }
fn twice_from(step, start: i32): i32 { let n = start; step(n); step(n); return n }
fn steps(t: [K + 1]): [K] { return t[1:] - t[:K] }
fn same(t: [K]): [K] { return t }
fn positive(t: [...]): [...] { p(...) = max(t(...), 0) }
fn taken(mut t: [K]): [K] { let old = t; t = 0; return old }
fn next(mut n: i32): i32 { let old = n; n += 1; return old }
fn ramp(n: size): [n] { r(i) = i; return r }
"""


def result(body, x=X):
    return interpret(f"{HELPERS}\npub fn f(x: i32[N]): (y: i32[N]) {{ {body} }}", {"x": x})["y"]


def first(*values):
    return np.r_[values, np.zeros(len(X) - len(values))]


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("par N |i| { y[i] = x[i] * i }", X * np.arange(7)),
        ("par 2:5 |i| { y[i] = i }", first(0, 0, 2, 3, 4)),
        ("par N - 9 |i| { y[i] = 1 }; par -3 |i| { y[i] = 1 }", first()),
        ("par N |i| { par i |j| { y[i] += x[j] } }", X.cumsum() - X),
        ("par N |i| { y[0] max= x[i] }", first(9)),
        ("seq 1:N:2 |i| { y[i] = 1 }", [0, 1] * 3 + [0]),
        ("let s = 0; seq N - 1:-1:-1 |i| { s += x[i]; y[i] = s }", X[::-1].cumsum()[::-1]),
        ("seq 0:N:x[0] |i| { y[i] = 1 }", [1, 0, 0, 1, 0, 0, 1]),
        ("seq (2, 3) |i, j| { y[0] = y[0] * 2 + j }", first(36)),
        ("seq (1 | 2) |i| { y[i] = x[i] | 8 }", first(11, -1, 12)),
        ("seq N |i| { if x[i] < -1 { break }; y[i] = 1 }", first(1, 1, 1, 1)),
        ("par N |i| { seq N |j| { if j >= x[i] { break }; y[i] += 1 } }", X.clip(0, 7)),
        ("par N |i| { let v = x[i]; while true { if v <= 0 { break }; v -= 2; y[i] += 1 } }", (X.clip(0) + 1) // 2),
        (
            "par N |i| { if x[i] < 0 { y[i] = 1 } else if x[i] < 4 { y[i] = 2 } else { y[i] = 3 } }",
            [2, 1, 3, 2, 1, 3, 2],
        ),
        ("y[0] = 1; if x[0] > 0 { return }; y[1] = 1", first(1)),
        ("if x[0] < 0 { return }; let y [N] = 5", [5] * 7),
        ("let a = x[0]; y[0] = 1; if a { let a = 7; y[1] = a }; y[2] = a", first(1, 7, 3)),
        ("let t = x; t[0] = 0; y = t + x", np.r_[3, 2 * X[1:]]),
        ("let t 2 = 4; let u [2] = undef; u = t; y[:2] = u", first(4, 4)),
        ("let y: f32[N] {shared} = 0.75; y += y", [1] * 7),
        ("y = x > 0 && x < 4 ? -x : abs(x) + 1", [-3, 2, 5, -1, 6, 10, -2]),
        ("y = pad(x[-1 : N - 1], 8)", np.r_[8, X[:-1]]),
        ("y[:] = 3; y[2:4] *= 2; y[5:3] = 0", [3, 3, 6, 6, 3, 3, 3]),
        ("y[0] = x[2:][1] + (x * x)[2]", first(17)),
        ("let t = x; y = x[0] > 5 ? taken(t) : x; y += t", 2 * X),
        ("let t = x; y = x[0] < 5 || taken(t) || x; y += t", X + 1),
        ("y = N > 9 ? x * x[9] : 1; y += 0 ? taken(y) : x", X + 1),
        ("let t = x; y = x > 9 ? taken(t) : x; y += t", 2 * X),
        ("let t = x; y = t > 0 ? 1 : taken(t); y += t", np.where(X > 0, 1, X)),
        ("let n = 5; y = x > -9 ? next(n) : next(n); y += n", [11] * 7),
        ("let t = x; y = x > 3 && x < 0 && taken(t); y += t", X),
        ("let t = x; y = x > 3 || t < 0 || taken(t) == 1 || x == 2; y += t", X != 3),
        ("y = x * 8; let a = x[3]; y(a + i - 1) /= 2 where i in 1:3", X * [8, 4, 4, 8, 8, 8, 8]),
        ("y = 8; y(2 * (i + x[3]) - 1) /= 2 where i in 0:2", [8, 4, 8, 4, 8, 8, 8]),
        ("y = 8; y(x[0] + x[3] - i) /= x(i) where i in 2:4", [8, 8, 2, 8, 8, 8, 8]),
        ("y = x; par 2 |b| { y(x(i + b) + 1) = y(x(i + b) + 1) * 2 where i in 0:1 }", X * [2, 1, 1, 1, 2, 1, 1]),
        ("y = x; par 2 |b| { y(x(i + b) + 1) += y(x(i + b) + 1) where i in 0:x[3] }", X * [2, 1, 1, 1, 2, 1, 1]),
        ("y = x; par 2 |b| { y(x(i + b) + 1) = -y(x(i + b) + 1) where i in 0:x[3] }", X * [-1, 1, 1, 1, -1, 1, 1]),
        ("y = x; y(y(i) + 1) = y(i + 1) where i in 0:4", [4, -1, -5, 1, -1, 1, 2]),
        ("let m [2, 7] = 8; m(b, i) /= m(1 - b, 0) where i in 0:x(b) + 2; y(i) +=! m(b, i)", [2, 9, 9, 9, 9, 16, 16]),
        ("let t = x; y = (t + 1) + taken(t)", 2 * X + 1),
        ("let t = x; y = x > 2 ? t + 1 : taken(t)", X + (X > 2)),
        ("let n = 4; const up = count; up(n); y[0] = n", first(5)),
        ("y(i) = ((i - 4) >> 1) * 10 + ((i - 4) & 3)", (np.arange(-4, 3) >> 1) * 10 + (np.arange(-4, 3) & 3)),
        ("let n = 0; again(count, n); y[0] = n + twice_from(count, 3)", first(7)),
        ("let n = 1; y[1] = 0; let m = n; y(0) += next(n) where i in 0:4", first(10)),
        ("const K = 1; y = x; y[:K - 2] = 0", X),
        ("y(0) +=! (x[1:4] + 1)[i]", first(7)),
        ("let lo = x[3]; y(0) +=! x[lo : x[2]](i)", first(4)),
        ("y(b) +=! x[b : x(b)](i) where b in 0:3", first(6, 0, 5)),
        ("y = x; par 2 |b| { let lo = 3 * b; y[lo + 1 : lo + x[0]] = y[lo : lo + x[0] - 1] }", [3, 3, -1, 1, 1, -5, 2]),
        ("y = 16777217; y[3] = 0; y(x(i)) += 1.5 where i in 0:1", np.r_[[16777217] * 3, 1, [16777217] * 3]),
        ("let t: u8[N]; t(i) max=! x(i); y = t", X.clip(0)),
        ("let t = u8(x[0]); t = x[0] > 0 ? 1000 : -1; y[0] = t", first(1000)),
        ("let p = 0; let h = 0; seq N |i| { y[i] = (p - 1) >> 28; p = h; h = u32(i) }", first(15, 15, 15)),
        ("y(i) = i * 6364136223846793005 % 5", np.arange(7) * 6364136223846793005 % 5),
        ("if x[0] < 0 { return }; let y: f32[N] = 0.75; y += y", [1] * 7),
        ("let y: f32[N] = 0.75; y += y; if x[0] > 0 { return }; y = 9", [1] * 7),
        ("y = cumsum(x > 0)", (X > 0).cumsum()),
        ("const K = 2; tile T = 3; y[K] = T", first(0, 0, 3)),
        ("let max = 2; let tile = 3; let edge = 4; max max= tile; y[0] = max(max, edge)", first(4)),
        ("y(i) = twice(x(i)) + sign(x(i))", 2 * X + np.sign(X)),
        ("y(i) = find(x, i)", [-1, 3, 6, 0, 2, -1, -1]),
        ("y(i) = total(x[:i + 1])", X.cumsum()),
        ("y = x; y(i) = total(y[:i])", X.cumsum() - X),
        ("m(i, j) = x(i) * x(j); y = total(m)", X * X.sum()),
        ("let (a, b) = halves(x); y[:N - N / 2] = b; y[N - N / 2:] = a", np.roll(X, 4)),
        ("let (a, b) = swapped(1, x[0]); y[0] = a; y[1] = b", first(3, 1)),
        ("y = x; bump(y, y)", X + X[::-1]),
        ("bump(y[1:3], x[:2])", first(0, -1, 3)),
        ("let n = 0; count(n); count(n); count(y[1]); y[0] = n", first(2, 1)),
        ("y[1:] = steps(x)", np.r_[0, np.diff(X)]),
        ("let t = x; let u = same(t); t[0] = 0; y = u", X),
        ("let twice = twice(x[0]); y[0] = twice", first(6)),
        ("y = sign(x - 1) + positive(x) + positive(x[1])", np.sign(X - 1) + X.clip(0)),
        ("y = ramp(N)", np.arange(7)),
    ],
)
def test_statements(body, expected):
    assert_array_equal(result(body), expected)


@pytest.mark.parametrize(
    "body",
    [
        "par N |i| { let s = 0; seq 4 |k| { s += 2000000000 }; y[i] = s }",
        "let s = 0; seq N |k| { s += x[k] }; let v = s; y[v % N] += v",
        "let t: u8[N] = undef; par N |i| { t[i] = u8(x[i]) }; t[0] += 300; y = t",
        "let t [9] = 1; y(0) += pad(x(k), 5) * t(k + 1) where k in 0:N",
        "let h: f16[N] = x; y(i) = pad(h(i - 1), f16(0.1))",
        "par N |i| { let v = (x[i] * 31 + x[i] / 7 + x[i] * x[i] * 1234567 + x[i] * 98765 + 4321) % 7; y[v] += v }",
    ],
)
def test_program_printed_unscheduled_means_the_same(body):
    source = f"pub fn f(x: i32[N]): (y: f32[N]) {{ {body} }}"
    printed = eject_gradients(parse_source(source, "test.texpr"), [], None, as_mlir=False)
    assert_array_equal(interpret(printed, {"x": X})["y"], interpret(source, {"x": X})["y"])


def test_pad_in_a_callee_covers_the_overhang_of_its_tile():
    source = """fn least(t: [K]): [] { m() min=! pad(t(k + 1), 50) where k in 0:K }
        pub fn f(x: i32[N]): i32[2] { par N / T |i| { y[i] = least(x[i * T : (i + 1) * T]) } }"""
    assert_array_equal(interpret(source, {"x": X})["out"], [-1, 2])


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("t() +=! x[2:5](j); y(i) = t()", [0] * 4),
        ("y(i) +=! x[i +: 3](k)", [6, 4, 0, 5]),
        ("y(i) = pad(x[2:4](i - 1), 50)", [50, 4, 1, 50]),
        ("par 4 |i| { y[i] = pad(x[1:4][i], edge) }", [-1, 4, 1, 1]),
    ],
)
def test_slice_that_is_indexed_again_ends_where_it_does(body, expected):
    assert_array_equal(interpret(f"pub fn f(x: i32[7]): (y: i32[4]) {{ {body} }}", {"x": X})["y"], expected)


def test_slice_bounds_its_callee():
    source = "fn peek(t: [K]): i32 { return t[t[0]] }\npub fn f(x: i32[N]): i32[] { return peek(x[:3]) }"
    with pytest.raises(LaunchError, match="1:31: error: index 3 is out of bounds for a slice of `x`"):
        interpret(source, {"x": X})


@pytest.mark.parametrize(
    "body",
    [
        "y(i) = x(i) * 2",
        "return x * 2",
        "let y = x * 2",
        "y = x * 2",
        "let y = x * 2; return y",
        "let y: f64[N] = x; y *= 2",
        "par N |i| { y[i] = x[i] * 2 }; return y",
        "t(i) = x(i); seq 2 |k| { y(i) += t(i) }",
        "if x[0] < 0 { return x }; return x + x",
        "let x = x * 2",
    ],
)
def test_unnamed_result(body):
    results = interpret(f"pub fn f(x: i32[N]): i32[N] {{ {body} }}", {"x": X})
    assert_array_equal(results["out"], 2 * X, strict=True)


def test_returned_values_may_swap_named_results():
    source = "pub fn f(x: i32[N]): (a: i32[N], b: i32[N]) { a = x; b = -x; return b, a }"
    results = interpret(source, {"x": X})
    assert_array_equal([results["a"], results["b"]], [-X, X])


def test_named_op_sees_a_tensor_through_its_layout():
    source = "pub fn f(a: [M, K] {layout = column_major}, b: [K, M]): [M, M] { return matmul(a, b) }"
    held = np.arange(6, dtype=np.float32).reshape(3, 2)
    program = texpr_mlir.compile(source, arch="sm_80")
    assert_array_equal(program.run({"a": held, "b": held}, on="ref")["out"], held.T @ held)


def test_sizes_scalars_and_defines():
    source = """const STEP = HALF * 2
        const HALF = 1
        const T = i32
        pub fn f(x: T[N], n: size, gain: f32): [n] { y(i) = x(i * STEP % N) * gain }"""
    assert_array_equal(interpret(source, {"x": X, "n": 5, "gain": 2.0})["out"], [6, 8, -10, 4, -2])
    defines = {"N": 7, "n": "2", "gain": "-0.5", "HALF": "0x2", "T": "i8"}
    assert_array_equal(interpret(source, {"x": X.astype(np.int8)}, defines=defines)["out"], [-1.5, 2.5])


def test_dimension_that_works_out_negative_is_empty():
    assert interpret("pub fn f(x: i32[N]): [N - 9, 2] { y = 1 }", {"x": X})["out"].shape == (0, 2)


def test_require_is_tested_before_anything_runs():
    with pytest.raises(LaunchError, match="`N % 2 == 0 \\|\\| N < 3` is false\nnote: `N` is 7"):
        result("y[99] = 0; require N % 2 == 0 || N < 3")


@pytest.mark.parametrize("name", ["matmul", "matmul2", "matmul3"])
@pytest.mark.parametrize(("n", "k", "m"), [(0, 3, 2), (3, 0, 2), (1, 1, 1), (13, 9, 17)])
def test_example_products(name, n, k, m):
    source = (Path(__file__).parents[3] / "examples" / "matmul.texpr").read_text()
    rng = np.random.default_rng(0)
    a, b = (rng.standard_normal(shape).astype(ml_dtypes.bfloat16) for shape in [(n, k), (k, m)])
    got = interpret(source, {"a": a, "b": b}, fn=name, dtype=DType.BF16)["out"]
    assert_allclose(got.astype(np.float64), a.astype(np.float64) @ b.astype(np.float64), rtol=2**-8, atol=1e-6)


def test_layout_of_the_text_makes_no_difference():
    lines = [
        "\ufeff// Größe",
        "@tf32",
        "pub fn f(x: i32[N],",
        "): i32[N]",
        "{",
        "  t(i) +=! x(k)  # sum,",
        "",
        "     where k in 0:2,",
        "           i in 0:N",
        "  if N > 0 { ; }",
        "  else { }",
        "  y(i) = t(i) *",
        "     3  // +",
        "     - x(i) > 5",
        "     ? 1",
        "     : 0",
        "}",
    ]
    assert_array_equal(interpret("\r\n".join(lines), {"x": X})["out"], 6 - X > 5)
