"""Operators for which PyTorch has no decomposition, in terms of those that have rules."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true

aten = torch.ops.aten


def _without_masks(given: Sequence[Tensor | None]) -> list[Tensor | None] | None:
    """A mask becomes the positions at which it holds. None if there is no mask."""
    if not any(map(_is_mask, given)):
        return None
    return [
        part for each in given for part in (each.nonzero().unbind(1) if each is not None and _is_mask(each) else [each])
    ]


def _is_mask(given: Tensor | None) -> bool:
    return given is not None and given.dtype in (torch.bool, torch.uint8)


def _index(x: Tensor, given: Sequence[Tensor | None]) -> Any:
    positions = _without_masks(given)
    return NotImplemented if positions is None else aten.index(x, positions)


def _index_put(x: Tensor, given: Sequence[Tensor | None], values: Tensor, accumulate: bool = False) -> Any:
    *before, mask = given
    is_one = statically_known_true(values.numel() == 1)  # Their number may depend on data.
    if mask is not None and _is_mask(mask) and all(each is None for each in before) and is_one:
        mask = mask.bool().reshape(*mask.shape, *[1] * (x.dim() - len(before) - mask.dim()))
        return torch.where(mask, x + values.reshape(()) if accumulate else values.reshape(()), x)
    positions = _without_masks(given)
    return NotImplemented if positions is None else aten.index_put(x, positions, values, accumulate)


def _masked_scatter(x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    x, mask = torch.broadcast_tensors(x, mask)
    places = (mask.reshape(-1).cumsum(0) - 1).clamp(min=0)
    if statically_known_true(source.numel() == 0):
        return x.clone()
    return torch.where(mask, source.reshape(-1).index_select(0, places).reshape(x.shape), x)


def _masked_select(x: Tensor, mask: Tensor) -> Tensor:
    x, mask = torch.broadcast_tensors(x, mask)
    return x.reshape(-1).index_select(0, mask.reshape(-1).nonzero()[:, 0])


def _bins(inputs: int, outputs: int) -> tuple[Tensor, Tensor]:
    """Whether each output of an adaptive pooling takes each input, and how many it takes."""
    output, place = torch.arange(outputs)[:, None], torch.arange(inputs)
    start, end = output * inputs // outputs, ((output + 1) * inputs + outputs - 1) // outputs
    return (place >= start) & (place < end), end - start


def _adaptive_pool(x: Tensor, size: Sequence[int]) -> Tensor:
    for axis in range(-len(size), 0):
        takes, count = _bins(x.shape[axis], size[axis])
        x = (torch.where(takes, x.movedim(axis, -1)[..., None, :], 0).sum(-1) / count[:, 0]).movedim(-1, axis)
    return x.contiguous()


def _adaptive_pool_backward(dy: Tensor, x: Tensor) -> Tensor:
    for axis in (-2, -1):
        takes, count = _bins(x.shape[axis], dy.shape[axis])
        dy = torch.where(takes, dy.movedim(axis, -1)[..., None] / count, 0).sum(-2).movedim(-1, axis)
    return dy.contiguous()


def _distances(a: Tensor, b: Tensor, p: float, _: Any = None) -> Tensor:
    gaps = (a[..., :, None, :] - b[..., None, :, :]).abs()
    if p == math.inf and gaps.shape[-1]:
        return gaps.amax(-1)
    return (gaps != 0).sum(-1).to(a.dtype) if p in (0, math.inf) else gaps.pow(p).sum(-1).pow(1 / p)


def _pair_distances(x: Tensor, p: float = 2) -> Tensor:
    rows, columns = torch.triu_indices(len(x), len(x), 1)
    return _distances(x, x, p)[rows, columns]


DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {
    aten.index.Tensor: _index,
    aten.index_put.default: _index_put,
    aten.masked_scatter.default: _masked_scatter,
    aten.masked_select.default: _masked_select,
    aten._adaptive_avg_pool3d.default: _adaptive_pool,
    aten._adaptive_avg_pool2d_backward.default: _adaptive_pool_backward,
    aten._cdist_forward.default: _distances,
    aten._pdist_forward.default: _pair_distances,
}
