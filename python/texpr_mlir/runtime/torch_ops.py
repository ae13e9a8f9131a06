"""Register a program as a custom operator of PyTorch, which `torch.compile` and CUDA graphs then accept."""

import ast
import itertools
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch

from texpr_mlir.base.dtypes import DType
from texpr_mlir.base.errors import LaunchError
from texpr_mlir.files.manifest import Parameter, Passing, Signature
from texpr_mlir.runtime.staging import split_shapes
from texpr_mlir.runtime.strides import sizes_in, with_strides, without_strides
from texpr_mlir.runtime.torch_gradients import refuse_gradients, with_autograd
from texpr_mlir.runtime.values import as_bytes, from_bytes, returned

if TYPE_CHECKING:
    from texpr_mlir.runtime.program import Program

_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.floordiv,
    ast.Mod: operator.mod,
    ast.USub: operator.neg,
    "cdiv": lambda a, b: -(-a // b),
    "max": torch.sym_max,
    "min": torch.sym_min,
}
_owners: dict[str, "Program"] = {}  # Of the names that have been registered.


def _claim(program: "Program", name: str | None) -> str:
    """To register a name again changes what the earlier operator does, so a default name keeps clear of those."""
    suffixes = ("", "_forward", "_backward", "_inference") if program.passes else ("",)
    defaults = (f"texpr::{program.bundle.symbol}" + f"_{n}" * (n > 1) for n in itertools.count(1))
    name = name or next(own for own in defaults if all(_owners.get(own + s, program) is program for s in suffixes))
    _owners.update({name + suffix: program for suffix in suffixes})
    return name


def register(program: "Program", name: str | None) -> Any:
    name = _claim(program, name)
    if program.passes is None:
        cure = (
            "put its other two bundles beside it"
            if "passes" in program.bundle.manifest
            else "mark it `@differentiable`"
        )
        why = f"`{program.signature.name}` has no gradient: {cure}, or detach its arguments"
        return _without_gradient(_operator(program, name), program.signature, why)
    forward, backward = program.passes()
    why = f"`{backward.signature.name}` has no gradient of its own: for a second derivative, use `grad` in the source"
    ops = (
        _operator(forward, f"{name}_forward"),
        _without_gradient(_operator(backward, f"{name}_backward"), backward.signature, why),
    )
    return with_autograd(
        name,
        _schema(without_strides(program.signature)),
        _operator(program, f"{name}_inference"),
        *ops,
        [without_strides(each.signature) for each in (program, forward, backward)],
    )


def _without_gradient(op: Any, signature: Signature, why: str) -> Any:
    if signature.results and not any(parameter.passing is Passing.MUT for parameter in signature.parameters):
        refuse_gradients(op, why)
    return op


def _operator(program: "Program", name: str) -> Any:
    signature = without_strides(program.signature)

    def completed(given: Iterable[Any]) -> tuple[Any, ...]:
        named = dict(zip((p.name for p in signature.parameters), given, strict=True))
        every = with_strides(program.signature, named, lambda p: (named[p.name].shape, named[p.name].stride()))
        return tuple(every[parameter.name] for parameter in program.signature.parameters)

    def run(*given: Any) -> Any:
        arguments = completed(_as_taken(*pair) for pair in zip(signature.parameters, given, strict=True))
        is_on_gpu = any(each.is_cuda for each in arguments if isinstance(each, torch.Tensor))
        return program(*arguments) if is_on_gpu else _run_on_host(program, arguments)

    def describe(*arguments: Any) -> Any:
        model = next(each for each in arguments if isinstance(each, torch.Tensor))
        shapes = _result_shapes(program, completed(arguments))
        return returned([_empty(model, result, shapes[result.name]) for result in signature.results])

    if not any(parameter.is_tensor for parameter in signature.parameters):
        raise LaunchError(
            f"error: `{signature.name}` has no tensor parameter, from which PyTorch would take the device"
        )
    updated = [f"arg{n}" for n, parameter in enumerate(signature.parameters) if parameter.passing is Passing.MUT]
    custom = torch.library.custom_op(name, run, mutates_args=updated, schema=_schema(signature))
    custom.register_fake(describe)
    return custom


def _as_taken(parameter: Parameter, value: Any) -> Any:
    """The compiler may give an input any strides. One that is updated in place cannot be copied."""
    if not parameter.is_tensor:
        return value
    fixed = [
        own == given for own, given in zip(parameter.strides, value.stride(), strict=False) if isinstance(own, int)
    ]
    fits = parameter.passing is Passing.MUT or (parameter.strides and all(fixed))
    return value.detach() if fits else value.detach().contiguous()


def _schema(signature: Signature) -> str:
    """Parameters go by position, as the names of a schema are fewer than those of the language."""

    def kind(number: int, parameter: Parameter) -> str:
        if parameter.is_tensor:
            return f"Tensor(a{number}!)" if parameter.passing is Passing.MUT else "Tensor"
        return "float" if parameter.dtype.is_float else "bool" if parameter.dtype is DType.BOOL else "SymInt"

    parameters = ", ".join(f"{kind(n, parameter)} arg{n}" for n, parameter in enumerate(signature.parameters))
    results = ", ".join(["Tensor"] * len(signature.results))
    return f"({parameters}) -> {results if len(signature.results) == 1 else f'({results})'}"


def _torch_type(dtype: DType) -> Any:
    return torch.uint8 if dtype.is_packed else getattr(torch, dtype.numpy_name)


def _empty(model: Any, parameter: Parameter, shape: Sequence[Any]) -> Any:
    return model.new_empty(parameter.as_stored(shape)[0], dtype=_torch_type(parameter.dtype))


def _as_array(parameter: Parameter, tensor: Any) -> Any:
    """Only a view of elements of the same size takes any strides: even a contiguous tensor may have odd ones."""
    if tensor.dtype != _torch_type(parameter.dtype):
        raise LaunchError(f"error: `{parameter.name}` must hold {parameter.dtype}, not {tensor.dtype}")
    bits = tensor.detach().view(getattr(torch, f"int{8 * tensor.element_size()}")).numpy()
    return from_bytes(bits.tobytes(), parameter.dtype).reshape(parameter.shape_in(tensor.shape))


def _run_on_host(program: "Program", arguments: tuple[Any, ...]) -> Any:
    """Tensors in the host's memory go through NumPy, as their bits: it has no narrow floats of its own."""
    signature, given = program.signature, dict[str, Any]()
    for parameter, value in zip(signature.parameters, arguments, strict=True):
        given[parameter.name] = _as_array(parameter, value) if parameter.is_tensor else value
    arrays, outputs = program.run(given), {}
    for parameter in signature.outputs:
        array = arrays[parameter.name]
        outputs[parameter.name] = tensor = _empty(torch.empty(0), parameter, array.shape)
        tensor.view(-1).view(torch.uint8).numpy()[:] = memoryview(as_bytes(array, parameter.dtype))
    for parameter, value in zip(signature.parameters, arguments, strict=True):
        if parameter.passing is Passing.MUT:
            value.copy_(outputs[parameter.name])
    return returned([outputs[result.name] for result in signature.results])


def _result_shapes(program: "Program", arguments: tuple[Any, ...]) -> Mapping[str, Any]:
    """In terms of symbolic sizes where the signature's own expressions allow. Asking the stub fixes the sizes."""
    signature, entries = program.signature, list[tuple[int | str, Any]]()
    for parameter, value in zip(signature.parameters, arguments, strict=True):
        if parameter.is_tensor and value.dim() != len(parameter.shape):
            raise LaunchError(f"error: `{parameter.name}` must have rank {len(parameter.shape)}, not {value.dim()}")
        entries += zip(parameter.shape, parameter.shape_in(value.shape), strict=True) if parameter.is_tensor else []
        entries += [(parameter.name, value)] * (parameter.passing is Passing.SIZE)
    if not all(isinstance(value, int) for _, value in entries):
        try:
            sizes = sizes_in(entries)
            return {p.name: [_evaluate(_parsed(extent), sizes) for extent in p.shape] for p in signature.results}
        except (SyntaxError, KeyError):
            pass
    count = sum(result.shape_entries for result in signature.results)
    return split_shapes(signature.results, program.library.output_shapes([int(value) for _, value in entries], count))


def _parsed(extent: int | str) -> ast.expr:
    return ast.parse(str(extent), mode="eval").body


def _evaluate(node: ast.expr, sizes: Mapping[str, Any]) -> Any:
    """Raises KeyError for what it does not know."""
    match node:
        case ast.Constant(int(number)):
            return number
        case ast.Name(name):
            return sizes[name]
        case ast.BinOp(left, function, right):
            return _FUNCTIONS[type(function)](_evaluate(left, sizes), _evaluate(right, sizes))
        case ast.UnaryOp(sign, operand):
            return _FUNCTIONS[type(sign)](_evaluate(operand, sizes))
        case ast.Call(ast.Name(name), operands):
            return _FUNCTIONS[name](*(_evaluate(operand, sizes) for operand in operands))
    raise KeyError(node)
