"""What a `def` takes from Tensor Comprehensions, with the meaning that it has there."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from tools.round_trip import compilation_of

import texpr_mlir as texpr
from texpr_mlir.runtime.values import convert_arguments

X, W = np.array([3, 1, 4, 1, 5, 9]), np.array([2, -1, 7])


def result_of(body, declared=""):
    compilation = compilation_of(f"def f(float(N) X, float(R) W) -> ({declared} Y) {{\n{body}\n}}")
    return compilation.run_reference("f", convert_arguments(compilation.signature("f"), {"X": X, "W": W}))["Y"]


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("Y(i) = X(i - 1)", [0, *X]),
        ("Y(i) = X(i + 1) - X(i - 1)", [0, *(X[2:] - X[:-2])]),
        ("Y(i) +=! X(i - r) * W(r)", [0, 0, *np.convolve(X, W, "valid")]),
        ("Y(i) = X(7 - i)", [0, 0, *X[::-1]]),
        ("Y(i) = X(2 * i - 3)", [0, 0, *X[1::2]]),
        ("Y() max=! X(i - 1) - X(i)", 3),
        ("D(i) = X(i) + X(i - 1)\nY() min=! D(i)", 4),
        ("D(i) = X(i) - X(i - 1)\nY(i) = D(i) - D(i - 1)", [0, 0, *np.diff(X, 2)]),
        ("Y(i) = X(i)\nY(i) += W(i - 3)", [3, 1, 4, 3, 4, 16]),
        ("Y(i) +=! X(at) * W(r) where at = i + r", np.correlate(X, W)),
        ("Y(i) +=! v * v where r in 0:n, n = 2, at = n * i + r, v = X(at)", [10, 17, 106]),
        ("Y(i) = i > 0 ? v : X(i) where v = X(i - 1)", [3, *X[:-1]]),
        ("Y(i) +=! X(i + r) * W(r) <=> correlate(i)", np.correlate(X, W)),
        ("Y(i) +=! X(i + r)\n<=> window(i, r) where r in 0:5", [14, 20]),
    ],
)
def test_statements(body, expected):
    assert_array_equal(result_of(body), expected)


def test_a_declared_result_keeps_its_extent():
    assert_array_equal(result_of("Y(i) +=! X(i - r) * W(r)", "float(N)"), [0, 0, *np.convolve(X, W, "valid")])


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("Y(i) = X(i) + a where a = 1, a = 2", "`a` already has a meaning"),
        ("Y(i) = a40 where a0 = X(i), " + ", ".join(f"a{n + 1} = a{n} + a{n}" for n in range(40)), "too large"),
    ],
    ids=["twice", "vast"],
)
def test_faulty_bindings(body, message):
    with pytest.raises(texpr.CompileError, match=message):
        result_of(body)
