"""A `mut` array in the host's memory loses nothing on its way back."""

import numpy as np
import pytest

import texpr_mlir as texpr


@pytest.fixture(scope="module")
def add():
    source = "pub fn add(mut a: i32[N], mut b: f32[N], n: i32) { a[0] += n; b[0] += n }"
    program = texpr.compile(source, arch="sm_80")
    return lambda *arguments: program(*arguments, on="ref")


def test_a_value_that_the_array_cannot_hold_changes_nothing(add):
    a, b = np.full(2, 100, np.uint8), np.zeros(2, np.float16)
    with pytest.raises(texpr.LaunchError, match="`a` now holds 300, which its array of uint8 cannot"):
        add(a, b, 200)
    with pytest.raises(texpr.LaunchError, match=r"`b` now holds 70000\.0, which its array of float16 cannot"):
        add(wide := np.zeros(2, np.int64), b, 70_000)
    assert (a.tolist(), b.tolist(), wide.tolist()) == ([100, 100], [0, 0], [0, 0])
    add(a, b, 155)
    assert (a.tolist(), b.tolist()) == ([255, 100], [155, 0])


def test_untouched_elements_keep_their_digits(add):
    add(np.zeros(3, np.int32), b := np.array([1, 0.1, 1e300]), 1)
    assert b.tolist() == [2, 0.1, 1e300]


def test_arguments_that_overlap_are_refused():
    program, x = texpr.compile("pub fn f(mut a: [N], mut b: [N]) { a += 1; b += 2 }", arch="sm_80"), np.zeros(4)
    for a, b in ((x, x), (x[:3], x[1:])):
        with pytest.raises(texpr.LaunchError, match="`a` is updated in place, but overlaps `b`"):
            program(a, b, on="ref")
    program(x[::2], x[1::2], on="ref")
    assert x.tolist() == [1, 2, 1, 2]
