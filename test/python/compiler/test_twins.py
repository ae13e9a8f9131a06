"""Products that differ only in their tensors are scheduled once."""

import numpy as np
from ml_dtypes import bfloat16

import texpr_mlir as texpr
from round_trip import assert_round_trip, compilation_of
from texpr_mlir.transforms.schedule import tile_products

SOURCE = """fn layer(x: bf16[M, D], w: bf16[D, D]): bf16[M, D] { t(m, n) +=! x(m, k) * w(n, k); y(m, n) = t(m, n) % 4 }
pub fn f(x: bf16[40, 272], u: bf16[272, 272], v: bf16[2, 272, 272], w: bf16[272, 272]): bf16[40, 272] {
    let first = layer(x, u)
    let second = layer(first, w)
    let third = layer(layer(second, v[1, :, :]), v[0, :, :])
    return layer(layer(layer(third, u), u), w)
}"""


def test_each_layer_has_its_own_tensors(monkeypatch):
    built, build = [], tile_products._build
    monkeypatch.setattr(tile_products, "_build", lambda *given: built.append(1) or build(*given))
    data = np.random.default_rng(0)
    x, u, v, w = (data.integers(0, 4, shape) for shape in [(40, 272), (272, 272), (2, 272, 272), (272, 272)])
    right = x
    for weights in (u, w, v[1], v[0], u, u, w):
        right = right @ weights.T % 4
    np.testing.assert_array_equal(texpr.compile(SOURCE, arch="sm_90a")(x, u, v, w, on="sim"), right)
    assert len(built) == 5  # The first reads an argument, the last writes one, and two have slices of their own.


def test_the_schedule_is_whole_when_it_is_ejected():
    assert "twin" not in assert_round_trip(compilation_of(SOURCE), ["sm_80"])


def test_a_strided_tensor_is_no_twin_of_a_dense_one():
    source = """fn layer(x: [3, 24, 32], w: [32, 32]): [3, 24, 32] {
        t(h, i, j) +=! x(h, i, k) * w(j, k)
        y(h, i, j) = t(h, i, j) + t(2 - h, i, j)
    }
    pub fn f(a: bf16[3, 24, 32], b: bf16[3, 24, 32] {layout = strided(sh, sm, 1)}, w: bf16[32, 32]): [3, 24, 32] {
        return layer(a, w) - layer(b, w)
    }"""
    data = np.random.default_rng(0)
    wide, w = (data.integers(-3, 4, shape).astype(bfloat16) for shape in [(3, 30, 40), (32, 32)])
    x = wide[:, :24, :32]
    assert not texpr.compile(source, arch="sm_90a")(x.copy(), x, w, on="sim").any()
