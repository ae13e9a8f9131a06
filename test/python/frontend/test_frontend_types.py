"""The types of operations, of literals and of untyped tensors, and the folding of constants."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from interpreting import interpret
from numpy.testing import assert_allclose, assert_array_equal

from texpr_mlir.base.dtypes import DType
from texpr_mlir.frontend.builder.numbers import converted
from texpr_mlir.frontend.translate.builtins import BUILTINS
from texpr_mlir.reference.scalars import cast, numpy_type

PASSED = [dtype for dtype in DType if not dtype.is_packed]
SCALARS = {f"a_{dtype}": 1 if dtype is DType.BOOL else 3 for dtype in PASSED}


def value_of(body):
    header = ", ".join(f"{dtype} a_{dtype}" for dtype in PASSED)
    return interpret(f"def f({header}, float(N) x) -> (y) {{ {body} }}", SCALARS | {"x": np.ones(5, np.float32)})["y"]


@pytest.mark.parametrize(
    ("expression", "dtype", "number"),
    [
        ("a_bf16", "bf16", 3),
        ("a_bf16 * a_f8e4m3", "f32", 9),
        ("a_u8 - a_i16 - a_bool", "i32", -1),
        ("a_i32 + a_u32", "i64", 6),
        ("a_i64 + a_u64", "u64", 6),
        ("a_i64 / a_f16", "f32", 1),
        ("a_f32 + a_f64", "f64", 6),
        ("a_u32 - 4", "u32", 2**32 - 1),
        ("a_u32 & ~1", "u32", 2),
        ("a_u64 * 0xffffffffffffffff", "u64", 2**64 - 3),
        ("a_i32 | 1 << 31", "i32", 3 - 2**31),
        ("a_i64 + (1 << 40)", "i64", 2**40 + 3),
        ("a_f64 * 0.1", "f64", 3 * 0.1),
        ("a_f64 * (a_bool ? 0.1 : 0.2)", "f64", 3 * 0.1),
        ("a_f64 * sqrt(2)", "f64", 3 * math.sqrt(2)),
        ("a_i32 * 0.5", "f32", 1.5),
        ("a_bool ? a_u8 : -1", "i32", 3),
        ("a_bool ? a_u8 : a_u8", "u8", 3),
        ("a_bool & a_bool", "bool", 1),
        ("!a_f32", "bool", 0),
        ("N / 2", "i64", 2),
        ("N * a_i32", "i64", 15),
        ("N > 3 ? N : 3", "i64", 5),
        ("N / 2.0", "f32", 2.5),
        ("-7 / 2 * 10 + -7 % 2", "i32", -39),
        ("1 + 2 * 3 << 1 == 14 & 1 ^ 2 | 4", "i32", 7),
        ("7 / 0 + 7 % 0", "i32", 0),
        ("-1.0 / 0", "f32", -math.inf),
        ("log(0)", "f32", -math.inf),
        ("u8(300)", "u8", 44),
        ("i8(-1e9)", "i8", -128),
        ("f8e4m3(inf)", "f8e4m3", 448),
        ("clz(1) + popcount(-1)", "i32", 63),
        ("floor(a_i32)", "i32", 3),
        ("bitcast(0x40400000, f32)", "f32", 3),
        ("bitcast(a_bf16, u16)", "u16", 0x4040),
        ("min(a_i32, 2, 5)", "i32", 2),
    ],
)
def test_type_and_value_of_an_expression(expression, dtype, number):
    got = value_of(f"y = {expression}")
    assert (got.dtype, got.item()) == (numpy_type(DType(dtype)), number)


@pytest.mark.parametrize(
    ("body", "dtype", "number"),
    [
        ("let s", "f32", 0),
        ("let s = 0; s += 1", "i32", 1),
        ("let s = 0; s = a_bf16", "bf16", 3),
        ("let s = 0; s += a_bf16", "f32", 3),
        ("let s = 1; seq 2 |k| { s = s * 31 + a_u32 }", "u32", 1057),
        ("let s = 1; s = s / 2; s += a_f64", "f64", 3.5),
        ("let s = a_i32; s = s / 2; s *= 1.0", "f32", 1.5),
        ("let s = -1; if !a_bool { s = a_u8 }", "i32", -1),
        ("let s = 2166136261; s ^= a_u32", "u32", 2166136261 ^ 3),
        ("let s = 0; let t = 1; seq 2 |k| { s += t; t = a_f64 }", "f64", 4),
        ("let s = 0.1", "f32", np.float32(0.1)),
    ],
)
def test_untyped_variable_takes_the_type_of_its_values(body, dtype, number):
    got = value_of(f"{body}; y = s")
    assert (got.dtype, got.item()) == (numpy_type(DType(dtype)), number)


@given(st.floats() | st.floats(-1e3, 1e3) | st.integers(-(2**31), 2**31), st.sampled_from(DType))
@settings(max_examples=200, derandomize=True, deadline=None, database=None)
def test_conversion_at_build_agrees_with_the_reference(number, dtype):
    with np.errstate(all="ignore"):
        at_run = cast(np.array(number), numpy_type(dtype)).item()
    assert_array_equal(converted(number, dtype), at_run)


@pytest.mark.parametrize("operator", ["+", "-", "*", "/", "%", "<<", ">>", "&", "|", "^", "<", ">=", "=="])
@pytest.mark.parametrize("dtype", ["i32", "u64"])
def test_folding_agrees_with_the_reference(operator, dtype):
    numbers = [0, 1, -1, -7, 31, 64, 2**31, 2**63]
    pairs = [(a, b) for a in numbers for b in numbers]
    folded = "\n".join(f"y[{at}] = {dtype}({a}) {operator} {dtype}({b})" for at, (a, b) in enumerate(pairs))
    source = (
        f"pub fn f(a: {dtype}[N], b: {dtype}[N]): (y: {dtype}[N], z: {dtype}[N]) {{ {folded}; z = a {operator} b }}"
    )
    a, b = np.array([[converted(n, DType(dtype)) for n in pair] for pair in pairs], numpy_type(DType(dtype))).T
    results = interpret(source, {"a": a, "b": b})
    assert_array_equal(results["y"], results["z"])


def sigmoid(x):
    return 1 / (1 + math.exp(-x))


MEANINGS = {
    **{name: getattr(math, name) for name in BUILTINS if hasattr(math, name)},
    "abs": abs,
    "min": min,
    "max": max,
    "fmin": min,
    "fmax": max,
    "round": round,
    "rint": round,
    "rsqrt": lambda x: x**-0.5,
    "exp10": lambda x: 10**x,
    "sigmoid": sigmoid,
    "relu": lambda x: max(x, 0),
    "silu": lambda x: x * sigmoid(x),
    "gelu": lambda x: x * (1 + math.erf(x / math.sqrt(2))) / 2,
    "gelu_tanh": lambda x: x * (1 + math.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2,
    "fma": lambda x, y, z: x * y + z,
    "clamp": lambda x, low, high: min(max(x, low), high),
    "fdim": lambda x, y: max(x - y, 0),
}


@pytest.mark.parametrize("name", MEANINGS)
def test_built_in_on_data_and_on_literals(name):
    sign = 1 if name in ("sqrt", "rsqrt", "log", "log2", "log10", "pow") else -1
    numbers = [sign * 0.7, 0.3, 2.5][: BUILTINS[name].arity]
    on_data = ", ".join(f"x[{at}]" for at in range(len(numbers)))
    source = f"pub fn f(x: f64[N]): f64[2] {{ y[0] = {name}({on_data}); y[1] = {name}({str(numbers)[1:-1]}) }}"
    assert_allclose(interpret(source, {"x": np.array(numbers)})["out"], MEANINGS[name](*numbers), rtol=1e-13)
