"""The Python interface. Each function imports what it needs when it is called: `load` must work without MLIR."""

from __future__ import annotations

import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from texpr_mlir.dtypes import DType
from texpr_mlir.errors import CompileError, Diagnostic
from texpr_mlir.folders import read_bundle
from texpr_mlir.source import Source, read_source
from texpr_mlir.targets.architectures import ARCHITECTURES

if TYPE_CHECKING:
    from mlir import ir

    from texpr_mlir.runtime.program import Program


@dataclass(frozen=True)
class _Parsed:
    """How `parse` made a module, and how the module then read."""

    source: Source
    fn: str | None
    defines: Mapping[str, Any]
    dtype: DType | None
    printed: str


_parsed: WeakKeyDictionary[ir.Module, _Parsed] = WeakKeyDictionary()


def parse(
    source: str | os.PathLike[str],
    fn: str | None = None,
    defines: Mapping[str, Any] | None = None,
    dtype: str | None = None,
) -> ir.Module:
    """The module of a program's text or, given a path object, of a file."""
    from texpr_mlir.compilation import parse_module

    text, element = _as_source(source), _as_dtype(dtype)
    module = parse_module(text, fn, defines, element)
    _parsed[module] = _Parsed(text, fn, dict(defines or {}), element, str(module))
    return module


def compile(
    source: str | os.PathLike[str] | ir.Module,
    fn: str | None = None,
    defines: Mapping[str, Any] | None = None,
    dtype: str | None = None,
    arch: str | Sequence[str] | None = None,
) -> Program:
    """Compile one entry point of a program's text, a file or a module. `fn` may be left out if there is only one."""
    from texpr_mlir.compilation import Compilation
    from texpr_mlir.runtime.program import Program

    archs = None if arch is None else parse_architectures(arch)
    compilation = Compilation(*_module_of(source, fn, defines, _as_dtype(dtype)), fn)
    name, *others = compilation.names
    if others:
        choices = ", ".join(compilation.names)
        raise CompileError(Diagnostic("there are several entry points", help=f"choose one with `fn`: {choices}"))
    for warning in compilation.warnings:
        warnings.warn(warning, stacklevel=2)
    bundle = compilation.bundle(compilation.lower(name, archs))
    return Program(bundle, compilation.source, partial(compilation.run_reference, name))


def load(folder: str | os.PathLike[str], name: str | None = None) -> Program:
    """A bundle that `texpr build` or `Program.save` wrote. `name` may be left out if the folder holds only one."""
    from texpr_mlir.runtime.program import Program

    return Program(read_bundle(Path(folder), name))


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

    from texpr_mlir.compilation import parse_module, refuse_settings_for_module

    if not isinstance(source, ir.Module):
        text = _as_source(source)
        return parse_module(text, fn, defines, dtype), text
    parsed = _parsed.get(source)
    # Defines and the dtype shape the module, so it is made again, unless that would undo the caller's edits.
    if (defines or dtype) and parsed is not None and parsed.printed == str(source):
        merged = {**parsed.defines, **(defines or {})}
        return parse_module(parsed.source, fn or parsed.fn, merged, dtype or parsed.dtype), parsed.source
    refuse_settings_for_module(defines, dtype)
    return source, None if parsed is None else parsed.source


def _as_source(source: Any) -> Source:
    if isinstance(source, str):
        return Source("<source>", source.removeprefix("\ufeff"))
    if isinstance(source, os.PathLike):
        return read_source(Path(source))
    raise TypeError(f"expected a program's text, a path or an MLIR module, not {type(source).__name__}")


def _as_dtype(dtype: str | None) -> DType | None:
    try:
        return None if dtype is None else DType(dtype)
    except ValueError:
        raise CompileError(Diagnostic(f"unknown type `{dtype}`", help=f"choose from {', '.join(DType)}")) from None
