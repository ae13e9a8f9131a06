"""The rows for a server's linear layers: with weights of four bits, and under `@invariant`."""

from functools import cache
from typing import Any

from tools.bench.row import Row

_GROUP = 128
_NARROW = """pub fn linear(x: [M, K], w: u4[N, K], scale: [N, K / 128], zero: [N, K / 128]): [M, N] {
    require K % 128 == 0
    y(m, n) +=! x(m, k) * bf16((w(n, k) - 8) * scale(n, k / 128) + zero(n, k / 128))
}"""
_INVARIANT = "@invariant(M) pub fn linear(x: [M, K], w: [N, K]): [M, N] { y(m, n) +=! x(m, k) * w(n, k) }"


def _widened(x: Any, pairs: Any, scale: Any, zero: Any) -> Any:
    import torch

    levels = torch.stack([pairs % 16, pairs // 16], -1).reshape(*scale.shape, _GROUP)
    return x @ ((levels - 8) * scale[..., None] + zero[..., None]).flatten(1).T


@cache
def _prepared(pairs: Any, scale: Any, zero: Any) -> tuple[Any, Any]:
    """Outside the timing. PyTorch has the even index in the high bits."""
    import torch

    packed = torch._convert_weight_to_int4pack(pairs << 4 | pairs >> 4, 8)
    return packed, torch.stack([scale.T, zero.T], -1).contiguous()


def _int4pack(x: Any, *weights: Any) -> Any:
    import torch

    packed, scales = _prepared(*weights)
    return torch._weight_int4pack_mm(x, packed, _GROUP, scales)


def _narrow(tokens: int) -> Row:
    sizes, peers = {"M": tokens, "N": 14336, "K": 4096}, {"_weight_int4pack_mm": _int4pack}
    return Row(f"u4-{tokens}x14336x4096", "serving", _NARROW, "linear", "bf16", sizes, _widened, 1, peers=peers)


def _invariant(m: int, n: int, k: int, usual: float) -> Row:
    """It is to reach 0.85 of the `usual` ratio, which the same product has without the mark."""
    sizes, name = {"M": m, "N": n, "K": k}, f"invariant-{m}x{n}x{k}"
    return Row(
        name,
        "serving",
        _INVARIANT,
        "linear",
        "bf16",
        sizes,
        lambda x, w: x @ w.T,
        round(0.85 * usual, 2),
        2 * m * n * k,
    )


LAYERS = [_narrow(1), _narrow(16), _invariant(16, 14336, 4096, 0.95), _invariant(4096, 4096, 4096, 0.97)]
