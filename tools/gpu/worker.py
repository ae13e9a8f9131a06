"""The process that does a visit's jobs, and that a kernel may take down: `python -m tools.gpu.worker [rehearse]`."""

import sys
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from importlib import import_module
from importlib.util import find_spec

from texpr_mlir.base.errors import LaunchError
from texpr_mlir.base.supervisor import announce, work
from texpr_mlir.runtime.gpu import Gpu, bindings
from tools.gpu import arrays, blobs, gpt2, llama, sharing
from tools.gpu.jobs import OWN, Job, part, stage_of
from tools.gpu.results import Record
from tools.gpu.runs import Run, failures_of

_MULTIPROCESSORS = 132  # Of an H100, so that a rehearsal's stubs choose as they will there.
_IMPORT_S = 180
_MAX_FAILURES = 12
_NO_PYTORCH = {"skipped": "it needs PyTorch and a GPU"}


def _case(job: Job, *, rehearses: bool) -> Record:
    is_slowed = rehearses or stage_of(job["name"]) == "racecheck"
    runs = [run for fields in job["runs"] if (run := Run(**fields)).is_small or not is_slowed]
    failures = list(failures_of(blobs.load(job["program"]), runs, blobs.read(*job["data"]), job["tolerances"]))
    record = {"failures": failures[:_MAX_FAILURES], "calls": sum(1 + run.misaligns for run in runs)}
    if left := len(job["runs"]) - len(runs):
        record["note"] = f"without {left} of its {len(job['runs'])} runs, which are too large"
    return record


def _measured(module: str, job: Job, *, rehearses: bool) -> Record:
    if not find_spec("torch"):
        return _NO_PYTORCH
    announce("starting PyTorch", _IMPORT_S)
    measure = import_module(f"tools.gpu.{module}").measure
    if not rehearses:
        return measure(job)
    with import_module("tools.gpu.standing_in").on_the_cpu():
        found = measure(job, is_small=True)
    untried = {label: peer for label, peer in found.get("peers", {}).items() if "failure" in peer}
    return {"failures": found["failures"], "peers": untried}


def _row(job: Job, *, rehearses: bool) -> Record:
    if not rehearses:
        return _measured("measuring", job, rehearses=False)
    own = _rehearse_row(job)
    if own.get("failures") != [] or stage_of(job["name"]) != "rows" or not find_spec("torch"):
        return own
    allocates = blobs.load(job["programs"][OWN]).signature.allocates
    return own if allocates else own | _measured("measuring", job, rehearses=True)


def _rehearse_row(job: Job) -> Record:
    if "runs" not in job:
        return {"skipped": "the program refuses the smaller sizes"}
    runs, files, without = [Run(**fields) for fields in job["runs"]], blobs.read(*job["data"]), job.get("without", {})
    failures = [f"{label}: {cause}" for label, cause in without.items()]
    for label, key in job["programs"].items():
        if label not in without:
            announce(part(label))
            failures += [f"{label}: {failure}" for failure in failures_of(blobs.load(key), runs, files, (0, 0))]
    return {
        "failures": failures,
        "note": f"{len(job['programs'])} builds " * (len(job["programs"]) > 1) + f"at {runs[0].name}",
    }


def _arrays(job: Job, *, rehearses: bool) -> Record:
    library = job["library"]
    if not find_spec(library) or (rehearses and library != "numpy"):
        return {"skipped": f"it needs {library} and a GPU"}
    announce(f"importing {library}", _IMPORT_S)
    return {"failures": list(arrays.failures_of(library, {name: blobs.load(k) for name, k in job["programs"].items()}))}


def _against_its_peer(race: Callable[[Job], Record], job: Job, *, rehearses: bool) -> Record:
    return _NO_PYTORCH if rehearses or not find_spec("torch") else race(job)


_KINDS: dict[str, Callable[..., Record]] = {
    "case": _case,
    "row": _row,
    "model": partial(_measured, "models"),
    "arrays": _arrays,
    "gpt2": gpt2.check,
    "gpt2 against its peer": partial(_against_its_peer, gpt2.race),
    "llama": llama.check,
    "llama against its peer": partial(_against_its_peer, llama.race),
}


class _Worker:
    def __init__(self, gpu: Gpu, *, rehearses: bool):
        self._gpu, self._rehearses, self._is_spent = gpu.description, rehearses, False

    def do(self, job: Job) -> Record:
        self._is_spent = job["kind"] == "arrays"  # Each library has a process to itself, as it would for a user.
        is_shared = job["kind"] in ("case", "arrays", "llama")
        takes_its_own = self._rehearses or job["kind"] in ("row", "model")
        with nullcontext() if takes_its_own else sharing.the_gpu(alone=not is_shared):
            return _KINDS[job["kind"]](job, rehearses=self._rehearses) | {"gpu": self._gpu}

    def is_healthy(self) -> bool:
        return not self._is_spent and not int(bindings().cuCtxSynchronize()[0])


def main(words: list[str]) -> int:
    if words == ["rehearse"]:
        from texpr_mlir.sim import run_command

        command = [sys.executable, "-P", "-m", "tools.gpu.worker", "on the stand-in driver"]
        return run_command(blobs.IMAGES, command, multiprocessors=_MULTIPROCESSORS)
    with Gpu() as gpu:
        gpu.free(gpu.allocate(1))  # Where a sanitizer cannot work, this is what fails.
        worker = _Worker(gpu, rehearses=bool(words))
        work(worker.do, worker.is_healthy)
    return 0


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except LaunchError as error:
        sys.exit(str(error))
