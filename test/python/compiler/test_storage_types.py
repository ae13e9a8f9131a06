"""`i4`, `u4`, `f4e2m1` and `f8e8m0`, against their definitions."""

import numpy as np
import pytest

import texpr_mlir as t
from round_trip import assert_round_trip, compilation_of
from texpr_mlir.runtime.values import portable
from texpr_mlir.sim import Simulator

LEVELS = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6])
DATA = np.random.default_rng(0)


def agree(source, inputs, expected, **options):
    program = t.compile(source, arch="sm_80", **options)
    for on in ("ref", "sim"):
        outputs = program.run(inputs, on=on)
        for name, right in expected.items():
            np.testing.assert_array_equal(portable(outputs[name]), right, f"{name} on {on}")


def test_conversions_round_saturate_and_wrap():
    source = """pub fn f(x: [N], wide: f64[N], n: i32[N]):
            (half: f4e2m1[N], power: f8e8m0[N], exact: f8e8m0[N], signed: i4[N], wrapped: u4[N], back: [N]) {
        half(i) = x(i); power(i) = x(i); exact(i) = wide(i); signed(i) = x(i); wrapped(i) = n(i)
        back(i) = f4e2m1(x(i)) + i4(n(i)) + f8e8m0(3) * f4e2m1(100)
    }"""
    x = np.array(
        [0, -0.25, 0.3, 0.75, 1.25, -1.75, 2.5, 3, 3.5, 5, 9.9, -np.inf, np.inf, np.nan, 1.4 * 2**-127, 2**-126]
    )
    half = np.array([0, 0, 0.5, 1, 1, -2, 2, 3, 4, 4, 6, -6, 6, 6, 0, 0])
    power = 2.0 ** np.array([-127, -127, -2, 0, 0, -127, 1, 2, 2, 2, 3, -127, 127, np.nan, -127, -126])
    n = np.arange(16) * 7 - 40
    expected = {"half": half, "power": power, "exact": np.where(np.isin(x, (0.75, 3)), power / 2, power)}
    expected |= {"signed": [0, 0, 0, 0, 1, -1, 2, 3, 3, 5, 7, -8, 7, 0, 0, 0], "wrapped": n % 16}
    agree(source, {"x": x, "wide": x * (1 - 2**-40), "n": n}, expected | {"back": half + (n + 8) % 16 - 8 + 24})


def test_every_value_is_read_and_a_masked_power_is_zero():
    source = """pub fn f(w: f4e2m1[N], s: f8e8m0[S]): (y: [N], z: [S], masked: [S]) {
        y(i) = w(i); z(i) = s(i); masked(i) = i % 2 == 1 ? f32(s(i)) : 0
    }"""
    w, s = np.concatenate([LEVELS, -LEVELS]), np.append(2.0 ** np.arange(-127, 128), np.nan)
    agree(source, {"w": w, "s": s}, {"y": w, "z": s, "masked": np.where(np.arange(256) % 2, s, 0)})


def test_slices_pads_and_gathers_find_their_halves_of_bytes():
    source = """fn shifted(row: [C]): i32[C] { y(c) = pad(row(c - 1), 5) }
    pub fn f(w: i4[R, C], at: i32[G], v: u4[R, C]): (odd: i32[R, C - 1], near: i32[R, C], picked: i32[G], sums: i32[C],
            inner: i32[R, C - 1]) {
        odd = w[:, 1:C]
        near(r, c) = pad(w(r + 1, c - 3), -7)
        picked(g) = w(1, at(g))
        par C |c| { let column = w[:, c]; sums[c] = total(column) }
        par R |r| { inner[r, :] = shifted(v[r, 1:C]) }
    }
    fn total(x: [N]): i32[] { s() +=! x(i) }"""
    w, v, at = DATA.integers(-8, 8, (3, 10)), DATA.integers(0, 16, (3, 10)), np.array([9, 0, 4, 7])
    expected = {"odd": w[:, 1:], "near": np.pad(w, ((0, 1), (3, 0)), constant_values=-7)[1:, :10], "picked": w[1, at]}
    expected |= {"sums": w.sum(0), "inner": np.pad(v[:, 1:-1], ((0, 0), (1, 0)), constant_values=5)}
    agree(source, {"w": w, "at": at, "v": v}, expected)


def test_an_update_keeps_the_other_half_of_its_byte():
    source = "pub fn f(mut w: u4[R, C], x: i32[R], column: i32) { par R |r| { w[r, column] = x[r] } }"
    w = DATA.integers(0, 16, (3, 6))
    agree(source, {"w": w, "x": [1, 2, 19], "column": 3}, {"w": np.where(np.arange(6) == 3, [[1], [2], [3]], w)})


@pytest.mark.parametrize(
    ("update", "place", "most_bytes"),
    [
        ("w(at(i), j) = x(i, j)", np.s_[[5, 1], :], 16),
        ("w[3:5, p:p + 6] = x[:, 0:6]", np.s_[3:5, 3:9], 12),
        ("w(2, at(i)) = x(i, 0)", np.s_[2:3, [5, 1]], None),
    ],
)
def test_an_update_writes_only_its_own_bytes_unless_data_picks_its_columns(update, place, most_bytes):
    source = f"pub fn f(mut w: i4[R, C], x: i32[2, C], at: i32[2], p: i32) {{ {update} }}"
    w, x = DATA.integers(-8, 8, (40, 16)), DATA.integers(-8, 8, (2, 16))
    expected = w.copy()
    expected[place] = x[:, : w[place].shape[1]] if most_bytes else x[:, 0]
    with Simulator("sm_80") as simulator:
        got = t.compile(source, arch="sm_80").run({"w": w, "x": x, "at": [5, 1], "p": 3}, on=simulator)["w"]
        assert most_bytes in (None, simulator.stats["bytes_written"])
    np.testing.assert_array_equal(portable(got), expected)


def test_a_quantiser_sums_widely_and_builds_again_from_its_schedule():
    source = "pub fn f(x: i32[N, 3]): i4[N] { y(i) +=! x(i, k) }"
    x = DATA.integers(-2, 3, (40, 3))
    agree(source, {"x": x}, {"out": x.sum(1)})
    assert_round_trip(compilation_of(source), ["sm_80"])


def test_the_device_holds_the_even_index_in_the_low_bits():
    program = t.compile("pub fn f(w: u4[N]): u8[N] { y(i) = w(i) }", arch="sm_80")
    with Simulator("sm_80") as device:
        w, y = device.allocate(2), device.allocate(4)
        device.write(w, b"\x21\xf3")
        device.launch(program.library.path, "f", [4], [w], [y], 0)
        assert device.read(y, 4) == bytes([1, 2, 3, 15])
    with pytest.raises(t.LaunchError, match="N % 2 == 0"):
        program(np.zeros(3, int), on="sim")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("pub fn f(w: i4[3]): [3] { y(i) = w(i) }", "last dimension is even"),
        ("pub fn f(w: f4e2m1): [] { y() = w }", "must be a tensor"),
        ("pub fn f(mut w: u4[N]) { par N |i| { w[i] += 1 } }", "only for storage"),
        ("pub fn f(n: i32[]): u4[?] { let y: u4[n] = 1; return y }", "shapes from data"),
    ],
)
def test_what_they_cannot_do_is_refused(source, message):
    with pytest.raises(t.CompileError, match=message):
        t.compile(source)


@pytest.mark.parametrize(
    ("arch", "tokens", "types", "term"),
    [
        ("sm_90a", 5, "w: f4e2m1[N, K], s: f8e8m0[N, K / 32]", "x(m, k) * bf16(w(n, k) * s(n, k / 32))"),
        ("sm_80", 5, "w: u4[N, K], s: bf16[N, K / 32]", "bf16(w(n, k) * s(n, k / 32)) * x(m, k)"),
        ("sm_90a", 150, "w: i4[N, K], s: [N, K / 32]", "x(m, k) * w(n, k) * s(n, k / 32)"),
        ("sm_90a", 1, "w: u4[N, K], s: bf16[N, K / 32]", "x(m, k) * (w(n, k) - 8 + 8) * s(n, k / 32)"),
    ],
)
def test_weights_are_loaded_as_they_lie_and_widened_in_registers(arch, tokens, types, term):
    source = f"pub fn f(x: bf16[M, K], {types}): [M, N] {{ y(m, n) +=! {term} }}"
    x, w = DATA.integers(-3, 4, (tokens, 352)), DATA.integers(0, 5, (136, 352))
    s = 2.0 ** DATA.integers(-2, 3, (136, 11))
    program = t.compile(source, defines={"M": tokens, "N": 136, "K": 352}, arch=arch)
    with Simulator(arch) as simulator:
        np.testing.assert_array_equal(program(x, w, s, on=simulator), x @ (w * s.repeat(32, 1)).T)
        ran = " ".join(simulator.stats["instructions"])
    assert "cp.async" in ran and "mma" in ran and "st.shared" not in ran
    assert "bf16x2" in ran and "cvt.rn.f32.s32" not in ran


def test_scales_of_groups_wait_for_their_sums_at_any_depth():
    source = """pub fn f(x: i8[5, K], w: i4[70, K], s: [70, cdiv(K, 64)]): [5, 70] {
        y(m, n) +=! x(m, k) * w(n, k) * s(n, k / 64)
    }"""
    x, w, s = DATA.integers(-9, 9, (5, 150)), DATA.integers(-8, 8, (70, 150)), DATA.integers(1, 4, (70, 3))
    with Simulator("sm_80") as simulator:
        got = t.compile(source, arch="sm_80")(x, w, s, on=simulator)
        assert "mma" in " ".join(simulator.stats["instructions"])
    np.testing.assert_array_equal(got, x @ (w * s.repeat(64, 1)[:, :150]).T)


def test_weights_may_have_an_axis_for_their_groups():
    source = """pub fn f(x: bf16[3, 256], w: u4[70, 4, 64], s: bf16[70, 4]): [3, 70] {
        y(m, n) +=! x(m, g * 64 + l) * bf16((w(n, g, l) - 8) * s(n, g))
    }"""
    x, w, s = DATA.integers(-3, 4, (3, 256)), DATA.integers(0, 16, (70, 4, 64)), DATA.integers(1, 4, (70, 4))
    assert any("widens=1" in note for note in compilation_of(source).lower("f", ["sm_90a"])[0].notes)
    got = t.compile(source, arch="sm_90a")(x, w, s, on="sim")
    np.testing.assert_array_equal(got, x @ ((w - 8) * s[..., None]).reshape(70, -1).T)


def test_a_vector_by_narrow_weights_is_a_product_with_one_row():
    source = """pub fn f(x: f16[K], w: i4[N, K], v: f4e2m1[N, K], s: f16[N, K / 32]): [N] {
        gate(n) +=! x(k) * f16((3 - w(n, k)) * s(n, k / 32) - 1)
        up(n) +=! x(k) * f16(v(n, k))
        y(n) = gate(n) - up(n)
    }"""
    x, w, s = DATA.integers(-3, 4, 256), DATA.integers(-8, 8, (70, 256)), DATA.integers(1, 4, (70, 8))
    v = DATA.choice([*LEVELS, *-LEVELS], w.shape)
    program = t.compile(source, defines={"N": 70, "K": 256}, arch="sm_90a")
    with Simulator("sm_90a") as simulator:
        np.testing.assert_array_equal(program(x, w, v, s, on=simulator), ((3 - w) * s.repeat(32, 1) - 1 - v) @ x)
        assert simulator.stats["launches"] == 1 and "wgmma" in " ".join(simulator.stats["instructions"])


def test_pytorch_passes_their_bytes():
    torch = pytest.importorskip("torch")
    operator = t.compile("pub fn f(w: u4[N]): u4[N] { y(i) = w(i) + 1 }", arch="sm_80").as_torch_op("tests::nibbles")
    pairs = torch.tensor([0x21, 0xF3], dtype=torch.uint8)
    assert operator(pairs).tolist() == [0x32, 0x04]
    torch.library.opcheck(operator, (pairs,), test_utils="test_faketensor")


@pytest.mark.parametrize("dtype", ["i64", "u64"])
def test_a_large_integer_rounds_once_to_a_power_of_two(dtype):
    program = t.compile(f"pub fn f(x: {dtype}[4]): f64[4] {{ y(i) = f8e8m0(x(i)) }}", arch="sm_80")
    got = program(np.array([3 * 2**54 - 1, 3 * 2**54, 5, 7], np.int64), on="sim")
    assert got.tolist() == [2.0**55, 2.0**56, 4, 8]
