"""`cp.async`, mbarriers and the tensor memory accelerator."""

import numpy as np
import pytest

from sim.harness import Unwritten, fault_of, run, without
from texpr_mlir.sim.tensor_map import TensorMap

WORDS = np.arange(64, dtype=np.uint32) + 1000
COPY = """
cp.async.ca.shared.global [%own], [%mine0], 4; cp.async.commit_group;
cp.async.ca.shared.global [%own+128], [%mine0+128], 4; cp.async.commit_group ;
cp.async.wait_group 1; bar.sync 0; xor.b32 %r0, %own, 4; ld.shared.b32 %r1, [%r0]; st.global.b32 [%mine1], %r1;
cp.async.wait_all;"""


def test_copy_is_visible_after_its_wait_and_a_barrier():
    assert run(COPY, WORDS, Unwritten(32), shared=256)[1].tolist() == [1000 + (t ^ 1) for t in range(32)]


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("cp.async.wait_group 1;", "", "before the wait for an asynchronous write"),
        ("cp.async.commit_group;", "", "before the wait"),
        ("[%r0]", "[%r0+128]", "before the wait"),
        ("bar.sync 0;", "", "race in shared memory"),
        ("cp.async.wait_group 1; bar.sync 0;", "bar.sync 0; cp.async.wait_group 1;", "race in shared memory"),
        ("[%mine1]", "[%mine0+128]", "before the wait for an asynchronous read"),
        ("cp.async.wait_all;", "", "the block exits with no wait"),
    ],
)
def test_broken_copy(old, new, expected):
    assert expected in fault_of(without(COPY, old, new), WORDS, Unwritten(32), shared=256)


def test_short_copy_reads_only_what_it_is_told_to():
    body = """
    mad.lo.u32 %r0, %t, 16, %smem; mad.wide.u32 %d0, %t, 16, %buf0; mad.wide.u32 %d1, %t, 16, %buf1;
    mad.lo.s32 %r1, %t, -16, 20; max.s32 %r1, %r1, 0; min.s32 %r1, %r1, 16;
    cp.async.cg.shared.global [%r0], [%d0], 16, %r1; cp.async.wait_all;
    ld.shared.v2.b64 {%d2, %d3}, [%r0]; st.global.v2.b64 [%d1], {%d2, %d3};"""
    assert run(body, WORDS[:5], Unwritten(12), threads=3, shared=48)[1].tolist() == [*WORDS[:5], *[0] * 7]


def wait(address, parity):
    return f"{{ .reg .pred p; AGAIN: mbarrier.try_wait.parity.shared.b64 p, [{address}], {parity}; @!p bra AGAIN; }}"


SIGNAL = "cp.async.mbarrier.arrive.noinc.shared.b64 [smem+256];"
SIGNALLED = f"""setp.eq.u32 %p0, %t, 0; @%p0 mbarrier.init.shared.b64 [smem+256], 32; bar.sync 0;
cp.async.ca.shared.global [%own], [%mine0], 4; {SIGNAL} {wait("smem+256", 0)}
xor.b32 %r0, %own, 4; ld.shared.b32 %r1, [%r0]; st.global.b32 [%mine1], %r1;"""


@pytest.mark.parametrize("signal", [SIGNAL, SIGNAL.replace(".noinc", "") + "mbarrier.arrive.shared.b64 _, [smem+256];"])
def test_mbarrier_counts_the_end_of_copies(signal):
    landed = run(without(SIGNALLED, SIGNAL, signal), WORDS, Unwritten(32), shared=264)[1]
    assert landed.tolist() == [1000 + (t ^ 1) for t in range(32)]


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (SIGNAL, "mbarrier.arrive.shared.b64 _, [smem+256];", "before the wait"),
        (wait("smem+256", 0), "bar.sync 0;", "before the wait"),
        (wait("smem+256", 0), "cp.async.wait_group 0; bar.sync 0;", "before the wait"),
        (".noinc", "", "deadlock"),
        ("cp.async.ca.shared.global [%own], [%mine0], 4;", "st.shared.b32 [%own], 0;", "race in shared memory"),
    ],
)
def test_broken_signal(old, new, expected):
    assert expected in fault_of(without(SIGNALLED, old, new), WORDS, Unwritten(32), shared=264)


WAIT_FULL, WAIT_EMPTY = wait("smem+128", "%r1"), wait("smem+136", "%r2")
RING = f"""
setp.eq.u32 %p0, %t, 0; setp.eq.u32 %p1, %t, 32;
@%p0 mbarrier.init.shared.b64 [smem+128], 1; @%p0 mbarrier.init.shared.b64 [smem+136], 1;
@%p0 fence.mbarrier_init.release.cluster; bar.sync 0;
mov.b32 %r0, 0; setp.lt.u32 %p2, %t, 32; @%p2 bra CONSUME; @!%p1 ret;
PRODUCE: not.b32 %r2, %r0; and.b32 %r2, %r2, 1; {WAIT_EMPTY}
mbarrier.arrive.expect_tx.shared.b64 _, [smem+128], 128; mad.wide.u32 %d0, %r0, 128, %buf0;
cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [smem], [%d0], 128, [smem+128];
add.u32 %r0, %r0, 1; setp.lt.u32 %p3, %r0, 3; @%p3 bra PRODUCE; ret;
CONSUME: and.b32 %r1, %r0, 1; {WAIT_FULL}
ld.shared.b32 %r3, [%own]; mad.wide.u32 %d0, %r0, 128, %mine1; st.global.b32 [%d0], %r3;
fence.proxy.async; bar.warp.sync -1; @%p0 mbarrier.arrive.shared.b64 _, [smem+136];
add.u32 %r0, %r0, 1; setp.lt.u32 %p3, %r0, 3; @%p3 bra CONSUME;"""
RING_ARGUMENTS = np.arange(96, dtype=np.uint32), Unwritten(96)


@pytest.mark.parametrize("form", ["try_wait", "test_wait"])
def test_ring(form):
    assert run(RING.replace("try_wait", form), *RING_ARGUMENTS, threads=64, shared=144)[1].tolist() == list(range(96))


def test_the_producer_can_fence_for_the_readers():
    body = without(without(RING, "fence.proxy.async;"), WAIT_EMPTY, f"{WAIT_EMPTY} fence.proxy.async;")
    assert run(body, *RING_ARGUMENTS, threads=64, shared=144)[1].tolist() == list(range(96))


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("bar.sync 0;", "", "race in shared memory"),
        ("@%p0 fence.mbarrier_init.release.cluster;", "", "missing proxy fence"),
        (WAIT_FULL, "", "error: read of 4 bytes"),
        (WAIT_EMPTY, "", "last phase nobody has waited for"),
        ("fence.proxy.async;", "", "asynchronous write of 16 bytes in shared memory follows an ordinary read"),
        ("fence.proxy.async;", "@%p0 fence.proxy.async;", "follows an ordinary read"),
        ("bar.warp.sync -1;", "", "write of 16 bytes after another thread's read"),
        ("@%p0 mbarrier.arrive.shared.b64 _, [smem+136];", "", "deadlock"),
        ("[smem+128], 128;", "[smem+128], 256;", "deadlock"),
        ("[smem+128], 128;", "[smem+128], 64;", "deadlock"),
        ("@%p0 mbarrier.arrive.shared", "mbarrier.arrive.shared", "32 arrivals at an mbarrier whose phase lacks 1"),
        ("@%p0 mbarrier.init.shared.b64 [smem+136], 1;", "@%p0 st.shared.b64 [smem+136], 0;", "not been initialised"),
        ("%r0, 3; @%p3 bra CONSUME", "%r0, 2; @%p3 bra CONSUME", "the block exits with no wait"),
    ],
)
def test_broken_ring(old, new, expected):
    assert expected in fault_of(without(RING, old, new), *RING_ARGUMENTS, threads=64, shared=144)


ARRIVE = "mbarrier.arrive.shared.b64 _, [smem];"
FIRST_PHASE = f"""setp.eq.u32 %p0, %t, 0; setp.lt.u32 %p1, %t, 32; @%p0 mbarrier.init.shared.b64 [smem], 1; bar.sync 0;
@%p0 {ARRIVE} @!%p1 bra SECOND; {wait("smem", 0)} SECOND:"""


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (f"bar.sync 1; setp.eq.u32 %p2, %t, 32; @%p2 {ARRIVE}", "may count in that one"),
        (f"@%p0 {ARRIVE} bar.sync 1; {wait('smem', 1)}", "two phases early"),
        (f"{wait('smem', 0)} bar.sync 1; @%p0 {ARRIVE}", "would then miss it"),
    ],
    ids=["early arrival", "early wait", "late wait"],
)
def test_each_use_of_an_mbarrier_is_tied_to_its_phase(body, expected):
    run(FIRST_PHASE + body, threads=64, shared=8)
    assert expected in fault_of(FIRST_PHASE + without(body, "bar.sync 1;"), threads=64, shared=8)


def test_an_mbarrier_shares_its_bytes_with_nothing():
    assert "overwritten" in fault_of(
        f"{FIRST_PHASE} bar.sync 1; @%p0 st.shared.b8 [smem+7], 0; @%p0 {ARRIVE}", shared=8
    )
    body = "st.shared.b32 [smem], 1; mbarrier.init.shared.b64 [smem], 1; ld.shared.b32 %r0, [smem];"
    assert run(f"{body} st.global.b32 [%buf0], %r0;", Unwritten(1), threads=1, shared=8)[0] != 1


@pytest.mark.parametrize("order", ["FENCE; bar.sync 0;", "bar.sync 0; @%p0 FENCE;"])
def test_a_proxy_fence_covers_only_its_space(order):
    body = f"""setp.eq.u32 %p0, %t, 0; @%p0 mbarrier.init.shared.b64 [smem+128], 1; st.global.b32 [%mine0], %t; {order}
    @%p0 mbarrier.arrive.expect_tx.shared.b64 _, [smem+128], 128;
    @%p0 cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [smem], [%buf0], 128, [smem+128];
    {wait("smem+128", 0)}"""
    run(body.replace("FENCE", "fence.proxy.async"), Unwritten(32), shared=136)
    narrow = body.replace("FENCE", "fence.proxy.async.shared::cta")
    assert "that covers global memory" in fault_of(narrow, Unwritten(32), shared=136)


MAP = {"parameters": ".param .align 64 .b8 map[128], "}
READ_MAP = "mov.b64 %d0, map; cvta.param.u64 %d0, %d0;"


def map_of(array, extents, box, swizzle=0):
    """Of the first buffer. `extents` go innermost first, and may be less than those of `array`."""
    strides, steps = array.strides[::-1], (1,) * len(box)
    return lambda base, *_: TensorMap(1, swizzle, False, base, extents, strides, box, steps).encode()


def load_box(corner, size_bytes):
    """Loads a box and copies shared memory, as it lies, to the second buffer."""
    return f"""{READ_MAP} prefetch.tensormap [%d0]; setp.eq.u32 %p0, %t, 0; @!%p0 bra LOADED;
    mbarrier.init.shared.b64 [smem+4096], 1; fence.proxy.async;
    mbarrier.arrive.expect_tx.shared.b64 _, [smem+4096], {size_bytes};
    cp.async.bulk.tensor.{len(corner)}d.shared::cluster.global.mbarrier::complete_tx::bytes
        [smem], [%d0, {{{", ".join(map(str, corner))}}}], [smem+4096];
    LOADED: bar.sync 0; {wait("smem+4096", 0)} ld.shared.b32 %r0, [%own]; st.global.b32 [%mine1], %r0;"""


@pytest.mark.parametrize("rank", [1, 2, 3, 4, 5])
def test_box_is_filled_with_zeros_beyond_the_tensor(rank):
    shape, box, corner = (3, 2, 2, 3, 16)[-rank:], (2, 1, 3, 4, 32)[-rank:], (2, 1, 0, -2, -8)[-rank:]
    tensor = np.arange(1, np.prod(shape) + 1, dtype=np.uint16).reshape(shape)
    window = tuple(slice(8 + start, 8 + start + extent) for start, extent in zip(corner, box, strict=True))
    expected = np.pad(tensor[..., :13], [(8, 8)] * (rank - 1) + [(8, 32)])[window]
    maps = map_of(tensor, (13, *shape[-2::-1]), box[::-1])
    body, out = load_box(corner[::-1], expected.nbytes), Unwritten(expected.size, np.uint16)
    _, landed = run(body, tensor, out, maps=maps, threads=expected.size // 2, shared=4104, **MAP)
    assert landed.tolist() == expected.reshape(-1).tolist()


@pytest.mark.parametrize(
    ("swizzle", "first_chunks"),
    [(1, [0, 0, 0, 0, 1, 1, 1, 1]), (2, [0, 0, 1, 1, 2, 2, 3, 3]), (3, [0, 1, 2, 3, 4, 5, 6, 7])],
)
def test_swizzle_permutes_the_chunks_of_each_row(swizzle, first_chunks):
    chunks = 2**swizzle
    tensor = np.tile(np.arange(chunks, dtype=np.uint16).repeat(8), (16, 1))
    maps = map_of(tensor, (8 * chunks, 16), (8 * chunks, 16), swizzle)
    out = Unwritten(tensor.size, np.uint16)
    _, landed = run(load_box((0, 0), tensor.nbytes), tensor, out, maps=maps, threads=64 * chunks, shared=4104, **MAP)
    expected = [[first ^ chunk for chunk in range(chunks)] for first in first_chunks * 2]
    assert landed.reshape(16, chunks, 8)[:, :, 0].tolist() == expected


def test_rows_narrower_than_their_swizzle_are_not_guessed_at():
    maps = map_of(tensor := np.zeros((2, 32), np.uint16), (32, 2), (32, 2), swizzle=3)
    assert "narrower" in fault_of(load_box((0, 0), 128), tensor, Unwritten(32), maps=maps, shared=4104, **MAP)


STORE_BOX = f"""{READ_MAP} setp.eq.u32 %p0, %t, 0; mad.lo.u32 %r0, %t, 0x20002, 0x10000;
st.shared.b32 [%own], %r0; fence.proxy.async.shared::cta; bar.sync 0;
@%p0 cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%d0, {{8, 1}}], [smem];
@%p0 cp.async.bulk.commit_group; @%p0 cp.async.bulk.wait_group.read 0; bar.sync 1; st.shared.b32 [%own], 0;"""
TARGET = np.full((3, 24), 99, np.uint16)
STORE_OPTIONS = {"maps": map_of(TARGET, (19, 3), (16, 4)), "shared": 256, **MAP}


@pytest.mark.parametrize("order", ["fence.proxy.async.shared::cta; bar.sync 0;", "bar.sync 0; @%p0 fence.proxy.async;"])
def test_stored_box_is_clipped(order):
    expected = TARGET.copy()
    expected[1:, 8:19] = np.arange(64).reshape(4, 16)[:2, :11]
    body = without(STORE_BOX, "fence.proxy.async.shared::cta; bar.sync 0;", order)
    assert run(body, TARGET, **STORE_OPTIONS)[0].tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("fence.proxy.async.shared::cta;", "", "missing proxy fence"),
        ("fence.proxy.async.shared::cta;", "@%p0 fence.proxy.async;", "missing proxy fence"),
        ("bar.sync 0;", "", "race in shared memory"),
        ("bar.sync 1;", "", "race in shared memory"),
        ("@%p0 cp.async.bulk.commit_group;", "", "before the wait for an asynchronous read"),
        ("read 0; bar.sync 1; st.shared.b32 [%own], 0;", "read 1;", "the block exits with no wait"),
        ("st.shared.b32 [%own], 0;", "ld.global.b32 %r0, [%buf0+64];", "without `.read`"),
        ("{8, 1}", "{4, 1}", "innermost coordinate 4 is misaligned"),
        ("{8, 1}", "{8, -1}", "negative coordinates"),
        ("[smem]", "[smem+16]", "multiple of 128"),
        (
            "2d.global.shared::cta.bulk_group [%d0, {8, 1}]",
            "1d.global.shared::cta.bulk_group [%d0, {8}]",
            "2-D tensor map",
        ),
        ("[%d0,", "[%buf0,", "not a tensor map"),
    ],
)
def test_broken_store(old, new, expected):
    assert expected in fault_of(without(STORE_BOX, old, new), TARGET, **STORE_OPTIONS)


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"base": 8}, "the base"),
        ({"extents": (0, 4)}, "the extents"),
        ({"strides_bytes": (0, 136)}, "the strides"),
        ({"box": (64, 257)}, "from 1 to 256"),
        ({"box": (4, 8)}, "not a multiple of 16"),
        ({"box": (128, 8)}, "more than the swizzle's 128"),
        ({"fills_with_nan": True}, "float type"),
    ],
)
def test_tensor_map_that_the_driver_would_refuse(change, expected):
    fields = {"data_type": 1, "swizzle": 3, "fills_with_nan": False, "base": 16, "extents": (8, 4)}
    fields |= {"strides_bytes": (0, 128), "box": (64, 8), "steps": (1, 1)}
    assert TensorMap.decode(TensorMap(**fields).encode()) == TensorMap(**fields)
    with pytest.raises(ValueError, match=expected):
        TensorMap(**fields | change)


def pixels_of(images, first, offsets, corners=((-1, -1), (-1, 0)), steps=(1, 2, 1, 1)):
    """The arguments of a run that loads 24 pixels of 8 channels."""
    body = (
        load_box(first, 24 * 16).replace("4d.", "4d.im2col.").replace("}], [smem+4096]", f"}}], [smem+4096], {offsets}")
    )
    fields = images.shape[::-1], images.strides[::-1], (8, 24, 1, 1), steps, corners
    options = {"maps": lambda base, *_: TensorMap(1, 0, False, base, *fields).encode(), "threads": 96, "shared": 4104}
    return (body, images, Unwritten(24 * 8, np.uint16)), options | MAP


IMAGES = np.arange(1, 2 * 3 * 5 * 16 + 1, dtype=np.uint16).reshape(2, 3, 5, 16)


def test_im2col_walks_the_bounding_box_through_images():
    padded = np.pad(IMAGES, [(0, 1), (1, 2), (1, 2), (0, 0)])
    walk = [padded[n, 1 + h + 1, 1 + w + 2, 8:] for n in range(3) for h in range(-1, 3) for w in range(-1, 4, 2)]
    arguments, options = pixels_of(IMAGES, (8, 1, 0, 0), "{2, 1}")
    assert run(*arguments, **options)[1].tolist() == np.concatenate(walk[4:28]).tolist()


@pytest.mark.parametrize(
    ("first", "offsets", "expected"),
    [
        ((0, 0, 0, 0), "{0, 0}", "not a place"),
        ((0, 1, 3, 0), "{0, 0}", "not a place"),
        ((0, 1, 0, 0), "{256, 0}", "below"),
    ],
)
def test_broken_im2col(first, offsets, expected):
    arguments, options = pixels_of(IMAGES, first, offsets)
    assert expected in fault_of(*arguments, **options)
