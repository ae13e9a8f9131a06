"""`texpr tune` and `--tuning`: on the simulator for answers, and on a mock driver for times and for trouble."""

import json
import os
import shlex
import subprocess
import sys
from argparse import Namespace
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import texpr_mlir as texpr
from bundle.hand_lowered import build_mock_driver
from texpr_mlir.bundle.compilation import Compilation
from texpr_mlir.cli.main import main
from texpr_mlir.cli.programs import archs_to_run
from texpr_mlir.sim import Simulator
from texpr_mlir.tuning.folder import Candidate, Result, Search
from texpr_mlir.tuning.measuring import Bench
from texpr_mlir.tuning.records import Entry, Tuning, print_tunings, ranges_around

# A block has T threads, so few waste the least on a short tensor.
REVERSE = """tile T in (32, 64, 96, 128, 256)
pub fn reverse(x: [N]): (y: [N]) {
    par N/T |t| {
        let row [T] {shared}
        par T |i| { row[i] = x[t*T + i] }
        par T |i| { y[t*T + T-1 - i] = row[T-1 - i] + EXTRA }
    }
}"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "f.texpr").write_text(REVERSE.replace("EXTRA", "1"))
    return tmp_path


def command(capsys, line):
    status = main(shlex.split(line))
    return status, "".join(capsys.readouterr())


def entries(folder, name="reverse"):
    return json.loads((folder / "f.tuning.json").read_text())["entry_points"][name]["entries"]


def write_tuning(folder, change):
    fingerprint = Compilation(texpr.parse(folder / "f.texpr"), None, None).fingerprint("reverse")
    entry = Entry("sm_90a", {"N": 20}, {"N": [16, 25]}, {}, "a GPU", "us", 2, 1)
    (folder / "f.tuning.json").write_bytes(print_tunings({"reverse": Tuning(fingerprint, (replace(entry, **change),))}))


def test_the_winner_becomes_a_variant_for_its_sizes(folder, capsys):
    (folder / "shapes.csv").write_text("name,N\nshort,20\nagain,20\nother,30\n")
    status, printed = command(capsys, "tune f.texpr --shapes shapes.csv --on sim")
    assert status == 0 and "measured N=20; tile T=96" in printed and not (folder / "f.tuning.json.work").exists()
    assert [(e["ranges"], e["choices"]) for e in entries(folder)] == [
        ({"N": [16, 24]}, {"tile T": "32"}),
        ({"N": [25, 37]}, {"tile T": "32"}),
    ]
    with pytest.warns(UserWarning, match="measured on the simulator"):
        program = texpr.compile(folder / "f.texpr", tuning="f.tuning.json")
    threads = [(kernel["arch"], kernel["threads"]) for kernel in program.bundle.manifest["kernels"]]
    assert threads == [("sm_80", 256), ("sm_90a", 32), ("sm_90a", 256)]
    for n, warps in [(15, 8), (16, 1), (32, 1), (37, 2), (38, 8)]:
        with Simulator() as simulator:
            assert program(np.arange(n), on=simulator).tolist() == list(range(1, n + 1))
            assert simulator.stats["instructions"]["ret"] == warps


def test_a_candidate_with_another_result_loses(folder, capsys):
    (folder / "f.texpr").write_text(REVERSE.replace("EXTRA", "(T == 32 ? 1 : 0)"))
    status, printed = command(capsys, "tune f.texpr --shapes N=20 --on sim")
    assert status == 0 and "tile T=32: `y` differs from the untuned result" in printed
    assert entries(folder)[0]["choices"] == {"tile T": "64"}


def test_candidates_are_measured_elsewhere_past_trouble_and_once(folder, capsys):
    assert command(capsys, "tune f.texpr --shapes N=20 --build-only --work f")[0] == 0
    build_mock_driver(folder)
    (folder / "blocked" / "mlir").mkdir(parents=True)
    (folder / "blocked" / "mlir" / "__init__.py").write_text("raise ImportError")
    trouble = {"MOCK_HANGS": "128", "MOCK_CRASHES": "96", "MOCK_FAULTS": "64", "MOCK_HURRIES": "32"}
    paths = {"LD_LIBRARY_PATH": str(folder), "PYTHONPATH": str(folder / "blocked"), "CC": "false"}

    def tune():
        words = [sys.executable, "-m", "texpr_mlir", "tune", "f", "--timeout", "4", "--repeats", "3"]
        done = subprocess.run(words, env=os.environ | trouble | paths, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return [line.partition("; ")[2] for line in done.stderr.splitlines()]

    assert tune() == [
        "untuned: 125.0 us",
        "tile T=128: timed out",
        "tile T=96: the worker ended with status 9",
        "tile T=64: cuLaunchKernel failed with ANOTHER_ERROR (700)",
        "tile T=32: 100.0 us",
    ]
    results = folder / "f" / "results.jsonl"
    results.write_bytes(results.read_bytes()[:-9])  # As an interruption would leave it.
    assert tune() == ["tile T=32: 100.0 us"]
    [entry] = entries(folder)
    assert (entry["choices"], entry["measured_on"], entry["untuned"], entry["tuned"]) == (
        {"tile T": "32"},
        "Mock GPU",
        125,
        100,
    )


def test_a_stale_file_is_noticed_and_a_comment_is_no_change(folder, capsys):
    write_tuning(folder, {"choices": {"tile T": "64"}})
    line, source = "explain f.texpr --arch sm_90a --tuning f.tuning.json", folder / "f.texpr"
    source.write_text("// A comment.\n" + source.read_text().replace("row", "line"))
    status, printed = command(capsys, line)
    assert status == 0 and "tuned for N=20: tile T=64" in printed and "prefer(N >= 16 && N <= 25)" in printed
    assert "nothing for `reverse` on sm_80" in command(capsys, line.replace("sm_90a", "sm_80"))[1]
    assert command(capsys, f"{line} --dtype f16")[1].startswith("error: f.tuning.json is stale for `reverse`")
    source.write_text(REVERSE.replace("EXTRA", "2"))
    assert command(capsys, line)[1].startswith("error: f.tuning.json is stale for `reverse`")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"choices": {"tile T": "48"}}, "it asks for tile T = 48, which this TExpr does not offer"),
        ({"choices": {"tile T": 64}}, "each choice must be a string"),
        ({"ranges": {"N": [1, 2**70]}}, "whole numbers from 0 up to 2^63"),
        ({"ranges": None}, "is not a tuning file"),
    ],
)
def test_an_edited_file_is_checked(folder, capsys, change, message):
    write_tuning(folder, change)
    status, printed = command(capsys, "build f.texpr -o out --tuning f.tuning.json")
    assert status == 1 and message in printed and not (folder / "out").exists()


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("tune f.texpr --on sim", 2, "write, for example, --shapes N=1024"),
        ("tune f.texpr --on sim --shapes N=1,M=2", 2, "just the dynamic sizes"),
        ("tune f.texpr --on sim --shapes N=x", 2, "expected a whole number"),
        ("tune f.texpr --on sim --shapes N=1 --work .", 2, "holds something other than a search"),
        ("tune f.texpr --on sim --shapes N=1 -o f.texpr", 1, "f.texpr is not a tuning file"),
        ("tune f.texpr --shapes N=1 --build-only", 2, "add --work DIR"),
        ("tune f.texpr --shapes N=1 --arch sm_80,sm_90a", 2, "the one GPU to tune for"),
        ("tune . --on sim", 2, "does not hold all the candidates"),
        ("tune . --on sim --shapes N=1", 2, "are built"),
        ("build f.texpr -o out --tuning newer.json", 1, "has format version 2"),
        ("build f.texpr -o out --tuning empty.json", 1, "has no entry point that is being built"),
    ],
)
def test_a_wrong_call(folder, capsys, line, status, message):
    (folder / "newer.json").write_text('{"format_version": 2}')
    (folder / "empty.json").write_text('{"format_version": 1, "entry_points": {}}')
    got, printed = command(capsys, line)
    assert got == status and message in printed


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 40), st.integers(0, 40)), min_size=1, max_size=8))
def test_each_range_holds_its_own_shape_and_meets_no_other(shapes):
    tuning = Tuning("same", ())
    for sizes in ({"M": m, "N": n} for m, n in shapes):
        tuning = tuning.updated(Tuning("same", (Entry("sm_80", sizes, ranges_around(sizes), {}, "", "us", 1, 1),)))
    boxes = [
        {(m, n) for m in range(a, b + 1) for n in range(c, d + 1)}
        for (a, b), (c, d) in (e.ranges.values() for e in tuning.entries)
    ]
    assert [box & set(shapes) for box in boxes] == [{shape} for shape in sorted(set(shapes))]
    assert sum(map(len, boxes)) == len(set().union(*boxes))


def test_a_product_s_winner_is_built_beside_its_usual_plans(folder, capsys):
    source = "pub fn f(a: [M, 64], b: [64, 32]): [M, 32] { c(i, j) min=! a(i, k) + b(k, j) }"
    (folder / "f.texpr").write_text(source)
    assert command(capsys, "tune f.texpr --shapes M=100 --on sim --arch sm_80 --candidates 1")[0] == 0
    tuning = json.loads((folder / "f.tuning.json").read_text())
    tuning["entry_points"]["f"]["entries"][0]["choices"] = {"product": "scalar 32x256x16 threads=256"}
    (folder / "f.tuning.json").write_text(json.dumps(tuning))
    with pytest.warns(UserWarning, match="measured on the simulator"):
        program = texpr.compile(source, arch="sm_80", tuning="f.tuning.json")
    for rows, is_tuned in [(100, True), (60, False)]:
        a, b = np.arange(rows * 64).reshape(rows, 64) % 11, np.arange(64 * 32).reshape(64, 32) % 7
        with Simulator("sm_80") as simulator:
            np.testing.assert_array_equal(program(a, b, on=simulator), (a[:, :, None] + b).min(1))
            assert (simulator.stats["instructions"]["ret"] == 4 * 8) == is_tuned  # Four blocks of eight warps.


def test_a_longer_timeout_or_other_weights_call_for_a_new_measurement(folder):
    search, candidate = Search(folder, "f", "", "sm_90a"), Candidate({}, {}, "code")
    Bench(search, "sim", 1, 5).results.add(candidate, Result(problem="timed out"))
    assert Bench(search, "sim", 1, 5).results.of(candidate)
    assert not Bench(search, "sim", 1, 6).results.of(candidate)
    assert not Bench(search, "sim", 1, 5, folder / "weights").results.of(candidate)


def test_candidates_from_another_compiler_are_built_again(folder, capsys):
    line = "tune f.texpr --shapes N=20 --build-only --work f -D T=32"
    assert "built N=20" in command(capsys, line)[1] and "built N=20" not in command(capsys, line)[1]
    search = Search.read(folder / "f")
    replace(search, candidates=[replace(search.candidates[0], bundle="older")]).save()
    assert "built N=20" in command(capsys, line)[1]


def test_dropping_stale_entries_is_told(folder, capsys):
    write_tuning(folder, {})
    assert "loses its earlier entries" in command(capsys, "tune f.texpr --shapes N=20 --on sim -D T=32 --dtype f16")[1]


def test_a_tuned_run_builds_for_the_architecture_that_was_tuned():
    source, flags = Namespace(scheduled_archs=None), Namespace(arch=None, tuning="f.tuning.json")
    assert [archs_to_run(source, flags, arch) for arch in ("sm_89", "sm_90a")] == [["sm_80"], ["sm_90a"]]
