"""The step that needs neither a GPU nor PyTorch: run each row on the simulator, at smaller sizes."""

from collections.abc import Sequence
from functools import cache

import numpy as np

import texpr_mlir as texpr
from texpr_mlir.runtime.program import Program
from texpr_mlir.runtime.staging import split_shapes
from texpr_mlir.sim import Simulator
from tools.bench.row import Row

_ELEMENTS = 2**14  # In the largest tensor, roughly.


def scaled_down(row: Row, rank: int) -> dict[str, int]:
    """Each size keeps its remainder by 8, so rows are aligned if they were."""
    most = max(8, round(_ELEMENTS ** (1 / rank) / 8) * 8)
    least = {name: max(most, 24 * (name in "HW")) for name in row.sizes}  # An image must hold a filter.
    return {name: n if n <= least[name] else least[name] - 8 + (n % 8 or 8) for name, n in row.sizes.items()}


def _inputs(program: Program, row: Row) -> dict[str, np.ndarray]:
    """Small whole numbers, whose sums are exact in any order."""
    parameters, rng = program.signature.parameters, np.random.default_rng(0)
    sizes = scaled_down(row, max(item.shape_entries for item in (*parameters, *program.signature.results)))
    entries = sum(parameter.shape_entries for parameter in parameters)
    shapes = program.library.input_shapes([sizes[name] for name in program.signature.sizes], entries)
    return {name: rng.integers(-2, 3, shape).astype(float) for name, shape in split_shapes(parameters, shapes).items()}


def check(rows: Sequence[Row], arch: str) -> int:
    compile_once = cache(lambda source, fn, dtype: texpr.compile(source, fn, dtype=dtype, arch=arch))
    failures = 0
    with Simulator(arch) as simulator:
        for row in rows:
            try:
                is_right, report = _run(compile_once(row.source, row.fn, row.dtype), row, simulator)
            except (texpr.CompileError, texpr.LaunchError) as error:
                is_right, report = False, str(error)
            print(f"{row.name}: {'right' if is_right else 'WRONG'}; {report}", flush=True)
            failures += not is_right
    print(f"{len(rows) - failures} of {len(rows)} rows are right")
    return int(failures > 0)


def _run(program: Program, row: Row, simulator: Simulator) -> tuple[bool, str]:
    def products() -> int:
        return sum(count for name, count in simulator.stats["instructions"].items() if "mma" in name)

    inputs, earlier = _inputs(program, row), products()
    expected, outputs = program.run(inputs, on="ref"), program.run(inputs, on=simulator)
    pairs = [[np.asarray(side[name], float) for side in (outputs, expected)] for name in expected]
    is_right = all(np.allclose(got, right, rtol=2**-7, atol=1e-3) for got, right in pairs)
    return is_right, "on tensor cores" if products() > earlier else "without tensor cores"
