"""Extents from data inside a `par`: packed sequences, experts and pages."""

from dataclasses import dataclass, field

import numpy as np
import pytest

import texpr_mlir as texpr
from agreement import assert_right
from round_trip import assert_round_trip, compilation_of
from texpr_mlir.runtime.trial import random_arguments

TMA = "cp.async.bulk.tensor"
START = [2, 9, 9, 150, 170]  # Of 180 rows. Those of no slice hold NaN.
HEAD = """import "texpr/nn.texpr"
fn project(x: [A, K], w: [N, K]): [A, N] { y(a, n) +=! x(a, k) * w(n, k) }
fn outer(x: [A, K], g: [A, N]): [K, N] { y(k, n) +=! x(a, k) * g(a, n) }
"""


@dataclass(frozen=True)
class Case:
    signature: str
    body: str
    launches: int = 3
    executes: tuple = ("wgmma", TMA)
    sizes: dict = field(default_factory=dict)

    @property
    def source(self):
        head = self.signature.replace("START", "start: i32[B + 1]")
        return f"{HEAD}pub fn f{head} {{ par B |b| {{\n let lo = start[b]; let hi = start[b + 1]\n {self.body} }} }}"


EXPERTS = "(x: bf16[180, 64], w: bf16[B, 72, 64], START): (y: bf16[180, 72])"
PACKED = "(x: bf16[180, 64], k: bf16[180, 64], v: bf16[180, 64], START): (y: bf16[180, 64])"
CASES = {
    "experts": Case(EXPERTS, "y[lo:hi, :] = gelu(project(x[lo:hi, :], w[b, :, :]))"),
    "depth": Case(
        "(x: bf16[180, 64], g: bf16[180, 72], START): (y: f32[B, 64, 72])",
        "y[b, :, :] = outer(x[lo:hi, :], g[lo:hi, :])",
    ),
    "attention": Case(PACKED, "y[lo:hi, :] = attention(x[lo:hi, :], k[lo:hi, :], v[lo:hi, :])"),
    "keys that overlap": Case(
        PACKED,
        "let first = max(lo - 5, 2); y[lo:hi, :] = causal_attention(x[lo:hi, :], k[first:hi, :], v[first:hi, :])",
    ),
    "rows and columns": Case(
        "(x: bf16[180, 64], START): (y: f32[B, 180, 184])",
        "y[b, 0 : hi - lo, 0 : hi - lo] = project(x[lo:hi, :], x[lo:hi, :])",
        executes=("wgmma",),
    ),
    "lengths": Case(
        "(q: bf16[B, 8, 64], x: bf16[180, 64], START): (y: bf16[B, 8, 64])",
        "let n = min(hi - lo, 160); y[b, :, :] = attention(q[b, :, :], x[2 : 2 + n, :], x[2 : 2 + n, :])",
    ),
    "rows": Case(PACKED, "y[lo:hi, :] = softmax(x[lo:hi, :] + v[2 : 2 + hi - lo, :])", executes=("ld.global.nc.v4",)),
    "rows, and then a product": Case(
        EXPERTS, "let h: bf16[hi - lo, 64] = softmax(x[lo:hi, :]); y[lo:hi, :] = project(h, w[b, :, :])", 5
    ),
    "no product": Case("(x: [180], START): (y: [180])", "y[lo:hi] = softmax(x[lo:hi])", 2, ()),
    "a sorted copy": Case("(x: [180], START): (y: [180])", "let own = x[lo:hi]; y[lo:hi] = sort(own)", 2, ()),
    "a product that is kept": Case(
        "(x: bf16[180, 16], START): (y: f32[180])",
        "let s = project(x[lo:hi, :], x[lo:hi, :]); t(i) +=! s(i, j) * s(j, i); y[lo:hi] = t",
        2,
        (),
    ),
}


def given_for(program, start):
    given = random_arguments(program, {"B": len(start) - 1}) | {"start": np.array(start, np.int32)}
    for name in given.keys() & {"x", "k", "v", "g"}:
        given[name][:2] = given[name][170:] = np.nan
    return given


@pytest.mark.parametrize(
    ("name", "arch"), [*((name, "sm_90a") for name in CASES), ("experts", "sm_80"), ("attention", "sm_80")]
)
def test_slices_give_what_the_reference_does(name, arch):
    case = CASES[name]
    program = texpr.compile(case.source, defines={"B": 4}, arch=arch)
    got, stats = assert_right(program, given_for(program, START))
    assert np.isfinite(got["y"].astype(float)).all() and stats["launches"] <= case.launches
    for opcode in case.executes if arch == "sm_90a" else ("mma.sync", "cp.async"):
        assert any(each.startswith(opcode) for each in stats["instructions"]), opcode
    assert not any(kernel["spill_store_bytes"] for kernel in program.bundle.manifest["kernels"])


@pytest.fixture(scope="module", params=["attention", "no product"])
def packed(request):
    return texpr.compile(CASES[request.param].source, arch="sm_90a")


@pytest.mark.parametrize("start", [[40, 20, 30, -5], [500, 500], [7], list(range(2, 170, 12))], ids=str)
def test_offsets_may_fall_and_slices_be_empty(packed, start):
    assert_right(packed, given_for(packed, start))


@pytest.mark.parametrize("start", [[2, 9, 181], [-1, 9], [2, 2**31 - 1], [-(2**31), 2**31 - 1]], ids=str)
def test_a_slice_that_leaves_its_tensor_is_reported(packed, start):
    with pytest.raises(texpr.LaunchError, match="out of bounds"):
        packed.run(given_for(packed, start), on="sim")


def test_the_workspace_does_not_grow_with_iterations_that_wait():
    program = texpr.compile(CASES["no product"].source, arch="sm_80")
    assert program.library.workspace_bytes([180, 10**6 + 1]) == program.library.workspace_bytes([180, 1001])


@pytest.mark.parametrize("name", ["experts", "attention", "rows", "no product"])
def test_a_ragged_schedule_survives_ejection(name):
    assert_round_trip(compilation_of(CASES[name].source, defines={"B": 4}), ["sm_90a"])


def test_a_slice_that_is_only_written_gives_a_bound():
    source = """pub fn f(at: i32[B + 1], mut y: [T]) {
        par B |b| {
            let lo = index(at[b])
            let n = max(index(at[b + 1]) - lo, 0)
            t(i) = f32(i) where i in 0:n
            par n |i| { y[lo + i] = t[i] }
        }
    }"""
    found = compilation_of(source).run_reference("f", {"at": np.int32([0, 2, 5]), "y": np.zeros(5, np.float32)})
    assert found["y"].tolist() == [0, 1, 0, 1, 2]


def test_a_short_tensor_that_every_slice_reads_does_not_bound_the_tiles():
    source = """pub fn f(table: [P, 8], at: i32[B + 1], mut y: [T, 8]) {
        par B |b| { par (at[b + 1] - at[b], 8) |i, d| { y[at[b] + i, d] = table[i, d] } }
    }"""
    table, program = np.arange(2400.0).reshape(300, 8), texpr.compile(source, arch="sm_80")
    got = program.run({"table": table, "at": np.arange(7) * 300, "y": np.zeros((1800, 8))}, on="sim")["y"]
    np.testing.assert_array_equal(got, np.tile(table, (6, 1)))


def test_an_extent_needs_a_bound():
    with pytest.raises(texpr.CompileError, match="no size bounds it"):
        texpr.compile(Case("(START): (y: [B])", "let t [hi - lo] = 1; y(b) +=! t(i)").source)


def test_a_comprehension_over_a_range_from_data_is_tiled():
    source = """pub fn f(x: bf16[180, 64], g: bf16[180, 72], start: i32[B + 1]): (y: f32[B, 64, 72]) {
        y(b, k, n) +=! x(a, k) * g(a, n) where a in start(b):start(b + 1)
    }"""
    program = texpr.compile(source, defines={"B": 4}, arch="sm_90a")
    _, stats = assert_right(program, given_for(program, START))
    assert any(opcode.startswith(TMA) for opcode in stats["instructions"])


def test_a_comprehension_that_writes_a_range_from_data_has_atomics_only_where_offsets_fall():
    source = """pub fn f(x: bf16[180, 64], w: bf16[B, 72, 64], start: i32[B + 1]): (y: bf16[180, 72]) {
        y(a, n) +=! x(a, k) * w(e, n, k) where e in 0:B, a in start(e):start(e + 1)
    }"""
    program = texpr.compile(source, defines={"B": 4}, arch="sm_90a")
    for start, overlaps in ((START, False), ([20, 90, 80, 100, 100], True), ([150, 160, 9, 30, 7], True)):
        used = {
            name.partition(".")[0]
            for name in assert_right(program, given_for(program, start))[1]["instructions"]
            if ".f32" in name
        }
        assert "wgmma" in used and used.isdisjoint({"atom", "red"}) != overlaps
    for start in ([-1, 9, 9, 9, 9], [2, 9, 181, 181, 181]):
        with pytest.raises(texpr.LaunchError, match="out of bounds"):
            program.run(given_for(program, start), on="sim")


@pytest.mark.parametrize("dtype", ["bf16", "f32"])
def test_blocks_share_the_keys_of_few_long_sequences(dtype):
    source = f"""{HEAD}pub fn f(q: [2, 1, 64], k: [2, 4200, 64], length: i32[2]): (y: [2, 1, 64]) {{
        par 2 |b| {{ let n = min(length[b], 4200); y[b, :, :] = attention(q[b, :, :], k[b, 0:n, :], k[b, 0:n, :]) }}
    }}"""
    program = texpr.compile(source, dtype=dtype, arch="sm_90a")
    given = random_arguments(program, {})
    for lengths in ([1500, 0], [3, 9000]):
        given["k"][0, lengths[0] :] = np.nan
        got, stats = assert_right(program, given | {"length": np.array(lengths, np.int32)})
        assert np.isfinite(got["y"].astype(float)).all() and stats["launches"] == 2


def test_heads_in_the_loop_have_room_for_all_their_tiles():
    source = f"""{HEAD}pub fn f(x: bf16[180, 3, 64], start: i32[B + 1]): (y: bf16[180, 3, 64]) {{
        par (B, 3) |b, h| {{
            let lo = start[b]; let hi = start[b + 1]
            y[lo:hi, h, :] = causal_attention(x[lo:hi, h, :], x[lo:hi, h, :], x[lo:hi, h, :])
        }}
    }}"""
    program = texpr.compile(source, arch="sm_90a")
    assert_right(program, given_for(program, [2, 3, 133, 170]))


def test_a_kernel_that_no_longer_fits_once_its_temporary_is_a_slice_still_builds():
    source = """fn g(x: bf16[S, 64], at: i32[16]): (t: f32[S, 16], y: f32[16]) {
        s(i, j) +=! x(i, d) * x(j, d) where d in 0:min(i + 1, 64)
        t(i, e) +=! bf16(s(i, j)) * x(j, e) where e in 0:16
        u(d, e) +=! bf16(t(i, e)) * x(i, d)
        y(e) = u(at(e) % 64, e)
    }
    pub fn f(x: bf16[180, 64], at: i32[16], start: i32[B + 1]): (t: f32[180, 16], y: f32[B, 16]) {
        par B |b| {
            let lo = start[b]; let hi = start[b + 1]
            let (own_t, own_y) = g(x[lo:hi, :], at)
            t[lo:hi, :] = own_t; y[b, :] = own_y
        }
    }"""
    program = texpr.compile(source, defines={"B": 4}, arch="sm_90a")
    assert_right(program, given_for(program, START))


def test_an_element_of_a_slices_temporary_is_read_after_it_is_written():
    source = """pub fn f(x: [40, 32], n: u8[2]): (y: [40, 32]) {
        par 2 |b| {
            let lo = b * 20; let hi = lo + clamp(n[b], 10, 20)
            let t = x[lo:hi, :] + 3
            let v = t[0, 0]
            y[lo:hi, :] = t * v
        }
    }"""
    assert_right(texpr.compile(source, arch="sm_80"))


@pytest.mark.parametrize("width", [1, 16, 64])
@pytest.mark.parametrize("depth", [128, 1024])
def test_a_long_slice_has_room_for_its_tiles_where_its_length_decides_their_size(depth, width):
    source = f"""fn g(x: [S, D], w: [D, E]): [S, E] {{ y(i, e) +=! (d + i + e) % 3 != 0 ? x(i, d) * w(d, e) : 0 }}
    pub fn f(x: [180, {depth}], w: [{depth}, {width}], start: i32[B + 1]): (y: [180, {width}]) {{
        par B |b| {{ y[start[b]:start[b + 1], :] = g(x[start[b]:start[b + 1], :], w) }}
    }}"""
    program = texpr.compile(source, defines={"B": 4}, arch="sm_90a")
    assert_right(program, given_for(program, START))
