"""Try a program on random inputs: make them, and measure how far its outputs are from the reference's."""

from collections.abc import Mapping
from dataclasses import dataclass

import ml_dtypes
import numpy as np

from texpr_mlir.base.dtypes import DType
from texpr_mlir.base.errors import LaunchError
from texpr_mlir.files.manifest import Passing, Signature
from texpr_mlir.runtime.program import Program
from texpr_mlir.runtime.staging import split_shapes
from texpr_mlir.runtime.values import Arrays, numpy_type, portable


def random_arguments(program: Program, sizes: Mapping[str, int], seed: int = 0) -> Arrays:
    """Floats are normal. Integers are small and below every size, so that they can serve as indices."""
    signature, generator = program.signature, np.random.default_rng(seed)
    count = sum(parameter.shape_entries for parameter in signature.parameters)
    entries = program.library.input_shapes([sizes[name] for name in signature.sizes], count)
    if not signature.allocates:
        program.library.workspace_exact(entries)  # Refuses a broken condition before any large array is made.
    shapes = split_shapes(signature.parameters, entries)
    arguments = {}
    for parameter in signature.parameters:
        shape, dtype = shapes[parameter.name], parameter.dtype
        values: object
        try:
            if parameter.passing is Passing.SIZE:
                values = shape[0]
            elif dtype.is_float:
                values = generator.standard_normal(shape, np.float64 if dtype is DType.F64 else np.float32)
                values = np.abs(values) if dtype is DType.F8E8M0 else values
            else:
                limit = 2 if dtype is DType.BOOL else min([100, dtype.limits[1] + 1, *filter(None, sizes.values())])
                values = generator.integers(0, limit, shape, np.uint8)
            arguments[parameter.name] = np.asarray(values).astype(numpy_type(dtype))
        except (MemoryError, ValueError):
            raise LaunchError(f"error: `{parameter.name}`, of shape {list(shape)}, does not fit in memory") from None
    return arguments | program.weights


@dataclass(frozen=True)
class Difference:
    text: str
    is_rounding: bool


def compare(signature: Signature, got: np.ndarray, expected: np.ndarray) -> Difference:
    """Errs towards calling a difference rounding: it knows nothing of how well the program is conditioned."""
    floats = [p.dtype for p in (*signature.parameters, *signature.results) if p.dtype.is_float]
    got, expected = portable(got), portable(expected)
    if got.shape != expected.shape:
        return Difference(f"its shape is {list(expected.shape)}", is_rounding=False)
    if got.dtype.kind in "biu":
        # Rounding can tip a comparison of floats, and so change an integer here and there.
        wrong = int(np.count_nonzero(got != expected))
        return Difference(f"{wrong} of {got.size} elements differ", wrong <= (got.size // 100 if floats else 0))
    with np.errstate(all="ignore"):
        got, expected = got.astype(np.float64), expected.astype(np.float64)
        same = (got == expected) | (np.isnan(got) & np.isnan(expected))
        error = float(np.where(same, 0, np.abs(got - expected)).max(initial=0))
    scale = float(np.abs(expected[np.isfinite(expected)]).max(initial=0)) or 1
    rounded = [dtype for dtype in floats if dtype not in (DType.F4E2M1, DType.F8E8M0)]  # Those would excuse anything.
    allowed = max([1e-3, *(4 * float(ml_dtypes.finfo(numpy_type(dtype)).eps) for dtype in rounded)])
    return Difference(f"max error {error:.3g}, {error / scale:.3g} of the largest value", error <= allowed * scale)
