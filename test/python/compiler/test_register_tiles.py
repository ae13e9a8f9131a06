"""Reductions, broadcasts and conversions of tiles that a team holds in its registers."""

import numpy as np
import pytest

import texpr_mlir as texpr
from round_trip import compilation_of
from texpr_mlir.pipelines.results import Probes

SOURCE = """
pub fn f(x: i32[R, 32, 128]): (y: i32[R, 32, 128], columns: i32[R, 128], total: i32[R], mixed: i32[R, 32, 128]) {
    SCOPE par R |r| {
        let v: i32[32, 128] {reg} = x[r, :, :]
        let top: i32[32] {reg} = -100
        top(i) max= v(i, j)
        y(r, i, j) = v(i, j) - top(i)
        columns(r, j) += v(i, j)
        let sum: i32[] {reg}
        sum() += v(i, j)
        total[r] = sum
        MIXED
    }
}
"""
TURNED = "let w: i32[128, 32] {reg}; w(j, i) = v(i, j); mixed(r, i, j) = w(j, i) + v(31 - i, j)"


@pytest.mark.parametrize(
    ("scope", "mixed"), [("@grid @threads(256)", TURNED), ("@grid @threads(96)", ""), ("@cluster(2) @threads(64)", "")]
)
def test_a_tile_is_reduced_along_either_axis_and_both(scope, mixed):
    source = SOURCE.replace("SCOPE", scope).replace("MIXED", mixed)
    x = np.random.default_rng(0).integers(-50, 50, (2, 32, 128))
    outputs = texpr.compile(source, arch="sm_90a").run({"x": x}, on="sim")
    np.testing.assert_array_equal(outputs["y"], x - x.max(2, keepdims=True))
    np.testing.assert_array_equal(outputs["columns"], x.sum(1))
    np.testing.assert_array_equal(outputs["total"], x.sum((1, 2)))
    np.testing.assert_array_equal(outputs["mixed"], (x + x[:, ::-1]) * bool(mixed))


def test_layouts_that_differ_within_a_warp_are_converted_by_shuffles():
    source = """pub fn f(x: f64[8, 8]): (y: f64[8, 8]) {
        @grid @threads(32) par 1 |_| {
            let a: f64[8, 8] {reg, layout = "[8:4@lane] [4:1@lane, 2:1@reg]"} = x
            let b: f64[8, 8] {reg, layout = "[4:1@lane, 2:1@reg] [8:4@lane]"} = a
            y[:, :] = b
        }
    }"""
    [lowered] = compilation_of(source).lower("f", ["sm_80"], probes=Probes(schedule=True))
    assert "shuffle" in [statement.instruction for statement in lowered.kernels[0].statements]
    assert lowered.kernels[0].shared_bytes == 0
    x = np.random.default_rng(0).standard_normal((8, 8))
    np.testing.assert_array_equal(texpr.compile(source, arch="sm_80")(x, on="sim"), x)


def test_lanes_share_a_long_reduction_of_memory():
    source = "pub fn f(x: i64[R, 3, N]): (y: i64[R, 3]) { @grid @threads(128) par R |r| { y(r, i) += x(r, i, j) } }"
    [lowered] = compilation_of(source).lower("f", ["sm_80"], probes=Probes(schedule=True))
    assert "shuffle" in [statement.instruction for kernel in lowered.kernels for statement in kernel.statements]
    x = np.random.default_rng(0).integers(-(2**40), 2**40, (2, 3, 77))
    np.testing.assert_array_equal(texpr.compile(source, arch="sm_80")(x, on="sim"), x.sum(2))
