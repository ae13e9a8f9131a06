"""What the builder makes."""

import inspect

import numpy as np
import pytest
from mlir import ir

import texpr_mlir as t
from texpr_mlir import reference
from texpr_mlir.dialect.places import place_of
from texpr_mlir.dialect.signature import entry_points
from texpr_mlir.dialect.specs import SPECS
from texpr_mlir.pipelines.compile import check_module

M, N = t.sizes("M N")
RANDOM = np.random.default_rng(1)


def random(*shape):
    return RANDOM.normal(size=shape).astype(np.float32)


def interpreted(body, *arrays):
    """What the reference gives for a function of the arrays, whose extents it takes as dynamic."""
    types = {f"x{n}": t.f32[tuple(t.size(f"N{extent}") for extent in array.shape)] for n, array in enumerate(arrays)}
    builder = t.Builder()
    with builder.function("f", **types) as values:
        builder.returns(body(*([values] if len(arrays) == 1 else values)))
    checked = check_module(builder.module())
    return reference.run(entry_points(checked.module)[0], dict(zip(types, arrays, strict=True)))["out"]


def test_blocks_slices_and_updates_run_on_the_simulator():
    builder = t.Builder()
    with builder.function("f", x=t.tensor[M, N], y=t.f32[M], alpha=t.f32) as (x, y, alpha):
        t.require(N >= 2)
        counts = t.array(2, t.i32)
        with t.par(M) as i:
            with t.when((x[i, 0] > 0) & (i != 1)):
                y[i] += alpha * x[i, -1]
                counts[0] += 1
            with t.otherwise():
                y[i] = -y[i] / 2
                counts[1] += 1
        builder.returns(x[:, 1:] - x[:, :-1], counts)
    program = t.compile(builder.module(), defines={"M": 3}, dtype="f64", arch="sm_80")
    assert str(program.signature).startswith("pub fn f(x: f64[3, N], mut y: f32[3], alpha: f32): (out0: f64[3, ")
    x, y = np.array([[1, 2, 4], [1, 1, 1], [-1, 0, 3]]), np.array([1.0, 2, 3])
    differences, counts = program(x, y, 10, on="sim")
    assert (differences.tolist(), counts.tolist(), y.tolist()) == (np.diff(x).tolist(), [1, 2], [41, -1, -1.5])


def test_locations_are_the_lines_that_built_the_ops():
    builder, first = t.Builder(), inspect.currentframe().f_lineno
    with builder.function("f", x=t.f32[N]) as x, t.par(N) as i:
        x[i] = t.sqrt(x[i])
    module, places = builder.module(), {}

    def note(op):
        places[op.name] = place_of(op)
        return ir.WalkResult.ADVANCE

    assert isinstance(module, ir.Module)
    module.body.operations[0].walk(note)
    assert {place.file for place in places.values()} == {__file__}
    found = {
        name: (places[f"texpr.{name}"].line - first, places[f"texpr.{name}"].column)
        for name in ("view", "elemwise", "bind")
    }
    assert found == {"view": (2, 23), "elemwise": (2, 16), "bind": (2, 9)}
    assert places["texpr.par"].line == first + 1


def test_a_builder_holds_several_functions_and_survives_a_failed_one():
    builder = t.Builder()
    for name in ("first", "second"):
        with pytest.raises(t.CompileError), builder.function(name, x=t.f32[2], y=t.f32[3]) as (x, y):
            builder.returns(x + y)
        with builder.function(name, x=t.f32[2]) as x:
            builder.returns(x @ x)
    assert t.compile(builder.module(), fn="second", arch="sm_80")([3, 4], on="ref") == 25


def test_a_value_that_is_reused_is_not_expanded():
    def squares(x):
        for _ in range(300):
            x = (x + x) / 2
        return x

    x = random(3)
    np.testing.assert_array_equal(interpreted(squares, x), x)


@pytest.mark.parametrize(
    ("subscripts", "shapes"),
    [
        ("ij->ji", [(2, 3)]),
        ("ii", [(3, 3)]),
        ("ii->i", [(3, 3)]),
        ("ba, bc", [(2, 3), (2, 4)]),
        ("...ik,kj->...ij", [(2, 5, 3), (3, 4)]),
        ("i,ij,j->", [(2,), (2, 3), (3,)]),
    ],
)
def test_einsum_agrees_with_numpy(subscripts, shapes):
    arrays = [random(*shape) for shape in shapes]
    found = interpreted(lambda *values: t.einsum(subscripts, *values), *arrays)
    np.testing.assert_allclose(found, np.einsum(subscripts, *arrays), rtol=1e-5, atol=1e-6)


def test_a_comprehension_may_have_several_statements_and_use_sizes():
    def centred(x):
        text = """
            mean(i) +=! x(i, j) / n
            y(i, j) = x(i, j) - mean(i)
        """
        return t.comprehension(text, x=x[1:], n=x.shape[1])

    x = random(3, 4)
    np.testing.assert_allclose(interpreted(centred, x), x[1:] - x[1:].mean(1, keepdims=True), atol=1e-6)


@pytest.mark.parametrize("name", SPECS)
def test_a_named_op_gives_the_same_when_built_and_on_numpy(name):
    spec = SPECS[name].expanded(1)
    shapes = {read.operand: [5 if s.alone is None else 2 for s in read.subscripts] for read in spec.reads}
    inputs = [random(*shapes[position]) for position in range(len(spec.inputs))]

    def call(*operands):
        out = t.array([2] * spec.kept) if spec.needs_output else None
        return getattr(t, name)(*operands, out=out)

    assert name in dir(t) and spec.text in getattr(t, name).__doc__
    np.testing.assert_allclose(interpreted(call, *inputs), call(*inputs), rtol=1e-5, atol=1e-6, strict=True)


def test_a_named_op_writes_a_slice():
    def body(a):
        y = t.array((2, *a.shape))
        t.matmul(a, a, out=y[1])
        t.fill(3, out=y[0, 0])
        return y

    a = random(2, 2)
    np.testing.assert_allclose(interpreted(body, a), [[[3, 3], [0, 0]], a @ a], rtol=1e-5)
    np.testing.assert_allclose(body(a), [[[3, 3], [0, 0]], a @ a], rtol=1e-5)
