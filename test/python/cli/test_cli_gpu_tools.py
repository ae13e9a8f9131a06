"""The tools for GPU machines, as far as they go without one."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]

PROGRAMS = """
from types import SimpleNamespace
import numpy as np

def case(name, expected):
    runs = lambda: [({"x": np.arange(3.0), "k": 2}, {"out": np.array(expected)})]
    source = "pub fn f(x: [N], k: i32): [N] { y(i) = k * x(i) }"
    return SimpleNamespace(name=name, source=source, fn=None, dtype="bf16", defines={}, rtol=0, atol=0, runs=runs)

PROGRAMS = [case("right", [0.0, 2, 4]), case("wrong", [0.0, 2, 5])]
"""

# Stands in for the worker that needs PyTorch. Each folder's name says how its kernel behaves.
BENCH_WORKER = """
import os, time
from texpr_mlir.supervisor import announce, work

def measure(job):
    for folder in job["folders"]:
        announce(folder)
        if folder.endswith("crashes"):
            print("an illegal address", flush=True)
            os._exit(3)
        if folder.endswith("hangs"):
            time.sleep(60)
    ours = {folder: {"median_us": 200.0, "ratio": 0.875} for folder in job["folders"]}
    return {"machine": {"gpu": "Mock GPU"}, "peers": {"eager": {"median_us": 175.0}}, "ours": ours}

work(measure, lambda: True)
"""


def tool(*words) -> subprocess.CompletedProcess:
    return subprocess.run([sys.executable, "-m", *map(str, words)], cwd=ROOT, capture_output=True, text=True)


def test_packed_programs_run_and_a_wrong_one_is_named(tmp_path):
    (tmp_path / "cases.py").write_text(PROGRAMS)
    built = tool("tools.gpu_tests", "build", tmp_path / "all.zip", "--programs", tmp_path / "cases.py")
    assert "2 of 2 cases" in built.stdout, built.stderr
    done = tool("tools.gpu_tests", "run", tmp_path / "all.zip", "--modes", "sim")
    assert done.returncode == 1 and "out[2] is 4.0, not 5.0; 1 of 3 differ" in done.stdout
    assert "4 builds, 8 calls" in done.stdout and done.stdout.endswith("2 FAILED: wrong (native), wrong (sm_80)\n")


def test_the_benchmarks_build(tmp_path):
    assert tool("tools.bench", "build", tmp_path, "--rows", "bf16-4096-tn").returncode == 0
    manifest = json.loads((tmp_path / "bf16-4096-tn" / "product.json").read_text())
    assert manifest["signature"]["text"].startswith("pub fn product(a: bf16[K, M], b: bf16[K, N])")


def test_measuring_survives_kernels_that_crash_or_hang(tmp_path, monkeypatch: pytest.MonkeyPatch, capsys):
    monkeypatch.syspath_prepend(ROOT)
    monkeypatch.chdir(ROOT)
    monkeypatch.setenv("CUDA_DISABLE_PTX_JIT", "1")
    from tools.bench import measure, rows

    monkeypatch.setattr(measure, "WORKER", [sys.executable, "-c", BENCH_WORKER])
    folders = [tmp_path / name for name in ("crashes", "hangs", "works")]
    for folder in folders:
        (folder / "f16-4096").mkdir(parents=True)
    (tmp_path / "works" / "f32-4096").mkdir()
    assert measure.measure(rows.ROWS, folders, 1, False, 2, tmp_path / "found.json") == 1
    printed = capsys.readouterr().out
    assert "crashes: the worker ended with status 3\nan illegal address" in printed and "hangs: timed out" in printed
    assert [" ".join(line.split()) for line in printed.splitlines()[-2:]] == [
        "f16-4096 175.0 0.97 | failed | failed | 200.0 0.875* 687",
        "f32-4096 175.0 0.95 | not built | not built | 200.0 0.875* 687",
    ]
    assert json.loads((tmp_path / "found.json").read_text())["machine"] == {"gpu": "Mock GPU"}
    assert tool("tools.bench", "plot", tmp_path / "found.json", tmp_path / "ratios.svg").returncode == 0
    assert all(f">{text}<" in (tmp_path / "ratios.svg").read_text() for text in ("Mock GPU", "f16-4096", "0.88"))
