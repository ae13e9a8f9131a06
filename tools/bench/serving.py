"""The rows for what a model server runs besides dense layers."""

from collections.abc import Mapping
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from tools.bench.row import Row

_PACKED = """import "texpr/nn.texpr"
pub fn packed(q: [T, 16, 128], k: [T, 16, 128], v: [T, 16, 128], start: i32[B + 1]): (y: [T, 16, 128]) {
    par (B, 16) |b, h| {
        let lo = start[b]
        let hi = start[b + 1]
        y[lo:hi, h, :] = causal_attention(q[lo:hi, h, :], k[lo:hi, h, :], v[lo:hi, h, :])
    }
}"""
_EXPERTS = """fn project(x: [A, K], w: [N, K]): [A, N] { y(a, n) +=! x(a, k) * w(n, k) }
pub fn experts(x: [T, K], w: [B, N, K], start: i32[B + 1]): (y: [T, N]) {
    par B |e| { y[start[e] : start[e + 1], :] = project(x[start[e] : start[e + 1], :], w[e, :, :]) }
}"""
_TOP = "pub fn top(x: [R, C], K: size): [R, K] { let (values, places) = topk(x, K); return values }"
_SORT = "pub fn rising(x: [R, C]): [R, C] { return sort(x) }"
_LONGEST = 8192


def _starts(sizes: Mapping[str, int], power: float) -> dict[str, np.ndarray]:
    """Each slice's share goes as a power of its number."""
    shares = np.random.default_rng(0).permutation(np.arange(1, sizes["B"] + 1) ** power)
    return {"start": np.round(np.insert(shares, 0, 0).cumsum() / shares.sum() * sizes["T"]).astype(np.int32)}


def _packed(q: Any, k: Any, v: Any, start: Any) -> Any:
    import torch

    if q.dtype != torch.float64:
        return torch.ops.aten._flash_attention_forward(q, k, v, start, start, _LONGEST, _LONGEST, 0.0, True, False)[0]
    attend, y = partial(torch.nn.functional.scaled_dot_product_attention, is_causal=True), torch.zeros_like(q)
    for lo, hi in pairwise(start.long().tolist()):
        for head in range(q.shape[1]):
            y[lo:hi, head] = attend(*(x[None, lo:hi, head] for x in (q, k, v)))[0]
    return y


def _experts(x: Any, w: Any, start: Any) -> Any:
    import torch

    if x.dtype != torch.float64:
        return torch._grouped_mm(x, w.mT, offs=start[1:])
    return torch.cat([x[lo:hi] @ own.T for own, (lo, hi) in zip(w, pairwise(start.long().tolist()), strict=True)])


def _row_of_experts(name: str, tokens: int, power: float) -> Row:
    sizes = {"T": tokens, "B": 64, "N": 2048, "K": 7168}
    flops, data = 2 * tokens * sizes["N"] * sizes["K"], partial(_starts, power=power)
    return Row(f"experts-{name}", "serving", _EXPERTS, "experts", "bf16", sizes, _experts, 1, flops, data=data)


def _row_of_sorting(rows: int, length: int, target: float) -> Row:
    sizes = {"R": rows, "C": length}
    return Row(f"sort-{rows}x{length}", "serving", _SORT, "rising", "f32", sizes, lambda x: x.sort()[0], target)


_BATCH, _VOCABULARY = {"T": 32768, "B": 20}, {"R": 256, "C": 128256, "K": 50}

SERVING = [
    Row("packed-attention", "serving", _PACKED, "packed", "bf16", _BATCH, _packed, 1.3, data=partial(_starts, power=4)),
    _row_of_experts("even", 32768, 0),
    _row_of_experts("uneven", 32768, 3),
    _row_of_experts("few-tokens", 512, 0),
    Row("top-50", "serving", _TOP, "top", "f32", _VOCABULARY, lambda x, k: x.topk(k)[0], 2),
    _row_of_sorting(4096, 4096, 1),
    _row_of_sorting(1, 2**24, 0.8),
]
