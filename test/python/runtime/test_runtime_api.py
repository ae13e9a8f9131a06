import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest

import texpr_mlir as texpr

STEP = """pub fn step(mut x: [N], on: i32[N], T: size, flip: bool): (twice: bf16[N], ramp: i64[T]) {
    x(i) += flip ? -on(i) : on(i)
    twice(i) = 2 * x(i)
    ramp(t) = t
}"""
COPY = "pub fn copy(x: [N]): [N] { y(i) = x(i) }"


@pytest.fixture(scope="module")
def step():
    return texpr.compile(STEP, arch="sm_90a")


def test_importing_loads_neither_mlir_nor_numpy():
    code = "import sys, texpr_mlir; print([name for name in ('mlir', 'numpy') if name in sys.modules])"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[]\n"


@pytest.mark.parametrize("on", ["sim", "ref"])
def test_a_call_updates_in_place_and_gives_results(step, on):
    x = np.arange(6.0)
    twice, ramp = step(x[::2], [1, 2, 3], flip=True, T=4, on=on)
    assert x.tolist() == [-1, 1, 0, 3, 1, 5]
    assert (twice.dtype, twice.tolist(), ramp.tolist()) == (ml_dtypes.bfloat16, [-2, 0, 2], [0, 1, 2, 3])


@pytest.mark.parametrize("on", ["sim", "ref"])
def test_run_changes_no_argument(step, on):
    x = np.ones(3, np.float32)
    outputs = step.run({"x": x, "on": [1, 2, 3], "T": 0, "flip": False}, on=on, misalign=True)
    assert (x.tolist(), outputs["x"].tolist(), outputs["ramp"].shape) == ([1, 1, 1], [2, 3, 4], (0,))


@pytest.mark.parametrize(
    ("positional", "named", "message"),
    [
        ((np.ones(1), [1], 1), {}, "needs a value for `flip`"),
        ((np.ones(1), [1], 1, True, 0), {}, "takes 4 arguments, not 5"),
        ((np.ones(1), [1], 1, True), {"T": 1}, "`T` is given twice"),
        ((np.ones(1), [1], 1, True), {"flop": 1}, "has no parameter `flop`"),
        (([1.0], [1], 1, True), {}, "must be a writable array"),
        ((np.ones(1, int), [1], 1, True), {}, "cannot hold its f32 values"),
        ((np.ones(1), [1], -1, True), {}, "the size `T` cannot be negative"),
        ((np.ones(1), [1], 1, True), {"on": "cpu"}, 'not "cpu"'),
        ((np.ones(1), [1, 2], 1, True), {}, r"<source>:1:\d+: error: dimension 0 of `on` is 2.*\npub fn step.*\n *\^"),
    ],
)
def test_a_wrong_call_is_a_launch_error(step, positional, named, message):
    with pytest.raises(texpr.LaunchError, match=message):
        step(*positional, **{"on": "sim", **named})


def test_strides_come_from_a_shortened_extent_and_from_arrays_that_disagree():
    source = """pub fn f(x: [M, M] {layout = strided(a, b)}, y: [M, M] {layout = strided(a, b)},
                         z: [M, N - 1] {layout = strided(N, b)}): [M, M] { o(i, j) = x(i, j) + y(i, j) + z(i, 0) }"""
    x = np.float32([[1, 2], [3, 4]])
    assert texpr.compile(source, arch="sm_80")(x, x.T, [[10], [20]], on="sim").tolist() == [[12, 15], [25, 28]]


def test_an_odd_count_of_small_elements_is_refused_where_shapes_depend_on_data():
    program = texpr.compile("pub fn f(x: i4[N], n: i32[]): i8[?] { return i8(x[0:n]) }", arch="sm_80")
    with pytest.raises(texpr.LaunchError, match="`N % 2 == 0` does not hold"):
        program([1, 2, 3, 4, 5], 2, on="sim")


def test_a_script_with_no_types_stands_for_its_latest_program():
    @texpr.script
    def masked(x, on):
        return x * on

    program = texpr.compile(masked, arch="sm_80")
    for count in (2, 3):
        x = np.full(count, 3, np.float32)
        assert program(x, x, on="ref").tolist() == [9] * count
        assert program.library.output_shapes([count, count], 1) == [count]


def test_a_loaded_bundle_has_no_reference(step, tmp_path):
    step.save(tmp_path)
    loaded = texpr.load(tmp_path, "step")
    assert loaded.signature == step.signature
    with pytest.raises(texpr.LaunchError, match="needs the program's source"):
        loaded(np.ones(1), [1], 1, True, on="ref")


def test_a_parsed_module_compiles_with_defines_and_is_left_alone():
    module = texpr.parse(COPY)
    printed = str(module)
    assert str(texpr.compile(module, arch="sm_80").signature) == "pub fn copy(x: f32[N]): (out: f32[N])"
    fixed = texpr.compile(module, defines={"N": 4}, dtype="i8", arch=["sm_80"])
    assert str(fixed.signature) == "pub fn copy(x: i8[4]): (out: i8[4])"
    assert str(module) == printed


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (COPY.replace("x(i)", "X(i)"), {}, r"<source>:1:35: error: .*\npub fn copy.*\n {34}\^"),
        (COPY + "\n" + STEP, {}, "choose one with `fn`: copy, step"),
        (COPY, {"arch": "sm_1"}, "unknown architecture `sm_1`"),
        (COPY, {"dtype": "double"}, "unknown type `double`"),
    ],
)
def test_a_fault_in_a_program_is_a_compile_error(source, options, message):
    with pytest.raises(texpr.CompileError, match=message):
        texpr.compile(source, **options)
