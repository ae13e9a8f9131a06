"""Shapes that depend on data: the cuts, the stub's use of the caller's allocator, and what is refused."""

import subprocess
from pathlib import Path

import numpy as np
import pytest

import texpr_mlir as texpr
from case import EXAMPLES_FOLDER
from round_trip import assert_round_trip, compilation_of
from texpr_mlir.sim import Simulator, run_command

EXAMPLES = EXAMPLES_FOLDER / "compaction.texpr"
X = np.float32([3, 0, -1, 4, 0, 0, 2, 5, 5])
IDS = np.int32([2, 2, 0, 1, 1, 1, 0, 3, 3])

# Each has its source or its name among the examples, its arguments, and its results.
PROGRAMS = {
    "nonzero": ("nonzero", {"x": X.reshape(3, 3)}, [np.argwhere(X.reshape(3, 3))]),
    "runs": ("encode_runs", {"x": IDS}, [[2, 0, 1, 0, 3], [2, 1, 3, 1, 2]]),
    "no runs": ("encode_runs", {"x": IDS[:0]}, [[], []]),
    "repeat": ("repeat", {"x": X, "times": IDS}, [X.repeat(IDS)]),
    "a slice, and a result of fixed shape": (
        "pub fn f(x: [N], ids: i32[N]): (a: [N], b: [?]) { a(i) = 2 * x(i); b = x[0 : ids[0] + ids[7]]; a[0] += b[3] }",
        {"x": X, "ids": IDS},
        [[10, *(2 * X[1:])], X[:5]],
    ),
    "two cuts in a call, and only a temporary's shape": (
        """fn positive(x: [N]): [?] {
            count() +=! i32(x(i) > 0)
            let end = cumsum(x > 0)
            let y [count]
            par N |i| { if x[i] > 0 { y[end[i] - 1] = x[i] } }
        }
        pub fn f(x: [N], least: f32): [] {
            let first = positive(x)
            let second = positive(first - least)
            total() +=! second(i) * second(i)
        }""",
        {"x": X, "least": 3},
        [9],
    ),
    "scalars that pass a cut, and a count that changes": (
        """pub fn f(x: [N], mut n: i32[]): (y: [?], z: [?]) {
            let before = n * 10
            let most = x[0] > 0 ? x[7] : x[8] + 1
            n += 1
            let y [n]
            par n |i| { y[i] = before + most }
            n += 1
            let z [n]
            par n |i| { z[i] = pad(y[i], 1) + before }
        }""",
        {"x": X, "n": np.array(1, np.int32)},
        [3, [15, 15], [25, 25, 11]],
    ),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_is_right(name):
    source, arguments, expected = PROGRAMS[name]
    program = texpr.compile(*([EXAMPLES, source] if source.isidentifier() else [source]), arch="sm_80")
    for on in ("ref", "sim"):
        outputs = program.run(arguments, on=on)
        for output, right in zip(program.signature.outputs, expected, strict=True):
            np.testing.assert_array_equal(
                outputs[output.name], np.asarray(right, outputs[output.name].dtype), strict=True
            )


@pytest.mark.parametrize("on", ["ref", "sim"])
def test_a_size_that_cannot_be_is_refused(on):
    program = texpr.compile(
        "pub fn f(x: [N], n: i64[]): (y: [?]) { let y [n]; par n |i| { y[i] = x[i] } }", arch="sm_80"
    )
    assert program(X, np.array(2), on=on).tolist() == [3, 0]
    for n, problem in [
        (-1, "the size `y_extent` cannot be negative"),
        (2**60, "is too large"),
        (10, "`N >= y_extent`"),
    ]:
        with pytest.raises(texpr.LaunchError, match=problem):
            program(X, np.array(n), on=on)


def test_a_loop_to_a_found_size_has_the_whole_grid():
    source = "pub fn f(n: i32[]): (y: [?]) { let y [n]; par n |i| { y[i] = i } }"
    assert "@grid" in compilation_of(source).eject_source(["sm_80"]).partition("stage == 1")[2]
    with Simulator("sm_80") as simulator:
        assert texpr.compile(source, arch="sm_80")(np.array(5000), on=simulator).tolist() == list(range(5000))
        assert simulator.stats["instructions"]["ret"] > 32


def test_a_total_that_is_alone_in_its_stage_has_the_whole_grid():
    first_stage = compilation_of(EXAMPLES, "select").lower("select", ["sm_80"])[0].kernels
    assert max(kernel.threads for kernel in first_stage if "stage == 0" in (kernel.guard or "")) > 32


@pytest.mark.parametrize("mlir", [False, True])
def test_the_stages_eject(mlir):
    assert "staged" in assert_round_trip(compilation_of(EXAMPLES, "repeat"), ["sm_80"], mlir)


def test_a_mark_of_stages_must_fit_the_parameters():
    with pytest.raises(texpr.CompileError, match="not those of a function in stages"):
        compilation_of("@staged(1, 1) pub fn f(x: [N]): [N] { y(i) = x(i) }")


def test_an_application_loses_no_memory_whatever_fails(tmp_path):
    program = texpr.compile(EXAMPLES, "select", arch="sm_80")
    program.save(tmp_path)
    assert texpr.load(tmp_path)(X, X > 2, on="sim").tolist() == [3, 4, 5, 5]
    warnings = ["-Wall", "-Wextra", "-Werror", "-pedantic"]
    subprocess.run(["cc", "-std=c99", *warnings, "-c", "select.c"], cwd=tmp_path, check=True)
    source = Path(__file__).with_name("application.cpp")
    subprocess.run(
        ["c++", "-std=c++11", *warnings, "-I.", source, "select.o", "-ldl", "-lpthread"], cwd=tmp_path, check=True
    )
    assert run_command(tmp_path, [str(tmp_path / "a.out")], arch="sm_80") == 0
