"""What fusion promises for a step that decodes one token, and where it must hold back."""

import numpy as np
import pytest

import texpr_mlir as texpr
from attention_programs import ATTENTION_EXAMPLE, HEAD, decode
from compiler.test_fusion import counted
from decoding_programs import APPEND, APPEND_ROWS, append, append_rows
from round_trip import compilation_of
from texpr_mlir.pipelines.compile import schedule_entry_point
from texpr_mlir.runtime.trial import random_arguments
from texpr_mlir.sim import Simulator


def notes_of(source):
    return "\n".join(schedule_entry_point(compilation_of(source).checked, "f", "sm_90a")[1])


def test_a_norm_and_a_cache_share_the_products_kernel_and_a_bad_place_is_reported():
    program, (inputs, _) = texpr.compile(APPEND, arch="sm_90a"), append(np.random.default_rng(0), 3, 1)
    assert counted(program, inputs)[1]["launches"] == 2  # The second moves the position on.
    for at in (-1, 3):
        with pytest.raises(texpr.LaunchError, match=r":7:5: error: an index is out of bounds"):
            counted(program, inputs | {"at": at})


def test_rows_of_a_product_go_straight_into_a_cache():
    program, (inputs, _) = texpr.compile(APPEND_ROWS, arch="sm_90a"), append_rows(np.random.default_rng(0), 5, 9, 4)
    assert counted(program, inputs)[1]["launches"] == 1
    with pytest.raises(texpr.LaunchError, match="out of bounds"):
        counted(program, inputs | {"at": 9})


def test_tiles_beyond_a_length_are_not_loaded():
    program = texpr.compile(ATTENTION_EXAMPLE, "decode", {"D": HEAD}, arch="sm_90a")
    short, full = (counted(program, decode(np.random.default_rng(0), 1, 512, [n])[0])[1] for n in (64, 512))
    assert full["bytes_read"] - short["bytes_read"] == 2 * 2 * HEAD * (512 - 64)


def test_an_activation_stays_with_the_product_before_it():
    source = """pub fn f(x: [K], u: [N, K], w: [M, N]): [M] {
        t(n) +=! u(n, k) * x(k); h(n) = gelu(t(n)); y(m) +=! w(m, n) * h(n)
    }"""
    assert "`h` is not computed again where it is read" in notes_of(source)


@pytest.mark.parametrize(
    ("rows", "rest", "joins"),
    [
        ("160", "y(n) +=! w(n, c) * u(c)", True),
        ("N", "y(n) +=! w(n, c) * u(c)", False),
        ("160", "y(n) +=! w(c, n) * u(c)", False),
        ("160", "y(n) +=! w(n, c) * u(n)", False),
        ("160", "y(n) +=! w(n, c) * u(c); x(n) = y(n); y(n) += 1", False),
    ],
    ids=["few rows", "any number of rows", "down columns", "along the rows", "a reader that changes the vector"],
)
def test_a_total_is_repeated_only_where_that_is_right_and_cheap(rows, rest, joins):
    source = f"""pub fn f(mut x: [160], w: [{rows}, 160]): (y: [{rows}]) {{
        s() +=! x(c) * x(c); u(c) = x(c) * rsqrt(s); {rest}
    }}"""
    assert ("computes it again" in notes_of(source)) == joins


@pytest.mark.parametrize(
    ("between", "reason"),
    [
        ("at += 1", "the place is not known when it is computed"),
        ("old(r, n) = cache(r, n)", "`cache` is in use until then"),
    ],
)
def test_a_write_is_not_moved_past_what_it_depends_on(between, reason):
    source = f"""pub fn f(w: [4, K], mut cache: [3, 4], mut at: i32[]): (old: [3, 4]) {{
        t(n) +=! w(n, k); {between}; cache(at, n) = 2 * t(n)
    }}"""
    assert reason in notes_of(source)
    got = texpr.compile(source, arch="sm_90a").run({"w": np.ones((4, 5)), "cache": np.zeros((3, 4)), "at": 1}, on="sim")
    assert not got["old"].any()
    assert got["cache"].tolist() == [[10 * (row == got["at"])] * 4 for row in range(3)]


@pytest.mark.parametrize(
    ("last", "launches"),
    [
        ("vc(slot(t), h, d) = p(t, 3 + h, d)", 2),
        ("kc(slot(t), h, d) = p(t, 3 + h, d)", 3),
        ("vc(slot(t), h, d) = p(t, 3 + h, d) + kc(8 - t, h, d) where t in 0:T", 3),
        ("vc(slot(t), h, d) = p(t, 3 + h, d) + k(t, h, d)", 4),
    ],
    ids=["apart", "one tensor", "read after", "two readers"],
)
def test_the_writes_to_a_cache_share_a_launch_with_the_rotation(last, launches):
    source = f"""fn turned(x: [T, H, 8]): [T, H, 8] {{ y(t, h, d) = x(t, h, d) - x(t, h, (d + 4) % 8) }}
    pub fn f(x: [T, 5], slot: i32[T], mut kc: [9, 1, 8], mut vc: [9, 1, 8]): (q: [T, 2, 8]) {{
        p(t, h, d) +=! sin(x(t, c) * (h + 1) + d) where h in 0:4, d in 0:8
        q = turned(p[:, 0:2, :])
        let k = turned(p[:, 2:3, :])
        kc(slot(t), h, d) = k(t, h, d)
        {last}
    }}"""
    program, x = texpr.compile(source, defines={"T": 3}, arch="sm_90a"), np.arange(15.0).reshape(3, 5)
    inputs = {"x": x, "slot": np.array([2, 0, 8]), "kc": np.ones((9, 1, 8)), "vc": np.ones((9, 1, 8))}
    got, stats = counted(program, inputs)
    for name, expected in program.run(inputs, on="ref").items():
        np.testing.assert_allclose(got[name], expected, atol=1e-4)
    assert stats["launches"] <= launches


@pytest.mark.parametrize(
    ("total", "sizes", "arch", "launches"),
    [
        ("s(m) max=! -abs(x(m, k)) - 1", (7, 200, 40), "sm_80", 1),
        ("s(m) +=! exp(x(m, k))", (100, 8200, 8), "sm_90a", 2),  # The second adds the parts of both.
        ("s(m) +=! x(m, k) * x(m, k)", (129, 64, 8), "sm_90a", 2),
    ],
)
def test_a_total_of_a_factor_with_few_rows_shares_the_products_loop(total, sizes, arch, launches):
    source = f"""pub fn f(x: bf16[M, K], w: bf16[N, K]): f32[M, N] {{
        t(m, n) +=! x(m, k) * w(n, k); {total}; y(m, n) = t(m, n) / s(m)
    }}"""
    program = texpr.compile(source, defines=dict(zip("MKN", sizes, strict=True)), arch=arch)
    with Simulator(arch) as simulator:
        got = program.run(given := random_arguments(program, {}), on=simulator)
        assert simulator.stats["launches"] == launches
    np.testing.assert_allclose(got["out"], program.run(given, on="ref")["out"], 1e-4, 1e-5)


def test_heads_that_a_subscript_joins_are_one_depth_for_the_copy_engine():
    source = """pub fn f(x: bf16[9, 3, 24], w: bf16[2, 40, 72]): f32[9, 40] {
        y(m, n) +=! x(m, h, d) * w(1, n, h * 24 + d) where h in 0:3, d in 0:24
    }"""
    program = texpr.compile(source, arch="sm_90a")
    got, stats = counted(program, given := random_arguments(program, {}))
    np.testing.assert_allclose(got["out"], program.run(given, on="ref")["out"], 1e-4, 1e-4)
    assert stats["launches"] == 1 and "gathered" not in notes_of(source)
