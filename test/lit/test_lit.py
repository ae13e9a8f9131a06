"""Run each lit test from pytest."""

import subprocess
import sysconfig
from pathlib import Path

import pytest

FOLDER = Path(__file__).parent
LIT = Path(sysconfig.get_path("scripts"), "lit")
TESTS = sorted([*FOLDER.rglob("*.mlir"), *FOLDER.rglob("*.texpr")])


@pytest.mark.parametrize("path", TESTS, ids=lambda path: str(path.relative_to(FOLDER)))
def test_lit(path, tmp_path):
    done = subprocess.run([LIT, "-v", "-j1", f"-Dscratch={tmp_path}", path], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
