"""The replay says which kernels differ between two checkouts, and whether for the worse."""

import subprocess
import sys
from pathlib import Path

from tools.replay.compare import differences

ROOT = Path(__file__).parents[3]


def record(choices, **kernels):
    counts = {name: {"registers": registers, "barriers": 1} for name, registers in kernels.items()}
    return {"kernels": {"sm_90a": counts}, "choices": choices}


def test_a_checkout_is_the_same_as_itself(tmp_path):
    command = [sys.executable, "-m", "tools.replay", ROOT, "--only", "rows/sum", "--same", "--work", tmp_path]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0 and done.stdout.startswith("same rows/sum\n0 of 1 programs"), done.stdout + done.stderr
    codes = [path.read_text() for path in (tmp_path / "ptx").iterdir()]
    assert len(codes) > 1 and all(".entry kernel(" in code and ".loc\t" not in code for code in codes)


def test_what_counts_as_a_difference():
    old = record({"N=1": ["a"], "N=9": ["b"]}, a=30, b=40)
    assert list(differences(old, old)) == []
    assert list(differences(old, record({"N=1": ["a"], "N=9": ["c"]}, a=30, c=38))) == [
        "sm_90a: b => c",
        "registers: 40 => 38",
    ]
    assert "WORSE: registers: 40 => 48" in differences(old, record({"N=1": ["a"], "N=9": ["c"]}, a=30, c=48))
    assert list(differences(old, record({"N=1": ["b"], "N=9": ["b"]}, a=30, b=40))) == [
        "other kernels are launched at 1 of 2 sizes, such as (N=1)"
    ]
    assert list(differences(old, {"failure": "why"})) == ["WORSE: it does not build: why"]
