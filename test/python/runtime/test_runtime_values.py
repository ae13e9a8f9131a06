import ml_dtypes
import numpy as np
import pytest

from texpr_mlir.base.dtypes import DType
from texpr_mlir.base.errors import LaunchError
from texpr_mlir.files.manifest import Parameter, Passing, Signature
from texpr_mlir.runtime.trial import compare
from texpr_mlir.runtime.values import convert, portable


def tensor(dtype: str, rank: int = 1) -> Parameter:
    return Parameter("x", Passing.IN, DType(dtype), ("N",) * rank)


@pytest.mark.parametrize("dtype", [dtype for dtype in DType if dtype.bits >= 8 and dtype != "f8e8m0"])
@pytest.mark.parametrize("given", [">i2", "<u8", "u1"])
def test_any_order_of_memory_and_bytes(dtype, given):
    array = convert(tensor(dtype, 2), np.asfortranarray([[1, 2, 3], [4, 6, 8]], given)[:, ::-1])
    assert array.dtype.name == dtype.numpy_name and array.flags.c_contiguous and array.dtype.isnative
    assert portable(array).tolist() == [[3, 2, 1], [8, 6, 4]]


@pytest.mark.parametrize(
    ("dtype", "given", "expected"),
    [
        ("f8e4m3", [1e9, -np.inf, np.nan], [448, -448, np.nan]),
        ("f8e5m2", [np.inf], [57344]),
        ("f16", [1e9], [np.inf]),
        ("bf16", np.array([1 + 2**-8, 1 + 3 * 2**-8], ">f4"), [1, 1 + 2**-6]),
        ("f64", np.array([1.5], ml_dtypes.bfloat16), [1.5]),
        ("f32", [2**70], [2.0**70]),
        ("bool", [0, 1], [False, True]),
        ("u64", [2**64 - 1], np.array([2**64 - 1], np.uint64)),
    ],
)
def test_values_convert_as_the_language_says(dtype, given, expected):
    np.testing.assert_array_equal(portable(convert(tensor(dtype), given)), expected)


def test_a_scalar_keeps_rank_0():
    assert convert(Parameter("x", Passing.SCALAR, DType.F8E4M3), 3).shape == ()


@pytest.mark.parametrize(
    ("dtype", "given", "message"),
    [
        ("i32", [1.0], "`x` must hold integers, not values of type float64"),
        ("i32", np.ones(1, ml_dtypes.bfloat16), "must hold integers"),
        ("i8", [0, 128], "`x` holds 128, which does not fit in i8"),
        ("u64", [-1], "holds -1"),
        ("i64", [2**70], "does not fit in i64"),
        ("f64", [10**400], "does not fit in f64"),
        ("bool", [2], "does not fit in bool"),
        ("f32", [1j], "must hold real numbers"),
        ("f32", ["1"], "must hold real numbers"),
        ("f32", [[1.0]], r"must have rank 1, but has shape \[1, 1\]"),
        ("f32", [[1.0], []], "is not an array"),
    ],
)
def test_what_cannot_be_converted_is_refused(dtype, given, message):
    with pytest.raises(LaunchError, match=message):
        convert(tensor(dtype), given)


@pytest.mark.parametrize(
    ("dtype", "got", "expected", "is_rounding"),
    [
        ("f32", [1.0, 100.001], [1.0, 100.0], True),
        ("f32", [2.0, 100.0], [1.0, 100.0], False),
        ("bf16", [1.0, 100.5], [1.0, 100.0], True),
        ("f32", [np.nan, np.inf], [np.nan, np.inf], True),
        ("f32", [np.nan, 1.0], [1.0, 1.0], False),
        ("f32", [], [], True),
        ("i32", [1, 2], [1, 3], False),
    ],
)
def test_rounding_is_told_from_error(dtype, got, expected, is_rounding):
    signature = Signature("f", ("N",), (tensor(dtype),), ())
    assert compare(signature, np.array(got), np.array(expected)).is_rounding == is_rounding
