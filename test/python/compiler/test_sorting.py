"""`sort`, `argsort` and `topk`, against NumPy's stable sort."""

import numpy as np
import pytest

import texpr_mlir as t
from texpr_mlir.sim import Simulator

TOP = "pub fn f(x: [R, C], K: size): (top: [R, K], at: i32[R, K]) { let (a, b) = topk(x, K); top = a; at = b }"


def limits(info):
    return [info.min, info.max]


def awkward(shape, dtype=np.float32):
    """With ties, and the extremes of the type."""
    data = np.random.default_rng(0)
    is_float = np.issubdtype(dtype, np.floating)
    odd = [np.nan, -np.nan, np.inf, -np.inf, -0.0, 1 + 2**-40] if is_float else limits(np.iinfo(dtype))
    usual = data.integers(-40, 40, shape).astype(dtype)
    return np.where(data.random(shape) < 0.1, data.choice(np.array(odd, dtype), shape), usual)


@pytest.fixture(scope="module")
def top():
    return t.compile(TOP, arch="sm_80")


@pytest.mark.parametrize(
    ("rows", "length", "count", "launches"),
    [(37, 8, 2, 2), (2, 0, 0, 0), (2, 65, 65, 2), (1, 4200, 600, 4), (1, 9000, 50, 2)],
    ids=["counting", "empty", "one tile", "merging", "selecting"],
)
def test_the_largest_come_first_and_equal_ones_in_order(top, rows, length, count, launches):
    x = awkward((rows, length))
    with Simulator("sm_80") as simulator:
        (values, places), stats = top(x, count, on=simulator), simulator.stats
    np.testing.assert_array_equal(places, np.lexsort((-x, ~np.isnan(x)))[:, :count])
    assert values.tobytes() == np.take_along_axis(x, places, 1).tobytes() and stats["launches"] <= launches
    np.testing.assert_array_equal(places, t.topk(x, count)[1])


def test_a_long_row_is_sorted_by_radix(top):
    x = awkward((1, 66000))
    x[0, ::2] = np.random.default_rng(1).standard_normal(33000)
    with Simulator("sm_80") as simulator:
        places, stats = top(x, 65000, on=simulator)[1], simulator.stats
    np.testing.assert_array_equal(places, np.lexsort((-x, ~np.isnan(x)))[:, :65000])
    assert stats["bytes_read"] < 100 * x.size  # Merging would read far more.


def test_a_rising_row_is_selected_from_in_several_rounds(top):
    assert top(np.arange(12000.0)[None], 3, on="ref")[1].tolist() == [[11999, 11998, 11997]]


def test_a_row_has_no_more_than_its_elements(top):
    with pytest.raises(t.LaunchError, match="K <= length"):
        top(np.zeros((1, 3)), 4, on="sim")


@pytest.mark.parametrize(
    ("name", "dtype", "shape"),
    [("f64", "f8", (2, 70)), ("i64", "i8", (9,)), ("u64", "u8", (9,)), ("i8", "i1", (2, 3, 7)), ("u32", "u4", (70,))],
)
def test_any_type_and_rank_is_sorted(name, dtype, shape):
    x, type_ = awkward(shape, np.dtype(dtype)), f"{name}{list(shape)}"
    source = f"pub fn f(x: {type_}): (y: {type_}, at: i32{list(shape)}) {{ y = sort(x); at = argsort(x) }}"
    rising, places = t.compile(source, arch="sm_80")(x, on="sim")
    np.testing.assert_array_equal(places, np.argsort(x, kind="stable"))
    np.testing.assert_array_equal(rising, np.sort(x))


def test_each_iteration_of_a_loop_can_sort():
    source = "pub fn f(x: [3, 70]): (y: [3, 70]) { par 3 |r| { y[r, :] = sort(x[r, :]) } }"
    np.testing.assert_array_equal(t.compile(source, arch="sm_80")(x := awkward((3, 70)), on="sim"), np.sort(x))


def test_a_script_sorts_as_python_does():
    @t.script
    def ranks(x: t.f32[3, 9]):
        values, places = t.topk(x, 2)
        return t.sort(x), t.argsort(x), values, places

    x = awkward((3, 9))
    for got, expected in zip(t.compile(ranks, arch="sm_80")(x, on="ref"), ranks(x), strict=True):
        np.testing.assert_array_equal(got, expected)


def test_a_tensor_may_have_their_names():
    source = "pub fn f(sort: [N], C: f32): [N] { topk(i) = sort(i) + C; argsort(i) = topk(i) }"
    assert t.compile(source, arch="sm_80")(np.ones(2), 1, on="ref").tolist() == [2, 2]
