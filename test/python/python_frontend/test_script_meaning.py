"""A script gives what plain Python gives."""

import math
import subprocess
import sys
from typing import Annotated

import ml_dtypes
import numpy as np
import pytest

import texpr_mlir as t
from texpr_mlir.bundle.compilation import Compilation

M, N = t.sizes("M N")
WEIGHTS = (0.25, 0.5, 0.25)
FLOATS = np.array([3.5, -1.25, 0.0, 7.0, -4.0, 1.0, 2.75], np.float32)
INTEGERS = np.array([7, -7, 0, 12, -5, 1, 27], np.int32)
MATRIX = np.arange(12, dtype=np.float32).reshape(3, 4) - 5
CASES = []


def case(*arguments):
    def add(function):
        CASES.append(pytest.param(t.script(function), arguments, id=function.__name__))
        return CASES[-1].values[0]

    return add


@case(INTEGERS)
def integer_operators(x: t.i32[N]):
    y = t.array((N, 12), t.f64)
    for i in range(N):
        v = x[i]
        y[i, 0], y[i, 1], y[i, 2], y[i, 3] = v / 3, v // 3, v % 3, v // -2
        y[i, 4], y[i, 5], y[i, 6], y[i, 7] = v % -4, v**3, 2**i, ~v
        y[i, 8], y[i, 9] = divmod(v, 5)
        y[i, 10], y[i, 11] = (v << 2 | 1) ^ v >> 1 & 6, i / N
    return y


@case(FLOATS)
def float_operators(x: t.f32[N]):
    y = t.array((N, 12), t.f32)
    for i in range(N):
        v = x[i]
        y[i, 0], y[i, 1], y[i, 2], y[i, 3] = v // 0.75, v % 1.5, v % -2, v**2
        y[i, 4], y[i, 5], y[i, 6], y[i, 7] = abs(v) ** 0.5, (v + 10) ** -2, int(v) / 2, round(v)
        y[i, 8], y[i, 9], y[i, 10], y[i, 11] = math.floor(v) // 2, math.ceil(v), min(v, 1, i), -v + float(i)
    return y


@case(FLOATS, np.array([0, 3], np.uint32))
def ranges_views_and_choices(x: t.f32[N], bounds: t.u32[2], twice=lambda v: 2 * v):
    y = t.array(N, t.f32)
    chosen = x if x[1] > 0 else y
    total = chosen[0] + twice(sum(range(4))) + isinstance(x, np.ndarray) + isinstance(x[0], tuple)
    for i in reversed(range(bounds[0], bounds[1])):
        total = total * 2 + i
    for i, weight in zip(range(3), WEIGHTS):  # noqa: B905
        element = x[i, ...]
        element += weight
    return total


@case(FLOATS, FLOATS)
def dot(dot: t.f32[N], add: t.f32[N]):
    return t.dot(dot, t.add(dot, add))


@case(FLOATS)
def library_functions(x: t.f32[N]):
    y = np.zeros((N, 8), np.float32)
    for i in range(len(x)):
        v = x[i]
        y[i, 0], y[i, 1], y[i, 2] = math.exp(v / 4), math.atan2(v, 2), math.log(abs(v) + 1, 3)
        y[i, 3], y[i, 4], y[i, 5] = np.tanh(v), t.gelu(v), t.sigmoid(v) * math.sqrt(2)
        y[i, 6], y[i, 7] = math.isfinite(v), np.maximum(v, np.float32(i))
    return y, t.where(x > 0, t.rsqrt(abs(x) + 1), t.silu(x) + t.relu(x) + t.erf(x)), ~(x > 0)


@case(INTEGERS)
def logic(x: t.i32[N]):
    y = t.array((N, 8), t.i32)
    for i in range(N):
        v = x[i]
        y[i, 0], y[i, 1], y[i, 2], y[i, 3] = -6 < v <= 7 != i, v and i, v or 99, not v
        y[i, 4] = i + 1 < N and x[i + 1] > v
        y[i, 5] = x[i - 1] if i > 0 else -1
        y[i, 6], y[i, 7] = v in (1, 7), v not in [0, i]
    return y


@case(MATRIX)
def negative_indices_and_views(x: t.f32[M, N]):
    row = x[-1]
    row[0] = x[0, -1] + x[-2][1]
    x[0, 1:] = x[0, :-1]
    x[:, 2] += x[:, -1] * 2
    return row[1:-1], x[..., 0]


@case(FLOATS)
def ranges(x: t.f32[N]):
    y = t.array(4, t.f32)
    for i in range(N - 1, -1, -1):
        y[0] = y[0] / 2 + x[i]
    for i in range(N - 1, 0, -3):
        y[1] = y[1] / 2 + x[i]
    for i in reversed(range(1, N, 2)):
        y[2] = y[2] / 2 + x[i]
    for i in reversed(range(N)):
        y[3] = y[3] / 2 + x[i]
    return y


@case(FLOATS)
def variables_outlive_their_blocks(x: t.f32[N]):
    a, b, count = 0, 1, 0
    for i in range(N):
        a, b = b, a + b
        last = x[i]
        if last > 0:
            count += 1
            sign = 1
        elif last < 0:
            sign = -1.5
        else:
            sign = 0
        x[i] = sign
    return a, count, last, i


@case(FLOATS)
def a_read_keeps_its_value(x: t.f32[N]):
    first, doubled, alias = x[0], x * 2, x
    for i in range(N):
        alias[i] += first
    doubled[1] = x[1]
    x[0], x[1] = x[1], x[0]
    return doubled + first


@case(INTEGERS)
def leaving_loops(x: t.i32[N]):
    steps = t.array(N, t.i32)
    total = 0
    for i in range(N):
        v = x[i]
        if v <= 0:
            total += 100
            continue
        while True:
            if v == 1 or steps[i] > 20:
                break
            v = v // 2 if v % 2 == 0 else 3 * v + 1
            steps[i] += 1
        total += v
    return steps, total


@case(MATRIX, INTEGERS.astype(np.uint32))
def updates_are_in_place_and_integers_are_wide(x: t.f32[M, 4], keys: t.u32[N]):
    row, sums, counter = x[0], x[1] * 0, t.array((), t.i32)
    power, digest = 1, 17
    for i in range(1, M):
        row += x[i]
        if x[i, 0] > 0:
            sums -= row
            counter += 1
    for i in range(N):
        power *= 100
        digest = digest << 5 ^ keys[i]
    return sums, counter, power, digest


@case(FLOATS)
def early_return(x: Annotated[np.ndarray, t.f32[N]]):
    for i in range(N):
        if x[i] == 7:
            return i
    return -1


@t.script
def classify(v, limit=2):
    if v < 0:
        return -1, v
    if v > limit:
        if v > 2 * limit:
            return 2, limit
        v = v / 2
    return 1, v


@t.script
def total_of(x: t.f32[M]):
    total = 0.0
    for i in range(M):
        total = total + x[i]
    return total


@t.script
def power(x, n):
    return 1 if n == 0 else x * power(x, n - 1)


@case(FLOATS)
def calls(x: t.f32[N]):
    y = t.array((N, 4), t.f32)
    for i in range(N):
        y[i, 0], y[i, 1] = classify(x[i], limit=3)
        y[i, 2] = total_of(x[:i]) if x[i] > 0 and total_of(x[i:]) > 0 else power(x[i], 3)
        while total_of(y[i]) < 3:
            y[i, 3] += 2
    return y


@case(FLOATS)
def constants_specialise(x: t.f32[N], mode="blur"):
    assert len(WEIGHTS) <= N
    y = t.array(N - len(WEIGHTS) + 1, x.dtype)
    for i in t.vectorize_range(N - 2):
        for r, weight in enumerate(WEIGHTS):
            y[i] += weight * x[i + r] if mode == "blur" else x["never read"]
        for r in t.unroll_range(5):
            if r == 2:
                break
            if x[i] < 0:
                continue
            y[i] += WEIGHTS[r]
    return y


@case(MATRIX)
def parallel_loops_reduce(x: t.f32[M, N]):
    total, best = t.f32(0), -math.inf
    for i, j in t.par(M, N):
        total += x[i, j]
        best = max(best, x[i, j])
    return total, best


@case(MATRIX, MATRIX[0])
def whole_arrays(a: t.f32[M, N], x: t.f32[N]):
    for _ in range(2):
        x = x + (a @ x) @ a / 64
    gram = t.einsum("ik,jk", a, a)
    y = t.array(N, (x + x).dtype)
    t.comprehension("y(j) max=! a(i, j) * s", y=y, a=a, s=0.5)
    return x, gram, y, t.comprehension("top() max=! a(i, j)", a=a)


@case(np.array([0, 2, 2, 5], np.int32), FLOATS, 2.0, 3)
def sizes_and_scalars(start: t.i32[M + 1], x: t.f32[N], alpha: float, copies: t.size) -> t.f64[M, t.size("copies")]:
    y = t.array((M, copies), t.f32)
    for row in range(M):
        for p in range(start[row], start[row + 1]):
            y[row] += alpha * x[p]
    return y


def as_tuple(results):
    return results if isinstance(results, tuple) else (results,)


def copied(arguments):
    return [argument.copy() if isinstance(argument, np.ndarray) else argument for argument in arguments]


@pytest.mark.filterwarnings("ignore:.*one thread takes a whole row")
@pytest.mark.parametrize(("script", "arguments"), CASES)
def test_the_simulator_agrees_with_plain_python(script, arguments):
    plain, compiled = copied(arguments), copied(arguments)
    expected = as_tuple(script(*plain))
    found = as_tuple(t.compile(script, arch="sm_80")(*compiled, on="sim"))
    for one, other in zip([*found, *compiled], [*expected, *plain], strict=True):
        np.testing.assert_allclose(np.asarray(one, float), np.asarray(other, float), rtol=2e-6, atol=1e-6)


@t.script
def ramp(x: t.tensor[N]):
    while True:
        y = t.array(N, x.dtype)
        for i in range(N):
            y[i] = x[i] * -(0.1 * i + 1 / N) / math.sqrt(N) + float(i) ** 0.3
        return x * (1 / math.sqrt(N)), y[-1]


@pytest.mark.parametrize(("dtype", "tolerance"), [("f32", 1e-6), ("f64", 1e-14)])
@pytest.mark.parametrize("defines", [{}, {"N": 7}])
def test_floats_made_of_indices_take_the_precision_of_what_they_meet(dtype, tolerance, defines):
    x = getattr(t, dtype)(FLOATS)
    found = Compilation(t.parse(ramp, defines=defines, dtype=dtype), None, None).run_reference("ramp", {"x": x})
    for one, other in zip(found.values(), ramp(x), strict=True):
        np.testing.assert_allclose(one, other, rtol=tolerance, strict=True)


@t.script
def scalars_and_iterators(x: t.i64[N]):
    total = before = x[0].copy()
    total += 1
    pairs = enumerate((2, 3))
    if x[0]:
        for place, weight in pairs:
            total += (x[place, ...] if x[1] else x[0, ...])[()] * weight
    return total, before


@t.script
def rounded(x, digits):
    return round(x[0], digits), round(x[1], digits), round(x[2], digits)


def on_reference(script, x):
    found = Compilation(t.parse(script), None, None).run_reference(script.__name__, {"x": x})
    return tuple(result.item() for result in found.values())


def test_a_copy_of_a_scalar_is_a_scalar_and_an_iterator_may_be_used_in_one_branch():
    assert on_reference(scalars_and_iterators, np.array([4, 5])) == (28, 4)


@pytest.mark.parametrize("digits", [1, -1, -18, -20])
def test_round_is_exact_on_integers(digits):
    for x in (
        np.array([2**62 + 1, -(2**53) - 3, 25 * 10**17 + 1]),
        np.int32([25, -35, 2**30]),
        np.array([25, 3.25, 7]),
    ):
        assert on_reference(rounded.specialise(x, digits), x) == tuple(round(n, digits) for n in x.tolist())


def signature(script, **options):
    return str(Compilation(t.parse(script, **options), None, None).signature(script.__name__))


def test_a_signature_shows_what_is_written_and_names_the_results():
    assert signature(leaving_loops) == "pub fn leaving_loops(x: i32[N]): (steps: i32[N], total: i32[])"
    assert signature(a_read_keeps_its_value) == "pub fn a_read_keeps_its_value(mut x: f32[N]): (out: f32[N])"


@t.script
def scaled(x, factor, bias):
    return x * factor + bias


def test_arguments_can_give_the_types():
    x = np.ones((2, 3), ml_dtypes.bfloat16)
    special = scaled.specialise(x, 3, np.float32(0))
    assert signature(special) == "pub fn scaled(x: bf16[2, 3], bias: f32): (out: f32[2, 3])"
    assert special(x, np.float32(1)).tolist() == [[4] * 3] * 2
    dynamic = scaled.specialise(t.f64[N], t.f64, bias=1)
    assert signature(dynamic) == "pub fn scaled(x: f64[N], factor: f64): (out: f64[N])"


def test_a_script_with_no_types_compiles_when_it_is_called(tmp_path):
    program = t.compile(scaled, arch="sm_80")
    with pytest.raises(t.LaunchError, match="`scaled` has no code yet, as `x` has no type"):
        program.save(tmp_path)
    with pytest.raises(t.LaunchError, match="in the call to `scaled`: missing a required argument: 'factor'"):
        program(FLOATS)
    assert program(INTEGERS, 2, bias=np.int32(1), on="sim").tolist() == (2 * INTEGERS + 1).tolist()
    assert str(program.signature) == "pub fn scaled(x: i32[7], bias: i32): (out: i32[7])"
    assert program.run({"x": MATRIX, "factor": 0.5, "bias": 0}, on="ref")["out"].tolist() == (MATRIX / 2).tolist()
    program.save(tmp_path)
    assert t.load(tmp_path).signature == program.signature


def test_captured_values_and_defines_specialise():
    def make(count, element):
        width = t.size("width")

        @t.script
        def last(x: "t.tensor[width]"):
            y = t.array(count, element)
            for i in t.unroll_range(width - count, width):
                y[i - width] = x[i]
            return y

        return last

    last = make(2, t.i8)
    assert last(FLOATS).tolist() == [1, 2]
    assert signature(last, defines={"width": 7}, dtype="f16") == "pub fn last(x: f16[7]): (out: i8[2])"
    assert t.compile(last, defines={"width": 7}, arch="sm_80")(FLOATS, on="ref").tolist() == [1, 2]


def test_running_as_python_loads_no_mlir():
    code = """
import sys, numpy as np, texpr_mlir as t
N = t.size("N")
@t.script
def f(a: t.bf16[N, N]):
    y = t.array(N, t.f32)
    for i in t.par(N):
        y[i] = t.sqrt(t.matmul(a, a)[i, i])
    return y
print(f(t.bf16(np.ones((4, 4)))), "mlir" in sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("[2. 2. 2. 2.] False\n", "")
