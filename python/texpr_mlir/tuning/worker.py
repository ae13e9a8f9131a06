"""The process that checks and times candidates, which a faulty one may take down. No MLIR.

python -m texpr_mlir.tuning.worker BACKEND ARCH REPEATS < JOBS
"""

import json
import statistics
import sys
from contextlib import AbstractContextManager
from dataclasses import asdict
from functools import lru_cache
from pathlib import Path
from typing import Any

from texpr_mlir.base import supervisor
from texpr_mlir.base.errors import CompileError, LaunchError
from texpr_mlir.files.folders import read_bundle
from texpr_mlir.runtime.gpu import Gpu
from texpr_mlir.runtime.program import Program
from texpr_mlir.runtime.timing import time_program
from texpr_mlir.runtime.trial import compare, random_arguments
from texpr_mlir.runtime.values import Arrays
from texpr_mlir.runtime.weights import read_weights
from texpr_mlir.tuning.folder import Result


def open_device(backend: str, arch: str) -> AbstractContextManager[Any]:
    if backend == "gpu":
        return Gpu()
    from texpr_mlir.sim import Simulator  # It needs a built package, which running on a GPU does not.

    return Simulator(arch)


def _load(folder: str) -> Program:
    return Program(read_bundle(Path(folder), None))


class _Worker:
    def __init__(self, device: Any, repeats: int):
        self._device, self._repeats = device, repeats
        self._trial = lru_cache(maxsize=1)(self._make_trial)
        self.is_healthy = True

    def _make_trial(self, untuned: str, sizes: str, weights: str | None) -> tuple[Arrays, Arrays]:
        """Random arguments, and what the untuned build makes of them."""
        program = _load(untuned)
        arguments = random_arguments(program, json.loads(sizes))
        arguments |= read_weights(Path(weights), program.signature) if weights else {}
        return arguments, program.run(arguments, on=self._device)

    def do(self, job: dict[str, Any]) -> dict[str, Any]:
        try:
            supervisor.announce("the untuned build")
            arguments, expected = self._trial(job["untuned"], json.dumps(job["sizes"]), job.get("weights"))
            supervisor.announce("the candidate")
            return asdict(self._measure(_load(job["bundle"]), arguments, expected))
        except (LaunchError, CompileError) as error:
            self.is_healthy = False  # A kernel's fault spoils the context.
            return asdict(Result(problem=str(error).split("\n")[0].rpartition("error: ")[2]))

    def _measure(self, program: Program, arguments: Arrays, expected: Arrays) -> Result:
        before = self._instructions()
        for name, array in program.run(arguments, on=self._device).items():
            if not (difference := compare(program.signature, array, expected[name])).is_rounding:
                return Result(problem=f"`{name}` differs from the untuned result: {difference.text}")
        if isinstance(self._device, Gpu):
            return Result(statistics.median(time_program(self._device, program, arguments, self._repeats)))
        return Result(self._instructions() - before)

    def _instructions(self) -> int:
        return 0 if isinstance(self._device, Gpu) else sum(self._device.stats["instructions"].values())


def main(backend: str, arch: str, repeats: str) -> None:
    with open_device(backend, arch) as device:
        worker = _Worker(device, int(repeats))
        supervisor.work(worker.do, lambda: worker.is_healthy)


if __name__ == "__main__":
    main(*sys.argv[1:])
