"""Groups that are spelt by arithmetic, as in `x(b * 128 + c)` and `s(c / 128)`, fuse like a dimension."""

import numpy as np
import pytest

import texpr_mlir as texpr
from agreement import assert_right
from texpr_mlir.runtime.trial import random_arguments

TOP = "top(r, b) max=! abs(x(r, b * 128 + c)) where c in 0:128"
FUSED = {
    "quantise": f"""pub fn f(x: bf16[R, C]): (y: bf16[R, C], scale: f32[R, C / 128]) {{
        require C % 128 == 0
        {TOP}
        scale(r, b) = top(r, b) / 448
        y(r, c) = x(r, c) / scale(r, c / 128)
    }}""",
    "norm": """pub fn f(x: bf16[R, 512], gain: [512]): bf16[R, 512] {
        mean(r, b) +=! x(r, b * 128 + c) / 128 where c in 0:128
        var(r, b) +=! pow(x(r, b * 128 + c) - mean(r, b), 2) / 128 where c in 0:128
        y(r, c) = (x(r, c) - mean(r, c / 128)) * rsqrt(var(r, c / 128) + 1e-5) * gain(c)
    }""",
    "channels": """pub fn f(x: bf16[R, 64, C]): bf16[R, 64, C] {
        mean(n, g) +=! x(n, g * 8 + c, s) / (8 * C) where c in 0:8
        y(n, c, s) = x(n, c, s) - mean(n, c / 8)
    }""",
    "of a product": """pub fn f(x: bf16[R, 64], w: bf16[C, 64], bias: [C]): f32[R, C / 64] {
        require C % 64 == 0
        t(r, c) +=! x(r, k) * w(c, k)
        u(r, c) = relu(t(r, c) + bias(c))
        top(r, b) max=! u(r, b * 64 + c) where c in 0:64
    }""",
    "written in groups": f"""pub fn f(x: bf16[R, 512]): (y: bf16[R, 512]) {{
        {TOP}
        y(r, b * 128 + c) = x(r, b * 128 + c) - top(r, b) where c in 0:128
    }}""",
}
APART = {
    "a rest": f"pub fn f(x: [R, 300]): [R, 300] {{ {TOP}; y(r, c) = x(r, c) / top(r, min(c / 128, 1)) }}",
    "of a map": """pub fn f(u: [R, 256]): [R, 256] {
        x(r, c) = u(r, c) - pad(u(r, c + 1), 0)
        top(r, b) max=! x(r, b * 128 + c) where c in 0:128
        y(r, c) = x(r, c) - top(r, c / 128)
    }""",
    "shifted": f"pub fn f(x: [R, 256]): [R, 255] {{ {TOP}; y(r, c) = x(r, c) / top(r, (c + 1) / 128) }}",
    "other groups": f"pub fn f(x: [R, 256]): [R, 128] {{ {TOP}; y(r, c) = x(r, c) / top(r, c / 64) }}",
    "a product that is read in two ways": """pub fn f(x: bf16[R, 32], w: bf16[256, 32]): (y: [R, 256], z: [R]) {
        let t: f32[R, 256] = 1
        t(r, c) += x(r, k) * w(c, k)
        top(r, b) max=! t(r, b * 128 + c) where c in 0:128
        y(r, c) = t(r, c) / top(r, c / 128)
        z(r) = t(r, 130)
    }""",
    "a stencil that overwrites its source": """pub fn f(mut x: [8192]): [64, 2] {
        t(b, c) = x((63 - b) * 128 + c) where b in 0:64, c in 0:128
        x(b * 128 + c) = pad(t(b - 1, c), 0) + pad(t(b + 1, c), 0) where b in 0:64, c in 0:128
        s(b, k) +=! x(b * 128 + c) * k where c in 0:128
    }""",
    "totals of columns": """pub fn f(w: [64, 2, 32]): (y: [64, 64], g: [32], s: [64, 2]) {
        m(r, b) max=! w(r, b, c)
        y(r, b * 32 + c) = w(r, b, c) - m(r, b)
        g(c) +=! w(r, b, c) * y(r, c)
        s(r, b) +=! y(r, b * 32 + c) * g(c)
    }""",
    "interleaved": f"pub fn f(x: [R, 256]): [R, 256] {{ {TOP}; y(r, c) = x(r, c) / top(r, c % 2) }}",
}


@pytest.mark.parametrize("name", FUSED | APART)
def test_groups_give_the_right_answer(name):
    program = texpr.compile((FUSED | APART)[name], arch="sm_90a")
    given = random_arguments(program, {size: {"R": 5, "C": 384}[size] for size in program.signature.sizes})
    _, stats = assert_right(program, given)
    assert name in APART or stats["launches"] == 1


def test_a_tensor_that_is_read_under_two_names_is_not_overwritten_meanwhile():
    source = """pub fn f(mut x: f32[8192]): (s: f32[64]) {
        s(b) +=! x(b * 128 + c) * x(c) where c in 0:128
        x(b * 128 + c) = s(b) where c in 0:128
    }"""
    assert_right(texpr.compile(source, arch="sm_80"))


def test_a_scatter_into_groups_stays_atomic():
    source = """pub fn f(x: [50, 8], to: i32[50]): (y: [2, 8], top: [50, 2]) {
        top(n, b) max=! x(n, b * 4 + c) where c in 0:4
        par (50, 2, 4) |n, b, c| { y[to[n], b * 4 + c] += x[n, b * 4 + c] }
    }"""
    x = np.arange(400, dtype=np.float32).reshape(50, 8)
    got = texpr.compile(source, arch="sm_80").run({"x": x, "to": np.arange(50, dtype=np.int32) % 2}, on="sim")
    np.testing.assert_array_equal(got["y"], [x[::2].sum(0), x[1::2].sum(0)])


def test_a_loop_over_groups_sees_its_own_writes():
    source = "pub fn f(mut y: [5, 8]) { par 5 |r| { seq 2 |b| { seq 4 |c| { y[r, 7] += y[r, b * 4 + c] } } } }"
    got = texpr.compile(source, arch="sm_80").run({"y": np.ones((5, 8), np.float32)}, on="sim")
    np.testing.assert_array_equal(got["y"], [[1] * 7 + [16]] * 5)
