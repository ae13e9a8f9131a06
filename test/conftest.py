"""What holds for every test."""

import gc
import inspect
import os
import zlib

import pytest

os.environ["TEXPR_CACHE_DIR"] = ""  # None reads or fills the user's cache of compiled programs.
gc.set_threshold(100_000)  # As the `texpr` command does. It saves a tenth of the time.

collect_ignore = ["python/runtime/gpu_array_calls.py"]  # A program that a test runs on the stand-in driver.


def pytest_addoption(parser):
    parser.addoption("--every-arch", action="store_true", help="run each test for all its architectures")


def pytest_collection_modifyitems(config, items):
    """Of the tests that differ only in `arch`, keep one. The latest architecture has two thirds of them."""
    alike = {}
    for item in [] if config.getoption("--every-arch") else items:
        if arch := getattr(item, "callspec", None) and item.callspec.params.get("arch"):
            alike.setdefault(item.nodeid.replace(str(arch), ""), []).append(item)
    spare = set()
    for name, own in alike.items():
        spare |= set(own) - {own[-1 if zlib.crc32(name.encode()) % 3 else 0]}
    items[:] = [item for item in items if item not in spare]


@pytest.fixture(autouse=True)
def quick_builds(request, monkeypatch, tmp_path_factory):
    """Tests of kernels do not optimise their stubs, and share a cache unless they may patch the compiler."""
    if request.path.parent.name in ("compiler", "explicit", "named") or request.path.stem == "test_programs":
        if request.path.stem == "test_named_records":  # It builds the package.
            return
        monkeypatch.setenv("CC", f"sh -c 'exec {os.environ.get('CC') or 'cc'} \"$@\" -O0' cc")  # The last -O wins.
        if "monkeypatch" not in inspect.signature(request.function).parameters:
            own = tmp_path_factory.getbasetemp()
            monkeypatch.setenv("TEXPR_CACHE_DIR", str(own.parent if "PYTEST_XDIST_WORKER" in os.environ else own))
