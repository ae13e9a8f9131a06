"""`import`: what each file sees, and which file an error shows."""

import numpy as np
import pytest

import texpr_mlir as texpr
from texpr_mlir.cli.main import main

MAIN = "pub fn f(x: [N]): [N] {{ y(i) = {} }}"
SCALED = "const GAIN = 2\nfn scaled(v: f32): f32 { return GAIN * v }"


@pytest.fixture
def write(tmp_path):
    def files(text, **others):
        for name, other in others.items():
            (path := tmp_path / f"{name.replace('_', '/')}.texpr").parent.mkdir(exist_ok=True)
            path.write_bytes(other if isinstance(other, bytes) else other.encode())
        (tmp_path / "main.texpr").write_text(text)
        return tmp_path / "main.texpr"

    return files


def at_three(path, **options):
    return texpr.compile(path, arch="sm_80", **options)(np.array([3.0]), on="ref").item()


def test_a_file_keeps_its_own_names_where_another_hides_them(write):
    path = write('import "a.texpr"; const GAIN = 100\n' + MAIN.format("scaled(x(i)) + GAIN"), a=SCALED)
    assert (at_three(path), at_three(path, defines={"GAIN": 10})) == (106, 16)


def test_paths_start_from_the_importing_file_and_defines_reach_it(write):
    outer = b'\xef\xbb\xbfimport "b.texpr"\r\npub fn g(x: [N]): [N] { y(i) = scaled(x(i)) }\r\n'
    text = 'import "sub/a.texpr"\nimport "sub/../sub/b.texpr"\n' + MAIN.format("scaled(g(x)[i])")
    path = write(text, sub_a=outer, sub_b=SCALED)
    assert (at_three(path), at_three(path, defines={"GAIN": 3})) == (12, 27)


def test_a_function_that_is_passed_is_the_callers(write):
    twice = "fn g(v: f32): f32 { return 0 }\nfn abs(v: f32): f32 { return 0 }\n"
    twice += "fn twice(h, v: f32): f32 { return h(h(v)) }"
    own = 'import "a.texpr"\nfn g(v: f32): f32 { return v + 1 }\n'
    assert at_three(write(own + MAIN.format("twice(g, x(i)) + twice(texpr.abs, -x(i))"), a=twice)) == 8


def test_two_imports_may_disagree_on_a_name_that_is_not_used(write):
    text = 'import "a.texpr"\nimport "b.texpr"\n' + MAIN.format("x(i) * GAIN")
    assert at_three(write(text, a=SCALED, b=SCALED.replace("* v", "+ v"))) == 6


def test_a_change_to_an_imported_file_gets_past_the_cache(write, tmp_path, monkeypatch):
    monkeypatch.setenv("TEXPR_CACHE_DIR", str(tmp_path / "cache"))
    for gain in (2, 5):
        path = write('import "a.texpr"\n' + MAIN.format("scaled(x(i))"), a=SCALED.replace("2", str(gain), 1))
        assert texpr.compile(path, arch="sm_80")(np.ones(1), on="sim").tolist() == [gain]


def test_import_is_a_name_elsewhere():
    assert at_three("pub fn f(import: [N]): [N] { let t = import\n y(i) = t(i) }") == 3


@pytest.mark.parametrize(
    ("use", "others", "fragments"),
    [
        ("GAIN", {"a": SCALED, "b": "const GAIN = 2.0"}, ["two imports define `GAIN`", "a.texpr:1", "b.texpr:1"]),
        ("scaled(x(i))", {"a": SCALED, "b": SCALED}, ["main.texpr:3", "two imports define `scaled`"]),
        ("1", {"a": 'import "b.texpr"', "b": 'import "a.texpr"'}, ["b.texpr:1", "`a.texpr` imports `b.texpr` imports"]),
        ("1", {"a": 'import "main.texpr"', "b": ""}, ["cycle"]),
        ("1", {"a": ""}, ["main.texpr:2", "there is no file `b.texpr`"]),
        ("1", {"a": 'import "texpr/n.texpr"', "b": ""}, ["the library has `texpr/nn.texpr`"]),
        ("1", {"a": "import nn", "b": ""}, ["a.texpr:1", "a path in double quotes"]),
        ("1", {"a": b"// \xff", "b": ""}, ["a.texpr:1:4", "not UTF-8"]),
        (
            "g(x(i))",
            {"a": "\nfn g(v: f32): f32 { return v + N }", "b": ""},
            ["a.texpr:2", "return v + N }", "in the call"],
        ),
        ("g(x)[i]", {"a": "fn g(x: [N]): [N] { par N |i| { y[i] = x[N] } }", "b": ""}, ["a.texpr:1", "y[i] = x[N]"]),
    ],
)
def test_an_error_shows_the_right_file(write, use, others, fragments):
    with pytest.raises(texpr.CompileError) as failure:
        texpr.compile(write('import "a.texpr"\nimport "b.texpr"\n' + MAIN.format(use), **others), arch="sm_80")
    assert [fragment for fragment in fragments if fragment not in str(failure.value)] == []


def test_a_bad_index_names_the_imported_file(write):
    pick = "\nfn pick(x: [N]): [N] { y(i) = x(i32(x(i))) }"
    text = 'import "a.texpr"\n\npub fn f(x: [N], at: i32[N]): [N] { let p = pick(x); y(i) = p(i) + x(at(i)) }'
    program = texpr.compile(write(text, a=pick), arch="sm_80")
    for on in ("ref", "sim"):
        for x, at, place in [([3.0], 0, "a.texpr:2:"), ([0.0], 5, "main.texpr:3:")]:
            with pytest.raises(texpr.LaunchError, match=place):
                program(np.array(x), np.array([at]), on=on)


def test_only_own_entry_points_are_built_and_the_depfile_lists_every_file(write, tmp_path):
    path = write('import "a #1.texpr"\n' + MAIN.format("x(i)"), **{"a #1": MAIN.format("0").replace(" f(", " g(")})
    out = tmp_path / "out"
    assert main(["build", str(path), "--arch", "sm_80", "-o", str(out), "--depfile", str(out / "f.d")]) == 0
    assert [header.name for header in out.glob("*.h")] == ["f.h"]
    assert (out / "f.d").read_text() == f"{out}/f.c: {tmp_path}/a\\ \\#1.texpr {path}\n"
