"""Every program in `docs/language.md` computes what its name says."""

import re
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose
from tools.round_trip import compilation_of

from texpr_mlir.frontend import limits
from texpr_mlir.runtime.values import convert_arguments

MANUAL = (Path(__file__).parents[3] / "docs" / "language.md").read_text(encoding="utf-8")
PROGRAMS = {
    re.search(r"(?:pub fn|def) (\w+)", program)[1]: program
    for program in re.findall(r"```texpr\n(.*?)```", MANUAL, re.DOTALL)
}

M = np.random.default_rng(0).integers(-8, 8, (5, 9)).astype(np.float32)
X, W, NARROW = M[0], M[1, :3], M.astype(ml_dtypes.bfloat16)
LABELS = np.abs(X[:, None] - W).argmin(1)
DECAYS = np.tril(0.5 ** (np.arange(9)[:, None] - np.arange(9) + 1.0))
ONES = np.ones((3, 64))

RUNS = {
    "dense": ({"x": NARROW, "w": NARROW[:3], "bias": W}, [(M @ M[:3].T + W).clip(0).astype(ml_dtypes.bfloat16)]),
    "moving_average": ({"x": M, "decay": 0.5}, [M @ DECAYS.T]),
    "standardise": ({"x": M}, [(M - M.mean(1, keepdims=True)) / M.std(1, keepdims=True)]),
    "pool": ({"x": X}, [X.reshape(3, 3).max(1)]),
    "filters": ({"x": X, "w": W}, [np.correlate(X, W), np.correlate(np.pad(X, 1, "edge"), W), X.cumsum()]),
    "nearest": ({"x": X, "centre": W}, [LABELS, np.bincount(LABELS, minlength=3), X - W[LABELS]]),
    "scaled_product": ({"A": M, "x": X, "alpha": 2}, [(2 * M @ X).clip(0)]),
    "first_rise": ({"x": np.array([[3, 2, 4, 5], [3, 2, 2, 1]], np.float32)}, [[2, -1]]),
    "survey": (
        {"x": -1 - abs(X), "bin": LABELS.astype(np.int32)},
        [-1 - abs(X).min(), 0, np.bincount(LABELS, None, 8)],
    ),
    "packed": (
        {"q": ONES, "k": ONES, "v": ONES * [[2], [4], [8]], "start": np.array([0, 2, 3], np.int32)},
        [ONES * [[2], [3], [8]]],
    ),
    "transpose": ({"x": M}, [M.T]),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_program_of_the_manual(name):
    arguments, expected = RUNS[name]
    compilation = compilation_of(PROGRAMS[name])
    results = compilation.run_reference(name, convert_arguments(compilation.signature(name), arguments))
    for got, want in zip(results.values(), expected, strict=True):
        assert_allclose(got.astype(np.float64), np.asarray(want, np.float64), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("name", [name for name in vars(limits) if name.isupper()])
def test_manual_states_each_limit(name):
    limit = getattr(limits, name)
    spelling = f"2^{limit.bit_length() - 1}" if name == "EXTENT" else f"{limit:,}"
    assert f" {spelling} " in MANUAL.partition("## Limits")[2]
