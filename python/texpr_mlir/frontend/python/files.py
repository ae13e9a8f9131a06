"""Run a Python file, and find the scripts that it offers as entry points."""

import linecache
import sys
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any

from texpr_mlir.base.errors import CompileError, Diagnostic, Place
from texpr_mlir.base.source import Source
from texpr_mlir.frontend.python.entry_points import file_of, stands_alone
from texpr_mlir.frontend.python.places import place_in
from texpr_mlir.frontend.python.script import Script
from texpr_mlir.frontend.wording import error, listed, suggestion

_MODULE = "__texpr__"


def scripts_in(source: Source, fn: str | None) -> dict[str, Script[..., Any]]:
    """The one called `fn`, or else the public ones that stand alone, and that the file has not merely imported."""
    scripts = {name: value for name, value in _run(source).items() if isinstance(value, Script)}
    if fn is not None:
        if fn not in scripts:
            note = f"the scripts are {listed(scripts)}" if scripts else "the file has none"
            raise error(None, f"there is no entry point `{fn}`", note, help=suggestion(fn, scripts))
        return {fn: scripts[fn]}
    own = {
        name: script
        for name, script in scripts.items()
        if not name.startswith("_") and (file_of(script) == source.file or script._types or script._constants)
    }
    if chosen := {name: script for name, script in own.items() if stands_alone(script)}:
        return chosen
    hint = "mark a function `@texpr.script`, and annotate its parameters, as in `x: texpr.f32[N]`"
    raise error(Place(source.file, 1, 1), "the file has no entry point", help=hint)


def _run(source: Source) -> dict[str, Any]:
    module, folder = ModuleType(_MODULE), str(Path(source.file).absolute().parent)
    module.__file__ = source.file
    # With no time of modification, the entry stays as it is: scripts are read from the text that was run.
    linecache.cache[source.file] = len(source.text), None, source.text.splitlines(keepends=True), source.file
    sys.modules[_MODULE] = module  # A dataclass looks its module up.
    sys.path.insert(0, folder)
    try:
        exec(compile(source.text, source.file, "exec", dont_inherit=True), vars(module))
    except CompileError:
        raise
    except (Exception, SystemExit) as failure:
        raise CompileError(_diagnostic(failure, source.file)) from failure
    finally:
        sys.path.remove(folder)
    return vars(module)


def _diagnostic(failure: BaseException, file: str) -> Diagnostic:
    if isinstance(failure, SyntaxError) and failure.filename:
        return Diagnostic(failure.msg, Place(failure.filename, failure.lineno or 1, failure.offset or 1))
    frames = [frame for frame in traceback.extract_tb(failure.__traceback__) if frame.filename == file]
    place = place_in(file, frames[-1].lineno or 1, frames[-1].colno or 0) if frames else Place(file, 1, 1)
    return Diagnostic(f"{type(failure).__name__}: {failure}", place, ("the file is run to find its scripts",))
