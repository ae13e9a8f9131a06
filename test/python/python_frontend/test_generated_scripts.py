"""Scripts made of random expressions give what plain Python gives."""

import math
import runpy
from random import Random

import numpy as np
import pytest

import texpr_mlir as t
from texpr_mlir.bundle.compilation import Compilation

DATA = {
    "k": np.array([7, -7, 0, 12, -5, 1, 3], np.int64),
    "big": np.array([2**24 + 1, -(2**24) - 3, 2**30 + 1, 5, -1, 0, 123456789], np.int32),
    "x": np.array([3.3, -1.25, 0.0, 7.1, -4.0, 1.0, 2.5]),
    "flag": np.array([1, 0, 1, 1, 0, 0, 1], bool),
}
# Each form, by what it gives: `I` stands for an integer, `F` for a float and `B` for a truth value.
LEAVES = {
    "I": ["i", "N", "k[i]", "count", "2", "-3"],
    "F": ["x[i]", "0.1", "-2.5", "decay", "big[i] / 1", "big[i] * 0.5", "2 ** -i", "3 ** (i - 2)"],
    "B": ["flag[i]", "i > 2", "x[i] < 1", "True"],
}
FORMS = {
    "I": "I + I; I - I; I * I; I // 3; I % -4; -I; ~I; abs(I); I ** 2; 3 ** (N - 1 - i); I << 2; I >> 1; I & I; I ^ I; "
    "min(I, I); int(F); round(F); math.floor(F); math.ceil(F); B + I; B * I; int(B); I if B else I; I and I; I or I; "
    "round(I, -1); divmod(I, 5)[1]; (not I) + (not I); ~(i > 2); bool(F) + bool(I); k[2 ** (i - 1) % N] if i else 0",
    "F": "F + F; F - I; I * F; F / 3; I / 7; F // 0.75; F % 1.5; -F; F ** 2; abs(F) ** 0.5; float(I); max(F, I); "
    "math.sqrt(abs(I)); math.sin(I); math.exp(-abs(F)); math.erfc(F); math.hypot(F, I); math.copysign(I, F); "
    "math.log(abs(I) + 1, 3); math.atan2(I, 2); F if B else F; B * F; B / 2; round(x[i] * I, 1)",
    "B": "I < I; F >= I; I == I; 0.1 * i < 0.3; -2 < I <= 7; not B; B and B; B or B; B & B; B ^ B; flag[i] + B; "
    "B * flag[i]; ~flag[i]; I in (1, 7); math.isfinite(F); i / 10 == 0.3",
}


def expression(random, kind, depth):
    if not depth:
        return f"({random.choice(LEAVES[kind])})"
    form = random.choice(FORMS[kind].split("; "))
    return "(" + "".join(expression(random, c, random.randrange(depth)) if c in LEAVES else c for c in form) + ")"


def script_of(path, expressions):
    lines = [f"        y[{column}, i] = {text}" for column, text in enumerate(expressions)]
    header = f"""import math
import texpr_mlir as t
N = t.size("N")
@t.script
def f(k: t.i64[N], big: t.i32[N], x: t.f64[N], flag: t.bool[N]):
    y = t.array(({len(lines)}, N), t.f64)
    count, decay = 0, 1.0
    for i in range(N):
        count, decay = count + 3, decay * 0.9"""
    path.write_text("\n".join([header, *lines, "    return y"]))
    return runpy.run_path(str(path))["f"]


@pytest.mark.parametrize("seed", range(3))
def test_expressions(seed, tmp_path):
    random = Random(seed)
    expressions = [expression(random, random.choice("IFB"), random.choice([1, 2, 3])) for _ in range(100)]
    script = script_of(tmp_path / "generated.py", expressions)
    found = Compilation(t.parse(script), None, None).run_reference("f", DATA)["out"]
    for text, compiled, plain in zip(expressions, found, script(**DATA), strict=True):
        np.testing.assert_allclose(compiled, plain, rtol=1e-12, atol=1e-12, err_msg=text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("round(x[i], 1, 2)", "wrong call of `round`: too many positional arguments"),
        ("round(x[i], i)", "the digits of `round` must be an integer that is known at build"),
        ("math.sqrt(x[i], 2)", "wrong call of `sqrt`"),
        ("max(x[i], 1, key=abs)", "wrong call of `max`: got an unexpected keyword argument 'key'"),
        ("max(x[i])", "`max` takes several scalars"),
        ("t.exp()", "wrong call of `exp`: missing a required argument: 'x'"),
        ("(count > 1) + (count > 2)", "this sum of two truth values is ambiguous"),
    ],
)
def test_a_wrong_call_is_explained(text, message, tmp_path):
    with pytest.raises(t.CompileError, match=message) as caught:
        t.parse(script_of(tmp_path / "wrong.py", [text]))
    assert "TypeError" not in str(caught.value)


@t.script
def mixed(x: t.f32[4], flags: t.bool[4]):
    total, decay, seen = 0.0, 1.0, flags[0]
    for i in range(4):
        total += x[i] * (decay * 0.5) / math.sqrt(i + 1)
        decay *= 0.1
        seen += flags[i]
    return total, decay, seen


def test_results_have_the_types_that_they_have_in_python():
    arguments = {"x": np.arange(4, dtype=np.float32), "flags": np.ones(4, bool)}
    found = Compilation(t.parse(mixed), None, None).run_reference("mixed", arguments)
    for compiled, plain in zip(found.values(), mixed(**arguments), strict=True):
        np.testing.assert_allclose(compiled, np.asarray(plain), rtol=1e-6, strict=True)
