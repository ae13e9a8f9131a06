"""The forms of IR that the passes rely on."""

import numpy as np
import pytest
from mlir import ir
from mlir.dialects import scf

from texpr_mlir.base.dtypes import DType
from texpr_mlir.base.errors import Place
from texpr_mlir.dialect import ops
from texpr_mlir.dialect.describe import describe, name_of
from texpr_mlir.dialect.ops import Edge, Kind
from texpr_mlir.dialect.places import place_of
from texpr_mlir.dialect.signature import Argument, Role, SizeAxis, arguments_of, entry_points
from texpr_mlir.dialect.traverse import nested, parent_of
from texpr_mlir.frontend import parse_source


@pytest.fixture
def built():
    """Gives the only function of a source, and keeps its module alive."""
    modules = []

    def build(source, **options):
        modules.append(parse_source(source, "f.texpr", **options))
        assert modules[-1].operation.verify()
        [function] = entry_points(modules[-1])
        return function

    return build


def lets_of(function):
    return {name_of(op.result): str(op.result.type) for op in nested(function, ops.LetOp)}


def test_order_and_roles_of_arguments(built):
    function = built("pub fn f(s: i32[R + 1], k: f32, mut x: [N - 1, 4], n: size, z: [N]): [n] { y = 0 }")
    assert [argument for argument, _ in arguments_of(function)] == [
        Argument("R", Role.EXTENT, SizeAxis(2, 0, 1)),
        Argument("N", Role.EXTENT, SizeAxis(6, 0, 0)),
        *[Argument("s", Role.IN), Argument("k", Role.IN), Argument("x", Role.MUT)],
        *[Argument("n", Role.SIZE), Argument("z", Role.IN), Argument("out", Role.OUT, label="y")],
    ]
    extents = [describe(op.dynamic_extents[0]) for op in nested(function, ops.ShapeOp)]
    assert extents == ["R + 1", "max(N - 1, 0)", "N", "n"]


def test_defines_make_sizes_static_and_remove_scalars(built):
    function = built("pub fn f(x: [N, M], k: f32): [N * 2] { y(i) = k }", defines={"N": "3", "k": 2})
    signature = {argument.name: str(value.type) for argument, value in arguments_of(function)}
    assert signature == {"M": "index", "x": "memref<3x?xf32>", "out": "memref<6xf32>"}
    assert nested(function, ops.ParOp)[0].extents == [6]


def test_module_holds_every_entry_point_and_prints_the_same_each_time():
    source = "pub fn f(x: [N, M]): [N * M + M * N] { y(i) = i * N * M }\nfn h() { }\ndef g(float k) -> (y) { y = k }"
    first, second = parse_source(source, "f.texpr"), parse_source(source, "f.texpr")
    assert [function.name.value for function in entry_points(first)] == ["f", "g"]
    assert first.operation.attributes["texpr.version"].value == 1
    assert str(first) == str(second) == str(ir.Module.parse(str(first), first.context))


def test_comprehension_is_one_par_with_an_accumulator(built):
    function = built("pub fn f(a: [N, K], b: [K, M]): [N, M] {\n c(i, j) +=! a(i, k) * b(k, j) }", dtype=DType.BF16)
    [par], [seq] = nested(function, ops.ParOp), nested(function, ops.SeqOp)
    assert (ops.labels_of(par), ops.labels_of(seq), parent_of(seq)) == (["i", "j"], ["k"], par)
    assert lets_of(function) == {"c": "memref<f32>"}
    assert [op.combiner for op in nested(par, ops.BindOp)] == [None, Kind.ADD, None]
    assert [place_of(op) for op in nested(seq, ops.ViewOp)] == [Place("f.texpr", 2, 14), Place("f.texpr", 2, 24)]


def test_types_of_untyped_tensors_in_tiled_code(built):
    source = """fn product(a: [N, K], b: [K, M]): [N, M] { c(i, j) +=! a(i, k) * b(k, j) }
        pub fn f(a: [4, 4]): [4, 4] { let at [4, 4]; let ct [4, 4] = 0; at = a; ct += product(at, a); out = ct }"""
    lets = {(name_of(op.result), str(op.result.type)) for op in nested(built(source, dtype=DType.BF16), ops.LetOp)}
    tile = "memref<4x4xf32>"
    assert lets == {("at", "memref<4x4xbf16>"), ("ct", tile), ("c", tile), ("c", "memref<f32>")}


@pytest.mark.parametrize(
    "body", ["let y [N]; y(i) = x(i)", "y(i) = x(i) * y(i); return y", "let k = 2; let j = N - k; y(i) = x(j)"]
)
def test_results_and_fixed_variables_need_no_buffer(built, body):
    assert lets_of(built(f"pub fn f(x: [N]): [N] {{ {body} }}")) == {}


def test_tile_parameters(built):
    source = """tile A in (8, 16)
        tile B = 32
        fn g(x: [N]) { par N / T |i| { let first = i * T } }
        pub fn f(x: [N]): [N] { par (N / A, N / B, N / T) |i, j, k| { y[N / A] = T }; g(x); g(x) }"""
    function = built(source, defines={"B": 4})
    tiles = {op.parameter.value: op.choices and list(op.choices) for op in nested(function, ops.TileOp)}
    assert tiles == {"A": [8, 16], "B": [4], "T": None, "T_2": None}
    kinds = [op.kind for op in nested(function, ops.ElemwiseOp)]
    assert (kinds.count(Kind.TILES), kinds.count(Kind.DIV)) == (4, 1)


def test_slice_is_passed_as_a_window_of_its_simplified_length(built):
    source = """fn g(mut t: [K], u: [K]) { t = u }
        pub fn f(mut x: [N], z: [N]) { par N / T |i| { g(x[i * T : (i + 1) * T], z[T * i : T + T * i]) } }"""
    function = built(source)
    windows = [op for op in nested(function, ops.ViewOp) if op.is_window]
    assert [describe(op.subscripts[0].extent) for op in windows] == ["T", "T"]
    assert not nested(function, ops.RequireOp)


def test_equalities_become_conditions_at_the_top(built):
    source = """fn g(t: [K], u: [K]): [] { s() +=! t(k) * u(k) }
        pub fn f(x: [N], z: [M]): [] { seq 2 |k| { s += g(x, z) + g(x, z); require N > 2 * (M - 1) } }"""
    assert [op.message.value for op in nested(built(source), ops.RequireOp)] == ["N == M", "N > 2 * (M - 1)"]


def test_only_pad_marks_subscripts_and_only_reads_make_branches(built):
    function = built("pub fn f(x: [N]): [N] { y(i) = (i > 0 ? x(i - 1) : 0) + (i > 1 ? 1 : 2) + pad(x(i + 1), 0) }")
    assert [op.subscripts[0].edge for op in nested(function, ops.ViewOp)] == [Edge.INSIDE, Edge.PAD]
    assert len(nested(function, scf.IfOp)) == 1


def test_scatter_under_assignment_is_atomic(built):
    function = built("pub fn f(at: i32[N]): (y: [4], z: [4]) { y(at(i)) = 1; z(at(i)) += 1 }")
    writes = [op for op in nested(function, ops.BindOp) if not op.is_fill]
    assert [(op.combiner, "atomic" in op.attributes) for op in writes] == [(None, True), (Kind.ADD, False)]


def test_extreme_constants_make_valid_ir(built):
    least = np.iinfo(np.int64).min
    function = built(f"pub fn f(x: [N]): [N] {{ seq {least}:0 |k| {{ y[k * {least}] = x[{least}] }} }}")
    assert describe(nested(function, ops.SeqOp)[0].bounds[0]) == str(least)
