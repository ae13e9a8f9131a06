"""`sort`, `argsort` and `topk`, of a whole tensor or of each of its slices in a loop."""

import numpy as np

from texpr_mlir.base.dtypes import DType
from tools.fuzz.draft import Draft
from tools.fuzz.oracle import Lanes, apply, listed
from tools.fuzz.statements import Statement, braced


def order_of(x: np.ndarray, *, falls: bool) -> np.ndarray:
    """
    >>> order_of(np.array([1, np.nan, 2, 1]), falls=True).tolist()
    [1, 2, 0, 3]
    """
    if not falls:
        return np.argsort(x, kind="stable")
    return x.shape[-1] - 1 - np.argsort(x[..., ::-1], kind="stable")[..., ::-1]


def add_sorting(draft: Draft) -> None:
    earlier = [part.tensor for part in draft.contents.parts if part.tensor.shape]
    x = draft.pick(earlier) if earlier and draft.chance(0.5) else draft.parameter(draft.shape() or [draft.extent()])
    name, shape = draft.pick(["sort", "argsort", "topk"]), x.shape
    if name == "topk":
        shape = (*shape[:-1], apply("min", shape[-1], draft.pick([1, 2, 5, 50, 600])))
    values = None if name == "argsort" else draft.destination(shape, x.dtype)
    places = None if name == "sort" else draft.destination(shape, DType.I32)
    index = draft.index(shape[0]) if len(shape) > 1 and draft.chance(0.3) else None
    cut = f"[{listed([index, *':' * (len(shape) - 1)])}]" if index else ""
    targets = [tensor for tensor in (values, places) if tensor]
    if name == "topk":
        own = [draft.name("s") for _ in targets]
        lines = [f"let ({listed(own)}) = topk({x.name}{cut}, {shape[-1]})"]
    else:
        own, lines = [f"{name}({x.name}{cut})"], []
    text = "\n".join([*lines, *(f"{target.name}{cut} = {value}" for target, value in zip(targets, own, strict=True))])

    def run(lanes: Lanes) -> Lanes:
        arrays = lanes.world.arrays
        order = order_of(arrays[x.name], falls=name == "topk")[..., : shape[-1].extent_in(lanes.world)]
        for target in targets:
            arrays[target.name][...] = order if target is places else np.take_along_axis(arrays[x.name], order, -1)
        return lanes

    draft.add(Statement(braced(f"{draft.pick(['par', 'seq'])} {shape[0]} |{index}|", text) if index else text, run))
