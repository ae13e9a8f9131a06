"""Branches, calls, and what the lanes of a warp do together."""

import pytest

from sim.harness import Unwritten, fault_of, run
from texpr_mlir.sim.gpu import Gpu
from texpr_mlir.sim.launch import Machine

STORE = "st.global.b32 [%mine0], %r0;"


def results(body, threads=32, blocks=1, **options):
    return run(body + STORE, Unwritten(threads * blocks), threads=threads, blocks=blocks, **options)[0].tolist()


def test_lanes_meet_again_after_a_loop_whose_exit_comes_first_in_the_text():
    body = """
    mov.b32 %r0, 0; mov.b32 %r1, 0; bra LOOP;
    AFTER: activemask.b32 %r2; popc.b32 %r2, %r2; add.s32 %r0, %r0, %r2; bra END;
    LOOP: add.s32 %r0, %r0, %r1; add.s32 %r1, %r1, 1; setp.gt.s32 %p0, %r1, %t; @%p0 bra AFTER; bra LOOP;
    END:"""
    assert results(body, threads=40, blocks=2) == [t * (t + 1) // 2 + (32 if t < 32 else 8) for t in range(40)] * 2


def test_indexed_branch():
    body = """
    TABLE: .branchtargets A, B, C;
    rem.u32 %r1, %t, 3; brx.idx %r1, TABLE;
    A: mov.b32 %r0, 10; bra END; B: mov.b32 %r0, 20; bra END; C: mov.b32 %r0, 30; END:"""
    assert results(body, threads=4) == [10, 20, 30, 10]


def test_scopes_have_their_own_registers_and_labels():
    scope = "{ .reg .b32 %t; mov.b32 %t, 100; bra SKIP; mov.b32 %t, 0; SKIP: add.s32 %r0, %r0, %t; }"
    assert results(f"mov.b32 %r0, %t; {scope} {scope} add.s32 %r0, %r0, %t;", threads=2) == [200, 202]


def test_call_with_local_memory_and_a_table():
    header = """
    .global .align 4 .b8 table[8] = {7, 0, 0, 0, 9};
    .func (.param .b32 out) look_up(.param .b32 in) {
      .local .align 8 .b8 depot[8]; .reg .b32 %r<3>; .reg .b64 %a;
      ld.global.nc.v2.b16 {%r1, _}, [table]; ld.global.b32 %r2, [table+4]; st.local.v2.b32 [depot], {%r1, %r2};
      ld.param.b32 %r0, [in]; mov.b64 %a, depot; cvta.local.u64 %a, %a; mad.wide.u32 %a, %r0, 4, %a;
      ld.b32 %r0, [%a]; st.param.b32 [out], %r0; ret;
    }"""
    body = """and.b32 %r1, %t, 1;
    { .param .b32 a; .param .b32 b; st.param.b32 [a], %r1; call.uni (b), look_up, (a); ld.param.b32 %r0, [b]; }"""
    assert results(body, threads=3, header=header) == [7, 9, 7]


def test_three_dimensional_launch_in_several_batches():
    position = "".join(
        f"mov.u32 %r1, %{name}.{axis}; mov.u32 %r2, %n{name}.{axis}; mad.lo.u32 %r0, %r0, %r2, %r1;"
        for name in ("ctaid", "tid")
        for axis in "zyx"
    )
    body = f"mov.b32 %r0, 0; {position} mad.wide.u32 %d0, %r0, 4, %buf0; st.global.b32 [%d0], %r0;"
    (out,) = run(body, Unwritten(630 * 30), blocks=(7, 9, 10), threads=(5, 3, 2))
    assert out.tolist() == list(range(630 * 30))


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("shfl.sync.bfly.b32 %r0, %t, 5, 31, -1;", lambda t: t ^ 5),
        ("shfl.sync.idx.b32 %r0, %t, 3, 0x181f, -1;", lambda t: t // 8 * 8 + 3),
        ("shfl.sync.up.b32 %r0, %t, 2, 0, -1;", lambda t: t - 2 if t % 32 >= 2 else t),
        (
            "shfl.sync.down.b32 %r1|%p0, %t, 4, 0x101f, -1; selp.b32 %r0, %r1, 0, %p0;",
            lambda t: (t + 4) * (t % 16 < 12),
        ),
        ("setp.lt.u32 %p0, %t, 35; vote.sync.ballot.b32 %r0, %p0, -1;", lambda t: 2**32 - 1 if t < 32 else 7),
        ("setp.lt.u32 %p0, %t, 35; vote.sync.all.pred %p0, %p0, -1; selp.b32 %r0, 1, 0, %p0;", lambda t: t < 32),
        ("elect.sync _|%p0, -1; selp.b32 %r0, 1, 0, %p0;", lambda t: t % 32 == 0),
        ("redux.sync.add.s32 %r0, %t, -1;", lambda t: 496 + t // 32 * 1024),
        ("shr.u32 %r1, %t, 4; match.any.sync.b32 %r0, %r1, -1;", lambda t: 0xFFFF << t % 32 // 16 * 16),
    ],
)
def test_warp_exchange(line, expected):
    assert results(line, threads=64) == [expected(t) for t in range(64)]


def test_shuffle_waits_for_lanes_that_are_held_up():
    body = """
    setp.lt.u32 %p0, %t, 16; @%p0 bra JOIN; bar.warp.sync 0xffff0000;
    JOIN: shfl.sync.bfly.b32 %r0, %t, 16, 31, -1;"""
    assert results(body) == [t ^ 16 for t in range(32)]


def test_shuffle_that_lanes_never_reach_is_a_deadlock():
    body = "setp.lt.u32 %p0, %t, 16; @%p0 shfl.sync.bfly.b32 %r0, %t, 1, 31, MASK; bar.sync 0; @!%p0 mov.b32 %r0, 0;"
    assert results(body.replace("MASK", "0xffff"))[:4] == [1, 0, 3, 2]
    assert "deadlock: 16 threads wait for the other lanes" in fault_of(body.replace("MASK", "-1"))


def test_endless_loop_is_reported():
    body = "mov.b32 %r0, 0; LOOP: add.s32 %r0, %r0, STEP; setp.lt.s32 %p0, %r0, 100; @%p0 bra LOOP;"
    assert results(body.replace("STEP", "1"), threads=1) == [100]
    assert "deadlock: 32 threads spin in a loop" in fault_of(body.replace("STEP", "0"))


def test_short_loop_that_starts_again_is_not_endless():
    body = """
    mov.b32 %r0, 0;
    OUTER: mov.b32 %r1, 0;
    INNER: add.s32 %r1, %r1, 1; setp.lt.s32 %p0, %r1, 2; @%p0 bra INNER;
    add.s32 %r0, %r0, %r1; setp.lt.s32 %p0, %r0, 200; @%p0 bra OUTER;"""
    assert results(body, threads=1) == [200]


def test_trap_names_its_thread():
    message = fault_of("setp.eq.u32 %p0, %gid, 37; @%p0 trap;", blocks=2)
    assert "the kernel ran `trap`" in message
    assert "thread 5 of block 1" in message


def test_instructions_are_counted_by_warp():
    machine = Machine(Gpu())
    run("setp.lt.u32 %p0, %t, 33; @%p0 st.global.b32 [%mine0], %t;", Unwritten(96), threads=96, machine=machine)
    assert (machine.instructions["setp.lt.u32"], machine.instructions["st.global.b32"]) == (3, 2)
    assert machine.memory.checker.report.bytes_written == 33 * 4
