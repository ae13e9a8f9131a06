"""The Llama example's C++ program, with random weights, through the example's own scripts."""

from texpr_mlir.base.errors import LaunchError
from texpr_mlir.base.supervisor import announce
from tools.gpu.examples import PEER_S, SCRIPT_S, script, unpack
from tools.gpu.jobs import Job, part
from tools.gpu.results import Record

SIZES, _LAYERS = {"C": 576, "F": 1536, "H": 9, "G": 3, "D": 64, "V": 49152}, 30  # Those of SmolLM2-135M.


def check(job: Job, *, rehearses: bool) -> Record:
    """The longest prompt makes blocks share its keys, and all go on into a new page."""
    lengths, count, layers = ((3, 1), 2, 1) if rehearses else ((1, 62, 1600), 70, 4)
    prompts = [",".join(str(7 * n + length) for n in range(length)) for length in lengths]
    try:
        program = unpack(job, "llama")
        announce("comparing with NumPy", SCRIPT_S * (5 if rehearses else 1))
        lines = script(program, "compare.py", program, *prompts, "--count", count, "--random", *SIZES.values(), layers)
    except LaunchError as error:
        return {"failures": [str(error)]}
    return {"note": "; ".join([lines[-1], lines[-2]])}


def race(job: Job) -> Record:
    """Against `torch.compile`. `check` answers for our own program, so what goes wrong here is put down to the peer."""
    if job.get("without"):
        return {"skipped": "\n".join(job["without"].values())}
    program = unpack(job, "llama")
    announce(part("torch.compile"), PEER_S)
    return {"note": "; ".join(script(program, "benchmark.py", program, "--random", *SIZES.values(), _LAYERS)[1:])}
