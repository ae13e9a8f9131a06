"""The cache of compiled programs."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import texpr_mlir as texpr
from texpr_mlir.bundle.compilation import Compilation
from texpr_mlir.files import cache

SOURCE = "const C = 2\npub fn f(x: [N]): [N] { y(i) = C * x(i) }"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TEXPR_CACHE_DIR", str(tmp_path))
    return tmp_path / "v1"


def test_another_process_compiles_nothing_unless_something_has_changed(monkeypatch):
    code = f"import texpr_mlir; print(texpr_mlir.compile({SOURCE!r}, arch='sm_80')([1], on='sim'))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[2.]\n"
    monkeypatch.setattr(Compilation, "lower", lambda *_: 1 / 0)
    monkeypatch.setattr("texpr_mlir.runtime.program.with_library", lambda *_: 1 / 0)
    program = texpr.compile(SOURCE, arch="sm_80")
    assert program([3], on="sim").tolist() == program([3], on="ref").tolist() == [6]
    for change in ({"defines": {"C": 3}}, {"dtype": "f16"}, {"arch": "sm_86"}, {"source": "\n" + SOURCE}):
        with pytest.raises(ZeroDivisionError):
            texpr.compile(**{"source": SOURCE, "arch": "sm_80"} | change)


def test_the_schedulers_warnings_are_given_from_the_cache_too(monkeypatch):
    source = "pub fn f(x: [4, N]): (y: [4]) { par 4 |r| { seq N |t| { y[r] = tanh(y[r] + x[r, t]) } } }"
    for _ in range(2):
        with pytest.warns(UserWarning, match="one thread takes a whole row") as caught:
            program = texpr.compile(source, arch="sm_80")
        assert [warning.filename for warning in caught] == [__file__]
        assert all(name.startswith("f.") for name in program.bundle.files)
        monkeypatch.setattr(Compilation, "lower", lambda *_: 1 / 0)


def test_a_damaged_entry_is_made_again(folder):
    files = {"a": b"first" * 50, "b": b"second"}
    cache.cached("key", lambda: files)
    [entry] = folder.iterdir()
    whole = entry.read_bytes()
    for at in range(len(whole)):
        for damaged in (whole[:at], whole[:at] + bytes([whole[at] ^ 0x55]) + whole[at + 1 :]):
            entry.write_bytes(damaged)
            assert cache.cached("key", lambda: files) == files
    assert cache.cached("key", dict) == files


def test_writers_of_one_entry_do_not_spoil_it(folder):
    files = {"a": os.urandom(100_000)}
    with ThreadPoolExecutor(8) as pool:
        assert all(got == files for got in pool.map(lambda n: cache.cached(n // 8, lambda: files), range(64)))
    assert len(list(folder.iterdir())) == 8


def test_the_entries_that_were_used_longest_ago_go(folder, monkeypatch):
    monkeypatch.setattr(cache, "_MAX_BYTES", 2500)
    for key in ("old", "older"):
        cache.cached(key, lambda: {"a": os.urandom(1000)})
    for entry in folder.iterdir():
        os.utime(entry, (1, 1))
    assert cache.cached("old", dict)
    cache.cached("new", lambda: {"a": os.urandom(1000)})
    assert cache.cached("old", dict) and not cache.cached("older", dict)


def test_a_folder_that_others_can_write_or_that_cannot_be_made_is_not_used(folder, monkeypatch):
    cache.cached("key", lambda: {"a": b"old"})
    folder.chmod(0o777)
    assert cache.cached("key", lambda: {"a": b"new"}) == {"a": b"new"}
    monkeypatch.setenv("TEXPR_CACHE_DIR", str(next(folder.iterdir())))
    assert cache.cached("key", lambda: {"a": b"new"}) == {"a": b"new"}
