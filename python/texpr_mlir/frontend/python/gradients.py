"""`grad`, `stop_grad` and `differentiable`, for the builder and for scripts."""

from typing import Any

from texpr_mlir.frontend.python import terms
from texpr_mlir.frontend.python.comprehensions import call_node
from texpr_mlir.frontend.python.places import here, misuse
from texpr_mlir.frontend.python.trace import Term, Trace, active, current, derive, use
from texpr_mlir.frontend.python.values import Value, term_of
from texpr_mlir.frontend.syntax import tree


def grad(loss: Any, *inputs: Any) -> Any:
    """The gradient of a scalar with respect to one value, or a tuple for several. Plain Python cannot run it."""
    if not all(isinstance(value, Value) for value in inputs) or not inputs:
        hint = "to run a script that takes a gradient, compile it with `texpr.compile`" if active() is None else None
        raise misuse("`grad` takes a loss, and the program's values whose gradients it gives", help=hint)
    trace = current("`grad`")
    given = [_as_variable(trace, term_of(value)) for value in inputs]
    call, names = call_node("texpr.grad", [term_of(loss), *given]), [trace.unique("gradient") for _ in given]
    trace.add(tree.LetSeveral(here(), tuple(tree.Name(here(), name) for name in names), call))
    results = [trace.name(name, has_memory=bool(term.shape)) for name, term in zip(names, given, strict=True)]
    for result, term in zip(results, given, strict=True):
        result.shape = terms.extents(result, len(term.shape))
    return Value(results[0]) if len(results) == 1 else tuple(map(Value, results))


def _as_variable(trace: Trace, term: Term) -> Term:
    """Those who have used the expression must be seen to read the variable."""
    if not isinstance(use(term).node, tree.Name | tree.Subscripted):
        trace.settle(term)
    if term.unsettled is not None:
        trace.variables[term.unsettled] = term.node
    return term


def stop_grad(x: Any) -> Any:
    """The same value, through which no gradient passes."""
    if not isinstance(x, Value):
        return x
    term = use(term_of(x))
    return Value(derive(tree.Call(here(), "texpr.stop_grad", (term.node_here(),)), [term], term.shape))


def differentiable(*parameters: Any) -> None:
    """Anywhere in an entry point, it says what `@differentiable` does before one."""
    if (trace := active()) is None or trace.calls:
        return
    nodes = [term_of(value).node for value in parameters]
    if not all(isinstance(node, tree.Name) and node.text in trace.parameter_names for node in nodes):
        raise misuse("`differentiable` takes parameters of the function")
    trace.marks = (tree.Mark(here(), "differentiable", tuple(nodes)),)
