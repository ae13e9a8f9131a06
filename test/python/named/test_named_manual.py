"""The op reference is current, and the examples in it and in the page on MLIR work."""

import os
import re
import runpy
import shlex
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from mlir_programs import op_names, parse

import texpr_mlir as texpr
from texpr_mlir._gen import _ops_gen

ROOT = Path(__file__).parents[3]
REFERENCE = (ROOT / "docs" / "ops.md").read_text()
MANUAL = "".join((ROOT / "docs" / page).read_text() for page in ("mlir.md", "passes.md"))

# The values that the examples of the dialect's other ops take for granted.
CONTEXT = """
func.func @f(%a: memref<?x?xELEMENT>, %c: memref<?x?xf32>, %h: memref<256xui8>, %done: memref<i1>, %N: index) {
  VALUES
  EXAMPLE
  return
}"""
VALUES = {
    **dict.fromkeys(("i", "j", "K", "first", "blocks", "bin", "bytes", "most", "offset"), "arith.constant 1 : index"),
    **dict.fromkeys(("BS", "M", "K8"), "arith.constant 8 : index"),
    **dict.fromkeys(("x", "y", "v", "zero", "wall", "s"), "arith.constant 0.0 : f32"),
    **dict.fromkeys(("one", "mask", "count"), "arith.constant 1 : i32"),
    **dict.fromkeys(("even", "ragged"), "arith.constant true"),
    "slot": "texpr.let shared : memref<ui64>",
    "padded": "texpr.let (%K8, %K8) : memref<?x?xbf16>",
    "at": "texpr.let shared ring 4 : memref<128x64xbf16>",
    "bt": "texpr.let shared ring 4 : memref<64x256xbf16>",
}


def blocks(text, language):
    return re.findall(rf"```{language}\n(.*?)```", text, re.S)


def test_the_reference_is_current():
    render = runpy.run_path(str(ROOT / "tools" / "op_reference.py"))["render"]
    assert render() == REFERENCE, "run `python -m tools.op_reference`"


def test_the_reference_has_every_op():
    names = {getattr(item, "OPERATION_NAME", None) for item in vars(_ops_gen).values()} - {None}
    assert set(re.findall(r"^### `(.*)`", REFERENCE, re.M)) == names


@pytest.mark.parametrize("line", [line for block in blocks(REFERENCE, "mlir") for line in block.splitlines()])
def test_the_examples_of_the_reference_parse(line):
    if operands := re.search(r"ins\((.*?) : (.*?)\)", line):
        header = ", ".join(map(": ".join, zip(*(part.split(", ") for part in operands.groups()), strict=True)))
        text = f"func.func @f({header}) {{\n{line}\nreturn\n}}"
    else:
        defined = re.match(r"(?:%(\w+) =)?", line)[1]
        binds = re.findall(r"%(\w+)", line.partition(" in ")[0]) if re.match(r"texpr\.(par|seq)", line) else []
        values = [f"%{name} = {op}" for name, op in VALUES.items() if name not in (defined, *binds)]
        text = CONTEXT.replace("VALUES", "\n".join(values)).replace("EXAMPLE", line.replace("...", ""))
        text = text.replace("ELEMENT", "bf16" if "?xbf16" in line else "f32")
        if defined == "h":
            text = text.replace("%h: memref<256xui8>, ", "")
        if defined == "rows":
            text = text.replace(f"%x = {VALUES['x']}", "").replace("%N: index", "%x: memref<?x?x?xbf16>")
        if "select" in line:
            text = text.replace("%c: memref<?x?xf32>", "%c: i1")
    assert re.search(r"texpr\.\w+", line)[0] in op_names(parse(text))


def test_the_manual(tmp_path):
    [model], (rules, script), [source] = (blocks(MANUAL, language) for language in ("mlir", "python", "texpr"))
    (tmp_path / "model.mlir").write_text(model)
    (tmp_path / "rules.py").write_text(rules)
    environment = os.environ | {"PATH": os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])}

    def run(command):
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    printed = []
    for command, shown in re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", "".join(blocks(MANUAL, "console")), re.M):
        printed.append(run(shlex.split(command)))
        assert printed[-1].startswith(shown)
    assert (tmp_path / "out" / "linear.h").exists()
    assert "texpr.matmul_nt" in printed[-2]
    assert "math.tanh" not in printed[-1] and "seen" in printed[-1]
    assert run([sys.executable, "-c", script + "print(program.signature)"]).startswith("pub fn linear")
    assert "texpr.matmul" in op_names(texpr.parse(source))
