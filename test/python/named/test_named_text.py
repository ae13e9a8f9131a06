"""Named ops in the text language, and their algebra."""

import numpy as np
import pytest
from mlir_programs import outputs, sample, transformed

import texpr_mlir as texpr
from texpr_mlir.dialect.named import named_in

SHAPES = {"a": (8, 2), "b": (2, 8), "c": (8, 8), "v": (8,), "w": (2,)}
HEADER = ", ".join(f"{name}: {list(shape)}" for name, shape in SHAPES.items())

ALGEBRA = [
    ("matmul(transpose(transpose(a)), b)", "a @ b", "matmul"),
    ("matmul(transpose(b), b)", "b.T @ b", "matmul_tn"),
    ("matmul(a, transpose(a))", "a @ a.T", "matmul_nt"),
    ("matmul(transpose(b), transpose(a))", "b.T @ a.T", "matmul_tt"),
    ("matmul_tn(transpose(a), b)", "a @ b", "matmul"),
    ("transpose(matmul(a, b))", "(a @ b).T", "matmul_tt"),
    ("matvec(transpose(a), v)", "a.T @ v", "vecmat"),
    ("transpose(outer(v, w))", "np.outer(w, v)", "outer"),
    ("add(transpose(a), b)", "a.T + b", "transpose add"),
    ("scale(matmul(a, b), 3)", "3 * a @ b", "scale matmul"),
    ("matmul(scale(c, 3), a)", "3 * c @ a", "scale matmul"),
    ("matmul(scale(b, 3), a)", "3 * b @ a", "matmul scale"),
    ("matvec(matmul(c, c), v)", "c @ c @ v", "matvec matvec"),
    ("vecmat(v, matmul(c, c))", "v @ c @ c", "vecmat vecmat"),
    ("matvec(outer(v, v), v)", "np.outer(v, v) @ v", "dot scale"),
    ("matvec(matmul(matmul(c, c), transpose(c)), v)", "c @ c @ c.T @ v", "vecmat matvec matvec"),
    ("matmul(matmul(b, c), c)", "b @ c @ c", "matmul matmul"),
]


def simplified(source):
    module = transformed(texpr.parse(source), "texpr-simplify-named")
    with module.context:
        return [
            (named.spec.name, *(getattr(v.type, "shape", []) for v in named.inputs))
            for named in named_in(module.operation)
        ]


@pytest.mark.parametrize(("call", "formula", "expected"), ALGEBRA, ids=[row[0] for row in ALGEBRA])
def test_algebra_keeps_values(call, formula, expected):
    rng = np.random.default_rng(0)
    arrays = {name: sample(rng, shape) for name, shape in SHAPES.items()}
    wanted = eval(formula, {"np": np}, arrays)
    source = f"pub fn f({HEADER}): {list(wanted.shape)} {{ return {call} }}"
    assert " ".join(name for name, *_ in simplified(source)) == expected
    np.testing.assert_array_equal(outputs(texpr.parse(source), *arrays.values())[0], wanted)


def test_a_long_chain_is_reassociated_throughout():
    body = "; ".join(f"let t{n + 1} = matmul(t{n}, c)" for n in range(12))
    source = f"pub fn f({HEADER}): [8] {{ let t0 = copy(c); {body}; return matvec(t12, v) }}"
    assert [name for name, *_ in simplified(source)] == ["matvec"] * 13


def test_a_scaling_goes_to_the_smaller_operand():
    source = f"pub fn f({HEADER}): [8, 2] {{ return matmul(scale(c, 3), a) }}"
    assert simplified(source) == [("scale", [8, 2], []), ("matmul", [8, 8], [8, 2])]


@pytest.mark.parametrize("binding", ["let t = matmul(c, c)", "t = matmul(c, c)", "let t: f32[8, 8] = matmul(c, c)"])
def test_algebra_sees_through_variables(binding):
    source = f"pub fn f({HEADER}): [8] {{ {binding}; y = matvec(t, v) }}"
    assert [name for name, *_ in simplified(source)] == ["matvec", "matvec"]


@pytest.mark.parametrize(
    ("header", "body", "expected"),
    [
        ("c: [N, N], v: [N]): [N]", "return matvec(matmul(c, c), v)", "matmul matvec"),
        ("c: [8, 8], v: [8]): [8]", "let t: bf16[8, 8] = matmul(c, c); return matvec(t, v)", "matmul matvec"),
        ("c: [8, 8], v: [8]): [8]", "let t = matmul(c, c); return matvec(t, v) + t[0, :]", "matmul matvec"),
        ("a: bf16[8, 2], b: bf16[2, 8]): [8, 8]", "return scale(matmul(a, b), 3)", "matmul scale"),
        ("mut c: [8, 8]): [8, 8]", "let t = transpose(c); c[0, 0] = 1; return matmul(t, c)", "transpose matmul"),
    ],
    ids=["dynamic sizes", "a declared rounding", "a second reader", "narrow operands", "a write between"],
)
def test_algebra_declines(header, body, expected):
    assert " ".join(name for name, *_ in simplified(f"pub fn f({header} {{ {body} }}")) == expected


@pytest.mark.parametrize(
    ("body", "formula"),
    [
        ("y(i) = dot(c[i, :], v)", "c @ v"),
        ("par 8 |i| { y[i] = dot(c[i, :], v + 1) }", "c @ (v + 1)"),
        ("y = v; y(i) = dot(c[i, :], y)", "c @ v"),
        ("y = v; seq 2 |t| { y = matvec(c, y) }", "c @ c @ v"),
        ("y = fill(2, v) + sum_all(a)", "2 + a.sum() + 0 * v"),
        ("let dot = v; y(i) = dot(i)", "v"),
        ("add(i) = v(i) * 2; y(i) = add(i)", "2 * v"),
        ("par 8 / T |t| { y[t * T : (t + 1) * T] = matvec(c[t * T : (t + 1) * T, :], v) }", "c @ v"),
    ],
)
def test_calls_in_any_position(body, formula):
    rng = np.random.default_rng(1)
    arrays = {name: sample(rng, shape) for name, shape in SHAPES.items()}
    module = texpr.parse(f"tile T = 3\npub fn f({HEADER}): (y: [8]) {{ {body} }}")
    np.testing.assert_array_equal(outputs(module, *arrays.values())[0], eval(formula, {}, arrays))


def test_a_function_of_the_file_hides_the_op():
    module = texpr.parse("fn add(p: [N], q: [N]): [N] { return p - q }\npub fn f(x: [4]): [4] { return add(x, x) }")
    assert not named_in(module.operation)


def test_dynamic_extents_become_one_condition():
    program = texpr.compile("pub fn f(a: [M, K], x: [L]): [M] { return matvec(a, x) }", arch="sm_80")
    assert program.signature.conditions == ("K == L",)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("matmul(a, a)", "index `k` of `matmul` has extent 8 in `B` but 2 in `A`"),
        ("matmul(a, v)", r"`matmul` needs `B` of rank 2, but this argument has shape \[8\]"),
        ("add(a, 1)", "`add` needs `B` of rank 2, but this argument is a scalar"),
        ("transpose(v)", "`transpose` needs `A` of rank 2"),
        ("matmul(a)", r"takes 2 arguments, but is given 1\n(.*\n)*note: `matmul` computes C\(i, j\) \+=!"),
        ("fill(1)", "help: the last gives the shape of `A`"),
        ("matmull(a, b)", "did you mean `matmul`"),
    ],
)
def test_diagnostics(call, message):
    with pytest.raises(texpr.CompileError, match=message):
        texpr.parse(f"pub fn f({HEADER}): [8, 8] {{ return {call} }}")
