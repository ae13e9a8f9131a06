"""A real stub under stress, on the stand-in driver and under the sanitizers."""

import re
import subprocess

import pytest

import texpr_mlir as texpr
from bundle.hand_lowered import CUDA_INCLUDE, HERE, succeed
from texpr_mlir.files.folders import write_bundles
from texpr_mlir.sim import run_command
from texpr_mlir.sim.binaries import binary
from texpr_mlir.sim.driver.api import Driver
from texpr_mlir.sim.driver.status import Status

STRESS = HERE / "stress.c"
SOURCE = """pub fn gather(x: i32[N], picks: i32[M]): (y: i32[M]) {
    if prefer(M > 4) { y(i) = x(picks(i)) } else { par M |i| { y[M - 1 - i] = x[picks[M - 1 - i]] } }
}"""
FAIL_AT = 1000


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stress")
    write_bundles(folder, [texpr.compile(SOURCE, arch="sm_90a").bundle])
    return folder


@pytest.fixture(scope="module", params=["address,undefined", "thread"])
def command(request, folder):
    flags = [f"-fsanitize={request.param}", "-fno-sanitize-recover=all", "-g"]
    stub, executable = folder / "gather.o", folder / request.param
    succeed("cc", "-std=c99", *flags, "-c", folder / "gather.c", "-o", stub)
    symbols = set(re.findall(r"\btexpr_gather(_\w+)\(", (folder / "gather.c").read_text()))
    for n in range(100):
        renames = (f"--redefine-sym=texpr_gather{suffix}=texpr_gather{n}{suffix}" for suffix in symbols)
        succeed("objcopy", *renames, stub, folder / f"copy{n}.o")
    copies = "-DCOPIES=" + " ".join(f"X({n})" for n in range(100))
    inputs = [STRESS, stub, *folder.glob("copy*.o"), binary("libcuda.so.1")]
    succeed("cc", *flags, copies, CUDA_INCLUDE, f"-I{folder}", *inputs, "-pthread", "-o", executable)
    # The thread sanitizer cannot start where addresses are more random than it expects.
    can_fix_addresses = subprocess.run("setarch -R true", shell=True, capture_output=True).returncode == 0
    return [*["setarch", "-R"] * can_fix_addresses, str(executable)]


@pytest.fixture(autouse=True)
def failing_driver(monkeypatch):
    """Asking for device FAIL_AT + n makes the nth call from then on fail. FAIL_AT itself says if that has happened."""
    answer = Driver.answer

    def answer_or_fail(driver, name, context, words, data):
        left = getattr(driver, "calls_left", -1) - 1
        if name == "device" and words[0] >= FAIL_AT:
            driver.calls_left = words[0] - FAIL_AT
            return Status.SUCCESS if left < 0 else Status.INVALID_DEVICE, (0,), b""
        driver.calls_left = left
        return (Status.OUT_OF_MEMORY, (), b"") if left == 0 else answer(driver, name, context, words, data)

    monkeypatch.setattr(Driver, "answer", answer_or_fail)
    monkeypatch.setenv("ASAN_OPTIONS", "detect_leaks=0")
    monkeypatch.setenv("TSAN_OPTIONS", "atexit_sleep_ms=0")


@pytest.mark.parametrize("name", re.findall(r"^  SCENARIO\((\w+)\);", STRESS.read_text(), re.MULTILINE))
def test_scenario(folder, command, name, capfd):
    assert (run_command(folder, [*command, name], devices=2), *capfd.readouterr()) == (0, "", "")


def test_the_simulator_fails_an_application_that_never_learns_of_a_bad_index(folder, command, capfd):
    assert run_command(folder, command) == 1
    assert "<source>:2:31: error: an index is out of bounds\nnote: the application never" in capfd.readouterr().err
