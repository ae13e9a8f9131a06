"""Each rule against PyTorch's autograd, and against the language's word at corners."""

from itertools import accumulate

import numpy as np
import pytest

from gradients.autograd import agrees, checked, run

torch = pytest.importorskip("torch")
F = torch.nn.functional

SAME = "exp exp2 expm1 sin cos tan atan sinh cosh tanh erf erfc abs sigmoid relu sqrt rsqrt log log2 log10 log1p asin"
UNARY = {
    **{name: getattr(torch, name) for name in [*SAME.split(), "acos", "floor", "ceil", "round"]},
    "silu": F.silu,
    "gelu": F.gelu,
    "gelu_tanh": lambda x: F.gelu(x, approximate="tanh"),
    "exp10": lambda x: 10**x,
    "cbrt": lambda x: x ** (1 / 3),
    "trunc": torch.trunc,
}
BINARY = {
    **{f"{name}(x, z)": getattr(torch, name) for name in ("pow", "atan2", "hypot", "fmod", "fmax", "fmin", "copysign")},
    "x / z - x * z": lambda x, z: x / z - x * z,
    "x % z": torch.remainder,
    "fma(x, z, x)": lambda x, z: x * z + x,
    "max(x, z) + 2 * min(x, z)": lambda x, z: torch.maximum(x, z) + 2 * torch.minimum(x, z),
    "clamp(x, z, 0.8)": lambda x, z: x.clamp(min=z).clamp(max=0.8),
    "fdim(x, z)": lambda x, z: (x - z).relu(),
    "pow(x, 3) + pow(2, z)": lambda x, z: x**3 + 2**z,
}


def test_functions_of_one_scalar():
    names = list(UNARY)
    body = f"let y [{len(names)}, N4]\n" + "\n".join(f"y[{n}, :] = {name}(x)" for n, name in enumerate(names))
    agrees(body, lambda x: torch.stack([UNARY[name](x) for name in names]), x=[0.1, 0.3, 0.6, 0.9])


def test_functions_of_two_scalars():
    body = f"let y [{len(BINARY)}, N3]\n" + "\n".join(f"y[{n}, :] = {text}" for n, text in enumerate(BINARY))
    agrees(body, lambda x, z: torch.stack([f(x, z) for f in BINARY.values()]), x=[0.2, 0.7, 1.3], z=[0.5, 0.3, -0.4])


def recurrence(x, w):
    h, rows = torch.zeros(3, dtype=x.dtype), []
    for row in x:
        rows.append(h := torch.tanh(w @ h + row))
    return torch.stack(rows)


def sines(factors):
    return torch.stack(list(accumulate(factors, lambda h, x: torch.sin(h * x), initial=1))[1:])


def by_distance(table, rows, columns):
    i, j = torch.arange(rows)[:, None], torch.arange(columns)
    return table[i - j + columns].masked_fill(j <= 2 * i, -torch.inf)


def scattered(x, at, how, start):
    return torch.full((3,), start, dtype=x.dtype).scatter_reduce(0, at, x, how)


TIES, ZEROS = [[1.0, 3, 3], [2, 2, 2]], [[0.0, 2, 3], [0, 0, 4], [5, 6, 7]]
AT = [2, 0, 2, 2, 1]
PROGRAMS = {
    "maximum": ("y(i) max=! x(i, j)", lambda x: x.amax(1), {"x": TIES}),
    "minimum": ("y(j) min=! x(i, j) * 2", lambda x: (2 * x).amin(0), {"x": TIES}),
    "product": ("y(i) *=! x(i, j)", lambda x: x.prod(1), {"x": ZEROS}),
    "on top": (
        "let y = z; y(i) max= x(i, j)",
        lambda x, z: torch.cat([x, z[:, None]], 1).amax(1),
        {"x": TIES, "z": [3.0, 1]},
    ),
    "in a par": (
        "let y = -inf * z; par (N2, N3) |i, j| { if j > 0 { y max= x[i, j] } }",
        lambda x, z: x[:, 1:].amax(),
        {"x": TIES, "z": 1},
    ),
    "gather": ("y(i, d) = x(at(i), d)", lambda x, at: x[at], {"x": (3, 2), "at": AT}),
    "scatter": ("let y [3]; y(at(i)) +=! x(i)", lambda x, at: scattered(x, at, "sum", 0), {"x": (5,), "at": AT}),
    "scatter max": (
        "let y [3]; y(at(i)) max=! x(i)",
        lambda x, at: scattered(x, at, "amax", -9),
        {"x": [1.0, 2, 5, 5, 3], "at": AT},
    ),
    "scatter product": (
        "let y [3]; y(at(i)) *=! x(i)",
        lambda x, at: scattered(x, at, "prod", 1),
        {"x": [0.0, 2, 5, 4, 3], "at": AT},
    ),
    "overwrite": (
        "let y = x * x; y(at(i)) = z(i)",
        lambda x, z, at: (x * x).index_put((at,), z),
        {"x": (4,), "z": (2,), "at": [3, 1]},
    ),
    "dilated": (
        "y(i) +=! x(3 * i + 2 * r) * w(r)",
        lambda x, w: F.conv1d(x[None], w[None, None], stride=3, dilation=2)[0],
        {"x": (12,), "w": (3,)},
    ),
    "stride of a size": (
        "y(i) +=! x(N2 * i + r) * w(r) where i in 0:4",
        lambda x, w, z: F.conv1d(x[None], w[None, None], stride=2)[0],
        {"x": (9,), "w": (3,), "z": (2,)},
    ),
    "edge": (
        "y(i) = pad(x(i - 2), edge) * pad(x(i + 1), z()) where i in 0:N4",
        lambda x, z: x[[0, 0, 0, 1]] * torch.cat([x[1:], z[None]]),
        {"x": (4,), "z": ()},
    ),
    "reshape": (
        "y(i) = x(i / N3, i % N3) * x(1, 2 - i / 2) where i in 0:N2 * N3",
        lambda x: x.flatten() * x[1].flip(0).repeat_interleave(2),
        {"x": (2, 3)},
    ),
    "groups": (
        "y(b) +=! sin(x(b * N2 + c)) * w(c) where b in 0:3",
        lambda x, w: x[:6].view(3, 2).sin() @ w,
        {"x": (7,), "w": (2,)},
    ),
    "diagonal": ("y(i) +=! x(i, i) * x(i, j) where j in 0:i + 1", lambda x: x.diag() * x.tril().sum(1), {"x": (3, 3)}),
    "range from data": (
        "y(r) +=! x(p) * x(p) where r in 0:2, p in at(r):at(r + 1)",
        lambda x, at: torch.stack([(x[1:2] ** 2).sum(), (x[2:5] ** 2).sum()]),
        {"x": (6,), "at": [1, 2, 5]},
    ),
    "scan": ("let y = cumsum(x * x)", lambda x: (x * x).cumsum(1), {"x": (2, 5)}),
    "sort": ("let y = sort(x)", lambda x: x.sort()[0], {"x": (2, 2, 5)}),
    "topk": ("let (y, places) = topk(x, 2)", lambda x: x.topk(2)[0], {"x": (3, 5)}),
    "named op": ("let y = matmul(x, w)", lambda x, w: x @ w, {"x": (2, 3), "w": (3, 4)}),
    "state": (
        "let y [N4, N3]; let h [N3]; seq N4 |t| { u(j) +=! w(j, k) * h(k); h = tanh(u + x[t, :]); y[t, :] = h }",
        recurrence,
        {"x": (4, 3), "w": (3, 3)},
    ),
    "a while beside the way, in a par": (
        "let y: f64[3]; par 3 |i| { let n = 0; while n < y[i] + 2 { n += 1 }; y[i] += n * x[i] * x[i] }",
        lambda x: 2 * x * x,
        {"x": (3,)},
    ),
    "filled from itself": (
        "let z = x * x; z = z[1]; z += z[0]; let y = z * z",
        lambda x: (4 * x[1] ** 4).expand(3),
        {"x": (3,)},
    ),
    "a product that reads its start": (
        "let y [N2] = 1; y(i) *= y(i) + x(i, j)",
        lambda x: (1 + x).prod(1),
        {"x": (2, 3)},
    ),
    "in place": (
        "let y = x; seq 1:N4 |t| { if y[t - 1] > 0 { y[t] *= y[t - 1] } else { y[t] = 1 } }",
        lambda x: torch.stack([x[0], x[0] * x[1], x[0] * x[1] * x[2], x[0] * 0 + 1]),
        {"x": [1.5, 2, -1, 3]},
    ),
    "packed state": (
        "let y [N6]; par 2 |b| { let h: f64 = 1; seq at[b]:at[b + 1] |p| { h = sin(h * x[p]); y[p] = h } }",
        lambda x, at: torch.cat([x[:1] * 0, sines(x[1:3]), sines(x[3:])]),
        {"x": (6,), "at": [1, 3, 6]},
    ),
    "counts from data": (
        "let y = x; let n = at; par N3 |i| { seq 2 |r| { seq n[i] |t| { y[i] = sin(y[i]) }; n[i] += 1 } }",
        lambda x, at: torch.stack([sines([x[i], *[1] * (2 * at[i])])[-1] for i in range(3)]),
        {"x": (3,), "at": [0, 3, 1]},
    ),
    "steps from data": (
        "let y = x; par N2 |i| { seq at[i]:at[i + 1]:2 |j| { y[i, j] = z[i] * z[i] } }",
        lambda x, z, at: torch.where(torch.tensor([[1, 0, 0, 0], [0, 1, 0, 1]]) > 0, z[:, None] ** 2, x),
        {"x": (2, 4), "z": (2,), "at": [0, 1, 4]},
    ),
    "cuts": (
        "let a [at[0]]; a(i) = x(i) * x(i); let h: f64 = 1; seq at[2] |t| { h = sin(h * a[0]) }\n"
        "let b [at[1]]; b(i) = a(i + 1) * h; y() +=! b(i)",
        lambda x, at: (x[1:3] ** 2).sum() * sines([x[0] ** 2] * 5)[-1],
        {"x": (4,), "at": [3, 2, 5]},
    ),
    "slices in place": (
        "let y = x; par 2 |b| { y[at[b]:at[b + 1]] = sin(y[at[b]:at[b + 1]]) }",
        lambda x, at: torch.cat([x[:1], x[1:].sin()]),
        {"x": (6,), "at": [1, 3, 6]},
    ),
    "a gather in slices": (
        "let y [N6, 2]; par 2 |b| { let lo = at[b]; let o [at[b + 1] - lo, 2]\n"
        "o(i, k) = x(lo + i, at(k) / 4); y[lo:at[b + 1], :] = o }",
        lambda x, at: x[:, [0, 0]],
        {"x": (6, 2), "at": [0, 3, 6]},
    ),
    "a maximum of sums": (
        "let y = z; par N2 |i| { let s: f64 = 0; seq N3 |k| { s += x[i, k] }; y[i] max= s }",
        lambda x, z: x.sum(1).maximum(z),
        {"x": (2, 3), "z": (2,)},
    ),
    "several meetings": (
        "let y = z; par N3 |i| { y[0] max= x[i]; y[1] += x[i] * y[2] }",
        lambda x, z: torch.stack([x.max().maximum(z[0]), z[1] + x.sum() * z[2], z[2]]),
        {"x": [1.0, 5, 2], "z": (3,)},
    ),
    "a while beside": (
        "let y [N3]; let all = 0; seq N3 |i| { let n = 0; while all < 4 * i { n += 1; all += 2 }; y[i] = n * x[i] }",
        lambda x: x * torch.tensor([0, 2, 2]),
        {"x": (3,)},
    ),
    "a sum that is read twice": (
        "m(i) max=! x(i, j); e(i, j) = exp(x(i, j) - m(i)); z(i) +=! e(i, j); p(i, j) = e(i, j) / z(i)\n"
        "t(i) = p(i, 0) * z(i) / e(i, 1); y(i, d) +=! t(i) * p(i, j) * v(j, d)",
        lambda x, v: (x[:, :1] - x[:, 1:2]).exp() * x.softmax(1) @ v,
        {"x": (3, 4), "v": (4, 2)},
    ),
    "ragged": (
        "let y [N6]; par 2 |b| { y[at[b]:at[b + 1]] = softmax(x[at[b]:at[b + 1]]) }",
        lambda x, at: torch.cat([x[:1] * 0, x[1:3].softmax(0), x[3:].softmax(0)]),
        {"x": (6,), "at": [1, 3, 6]},
    ),
    "experts": (
        "let y [N6, N4]; par 2 |e| { let own = x[at[e]:at[e + 1], :]\n"
        "o(i, n) +=! own(i, k) * w(e, n, k); y[at[e]:at[e + 1], :] = o }",
        lambda x, w, at: torch.cat([x[:2] @ w[0].T, x[2:] @ w[1].T]),
        {"x": (6, 5), "w": (2, 4, 5), "at": [0, 2, 6]},
    ),
    "norm": ("let y = rms_norm(x, g, 0.5)", lambda x, g: F.rms_norm(x, (4,), g, 0.5), {"x": (3, 4), "g": (4,)}),
    "log softmax": ("let y = log_softmax(x)", lambda x: x.log_softmax(1), {"x": (3, 4)}),
    "maximum that counts": (
        "m(i) max=! x(i, j); y(i) +=! exp(x(i, j) - m(i))",
        lambda x: (x - x.amax(1, True)).exp().sum(1),
        {"x": (3, 4)},
    ),
    "stopped sum": (
        "m(i) max=! x(i, j); e(i, j) = exp(x(i, j) - m(i)); z(i) +=! e(i, j); y(i, j) = e(i, j) / stop_grad(z(i))",
        lambda x: (e := (x - x.amax(1, True)).exp()) / e.sum(1, True).detach(),
        {"x": (3, 4)},
    ),
    "ignored labels": (
        "s(m, c) +=! x(m, k) * w(c, k); let z = log_sum_exp(s); y(m) = at(m) < 0 ? 0 : z(m) - s(m, at(m))",
        lambda x, w, at: F.cross_entropy(x @ w.T, at, reduction="none"),
        {"x": (3, 2), "w": (8200, 2), "at": [8199, -100, 4]},
    ),
    "attention": (
        "let y = causal_attention(q, k, v)",
        lambda q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=True),
        {"q": (2, 5, 4), "k": (2, 5, 4), "v": (2, 5, 3)},
    ),
    "bias by distance": (
        "s(i, j) +=! q(i, d) * k(j, d); x(i, j) = j > 2 * i ? s(i, j) + w(at(i - j + N300)) : -inf\n"
        "let p = softmax(x); y(i, d) +=! p(i, j) * k(j, d)",
        lambda q, k, w, at: F.scaled_dot_product_attention(q, k, k, by_distance(w[at], 3, 300), scale=1),
        {"q": (3, 2), "k": (300, 2), "w": (5,), "at": [n % 5 if n < 300 else -1 for n in range(303)]},
    ),
    "attention in parts": (
        "let y = causal_attention(q, k, k)",
        lambda q, k: F.scaled_dot_product_attention(q, k, k, torch.ones(3, 600).tril(597).bool()),
        {"q": (3, 2), "k": (600, 2)},
    ),
    "bias from a table": (
        "s(i, j) +=! q(i, d) * k(j, d); x(i, j) = s(i, j) + w(at(i, j))\n"
        "let p = softmax(x); y(i, d) +=! p(i, j) * k(j, d)",
        lambda q, k, w, at: F.scaled_dot_product_attention(q, k, k, w[at], scale=1),
        {"q": (3, 2), "k": (300, 2), "w": (7,), "at": np.arange(900).reshape(3, 300) % 7},
    ),
    "again": ("a() +=! pow(x(i), 3) * w(i); let y = grad(a, x)", lambda x, w: 3 * x * x * w, {"x": (3,), "w": (3,)}),
    "in each iteration": (
        "let y [N3]; par N3 |i| { let v = x[i]; let a = sin(v * w()); y[i] = grad(a, v) }",
        lambda x, w: w * (x * w).cos(),
        {"x": (3,), "w": ()},
    ),
    "descent": (
        "let y = x; seq 2 |t| { a() +=! y(i) * y(i) * w(i); y -= 0.25 * grad(a, y) }",
        lambda x, w: x * (1 - w / 2) ** 2,
        {"x": (3,), "w": (3,)},
    ),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_statements(name):
    body, peer, shapes = PROGRAMS[name]
    agrees(body, peer, **shapes)


def slopes(expression, *values, dtype="f64"):
    source = f"""import "texpr/nn.texpr"
        pub fn f(x: {dtype}[N]): {dtype}[N] {{ loss() +=! {expression} where i in 0:N; return grad(loss, x) }}"""
    return run(checked(source), x=np.array(values, float))["out"].astype(float).tolist()


def test_corners():
    assert slopes("relu(x(i)) + 10 * abs(x(i))", -1, 0, 1) == [-10, 0, 11]
    assert slopes("clamp(x(i), 0, 1)", -1, 0, 1, 2) == [0, 1, 1, 0]
    assert slopes("max(x(i), 0) + 10 * min(x(i), 1)", 0, 1) == [10.5, 6]
    assert slopes("x(i) > 0 ? sqrt(x(i)) + log(x(i)) : 0", -1, 0, 1) == [0, 0, 1.5]
    assert slopes("i > 0 ? x(i - 1) * x(i) : 0", 2, 3) == [3, 2]
    assert slopes("f64(i32(x(i))) + f64(x(i) > 0) + stop_grad(x(i)) * x(i) + f64(bf16(x(i)))", 2.5) == [3.5]
    assert slopes("fmod(x(i), 2)", -3, 0, 1) == [1, 1, 1]
    assert slopes("softplus(x(i)) + 10 * leaky_relu(x(i), 0.25)", 0, dtype="f32") == [3]


def test_what_is_added_is_converted_once():
    assert slopes("x(0) * (i == 0 ? 256 : 1)", *[1] * 9, dtype="bf16")[0] == 264


def test_only_the_winner_of_a_scatter_has_a_gradient():
    source = "pub fn f(x: [N], at: i32[N]): (y: [2], d_x: [N]) { y(at(i)) = x(i); a() +=! y(j); d_x = grad(a, x) }"
    found = run(checked(source), x=np.array([1.0, 2, 3]), at=np.array([0, 0, 1]))
    assert found["d_x"].tolist() == [value in found["y"] for value in (1, 2, 3)]
