"""Give some parameters of a program strides of their own, which each call chooses anew."""

import re
from collections.abc import Callable
from dataclasses import replace
from random import Random

import numpy as np

from tools.fuzz.samples import Call, Sample

_HEADER, _TENSOR = re.compile(r"(pub fn f\()(.*?)(\)(?::| \{))"), re.compile(r"(\w+): (?![iu]4|f4)\w+\[[^]]+\]")
_SHARE = 0.15


def sometimes_strided(generate: Callable[[Random], Sample], random: Random) -> Sample:
    sample = generate(random)
    return strided(sample, random) if random.random() < _SHARE else sample


def strided(sample: Sample, random: Random) -> Sample:
    header = _HEADER.search(sample.source)
    chosen = [name for name in _TENSOR.findall(header[2] if header else "") if random.random() < 0.7]
    names = {name: [f"{name}_s{n}" for n in range(sample.calls[0].inputs[name].ndim)] for name in chosen}

    def marked(tensor: re.Match[str]) -> str:
        own = names.get(tensor[1])
        return f"{tensor[0]} {{layout = strided({', '.join(own)})}}" if own else tensor[0]

    def changed(source: str) -> str:
        sizes = "".join(f", {name}: size" for own in names.values() for name in own)
        return _HEADER.sub(lambda found: found[1] + _TENSOR.sub(marked, found[2]) + sizes + found[3], source, 1)

    def with_strides(call: Call) -> Call:
        is_aligned = random.random() < 0.7
        own = (zip(names[x], _strides(call.inputs[x].shape, random, is_aligned), strict=True) for x in names)
        return replace(call, inputs=call.inputs | {name: np.array(n) for pairs in own for name, n in pairs})

    unfused, calls = sample.unfused and changed(sample.unfused), list(map(with_strides, sample.calls))
    return replace(sample, source=changed(sample.source), unfused=unfused, calls=calls)


def _strides(shape: tuple[int, ...], random: Random, is_aligned: bool) -> list[int]:
    """The axes lie in any order, with gaps. If it `is_aligned`, rows are dense and start on 16 bytes."""
    order, strides = random.sample(range(len(shape)), len(shape)), [0] * len(shape)
    reach, grain = (1, 16) if is_aligned else (random.choice([1, 1, 2]), 1)
    for axis in sorted(order, key=lambda axis: is_aligned and axis != len(shape) - 1):
        strides[axis] = reach
        reach = (-(-reach * max(shape[axis], 1) // grain) + random.choice([0, 1])) * grain
    return strides
