import json
import os
import shutil

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import load

import texpr_mlir as texpr
from bundle.hand_lowered import SWEEP, bundle_of, fixed
from texpr_mlir.files.folders import write_bundles, write_files
from texpr_mlir.files.host_compiler import with_library, with_object
from texpr_mlir.files.weights import weights_file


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


def test_a_pipe_is_written_to_and_stays(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with open(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write_files(tmp_path, {"pipe": b"new"})
        assert reader.read() == b"new" and (tmp_path / "pipe").is_fifo()


def test_links_are_followed(tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "file").write_text("old")
    with open(tmp_path / "log", "wb", buffering=0) as log:  # As a shell redirects `/dev/stdout`.
        links = {"a": "../file", "b": "../missing", "c": f"/dev/fd/{log.fileno()}", "loop": "loop"}
        for name, target in links.items():
            (tmp_path / "out" / name).symlink_to(target)
        log.write(b"<")
        write_files(tmp_path / "out", dict.fromkeys("abc", b"new"))
        log.write(b">")
    with pytest.raises(OSError, match="symbolic links"):
        write_files(tmp_path / "out", {"loop": b"new"})
    assert [(tmp_path / name).read_text() for name in ("file", "missing", "log")] == ["new", "new", "<new>"]
    assert all((tmp_path / "out" / name).is_symlink() for name in links)


def test_a_build_without_weights_keeps_those_that_were_saved(tmp_path):
    bundle = bundle_of(fixed("f"))
    write_bundles(tmp_path, [bundle.with_compiled("f.safetensors", b"trained")])
    write_bundles(tmp_path, [bundle])
    assert (tmp_path / "f.safetensors").read_bytes() == b"trained"


def test_weights_are_stored_row_major_and_two_small_ones_to_a_byte():
    values = np.int8([[1, 2], [3, 4], [5, 6], [7, -1]]).T
    stored = load(weights_file({"wide": values, "small": values.astype(ml_dtypes.int4)}))
    assert (stored["wide"].tolist(), stored["small"].tolist()) == (values.tolist(), [[0x31, 0x75], [0x42, 0xF6]])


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


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("no-such-compiler", "cannot run the C compiler `no-such-compiler`"),
        ("true", "`true` could not compile f.c"),
        ("'cc", "the variable CC is not a command: no closing quotation"),
    ],
)
def test_a_bad_c_compiler_is_named(monkeypatch, command, message):
    monkeypatch.setenv("CC", command)
    with pytest.raises(texpr.CompileError, match=message):
        with_library(bundle_of(fixed("f")))


def test_a_c_compiler_may_have_a_relative_path(monkeypatch):
    monkeypatch.chdir(os.path.dirname(shutil.which("cc")))
    monkeypatch.setenv("CC", "./cc -g")
    assert with_object(bundle_of(fixed("f"))).files["f.o"].startswith(b"\x7fELF")
