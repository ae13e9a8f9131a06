"""A program whose shapes depend on data gives back all its memory, whichever call to the driver fails."""

import re
from collections import Counter
from pathlib import Path

import pytest

import texpr_mlir as texpr
from bundle.hand_lowered import HERE, STRICT, build_mock_driver, succeed
from texpr_mlir.files.folders import write_bundles

SOURCE = """pub fn f(x: [N]): (y: [?], z: [?]) {
    above() +=! i32(x(i) > 0)
    let y [above] = 1
    below() +=! i32(x(i) < 0) + i32(y[0])
    let z [below] = 2
}"""


@pytest.fixture(scope="module")
def application(tmp_path_factory):
    folder = tmp_path_factory.mktemp("failures")
    write_bundles(folder, [texpr.compile(SOURCE, arch="sm_90a").bundle])
    flags = ["-std=c99", *STRICT, "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    files = [Path(__file__).with_name("driver_failures.c"), folder / "f.c", build_mock_driver(folder)]
    succeed("cc", *flags, f"-I{folder}", f"-I{HERE}", f"-Wl,-rpath,{folder}", *files, "-o", folder / "main")
    return folder / "main"


@pytest.mark.parametrize("how", ["once", "for good"])
def test_each_failure_gives_a_status_and_frees_everything(application, how):
    messages = succeed(application, how, env={"ASAN_OPTIONS": "detect_leaks=0"}).splitlines()
    failed = Counter(re.fullmatch(r"f: error: (\w+) failed with .*", message)[1] for message in messages)
    assert (failed["cuMemcpyDtoHAsync_v2"], failed["cuStreamSynchronize"]) == (2, 3)
    assert failed["cuLaunchKernel"] >= 3 and failed["cuLibraryLoadData"] == failed["cuLibraryGetKernel"] > 1
