"""Programs that take the scheduler's other paths: reductions, placement, serial code and loops of launches."""

import numpy as np

from case import Case
from product_programs import whole


def _runs(shapes, answer, **scalars):
    """Whole-number inputs of each listed set of shapes, with `answer` of them."""

    def runs():
        rng = np.random.default_rng(5)
        for row in shapes:
            inputs = {name: whole(rng, *shape) for name, shape in row.items()} | scalars
            yield inputs, answer(**{name: np.copy(value) for name, value in inputs.items()})

    return runs


def _matrices(*shapes):
    return [{"x": shape} for shape in shapes]


def _vectors(*lengths):
    return [{"x": (length,)} for length in lengths]


def _smoothed(x, steps):
    for _ in range(steps):
        x[1:-1] = x[:-2] + x[2:]
    return {"x": x}


def _halved_until_small(x):
    while x.max(initial=0) > 1:
        x = np.floor(x / 2)
    return {"x": x}


def _alternated(x):
    y = np.zeros_like(x)
    for t in range(1, len(x)):
        y[t] = x[t] - y[t - 1]
    return {"y": y}


def _sums_of_first_rows(x, rows):
    row, column = np.indices(x.shape)
    return {"y": np.where((row < rows) & (column < abs(x[:, :1])), x.sum(1)[column], 0)}


def _first_negative(x):
    return {"out": np.array([next((j for j, v in enumerate(row) if v < 0), -1) for row in x], np.int32)}


LOOPS = [
    Case(
        "reductions-of-a-whole-tensor",
        """pub fn f(x: [R, C]): (total: [], top: [], negative: i32[]) {
            total() +=! x(r, c)
            top() max=! x(r, c) + r
            negative() +=! x(r, c) < 0
        }""",
        _runs(
            _matrices((3, 5), (70, 301), (0, 4), (1, 1)),
            lambda x: {
                "total": x.sum(),
                "top": (x + np.arange(len(x))[:, None]).max(initial=-np.inf),
                "negative": (x < 0).sum(),
            },
        ),
    ),
    Case(
        "row-and-column-reductions",
        """pub fn f(x: [R, C]): (top: [R], spread: [R], columns: [C]) {
            top(r) max=! x(r, c)
            spread(r) +=! top(r) - x(r, c)
            columns(c) +=! x(r, c)
        }""",
        _runs(
            _matrices((3, 1031), (600, 7), (5, 9), (2, 1)),
            lambda x: {"top": x.max(1), "spread": (x.max(1, keepdims=True) - x).sum(1), "columns": x.sum(0)},
        ),
    ),
    Case(
        "reduction-beside-a-map",
        """pub fn f(x: [N]): (y: [N], total: [1], odd: i32[1]) {
            par N |i| {
                y[i] = x[i] * 2
                total[0] += y[i]
                if i32(x[i]) % 2 == 1 { odd[0] += 1 }
            }
        }""",
        _runs(_vectors(5003, 1, 0), lambda x: {"y": x * 2, "total": [2 * x.sum()], "odd": [(x % 2 == 1).sum()]}),
    ),
    Case(
        "reduction-across-tiles",
        """pub fn f(x: [N]): (total: [1]) {
            par N/T |t| { par T |i| { total[0] += x[t * T + i] } }
        }""",
        _runs(_vectors(1000, 256, 1, 0), lambda x: {"total": [x.sum()]}),
    ),
    Case(
        "totals-that-overhang-would-change",
        """pub fn f(x: [N]): (top: [1], counts: i32[2], bins: i32[3]) {
            top[0] = -inf
            par N/T |t| {
                let own = x[t * T +: T]
                top(0) max= own(i) - 100 * (own(i) != 0)
                par T |i| {
                    if own[i] > 0 { counts[0] += 1 } else { counts[1] += 1 }
                    bins[i32(x[t * T + i]) % 3] += 1
                }
            }
        }""",
        _runs(
            _vectors(300, 1),
            lambda x: {
                "top": [(x - 100 * (x != 0)).max()],
                "counts": [(x > 0).sum(), (x <= 0).sum()],
                "bins": np.bincount(x.astype(int) % 3, minlength=3),
            },
        ),
        archs=("sm_80",),
    ),
    Case(
        "overlapping-updates",
        """pub fn f(x: [N], w: [R]): (y: [N + R - 1], count: i32[N + R - 1]) {
            par (N, R) |i, r| { y[i + r] += x[i] * w[r] }
            par (N, R) |i, r| { count[i + r] += 1 }
        }""",
        _runs(
            [{"x": (37,), "w": (5,)}, {"x": (1,), "w": (1,)}],
            lambda x, w: {"y": np.convolve(x, w), "count": np.convolve(x * 0 + 1, w * 0 + 1).astype(np.int32)},
        ),
    ),
    Case(
        "positions-in-long-rows",
        """pub fn f(x: [R, C]): (top: i32[R], low: i32[R], whole: i32[]) {
            top(r) argmax=! x(r, c)
            low(r) argmin=! i32(x(r, c))
            whole() argmin=! x(R - 1, c)
        }""",
        _runs(
            _matrices((3, 5003), (4, 9)),
            lambda x: {"top": x.argmax(1), "low": x.argmin(1), "whole": x[-1].argmin()},
        ),
    ),
    Case(
        "recurrence-over-whole-rows",
        """pub fn f(x: [T, C]): (y: [T, C]) {
            seq 1:T |t| { y(t, c) = x(t, c) - y(t - 1, c) }
        }""",
        _runs(_matrices((5, 300), (1, 4)), _alternated),
    ),
    Case(
        "row-by-hand",
        """pub fn f(x: [R, C]): (y: [R, C]) {
            par R |r| {
                let total: f32 = 0
                seq C |c| { total += x[r, c] }
                par C |c| { y[r, c] = x[r, C - 1 - c] - total }
            }
        }""",
        _runs(_matrices((3, 700), (4, 5), (2, 0)), lambda x: {"y": x[:, ::-1] - x.sum(1, keepdims=True)}),
    ),
    Case(
        "transpose-through-shared-memory",
        """pub fn f(x: [R, C]): (y: [C, R]) {
            par (R/Tr, C/Tc) |rt, ct| {
                let t [Tr, Tc] {shared}
                par (Tr, Tc) |i, j| { t[i, j] = x[rt * Tr + i, ct * Tc + j] }
                par (Tc, Tr) |j, i| { y[ct * Tc + j, rt * Tr + i] = t[i, j] }
            }
        }""",
        _runs(_matrices((37, 71), (32, 32), (1, 1), (0, 3)), lambda x: {"y": x.T}),
    ),
    Case(
        "private-tensor-of-dynamic-size",
        """pub fn f(x: [R, C]): (y: [R, C]) {
            par R |r| {
                let running [C + 1]
                seq C |c| { running[c + 1] = running[c] + x[r, c] }
                seq C |c| { y[r, c] = running[C - c] }
            }
        }""",
        _runs(_matrices((37, 11), (1, 1), (3, 0)), lambda x: {"y": x.cumsum(1)[:, ::-1]}),
    ),
    Case(
        "private-tensors-in-loops-bounded-by-data",
        """pub fn f(x: [R, C], rows: i32): (y: [R, C]) {
            par rows |r| {
                par i32(abs(x[r, 0])) |k| {
                    let running = cumsum(x[k, :])
                    y[r, k] = running[C - 1]
                }
            }
        }""",
        _runs(_matrices((6, 4)), _sums_of_first_rows, rows=5),
    ),
    Case(
        "sum-that-rounds-at-each-step",
        "pub fn f(x: [N]): (count: bf16[1]) { seq N |i| { count[0] += 1 } }",
        _runs(_vectors(900), lambda x: {"count": [256.0]}),
    ),
    Case(
        "scalar-read-before-its-tensor-changes",
        """pub fn f(mut x: [N + 1]) {
            let first = x[0]
            x[0] = 100
            x(i) = x(i) - first
        }""",
        _runs(_vectors(300, 1), lambda x: {"x": np.concatenate([[100], x[1:]]) - x[0]}),
    ),
    Case(
        "loop-of-launches",
        """pub fn f(mut x: [N], steps: i32) {
            seq steps |step| { x(i) = x(i - 1) + x(i + 1) where i in 1:N - 1 }
        }""",
        _runs(_vectors(301, 2, 0), _smoothed, steps=3),
    ),
    Case(
        "loop-whose-end-depends-on-data",
        """pub fn f(mut x: [N]) {
            top() max=! x(i)
            while top > 1 {
                x(i) = floor(x(i) / 2)
                top() max=! x(i)
            }
        }""",
        _runs(_vectors(301, 1, 0), _halved_until_small),
    ),
    Case(
        "scalar-in-a-result-that-a-block-updates",
        """pub fn f(x: [R, C], mut level: [R]): (y: [R, C]) {
            par R |r| {
                let before = level[r]
                level[r] = before + 4
                par C |c| { y[r, c] = x[r, c] + level[r] * before }
            }
        }""",
        _runs(
            [{"x": (3, 70), "level": (3,)}],
            lambda x, level: {"level": level + 4, "y": x + ((level + 4) * level)[:, None]},
        ),
    ),
    Case(
        "narrow-scatter-beside-other-blocks-rows",
        """pub fn f(x: [R, C]): (bytes: u8[R, 5], halves: i16[R, 5]) {
            par R |r| {
                par 5 |bin| { bytes[r, bin] = 1; halves[r, bin] = 1 }
                par C |c| { bytes[r, i32(abs(x[r, c]))] += 1; halves[r, i32(abs(x[r, c]))] += 1 }
            }
        }""",
        _runs(
            _matrices((3, 70)), lambda x: dict.fromkeys(["bytes", "halves"], 1 + (abs(x)[..., None] == range(5)).sum(1))
        ),
    ),
    Case(
        "scatter-of-an-identity",
        """pub fn f(x: [N]): (sums: i32[4], bits: i64[4]) {
            sums(i32(abs(x(i)))) += 0
            bits(i32(abs(x(i)))) |= 0
        }""",
        _runs(_vectors(70), lambda x: {"sums": np.zeros(4, np.int32), "bits": np.zeros(4, np.int64)}),
    ),
    Case(
        "short-loop-over-a-narrow-variable",
        """pub fn f(x: [N]): (y: [N]) {
            par N |i| { let h: bf16 = 256; let v = abs(x[i]) / 8; seq 3 { h += v }; y[i] = h + x[i] }
        }""",
        _runs(_vectors(9), lambda x: {"y": 256 + x}),  # Each term is lost in rounding.
    ),
    Case(
        "break",
        """pub fn f(x: [R, C]): i32[R] {
            let at: i32[R] = -1
            par R |r| { seq C |c| { if x[r, c] < 0 { at[r] = c; break } } }
            return at
        }""",
        _runs(_matrices((70, 3), (2, 0)), _first_negative),
    ),
]
