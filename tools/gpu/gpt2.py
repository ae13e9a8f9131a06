"""The GPT-2 example's C++ program, with random weights, through the example's own scripts."""

import subprocess
import sys
from pathlib import Path

from texpr_mlir.base.errors import LaunchError
from texpr_mlir.base.supervisor import announce
from tools.gpu import blobs
from tools.gpu.jobs import ROOT, Job, part
from tools.gpu.results import Record

HEADS, EXECUTABLE = 12, "gpt2"
_FOLDER = ROOT / "examples" / "gpt2"
_SMALL, _TINY = (HEADS, 12, 50257, 1024), (HEADS, 1, 101, 6)  # Heads, layers, vocabulary and context.
_SCRIPT_S, _PEER_S = 120, 480


def check(job: Job, *, rehearses: bool) -> Record:
    sizes, prompt, count, timed = (_TINY, [5], 1, 1) if rehearses else (_SMALL, range(1, 400, 5), 8, 1023)
    try:
        program, weights = _prepare(job, sizes)
        announce("comparing with NumPy", _SCRIPT_S)
        compared = _script("compare.py", program, weights, *prompt, "--count", count, "--random", *sizes)
        announce("timing", _SCRIPT_S)
        speed = _run(program, "--repeats", 1 if rehearses else 3, weights, timed, 0)[-1]
    except LaunchError as error:
        return {"failures": [str(error)]}
    return {"note": "; ".join([compared[-1].partition(";")[0], compared[-2], *[speed] * (not rehearses)])}


def race(job: Job) -> Record:
    """Against `torch.compile`. `check` answers for our own program, so what goes wrong here is put down to the peer."""
    if job.get("without"):
        return {"skipped": "\n".join(job["without"].values())}
    program, weights = _prepare(job, _SMALL)
    announce(part("torch.compile"), _PEER_S)
    return {"note": "; ".join(_script("benchmark.py", program, weights, "--random", *_SMALL)[1:])}


def _prepare(job: Job, sizes: tuple[int, ...]) -> tuple[Path, Path]:
    program, weights = _FOLDER / EXECUTABLE, _FOLDER / "weights"
    program.write_bytes(blobs.load(job["program"]).bundle.files[EXECUTABLE])
    program.chmod(0o700)
    announce("making the weights", _SCRIPT_S)
    _script("convert.py", weights, "--random", *sizes)
    return program, weights


def _script(name: str, *words: object) -> list[str]:
    return _run(sys.executable, _FOLDER / name, *words)


def _run(*words: object) -> list[str]:
    done = subprocess.run(list(map(str, words)), stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode:
        lines = (done.stdout + done.stderr).splitlines()[-8:]
        raise LaunchError("\n".join([f"it ended with status {done.returncode}", *lines]))
    return done.stdout.splitlines()
