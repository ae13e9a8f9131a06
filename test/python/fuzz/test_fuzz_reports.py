"""The fuzzer notices faults, and says what it found."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from random import Random

import numpy as np
import pytest
from tools.fuzz.judge import Finding, judge_program, judge_text
from tools.fuzz.programs import Call, Sample, generate
from tools.fuzz.reduce import reduce_sample

from texpr_mlir.pipelines import compile as pipelines
from texpr_mlir.pipelines import lowering

ROOT = Path(__file__).parents[3]
TRANSPOSE = """pub fn f(x_0: f32[64, 64], x_1: f32[2]): (y_2: f32[64, 64], y_3: f32[2]) {
    y_3 = x_1
    par 1 |b| {
        let v: f32[64, 64] {shared}
        par (64, 64) |i, j| { v[i, j] = x_0[i, j] }
        par (64, 64) |i, j| { y_2[i, j] = v[j, i] }
    }
}
"""
SQUARE = np.arange(64 * 64).reshape(64, 64)
SAMPLE = Sample(TRANSPOSE, {}, [Call({"x_0": SQUARE, "x_1": np.ones(2)}, {"y_2": SQUARE.T})])


def fuzz(*flags):
    return subprocess.run([sys.executable, "-m", "tools.fuzz", *flags], cwd=ROOT, capture_output=True, text=True)


def test_a_seed_gives_one_program():
    first, again = generate(Random(7)), generate(Random(7))
    assert repr(first) == repr(again) != repr(generate(Random(8)))
    np.testing.assert_equal([vars(call) for call in first.calls], [vars(call) for call in again.calls])


def test_a_wrong_answer_is_a_finding():
    wrong = replace(SAMPLE, calls=[replace(SAMPLE.calls[0], expected={"y_2": SQUARE})])
    with pytest.raises(Finding, match=r"wrong answer\n`y_2`\[0, 1\] is 64.0, not 1;"):
        judge_program(wrong)


def test_a_missing_barrier_is_a_finding(monkeypatch):
    monkeypatch.setattr(lowering, "INFER", tuple(p for p in lowering.INFER if p is not lowering.insert_barriers))
    with pytest.raises(Finding, match=r"simulator: .*race"):
        judge_program(SAMPLE, archs=["sm_80"])


def test_a_traceback_is_a_finding_and_is_reduced(monkeypatch):
    def broken(function):
        assert "shared" not in str(function)

    monkeypatch.setattr(pipelines, "CHECK", (broken, *pipelines.CHECK))
    with pytest.raises(Finding, match="mutation: AssertionError in broken"):
        judge_text(TRANSPOSE, builds=False)
    with pytest.raises(Finding) as caught:
        judge_program(SAMPLE)
    reduced = reduce_sample(SAMPLE, caught.value).source
    assert "{shared}" in reduced and "par" not in reduced and "x_1" not in reduced


def test_a_long_run_reports_its_counts(tmp_path):
    done = fuzz("--programs", "1", "--seed", "5", "--arch", "sm_80", "--out", str(tmp_path))
    assert (done.returncode, done.stdout) == (0, "1 programs: 1 agreed\n")


def test_a_long_run_outlives_a_hang_and_saves_its_input(tmp_path):
    done = fuzz("--programs", "2", "--timeout", "0", "--out", str(tmp_path))
    assert done.returncode == 1 and "2 programs: 2 failed" in done.stdout
    assert (tmp_path / "program-1" / "fuzz.texpr").read_text() == repr(generate(Random(1)))
