"""Put our passes in MLIR's registry, and run pipelines of them."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from mlir import ir
from mlir.dialects import func
from mlir.passmanager import PassManager

from texpr_mlir.dialect.native import register_pass
from texpr_mlir.pipelines.passes import STAGES, Pass

# An exception that crossed MLIR's frames would poison the context, so a pass leaves it here.
_failures: ContextVar[list[BaseException]] = ContextVar("failures")
# Passes recurse over nested regions and expressions, which the front end allows some hundreds deep.
_RECURSION_LIMIT = 20_000


def name_of(step: Pass) -> str:
    return step if isinstance(step, str) else "texpr-" + step.__name__.replace("_", "-")


def spelling_of(steps: Iterable[Pass]) -> str:
    return ",".join(map(name_of, steps))


def _register(step: Callable[[func.FuncOp], None]) -> None:
    def body(op: ir.OpView, _options: str) -> bool:
        try:
            with op.context, op.location:
                for function in [op] if isinstance(op, func.FuncOp) else _functions_in(op):
                    step(function)
        except BaseException as failure:
            _failures.get().append(failure)
            return False
        return True

    register_pass(name_of(step), body)


def _functions_in(module: ir.OpView) -> list[func.FuncOp]:
    children = [op for region in module.regions for block in region.blocks for op in block]
    inner = [f for op in children if op.operation.name == "builtin.module" for f in _functions_in(op)]
    return [*(op for op in children if isinstance(op, func.FuncOp)), *inner]


OUR_PASSES = list(dict.fromkeys(step for steps in STAGES.values() for step in steps if not isinstance(step, str)))
for _step in OUR_PASSES:
    _register(_step)


@contextmanager
def raising_failures() -> Iterator[None]:
    """Around running a pass manager: raise what one of our passes raised, in place of MLIR's own report."""
    failures: list[BaseException] = []
    token, limit = _failures.set(failures), sys.getrecursionlimit()
    sys.setrecursionlimit(max(limit, _RECURSION_LIMIT))
    try:
        yield
    except ir.MLIRError:
        if failures:
            raise failures[0] from None
        raise
    finally:
        _failures.reset(token)
        sys.setrecursionlimit(limit)


def run(module: ir.Module, steps: Iterable[Pass]) -> None:
    """MLIR verifies the module after each pass."""
    with raising_failures():
        PassManager.parse(f"builtin.module({spelling_of(steps)})", module.context).run(module.operation)
