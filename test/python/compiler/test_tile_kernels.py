"""A user's tile kernel, of a shape that the scheduler never writes, gets only the rewrites that suit it."""

import pytest

import texpr_mlir as texpr
from agreement import assert_right
from texpr_mlir.runtime.trial import random_arguments
from texpr_mlir.sim import Simulator


def load(name, rows, first=0):
    return f"let {name}: bf16[{rows}, 64] {{shared}} = x[{first} +: {rows} pad, k * 64 +: 64]"


def step(rows=64, first=0, second=128):
    return f"{load('a', rows, first)}; {load('b', 64, second)}; t(i, j) += a(i, l) * b(j, l)"


def kernel(body, grid="par 1 |row|", first=""):
    source = f"pub fn f(x: bf16[256, 128], mut y: [192, 64]) {{ {first}; @grid {grid} {{ {body} }} }}"
    return texpr.compile(source.replace("{ ;", "{"), arch="sm_90a")


@pytest.mark.parametrize("store", ["y[0 +: 128, :] += t", "y[k * 32 +: 128, :] = t"])
def test_steps_may_store_to_the_same_place(store):
    assert_right(kernel(f"seq 2 |k| {{ let t [128, 64]; {step(128)}; {store} }}"))


@pytest.mark.parametrize(("columns", "total"), [(32, "u"), (64, "t")])
def test_products_join_only_if_they_are_alike_and_have_sums_of_their_own(columns, total):
    both = f"{load('c', columns, 64)}; {step()}; {total}(i, j) += a(i, l) * c(j, l)"
    stores = f"y[:64, :] = t; y[64:128, :{columns}] = u"
    assert_right(kernel(f"let t [64, 64]; let u [64, {columns}]; seq 2 |k| {{ {both} }}; {stores}"))


def test_a_second_product_may_take_its_weights_from_shared_memory():
    weights = "let p: bf16[64, 64] {shared} = undef; p(i, j) = t(i, j) > 0 ? 1 : 0"
    second = f"{load('v', 64, 64)}; o(i, d) += p(i, j) * v(j, d)"
    assert_right(
        kernel(f"let o [64, 64]; seq 2 |k| {{ let t [64, 64]; {step()}; {weights}; {second} }}; y[:64, :] = o")
    )


def test_a_store_may_read_a_matrix_both_ways():
    body = f"let t [64, 64]; seq 2 |k| {{ {step()} }}; y(i, j) = t(i, j) + r(i, j) + 2 * r(j, i) where i in 0:64"
    assert_right(kernel(body, first="r(i, j) = 3 * x(i, j) where i in 0:64, j in 0:64"))


def test_teams_step_over_each_others_slots_under_a_condition():
    steps = f"seq 2 |n| {{ seq n + 1 |k| {{ if k + n != 1 {{ {step(first='row * 64')} }} }} }}"
    program = kernel(f"let t [64, 64]; {steps}; y[row * 64 +: 64, :] = t", "@warps(4) @teams(2) par 3 |row|")
    given = random_arguments(program, {})
    with Simulator("sm_90a", multiprocessors=1) as simulator:
        found = program.run(given, on=simulator)["y"]
    assert found == pytest.approx(program.run(given, on="ref")["y"], abs=1e-3)


def test_blocks_share_no_load_whose_place_a_variable_holds():
    steps = f"let at = 128; if row == 1 {{ at = 192 }}; seq 2 |k| {{ {step(second='at')} }}"
    assert_right(kernel(f"let t [64, 64]; {steps}; y[row * 64 +: 64, :] = t", "@share(2) par (2, 1) |row, column|"))


@pytest.mark.parametrize("marks", ["@share(2)", "@warps(4) @teams(2)"])
def test_a_product_that_only_some_tiles_make_goes_with_neither_sharing_nor_teams(marks):
    body = f"let t [64, 64]; seq 2 |k| {{ if k <= row {{ {step()} }} }}; y[row * 64 +: 64, :] = t"
    with pytest.raises(texpr.CompileError, match="as many steps in every tile"):
        kernel(body, f"{marks} par (2, 1) |row, column|")
