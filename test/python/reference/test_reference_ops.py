"""IR that only passes make: marked windows, `linalg.generic`, and what the reference refuses."""

import numpy as np
import pytest
from mlir import ir
from numpy.testing import assert_array_equal

from texpr_mlir import reference
from texpr_mlir.base.errors import LaunchError
from texpr_mlir.dialect.native import new_context
from texpr_mlir.dialect.signature import entry_points

X = np.arange(1, 7, dtype=np.float32).reshape(2, 3)


def run(body, result="2x3xf32"):
    module = ir.Module.parse(
        f"""func.func @f(%x: memref<2x3xf32> {{texpr.name = "x", texpr.role = "in"}},
                         %y: memref<{result}> {{texpr.name = "y", texpr.role = "out"}}) {{
            %wall = arith.constant -1.0 : f32
            {body}
            return
        }}""",
        new_context(),
    )
    return reference.run(entry_points(module)[0], {"x": X})["y"]


def copy_through(outer, inner):
    return run(f"""
        %w = texpr.view %x[0 for 2, 2 for 2 {outer}] else %wall : memref<2x3xf32> -> memref<2x2xf32>
        texpr.par (%i, %j) in (2, 3) {{
            %v = texpr.view %w[%i, %j {inner}] : memref<2x2xf32> -> f32
            texpr.bind %y[%i, %j] = %v : f32 into memref<2x3xf32>
        }}""")


def test_each_level_of_a_window_has_its_own_pad():
    assert_array_equal(copy_through("pad", "pad"), [[3, -1, 0], [6, -1, 0]])


@pytest.mark.parametrize(
    ("outer", "inner", "message"),
    [
        ("check", "pad", "index 3 is out of bounds for dimension 1 of `x`, which has extent 3"),
        ("pad", "check", "index 2 is out of bounds for dimension 1 of a slice of `x`, which has extent 2"),
    ],
)
def test_each_level_of_a_window_is_checked(outer, inner, message):
    with pytest.raises(LaunchError, match=message):
        copy_through(outer, inner)


def test_fill_of_an_overhanging_window_drops_the_overhang():
    filled = run("""
        %w = texpr.view %y[0, 1 for 4 pad] : memref<2x3xf32> -> memref<4xf32>
        texpr.kernel { texpr.bind %w[] = %wall : f32 into memref<4xf32> }""")
    assert_array_equal(filled, [[0, -1, -1], [0, 0, 0]])


def generic(maps, iterators, inputs, result, body):
    maps = ", ".join(f"affine_map<{text}>" for text in maps)
    iterators = ", ".join({"p": '"parallel"', "r": '"reduction"'}[letter] for letter in iterators)
    types = ", ".join("f32" if name == "%wall" else "memref<2x3xf32>" for name in inputs)
    return run(
        f"""linalg.generic {{indexing_maps = [{maps}], iterator_types = [{iterators}]}}
            ins({", ".join(inputs)} : {types}) outs(%y : memref<{result}>) {{ {body} }}""",
        result,
    )


def test_generic_product():
    maps = ["(k, i, j) -> (i, k)", "(k, i, j) -> (j, k)", "(k, i, j) -> (i, j)"]
    body = """^bb0(%a: f32, %b: f32, %old: f16):
        %p = texpr.elemwise mul %a, %b : f32
        %wide = texpr.elemwise cast %old : f16 -> f32
        %s = texpr.elemwise add %p, %wide : f32
        %new = texpr.elemwise cast %s : f32 -> f16
        linalg.yield %new : f16"""
    assert_array_equal(generic(maps, "rpp", ["%x", "%x"], "2x2xf16", body), X @ X.T)


def test_generic_map_with_an_index_and_a_scalar():
    body = """^bb0(%a: f32, %k: f32, %old: f32):
        %j = linalg.index 1 : index
        %f = texpr.elemwise cast %j : index -> f32
        %new = texpr.elemwise fma %f, %k, %a : f32
        linalg.yield %new : f32"""
    maps = ["(i, j) -> (i, j)", "(i, j) -> ()", "(i, j) -> (j, i)"]
    assert_array_equal(generic(maps, "pp", ["%x", "%wall"], "3x2xf32", body), (X - [0, 1, 2]).T)


def test_generic_whose_reduction_has_an_order():
    body = """^bb0(%a: f32, %old: f32):
        %new = texpr.elemwise sub %a, %old : f32
        linalg.yield %new : f32"""
    assert_array_equal(generic(["(i, j) -> (i, j)", "(i, j) -> (i)"], "pr", ["%x"], "2xf32", body), [2, 5])


def test_while_carries_values_for_each_lane():
    doubled = run("""
        %limit = arith.constant 10.0 : f32
        texpr.par (%i, %j) in (2, 3) {
            %first = texpr.view %x[%i, %j] : memref<2x3xf32> -> f32
            %last = scf.while (%v = %first) : (f32) -> f32 {
                %small = texpr.elemwise lt %v, %limit : f32, f32 -> i1
                scf.condition(%small) %v : f32
            } do {
            ^bb0(%v: f32):
                %next = texpr.elemwise add %v, %v : f32
                scf.yield %next : f32
            }
            texpr.bind %y[%i, %j] = %last : f32 into memref<2x3xf32>
        }""")
    assert_array_equal(doubled, [[16, 16, 12], [16, 10, 12]])


@pytest.mark.parametrize(
    ("body", "what"),
    [
        ("texpr.barrier", "a barrier among the iterations of a loop"),
        ('texpr.instruction "fence" () : () -> ()', "`cuda.fence`"),
    ],
)
def test_scheduled_module_is_sent_to_the_simulator(body, what):
    with pytest.raises(LaunchError, match=f"error: the reference cannot run {what}\nhelp: .*`--on sim`"):
        run(body)
