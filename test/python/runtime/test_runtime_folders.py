import json

import pytest

import texpr_mlir as texpr
from bundle.hand_lowered import SWEEP, bundle_of, fixed
from texpr_mlir.files.folders import write_bundles, write_files
from texpr_mlir.files.host_compiler import with_library


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


def test_a_write_that_fails_changes_nothing(tmp_path):
    (tmp_path / "a").write_text("old")
    (tmp_path / "b").mkdir()
    with pytest.raises(IsADirectoryError):
        write_files(tmp_path, {"a": b"new", "b": b"new"})
    with pytest.raises(OSError, match="too long"):
        write_files(tmp_path / "deep" / "er", {"a": b"new", "b" * 999: b"new"})
    assert (names_in(tmp_path), (tmp_path / "a").read_text()) == (["a", "b"], "old")


def test_a_bundle_built_again_leaves_nothing_stale_and_loads_anew(tmp_path):
    write_bundles(tmp_path, [with_library(bundle_of(fixed("f")))])
    first = texpr.load(tmp_path)
    assert first.library.output_shapes([3], 2) == [2, 5]
    write_bundles(tmp_path, [bundle_of(fixed("f").replace("2x5", "7x1"), ("sm_80",))])
    assert names_in(tmp_path) == ["f.c", "f.h", "f.hpp", "f.json", "f.sm_80.ptx"]
    assert texpr.load(tmp_path, "f").library.output_shapes([3], 2) == [7, 1]


def test_load_says_what_is_wrong(tmp_path):
    def refusal(*name):
        with pytest.raises(texpr.LaunchError) as caught:
            texpr.load(tmp_path, *name)
        return str(caught.value)

    assert refusal().endswith("holds no bundle")
    write_bundles(tmp_path, [bundle_of(SWEEP), bundle_of(fixed("f"))])
    assert refusal().endswith("holds several bundles\nhelp: name one of f, sweep")
    assert "no bundle named `g`" in refusal("g")
    (tmp_path / "f.sm_80.ptx").unlink()
    assert "f.sm_80.ptx: No such file" in refusal("f")
    (tmp_path / "f.json").write_text(json.dumps({"format_version": 99}))
    assert "has format version 99" in refusal("f")
    (tmp_path / "f.json").write_text("[")
    assert "is not the manifest of a bundle" in refusal("f")


def test_a_missing_c_compiler_is_named(monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    with pytest.raises(texpr.CompileError, match="cannot run the C compiler `no-such-compiler`"):
        with_library(bundle_of(fixed("f")))
