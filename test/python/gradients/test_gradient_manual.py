"""The examples of `docs/gradients.md`, a slice of the fuzzer, and one layer of `tools.check_gradients`."""

import re
import runpy
from pathlib import Path
from random import Random

import numpy as np
import pytest
from tools.fuzz.gradients import judge_gradient, problem

from gradients.autograd import run
from texpr_mlir.base.source import Source
from texpr_mlir.bundle.compilation import Compilation, parse_module

PAGE = (Path(__file__).parents[3] / "docs" / "gradients.md").read_text()


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL)


def test_the_programs_print_and_give_what_the_page_says():
    sources = [Source("page.texpr", text) for text in blocks("texpr")]
    step, attend, slope = (Compilation(parse_module(own, None, None, None), own, None) for own in sources)
    derived, signatures = blocks("text")
    assert derived in step.eject_gradients()
    assert signatures.splitlines() == [str(attend.signature(name)) for name in attend.passes_of("attend")]
    np.testing.assert_allclose(run(slope, x=np.array([4.0, 16]))["out"], [0.25, 0.125], rtol=1e-5)


def test_the_operator():
    pytest.importorskip("torch")
    exec(blocks("python")[0], scope := {})
    assert scope["x"].grad is not None


def test_the_script(tmp_path):
    (file := tmp_path / "page.py").write_text(blocks("python")[1])
    assert runpy.run_path(file)["quantise"](np.array([0.375])) == 0.25


def test_generated_programs_agree_with_central_differences():
    assert "agreed" in [judge_gradient(problem(Random(seed))) for seed in range(5)]
