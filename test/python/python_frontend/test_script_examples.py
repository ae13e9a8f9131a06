"""The example scripts, and the commands on Python files."""

import runpy
from pathlib import Path

import numpy as np
import pytest

import texpr_mlir as t
from texpr_mlir.cli.main import main

EXAMPLE = Path(__file__).parents[3] / "examples" / "linear_algebra.py"
RANDOM = np.random.default_rng(0)
A, B = RANDOM.normal(size=(5, 5)).astype(np.float32), RANDOM.normal(size=(5, 3)).astype(np.float32)
DEFINITE = A @ A.T + np.eye(5, dtype=np.float32)


@pytest.mark.parametrize(
    ("name", "arguments", "expected"),
    [
        ("outer_sum", (A[0], B[0]), np.add.outer(A[0], B[0])),
        ("triangular_product", (A, B), np.tril(A) @ B),
        ("cholesky", (DEFINITE,), np.linalg.cholesky(DEFINITE)),
        ("inverse", (A,), np.linalg.inv(A)),
        ("product", (t.bf16(np.round(4 * A)), t.bf16(np.round(B))), np.round(4 * A) @ np.round(B)),
    ],
)
def test_an_example_agrees_with_plain_python_and_numpy(name, arguments, expected):
    script = runpy.run_path(str(EXAMPLE))[name]
    plain, simulated = script(*arguments), t.compile(script, arch="sm_90a")(*arguments, on="sim")
    assert plain.dtype == simulated.dtype
    np.testing.assert_allclose(simulated.astype(float), plain.astype(float), rtol=1e-4, atol=1e-5)
    np.testing.assert_allclose(plain.astype(float), expected, rtol=1e-4, atol=1e-5)


def test_check_lists_the_scripts_that_stand_alone(capsys):
    assert main(["check", str(EXAMPLE), "--dtype", "f64", "-D", "N=4"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert [line.split("(")[0].split()[-1] for line in lines] == [
        "outer_sum",
        "product",
        "triangular_product",
        "cholesky",
        "inverse",
    ]
    assert lines[-1] == "pub fn inverse(a: f64[4, 4]): (out: f64[4, 4])"


def test_build_run_and_explain_take_a_python_file(tmp_path, capsys):
    assert main(["build", str(EXAMPLE), "--fn", "outer_sum", "--arch", "sm_80", "-o", str(tmp_path)]) == 0
    assert t.load(tmp_path)([1, 2], [10], on="sim").tolist() == [[11], [12]]
    assert (
        main(["run", str(EXAMPLE), "--fn", "triangular_product", "--on", "sim", "--size", "M=4", "--size", "N=3"]) == 0
    )
    assert "out: f32[4, 3], against the reference" in capsys.readouterr().out
    assert main(["explain", str(EXAMPLE), "--fn", "product", "--arch", "sm_90a"]) == 0
    assert "wgmma" in capsys.readouterr().out


def test_a_fault_in_an_imported_script_quotes_its_own_file(tmp_path, capsys):
    helper = "import texpr_mlir as t\n@t.script\ndef beyond(x):\n    return x[len(x)]\n"
    user = (
        "import texpr_mlir as t\nfrom edge_helper import beyond\n@t.script\ndef f(x: t.f32[4]):\n    return beyond(x)\n"
    )
    (tmp_path / "edge_helper.py").write_text(helper)
    (tmp_path / "kernels.py").write_text(user)
    assert main(["check", str(tmp_path / "kernels.py")]) == 1
    head, *rest = capsys.readouterr().err.splitlines()
    assert head.startswith(f"{tmp_path}/edge_helper.py:4:12: error: ")
    assert rest[:2] == ["    return x[len(x)]", "           ^"]


@pytest.mark.parametrize(
    ("text", "flags", "status", "message"),
    [
        ("x = (1 +\n", [], 1, "kernels.py:1:5: error: '(' was never closed\nx = (1 +\n    ^"),
        (
            "x = 1\ny = x + z\n",
            [],
            1,
            "kernels.py:2:9: error: NameError: name 'z' is not defined\ny = x + z\n        ^",
        ),
        ("raise SystemExit(3)\n", [], 1, "kernels.py:1:1: error: SystemExit: 3"),
        ("if __name__ == '__main__': 1 / 0\n", [], 1, "kernels.py:1:1: error: the file has no entry point"),
        (EXAMPLE.read_text(), ["--fn", "invers"], 2, "help: did you mean `inverse`?"),
        (EXAMPLE.read_text(), ["--fn", "swap_rows"], 1, "error: the parameter `a` has no type"),
        (EXAMPLE.read_text(), ["-D", "Q=1"], 2, "`-D Q` names no const, size, scalar parameter or tile parameter"),
    ],
    ids=["syntax", "exception", "exit", "empty", "unknown", "untyped", "define"],
)
def test_a_fault_in_a_file_is_no_traceback(text, flags, status, message, tmp_path, capsys):
    (tmp_path / "kernels.py").write_text(text)
    assert main(["check", str(tmp_path / "kernels.py"), *flags]) == status
    assert message in capsys.readouterr().err
