"""Functions on tensors, as other front ends emit them."""

import re

import numpy as np
import pytest
from mlir_programs import NUMPY, checked, op_names, outputs, parse, sample, simulated

import texpr_mlir as texpr
from texpr_mlir.cli.main import main

MATMUL = """
func.func @mm(%a: tensor<?x?xbf16>, %b: tensor<?x?xbf16>) -> tensor<?x?xbf16> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %zero = arith.constant 0.0 : f32
  %m = tensor.dim %a, %c0 : tensor<?x?xbf16>
  %n = tensor.dim %b, %c1 : tensor<?x?xbf16>
  %e = tensor.empty(%m, %n) : tensor<?x?xf32>
  %z = linalg.fill ins(%zero : f32) outs(%e : tensor<?x?xf32>) -> tensor<?x?xf32>
  %p = linalg.matmul ins(%a, %b : tensor<?x?xbf16>, tensor<?x?xbf16>) outs(%z : tensor<?x?xf32>) -> tensor<?x?xf32>
  %c = arith.truncf %p : tensor<?x?xf32> to tensor<?x?xbf16>
  return %c : tensor<?x?xbf16>
}"""


def softmax(x):
    return np.exp(x) / np.exp(x).sum(0)


def scattered(x, y):
    return y + np.bincount(np.add.outer(np.arange(3), np.arange(4)).ravel(), x.ravel())


def inserted(x, y):
    x = x.copy()
    x[1, ::2] = y
    return x


# Each is a function's text, with `<...>` for `tensor<...xf32>`; the shapes of its arguments; and its meaning.
PROGRAMS = {
    "a product added to a tensor": (
        """(%a: <?x?>, %b: <?x?>, %c: <?x?>) -> (<?x?>, <?x?>) {
        %p = linalg.matmul ins(%a, %b : <?x?>, <?x?>) outs(%c : <?x?>) -> <?x?>
        return %p, %c : <?x?>, <?x?> }""",
        [(3, 4), (4, 5), (3, 5)],
        lambda a, b, c: (c + a @ b, c),
    ),
    "a padded, strided convolution": (
        """(%x: <?x5x5x2>, %w: <3x3x2x4>) -> <?x3x3x4> {
        %zero = arith.constant 0.0 : f32
        %c0 = arith.constant 0 : index
        %n = tensor.dim %x, %c0 : <?x5x5x2>
        %p = tensor.pad %x low[0, 1, 1, 0] high[0, 1, 1, 0] {
          ^bb0(%i: index, %j: index, %k: index, %l: index): tensor.yield %zero : f32
        } : <?x5x5x2> to <?x7x7x2>
        %z = tensor.splat %zero[%n] : <?x3x3x4>
        %y = linalg.conv_2d_nhwc_hwcf {strides = dense<2> : tensor<2xi64>, dilations = dense<1> : tensor<2xi64>}
          ins(%p, %w : <?x7x7x2>, <3x3x2x4>) outs(%z : <?x3x3x4>) -> <?x3x3x4>
        return %y : <?x3x3x4> }""",
        [(2, 5, 5, 2), (3, 3, 2, 4)],
        lambda x, w: np.einsum(
            "nyxcrs,rscf->nyxf",
            np.lib.stride_tricks.sliding_window_view(np.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)]), (3, 3), (1, 2))[
                :, ::2, ::2
            ],
            w,
        ),
    ),
    "pooling": (
        """(%x: <1x2x4x6>) -> <1x2x2x2> {
        %low = arith.constant dense<0xFF800000> : <1x2x2x2>
        %w = tensor.empty() : <2x3>
        %y = linalg.pooling_nchw_max {strides = dense<[2, 3]> : tensor<2xi64>, dilations = dense<1> : tensor<2xi64>}
          ins(%x, %w : <1x2x4x6>, <2x3>) outs(%low : <1x2x2x2>) -> <1x2x2x2>
        return %y : <1x2x2x2> }""",
        [(1, 2, 4, 6)],
        lambda x: x.reshape(1, 2, 2, 2, 2, 3).max((3, 5)),
    ),
    "map, broadcast, transpose and reduce": (
        """(%x: <3x4>, %v: <3>) -> <4> {
        %e = tensor.empty() : <4x3>
        %t = linalg.transpose ins(%x : <3x4>) outs(%e : <4x3>) permutation = [1, 0]
        %b = linalg.broadcast ins(%v : <3>) outs(%e : <4x3>) dimensions = [0]
        %m = linalg.map { arith.mulf } ins(%t, %b : <4x3>, <4x3>) outs(%e : <4x3>)
        %k = arith.constant dense<[1.0, 2.0, 3.0, 4.5]> : <4>
        %s = linalg.reduce { arith.addf } ins(%m : <4x3>) outs(%k : <4>) dimensions = [1]
        return %s : <4> }""",
        [(3, 4), (3,)],
        lambda x, v: v @ x + [1, 2, 3, 4.5],
    ),
    "slices and reshapes": (
        """(%x: <?x6>) -> (<?x2x3>, <?>, <3>) {
        %c0 = arith.constant 0 : index
        %n = tensor.dim %x, %c0 : <?x6>
        %e = tensor.expand_shape %x [[0], [1, 2]] output_shape [%n, 2, 3] : <?x6> into <?x2x3>
        %f = tensor.collapse_shape %e [[0, 1, 2]] : <?x2x3> into <?>
        %k = tensor.cast %x : <?x6> to <4x6>
        %s = tensor.extract_slice %k[2, 1] [1, 3] [1, 2] : <4x6> to <3>
        return %e, %f, %s : <?x2x3>, <?>, <3> }""",
        [(4, 6)],
        lambda x: (x.reshape(4, 2, 3), x.ravel(), x[2, 1::2]),
    ),
    "an insertion leaves the original alone": (
        """(%x: <3x4>, %y: <2>) -> (<3x4>, <3x4>, <6x4>) {
        %d = arith.addf %x, %x : <3x4>
        %i = tensor.insert_slice %y into %d[1, 0] [1, 2] [1, 2] : <2> into <3x4>
        %c = tensor.concat dim(0) %d, %x : (<3x4>, <3x4>) -> <6x4>
        return %i, %d, %c : <3x4>, <3x4>, <6x4> }""",
        [(3, 4), (2,)],
        lambda x, y: (inserted(2 * x, y), 2 * x, np.concatenate([2 * x, x])),
    ),
    "argmax, with two outputs": (
        """(%x: <3x?>) -> tensor<3xindex> {
        %low = arith.constant dense<-1.0> : <3>
        %none = arith.constant dense<0> : tensor<3xindex>
        %r:2 = linalg.generic {iterator_types = ["parallel", "reduction"],
          indexing_maps = [affine_map<(i, k) -> (i, k)>, affine_map<(i, k) -> (i)>, affine_map<(i, k) -> (i)>]}
          ins(%x : <3x?>) outs(%low, %none : <3>, tensor<3xindex>) {
        ^bb0(%v: f32, %best: f32, %at: index):
          %k = linalg.index 1 : index
          %wins = arith.cmpf ogt, %v, %best : f32
          %new = arith.maximumf %v, %best : f32
          %where = arith.select %wins, %k, %at : index
          linalg.yield %new, %where : f32, index
        } -> (<3>, tensor<3xindex>)
        return %r#1 : tensor<3xindex> }""",
        [(3, 7)],
        lambda x: x.argmax(1),
    ),
    "a gather, and maps that divide": (
        """(%x: <8>, %table: <6>) -> <8> {
        %y = linalg.generic {iterator_types = ["parallel"],
          indexing_maps = [affine_map<(i) -> (i floordiv 2 + i mod 3)>, affine_map<(i) -> (i)>]}
          ins(%x : <8>) outs(%x : <8>) {
        ^bb0(%v: f32, %old: f32):
          %n = arith.fptosi %v : f32 to i32
          %at = arith.index_cast %n : i32 to index
          %t = tensor.extract %table[%at] : <6>
          %s = arith.subf %t, %old : f32
          linalg.yield %s : f32
        } -> <8>
        return %y : <8> }""",
        [(8,), (6,)],
        lambda x, table: table[x[np.arange(8) // 2 + np.arange(8) % 3].astype(int)] - x,
    ),
    "iterations that meet in the output": (
        """(%x: <3x4>, %y: <6>) -> <6> {
        %r = linalg.generic {iterator_types = ["reduction", "reduction"],
          indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i + j)>]}
          ins(%x : <3x4>) outs(%y : <6>) {
        ^bb0(%v: f32, %old: f32):
          %s = arith.addf %v, %old : f32
          linalg.yield %s : f32
        } -> <6>
        return %r : <6> }""",
        [(3, 4), (6,)],
        scattered,
    ),
    "calls, softmax and a scalar result": (
        """(%x: <?x3>) -> (<?x3>, f32) {
        %y = call @twice(%x) : (<?x3>) -> <?x3>
        %s = linalg.softmax dimension(0) ins(%y : <?x3>) outs(%y : <?x3>) -> <?x3>
        %c1 = arith.constant 1 : index
        %e = tensor.extract %y[%c1, %c1] : <?x3>
        return %s, %e : <?x3>, f32 }
        func.func private @twice(%x: <?x3>) -> <?x3> {
        %y = texpr.add ins(%x, %x : <?x3>, <?x3>) -> <?x3>
        return %y : <?x3> }""",
        [(4, 3)],
        lambda x: (softmax(2 * x), 2 * x[1, 1]),
    ),
    "tensors made from indices and scalars": (
        """(%x: <2>) -> (<5>, <2>) {
        %p = tensor.pad %x low[1] high[2] {
        ^bb0(%i: index):
          %j = affine.apply affine_map<(i) -> (2 * i + 1)>(%i)
          %n = arith.index_cast %j : index to i32
          %v = arith.sitofp %n : i32 to f32
          tensor.yield %v : f32
        } : <2> to <5>
        %c0 = arith.constant 0 : index
        %nine = arith.constant 9.0 : f32
        %first = tensor.extract %x[%c0] : <2>
        %q = tensor.insert %nine into %p[%c0] : <5>
        %l = tensor.from_elements %nine, %first : <2>
        return %q, %l : <5>, <2> }""",
        [(2,)],
        lambda x: ([9, *x, 7, 9], [9, x[0]]),
    ),
}


def function(text):
    return "func.func @f" + re.sub(r"(?<![\w>])<([\d?x]+)>", r"tensor<\1xf32>", text)


@pytest.mark.parametrize("run", [outputs, simulated])
@pytest.mark.parametrize("name", PROGRAMS)
def test_programs(name, run):
    text, shapes, meaning = PROGRAMS[name]
    rng = np.random.default_rng(0)
    arguments = [sample(rng, shape) for shape in shapes]
    expected = meaning(*arguments)
    expected = expected if isinstance(expected, tuple) else (expected,)
    for found, wanted in zip(run(function(text), *arguments), expected, strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-5)


@pytest.mark.parametrize("dtype", ["bf16", "f64", "i8", "ui8", "i64", "i1"])
def test_dense_constants(dtype):
    numbers = np.arange(-6, 6).reshape(3, 4).astype(NUMPY[dtype])
    listed = str(numbers.astype(float).tolist() if "f" in dtype else numbers.tolist()).lower()
    type_ = f"tensor<3x4x{dtype}>"
    text = f"func.func @f() -> {type_} {{ %k = arith.constant dense<{listed}> : {type_}\n return %k : {type_} }}"
    np.testing.assert_array_equal(outputs(text)[0], numbers)


def test_sizes_that_must_agree_are_one_size():
    assert (
        str(checked(MATMUL).signature("mm")) == "pub fn mm(arg0: bf16[N0, N1], arg1: bf16[N1, N2]): (out: bf16[N0, N2])"
    )


def test_other_agreements_are_conditions():
    text = function(PROGRAMS["slices and reshapes"][0])
    assert checked(text).signature("f").conditions == ("N0 == 4",)
    with pytest.raises(texpr.LaunchError, match="N0 == 4"):
        outputs(text, np.ones((5, 6), np.float32))


def test_the_command_builds_a_model(tmp_path):
    (tmp_path / "model.mlir").write_text(MATMUL)
    assert main(["build", str(tmp_path / "model.mlir"), "-o", str(tmp_path), "--arch", "sm_90a"]) == 0
    a, b = (sample(np.random.default_rng(0), shape, "bf16") for shape in ((64, 8), (8, 24)))
    found = texpr.load(tmp_path, "mm")(a, b, on="sim")
    np.testing.assert_array_equal(found.astype(float), a.astype(float) @ b.astype(float))


def main_loop(module):
    """The innermost loop around `wgmma`, with its registers and labels numbered in order of appearance."""
    [lowered] = checked(module).lower("mm", ["sm_90a"])
    lines = [line.split("//")[0].strip() for line in lowered.ptx.splitlines()]
    lines = [line for line in lines if line and not line.startswith((".loc", "$L__tmp"))]
    product = next(n for n, line in enumerate(lines) if line.startswith("wgmma.mma_async"))
    labels = {line.removesuffix(":"): n for n, line in enumerate(lines[:product]) if line.startswith("$L__BB")}
    end, label = next((n, t) for n in range(product, len(lines)) if (t := lines[n].split()[-1].rstrip(";")) in labels)
    names = {}
    loop = "\n".join(lines[labels[label] : end + 1])
    return re.sub(r"%[a-z]+\d+|\$L__\w+", lambda found: names.setdefault(found[0], f"%{len(names)}"), loop)


def test_every_spelling_of_a_product_has_one_main_loop():
    header = "pub fn mm(a: bf16[M, K], b: bf16[K, N]): bf16[M, N]"
    named = """func.func @mm(%a: tensor<?x?xbf16>, %b: tensor<?x?xbf16>) -> tensor<?x?xbf16> {
      %c = texpr.matmul ins(%a, %b : tensor<?x?xbf16>, tensor<?x?xbf16>) -> tensor<?x?xbf16>
      return %c : tensor<?x?xbf16>
    }"""
    expected = main_loop(texpr.parse(header + "{ c(i, j) +=! a(i, k) * b(k, j) }"))
    assert expected.count("wgmma.mma_async") > 1
    assert main_loop(texpr.parse(header + "{ return matmul(a, b) }")) == expected
    assert main_loop(parse(named)) == expected
    assert main_loop(parse(MATMUL)) == expected


def test_a_product_reads_through_transposes_and_conversions():
    text = """ml_program.global private mutable @seed(dense<0> : tensor<i64>) : tensor<i64>
    func.func @f(%x: BF16, %w: BF16, %bias: tensor<128xf32>) -> F32 {
      %t = linalg.transpose ins(%w : BF16) outs(%w : BF16) permutation = [1, 0]
      %a = arith.extf %x : BF16 to F32
      %b = arith.extf %t : BF16 to F32
      %c = linalg.broadcast ins(%bias : tensor<128xf32>) outs(%a : F32) dimensions = [0]
      %y = linalg.matmul ins(%a, %b : F32, F32) outs(%c : F32) -> F32
      return %y : F32
    }"""
    text = text.replace("BF16", "tensor<128x128xbf16>").replace("F32", "tensor<128x128xf32>")
    [lowered] = checked(text).lower("f", ["sm_90a"])
    assert "wgmma" in lowered.ptx and "texpr.workspace" not in op_names(lowered.host)
    rng = np.random.default_rng(0)
    x, w, bias = sample(rng, (128, 128), "bf16"), sample(rng, (128, 128), "bf16"), sample(rng, 128)
    np.testing.assert_array_equal(outputs(text, x, w, bias)[0], x.astype(float) @ w.astype(float).T + bias)
