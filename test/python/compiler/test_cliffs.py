"""`build` warns where a program falls off a cliff, and nowhere else."""

from pathlib import Path

import pytest

from case import EXAMPLES_FOLDER
from round_trip import compilation_of
from texpr_mlir.cli.main import main

SQUARE = "pub fn f(a: bf16[4096, 128], b: {}[4096, 128]): {} {{\n{}\n}}"
SCORES = "s(i, j) +=! a(i, k) * b(j, k)"
MASKED = "s(i, j) +=! k > i ? 0 : a(i, k) * b(j, k)"
CHOSEN = "s(i, j) +=! b(j, k) ? a(i, k) : -a(i, k)"
SHIFTED = "s(i, j) +=! (a(i, k) - a[0, 0]) * b(j, k)"
CENTRED = "s(i, j) +=! (a(i, k) - a(i, 0)) * (b(j, k) - b(j, 0))"
EXPERTS = """pub fn f(x: bf16[M, {0}K], w: bf16[E, {0}N, K], e: i32[M]): [M, {0}N] {{
    y(m, {1}n) +=! x(m, {1}k) * w(e(m), {1}n, k)
}}"""
RECURRENCE = """pub fn f(x: [4, {}]): (y: [4]) {{ par 4 |r| {{
    seq {} |t| {{ y[r] = tanh(y[r] + x[r, t]) }}
}} }}"""


def warnings_of(source, fn=None):
    compilation = compilation_of(source, fn)
    return compilation.cliffs(compilation.lower(compilation.names[0], ["sm_90a"]))


@pytest.mark.parametrize(
    ("source", "message", "advice"),
    [
        (SQUARE.format("f32", "[4096, 4096]", SCORES), "does not run on the tensor cores", "with `bf16(...)`"),
        (
            SQUARE.format("bf16", "[4096]", SCORES + "; y(i) +=! s(i, j) * s(j, i)").replace("4096", "N"),
            "`s` is stored whole, as `f32[N, N]`",
            "texpr explain",
        ),
        (SQUARE.format("bf16", "[4096, 4096]", SCORES + " - a(j, k) * b(i, k)"), "tensor cores", "a sum of its own"),
        (SQUARE.format("f32", "[4096, 4096]", MASKED).replace("bf16", "i8"), "product of `i8`", "with `bf16(...)`"),
        (SQUARE.format("bool", "[4096, 4096]", CHOSEN), "product of `bf16`", "multiply by the condition"),
        (SQUARE.format("i8", "i32[4096, 4096]", SHIFTED).replace("bf16", "u8"), "product of `u8`", "each zero point"),
        (SQUARE.format("bf16", "[4096, 4096]", CENTRED), "product of `bf16`", "round each factor"),
        (EXPERTS.format("", ""), "product of `bf16`", "sort the rows"),
        (RECURRENCE.format("N", "N"), "one thread takes a whole row of `x`", "statements of their own"),
    ],
    ids=[
        "tensor cores",
        "temporary",
        "two products",
        "masked bytes",
        "choice",
        "zero point",
        "means",
        "experts",
        "thread",
    ],
)
def test_a_cliff_is_shown_at_its_line(source, message, advice):
    [warning] = warnings_of(source)
    assert "f.texpr:2:" in warning and message in warning and advice in warning


@pytest.mark.parametrize(
    "source",
    [
        SQUARE.format("bf16", "[4096]", SCORES + "; y(i) max=! s(i, j)"),
        "pub fn f(x: [K], w: bf16[N, K]): [N] { y(n) +=! x(k) * w(n, k) }",
        EXPERTS.format("H, ", "h, "),
        RECURRENCE.format(100, 100),
        EXAMPLES_FOLDER / "softmax.texpr",
    ],
    ids=["fused", "one token", "a cache for each row", "short rows", "softmax"],
)
def test_a_good_schedule_has_no_warning(source):
    assert warnings_of(source) == []


def test_build_prints_each_warning_once(tmp_path, capsys):
    Path(file := tmp_path / "f.texpr").write_text(RECURRENCE.format("N", "N"))
    assert main(["build", str(file), "-o", str(tmp_path / "out")]) == 0
    assert capsys.readouterr().err.count("warning: one thread") == 1
