"""What `grad` takes, what it refuses, and what the statements that it writes are like."""

import re

import numpy as np
import pytest

import texpr_mlir as texpr
from gradients.autograd import checked, run
from texpr_mlir.bundle.compilation import Compilation
from texpr_mlir.dialect.specs import SPECS

X = np.array([1.0, 2, 3])


def gradient(body, header="x: [N]", result="[N]", items="", **arguments):
    return run(checked(f"{items}\npub fn f({header}): {result} {{\n{body}\n}}"), x=X, **arguments)["out"].tolist()


def test_it_is_for_a_tensor_as_it_stands():
    assert gradient("let h = x; h = h * h; a() +=! h(i) * x(i); return grad(a, h)") == [1, 2, 3]
    assert gradient("let h = x * x; a() +=! h(i); let (d_h, d_x) = grad(a, h, x); return d_h + d_x") == [3, 5, 7]
    assert gradient("let h = x; a() +=! h(i) * h(i); h = 0; return grad(a, x)") == [2, 4, 6]
    assert gradient("a() +=! x(i) * x(i); return grad(a, x[1:N])", result="[N - 1]") == [4, 6]


def test_scalars_have_gradients():
    assert gradient("a() +=! x(i) * c * c; return grad(a, c)", "x: [N], c: f64", "[]", c=2) == 24
    assert gradient("let c = x[0]; let a = c * x[0] * x[1]; return grad(a, c)", result="[]") == 2
    slope = "fn slope(v: f64): f64 { return grad(v * v * v, v) }"
    assert gradient("y(i) = i > 0 ? slope(x(i)) : slope(1)", items=slope) == [3, 12, 27]


def test_a_tensor_that_is_passed_twice_is_two_parameters():
    first = "fn first(a: [N], b: [N]): [N] { s() +=! a(i) * b(i) * b(i); return grad(s, a) }"
    assert gradient("return first(x, x)", items=first) == [1, 4, 9]


def test_a_parameter_with_a_layout_has_the_gradient_of_the_tensor_that_the_body_sees():
    header, w = "x: [N], w: [2, N] {layout = column_major}", np.arange(6.0).reshape(3, 2)
    body = "a() +=! w(i, j) * w(i, j) * x(j); return grad(a, w)"
    assert gradient(body, header, "[2, N]", w=w) == (2 * w.T * X).tolist()
    with pytest.raises(texpr.CompileError, match="`w` has strides"):
        checked(f"@differentiable(w) pub fn f({header}): [] {{ a() +=! w(i, j) * x(j) }}")


def test_a_gradient_may_stand_in_a_branch_or_a_while():
    assert gradient("a() +=! x(i) * x(i); let y [N]; if a > 0 { y = grad(a, x) }\nreturn y") == [2, 4, 6]
    body = "let y = x; let n = 0; while n < 2 { a() +=! y(i) * y(i); y -= grad(a, y) / 4; n += 1 }\nreturn y"
    assert gradient(body) == [0.25, 0.5, 0.75]


ROOT = """@derivative(root_back)
fn root(x: [N]): [N] {
    let y = x
    par N |i| { while abs(y[i] * y[i] - x[i]) > 1e-14 { y[i] = (y[i] + x[i] / y[i]) / 2 } }
    return y
}
fn root_back(x: [N], y: [N], d_y: [N]): [N] { return d_y / (2 * y) }
"""


def test_a_function_names_its_own_derivative():
    found = gradient("let h = x * x * x * x; let y = root(h); h = 0; a() +=! y(i); return grad(a, x)", items=ROOT)
    np.testing.assert_allclose(found, 2 * X)
    again = "let y = root(x); a() +=! y(i); let g = grad(a, x); b() +=! g(i); return grad(b, x)"
    np.testing.assert_allclose(gradient(again, items=ROOT), -0.25 * X**-1.5)
    through = "@derivative(same) fn rounded(v: f64): f64 { return round(v) }\nfn same(v: f64, d: f64): f64 { return d }"
    assert gradient("a() +=! i > 0 ? rounded(x(i) * 1.25) * x(i) : 0; return grad(a, x)", items=through) == [
        0,
        4.5,
        7.75,
    ]


def test_a_kernel_or_an_extern_takes_part_by_its_derivative(tmp_path):
    (tmp_path / "cube.cu").write_text('extern "C" __device__ float cube(float x) { return x * x * x; }')
    source = """@derivative(cube_back) extern fn cube(x: f32): f32 from "cube.cu"
    fn cube_back(x: f32, d: f32): f32 { return 3 * x * x * d }
    @derivative(twice_back) fn twice(x: [N]): (y: f32[N]) { @grid @thread par N |i| { y[i] = 2 * x[i] } }
    fn twice_back(x: [N], d: [N]): [N] { return twice(d) }
    pub fn f(x: [N]): [N] { let y = twice(x); a() +=! cube(y(i)) * x(i); return grad(a, x) }"""
    (tmp_path / "f.texpr").write_text(source)
    assert texpr.compile(tmp_path / "f.texpr", arch="sm_80")(X, on="sim").tolist() == (32 * X**3).tolist()


@pytest.mark.parametrize(
    ("body", "line", "words"),
    [
        ("let y = x\nwhile y[0] < 9 { y *= 2 }\nz(i) = y(i) * 2\na() +=! z(i)", 3, "a `while`.*`y` -> `z` -> `a`"),
        ("let a = 0.0\nseq N |i| { a += x[i]; if a > 2 { break } }", 3, "a loop with a `break`"),
        ("let y [N]\n@grid @thread par N |i| { y[i] = x[i] }\na() +=! y(i)", 3, "explicit control.*@derivative"),
        ('a() +=! ptx("ex2.approx.f32 $0, $1;", f32(x(i))): f32', 2, "through `ptx`"),
        ("a() +=! x(i) * x(i)\nx(i) = 0", 3, "`x` is written here, after `a` has read it"),
        ("a(i) = x(i)", 3, r"rank 0, but `a` has shape \[N\]"),
        ("a() +=! i32(x(i))", 3, "a float, but this is `i32`"),
    ],
)
def test_refusals(body, line, words):
    with pytest.raises(texpr.CompileError, match=re.compile(f"texpr:{line}:.*{words}", re.DOTALL)):
        checked(f"pub fn f(mut x: [N]): [N] {{\n{body}\nreturn grad(a, x) }}")


def test_what_is_off_the_way_to_the_loss_is_no_fault():
    body = "let n = x; while n[0] < 9 { n *= 2 }\na() +=! stop_grad(n(i)) * x(i); return grad(a, x)"
    assert gradient(body) == [16, 32, 48]


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("@differentiable(y) pub fn f(x: [N]): [N] { return x }", "takes parameters of `f`"),
        ("@differentiable(x) pub fn f(x: i32[N]): [N] { return x }", "`i32`, which has no gradient"),
        ("@differentiable(x) pub fn f(x: [N], mut y: [N]) { y = x }", "the `mut` parameter `y`"),
        ("@differentiable(x) pub fn f(x: [], n: i32[]): [] { let y = x; seq n |t| { y *= y } }", "no size bounds"),
        ("@differentiable(x) fn g(x: [N]): [N] { return x }", "stands before a `pub fn`"),
        ("@differentiable(x) pub fn f(x: [N], d_x: [N]): [N] { return x }", "`d_x` is needed"),
        ("@differentiable(x) pub fn f(x: [N]): [N] { return x }\nconst f_backward = 1", "already defines"),
        ("pub fn f(x: [N]): [N] { a() +=! x(i); return grad(a, x * 2) }", "give it a name"),
        ("@derivative(h) fn g(x: [N]): [N] { return x }\npub fn f(x: [N]): [N] { return g(x) }", "name of a function"),
    ],
)
def test_misuse(source, words):
    with pytest.raises(texpr.CompileError, match=words):
        checked(source)


def test_the_conditions_of_a_statement_that_is_never_computed_still_hold():
    source = "pub fn f(x: [N], w: [M]): [N] { a() +=! x(i) where i in 0:M; return grad(a, x) }"
    with pytest.raises(texpr.LaunchError, match="M"):
        run(checked(source), x=X, w=np.ones(4))


def test_a_program_is_cut_only_for_a_tape_that_no_size_bounds():
    def is_cut(step, count="n[0]"):
        body = f"let h = 1.0; seq {count} |t| {{ {step} }}; return grad(h, x)"
        return checked(f"pub fn f(x: [N], n: i32[1], c: i32): [N] {{ {body} }}").signature("f").allocates

    assert [is_cut(step) for step in ("h = h * 2 + x[0]", "h = sin(h * x[t])", "h = sin(h * x[0])")] == [0, 0, 1]
    assert is_cut("h = sin(h * x[0])", "c") and not is_cut("h = sin(h * x[0])", "min(c, N)")


def test_scores_that_are_compared_with_their_maximum_are_not_computed_again():
    source = """pub fn f(q: [S, 8], k: [T, 8], v: [T]): [T] {
        s(i, j) +=! q(i, d) * k(j, d)
        top(i) max=! s(i, j)
        loss() +=! s(i, j) == top(i) ? v(j) : 0
        return grad(loss, v)
    }"""
    assert ejected(source).count("* k(") == 1


def ejected(source, fn=None):
    text = checked(source, fn).eject_gradients()
    checked(text)
    return re.sub(r"\s*\n {12}", " ", text)


def test_shifted_and_strided_reads_turn_into_gathers():
    text = ejected("""@differentiable(x, w) pub fn f(x: bf16[B, H, C], w: bf16[F, 3, C]): bf16[B, H / 2, F] {
        y(b, i, f) +=! pad(x(b, 2 * i + r - 1, c), 0) * w(f, r, c) }""", "f_backward")  # fmt: skip
    assert text.count("+=!") == 2 and "+= " not in text


ATTENTION = """import "texpr/nn.texpr"
@differentiable(q, k, v) pub fn f(q: bf16[H, S, 64], k: bf16[H, T, 64], v: bf16[H, T, 64]): bf16[H, S, 64] {
    return causal_attention(q, k, v)
}"""


def test_attention_keeps_its_result_and_one_number_for_each_row():
    compilation = checked(ATTENTION)
    assert compilation.names == ["f", "f_forward", "f_backward"]
    _, saved = compilation.signature("f_forward").results
    assert saved.shape == ("H", "S")
    assert [p.name for p in compilation.signature("f_backward").parameters] == [
        "q",
        "k",
        "v",
        "out",
        saved.name,
        "d_out",
    ]
    text = ejected(ATTENTION, "f_backward")
    assert "max" not in text and text.count("+=!") == 6 and re.search(r"d_out\(.*\) \* out\(", text)
    assert "computes `score` again" in str(compilation.checked.notes["f_backward"])


def test_a_bias_by_distance_holds_a_part_of_the_keys_and_scatters_only_its_table():
    source = """import "texpr/nn.texpr"
    @differentiable(bias) pub fn f(q: [S, 64], k: [T, 64], bias: [32], bucket: i32[S + T]): [S, 64] {
        s(i, j) +=! q(i, d) * k(j, d)
        x(i, j) = s(i, j) + bias(bucket(i - j + T))
        let p = softmax(x)
        o(i, d) +=! p(i, j) * k(j, d)
    }"""
    text = ejected(source, "f_backward")
    assert text.count("* 256 + j, d), 0) where j in 0:256") == 2 and "k(j, d)" not in text
    assert re.search(r"par \(?S \+ T \+ -1\)? \|", text)


def test_a_learned_scale_of_the_scores_is_summed_by_rows_first():
    source = """import "texpr/nn.texpr"
    pub fn f(q: [S, 2], k: [5, 2], v: [5, 2], c: [1]): [1] {
        s(i, j) +=! q(i, d) * k(j, d)
        let p = softmax(s * c[0])
        o(i, d) +=! p(i, j) * v(j, d)
        loss() +=! o(i, d)
        return grad(loss, c)
    }"""
    assert re.search(r"d_c_rows\(\w+\) \+=!", ejected(source, "f"))
    q, k, v = np.random.default_rng(0).standard_normal((3, 5, 2))
    p = np.exp(s := q @ k.T) / np.exp(s).sum(1, keepdims=True)
    slope = (p * (s - (p * s).sum(1, keepdims=True)) @ v).sum()
    np.testing.assert_allclose(run(checked(source), q=q, k=k, v=v, c=np.ones(1))["out"], [slope])


def test_a_second_derivative_goes_through_ragged_slices():
    source = """fn g(x: [S, 2], w: [2, 2]): [S, 2] {
        h(i, n) +=! x(i, k) * w(n, k)
        t(i, n) +=! relu(h(i, k)) * w(n, k)
        o(i, n) = n <= i ? t(i, n) : 0
    }
    pub fn f(x: [T, 2], w: [B, 2, 2], at: i32[B + 1]): [B, 2, 2] {
        let y [T, 2]
        par B |b| {
            let o = g(x[at[b]:at[b + 1], :], w[b, :, :])
            y[at[b]:at[b + 1], :] = o
        }
        loss() +=! y(i, n) * x(i, n)
        let d_w = grad(loss, w)
        size() +=! d_w(b, n, k) * stop_grad(w(b, n, k))
        return grad(size, w)
    }"""
    x, w = np.arange(6.0).reshape(3, 2), np.array([[1.0, 2], [3, 5]])
    g = (x * [[1, 0], [1, 1], [1, 1]]).T @ x
    found = run(checked(source), x=x, w=w[None], at=np.array([0, 3]))["out"]
    np.testing.assert_allclose(found, [w.T @ g + g @ w.T])


def test_a_size_that_nothing_else_gives_is_saved_as_an_empty_tensor():
    compilation = checked("@differentiable(x, c) pub fn f(x: [N], c: f64): [] { y() +=! x(i) + c }")
    saved = run(compilation, "f_forward", x=X, c=1)
    assert saved["saved_sizes"].shape == (0, 3)
    found = run(compilation, "f_backward", d_out=np.array(2.0), **saved)
    assert (found["d_x"].tolist(), found["d_c"]) == ([2, 2, 2], 6)


def test_the_derived_program_grows_with_the_forward_one():
    def lines(layers):
        steps = "u(m, n) +=! h(m, k) * w(n, k); h = h + tanh(rms_norm(u, g, 1e-5))\n" * layers
        body = f"let h = x\n{steps}a() +=! h(m, n); return grad(a, w)"
        source = f'import "texpr/nn.texpr"\npub fn f(x: [M, N], w: [N, N], g: [N]): [N, N] {{ {body} }}'
        return checked(source).eject_gradients().count("\n")

    assert lines(8) < 4.5 * lines(2)


N = texpr.size("N")


@pytest.mark.parametrize("name", [name for name, spec in SPECS.items() if not spec.needs_output])
def test_a_named_op_agrees_with_differences(name):
    spec, random, op = SPECS[name].expanded(1), np.random.default_rng(0), getattr(texpr, name)
    shapes = {read.operand: [5 if s.alone is None else 2 for s in read.subscripts] for read in spec.reads}
    xs, steps = ([random.random(shapes[n]) + 1 for n in range(len(spec.inputs))] for _ in range(2))
    builder = texpr.Builder()
    with builder.function("f", **{f"x{n}": texpr.f64[np.shape(x)] for n, x in enumerate(xs)}) as given:
        given = given if isinstance(given, tuple) else (given,)
        y = texpr.sin(op(*given))
        slopes = texpr.grad(texpr.sum_all(y) if y.ndim else y, *given)
        builder.returns(*(slopes if isinstance(slopes, tuple) else [slopes]))
    found = run(Compilation(builder.module(), None, None), **{f"x{n}": np.array(x) for n, x in enumerate(xs)})
    above, below = (np.sin(op(*(x + h * d for x, d in zip(xs, steps, strict=True)))).sum() for h in (1e-7, -1e-7))
    slope = sum((own * step).sum() for own, step in zip(found.values(), steps, strict=True))
    np.testing.assert_allclose(slope, (above - below) / 2e-7, rtol=1e-5, atol=1e-5)


def test_a_script_names_its_own_derivative():
    @texpr.script
    def root_back(x, steps, y, count, d_y):
        return d_y / (2 * root(x, steps)[0])

    @texpr.derivative(root_back)
    @texpr.script
    def root(x: texpr.f64[N], steps):
        y, count = x.copy(), texpr.array((), texpr.i32)
        for i in range(N):
            while abs(y[i] * y[i] - x[i]) > 10.0**-steps:
                y[i] = (y[i] + x[i] / y[i]) / 2
                count += 1
        return y, count

    builder = texpr.Builder()
    with builder.function("f", x=texpr.f64[N]) as x:
        slope = texpr.grad(root(x, 14)[0] @ x, x)
        builder.returns(slope, texpr.grad(texpr.einsum("i->", slope), x))
    first, second = run(Compilation(builder.module(), None, None), x=X).values()
    np.testing.assert_allclose([first, second], [1.5 * X**0.5, 0.75 * X**-0.5])
    np.testing.assert_allclose(root(X, 14)[0], X**0.5)


def test_scripts_and_the_builder_take_gradients():
    @texpr.script
    def slope(x: texpr.f64[N]):
        doubled = x * 2
        total = 0.0
        for i in range(x.shape[0]):
            total = total * texpr.stop_grad(x[i]) + doubled[i] * doubled[i]
        return texpr.grad(total, doubled)

    assert run(Compilation(texpr.parse(slope), None, None), x=X)["out"].tolist() == [24, 24, 12]
    builder = texpr.Builder()
    with builder.function("f", x=texpr.f64[N]) as x:
        texpr.differentiable(x)
        cubes = x * x * x
        builder.returns(texpr.grad((cubes * 5) @ x, cubes))
    compilation = Compilation(builder.module(), None, None)
    assert run(compilation, "f", x=X)["out"].tolist() == [5, 10, 15]
    assert run(compilation, "f_backward", x=X, d_out=X)["d_x"].tolist() == [5, 10, 15]


def test_a_narrow_scatter_whose_terms_cancel_has_a_gradient():
    scatter = "let y: bf16[1, 2]; par 1 |b| { y(b, i / 3) += x(i) - 2 }"
    assert gradient(f"{scatter}; a() +=! y(b, j); return grad(a, x)") == [1, 1, 1]
