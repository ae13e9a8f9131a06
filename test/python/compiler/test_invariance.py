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
@invariant(B) pub fn f(q: bf16[B, 4, 16], k: bf16[T, 16], start: i32[B + 1]): (y: [B, 4, 16]) {
    par B |b| {
        y[b, :, :] = attention(q[b, :, :], k[start[b] : start[b + 1], :], k[start[b] : start[b + 1], :])
    }
}"""


def normal(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def differing(source, batch, *shared, turn=lambda x: x):
    """How many elements of the last rows change when each is alone."""
    program = t.compile(source, arch="sm_90a")
    with Simulator("sm_90a") as simulator:
        whole = program(turn(batch), *shared, on=simulator)
        alone = np.concatenate([program(turn(row[None]), *shared, on=simulator) for row in batch[-6:]])
    assert np.isfinite(alone).all() and alone.all()
    return np.count_nonzero(whole[-6:] != alone)


def test_a_norm_of_rows_at_any_alignment():
    assert differing("@invariant(M) " + NORM, normal(8, 1001)) == 0


def test_a_product_that_would_split_its_depth_for_few_rows():
    assert differing("@invariant(M) " + PRODUCT, normal(300, 2048), normal(24, 2048)) == 0


def test_sums_along_columns():
    assert differing("@invariant(M) " + COLUMNS, normal(200, 300), turn=np.transpose) == 0


def test_attention_for_a_packed_sequence_whatever_the_total_length():
    program, q, k = t.compile(DECODING, arch="sm_90a"), normal(3, 4, 16), normal(2400, 16)
    whole, alone = program(q, k, [0, 2000, 2005, 2400], on="sim"), program(q[2:], k[2005:], [0, 395], on="sim")
    assert alone.all() and whole[2].tobytes() == alone.tobytes()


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
        "y = sort(x)",
        "let t [M, N]; par M |m| { t[m : m + 1, :] = x[m : m + 1, :] * 2 }; y = t",
    ],
)
def test_rows_that_keep_apart_are_taken(body):
    source = f"@invariant(M) pub fn f(x: [M, N], table: [8, N], at: i32[M, N]): (y: [M, N], total: []) {{ {body} }}"
    assert compilation_of(source).names == ["f"]


def test_the_mark_needs_a_size():
    with pytest.raises(t.CompileError, match="takes sizes of `f`"):
        t.compile("@invariant(x) " + NORM)
