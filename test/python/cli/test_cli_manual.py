"""The examples in the manual's pages on commands, embedding and Python."""

import doctest
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]


def blocks(page: str, language: str) -> list[str]:
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / "docs" / page).read_text(), re.MULTILINE | re.DOTALL)


def follow_transcripts(page: str, folder: Path) -> None:
    (folder / "examples").symlink_to(ROOT / "examples")
    environment = {**os.environ, "LC_ALL": "C", "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    steps = re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", "".join(blocks(page, "console")), re.MULTILINE)
    assert steps
    for command, expected in steps:
        done = subprocess.run(command, shell=True, cwd=folder, env=environment, capture_output=True, text=True)
        assert (done.returncode, done.stderr) == (0, ""), command
        assert doctest.OutputChecker().check_output(expected, done.stdout, doctest.ELLIPSIS), done.stdout


def test_the_page_on_commands(tmp_path):
    follow_transcripts("commands.md", tmp_path)
    ptx = [(tmp_path / "build" / folder / "matmul.sm_80.ptx").read_text() for folder in ("demo", "edited")]
    built, rebuilt = (re.sub(r"\s*\.(loc|file)\s.*", "", text) for text in ptx)  # They cite different files.
    assert built == rebuilt


def test_the_page_on_embedding_and_its_application(tmp_path):
    follow_transcripts("embedding.md", tmp_path)
    strict = ["-Wall", "-Wextra", "-pedantic", "-Werror", "-fsyntax-only", "-Ibuild/app"]
    declarations, example = blocks("embedding.md", "c")
    code = example + declarations.replace("NAME", "matmul")
    subprocess.run(["cc", "-std=c99", *strict, "-x", "c", "-"], input=code, text=True, cwd=tmp_path, check=True)
    subprocess.run(["c++", "-std=c++11", *strict, "examples/app/main.cpp"], cwd=tmp_path, check=True)


def test_the_page_on_python(tmp_path, monkeypatch: pytest.MonkeyPatch):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(blocks("python.md", "python")), {})
    assert (tmp_path / "build" / "scale" / "libscale.so").is_file()
