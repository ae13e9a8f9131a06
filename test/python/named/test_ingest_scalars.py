"""`arith` and `math` keep upstream's meaning."""

import math

import numpy as np
import pytest
from mlir_programs import NUMPY, outputs, simulated


def unsigned(x):
    return x.view(f"uint{x.itemsize * 8}")


def each(function):
    """On Python integers, which do not wrap."""
    return lambda *arrays: np.array([function(*map(int, items)) % 2**64 for items in zip(*arrays, strict=True)], "u8")


def truncated(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


ORDERS = {"lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal}
# Each op, the number of its operands, the type of its result if that is another, and its meaning.
INTEGER_OPS = [
    ("arith.addi", 2, None, np.add),
    ("arith.subi", 2, None, np.subtract),
    ("arith.muli", 2, None, np.multiply),
    ("arith.xori", 2, None, np.bitwise_xor),
    ("arith.divsi", 2, None, each(truncated)),
    ("arith.remsi", 2, None, np.fmod),
    ("arith.floordivsi", 2, None, np.floor_divide),
    ("arith.ceildivsi", 2, None, each(lambda a, b: -(-a // b))),
    ("arith.divui", 2, None, lambda a, b: unsigned(a) // unsigned(b)),
    ("arith.remui", 2, None, lambda a, b: unsigned(a) % unsigned(b)),
    ("arith.ceildivui", 2, None, lambda a, b: each(lambda p, q: -(-p // q))(unsigned(a), unsigned(b))),
    ("arith.maxsi", 2, None, np.maximum),
    ("arith.minui", 2, None, lambda a, b: np.minimum(unsigned(a), unsigned(b))),
    ("arith.shli", -2, None, np.left_shift),
    ("arith.shrsi", -2, None, np.right_shift),
    ("arith.shrui", -2, None, lambda a, b: unsigned(a) >> unsigned(b)),
    ("math.absi", 1, None, np.abs),
    ("math.ctpop", 1, None, lambda a: np.bitwise_count(unsigned(a))),
    ("math.ctlz", 1, None, lambda a: each(lambda p: a.itemsize * 8 - p.bit_length())(unsigned(a))),
    ("math.cttz", 1, None, lambda a: each(lambda p: (p & -p).bit_length() - 1 if p else a.itemsize * 8)(a)),
    ("arith.cmpi ne,", 2, "i1", np.not_equal),
    *((f"arith.cmpi s{name},", 2, "i1", test) for name, test in ORDERS.items()),
    *((f"arith.cmpi u{n},", 2, "i1", lambda a, b, t=t: t(unsigned(a), unsigned(b))) for n, t in ORDERS.items()),
    ("arith.trunci", 1, "i1", lambda a: a & 1),
    ("arith.sitofp", 1, "f64", lambda a: a),
    ("arith.uitofp", 1, "f64", unsigned),
]
FLOAT_TESTS = ORDERS | {"eq": np.equal, "ne": lambda a, b: (a < b) | (a > b)}
FLOAT_OPS = [
    *((f"arith.{name}f", 2, None, getattr(np, own)) for name, own in [("add", "add"), ("div", "divide")]),
    ("arith.remf", 2, None, np.fmod),
    ("arith.maximumf", 2, None, np.maximum),
    ("arith.maxnumf", 2, None, np.fmax),
    ("arith.minnumf", 2, None, np.fmin),
    ("math.copysign", 2, None, np.copysign),
    ("math.roundeven", 1, None, np.rint),
    ("math.round", 1, None, lambda x: np.trunc(x + np.copysign(0.5, x))),
    *((f"math.{name}", 1, None, getattr(np, name)) for name in ("trunc", "tan", "log10", "sinh", "cosh", "exp")),
    *((f"math.a{name}", 1, None, getattr(np, f"arc{name}")) for name in ("sin", "cos", "tan", "tanh")),
    *((f"arith.cmpf o{name},", 2, "i1", test) for name, test in FLOAT_TESTS.items()),
    *((f"arith.cmpf u{n},", 2, "i1", lambda a, b, t=t: t(a, b) | (a != a) | (b != b)) for n, t in FLOAT_TESTS.items()),
    ("arith.cmpf ord,", 2, "i1", lambda a, b: (a == a) & (b == b)),
    ("arith.cmpf uno,", 2, "i1", lambda a, b: (a != a) | (b != b)),
]


def function_of(ops, dtype):
    """With a result for each op. Two operands are `%a` and `%b`, or `%a` and the shift count `%s`."""
    given, lines, types = f"tensor<?x{dtype}>", [], []
    for number, (name, count, result, _) in enumerate(ops):
        types.append(f"tensor<?x{result or dtype}>")
        conversion = f" to {types[-1]}" if result and count == 1 else ""
        lines.append(f"%r{number} = {name} {({1: '%a', 2: '%a, %b', -2: '%a, %s'})[count]} : {given}{conversion}")
    returned = f"return {', '.join(f'%r{n}' for n in range(len(ops)))} : {', '.join(types)}"
    header = f"func.func @f(%a: {given}, %b: {given}, %s: {given}) -> ({', '.join(types)})"
    return "\n".join([header + " {", *lines, returned, "}"])


def operands_of(count, a, b, s):
    return {1: (a,), 2: (a, b), -2: (a, s)}[count]


@pytest.mark.parametrize(("dtype", "run"), [("i8", simulated), ("i8", outputs), ("i32", outputs), ("i64", outputs)])
def test_integers(dtype, run):
    limits = np.iinfo(NUMPY[dtype])
    grid = np.meshgrid([0, 1, -1, 7, -7, 96, limits.max, limits.min], [2, -2, 7, -3, limits.max])
    a, b = (axis.ravel().astype(limits.dtype) for axis in grid)
    s = (np.arange(a.size) % 8).astype(limits.dtype)
    for (name, count, _, meaning), found in zip(
        INTEGER_OPS, run(function_of(INTEGER_OPS, dtype), a, b, s), strict=True
    ):
        np.testing.assert_array_equal(found, meaning(*operands_of(count, a, b, s)).astype(found.dtype), err_msg=name)


@pytest.mark.parametrize(("dtype", "run"), [("f32", simulated), ("f16", outputs), ("f64", outputs)])
def test_floats(dtype, run):
    grid = np.meshgrid([0.0, -0.25, 0.5, -1.5, 2.5, 1, 7.75, -math.inf, math.nan], [2.5, -0.75, 0, math.inf, math.nan])
    a, b = (axis.ravel().astype(NUMPY[dtype]) for axis in grid)
    for (name, count, _, meaning), found in zip(FLOAT_OPS, run(function_of(FLOAT_OPS, dtype), a, b, b), strict=True):
        with np.errstate(all="ignore"):
            expected = meaning(*operands_of(count, a.astype(float), b.astype(float), None))
        tolerance = 8 * np.finfo(a.dtype).eps
        np.testing.assert_allclose(found.astype(float), expected.astype(float), rtol=tolerance, err_msg=name)


def test_one_bit_integers_are_signed_and_wrap():
    ops = [
        ("arith.addi", 2, None, np.logical_xor),
        ("arith.extsi", 1, "i32", lambda a: -a.astype(int)),
        ("arith.extui", 1, "i32", lambda a: a),
        ("arith.cmpi slt,", 2, "i1", np.greater),
        ("arith.maxui", 2, None, np.logical_or),
    ]
    a, b = np.array([0, 0, 1, 1], bool), np.array([0, 1, 0, 1], bool)
    for (name, count, _, meaning), found in zip(ops, outputs(function_of(ops, "i1"), a, b, b), strict=True):
        np.testing.assert_array_equal(found, meaning(*operands_of(count, a, b, b)), err_msg=name)
