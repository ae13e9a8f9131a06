"""The program of a script whose parameters have no types until it is called."""

from collections.abc import Callable, Hashable, Mapping
from typing import Any

from mlir import ir

from texpr_mlir.base.errors import LaunchError
from texpr_mlir.device import Device
from texpr_mlir.frontend.python.entry_points import untyped_parameters
from texpr_mlir.frontend.python.script import Script, bound_arguments
from texpr_mlir.runtime.program import Program
from texpr_mlir.runtime.values import Arrays


class DeferredProgram:
    """Compiles once for each kind of arguments. In everything else it stands for the program of the latest call."""

    def __init__(
        self,
        script: Script[..., Any],
        parse: Callable[[Script[..., Any]], ir.Module],
        compile: Callable[[Script[..., Any]], Program],
    ):
        self._script, self._parse, self._compile = script, parse, compile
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
        return program._call(passed, on)

    def run(self, arguments: Mapping[str, Any], *, on: str | Device | None = None, misalign: bool = False) -> Arrays:
        program, passed = self._program_for(arguments)
        return program.run(passed, on=on, misalign=misalign)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        if self._latest is None:
            hint = "call it first, annotate the parameters, or use `.specialise(...)`"
            problem = f"has no code yet, as `{next(iter(self._untyped))}` has no type"
            raise LaunchError(f"error: `{self._script.__name__}` {problem}\nhelp: {hint}")
        return getattr(self._latest, name)

    def _program_for(self, arguments: Mapping[str, Any]) -> tuple[Program, dict[str, Any]]:
        deciding = {name: value for name, value in arguments.items() if name in self._untyped}
        special = self._script.specialise(**deciding)
        kinds = tuple((name, _kind_of(value)) for name, value in sorted(deciding.items()))
        # Nothing but reading the script again tells what it takes from an object, which may have changed.
        key = kinds if all(kind for _, kind in kinds) else _text_of(self._parse(special))
        if key not in self._programs:
            self._programs[key] = self._compile(special)
        program = self._latest = self._programs[key]
        kept = {parameter.name for parameter in program.signature.parameters}
        return program, {name: value for name, value in arguments.items() if name in kept or name not in deciding}


def _text_of(module: ir.Module) -> str:
    return module.operation.get_asm(print_generic_op_form=True, enable_debug_info=True)


def _kind_of(argument: Any) -> Hashable | None:
    """All that a program depends on, or None if that is not known."""
    if hasattr(argument, "dtype") and isinstance(getattr(argument, "shape", None), tuple):
        return hasattr(argument, "__len__"), str(argument.dtype), tuple(argument.shape)
    return repr(argument) if _is_plain(argument) else None  # It tells 1 from 1.0, and 0.0 from -0.0.


def _is_plain(value: Any) -> bool:
    if type(value) in (tuple, list):
        return all(map(_is_plain, value))
    return value is None or type(value) in (bool, int, float, str)
