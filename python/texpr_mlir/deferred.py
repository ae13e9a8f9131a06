"""The program of a script whose parameters have no types until it is called."""

import os
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import numpy as np

from texpr_mlir.device import Device
from texpr_mlir.errors import LaunchError
from texpr_mlir.frontend.python.entry_points import untyped_parameters
from texpr_mlir.frontend.python.script import Script, bound_arguments
from texpr_mlir.runtime.program import Program
from texpr_mlir.runtime.values import Arrays


class DeferredProgram(Program):
    """Compiles once for each kind of arguments. In everything else it stands for the program of the latest call."""

    def __init__(self, script: Script[..., Any], compile: Callable[[Script[..., Any]], Program]):
        self._script, self._compile = script, compile
        self._untyped = untyped_parameters(script)
        self._programs: dict[Hashable, Program] = {}
        self._latest: Program | None = None

    def __repr__(self) -> str:
        return repr(self._latest) if self._latest else f"<Program {self._script.__name__}, not yet compiled>"

    def __call__(self, /, *positional: Any, on: str | Device | None = None, **named: Any) -> Any:
        try:
            arguments = bound_arguments(self._script, positional, named)
        except TypeError as error:
            raise LaunchError(f"error: in the call to `{self._script.__name__}`: {error}") from None
        program, passed = self._program_for(arguments)
        return program(**passed, on=on)

    def run(self, arguments: Mapping[str, Any], *, on: str | Device | None = None, misalign: bool = False) -> Arrays:
        program, passed = self._program_for(arguments)
        return program.run(passed, on=on, misalign=misalign)

    def save(self, folder: str | os.PathLike[str]) -> None:
        self._compiled().save(folder)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(self._compiled(), name)

    def _compiled(self) -> Program:
        if self._latest is None:
            hint = "call it first, annotate the parameters, or use `.specialise(...)`"
            problem = f"has no code yet, as `{next(iter(self._untyped))}` has no type"
            raise LaunchError(f"error: `{self._script.__name__}` {problem}\nhelp: {hint}")
        return self._latest

    def _program_for(self, arguments: Mapping[str, Any]) -> tuple[Program, dict[str, Any]]:
        deciding = {name: value for name, value in arguments.items() if name in self._untyped}
        key = tuple((name, _kind_of(value)) for name, value in sorted(deciding.items()))
        if key not in self._programs:
            self._programs[key] = self._compile(self._script.specialise(**deciding))
        self._latest = self._programs[key]
        kept = {parameter.name for parameter in self._latest.signature.parameters}
        return self._latest, {name: value for name, value in arguments.items() if name in kept or name not in deciding}


def _kind_of(argument: Any) -> Hashable:
    if isinstance(argument, np.ndarray | np.generic):
        return type(argument).__name__, str(argument.dtype), tuple(argument.shape)
    return repr(argument)  # It tells 1 from 1.0, and a list has one.
