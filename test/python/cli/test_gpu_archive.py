"""The archive for GPU machines, as far as it goes without one."""

import json
import os
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import pytest
from tools.gpu.jobs import OWN
from tools.gpu.report import report
from tools.gpu.results import Results
from tools.gpu.watching import Watcher

ROOT = Path(__file__).parents[3]

PROGRAMS = """
from types import SimpleNamespace
import numpy as np

def case(name, source, expected, **more):
    runs = lambda: [({"x": np.arange(3.0)}, {"out": np.array(expected)})]
    fields = dict(fn=None, dtype="f32", defines={}, rtol=0, atol=0, has_reference=True, needs_alignment=False)
    return SimpleNamespace(name=name, source=f"pub fn f(x: [N]): {source}", runs=runs, **fields | more), "sm_90a", None

BUILDS = [
    case("wrong", "[N] { y(i) = 2 * x(i) }", [0.0, 2, 5]),
    case("faults", '[N] { y(i) = x(i); @grid par 1 |b| { ptx("trap;") } }', [0.0, 0, 0], has_reference=False),
    case("right", "[N] { y(i) = 2 * x(i) }", [0.0, 2, 4]),
    case("sum", "[] { y() +=! x(i) }", 3.0),
]
"""

# Stands in for a worker on a GPU. Each label says how its part behaves.
WORKER = """
import os, time
from texpr_mlir.base.supervisor import announce, work
from tools.gpu.jobs import part

def do(job):
    for label in (label for label in job["labels"] if label not in job.get("without", {})):
        announce(part(label))
        if label == "crashes":
            print("an illegal address", flush=True)
            os._exit(3)
        if label == "hangs":
            time.sleep(600)
        if label == "races":
            print("========= Race reported", flush=True)
    return {"without": job.get("without", {})}

work(do, lambda: True)
"""


def pack(*words):
    command = [sys.executable, "-m", "tools.gpu", "pack", *map(str, words), "--jobs", "1"]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


@pytest.fixture
def visit(tmp_path):
    """As on a machine with no MLIR and no checkout."""
    site = tmp_path / "site"
    site.mkdir()
    for path in Path(pytest.__file__).parents[1].iterdir():
        if path.name.startswith(("numpy", "ml_dtypes", "cuda")):
            (site / path.name).symlink_to(path)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)

    def run(*words):
        command = [tmp_path / "bare" / "bin" / "python", "gpu.pyz", "--rehearse", "--jobs", "1", *words]
        environment = {"PYTHONPATH": str(site), "PATH": os.environ["PATH"]}
        return subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)

    return run


def test_a_slice_rehearses_and_the_readmes_product_is_on_tensor_cores(tmp_path, visit):
    packed = pack(tmp_path / "gpu.pyz", "--only", "first,rows/transpose,kernels/*: select,arrays/[nt]*")
    assert packed.returncode == 0 and "5 of 5 jobs" in packed.stdout, packed.stdout + packed.stderr
    done = visit("--out", "found", "--minutes", "9")
    assert done.returncode == 0, done.stdout + done.stderr
    verdicts = [line.partition(":")[0] for line in done.stdout.splitlines()[1:-1]]
    right = ("first/product", "rows/transpose", "kernels/shapes from data", "arrays/numpy")
    assert verdicts == [*(f"right {name}" for name in right), "skipped arrays/torch"]
    assert "first/product: on wgmma and TMA" in done.stdout
    with pytest.raises(ValueError, match="is of a rehearsal, which measures nothing"):
        report(tmp_path / "found" / "results.json", ROOT / "docs" / "benchmarks.md")


def test_a_visit_names_what_fails_carries_on_and_resumes(tmp_path, visit):
    (tmp_path / "cases.py").write_text(PROGRAMS)
    packed = pack(tmp_path / "gpu.pyz", "--only", "kernels", "--programs", tmp_path / "cases.py")
    assert packed.returncode == 0 and "warning" not in packed.stdout, packed.stdout + packed.stderr
    with zipfile.ZipFile(tmp_path / "gpu.pyz") as archive:
        wrong, _, right, total = json.loads(archive.read("index.json"))["jobs"]
    assert wrong["program"] == right["program"]
    assert total["kernels"] > 1 and len(total["runs"]) > 1 and not total["unreached"]

    first = visit("--out", "one", "--only", "kernels/wrong,kernels/faults,kernels/right")
    assert first.returncode == 1 and "out[2] is 4.0, not 5.0; 1 of 3 differ" in first.stdout, first.stderr
    assert "FAILED: kernels/wrong, kernels/faults\n" in first.stdout and "right kernels/right" in first.stdout
    second = visit("--out", "two", "--resume", "one/results.json")
    assert second.returncode == 1 and second.stdout.startswith("1 of 4 jobs to do\nright kernels/sum")
    assert len(Results.read(tmp_path / "two" / "results.json").records) == 4

    together = visit("--out", "four", "--jobs", "3")
    verdicts = {
        name: record["verdict"] for name, record in Results.read(tmp_path / "four" / "results.json").records.items()
    }
    assert together.returncode == 1 and verdicts == {
        f"kernels/{name}": "right" if name in ("right", "sum") else "failed"
        for name in ("wrong", "faults", "right", "sum")
    }

    late = visit("--out", "three", "--minutes", "0.0001")
    assert late.returncode == 0 and "the time is up" in late.stdout and "4 left, for --resume" in late.stdout
    (tmp_path / "other.json").write_text("[]")
    refused = visit("--out", "one", "--resume", "other.json")
    assert refused.returncode == 2 and "does not hold the results of a visit" in refused.stderr


def test_packing_keeps_a_file_that_is_not_an_archive(tmp_path):
    (notes := tmp_path / "notes.txt").write_text("mine")
    assert "is not an archive" in pack(notes, "--only", "first").stderr and notes.read_text() == "mine"


def watcher(timeout_s):
    deadline = time.monotonic() + 600
    return Watcher(["env", f"PYTHONPATH={ROOT}", sys.executable, "-c", WORKER], timeout_s, lambda: deadline)


def test_a_part_that_crashes_or_hangs_costs_only_itself():
    jobs = [{"labels": ["crashes", "hangs", "works"]}, {"labels": ["works"]}]
    (_, first), (_, second) = watcher(3).plainly(jobs)
    assert first["without"] == {"crashes": "the worker ended with status 3\nan illegal address", "hangs": "timed out"}
    assert second == {"without": {}, "died": 0}


def test_a_sanitizers_report_goes_to_the_job_that_caused_it():
    found = watcher(60).sanitized([{"labels": [label]} for label in ("races", "works", "races")])
    assert [record["failures"] for _, record in found] == [["Race reported"], [], ["Race reported"]]


def test_a_report_rewrites_the_manuals_table_and_plot_and_keeps_the_results(tmp_path):
    def timed(**times_us):
        return {label: {"median_us": time_us} for label, time_us in times_us.items()}

    made_up = {"verdict": "right", "gpu": "Made-up GPU", "date": "2000-01-01", "revision": "abc", "target": 0.97}
    records = {
        "rows/a|b": made_up | {"ours": timed(**{OWN: 200}), "peers": timed(eager=175, compiled=190)},
        "plans/a": made_up | {"ours": timed(**{OWN: 110}, wide=100, narrow=120)},
        "sweeps/x": made_up | {"group": "list", "ours": timed(**{OWN: 1}), "peers": timed(eager=4)},
        "sweeps/y": made_up | {"group": "list", "ours": timed(**{OWN: 1}), "peers": timed(eager=1)},
    }
    Results(False, records).write(results := tmp_path / "results.json")
    (manual := tmp_path / "benchmarks.md").write_text(before := (ROOT / "docs" / "benchmarks.md").read_text())
    for _ in range(2):
        assert report(results, manual) == 0
    text = manual.read_text()
    assert text.count("| a\\|b | 200.0 | eager | 175.0 | 0.88 (misses) | 0.97 |") == 1
    assert "| list | 2 of 2 | 2.00 |" in text and "the cost model's choice loses 10.0%" in text
    assert text.endswith(before.partition("<!-- to here -->")[2])
    assert ">0.88<" in (tmp_path / "ratios.svg").read_text()
    assert (tmp_path / "results" / "2000-01-01-made-up-gpu.json").read_bytes() == results.read_bytes()
