"""What comprehensions compute: their ranges, their operators and the values that they read."""

import ml_dtypes
import numpy as np
import pytest
from interpreting import interpret
from numpy.testing import assert_array_equal

from texpr_mlir.base.errors import LaunchError

X = np.array([3, -1, 4, 1, -5, 9, 2], np.int32)
W = np.array([2, 0, -1], np.int32)
SQUARE = np.arange(16, dtype=np.int32).reshape(4, 4) * 7 % 11
BINS = np.array([2, 0, 2, 3, 0, 2, 2], np.int32)


def inferred(body, **arguments):
    """The tensor `y` that the body declares, with the shape and type that it was given."""
    shapes = {"x": "int(N)", "w": "int(R)", "m": "int(P, Q)", "bins": "int(N)"}
    header = ", ".join(f"{shapes[name]} {name}" for name in arguments)
    return interpret(f"def f({header}) -> (y) {{ {body} }}", arguments)["y"]


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("y(i) +=! x(i + r) * w(r)", np.correlate(X, W)),
        ("y(i) +=! x(2 * i + r) * w(r)", np.correlate(X, W)[::2]),
        ("y(i) +=! x(i + R - 1 - r) * w(r)", np.convolve(X, W, "valid")),
        ("y(i) = x(i + 4) - x(i + 1)", X[4:] - X[1:4]),
        ("y(i) = x(N - 1 - i)", X[::-1]),
        ("y(i) = x(i + 9)", X[:0]),
        ("y(i) = x(i) + w(i)", X[:3] + W),
        ("y(i) = x(i) * w(i / 3)", X * W.repeat(3)[:7]),
        ("y(i) = x(i * R)", X[::3]),
        ("y(i) = i where i in 2:5", [0, 0, 2, 3, 4]),
        ("y(i) = i where i in 5:2", [0, 0]),
        ("y(i) = 1 where exists w(i)", [1, 1, 1]),
        ("y(i) +=! x(k) where i in 0:N, k in 0:i+1", X.cumsum()),
        ("y(i) +=! x(i + k) where k in 1:3", X[1:-1] + X[2:]),
        ("y(i, j) = w(i) * w(j) where j in 0:i+1", np.tril(np.outer(W, W))),
        ("y(i, i) = w(i)", np.diag(W)),
        ("y(i) max=! x(i) where i in 2:4", [-(2**31), -(2**31), 4, 1]),
        ("y(i) = pad(x(i - 1), 7) + x(i)", np.r_[7, X[:-1]] + X),
        ("y(i) = pad(x(i + 2), edge) + 0 * x(i)", np.r_[X[2:], 2, 2]),
        ("y(i) = pad(w(i), 0) + x(i)", np.r_[W, 0, 0, 0, 0] + X),
        ("y(i) = pad(w(i), 0)", W),
        ("y(i) = i < R ? w(i) : x(i) where i in 0:N", np.r_[W, X[3:]]),
        ("y() +=! x(i) * i", (X * np.arange(7)).sum()),
        ("y +=! x(i); y += w(i)", X.sum() + W.sum()),
        ("y() *=! x(i)", X.prod()),
        ("y() ^=! x(i)", np.bitwise_xor.reduce(X)),
        ("y() &=! x(i) | 8", np.bitwise_and.reduce(X | 8)),
        ("y() ||=! x(i) > 8", True),
        ("y() &&=! x(i) > -5", False),
        ("y(i) = x(i); y(i) -= w(k)", X - W.sum()),
        ("y(i) = x(i); y(i) /= 2", X // 2),
        ("y() argmin=! x(i) where i in 1:N", 4),
        ("y() argmax=! x(i) where i in 3:3", -1),
    ],
)
def test_ranges_and_operators(body, expected):
    assert_array_equal(inferred(body, x=X, w=W), np.asarray(expected))


def test_index_alone_in_two_dimensions_needs_equal_extents():
    source = "pub fn f(x: i32[N], w: i32[R]): i32[] { y() +=! x(i) * w(i) }"
    assert interpret(source, {"x": W, "w": W})["out"] == 5
    with pytest.raises(LaunchError, match="the condition `N == R` is false"):
        interpret(source, {"x": X, "w": W})


def updated(body, m=SQUARE):
    return interpret(f"pub fn f(mut m: i32[N, N], at: i32[N]) {{ {body} }}", {"m": m, "at": BINS[:4]})["m"]


def with_rows(rows):
    return np.array([rows.get(at, row) for at, row in enumerate(SQUARE)])


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("m(i, j) = m(j, i)", SQUARE.T),
        ("m(i, j) +=! m(i, k) * m(k, j)", SQUARE @ SQUARE),
        ("m(i, j) += m(N - 1 - i, j)", SQUARE + SQUARE[::-1]),
        ("m(i, j) = m(i, j) - m(0, 1)", SQUARE - 7),
        ("m(i, j) = m(j, i) where j in 0:i", np.triu(SQUARE) + np.triu(SQUARE, 1).T),
        ("m(i, j) +=! m(i, j) where j in 0:2", SQUARE * [1, 1, 0, 0]),
        ("m(1, j) +=! m(k, j)", with_rows({1: SQUARE.sum(0)})),
        ("m(1, j) +=! 5 where j in 1:3", with_rows({1: [0, 5, 5, 0]})),
        ("m(at(1), j) = m(0, N - 1 - j)", with_rows({0: SQUARE[0, ::-1]})),
        ("m(at(i), j) += m(i, j)", SQUARE + np.eye(4)[BINS[:4]].T @ SQUARE),
        ("m(0, at(i)) +=! m(0, i)", with_rows({0: [7, 0, 3, 10]})),
        ("m(0, i / 2) +=! m(1, i)", with_rows({0: [8, 14, 0, 0]})),
        ("seq 1:N |t| { m(t, j) += m(t - 1, j) }", SQUARE.cumsum(0)),
        ("m[1:, :] = m[:N - 1, :]", SQUARE[[0, 0, 1, 2]]),
        ("m[0, at[1] : at[1] + 3] = m[0, at[1] + 1 : at[1] + 4]", with_rows({0: [7, 3, 10, 10]})),
        ("m[:, 0] = m[0, :] * 2", np.c_[SQUARE[0] * 2, SQUARE[:, 1:]]),
        ("m /= m[0, 2]", SQUARE // 3),
    ],
)
def test_right_side_reads_the_old_values(body, expected):
    assert_array_equal(updated(body), expected)


def test_bounds_from_data():
    source = "pub fn f(start: i32[R + 1], x: i32[N]): i32[R] { y(r) +=! x(p) where p in start(r):start(r + 1) }"
    start = np.array([0, 3, 3, 2, 7], np.int32)
    assert_array_equal(interpret(source, {"start": start, "x": X})["out"], [6, 0, 0, 11])


def test_scatters():
    source = """pub fn f(x: i32[N], bins: i32[N]): (count: u8[5], top: i8[5], mark: i32[5]) {
        count(bins(i)) +=! 100
        top(bins(i)) max=! x(i) * 20
        mark(bins(i)) = bins(i) + 1
    }"""
    results = interpret(source, {"x": X, "bins": BINS})
    assert_array_equal(results["count"], [200, 0, 144, 100, 0])
    assert_array_equal(results["top"], [-20, -128, 180 - 256, 20, -128])
    assert_array_equal(results["mark"], [1, 0, 3, 4, 0])


@pytest.mark.parametrize("left", ["y(j)", "y(bins(i) + j)"])
def test_narrow_sums_round_once(left):
    source = f"pub fn f(x: bf16[N, 1], bins: i32[N]): bf16[1] {{ {left} +=! x(i, j) }}"
    ones = np.ones((1000, 1), ml_dtypes.bfloat16)
    assert interpret(source, {"x": ones, "bins": np.zeros(1000, np.int32)})["out"] == 1000


def test_empty_reductions_give_the_identity_of_the_target():
    source = """pub fn f(x: i8[N], z: [N]): (top: i8[], least: u16[], peak: f16[], all: bool[], product: []) {
        top max=! x(i); least min=! x(i); peak max=! z(i); all &&=! x(i); product *=! z(i)
    }"""
    results = interpret(source, {"x": np.zeros(0, np.int8), "z": np.zeros(0, np.float32)})
    assert [value.item() for value in results.values()] == [-128, 65535, -np.inf, True, 1]


def test_argmax_takes_the_first_best_and_prefers_nan():
    rows = np.array([[1, 5, 5], [2, np.nan, np.nan], [-np.inf] * 3], np.float32)
    source = "pub fn f(x: [R, C]): (a: i32[R], b: i32[R]) { a(r) argmax=! x(r, c); b(r) argmin=! x(r, c) }"
    results = interpret(source, {"x": rows})
    assert_array_equal(results["a"], [1, 1, 0])
    assert_array_equal(results["b"], [0, 1, 0])


def test_pad_value_that_the_element_type_cannot_hold():
    source = "pub fn f(x: u8[N], wall: f32): [N] { y(i) = pad(x(i - 1), -1) + pad(x[i + 1], wall) }"
    assert_array_equal(interpret(source, {"x": np.array([1, 2, 3], np.uint8), "wall": 0.5})["out"], [1, 4, 2.5])


def test_lazy_sides_read_nothing():
    source = """pub fn f(x: i32[N], w: i32[R]): (a: i32[N], b: bool[N], c: bool[N]) {
        a(i) = x(i) >= 0 && x(i) < R ? w(x(i)) : -9
        b(i) = x(i) >= 0 && x(i) < R && w(x(i))
        c(i) = x(i) < 0 || x(i) >= R || w(x(i)) < 0
    }"""
    results = interpret(source, {"x": X, "w": W})
    assert_array_equal(results["a"], [-9, -9, -9, 0, -9, -9, -1])
    assert_array_equal(results["b"], X == 2)
    assert_array_equal(results["c"], X != 1)


def test_tensor_comprehensions_types_and_built_ins():
    source = """def f(double(N) in, float alpha, uint8(N) b) -> (y, z) {
        y(i) = fmax(in(i), 0.5f) * alpha + fabsf(float(b(i)))
        z(i) = b(i)
    }"""
    results = interpret(source, {"in": np.array([np.nan, 2.0]), "alpha": 2, "b": np.array([1, 2], np.uint8)})
    assert_array_equal(results["y"], np.array([2.0, 6.0]), strict=True)
    assert results["z"].dtype == np.uint8


def test_tensor_comprehensions_stride_gives_a_shape():
    source = "def f(int(N) x, int(R) w, int stride, int bias) -> (y) { y(i) +=! x(stride * i + r) * w(r) + bias }"
    got = interpret(source, {"x": X, "w": W, "stride": 2, "bias": -1})["y"]
    assert_array_equal(got, np.correlate(X, W)[::2] - 3)
