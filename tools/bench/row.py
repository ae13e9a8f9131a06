"""One benchmark: a program, its sizes, and the peer that it is measured against."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


def _none(_: Mapping[str, int]) -> Mapping[str, Any]:
    return {}


@dataclass(frozen=True)
class Row:
    """`peer` takes the parameters as PyTorch tensors. On `float64` copies of them, it also gives the right answer."""

    name: str
    group: str
    source: str | Path
    fn: str
    dtype: str
    sizes: Mapping[str, int]
    peer: Callable[..., Any]
    target: float  # The peer's time over ours, to reach.
    flops: int = 0
    peers: Mapping[str, Callable[..., Any]] = field(default_factory=dict)  # To time in place of `peer`, by name.
    compiles: bool = False  # Whether `torch.compile` is a peer too. One call of cuBLAS or cuDNN gains nothing by it.
    data: Callable[[Mapping[str, int]], Mapping[str, Any]] = _none  # At some sizes, the inputs that are not normal.
    most_launches: int = 0  # Of a call, if there is a limit.
    roundings: int = 1  # How many errors of a 16-bit rounding a result may gather, on its way through several products.
