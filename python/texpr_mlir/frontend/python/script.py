"""`@texpr.script`: a Python function that can also be compiled."""

from __future__ import annotations

import copy
import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from types import CellType, FunctionType
from typing import Any, Generic, ParamSpec, TypeVar

from texpr_mlir.frontend.limits import ORDERS
from texpr_mlir.frontend.python.derivatives import call_with_derivative
from texpr_mlir.frontend.python.headers import is_type
from texpr_mlir.frontend.python.places import misuse
from texpr_mlir.frontend.python.sizes import sizes_in_call, substituted
from texpr_mlir.frontend.python.subset.definitions import captured_by
from texpr_mlir.frontend.python.subset.statements import Activation
from texpr_mlir.frontend.python.trace import Trace, active
from texpr_mlir.frontend.python.values import Value, element_type

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")

_CALL_DEPTH = 32


class Script(Generic[_Parameters, _Result]):
    """Called on NumPy arrays, it runs as Python. Called while a function is being built, it adds to that function."""

    __name__: str

    def __init__(self, function: Callable[_Parameters, _Result]):
        if not isinstance(function, FunctionType):
            raise TypeError(f"`script` takes a function defined with `def`, not {type(function).__name__}")
        functools.update_wrapper(self, function)
        self._function = function
        self._signature = inspect.signature(function)
        self._types: dict[str, Any] = {}  # These two hold what `specialise` has given.
        self._constants: dict[str, Any] = {}
        self._derivative: Script[..., Any] | None = None
        # An annotation that is kept as a string may name a variable of the scope that defines the function.
        self._defining_scope = _scope_that_defines(function)

    def __repr__(self) -> str:
        return f"<Script {self.__name__}>"

    def __call__(self, *positional: _Parameters.args, **named: _Parameters.kwargs) -> _Result:
        arguments = {**bound_arguments(self, positional, named), **self._constants}
        sizes = sizes_in_call(types_of(self), arguments)
        if (trace := active()) and (rule := self._derivative) and trace.derivatives.count(rule) < ORDERS:
            plain: Script[..., _Result] = copy.copy(self)
            plain._derivative, plain._constants = None, {}
            given = {name: arguments[name] for name in self._signature.parameters}
            count = len(rule._signature.parameters)
            return call_with_derivative(self.__name__, lambda own: plain(**own), given, rule, count)
        if trace:
            return self._inline(trace, arguments, sizes)
        whole = self._signature.bind_partial()
        whole.arguments.update(arguments)
        return _with_sizes(self._function, sizes)(*whole.args, **whole.kwargs)

    def specialise(self, *positional: Any, **named: Any) -> Script[..., _Result]:
        """A copy in which these arguments decide their parameters.

        An array gives its element type and its shape, a NumPy scalar its type, and a type itself. Any other value
        becomes a constant, and its parameter leaves the signature; so does a type, for a parameter annotated `type`.
        """
        given = signature_of(self).bind_partial(*positional, **named).arguments
        other: Script[..., _Result] = Script(self._function)
        other._types, other._constants = dict(self._types), dict(self._constants)
        other._defining_scope, other._derivative = self._defining_scope, self._derivative
        for name, value in given.items():
            if is_type(value) and self._function.__annotations__.get(name) not in (type, "type"):
                other._types[name] = value
            elif isinstance(value, Value) or not (
                hasattr(value, "dtype") and isinstance(getattr(value, "shape", None), tuple)
            ):
                other._constants[name] = value
            else:
                element = element_type(value.dtype)
                other._types[name] = element[value.shape] if hasattr(value, "__len__") else element
        return other

    def _inline(self, trace: Trace, arguments: Mapping[str, Any], sizes: Mapping[str, Any]) -> Any:
        if trace.calls >= _CALL_DEPTH:
            reason = "every call is inlined, so recursion must end on conditions that are known at build"
            raise misuse(f"calls of scripts are nested more than {_CALL_DEPTH} deep", reason, help="use a loop")
        trace.calls += 1
        try:
            return Activation(trace, self._function, arguments, sizes).run()
        finally:
            trace.calls -= 1


def script(function: Callable[_Parameters, _Result]) -> Script[_Parameters, _Result]:
    """Mark a function as written in the subset of Python that compiles."""
    return Script(function)


def derivative(rule: Script[..., Any]) -> Callable[[Script[_Parameters, _Result]], Script[_Parameters, _Result]]:
    """Above `@script`, it names the script by which gradients go back through that one."""

    def marked(own: Script[_Parameters, _Result]) -> Script[_Parameters, _Result]:
        if not isinstance(own, Script) or not isinstance(rule, Script):
            raise TypeError("`derivative` takes a script, and stands above `@script`")
        other = copy.copy(own)
        other._derivative = rule
        return other

    return marked


def signature_of(script: Script[..., Any]) -> inspect.Signature:
    """Without the parameters that have become constants."""
    free = [parameter for name, parameter in script._signature.parameters.items() if name not in script._constants]
    return script._signature.replace(parameters=free)


def bound_arguments(script: Script[..., Any], positional: Sequence[Any], named: Mapping[str, Any]) -> dict[str, Any]:
    bound = signature_of(script).bind(*positional, **named)
    bound.apply_defaults()
    return bound.arguments


def types_of(script: Script[..., Any]) -> dict[str, Any]:
    """The types of the parameters that have one, and under `return` that of the result."""
    function, found = script._function, {}
    for name, annotation in function.__annotations__.items():
        if isinstance(annotation, str):
            try:
                annotation = eval(annotation, function.__globals__, script._defining_scope)
            except Exception as failure:
                raise misuse(f"the annotation of `{name}` cannot be evaluated: {failure}") from failure
        found[name] = next(filter(is_type, getattr(annotation, "__metadata__", ())), annotation)  # Of `Annotated`.
    return {name: type_ for name, type_ in (found | script._types).items() if name not in script._constants}


def _scope_that_defines(function: FunctionType) -> dict[str, Any]:
    frame = inspect.currentframe()
    while frame and not any(constant is function.__code__ for constant in frame.f_code.co_consts):
        frame = frame.f_back
    is_needed = frame and frame.f_locals is not function.__globals__
    has_strings = any(isinstance(annotation, str) for annotation in function.__annotations__.values())
    return dict(frame.f_locals) if frame and is_needed and has_strings else {}


def _with_sizes(function: FunctionType, sizes: Mapping[str, Any]) -> Any:
    """The same code, seeing integers where it captures sizes. A debugger steps through it as through the original."""
    code, captured = function.__code__, captured_by(function)
    found = {name: captured.get(name) for name in (*code.co_names, *code.co_freevars)}
    known = {name: substituted(value, sizes) for name, value in found.items() if isinstance(value, Value)}
    if not known:
        return function
    cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
    closure = tuple(CellType(known[name]) if name in known else cell for name, cell in cells)
    return FunctionType(code, function.__globals__ | known, closure=closure)
