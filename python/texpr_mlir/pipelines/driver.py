"""Put our passes in MLIR's registry, and run pipelines of them."""

import functools
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from mlir import ir
from mlir.dialects import func
from mlir.passmanager import PassManager

from texpr_mlir.dialect.native import register_pass
from texpr_mlir.dialect.signature import is_closed_kernel

# A function is one of our passes; a string is a pipeline of MLIR's own.
Pass = Callable[[func.FuncOp], None] | str

# An exception that crossed MLIR's frames would poison the context, so a pass leaves it here.
_failures: ContextVar[list[BaseException]] = ContextVar("failures")
# Passes recurse over nested regions and expressions, which the front end allows some hundreds deep.
_RECURSION_LIMIT = 20_000


def spelling_of(steps: Iterable[Pass]) -> str:
    """The steps as MLIR's pipeline syntax. Ours are registered on the way."""
    return ",".join(step if isinstance(step, str) else registered(step) for step in steps)


@functools.cache
def registered(step: Callable[[func.FuncOp], None]) -> str:
    """Register a pass, which runs on a function or on each one in a module, and give its name."""

    def body(op: ir.OpView, _options: str) -> bool:
        try:
            with op.context, op.location:
                for function in _functions_in(op):
                    step(function)
        except BaseException as failure:
            _failures.get().append(failure)
            return False
        return True

    name = "texpr-" + step.__name__.replace("_", "-")
    register_pass(name, body)
    return name


def _functions_in(op: ir.OpView) -> list[func.FuncOp]:
    if isinstance(op, func.FuncOp):
        return [] if is_closed_kernel(op) else [op]
    is_module = op.operation.name == "builtin.module"
    return [function for child in op.regions[0].blocks[0] for function in _functions_in(child)] if is_module else []


@contextmanager
def raising_failures() -> Iterator[None]:
    """Around running a pass manager: raise what one of our passes raised, in place of MLIR's own report."""
    failures: list[BaseException] = []
    token = _failures.set(failures)
    try:
        with room_to_recurse():
            yield
    except ir.MLIRError:
        if failures:
            raise failures[0] from None
        raise
    finally:
        _failures.reset(token)


@contextmanager
def room_to_recurse() -> Iterator[None]:
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(max(limit, _RECURSION_LIMIT))
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)


def run(module: ir.Module, steps: Iterable[Pass]) -> None:
    """The module is verified once, at the end. `texpr-opt` does so after each pass, which shows the one at fault."""
    if spelling := spelling_of(steps):
        with raising_failures():
            manager = PassManager.parse(f"builtin.module({spelling})", module.context)
            manager.enable_verifier(False)
            manager.run(module.operation)
            module.operation.verify()
