"""The GPU device and `texpr bench`, through the real cuda-python onto a mock driver, in a process without MLIR."""

import os
import subprocess
import sys

import pytest

from bundle.hand_lowered import SWEEP, build_mock_driver, bundle_of
from texpr_mlir.files.folders import write_bundles

NO_MLIR = "import sys; sys.modules['mlir'] = sys.modules['jinja2'] = sys.modules['texpr_mlir.sim'] = None\n"


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gpu")
    build_mock_driver(folder)
    write_bundles(folder, [bundle_of(SWEEP)])

    def run(code: str) -> str:
        environment = {**os.environ, "LD_LIBRARY_PATH": str(folder)}
        command = [sys.executable, "-c", NO_MLIR + code]
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
        return done.stdout + done.stderr

    return run


def test_a_call_goes_to_the_gpu_when_there_is_one(python):
    printed = python("""
import numpy as np, texpr_mlir as texpr
from texpr_mlir.runtime.gpu import Gpu
program, acc = texpr.load("."), np.arange(4.0)
y = program(np.ones((3, 8)), np.arange(4), 0.5, 3, acc)
print(y.shape, y.dtype, np.isnan(y).all(), acc)
print(program(np.ones((0, 8)), [0], 0.5, 0, acc).shape)
with Gpu() as gpu:
    print(gpu.description, gpu.arch)
""")
    assert printed == "(3, 16) float32 True [0. 1. 2. 3.]\n(0, 16)\nMock GPU sm_90a\n"


def test_bench_times_a_built_bundle(python):
    printed = python("""
from texpr_mlir.cli.main import main
print(main("bench . --size R=3 --size C=8 --size T=2 --repeats 4".split()), flush=True)
print(main("bench . --size R=3 --size C=7 --size T=2".split()))
""")
    assert printed.startswith("sweep on Mock GPU: median 125.0 us, from 125.0 to 125.0, over 4 replays\n0\n1\n")
    assert "error: the condition `C % 8 == 0` does not hold" in printed
