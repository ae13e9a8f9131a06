"""Programs that lie beside a plain product and attention: each is right, and takes the tensor cores in few launches."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pytest

import texpr_mlir as texpr
from agreement import assert_right
from round_trip import compilation_of
from texpr_mlir.pipelines.compile import schedule_entry_point
from texpr_mlir.runtime.trial import random_arguments
from texpr_mlir.sim import Simulator

TMA, COPIES, RUNS = "cp.async.bulk.tensor", "cp.async", "ld.global"


@dataclass(frozen=True)
class Case:
    source: str
    sizes: dict
    launches: int = 1
    loads: str | None = TMA  # On sm_90a.
    data: Callable = lambda given: None  # Changes the random arguments.


def gradients(results, mask="j <= i ? exp(s(h, i, j) * 0.125 - lse(h, i)) : 0"):
    lines = {
        "dv": "dv(h, j, d) +=! bf16(p(h, i, j)) * go(h, i, d)",
        "dk": "dk(h, j, d) +=! ds(h, i, j) * q(h, i, d)",
        "dq": "dq(h, i, d) +=! ds(h, i, j) * k(h, j, d)",
    }
    return f"""pub fn f(q: bf16[H, S, D], k: bf16[H, S, D], v: bf16[H, S, D], go: bf16[H, S, D], lse: [H, S],
            delta: [H, S]): ({", ".join(f"{name}: bf16[H, S, D]" for name in results)}) {{
        s(h, i, j) +=! q(h, i, d) * k(h, j, d)
        dp(h, i, j) +=! go(h, i, d) * v(h, j, d)
        p(h, i, j) = {mask}
        ds(h, i, j) = bf16(p(h, i, j) * (dp(h, i, j) - delta(h, i)))
        {"; ".join(lines[name] for name in results)}
    }}"""


def scores(results, body, dtype="bf16"):
    return f"pub fn f(x: {dtype}[M, K], c: {dtype}[N, K]): {results} {{ s(i, j) +=! x(i, k) * c(j, k); {body} }}"


def ranged(bounds, scored="0:S"):
    return f"""pub fn f(q: bf16[S, 64], k: bf16[S, 64], v: bf16[S, 64]): bf16[S, 64] {{
        s(i, j) +=! q(i, d) * k(j, d) where j in {scored}
        m(i) max=! s(i, j) / 8 where j in {bounds}
        z(i) +=! exp(s(i, j) / 8 - m(i)) where j in {bounds}
        o(i, d) +=! bf16(exp(s(i, j) / 8 - m(i)) / z(i)) * v(j, d) where j in {bounds}
    }}"""


def paged(page, read="{}(table(b, j / PAGE), j % PAGE, h / 4, d)"):
    return f"""const PAGE = {page}
    pub fn f(q: bf16[B, 8, 64], kc: bf16[NB, PAGE, 2, 64], vc: bf16[NB, PAGE, 2, 64], table: i32[B, MP], len: i32[B]):
            bf16[B, 8, 64] {{
        s(b, h, j) +=! q(b, h, d) * ({read.format("kc")}) where j in 0:MP * PAGE, d in 0:64
        x(b, h, j) = j < len(b) ? s(b, h, j) / 8 : -inf
        m(b, h) max=! x(b, h, j)
        e(b, h, j) = exp(x(b, h, j) - m(b, h))
        z(b, h) +=! e(b, h, j)
        o(b, h, d) +=! bf16(e(b, h, j)) * ({read.format("vc")}) where d in 0:64
        y(b, h, d) = o(b, h, d) / z(b, h)
    }}"""


def blocks(body, dtype="f8e4m3"):
    return f"pub fn f(a: {dtype}[M, K], sa: [M, G], b: {dtype}[N, K], sb: [N, G]): bf16[M, N] {{ {body} }}"


def product(term, more=""):
    return f"pub fn f(x: bf16[M, K], w: bf16[N, K]{more}): f32[M, N] {{ y(m, n) +=! {term} }}"


def loops(body):
    return f"pub fn f(x: bf16[M, K], w: bf16[N, K]): (y: f32[M, N]) {{ par (M, N) |m, n| {{ {body} }} }}"


def lengths(*values):
    return lambda given: given.update(len=np.array(values, np.int32))


def spoil(name, place):
    def change(given):
        given[name][place] = np.nan

    return change


def targets(given):
    given["t"] = np.arange(len(given["t"]), dtype=np.int32) * 2
    given["t"][::7] = -100


CROSS_ENTROPY = """pub fn f(x: bf16[M, K], w: bf16[N, K], bias: [N], t: i32[M]): f32[M] {
    s(i, j) +=! x(i, k) * w(j, k)
    u(i, j) = s(i, j) + bias(j)
    m(i) max=! u(i, j)
    z(i) +=! exp(u(i, j) - m(i))
    logp(i, j) = u(i, j) - m(i) - log(z(i))
    loss(i) = t(i) == -100 ? 0 : -logp(i, t(i))
}"""
ZERO_WEIGHTS = """pub fn f(q: bf16[S, 64], k: bf16[S, 64], v: bf16[S, 64]): bf16[S, 64] {
    s(i, j) +=! q(i, d) * k(j, d)
    m(i) max=! s(i, j) / 8 where j in 0:i
    let p: f32[S, S]
    p(i, j) = exp(s(i, j) / 8 - m(i)) where j in 0:i
    o(i, d) +=! bf16(p(i, j)) * v(j, d)
}"""
CALLED = (
    ranged("0:i + 1").replace("pub fn f", "fn g")
    + """
pub fn f(q: bf16[B, S, H, 64], k: bf16[B, S, H, 64], v: bf16[B, S, 64]): (o: bf16[B, S, H, 64]) {
    par (B, H) |b, h| { o[b, :, h, :] = g(q[b, :, h, :], k[b, :, h, :], v[b, :, :]) }
}"""
)
TWO_INDICES = """pub fn f(q: bf16[B, S, 64], kc: bf16[NB, 64, 64], vc: bf16[NB, 64, 64],
        table: i32[B, MP]): bf16[B, S, 64] {
    s(b, i, p, l) +=! q(b, i, d) * kc(table(b, p), l, d)
    m(b, i) max=! s(b, i, p, l)
    z(b, i) +=! exp(s(b, i, p, l) - m(b, i))
    o(b, i, d) +=! bf16(exp(s(b, i, p, l) - m(b, i)) / z(b, i)) * vc(table(b, p), l, d)
}"""
BIASED = """pub fn f(q: bf16[S, 64], k: bf16[T, 64], v: bf16[T, 64], bias: {}): bf16[S, 64] {{
    s(i, j) +=! q(i, d) * k(j, d)
    x(i, j) = {}
    m(i) max=! x(i, j)
    z(i) +=! exp(x(i, j) - m(i))
    o(i, d) +=! bf16(exp(x(i, j) - m(i)) / z(i)) * v(j, d)
}}"""
LATENT = """pub fn f(q: bf16[H, 576], kv: bf16[T, 576]): bf16[H, 512] {
    s(h, j) +=! q(h, d) * kv(j, d)
    m(h) max=! s(h, j) / 24
    z(h) +=! exp(s(h, j) / 24 - m(h))
    o(h, d) +=! bf16(exp(s(h, j) / 24 - m(h)) / z(h)) * kv(j, d)
}"""
LATE_INTERACTION = """pub fn f(q: bf16[Q, 32, K], doc: bf16[E, N, K]): f32[Q, E] {
    s(a, e, i, j) +=! q(a, i, k) * doc(e, j, k)
    best(a, e, i) max=! s(a, e, i, j)
    score(a, e) +=! best(a, e, i)
}"""
EXPERTS = """pub fn f(x: bf16[T, 128], w: bf16[E, 128, 128], expert: i32[B], token: i32[B, 128]): bf16[B, 128, 128] {{
    y(b, a, n) +=! {} * w(expert(b), n, k)
}}"""
GROUPED = """pub fn f(x: bf16[2, 9, 9, 128], w: bf16[128, 3, 3, 64]): bf16[2, 9, 9, 128] {
    y(b, i, j, f) +=! pad(x(b, i + r - 1, j + s - 1, f / 64 * 64 + c), 0) * w(f, r, s, c)
}"""
TRANSPOSED = """pub fn f(x: bf16[2, 50, 64], w: bf16[64, 3, 64]): f32[2, 101, 64] {
    y(b, i, f) +=! ((i - r) % 2 == 0 ? pad(x(b, (i - r) / 2, c), 0) : 0) * w(f, r, c)
}"""
TRIANGLE = "pub fn f(a: bf16[M, M], b: bf16[M, N]): f32[M, N] { c(i, n) +=! a(i, k) * b(k, n) where k in 0:i + 1 }"
BY_HAND = """pub fn f(x: bf16[A, 128], w: bf16[E, 128, 128], ends: i32[B], mut y: f32[A, 128]) {{
    par B |b| {{
        let lo = b * 128
        let acc: f32[128, 128]
        seq 2 |g| {{
            let wt: bf16[128, 64] {{shared}} = w[ends[b] % E, :, g * 64 +: 64]
            {}
        }}
        {}
    }}
}}"""
STAGED = "let xt: bf16[128, 64] {shared} = x[lo +: 128 pad, g * 64 +: 64]; acc(m, n) += xt(m, k) * wt(n, k)"
COMPUTED = "acc(m, n) += bf16(2 * x[lo +: 128 pad, g * 64 +: 64](m, k) + 1) * wt(n, k)"
STORE = "y[lo +: 128 pad, :] = acc"

SLICED = "pub fn f(x: bf16[{}], w: bf16[{}]): f32[{}] {{ y({}) +=! {} }}"


def gated(weights, product, halves="silu(t(m, n)) * t(m, n + N) where n in 0:N"):
    return f"pub fn f(x: bf16[M, K], {weights}, N: size): bf16[M, N] {{ {product}; y(m, n) = {halves} }}"


BOTH = "t(m, n) +=! x(m, k) * w(n, k)"
GATES = {"M": 70, "N": 72, "K": 128}
HEADS, WIDE, SMALL = {"H": 1, "S": 200, "D": 64}, {"M": 130, "N": 300, "K": 64}, {"M": 70, "N": 72, "K": 80}
PAGES, BLOCKS, HAND = {"B": 2, "NB": 5, "MP": 3}, {"M": 130, "N": 128, "K": 256, "G": 2}, {"A": 200, "E": 3, "B": 2}
DIVERGENCE = """m(i) max=! s(i, j); z(i) +=! exp(s(i, j) - m(i))
    r(i, j) = j <= i ? s(i, j) / -2 : -inf; n(i) max=! r(i, j); w(i) +=! exp(r(i, j) - n(i))
    e(i) +=! exp(r(i, j) - n(i)) * s(i, j); y(i) = e(i) / w(i) + m(i) + log(z(i))"""

CASES = {
    "gradients of keys": Case(gradients(["dk", "dv"]), HEADS),
    "gradients of queries": Case(gradients(["dq"], "exp((j <= i ? s(h, i, j) / 8 : -inf) - lse(h, i))"), HEADS),
    "all gradients": Case(gradients(["dq", "dk", "dv"]), HEADS, launches=2),
    "maximum": Case(scores("f32[M]", "top(i) max=! s(i, j)"), WIDE),
    "argmin of columns": Case(scores("i32[N]", "at(j) argmin=! round(s(i, j))"), WIDE | {"M": 300, "N": 70}),
    "argmax of bytes": Case(scores("i32[M]", "at(i) argmax=! s(i, j)", "i8"), WIDE),
    "both maxima": Case(scores("(a: [M], b: [N])", "a(i) max=! s(i, j); b(j) max=! s(i, j)"), WIDE, launches=2),
    "total": Case(scores("f32[]", "loss() +=! s(i, j) * s(i, j)"), WIDE, launches=2),
    "variance": Case(scores("f32[M]", "m(i) +=! s(i, j) / N; v(i) +=! (s(i, j) - m(i)) * (s(i, j) - m(i))"), WIDE),
    "divergence": Case(scores("f32[M]", DIVERGENCE), WIDE),
    "attention by bytes": Case(
        ranged("0:S")
        .replace("q: bf16", "q: i8")
        .replace("k: bf16", "k: i8")
        .replace("s(i, j) / 8", "f32(s(i, j)) / 64"),
        {"S": 200},
    ),
    "sum of maxima": Case(LATE_INTERACTION, {"Q": 3, "E": 2, "N": 300, "K": 64}, launches=2),
    "latent attention": Case(LATENT, {"H": 128, "T": 100}),
    "triangle": Case(ranged("0:i + 1"), {"S": 200}),
    "triangle of scores": Case(ranged("0:i + 1", "0:i + 1"), {"S": 200}),
    "scores that are read beyond their band": Case(ranged("0:i + 1", "max(i - 50, 0):i + 1"), {"S": 200}),
    "triangular result": Case(product("x(m, k) * w(n, k) where n in m:N"), SMALL, data=spoil("w", (3, 5))),
    "masked result": Case(product("on(m, n) ? x(m, k) * w(n, k) : 0", ", on: bool[M, N]"), SMALL | {"N": 80}),
    "picked logit": Case(CROSS_ENTROPY, WIDE, launches=2, data=targets),
    "diagonal": Case(scores("f32[M]", "z(i) +=! exp(s(i, j) / 64); y(i) = log(z(i)) - s(i, i)"), WIDE),
    "triangle of weights": Case(ZERO_WEIGHTS, {"S": 200}),
    "conditional sum": Case(loops("if n <= m { seq K |k| { y[m, n] += x[m, k] * w[n, k] } }"), SMALL),
    "conditional term": Case(loops("seq K |k| { if k <= m { y[m, n] += x[m, k] * w[n, k] } }"), SMALL, loads=COPIES),
    "sum of an outer product": Case(product("t(m, n, k)").replace("{ ", "{ t(m, n, k) = x(m, k) * w(n, k); "), SMALL),
    "call on each slice": Case(CALLED, {"B": 2, "S": 190, "H": 2}),
    "triangle before a NaN": Case(ranged("0:i + 1"), {"S": 150}, data=spoil("v", 140)),
    "empty first range": Case(ranged("max(0, i - 40):i"), {"S": 200}),
    "triangular product": Case(TRIANGLE, {"M": 200, "N": 64}, loads=COPIES, data=spoil("b", (150, 3))),
    "two triangles": Case(
        TRIANGLE.replace("0:i + 1", "n:i + 1"), {"M": 200, "N": 136}, loads=RUNS, data=spoil("b", (3, 130))
    ),
    "triangle by its transpose": Case(product("x(m, k) * w(n, k) where k in 0:min(m, n) + 1"), SMALL, loads=RUNS),
    "mask with its zero first": Case(product("k > m || n > m ? 0 : x(m, k) * w(n, k)"), SMALL, loads=RUNS),
    "scaled triangles of a triangle": Case(
        product("alpha * x(m, k) * w(n, k) where n in 0:m + 1, k in n + 1:m + 1", ", alpha: f32"),
        {"M": 72, "N": 72, "K": 80},
        loads=RUNS,
    ),
    "large pages": Case(paged(64), PAGES, data=lengths(150, 70)),
    "small pages": Case(paged(16), PAGES, loads=COPIES, data=lengths(40, 3)),
    "guarded pages": Case(
        paged(16, "j < len(b) ? {}(table(b, j / PAGE), j % PAGE, h / 4, d) : 0"), PAGES, 1, COPIES, lengths(40, 3)
    ),
    "pages by two indices": Case(TWO_INDICES, PAGES | {"S": 70}),
    "an expert's weights": Case(EXPERTS.format("x(b * 128 + a, k)"), {"T": 256, "E": 2, "B": 2}),
    "gathered rows": Case(EXPERTS.format("x(token(b, a), k)"), {"T": 50, "E": 2, "B": 2}, loads=COPIES),
    "scales in the term": Case(blocks("y(m, n) +=! a(m, k) * b(n, k) * sa(m, k / 128) * sb(n, k / 128)"), BLOCKS),
    "scales before it": Case(
        blocks("u(m, k) = a(m, k) * sa(m, k / 128); v(n, k) = b(n, k) * sb(n, k / 128); y(m, n) +=! u(m, k) * v(n, k)"),
        BLOCKS,
    ),
    "scales of a short block": Case(
        blocks("y(m, n) +=! sa(m, k / 128) * a(m, k) * b(n, k)", "i8"), BLOCKS | {"K": 160}
    ),
    "blocks by offsets": Case(
        blocks(
            "t(m, n, g) +=! a(m, g * 128 + k) * b(n, g * 128 + k) where g in 0:G, k in 0:128;"
            "y(m, n) +=! t(m, n, g) * sa(m, g) * sb(n, g)"
        ),
        BLOCKS,
    ),
    "argmax of scaled blocks": Case(
        blocks("t(m, n) +=! a(m, k) * sa(m, k >> 7) * b(n, k); y(m) argmax=! t(m, n)", "i8").replace(
            "bf16[M, N]", "[M]"
        ),
        BLOCKS | {"N": 300},
    ),
    "attention with scaled blocks": Case(
        ranged("0:i + 1")
        .replace("k: bf16", "g: [S, 2], k: i8")
        .replace("* k(j, d)", "* k(j, d) * g(j, d / 32)")
        .replace("/ 8", "/ 256"),
        {"S": 200},
    ),
    "slice of rows": Case(
        SLICED.format("70, 80", "150, 80", "70, 72", "m, n", "x(m, k) * w(n + 9, k)"), {}, data=spoil("w", 90)
    ),
    "slice of columns": Case(SLICED.format("70, 80", "80, 160", "70, 72", "m, n", "x(m, k) * w(k, n + 8)"), {}),
    "slice of the depth": Case(
        SLICED.format("70, 200", "72, 128", "70, 72", "m, n", "x(m, k + 8) * w(n, k)"), {}, data=spoil("x", (3, 140))
    ),
    "slice of each batch": Case(
        SLICED.format("2, 71, 80", "72, 80", "2, 70, 72", "b, m, n", "x(b, m + 1, k) * w(n, k)"), {}
    ),
    "gate in one matrix": Case(gated("w: bf16[2 * N, K]", BOTH), GATES),
    "gate along an axis": Case(
        gated("w: bf16[2, N, K]", "t(m, g, n) +=! x(m, k) * w(g, n, k)", "silu(t(m, 0, n)) * t(m, 1, n)"), GATES
    ),
    "gate in columns, with a bias": Case(
        gated("w: bf16[K, 2 * N], b: [2 * N]", "s(m, n) +=! x(m, k) * w(k, n); t(m, n) = bf16(s(m, n) + b(n))"), GATES
    ),
    "gate in narrow weights": Case(
        gated("q: i8[2 * N, K], s: bf16[2 * N]", f"w(n, k) = bf16(q(n, k) * s(n)); {BOTH}"), GATES
    ),
    "gate in four bits": Case(
        gated("q: u4[2 * N, K], s: bf16[2 * N, 1]", f"w(n, k) = bf16((q(n, k) - 8) * s(n, k / 128)); {BOTH}"), GATES
    ),
    "bias of an odd length": Case(BIASED.format("bf16[S, T]", "s(i, j) / 8 + bias(i, j)"), {"S": 70, "T": 131}),
    "groups of channels": Case(GROUPED, {}, loads=COPIES),
    "relu": Case(product("relu(x(m, k)) * w(n, k)"), SMALL, loads=COPIES),
    "choice": Case(product("(keep(m) ? x(m, k) : 0) * w(n, k)", ", keep: bool[M]"), SMALL, loads=COPIES),
    "clamped": Case(product("clamp(f32(x(m, k)), -0.5, 6) * floor(f32(w(n, k)))"), SMALL, loads=RUNS),
    "choice of a constant": Case(product("(x(m, k) > 0 ? f32(x(m, k)) : 0.25) * w(n, k)"), SMALL, loads=COPIES),
    "signs": Case(product("x(m, k) * (w(n, k) > 0 ? 1.0 : -1.0)"), SMALL, loads=COPIES),
    "pruned": Case(product("s * x(m, k) * w(n, k) * keep(n, k)", ", keep: bool[N, K], s: f32"), SMALL, loads=COPIES),
    "factor of indices": Case(product("x(m, k) * bf16((k + 3 * n) % 5 - 2) where n in 0:N"), SMALL, loads=COPIES),
    "transposed convolution": Case(TRANSPOSED, {}, loads=COPIES),
    "masked store by hand": Case(
        BY_HAND.format(
            STAGED, "par (128, 128) |m, n| { if lo + m < min(A, ends[b] + 150) { y[lo + m, n] = acc[m, n] } }"
        ),
        HAND,
    ),
    "padded slice by hand": Case(
        BY_HAND.format("acc(m, n) += x[lo +: 128 pad, g * 64 +: 64](m, k) * wt(n, k)", STORE), HAND
    ),
    "computed factor by hand": Case(BY_HAND.format(COMPUTED, STORE), HAND, loads=COPIES),
    "added into memory by hand": Case(BY_HAND.format(STAGED, "y[ends[b] +: 128 pad, :] += acc"), HAND),
}


@pytest.mark.parametrize("arch", ["sm_90a", "sm_80"])
@pytest.mark.parametrize("name", CASES)
def test_program_takes_the_tensor_cores(name, arch):
    case = CASES[name]
    program = texpr.compile(case.source, defines=case.sizes, arch=arch)
    given = random_arguments(program, case.sizes)
    given |= {name: np.asarray(given[name] % 2) for name in ("table", "expert") if name in given}
    case.data(given)
    _, stats = assert_right(program, given)
    assert stats["launches"] <= case.launches
    computes_both = case.loads == RUNS or "f8e4m3" in case.source  # `sm_80` widens `f8`.
    for opcode in ("wgmma", case.loads) if arch == "sm_90a" else ("mma.sync", RUNS if computes_both else COPIES):
        assert any(name.startswith(opcode) for name in stats["instructions"]), opcode
    assert not any(kernel["spill_store_bytes"] for kernel in program.bundle.manifest["kernels"])


@pytest.mark.parametrize("arch", ["sm_90a", "sm_80"])
@pytest.mark.parametrize(
    ("types", "term", "has_unit"),
    [
        ("u8 u8 i32", "(x(m, k) - 128) * (w(n, k) - 128)", True),
        ("u8 u8 i32", "(x(m, k) - 129) * (w(n, k) - 128)", False),
        ("i8 i8 i32", "abs(x(m, k)) * max(w(n, k), 0)", True),
        ("i8 i8 i32", "-x(m, k) * w(n, k)", True),
        ("i8 i8 i32", "max(-x(m, k), -9) * w(n, k)", False),
        ("i32 i8 i32", "clamp(x(m, k), -128, 127) * w(n, k)", True),
        ("i8 i8 i32", "x(m, k) * w(n, k) * (w(n, k) % 3 == 0)", True),
        ("u8 u8 i32", "(x(m, k) > 99) * (w(n, k) > 99)", True),
        ("u8 u8 f32", "(f32(x(m, k)) - w[0, 0]) * (f32(w(n, k)) - x[0, 0])", True),
        ("i8 f8e4m3 f32", "x(m, k) * w(n, k)", True),
        ("i16 bf16 f32", "clamp(x(m, k), -257, 256) * w(n, k)", False),
        ("bf16 bf16 f32", "min(f32(x(m, k)), 0.1) * w(n, k)", False),
    ],
)
def test_a_factor_narrows_only_to_a_type_that_holds_it(types, term, has_unit, arch):
    x, w, y = types.split()
    source = f"pub fn f(x: {x}[72, 96], w: {w}[80, 96]): {y}[72, 80] {{ y(m, n) +=! {term} }}"
    program, data = texpr.compile(source, arch=arch), np.random.default_rng(0)
    given = random_arguments(program, {})
    given |= {
        name: data.integers(-300, 300, a.shape).astype(a.dtype) for name, a in given.items() if a.dtype.kind in "iu"
    }
    _, stats = assert_right(program, given)
    assert any("mma" in name for name in stats["instructions"]) == has_unit


@pytest.mark.parametrize("length", [200, 256, 384])
def test_attention_over_few_tiles_of_keys_does_not_spill(length):
    program = texpr.compile(ranged("0:S"), defines={"S": length}, arch="sm_90a")
    assert not any(kernel["spill_store_bytes"] for kernel in program.bundle.manifest["kernels"])


@pytest.mark.parametrize("arch", ["sm_90a", "sm_80"])
@pytest.mark.parametrize("depths", ["max(i, j):32", "0:min(min(i, j) + 1, 32)"])
def test_two_triangles_over_gathered_keys_feed_a_second_product(depths, arch):
    source = f"""pub fn f(q: bf16[2, 70, 32], at: i32[2, 40], k: bf16[30, 32], v: bf16[2, 40, 64]): f32[2, 70, 64] {{
        s(b, i, j) +=! f32(q(b, i, d)) * k(at(b, j), d) where d in {depths}
        y(b, i, e) +=! bf16(s(b, i, j)) * v(b, j, e)
    }}"""
    program = texpr.compile(source, arch=arch)
    assert_right(program, random_arguments(program, {}) | {"at": np.arange(80, dtype=np.int32).reshape(2, 40) % 30})


def test_sums_run_with_each_of_two_maxima():
    _, notes = schedule_entry_point(compilation_of(scores("f32[M]", DIVERGENCE)).checked, "f", "sm_90a")
    assert any(note.endswith("the sums are corrected as their maximum grows") for note in notes), notes


def test_a_picked_element_has_the_bits_of_its_row_and_is_checked():
    body = "top(i) max=! s(i, j); y(i) = s(i, t(i)) == top(i)"
    program = texpr.compile(scores("bool[M]", body).replace("c: ", "t: i32[M], c: "), defines=WIDE, arch="sm_90a")
    given = random_arguments(program, WIDE)
    given["t"] = (given["x"].astype(np.float32) @ given["c"].astype(np.float32).T).argmax(1).astype(np.int32)
    with Simulator("sm_90a") as simulator:
        assert program.run(given, on=simulator)["out"].all()
        given["t"][5] = WIDE["N"]
        with pytest.raises(texpr.LaunchError, match="out of bounds"):
            program.run(given, on=simulator)


@pytest.mark.parametrize(("lda", "ldb", "launches"), [(96, 80, 1), (97, 80, 3)])
def test_aligned_strides_go_into_the_tensor_map(lda, ldb, launches):
    source = """pub fn f(a: bf16[M, K] {layout = strided(lda, 1)}, b: bf16[K, N] {layout = strided(ldb, 1)}, K: size,
            N: size): f32[M, N] { c(i, j) +=! a(i, k) * b(k, j) }"""
    program, data = texpr.compile(source, defines={"M": 130, "ldb": ldb}, arch="sm_90a"), np.random.default_rng(0)
    a, b = (data.integers(-3, 4, shape).astype(np.float32) for shape in [(130, lda), (75, ldb)])
    a[:, 75:] = b[:, 72:] = np.nan
    with Simulator("sm_90a") as simulator:
        got, stats = program.run({"a": a, "b": b, "K": 75, "N": 72}, on=simulator), simulator.stats
    np.testing.assert_array_equal(got["out"], a[:, :75] @ b[:, :72])
    assert stats["launches"] <= launches
    assert launches > 1 or any(name.startswith(TMA) for name in stats["instructions"])


@pytest.mark.parametrize(
    "writes",
    [
        "y(i, j) = relu(s(i, j)) where j in min(i, 0):64",
        "y(i, j) = s(i, j) where j in 0:i; y(i, j) = -s(i, j) where j in i:64",
        "y(i, j) = 1 where i in 0:40, j in 0:1; y(i, j) = s(i, j) where j in min(i, 1):64",
    ],
)
def test_a_masked_write_reads_nothing_unwritten_where_parts_cover_the_result(writes):
    source = (
        f"pub fn f(x: bf16[40, 32], w: bf16[64, 32]): (y: f32[40, 64]) {{ s(i, j) +=! x(i, k) * w(j, k); {writes} }}"
    )
    assert_right(texpr.compile(source, arch="sm_90a"))


@pytest.mark.parametrize(("update", "added"), [("=", 0), ("+=", -1)])
def test_a_masked_write_keeps_what_its_own_loop_wrote_before(update, added):
    product = f"let s = 0.0; seq K |k| {{ s += x[m, k] * w[n, k] }}; y[m, n] {update} s"
    program = texpr.compile(loops(f"y[m, n] = -1; if n <= m {{ {product} }}"), defines=SMALL, arch="sm_80")
    x, w = (np.ones((SMALL[rows], SMALL["K"])) for rows in "MN")
    expected = np.where(np.tri(len(x), len(w)), x @ w.T + added, -1)
    np.testing.assert_array_equal(program(x, w, on="sim"), expected)


@pytest.mark.parametrize(("target", "source"), [("b", "at[b]"), ("at[b]", "b")])
def test_a_masked_copy_of_nothing_checks_no_index(target, source):
    text = f"""fn put(mut y: [128], row: [128], end: i64) {{ par 128 |m| {{ if m < end {{ y[m] = row[m] }} }} }}
    pub fn f(w: [2, 128], at: i32[2], ends: i32[2]): (y: [2, 128]) {{
        par 2 |b| {{ put(y[{target}, :], w[{source}, :], i64(ends[b])) }}
    }}"""
    got = texpr.compile(text, arch="sm_80")(np.ones((2, 128)), np.int32([0, -1]), np.int32([70, 0]), on="sim")
    np.testing.assert_array_equal(got, np.arange(128) < [[70], [0]])


@pytest.mark.parametrize("row", ["i - 1", "max(i - 1, 0)"])
def test_an_empty_range_updates_nothing(row):
    source = f"""pub fn f(x: [40, 40], v: [40, 8]): (y: [39, 8]) {{
        par (40, 8) |i, n| {{ seq i |k| {{ y[{row}, n] += x[i, k] * v[k, n] }} }}
    }}"""
    got = texpr.compile(source, arch="sm_80")(np.ones((40, 40)), np.ones((40, 8)), on="sim")
    np.testing.assert_array_equal(got, np.arange(1, 40)[:, None] * np.ones(8))


@pytest.mark.parametrize(
    ("bias", "score"),
    [
        ("bf16[S, T]", "s(i, j) / 8 + bias(i, j)"),
        ("f32[T, S]", "s(i, j) / 8 + bias(j, i)"),
        ("bool[S, T]", "bias(i, j) ? s(i, j) / 8 : -inf"),
    ],
)
def test_a_matrix_beside_the_scores_comes_by_the_copy_engine(bias, score):
    program = texpr.compile(BIASED.format(bias, score), defines={"S": 200, "T": 272}, arch="sm_90a")
    _, stats = assert_right(program)
    assert not any(name.startswith("ld.global") for name in stats["instructions"])


@pytest.mark.parametrize(
    ("parameters", "body"),
    [
        ("mut y: bf16[2, 70, 768]", "t(b, m, n) +=! x(b, m, k) * w(n, k); y[:, :, 256:512] = bf16(t)"),
        ("mut y: bf16[2, 99, 256]", "t(b, m, n) +=! x(b, m, k) * w(n, k); y[:, 9:79, :] += bf16(t)"),
        ("kv: bf16[2, 300, 64], mut y: bf16[2, 70, 64]", "y = attention(x, kv[:, 9:150, :], kv[:, 9:150, :])"),
    ],
)
def test_the_copy_engine_moves_slices_and_leaves_their_neighbours(parameters, body):
    source = f'import "texpr/nn.texpr"\npub fn f(x: bf16[2, 70, 64], w: bf16[256, 64], {parameters}) {{ {body} }}'
    program = texpr.compile(source, arch="sm_90a")
    given = random_arguments(program, {})
    for keys in (given[name] for name in given.keys() & {"kv"}):
        keys[:, :9] = keys[:, 150:] = np.nan
    _, stats = assert_right(program, given)
    assert not any(name.startswith(("ld.global", "st.global", "cp.async.c")) for name in stats["instructions"])


@pytest.mark.parametrize(
    "rest",
    [
        "u(m, g, n) = t(m, g, n) - t(m, 0, n); y(m, n) = u(m, 0, n) + 3 * u(m, 1, n)",
        "t(m, g, n) += x(m, k + 1) * w(g, n, k) where k in 0:9; y(m, n) = relu(t(m, 1, n)) - t(m, 0, n)",
        "y(m, n) = t(m, 0, n) - t(m, 1, n); t(m, g, n) = 1 + t(m, g, n); z(m, n) = t(m, 1, n) - 2 * t(m, 0, n)",
    ],
)
def test_a_product_whose_halves_are_joined_keeps_its_other_uses(rest):
    head = "pub fn f(x: bf16[40, 32], w: bf16[2, 32, 32]): (y: f32[40, 32], z: f32[40, 32])"
    program = texpr.compile(f"{head} {{ z = 0; t(m, g, n) +=! x(m, k) * w(g, n, k); {rest} }}", arch="sm_80")
    assert_right(program)


HEAD_NORM = """pub fn f(x: bf16[M, 64], w: bf16[{0}, {1}, 64], g: [{1}]): (y: bf16[M, {0}, {1}], n: [M, {0}]) {{
    q(i, h, d) +=! x(i, k) * w(h, d, k)
    n(i, h) +=! q(i, h, d) * q(i, h, d)
    y(i, h, d) = q(i, h, d) * rsqrt(n(i, h) + 1) * g(d)
}}"""


@pytest.mark.parametrize(("heads", "width", "arch"), [(9, 120, "sm_90a"), (17, 64, "sm_80")])
def test_a_norm_of_each_head_is_an_epilogue(heads, width, arch):
    _, stats = assert_right(texpr.compile(HEAD_NORM.format(heads, width), defines={"M": 999}, arch=arch))
    assert stats["launches"] == 1


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        (HEAD_NORM.format(8, 128), "`n` has a kernel of its own, because the product before it may have few rows"),
        (
            scores("[M, N / 2]", "y(i, j) = s(i, 2 * j) * s(i, 2 * j + 1) where j in 0:N / 2"),
            "`s` is stored, because line 1 indexes it in another way",
        ),
        (
            scores("(y: [M, N], t: [N])", "y(i, j) = s(i, j); t(j) +=! s(i, j)"),
            "`t` has a kernel of its own, because it does not run along the rows of the product",
        ),
        (
            scores("(y: [2, M, N])", "y[0, :, :] = s; y[1, :, :] = 2 * s"),
            "`y` is no part of the product's epilogue, because the kernel would write two parts of `y`",
        ),
    ],
    ids=["few rows", "other indices", "columns", "two parts"],
)
def test_explain_says_why_a_product_is_stored(source, reason):
    _, notes = schedule_entry_point(compilation_of(source).checked, "f", "sm_80")
    assert any(reason in note for note in notes), notes


@pytest.mark.parametrize(("weight", "is_short"), [("exp(s(i, j) / 8)", True), ("exp(s(i, j) / 8) - 1", False)])
def test_a_step_takes_the_short_exponential_only_where_rounding_hides_its_error(weight, is_short):
    source = scores("bf16[M, K]", f"y(i, k) +=! bf16({weight}) * c(j, k)")
    text = compilation_of(source, defines=WIDE | {"K": 64}).eject_source(["sm_90a"])
    assert ("exp2(" in text, "exp(" in text) == (is_short, not is_short)


def test_an_epilogue_uses_what_it_has_just_updated_through_an_alias():
    source = """pub fn f(x: bf16[128], w: i4[64, 128], mut y: [64]): [64] {
        t(n) +=! x(k) * w(n, k); y(n) += t(n); z(n) = y(n) * 2
    }"""
    assert_right(texpr.compile(source, arch="sm_90a"))


def test_a_condition_on_rows_that_overhang_lets_no_read_stray():
    source = scores("[M, N]", "y(i, j) = s(i, j) + (j < i ? z(2 * j) : 0)").replace("c: ", "z: [2 * M], c: ")
    assert_right(texpr.compile(source, defines={"M": 20, "N": 128, "K": 32}, arch="sm_90a"))


def test_a_mask_compares_two_large_numbers_as_they_are():
    source = """pub fn f(q: bf16[2, 8, 16], k: bf16[2, 140, 16], t: i64[2, 2]): [2, 8] {
        s(b, i, j) +=! q(b, i, d) * k(b, j, d)
        x(b, i, j) = j <= i && t(b, 0) < t(b, 1) ? s(b, i, j) : -inf
        m(b, i) max=! x(b, i, j)
        z(b, i) +=! exp(x(b, i, j) - max(m(b, i), 0))
    }"""
    times = np.array([[0, 1], [1, 0]]) + 2**61
    found = texpr.compile(source, arch="sm_80")(np.ones((2, 8, 16)), np.ones((2, 140, 16)), times, on="sim")
    np.testing.assert_allclose(found, [range(1, 9), [0] * 8], 1e-5)
