"""`mma.sync`, `ldmatrix`, `cp.async` and the rings that threads fill, in kernels that are written by hand."""

import re

import numpy as np
import pytest

import texpr_mlir as texpr
from contraction_programs import MATRICES
from product_programs import MATMUL, whole
from round_trip import assert_round_trip, compilation_of
from texpr_mlir.pipelines.results import Probes
from texpr_mlir.sim import Simulator
from unit_programs import MIN_PLUS


def run(source, arch, **inputs):
    """The results, and the instructions that were executed."""
    with Simulator(arch) as simulator:
        outputs = texpr.compile(source, arch=arch).run(inputs, on=simulator)
        return outputs, " ".join(simulator.stats["instructions"])


def draw(*shape):
    return whole(np.random.default_rng(sum(shape)), *shape)


_CHAIN = """pub fn f(q: f16[64, 32], k: f16[48, 32], v: f16[48, 16]): (y: f32[64, 16]) {
    @grid @threads(128) par 1 {
        let s: f32[64, 48] = 0
        s(i, j) += q(i, d) * k(j, d)
        let p: f16[64, 48] {reg} = f16(s)
        let o: f32[64, 16] = 0
        o(i, d) += p(i, j) * v(j, d)
        y = o
    }
}"""


def test_sums_become_the_next_left_operand_in_place():
    q, k, v = draw(64, 32), draw(48, 32), draw(48, 16)
    outputs, executed = run(_CHAIN, "sm_80", q=q, k=k, v=v)
    np.testing.assert_array_equal(outputs["y"], q @ k.T @ v)
    [kernel] = compilation_of(_CHAIN).lower("f", ["sm_80"], probes=Probes(schedule=True))[0].kernels
    assert "mma.sync" in executed
    assert [buffer.name for buffer in kernel.buffers if buffer.level == "reg"] == ["s", "p", "o"]
    assert not [buffer.name for buffer in kernel.buffers if buffer.name.endswith("_copy")]


_ALONE = """pub fn f(x: f16[R, 64], ids: i32[32]): (y: f16[64, 32]) {
    @grid @threads(64) par 1 {
        let rows: f16[32, 64] {shared} = undef
        @via(cp_async) rows(i, j) = pad(x(ids(i), j), 0)
        let own: f16[64, 32] {reg} = undef
        @via(ldmatrix) own(j, i) = rows(i, j)
        y = own
    }
}"""


def test_a_gather_by_cp_async_and_a_transpose_by_ldmatrix():
    x, ids = draw(9, 64), np.arange(32, dtype=np.int32) % 12 - 1
    outputs, executed = run(_ALONE, "sm_80", x=x, ids=ids)
    np.testing.assert_array_equal(outputs["y"], np.pad(x, [(1, 2), (0, 0)])[ids + 1].T)
    assert "cp.async.cg" in executed
    assert "ldmatrix.sync.aligned.m8n8.x4.trans" in executed


@pytest.mark.parametrize(
    ("source", "old", "new", "reason"),
    [
        (_ALONE, "j), 0)", "j), 1)", "it does not move elements of global memory, or zeros"),
        (_ALONE, "ids(i), j)", "ids(i), j + 1)", "nothing says that `x` and `rows` have the same aligned runs"),
        (_ALONE, "f16", "f32", "it loads elements of 2 bytes, not f32"),
        (_CHAIN.replace("s(i, j) +=", "@via(mma) s(i, j) +="), "f16", "f32", "the function is not marked `@tf32`"),
        (_CHAIN.replace("s(i, j) +=", "@via(mma) s(i, j) +="), "f16", "f8e4m3", "f8e4m3 by f8e4m3 on sm_80"),
        (_CHAIN.replace("s(i, j) +=", "@via(mma) s(i, j) +="), "32]", "24]", "multiples of 16, 8 and 16"),
    ],
)
def test_an_instruction_that_cannot_serve_says_why(source, old, new, reason):
    with pytest.raises(texpr.CompileError, match=re.escape(reason)):
        compilation_of(source.replace(old, new)).lower("f", ["sm_80"])


_FILLED = """@schedule(sm_90a)
pub fn f(x: f16[R, 320], ids: i32[64], w: f16[320, 64]): (y: f32[64, 64]) {
    require aligned(16, x) && aligned(16, w)
    @grid @threads(256) par 1 {
        let left: f16[64, 64] {shared, ring = 3} = undef
        let right: f16[64, 64] {shared, ring = 3} = undef
        @warpgroup par 2 |role| {
            if role == 0 {
                let sums: f32[64, 64] {reg} = 0
                seq 5 |k| {
                    consume left, right { @via(wgmma) sums(i, j) += left(i, d) * right(d, j) }
                }
                y = sums
            } else {
                seq 5 |k| {
                    produce left, right {
                        @via(LEFT) left(i, d) = pad(x(ids(i), k * 64 + d), 0)
                        @via(RIGHT) right = w[k * 64 +: 64, :]
                    }
                }
            }
        }
    }
}"""


@pytest.mark.parametrize(("left", "right"), [("cp_async", "cp_async"), ("cp_async", "tma"), ("threads", "cp_async")])
def test_one_warpgroup_fills_a_ring_for_another(left, right):
    x, ids, w = draw(9, 320), np.arange(64, dtype=np.int32) % 9, draw(320, 64)
    outputs, _ = run(_FILLED.replace("LEFT", left).replace("RIGHT", right), "sm_90a", x=x, ids=ids, w=w)
    np.testing.assert_array_equal(outputs["y"], x[ids] @ w)


def test_a_ring_between_warpgroups_needs_a_gpu_that_waits_for_phases():
    source = _FILLED.replace("sm_90a", "sm_80").replace("wgmma", "mma")
    with pytest.raises(texpr.CompileError, match="passes between warpgroups, which sm_80 cannot do"):
        compilation_of(re.sub("LEFT|RIGHT", "cp_async", source)).lower("f", None)


def test_each_gpu_gets_its_own_cubin():
    archs, [(inputs, expected), _] = ["sm_86", "sm_89", "sm_100", "sm_120"], MATRICES.runs()
    program = texpr.compile(MATRICES.source, defines={"M": 200, "N": 264, "K": 600}, arch=",".join(archs))
    for arch in archs:  # The simulator refuses a cubin for another GPU, and more shared memory than this one has.
        with Simulator(arch) as simulator:
            MATRICES.check(program.run(inputs, on=simulator), expected)
            assert "mma.sync" in " ".join(simulator.stats["instructions"])


@pytest.mark.parametrize(
    ("source", "fn", "defines"),
    [
        (MATRICES.source, None, dict.fromkeys("MNK", 512)),
        (MIN_PLUS.source, None, {"M": 512, "N": 512, "K": 100}),
        (MATMUL, "matmul2", {}),
    ],
    ids=["mma", "min-plus", "hand-tiles"],
)
def test_the_schedules_eject(source, fn, defines):
    assert "produce" in assert_round_trip(compilation_of(source, fn, defines), ["sm_80"], bound=True)
