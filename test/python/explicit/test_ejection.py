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


def shallower(text):
    """Steps of 32 in place of 64."""
    text = text.replace("bf16[128, 64]", "bf16[128, 32]").replace("bf16[64, 128]", "bf16[32, 128]")
    text = re.sub(r"(k_start|k \* 64) \+: 64", r"\1 +: 32", text)
    return text.replace("seq 4 |k|", "seq 8 |k|").replace("k * 64", "k * 32")


EDITS = {
    "stages": lambda text: text.replace("ring = 4", "ring = 2"),
    "tile": shallower,
    "layout": lambda text: text.replace("bf16[128, 64] {shared", "bf16[128, 64] {shared, layout = swizzled(64)"),
}


@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_changes_the_ptx_and_keeps_the_answer(product, edit):
    text, instructions = product
    program, edited = built(EDITS[edit](text))
    a, b = (np.random.default_rng(0).integers(-3, 4, shape) for shape in [(128, 256), (256, 128)])
    assert edited != instructions
    np.testing.assert_array_equal(program(a, b, on="sim"), a @ b)


def test_an_ejected_product_is_about_a_page_in_the_users_names():
    sizes = dict.fromkeys("NMK", 4096)
    text = compilation_of(EXAMPLES_FOLDER / "matmul.texpr", "matmul", sizes, "bf16").eject_source(["sm_90a"])
    assert len(text.splitlines()) < 90 and "a_tile = a[" in text and "if aligned(16, a)" in text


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
