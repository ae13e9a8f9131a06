"""Marks are a part of the module: they print, parse back, and outlast the passes."""

import re

import pytest

import texpr_mlir as texpr
from agreement import assert_right
from explicit_programs import JOINED, STEERED
from round_trip import compilation_of
from texpr_mlir.cli import opt
from texpr_mlir.cli.main import main

ATTENTION = """
pub fn f(q: bf16[256, 64], k: bf16[256, 64], v: bf16[256, 64]): bf16[256, 64] {
    @via(mma) s(i, j) +=! q(i, d) * k(j, d)
    m(i) max=! s(i, j)
    e(i, j) = exp(s(i, j) - m(i))
    z(i) +=! e(i, j)
    @via(mma) o(i, d) +=! bf16(e(i, j)) * v(j, d)
    y(i, d) = o(i, d) / z(i)
}"""
GRADIENT = """
pub fn f(a: bf16[256, 256], b: bf16[256, 256]): (c: f32[256, 256], da: bf16[256, 256]) {
    @tile(64, 96, 32) c(i, j) +=! a(i, k) * b(k, j)
    loss() +=! tanh(c(i, j))
    da = grad(loss, a)
}"""


def ejected(path, capsys, *flags):
    assert main(["eject", str(path), "--arch", "sm_90a", *flags]) == 0
    return capsys.readouterr().out


@pytest.mark.parametrize(
    ("source", "sign"),
    [
        (STEERED, "[64, 32] {shared, ring = 3}"),
        (ATTENTION, "@via(mma)"),
        (JOINED, "ring = 3"),
        (GRADIENT, "f32[64, 96]"),
    ],
    ids=["product", "attention", "by hand", "gradient"],
)
def test_a_module_keeps_its_marks_as_plain_text(source, sign, tmp_path, capsys):
    (tmp_path / "f.mlir").write_text(str(texpr.parse(source)))
    assert sign in ejected(tmp_path / "f.mlir", capsys, "--bound")
    assert "texpr.asked" not in ejected(tmp_path / "f.mlir", capsys, "--mlir")


def test_a_gradient_is_not_held_to_the_tile_of_its_statement():
    text = compilation_of(GRADIENT).eject_source(["sm_90a"], bound=True)
    tiles = {name: set(re.findall(rf"let {name}\d*: f32\[(.*?)\] {{reg", text)) for name in ("c", "d_a")}
    assert tiles["c"] == {"64, 96"} and tiles["d_a"] and "64, 96" not in tiles["d_a"]


@pytest.mark.parametrize(
    ("first", "second", "arch"),
    [("@tile(64, 32, 64)", "", "sm_90a"), ("", "@tile(64, 64, 32)", "sm_80")],
)
def test_attention_takes_the_tile_of_either_product(first, second, arch):
    source = ATTENTION.replace("@via(mma)", first, 1).replace("@via(mma)", second)
    assert "let s: f32[64, 32] {reg" in compilation_of(source).eject_source([arch], bound=True)
    assert assert_right(texpr.compile(source, arch=arch))[1]["launches"] == 1


def test_a_tile_that_attention_cannot_take_is_refused_with_those_that_it_can():
    source = ATTENTION.replace("@via(mma)", "@tile(64, 32, 64)", 1).replace("@via(mma)", "@tile(128, 64, 32)")
    with pytest.raises(texpr.CompileError, match=r"(?s):7:.*tiles of \[128, 64, 32\].*it takes \[64, 64, 32\]$"):
        texpr.compile(source, arch="sm_90a")


def test_marks_are_no_part_of_what_a_tuning_file_is_for():
    plain = STEERED.replace("@tile(64, 128, 32) @pipeline(3)", "")
    assert plain != STEERED and compilation_of(plain).fingerprint("f") == compilation_of(STEERED).fingerprint("f")


@pytest.mark.parametrize(
    "asked",
    [
        "3",
        "{pipeline = 3}",
        '{pipeline = {choice = "three", statement = 1}}',
        "{pipeline = {choice = -1, statement = 1}}",
        "{warps = {choice = 4, statement = 1}}",
        "{colour = {choice = 4, statement = 1}}",
        '{spread = {choice = "(", statement = 1}}',
    ],
)
def test_marks_that_make_no_sense_are_refused(asked, tmp_path, capsys):
    (file := tmp_path / "f.mlir").write_text(
        f"func.func @f() {{\n  texpr.par (%i) in (4) {{}} {{texpr.asked = {asked}}}\n  return\n}}"
    )
    assert main(["check", str(file)]) == 1
    assert "f.mlir:2:3: error: `texpr.asked` takes marks" in capsys.readouterr().err


def test_the_stages_leave_a_kernel_by_hand_as_it_is(tmp_path, capsys):
    (file := tmp_path / "f.texpr").write_text("""
pub fn f(x: f32[64, 4], mut y: f32[64, 4]) {
    @grid @threads(64) par 1 { @thread par 64 |t| { seq 4 |k| { y[t, k] = x[t, k] } } }
}""")
    (module := tmp_path / "f.mlir").write_text(str(texpr.parse(file)))
    assert opt.main([str(module), "--texpr-check-stage", "--texpr-normalise-stage", "--texpr-schedule-stage"]) == 0
    assert re.findall(r"func\.func|texpr\.seq|texpr\.par \w+", capsys.readouterr().out) == [
        *("func.func", "texpr.par grid", "texpr.par thread", "texpr.seq")
    ]
