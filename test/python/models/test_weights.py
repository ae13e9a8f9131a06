"""Weights from a `.safetensors` file: in the commands, and in the bundle's loader. None of it needs PyTorch."""

import json
import struct
import subprocess
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save

import texpr_mlir as texpr
from texpr_mlir.cli.main import main

SOURCE = """pub fn layer(x: [N, 3], w: f16[2, 3] {weight}, mut calls: i32[] {weight}, packed: u4[2] {weight}): [N, 2] {
    calls += 1
    y(n, f) +=! x(n, k) * w(f, k) * calls * packed(f)
}
"""
W = np.arange(6, dtype=np.float16).reshape(2, 3)
TENSORS = {"w": W, "calls": np.array(1, np.int32), "packed": np.array([0x31], np.uint8), 'a "w"\\': np.zeros(1)}
GOOD = save(TENSORS, {"note": '"w": {'})
APPLICATION = """#include <cstdio>
#include "gpu.hpp"
#include "layer.hpp"
int main(int count, char **paths) {
  Gpu gpu;
  texpr::layer::Program layer;
  std::vector<float> y(2);
  char *weights = gpu.allocate(layer.getWeightsBytes());
  char *x = gpu.upload(std::vector<float>(3, 1)), *out = gpu.upload(y);
  for (int n = 1; n < count; n++) try {
      layer.loadWeights(paths[n], weights);
      layer.run(1, (float *)x, weights, (float *)out, gpu.allocate(layer.getWorkspaceFor(1)));
      gpu.download(out, y);
      std::printf("%g %g\\n", y[0], y[1]);
    } catch (const texpr::Error &error) {
      std::printf("%d %s\\n", error.status(), error.what());
    }
}
"""


def with_header(change) -> bytes:
    [length] = struct.unpack("<Q", GOOD[:8])
    text = change(json.loads(GOOD[8 : 8 + length])).encode()
    return struct.pack("<Q", len(text)) + text + GOOD[8 + length :]


FILES = {
    "good": (GOOD, "6 72"),
    "spaced": (with_header(lambda header: json.dumps(header, indent=1)), "6 72"),
    "short": (GOOD[:-1], "the file is cut short: it ends before `packed` does"),
    "shorter": (GOOD[:40], "the file is cut short"),
    "empty": (b"", "the file is cut short"),
    "text": (b"version https://git-lfs.github.com/spec/v1\n", "this is not a .safetensors file"),
    "broken": (with_header(lambda header: json.dumps(header)[:-9]), "its header is not valid JSON"),
    "name": (save({"W" if name == "w" else name: x for name, x in TENSORS.items()}), "it has no tensor `w`"),
    "shape": (save(TENSORS | {"w": W.T.copy()}), 'type "F16" and the shape [2,3], but has "F16" and [3,2]'),
    "type": (save(TENSORS | {"w": W.view(np.int16)}), 'but has "I16" and [2,3]'),
    "offsets": (
        with_header(lambda h: json.dumps(h | {"w": h["w"] | {"data_offsets": [9, 1]}})),
        "do not fit its shape",
    ),
    "newer": (save(TENSORS, {"texpr_weights": "12"}), 'it has format version "12"'),
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("layer.texpr").write_text(SOURCE)
    for name, (data, _) in FILES.items():
        Path(name).write_bytes(data)


def test_the_bundle_loads_a_file_or_says_what_is_wrong_with_it(capfd):
    assert main(["build", "layer.texpr", "-o", "out", "--arch", "sm_90a"]) == 0
    Path("main.cpp").write_text(APPLICATION)
    strict, app = ["-Wall", "-Wextra", "-pedantic", "-Werror"], Path(__file__).parents[3] / "examples" / "app"
    subprocess.run(["cc", "-std=c99", *strict, "-c", "out/layer.c"], check=True)
    subprocess.run(["c++", "-std=c++11", *strict, "-Iout", f"-I{app}", "main.cpp", "layer.o", "-o", "app"], check=True)
    assert main(["sim", "out", "--", "./app", *FILES, "absent"]) == 0
    *lines, absent = capfd.readouterr().out.splitlines()
    for line, (name, (_, expected)) in zip(lines, FILES.items(), strict=True):
        assert line == expected or (line.startswith(f"1 {name}: error: ") and expected in line)
    assert absent == "1 absent: error: No such file or directory"


def test_run_takes_parameters_from_the_file_by_name(capsys):
    np.save("x.npy", np.ones((1, 3)))
    run = ["run", "layer.texpr", "--on", "ref", "--in", "x=x.npy", "--out-dir", "out", "--weights"]
    assert main([*run, "good"]) == 0 and np.load("out/out.npy").tolist() == [[6, 72]]
    assert main([*run, "good", "--in", "calls=0"]) == 0 and np.load("out/out.npy").tolist() == [[3, 36]]
    for file, message in {"short": "is cut short", "name": "no tensor `w`", "newer": "format version 12"}.items():
        assert main([*run, file]) == 1 and message in capsys.readouterr().err
    assert main(run[:-1]) == 2 and "help: add --weights FILE" in capsys.readouterr().err


def test_a_weight_has_a_fixed_shape_and_keeps_its_mark_in_a_schedule(capsys):
    with pytest.raises(texpr.CompileError, match="a weight must be a tensor of a fixed shape"):
        texpr.parse("pub fn f(w: [N] {weight}): [N] { y = w }")
    assert main(["eject", "layer.texpr", "--arch", "sm_80"]) == 0
    assert "w: f16[2, 3] {weight}" in capsys.readouterr().out
