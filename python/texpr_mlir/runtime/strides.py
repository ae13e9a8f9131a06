"""Parameters with strides of their own: take those from the arrays, and lay a host's array out by them."""

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from texpr_mlir.base.errors import LaunchError
from texpr_mlir.files.manifest import Parameter, Passing, Signature

Shape = tuple[int, ...]
_MOST_SPARE_BYTES = 2**32  # In the gaps of an array that is laid out on the host.


def dense_strides(shape: Sequence[int]) -> Shape:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def stride_names(signature: Signature) -> list[str]:
    """The `size` parameters that a call may leave out."""
    used = {stride for parameter in signature.parameters for stride in parameter.strides}
    return [p.name for p in signature.parameters if p.passing is Passing.SIZE and p.name in used]


def without_strides(signature: Signature) -> Signature:
    names = stride_names(signature)
    return replace(signature, parameters=tuple(p for p in signature.parameters if p.name not in names))


def layout_of(value: Any) -> tuple[Shape, Shape]:
    """The shape and the strides of a host's array. What has none that a size can hold counts as dense."""
    try:
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError):
        return (), ()  # Its conversion will say why.
    is_plain = array.itemsize and all(stride >= 0 and stride % array.itemsize == 0 for stride in array.strides)
    return array.shape, tuple(n // array.itemsize for n in array.strides) if is_plain else dense_strides(array.shape)


def with_strides(
    signature: Signature, arguments: Mapping[str, Any], layout: Callable[[Parameter], tuple[Shape, Shape]]
) -> Mapping[str, Any]:
    """With each stride that is left out, from an array that has it. If two arrays disagree, all count as dense."""
    wanted = stride_names(signature)
    layouts = {p: layout(p) for p in signature.parameters if p.strides and p.name in arguments}
    taken, agree = _strides_among(layouts, wanted)
    if not agree:
        taken, _ = _strides_among({p: (shape, dense_strides(shape)) for p, (shape, _) in layouts.items()}, wanted)
    return {**taken, **arguments}


def _strides_among(layouts: Mapping[Parameter, tuple[Shape, Shape]], wanted: list[str]) -> tuple[dict[str, int], bool]:
    """The greatest of each name, and whether the arrays agree. That of an extent of 1 or of no elements is moot."""
    found = list[tuple[bool, str, int]]()
    for parameter, (shape, strides) in layouts.items():
        if len(shape) != len(parameter.strides):
            shape = strides = (0,) * len(parameter.strides)
        axes = zip(parameter.strides, shape, _fitting(parameter, shape, strides), strict=True)
        found += [(extent > 1 and 0 not in shape, str(name), n) for name, extent, n in axes if name in wanted]
    taken = {name: stride for _, name, stride in sorted(found)}
    return taken, all(taken[name] == stride for matters, name, stride in found if matters)


def _fitting(parameter: Parameter, shape: Shape, strides: Shape) -> Shape:
    """An array's own, unless they are against the parameter's literals: then the others step over those, densely."""
    fixed = {axis: stride for axis, stride in enumerate(parameter.strides) if isinstance(stride, int)}
    if all(shape[axis] < 2 or strides[axis] == stride for axis, stride in fixed.items()):
        return strides
    reach = 1 + sum(max(shape[axis] - 1, 0) * stride for axis, stride in fixed.items())
    free = dense_strides([1 if axis in fixed else extent for axis, extent in enumerate(shape)])
    return tuple(fixed.get(axis, reach * stride) for axis, stride in enumerate(free))


def sizes_in(entries: Iterable[tuple[int | str, Any]]) -> dict[str, Any]:
    """From each extent of the parameters and its value, as the stub finds them: alone, or else plus a constant.

    >>> sizes_in([("M + 1", 5), ("max(N - 2, 0)", 3), ("M", 7), ("M * N", 35), (4, 4)])
    {'M': 7, 'N': 5}
    """
    alone, offset = dict[str, Any](), dict[str, Any]()
    for extent, value in entries:
        if found := re.fullmatch(r"(?:max\()?(\w+) ([+-] \d+)(?:, 0\))?", str(extent)):
            offset.setdefault(found[1], value - int(found[2].replace(" ", "")))
        elif str(extent).isidentifier():
            alone.setdefault(str(extent), value)
    return offset | alone


def strides_in(signature: Signature, shapes: Sequence[int]) -> dict[str, Shape]:
    """Of the parameters that have their own, from the stub's `shapes`."""
    entries = [n for p in signature.parameters for n in ([p.name] if p.passing is Passing.SIZE else p.shape)]
    sizes = sizes_in(zip(entries, shapes, strict=True))
    return {
        p.name: tuple(n if isinstance(n, int) else sizes[n] for n in p.strides)
        for p in signature.parameters
        if p.strides
    }


def span_of(shape: Shape, strides: Shape) -> int:
    return 0 if 0 in shape else 1 + sum((extent - 1) * stride for extent, stride in zip(shape, strides, strict=True))


def seen_in(memory: np.ndarray, shape: Shape, strides: Shape) -> np.ndarray:
    return np.ndarray(shape, memory.dtype, memory.view(np.uint8), 0, [n * memory.itemsize for n in strides])


def laid_out(parameter: Parameter, array: np.ndarray, strides: Shape) -> np.ndarray:
    """From its first element to its last. The gaps have all bits set, which makes a float NaN."""
    size_bytes, spelt = span_of(array.shape, strides) * array.itemsize, f"the strides {list(strides)}"
    if min(strides) < 0 or size_bytes - array.nbytes > _MOST_SPARE_BYTES:
        raise LaunchError(f"error: {spelt} of `{parameter.name}` are negative, or leave gaps of over 4 GiB")
    memory = np.full(size_bytes, 255, np.uint8).view(array.dtype)
    (seen := seen_in(memory, array.shape, strides))[...] = array
    if seen.tobytes() != array.tobytes():
        raise LaunchError(f"error: with {spelt}, elements of `{parameter.name}` that differ lie in one place")
    return memory
