"""What `texpr explain` and `texpr profile` show, and what marks do to the code."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from case import EXAMPLES_FOLDER
from explicit_programs import JOINED, STEERED, THROUGH_A_RING, VECTORISED
from round_trip import compilation_of, instructions_of
from texpr_mlir.cli.main import main
from texpr_mlir.pipelines.results import Probes

TRANSPOSE = EXAMPLES_FOLDER / "transpose.texpr"


def excesses(source, **defines):
    compilation = compilation_of(source, defines=defines)
    [lowered] = compilation.lower(compilation.names[0], ["sm_80"], probes=Probes(traffic=True))
    return {f"{access.level} {access.kind}": access.excess for access in lowered.kernels[0].accesses}


@pytest.mark.parametrize(("layout", "ways"), [("padded(1)", 1), ("padded(2)", 2), ("swizzled", 4), ("row_major", 32)])
def test_bank_conflicts_follow_the_layout(layout, ways):
    expected = {"global read": 1, "shared write": 1, "shared read": ways, "global write": 1}
    assert excesses(TRANSPOSE, TILE=layout) == expected


@pytest.mark.parametrize(
    ("index", "excess"), [("i", 1), ("2 * i", 2), ("i + 1", 1.25), ("N / 64 * i", 8), ("at[i]", None)]
)
def test_coalescing_follows_the_index(index, excess):
    body = f"@grid @thread par 64 |i| {{ y[i] = x[{index} pad] }}"
    source = f"pub fn f(x: f32[M], at: i32[64], N: size): (y: f32[64]) {{ {body} }}"
    compilation = compilation_of(source)
    [lowered] = compilation.lower("f", ["sm_80"], probes=Probes(traffic=True))
    assert [access.excess for access in lowered.kernels[0].accesses if access.kind == "read"][-1] == excess


@pytest.mark.parametrize("dtype", ["i8", "bf16", "f32"])
@pytest.mark.parametrize("rows", ["x(m, k)", "x(at(m), k)", "(m < at[0] ? x(m, k) : 0)"])
def test_asynchronous_copies_are_reported_with_their_own_width(rows, dtype):
    total = "i32" if dtype == "i8" else "f32"
    source = f"""@tf32 pub fn f(x: {dtype}[72, 512], w: {dtype}[136, 512], at: i32[72]): {total}[72, 136] {{
        y(m, n) +=! {total}({rows}) * w(n, k) where m in 0:72, k in 0:512
    }}"""
    [lowered] = compilation_of(source).lower("f", ["sm_80"], probes=Probes(traffic=True))
    found = {(own.level, own.kind, own.lane_bytes, own.excess) for own in lowered.kernels[0].accesses}
    assert {("global", "read", 16, 1), ("shared", "write", 16, 1)} <= found
    assert not any(kind == "read" and (excess or 1) > 1 for _, kind, _, excess in found)


def test_the_page_draws_layouts_and_keeps_names_as_text(tmp_path, capsys):
    path = tmp_path / "<b>.texpr"
    path.write_text(TRANSPOSE.read_text())
    assert main(["explain", str(path), "--arch", "sm_80", "--html"]) == 0
    page = capsys.readouterr().out
    assert "<b>" not in page and "&lt;b&gt;.texpr" in page
    assert 'title="[1, 0]: byte 132">1<' in page and "tile: 0 to " in page and "each element&#x27;s thread" in page


TIMED = """pub fn f(x: f32[B, 4, 64]): (y: f32[B, 64]) {
    @grid @threads(64) par B |b| {
        let sums: f32[64] = 0
        @pipeline(2) seq 4 |k| {
            let t: f32[64] {shared} = x[b, k, :]
            sums += t
        }
        @timed("the \\"end\\"") { sums *= 2; y[b, :] = sums }
    }
}"""


def profile(source, *flags):
    Path("f.texpr").write_text(source)
    assert main(["profile", "f.texpr", "--on", "sim", "--size", "B=3", *flags]) == 0
    return [event for event in json.loads(Path("f.trace.json").read_text())["traceEvents"] if event["ph"] == "X"]


@pytest.mark.parametrize("arch", ["sm_80", "sm_90a"])
def test_a_profile_has_nested_regions_for_each_warp(arch, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    events = profile(TIMED, "--arch", arch, "--blocks", "2")
    assert len({event["pid"] for event in events}) == 2 and len({event["tid"] for event in events}) == 4
    own = [event for event in events if event["tid"] == events[0]["tid"]]
    names = [event["name"] for event in own]
    assert names[0] == "texpr_f_0" and names.count("consume t") == names.count("wait to consume t") == 4
    assert names[-3:] == ['the "end"', "map into sums", "copy into y"]
    spans = [(round(1000 * event["ts"]), round(1000 * (event["ts"] + event["dur"]))) for event in own]
    assert all(end <= later[0] or later[1] <= end for n, (_, end) in enumerate(spans) for later in spans[n + 1 :])
    assert all(start < end <= spans[0][1] for start, end in spans)


def test_a_full_page_keeps_the_kernel_and_warns(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert [event["name"] for event in profile(TIMED, "--events", "2")] == ["texpr_f_0"] * 6
    assert "raise --events" in capsys.readouterr().err


def test_a_timed_region_costs_nothing_outside_a_profile():
    plain = TIMED.replace('@timed("the \\"end\\"") { sums *= 2; y[b, :] = sums }', "sums *= 2; y[b, :] = sums")
    marked, unmarked = (compilation_of(text).lower("f", ["sm_80"])[0].ptx for text in (TIMED, plain))
    assert plain != TIMED and instructions_of(marked) == instructions_of(unmarked) and ".loc" in marked


@pytest.mark.parametrize("arch", ["sm_80", "sm_90a"])
def test_a_product_takes_the_tile_and_the_stages_that_it_is_given(arch):
    text = compilation_of(STEERED).eject_source([arch], bound=True)
    assert "a_tile: bf16[64, 32] {shared, ring = 3}" in text and "b_tile: bf16[32, 128] {shared, ring = 3}" in text


@pytest.mark.parametrize(("source", "arch"), [(JOINED, "sm_80"), (THROUGH_A_RING, "sm_90a")], ids=["plain", "ring"])
def test_an_elementwise_statement_joins_a_hand_written_product(source, arch):
    [kernel] = compilation_of(source).lower("f", [arch], probes=Probes(schedule=True))[0].kernels
    assert [buffer.level for buffer in kernel.buffers if buffer.name == "sums"] == ["reg"]


def test_a_vectorised_loop_moves_16_bytes():
    ptx = compilation_of(VECTORISED).lower("f", ["sm_80"])[0].ptx
    assert "st.global.v4" in ptx or "st.global.v2.b64" in ptx


def test_a_profile_is_built_here_and_run_where_there_is_no_mlir(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    expected = profile(TIMED, "--arch", "sm_80", "--blocks", "2")
    assert main(["profile", "f.texpr", "--arch", "sm_80", "--blocks", "2", "--build-to", "built"]) == 0
    code = "import sys; sys.modules['mlir'] = None; from texpr_mlir.cli.main import main; sys.exit(main())"
    words = ["profile", "built", "--on", "sim", "--size", "B=3", "-o", "there.json"]
    subprocess.run([sys.executable, "-c", code, *words], check=True)
    assert [each for each in json.loads(Path("there.json").read_text())["traceEvents"] if each["ph"] == "X"] == expected
    assert main([*words, "--events", "8"]) == 2
    assert main(["build", "f.texpr", "--arch", "sm_80", "-o", "built"]) == 0 and main(words) == 1
    assert "`f` in built is not built for a profile" in capsys.readouterr().err
