"""What holds for every test."""

import gc
import os

import pytest

os.environ["TEXPR_CACHE_DIR"] = ""  # None reads or fills the user's cache of compiled programs.
gc.set_threshold(100_000)  # As the `texpr` command does. It saves a tenth of the time.

collect_ignore = ["python/runtime/gpu_array_calls.py"]  # A program that a test runs on the stand-in driver.


@pytest.fixture(autouse=True)
def quick_stubs(request, monkeypatch):
    """Tests of kernels do not optimise their stubs, which saves a tenth of the time. The last -O wins."""
    if request.path.parent.name in ("compiler", "explicit") or request.path.stem == "test_programs":
        monkeypatch.setenv("CC", f"sh -c 'exec {os.environ.get('CC') or 'cc'} \"$@\" -O0' cc")
