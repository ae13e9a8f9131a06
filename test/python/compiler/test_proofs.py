"""What the checks say about programs in the text language, and what the scheduler does with their answers."""

import numpy as np
import pytest

import texpr_mlir as texpr
from round_trip import compilation_of
from texpr_mlir.analysis import constraints
from texpr_mlir.sim import Simulator


def refusal(source, **options):
    with pytest.raises(texpr.CompileError) as caught:
        texpr.compile(source, arch="sm_80", **options)
    return str(caught.value)


def test_an_index_that_is_always_outside_is_shown():
    assert refusal("pub fn f(x: [N]): (y: [N]) {\n  par N |i| { y[i] = x[i + 1] }\n}").splitlines() == [
        "<source>:2:22: error: index `i + 1` is out of bounds for `x`, whose extent is N",
        "  par N |i| { y[i] = x[i + 1] }",
        "                     ^",
        "note: with N = 1, it reaches 1, and the extent is 1",
        "help: shorten the range, or guard the access with `if`, or read it with `pad(..., 0)`",
    ]


def test_a_race_shows_two_iterations():
    message = refusal("pub fn f(mut x: [N + 1]) {\n  par N |i| { x[i + 1] = x[i] }\n}")
    assert "race on `x[1]`" in message
    assert "note: iteration i = 1 reads it at line 2\nnote: iteration i = 0 writes it at line 2" in message


def test_a_result_is_called_what_the_body_calls_it():
    assert "race on `y[0]`" in refusal("pub fn f(x: [N]): [N] { par N |i| { y[0] = x[i] } }")


SOME_SIZES = "pub fn f(x: [N], w: [M]): (y: [N]) { par N |i| { y[i] = x[i] * w[i] } }"


def test_a_condition_is_tested_before_the_launch():
    program = texpr.compile(SOME_SIZES, arch="sm_80")
    assert program(np.ones(2), np.full(3, 2), on="sim").tolist() == [2, 2]
    with pytest.raises(texpr.LaunchError, match="the condition `M >= N` does not hold"):
        program(np.ones(3), np.ones(2), on="sim")


def test_a_condition_on_fixed_sizes_is_tested_at_build():
    assert "out of bounds for `w`" in refusal(SOME_SIZES, defines={"N": 3, "M": 2})


def test_a_partial_tile_does_not_hide_a_tensor_that_is_too_short():
    program = texpr.compile(
        "pub fn f(x: [N], w: [M]): (y: [N]) { par N/T |t| { par T |i| { y[t*T + i] = w[t*T + i] } } }", arch="sm_80"
    )
    assert program(np.ones(3), np.arange(3), on="sim").tolist() == [0, 1, 2]
    with pytest.raises(texpr.LaunchError, match="does not hold"):
        program(np.ones(3), np.ones(2), on="sim")


@pytest.mark.parametrize(
    "body",
    [
        "require N <= M; par N |i| { y[i] = w[i] }",
        "par N |i| { if i < M { y[i] = w[i] } }",
        "y(i) = i + 1 < M && w(i + 1) > 0 ? w(i) : 0",
        "require M > 0; y(i) = w(min(i, M - 1)) + w(i % M)",
    ],
)
def test_a_proved_access_costs_nothing(body):
    program = texpr.compile(f"pub fn f(x: [N], w: [M]): (y: [N]) {{ {body} }}", arch="sm_80")
    assert b"st.relaxed.sys" not in program.bundle.files["f.sm_80.ptx"]


def test_a_bad_index_from_data_is_reported_at_its_line():
    program = texpr.compile("pub fn f(x: [N], at: i32[M]): [M] {\n  y(i) = x(at(i))\n}", arch="sm_80")
    with pytest.raises(texpr.LaunchError, match="<source>:2:10: error"):
        program(np.ones(3), np.array([0, 3]), on="sim")


@pytest.mark.parametrize(
    ("declaration", "message"),
    [
        ("let t [N] {shared}", "extents are not known"),
        ("let t [40000] {shared}", "needs 160000 bytes of shared memory, and sm_80 has 101376"),
    ],
)
def test_a_level_that_cannot_hold_a_tensor_is_refused(declaration, message):
    body = f"par N |b| {{ {declaration}; par 64 |i| {{ t[i] = x[b] }}; par 64 |i| {{ y[b, i] = t[63 - i] }} }}"
    assert message in refusal(f"pub fn f(x: [N]): (y: [N, 64]) {{ {body} }}")


def test_a_barrier_outside_the_hardware_is_refused():
    assert "barrier must stand in a loop that is bound" in refusal("pub fn f(x: [N]): (y: [N]) { y = x; cuda.sync() }")


def test_registers_change_hands_where_another_thread_reads_them():
    body = "let t [64] {reg}; par 64 |i| { t[i] = x[b, i] }; par 64 |i| { y[b, i] = t[63 - i] }"
    program = texpr.compile(f"pub fn f(x: [N, 64]): (y: [N, 64]) {{ par N |b| {{ {body} }} }}", arch="sm_80")
    x = np.arange(3 * 64).reshape(3, 64)
    assert program(x, on="sim").tolist() == x[:, ::-1].tolist()


def stats_of(source, *arguments):
    program = texpr.compile(source, arch="sm_80")
    with Simulator("sm_80") as simulator:
        program(*arguments, on=simulator)
        return program, simulator.stats


def test_a_result_that_is_overwritten_is_not_zeroed_first():
    _, stats = stats_of("pub fn f(x: [N]): (y: [N]) { seq N |i| { y[N - 1 - i] = x[i] } }", np.ones(1000))
    assert (stats["launches"], stats["bytes_written"]) == (1, 4000)
    assert sum(count for name, count in stats["instructions"].items() if name.startswith("st.global")) == 32


def test_dead_intermediates_give_up_their_space():
    steps = "\n".join(f"t{n + 1}(i) max=! t{n}(j) + i32(j <= i) where i in 0:N, j in 0:i + 1" for n in range(6))
    program = texpr.compile(f"pub fn f(t0: [N]): [N] {{ {steps} }}", arch="sm_80")
    assert program.library.workspace_bytes([1024]) == 2 * 4096
    assert program(np.arange(5), on="sim").tolist() == [6, 7, 8, 9, 10]


def test_a_running_sum_under_a_condition_on_data_stays_in_its_kernel():
    source = "pub fn f(x: i32[N], on: i32[1]): (y: i32[N]) { if on[0] > 0 { let s = cumsum(x); y(i) = s(i) } }"
    program, x = texpr.compile(source, arch="sm_80"), np.arange(300, dtype=np.int32)
    for on in (0, 1):
        assert program(x, np.array([on], np.int32), on="sim").tolist() == (x.cumsum() * on).tolist()


def test_a_variable_in_a_loop_whose_length_is_data_needs_no_memory():
    body = "seq n[0] |i| { let v: i32 = x[i]; v = v * v; y[i] = v }"
    program = texpr.compile(f"pub fn f(x: i32[N], n: i32[1]): (y: i32[N]) {{ {body} }}", arch="sm_80")
    assert program(np.arange(5, dtype=np.int32), np.array([4], np.int32), on="sim").tolist() == [0, 1, 4, 9, 0]


def test_a_float_sum_uses_no_atomics():
    program, stats = stats_of("pub fn f(x: [N]): (s: [1]) { par N |i| { s[0] += x[i] } }", np.ones(9000))
    assert b"atom" not in program.bundle.files["f.sm_80.ptx"]
    assert stats["instructions"]["bar.sync"] > 0


def test_an_index_beyond_every_size_is_checked_on_the_device():
    program = texpr.compile("pub fn f(x: [N]): [N] { y(i) = x(i) + x(9223372036854775807) }", arch="sm_80")
    with pytest.raises(texpr.LaunchError, match="out of bounds"):
        program([1, 2], on="sim")


def test_an_unchecked_subscript_that_is_certain_to_be_outside_is_refused():
    source = "pub fn f(x: [N]): (y: [N]) { @grid @thread par N |i| { y[i + 1 unchecked] = x[i] } }"
    with pytest.raises(texpr.CompileError, match=r"index `i \+ 1` is out of bounds for `y`"):
        texpr.compile(source, arch="sm_80")


@pytest.mark.parametrize(("last", "is_proved"), [(63, True), (64, False)])
def test_an_index_among_many_minima_is_judged_without_their_cases(last, is_proved, monkeypatch):
    asked, is_empty = [], constraints._is_empty
    monkeypatch.setattr(constraints, "_is_empty", lambda text: asked.append(text) or is_empty(text))
    index = "i"
    for n in range(12):
        index = f"max(min({index} + {n}, N - {n}), {n})"
    source = f"pub fn f(x: [64], N: size): (y: [N]) {{ par N |i| {{ y[i] = x[min({index}, {last}) unchecked] }} }}"
    text = compilation_of(source).eject_source(["sm_80"], bound=True)
    assert ("unchecked" not in text) == is_proved
    assert asked and max(text.count(" or ") for text in asked) <= 3
