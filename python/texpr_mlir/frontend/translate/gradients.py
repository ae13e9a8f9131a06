"""Translate `grad`, `stop_grad` and `@derivative` into the instructions of `dialect/gradients.py`."""

import functools
from collections.abc import Sequence
from dataclasses import replace

from mlir.dialects import scf

from texpr_mlir.base.dtypes import DType
from texpr_mlir.dialect.gradients import DERIVATIVE, DIFFERENTIABLE, GIVES, GRAD, SEEDS
from texpr_mlir.dialect.instructions import build_instruction
from texpr_mlir.dialect.types import scalar_type
from texpr_mlir.frontend.builder import elementwise, tensors
from texpr_mlir.frontend.builder.elementwise import Value
from texpr_mlir.frontend.builder.posing import stopped
from texpr_mlir.frontend.builder.shapes import make_same_shape
from texpr_mlir.frontend.builder.symbols import spell_shape
from texpr_mlir.frontend.builder.tensors import Tensor
from texpr_mlir.frontend.limits import ORDERS
from texpr_mlir.frontend.syntax import tree
from texpr_mlir.frontend.translate import calls, expressions, inlining, names
from texpr_mlir.frontend.translate.frame import Binding, Frame
from texpr_mlir.frontend.translate.statics import Static
from texpr_mlir.frontend.wording import counted, error, suggestion


def results_of(f: Frame, node: tree.Call) -> list[Value]:
    """Of `grad(loss, x, ...)`."""
    b = f.b
    if len(node.arguments) < 2 or f.function is None:
        raise b.error("`grad` takes a loss, and the tensors whose gradients it gives", help="write `grad(loss, x)`")
    if b.verbatim:
        raise b.error("a schedule cannot take a gradient", help="`texpr eject --gradients` writes it out")
    b.inference.asks_for_gradients = True
    first, *rest = node.arguments
    with f.extent_rules(False):
        loss = expressions.reference(f, first)
    if extents := elementwise.extents_of(loss):
        message = (
            f"`grad` needs a loss of rank 0, but {elementwise.subject(loss, 'this')} has shape {spell_shape(extents)}"
        )
        raise error(first.place, message, help="sum it with its own gradient, as in `loss() +=! y(i) * d_y(i)`")
    if not (isinstance(loss, Tensor) and loss.is_whole):
        loss = elementwise.in_new_tensor(b, loss, "loss")
    if not loss.dtype.is_float:
        raise error(first.place, f"`grad` needs a loss that is a float, but this is `{loss.dtype}`")
    inputs = [_input(f, argument) for argument in rest]
    results = [tensors.declare(b, f"d_{tensor.name}", tensor.extents, tensor.dtype) for tensor in inputs]
    _emit(f, GRAD, [loss, *inputs, *results], writes=len(results))
    return [elementwise.loaded(b, replace(result, is_temporary=True)) for result in results]


def _input(f: Frame, node: tree.Node) -> Tensor:
    value = expressions.reference(f, node)
    if not isinstance(value, Tensor) or value.is_temporary:
        hint = "give it a name with `let`, and compute the loss from that"
        raise error(
            node.place, "`grad` gives the gradient of a tensor, a slice or a variable, and this is none", help=hint
        )
    if not value.dtype.is_float or value.dtype in (DType.F4E2M1, DType.F8E8M0):
        raise error(node.place, f"`{value.name}` holds `{value.dtype}`, which has no gradient")
    if value.axes is not None:
        raise error(
            node.place, f"`{value.name}` has strides", help="copy it with `let`, and compute the loss from that"
        )
    return value


def _emit(f: Frame, name: str, operands: Sequence[Tensor], *, writes: int = 0, text: str | None = None) -> None:
    """It writes its last operands."""
    buffers = [tensors.as_window(f.b, tensor).buffer for tensor in operands]
    for tensor in operands:
        tensor.storage.is_used = True
        if tensor.storage.guess is not None and tensor.storage.guess.typed is None:
            f.b.inference.revised[tensor.storage.key] = tensor.storage.guess
    build_instruction(name, buffers, None, text=text, pure=False, writes=range(len(buffers) - writes, len(buffers)))
    f.b.note_memory(changes=True)


def stop_grad(f: Frame, node: tree.Call) -> Value:
    calls.check_arity(node, 1)
    return elementwise.lift(f.b, [expressions.evaluate(f, node.arguments[0])], lambda thunks: stopped(f.b, thunks[0]()))


def enter(f: Frame, function: tree.Function) -> None:
    """Give memory of its own to each parameter that a gradient is taken for: a scalar, or a tensor that came twice
    or is seen through another array.
    """
    mark = next((mark for mark in function.marks if mark.name == DIFFERENTIABLE), None)
    is_split = mark is not None and not f.calls and function in f.program.forward_passes
    named = tree.spell_names(mark) if mark and is_split else []
    parameters = {p.name: f.scopes[0][p.name].value for p in function.parameters if p.name in f.scopes[0]}
    for parameter in (p for p in function.parameters if p in f.survey.differentiated or p.name in named):
        value = parameters[parameter.name]
        storages = [other.storage for other in parameters.values() if isinstance(other, Tensor)]
        # The caller of a backward entry point passes that other array, and would take the gradient for its own.
        is_seen = isinstance(value, Tensor) and value.axes is not None and parameter.name not in named
        is_shared = (
            is_seen or (isinstance(value, Tensor) and storages.count(value.storage) > 1)
        ) and not parameter.is_mut
        if is_shared or (value is not None and not isinstance(value, Tensor | Static | DType) and value.dtype.is_float):
            assert value is not None and not isinstance(value, Static | DType)
            own = elementwise.in_new_tensor(f.b, value, parameter.name)
            f.scopes[0][parameter.name] = Binding(replace(own, is_writable=False, is_temporary=False), "a parameter")
    if mark and is_split:
        f.b.inference.asks_for_gradients = True
        inputs = [_input(f, tree.Name(mark.place, name)) for name in named]
        _emit(f, DIFFERENTIABLE, inputs, text=",".join(named))


def with_derivative(
    f: Frame, item: tree.Function | tree.Extern, given: Sequence[Value | Static], results: list[Value]
) -> list[Value]:
    """The results of a call, after which its function's own derivative is recorded."""
    b, mark = f.b, next((mark for mark in item.marks if mark.name == DERIVATIVE), None)
    if mark is None:
        return results
    rule = _rule_of(f, item, mark)
    if not b.inference.differentiates or f.calls.count(_call_of(mark, rule)) >= ORDERS:
        return results
    given = [
        _in_memory(f, value, p.name) if _is_float(value) else value
        for p, value in zip(item.parameters, given, strict=True)
    ]
    inputs = [value for value in given if isinstance(value, Tensor) and _is_float(value)]
    held = [_in_memory(f, value, item.name, is_own=True) if _is_float(value) else value for value in results]
    outputs = [value for value in held if isinstance(value, Tensor) and _is_float(value)]
    counts = len(given) + len(outputs), len(given) + len(held) + len(outputs)
    if len(rule.parameters) not in counts or len(rule.results) != len(inputs):
        takes = f"the parameters of `{item.name}`, its results if it needs them, and a gradient for each float result"
        gives = f"it gives {counted(len(inputs), 'gradient')}, one for each float parameter"
        raise error(
            mark.place,
            f"`{rule.name}` does not fit as the derivative of `{item.name}`",
            f"a derivative takes {takes}",
            gives,
        )

    never = build_instruction(DERIVATIVE, [], scalar_type(DType.BOOL), text=None, pure=False, writes=())
    with b.inside(scf.IfOp(never.output).then_block):
        seeds = [tensors.declare(b, f"d_{output.name}", output.extents, output.dtype) for output in outputs]
        _emit(f, SEEDS, [*outputs, *seeds], writes=len(seeds))
        values = [*given, *(held if len(rule.parameters) == counts[1] else ()), *seeds]
        values = [value if isinstance(value, Static) else elementwise.loaded(b, value) for value in values]
        gradients = inlining.expand(f, _call_of(mark, rule), rule, values)
        for tensor, gradient in zip(inputs, gradients, strict=True):
            with b.at(mark.place):
                subjects = f"the gradient that `{rule.name}` gives", f"`{tensor.name}`"
                make_same_shape(b, elementwise.extents_of(gradient), tensor.extents, subjects)
        _emit(f, GIVES, [*inputs, *(_in_memory(f, value, "gradient") for value in gradients)])
        scf.YieldOp([])
    return [elementwise.loaded(b, value) for value in held]


def _rule_of(f: Frame, item: tree.Function | tree.Extern, mark: tree.Mark) -> tree.Function:
    home, (name, *others) = Frame(f.build, item=item), tree.spell_names(mark) or [""]
    if others or not isinstance(rule := names.function_named(home, name, mark).item, tree.Function):
        raise error(
            mark.place, "`@derivative` takes the name of a function", help=suggestion(name, home.program.functions)
        )
    if any(parameter.is_mut for parameter in item.parameters):
        hint = "call it from a function that gives a result, and name the derivative of that"
        raise error(mark.place, f"`{item.name}` has a `mut` parameter, so it cannot name a derivative", help=hint)
    return rule


@functools.lru_cache(maxsize=1024)
def _call_of(mark: tree.Mark, rule: tree.Function) -> tree.Call:
    """The same in every build, as the types of a call's tensors are found by it."""
    return tree.Call(mark.place, rule.name, (mark,) * len(rule.parameters))


def _is_float(value: Value | Static) -> bool:
    return isinstance(value, elementwise.Elementwise) or (not isinstance(value, Static) and value.dtype.is_float)


def _in_memory(f: Frame, value: Value | Static, name: str, *, is_own: bool = False) -> Tensor:
    assert not isinstance(value, Static)
    is_there = (
        isinstance(value, Tensor) and value.axes is None and (not is_own or (value.is_temporary and value.is_whole))
    )
    return value if isinstance(value, Tensor) and is_there else elementwise.in_new_tensor(f.b, value, name)
