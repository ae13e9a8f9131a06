"""What a partial tile reads beyond its tensor changes no result."""

import numpy as np
import pytest
from tools.round_trip import compilation_of

import texpr_mlir as texpr
from agreement import assert_right
from case import EXAMPLES_FOLDER
from texpr_mlir.dialect.ops import ElemwiseOp, Kind
from texpr_mlir.dialect.traverse import nested
from texpr_mlir.runtime.values import convert_arguments

X = np.array([-3, -1, -4, -2, -5, -9, -2, -6, -7, -8, -2])
AT = np.array([4, 3, 2, 1, 11, 10, 9, 8, 7, 6, 5])
LANES = "seq N / T |t| {{ seq T |j| {{ {} }} }}".format
TILES = "seq N / T |t| {{ let s = x[t * T +: T]; {} }}".format
V = "x[t * T + j]"


def source_of(body):
    return f"""tile T = 4
        fn least(v: [K]): [] {{ m() min=! -v(k) }}
        pub fn f(x: [N], at: i32[N]): (y: [], z: [N]) {{ {body} }}"""


def results_of(body):
    compilation = compilation_of(source_of(body))
    assert not compilation.warnings
    return compilation.run_reference("f", convert_arguments(compilation.signature("f"), {"x": X, "at": AT}))


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("let m = -inf;" + LANES(f"m = max(m, {V})") + "; y = m", -1),
        ("y = -inf;" + LANES(f"y max= {V}"), -1),
        (LANES(f"y = {V}"), X[-1]),
        (LANES(f"if {V} > -3 {{ y += 1 }} else {{ y += 100 }}"), 704),
        (LANES(f"y += {V} > -3 && at[t * T + j] < 20"), 4),
        (LANES(f"y += {V} * log(-{V})"), X @ np.log(-X)),
        (LANES("y += x[at[t * T + j] - 1]"), X.sum()),
        (LANES("seq at[t * T + j] + 1 |r| { y += 1 }"), AT.sum() + 11),
        (LANES("let u = at[t * T + j]; while u != 1 { u -= 1; y += 1 }"), AT.sum() - 11),
        (LANES(f"let u = {V}; if u < -4 {{ u = -4 }}; y += u + 1"), X.clip(-4).sum() + 11),
        (LANES(f"let c = 1; if {V} < 0 {{ c = 2 }}; y += c"), 22),
        (LANES(f"y += j == 3 ? 100 : {V} + 1"), 300 + np.delete(X + 1, [3, 7]).sum()),
        (LANES(f"y += t > 0 ? {V} + 1 : 100"), 400 + (X[4:] + 1).sum()),
        (LANES(f"let u = 1.0; seq 2 |r| {{ u += {V} }}; y += u"), (1 + 2 * X).sum()),
        (LANES(f"y += pad({V}, 100)"), X.sum() + 100),
        (LANES("y += x[N - 1 - t * T - j] + 1"), X.sum() + 11),
        ("let u = 0.0;" + LANES(f"u = {V}; y += u + 1"), X.sum() + 11),
        (LANES(f"if {V} > -1 {{ y = 5; break }}"), 0),
        ("seq N / T |t| { y += least(x[t * T +: T]) }", 5),
        (TILES("best() argmax=! s(j); y += best"), 1 + 2 + 2),
        (TILES("e(j) = exp(s(j)); y() += e(j)"), np.exp(X).sum()),
        (TILES("y() += t * T + j < N ? s(j) : 100"), X.sum() + 100),
        (TILES("y() += pad(s(j + 1), 100) + 1 where j in 0:T"), np.delete(X + 1, [0, 4, 8]).sum() + 303),
        (TILES("par T |j| { if t * T + j >= N { s[j] = 100 } }; y() += s(j)"), X.sum() + 100),
        (TILES("let u [T + 1] = 100; u[:T] = s; y() += u(j) + 1"), X.sum() + 11 + 303),
        (TILES("let u [2, 2]; par T |j| { u[j / 2, j % 2] = s[j] }; y() += u(a, b) + 1"), X.sum() + 11),
        (TILES("let u [T]; par (2, 2) |a, b| { u[b * 2 + a] = s[a * 2 + b] }; y() += u(j) + 1"), X.sum() + 11),
        (TILES("par 2 |j| { s[j] = max(s[j], s[j + 2]) }; y += max(s[0], s[1])"), -1 - 2 - 2),
        ("let m [T] = -inf;" + TILES("m = max(m, s)") + "; y() max=! m(j)", -1),
        ("let s [T]; seq N / T |t| { s = x[t * T +: T]; y() += s(j) + 1 }", X.sum() + 11),
        ("seq N / T |t| { let m = x[t * T]; seq T |j| { m max= x[t * T + j] }; y += m }", -1 - 2 - 2),
        ("tile U = 8; seq N / U |t| { seq 4 |g| { m() max=! x(t * U + g * 2 + r) where r in 0:2; y += m } }", -19),
        (
            TILES("p(i, j) = s(j) + i where i in 0:2; q(i, k) +=! p(i, j) * p(k, j); y += q[1, 1]"),
            (X + 1) @ (X + 1),
        ),
    ],
)
def test_a_total(body, expected):
    assert results_of(body)["y"] == pytest.approx(expected, rel=1e-5)


def test_a_scatter():
    expected = np.zeros(11)
    expected[AT % 11] = X
    assert results_of(LANES(f"z[at[t * T + j] % N] = {V}"))["z"].tolist() == expected.tolist()


@pytest.mark.parametrize(
    "body",
    [
        "let s [T]; seq N / T |t| { y() max= s(j); s = x[t * T +: T] }",
        TILES("let u [T]; par T |j| { u[j ^ 1] = s[j] }; y() max= u(j)"),
        TILES("u(j) = s(j) + s(j + 2) where j in 0:2; z[t] = u[1]"),
    ],
)
def test_what_cannot_be_left_out_is_refused(body):
    with pytest.raises(texpr.CompileError, match=r"(?s)beyond the end of `x` could change a result.*`pad\("):
        results_of(body)


@pytest.mark.parametrize("name", ["matmul2", "matmul3"])
def test_a_tiled_product_gets_no_mask(name):
    module = compilation_of(EXAMPLES_FOLDER / "matmul.texpr", name).checked.module
    assert not [op for op in nested(module.operation.opview, ElemwiseOp) if op.kind in (Kind.LT, Kind.SELECT)]


def test_a_product_that_needs_a_mask_keeps_the_tensor_cores():
    source = """tile T = 64
        pub fn f(a: bf16[64, K], b: bf16[K, 64]): (y: f32[64, 64]) {
            par 1 {
                let sums: f32[64, 64]
                seq K / T |t| {
                    let (left, right) = (a[:, t * T +: T], b[t * T +: T, :])
                    left = bf16(1 / left)
                    sums(i, j) += left(i, k) * right(k, j)
                }
                y = sums
            }
        }"""
    program = texpr.compile(source, arch="sm_80", defines={"K": 72})
    assert b"mma.sync" in program.bundle.files["f.sm_80.ptx"]
    assert (program(np.full((64, 72), 0.5), np.ones((72, 64)), on="sim") == 144).all()


@pytest.mark.parametrize(
    "body",
    [
        "t(r) +=! f32(x(r, c)); y(r, c) = x(r, c) * t(r); z(0, c) +=! y(r, c) * x(r, c)",
        "y(r, c) +=! x(r, k) * x(c, k) where c in 0:64; z(r, c) = y(r, c) + x(r, c)",
    ],
)
def test_a_write_that_pad_drops_is_not_read_again(body):
    source = f"""fn work(x: [R, C], mut y: [R, C], mut z: [R, C]) {{ {body} }}
        pub fn f(x: bf16[128, 64], mut y: [100, 64], mut z: [128, 64]) {{ work(x, y[0 +: 128 pad, :], z) }}"""
    assert_right(texpr.compile(source, arch="sm_80"))


def test_a_misspelt_constant_is_no_tile():
    with pytest.raises(texpr.CompileError, match=r"(?s)unknown name `GRUOP`.*did you mean `GROUP`\?"):
        texpr.parse("const GROUP = 4\npub fn f(x: [N]): [N / GROUP] { par N / GRUOP |g| { y[g] = x[g * GROUP] } }")
