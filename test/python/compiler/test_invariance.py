"""`@invariant`: a row has the same bits alone and anywhere in any batch."""

import numpy as np
import pytest

import texpr_mlir as t
from round_trip import assert_round_trip, compilation_of
from texpr_mlir.sim import Simulator

NORM = """pub fn f(x: [M, N]): [M, N] { s(m) +=! x(m, n) * x(m, n); y(m, n) = x(m, n) * rsqrt(s(m) / N) }"""
PRODUCT = "pub fn f(x: bf16[M, K], w: bf16[24, K]): [M, 24] { require K % 64 == 0; y(m, n) +=! x(m, k) * w(n, k) }"
COLUMNS = "pub fn f(x: [M, N] {layout = column_major}): [M] { y(m) +=! x(m, n) }"
DECODING = """import "texpr/nn.texpr"
pub fn f(q: bf16[M, 4, 16], k: bf16[M, 2048, 16], length: i32[M]): (y: [M, 4, 16]) {
    par M |b| {
        let n = min(max(length[b], 0), 2048)
        y[b, :, :] = attention(q[b, :, :], k[b, 0:n, :], k[b, 0:n, :])
    }
}"""


def normal(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def differing(source, batch, shared=(), turn=lambda x: x):
    """How many bits of the last row change when it is alone."""
    program = t.compile(source, arch="sm_90a")
    with Simulator("sm_90a") as simulator:
        whole, alone = (program(*(turn(x[rows]) for x in batch), *shared, on=simulator) for rows in np.s_[:, -1:])
    assert np.isfinite(whole).all() and whole[-1].any()
    return np.count_nonzero(whole[-1] != alone[0])


def test_a_norm_of_rows_at_any_alignment():
    assert differing("@invariant(M) " + NORM, [normal(4, 1001)]) == 0


def test_sums_along_columns():
    batch = [normal(200, 300)]
    assert differing("@invariant(M) " + COLUMNS, batch, turn=np.transpose) == 0


def test_attention_with_ragged_keys():
    batch = [normal(3, 4, 16), normal(3, 2048, 16), np.array([2048, 5, 300])]
    assert differing(DECODING.replace("pub fn", "@invariant(M) pub fn"), batch) == 0


def test_a_schedule_keeps_the_mark():
    assert "@invariant pub fn" in assert_round_trip(compilation_of("@invariant(M) " + NORM), ["sm_80"]).replace(
        "\n", " "
    )


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("s(n) +=! x(m, n); y(m, n) = x(m, n) / s(n)", "combines several rows"),
        ("y(m, n) = x(m, n) / M", "number of rows"),
        ("y(m, n) = x(m, n) * uniform(1, m * N + n)", "place of a row"),
        ("y(m, n) = x(m, n) + pad(x(m - 1, n), 0)", "another row"),
        ("y(m, n) = x(m, n) + table(m % 8, n)", "reads `table` by the place"),
        ("s(m, j) +=! x(m, n) * x(j, n); y(m, n) +=! s(m, j) * x(j, n)", "row"),
        ("let last [N]; seq M |m| { y[m, :] = last; last = x[m, :] }", "several rows"),
        ("y(m, at(m, n)) +=! x(m, n)", "adds in any order"),
    ],
)
def test_rows_that_depend_on_the_batch_are_refused(body, message):
    source = f"@invariant(M) pub fn f(x: [M, N], table: [8, N], at: i32[M, N]): (y: [M, N]) {{ {body} }}"
    with pytest.raises(t.CompileError, match=message):
        t.compile(source, defines={"M": 8} if "another" in message else None)


@pytest.mark.parametrize(
    "body",
    [
        "y(m, n) = table(at(m, 0), n) * x(m, n); total() +=! y(m, n)",
        "par M/T |i| { let own [T, N] = x[i * T : (i + 1) * T, :]; y[i * T : (i + 1) * T, :] = own * 2 }",
        "par M |m| { let top = -inf; seq N |n| { top max= x[m, n] }; y[m, :] = x[m, :] - top }",
        "y = cumsum(x)",
    ],
)
def test_rows_that_keep_apart_are_taken(body):
    source = f"@invariant(M) pub fn f(x: [M, N], table: [8, N], at: i32[M, N]): (y: [M, N], total: []) {{ {body} }}"
    assert compilation_of(source).names == ["f"]


def test_the_mark_needs_a_size():
    with pytest.raises(t.CompileError, match="takes sizes of `f`"):
        t.compile("@invariant(x) " + NORM)
