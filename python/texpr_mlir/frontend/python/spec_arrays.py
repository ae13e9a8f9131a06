"""Evaluate a named op on NumPy arrays without MLIR, for a script that is running as plain Python."""

import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from texpr_mlir.dialect.specs import Affine, Expression, Spec
from texpr_mlir.frontend.python import functions
from texpr_mlir.frontend.python.places import misuse
from texpr_mlir.frontend.python.values import element_type


def _divide(x: Any, y: Any) -> Any:
    return np.floor_divide(x, y) if np.result_type(x, y).kind in "biu" else np.divide(x, y)


_KINDS: dict[str, Callable[..., Any]] = {
    **{
        name: getattr(operator, name)
        for name in ["add", "sub", "mul", "neg", "xor", "eq", "ne", "lt", "le", "gt", "ge"]
    },
    "and": operator.and_,
    "or": operator.or_,
    "not": operator.invert,
    "shl": operator.lshift,
    "shr": operator.rshift,
    "rem": operator.mod,
    "div": _divide,
    "cdiv": lambda x, y: -(-x // y),
    "fma": lambda x, y, z: x * y + z,
    "max": np.maximum,
    "min": np.minimum,
    "select": np.where,
}


def _function(kind: str) -> Callable[..., Any]:
    found = _KINDS.get(kind) or getattr(functions, kind, None) or getattr(np, kind, None)
    if found is None:
        raise misuse(f"`{kind}` cannot run as plain Python", help="compile the script, and call the program")
    return found


def _widened(operand: Any) -> Any:
    is_narrow_integer = hasattr(operand, "dtype") and operand.dtype.kind in "biu" and operand.dtype.itemsize < 4
    return operand.astype(np.int32) if is_narrow_integer else functions.widened(operand)


def _identity(combiner: str, dtype: np.dtype) -> Any:
    if combiner not in ("max", "min"):
        return {"mul": 1, "and": ~np.zeros((), np.int8)}.get(combiner, 0)
    least, greatest = (-np.inf, np.inf) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return least if combiner == "max" else greatest


def evaluate(spec: Spec, inputs: Sequence[Any], out: Any) -> Any:
    """All of the output at once, for each value of the reduced indices in turn. `spec` has no `...` left."""

    def agree(index: str, first: tuple[str, Any], second: tuple[str, Any]) -> None:
        if first[1] != second[1]:
            extents = f"extent {second[1]} in `{second[0]}` but {first[1]} in `{first[0]}`"
            raise misuse(f"index `{index}` of `{spec.name}` has {extents}", spec.text)

    shapes = [np.shape(operand) for operand in inputs]
    extents = spec.infer_extents(shapes, None if out is None else out.shape, lambda k, x, y: _function(k)(x, y), agree)
    shape, reduced = tuple(extents[: spec.kept]), extents[spec.kept :]
    operands, kept = [_widened(operand) for operand in inputs], np.indices(shape, sparse=True)
    if spec.combiner is None:
        total = _value(spec, spec.body, operands, kept)
    else:
        # One term with every subscript at 0 gives the type, even if the reduction is empty.
        samples = [np.ones((1,) * x.ndim, x.dtype) if hasattr(x, "dtype") else x for x in operands]
        dtype = np.asarray(_value(spec, spec.body, samples, None)).dtype
        total = np.full(shape, _identity(spec.combiner, dtype), dtype) if spec.resets else _widened(out)
        for rest in itertools.product(*map(range, reduced)):
            total = _function(spec.combiner)(total, _value(spec, spec.body, operands, (*kept, *rest)))
    if out is None:
        is_copy = spec.combiner is None and spec.body[0] == "read"
        dtype = np.asarray(inputs[spec.reads[spec.body[1]].operand] if is_copy else total).dtype
        return np.broadcast_to(total, shape).astype(dtype, order="C")[()]
    out[...] = total
    return out


def _value(spec: Spec, node: Expression, operands: Sequence[Any], indices: Sequence[Any] | None) -> Any:
    def position(subscript: Affine) -> Any:
        pairs = zip(subscript.factors, indices or (), strict=False)
        return 0 if indices is None else subscript.offset + sum(factor * index for factor, index in pairs if factor)

    match node:
        case ("read", int(number)):
            read = spec.reads[number]
            return (
                operands[read.operand][*map(position, read.subscripts)] if read.subscripts else operands[read.operand]
            )
        case ("index", int(number)):
            return 0 if indices is None else indices[number]
        case ("number", str(text)):
            return int(text) if text.lstrip("-").isdecimal() else float(text)
        case ("convert", str(dtype), operand):
            return _widened(element_type(dtype)(_value(spec, operand, operands, indices)))
    return _function(node[0])(*(_value(spec, operand, operands, indices) for operand in node[1:]))
