"""Run the C++ program."""

from argparse import ArgumentParser, Namespace
from collections.abc import Sequence

from checkpoint import positive
from child import lines_of


def add_arguments(parser: ArgumentParser, count: int) -> None:
    parser.add_argument("program", help="the executable that CMake built")
    parser.add_argument("weights", help="the file that convert.py wrote")
    parser.add_argument("--count", type=positive, default=count, help="of the tokens to add (default: %(default)s)")


def run(arguments: Namespace, prompt: Sequence[int], *options: str) -> tuple[list[int], list[str]]:
    """The tokens that it chose, and its further lines."""
    tokens, *rest = lines_of(arguments.program, *options, arguments.weights, arguments.count, *prompt)
    return [int(word) for word in tokens.split()], rest
