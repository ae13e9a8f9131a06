"""Run the C++ program."""

import subprocess
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence

from checkpoint import positive


def add_arguments(parser: ArgumentParser, count: int) -> None:
    parser.add_argument("program", help="the executable that CMake built")
    parser.add_argument("weights", help="the file that convert.py wrote")
    parser.add_argument("--count", type=positive, default=count, help="of the tokens to add (default: %(default)s)")


def run(arguments: Namespace, prompt: Sequence[int], *options: str) -> tuple[list[int], list[str]]:
    """The tokens that it chose, and its further lines. If it fails, it has said why, and this exits too."""
    command = [arguments.program, *options, arguments.weights, str(arguments.count), *map(str, prompt)]
    try:
        done = subprocess.run(command, stdout=subprocess.PIPE, text=True)
    except OSError as error:
        sys.exit(f"error: cannot run {arguments.program}: {error.strerror}")
    if done.returncode:
        sys.exit(done.returncode)
    tokens, *rest = done.stdout.splitlines()
    return [int(word) for word in tokens.split()], rest
