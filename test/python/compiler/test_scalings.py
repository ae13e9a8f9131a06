"""A scaling of a product's terms moves to its sums where the language allows, and nowhere else."""

import numpy as np
import pytest

import texpr_mlir as texpr
from round_trip import compilation_of

_SOURCE = "pub fn f(a: {0}[M, K], b: {0}[N, K], s: {1}[S], w: {1}[K]): {1}[M, N] {{ c(m, n) +=! {2} }}"


@pytest.mark.parametrize(
    ("factors", "total", "term", "note"),
    [
        ("f16", "f32", "a(m, k) * b(n, k) * 0.5", "has the plan `wgmma"),
        ("i8", "i32", "3 * a(m, k) * (b(n, k) * s(n))", "has the plan `wgmma"),
        ("i8", "i32", "a(m, k) * b(n, k) / s(n)", "has the plan `scalar"),  # Each term is rounded down.
        ("bf16", "f32", "w(k) * a(m, k) * b(n, k)", "has the plan `scalar"),
        ("bf16", "f32", "s(m) / a(m, k) * b(n, k)", "has the plan `scalar"),
        ("f8e4m3", "f32", "s(0) * a(m, k) * b(n, k)", "has the plan `wgmma"),
    ],
)
def test_only_a_common_scaling_moves(factors, total, term, note):
    compilation = compilation_of(_SOURCE.format(factors, total, term), defines=dict.fromkeys("MNKS", 64))
    [lowered] = compilation.lower("f", ["sm_90a"])
    assert note in " ".join(lowered.notes)


def test_an_empty_sum_is_zero_and_reads_no_scaling():
    source = _SOURCE.format("bf16", "f32", "a(m, k) * b(n, k) * s(m + 1) * s(n / 2) / s(0)")
    program = texpr.compile(source, defines={"M": 8, "N": 8}, arch="sm_80")
    for k, scales, expected in [(0, [], 0), (0, [np.inf] * 9, 0), (16, [2] * 9, 32)]:
        result = program(np.ones((8, k)), np.ones((8, k)), np.float32(scales), np.ones(k), on="sim")
        np.testing.assert_array_equal(result, np.full((8, 8), expected))


@pytest.mark.parametrize(
    ("left", "right", "total", "term", "value", "expected"),
    [
        ("i8", "i8", "i32", "u16(a(m, k))", -1, 65535),
        ("f8e4m3", "f8e4m3", "f32", "f16(u8(f4e2m1(a(m, k))))", -1.5, 0),
    ],
)
def test_a_factor_changes_its_type_only_where_that_keeps_its_values(left, right, total, term, value, expected):
    source = f"pub fn f(a: {left}[8, 32], b: {right}[8, 32]): {total}[8, 8] {{ c(m, n) +=! {term} * b(n, k) }}"
    result = texpr.compile(source, arch="sm_80")(np.full((8, 32), value), np.ones((8, 32), int), on="sim")
    np.testing.assert_array_equal(result, np.full((8, 8), 32 * expected))
