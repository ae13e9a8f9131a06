"""Programs on `i4`, `u4`, `f4e2m1` and `f8e8m0`: products with such weights, and reads and updates of parts.

Weights are small and scales are powers of two, so that every sum is exact in any order.
"""

from collections.abc import Callable
from random import Random

import numpy as np

from tools.fuzz.samples import Call, Sample

_HALVES = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6])
_LEVELS = {
    "i4": np.arange(-8, 8),
    "u4": np.arange(16),
    "f4e2m1": np.concatenate([_HALVES, -_HALVES[1:]]),
    "f8e8m0": 2.0 ** np.arange(-3, 4),
}

Values = dict[str, np.ndarray]


def storage(random: Random) -> Sample:
    return (_product if random.random() < 0.5 else _updates)(random, np.random.default_rng(random.randrange(2**16)))


def _spread(name: str) -> Callable[[Values], np.ndarray]:
    """A value for each group, at each weight of it."""
    return lambda x: x[name].repeat(x["group"], 1)[:, : x["w"].shape[1]]


_SCALE, _ZERO = _spread("s"), _spread("z")
# Of `w`, with a scale `s` and a zero `z` for each group. The other factor is `x`, of the type `T`.
_TERMS: dict[str, Callable[[Values], np.ndarray]] = {
    "{x} * {w}": lambda x: x["w"],
    "{x} * {w} * {s}": lambda x: x["w"] * _SCALE(x),
    "{s} * ({w} - 8) * {x}": lambda x: (x["w"] - 8) * _SCALE(x),
    "{x} * (({w} - {z}) * {s})": lambda x: (x["w"] - _ZERO(x)) * _SCALE(x),
    "{T}({w} * {s}) * {x}": lambda x: x["w"] * _SCALE(x),
    "{x} * {T}(({w} - {z}) * {s})": lambda x: (x["w"] - _ZERO(x)) * _SCALE(x),
    "{x} * {T}((7 - {w}) * {s} - {s})": lambda x: (6 - x["w"]) * _SCALE(x),
    "{x} * {T}(fma(f32({w}) + 1, {s}, {z}))": lambda x: (x["w"] + 1) * _SCALE(x) + _ZERO(x),
    "{x} * {T}({z} + {s} * {w})": lambda x: x["w"] * _SCALE(x) + _ZERO(x),
}


def _product(random: Random, data: np.random.Generator) -> Sample:
    kind, half = random.choice(["i4", "u4", "u4", "f4e2m1"]), random.choice(["bf16", "bf16", "f16", "f16", "f32"])
    group, (term, weights) = random.choice([16, 32, 32, 64, 128]), random.choice(list(_TERMS.items()))
    is_vector, is_transposed, has_sibling, is_even = (random.random() < share for share in (0.25, 0.15, 0.2, 0.7))
    tokens, m = ("", "") if is_vector else ("M, ", "m, ")
    groups = f"K / {group}" if is_even else f"cdiv(K, {group})"
    header = f"x: {half}[{tokens}K], w: {kind}[{'K, N' if is_transposed else 'N, K'}], bias: [N]"
    header += f", s: {random.choice([half, half, 'f8e8m0', 'f32'])}[N, {groups}], "
    header += f"z: {random.choice([half, 'u8'])}[N, {groups}]"
    reads = {"x": f"x({m}k)", "w": "w(k, n)" if is_transposed else "w(n, k)", "T": half}
    reads |= {name: f"{name}(n, k / {group})" for name in "sz"}
    lines = [f"t({m}n) +=! {term.format(**reads)}"]
    lines += [f"u({m}n) +=! {reads['x']} * {half}({reads['w']})"] * has_sibling
    lines.append(f"y({m}n) = relu(t({m}n) + bias(n)){f' - u({m}n)' * has_sibling}")
    depths = [group * n for n in (1, 2, 3, 9)] if is_even else [2, 34, 96, 288, 330]
    worlds = [
        {"M": random.choice([1, 1, 5, 16, 70, 150]), "N": random.choice([2, 40, 64, 136]), "K": random.choice(depths)}
        for _ in range(2)
    ]
    fixed = {name: worlds[0][name] for name in "MNK"[is_vector:] if random.random() < 0.6}
    calls = []
    for rows, columns, depth in ((world | fixed).values() for world in worlds):
        each = (columns, -(-depth // group))
        x = {"x": data.integers(-2, 3, (depth,) if is_vector else (rows, depth)), "bias": data.integers(-9, 9, columns)}
        x |= {"w": data.choice(_LEVELS[kind], (columns, depth)), "s": data.choice([0.5, 1, 2], each)}
        x |= {"z": data.integers(0, 4, each)}
        y = np.maximum(x["x"] @ weights(x | {"group": np.array(group)}).T + x["bias"], 0)
        inputs = x | {"w": x["w"].T.copy() if is_transposed else x["w"]}
        calls.append(Call(inputs, {"y": y - has_sibling * (x["x"] @ x["w"].T)}))
    source = "\n    ".join([f"pub fn f({header}): (y: [{tokens}N]) {{", *lines]) + "\n}\n"
    return Sample(source, fixed, calls, plan=random.choice([None, None, None, *range(3), random.randrange(200)]))


def _put(w: np.ndarray, place: object, values: object) -> None:
    w[place] = values


# Each with what it does to the arguments, given a row `r` and the columns from `a` to `b`.
_STATEMENTS: dict[str, Callable[..., None]] = {
    "w[{r}, {a}:{b}] = x[0, {a}:{b}]": lambda r, a, b, w, x, **_: _put(w, np.s_[r, a:b], x[0, a:b]),
    "w[:, {a}:{b}] = x[:, 0:{b} - {a}]": lambda a, b, w, x, **_: _put(w, np.s_[:, a:b], x[:, : b - a]),
    "w(rows(i), j) = x(i, j) where i in 0:2": lambda w, x, rows, **_: _put(w, rows, x[: len(rows)]),
    "w({r}, columns(j)) = x(0, j) where j in 0:5": lambda r, w, x, columns, **_: _put(
        w, (r, columns), x[0, : len(columns)]
    ),
    "par R |i| {{ w[i, {a}] = x[i, 0] }}": lambda a, w, x, **_: _put(w, np.s_[:, a], x[:, 0]),
    "seq {a}:{b} |j| {{ w[{r}, j] = x[0, j] }}": lambda r, a, b, w, x, **_: _put(w, np.s_[r, a:b], x[0, a:b]),
    "par C |j| {{ let at = j; at = C - 1 - at; w[{r}, at] = x[0, j] }}": lambda r, w, x, **_: _put(w, r, x[0, ::-1]),
    "par (R, C) |i, j| {{ if x[i, j] > 1 {{ w[i, j] = x[i, j] }} }}": lambda w, x, **_: _put(w, x > 1, x[x > 1]),
    "w(i, j) = max(w(i, j), x(i, j))": lambda w, x, **_: _put(w, ..., np.maximum(w, x)),
    "w(i, j) = w(i, C - 1 - j) where j in 0:C": lambda w, **_: _put(w, ..., w[:, ::-1].copy()),
    "w[{r}, {a}] = w[0, C - 1]": lambda r, a, w, **_: _put(w, (r, a), w[0, -1]),
    "w[{r}, :] = 2": lambda r, w, **_: _put(w, r, 2),
    "copy[:, {a}:{b}] = w[:, {a}:{b}]": lambda a, b, w, copy, **_: _put(copy, np.s_[:, a:b], w[:, a:b]),
    "y(i, j) += pad(w(i, j + {a}), 2)": lambda a, w, y, **_: _put(
        y, ..., y + np.pad(w, ((0, 0), (0, a)), constant_values=2)[:, a:]
    ),
    "y(0, j) += w(rows(i), j)": lambda w, y, rows, **_: _put(y, 0, y[0] + w[rows].sum(0)),
    "y(i, 0) += w(i, j) * x(i, j)": lambda w, x, y, **_: _put(y, np.s_[:, 0], y[:, 0] + (w * x).sum(1)),
}


def _updates(random: Random, data: np.random.Generator) -> Sample:
    kind = random.choice(list(_LEVELS))
    worlds = [{"R": random.choice([2, 3, 33]), "C": random.choice([6, 8, 32, 70, 1026])} for _ in range(2)]
    fixed = {name: worlds[0][name] for name in "RC" if random.random() < 0.4}
    places = [(random.randrange(2), *sorted(random.choices(range(6), k=2))) for _ in range(random.randint(1, 3))]
    chosen, passed, lines = random.choices(list(_STATEMENTS), k=len(places)), dict[str, np.ndarray](), ["copy = 1"]
    for statement, place in zip(chosen, places, strict=True):
        spelt = {}
        for name, number in zip("rab", place, strict=True):
            spelt[name] = f"p{len(passed)}" if random.random() < 0.3 else number
            passed |= {} if spelt[name] == number else {spelt[name]: np.array(number)}
        lines.append(statement.format(**spelt))
    calls = []
    for shape in (tuple((world | fixed).values()) for world in worlds):
        inputs = {name: data.choice(_LEVELS[kind], shape) for name in "wx"}
        inputs |= {"rows": data.permutation(shape[0])[:2], "columns": data.permutation(shape[1])[:5]}
        state = inputs | {"w": inputs["w"].copy(), "copy": np.ones(shape), "y": np.zeros(shape)}
        for statement, place in zip(chosen, places, strict=True):
            _STATEMENTS[statement](**dict(zip("rab", place, strict=True)), **state)
        calls.append(Call(inputs | passed, {name: state[name] for name in ("w", "copy", "y")}))
    header = f"mut w: {kind}[R, C], x: [R, C], rows: i32[2], columns: i32[5]{''.join(f', {p}: i32' for p in passed)}"
    source = "\n    ".join([f"pub fn f({header}): (copy: {kind}[R, C], y: [R, C]) {{", *lines]) + "\n}\n"
    return Sample(source, fixed, calls)
