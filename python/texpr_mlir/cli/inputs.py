"""The arguments that `--in` and `--size` give."""

import tokenize
from argparse import Namespace
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from texpr_mlir.cli.flags import UsageError
from texpr_mlir.cli.programs import by_name
from texpr_mlir.errors import LaunchError
from texpr_mlir.manifest import Parameter, Passing, Signature
from texpr_mlir.runtime.program import Program
from texpr_mlir.runtime.trial import random_arguments
from texpr_mlir.runtime.values import Arrays, convert


@dataclass(frozen=True)
class Inputs:
    given: Arrays
    sizes: dict[str, int]
    is_random: bool  # Whether the parameters that are not given take random values.
    seed: int

    def arguments_for(self, program: Program) -> Arrays:
        return (random_arguments(program, self.sizes, self.seed) if self.is_random else {}) | self.given


def read_inputs(signature: Signature, flags: Namespace) -> Inputs:
    texts, sizes = by_name("--in", flags.inputs), by_name("--size", flags.sizes)
    parameters = {parameter.name: parameter for parameter in signature.parameters}
    for name in texts:
        if name not in parameters:
            raise UsageError(f"`{signature.name}` has no parameter `{name}`\nnote: {signature}")
    for name in sizes:
        if name not in signature.sizes:
            raise UsageError(f"`{signature.name}` has no dynamic size `{name}`\nnote: {signature}")
    values = {name: _read(parameters[name], text) for name, text in texts.items()}
    size_parameters = [name for name, parameter in parameters.items() if parameter.passing is Passing.SIZE]
    values = {name: sizes[name] for name in size_parameters if name in sizes} | values

    missing = [name for name in parameters if name not in values]
    is_random = not texts or bool(missing and sizes)
    if missing and not is_random:
        example = f"{missing[0]}.npy" if parameters[missing[0]].is_tensor else "NUMBER"
        raise UsageError(f"no value is given for `{missing[0]}`\nhelp: add --in {missing[0]}={example}")
    if not is_random and (unused := [name for name in sizes if name not in size_parameters]):
        raise UsageError(f"--size {unused[0]} is for random inputs, but --in gives every parameter")

    given = {name: convert(parameters[name], value) for name, value in values.items()}
    sizes |= {name: int(given[name]) for name in size_parameters if name in given}
    if is_random and (unknown := [name for name in signature.sizes if name not in sizes]):
        example = " ".join(f"--size {name}=64" for name in unknown)
        raise UsageError(f"random inputs need a value for each size\nhelp: add, for example, {example}")
    return Inputs(given, sizes, is_random, flags.seed)


def _read(parameter: Parameter, text: str) -> Any:
    if parameter.shape or text.endswith(".npy"):
        return _load(Path(text))
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    # `float` goes first for a float, so that -0 keeps its sign.
    for parse in (float if parameter.dtype.is_float else int, lambda digits: int(digits, 0), float):
        try:
            return parse(text)
        except ValueError:
            continue
    raise UsageError(f"`{parameter.name}` takes a number or a .npy file, not `{text}`")


def _load(path: Path) -> np.ndarray:
    with path.open("rb") as file:
        try:
            return np.lib.format.read_array(file, allow_pickle=False)
        except (ValueError, TypeError, EOFError, OverflowError, SyntaxError, tokenize.TokenError) as error:
            raise LaunchError(f"error: {path} is not a .npy file of numbers\nnote: {error}") from None
