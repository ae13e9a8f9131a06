"""Users' own passes and patterns, and the names by which a pipeline's text can call on any pass."""

import functools
import importlib
import re
import runpy
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar, overload

from mlir import ir
from mlir.dialects import func
from mlir.passmanager import PassManager

from texpr_mlir.base.errors import CompileError, Diagnostic, Place
from texpr_mlir.dialect.native import new_context
from texpr_mlir.dialect.places import error_at
from texpr_mlir.dialect.traverse import nested
from texpr_mlir.pipelines import driver
from texpr_mlir.transforms.named.patterns import Pattern, Replacement, apply_once

_Function = TypeVar("_Function", bound=Callable[..., Any])
_PASS_NAME = re.compile(r"[A-Za-z][\w-]*", re.ASCII)
# A word of a pipeline, or the options of a pass, which are left alone.
_WORD = re.compile(r"\{[^}]*\}|[\w.-]+")
_MAX_ROUNDS = 64
_MAX_GROWTH = 1000

_passes: dict[str, Callable[[func.FuncOp], object]] = {}


@functools.cache
def stages() -> dict[str, Sequence[driver.Pass]]:
    from texpr_mlir.pipelines import canonical, checking, completing, lowering, preparing, scheduling
    from texpr_mlir.transforms.explicit.close_kernels import open_kernels
    from texpr_mlir.transforms.schedule.twins import restore_twins

    return {
        "texpr-prepare-stage": preparing.PREPARE,
        "texpr-check-stage": checking.CHECK,
        "texpr-normalise-stage": scheduling.NORMALISE,
        "texpr-schedule-stage": (*scheduling.SCHEDULE, restore_twins, open_kernels),
        "texpr-complete-stage": completing.COMPLETE,
        "texpr-specialise-stage": scheduling.SPECIALISE,
        "texpr-canonical-stage": canonical.CANONICAL,
        "texpr-infer-stage": lowering.INFER,
        "texpr-lower-stage": lowering.LOWER,
        "texpr-ptx-stage": lowering.TO_PTX,
    }


def builtin_passes() -> list[str]:
    """The names of our own passes, which are then in MLIR's registry."""
    from texpr_mlir.pipelines.canonical import EJECT_SOURCE
    from texpr_mlir.pipelines.completing import COMPLETE, PREPARE_KERNELS
    from texpr_mlir.transforms.gradients.differentiate import differentiate
    from texpr_mlir.transforms.named.generic_to_named import generic_to_named
    from texpr_mlir.transforms.named.named_to_generic import named_to_generic

    steps = [differentiate, named_to_generic, generic_to_named, *PREPARE_KERNELS, *COMPLETE, *EJECT_SOURCE]
    steps += [step for stage in stages().values() for step in stage]
    return [driver.registered(step) for step in dict.fromkeys(steps) if not isinstance(step, str)]


@overload
def register_pass(target: _Function, /) -> _Function: ...
@overload
def register_pass(target: str, /) -> Callable[[_Function], _Function]: ...
def register_pass(target: Any, /) -> Any:
    """Make a function of a `func.FuncOp` a pass, which runs on each function of a module.

    `@register_pass` names it after the function, with `-` for `_`, and `@register_pass("name")` as it is told.
    Registering a name again replaces its pass.
    """
    if isinstance(target, str):
        return lambda function: _register(target, function, function)
    return _register(None, target, target)


def register_pattern(op_name: str, /, name: str | None = None) -> Callable[[_Function], _Function]:
    """Make a rewrite pattern a pass, which applies it to every op called `op_name` until it no longer matches.

    The function takes the op, and builds before it. It gives None if it does not apply. Otherwise it gives what
    replaces the op, which is then erased: a new op, a value, or a list of values.
    """
    if not isinstance(op_name, str):
        raise TypeError('`register_pattern` needs the name of an op, as in `@register_pattern("texpr.add")`')

    def decorate(pattern: _Function) -> _Function:
        def on_named(op: ir.OpView) -> Replacement | None:
            return pattern(op) if op.operation.name == op_name else None

        return _register(name, pattern, functools.partial(_apply_until_settled, on_named))

    return decorate


def _apply_until_settled(pattern: Pattern, function: func.FuncOp) -> None:
    most_ops = len(nested(function)) * _MAX_GROWTH
    for rounds in range(1, _MAX_ROUNDS + 1):
        if not apply_once(function, [pattern]):
            return
        if rounds == _MAX_ROUNDS or len(nested(function)) > most_ops:
            raise error_at(function, f"a pattern still applies after {rounds} rounds", "it may match what it builds")


def _register(name: str | None, given: _Function, body: Callable[[func.FuncOp], object]) -> _Function:
    if not callable(given):
        raise TypeError(f"a pass or a pattern must be a function, not {type(given).__name__}")
    name = getattr(given, "__name__", "").strip("_").replace("_", "-") if name is None else name
    if not _PASS_NAME.fullmatch(name):
        raise ValueError(f"`{name}` cannot name a pass: use letters, digits, `-` and `_`")
    if name.startswith("texpr-") or name == "any" or _problem_with(f"builtin.module({name})") is None:
        raise ValueError(f"`{name}` is taken: it names one of MLIR's passes, or starts with `texpr-`")
    _passes[name] = body
    return given


@functools.cache
def _registered(name: str) -> str:
    """MLIR's registry takes a name once only, so its entry looks the pass up each time that it runs."""

    def step(function: func.FuncOp) -> None:
        with blaming(f"the pass `{name}`"):
            _passes[name](function)

    step.__name__ = f"plugin-{list(_passes).index(name)}-{name}"
    return driver.registered(step)


@contextmanager
def blaming(what: str) -> Iterator[None]:
    """Report an exception in a user's code at its innermost line there."""
    try:
        yield
    except CompileError:
        raise
    except Exception as failure:
        libraries = (
            *(str(Path(file).parent) for file in (Path(__file__).parent, ir.__file__, traceback.__file__)),
            "<",
        )
        own = [f for f in traceback.extract_tb(failure.__traceback__) if not f.filename.startswith(libraries)]
        place = Place(own[-1].filename, own[-1].lineno or 1, (own[-1].colno or 0) + 1) if own else None
        raise CompileError(Diagnostic(f"{what} raised {type(failure).__name__}: {failure}", place)) from failure


def load_plugin(source: str) -> None:
    """Run a Python file, or import a module, for the passes that it registers."""
    with blaming(f"the plug-in `{source}`"):
        if source.endswith(".py"):
            runpy.run_path(source)
        else:
            importlib.import_module(source)


def _problem_with(pipeline: str) -> str | None:
    with new_context():
        try:
            PassManager.parse(pipeline)
        except ValueError as problem:
            return str(problem).strip()
    return None


def resolve(pipeline: str) -> str:
    """A pipeline's text with stages and users' passes spelt out for MLIR. Raises `ValueError` if it is wrong."""
    builtin_passes()

    def spell(found: re.Match[str]) -> str:
        word = found[0]
        return _registered(word) if word in _passes else driver.spelling_of(stages().get(word, [word]))

    resolved = _WORD.sub(spell, pipeline)
    if problem := _problem_with(resolved):
        raise ValueError(problem)
    return resolved


def steps_of(passes: str | Sequence[str]) -> list[str]:
    """Each item is the name of a pass, or the text of a pipeline, with or without `builtin.module(...)` around it."""
    steps = []
    for text in [passes] if isinstance(passes, str) else passes:
        if not isinstance(text, str):
            raise TypeError(f"expected the name of a pass or the text of a pipeline, not {type(text).__name__}")
        whole = re.fullmatch(r"\s*builtin\.module\((.*)\)\s*", text, re.DOTALL)
        try:
            resolved = resolve(f"builtin.module({whole[1] if whole else text})")
        except ValueError as problem:
            known = f"the registered passes are {', '.join(_passes)}" if _passes else None
            raise CompileError(Diagnostic(f"cannot run `{text}`: {problem}", help=known)) from None
        steps.append(resolved.removeprefix("builtin.module(").removesuffix(")"))
    return [step for step in steps if step.strip()]
