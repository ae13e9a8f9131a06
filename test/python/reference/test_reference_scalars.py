"""The reference's arithmetic at the edges of each type."""

import math

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from texpr_mlir.base.dtypes import DType
from texpr_mlir.dialect.ops import Kind
from texpr_mlir.reference.scalars import FUNCTIONS, bitcast, cast, numpy_type

INF, NAN, LEAST = math.inf, math.nan, -(2**31)


@pytest.fixture(autouse=True)
def silent():
    with np.errstate(all="ignore"):
        yield


def array(numbers, dtype):
    return np.array(numbers, numpy_type(DType(dtype)))


@pytest.mark.parametrize(
    ("kind", "dtype", "operands", "expected"),
    [
        (Kind.ADD, "i32", [[2**31 - 1], [1]], [LEAST]),
        (Kind.DIV, "i32", [[-7, 7, 7, LEAST], [2, -2, 0, -1]], [-4, -4, 0, LEAST]),
        (Kind.REM, "i32", [[-7, 7, 7, LEAST], [2, -2, 0, -1]], [1, -1, 0, 0]),
        (Kind.CDIV, "i32", [[-7, 7, 7, LEAST, 7], [2, 2, 0, 2, -2]], [-3, 4, 0, LEAST // 2, -3]),
        (Kind.CDIV, "u64", [[2**64 - 1], [2]], [2**63]),
        (Kind.SHL, "i32", [[1, 1, 1], [31, 32, -1]], [LEAST, 0, 0]),
        (Kind.SHR, "i32", [[-8, -8, -8, 8], [1, 32, -1, 99]], [-4, -1, -1, 0]),
        (Kind.SHR, "u32", [[2**31, 2**31], [31, 32]], [1, 0]),
        (Kind.CLZ, "i64", [[0, 1, -1, 2**32]], [64, 63, 0, 31]),
        (Kind.POPCOUNT, "i32", [[-1, LEAST, 5]], [32, 1, 2]),
        (Kind.ABS, "i32", [[LEAST]], [LEAST]),
        (Kind.NEG, "u32", [[1]], [2**32 - 1]),
        (Kind.NOT, "bool", [[True, False]], [False, True]),
        (Kind.MAX, "f32", [[NAN, 1], [1, NAN]], [NAN, NAN]),
        (Kind.REM, "f32", [[-1, 1, 1], [3, -3, 0]], [2, -2, NAN]),
        (Kind.ROUND, "f32", [[0.5, 1.5, -2.5]], [0, 2, -2]),
        (Kind.RSQRT, "f32", [[0, -1, INF]], [INF, NAN, 0]),
        (Kind.SIGMOID, "f32", [[-INF, INF, NAN]], [0, 1, NAN]),
        (Kind.ERF, "f32", [[-INF, NAN]], [-1, NAN]),
        (Kind.FMA, "f32", [[4097], [4097], [-(4097**2 - 1)]], [1]),
    ],
)
def test_function(kind, dtype, operands, expected):
    operands, expected = [array(operand, dtype) for operand in operands], array(expected, dtype)
    assert_array_equal(FUNCTIONS[kind](*operands), expected, strict=True)
    assert_array_equal(FUNCTIONS[kind](*(operand[0] for operand in operands)), expected[0], strict=True)


@pytest.mark.parametrize(
    ("source", "numbers", "target", "expected"),
    [
        ("f32", [NAN, INF, -INF, -2.9, 300], "i8", [0, 127, -128, -2, 127]),
        ("f32", [-0.5, -3, 2**64, 2**63], "u64", [0, 0, 2**64 - 1, 2**63]),
        ("bf16", [2**31, -(2**40)], "i32", [2**31 - 1, LEAST]),
        ("i32", [300, -1], "u8", [44, 255]),
        ("f16", [NAN, -0.0, 0.1], "bool", [True, False, True]),
        ("f32", [INF, -1e9, NAN, 17, 19], "f8e4m3", [448, -448, NAN, 16, 20]),
        ("f16", [INF, 65504], "f8e5m2", [57344, 57344]),
        ("f32", [65520], "f16", [INF]),
        ("f64", [1 + 2**-8 + 2**-40, 1 + 2**-8], "bf16", [1 + 2**-7, 1]),
        ("i32", [2**30 + 2**22 + 1], "bf16", [2**30 + 2**23]),
        ("bool", [True], "f8e4m3", [1]),
    ],
)
def test_conversion(source, numbers, target, expected):
    got = cast(array(numbers, source), numpy_type(DType(target)))
    assert got.dtype == numpy_type(DType(target))
    assert_array_equal(np.array(got.tolist()), np.array(array(expected, target).tolist()))


def test_bitcast_of_a_strided_array():
    assert_array_equal(bitcast(array([1, 9, -2], "bf16")[::2], np.dtype(np.uint16)), [0x3F80, 0xC000])
