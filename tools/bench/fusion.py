"""The rows for programs that memory bounds, and for attention."""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from tools.bench.row import Row

_EXAMPLES = Path(__file__).parents[2] / "examples"
_FUSED, _ATTENTION = _EXAMPLES / "fused.texpr", _EXAMPLES / "attention.texpr"
_EPSILON, _CAP, _WINDOW = 1e-5, 50, 1024  # As in the examples.
_ELEMENTS = 2**26  # Of each row of the sweep over widths.
_WIDTHS = (8, 33, 100, 333, 768, 1025, 2560, 4104, 8191, 8200, 20000, 50257, 65536, 131072)


def _torch() -> Any:
    import torch

    return torch


def _softmax(x: Any) -> Any:
    return x.softmax(-1)


def _layernorm(x: Any, gain: Any, bias: Any) -> Any:
    return _torch().nn.functional.layer_norm(x, gain.shape, gain, bias, _EPSILON)


def _residual_rmsnorm(x: Any, skip: Any, gain: Any) -> Any:
    stream = x + skip
    return _torch().nn.functional.rms_norm(stream, gain.shape, gain, _EPSILON), stream


def _laplacian(x: Any) -> Any:
    padded = _torch().nn.functional.pad(x, (1, 1, 1, 1))
    return 4 * x - padded[:-2, 1:-1] - padded[2:, 1:-1] - padded[1:-1, :-2] - padded[1:-1, 2:]


def _rows(fn: str, peer: Callable[..., Any], rows: int, columns: int, target: float, group: str = "fusion") -> Row:
    return Row(f"{fn}-{rows}x{columns}", group, _FUSED, fn, "bf16", {"R": rows, "C": columns}, peer, target)


def _f32(name: str, header: str, body: str, sizes: dict[str, int], peer: Callable[..., Any]) -> Row:
    return Row(name, "fusion", f"pub fn f{header} {{ {body} }}", "f", "f32", sizes, peer, 0.97)


_SQUARE = {"R": 8192, "C": 8192}
_NEIGHBOURS = " - ".join(f"pad(x({place}), 0)" for place in ("r - 1, c", "r + 1, c", "r, c - 1", "r, c + 1"))

FUSION = [
    _rows("softmax", _softmax, 32768, 1024, 0.97),
    _rows("softmax", _softmax, 16384, 8192, 1.5),
    _rows("softmax", _softmax, 1024, 131072, 1.1),
    _rows("layernorm", _layernorm, 16384, 8192, 0.97),
    _rows("residual_rmsnorm", _residual_rmsnorm, 16384, 4096, 0.97),
    _f32("transpose", "(x: [R, C]): [C, R]", "y(c, r) = x(r, c)", _SQUARE, lambda x: x.T.contiguous()),
    _f32("column-sums", "(x: [R, C]): [C]", "y(c) +=! x(r, c)", {"R": 16384, "C": 8192}, lambda x: x.sum(0)),
    _f32("sum", "(x: [N]): []", "y() +=! x(i)", {"N": 2**28}, lambda x: x.sum()),
    _f32("stencil", "(x: [R, C]): [R, C]", f"y(r, c) = 4 * x(r, c) - {_NEIGHBOURS}", _SQUARE, _laplacian),
    *(
        _rows(fn, peer, _ELEMENTS // width, width, 0.9, "widths")
        for fn, peer in (("softmax", _softmax), ("layernorm", _layernorm))
        for width in _WIDTHS
    ),
]


def _fused_attention(*, is_causal: bool) -> Callable[..., Any]:
    return lambda q, k, v: _torch().nn.functional.scaled_dot_product_attention(q, k, v, is_causal=is_causal)


def _is_seen(_batch: Any, _head: Any, i: Any, j: Any) -> Any:
    return (j <= i) & (i - j < _WINDOW)


@cache
def _flex(length: int) -> Callable[..., Any]:
    from torch.nn.attention.flex_attention import create_block_mask, flex_attention

    mask, flex = create_block_mask(_is_seen, None, None, length, length), _torch().compile(flex_attention)
    return lambda q, k, v: flex(q, k, v, lambda score, *_: _CAP * (score / _CAP).tanh(), mask)


def _capped_window(q: Any, k: Any, v: Any) -> Any:
    torch = _torch()
    if q.dtype != torch.float64:
        return _flex(q.shape[2])(q, k, v)
    places = torch.arange(q.shape[2], device=q.device)
    scores = _CAP * (q @ k.mT / q.shape[-1] ** 0.5 / _CAP).tanh()
    return scores.masked_fill(~_is_seen(None, None, places[:, None], places), -torch.inf).softmax(-1) @ v


def _copy_of_keys(q: Any, k: Any, v: Any) -> Any:
    """To copy the keys moves as many bytes as to read them and the values."""
    return _fused_attention(is_causal=False)(q, k, v) if q.dtype == _torch().float64 else k.clone()


_HEADS = {"B": 4, "H": 16, "S": 4096, "T": 4096}
_FLOPS = 4 * 4 * 16 * 4096 * 4096 * 128

ATTENTION = [
    Row("attention", "attention", _ATTENTION, "full", "bf16", _HEADS, _fused_attention(is_causal=False), 1, _FLOPS),
    Row("causal", "attention", _ATTENTION, "causal", "bf16", _HEADS, _fused_attention(is_causal=True), 1, _FLOPS // 2),
    Row("capped-window", "attention", _ATTENTION, "capped_window", "bf16", _HEADS, _capped_window, 1.5),
    Row("decode", "attention", _ATTENTION, "full", "bf16", _HEADS | {"S": 1, "T": 32768}, _copy_of_keys, 0.85),
]
