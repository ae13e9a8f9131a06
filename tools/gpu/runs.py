"""A run is one call of a program, with its right answer. Its arrays lie in a blob.

A test's own run has all its inputs and outputs there. A drawn run may be too large for that. Its inputs are drawn from
a few values, and only a sample of each output is kept; its misaligned call, by other kernels, vouches for the rest.
"""

import io
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from texpr_mlir.base.errors import LaunchError
from texpr_mlir.base.supervisor import announce
from texpr_mlir.files.manifest import Signature
from texpr_mlir.runtime.program import Program
from texpr_mlir.runtime.trial import compare
from texpr_mlir.runtime.values import Arrays, convert, portable
from tools.gpu.vast import seeming_vast

_SAMPLED = 1024
_SMALL_POINTS = 2**22


@dataclass(frozen=True)
class Run:
    name: str
    misaligns: bool  # Whether it is also called with tensors that have only their elements' alignment.
    shapes: Mapping[str, Sequence[int]] | None = None  # Of the inputs, if they are drawn.
    points: int = 0  # The product of its sizes, if so.
    seems_vast: bool = False
    whole: Sequence[str] = ()  # The inputs that are kept as they are, such as offsets.

    @property
    def is_small(self) -> bool:
        """Enough for the simulator, and for racecheck."""
        return self.points <= _SMALL_POINTS

    def files(self, inputs: Arrays, expected: Arrays) -> dict[str, bytes]:
        files = {}
        for side, arrays in (("in", inputs), ("out", expected)):
            for name, array in arrays.items():
                np.save(stream := io.BytesIO(), portable(array))
                files[f"{self.name}/{side}/{name}"] = stream.getvalue()
        return files

    def arrays(self, files: Mapping[str, bytes], side: str) -> Arrays:
        start = f"{self.name}/{side}/"
        return {name[len(start) :]: np.load(io.BytesIO(data)) for name, data in files.items() if name.startswith(start)}

    def inputs(self, signature: Signature, kept: Arrays) -> Arrays:
        if self.shapes is None:
            return kept
        generator, drawn = np.random.RandomState(0), {}  # Its numbers alone are the same in every release of NumPy.
        for parameter in (parameter for parameter in signature.parameters if parameter.name not in self.whole):
            values, shape = kept[parameter.name], self.shapes[parameter.name]
            places = generator.randint(0, len(values), shape, np.uint8)
            if parameter.shape:  # Converting the few values is far quicker than converting all that are drawn.
                values = convert(parameter, values.reshape(-1, *[1] * (len(shape) - 1))).reshape(-1)
            drawn[parameter.name] = np.asarray(values[places] if parameter.is_tensor else values[0])
        return drawn | {name: kept[name] for name in self.whole}


def sample_of(array: np.ndarray) -> np.ndarray:
    if array.size <= _SAMPLED:
        return array
    return array.reshape(-1)[[0, *np.random.RandomState(1).randint(0, array.size, _SAMPLED - 2), -1]]


def failures_of(
    program: Program, runs: Sequence[Run], files: Mapping[str, bytes], tolerances: Sequence[float]
) -> Iterator[str]:
    """On the GPU. A call that fails is the last, as it may have spoilt the context."""
    for run in runs:
        inputs, expected = run.inputs(program.signature, run.arrays(files, "in")), run.arrays(files, "out")
        aligned: Arrays = {}
        for misalign in (False, True)[: 1 + run.misaligns]:
            announce(where := f"{run.name}{', misaligned' * misalign}")
            try:
                with seeming_vast(program, run.seems_vast):
                    outputs = program.run(inputs, on="gpu", misalign=misalign)
            except LaunchError as error:
                yield f"{where}: {error}"
                return
            for name, got in outputs.items():
                if run.shapes is None:
                    problems = [name in expected and _mismatch(portable(got), expected[name], *tolerances)]
                else:
                    pairs = [("the reference", sample_of(got), expected), ("the aligned call", got, aligned)]
                    problems = [_beyond_rounding(program, by, own, other[name]) for by, own, other in pairs if other]
                yield from (f"{where}: {name}{problem}" for problem in problems if problem)
            aligned = outputs


def _mismatch(got: np.ndarray, expected: np.ndarray, rtol: float, atol: float) -> str | None:
    if got.shape != expected.shape:
        return f" has shape {list(got.shape)}, not {list(expected.shape)}"
    right: Any = np.isclose(got, expected, rtol, atol, equal_nan=True) if got.dtype.kind == "f" else got == expected
    if right.all():
        return None
    at = tuple(int(i) for i in np.unravel_index(np.argmin(right), right.shape))
    return f"{list(at)} is {got[at]}, not {expected[at]}; {np.count_nonzero(~right)} of {right.size} differ"


def _beyond_rounding(program: Program, by: str, got: np.ndarray, other: np.ndarray) -> str | None:
    difference = compare(program.signature, got, other)
    return None if difference.is_rounding else f" differs from that of {by}: {difference.text}"
