"""Real C programs on the stand-in driver."""

import hashlib
import importlib.metadata
import json
import struct
import subprocess
import sys
from pathlib import Path

import pytest

from sim.harness import kernel_text
from texpr_mlir.base.errors import LaunchError
from texpr_mlir.sim import Simulator, run_command
from texpr_mlir.sim.binaries import binary

CUDA = Path(str(importlib.metadata.distribution("nvidia-cuda-nvcc").locate_file("nvidia/cu13")))
BODY = """
ld.param.s16 %r0, [amount]; ld.global.b32 %r1, [%mine0]; add.s32 %r1, %r1, %r0; st.global.b32 [%mine0], %r1;
red.global.add.u32 [total], 1;"""


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    path = tmp_path_factory.mktemp("bundle")
    ptx, cubin = path / "add.sm_90a.ptx", path / "add.cubin"
    ptx.write_text(kernel_text(BODY, 1, header=".global .u32 total;", parameters=".param .s16 amount, "))
    subprocess.run([CUDA / "bin/ptxas", "-arch=sm_90a", ptx, "-o", cubin], check=True)
    image = {"arch": "sm_90a", "ptx": ptx.name, "cubin_sha256": hashlib.sha256(cubin.read_bytes()).hexdigest()}
    (path / "add.json").write_text(json.dumps({"images": [image]}))
    (path / "a_stranger.json").write_text("[]")
    source = Path(__file__).with_name("application.c")
    command = ["cc", f"-I{CUDA / 'include'}", f'-DCUBIN="{cubin}"', source, binary("libcuda.so.1"), "-pthread"]
    subprocess.run([*command, "-o", path / "application"], check=True)
    subprocess.run([*command, "-shared", "-fPIC", "-o", path / "libadd.so"], check=True)
    return path


def application(bundle, scenario):
    return [str(bundle / "application"), str(bundle / "add.cubin"), scenario]


@pytest.mark.parametrize("scenario", ["threads", "devices", "events", "capture"])
def test_correct_program(bundle, capfd, scenario):
    status = run_command(bundle, application(bundle, scenario), devices=2, multiprocessors=7)
    assert (status, *capfd.readouterr()) == (0, f"{scenario} done\n", "")


def test_refusals_are_explained_and_fail_the_run_even_if_the_program_goes_on(bundle, capfd):
    assert run_command(bundle, application(bundle, "refusals")) == 1
    output, errors = capfd.readouterr()
    assert output == "refusals done\n"
    for expected in (
        "grid is (0, 1, 1)",
        "grid is (1, 65536, 1)",
        "may have 49152",
        "may have 232448",
        "strides (20,)",
    ):
        assert expected in errors


def test_fault_fails_the_context(bundle, capfd):
    assert run_command(bundle, application(bundle, "overrun")) == 1
    output, errors = capfd.readouterr()
    assert output == "overrun done\n"
    assert errors.startswith(f"{bundle / 'add.sm_90a.ptx'}:")
    assert errors.count("error: read of 4 bytes is out of bounds") == 1


@pytest.mark.parametrize(
    ("machine", "expected"),
    [
        ({"arch": "sm_80"}, "load(argv[1]): CUDA_ERROR_NO_BINARY_FOR_GPU"),
        ({"driver_version": 12080}, "load(argv[1]): CUDA_ERROR_INVALID_IMAGE"),
        ({"devices": 0}, "cuInit(0): CUDA_ERROR_NO_DEVICE"),
    ],
)
def test_unsuitable_machine(bundle, capfd, machine, expected):
    assert run_command(bundle, application(bundle, "threads"), **machine) == 3
    assert capfd.readouterr().out == expected + "\n"


def test_cubin_from_another_bundle(bundle, tmp_path, capfd):
    assert run_command(tmp_path, application(bundle, "threads")) == 3
    assert f"a cubin that no bundle in `{tmp_path}` lists" in capfd.readouterr().err


def test_each_process_of_a_script_has_its_own_driver(bundle, capfd):
    command = ["sh", "-c", '"$@" & "$@"; wait', "sh", *application(bundle, "threads")]
    assert run_command(bundle, command) == 0
    assert capfd.readouterr().out == "threads done\n" * 2


def test_status_of_a_command(tmp_path):
    assert run_command(tmp_path, ["sh", "-c", "exit 7"]) == 7
    assert run_command(tmp_path, ["sh", "-c", "kill -TERM $$"]) == 143
    with pytest.raises(LaunchError, match=r"cannot run .*missing.*No such file"):
        run_command(tmp_path, [str(tmp_path / "missing")])
    with pytest.raises(LaunchError, match="cannot simulate `sm_70`"):
        run_command(tmp_path, ["true"], arch="sm_70")


def test_simulator_as_a_device(bundle):
    with Simulator() as simulator:
        words = simulator.allocate(8)
        simulator.write(words, struct.pack("2i", 10, 20))

        def add(count):
            simulator.launch(bundle / "libadd.so", "add", [count], [struct.pack("h", -3)], [words], 0)

        add(2)
        assert struct.unpack("2i", simulator.read(words, 8)) == (7, 17)
        stats = simulator.stats
        assert (stats["launches"], stats["bytes_read"], stats["bytes_written"]) == (1, 16, 16)
        assert stats["instructions"]["red.global.add.u32"] == 1
        with pytest.raises(LaunchError, match=r"add.sm_90a.ptx:\d+:\d+: error: read of 4 bytes is out of bounds"):
            add(3)
        with pytest.raises(LaunchError, match=r"^the stub says no$"):
            add(-1)
        add(1)  # A fault does not outlast its call.
        assert struct.unpack("i", simulator.read(words, 4)) == (4,)


def test_memory_of_the_device():
    with Simulator("sm_80") as simulator:
        assert simulator.description == "the simulator (sm_80)"
        empty, address = simulator.allocate(0), simulator.allocate(4)
        assert empty != address
        assert address % 256 == 0
        assert simulator.read(empty, 0) == b""
        with pytest.raises(LaunchError, match="out of bounds"):
            simulator.write(address, bytes(5))
        simulator.free(address)
        with pytest.raises(LaunchError, match="not the start of an allocation"):
            simulator.free(address)
        with pytest.raises(LaunchError, match="no room"):
            simulator.allocate(2**50)


def test_simulator_loads_no_mlir():
    script = "import sys, texpr_mlir.sim; sys.exit('mlir' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
