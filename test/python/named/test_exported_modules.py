"""Modules in the forms that exporters write."""

import numpy as np
import pytest
from exported import layer
from mlir_programs import checked, outputs
from tools.models.running import launches

import texpr_mlir as texpr
from texpr_mlir.cli.main import main

MAP = "#each = affine_map<(n) -> (n)>\n"


def asserting(body):
    return f"""{MAP}func.func @f(%table: tensor<10xf32>, %ids: tensor<3xi64>) -> tensor<3xf32> {{
      %blank = tensor.empty() : tensor<3xf32>
      %y = linalg.generic {{indexing_maps = [#each, #each], iterator_types = ["parallel"]}}
          ins(%ids : tensor<3xi64>) outs(%blank : tensor<3xf32>) {{
      ^body(%id: i64, %old: f32):
        %five = arith.constant 5 : i64
        %fits = arith.cmpi slt, %id, %five : i64
        cf.assert %fits, "too large"
        {body}
        linalg.yield %value : f32
      }} -> tensor<3xf32>
      return %y : tensor<3xf32>
    }}"""


@pytest.mark.parametrize(
    "body",
    [
        "%row = arith.index_cast %id : i64 to index  %value = tensor.extract %table[%row] : tensor<10xf32>",
        "%value = arith.sitofp %id : i64 to f32",
    ],
)
def test_an_assertion_that_fails_is_a_fault(body):
    program, table = texpr.compile(checked(asserting(body))._module, arch="sm_80"), np.arange(10.0)
    for backend in ("ref", "sim"):
        assert program(table, [4, 0, 2], on=backend).tolist() == [4, 0, 2]
        with pytest.raises(texpr.LaunchError, match=r":(9|10):\d+: error: .*out of bounds"):
            program(table, [4, 7, 2], on=backend)


SEARCH = """#all = affine_map<(r, c) -> (r, c)>
#row = affine_map<(r, c) -> (r)>
func.func @f(%x: tensor<5x600xf32>, %start: tensor<5xf32>) -> (tensor<5xf32>, tensor<5xi64>) {{
  %none = arith.constant dense<-1> : tensor<5xi64>
  %y:2 = linalg.generic {{indexing_maps = [#all, #row, #row], iterator_types = ["parallel", "reduction"]}}
      ins(%x : tensor<5x600xf32>) outs(%start, %none : tensor<5xf32>, tensor<5xi64>) {{
  ^body(%v: f32, %best: f32, %at: i64):
    %c = linalg.index 1 : index
    %here = arith.index_cast %c : index to i64
    %wins = arith.cmpf ogt, %v, %best : f32
    %place = arith.select %wins, %here, %at : i64
    %new = {} %v, %best : f32
    linalg.yield %new, %place : f32, i64
  }} -> (tensor<5xf32>, tensor<5xi64>)
  return %y#0, %y#1 : tensor<5xf32>, tensor<5xi64>
}}"""


@pytest.mark.parametrize("keeps_nan", [True, False])
def test_threads_share_a_maximum_with_its_position(keeps_nan):
    x, start = np.random.default_rng(0).integers(0, 50, (5, 600)).astype(np.float32), np.array([0, 0, 49, -np.inf, 0])
    x[1, 3], x[3], x[4, 0] = np.nan, -np.inf, np.nan
    best, at = start.copy(), np.full(5, -1)
    for column, values in enumerate(x.T):
        at = np.where(values > best, column, at)
        best = np.maximum(values, best) if keeps_nan else np.where(values > best, values, best)
    compilation = checked(SEARCH.format("arith.maximumf" if keeps_nan else "arith.select %wins,"))
    program = texpr.compile(compilation._module, arch="sm_90a")
    np.testing.assert_array_equal(program(x, start, on="sim"), [best, at])
    assert launches(compilation, {}) == 1 and b"shfl" in program.bundle.files["f.sm_90a.ptx"]


@pytest.mark.parametrize("batch", [1, 8])
def test_a_layer_of_attention_fuses(batch):
    text, shapes = layer(batch, 5, 3, 4, "f32")
    x, mask, bias, *weights = given = [np.random.default_rng(n).standard_normal(s, "f") for n, s in enumerate(shapes)]
    q, k, v = ((x @ w.T + bias).reshape(batch, 5, 3, 4).swapaxes(1, 2) for w in weights[:3])
    shares = np.exp(q @ k.mT / 2 + mask, dtype=float)
    y = (shares / shares.sum(3, keepdims=True) @ v).swapaxes(1, 2).reshape(x.shape) @ weights[3].T + bias + x
    expected = (y - y.mean(2, keepdims=True)) / np.sqrt(y.var(2, keepdims=True) + 1e-5)
    np.testing.assert_allclose(outputs(text, *given)[0], expected, atol=1e-4)
    assert launches(checked(layer(batch, 128, 12, 64, "bf16")[0]), {}) == 5  # Two for the projections.


def test_a_sum_that_keeps_its_dimension_costs_no_launch(tmp_path):
    source = """pub fn f(x: [R, C]): [R, C] {
        s(r, u) +=! x(r, c) where u in 0:1
        t(r, u) = 1 / s(r, u)
        y(r, c) = x(r, c) * t(r, 0)
    }"""
    program, x = texpr.compile(source, arch="sm_80"), np.arange(1.0, 7).reshape(2, 3)
    np.testing.assert_allclose(program(x, on="sim"), x / x.sum(1, keepdims=True), rtol=1e-6)
    assert program.library.workspace_bytes([100, 1000]) == 0


def test_weights_in_the_module_go_to_a_file_in_the_bundle(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    large, small = np.arange(1100, dtype=np.float32), np.arange(20)
    (tmp_path / "m.mlir").write_text(f"""
    ml_program.global private @"fc.bias"(dense<{small.astype(float).tolist()}> : tensor<20xbf16>) : tensor<20xbf16>
    ml_program.global private mutable @calls(dense<5> : tensor<2xi32>) : tensor<2xi32>
    func.func private @scale() -> tensor<1100xf32> {{
      %w = arith.constant dense_resource<scale> : tensor<1100xf32>
      return %w : tensor<1100xf32>
    }}
    func.func @f(%x: tensor<1100xf32>) -> (tensor<1100xf32>, tensor<20xbf16>, tensor<2xi32>) {{
      %w = func.call @scale() : () -> tensor<1100xf32>
      %k = arith.constant dense<{(-large).tolist()}> : tensor<1100xf32>
      %y = math.fma %x, %w, %k : tensor<1100xf32>
      %b = ml_program.global_load_const @"fc.bias" : tensor<20xbf16>
      %n = ml_program.global_load @calls : tensor<2xi32>
      %twice = arith.addi %n, %n : tensor<2xi32>
      ml_program.global_store @calls = %twice : tensor<2xi32>
      return %y, %b, %n : tensor<1100xf32>, tensor<20xbf16>, tensor<2xi32>
    }}
    {{-# dialect_resources: {{ builtin: {{ scale: "0x04000000{large.tobytes().hex()}" }} }} #-}}""")
    np.save("x.npy", np.full(1100, 3))
    assert main(["run", "m.mlir", "--on", "ref", "--in", "arg0=x.npy", "--out-dir", "."]) == 0
    assert (np.load("out0.npy") == 2 * large).all() and np.load("calls.npy").tolist() == [10, 10]
    assert main(["build", "m.mlir", "-o", "out", "--arch", "sm_80"]) == 0
    program = texpr.load("out")
    assert program.signature.weights == ("scale", "weight_0", "fc_bias", "calls")
    for count in (5, 10):
        y, bias, calls = program(np.full(1100, 3), on="sim")
        assert (y == 2 * large).all() and (bias == small).all() and calls.tolist() == [count, count]


NARROW = """#all = affine_map<(k) -> (k)>
#one = affine_map<(k) -> ()>
func.func @f(%x: tensor<4xi8>, %start: tensor<i8>, %none: tensor<i64>) -> (tensor<i8>, tensor<i64>) {{
  %y:2 = linalg.generic {{indexing_maps = [#all, #one, #one], iterator_types = ["reduction"]}}
      ins(%x : tensor<4xi8>) outs(%start, %none : tensor<i8>, tensor<i64>) {{
  ^body(%v: i8, %best: i8, %at: i64):
    %a = arith.ext{}i %best : i8 to i32
    %b = arith.ext{}i %v : i8 to i32
    %top = arith.max{}i %a, %b : i32
    %new = arith.trunci %top : i32 to i8
    {}
    linalg.yield %new, %place : i8, i64
  }} -> (tensor<i8>, tensor<i64>)
  return %y#0, %y#1 : tensor<i8>, tensor<i64>
}}"""
PLACE = """%k = linalg.index 0 : index
    %here = arith.index_cast %k : index to i64
    %wins = arith.cmpi sgt, %b, %a : i32
    %place = arith.select %wins, %here, %at : i64"""


@pytest.mark.parametrize("keeps_place", [False, True])
@pytest.mark.parametrize("signs", ["sss", "uus", "uss", "sus", "ssu", "uuu"])
def test_a_maximum_of_narrow_integers_widens_them_as_its_body_does(signs, keeps_place):
    text = NARROW.format(*signs, PLACE if keeps_place else "%place = arith.addi %at, %at : i64")
    for x in ([1, 100, 3, 4], [-100, 100, -90, 4]):
        best, at = -56, 0
        for k, v in enumerate(x):
            a, b = (n % 2**8 if sign == "u" else n for n, sign in zip((best, v), signs, strict=False))
            top = max(a, b, key=lambda n: n % 2**32 if signs[2] == "u" else n)
            best, at = (top + 128) % 256 - 128, k if keeps_place and b > a else at
        assert outputs(text, np.int8(x), np.int8(-56), np.int64(0)) == [best, at]
