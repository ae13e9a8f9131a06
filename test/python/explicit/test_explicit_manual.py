"""The programs on the manual's pages on explicit control. `test_tutorial.py` follows their commands."""

import re
import runpy
from pathlib import Path

import numpy as np
import pytest

import texpr_mlir as texpr
from texpr_mlir.dialect.instructions import BARRIERS, INSTRUCTIONS, REDUCTIONS
from texpr_mlir.layout.named import NAMED
from texpr_mlir.pipelines import user_rules
from texpr_mlir.targets.rules.ranking import RULES

PAGE = "".join(
    (Path(__file__).parents[3] / "docs" / f"{name}.md").read_text() for name in ("explicit", "kernels", "strides")
)
X = np.random.default_rng(0).integers(-3, 4, (128, 128))
RUNS = {
    "steered": ((X[:64], X), X[:64] @ X),
    "tiled": ((X[:70, :72] // 2, X[:9, :72] // 2), (X[:70, :72] // 2) @ (X[:9, :72] // 2).T),
    "reversed": ((X[:3],), X[:3, ::-1]),
    "flipped": ((X[:32, :64],), abs(X[31::-1, :64])),
    "scores": (
        (X[:6].reshape(6, 2, 64).swapaxes(0, 1), X[:9, 64:]),
        X[:6].reshape(6, 2, 64).swapaxes(0, 1) @ X[:9, 64:].T,
    ),
    "blas": ((X[:5, :9], X[:5, :12], 7), X[:5, :9].T @ X[:5, :7]),
}


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("source", blocks("texpr"), ids=list(RUNS))
def test_a_program_of_the_page(source):
    program = texpr.compile(source, arch="sm_90a")
    arguments, expected = RUNS[program.signature.name]
    np.testing.assert_array_equal(program(*arguments, on="sim"), expected)


def test_the_python_of_the_page(tmp_path, monkeypatch):
    monkeypatch.setattr(user_rules, "REGISTERED", {})
    (tmp_path / "page.py").write_text("\n".join(blocks("python")))
    source = runpy.run_path(str(tmp_path / "page.py"))["source"]
    np.testing.assert_array_equal(texpr.compile(source, arch="sm_80")(X[:2, :64], on="sim"), X[:2, :64])


def test_the_page_names_every_instruction_rule_and_layout():
    short = {name: name[name.index("_") :] for name in INSTRUCTIONS if name in REDUCTIONS or name.startswith("atomic_")}
    names = [*INSTRUCTIONS, *BARRIERS, *RULES, *NAMED]
    assert [name for name in names if f"`{name}" not in PAGE and f"`{short.get(name, name)}" not in PAGE] == []
