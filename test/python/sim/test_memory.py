"""Bounds, alignment, memory that was never written, and atomics."""

import struct

import ml_dtypes
import numpy as np
import pytest

from sim.harness import Unwritten, fault_of, kernel_text, run
from texpr_mlir.sim.gpu import Gpu
from texpr_mlir.sim.kernel import load_kernel
from texpr_mlir.sim.launch import Machine
from texpr_mlir.sim.machine.grid import Grid
from texpr_mlir.sim.ptx.syntax import parse

WORDS = np.arange(32, dtype=np.uint32)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("ld.global.b32 %r0, [%mine0+4];", "read of 4 bytes is out of bounds"),
        ("ld.global.b32 %r0, [%mine0+-4];", "byte -4 of an allocation of 128 bytes"),
        ("mov.b64 %d0, 0; st.global.b8 [%d0], %r0;", "address 0x0, which is in no allocation"),
        ("st.shared.b32 [%own+4], %t;", "byte 128 of the block's 128 bytes of shared memory"),
        (".local .b32 one; st.local.b32 [one+16], %t;", "byte 16 of the thread's local memory"),
        ("ld.global.v2.b32 {%r0, %r1}, [%mine0];", "read of 8 bytes is misaligned"),
        ("cvta.shared.u64 %d0, smem; ld.global.b32 %r0, [%d0];", "in shared memory, the wrong space"),
        ("ld.shared.b32 %r0, [%own];", "shared memory that was never written"),
        ("st.global.b16 [%mine1], %h0; ld.global.b32 %r0, [%mine1];", "global memory that was never written"),
        ("red.global.add.u32 [%mine1], 1;", "global memory that was never written"),
    ],
)
def test_bad_access(body, expected):
    assert expected in fault_of(body, WORDS, Unwritten(32), shared=128)


def test_generic_addresses_reach_each_space():
    body = """
    cvt.u64.u32 %d0, %own; cvta.shared.u64 %d0, %d0; ld.b32 %r0, [%mine0]; st.b32 [%d0], %r0;
    ld.shared.b32 %r1, [%own]; st.b32 [%mine1], %r1;"""
    assert run(body, WORDS, Unwritten(32), shared=128)[1].tolist() == WORDS.tolist()


def test_shared_memory_starts_unwritten_in_every_block():
    body = "setp.lt.u32 %p0, %block, LIMIT; @%p0 st.shared.b32 [%own], %t; ld.shared.b32 %r0, [%own];"
    run(body.replace("LIMIT", "600"), blocks=600, shared=128)
    assert "thread 0 of block 599" in fault_of(body.replace("LIMIT", "599"), blocks=600, shared=128)


def test_fault_quotes_the_source_line(tmp_path):
    source = tmp_path / "é.texpr"
    source.write_text("first\n  y = x[i + 1]\n")
    header = '.file 1 "{}"'.format(str(source).replace("é", r"\303\251"))
    message = fault_of(".loc 1 2 7\n.loc 1 0 0\nld.global.b32 %r0, [%mine0+4];", WORDS, header=header)
    assert message.startswith(f"{source}:2:7: error: read of 4 bytes is out of bounds\n  y = x[i + 1]\n      ^\n")
    assert "thread 31 of block 0" in message


def test_huge_allocation_costs_only_what_is_touched():
    machine = Machine(Gpu())
    base = machine.memory.allocate(2**34 + 128)
    ptx = kernel_text("st.global.b32 [%mine0], %t; add.s64 %d0, %mine0, 0x400000000; st.global.b32 [%d0], %t;", 1)
    machine.run(load_kernel(parse(ptx, "k.ptx"), "k"), Grid((1, 1, 1), (32, 1, 1)), struct.pack("Q", base), {})
    assert machine.memory.read(base + 2**34, 128) == WORDS.tobytes()
    assert machine.memory.read(base + 2**33, 2) == b"\xff\xff"


@pytest.mark.parametrize(
    ("line", "initial", "expected"),
    [
        ("red.global.add.u32 [%buf0], %gid;", np.uint32([1]), 1 + 127 * 64),
        ("neg.s32 %r0, %gid; red.global.min.s32 [%buf0], %r0;", np.int32([1]), -127),
        ("neg.s32 %r0, %gid; red.global.max.u32 [%buf0], %r0;", np.int32([1]), -1),
        ("red.global.inc.u32 [%buf0], 9;", np.uint32([0]), 8),
        ("red.global.add.f32 [%buf0], 0.5;", np.float32([1]), 65),
        ("red.global.add.f64 [%buf0], 0.5;", np.float64([1]), 65),
        ("mov.b16 %h0, 0x3c00; red.global.add.noftz.f16 [%buf0], %h0;", np.float16([2000]), 2048),
        ("mov.b16 %h0, 1; red.global.add.noftz.f16 [%buf0], %h0;", np.float16([0]), 2**-17),
        ("mov.b16 %h0, 0xbf80; red.global.add.noftz.bf16 [%buf0], %h0;", np.array([3], ml_dtypes.bfloat16), -125),
    ],
)
def test_colliding_atomics_all_count(line, initial, expected):
    assert run(line, initial, blocks=4)[0][0] == expected


def test_atomic_gives_each_lane_its_own_ticket():
    body = "atom.global.add.u32 %r0, [%buf0], 1; st.global.b32 [%mine1], %r0;"
    assert sorted(run(body, np.uint32([0]), Unwritten(64), blocks=2)[1]) == list(range(64))


BYTE_INCREMENT = """
ld.global.b32 %r0, [%buf0+4];
RETRY: add.s32 %r1, %r0, ONE; atom.global.cas.b32 %r2, [%buf0+4], %r0, %r1;
setp.ne.b32 %p0, %r2, %r0; mov.b32 %r0, %r2; @%p0 bra RETRY;"""


def test_swap_may_overhang_its_allocation_if_it_leaves_the_rest_alone():
    assert run(BYTE_INCREMENT.replace("ONE", "1"), np.zeros(5, np.uint8), blocks=2)[0].tolist() == [0, 0, 0, 0, 64]
    assert "out of bounds" in fault_of(BYTE_INCREMENT.replace("ONE", "256"), np.zeros(5, np.uint8))


def test_swap_may_cover_unwritten_bytes_if_it_leaves_them_alone():
    body = "st.global.b8 [%buf0+4], 0;" + BYTE_INCREMENT
    assert run(body.replace("ONE", "1"), Unwritten(8, np.uint8), threads=1)[0][4] == 1
    assert "never written" in fault_of(body.replace("ONE", "256"), Unwritten(8, np.uint8), threads=1)


def test_widened_load_may_cover_unwritten_bytes_that_it_does_not_use():
    body = """
    st.shared.v2.b32 [smem], {%t, 7}; .pragma "used_bytes_mask MASK";
    ld.shared.v4.b32 {%r0, %r1, %r2, %r3}, [smem]; st.global.b32 [%mine0], %r1;"""
    assert run(body.replace("MASK", "0xff"), Unwritten(1), threads=1, shared=16)[0].tolist() == [7]
    assert "never written" in fault_of(body.replace("MASK", "0xfff"), Unwritten(1), threads=1, shared=16)


def test_unwritten_local_memory_holds_a_nan():
    body = ".local .b32 one; ld.local.b32 %r0, [one]; st.global.b32 [%mine0], %r0;"
    assert np.isnan(run(body, Unwritten(32, np.float32))[0]).all()
