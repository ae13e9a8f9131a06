"""Each misuse of a script or of the builder is an error at its line. In a case, `$` marks where the caret goes."""

import runpy
import textwrap

import pytest

import texpr_mlir as t
from texpr_mlir.bundle.compilation import Compilation

PRELUDE = """\
import math, numpy as np, texpr_mlir as t
M, N = t.sizes("M N")
TABLE, SEEN = np.arange(4), []
def plain(v): return v
@t.script
def forever(v): return $forever(v)
@t.script
def search(x):
    for i in range(len(x)):
        if x[i] > 0: $return i
@t.script
def either(x):
    if x[0] > 0: $return x
@t.script
def uneven(v):
    if v > 0: return 1, 2
    $return 1
@t.script
def packed(v):
    if v > 0: $return v.shape + TRIPLE
TRIPLE = (1, 2, 3)
@t.script
def vector(v: t.f32[N]): return v.copy()
"""
SCRIPT = "@t.script\ndef f(x: t.f32[N], a: t.f32[M, N]):\n"
BUILDER = "b = t.Builder()\nwith b.function('f', x=t.f32[N], a=t.f32[M, N]) as (x, a):\n"

IN_SCRIPTS = {
    "y = $[x[i] for i in range(3)]": "a Python comprehension is not supported in a script",
    "$def g(): pass": "a nested function is not supported in a script",
    "$try: pass\nfinally: pass": "`try` is not supported in a script",
    "$with x: pass": "in a script, `with` takes",
    "$raise ValueError": "`raise` is not supported in a script",
    "$global M": "`global` is not supported in a script",
    "$print(x[0])": "`print` is not supported in a script",
    "$x.sum()": "`.sum` is not supported in a script",
    "$for i in range(N): pass\nelse: pass": "`else` after a loop is not supported in a script",
    "$for v in x: pass": "a script cannot loop over an array",
    "x[0] = $plain(x[1])": "a script cannot call `plain` on values that are known only at run time",
    "x[0] = $TABLE[int(x[0])]": "a Python `ndarray` needs an index that is known at build",
    "$x[:] = TABLE": "expected a number or a value of the function, not `ndarray`",
    "$TABLE[0] = 1": "a script cannot change a Python `ndarray`",
    "$SEEN.append(1)": "a script cannot change a Python `list`",
    "y = []\n$y += [1]": "a script cannot change a Python `list`",
    "$x.shape = 1": "a script can assign only to names, elements and slices",
    "$p, q = x.shape": "this has 2 names for 1 value",
    "é = 1; x[0] = $missing": "unknown name `missing`",
    "x[0] = $later\nlater = 1": "`later` is read before it has a value",
    "x[0] = $1 / 0": "ZeroDivisionError: division by zero",
    "x[0] = $x[0] + 2**70": "this integer is too large for any type",
    "x[0] = $x[0, 1]": "`x` has 1 dimension, but is given 2 indices",
    "x[0] = $x[0][0]": "a scalar takes no indices",
    "x[0] = $a[..., ...]": "an index can have only one `...`",
    "x[0] = $x[0.5]": "an index must be an integer, not `float`",
    "x[0] = $x[x]": "an index must be a scalar",
    "x[0] = x[$N / 2]": "an index must be an integer, but this is `f64`",
    "y = $x[::2]": "a slice cannot have a step",
    "y = $a + x": "the operands have 2 and 1 dimensions",
    "y = $x @ 2": "`@` takes arrays, not scalars",
    "y = $math.floor(x)": "this function takes a scalar, not an array",
    "y = $len(x[0])": "a scalar has no length",
    "y = $1 in x": "`in` needs a tuple or a list in a script",
    "y = $vector(x) if x[0] else x": "this choice between arrays needs an `if` statement",
    "y = $vector(a)": "`v` must have rank 1, but has rank 2",
    "if $x > 0: pass": "a condition must be a scalar",
    "$assert x.ndim == 2": "the condition `x.ndim == 2` is false",
    "assert $x[0] > 0": "`require` takes a condition on sizes",
    "for i in $t.unroll_range(N): pass": "the bounds of `unroll_range` must be known when the program is built",
    "for i in $range(): pass": "a range takes `stop`, or `start, stop` and perhaps `step`, but is given 0 values",
    "for i in $reversed(t.par(M, N)): pass": "only a loop with one index can be reversed",
    "for i in t.unroll_range(2):\n    if x[i]: $break": "`break` cannot leave an unrolled loop on a condition known",
    "for i in t.par(N): $break": "`break` cannot leave a `par`, whose iterations have no order",
    "for i in range(N): x[i] = $x[i + 1]": "out of bounds",
    "for i in t.par(N): $x[0] = i": "race",
    "if x[0]: $s = 'one'\nx[0] = len(s)": "`s` cannot hold a `str` here",
    "if x[0]: $y = x + 1\nreturn y": "`y` cannot change to rank 1 in a loop or a branch",
    "y = x\nfor i in range(N): y = y * 2\n$y[0] = 1": "`y` cannot be written in place",
    "y = x\nfor i in range(N): y = y * 2\n$x[0] = 1\nreturn y": "`x` cannot be written in place",
    "y = x + 0\nfor i in range(N):\n    x[0] = y[0]\n    $y = x": "`x` cannot be written in place",
    "y = x if x[0] else a[0]\n$y[0] = 1": "`y` cannot be written in place",
    "y = x if x[0] else a[0]\nx[0] = 1\n$return y": "`x` is written in place before this use",
    "y = x if x[0] else a[0]\nfor i in range(N): $x[0] = y[i]": "`x` cannot be written in place",
    "y = x[0, ...] if x[0] else x[1, ...]\n$y += 1": "`y` cannot be written in place",
    "y = x[0, ...] if x[0] else 0\nx[0] = 1\n$return y": "`x` is written in place before this use",
    "y = 0\nif x[0]: y = x[1, ...]\n$y += 1": "`y` cannot be written in place",
    "y = 0\nfor i in range(N):\n    y += 1\n    $y = x[i, ...]": "`y` cannot be written in place",
    "y = np.array(1.0)\nfor i in range(N): $y += x[i]": "`y` cannot be written in place",
    "y = z = np.where(x[0], 1, 2)\ny += 1\n$return z": "this value is written in place under another name",
    "y = z = x[0, ...].astype(int)\ny += 1\n$return z": "this value is written in place under another name",
    "y = iter((1, 2))\nfor i in range(N): x[i] = $next(y)": "the position of this iterator would depend",
    "y = iter((1, 2))\nwhile x[0]:\n    $for v in y: x[0] -= v": "the position of this iterator would depend",
    "y = iter((1, 2))\nif x[0]: next(y)\nreturn $next(y)": "the position of this iterator would depend",
    "y = $isinstance(x[0], float)": "`isinstance` cannot tell which kind of number this is",
    "y = $x.astype('i8')": "to NumPy, `i8` and `u8` have 8 bytes, not 8 bits",
    "y = np.array(1)\n$y += 1": "a script cannot change a Python `ndarray`",
    "if x[0]: return 1\n$return 1, 2": "this returns 2 values, but an earlier one returns 1",
    "forever(x[0])": "calls of scripts are nested more than 32 deep",
    "search(x)": "only an entry point can `return` from a loop at run time",
    "either(x)": "only an entry point can `return` an array from a branch at run time",
    "uneven(x[0])": "the branches of `uneven` return different numbers of values",
    "packed(x[0])": "a branch can `return` several values only if they are written out",
    "for i in t.unroll_range(10**9): $pass": "unrolled and inlined, this has more than 25000 statements",
}

IN_THE_BUILDER = {
    "$bool(x[0] > 0)": "Python cannot branch on a value that is known only when the program runs",
    "$range(N)": "Python needs a number here, but this is known only when the program runs",
    "$iter(x)": "Python cannot iterate over or unpack this value",
    "$iter(t.seq(N))": "outside a script, a loop is entered with `with`",
    "with t.seq(N) as i: s = x[i]\n$x[0] = s": "this value is used outside the block that made it",
    "$x[0] = t.size('Q')": "the size `Q` is not in the shape of any parameter",
    "$t.size('a b')": "the name of a size must be an ASCII identifier, not 'a b'",
    "$t.par()": "`par` needs at least one extent",
    "$with t.otherwise(): pass": "`otherwise` must come straight after a `when` block",
    "$t.array(-1)": "an extent cannot be negative",
    "$t.array(1, 'real')": "`'real'` is not an element type",
    "$t.f32[x[1:].shape]": "the shape in a type can use only integers and `texpr.size`s",
    "$(x + 1).dtype == t.f32": "the type of this value is not known until the whole function has been read",
    "x[0] = $x[0] << 1": "`<<` takes integers, not `f32`",
    "$x[:2] = t.array(3)": "the slice of `x` has shape [2], but `array` has shape [3]",
    "t.comprehension('y(i) = x(i) + $z(i)', x=x)": "unknown name `z`",
    "t.comprehension('''\n    y(i) = x(i) + $)\n''', x=x)": "`)`",
    "$t.comprehension(1)": "a comprehension is a string, not `int`",
    "$t.comprehension('} fn g() {')": "a comprehension holds statements, not functions",
    "$t.comprehension('x(0)', x=x)": "a comprehension must end in an assignment",
    "$t.comprehension('y = x', x=x)": "the comprehension must name each index of `y`",
    "$t.comprehension('y() = 1', y=x[0])": "the comprehension writes `y`, which is not an array",
    "$t.einsum('i=>i', x)": "'i=>i' is not of the form `ik,kj->ij`",
    "$t.einsum('i,i', x)": "`i,i` names 2 operands, but is given 1",
    "$t.einsum('ij', x)": "operand 0 has 1 dimension, but its subscripts are `ij`",
    "$t.einsum('i->j', x)": "the output's subscript `j` must be in an operand, and in the output only once",
    "$t.matmul(a)": "`matmul` takes 2 inputs, but is given 1",
    "$t.matmul(a, x)": "`B` of `matmul` must have rank 2, but has rank 1",
    "$t.fill(1)": "the inputs of `fill` do not give its output",
    "$t.copy(x, out=TABLE)": "`out` must be an array of the function, not `ndarray`",
    "with t.seq(N): $b.returns(x)": "`returns` must stand in a function's own block",
    "b.returns(x)\n$x[0] = 1": "nothing can follow `returns`",
    "$b.returns(x, types=t.f32[N])": "`types` must be a list, with a type for each result",
    "$b.returns(x, types=[t.f32, t.f32])": "`f` has 2 results, but this returns 1",
    "$b.module()": "the module is not complete until the function's `with` block ends",
    "$with b.function('g'): pass": "one function cannot be built inside another",
}

ELSEWHERE = {
    "$t.Builder().module()": "the builder has no function",
    "$with t.par(4): pass": "a loop needs a function that is being built",
    "$with t.Builder().function('f', x=3): pass": "the parameter `x` needs a type, but has `3`",
    "$with t.Builder().function('a.b'): pass": "the name of a function must be an ASCII identifier, not 'a.b'",
    BUILDER + "    pass\n$with b.function('f'): pass": "there is already a function called `f`",
    BUILDER + "    pass\n$x + 1": "this value is used outside the block that made it",
    "$t.dot(TABLE, TABLE[1:])": "index `k` of `dot` has extent 3 in `B` but 4 in `A`",
    "@t.script\ndef f($x): pass": "the parameter `x` has no type",
    "@t.script\n$def f(x: int):\n    if x: return 1": "`f` returns a value, but can also reach its end without one",
    "@t.script\ndef f(*$x): pass": "an entry point cannot take any number of arguments, as `x` does",
    "@t.script\n$def f(x: 't.f32[Q]'): pass": "the annotation of `x` cannot be evaluated: name 'Q' is not defined",
    "$f = t.script(lambda: 1)": "the source of `<lambda>` cannot be found",
}

CASES = {
    **{SCRIPT + textwrap.indent(body, "    "): message for body, message in IN_SCRIPTS.items()},
    **{BUILDER + textwrap.indent(body, "    "): message for body, message in IN_THE_BUILDER.items()},
    **ELSEWHERE,
}


def marks(text):
    lines = text.split("\n")
    return [(number, line.index("$") + 1) for number, line in enumerate(lines, 1) if "$" in line]


@pytest.mark.parametrize("text", CASES, ids=[message[:60] for message in CASES.values()])
def test_a_misuse_is_an_error_at_its_place(text, tmp_path):
    path, whole = tmp_path / "case.py", PRELUDE + text + "\n"
    path.write_text(whole.replace("$", ""))
    with pytest.raises(t.CompileError) as caught:
        Compilation(t.parse(runpy.run_path(str(path))["f"]), None, None)
    diagnostic = caught.value.diagnostics[0]
    assert CASES[text] in diagnostic.message
    assert diagnostic.place.file == str(path)
    expected = marks(whole)[-1:] if "$" in text else marks(PRELUDE)
    if "$with" in text:  # Versions of Python differ on where entering a `with` stands.
        expected += marks(whole.replace("$with ", "with $"))[-1:]
    assert (diagnostic.place.line, diagnostic.place.column) in expected
    assert whole.replace("$", "").split("\n")[diagnostic.place.line - 1] + "\n" in str(caught.value)


def test_only_a_function_can_be_a_script():
    with pytest.raises(TypeError, match="`script` takes a function defined with `def`, not builtin_function_or_method"):
        t.script(len)
    with pytest.raises(TypeError, match="expected a program's text, a path, a script or an MLIR module, not function"):
        t.compile(marks)


def test_a_broken_requirement_stops_plain_python_too():
    with pytest.raises(t.LaunchError, match=r"diagnostics.py:\d+:9: error: this `require` does not hold"):
        t.require(1 > 2)
