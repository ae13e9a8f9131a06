"""The examples in the manual's pages on the builder and on scripts."""

import re
import runpy
import shlex
from pathlib import Path

import pytest

import texpr_mlir as t
from texpr_mlir.api import public
from texpr_mlir.cli.main import main

ROOT = Path(__file__).parents[3]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / "docs" / page).read_text(), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize(("page", "defined"), [("builder.md", "attention"), ("scripts.md", "average")])
def test_the_python_on_a_page_runs(page, defined, tmp_path):
    (tmp_path / "page.py").write_text("\n".join(blocks(page, "python")))
    assert runpy.run_path(str(tmp_path / "page.py"))[defined].signature.results


def test_the_commands_on_the_page_on_scripts(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    steps = re.findall(r"^\$ texpr (.*)\n((?:[^$].*\n)*)", "".join(blocks("scripts.md", "console")), re.MULTILINE)
    for command, expected in steps:
        assert (main(shlex.split(command)), capsys.readouterr().out) == (0, expected)
    assert t.load("build/inverse")([[2, 0], [0, 4]], on="sim").tolist() == [[0.5, 0], [0, 0.25]]


def test_the_pages_mention_every_public_function():
    text = (ROOT / "docs" / "builder.md").read_text() + (ROOT / "docs" / "scripts.md").read_text()
    assert [name for name in public.__all__ if name.islower() and not re.search(rf"(`|t\.){name}\b", text)] == []
