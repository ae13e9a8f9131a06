"""The GPT-2 example's C++ program, with random weights, through the example's own scripts."""

from pathlib import Path

from texpr_mlir.base.errors import LaunchError
from texpr_mlir.base.supervisor import announce
from tools.gpu.examples import PEER_S, SCRIPT_S, run, script, unpack
from tools.gpu.jobs import Job, part
from tools.gpu.results import Record

HEADS = 12
_SMALL, _TINY = (HEADS, 12, 50257, 1024), (HEADS, 1, 101, 6)  # Heads, layers, vocabulary and context.


def check(job: Job, *, rehearses: bool) -> Record:
    sizes, prompt, count, timed = (_TINY, [5], 1, 1) if rehearses else (_SMALL, range(1, 400, 5), 8, 1023)
    try:
        program, weights = _prepare(job, sizes)
        announce("comparing with NumPy", SCRIPT_S)
        compared = script(program, "compare.py", program, weights, *prompt, "--count", count, "--random", *sizes)
        announce("timing", SCRIPT_S)
        speed = run(program, "--repeats", 1 if rehearses else 3, weights, timed, 0)[-1]
    except LaunchError as error:
        return {"failures": [str(error)]}
    return {"note": "; ".join([compared[-1].partition(";")[0], compared[-2], *[speed] * (not rehearses)])}


def race(job: Job) -> Record:
    """Against `torch.compile`. `check` answers for our own program, so what goes wrong here is put down to the peer."""
    if job.get("without"):
        return {"skipped": "\n".join(job["without"].values())}
    program, weights = _prepare(job, _SMALL)
    announce(part("torch.compile"), PEER_S)
    return {"note": "; ".join(script(program, "benchmark.py", program, weights, "--random", *_SMALL)[1:])}


def _prepare(job: Job, sizes: tuple[int, ...]) -> tuple[Path, Path]:
    program = unpack(job, "gpt2")
    announce("making the weights", SCRIPT_S)
    script(program, "convert.py", weights := program.with_name("weights"), "--random", *sizes)
    return program, weights
