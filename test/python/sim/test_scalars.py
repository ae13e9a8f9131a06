"""What each scalar instruction computes, on values worked out by hand from the PTX ISA."""

import math
import struct
from fractions import Fraction

import numpy as np
import pytest

from sim.harness import Unwritten, fault_of, run


def f32(value):
    return struct.unpack("I", struct.pack("f", value))[0]


def f64(value):
    return struct.unpack("Q", struct.pack("d", value))[0]


def evaluate(opcode, widths, *columns):
    """Runs `opcode` with a lane for each row. `widths` has a letter for the result and each source: p, h, r or d."""
    bits = {"h": 16, "r": 32, "d": 64}
    names = [f"%{width}{index}" for index, width in enumerate(widths)]
    body = "".join(f"mad.wide.u32 %mine{index}, %gid, 8, %buf{index};" for index in range(len(widths)))
    for index, (width, name) in list(enumerate(zip(widths, names, strict=True)))[1:]:
        if width == "p":
            body += f"ld.global.b32 %r9, [%mine{index}]; setp.ne.b32 {name}, %r9, 0;"
        else:
            body += f"ld.global.b{bits[width]} {name}, [%mine{index}];"
    body += f"{opcode} {', '.join(names)};"
    body += {"p": "selp.u64 %d9, 1, 0, %p0;", "d": "mov.b64 %d9, %d0;"}.get(widths[0]) or (
        f"cvt.u64.u{bits[widths[0]]} %d9, {names[0]};"
    )
    sources = [np.array([value % 2**64 for value in column], np.uint64) for column in columns]
    count = len(columns[0])
    return run(body + "st.global.b64 [%mine0], %d9;", Unwritten(count, np.uint64), *sources, threads=count)[0].tolist()


NAN, INF = 0x7FFFFFFF, f32(math.inf)
CASES = [
    ("add.s16", "hhh", (0x7FFF, 1), 0x8000),
    ("add.sat.s32", "rrr", (2**31 - 1, 5), 2**31 - 1),
    ("sub.s64", "ddd", (1, 2), -1),
    ("mul.hi.s32", "rrr", (-2, 2**30), -1),
    ("mul.hi.u32", "rrr", (-2, 2**30), 2**30 - 1),
    ("mul.wide.s16", "rhh", (-300, 300), -90000),
    ("mad.wide.u32", "drrd", (-1, 2, 3), 2**33 + 1),
    ("mul24.lo.s32", "rrr", (0x1FFFFFF, 5), -5),
    ("div.s32", "rrr", (-7, 2), -3),
    ("div.s64", "ddd", (7, -2), -3),
    ("div.u16", "hhh", (-7, 2), 0x7FFC),
    ("rem.s32", "rrr", (-7, 2), -1),
    ("rem.s32", "rrr", (-(2**31), -1), 0),
    ("min.u32", "rrr", (-1, 3), 3),
    ("min.s32", "rrr", (-1, 3), -1),
    ("max.s16x2", "rrr", (0x0001FFFF, 0xFFFF0002), 0x00010002),
    ("abs.s16", "hh", (-5,), 5),
    ("sad.u32", "rrrr", (3, 10, 1), 8),
    ("dp4a.s32.u32", "rrrr", (0xFF020304, 0xFF010101, 1), -245),
    ("shl.b32", "rrr", (1, 32), 0),
    ("shl.b16", "hhr", (1, 65537), 0),
    ("shr.s32", "rrr", (-8, 200), -1),
    ("shr.u64", "ddr", (-1, 63), 1),
    ("shf.l.wrap.b32", "rrrr", (0x80000000, 1, 33), 3),
    ("shf.l.wrap.b32", "rrrr", (7, 1, 0), 1),
    ("shf.r.clamp.b32", "rrrr", (7, 1, 40), 1),
    ("popc.b64", "rd", (-1,), 64),
    ("clz.b32", "rr", (0,), 32),
    ("clz.b64", "rd", (2**40,), 23),
    ("bfind.s32", "rr", (-3,), 1),
    ("bfind.shiftamt.u32", "rr", (0,), -1),
    ("brev.b32", "rr", (0x00000103,), 0xC0800000),
    ("bfe.u32", "rrrr", (0xABCD, 4, 8), 0xBC),
    ("bfe.s32", "rrrr", (0xABCD, 4, 8), -0x44),
    ("bfe.s32", "rrrr", (0x80000000, 28, 8), -8),
    ("bfe.s64", "ddrr", (-1, 4, 0), 0),
    ("bfi.b32", "rrrrr", (0xFF5, 0xAAAA, 4, 4), 0xAA5A),
    ("bfi.b64", "dddrr", (-1, 0, 60, 64), 15 << 60),
    ("szext.wrap.s32", "rrr", (0x1F0, 8), -16),
    ("bmsk.clamp.b32", "rrr", (4, 3), 0x70),
    ("prmt.b32", "rrrr", (0x33221180, 0x77665544, 0x8740), 0xFF774480),
    ("prmt.b32.f4e", "rrrr", (0x33221100, 0x77665544, 1), 0x44332211),
    ("xor.pred", "ppp", (1, 1), 0),
    ("selp.b16", "hhhp", (1, 2, 0), 2),
    ("slct.u32.s32", "rrrr", (1, 2, -1), 2),
    ("setp.lt.u32", "prr", (-1, 0), 0),
    ("setp.lt.and.s32", "prrp", (-1, 0, 0), 0),
    ("setp.ne.f32", "prr", (NAN, 0), 0),
    ("setp.neu.f32", "prr", (NAN, 0), 1),
    ("setp.geu.bf16", "phh", (0x7FFF, 0), 1),
    ("setp.eq.ftz.f32", "prr", (1, 0), 1),
    ("set.gt.u32.f32", "rrr", (f32(2), f32(1)), -1),
    ("set.gt.f32.s32", "rrr", (2, 1), f32(1)),
    ("set.gt.f16x2.f16x2", "rrr", (0x40000000, 0x3C003C00), 0x3C000000),
    ("testp.subnormal.f32", "pr", (1,), 1),
    ("add.rn.f32", "rrr", (f32(1), f32(2**-24)), f32(1)),
    ("add.rp.f32", "rrr", (f32(1), f32(2**-100)), f32(1) + 1),
    ("sub.rz.f64", "ddd", (f64(1), f64(2**-100)), f64(1) - 1),
    ("add.sat.f32", "rrr", (NAN, 0), 0),
    ("mul.ftz.f32", "rrr", (f32(2**-100), f32(-(2**-30))), f32(-0.0)),
    ("mul.rn.bf16x2", "rrr", (0x40004040, 0x40404040), 0x40C04110),
    ("add.rn.f16", "hhh", (0x3C00, 0x1000), 0x3C00),
    # Each product is a tie that only the tiny addend breaks.
    ("fma.rn.f32", "rrrr", (f32(1 + 2**-12), f32(1 + 2**-12), f32(2**-80)), f32(1 + 2**-11) + 1),
    ("fma.rn.bf16", "hhhh", (0x3F88, 0x3F88, 0x0080), 0x3F91),
    ("fma.rn.f64", "dddd", (f64(1 + 2**-30), f64(1 - 2**-30), f64(-1)), f64(-(2**-60))),
    ("fma.rm.f32", "rrrr", (f32(1), f32(1), f32(-(2**-80))), f32(1) - 1),
    ("fma.rn.relu.f16", "hhhh", (0xBC00, 0x3C00, 0), 0),
    ("div.rz.f32", "rrr", (f32(1), f32(3)), 0x3EAAAAAA),
    ("div.approx.f32", "rrr", (f32(2**127), f32(2**127)), 0),
    ("sqrt.rp.f32", "rr", (f32(2),), 0x3FB504F4),
    ("rcp.rn.f64", "dd", (f64(4),), f64(0.25)),
    ("rcp.approx.ftz.f64", "dd", (f64(3),), 0x3FD5555500000000),
    ("ex2.approx.ftz.f32", "rr", (f32(-130),), 0),
    ("ex2.approx.f16x2", "rr", (0x40003C00,), 0x44004000),
    ("min.f32", "rrr", (NAN, f32(1)), f32(1)),
    ("max.f32", "rrr", (f32(1), 0x7F800001), f32(1)),
    ("min.NaN.f32", "rrr", (0xFFC00000, f32(1)), NAN),
    ("min.f32", "rrr", (0, f32(-0.0)), f32(-0.0)),
    ("max.f64", "ddd", (f64(-0.0), 0), 0),
    ("max.bf16", "hhh", (0x7FC0, 0xBF80), 0xBF80),
    ("max.NaN.f16x2", "rrr", (0x7E003C00, 0x3C004000), 0x7FFF4000),
    ("neg.bf16x2", "rr", (0x80003F80,), 0x0000BF80),
    ("copysign.f32", "rrr", (f32(-1), f32(2)), f32(-2)),
    ("cvt.s32.s8", "rh", (0x180,), -128),
    ("cvt.s16.s8", "hh", (0x80,), -128),
    ("cvt.u8.u32", "hr", (0x1FF,), 0xFF),
    ("cvt.sat.s8.s32", "hr", (-1000,), -128),
    ("cvt.sat.u32.s64", "rd", (-1,), 0),
    ("cvt.rzi.s32.f32", "rr", (f32(-2.7),), -2),
    ("cvt.rni.s32.f32", "rr", (f32(2.5),), 2),
    ("cvt.rmi.s16.f16", "hh", (0xB800,), -1),
    ("cvt.rzi.s32.f32", "rr", (INF,), 2**31 - 1),
    ("cvt.rzi.s32.f32", "rr", (NAN,), 0),
    ("cvt.rzi.s64.f64", "dd", (f64(2**63),), 2**63 - 1),
    ("cvt.rzi.u64.f64", "dd", (f64(2**64 - 2048),), 2**64 - 2048),
    ("cvt.rzi.u32.f32", "rr", (f32(-5),), 0),
    ("cvt.rn.f32.u64", "rd", (2**63 + 2**39 + 1,), f32(2**63) + 1),
    ("cvt.rz.f32.s32", "rr", (2**31 - 1,), f32(2**31) - 1),
    ("cvt.rm.f64.s64", "dd", (-(2**62) - 1,), f64(-(2**62)) + 1),
    ("cvt.rpi.f32.f32", "rr", (f32(-0.5),), f32(-0.0)),
    ("cvt.rni.bf16.bf16", "hh", (0x4020,), 0x4000),
    ("cvt.sat.f32.f32", "rr", (f32(7),), f32(1)),
    ("cvt.rn.bf16.f64", "hd", (f64(1 + 2**-8 + 2**-40),), 0x3F81),
    ("cvt.rz.f16.f32", "hr", (f32(1e9),), 0x7BFF),
    ("cvt.rp.f32.f64", "rd", (f64(1e-300),), 1),
    ("cvt.rn.satfinite.f16.f32", "hr", (INF,), 0x7BFF),
    ("cvt.f32.bf16", "rh", (0xBF81,), 0xBF810000),
    ("cvt.rn.bf16x2.f32", "rrr", (f32(1), f32(2)), 0x3F804000),
    ("cvt.rn.satfinite.e4m3x2.f32", "hrr", (f32(1000), f32(1)), 0x7E38),
    ("cvt.rn.f16x2.e5m2x2", "rh", (0x3C40,), 0x3C004000),
    ("cvt.rna.tf32.f32", "rr", (0x3F801000,), 0x3F802000),
]


@pytest.mark.parametrize(("opcode", "widths", "sources", "expected"), CASES)
def test_instruction(opcode, widths, sources, expected):
    expected %= 2 ** {"p": 1, "h": 16, "r": 32, "d": 64}[widths[0]]
    assert evaluate(opcode, widths, *([source] * 3 for source in sources)) == [expected] * 3


@pytest.mark.parametrize("dtype", [np.int64, np.uint64])
def test_high_half_of_a_64_bit_product(dtype):
    a, b = np.random.default_rng(0).integers(0, 2**64, (2, 200), np.uint64).view(dtype).tolist()
    opcode = "mul.hi.s64" if dtype is np.int64 else "mul.hi.u64"
    assert evaluate(opcode, "ddd", a, b) == [(x * y >> 64) % 2**64 for x, y in zip(a, b, strict=True)]


def test_fma_rounds_once():
    a, b = np.random.default_rng(0).standard_normal((2, 200)).tolist()
    rows = [(x, y, -x * y) for x, y in zip(a, b, strict=True)]
    expected = [f64(float(Fraction(x) * Fraction(y) + Fraction(z))) for x, y, z in rows]
    assert evaluate("fma.rn.f64", "dddd", *([f64(row[at]) for row in rows] for at in range(3))) == expected


def test_carries_chain_through_words():
    body = """
    add.cc.u32 %r0, 0xffffffff, 1; addc.cc.u32 %r1, 0xffffffff, 0; addc.u32 %r2, 5, 0;
    mad.lo.cc.u32 %r3, 0xffffffff, 3, 4; madc.hi.u32 %r4, 0xffffffff, 3, 0;
    sub.cc.u32 %r5, 0, 1; subc.u32 %r5, 7, 0;
    st.global.v4.b32 [%buf0], {%r1, %r2, %r4, %r5};"""
    assert run(body, Unwritten(4), threads=1)[0].tolist() == [0, 6, 3, 6]


def test_lop3_and_packing():
    body = """
    lop3.b32 %r0, 0xf0, 0xcc, 0xaa, 0xca;
    mov.b32 {%h0, _}, 0x12345678; mov.b32 {_, %h1}, 0x12345678; mov.b32 %r1, {%h1, %h0};
    setp.lt.s32 %p0|%p1, 1, 2; selp.b32 %r2, 1, 0, %p0; selp.b32 %r3, 1, 0, %p1;
    st.global.v4.b32 [%buf0], {%r0, %r1, %r2, %r3};"""
    assert run(body, Unwritten(4), threads=1)[0].tolist() == [0xCA, 0x56781234, 1, 0]


def test_narrow_loads_extend_by_their_type():
    body = "ld.global.s8 %r0, [%buf0]; ld.global.u8 %r1, [%buf0]; st.global.v2.b32 [%buf1], {%r0, %r1};"
    assert run(body, np.int8([-2]), Unwritten(2, np.int32), threads=1)[1].tolist() == [-2, 254]


@pytest.mark.parametrize("line", ["frobnicate.b32 %r0, %r1;", "add.sideways.s32 %r0, %r1, %r1;", "add.f128 %r0, %r1;"])
def test_unknown_instruction_is_an_error_even_if_never_run(line):
    message = fault_of(f"ret; \n{line}".replace("ret;", "setp.eq.u32 %p0, 0, 0; @%p0 ret;"))
    assert f"error: unknown instruction `{line.split()[0]}`" in message
    assert message.startswith("k.ptx:13:1: ")


def test_hopper_instruction_is_refused_on_ampere():
    assert "needs sm_90" in fault_of("fence.proxy.async;", arch="sm_80")
