"""The Python interface. Each function imports what it needs when it is called: `load` must work without MLIR."""

from __future__ import annotations

import json
import os
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from texpr_mlir.base.architectures import ARCHITECTURES
from texpr_mlir.base.dtypes import DType
from texpr_mlir.base.errors import CompileError, Diagnostic, LaunchError
from texpr_mlir.base.origins import ORIGINS, Maker, make_module
from texpr_mlir.base.source import Source, python_source, read_source
from texpr_mlir.files.folders import read_bundle
from texpr_mlir.files.manifest import Bundle

if TYPE_CHECKING:
    from mlir import ir

    from texpr_mlir.frontend.python.script import Script
    from texpr_mlir.runtime.program import Program

_CLIFFS = "cliffs"  # The scheduler's warnings are cached beside a bundle's files.


def parse(
    source: str | os.PathLike[str] | Script[..., Any],
    fn: str | None = None,
    defines: Mapping[str, Any] | None = None,
    dtype: str | None = None,
) -> ir.Module:
    """The module of a program's text, of a script or, given a path object, of a file."""
    return make_module(*_maker_of(source), fn, defines, _as_dtype(dtype))


def compile(
    source: str | os.PathLike[str] | Script[..., Any] | ir.Module,
    fn: str | None = None,
    defines: Mapping[str, Any] | None = None,
    dtype: str | None = None,
    arch: str | Sequence[str] | None = None,
    *,
    passes: str | Sequence[str] = (),
    tuning: str | os.PathLike[str] | None = None,
) -> Program:
    """Compile one entry point of a text, a file, a script or a module. `fn` may be left out if there is only one.

    `passes`, which are names of passes or the text of pipelines, run before the compiler's own. `tuning` is a file
    that `texpr tune` wrote.
    """
    archs = None if arch is None else parse_architectures(arch)
    if callable(source):
        from texpr_mlir.api.deferred import DeferredProgram
        from texpr_mlir.frontend.python.entry_points import needs_arguments
        from texpr_mlir.frontend.python.script import Script

        if isinstance(source, Script) and needs_arguments(source):
            deferred = DeferredProgram(
                source,
                lambda special: _maker_of(special)[1](fn, defines, _as_dtype(dtype)),
                lambda special: _compile(special, fn, defines, dtype, archs, passes, tuning),
            )
            return cast("Program", deferred)
    return _compile(source, fn, defines, dtype, archs, passes, tuning)


def _compile(
    source: Any,
    fn: str | None,
    defines: Mapping[str, Any] | None,
    dtype: str | None,
    archs: Sequence[str] | None,
    passes: str | Sequence[str],
    tuning: str | os.PathLike[str] | None,
) -> Program:
    from texpr_mlir.bundle.compilation import Compilation
    from texpr_mlir.files.cache import cached
    from texpr_mlir.runtime.program import Program

    compilation = Compilation(*_module_of(source, fn, defines, _as_dtype(dtype)), fn, passes)
    name, *others = compilation.written_names
    if others:
        choices = ", ".join(compilation.names)
        raise CompileError(Diagnostic("there are several entry points", help=f"choose one with `fn`: {choices}"))
    if tuning is not None:
        from texpr_mlir.tuning.applying import apply_tuning

        apply_tuning(compilation, Path(tuning), archs)
    for warning in compilation.warnings:
        warnings.warn(warning, stacklevel=3)

    def made(own: str) -> dict[str, bytes]:
        lowered = compilation.lower(own, archs)
        return {**compilation.bundle(lowered).files, _CLIFFS: json.dumps(compilation.cliffs(lowered)).encode()}

    def built(own: str) -> Program:
        key = (text := compilation.as_text()) and ["bundle", own, archs, text]
        files = dict(cached(key, partial(made, own)))
        for warning in json.loads(files.pop(_CLIFFS)):
            warnings.warn(warning, stacklevel=4)
        return Program(Bundle(own, files), compilation.source, partial(compilation.run_reference, own))

    program, added = built(name), compilation.passes_of(name)
    program.passes = cache(lambda: (built(added[0]), built(added[1]))) if added else None
    return program


def load(folder: str | os.PathLike[str], name: str | None = None) -> Program:
    """A bundle that `texpr build` or `Program.save` wrote. `name` may be left out if the folder holds only one."""
    from texpr_mlir.runtime.program import Program

    program = Program(read_bundle(Path(folder), name))
    if added := program.bundle.manifest.get("passes"):
        with suppress(LaunchError):  # A folder may have been left with only what inference needs.
            forward, backward = (Program(read_bundle(Path(folder), own)) for own in added)
            program.passes = lambda: (forward, backward)
    return program


def parse_architectures(arch: str | Sequence[str]) -> list[str]:
    """
    >>> parse_architectures("sm_90a, sm_80")
    ['sm_80', 'sm_90a']
    """
    names = [name.strip() for name in arch.split(",")] if isinstance(arch, str) else list(arch)
    for name in names or [""]:
        if name not in ARCHITECTURES:
            raise CompileError(
                Diagnostic(f"unknown architecture `{name}`", help=f"choose from {', '.join(ARCHITECTURES)}")
            )
    return [name for name in ARCHITECTURES if name in names]


def _module_of(
    source: Any, fn: str | None, defines: Mapping[str, Any] | None, dtype: DType | None
) -> tuple[ir.Module, Source | None]:
    from mlir import ir

    from texpr_mlir.bundle.compilation import refuse_settings_for_module

    if not isinstance(source, ir.Module):
        text, make = _maker_of(source)
        return make(fn, defines, dtype), text
    origin = ORIGINS.get(source)
    # Defines and the dtype shape the module, so it is made again, unless that would undo the caller's edits.
    if (defines or dtype) and origin is not None and origin.printed == str(source):
        merged = {**origin.defines, **(defines or {})}
        return origin.make(fn or origin.fn, merged, dtype or origin.dtype), origin.source
    refuse_settings_for_module(defines, dtype)
    return source, None if origin is None else origin.source


def _maker_of(source: Any) -> tuple[Source, Maker]:
    from texpr_mlir.bundle.compilation import parse_module

    if isinstance(source, str | os.PathLike):
        text = (
            Source("<source>", source.removeprefix("\ufeff")) if isinstance(source, str) else read_source(Path(source))
        )
        return text, partial(parse_module, text)
    from texpr_mlir.frontend.python.entry_points import file_of, module_of_scripts
    from texpr_mlir.frontend.python.script import Script

    if not isinstance(source, Script):
        raise TypeError(f"expected a program's text, a path, a script or an MLIR module, not {type(source).__name__}")
    return python_source(file_of(source)), partial(module_of_scripts, {source.__name__: source})


def _as_dtype(dtype: str | None) -> DType | None:
    try:
        return None if dtype is None else DType(dtype)
    except ValueError:
        raise CompileError(Diagnostic(f"unknown type `{dtype}`", help=f"choose from {', '.join(DType)}")) from None
