"""The rows for programs that lie beside a plain product or attention."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tools.bench.row import Row

_BLOCK_SCALED = """pub fn scaled(a: f8e4m3[M, K], sa: f32[cdiv(K, 128), M], b: f8e4m3[N, K],
        sb: f32[cdiv(N, 128), cdiv(K, 128)]): bf16[M, N] {
    c(m, n) +=! a(m, k) * sa(k / 128, m) * b(n, k) * sb(n / 128, k / 128)
}"""
_ARGMAX = """pub fn nearest(x: [M, 128], c: [N, 128]): i32[M] {
    s(i, j) +=! x(i, k) * c(j, k)
    at(i) argmax=! s(i, j)
}"""
_PAGED = """pub fn paged(q: [B, 32, 128], kc: [NB, 16, 8, 128], vc: [NB, 16, 8, 128], table: i32[B, MP], len: i32[B]):
        [B, 32, 128] {
    s(b, h, j) +=! q(b, h, d) * kc(table(b, j / 16), j % 16, h / 4, d) where j in 0:MP * 16
    x(b, h, j) = j < len(b) ? s(b, h, j) * rsqrt(128.0) : -inf
    m(b, h) max=! x(b, h, j)
    e(b, h, j) = exp(x(b, h, j) - m(b, h))
    z(b, h) +=! e(b, h, j)
    o(b, h, d) +=! bf16(e(b, h, j)) * vc(table(b, j / 16), j % 16, h / 4, d)
    y(b, h, d) = o(b, h, d) / z(b, h)
}"""
_ROWS_AT_ONCE = 1024


def _block_scaled(a: Any, sa: Any, b: Any, sb: Any) -> Any:
    import torch

    if a.dtype != torch.float64:
        return torch._scaled_mm(a, b.T, sa.T, sb.T, out_dtype=torch.bfloat16)
    depths, columns = (torch.arange(extent, device=a.device) // 128 for extent in b.shape[::-1])
    return (a * sa[depths].T) @ (b * sb[columns][:, depths]).T


def _nearest(x: Any, c: Any) -> Any:
    import torch

    if x.dtype == torch.float64:  # All its scores at once would not fit the memory.
        return torch.cat([(rows @ c.T).argmax(1) for rows in x.split(_ROWS_AT_ONCE)])
    return (x @ c.T).argmax(1)


def _sixteenths(sizes: Mapping[str, int]) -> dict[str, np.ndarray]:
    """Their sums are exact in `f32`, so that no rounding tips a near tie."""
    generator = np.random.default_rng(0)
    shapes = {"x": (sizes["M"], 128), "c": (sizes["N"], 128)}
    return {name: np.round(16 * generator.standard_normal(shape, np.float32)) / 16 for name, shape in shapes.items()}


def _paged(q: Any, kc: Any, vc: Any, table: Any, _: Any) -> Any:
    """For sequences that fill their tables."""
    k, v = (cache[table.long()].flatten(1, 2).transpose(1, 2) for cache in (kc, vc))
    return ((q.unflatten(1, (8, 4)) @ k.mT / 128**0.5).softmax(-1) @ v).flatten(1, 2)


def _shuffled_pages(sizes: Mapping[str, int]) -> dict[str, np.ndarray]:
    pages = np.resize(np.random.default_rng(0).permutation(sizes["NB"]), (sizes["B"], sizes["MP"]))
    return {"table": pages, "len": np.full(sizes["B"], 16 * sizes["MP"])}


_COPY = {"a copy of the cache": lambda q, kc, vc, table, _: (kc.clone(), vc.clone())}
_CUBE, _SQUARE, _PAGES = dict.fromkeys("MNK", 8192), dict.fromkeys("MN", 65536), {"B": 64, "NB": 16384, "MP": 256}

TILES = [
    Row("fp8-block-scaled", "tiles", _BLOCK_SCALED, "scaled", "bf16", _CUBE, _block_scaled, 1, 2**40),
    Row("argmax", "tiles", _ARGMAX, "nearest", "bf16", _SQUARE, _nearest, 3, 2**40, compiles=True, data=_sixteenths),
    Row("paged-decode", "tiles", _PAGED, "paged", "bf16", _PAGES, _paged, 1.7, peers=_COPY, data=_shuffled_pages),
]
