"""The tensor cores. Layouts are spelled out element by element, as the PTX ISA gives them."""

import ml_dtypes
import numpy as np
import pytest

from sim.harness import Unwritten, fault_of, run, without

HALVES = {"f16": np.float16, "bf16": ml_dtypes.bfloat16}


def small_integers(seed, *shape):
    return np.random.default_rng(seed).integers(-4, 5, shape)


def fragments(matrix):
    """For each thread, its elements of an accumulator, or of an A operand of halves."""
    return np.array(
        [
            [
                matrix[t // 32 * 16 + t % 32 // 4 + i // 2 % 2 * 8, i // 4 * 8 + t % 4 * 2 + i % 2]
                for i in range(matrix.shape[1] // 2)
            ]
            for t in range(2 * len(matrix))
        ]
    )


def vector(first, count):
    return "{" + ", ".join(f"%r{first + i}" for i in range(count)) + "}"


def move(verb, buffer, first, count):
    """Loads or stores `count` registers for each thread."""
    forms = {"ld": "ld.global.b32 %r{0}, [%d9+{1}];", "st": "st.global.b32 [%d9+{1}], %r{0};"}
    return f"mad.wide.u32 %d9, %t, {4 * count}, %buf{buffer};" + "".join(
        forms[verb].format(first + i, 4 * i) for i in range(count)
    )


def fill_shared(size_bytes, threads):
    """Copies the first buffer to shared memory."""
    return "mad.lo.u32 %r0, %t, 16, %smem; mad.wide.u32 %d0, %t, 16, %buf0;" + "".join(
        f"ld.global.v2.b64 {{%d1, %d2}}, [%d0+{at}]; st.shared.v2.b64 [%r0+{at}], {{%d1, %d2}};"
        for at in range(0, size_bytes, 16 * threads)
    )


@pytest.mark.parametrize("name", HALVES)
def test_mma_on_fragments_from_ldmatrix(name):
    a, b, c = small_integers(0, 16, 16), small_integers(1, 16, 8), small_integers(2, 16, 8)
    image = np.concatenate([a.reshape(-1), b.reshape(-1), np.zeros(128)]).astype(HALVES[name])
    body = f"""{fill_shared(1024, 32)} bar.warp.sync -1; {move("ld", 1, 20, 4)}
    and.b32 %r1, %t, 15; shr.u32 %r2, %t, 4; mad.lo.u32 %r3, %r1, 32, %smem; mad.lo.u32 %r3, %r2, 16, %r3;
    ldmatrix.sync.aligned.m8n8.x4.shared.b16 {vector(10, 4)}, [%r3];
    ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {vector(14, 2)}, [%r0+512];
    mma.sync.aligned.m16n8k16.row.col.f32.{name}.{name}.f32
        {vector(20, 4)}, {vector(10, 4)}, {vector(14, 2)}, {vector(20, 4)};
    {move("st", 1, 20, 4)}"""
    accumulator = fragments(c).astype(np.float32)
    assert run(body, image, accumulator, shared=1024)[1].tolist() == fragments(a @ b + c).tolist()
    assert "race" in fault_of(without(body, "bar.warp.sync -1;"), image, accumulator, shared=1024)
    partial = without(body, "bar.warp.sync -1;", "bar.warp.sync -1; setp.eq.u32 %p0, %t, 9; @%p0 ret;")
    assert "needs a whole warp" in fault_of(partial, image, accumulator, shared=1024)


@pytest.mark.parametrize("transposes", [False, True])
def test_stmatrix(transposes):
    matrix = np.arange(128, dtype=np.uint16).reshape(16, 8)
    body = f"""{move("ld", 0, 10, 2)} mad.lo.u32 %r0, %t, 16, %smem;
    stmatrix.sync.aligned.m8n8.x2{".trans" * transposes}.shared.b16 [%r0], {vector(10, 2)}; bar.sync 0;
    mad.lo.u32 %r0, %t, 8, %smem; ld.shared.v2.b32 {vector(10, 2)}, [%r0]; {move("st", 1, 10, 2)}"""
    stored = run(body, fragments(matrix), Unwritten(128, np.uint16), shared=256)[1].reshape(2, 8, 8)
    assert (stored.swapaxes(1, 2) if transposes else stored).reshape(16, 8).tolist() == matrix.tolist()


def place(image, operand, start, width, mn_major):
    """Lays out an operand of `mn` by 16, and returns its descriptor."""
    leading, stride = (128, 256) if not width else (16 * width, 8 * width)
    for (mn, k), value in np.ndenumerate(operand):
        if not width:
            at = (
                mn // 8 * stride + k // 8 * leading + (mn % 8 * 2 + k % 8 * 16 if mn_major else mn % 8 * 16 + k % 8 * 2)
            )
        elif mn_major:
            at = mn // (width // 2) * leading + mn % (width // 2) * 2 + k % 8 * width + k // 8 * stride
        else:
            at = mn // 8 * stride + mn % 8 * width + 2 * k
        image[(start + (at ^ (at // 128 % (width // 16) * 16 if width else 0))) // 2] = value
    mode = {0: 0, 128: 1, 64: 2, 32: 3}[width]
    return start >> 4 | leading >> 4 << 16 | stride >> 4 << 32 | mode << 62


def product(columns=8, width=0, a_mn_major=False, b_mn_major=False, name="bf16", adds=1, a_in_registers=False):
    """The body and arguments of a kernel with one `wgmma`, and what it should leave in the second buffer."""
    a, b, c = small_integers(0, 64, 16), small_integers(1, columns, 16), small_integers(2, 64, columns)
    image, count = np.zeros(20480, HALVES[name]), columns // 2
    descriptors = place(image, a, 0, width, a_mn_major), place(image, b, 8192, width, b_mn_major)
    left, flags = (vector(10, 4), [b_mn_major]) if a_in_registers else ("%d3", [a_mn_major, b_mn_major])
    body = f"""{fill_shared(image.nbytes, 128)} fence.proxy.async; bar.sync 0;
    cvt.u64.u32 %d5, %smem; shr.u64 %d5, %d5, 4; add.u64 %d3, %d5, {descriptors[0]}; add.u64 %d4, %d5, {descriptors[1]};
    {move("ld", 1, 20, count)} {move("ld", 2, 10, 4)} setp.ne.u32 %p0, {adds}, 0; wgmma.fence.sync.aligned;
    wgmma.mma_async.sync.aligned.m64n{columns}k16.f32.{name}.{name} {vector(20, count)}, {left}, %d4, %p0, 1, 1,
        {", ".join(str(int(flag)) for flag in flags)};
    wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;
    {move("st", 1, 20, count)} bar.sync 1; st.shared.b32 [%own], 0;"""
    arguments = image, fragments(c).astype(np.float32), fragments(a).astype(HALVES[name])
    return body, arguments, fragments(a @ b.T + adds * c).tolist()


@pytest.mark.parametrize(
    "options",
    [
        *(
            {"columns": 136, "width": width, "a_mn_major": a, "b_mn_major": not a}
            for width in (0, 32, 64, 128)
            for a in (False, True)
        ),
        {"columns": 256, "width": 128, "name": "f16", "adds": 0},
        {"a_in_registers": True, "b_mn_major": True},
    ],
    ids=str,
)
def test_wgmma(options):
    body, arguments, expected = product(**options)
    assert run(body, *arguments, threads=128, shared=40960)[1].tolist() == expected


OTHERS = {
    "e4m3": (ml_dtypes.float8_e4m3fn, "f32"),
    "e5m2": (ml_dtypes.float8_e5m2, "f32"),
    "s8": (np.int8, "s32"),
    "tf32": (np.float32, "f32"),
}
TOTALS = {"f32": np.float32, "s32": np.int32}


def left_fragments(matrix, run_length):
    """For each thread, an A operand whose four registers each hold a run along K."""
    corners = [[(t // 32 * 16 + t % 32 // 4 + i % 2 * 8, i // 2 * 4 + t % 4) for i in range(4)] for t in range(128)]
    return np.array(
        [[matrix.reshape(len(matrix), 8, run_length)[at] for at in each] for each in corners[: 2 * len(matrix)]]
    )


@pytest.mark.parametrize("name", OTHERS)
def test_mma_of_other_types(name):
    dtype, total = OTHERS[name]
    depth = 32 // np.dtype(dtype).itemsize
    a, b, c = small_integers(0, 16, depth), small_integers(1, 8, depth), small_integers(2, 16, 8)
    right = np.array([[b.reshape(8, 8, -1)[t // 4, i * 4 + t % 4] for i in range(2)] for t in range(32)])
    body = f"""{move("ld", 0, 10, 4)} {move("ld", 1, 14, 2)} {move("ld", 2, 20, 4)}
    mma.sync.aligned.m16n8k{depth}.row.col.{total}.{name}.{name}.{total}
        {vector(20, 4)}, {vector(10, 4)}, {vector(14, 2)}, {vector(20, 4)}; {move("st", 2, 20, 4)}"""
    arguments = left_fragments(a, depth // 8).astype(dtype), right.astype(dtype), fragments(c).astype(TOTALS[total])
    assert run(body, *arguments)[2].tolist() == fragments(a @ b.T + c).tolist()
    if name[0] == "e":
        assert "needs sm_89" in fault_of(body, *arguments, arch="sm_86")


def test_mma_of_doubles():
    a, b, c = small_integers(0, 8, 4) + 2.0**-30, small_integers(1, 8, 4) + 0.0, small_integers(2, 8, 8) + 0.0
    body = """mad.wide.u32 %d0, %t, 8, %buf0; ld.global.b64 %d1, [%d0]; mad.wide.u32 %d0, %t, 8, %buf1;
    ld.global.b64 %d2, [%d0]; mad.wide.u32 %d0, %t, 16, %buf2; ld.global.v2.b64 {%d3, %d4}, [%d0];
    mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%d3, %d4}, {%d1}, {%d2}, {%d3, %d4};
    st.global.v2.b64 [%d0], {%d3, %d4};"""
    assert run(body, a, b, c, arch="sm_80")[2].tolist() == (a @ b.T + c).tolist()


@pytest.mark.parametrize("a_in_registers", [False, True])
@pytest.mark.parametrize("name", OTHERS)
def test_wgmma_of_other_types(name, a_in_registers):
    dtype, total = OTHERS[name]
    depth = 32 // np.dtype(dtype).itemsize
    a, b, c = small_integers(0, 64, depth), small_integers(1, 16, depth), small_integers(2, 64, 16)
    image = np.zeros(8192, np.uint16)  # These types are K-major, and lie as pairs of bytes do.
    left, right = (place(image, x.astype(dtype).view(np.uint16), at, 128, False) for x, at in ((a, 0), (b, 8192)))
    body = f"""{fill_shared(image.nbytes, 128)} fence.proxy.async; bar.sync 0;
    cvt.u64.u32 %d5, %smem; shr.u64 %d5, %d5, 4; add.u64 %d3, %d5, {left}; add.u64 %d4, %d5, {right};
    {move("ld", 1, 20, 8)} {move("ld", 2, 10, 4)} setp.ne.u32 %p0, 1, 0; wgmma.fence.sync.aligned;
    wgmma.mma_async.sync.aligned.m64n16k{depth}.{total}.{name}.{name}
        {vector(20, 8)}, {vector(10, 4) if a_in_registers else "%d3"}, %d4, %p0 {", 1, 1" * (total == "f32")};
    wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0; {move("st", 1, 20, 8)}"""
    arguments = image, fragments(c).astype(TOTALS[total]), left_fragments(a, depth // 8).astype(dtype)
    assert run(body, *arguments, threads=128, shared=16384)[1].tolist() == fragments(a @ b.T + c).tolist()


WAIT = "wgmma.wait_group.sync.aligned 0;"


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("fence.proxy.async;", "", "missing proxy fence"),
        ("bar.sync 0;", "", "race in shared memory"),
        ("bar.sync 1;", "", "race in shared memory"),
        ("wgmma.fence.sync.aligned;", "", "missing `wgmma.fence`"),
        ("wgmma.fence.sync.aligned;", "wgmma.fence.sync.aligned; neg.f32 %r21, %r21;", "missing `wgmma.fence`"),
        ("wgmma.commit_group.sync.aligned;", "", "a register is used before the wait"),
        (WAIT, "wgmma.wait_group.sync.aligned 1;", "a register is used before the wait"),
        (WAIT, f"mov.b32 %r5, %r20; {WAIT}", "a register is used before the wait"),
        (WAIT, f"bar.sync 2; st.shared.b32 [%own], 0; {WAIT}", "before the wait for an asynchronous read"),
        ("bar.sync 0;", "bar.sync 0; setp.ge.u32 %p1, %t, 96; @%p1 ret;", "needs a whole warpgroup"),
        ("cvt.u64.u32 %d5, %smem;", "cvt.u64.u32 %d5, %own;", "different descriptors"),
    ],
)
def test_broken_wgmma(old, new, expected):
    body, arguments, _ = product()
    assert expected in fault_of(without(body, old, new), *arguments, threads=128, shared=40960)


BUDGETS = """setp.lt.u32 %p0, %t, 128; @%p0 bra LOAD; setmaxnreg.inc.sync.aligned.u32 232; bar.sync 0; ret;
LOAD: setmaxnreg.dec.sync.aligned.u32 40; bar.sync 0 ;"""


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("232", "240", "give back enough registers"),
        ("u32 40", "u32 48", "give back enough registers"),  # That makes 65536, of which the block has 64512.
        ("setmaxnreg.dec.sync.aligned.u32 40;", "", "give back enough registers"),
        ("LOAD:", "LOAD: bar.sync 0;", "give back enough registers"),
        ("232", "160", "cannot go from 168 registers to 160"),
        ("u32 40", "u32 176", "cannot go from 168 registers to 176"),
    ],
)
def test_warpgroups_take_only_the_registers_that_others_gave_back(old, new, expected):
    run(BUDGETS, threads=384)
    assert expected in fault_of(without(BUDGETS, old, new), threads=384)
