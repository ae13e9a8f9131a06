"""What the derived programs cost, as the simulator counts it."""

import re

import ml_dtypes
import numpy as np
import pytest

import texpr_mlir as texpr
from gradients.autograd import checked
from round_trip import compilation_of
from texpr_mlir.bundle.ptxas import Assembler
from texpr_mlir.runtime.values import convert_arguments
from texpr_mlir.sim import Simulator

NORM = """import "texpr/nn.texpr"
pub fn f(x: bf16[M, N], gain: bf16[N], bias: bf16[N], d_y: bf16[M, N]): (d_x: bf16[M, N], d_gain: [N], d_bias: [N]) {
    require N % 8 == 0 && N <= 4096
    let y = layer_norm(x, gain, bias, 1e-5)
    loss() +=! y(m, n) * d_y(m, n)
    return grad(loss, x, gain, bias)
}"""


def simulated(program, source, **shapes):
    """The counts, once the results agree with the reference's."""
    random = np.random.default_rng(0)
    inputs = {name: random.standard_normal(shape).astype(ml_dtypes.bfloat16) for name, shape in shapes.items()}
    expected = compilation_of(source).run_reference("f", convert_arguments(program.signature, inputs))
    with Simulator("sm_90a") as simulator:
        found = program.run(inputs, on=simulator)
        for name, array in expected.items():
            room = (2**-7 if array.itemsize == 2 else 1e-4) * float(np.abs(array).max())
            np.testing.assert_allclose(np.float32(found[name]), np.float32(array), atol=room, rtol=0)
        return simulator.stats


@pytest.fixture(scope="module")
def norm():
    return texpr.compile(NORM, arch="sm_90a")


@pytest.mark.parametrize(("rows", "columns"), [(131, 520), (1030, 24)])
def test_a_norm_takes_all_its_gradients_in_one_pass_over_the_rows(norm, rows, columns):
    stats = simulated(norm, NORM, x=(rows, columns), gain=columns, bias=columns, d_y=(rows, columns))
    assert stats["launches"] == 2
    assert stats["bytes_read"] < 3.6 * 2 * rows * columns  # `x`, `d_y`, the gain for each row, and the parts.


def test_a_norm_of_few_rows_takes_its_columns_apart(norm):
    simulated(norm, NORM, x=(5, 72), gain=72, bias=72, d_y=(5, 72))


def test_no_kernel_spills_to_fit_another_block():
    source = "pub fn f(x: bf16[M, K], w: bf16[V, K], label: i32[M]): [M] { y(m) +=! x(m, k) * w(label(m), k) }"
    [lowered] = compilation_of(source).lower("f", ["sm_90a"])
    cubins = Assembler().assemble_all(lowered.ptx, "sm_90a")
    assert {used.spill_store_bytes for cubin in cubins for used in cubin.resources.values()} == {0}


def test_experts_share_what_passes_between_their_products():
    source = """@differentiable(up, down)
    pub fn f(x: bf16[T, 64], up: bf16[E, 512, 64], down: bf16[E, 64, 512], at: i32[E + 1]): (y: bf16[T, 64]) {
        par E |e| {
            let own = x[at[e]:at[e + 1], :]
            h(i, f) +=! own(i, k) * up(e, f, k)
            o(i, k) +=! bf16(relu(h(i, f))) * down(e, k, f)
            y[at[e]:at[e + 1], :] = o
        }
    }"""
    assert re.search(r"let d_h: bf16\[T, 512\].*par E", checked(source, "f_backward").eject_gradients(), re.DOTALL)


@pytest.mark.parametrize("masked", ["s(i, j) + bias(i)", "bias(i) < 0 ? bias(i) : s(i, j)"])
def test_a_row_that_a_huge_bias_covers_shares_its_gradient_evenly(masked):
    source = f"""pub fn f(q: [S, 8], k: [S, 8], v: [S, 8], bias: [S]): [S, 8] {{
        s(i, j) +=! q(i, d) * k(j, d)
        x(i, j) = {masked}
        m(i) max=! x(i, j)
        e(i, j) = exp(x(i, j) - m(i))
        z(i) +=! e(i, j)
        o(i, d) +=! e(i, j) / z(i) * v(j, d)
        loss() +=! o(i, d)
        return grad(loss, v)
    }}"""
    x = np.ones((5, 8), np.float32)
    found = compilation_of(source).run_reference("f", {"q": x, "k": x, "v": x, "bias": np.float32([-1e30] * 5)})
    np.testing.assert_allclose(found["out"], x, rtol=1e-6)


def test_a_copy_of_the_maximum_does_not_count_the_sum_twice():
    source = """pub fn f(x: [S, T], v: [T, E]): [S, T] {
        top(i) max=! x(i, j)
        m(i) = top(i)
        w(i, j) = exp(x(i, j) - m(i))
        z(i) +=! w(i, j)
        o(i, e) +=! w(i, j) / z(i) * v(j, e)
        loss() +=! o(i, e)
        return grad(loss, x)
    }"""
    found = compilation_of(source).run_reference("f", {"x": np.zeros((1, 2), "f"), "v": np.float32([[1], [3]])})
    np.testing.assert_allclose(found["out"], [[-0.5, 0.5]], rtol=1e-6)
