"""The rows for training: each gives a forward pass's result and its gradients, from one entry point."""

from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any

import numpy as np

from tools.bench.row import Row

_HEAD = 128
_ATTENTION = """import "texpr/nn.texpr"
pub fn step(q: [B, H, S, 128], k: [B, H, S, 128], v: [B, H, S, 128], d_o: [B, H, S, 128]):
        (o: [B, H, S, 128], d_q: [B, H, S, 128], d_k: [B, H, S, 128], d_v: [B, H, S, 128]) {
    o = ATTEND(q, k, v)
    loss() +=! o(b, h, i, d) * d_o(b, h, i, d)
    let (gq, gk, gv) = grad(loss, q, k, v); d_q = gq; d_k = gk; d_v = gv
}"""
_BIASED = """import "texpr/nn.texpr"
pub fn step(q: [B, H, S, 128], k: [B, H, S, 128], v: [B, H, S, 128], bias: [H, S, S], d_o: [B, H, S, 128]):
        (o: [B, H, S, 128], d_q: [B, H, S, 128], d_k: [B, H, S, 128], d_v: [B, H, S, 128], d_bias: [H, S, S]) {
    s(b, h, i, j) +=! q(b, h, i, d) * k(b, h, j, d)
    x(b, h, i, j) = s(b, h, i, j) * rsqrt(128) + bias(h, i, j)
    let p = softmax(x)
    o(b, h, i, d) +=! bf16(p(b, h, i, j)) * v(b, h, j, d)
    loss() +=! o(b, h, i, d) * d_o(b, h, i, d)
    let (gq, gk, gv, gb) = grad(loss, q, k, v, bias); d_q = gq; d_k = gk; d_v = gv; d_bias = gb
}"""
_CROSS_ENTROPY = """import "texpr/nn.texpr"
pub fn step(x: [M, K], w: [V, K], label: i32[M]): (loss: f32[], d_x: [M, K], d_w: [V, K]) {
    logits(m, v) +=! x(m, k) * w(v, k)
    let each = cross_entropy(logits, label)
    loss() +=! each(m) / M
    let (gx, gw) = grad(loss, x, w); d_x = gx; d_w = gw
}"""
_LAYER = """import "texpr/nn.texpr"
fn heads(x: [B, S, D], w: [H, 128, D]): bf16[B, H, S, 128] { y(b, h, s, i) +=! x(b, s, d) * w(h, i, d) }
fn linear(x: [B, S, K], w: [N, K]): bf16[B, S, N] { y(b, s, n) +=! x(b, s, k) * w(n, k) }
pub fn step(x: [B, S, D], d_y: [B, S, D], first: [D], wq: [H, 128, D], wk: [H, 128, D], wv: [H, 128, D],
            wo: [H, 128, D], second: [D], gate: [F, D], up: [F, D], down: [D, F]):
        (y: [B, S, D], d_x: [B, S, D], d_first: [D], d_wq: [H, 128, D], d_wk: [H, 128, D], d_wv: [H, 128, D],
         d_wo: [H, 128, D], d_second: [D], d_gate: [F, D], d_up: [F, D], d_down: [D, F]) {
    let a = bf16(rms_norm(x, first, 1e-5))
    let o = bf16(causal_attention(heads(a, wq), heads(a, wk), heads(a, wv)))
    mixed(b, s, d) +=! o(b, h, s, i) * wo(h, i, d)
    let r = bf16(x + mixed)
    let n = bf16(rms_norm(r, second, 1e-5))
    y = r + linear(bf16(swiglu(linear(n, gate), linear(n, up))), down)
    loss() +=! y(b, s, d) * d_y(b, s, d)
    let (g0, g1, g2, g3, g4, g5, g6, g7, g8, g9) = grad(loss, x, first, wq, wk, wv, wo, second, gate, up, down)
    return (y, g0, g1, g2, g3, g4, g5, g6, g7, g8, g9)
}"""


def _torch() -> Any:
    import torch

    return torch


def _both_ways(forward: Callable[..., Any], leaves: list[Any], d_y: Any) -> tuple[Any, ...]:
    with _torch().enable_grad():
        y = forward(*(leaves := [leaf.detach().requires_grad_() for leaf in leaves]))
        return y.detach(), *_torch().autograd.grad(y, leaves, d_y)


@cache
def _compiled(function: Callable[..., Any]) -> Any:
    return _torch().compile(function, dynamic=False)


def _attention(q: Any, k: Any, v: Any, *rest: Any, is_causal: bool = False) -> tuple[Any, ...]:
    """One sequence at a time, as `float64` stores the scores. `rest` has a bias, if there is one, and `d_o`."""
    attend, (*bias, d_o) = partial(_torch().nn.functional.scaled_dot_product_attention, is_causal=is_causal), rest
    parts = list(
        zip(*(_both_ways(attend, [*own, *bias], seed) for *own, seed in zip(q, k, v, d_o, strict=True)), strict=True)
    )
    return *map(_torch().stack, parts[:4]), *map(sum, parts[4:])


def _by_backend(backend: str, q: Any, k: Any, v: Any, d_o: Any, *, is_causal: bool) -> tuple[Any, ...]:
    from torch.nn.attention import SDPBackend, sdpa_kernel

    with sdpa_kernel(getattr(SDPBackend, backend)):
        return _both_ways(
            partial(_torch().nn.functional.scaled_dot_product_attention, is_causal=is_causal), [q, k, v], d_o
        )


def _flex(q: Any, k: Any, v: Any, bias: Any) -> Any:
    from torch.nn.attention.flex_attention import flex_attention

    return flex_attention(q, k, v, score_mod=lambda score, _, h, i, j: score + bias[h, i, j])


def _loss(x: Any, w: Any, label: Any) -> Any:
    logits = x @ w.T
    return _torch().nn.functional.cross_entropy(logits if logits.element_size() > 2 else logits.float(), label.long())


def _cross_entropy(loss: Callable[..., Any], x: Any, w: Any, label: Any) -> tuple[Any, ...]:
    return _both_ways(lambda *leaves: loss(*leaves, label), [x, w], None)


def _layer(x: Any, first: Any, wq: Any, wk: Any, wv: Any, wo: Any, second: Any, gate: Any, up: Any, down: Any) -> Any:
    functions, width = _torch().nn.functional, x.shape[-1:]
    a = functions.rms_norm(x, width, first, 1e-5)
    heads = [(a @ w.flatten(0, 1).T).unflatten(-1, (-1, _HEAD)).transpose(1, 2) for w in (wq, wk, wv)]
    r = x + functions.scaled_dot_product_attention(*heads, is_causal=True).transpose(1, 2).flatten(2) @ wo.flatten(0, 1)
    n = functions.rms_norm(r, width, second, 1e-5)
    return r + (functions.silu(n @ gate.T) * (n @ up.T)) @ down.T


def _layer_step(layer: Callable[..., Any], x: Any, d_y: Any, *weights: Any) -> tuple[Any, ...]:
    return _both_ways(layer, [x, *weights], d_y)


def _weights(*shape: int) -> np.ndarray:
    """As they are when training starts. With larger ones, each softmax would pick one element."""
    return np.random.default_rng(shape).standard_normal(shape, np.float32) / np.float32(max(shape[-1], 1) ** 0.5)


def _vocabulary(sizes: Mapping[str, int]) -> dict[str, np.ndarray]:
    return {
        "w": _weights(sizes["V"], sizes["K"]),
        "label": np.random.default_rng(0).integers(0, sizes["V"], sizes["M"]),
    }


def _layer_weights(sizes: Mapping[str, int]) -> dict[str, np.ndarray]:
    width, hidden = sizes["D"], sizes["F"]
    heads, inner = _weights(4, sizes["H"], _HEAD, width), _weights(2, hidden, width)
    return dict(
        zip(("wq", "wk", "wv", "wo", "gate", "up", "down"), (*heads, *inner, _weights(width, hidden)), strict=True)
    )


_HEADS, _FLOPS = {"B": 4, "H": 16, "S": 4096}, 14 * 4 * 16 * 4096 * 4096 * _HEAD
_row = partial(Row, group="gradients", fn="step", dtype="bf16", roundings=4)


def _row_of_attention(name: str, function: str, *, is_causal: bool) -> Row:
    backends = {"cuDNN": "CUDNN_ATTENTION", "FlashAttention": "FLASH_ATTENTION"}
    peers = {label: partial(_by_backend, backend, is_causal=is_causal) for label, backend in backends.items()}
    source, peer = _ATTENTION.replace("ATTEND", function), partial(_attention, is_causal=is_causal)
    return _row(name, source=source, sizes=_HEADS, peer=peer, target=0.9, flops=_FLOPS >> is_causal, peers=peers)


GRADIENTS = [
    _row_of_attention("grad-attention", "attention", is_causal=False),
    _row_of_attention("grad-causal", "causal_attention", is_causal=True),
    _row(
        "grad-bias",
        source=_BIASED,
        sizes=_HEADS,
        peer=_attention,
        target=1.3,
        flops=_FLOPS,
        peers={"FlexAttention": lambda *given: _both_ways(_compiled(_flex), list(given[:-1]), given[-1])},
    ),
    _row(
        "grad-cross-entropy",
        source=_CROSS_ENTROPY,
        sizes={"M": 8192, "K": 4096, "V": 128256},
        peer=partial(_cross_entropy, _loss),
        target=0.7,
        flops=6 * 8192 * 4096 * 128256,
        peers={"torch.compile": lambda *given: _cross_entropy(_compiled(_loss), *given)},
        data=_vocabulary,
    ),
    _row(
        "grad-layer",
        source=_LAYER,
        sizes={"B": 4, "S": 2048, "D": 2048, "H": 16, "F": 8192},
        peer=partial(_layer_step, _layer),
        target=1.05,
        peers={"torch.compile": lambda *given: _layer_step(_compiled(_layer), *given)},
        data=_layer_weights,
    ),
]
