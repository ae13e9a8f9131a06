"""What holds for every test."""

import gc
import inspect
import os

import pytest

os.environ["TEXPR_CACHE_DIR"] = ""  # None reads or fills the user's cache of compiled programs.
gc.set_threshold(100_000)  # As the `texpr` command does. It saves a tenth of the time.

collect_ignore = ["python/runtime/gpu_array_calls.py"]  # A program that a test runs on the stand-in driver.


def pytest_addoption(parser):
    parser.addoption("--every-arch", action="store_true", help="run each test program for all its architectures")


@pytest.fixture(autouse=True)
def quick_builds(request, monkeypatch, tmp_path_factory):
    """Tests of kernels do not optimise their stubs, and share a cache unless they may patch the compiler."""
    if request.path.parent.name in ("compiler", "explicit", "named") or request.path.stem == "test_programs":
        monkeypatch.setenv("CC", f"sh -c 'exec {os.environ.get('CC') or 'cc'} \"$@\" -O0' cc")  # The last -O wins.
        if "monkeypatch" not in inspect.signature(request.function).parameters:
            own = tmp_path_factory.getbasetemp()
            monkeypatch.setenv("TEXPR_CACHE_DIR", str(own.parent if "PYTEST_XDIST_WORKER" in os.environ else own))
