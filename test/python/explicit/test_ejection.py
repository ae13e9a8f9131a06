"""What `texpr eject` prints builds to the same PTX, and edits of it change the PTX and keep the answer."""

import re

import numpy as np
import pytest

import texpr_mlir as texpr
from case import EXAMPLES_FOLDER
from programs import PROGRAMS
from round_trip import assert_round_trip, compilation_of, instructions_of
from texpr_mlir.base.architectures import DEFAULT_ARCHITECTURES
from texpr_mlir.runtime.program import Program

# The examples, the hand-written kernels, and one program of each kind of schedule that they lack.
OTHERS = ("product-of-fixed-sizes", "attention for decoding", "private histogram", "two layers")
OTHERS += ("one query in a window", "a norm, two products and a cache")
CASES = [case for case in PROGRAMS if case.name in OTHERS or case.name.startswith(("example", "explicit"))]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_a_program_survives_ejection(case):
    """On one architecture, to save time. `python -m tools.round_trip` takes every program, on both."""
    arch = (case.archs or DEFAULT_ARCHITECTURES)[-1]
    assert_round_trip(compilation_of(case.source, case.fn, case.defines, case.dtype), [arch])


@pytest.mark.parametrize(("file", "archs"), [("matmul.texpr", ["sm_80", "sm_90a"]), ("linear_algebra.py", ["sm_80"])])
def test_a_file_of_several_entry_points_survives_ejection(file, archs):
    text = assert_round_trip(compilation_of(EXAMPLES_FOLDER / file, defines={"N": 40, "M": 24, "K": 16}), archs)
    assert all(text.count(f"@schedule({arch})") > 1 for arch in archs)


@pytest.fixture(scope="module")
def product():
    source = """pub fn f(a: bf16[128, 256], b: bf16[256, 128]): (c: f32[128, 128]) {
        @tile(128, 128, 64) @pipeline(4) c(i, j) +=! a(i, k) * b(k, j)
    }"""
    text = compilation_of(source).eject_source(["sm_90a"])
    return text, built(text)[1]


def built(text):
    compilation = compilation_of(text)
    [lowered] = compilation.lower("f", None, schedule=False)
    return Program(compilation.bundle([lowered])), instructions_of(lowered.ptx)


EDITS = {
    "stages": lambda text: text.replace("Pipeline = 4", "Pipeline = 2"),
    "depth": lambda text: text.replace("Tk = 64", "Tk = 32"),
    "rows": lambda text: text.replace("Trow = 128", "Trow = 64"),
}


@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_changes_the_ptx_and_keeps_the_answer(product, edit):
    text, instructions = product
    program, edited = built(EDITS[edit](text))
    a, b = (np.random.default_rng(0).integers(-3, 4, shape) for shape in [(128, 256), (256, 128)])
    assert edited != instructions
    np.testing.assert_array_equal(program(a, b, on="sim"), a @ b)


@pytest.mark.parametrize(
    ("file", "fn", "sizes", "most_lines", "name"),
    [
        ("linear.texpr", None, dict.fromkeys("MNK", 4096), 30, "x_tile"),
        ("linear.texpr", None, {}, 150, "w_tile"),
        ("attention.texpr", "causal", {"B": 4, "H": 16, "S": 4096, "T": 4096}, 60, "k_tile"),
    ],
    ids=["fixed", "dynamic", "causal"],
)
def test_an_ejected_schedule_is_short_and_in_the_users_names(file, fn, sizes, most_lines, name):
    text = compilation_of(EXAMPLES_FOLDER / file, fn, sizes).eject_source(["sm_90a"])
    assert len(text.splitlines()) <= most_lines and f"let {name}" in text and not re.search(r"\bn\d+\b", text)


def test_a_tile_that_no_longer_divides_its_extent_is_refused(product):
    with pytest.raises(texpr.CompileError, match="256 % Tk == 0"):
        built(product[0].replace("Tk = 64", "Tk = 96"))


@pytest.mark.parametrize(
    ("marks", "message"),
    [
        ("@warps(64)", "up to 32 warps"),
        ("@warps(8) @teams(2)", r"`@teams` needs `@warps\(4\)`"),
        ("@share(2)", "a multiple of 2 rows"),
        ("@threads(128) @teams(2)", "is for a tile kernel"),
        ("@pipeline(40)", "bytes of shared memory"),
    ],
)
def test_a_mark_that_does_not_fit_is_an_error(product, marks, message):
    with pytest.raises(texpr.CompileError, match=message):
        built(re.sub("@grid .* par", f"@grid {marks} par", product[0]))


def test_an_edited_index_is_checked_again():
    text = compilation_of("pub fn f(x: f32[8, 64]): f32[8, 64] { y(i, j) = x(i, j) + 1 }").eject_source(["sm_80"])
    with pytest.raises(texpr.CompileError, match="out of bounds"):
        compilation_of(re.sub(r"= x\[", "= x[1 + ", text))


def test_the_hand_written_product_has_the_automatic_ones_main_loop():
    def main_loop(compilation, name):
        [lowered] = compilation.lower(name, ["sm_90a"])
        first = instructions_of(lowered.ptx.split(".entry")[1])
        words = [word for line in first for word in line.split()[:1] if word.startswith(("wgmma", "mbarrier.try"))]
        return words[words.index("wgmma.fence.sync.aligned;") - 1 :][:8]

    path, sizes = EXAMPLES_FOLDER / "warp_specialised.texpr", dict.fromkeys("NMK", 4096)
    automatic = compilation_of(EXAMPLES_FOLDER / "matmul.texpr", "matmul", sizes, "bf16")
    assert main_loop(compilation_of(path), "product") == main_loop(automatic, "matmul")
    assert len(path.read_text().splitlines()) < 80
