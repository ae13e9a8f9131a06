"""Parameters whose strides are sizes of their own, called on slices as they lie."""

import numpy as np
import pytest
from ml_dtypes import bfloat16

import texpr_mlir as texpr
from round_trip import assert_round_trip, compilation_of
from texpr_mlir.sim import Simulator

PRODUCT = """pub fn f(a: bf16[3, 70, 64] {layout = strided(sb, sm, 1)}, b: bf16[40, 64]): f32[3, 70, 40] {
    c(h, i, j) +=! a(h, i, k) * b(j, k)
}"""
UPDATE = "pub fn f(x: [R, C] {layout = strided(xr, xc)}, mut y: [R, C] {layout = strided(yr, 1)}) { y += 2 * x }"


def whole(*shape, dtype=np.float32):
    return np.random.default_rng(0).integers(-3, 4, shape).astype(dtype)


def counted(program, *arguments):
    with Simulator("sm_90a") as simulator:
        return program(*arguments, on=simulator), simulator.stats


def test_aligned_strides_go_into_the_tensor_map_in_any_order():
    program, b = texpr.compile(PRODUCT, arch="sm_90a"), whole(40, 64, dtype=bfloat16)
    heads, rows = whole(70, 5, 72, dtype=bfloat16), whole(3, 70, 65, dtype=bfloat16)
    shared = np.broadcast_to(heads[:, 0, :64], (3, 70, 64))
    for a, by_engine in ((heads[:, 1:4, 8:].swapaxes(0, 1), True), (shared, True), (rows[:, :, 1:], False)):
        got, stats = counted(program, a, b)
        np.testing.assert_array_equal(got, a.astype(float) @ b.astype(float).T)
        assert stats["launches"] == 1 and any("bulk.tensor" in name for name in stats["instructions"]) == by_engine
    assert_round_trip(compilation_of(PRODUCT), ["sm_90a"])


def test_slices_are_updated_where_they_lie():
    program = texpr.compile(UPDATE, arch="sm_90a")
    for x, vectors in ((whole(6, 12)[::2, 4:], True), (whole(8, 3).T, False), (whole(3, 16)[::-1, ::-2], True)):
        before, y = whole(3, 20), whole(3, 20)
        _, stats = counted(program, x, y[:, 4:12])
        before[:, 4:12] += 2 * x
        np.testing.assert_array_equal(y, before)
        assert any(name.startswith("st.global.v4") for name in stats["instructions"]) == vectors
    program(x := whole(3, 8), y := np.ones((3, 8), np.float32, "F"), on="sim")  # It is laid out anew, by rows.
    np.testing.assert_array_equal(y, 1 + 2 * x)
    with pytest.raises(texpr.LaunchError, match="elements of `x` that differ lie in one place"):
        program(whole(3, 8), whole(3, 8), xr=0, on="sim")
    with pytest.raises(texpr.LaunchError, match="`y` is updated in place, and its strides may make elements overlap"):
        program(whole(3, 8), np.zeros((3, 8), np.float32), yr=7, on="sim")


def test_an_operator_takes_a_slice_of_pytorchs_and_gives_its_gradient():
    torch = pytest.importorskip("torch")
    source = """@differentiable(x)
    pub fn squares(x: [2, 3] {layout = strided(ld, 1)}, ld: size): [2] { y(i) +=! x(i, j) * x(i, j) }"""
    squares = texpr.compile(source, arch="sm_90a").as_torch_op()
    x = torch.arange(10.0).view(2, 5).requires_grad_()
    (y := squares(x[:, 1:4])).sum().backward()
    assert y.tolist() == [14, 149] and x.grad.tolist() == [[0, 2, 4, 6, 0], [0, 12, 14, 16, 0]]


def test_a_literal_stride_may_be_0():
    source = "pub fn f(c: [4, 8] {layout = strided(1, 0)}): [4, 8] { y(i, j) = c(i, j) + j }"
    c = np.broadcast_to(whole(4, 1), (4, 8))
    np.testing.assert_array_equal(texpr.compile(source, arch="sm_80")(c, on="sim"), c + np.arange(8))
