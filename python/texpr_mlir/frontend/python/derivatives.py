"""Call a script that names its own derivative. Each of the two is recorded as a function, and not inlined."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from texpr_mlir.frontend.python import terms
from texpr_mlir.frontend.python.comprehensions import call_node
from texpr_mlir.frontend.python.places import here, misuse
from texpr_mlir.frontend.python.sizes import size
from texpr_mlir.frontend.python.trace import Term, Trace, current, use
from texpr_mlir.frontend.python.values import Value, term_of
from texpr_mlir.frontend.syntax import tree


def call_with_derivative(
    name: str, body: Callable[..., Any], arguments: Mapping[str, Any], rule: Callable[..., Any], rule_count: int
) -> Any:
    """`body` takes the arguments by name. `rule` takes them in order, among `rule_count` in all."""
    trace = current("a call")
    passed = {key: term_of(value) for key, value in arguments.items() if isinstance(value, Value | float)}
    sizes = sorted(trace.sizes)

    def merged(values: Sequence[Value]) -> dict[str, Any]:
        return {**arguments, **dict(zip(passed, values, strict=False))}

    function, given = _recorded(trace, name, lambda own: body(merged(own)), list(passed.values()), sizes, [])
    results = list(map(term_of, _listed(given)))
    seeds = [result for result in results if result.dtype is None or result.dtype.is_float]
    if rule_count - len(arguments) not in (len(seeds), len(results) + len(seeds)):
        takes = f"the parameters of `{name}`, its results if it needs them, and a gradient for each float result"
        raise misuse(f"the derivative of `{name}` does not fit it", f"a derivative takes {takes}")
    further = [*results, *seeds][len(arguments) - rule_count :] if seeds else []
    back, _ = _recorded(
        trace,
        f"{name}_derivative",
        lambda own: rule(*merged(own).values(), *own[len(passed) :]),
        list(passed.values()),
        sizes,
        further,
        rule,
    )
    mark = tree.Mark(here(), "derivative", (tree.Name(here(), back.name),))
    trace.helpers += [replace(function, marks=(mark,)), back]

    call = call_node(function.name, [*passed.values(), *(term_of(size(own)) for own in sizes)])
    names = [trace.unique("result") for _ in results]
    trace.add(tree.LetSeveral(here(), tuple(tree.Name(here(), own) for own in names), call))
    values = tuple(Value(_like(trace, own, result)) for own, result in zip(names, results, strict=True))
    return values if isinstance(given, tuple) else values[0]


def _listed(given: Any) -> tuple[Any, ...]:
    if given is None:
        raise misuse("a script that names its derivative gives a result, and so does that derivative")
    return given if isinstance(given, tuple) else (given,)


def _like(trace: Trace, name: str, model: Term) -> Term:
    term = trace.name(name, has_memory=bool(model.shape))
    pairs = zip(model.shape, terms.extents(term, len(model.shape)), strict=True)
    term.shape, term.dtype = tuple(known if isinstance(known, int) else found for known, found in pairs), model.dtype
    return term


def _recorded(
    outer: Trace,
    name: str,
    run: Callable[[list[Value]], Any],
    models: Sequence[Term],
    sizes: Sequence[str],
    further: Sequence[Term],
    rule: object = None,
) -> tuple[tree.Function, Any]:
    """Its parameters are like the models, then the sizes, then like the further ones. Also gives what `run` does."""
    trace = Trace(outer.unique(f"{outer.function_name}.{name}"))
    trace.helpers, trace.names, trace.sizes, trace.calls = outer.helpers, outer.names, outer.sizes, outer.calls
    trace.derivatives = (*outer.derivatives, rule)
    with trace.recording():
        names = [trace.unique("given") for _ in (*models, *further)]
        own = [_like(trace, *pair) for pair in zip(names, (*models, *further), strict=True)]
        for memory in filter(None, (term.memory for term in own)):
            memory.why_read_only = "a script that names its derivative, or is one, leaves its arguments as they are"
        given = run(list(map(Value, own)))
        nodes = tuple(use(term_of(value)).node_here() for value in _listed(given))
        trace.add(tree.Return(here(), nodes))
    parameters = [tree.Parameter(here(), each, None) for each in names]
    size_type = tree.Type(here(), tree.Name(here(), "size"), None)
    parameters[len(models) : len(models)] = [tree.Parameter(here(), each, size_type) for each in sizes]
    results = tuple(tree.Parameter(here(), "", None, label=f"out{n}") for n in range(len(nodes)))
    body = trace.finished(here())
    return tree.Function(here(), trace.function_name, tuple(parameters), results, body, False, False), given
