"""A Python function for each named op, made from its spec."""

import inspect
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from texpr_mlir.dialect.specs import SPECS, Spec
from texpr_mlir.frontend.python.comprehensions import call_node, result_of
from texpr_mlir.frontend.python.places import misuse
from texpr_mlir.frontend.python.trace import active
from texpr_mlir.frontend.python.values import Value, term_of
from texpr_mlir.frontend.wording import counted


@cache
def named_op(name: str) -> Callable[..., Any]:
    spec = SPECS[name]

    def function(*inputs: Any, out: Any = None) -> Any:
        expanded = _expanded(spec, inputs, out)
        if active() or any(isinstance(operand, Value) for operand in (*inputs, out)):
            return _record(expanded, inputs, out)
        from texpr_mlir.frontend.python.spec_arrays import evaluate  # Building needs no NumPy.

        return evaluate(expanded, inputs, out)

    parameters = [inspect.Parameter(operand, inspect.Parameter.POSITIONAL_ONLY) for operand in spec.inputs]
    parameters.append(inspect.Parameter("out", inspect.Parameter.KEYWORD_ONLY, default=None))
    function.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"{spec.summary}\n\n{spec.text}"
    return function


def _rank(operand: Any) -> int:
    return len(getattr(operand, "shape", ()))


def _expanded(spec: Spec, inputs: Sequence[Any], out: Any) -> Spec:
    if len(inputs) != len(spec.inputs):
        raise misuse(f"`{spec.name}` takes {counted(len(spec.inputs), 'input')}, but is given {len(inputs)}", spec.text)
    if out is None and spec.needs_output:
        raise misuse(f"the inputs of `{spec.name}` do not give its output", spec.text, help="pass an array as `out=`")
    ranks = [_rank(operand) for operand in inputs]
    expanded = spec.expanded(max(0, spec.leading_rank(ranks, _rank(out))))
    wanted = [(spec.inputs[read.operand], len(read.subscripts), ranks[read.operand]) for read in expanded.reads]
    for name, rank, found in wanted + ([] if out is None else [(spec.output, expanded.kept, _rank(out))]):
        if rank != found:
            raise misuse(f"`{name}` of `{spec.name}` must have rank {rank}, but has rank {found}", spec.text)
    return expanded


def _record(spec: Spec, inputs: Sequence[Any], out: Any) -> Any:
    if out is not None and not isinstance(out, Value):
        raise misuse(f"`out` must be an array of the function, not `{type(out).__name__}`")
    arguments = [*inputs, out] if spec.needs_output else inputs
    result = result_of(call_node(f"texpr.{spec.name}", [term_of(operand) for operand in arguments]), spec.kept)
    if out is None:
        return result
    out[...] = result
    return out
