"""Every spelling of a product reaches the tensor cores, and its schedule is IR that a user can change."""

import re

import numpy as np
import pytest

import texpr_mlir as texpr
from contraction_programs import LARGE, planned
from product_programs import MATMUL, product_runs, product_source
from round_trip import compilation_of, instructions_of
from texpr_mlir.base.dtypes import DType
from texpr_mlir.pipelines.results import Probes
from texpr_mlir.runtime.program import Program
from texpr_mlir.sim import Simulator

SIZES = [(200, 264, 328)]
TUNED = ("wgmma.mma_async", "cp.async.bulk.tensor", "setmaxnreg", "stmatrix")


def run(program, dtype="bf16", order="nn", sizes=SIZES, misalign=False):
    """Check the answer, and give the instructions that it took."""
    with Simulator() as simulator:
        for inputs, expected in product_runs(sizes, dtype, order):
            got = program.run(inputs, on=simulator, misalign=misalign)["out"]
            np.testing.assert_array_equal(got.astype(np.float64), expected["out"])
        return " ".join(simulator.stats["instructions"])


def assert_tuned(program, *arguments):
    executed = run(program, *arguments)
    assert [name for name in TUNED if name not in executed] == []
    for kernel in program.bundle.manifest["kernels"]:
        assert (kernel["spill_store_bytes"], kernel["warnings"]) == (0, [])


@pytest.mark.parametrize(("order", "dtype"), [("nn", "f16"), ("nt", "bf16"), ("tn", "bf16"), ("tt", "f16")])
def test_each_transposition_is_tuned(order, dtype):
    with planned(LARGE):
        assert_tuned(texpr.compile(product_source(order), dtype=dtype, arch="sm_90a"), dtype, order)


def main_loop_of(ptx):
    """The opcodes from the wait for a slot to the wait for its products."""
    loop = re.search(r"(?s).*(mbarrier.try_wait.*?wgmma.wait_group.sync.aligned\s+1;)", ptx)[1]
    return [line.split()[0] for line in instructions_of(loop)]


@pytest.mark.parametrize("fn", ["matmul", "matmul3"])
def test_loops_and_tiles_give_the_comprehensions_main_loop(fn):
    with planned(LARGE):
        program = texpr.compile(MATMUL, fn, dtype="bf16", arch="sm_90a")
    assert_tuned(program)
    with planned(LARGE):
        [line] = compilation_of(product_source("nn"), dtype=DType.BF16).lower("f", ["sm_90a"])
    assert main_loop_of(program.bundle.files[f"{fn}.sm_90a.ptx"].decode()) == main_loop_of(line.ptx)


@pytest.mark.parametrize("order", ["mkn", "knm"])
def test_loops_in_any_order_are_tuned(order):
    loops = "".join(f"seq {index.upper()} |{index}| {{ " for index in order)
    source = f"pub fn f(a: bf16[M, K], b: bf16[K, N]): f32[M, N] {{ {loops} c[m, n] += a[m, k] * b[k, n] }} }} }} }}"
    with planned(LARGE):
        executed = run(texpr.compile(source, arch="sm_90a"), "f32")
    assert "wgmma.mma_async" in executed
    assert "cp.async.bulk.tensor" in executed


def test_what_the_copy_engine_cannot_take_falls_to_the_other_variant():
    program = texpr.compile(product_source("nn"), dtype="bf16", arch="sm_90a")
    assert "cp.async.bulk" not in run(program, sizes=[(40, 24, 12), (40, 20, 16)])
    assert "cp.async.bulk" not in run(program, sizes=[(40, 24, 16)], misalign=True)


def test_hand_tiles_keep_their_levels():
    [lowered] = compilation_of(MATMUL, "matmul2").lower("matmul2", ["sm_80"], probes=Probes(schedule=True))
    levels = {buffer.name: buffer.level for kernel in lowered.kernels for buffer in kernel.buffers}
    assert levels == {"at": "shared", "bt": "shared", "ct": "reg", "ra": "reg", "rb": "reg", "rc": "reg"}
    assert "cp.async.cg" in lowered.ptx
    assert ".local" not in lowered.ptx


@pytest.fixture(scope="module")
def original():
    return compilation_of(product_source("nn"), dtype=DType.BF16)


@pytest.fixture(scope="module")
def ejected(original):
    with planned(LARGE):
        return original.eject_mlir(["sm_90a"], bound=True)


def rebuilt(text):
    compilation = compilation_of(text, file="f.mlir")
    lowered = compilation.lower("f", None, schedule=False)
    return Program(compilation.bundle(lowered)), lowered[0]


def test_an_ejected_schedule_builds_to_the_same_ptx(original, ejected):
    with planned(LARGE):
        [lowered] = original.lower("f", ["sm_90a"])
    assert instructions_of(rebuilt(ejected)[1].ptx) == instructions_of(lowered.ptx)


@pytest.mark.parametrize("slots", [1, 3])
def test_the_ring_depth_can_be_changed(ejected, slots):
    program, lowered = rebuilt(ejected.replace("ring 4", f"ring {slots}"))
    assert lowered.ptx.count("mbarrier.init") == 2 * slots
    assert "cp.async.bulk.tensor" in run(program)


def test_the_tile_shape_can_be_changed(ejected):
    narrower = re.sub(r"(?<!threads )(?<![a-z\d])256|(?<=x)256", "128", ejected).replace(
        "0 to 4 unroll", "0 to 2 unroll"
    )
    program, _ = rebuilt(narrower)
    assert "wgmma.mma_async.sync.aligned.m64n128k16" in run(program)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("ring 4", "ring 5", "bytes of shared memory, and sm_90a has 232448"),
        ("texpr.registers 232", "texpr.registers 248", "the roles' budgets add up to 536 registers"),
        ("texpr.par warpgroup", "texpr.par", "must stand in a `grid` or `warpgroup` loop"),
    ],
)
def test_a_change_that_cannot_work_is_refused(ejected, old, new, message):
    with pytest.raises(texpr.CompileError, match=message):
        rebuilt(ejected.replace(old, new))


def test_a_missing_wait_is_found_by_the_simulator(ejected):
    program, _ = rebuilt(re.sub(r"texpr\.drain.*", "", ejected))
    with pytest.raises(texpr.LaunchError, match="wgmma"):
        run(program)


def test_a_schedule_is_for_its_own_architecture(ejected):
    with pytest.raises(texpr.CompileError, match="scheduled for sm_90a, not for sm_80"):
        compilation_of(ejected, file="f.mlir").lower("f", ["sm_80"])


def test_a_module_of_a_later_format_is_refused(ejected):
    with pytest.raises(texpr.CompileError, match="format version 2"):
        compilation_of(ejected.replace("texpr.version = 1", "texpr.version = 2"), file="f.mlir")
