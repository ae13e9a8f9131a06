"""What fusion and the schedules for memory promise, as the simulator counts it."""

import re

import numpy as np
import pytest

import texpr_mlir as texpr
from agreement import assert_right
from fusion_programs import FUSION, ONE_LAUNCH
from round_trip import compilation_of
from texpr_mlir.runtime.values import convert_arguments
from texpr_mlir.sim import Simulator

CASES = {case.name: case for case in FUSION}
LINEAR = """pub fn f(x: bf16[M, K], w: bf16[N, K], bias: bf16[N]): bf16[M, N] {
    t(m, n) +=! x(m, k) * w(n, k)
    y(m, n) = gelu(t(m, n) + bias(n))
}"""


def counted(program, inputs):
    with Simulator("sm_90a") as simulator:
        outputs = program.run(inputs, on=simulator)
        return outputs, simulator.stats


def first_run(case):
    program = texpr.compile(case.source, case.fn, case.defines, case.dtype, arch="sm_90a")
    inputs, _ = next(iter(case.runs()))
    return program, convert_arguments(program.signature, inputs), *counted(program, inputs)


def workspace_bytes(program, arguments):
    return program.library.workspace_exact([extent for array in arguments.values() for extent in array.shape])


def executed(stats, *words):
    return sum(count for name, count in stats["instructions"].items() if all(word in name for word in words))


def notes_of(source):
    [lowered] = compilation_of(source).lower("f", ["sm_90a"])
    return "\n".join(lowered.notes)


@pytest.mark.parametrize("case", ONE_LAUNCH, ids=lambda case: case.name)
def test_one_launch_moves_each_byte_once(case):
    program, arguments, outputs, stats = first_run(case)
    assert stats["launches"] == 1
    assert not any(kernel["spill_store_bytes"] for kernel in program.bundle.manifest["kernels"])
    assert workspace_bytes(program, arguments) == 0
    assert stats["bytes_written"] == sum(array.nbytes for array in outputs.values())
    largest = max(array.size for array in arguments.values())
    # A vector that all rows share is read for each, from the caches; so are a stencil's neighbours.
    once = sum(array.itemsize * (largest if array.ndim else 0) for array in arguments.values() if array.size >= 16)
    assert stats["bytes_read"] <= once * (7 if case.fn == "sharpen" else 1.3)


def test_a_product_takes_its_bias_and_activation_with_it():
    program = texpr.compile(LINEAR, arch="sm_90a")
    arguments = convert_arguments(
        program.signature, {"x": np.ones((256, 64)), "w": np.ones((256, 64)), "bias": np.ones(256)}
    )
    assert counted(program, arguments)[1]["launches"] == 1
    assert workspace_bytes(program, arguments) == 0


@pytest.mark.parametrize("name", ["gathered rows", "a permutation beside a copy", "pooled windows"])
def test_aligned_rows_move_as_vectors(name):
    *_, stats = first_run(CASES[name])
    assert executed(stats, "st.global") == executed(stats, "st.global", ".v")
    assert executed(stats, "ld.global", ".v") > 0


def test_a_long_row_is_read_twice_and_one_that_fits_a_cluster_once():
    case = CASES["fused softmax"]
    program = texpr.compile(case.source, case.fn, dtype="bf16", arch="sm_90a")
    for columns, passes in [(131072, 1), (131080, 2)]:
        stats = counted(program, {"x": np.zeros((1, columns))})[1]
        assert stats["bytes_read"] == passes * 2 * columns
        assert executed(stats, "cluster.arrive") == executed(stats, "cluster.arrive.relaxed")  # Others wait for memory.


def test_a_norm_loads_its_gain_before_its_last_total():
    [lowered] = compilation_of(CASES["fused layernorm"].source, "layernorm", {"C": 8192}, "bf16").lower(
        "layernorm", ["sm_90a"]
    )
    before_last_total = lowered.ptx.split(".entry")[1].rpartition("shfl")[0]
    assert before_last_total.count("ld.global") == 4 + 2 * 2  # The row, and two chunks of the gain and of the bias.


@pytest.mark.parametrize("dtype", ["bf16", "u8"])
def test_rows_that_start_anywhere_are_copied_as_vectors(dtype):
    source = "pub fn f(x: [R, C], like: [S, D]): [S, D] { y(r, c) = pad(x(r, c), 7) where r in 0:S, c in 0:D }"
    program, rng = texpr.compile(source, dtype=dtype, arch="sm_90a"), np.random.default_rng(0)
    for (rows, columns), shape in [
        ((17, 3), (17, 8)),
        ((3, 77), (5, 99)),
        ((17, 131), (16, 67)),
        ((9, 4099), (9, 4101)),
    ]:
        x = rng.integers(0, 200, (rows, columns))
        outputs, stats = counted(program, {"x": x, "like": np.zeros(shape, int)})
        padded = np.pad(x, [(0, 2), (0, 32)], constant_values=7)
        np.testing.assert_array_equal(outputs["out"].astype(int), padded[: shape[0], : shape[1]])
    assert stats["bytes_read"] > 1.5 * stats["bytes_written"] and executed(stats, "st.global", ".v")


def test_rows_of_an_odd_length_move_as_vectors_and_leave_room_for_two_blocks():
    case = CASES["fused softmax"]
    program = texpr.compile(case.source, case.fn, dtype="bf16", arch="sm_90a")
    assert max(k["threads"] * k["registers"] for k in program.bundle.manifest["kernels"]) <= 2**15
    for columns in (1023, 50257):
        stats = counted(program, {"x": np.zeros((8, columns))})[1]
        assert executed(stats, "st.global", ".v") >= 4 * (
            executed(stats, "st.global") - executed(stats, "st.global", ".v")
        )
        assert stats["bytes_read"] < 1.5 * stats["bytes_written"]


def test_a_split_sum_has_the_same_bits_every_time():
    program = texpr.compile(CASES["column sums"].source, arch="sm_90a")
    x = np.random.default_rng(0).standard_normal((9000, 8))
    (first, stats), (second, _) = counted(program, {"x": x}), counted(program, {"x": x})
    assert (
        stats["launches"] == 2
        and not executed(stats, "atom")
        and not any(name.startswith("red") for name in stats["instructions"])
    )
    assert first["out"].tobytes() == second["out"].tobytes()


def test_a_scan_takes_its_maps_with_it_and_passes_a_group_of_tiles():
    source = "pub fn f(x: u8[N]): [N] { t(i) = f32(x(i)) - 1; let s = cumsum(t); y(i) = 2 * s(i) }"
    x = np.random.default_rng(0).integers(0, 3, 4096 * 257 + 5)
    outputs, stats = counted(texpr.compile(source, arch="sm_90a"), {"x": x})
    np.testing.assert_array_equal(outputs["out"], 2 * np.cumsum(x - 1))
    assert stats["launches"] == 2  # The first clears what the tiles publish.
    assert stats["bytes_read"] + stats["bytes_written"] < 1.2 * 5 * x.size


def test_a_histogram_counts_in_shared_memory():
    *_, stats = first_run(CASES["private histogram"])
    assert 20 * (executed(stats, "atom", "global") + executed(stats, "red", "global")) < executed(
        stats, "shared", "add"
    )


def test_a_reciprocal_keeps_subnormal_and_huge_divisors():
    source = "pub fn f(x: bf16[R, C], z: bf16[R]): bf16[R, C] { y(r, c) = x(r, c) / z(r) }"
    z = np.array([2.0**-130, 2.0**127, 0, np.inf])
    with np.errstate(invalid="ignore"):
        x, expected = np.outer(z, [1, -1.5] * 4), np.outer(z / z, [1, -1.5] * 4)
    np.testing.assert_array_equal(texpr.compile(source, arch="sm_90a")(x, z, on="sim").astype(float), expected)


def test_a_gather_in_a_ragged_tile_faults_only_for_a_real_element():
    program = texpr.compile("pub fn f(x: [V, D], ids: i32[N]): [N, D] { y(n, d) = x(ids(n) - 1, d) }", arch="sm_90a")
    x = np.arange(8.0).reshape(2, 4)
    np.testing.assert_array_equal(program(x, [2, 1, 2], on="sim"), x[[1, 0, 1]])
    with pytest.raises(texpr.LaunchError, match="out of bounds"):
        program(x, [2, 0, 2], on="sim")


@pytest.mark.parametrize(
    ("body", "note"),
    [
        (
            "s(r) +=! x(r, c); y(r, c) = s(c) + s(r)",
            "an element needs other elements of `s` than its own",
        ),
        ("s() +=! x(r, c); y(r, c) = x(r, c) / s", "it needs a total to which every block adds"),
        (
            "t(r, c) = exp(x(r, c)); x(r, c) = 0; y(r, c) = t(c, r) + t(r, c)",
            "what it is computed from changes before then",
        ),
    ],
)
def test_explain_says_what_stayed_apart(body, note):
    notes = notes_of(f"pub fn f(mut x: [N, N]): [N, N] {{ {body} }}")
    assert note in notes


def test_a_cheap_temporary_is_computed_again():
    program = texpr.compile(
        "pub fn f(x: [N, N]): [N, N] { t(i, j) = 2 * x(i, j); y(i, j) = t(j, i) + t(i, j) }", arch="sm_90a"
    )
    x = np.arange(1024.0).reshape(32, 32)
    outputs, stats = counted(program, {"x": x})
    assert stats["launches"] == 1
    np.testing.assert_array_equal(outputs["out"], 2 * (x + x.T))


def test_a_guarded_load_is_alone_in_its_branch():
    """Its first use would wait for it there, before the next load could start."""
    source = "pub fn f(x: bf16[R, C], z: bf16[R, C]): [R] { y(r) max=! x(r, c) + z(r, c) }"
    [lowered] = compilation_of(source).lower("f", ["sm_90a"])
    opcodes = " ".join(re.findall(r"^\s*(\$L__BB|[a-z][\w.]*)", lowered.ptx, re.MULTILINE))
    branches = re.findall(r"ld\.global(.*?)(?:\$L__BB|bra)", opcodes)
    assert len(branches) >= 24 and not any(re.search("cvt|shl|prmt|f32", branch) for branch in branches)


def test_rows_that_share_a_total_store_its_parts_once():
    assert_right(texpr.compile("pub fn f(x: [33000]): [2, 3] { y(a, b) +=! x(c) * a }", arch="sm_90a"))


def test_a_block_whose_loop_has_no_term_leaves_the_element_alone():
    source = "pub fn f(x: [4, 600], mut y: [2]) { par 4 |r| { seq 600 |c| { if r % 2 == 0 { y[r / 2] += x[r, c] } } } }"
    assert_right(texpr.compile(source, arch="sm_90a"))


def test_a_deferred_total_leaves_alone_what_its_row_does_not_update():
    source = """pub fn f(x: f32[4, 60]): (y: f32[2], z: f32[4, 60]) {
        par (4, 60) |r, c| { z[r, c] = x[r, c]; if r % 2 == 0 { y[r / 2] += x[r, c] } }
    }"""
    x = np.arange(240, dtype=np.float32).reshape(4, 60)
    assert texpr.compile(source, arch="sm_80").run({"x": x}, on="sim")["y"].tolist() == x[::2].sum(1).tolist()
