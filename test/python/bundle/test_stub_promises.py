"""The stub's behaviour, on a mock driver and under the address and undefined-behaviour sanitizers."""

import re
import subprocess

import pytest

from bundle.hand_lowered import HERE, SWEEP, build_mock_driver, bundle_of, fixed, succeed
from texpr_mlir.files.folders import write_bundles
from texpr_mlir.runtime.gpu import why_no_gpu

SCENARIOS = HERE / "stub_scenarios.c"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stubs")
    ampere = bundle_of(SWEEP.replace("@sweep", "@ampere"), ("sm_80",))
    choices = bundle_of((HERE / "choices.mlir").read_text())
    write_bundles(folder, [bundle_of(SWEEP), ampere, bundle_of(fixed("idle")), choices])
    return folder


@pytest.fixture(scope="module")
def scenarios(folder):
    driver, executable = build_mock_driver(folder), folder / "scenarios"
    sanitize = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    includes = [f"-I{folder}", f"-Wl,-rpath,{folder}"]
    succeed("cc", "-std=c99", *sanitize, *includes, SCENARIOS, *folder.glob("*.c"), driver, "-o", executable)
    return executable


@pytest.mark.parametrize("name", re.findall(r"^  SCENARIO\((\w+)\);", SCENARIOS.read_text(), re.MULTILINE))
def test_scenario(scenarios, name):
    done = subprocess.run([scenarios, name], capture_output=True, text=True, env={"ASAN_OPTIONS": "detect_leaks=0"})
    assert (done.returncode, done.stdout + done.stderr) == (0, "")


@pytest.mark.skipif("was found" not in (why_no_gpu() or ""), reason="this machine has a CUDA driver")
def test_an_application_starts_without_a_driver(folder, tmp_path):
    (tmp_path / "main.c").write_text(
        '#include <stdio.h>\n#include "idle.h"\n'
        'int main(void) { int status = texpr_idle_init(); printf("%d %s", status, texpr_idle_error()); }'
    )
    succeed("cc", f"-I{folder}", tmp_path / "main.c", folder / "idle.c", "-o", tmp_path / "main")
    assert succeed(tmp_path / "main").startswith("2 idle: error: no CUDA driver was found")
