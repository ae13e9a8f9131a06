"""A test program with its inputs and right answers. The simulator's tests and the GPU's runner share these."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from texpr_mlir.runtime.values import portable

EXAMPLES_FOLDER = Path(__file__).parents[2] / "examples"


@dataclass(frozen=True)
class Case:
    name: str
    source: str | Path
    runs: Callable[[], Iterable[tuple[dict, dict]]]  # Yields inputs and expected outputs, by name.
    fn: str | None = None
    dtype: str | None = None
    defines: dict = field(default_factory=dict)
    rtol: float = 0
    atol: float = 0
    archs: tuple[str, ...] | None = None  # None is the default ones.
    has_reference: bool = True  # The reference cannot run instructions or rings.
    needs_alignment: bool = False

    def check(self, outputs, expected):
        for name, right in expected.items():
            got = portable(outputs[name])
            assert got.shape == np.shape(right), name
            if got.dtype.kind == "f":
                np.testing.assert_allclose(got, right, self.rtol, self.atol, err_msg=name)
            else:
                np.testing.assert_array_equal(got, right, err_msg=name)
