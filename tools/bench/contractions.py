"""Rows for contractions and convolutions. Their peers import PyTorch only when they run."""

from collections.abc import Mapping
from functools import cache, partial
from math import prod
from typing import Any

from tools.bench.row import Row


def einsum(name: str, group: str, spec: str, extents: Mapping[str, int], target: float) -> Row:
    """In `bf16`, with a dense result. Each index is a letter, and its size is the same letter in upper case."""
    words = spec.replace("->", ",").split(",")
    shapes, indices = ([", ".join(case(word)) for word in words] for case in (str.upper, str.lower))
    header = "pub fn contract(x: [{}], y: [{}]): [{}]".format(*shapes)
    source = header + " {{ z({2}) +=! x({0}) * y({1}) }}".format(*indices)

    def peer(x: Any, y: Any) -> Any:
        import torch

        return torch.einsum(spec, x, y).contiguous()

    sizes = {index.upper(): extent for index, extent in extents.items()}
    return Row(name, group, source, "contract", "bf16", sizes, peer, target, 2 * prod(extents.values()))


def convolution(
    name: str,
    group: str,
    sizes: Mapping[str, int],
    target: float,
    *,
    taps: tuple[int, int],
    pads: tuple[int, int],
    strides: tuple[int, int],
) -> Row:
    """In `bf16` and NHWC, of `B` images of `H x W x C` with `F` filters. The pairs have the height first."""
    axes = list(zip("HW", "ij", "rs", taps, pads, strides, strict=True))
    extents = ", ".join(f"({size} + {2 * pad} - {tap}) / {stride} + 1" for size, _, _, tap, pad, stride in axes)
    reads = ", ".join(f"{stride} * {pixel} + {tap} - {pad}" for _, pixel, tap, _, pad, stride in axes)
    source = f"""pub fn convolve(x: [B, H, W, C], w: [F, {taps[0]}, {taps[1]}, C]): [B, {extents}, F] {{
        y(b, i, j, f) +=! pad(x(b, {reads}, c), 0) * w(f, r, s, c)
    }}"""

    def peer(x: Any, w: Any) -> Any:
        import torch

        # These views are what PyTorch calls channels-last, so nothing is copied.
        y = torch.nn.functional.conv2d(x.permute(0, 3, 1, 2), w.permute(0, 3, 1, 2), None, strides, pads)
        return y.permute(0, 2, 3, 1)

    pixels = prod((sizes[size] + 2 * pad - tap) // stride + 1 for size, _, _, tap, pad, stride in axes)
    flops = 2 * pixels * prod(taps) * sizes["B"] * sizes["C"] * sizes["F"]
    return Row(name, group, source, "convolve", "bf16", sizes, peer, target, flops)


def _linear(x: Any, w: Any, bias: Any, skip: Any) -> Any:
    import torch

    return torch.nn.functional.gelu(torch.nn.functional.linear(x, w, bias)) + skip


def _gated(x: Any, u: Any, v: Any) -> Any:
    import torch

    return torch.nn.functional.silu(x @ u.T) * (x @ v.T)


def _min_plus(a: Any, b: Any) -> Any:
    import torch

    if a.dtype == torch.float64:  # All its terms at once would not fit the memory.
        return torch.stack([(row[:, None] + b).amin(0) for row in a])
    return (a[:, :, None] + b).amin(1)


def _eight_bits(a: Any, b: Any) -> Any:
    import torch

    if a.dtype == torch.float64:
        return a @ b.T
    one = _unit_scale(a.device)
    return torch._scaled_mm(a, b.T, one, one, out_dtype=torch.bfloat16, use_fast_accum=False)


@cache
def _unit_scale(device: Any) -> Any:
    """Made once, so that no replay has a launch for it."""
    import torch

    return torch.ones((), device=device)


_LINEAR = """pub fn linear(x: [M, K], w: [N, K], bias: [N], skip: [M, N]): [M, N] {
    t(m, n) +=! x(m, k) * w(n, k)
    y(m, n) = gelu(t(m, n) + bias(n)) + skip(m, n)
}"""
_GATED = """pub fn swiglu(x: [M, K], u: [N, K], v: [N, K]): [M, N] {
    gate(m, n) +=! x(m, k) * u(n, k)
    up(m, n) +=! x(m, k) * v(n, k)
    y(m, n) = silu(gate(m, n)) * up(m, n)
}"""
_MIN_PLUS = "pub fn min_plus(a: [M, K], b: [K, N]): [M, N] { c(m, n) min=! a(m, k) + b(k, n) }"
_EIGHT_BITS = "pub fn product(a: f8e4m3[M, K], b: f8e4m3[N, K]): [M, N] { c(m, n) +=! a(m, k) * b(n, k) }"


def _sized(m: int, n: int, k: int) -> dict[str, int]:
    return {"M": m, "N": n, "K": k}


_fused = partial(Row, compiles=True)

CONTRACTIONS = [
    _fused("linear-gelu-residual", "fusion", _LINEAR, "linear", "bf16", _sized(8192, 4096, 1024), _linear, 1.25, 2**36),
    _fused("swiglu", "fusion", _GATED, "swiglu", "bf16", _sized(4096, 14336, 4096), _gated, 1.03, 14336 * 2**26),
    *(
        einsum(f"bf16-{m}x{n}x{k}", "contraction", "mk,nk->mn", {"m": m, "n": n, "k": k}, 0.95)
        for m, n, k in [(1024, 1024, 1024), (16, 14336, 4096), (128, 4096, 14336)]
    ),
    einsum("bf16-batch", "contraction", "bmk,bnk->bmn", {"b": 64, "m": 1024, "n": 1024, "k": 1024}, 0.95),
    Row("fp8-8192", "contraction", _EIGHT_BITS, "product", "bf16", _sized(8192, 8192, 8192), _eight_bits, 0.95, 2**40),
    _fused("min-plus-2048", "contraction", _MIN_PLUS, "min_plus", "f32", _sized(2048, 2048, 2048), _min_plus, 4, 2**34),
    convolution(
        "conv-3x3",
        "contraction",
        {"B": 64, "H": 56, "W": 56, "C": 128, "F": 128},
        0.85,
        taps=(3, 3),
        pads=(1, 1),
        strides=(1, 1),
    ),
]
