"""Make a module of scripts."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from texpr_mlir.base.dtypes import DType
from texpr_mlir.base.errors import Place
from texpr_mlir.frontend.python.headers import Header, is_type, translated
from texpr_mlir.frontend.python.places import misuse, pinned
from texpr_mlir.frontend.python.script import Script, signature_of, types_of
from texpr_mlir.frontend.python.sizes import size
from texpr_mlir.frontend.python.subset.definitions import definition_of, place_of
from texpr_mlir.frontend.python.subset.statements import Activation
from texpr_mlir.frontend.python.values import ArrayType, Value
from texpr_mlir.frontend.syntax import tree

if TYPE_CHECKING:
    from mlir import ir


def file_of(script: Script[..., Any]) -> str:
    return script._function.__code__.co_filename


def _placed_types(script: Script[..., Any]) -> dict[str, Any]:
    with pinned(place_of(script._function, definition_of(script._function))):
        return types_of(script)


def untyped_parameters(script: Script[..., Any]) -> dict[str, inspect.Parameter]:
    types = _placed_types(script)
    return {name: p for name, p in signature_of(script).parameters.items() if not is_type(types.get(name))}


def needs_arguments(script: Script[..., Any]) -> bool:
    """Whether only a call can say what some parameter is."""
    return any(parameter.default is parameter.empty for parameter in untyped_parameters(script).values())


def stands_alone(script: Script[..., Any]) -> bool:
    """A function of scalars is taken for a helper, even if it has types."""
    types = _placed_types(script).values()
    return not needs_arguments(script) and any(isinstance(type_, ArrayType) or type_ is size for type_ in types)


def module_of_scripts(
    scripts: Mapping[str, Script[..., Any]], fn: str | None, defines: Mapping[str, Any] | None, dtype: DType | None
) -> ir.Module:
    from texpr_mlir.frontend.modules import room_to_recurse

    start = Place(file_of(next(iter(scripts.values()))), 1, 1)
    with room_to_recurse(start):
        items = [
            item
            for name, script in scripts.items()
            for item in _record(name, script, defines or {}, dtype or DType.F32)
        ]
    return translated(items, start, fn, defines, dtype)


def _record(name: str, script: Script[..., Any], defines: Mapping[str, Any], dtype: DType) -> list[tree.Item]:
    function = script._function
    definition = definition_of(function)
    with pinned(place_of(function, definition)):
        header, types = Header(name, dtype), types_of(script)
    # Sizes that `-D` fixes are plain integers to the script, so that it can unroll over them and branch on them.
    fixed = {name: int(value) for name, value in defines.items() if str(value).isdecimal()}
    arguments = dict(script._constants)

    def give(result: Any) -> None:
        values = () if result is None else result if isinstance(result, tuple) else (result,)
        header.give(values, _result_types(types.get("return")))

    with header.trace.recording():
        for node in ast.iter_child_nodes(definition.args):
            if isinstance(node, ast.arg) and node.arg not in arguments:
                with pinned(place_of(function, node)):
                    parameter = script._signature.parameters[node.arg]
                    arguments[node.arg] = _argument(header, parameter, types.get(node.arg), fixed)
        sizes = {name: fixed.get(name, size(name)) for name in header.trace.sizes}
        Activation(header.trace, function, arguments, sizes, give).run()
    return header.items()


def _argument(header: Header, parameter: inspect.Parameter, type_: Any, fixed: Mapping[str, int]) -> Any:
    name = parameter.name
    if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
        raise misuse(f"an entry point cannot take any number of arguments, as `{name}` does")
    if not is_type(type_) and parameter.default is not parameter.empty:
        return parameter.default
    if type_ is None:
        hint = f"annotate it, as in `{name}: texpr.f32[M, N]`, or give example arguments to `.specialise(...)`"
        raise misuse(f"the parameter `{name}` has no type", help=hint)
    value: Value = header.parameter(name, type_, fixed)
    return fixed[name] if name in fixed and (type_ is size or type_ is int) else value


def _result_types(annotation: Any) -> tuple[Any, ...] | None:
    """None if the values are to decide, as under an annotation such as `np.ndarray`."""
    types = annotation if isinstance(annotation, tuple) else getattr(annotation, "__args__", (annotation,))
    return types if all(map(is_type, types)) else None
