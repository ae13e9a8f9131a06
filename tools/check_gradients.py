"""Run the gradients of attention's variants, and of other layers, in `bf16` on the simulator, and judge them.

Against `float64`, each may have at most twice the error that PyTorch has in `bf16` on the CPU.
"""

import argparse
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch.nn import functional

import texpr_mlir as texpr
from texpr_mlir.sim import Simulator
from tools.bench.rehearsal import input_shapes

_MOST = 2


@dataclass(frozen=True)
class Layer:
    source: str  # Of `f`, which is `@differentiable`, and has one result.
    sizes: Mapping[str, int]
    peer: Callable[..., Any]
    data: Mapping[str, Any] = field(default_factory=dict)


def _attention(scores: str, peer: Callable[..., Any], *, head: str = "h", more: str = "", **sizes: int) -> Layer:
    groups = "H" if head == "h" else "H / 2"
    source = f"""import "texpr/nn.texpr"
    @differentiable(q, k, v{", bias" * bool(more)})
    pub fn f(q: [B, H, S, 64], k: [B, {groups}, T, 64], v: [B, {groups}, T, 64]{more}): [B, H, S, 64] {{
        require H % 2 == 0
        s(b, h, i, j) +=! q(b, h, i, d) * k(b, {head}, j, d)
        x(b, h, i, j) = {scores.replace("s_", "s(b, h, i, j) / 8")}
        let p = softmax(x)
        o(b, h, i, d) +=! bf16(p(b, h, i, j)) * v(b, {head}, j, d)
    }}"""
    return Layer(source, {"B": 2, "H": 2, "S": 136, "T": 200} | sizes, peer)


_attend = functional.scaled_dot_product_attention


def _capped(q: Any, k: Any, v: Any) -> Any:
    i, j = torch.arange(q.shape[2])[:, None], torch.arange(k.shape[2])
    return (3 * (q @ k.mT / 24).tanh()).masked_fill((j > i) | (i - j >= 50), -torch.inf).softmax(-1) @ v


def _relative(q: Any, k: Any, v: Any, bias: Any) -> Any:
    return _attend(q, k, v, bias[:, torch.arange(q.shape[2])[:, None] - torch.arange(k.shape[2]) + k.shape[2]])


def _bucketed(q: Any, k: Any, v: Any, bias: Any) -> Any:
    distances = torch.arange(q.shape[2])[:, None] - torch.arange(k.shape[2])
    return _attend(q, k, v, bias.T[:, distances.clamp(-64, 63) // 4 + 16])


def _scaled(q: Any, k: Any, v: Any, scale: Any) -> Any:
    return (q @ k.mT / 8 * scale[:, None, None]).softmax(-1) @ v


def _packed(q: Any, k: Any, v: Any, start: Any) -> Any:
    slices = [[x[lo:hi].transpose(0, 1) for x in (q, k, v)] for lo, hi in pairwise(start.tolist()) if lo < hi]
    return functional.pad(
        torch.cat([_attend(*own, is_causal=True).transpose(0, 1) for own in slices]), (0, 0, 0, 0, 0, 3)
    )


def _experts(x: Any, up: Any, bias: Any, down: Any, start: Any) -> Any:
    slices = zip(x.tensor_split(start[1:-1].tolist()), up, bias, down, strict=True)
    return torch.cat([functional.gelu(rows @ first.T / 8 + b) @ second.T for rows, first, b, second in slices])


_ANY_HEAD = """import "texpr/nn.texpr"
@differentiable(q, k, v)
pub fn f(q: [1, H, S, D], k: [1, H, T, D], v: [1, H, T, D]): [1, H, S, D] { return attention(q, k, v) }"""
_PACKED = """import "texpr/nn.texpr"
@differentiable(q, k, v) pub fn f(q: [T, H, 64], k: [T, H, 64], v: [T, H, 64], start: i32[B + 1]): (y: [T, H, 64]) {
    par (B, H) |b, h| {
        let lo = start[b]
        let hi = start[b + 1]
        y[lo:hi, h, :] = causal_attention(q[lo:hi, h, :], k[lo:hi, h, :], v[lo:hi, h, :])
    }
}"""
_PACKED_SCALE = """import "texpr/nn.texpr"
@differentiable(q, k, v, scale)
pub fn f(q: [T, H, 64], k: [T, H, 64], v: [T, H, 64], scale: [H], start: i32[B + 1]): (y: [T, H, 64]) {
    par (B, H) |b, h| {
        let lo = start[b]
        let hi = start[b + 1]
        y[lo:hi, h, :] = attend(q[lo:hi, h, :], k[lo:hi, h, :], v[lo:hi, h, :], scale[h])
    }
}
fn attend(q: [S, D], k: [S, D], v: [S, D], scale: f32): [S, D] {
    s(i, j) +=! q(i, d) * k(j, d)
    x(i, j) = j <= i ? s(i, j) * (scale / 8) : -inf
    let p = softmax(x)
    o(i, d) +=! bf16(p(i, j)) * v(j, d)
}"""
_EXPERTS = """@differentiable(up, bias, down)
pub fn f(x: [T, K], up: [E, F, K], bias: [E, F], down: [E, K, F], start: i32[E + 1]): (y: [T, K]) {
    par E |e| {
        let lo = start[e]
        let hi = start[e + 1]
        y[lo:hi, :] = expert(x[lo:hi, :], up[e, :, :], bias[e, :], down[e, :, :])
    }
}
fn expert(x: [S, K], up: [F, K], bias: [F], down: [K, F]): [S, K] {
    h(i, f) +=! x(i, k) * up(f, k)
    y(i, k) +=! bf16(gelu(h(i, f) / 8 + bias(f))) * down(k, f)
}"""
_CROSS_ENTROPY = """import "texpr/nn.texpr"
@differentiable(x, w) pub fn f(x: [M, K], w: [V, K], label: i32[M]): [M] {
    logits(m, v) +=! x(m, k) * w(v, k)
    return cross_entropy(logits / 4, label)
}"""
_CONVOLUTION = """@differentiable(x, w)
pub fn f(x: [B, H, W, C], w: [F, 3, 3, C]): [B, cdiv(H, STEP), cdiv(W, STEP), F] {
    y(b, i, j, f) +=! pad(x(b, STEP * i + r - 1, STEP * j + s - 1, c), 0) * w(f, r, s, c)
}"""
_NORM = """import "texpr/nn.texpr"
@differentiable(x, gain, bias)
pub fn f(x: [M, N], gain: [N], bias: [N]): [M, N] { return layer_norm(x, gain, bias, 1e-5) }"""


def _convolution(step: int) -> Layer:
    def peer(x: Any, w: Any) -> Any:
        return functional.conv2d(x.permute(0, 3, 1, 2), w.permute(0, 3, 1, 2), None, step, 1).permute(0, 2, 3, 1)

    return Layer(_CONVOLUTION.replace("STEP", str(step)), {"B": 2, "H": 12, "W": 9, "C": 64, "F": 64}, peer)


LAYERS = {
    "full": _attention("s_", _attend),
    "causal": _attention("j <= i ? s_ : -inf", lambda *given: _attend(*given, is_causal=True)),
    "capped": _attention("j <= i && i - j < 50 ? soft_cap(s_, 3) : -inf", _capped),
    "grouped": _attention("s_", lambda *given: _attend(*given, enable_gqa=True), head="h / 2", B=1, H=4),
    "bias": _attention("s_ + bias(h, i, j)", _attend, more=", bias: [H, S, T]"),
    "own-bias": _attention("s_ + bias(b, h, i, j)", _attend, more=", bias: [B, H, S, T]"),
    "relative-bias": _attention("s_ + bias(h, i - j + T)", _relative, more=", bias: [H, S + T]", T=300),
    "buckets": _attention("s_ + bias(clamp(i - j, -64, 63) / 4 + 16, h)", _bucketed, more=", bias: [32, H]", T=300),
    "scale": _attention("s_ * bias(h)", _scaled, more=", bias: [H]"),
    "any-head": Layer(_ANY_HEAD, {"H": 2, "S": 72, "T": 600, "D": 40}, _attend),
    "packed": Layer(_PACKED, {"T": 303, "H": 2, "B": 4}, _packed, {"start": [0, 1, 1, 140, 300]}),
    "packed-scale": Layer(
        _PACKED_SCALE,
        {"T": 303, "H": 2, "B": 4},
        lambda q, k, v, scale, start: _packed(q * scale[:, None], k, v, start),
        {"start": [0, 1, 1, 140, 300]},
    ),
    "experts": Layer(_EXPERTS, {"T": 300, "K": 64, "F": 136, "E": 4}, _experts, {"start": [0, 1, 1, 140, 300]}),
    "cross-entropy": Layer(
        _CROSS_ENTROPY,
        {"M": 24, "K": 16, "V": 8500},
        lambda x, w, label: functional.cross_entropy(x @ w.T / 4, label.long(), reduction="none"),
        {"label": np.arange(24) * 369},
    ),
    "convolution": _convolution(1),
    "strided": _convolution(2),
    "norm": Layer(_NORM, {"M": 600, "N": 1024}, lambda x, *rest: functional.layer_norm(x, x.shape[1:], *rest)),
}


def judge(layer: Layer, arch: str) -> tuple[float, dict[str, Any]]:
    """The largest of our errors over PyTorch's, and the simulator's counts of the way back."""
    forward, backward = (
        texpr.compile(layer.source, f"f_{way}", dtype="bf16", arch=arch) for way in ("forward", "backward")
    )
    torch.manual_seed(0)
    shapes = input_shapes(forward, layer.sizes)
    given = {
        n: torch.tensor(layer.data[n]) if n in layer.data else torch.randn(s).bfloat16() for n, s in shapes.items()
    }
    arrays = {
        name: tensor.double().numpy() if tensor.is_floating_point() else tensor.numpy()
        for name, tensor in given.items()
    }
    with Simulator(arch) as simulator:
        arrays |= forward.run(arrays, on=simulator)
    seed = torch.randn(arrays[result := forward.signature.results[0].name].shape).bfloat16()
    arrays[f"d_{result}"] = seed.double().numpy()
    with Simulator(arch) as simulator:
        ours, stats = (
            backward.run({p.name: arrays[p.name] for p in backward.signature.parameters}, on=simulator),
            simulator.stats,
        )

    shapes = [extent for p in backward.signature.parameters for extent in np.shape(arrays[p.name])]
    stats["workspace_bytes"] = backward.library.workspace_exact(shapes)

    def theirs(dtype: Any) -> list[Any]:
        own = {name: x.to(dtype).requires_grad_() if x.is_floating_point() else x for name, x in given.items()}
        return [
            x.double()
            for x in torch.autograd.grad(layer.peer(*own.values()), [own[n[2:]] for n in ours], seed.to(dtype))
        ]

    triples = zip(ours.values(), theirs(torch.bfloat16), theirs(torch.float64), strict=True)
    ratios = [
        (torch.tensor(own.astype(float)) - right).norm() / (other - right).norm() for own, other, right in triples
    ]
    return float(torch.stack(ratios).max()), stats


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tools.check_gradients", description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help=f"among {', '.join(LAYERS)}")
    parser.add_argument("--arch", default="sm_90a")
    flags, wrong = parser.parse_args(), 0
    for name in (name for name in LAYERS if any(fnmatchcase(name, pattern) for pattern in flags.patterns)):
        ratio, stats = judge(LAYERS[name], flags.arch)
        counts = ", ".join(f"{stats[key]} {key}" for key in ("launches", "workspace_bytes", "bytes_read"))
        units = [
            unit
            for unit in ("mma", "im2col", " red.", " atom.")
            if any(unit in f" {own}" for own in stats["instructions"])
        ]
        print(f"{name}: {ratio:.2f} times PyTorch's error; {counts}; {' '.join(units)}", flush=True)
        wrong += not ratio <= _MOST
    return int(wrong > 0)


if __name__ == "__main__":
    sys.exit(main())
