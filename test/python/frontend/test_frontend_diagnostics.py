"""The text and the place of each diagnostic. In a source here, `$` stands just before where the caret must point."""

import pytest

from texpr_mlir.base.errors import CompileError
from texpr_mlir.frontend import parse_source

HELPERS = """fn dot(p: [K], q: [K]): [] { s() +=! p(k) * q(k) }
fn both(p: [K]): (u: [K], v: [K]) { u = p; v = p }
fn clear(mut p: f32[K]) { p = 0 }
fn inner(p: [K + 5]): [] { s() +=! p(k) }
fn add(p: [...], q: [...]): [...] { return p + q }
fn scale(s: f32): [2] { return s }
"""


def failure(source, **options):
    with pytest.raises(CompileError) as raised:
        parse_source(source, "f.texpr", **options)
    return raised.value


def check(marked, expected, **options):
    """`expected` is the message, and then any of its notes and its help, joined by ` // `."""
    error = failure(marked.replace("$", "", 1), **options)
    [diagnostic] = error.diagnostics
    message, *extras = expected.split(" // ")
    assert diagnostic.message == message
    assert set(extras) <= {*diagnostic.notes, diagnostic.help}
    if "$" in marked:
        lines = marked.partition("$")[0].split("\n")
        assert (diagnostic.place.line, diagnostic.place.column) == (len(lines), len(lines[-1]) + 1)


def in_function(body):
    header = "pub fn f(a: [N], m: [N, M], c: [3], d: [4], ids: i32[N], n: i32, h: u32): (y: [N])"
    return f"{HELPERS}{header} {{\n{body}\n}}"


SYNTAX = {
    "y(i) = a(i) * $)": "this `)` closes nothing",
    "y(i) = $(a(i) + 1": "this `(` is never closed",
    "y(i) = a(i$]": "expected `)`, found `]`",
    "y(i) = a(i) * $;": "expected an expression, found `;`",
    "y(i) = a(i) $a(i)": "expected the end of the statement, found `a`",
    "par N |i $j| { }": "expected `,` or `|`, found `j`",
    "let $seq = 1": "expected a name or `(`, found `seq` // `seq` is a keyword, so it cannot be a name",
    "let t: $3": "expected a type, such as `f32` or `[N]`, found `3`",
    "if n $= 1 { }": "expected `{`, found `=` // to compare, write `==`",
    "y = a *$* 2": "expected an expression, found `*` // write `pow(x, y)`",
    "for $i { }": "expected `=` or the end of the statement, found `i`",
    "$else { }": "expected a statement, found `else`",
    "y = $é": "unexpected character `é` // names are made of ASCII letters, digits and `_`",
    "y = $\x00": "unexpected character U+0000",
    "y = $12ab": "`12ab` is not a number",
    "y = $1e999": "`1e999` is too large for any type",
    "$a + 1 = 2": "only a variable, a tensor, an element or a slice can be assigned to",
    "$@fast par N |i| { }": "unknown attribute `@fast`",
}

NAMES = {
    "y(i) = $A(i)": "unknown name `A` // did you mean `a`?",
    "y = $sigmod(a)": "unknown name `sigmod` // did you mean `sigmoid`?",
    "y[$k] = 1": "unknown name `k`",
    "$total += 1": "unknown name `total` // declare it first: `let total = 0`",
    "par N |i| { $tmp[i] = 1 }": "unknown name `tmp` // declare it first: `let tmp [...]`",
    "if n { let t = 1 }; y = $t": "unknown name `t` // a name lasts from its declaration to the end of that block",
    "y = $f32": "`f32` is a type, not a value",
    "y = $dot": "`dot` is a function, not a value",
    "let t: $flot32": "`flot32` is not a type // did you mean `float32`?",
    "let t [4] {$shard}": "`shard` is not a level of memory // did you mean `shared`?",
    "$a[0] = 1": "cannot assign to `a`, which is a read-only parameter // to update it in place, declare it `mut a`",
    "$n = 1": "cannot assign to `n`, which is a read-only parameter // make a variable of it: `let n = n`",
    "$N = 1": "cannot assign to `N`, which is a size",
    "seq N |i| { $i += 1 }": "cannot assign to `i`, which is a loop's index",
}

TYPES = {
    "y = a $<< 1": "`<<` takes integers, not `f32`",
    "$y ^= 1": "`^` takes integers, not `f32`",
    "y[0] = a[$a[0]]": "an index must be an integer, but this is `f32`",
    "y = h + $-1": "the literal -1 does not fit `u32` // give it a type that holds it: `i64(-1)`",
    "y = n * $3000000000": "the literal 3000000000 does not fit `i32`",
    "y = a * $1e40": "the literal 1e+40 does not fit `f32`",
    "y = $bitcast(a, i64)": "`bitcast` needs types of one width, but `f32` and `i64` differ",
    "y = ($1, 2)": "expected one value, but these brackets hold several",
    "y = $...": "`...` can stand only among dimensions or indices",
    "y = $n(2)": "`n` is a scalar, so it takes no indices",
    "y = $n[2]": "this is a scalar, but is given 1 index",
    "y[0] = $m[0]": "`m` has 2 dimensions, but is given 1 index // its shape is [N, M]",
    "$y = m": "`y` has shape [N], but `m` has shape [N, M]",
    "$y = a[1:]": "`y` has shape [N], but the slice of `a` has shape [N - 1]",
    "let t = c $+ d": "`c` has shape [3], but `d` has shape [4]",
    "par N |i| { $y[:i] = a[i:] }": "the slice of `y` has shape [i], but the slice of `a` has shape [N - i]",
    "y = a[:$-1]": "a slice cannot end below 0",
    "if $a { }": "a condition must be a scalar, but `a` has shape [N]",
    "let $t [n]": "the shape of `t` depends on a scalar parameter",
    "if n > 0 { let $t [ids[0]] }": "the shape of `t` depends on data, so it cannot be in a loop or a branch",
    "let t [$?]": "only a result can have the dimension `?`",
    "y = $max(a)": "`max` takes at least 2 arguments, but is given 1 // to reduce over an index, write `max=!`",
    "y = pad($a + 1, 0)": "`pad` takes a read of a tensor first, as in `pad(x(i - 1), 0)`",
    "y = $cumsum(n)": "`cumsum` takes a tensor of rank 1 or more, but this is a scalar",
}

COMPREHENSIONS = {
    "y(i) = m(i, $k)": "index `k` is only on the right of `=` // to sum over it, write `+=!`",
    "t($i) = a(i / 2)": "cannot infer the range of index `i` // add `where i in 0:...`",
    "t(i) = c(i) * $d(i)": "index `i` has extent 4 in `d` but 3 in `c` // `c` has shape [3] and `d` has shape [4]",
    "$t(ids(i)) +=! 1": "cannot infer the shape of `t`, as not all of its subscripts are plain indices",
    "$t(i) = 1 where i in 0:n": "the shape of `t` depends on a scalar parameter",
    "$t(i, j) = 1 where i in 0:2, j in 0:ids(i)": (
        "cannot infer the shape of `t`, as it depends on data or on its own indices"
    ),
    "y(i) = 1 where i in 0:2, $i in 0:3": "index `i` already has a range",
    "$y(i) +=! 1 where j in 0:k, k in 0:j": "the ranges of `j`, `k` depend on themselves",
    "$y(i) argmax=! a(i)": "`argmax=!` needs exactly one index that is only on the right, but this has 0",
    "$y(ids(i)) argmax=! m(i, k)": "`argmax=!` needs a left side that names each element once",
    "y(i) $argmax= m(i, k)": "there is no operator `argmax=` // write `argmax=!`",
    "y(i) $-=! m(i, k)": "there is no operator `-=!`",
    "n $%= 2": "there is no operator `%=` // write `x = x % y`",
    "y(i) = $a": "the right side of a comprehension must be a scalar, but `a` has shape [N]",
    "$y[:] +=! a(i)": "the left side of a comprehension cannot be a slice",
    "$y(i, j) = m(i, j)": "`y` has 1 dimension, but is given 2 indices",
    "y($...) = a(...)": "`...` has no meaning here",
}

CONTROL = {
    "par (N, M) |$i| { }": "this loop has 2 extents but 1 index",
    "par (N, M) |i, $i| { }": "this loop already has an index called `i`",
    "seq 0:N:$0 |i| { }": "the step of a loop cannot be 0",
    "seq 0:N:1:$1 |i| { }": "a loop takes at most `lo:hi:step`",
    "$break": "`break` is outside any loop",
    "seq N |i| { par N |j| { $break } }": "`break` cannot leave a `par`, whose iterations have no order",
    "par N |i| { $return }": "`return` cannot leave a `par`, whose iterations have no order",
    "$return a, a": "`f` has 1 result, but this returns 2",
    "$return m": "`m` has shape [N, M], but the result `y` has shape [N]",
    "let $y [N + 1]": "`y` has shape [N + 1], but the result has shape [N]",
    "require $n > 0": "`require` takes a condition on sizes",
    "const K = 3; $require K % 2 == 0": "the condition `K % 2 == 0` is false // `K` is 3",
    "const K = $n": "the value of `K` is not known at build",
    "tile $T = 0": "the tile parameter `T` must be an integer from 1 to 1048576",
    "$a + 1": "this value is not used",
}

CALLS = {
    "y = $dot(a)": "`dot` takes 2 arguments, but is given 1",
    "y = dot(c, $d)": "`dot` takes `q: [K]`, but this argument has shape [4] // with the other arguments, that is [3]",
    "y = dot($m, a)": "`dot` takes `p: [K]`, but this argument has shape [N, M]",
    "y = dot($n, a)": "`dot` takes `p: [K]`, but this argument is a scalar",
    "y = add(a, $m)": "`add` takes `q: [...]`, but this argument has shape [N, M]",
    "y = inner($c)": "`inner` takes `p: [K + 5]`, but this argument has shape [3], which would make `K` negative",
    "y = scale($a)": "the argument for `s` must be a scalar, but `a` has shape [N]",
    "y = $both(a)": "expected one value, but `both` has 2 results // take them with `let (a, b) = both(...)`",
    "$let (p, q, r) = both(a)": "this `let` has 3 names for 2 values",
    "clear($a)": "the parameter `p` is `mut`, but `a` is read-only",
    "let t: i32[2]; clear($t)": "the `mut` parameter `p` holds `f32`, but `t` holds `i32`",
}


@pytest.mark.parametrize(("body", "expected"), (SYNTAX | NAMES | TYPES | COMPREHENSIONS | CONTROL | CALLS).items())
def test_fault_in_a_statement(body, expected):
    check(in_function(body), expected)


ITEMS = {
    "$": "the file has no entry point",
    "fn $f() { }": "the file has no entry point // declare a `pub fn`",
    "$let x = 1": "expected `fn`, `pub fn`, `def`, `const` or `tile`, found `let`",
    "pub fn f() $-> [1] { }": "expected `:` or `{`, found `->` // the results of a `fn` follow a `:`",
    "pub fn f() ${": "this `{` is never closed",
    "const A = 1\npub$": "expected `fn`, found the end of the line",
    "pub fn f(x: [$?]) { }": "only a result can have the dimension `?`",
    "pub fn f(n: i32[]): (y: [?, 2]) { let $y [n] }": "the result `y` has 2 dimensions, but is given 1",
    "pub fn f(): (y: [?, 2]) { let $y [1, 3] }": "the value has shape [1, 3], but the result `y` has shape [1, 2]",
    "const f = 1; pub fn $f() { }": "`f` is defined twice // the first is at f.texpr:1:7",
    "const $A = B; const B = A; pub fn f() { }": "`A` is defined in terms of itself",
    "const A = $g(); fn g(): i32 { return 1 }; pub fn f() { }": "a const cannot call `g`",
    "fn g() { f() }; pub fn f() { $g() }": "`g` is recursive // `g` calls `f` calls `g`",
    "pub fn f(x: [N], $x: f32) { }": "`f` already has something called `x`",
    "pub fn f(x: [2 * $N]) { }": "the size `N` cannot be read from the shapes of the parameters",
    "pub fn f(x: [N]): [$M] { y = 1 }": "unknown name `M`",
    "pub fn f(n: i32, $x: [n]) { }": "the shape of `x` depends on something other than sizes",
    "tile T = 4; pub fn f($x: [T]) { }": "the shape of `x` cannot depend on a tile parameter",
    "pub fn f(mut $s: f32) { }": "the scalar `s` is passed by value, so it cannot be `mut`",
    "pub fn f(x: [$...]) { }": "`...` has no meaning here",
    "pub fn f(): ($[1], [1]) { return 1, 1 }": "the results of an entry point need names",
    "pub fn f(out: [1]): $[1] { y = 1 }": "a result with no name is called `out`, and so is a parameter",
    "pub fn f(x: [N]): ($N: [1]) { }": "`N` is already the name of a size",
    "pub fn $f(): [1] { }": "`f` never gives its result",
    "pub fn f(): [1] { if true { let t = 0; $t = 1 } }": "`t` would be the result, but is local to its block",
    "pub fn f(x: [N]): [N] { $s() +=! x(i) }": "`s` is the result, of shape [N], but is written with rank 0",
    "pub fn f(n: i32): [1] { if n { $return }; return 1 }": "this `return` needs a value",
    "fn g(): ($[1], [1]) { t = 1 }; pub fn f() { let (a, b) = g() }": (
        "several results need names, or a `return` that gives them"
    ),
    "fn g(x: [..., ...]) { }; pub fn f(x: [N]) { g($x) }": "the shape of `x` has more than one `...`",
    "def f(float(N) x) -> (y, $z) { y(i) = x(i) }": "nothing is assigned to the result `z`",
    "def f(float(N) x) -> (y) { y(i) = $y(i) + x(i) }": "the result `y` is read before anything is assigned to it",
    "def g(float(N) x) -> (y) { seq 2 |k| { $y(i) = x(i) } }; pub fn f(x: [N]): [N] { return g(x) }": (
        "the result `y` must first be assigned in the function's own block"
    ),
}


@pytest.mark.parametrize(("source", "expected"), ITEMS.items())
def test_fault_in_an_item(source, expected):
    check(source, expected)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"fn": "scal"}, "there is no entry point `scal` // did you mean `scale`? // the entry points are `scale`"),
        ({"fn": "helper"}, "`helper` is not an entry point"),
        ({"defines": {"n": 1}}, "`-D n` names no const, size, scalar parameter or tile parameter // did you mean `N`?"),
        ({"defines": {"N": "many"}}, "`-D N=many` needs a number, `true`, `false` or a type"),
        ({"defines": {"N": -1}}, "`-D` must give the size `N` an integer from 0 to 2^48"),
        ({"defines": {"k": "0.5"}}, "`-D` must give the parameter `k` a value that fits `i8`"),
        ({"defines": {"T": 0}}, "the tile parameter `T` must be an integer from 1 to 1048576"),
    ],
)
def test_fault_in_the_options(options, expected):
    check("fn helper() { }\npub fn scale(mut x: [N], k: i8) { par N / T |i| { x[i * T] *= k } }", expected, **options)


def test_message_quotes_the_line():
    source = "pub fn f(a: [128, 64], b: [32, 64]): [128, 64] {\r\n  c(i, j) +=! a(i, k) * b(k, j)\r\n}"
    assert str(failure(source)).split("\n") == [
        "f.texpr:2:25: error: index `k` has extent 32 in `b` but 64 in `a`",
        "  c(i, j) +=! a(i, k) * b(k, j)",
        "                        ^",
        "note: `a` has shape [128, 64] and `b` has shape [32, 64]",
        "help: to use only part of a dimension, add `where k in 0:...`",
    ]


def faulty_lines(source):
    return [diagnostic.place.line for diagnostic in failure(source).diagnostics]


def test_separate_faults_are_all_reported_and_their_consequences_are_not():
    source = """const BAD = missing
        pub fn f(x: [N]): [N] {
            t(i) = X(i)
            u(i) = t(i) + X(i)
            let v = u * BAD
            y(i) = x(i, i)
            y = v
        }
        pub fn g(x: [N]): [N] { return x << 1 }"""
    assert faulty_lines(source) == [1, 3, 6, 9]


def test_syntax_errors_are_reported_one_to_a_statement():
    source = """pub fn f(x: [N]) -> [N] { let let }
        pub fn g(x: [N]): [N] {
            if x = 1 { let = }
            par N |i| { y[i] = * * 2 }
            y(i) = x(i) x(i)
        }"""
    assert faulty_lines(source) == [1, 3, 4, 5]


def test_fault_in_a_callee_is_reported_once_with_its_call():
    source = "fn g(x: [N]): [N] { return ~x }\npub fn f(x: [N]): [N] { t = g(x); return g(t) + g(x) }"
    [diagnostic] = failure(source).diagnostics
    assert (diagnostic.place.line, diagnostic.notes) == (1, ("in the call to `g` at f.texpr:2:29",))
