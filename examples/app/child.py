"""Run an example's C++ program from its scripts."""

import subprocess
import sys


def lines_of(*words: object) -> list[str]:
    """What it prints. If it fails, it has said why, and this exits too."""
    try:
        done = subprocess.run(list(map(str, words)), stdout=subprocess.PIPE, text=True)
    except OSError as error:
        sys.exit(f"error: cannot run {words[0]}: {error.strerror}")
    if done.returncode:
        sys.exit(done.returncode)
    return done.stdout.splitlines()
