"""The arguments that `--in` and `--size` give."""

import io
import re
import tokenize
from argparse import Namespace
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from texpr_mlir.base.dtypes import DType
from texpr_mlir.base.errors import LaunchError
from texpr_mlir.cli.flags import UsageError
from texpr_mlir.cli.programs import by_name
from texpr_mlir.files.manifest import Parameter, Passing, Signature
from texpr_mlir.runtime.program import Program
from texpr_mlir.runtime.strides import layout_of, with_strides
from texpr_mlir.runtime.trial import random_arguments
from texpr_mlir.runtime.values import Arrays, convert, numpy_type
from texpr_mlir.runtime.weights import read_weights

_ONE_BYTE_FLOAT, _BIG_ENDIAN = (re.compile(rb"(?s).{10,12}\{'descr': '" + type_) for type_ in (rb".f1'", rb">"))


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
    if flags.weights:
        values = read_weights(flags.weights, signature) | values
        if absent := [name for name in signature.weights if name not in values]:
            raise LaunchError(f"error: {flags.weights} has no tensor `{absent[0]}`")

    if texts:
        values = dict(with_strides(signature, values, lambda parameter: layout_of(values[parameter.name])))
    missing = [name for name in parameters if name not in values]
    is_random = not texts or bool(missing and sizes)
    if missing and not is_random:
        example = f"{missing[0]}.npy" if parameters[missing[0]].is_tensor else "NUMBER"
        flag = "--weights FILE" if missing[0] in signature.weights else f"--in {missing[0]}={example}"
        raise UsageError(f"no value is given for `{missing[0]}`\nhelp: add {flag}")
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
        return _load(parameter, Path(text))
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    # `float` goes first for a float, so that -0 keeps its sign.
    for parse in (float if parameter.dtype.is_float else int, lambda digits: int(digits, 0), float):
        try:
            return parse(text)
        except ValueError:
            continue
    raise UsageError(f"`{parameter.name}` takes a number or a .npy file, not `{text}`")


def _load(parameter: Parameter, path: Path) -> np.ndarray:
    """NumPy saves the types of `ml_dtypes` as nameless bytes, but `float8_e5m2` as `f1`, which it cannot load."""
    data = path.read_bytes()
    is_e5m2 = _ONE_BYTE_FLOAT.match(data)
    try:
        stream = io.BytesIO(data.replace(b"f1'", b"V1'", 1) if is_e5m2 else data)
        array = np.lib.format.read_array(stream, allow_pickle=False)
    except (ValueError, TypeError, EOFError, OverflowError, MemoryError, SyntaxError, tokenize.TokenError) as error:
        raise LaunchError(f"error: {path} is not a .npy file of numbers\nnote: {error}") from None
    if array.dtype == "V2":  # No other of those types has two bytes.
        return array.view(">u2" if _BIG_ENDIAN.match(data) else "<u2").astype(np.uint16).view(numpy_type(DType.BF16))
    if array.dtype != "V1":
        return array
    if is_e5m2 or parameter.dtype is DType.F8E4M3:
        return array.view(numpy_type(DType.F8E5M2 if is_e5m2 else DType.F8E4M3))
    hint = f'save `array.astype("{"float32" if parameter.dtype.is_float else "int8"}")` instead'
    raise LaunchError(
        f"error: {path} does not say which type of one byte it holds, such as float8_e4m3fn or int4\nhelp: {hint}"
    )
