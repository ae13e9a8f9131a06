"""What is measured. A new benchmark is a new item of `ROWS`."""

import operator
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from tools.bench.contractions import CONTRACTIONS
from tools.bench.fusion import ATTENTION, FUSION
from tools.bench.gradients import GRADIENTS
from tools.bench.layers import LAYERS
from tools.bench.row import Row
from tools.bench.serving import SERVING
from tools.bench.sweeps import read_sweep
from tools.bench.tiles import TILES

_EXAMPLES = Path(__file__).parents[2] / "examples" / "matmul.texpr"


def _product(
    name: str, group: str, dtype: str, extents: tuple[int, int, int], target: float, *, order: str = "nn", fn: str = ""
) -> Row:
    """`order` has a `t` for each operand that is stored transposed. `fn` names an example, in place of one line."""
    a, b = ("K, M" if order[0] == "t" else "M, K"), ("N, K" if order[1] == "t" else "K, N")
    line = f"pub fn product(a: [{a}], b: [{b}]): [M, N] {{ c(m, n) +=! a({a.lower()}) * b({b.lower()}) }}"
    m, n, k = extents

    def peer(a: Any, b: Any) -> Any:
        return (a.T if order[0] == "t" else a) @ (b.T if order[1] == "t" else b)

    source = _EXAMPLES if fn else line
    return Row(name, group, source, fn or "product", dtype, {"M": m, "N": n, "K": k}, peer, target, 2 * m * n * k)


def _by_hand(file: str, fn: str, dtype: str, sizes: dict[str, int], peer: Callable[..., Any], flops: int = 0) -> Row:
    return Row(f"by-hand-{file}", "explicit", _EXAMPLES.with_stem(file), fn, dtype, sizes, peer, 0.97, flops)


def _kept(x: Any, keep: Any) -> Any:
    return x[keep.bool()]


_4096 = (4096, 4096, 4096)
_BY_HAND = [
    _by_hand("warp_specialised", "product", "bf16", dict(zip("MNK", _4096, strict=True)), operator.matmul, 2 * 4096**3),
    _by_hand("transpose", "transpose", "f32", {"M": 8192, "N": 8192}, lambda x: x.T.contiguous()),
    _by_hand("shuffle_sum", "row_sums", "f32", {"R": 8192, "N": 8192}, lambda x: x.sum(1)),
]

ROWS = [
    *(
        _product(f"bf16-4096-{order}", "product", "bf16", _4096, 0.97, order=order)
        for order in ("nn", "nt", "tn", "tt")
    ),
    _product("bf16-8192", "product", "bf16", (8192, 8192, 8192), 0.97),
    _product("bf16-4096-matmul", "product", "bf16", _4096, 0.95, fn="matmul"),
    _product("bf16-4096-matmul3", "product", "bf16", _4096, 0.95, fn="matmul3"),
    _product("f16-4096", "product", "f16", _4096, 0.97),
    _product("bf16-unaligned", "contraction", "bf16", (4095, 4097, 4099), 2.5),
    _product("f32-4096", "contraction", "f32", _4096, 0.95),
    _product("f32-4096-matmul2", "contraction", "f32", _4096, 0.80, fn="matmul2"),
    *CONTRACTIONS,
    *FUSION,
    *ATTENTION,
    *_BY_HAND,
    *TILES,
    *SERVING,
    *LAYERS,
    *GRADIENTS,
    Row("f32-select", "dynamic", _EXAMPLES.with_stem("compaction"), "select", "f32", {"N": 2**26}, _kept, 2),
]


def select(patterns: Sequence[str], sweeps: Sequence[Path] = ()) -> list[Row]:
    """Those whose name or group matches one of these shell patterns, among the sweeps' rows if any are given."""
    rows = [row for path in sweeps for row in read_sweep(path)] if sweeps else ROWS
    return [row for row in rows if any(fnmatchcase(word, p) for p in patterns for word in (row.name, row.group))]
