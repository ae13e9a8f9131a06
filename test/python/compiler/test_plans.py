"""Each kind of plan gives the right answer by the means that it promises, and the cost model picks sensible ones."""

import re
from pathlib import Path

import numpy as np
import pytest

import texpr_mlir as texpr
import unit_programs
from agreement import assert_right
from contraction_programs import IN_TURNS, MATRICES, PLANNED, convolution, einsum, planned
from round_trip import compilation_of
from texpr_mlir.sim import Simulator


@pytest.mark.parametrize(
    ("arch", "item"),
    [
        pytest.param(arch, item, id=f"{arch} {item.case.name}: {item.plan}")
        for arch, items in [("sm_90a", PLANNED), *unit_programs.PLANNED.items()]
        for item in items
    ],
)
def test_a_plan_is_right(arch, item):
    with planned(item.plan):
        program = texpr.compile(item.case.source, defines=item.case.defines, arch=arch)
    for number, (inputs, expected) in enumerate(item.case.runs()):
        with Simulator(arch, multiprocessors=2) as simulator:
            item.case.check(program.run(inputs, on=simulator), expected)
            if number == 0:
                assert item.executes in " ".join(simulator.stats["instructions"])
                assert simulator.stats["launches"] == item.launches
    assert [kernel["warnings"] for kernel in program.bundle.manifest["kernels"] if kernel["warnings"]] == []


def test_a_window_reads_nothing_beyond_its_taps():
    """With the batch last in memory, the taps seem contiguous only once the batch has been cut away."""
    source = """pub fn f(x: bf16[B, E, 9, F, A], w: bf16[E, F, 64, 2, A]): f32[A, B, 4, 64] {
        y(a, b, c, d) +=! pad(x(b, e, c + g - 1, f, a), 0) * w(e, f, d, g, a)
    }"""
    x = np.ones((16, 3, 9, 1, 2))
    x[:, :, 6] = np.nan
    with planned("wgmma 64x64x64 threads=128 slots=1"):
        y = texpr.compile(source, arch="sm_90a")(x, np.ones((3, 1, 64, 2, 2)), on="sim")
    assert (y == np.array([3, 6, 6, 6])[:, None]).all()


def test_a_padded_copy_ends_in_zeros_only_for_a_depth_that_takes_all_of_its_rows():
    source = """pub fn f(x: bf16[41, 2, 44], w: bf16[41, 2, 44], s: [40, 2]): [40, 40] {
        y(m, n) +=! x(m + 1, g, l) * w(n + 1, g, l) * s(m, g) where l in 0:40
    }"""
    with planned("wgmma 64x64x48 threads=128 engine=1"):
        assert_right(texpr.compile(source, arch="sm_90a"))


def test_columns_do_not_merge_at_the_cost_of_the_only_operand():
    source = """pub fn f(x: bf16[A, H, F], w: i8[E, F, 2, D]): f32[A, 8, D, E] {
        y(a, c, d, e) +=! pad(x(a, c + g, f), 0) * w(e, f, g, d)
    }"""
    w = np.arange(5 * 3 * 2 * 4).reshape(5, 3, 2, 4) % 7
    with planned("wgmma 64x64x64 threads=128 slots=1"):
        y = texpr.compile(source, arch="sm_90a")(np.ones((4, 9, 3)), w, on="sim")
    assert (y == w.sum((1, 2)).T).all()


@pytest.fixture(scope="module")
def untuned():
    return texpr.compile(MATRICES.source, arch="sm_90a")


@pytest.mark.parametrize(
    ("m", "n", "k", "workspace_bytes"),
    [
        (4096, 4096, 4096, 0),
        (16, 14336, 4096, 0),
        (37, 131, 67, 0),
        (4096, 4096, 4099, 4096 * 4104 * 2),
        (8, 512, 500_000, 33 * 8 * 512 * 4),
    ],
)
def test_only_ragged_rows_and_split_depths_need_workspace(untuned, m, n, k, workspace_bytes):
    assert untuned.library.workspace_exact([m, k, k, n]) == workspace_bytes


@pytest.mark.parametrize(("sizes", "launches"), [("m=8 n=16 k=4000", 2), ("m=331 n=333 k=323", 4), ("m=4 n=8 k=0", 1)])
def test_the_stub_splits_a_long_depth_and_pads_ragged_rows(untuned, sizes, launches):
    [(inputs, expected)] = einsum("matrices", "mk,kn->mn", sizes, result="bf16").runs()
    with Simulator() as simulator:
        MATRICES.check(untuned.run(inputs, on=simulator), expected)
        assert simulator.stats["launches"] == launches


def test_the_bundle_is_small(untuned):
    """Each tensor has one padded copy, and the stub works out each guard once."""
    assert len(untuned.bundle.manifest["kernels"]) <= 11
    assert len(re.findall(r"^ +u?int\d+_t v\d+ =", untuned.bundle.files["f.c"].decode(), re.MULTILINE)) < 700


def test_no_variant_spills(untuned):
    assert {kernel["spill_store_bytes"] for kernel in untuned.bundle.manifest["kernels"]} == {0}


@pytest.mark.parametrize(
    ("case", "arch", "plan"),
    [
        (einsum("f8", "mk,nk->mn", dtype="f8e4m3", result="bf16"), "sm_89", "mma 64x128x128 threads=128 engine=1"),
        (convolution("convolution", (3, 3)), "sm_90a", IN_TURNS),
    ],
    ids=["f8", "convolution"],
)
def test_a_plan_that_is_short_of_registers_does_not_spill(case, arch, plan):
    with planned(plan):
        kernels = texpr.compile(case.source, arch=arch).bundle.manifest["kernels"]
    assert {kernel["spill_store_bytes"] for kernel in kernels} == {0}


@pytest.mark.parametrize(
    ("mark", "dtype", "instruction"),
    [("@tf32", "f32", "f32.tf32.tf32"), ("@fast_accum", "f8e4m3", "f32.e4m3.e4m3"), ("", "f8e4m3", "f32.e4m3.e4m3")],
)
def test_a_mark_permits_less_exact_sums(mark, dtype, instruction):
    case = einsum("marked", "mk,nk->mn", "m=64 n=64 k=512", dtype=dtype)
    program = texpr.compile(f"{mark} {case.source}", defines={"M": 64, "N": 64, "K": 512}, arch="sm_90a")
    [(inputs, expected)] = case.runs()
    with Simulator() as simulator:
        case.check(program.run(inputs, on=simulator), expected)
        assert instruction in " ".join(simulator.stats["instructions"])
    tuned = program.bundle.files["f.sm_90a.ptx"].decode().split(".entry")[1]
    assert bool(re.search(r"wait_group.sync.aligned\s+1;", tuned)) == bool(mark)  # Sums stay in flight.


def test_short_activations_stay_below_the_rounding():
    names = ["gelu", "gelu_tanh", "silu", "sigmoid"]
    results, lines = ", ".join(f"y_{n}: bf16[N]" for n in names), "\n".join(f"y_{n}(i) = {n}(x(i))" for n in names)
    program = texpr.compile(f"pub fn f(x: f32[N]): ({results}) {{ {lines} }}", arch="sm_90a")
    x = np.float32([*np.linspace(-12.5, 12.5, 4001), 0, 1e-30, -1e-30, 1e30, -1e30, np.inf, -np.inf, np.nan])
    got, expected = (program.run({"x": x}, on=on) for on in ("sim", "ref"))
    assert "rcp.approx" in program.bundle.files["f.sm_90a.ptx"].decode()
    for name, right in expected.items():
        np.testing.assert_allclose(got[name].astype(float), right.astype(float), 2**-7, 1e-36, err_msg=name)
        assert np.mean(got[name] != right) < 0.05


_ALIASED = """@schedule(sm_90a)
pub fn f(x: f32[N, 4], mut y: f32[N, 4]) {
    let flat = alias(y, N * 4)
    @grid @thread @threads(32) par N |i| { flat[i * 4] = x[i, 0] }
}"""


def test_an_alias_may_not_outgrow_its_tensor():
    program = texpr.compile(_ALIASED.replace("N * 4", "N * 5"))
    with pytest.raises(texpr.LaunchError, match="this alias has 15 elements, and its tensor has 12"):
        program.run({"x": np.zeros((3, 4)), "y": np.zeros((3, 4))}, on="sim")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("x[i, 0]", "y[i, 1]", "this kernel writes `y`, and has two names for it"),
        ("alias(y, ", "alias(x, ", "cannot assign to `flat`"),
        ("@grid @thread @threads(32) ", "", "only a loop that is bound to the grid can use an alias"),
    ],
)
def test_an_alias_that_hides_an_access_is_refused(old, new, message):
    with pytest.raises(texpr.CompileError, match=message):
        texpr.compile(_ALIASED.replace(old, new))


def test_the_manual_s_programs_build():
    manual = (Path(__file__).parents[3] / "docs" / "products.md").read_text()
    for source in re.findall(r"```texpr\n(.*?)```", manual, re.DOTALL):
        [lowered] = compilation_of(source, defines=dict.fromkeys(re.findall(r"\b[B-Z]\b", source), 128)).lower(
            re.search(r"fn (\w+)", source)[1], ["sm_90a"]
        )
        assert ("im2col" if "convolve" in source else "wgmma") in lowered.ptx
