"""Compile the program that a command line names."""

from __future__ import annotations

import sys
from argparse import Namespace
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from texpr_mlir.base.architectures import DEFAULT_ARCHITECTURES
from texpr_mlir.base.dtypes import DType
from texpr_mlir.base.errors import CompileError
from texpr_mlir.base.source import read_source
from texpr_mlir.cli.flags import UsageError

if TYPE_CHECKING:
    from texpr_mlir.bundle.compilation import Compilation
    from texpr_mlir.files.manifest import Signature
    from texpr_mlir.runtime.program import Program

SIMULATED = "sm_90a"
_Value = TypeVar("_Value")


def by_name(flag: str, pairs: Sequence[tuple[str, _Value]]) -> dict[str, _Value]:
    values: dict[str, _Value] = {}
    for name, value in pairs:
        if name in values:
            raise UsageError(f"{flag} gives `{name}` twice")
        values[name] = value
    return values


def check_file(flags: Namespace) -> Compilation:
    """Parse and check the file, and print its warnings."""
    source = read_source(flags.file)
    if source.is_mlir and (flags.defines or flags.dtype):
        raise UsageError("-D and --dtype do not apply to an MLIR module, whose constants and types are already chosen")
    from texpr_mlir.bundle.compilation import (  # After the checks that need no MLIR, which is slow.
        Compilation,
        parse_module,
    )

    for plugin in flags.plugins:
        from texpr_mlir.pipelines.plugins import load_plugin

        load_plugin(plugin)
    try:
        module = parse_module(source, flags.fn, dict(flags.defines), flags.dtype and DType(flags.dtype))
    except CompileError as error:
        # A fault with no place in the text is that of --fn or -D.
        if source.is_mlir or any(diagnostic.place for diagnostic in error.diagnostics):
            raise
        raise UsageError(str(error).removeprefix("error: ")) from None
    compilation = Compilation(module, source, flags.fn)
    if flags.tuning:
        from texpr_mlir.tuning.applying import apply_tuning

        apply_tuning(compilation, flags.tuning, flags.arch)
    for warning in compilation.warnings:
        print(warning, file=sys.stderr)
    return compilation


def only_entry_point(compilation: Compilation, flags: Namespace) -> str:
    if len(compilation.written_names) > 1:
        choices = ", ".join(compilation.names)
        raise UsageError(f"{flags.file} has several entry points\nhelp: choose one with --fn: {choices}")
    return compilation.names[0]


def unbound(signature: Signature, bound: Collection[str], flags: Namespace) -> Signature:
    """Without the weights that came with the program, unless the command line gives them."""
    left = set() if flags.weights else set(bound).difference(name for name, _ in flags.inputs)
    return replace(signature, parameters=tuple(p for p in signature.parameters if p.name not in left))


def tuned_arch(arch: str) -> str:
    """What is tuned on a GPU of `arch`. A build has the default architectures, so prefer one of those that runs."""
    return next((each for each in DEFAULT_ARCHITECTURES if each[:-1] == arch[:-1]), arch)


def archs_to_run(compilation: Compilation, flags: Namespace, arch: str | None) -> list[str] | None:
    """`--arch` or else `arch` alone, which is all that one run needs, unless the module is a schedule for others."""
    given, arch = compilation.scheduled_archs, tuned_arch(arch) if arch and flags.tuning else arch
    return flags.arch or (None if arch is None or (given and arch not in given) else [arch])


def build_program(compilation: Compilation, flags: Namespace, arch: str | None) -> Program:
    from texpr_mlir.runtime.program import Program

    name = only_entry_point(compilation, flags)
    bundle = compilation.bundle(compilation.lower(name, archs_to_run(compilation, flags, arch)), flags.ptxas)
    return Program(bundle, compilation.source, partial(compilation.run_reference, name))
