"""Each misuse of explicit control is an error at its place, and the simulator names both lines of a missing barrier."""

import re

import numpy as np
import pytest

import texpr_mlir as texpr
from agreement import assert_right
from round_trip import compilation_of

SHARED = "let t: f32[64] {shared} = 0; "

# The statements of a block of 64 threads, with `§` at the fault.
IN_A_BLOCK = {
    "@thread par 64 |i| { if i < 32 { §cuda.sync() } }": "only some threads of the block may reach this `cuda.sync`",
    "@thread par 64 |i| { seq i |k| { §cuda.sync() } }": "can part at the loop at line 2",
    "@thread par 64 |i| { if x[b, i] > 0 { y[b, i] = §cuda.shfl(1.0, 0) } }": "only some threads of the warp",
    "@warp par 2 |w| { if w == 0 { §cuda.sync() } }": "threads 0 and 32 can part",
    "§cuda.sync_cluster()": "needs a cluster",
    "§cuda.sync_warpgroup()": "needs whole warpgroups",
    "§cuda.fence_proxy()": "sm_80 has no `cuda.fence_proxy`",
    SHARED + "§cuda.cluster_add(t)": "must be a tile in `{reg}`",
    "§cuda.synch()": "did you mean `cuda.sync`",
    "§cuda.bar_sync(16, 64)": "barriers 0 to 15",
    "§cuda.registers(100)": "a multiple of 8 from 24 to 256",
    '§cuda.printf("%d %d", b)': "2 conversions for 1 value",
    'cuda.printf(§"%s", b)': "takes the conversions",
    '§ptx("add.s32 $0, $1, $2;", b)': "`$1` names no operand",
    "y[b, 0] = §cuda.shfl(1.0, 0)": "put it in a `@thread` loop",
    "§cuda.mbarrier_arrive(y[b, 0])": "a `u64` tensor in shared memory",
    SHARED + "@thread par 16 |i| { §cuda.cp_async(t[i +: 3], x[b, i +: 3]) }": "a run of 4, 8 or 16 bytes",
    "@thread par 64 |i| { §y[b, 0] = x[b, i] }": "race",
    "@thread @warp §par 64 |i| { }": "a loop has one scope",
    "@resident(2) @warp §par 2 |i| { y[b, i] = 0 }": "`@resident` stands beside `@grid`",
    "@threads(64) @warp §par 2 |i| { }": "stands beside `@grid` or `@cluster`",
    "§@fast y[b, :] = 0": "unknown attribute `@fast`",
    "§@manual y[b, :] = 0": "`@manual` does not apply",
    "@via(tma) §y[b, :] = x[b, :]": "`tma` cannot carry out this statement",
    "@via(teleport) §y[b, :] = x[b, :]": "there is no instruction `teleport`",
    "@via(threads) §y[b, 0] = 1": "`@via` needs a tile statement",
    "@tile(64, 64, 16) §y[b, :] = x[b, :]": "`@tile` needs a product",
    "@spread(dealt(64)) @via(threads) §y[b, :] = x[b, :]": "takes no thread layout",
    '@spread("[48:1@reg]") §y[b, :] = x[b, :]': "does not divide this statement's",
    "@unroll §seq B |k| { y[b, 0] = 2 * y[b, 0] }": "cannot be unrolled",
    "§@with(3) y[b, :] = 0": "`@with` takes configurations",
    "let t: f32[64] {shared, layout = §diagonal} = 0": "there is no layout `diagonal`",
    "let §t: f32[64] {shared, layout = swizzled} = 0; y[b, :] = t": "it is a layout of matrices",
    "let §t: f32[64, 512] {reg} = 0; t += 1; y[b, :] = t[:, 0]": "`t` cannot be in registers",
    SHARED + "produce §t { t = 1 }": "`t` is not a ring",
    'let p: f32[64] {reg, layout = dealt(64)} = x[b, :]; let q: f32[64] {reg, layout = "[32:1@lane, 2:1@warp]"} = 1; '
    "@via(registers) §y[b, :] = p + q": "`q` ([32:1@lane, 2:1@warp]) and `p` ([2:1@warp, 32:1@lane])",
}
WHOLE = {
    "pub fn f(mut x: f32[64, 64]) { @grid @split(3) §par 1 { let t = x; x = t * t } }": "takes 1, 2, 4 or 8 blocks",
    "pub fn f(mut x: f32[8]) { @grid @threads(256) par 1 { let t: f32[8] {shared, ring = 2} = undef; "
    "§produce t { t = 1 }; consume t { x = t }; produce t { t = 2 }; "
    "@warpgroup par 1 { consume t { x += t } } } }": "the same ones use it, in every loop",
    "pub fn f(x: f32[8]) { §cuda.sync() }": "must stand in a loop that is bound to hardware",
    "pub fn f(mut x: f32[8]) { @grid @threads(48) §par 1 { x = 0 } }": "a multiple of 32 threads",
    "pub fn f(mut x: f32[8]) { @grid @threads(512) @resident(5) §par 1 { x = 0 } }": "from 1 to 4 blocks",
    "pub fn f(n: i32[1], mut x: f32[8]) { @grid @threads(32) §par n[0] { cuda.sync() } }": "cannot depend on data",
    "pub fn f(x: f32[M, N] {layout = §swizzled}) { }": "a parameter cannot have this layout",
    "pub fn f(x: f32[L, M, N] {layout = strided(§a * c, b, 1)}) { }": "not evidently a multiple",
    'extern fn §g(x: f32): f32 from "none.cu"\npub fn f(mut x: f32[8]) { x = g(x) }': "there is no file",
    "pub fn f(a: f16[N, N]): [N, N] { @tile(48, 64, 32) §c(i, j) +=! a(i, k) * a(k, j) }": "a power of two from",
}
BLOCK = "pub fn f(x: f32[B, 64]): (y: f32[B, 64]) {{\n@grid @threads(64) par B |b| {{ {} }}\n}}"
FAULTS = {BLOCK.format(text): message for text, message in IN_A_BLOCK.items()} | WHOLE


@pytest.mark.parametrize("text", FAULTS, ids=list(FAULTS.values()))
def test_a_misuse_is_an_error_at_its_place(text):
    with pytest.raises(texpr.CompileError) as caught:
        compilation_of(text.replace("§", "")).lower("f", ["sm_80"])
    before, place = text.partition("§")[0].split("\n"), caught.value.diagnostics[0].place
    assert FAULTS[text] in str(caught.value)
    assert (place.line, place.column) == (len(before), len(before[-1]) + 1), str(caught.value)


SOUND = """pub fn f(x: f32[256]): (y: f32[256]) {
    @grid @threads(64) par 1 {
        let t: f32[256] {shared, manual} = undef
        @thread par 64 |i| {
            cuda.cp_async(t[4 * i +: 4], x[4 * i +: 4])
            cuda.cp_async_commit()
            cuda.cp_async_wait(0)
            t[4 * i] += 1
        }
        cuda.sync()
        y(i) = t(255 - i)
    }
}"""


@pytest.mark.parametrize(("missing", "lines"), [("cuda.cp_async_wait(0)", {5, 8}), ("cuda.sync()", {8, 11})])
def test_the_simulator_names_both_lines_of_what_is_missing(missing, lines):
    with pytest.raises(texpr.LaunchError) as caught:
        texpr.compile(SOUND.replace(missing, ""), arch="sm_80")(np.arange(256), on="sim")
    named = {int(line) for line in re.findall(r"<source>:(\d+):", str(caught.value))}
    assert len(named) == 2 and max(named) == max(lines) and min(named) in (5, min(lines)), str(caught.value)


def test_the_reference_points_to_the_simulator():
    program = texpr.compile(SOUND, arch="sm_80")
    assert program(np.arange(256), on="sim")[-2:].tolist() == [1, 1]
    with pytest.raises(texpr.LaunchError, match=r"(?s)cannot run `cuda.cp_async`.*--on sim"):
        program(np.arange(256), on="ref")


def test_a_fault_in_cuda_cpp_or_in_ptx_is_a_compile_error(tmp_path):
    (tmp_path / "g.cu").write_text("__device__ float g(float x) { return y; }")
    (tmp_path / "f.texpr").write_text('extern fn g(x: f32): f32 from "g.cu"\npub fn f(mut x: f32[8]) { x = g(x) }')
    with pytest.raises(texpr.CompileError, match=r'g\.cu.*"y" is undefined'):
        texpr.compile(tmp_path / "f.texpr", arch="sm_80")
    with pytest.raises(texpr.CompileError, match=r"(?s)<source>:1:45: .*nonsense"):
        texpr.compile('pub fn f(x: f32[8]) { @grid @thread par 8 { ptx("nonsense.b32 %r1;") } }', arch="sm_80")


def test_printf_prints_once_for_a_team_and_once_for_each_thread(capfd):
    body = 'cuda.printf("%d%%\\n", b); @thread par 2 |i| { cuda.printf("%d: %.1f\\n", i, x[b, i]) }'
    texpr.compile(BLOCK.format(body), arch="sm_80")(np.full((1, 64), 0.5), on="sim")
    assert capfd.readouterr().out == "0%\n0: 0.5\n1: 0.5\n"


@pytest.mark.parametrize(("loaded", "space"), [("x", ".shared::cta"), ("y", "")])
def test_a_proxy_fence_covers_global_memory_if_tma_loads_what_threads_wrote(loaded, space):
    source = f"""pub fn f(x: f32[8, 8]): (y: f32[8, 8], z: f32[8, 8]) {{ @grid @threads(32) par 1 {{
        let t: f32[8, 8] {{shared, ring = 2}} = undef
        y = x + 1
        cuda.sync(proxy)
        produce t {{ @via(tma) t = {loaded} }}
        consume t {{ z = t + 1 }}
    }} }}"""
    assert re.search(r"fence\.proxy\.async(.*);", compilation_of(source).lower("f", ["sm_90a"])[0].ptx)[1] == space


def test_a_second_budget_of_registers_is_set_from_the_first():
    source = """pub fn f(mut x: f32[3]) { @grid @threads(384) par 1 { @warpgroup par 3 |g| {
        cuda.registers(40); x[g] += 1; cuda.registers(64)
    } } }"""
    found = re.findall(r"setmaxnreg\.\w+|bar\.sync", compilation_of(source).lower("f", ["sm_90a"])[0].ptx)
    assert found[-3:] == ["setmaxnreg.dec", "bar.sync", "setmaxnreg.inc"]


def test_a_function_may_be_named_after_the_layout_that_it_uses():
    source = "pub fn strided(a: f32[M, K] {layout = strided(lda, 1)}, K: size): [M] { y(m) +=! a(m, k) }"
    assert compilation_of(source).names == ["strided"]


def test_a_load_joins_no_later_one_across_a_write_to_its_source():
    source = """pub fn f(mut x: [4, 32], w: [4, 32]): (y: [4, 32]) {
        @grid @threads(32) par 1 { @pipeline(2) seq 4 |k| {
            let a [32] {shared} = x[k, :]
            x[k, :] = 0
            let b [32] {shared} = w[k, :]
            par 32 |i| { y[k, i] = a[31 - i] + b[31 - i] }
        } }
    }"""
    assert_right(texpr.compile(source, arch="sm_90a"))


@pytest.mark.parametrize(
    ("kernel", "after", "right"),
    [
        ("t[r, i] = flat[63 - r * 32 - i]", "y(r, i) = t(r, i) + 1", lambda x: 64 - x),
        ("t[r, i] = i; flat[63 - r * 32 - i] = r", "z(r, i) = t(r, i) + y(r, i); y = z", lambda x: x % 32 + (x < 32)),
    ],
)
def test_a_map_joins_no_kernel_that_uses_its_tensors_through_an_alias(kernel, after, right):
    source = f"""pub fn f(mut y: [2, 32]) {{
        let flat = alias(y, 64)
        let t [2, 32] = undef
        @grid par 2 |r| {{ par 32 |i| {{ {kernel} }} }}
        {after}
    }}"""
    x = np.arange(64, dtype=np.float32).reshape(2, 32)
    np.testing.assert_array_equal(texpr.compile(source, arch="sm_90a").run({"y": x.copy()}, on="sim")["y"], right(x))
