"""Races are found from happens-before order: in each faulty form here, the simulator's own schedule is harmless."""

import re
import struct
from contextlib import nullcontext

import numpy as np
import pytest

from sim.harness import Unwritten, fault_of, kernel_text, run, without
from texpr_mlir.sim.faults import Fault
from texpr_mlir.sim.gpu import Gpu
from texpr_mlir.sim.kernel import load_kernel
from texpr_mlir.sim.launch import Machine
from texpr_mlir.sim.machine.grid import Grid
from texpr_mlir.sim.ptx.syntax import parse

ZERO = np.zeros(1, np.uint32)


def exchange(distance, between):
    """Each thread writes its word of shared memory, and reads that of thread `t ^ distance`."""
    return f"""st.shared.b32 [%own], %t; {between}
    xor.b32 %r0, %own, {4 * distance}; ld.shared.b32 %r1, [%r0]; st.global.b32 [%mine0], %r1;"""


@pytest.mark.parametrize(
    ("distance", "between", "ordered"),
    [
        (0, "", True),
        (1, "", False),
        (1, "shfl.sync.idx.b32 %r5, %t, 0, 31, -1;", False),
        (1, "membar.cta;", False),
        (1, "bar.warp.sync -1;", True),
        (32, "bar.warp.sync -1;", False),
        (64, "bar.sync 0;", True),
        (32, "shr.u32 %r5, %t, 6; bar.sync %r5, 64;", True),
        (64, "shr.u32 %r5, %t, 6; bar.sync %r5, 64;", False),
        # Order is transitive: warps meet in pairs, and then in the other pairs.
        (
            96,
            "shr.u32 %r5, %t, 6; bar.sync %r5, 64; bfe.u32 %r5, %t, 5, 1; add.u32 %r5, %r5, 2; bar.sync %r5, 64;",
            True,
        ),
    ],
)
def test_read_after_write(distance, between, ordered):
    arguments = exchange(distance, between), Unwritten(256)
    if ordered:
        assert run(*arguments, threads=128, blocks=2, shared=512)[0].tolist() == [t ^ distance for t in range(128)] * 2
    else:
        assert "race in shared memory" in fault_of(*arguments, threads=128, blocks=2, shared=512)


def test_race_gives_both_places():
    body = ".loc 1 3 1\nst.shared.b32 [%own], %t;\n.loc 1 8 5\nld.shared.b32 %r0, [%smem];"
    message = fault_of(body, shared=128, header='.file 1 "f.texpr"')
    assert message.startswith("f.texpr:8:5: error: race in shared memory")
    assert "run by thread 1 of block 0" in message
    assert "`st.shared.b32` at f.texpr:3:1 (k.ptx:13), by thread 0 of block 0" in message


def test_write_must_follow_every_reader_and_not_just_the_last():
    body = """
    setp.eq.u32 %p0, %t, 95; @%p0 st.shared.b32 [%smem], 1; bar.sync 0;
    ld.shared.b32 %r0, [%smem];
    setp.ge.u32 %p1, %t, FIRST; @%p1 bar.sync 1, 96 - FIRST; @%p0 st.shared.b32 [%smem], 2;"""
    run(body.replace("96 - FIRST", "96").replace("FIRST", "0"), threads=96, shared=4)
    message = fault_of(body.replace("96 - FIRST", "64").replace("FIRST", "32"), threads=96, shared=4)
    assert "write of 4 bytes after another thread's read" in message


def test_reads_on_either_side_of_a_barrier_are_kept_apart():
    body = """
    setp.eq.u32 %p0, %t, 0; setp.eq.u32 %p1, %t, 1; @%p0 ld.global.b32 %r0, [%buf0]; bar.sync 0;
    @%p1 ld.global.b32 %r0, [%buf0]; @WRITER st.global.b32 [%buf0], 5;"""
    assert run(body.replace("WRITER", "%p1"), ZERO)[0][0] == 5
    assert "race in global memory" in fault_of(body.replace("WRITER", "%p0"), ZERO)


def test_neighbouring_bytes_do_not_race_but_overlapping_widths_do():
    body = """
    st.shared.b32 [%own], 0; bar.sync 0; add.u32 %r0, %smem, %t; st.shared.b8 [%r0], %t; bar.sync 1;
    ld.shared.v4.b32 {%r0, %r1, %r2, %r3}, [%smem]; st.global.b32 [%mine0], %r1;"""
    assert run(body, Unwritten(32), shared=128)[0][0] == 0x07060504
    for barrier in ("bar.sync 0;", "bar.sync 1;"):
        assert "race" in fault_of(without(body, barrier), Unwritten(32), shared=128)


def test_arrive_releases_and_does_not_acquire():
    body = """
    setp.lt.u32 %p0, %t, 32; xor.b32 %r0, %own, 128; st.shared.b32 [%own], %t;
    @%p0 bar.arrive 1, 64; @!%p0 bar.sync 1, 64; @READER ld.shared.b32 %r1, [%r0];"""
    run(body.replace("READER", "!%p0"), threads=64, shared=256)
    assert "race" in fault_of(body.replace("READER", "%p0"), threads=64, shared=256)


def test_two_teams_cannot_share_a_barrier_without_an_order():
    body = "setp.lt.u32 %p0, %t, 64; @%p0 bar.sync 1, 64; bar.sync 0; @!%p0 bar.sync 1, 64;"
    run(body, threads=128)
    assert "race at a barrier" in fault_of(without(body, "bar.sync 0;"), threads=128)


def test_barrier_does_not_wait_for_warps_that_have_exited():
    body = "setp.ge.u32 %p0, %t, 40; @%p0 bra END; bar.sync 0; st.global.b32 [%mine0], 1; END:"
    assert run(body, np.zeros(96, np.uint32), threads=96)[0].sum() == 40


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("shr.u32 %r0, %t, 5; bar.sync %r0;", "deadlock: 64 threads wait for other threads to arrive"),
        ("bar.sync 1, 96;", "deadlock"),
        ("bar.sync 1, 32;", "64 threads arrive at barrier 1, which waits for 32"),
        ("mov.b32 %r0, 48; bar.sync 1, %r0;", "whole warps"),
        ("mov.b32 %r0, 16; bar.sync %r0;", "barrier 16 does not exist"),
        ("setp.lt.u32 %p0, %t, 8; @%p0 bar.sync 0; @!%p0 bar.sync 0;", "deadlock"),
    ],
)
def test_misused_barrier(body, expected):
    assert expected in fault_of(body, threads=64)


@pytest.mark.parametrize("blocks", [2, 700])
def test_barrier_does_not_order_blocks(blocks):
    body = f"""
    ld.global.b32 %r0, [%buf0]; bar.sync 0;
    setp.eq.u32 %p0, %gid, {32 * (blocks - 1)}; @%p0 st.global.b32 [%buf0], 1;"""
    assert "race in global memory" in fault_of(body, ZERO, blocks=blocks)


def test_only_strong_stores_may_collide():
    for store in ("st.relaxed.gpu", "st.volatile"):
        assert run(f"{store}.global.b32 [%buf0], %gid;", Unwritten(1), blocks=3)[0][0] < 96
    assert "race" in fault_of("st.global.b32 [%buf0], 1;", Unwritten(1))
    assert "race" in fault_of("red.global.add.u32 [%buf0], 1; ld.global.b32 %r0, [%buf0];", ZERO)


LAST_BLOCK_SUMS = """
st.global.b32 [%mine0], %gid; bar.sync 0; setp.ne.u32 %p0, %t, 0; @%p0 ret;
fence.acq_rel.gpu; atom.global.add.u32 %r0, [%buf1], 1; setp.ne.u32 %p0, %r0, 19; @%p0 ret;
membar.gl; ld.global.b32 %r1, [%buf0+20]; ld.global.b32 %r2, [%buf0+40000]; add.u32 %r1, %r1, %r2;
st.global.b32 [%buf1], %r1;"""


def test_fences_around_an_atomic_order_blocks():
    arguments, shape = (Unwritten(20480), ZERO), {"blocks": 20, "threads": 1024}
    assert run(LAST_BLOCK_SUMS, *arguments, **shape)[1][0] == 10005
    for needed in ("bar.sync 0;", "fence.acq_rel.gpu;", "membar.gl;"):
        assert "race in global memory" in fault_of(without(LAST_BLOCK_SUMS, needed), *arguments, **shape)


@pytest.mark.parametrize(("old", "new"), [("acq_rel.gpu", "acq_rel.cta"), ("membar.gl", "fence.acq_rel.cluster")])
def test_a_fence_orders_only_its_scope(old, new):
    body = without(LAST_BLOCK_SUMS, old, new).replace("40000", "400")
    assert "race in global memory" in fault_of(body, Unwritten(640), ZERO, blocks=20)


def test_fences_of_a_block_order_its_threads_in_global_memory():
    body = """st.global.b32 [%mine0], %t; membar.cta; atom.global.add.u32 %r0, [%buf1], 1;
    setp.ne.u32 %p0, %r0, 63; @%p0 ret; fence.acq_rel.cta; ld.global.b32 %r1, [%buf0+20];"""
    run(body, Unwritten(64), ZERO, threads=64)


MESSAGE = """
setp.eq.u32 %p0, %block, 1; @%p0 bra SEND; mov.b32 %r1, 0;
POLL: ld.acquire.gpu.global.b32 %r0, [%buf1]; add.u32 %r1, %r1, 0; setp.eq.u32 %p1, %r0, 0; @%p1 bra POLL;
ld.global.b32 %r0, [%buf0]; st.global.b32 [%buf2], %r0; bra END;
SEND: st.global.b32 [%buf0], 42; st.release.gpu.global.b32 [%buf1], 1; END:"""


@pytest.mark.parametrize("backoff", ["%r1, 0", "%r1, 1"])
@pytest.mark.parametrize("branch", ["@%p0 bra SEND;", "@!%p0 bra RECEIVE; bra SEND; RECEIVE:"])
def test_a_polling_thread_lets_the_sender_run(backoff, branch):
    body = MESSAGE.replace("%r1, %r1, 0", f"%r1, {backoff}").replace("@%p0 bra SEND;", branch)
    assert run(body, Unwritten(1), ZERO, Unwritten(1), blocks=2, threads=1)[2][0] == 42


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [("acquire", "relaxed", "race"), ("release", "relaxed", "race"), ("[%buf1], 1", "[%buf1], 0", "deadlock")],
)
def test_broken_message(old, new, expected):
    assert expected in fault_of(without(MESSAGE, old, new), Unwritten(1), ZERO, Unwritten(1), blocks=2, threads=1)


def test_lock_is_passed_among_the_lanes_of_a_warp():
    body = """
    LOCK: atom.acquire.gpu.global.cas.b32 %r0, [%buf0], 0, 1; setp.ne.u32 %p0, %r0, 0; @%p0 bra LOCK;
    ld.global.b32 %r1, [%buf1]; add.u32 %r1, %r1, 1; st.global.b32 [%buf1], %r1;
    st.release.gpu.global.b32 [%buf0], 0;"""
    assert run(body, ZERO, ZERO, blocks=2, threads=20)[1][0] == 40


def test_read_only_load_of_what_the_launch_wrote():
    body = "st.global.b32 [%mine0], %t; bar.sync 0; ld.global.nc.b32 %r0, [%buf0];"
    run(without(body, ".nc"), Unwritten(32))
    assert "read-only cache" in fault_of(body, Unwritten(32))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("WAIT ld.global.b32 %r0, [%buf0]; ld.global.nc.b32 %r0, [%buf1];", None),
        ("ld.global.b32 %r0, [%buf1]; WAIT", "touches global memory before `griddepcontrol.wait`"),
        ("setp.eq.u32 %p0, %t, 0; @%p0 WAIT ld.global.b32 %r0, [%buf1];", "before `griddepcontrol.wait`"),
        ("WAIT ld.global.nc.b32 %r0, [%buf0];", "through the read-only cache what a kernel that it overlaps may write"),
        ("", "has no `griddepcontrol.wait`"),
    ],
)
def test_a_kernel_that_starts_early_waits_before_it_touches_memory(body, message):
    machine = Machine(Gpu())
    addresses = [machine.memory.allocate(128) for _ in range(2)]
    machine.memory.write(addresses[1], bytes(128))

    def start(body, overlaps):
        kernel = load_kernel(parse(kernel_text(body.replace("WAIT", "griddepcontrol.wait;"), 2), "k.ptx"), "k")
        machine.run(kernel, Grid((1, 1, 1), (32, 1, 1), 0, overlaps), struct.pack("2Q", *addresses), {})

    start("st.global.b32 [%mine0], %t;", overlaps=False)
    with pytest.raises(Fault, match=re.escape(message)) if message else nullcontext():
        start(body, overlaps=True)
    start(body, overlaps=False)
