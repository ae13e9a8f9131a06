"""The child process of a long run. A job is a kind and a seed, from which either side can make the input."""

import faulthandler
import gc
import os
import sys
from functools import partial
from random import Random

from texpr_mlir.base.supervisor import work
from tools.fuzz.gradients import judge_gradient, problem
from tools.fuzz.judge import Finding, judge_program, judge_text, stage
from tools.fuzz.mutations import mutant
from tools.fuzz.programs import GENERATORS

# Ejecting builds a program twice more, and building a mutant costs as much as checking dozens.
_EJECT_EVERY = {"program": 4, "graph": 32, "slice": 8, "storage": 8, "gradient": 4}
_BUILD_EVERY = 25
_SIMULATE_EVERY = 20


def do(archs: list[str], job: tuple[str, int]) -> dict[str, str]:
    kind, seed = job
    try:
        if kind == "mutation":
            return {"verdict": judge_text(mutant(Random(seed)), builds=seed % _BUILD_EVERY == 0)}
        if kind == "gradient":
            arch = None if seed % _SIMULATE_EVERY else archs[seed // _SIMULATE_EVERY % len(archs)]
            with stage("generate"):
                own = problem(Random(seed))
            return {"verdict": judge_gradient(own, arch, ejects=not seed % _EJECT_EVERY[kind])}
        judge_program(GENERATORS[kind](Random(seed)), "simulator" if seed % _EJECT_EVERY[kind] else "eject", archs)
    except Finding as finding:
        return {"verdict": "failed", "kind": finding.kind, "detail": finding.detail}
    return {"verdict": "agreed"}


if __name__ == "__main__":
    faulthandler.enable()
    gc.set_threshold(100_000)  # As the `texpr` command does.
    # Optimising each stub would take a quarter of the run. The last -O on a command line wins.
    os.environ["CC"] = f"sh -c 'exec {os.environ.get('CC') or 'cc'} \"$@\" -O0' cc"
    work(partial(do, sys.argv[1:]), lambda: True)
