"""What version 0.1 made still works. Never make these files again: they stand for those that users have kept.

pub fn scale(x: f32[N], alpha: f32): f32[N] { y(i) = alpha * x(i) }
pub fn product(a: bf16[M, K], b: bf16[K, N]): bf16[M, N] { c(i, j) +=! a(i, k) * b(k, j) }
pub fn total(x: f32[N]): f32[] { s() +=! x(i) }
"""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import texpr_mlir as texpr
from product_programs import product_runs
from texpr_mlir.cli import opt
from texpr_mlir.cli.main import main
from texpr_mlir.sim import Simulator

HERE = Path(__file__).parent
PASSES = """generic-to-named named-to-generic named-to-loops prepare-stage raise-loops schedule-stage simplify-named
    unroll-windows"""


def test_a_bundle_loads_and_runs():
    program, x = texpr.load(HERE / "bundle"), np.arange(1000, dtype=np.float32)
    assert str(program.signature) == "pub fn scale(x: f32[N], alpha: f32): (out: f32[N])"
    assert program(x, 0.5, on="sim").tolist() == (x / 2).tolist()


def test_a_bundle_is_replaced_by_a_later_build(tmp_path):
    shutil.copytree(HERE / "bundle", tmp_path, dirs_exist_ok=True)
    subprocess.run(["cc", "-shared", "-fPIC", "scale.c", "-o", "libscale.so"], cwd=tmp_path, check=True)
    assert texpr.load(tmp_path).library.workspace_exact([4]) == 0
    texpr.compile("pub fn scale(x: f32[N]): f32[N] { y(i) = 2 * x(i) }", arch="sm_80").save(tmp_path)
    assert texpr.load(tmp_path)(np.ones(2), on="sim").tolist() == [2, 2]
    assert not (tmp_path / "scale.sm_90a.ptx").exists()


@pytest.mark.parametrize(
    ("name", "runs"),
    [
        ("product.mlir", list(product_runs([(136, 264, 328), (5, 7, 9)], "bf16"))),
        ("product.texpr", list(product_runs([(136, 264, 328)], "bf16"))),
        ("total.mlir", [({"x": np.arange(n) % 7}, {"out": np.sum(np.arange(n) % 7)}) for n in (0, 3, 70_001)]),
    ],
)
def test_what_was_ejected_builds(name, runs, tmp_path):
    assert main(["build", str(HERE / name), "--no-schedule", "-o", str(tmp_path)]) == 0
    program = texpr.load(tmp_path)
    assert program.bundle.archs == ["sm_80", "sm_90a"]
    for arch in program.bundle.archs:
        with Simulator(arch) as simulator:
            for inputs, expected in runs:
                np.testing.assert_array_equal(program.run(inputs, on=simulator)["out"].astype(float), expected["out"])
            assert any("wgmma" in opcode for opcode in simulator.stats["instructions"]) == (
                name.startswith("product") and arch == "sm_90a"
            )


@pytest.mark.filterwarnings("ignore:.*measured on the simulator")
def test_a_tuning_file_applies():
    def instructions(**options):
        program = texpr.compile(HERE / "tuned.texpr", fn="product", arch="sm_90a", **options)
        with Simulator("sm_90a") as simulator:
            assert (program(np.ones((40, 64)), np.ones((128, 64)), on=simulator) == 64).all()
            return simulator.stats["instructions"]

    assert instructions(tuning=HERE / "tuned.tuning.json") != instructions()


@pytest.mark.parametrize("name", PASSES.split())
def test_a_pass_keeps_its_name(name, tmp_path, capsys):
    (file := tmp_path / "f.mlir").write_text("func.func @f() { return }")
    assert opt.main([str(file), f"--texpr-{name}"]) == 0
    assert "func.func" in capsys.readouterr().out


def test_marks_that_were_printed_in_locations_apply(capsys):
    assert main(["eject", str(HERE / "steered.mlir"), "--arch", "sm_80", "--bound"]) == 0
    text = capsys.readouterr().out
    assert "[64, 32] {shared, ring = 3}" in text and "[32, 128] {shared, ring = 3}" in text
