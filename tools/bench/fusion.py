"""The rows for programs that memory bounds, and for attention."""

from collections.abc import Callable
from functools import cache, partial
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
    sizes = {"R": rows, "C": columns}
    return Row(f"{fn}-{rows}x{columns}", group, _FUSED, fn, "bf16", sizes, peer, target, compiles=True)


def _f32(name: str, header: str, body: str, sizes: dict[str, int], peer: Callable[..., Any]) -> Row:
    return Row(name, "fusion", f"pub fn f{header} {{ {body} }}", "f", "f32", sizes, peer, 0.97, compiles=True)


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


def _fused_attention(q: Any, k: Any, v: Any, *, is_causal: bool = False) -> Any:
    return _torch().nn.functional.scaled_dot_product_attention(q, k, v, is_causal=is_causal)


def _by_backend(backend: str, q: Any, k: Any, v: Any, *, is_causal: bool) -> Any:
    from torch.nn.attention import SDPBackend, sdpa_kernel

    with sdpa_kernel(getattr(SDPBackend, backend)):
        return _fused_attention(q, k, v, is_causal=is_causal)


def _is_seen(_batch: Any, _head: Any, i: Any, j: Any) -> Any:
    return (j <= i) & (i - j < _WINDOW)


def _capped(score: Any, _batch: Any, _head: Any, _i: Any, _j: Any) -> Any:
    return _CAP * (score / _CAP).tanh()


@cache
def _flex_for(length: int, device: Any) -> Callable[..., Any]:
    from torch.nn.attention.flex_attention import create_block_mask, flex_attention

    mask = create_block_mask(_is_seen, None, None, length, length, device=device)
    return partial(_torch().compile(flex_attention, dynamic=False), score_mod=_capped, block_mask=mask)


def _flex(q: Any, k: Any, v: Any) -> Any:
    return _flex_for(q.shape[2], q.device)(q, k, v)


def _capped_window(q: Any, k: Any, v: Any) -> Any:
    torch = _torch()
    places = torch.arange(q.shape[2], device=q.device)
    scores = _capped(q @ k.mT / q.shape[-1] ** 0.5, None, None, None, None)
    return scores.masked_fill_(~_is_seen(None, None, places[:, None], places), -torch.inf).softmax(-1) @ v


_HEADS = {"B": 4, "H": 16, "S": 4096, "T": 4096}
_FLOPS = 4 * 4 * 16 * 4096 * 4096 * 128


def _attention(name: str, fn: str, flops: int, *, is_causal: bool) -> Row:
    """Left to itself, PyTorch does not always take the faster of its kernels."""
    backends = {"cuDNN": "CUDNN_ATTENTION", "FlashAttention": "FLASH_ATTENTION"}
    peers = {label: partial(_by_backend, backend, is_causal=is_causal) for label, backend in backends.items()}
    peer = partial(_fused_attention, is_causal=is_causal)
    return Row(name, "attention", _ATTENTION, fn, "bf16", _HEADS, peer, 1, flops, peers)


_FLEX = {"FlexAttention": _flex}
_COPY = {"a copy of the keys": lambda q, k, v: k.clone()}  # That moves as many bytes as to read them and the values.
_ONE_QUERY = _HEADS | {"S": 1, "T": 32768}

ATTENTION = [
    _attention("attention", "full", _FLOPS, is_causal=False),
    _attention("causal", "causal", _FLOPS // 2, is_causal=True),
    Row("capped-window", "attention", _ATTENTION, "capped_window", "bf16", _HEADS, _capped_window, 1.5, peers=_FLEX),
    Row("decode", "attention", _ATTENTION, "full", "bf16", _ONE_QUERY, _fused_attention, 0.85, peers=_COPY),
]
