"""Kernels that are written or steered by hand, each with NumPy's answers."""

import numpy as np

from case import EXAMPLES_FOLDER, Case

EXPLICIT = []
HOPPER = {"archs": ("sm_90a",)}
INSTRUCTIONS = {"has_reference": False}
ALIGNED = {"needs_alignment": True}


def program(source, **options):
    """The function takes a maker of small integers, which every type holds, and gives the inputs and the answers."""

    def add(answer):
        rng = np.random.default_rng(0)
        runs = [answer(lambda *shape: rng.integers(-3, 4, shape))]
        EXPLICIT.append(Case(f"explicit_{answer.__name__}", source, lambda: runs, **options))

    return add


# Scopes.


@program("""
pub fn f(x: f32[R, 64]): (y: f32[R, 64], top: f32[R]) {
    @grid @threads(128) par cdiv(R, 4) |block| {
        @warp par 4 |w| {
            let row = block * 4 + w
            if row < R {
                let t: f32[64] {reg} = x[row, :]
                let most: f32 = -3
                most max= t(j)
                top[row] = most
                y[row, :] = t * 2
            }
        }
    }
}""")
def statements_of_a_warp(draw):
    x = draw(7, 64)
    return {"x": x}, {"y": 2 * x, "top": x.max(1)}


@program(
    """
pub fn f(x: i32[N]): (y: i32[N]) {
    @grid @threads(64) par cdiv(N, 64) |block| {
        let t: i32[64] {shared} = 0
        @thread par 64 |i| {
            if block * 64 + i >= N { return }
            t[i] = x[block * 64 + i]
        }
        @thread par 64 |i| { y[block * 64 + i] = t[i] + t[63 - i] }
    }
}""",
    **INSTRUCTIONS,
)
def threads_that_end_early(draw):
    x = draw(100)
    mirrored = np.pad(x, (0, 28)).reshape(2, 64)[:, ::-1].ravel()[:100]
    return {"x": x}, {"y": x + mirrored}


@program(
    """
pub fn f(x: i32[B, 128]): (y: i32[B, 128]) {
    @grid @threads(128) par B |b| {
        let t: i32[128] {shared} = undef
        @thread par 128 |i| {
            t[i] = x[b, i]
            @unroll seq 7 |step| {
                cuda.sync()
                let before = i >= 1 << step ? t[i - (1 << step)] : 0
                cuda.sync()
                t[i] += before
            }
            y[b, i] = t[i]
        }
    }
}""",
    **INSTRUCTIONS,
)
def barriers_in_a_thread_loop(draw):
    x = draw(3, 128)
    return {"x": x}, {"y": x.cumsum(1)}


@program(
    """
pub fn f(x: f32[B, 2, 128]): (y: f32[B, 2, 128]) {
    @cluster(2) @threads(64) par B |b| {
        @block par 2 |k| { y[b, k, :] = x[b, k, :] + 1 }
        @block par 2 |k| { y[b, 1 - k, :] *= 2 }
    }
}""",
    **HOPPER,
)
def blocks_of_a_cluster(draw):
    x = draw(3, 2, 128)
    return {"x": x}, {"y": 2 * x + 2}


@program(
    """
pub fn f(x: f32[64]): (y: f32[64]) {
    @grid @thread @threads(64) par 64 |i| {
        y[i] = x[i]
        cuda.sync()
        let neighbours = y[i ^ 1]
        cuda.sync()
        y[i] = neighbours
    }
}""",
    **INSTRUCTIONS,
    **HOPPER,
)
def barriers_among_the_threads_of_a_grid(draw):
    x = draw(64)
    return {"x": x}, {"y": x[np.arange(64) ^ 1]}


@program(
    """
pub fn f(x: f32[4]): (y: f32[4]) {
    @grid @threads(128) par 1 { @warp par 4 |w| { y[w] = x[w] }; @warp par 4 |w| { y[3 - w] += 1 } }
}""",
    **HOPPER,
)
def scalar_writes_of_two_loops_over_warps(draw):
    x = draw(4)
    return {"x": x}, {"y": x + 1}


@program(
    """
pub fn f(x: f32[2, 256]): (y: f32[2, 256], z: f32[2, 2]) {
    @grid @threads(256) par 1 {
        let t: f32[2, 256] {reg, layout = dealt(1, 256)} = x
        let sum: f32[2] {reg} = 0
        sum(k) += t(k, i)
        y(k, i) = t(k, i) + sum(k)
        @warpgroup par 2 |g| {
            let half: f32[2, 128] {reg, layout = dealt(1, 128)} = x[:, g * 128 +: 128]
            z[:, g](k) += half(k, i)
        }
    }
}""",
    **HOPPER,
)
def sums_of_a_block_and_then_of_its_warpgroups(draw):
    x = draw(2, 256)
    return {"x": x}, {"y": x + x.sum(1)[:, None], "z": x.reshape(2, 2, 128).sum(2)}


# Layouts.


@program("""
pub fn f(a: f32[M, K] {layout = column_major}, b: f32[K, N] {layout = strided(ldb, 1)}, N: size): (c: f32[M, N]) {
    c(i, j) +=! a(i, k) * b(k, j)
}""")
def strided_parameters(draw):
    a, b = draw(9, 5), draw(5, 12)
    return {"a": a.T.copy(), "b": b, "N": 7}, {"c": a @ b[:, :7]}


@program("""
pub fn f(x: f32[32, 64]): (y: f32[32, 64]) {
    @grid @threads(128) par 1 {
        let p: f32[32, 64] {reg, layout = dealt(8, 16, 4)} = x
        let q: f32[32, 64] {reg, layout = dealt(32, 4)} = p + 1
        let s: f32[32, 64] {shared, layout = column_major} = q
        let t: f32[32, 64] {shared, layout = swizzled(64)} = s
        let u: f32[32, 64] {reg, layout = "[32:1@lane] [4:1@warp, 16:1@reg]"} = t
        y = u * p
    }
}""")
def layouts_that_disagree(draw):
    x = draw(32, 64)
    return {"x": x}, {"y": (x + 1) * x}


@program("""
pub fn f(a: f16[16, 32], b: f16[32, 16]): (c: f32[16, 16]) {
    @grid @threads(32) par 1 {
        let at: f16[16, 32] {shared, layout = padded(8)} = a
        let bt: f16[32, 16] {shared, layout = padded(8)} = b
        @via(ldmatrix) let left: f16[16, 32] {reg, layout = mma_a} = at
        let sums: f32[16, 16] {reg, layout = mma_accumulator} = 0
        @via(mma) sums(i, j) += left(i, k) * bt(k, j)
        c = sums
    }
}""")
def fragments_by_name(draw):
    a, b = draw(16, 32), draw(32, 16)
    return {"a": a, "b": b}, {"c": a @ b}


@program(
    """
pub fn f(mut x: f32[2]): (y: f32[2, 3, 32]) {
    @grid @threads(32) par 2 |b| {
        let old = x[b]
        x[b] = 7
        seq 3 |k| {
            let t: f32[32] {shared} = old
            y[b, k, :] = t
        }
    }
}""",
    **HOPPER,
)
def tile_filled_with_an_earlier_read(draw):
    x = draw(2)
    return {"x": x}, {"x": np.full(2, 7), "y": np.broadcast_to(x[:, None, None], (2, 3, 32))}


@program(
    """
pub fn f(x: i8[128, 8]): (y: i8[128, 8]) {
    @grid @threads(128) par 1 {
        let t: i8[128, 8] {shared, layout = "[128:1@mem] [8:128@mem] swizzle 128"} = x
        y(i, j) = t(127 - i, j)
    }
}""",
    **HOPPER,
)
def swizzled_columns_of_bytes(draw):
    x = draw(128, 8)
    return {"x": x}, {"y": x[::-1]}


@program(
    """
pub fn f(x: f32[8], n: i32): (y: f32[8]) {
    let t: f32[8] = 1
    let u: f32[8] = 2
    let either = alias(n > 3 ? t : u, 8)
    @grid @thread @threads(32) par 8 |i| { either[i] = x[i] }
    y = t + u
}""",
    **INSTRUCTIONS,
    **HOPPER,
)
def alias_of_one_tensor_of_two(draw):
    x = draw(8)
    return {"x": x, "n": 4}, {"y": x + 2}


# One copy, several configurations.

_COPY = """
const BY_VECTORS = {spread = dealt(8, 16, 4)}
const BY_CP_ASYNC = {via = cp_async, spread = dealt(16, 8, 4)}
const BY_TMA = {via = tma}
const LOAD = BY_VECTORS

pub fn f(x: f32[M, N]): (y: f32[M, N]) {
    @grid @threads(128) par (cdiv(M, 32), cdiv(N, 64)) |r, c| {
        let t: f32[32, 64] {shared} = undef
        @with(LOAD) t = x[r * 32 +: 32 pad, c * 64 +: 64 pad]
        y[r * 32 +: 32 pad, c * 64 +: 64 pad] = t + 1
    }
}"""


def _copy(name, **options):
    def answer(draw):
        x = draw(40, 72)
        return {"x": x}, {"y": x + 1}

    answer.__name__ = f"copy_{name.lower()}"
    program(_COPY, defines={"LOAD": name}, **options)(answer)


_copy("BY_VECTORS")
_copy("BY_CP_ASYNC", **ALIGNED)
_copy("BY_TMA", **HOPPER, **ALIGNED)


# Instructions.


@program(
    """
pub fn f(x: i64[3, 256], count: i32): (sums: i64[3, 256], tops: f32[256]) {
    @cluster(4) @threads(64) par 1 {
        @thread par 256 |i| {
            seq 3 |k| { sums[k, i] = cuda.reduce_add(x[k, i], count << k) }
            tops[i] = cuda.reduce_max(f32(x[0, i] * i), 128)
        }
    }
}""",
    **INSTRUCTIONS,
    **HOPPER,
)
def totals_over_the_blocks_of_a_cluster(draw):
    x = draw(3, 256)
    sums = [row.reshape(-1, 64 << k).sum(1).repeat(64 << k) for k, row in enumerate(x)]
    return {"x": x, "count": 64}, {"sums": sums, "tops": (x[0] * np.arange(256)).reshape(2, 128).max(1).repeat(128)}


@program(
    """
pub fn f(x: i32[B, 4, 32, 32]): (y: i32[B, 32, 32]) {
    @grid @cluster(4) @threads(64) par (B, 4) |b, rank| {
        let t: i32[32, 32] {reg, layout = "[32:1@lane] [4:4@reg, 2:1@warp, 4:1@reg]"} = x[b, rank, :, :]
        cuda.cluster_add(t)
        y[b, :, rank * 8 +: 8] = t[:, 0 +: 8]
    }
}""",
    **INSTRUCTIONS,
    **HOPPER,
)
def tiles_added_over_a_cluster(draw):
    x = draw(3, 4, 32, 32)
    return {"x": x}, {"y": x.sum(1)}


@program(
    """
pub fn f(x: bf16[M, K], w: bf16[64, K], mut y: f32[M, 64]) {
    @grid @split(4) par cdiv(M, 64) |row| {
        let old: f32[64, 64] {reg} = y[row * 64 +: 64 pad, :]
        let t: f32[64, 64]
        seq cdiv(K, 64) |k| {
            let x_tile: bf16[64, 64] {shared} = x[row * 64 +: 64 pad, k * 64 +: 64 pad]
            let w_tile: bf16[64, 64] {shared} = w[:, k * 64 +: 64 pad]
            t(i, j) += x_tile(i, l) * w_tile(j, l)
        }
        y[row * 64 +: 64 pad, :](i, j) = t(i, j) * old(i, j) + j
    }
}"""
)
def a_cluster_shares_uneven_steps(draw):
    x, w, y = draw(70, 296), draw(64, 296), draw(70, 64)
    return {"x": x, "w": w, "y": y}, {"y": x @ w.T * y + np.arange(64)}


@program(
    """
pub fn f(x: i32[64]): (up: i32[64], first: i32[64], votes: u32[64], all: bool[64], sums: i32[64]) {
    @grid @threads(64) par 1 {
        @thread par 64 |i| {
            up[i] = cuda.shfl_up(x[i], 1) + cuda.shfl_down(x[i], 32 - 1)
            first[i] = cuda.shfl(x[i], 0)
            votes[i] = cuda.ballot(x[i] > 0)
            all[i] = cuda.vote_all(i < 40) != cuda.vote_any(i == 63)
            sums[i] = cuda.reduce_add(x[i], 64)
        }
    }
}""",
    **INSTRUCTIONS,
)
def shuffles_and_votes(draw):
    x = draw(2, 32)
    up = np.concatenate([x[:, :1], x[:, :-1]], 1) + np.concatenate([x[:, -1:], x[:, 1:]], 1)
    votes = ((x > 0) << np.arange(32)).sum(1)
    expected = {"first": x[:, 0].repeat(32), "votes": votes.repeat(32), "sums": np.full(64, x.sum())}
    return {"x": x.ravel()}, expected | {"up": up.ravel(), "all": np.full(64, True)}


@program(
    """
pub fn f(x: i32[N]): (count: i32[1], seen: i32[N], most: f32[1], winners: i32[1]) {
    let lock: i32[1] = 0
    @grid @thread par N |i| {
        if x[i] > 0 { seen[cuda.atomic_add(count[0], 1)] += 1 }
        cuda.atomic_max(most[0], f32(x[i]))
        if cuda.atomic_cas(lock[0], 0, 1) == 0 { winners[0] += 1 }
    }
}""",
    **INSTRUCTIONS,
)
def atomics(draw):
    x = draw(300)
    count = (x > 0).sum()
    return {"x": x}, {"count": [count], "seen": np.arange(300) < count, "most": [3], "winners": [1]}


@program(
    """
pub fn f(x: f32[B, 256]): (y: f32[B, 256]) {
    @grid @threads(64) par B |b| {
        let t: f32[256] {shared, manual} = undef
        @thread par 64 |i| {
            cuda.cp_async(t[4 * i +: 4], x[b, 4 * i +: 4])
            cuda.cp_async_commit()
            cuda.cp_async_wait(0)
        }
        cuda.sync()
        y[b, :](i) = t(255 - i)
    }
}""",
    **INSTRUCTIONS,
    **ALIGNED,
)
def asynchronous_copies(draw):
    x = draw(2, 256)
    return {"x": x}, {"y": x[:, ::-1]}


@program(
    """
pub fn f(x: f32[M, 32]): (y: f32[M, 32]) {
    @grid @threads(128) par cdiv(M, 16) |b| {
        let t: f32[16, 32] {shared, layout = row_major} = undef
        let full: u64[1] {shared} = undef
        cuda.mbarrier_init(full[0], 1)
        cuda.mbarrier_expect(full[0], 16 * 32 * 4)
        cuda.tma_load(t, x[b * 16 +: 16 pad, :], full[0])
        cuda.mbarrier_wait(full[0], 0)
        t += 1
        cuda.tma_store(y[b * 16 +: 16 pad, :], t)
        cuda.tma_commit()
        cuda.tma_wait(0)
    }
}""",
    **INSTRUCTIONS,
    **HOPPER,
    **ALIGNED,
)
def the_copy_engine(draw):
    x = draw(40, 32)
    return {"x": x}, {"y": x + 1}


@program(
    """
pub fn f(x: f32[2, 64, 32]): (y: f32[2, 16, 32]) {
    @grid @threads(128) par 2 |b| {
        let total: f32[16, 32] {reg}
        @pipeline(2) seq 4 |k| {
            let t: f32[16, 32] {shared} = undef
            @via(tma) t = x[b, k * 16 +: 16, :]
            total += t
        }
        let u: f32[16, 32] {shared, layout = row_major} = undef
        let full: u64[1] {shared} = undef
        cuda.mbarrier_init(full[0], 1)
        seq 2 |k| {
            cuda.mbarrier_expect(full[0], 16 * 32 * 4)
            cuda.tma_load(u, x[b, k * 16 +: 16, :], full[0])
            cuda.mbarrier_wait(full[0], k)
            total += u
        }
        y[b, :, :] = total
    }
}""",
    **INSTRUCTIONS,
    **HOPPER,
    **ALIGNED,
)
def threads_read_what_the_copy_engine_fills_again(draw):
    x = draw(2, 64, 32)
    tiles = x.reshape(2, 4, 16, 32)
    return {"x": x}, {"y": tiles.sum(1) + tiles[:, :2].sum(1)}


@program(
    """
pub fn f(x: i32[4, 32]): (y: i32[4, 32]) {
    @grid @threads(64) par 1 {
        let slot: i32[32] {shared, manual} = undef
        let full: u64[1] {shared} = undef
        cuda.mbarrier_init(full[0], 32)
        @warp par 2 |role| {
            seq 4 |k| {
                if role == 0 {
                    @thread par 32 |i| {
                        slot[i] = x[k, i]
                        cuda.mbarrier_arrive(full[0])
                    }
                } else {
                    cuda.mbarrier_wait(full[0], k % 2)
                    y[k, :] = slot * 3
                }
                cuda.bar_sync(9, 64)
            }
        }
    }
}""",
    **INSTRUCTIONS,
)
def warps_with_roles(draw):
    x = draw(4, 32)
    return {"x": x}, {"y": 3 * x}


@program(
    """
pub fn f(x: f32[N]): (y: f32[N], lane: u32[N]) {
    par N |i| { y[i] = ptx("ex2.approx.f32 $0, $1;", x[i]): f32 }
    @grid @thread par N |i| { lane[i] = ptx("mov.u32 $0, %laneid;"): u32 }
}""",
    rtol=1e-6,
    **INSTRUCTIONS,
)
def inline_ptx(draw):
    x = draw(70)
    return {"x": x}, {"y": 2.0**x, "lane": np.arange(70) % 32}


@program(
    """
pub fn f(x: f32[2, 64], mut count: i32[1]): (y: f32[64], z: f32[2, 64]) {
    @cluster(2) @threads(32) par 1 {
        cuda.atomic_add(count[0], 1)
        let t: f32[2, 64] {reg, layout = "[2:1@reg] [2:1@block, 32:1@lane]"} = x
        let sum: f32[2] {reg} = 0
        sum(k) += t(k, i)
        z(k, i) = t(k, i) + sum(k)
        @thread par 64 |i| { y[i] = cuda.reduce_add(x[0, i], 64) }
    }
}""",
    **INSTRUCTIONS,
    **HOPPER,
)
def own_code_of_a_cluster(draw):
    x = draw(2, 64)
    return {"x": x, "count": [0]}, {"count": [1], "y": np.full(64, x[0].sum()), "z": x + x.sum(1)[:, None]}


@program(
    "pub fn f(a: i32[N], b: u32[N], c: i64[N, 3]): (x: bf16[N], y: bf16[N], z: bf16[N, 3]) { x = a; y = b; z = c }",
    **HOPPER,
)
def integers_round_once_to_bf16(_):
    def near_ties(shift):
        return np.array([257, 257, -259, -259]) * 2**shift + [0, 1, 0, 1], np.array([256, 258, -260, -258]) * 2**shift

    (a, x), (b, y), (c, z) = near_ties(16), np.abs(near_ties(23)), np.stack([near_ties(n) for n in (29, 43, 54)], 2)
    return {"a": a, "b": b, "c": c}, {"x": x, "y": y, "z": z}


@program(
    """
pub fn f(x: f32[32, 32]): (y: f32[32, 32], z: f32[32, 32], w: f32[32, 32]) {
    require aligned(16, y) && aligned(16, z)
    @grid @threads(64) par 1 {
        let t: f32[32, 32] {shared, ring = 2, layout = swizzled} = undef
        y = x + 1
        produce t { t = y }
        consume t { z = t }
        w(i, j) = z(j, i)
    }
}""",
    **INSTRUCTIONS,
    **HOPPER,
    **ALIGNED,
)
def rings_between_statements_of_threads(draw):
    x = draw(32, 32)
    return {"x": x}, {"w": x.T + 1}


@program(
    """
pub fn f(mut y: f32[96, 32]) {
    require aligned(16, y)
    @grid @threads(64) par 1 {
        let t: f32[32, 32] {shared, ring = 1, layout = swizzled} = undef
        let u: f32[32, 32] {shared, ring = 2, layout = swizzled} = undef
        seq 2 |k| {
            produce t { t = y[k * 32 +: 32, :] }
            consume t { produce u { u = t + 1 } }
            consume u { y[k * 32 + 32 +: 32, :] = u }
        }
    }
}""",
    **INSTRUCTIONS,
    **HOPPER,
    **ALIGNED,
)
def ring_that_loads_what_another_stored(draw):
    y = draw(96, 32)
    return {"y": y}, {"y": np.vstack([y[:32], y[:32] + 1, y[:32] + 1 + 1])}


@program(
    """
pub fn f(x: f32[4, 8, 8]): (y: f32[4, 8, 8]) {
    @grid @threads(256) par 1 {
        let t: f32[8, 8] {shared, ring = 4} = undef
        seq 2 |k| { produce t { @via(tma) t = x[k, :, :] } }
        @warpgroup par 2 |role| {
            if role == 1 { seq 2:4 |k| { produce t { @via(tma) t = x[k, :, :] } } }
            else { seq 4 |k| { consume t { y[k, :, :] = t + 1 } } }
        }
    }
}""",
    **INSTRUCTIONS,
    **HOPPER,
    **ALIGNED,
)
def a_role_fills_the_ring_that_its_block_began(draw):
    x = draw(4, 8, 8)
    return {"x": x}, {"y": x + 1}


# Metaprogramming.


@program("""
const WIDTH = 32

fn twice(v: f32): f32 { return 2 * v }

fn through(x: [N, M], g, L): [N, M] {
    let t: f32[N, M] {shared, layout = L} = undef
    t(i, j) = g(x(i, j))
    if M > 16 { return t + 1 }
    return t
}

pub fn f(x: f32[8, WIDTH]): (y: f32[8, WIDTH]) {
    @grid @threads(64) par 1 { y = through(x, twice, padded(2)) + through(x, abs, column_major) }
}""")
def functions_of_functions(draw):
    x = draw(8, 32)
    return {"x": x}, {"y": 2 * x + abs(x) + 2}


# Light steering.

_TILED = """
fn tiled(a: f16[M, K], b: f16[K, N]): (c: f32[M, N]) {
    @grid @threads(128) par (cdiv(M, 64), cdiv(N, 64)) |r, s| {
        let sums: f32[64, 64] = 0
        @pipeline(3) seq cdiv(K, 32) |k| {
            let at: f16[64, 32] {shared} = a[r * 64 +: 64 pad, k * 32 +: 32 pad]
            let bt: f16[32, 64] {shared} = b[k * 32 +: 32 pad, s * 64 +: 64 pad]
            sums += matmul(at, bt)
        }
        c[r * 64 +: 64 pad, s * 64 +: 64 pad] = sums
    }
}
"""
JOINED = (
    _TILED
    + """
pub fn f(a: f16[M, K], b: f16[K, N], bias: f32[N]): (y: f32[M, N]) {
    let c = tiled(a, b)
    y(i, j) = max(c(i, j) + bias(j), 0)
}"""
)


@program(JOINED)
def epilogue_of_a_hand_written_product(draw):
    a, b, bias = draw(70, 136), draw(136, 24), draw(24)
    return {"a": a, "b": b, "bias": bias}, {"y": np.maximum(a @ b + bias, 0)}


THROUGH_A_RING = (
    (EXAMPLES_FOLDER / "warp_specialised.texpr").read_text().replace("pub fn", "fn")
    + """
pub fn f(a: bf16[M, K], b: bf16[K, N], bias: f32[N]): (y: bf16[M, N]) {
    let c = product(a, b)
    y(i, j) = max(c(i, j) + bias(j), 0)
}"""
)


@program(THROUGH_A_RING, **INSTRUCTIONS, **HOPPER, **ALIGNED)
def epilogue_of_a_product_that_stores_through_a_ring(draw):
    a, b, bias = draw(136, 16), draw(16, 72), draw(72)
    return {"a": a, "b": b, "bias": bias}, {"y": np.maximum(a @ b + bias, 0)}


STEERED = """
pub fn f(a: bf16[192, 256], b: bf16[256, 128]): (c: f32[192, 128]) {
    @tile(64, 128, 32) @pipeline(3) c(i, j) +=! a(i, k) * b(k, j)
}"""


@program(STEERED)
def steered_product(draw):
    a, b = draw(192, 256), draw(256, 128)
    return {"a": a, "b": b}, {"c": a @ b}


VECTORISED = """
pub fn f(x: f32[M, 64]): (y: f32[M, 64], z: f32[M]) {
    @grid @thread par (M, 16) |i, j| {
        @vectorize par 4 |k| { y[i, 4 * j + k] = x[i, 4 * j + k] + 1 }
    }
    par M |i| {
        @unroll(3) seq 64 |j| { z[i] = 0.5 * z[i] + x[i, j] }
    }
}"""


@program(VECTORISED, rtol=1e-6, **ALIGNED)
def vectorised_and_unrolled(draw):
    x = draw(5, 64)
    return {"x": x}, {"y": x + 1, "z": x @ 0.5 ** np.arange(64)[::-1]}
