"""Each command's outputs, exit statuses and messages. An exception that escaped `main` would fail the test."""

import json
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from texpr_mlir.cli.main import main, status_of
from texpr_mlir.files.folders import read_bundle
from texpr_mlir.runtime.gpu import why_no_gpu

SCALE = """pub fn scale(x: [R, C], gain: i8[C], alpha: f32): [R, C] {
    require C % 2 == 0
    y(r, c) = x(r, c) * gain(c) * alpha
}
"""
COPY = "pub fn copy(x: [N]): [N] { y(i) = x(i) }\n"
INPUTS = "--in x=x.npy --in gain=gain.npy --in alpha=0.5"
needs_no_gpu = pytest.mark.skipif(not why_no_gpu(), reason="this machine has a GPU")


@pytest.fixture
def texpr(tmp_path, monkeypatch, capsys):
    """Runs a command line in a folder that holds `scale.texpr` and its inputs, and gives what it printed."""
    monkeypatch.chdir(tmp_path)
    Path("scale.texpr").write_text(SCALE)
    np.save("x.npy", np.asfortranarray([[1, 2], [3, 4], [5, 6]], ">f8"))
    np.save("gain.npy", np.array([2, -4]))

    def run(line: str, status: int = 0) -> str:
        got, printed = main(shlex.split(line)), capsys.readouterr()
        assert got == status, printed
        return printed.err if status else printed.out

    return run


def contents(folder: str) -> dict[str, bytes]:
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def test_check_prints_signatures_and_conditions(texpr):
    signature = "pub fn scale(x: f16[3, C], gain: i8[C]): (out: f16[3, C])"
    assert texpr("check scale.texpr --dtype f16 -D R=3 -Dalpha=2") == f"{signature}\n    require C % 2 == 0\n"


def test_build_gives_the_same_bytes_wherever_the_source_lies(texpr):
    Path("far away").mkdir()
    Path("far away/scale.texpr").write_text("\ufeff" + SCALE, newline="\r\n")
    texpr("build scale.texpr -o here --object --shared")
    texpr(f"build '{Path.cwd()}/far away/scale.texpr' -o there --object --shared")
    files = ["scale.c", "scale.h", "scale.hpp", "scale.json", "scale.o", "scale.sm_80.ptx", "scale.sm_90a.ptx"]
    assert sorted(contents("here")) == ["libscale.so", *files]
    assert contents("here") == contents("there")


@pytest.mark.parametrize("name", ["scale.c", "scale.h", "scale.hpp", "scale.json", "scale.sm_80.ptx", "scale.o"])
def test_build_replaces_no_file_of_the_users(texpr, name):
    Path(name).write_text('{"name": "scale"}')
    before = contents(".")
    assert f"{name}: TExpr did not write this file" in texpr("build scale.texpr --arch sm_80 --object -o .", 2)
    assert contents(".") == before


def test_build_replaces_and_removes_only_what_it_wrote(texpr):
    texpr("build scale.texpr --object --shared -o out")
    own = contents("out")["libscale.so"] + b"and the user's own code"
    Path("out/libscale.so").write_bytes(own)
    texpr("build scale.texpr --arch sm_80 -D R=3 -o out")
    assert sorted(contents("out")) == [
        "libscale.so",
        "scale.c",
        "scale.h",
        "scale.hpp",
        "scale.json",
        "scale.sm_80.ptx",
    ]
    assert contents("out")["libscale.so"] == own and "libscale.so" not in read_bundle(Path("out"), None).files


def test_explain_describes_a_plan_with_two_teams(texpr):
    Path("f.texpr").write_text("""pub fn f(a: bf16[65536, 128], b: bf16[4096, 128]): bf16[65536, 4096] {
        s(i, j) +=! a(i, k) * b(j, k)
        y(i, j) = gelu(s(i, j))
    }""")
    printed = texpr("explain f.texpr --arch sm_90a")
    assert "teams=2" in printed and "a call launches texpr_f_0" in printed


def test_a_condition_reads_as_a_short_sentence(texpr):
    Path("f.texpr").write_text("""
        pub fn near(x: [N], y: [M]): [N] { z(i) = x(i) + y(i + 1) where i in 0:N }
        pub fn far(x: [N], M: size, K: size, L: size): [M] {
            z(i) +=! x(i / 3 + k % 4 - l + 7) where i in 0:M, k in 0:K, l in 0:L
        }""")
    for on in ("ref", "sim"):
        near = texpr(f"run f.texpr --fn near --size N=3 --size M=3 --on {on}", 1)
        far = texpr(f"run f.texpr --fn far --size N=3 --size M=3 --size K=2 --size L=2 --on {on}", 1)
        assert "`M >= N + 1` does not hold" in near and "`0 <= i / 3 + k % 4 - l + 7 < N` does not hold" in far
    assert "max error 0" in texpr("run f.texpr --fn near --size N=0 --size M=0 --on sim")


def test_a_failed_build_leaves_earlier_outputs_whole(texpr, monkeypatch):
    Path("two.texpr").write_text(COPY + SCALE)
    texpr("build two.texpr -o out --arch sm_80")
    before = contents("out")
    assert {"copy.c", "scale.c"} <= set(before)
    Path("two.texpr").write_text(COPY.replace("= x", "= 2 * x") + SCALE.replace("* alpha", "* Alpha"))
    assert "two.texpr:4:35: error: " in texpr("build two.texpr -o out", 1)
    monkeypatch.setenv("CC", "false")
    assert "could not compile scale.c" in texpr("build scale.texpr -o fresh --shared", 1)
    assert contents("out") == before and not Path("fresh").exists()


@pytest.mark.parametrize("on", ["ref", "sim", "sim --arch sm_80"])
def test_run_converts_inputs_and_saves_results(texpr, on):
    printed = texpr(f"run scale.texpr {INPUTS} --dtype bf16 --out-dir out --on {on}")
    assert {"ref": "the reference", "sim": "(sm_90a)"}.get(on, "(sm_80)") in printed
    result = np.load("out/out.npy")
    assert (result.dtype, result.tolist()) == (np.float32, [[1, -4], [3, -8], [5, -12]])


def test_run_writes_stats(texpr):
    texpr(f"run scale.texpr {INPUTS} --stats stats.json")
    stats = json.loads(Path("stats.json").read_text())
    assert (stats["launches"], stats["workspace_bytes"], stats["bytes_written"]) == (1, 0, 24)
    assert stats["bytes_read"] >= 26 and any(name.startswith("st.global") for name in stats["instructions"])


@needs_no_gpu
def test_random_inputs_are_compared_with_the_reference(texpr, monkeypatch):
    line = "run scale.texpr --size R=5 --size C=6 --in alpha=2"
    assert texpr(line).startswith("scale ran on the simulator (sm_90a)\nout: f32[5, 6], against the reference: max")
    monkeypatch.setattr("texpr_mlir.reference.run", lambda *_: {"out": np.ones((5, 6), np.float32)})
    assert "`out` differs from the reference by far more than rounding" in texpr(line, 1)


@pytest.mark.parametrize("on", ["ref", "sim"])
def test_faults_in_data_quote_the_source(texpr, on):
    np.save("gain.npy", np.array([1, 2, 3]))
    head, line, caret, *_ = texpr(f"run ./scale.texpr {INPUTS} --out-dir out --on {on}", 1).splitlines()
    assert head.startswith("scale.texpr:1:") and "`gain`" in head
    assert (line, caret.strip()) == (SCALE.splitlines()[0], "^")
    np.save("x.npy", np.ones((1, 3)))
    head, line, *_ = texpr(f"run scale.texpr {INPUTS} --out-dir out --on {on}", 1).splitlines()
    assert head.startswith("scale.texpr:2:") and "C % 2 == 0" in head and line == "    require C % 2 == 0"
    assert not Path("out").exists()


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: b"text", lambda data: data[:-3], lambda d: d[:30]])
def test_a_damaged_array_is_named(texpr, damage):
    Path("x.npy").write_bytes(damage(Path("x.npy").read_bytes()))
    assert texpr(f"run scale.texpr {INPUTS} --on ref", 1).startswith("error: x.npy is not a .npy file of numbers")


@pytest.mark.parametrize("on", ["ref", "sim"])
def test_a_bad_index_is_shown_at_its_line_whatever_the_file_is_called(texpr, on):
    Path("a b").mkdir()
    Path('a b/grö"ße.texpr').write_text("pub fn pick(x: [R, C], ids: i32[N]): [N] {\n    y(i) = x(0, ids(i))\n}")
    printed = texpr(f"""run 'a b/grö"ße.texpr' --in x=x.npy --in ids=gain.npy --on {on}""", 1)
    head, line, caret = printed.splitlines()[:3]
    assert head.startswith('a b/grö"ße.texpr:2:12: error: ') and "out of bounds" in head
    assert (line, caret) == ("    y(i) = x(0, ids(i))", " " * 11 + "^")


def test_a_file_that_is_not_utf8_is_named(texpr):
    Path("old.texpr").write_bytes(COPY.encode() + "// Größe".encode("latin-1"))
    assert texpr("check old.texpr", 1).startswith("old.texpr:2:6: error: the file is not UTF-8")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "required: COMMAND"),
        ("build scale.texpr", "required: -o"),
        ("build scale.texpr -o out --fast", "unrecognized arguments: --fast"),
        ("build scale.texpr -o x.npy", "x.npy is a file"),
        ("build missing.texpr -o out", "missing.texpr: No such file or directory"),
        ("build . -o out", "Is a directory"),
        ("build scale.texpr -o out --arch sm_75", "unknown architecture `sm_75`; choose from sm_80, sm_86,"),
        ("build scale.texpr -o out --dtype float", "invalid choice: 'float'"),
        ("build scale.texpr -o out -D R", "expected NAME=VALUE, not `R`"),
        ("build scale.texpr -o out -D Q=1", "`-D Q` names no"),
        ("build scale.texpr -o out --fn scales", "no entry point `scales`"),
        ("build scale.texpr -o out --ptxas nowhere/ptxas", "is not an executable file"),
        ("run scale.texpr --in x=x.npy", "help: add --in gain=gain.npy"),
        ("run scale.texpr --in z=x.npy", "has no parameter `z`"),
        ("run scale.texpr --in x=none.npy", "none.npy: No such file"),
        ("run scale.texpr --in alpha=half", "`alpha` takes a number"),
        (f"run scale.texpr {INPUTS} --in alpha=1", "--in gives `alpha` twice"),
        (f"run scale.texpr {INPUTS} --size R=1", "--size R is for random inputs"),
        ("run scale.texpr --size R=4", "--size C=64"),
        ("run scale.texpr --size Q=4", "has no dynamic size `Q`"),
        ("run scale.texpr --size R=-1", "expected a whole number"),
        ("run scale.texpr --on ref --stats s.json", "use --on sim"),
        ("explain scale.texpr --html --json", "give one of them"),
        ("profile scale.texpr --arch sm_80,sm_90a", "give --arch only one"),
        ("profile scale.texpr --events 99999999", "more than 2 GiB"),
        ("sim .", "no command is given"),
        ("sim . -- true", ". holds no bundle"),
    ],
)
def test_a_wrong_call_gives_one_message(texpr, line, message):
    printed = texpr(line, 2)
    assert message in printed and printed.startswith("error: ") and printed.count("error: ") == 1
    assert not Path("out").exists()


def test_one_of_several_entry_points_must_be_chosen(texpr):
    Path("two.texpr").write_text(COPY + SCALE)
    assert "help: choose one with --fn: copy, scale" in texpr("run two.texpr --size N=1", 2)
    assert texpr("run two.texpr --fn copy --size N=1 --on ref") == "copy ran on the reference\nout: f32[1]\n"


@needs_no_gpu
@pytest.mark.parametrize("line", ["bench scale.texpr --size R=1 --size C=2", f"run scale.texpr {INPUTS} --on gpu"])
def test_without_a_gpu_the_reason_is_given(texpr, line):
    assert why_no_gpu() in texpr(line, 1)


def test_explain_gives_the_same_as_text_and_as_json(texpr):
    (report,) = json.loads(texpr("explain scale.texpr --arch sm_90a --json"))["entry_points"]
    kernel = report["architectures"][0]["kernels"][0]
    assert 3 in kernel["lines"] and kernel["registers"] > 0
    assert f"{kernel['threads']} threads, {kernel['registers']} registers" in texpr("explain scale.texpr --arch sm_90a")


def test_explain_names_the_file_of_an_imported_line(texpr):
    Path("parts.texpr").write_text("fn total(x: [N, 8]): [N] {\n\n\n    y(i) +=! x(i, j) * x(i, j)\n}")
    Path("whole.texpr").write_text('import "parts.texpr"\npub fn f(x: [64, 8]): [64] { return total(x) + 1 }')
    assert "kernel texpr_f_0, from line 2; line 4 of parts.texpr\n" in texpr("explain whole.texpr --arch sm_80")


def test_sim_passes_on_the_command_and_its_status(texpr):
    texpr("build scale.texpr -o out --arch sm_80")
    texpr("sim out -- sh -c 'echo $0 > said; exit 7' --arch", 7)
    assert Path("said").read_text() == "--arch\n"


def test_building_imports_nothing_that_only_running_needs(texpr):
    code = "import sys; from texpr_mlir.cli.main import main; main(sys.argv[1:]); print(*sys.modules)"
    command = [sys.executable, "-c", code, "build", "scale.texpr", "-o", "out"]
    imported = set(subprocess.run(command, capture_output=True, text=True).stdout.split())
    assert not imported & {"texpr_mlir.runtime", "texpr_mlir.reference", "texpr_mlir.sim", "ml_dtypes", "cuda.bindings"}
    assert Path("out/scale.c").is_file()


def test_an_edit_is_checked_against_its_original(texpr):
    Path("edited.texpr").write_text(schedule := texpr("eject scale.texpr --arch sm_90a"))
    line = "run edited.texpr --on sim --against scale.texpr --size R=5 --size C=6 --in alpha=2"
    assert "max error 0" in texpr(line)
    Path("edited.texpr").write_text(schedule.replace("alpha *", "alpha +").replace("* alpha", "+ alpha"))
    assert "differs" in texpr(line, 1)


def test_a_module_takes_neither_defines_nor_types_beside_its_source(texpr):
    Path("copy.texpr").write_text(COPY)
    Path("copy.mlir").write_text(texpr("eject copy.texpr --mlir --arch sm_90a --dtype f16 -D N=8"))
    assert "max error 0" in texpr("run copy.texpr --on ref --against copy.mlir --dtype f16 -D N=8")


def test_the_depfile_lists_plugins(texpr):
    Path("copy.texpr").write_text(COPY)
    Path("rules.py").touch()
    texpr("build copy.texpr -o out --arch sm_80 --plugin rules.py --depfile deps")
    assert [Path(word).name for word in Path("deps").read_text().split()] == ["copy.c:", "copy.texpr", "rules.py"]


def test_closed_streams_and_other_encodings_do_no_harm(texpr, monkeypatch):
    monkeypatch.setattr(sys, "stdout", None)
    assert main(["check", "scale.texpr"]) == 0
    sys.stdout.close()
    with open("printed", "w", encoding="ascii") as sys.stdout:
        assert status_of(lambda: print("é\udcff") or 0) == 0
    assert Path("printed").read_bytes() == "é".encode() + b"\xff\n"
