"""The programs and commands of the tutorial, and of the page of examples."""

import doctest
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import texpr_mlir as texpr
from case import EXAMPLES_FOLDER
from programs import PROGRAMS
from texpr_mlir.sim import Simulator

DOCS = Path(__file__).parents[2] / "docs"


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (DOCS / page).read_text(), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", ["tutorial.md", "examples.md", "explicit.md", "profiling.md"])
def test_each_command_prints_what_the_page_shows(page, tmp_path):
    (tmp_path / "examples").symlink_to(EXAMPLES_FOLDER)
    for program in (program for program in blocks(page, "texpr") if program.startswith("// ")):
        (tmp_path / program.splitlines()[0].removeprefix("// ")).write_text(program)
    environment = {**os.environ, "LC_ALL": "C", "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    steps = re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", "".join(blocks(page, "console")), re.MULTILINE)
    assert steps
    for command, expected in steps:
        done = subprocess.run(command, shell=True, cwd=tmp_path, env=environment, capture_output=True, text=True)
        printed = done.stdout + done.stderr
        assert done.returncode == int(" error: " in expected), f"{command}\n{printed}"
        assert doctest.OutputChecker().check_output(expected, printed, doctest.ELLIPSIS), f"{command}\n{printed}"


def test_every_example_is_listed_and_has_answers():
    files = {path.name for path in EXAMPLES_FOLDER.iterdir() if path.is_file() and path.suffix != ".cu"}
    assert files == set(re.findall(r"^\| \[`([^/`]*)`\]", (DOCS / "examples.md").read_text(), re.MULTILINE))
    # The scripts, and the shapes that depend on data, have tests of their own.
    tested = {case.source.name for case in PROGRAMS if getattr(case.source, "parent", None) == EXAMPLES_FOLDER}
    assert files - {"linear_algebra.py", "compaction.texpr"} == tested


def test_the_readmes_program_is_one_tuned_kernel():
    source, _ = blocks("../README.md", "texpr")
    x, w = np.ones((8, 16)), np.full((8, 16), 0.25)
    with Simulator() as simulator:
        y = texpr.compile(source, arch="sm_90a")(x, w, np.ones(8), on=simulator)
        executed, launches = " ".join(simulator.stats["instructions"]), simulator.stats["launches"]
    assert y.astype(float).tolist() == [[5.0] * 8] * 8
    assert launches == 1
    assert all(name in executed for name in ("wgmma", "cp.async.bulk.tensor"))


def test_links_lead_somewhere_and_the_readme_lists_every_page():
    for page in [*DOCS.parent.glob("*.md"), *DOCS.glob("*.md")]:
        prose = re.sub(r"(?s)```.*?```|`[^`\n]*`", "", page.read_text())
        for file, anchor in re.findall(r"\]\((?!https?:)([\w./-]*)#?([\w-]*)\)", prose):
            target = page.parent / (file or page.name)
            assert target.exists(), f"{page.name}: {file}"
            titles = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE) if anchor else [""]
            assert anchor in [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles], (
                f"{page.name}: {anchor}"
            )
    assert [
        page.name for page in DOCS.glob("*.md") if f"(docs/{page.name})" not in (DOCS.parent / "README.md").read_text()
    ] == []


def test_the_readmes_step_follows_the_gradient():
    w = np.zeros(2, np.float32)
    texpr.compile(blocks("../README.md", "texpr")[1], arch="sm_80")(np.eye(2), [1, 3], w, 0.5, on="ref")
    assert w.tolist() == [0.5, 1.5]
