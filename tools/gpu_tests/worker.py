"""Run cases from an unpacked archive: `python -m tools.gpu_tests.worker FOLDER gpu|sim`."""

import itertools
import sys
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import texpr_mlir as texpr
from texpr_mlir.device import Device
from texpr_mlir.runtime.gpu import Gpu, bindings
from texpr_mlir.runtime.values import portable
from texpr_mlir.supervisor import announce, work


def mismatch(name: str, got: np.ndarray, expected: np.ndarray, rtol: float, atol: float) -> str | None:
    if got.shape != expected.shape:
        return f"`{name}` has shape {list(got.shape)}, not {list(expected.shape)}"
    right = np.isclose(got, expected, rtol, atol, equal_nan=True) if got.dtype.kind == "f" else got == expected
    if right.all():
        return None
    at = tuple(int(i) for i in np.unravel_index(np.argmin(right), right.shape))
    return f"{name}{list(at)} is {got[at]}, not {expected[at]}; {np.count_nonzero(~right)} of {right.size} differ"


def run_case(root: Path, device: Device, arch: str | None, job: dict[str, Any]) -> dict[str, Any]:
    folder = root / job["folder"]
    program = texpr.load(folder / job["build"])
    runs = range(job["runs"] if job["build"] == "native" or arch in program.bundle.archs else 0)
    failures, calls = [], 0
    for run, misalign in itertools.product(runs, (False, True)):
        with np.load(folder / f"{run}.npz") as arrays:
            inputs, expected = (
                {key.removeprefix(prefix): arrays[key] for key in arrays if key.startswith(prefix)}
                for prefix in ("in_", "out_")
            )
        shapes = " ".join(f"{name}{list(array.shape)}" for name, array in inputs.items())
        stage = f"run {run} ({shapes}{', misaligned' if misalign else ''})"
        announce(stage)
        calls += 1
        try:
            outputs = program.run(inputs, on=device, misalign=misalign)
        except texpr.LaunchError as error:
            failures.append(f"{stage}: {error}")
            break
        for name, right in expected.items():
            if problem := mismatch(name, portable(outputs[name]), right, job["rtol"], job["atol"]):
                failures.append(f"{stage}: {problem}")
    return {"device": device.description, "calls": calls, "failures": failures}


def main(root: Path, backend: str) -> None:
    if backend == "sim":
        from texpr_mlir.sim import Simulator

        with Simulator("sm_90a") as simulator:
            work(partial(run_case, root, simulator, "sm_90a"), lambda: True)
        return
    with Gpu() as gpu:
        gpu.free(gpu.allocate(1))  # Where a sanitizer cannot work, this is what fails.
        work(partial(run_case, root, gpu, gpu.arch), lambda: not int(bindings().cuStreamSynchronize(0)[0]))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
