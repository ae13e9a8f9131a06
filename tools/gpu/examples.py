"""Run an example's C++ program, and its scripts."""

import subprocess
import sys
from pathlib import Path

from texpr_mlir.base.errors import LaunchError
from tools.gpu import blobs
from tools.gpu.jobs import ROOT, Job

EXECUTABLE = "program"
SCRIPT_S, PEER_S = 120, 480


def unpack(job: Job, example: str) -> Path:
    program = ROOT / "examples" / example / EXECUTABLE
    for key in job["bundles"]:  # A rehearsal needs their PTX.
        blobs.load(key)
    program.write_bytes(blobs.read(job["program"])[EXECUTABLE])
    program.chmod(0o700)
    return program


def script(program: Path, name: str, *words: object) -> list[str]:
    return run(sys.executable, program.with_name(name), *words)


def run(*words: object) -> list[str]:
    done = subprocess.run(list(map(str, words)), stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode:
        lines = (done.stdout + done.stderr).splitlines()[-8:]
        raise LaunchError("\n".join([f"it ended with status {done.returncode}", *lines]))
    return done.stdout.splitlines()
