"""C's functions give what C gives, and floats that no data decides are as precise as the data that they meet."""

import math

import numpy as np
import pytest
from interpreting import interpret
from numpy.testing import assert_allclose, assert_array_equal

import texpr_mlir as texpr

EDGES = [0, -0.0, 0.5, -0.5, 2.5, -2.5, 0.49999997, 4.5, 89, -89, 1e25, 1e-25, -27, np.inf, -np.inf, np.nan]
IN_C = {
    "erfc(x)": lambda x, _: np.vectorize(math.erfc)(x),
    "roundf(x)": lambda x, _: np.copysign(np.floor(abs(x) + 0.5), x),
    "hypot(x, y)": np.hypot,
    "fmod(x, y)": np.fmod,
    "copysign(x, y)": np.copysign,
    "fdim(x, y)": lambda x, y: np.where(x <= y, 0, x - y),
    "exp10(x)": lambda x, _: 10**x,
    **{
        f"{name}(x)": lambda x, _, name=name: getattr(np, name)(x)
        for name in ("sinh", "cosh", "tan", "asin", "acos", "atan", "cbrt", "log10", "trunc")
    },
}


@pytest.mark.parametrize(("dtype", "numpy_type"), [("f32", np.float32), ("f64", np.float64)])
def test_functions_under_the_names_of_c(dtype, numpy_type):
    lines = "; ".join(f"out[{row}, i] = {call}" for row, call in enumerate(IN_C))
    source = (
        f"pub fn f(a: [256], b: [256]): [{len(IN_C)}, 256] {{ par 256 |i| {{ let (x, y) = (a[i], b[i]); {lines} }} }}"
    )
    program = texpr.compile(source, arch="sm_80", dtype=dtype)
    a, b = (np.array(side, numpy_type).ravel() for side in np.meshgrid(EDGES, EDGES))
    limits = np.finfo(numpy_type)
    for on in ("sim", "ref"):
        for (call, meaning), found in zip(IN_C.items(), program(a, b, on=on), strict=True):
            with np.errstate(all="ignore"):
                right = meaning(a.astype(float), b.astype(float)).astype(numpy_type)
            assert_allclose(found, right, 5 * limits.eps, 5 * limits.smallest_subnormal, err_msg=f"{call} on {on}")
            assert_array_equal(np.signbit(found[right == 0]), np.signbit(right[right == 0]), f"{call} on {on}")


@pytest.mark.parametrize("defines", [{}, {"N": 3}])
@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("let c = 0.1; y(i) = x(i) * c", 0.1),
        ("let c = 0.1; let d = c * c + 1; y(i) = x(i) * d", 1.01),
        ("y(i) = x(i) * rsqrt(N)", 3**-0.5),
        ("let s = N > 2 ? 1.0 / N : 0.1; y(i) = x(i) * s", 1 / 3),
        ("y(i) = twice(0.1) * sin(0.1 * i)", 0.2 * np.sin(0.1 * np.arange(3))),
        ("let c = 1.0 + 1e-9 / N; " + "let c = c * c; " * 30 + "y(i) = x(i) * c", (1 + 1e-9 / 3) ** 2**30),
        ("let c: f32 = 0.1; y(i) = x(i) * c", float(np.float32(0.1))),
    ],
)
def test_floats_made_of_literals_and_sizes(body, expected, defines):
    source = f"fn twice(v) : f64 {{ return 2 * v }}\npub fn f(x: f64[N]): (y: f64[N]) {{ {body} }}"
    tolerance = 1e-6 if "c * c; let c" in body else 1e-15
    assert_allclose(interpret(source, {"x": np.ones(3)}, defines=defines)["y"], expected, rtol=tolerance)


def test_a_vast_unsigned_index_is_beyond_the_end():
    source = "pub fn f(x: [N], at: u64[M]): [M] { y(i) = pad(x(at(i)), edge) }"
    at = np.array([1, 2**63, 2**64 - 1], np.uint64)
    assert interpret(source, {"x": np.arange(5, dtype=np.float32), "at": at})["out"].tolist() == [1, 4, 4]
