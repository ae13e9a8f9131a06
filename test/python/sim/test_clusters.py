"""Clusters: their registers and barrier, and the shared memory of other blocks."""

import numpy as np
import pytest

from sim.harness import Unwritten, fault_of, kernel_text, run, without
from sim.test_copies import wait
from texpr_mlir.sim.driver.limits import cluster_problem
from texpr_mlir.sim.kernel import load_kernel
from texpr_mlir.sim.machine.grid import Grid
from texpr_mlir.sim.ptx.syntax import parse


@pytest.mark.parametrize(
    ("register", "expected"),
    [
        ("%cluster_ctarank", [0, 1, 2, 0, 1, 2]),
        ("%cluster_ctaid.x", [0, 1, 2, 0, 1, 2]),
        ("%cluster_nctarank", [3] * 6),
        ("%clusterid.x", [0, 0, 0, 1, 1, 1]),
        ("%nclusterid.x", [2] * 6),
        ("%smem", [1024 + (rank << 24) for rank in (0, 1, 2, 0, 1, 2)]),
    ],
)
def test_registers(register, expected):
    body = f"mov.u32 %r0, {register}; st.global.b32 [%mine0], %r0;"
    assert run(body, Unwritten(6), blocks=6, threads=1, cluster=3)[0].tolist() == expected


FIRST, LAST = "barrier.cluster.arrive; barrier.cluster.wait;", "barrier.cluster.arrive.aligned; barrier.cluster.wait ;"
PEER = "mov.u32 %r0, %cluster_ctarank; xor.b32 %r0, %r0, 1;"
SWAP = f"""st.shared.b32 [%own], %gid; {FIRST} {PEER} mapa.shared::cluster.u32 %r1, %own, %r0;
ld.shared::cluster.b32 %r2, [%r1]; st.global.b32 [%mine0], %r2; {LAST}"""
PAIRS = {"blocks": 4, "cluster": 2, "shared": 256}


def test_blocks_read_each_others_memory():
    assert run(SWAP, Unwritten(128), **PAIRS)[0].tolist() == [t ^ 32 for t in range(128)]
    generic = "cvt.u64.u32 %d0, %own; cvta.shared.u64 %d0, %d0; mapa.u64 %d0, %d0, %r0; ld.b32 %r2, [%d0];"
    body = without(SWAP, "ld.shared::cluster.b32 %r2, [%r1];", generic)
    assert run(body, Unwritten(128), **PAIRS)[0].tolist() == [t ^ 32 for t in range(128)]


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (FIRST, "bar.sync 0;", "race in shared memory"),
        (LAST, "", "may exit before this access"),
        (LAST, "barrier.cluster.arrive;", "may exit before this access"),
        ("ld.shared::cluster", "ld.shared", "in the block of rank 1"),
        ("%r0, %r0, 1;", "%r0, %r0, 2;", "out of bounds"),
        ("barrier.cluster.wait;", "", "race in shared memory"),
        ("barrier.cluster.arrive;", "", "where it has not arrived"),
        ("barrier.cluster.arrive;", "barrier.cluster.arrive;" * 2, "twice"),
        (FIRST, "mapa.shared::cluster.u32 %r1, %own, 1; st.shared::cluster.b32 [%r1+128], 0;", "may not have started"),
    ],
)
def test_broken_swap(old, new, expected):
    assert expected in fault_of(without(SWAP, old, new), Unwritten(128), **PAIRS)


RELEASE = "@%p0 mbarrier.arrive.shared::cluster.b64 _, [%r5];"
MULTICAST = f"""setp.eq.u32 %p0, %t, 0; {PEER}
@%p0 mbarrier.init.shared.b64 [smem+128], 1; @%p0 mbarrier.init.shared.b64 [smem+136], 1;
@%p0 fence.mbarrier_init.release.cluster; {FIRST}
mad.lo.u32 %r1, %r0, 64, %smem; mad.wide.u32 %d0, %r0, 64, %buf0; mov.b16 %h0, 3;
@%p0 mbarrier.arrive.expect_tx.shared.b64 _, [smem+128], 128;
@%p0 cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster
    [%r1], [%d0], 64, [smem+128], %h0;
{wait("smem+128", 0)} ld.shared.b32 %r2, [%own]; st.global.b32 [%mine1], %r2; bar.warp.sync -1;
add.u32 %r5, %smem, 136; mapa.shared::cluster.u32 %r5, %r5, %r0; {RELEASE} {wait("smem+136", 0)}"""
WORDS = np.arange(32, dtype=np.uint32) + 7


def test_multicast_fills_each_block_and_an_arrival_lets_it_exit():
    assert run(MULTICAST, WORDS, Unwritten(128), **PAIRS)[1].tolist() == WORDS.tolist() * 4


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (FIRST, "bar.sync 0;", "race in shared memory"),
        (wait("smem+128", 0), "", "before the wait"),
        (wait("smem+136", 0), "", "may exit before this access"),
        (wait("smem+136", 0), wait("%r5", 0), "out of bounds"),
        (RELEASE, "", "deadlock"),
        ("%h0, 3;", "%h0, 1;", "deadlock"),
        ("%h0, 3;", "%h0, 7;", "must name blocks of a cluster of 2"),
    ],
)
def test_broken_multicast(old, new, expected):
    assert expected in fault_of(without(MULTICAST, old, new), WORDS, Unwritten(128), **PAIRS)


RELAXED = "barrier.cluster.arrive.relaxed; barrier.cluster.wait;"
MAIL = f"""setp.eq.u32 %p0, %t, 0; {PEER} @%p0 mbarrier.init.shared.b64 [smem+128], 1;
@%p0 fence.mbarrier_init.release.cluster; {RELAXED} @%p0 mbarrier.arrive.expect_tx.shared.b64 _, [smem+128], 128;
add.u32 %r5, %smem, 128; mapa.shared::cluster.u32 %r5, %r5, %r0; mapa.shared::cluster.u32 %r6, %own, %r0;
st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.b32 [%r6], %gid, [%r5];
{wait("smem+128", 0)} ld.shared.b32 %r2, [%own]; st.global.b32 [%mine0], %r2;"""


def test_asynchronous_stores_need_no_barrier_at_the_end():
    assert run(MAIL, Unwritten(128), **PAIRS)[0].tolist() == [t ^ 32 for t in range(128)]


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (RELAXED, "bar.sync 0;", "race in shared memory"),
        ("@%p0 fence.mbarrier_init.release.cluster;", "", "race in shared memory"),
        (wait("smem+128", 0), "", "before the wait"),
        (RELAXED, f"st.shared.b32 [%own], 0; {RELAXED}", "race in shared memory"),
        ("[%r6], %gid", "[%own], %gid", "different blocks"),
        ("[smem+128], 128;", "[smem+128], 132;", "deadlock"),
    ],
)
def test_broken_asynchronous_stores(old, new, expected):
    assert expected in fault_of(without(MAIL, old, new), Unwritten(128), **PAIRS)


def test_a_relaxed_barrier_orders_only_what_a_fence_has_released():
    assert "race in shared memory" in fault_of(without(SWAP, FIRST, RELAXED), Unwritten(128), **PAIRS)
    fenced = without(SWAP, FIRST, f"fence.acq_rel.cluster; {RELAXED}")
    assert run(fenced, Unwritten(128), **PAIRS)[0].tolist() == [t ^ 32 for t in range(128)]


@pytest.mark.parametrize(("cluster", "blocks", "expected"), [(2, 3, "whole clusters of 2"), (16, 16, "from 1 to 8")])
def test_launch_that_the_driver_would_refuse(cluster, blocks, expected):
    program = load_kernel(parse(kernel_text("", 0, cluster=cluster), "k.ptx"), "k").program
    assert expected in cluster_problem(program, Grid((blocks, 1, 1), (32, 1, 1)))
