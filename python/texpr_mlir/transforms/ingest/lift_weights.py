"""Make weights of the tensors that an exporter keeps in the module, so that their data stays out of the kernels.

    func.func @f(%x) {                                       func.func @f(%x, %fc {texpr.weight}) {
      %w = arith.constant dense_resource<fc>          =>
      %b = ml_program.global_load_const @bias                  %b = bufferization.to_tensor %bias

A global that is stored to becomes a `mut` weight. It runs after `inline_calls`.
"""

import math
import re
from itertools import count

import numpy as np
from mlir import ir
from mlir.dialects import arith, func, linalg

from texpr_mlir.dialect.named import is_tensor
from texpr_mlir.dialect.native import raw_data
from texpr_mlir.dialect.places import error_at
from texpr_mlir.dialect.signature import Argument, Role, arguments_of, set_signature
from texpr_mlir.dialect.traverse import nested
from texpr_mlir.dialect.types import dtype_of
from texpr_mlir.transforms.edits.rewriting import before
from texpr_mlir.transforms.ingest.constants import MAX_ELEMENTS
from texpr_mlir.transforms.ingest.types import in_memory, is_supported

_LOADS, _STORE = ("ml_program.global_load", "ml_program.global_load_const"), "ml_program.global_store"
_LEAST_ELEMENTS = 17  # Beside other weights, a constant of this many is one too.


def has_weights(op: ir.Operation) -> bool:
    return any(_needs_lifting(inner, MAX_ELEMENTS + 1) for inner in nested(op))


def _needs_lifting(op: ir.OpView, least: int) -> bool:
    if not isinstance(op, arith.ConstantOp):
        return op.operation.name in (*_LOADS, _STORE)
    value = op.attributes["value"]
    if isinstance(value, ir.DenseElementsAttr):
        return not value.is_splat and math.prod(value.type.shape) >= least
    return is_tensor(op.result) and _resource_name(value) is not None


def resources_of(module: ir.Module) -> dict[str, bytes]:
    """MLIR's C interface gives a resource's data only as text. Each starts with its alignment, in four bytes."""
    section = module.operation.get_asm(large_elements_limit=None).partition("\n{-#")[2]
    found = re.findall(r'^\s*("(?:[^"\\]|\\.)*"|\S+): "0x\w{8}(\w*)"', section, re.MULTILINE)
    return {name: bytes.fromhex(digits) for name, digits in found}


def lift_weights(function: func.FuncOp, resources: dict[str, bytes]) -> dict[str, np.ndarray]:
    """Gives the elements of those that have any."""
    symbols, arguments = ir.SymbolTable(function.operation.parent), [own for own, _ in arguments_of(function)]
    ops = [op for op in nested(function) if _needs_lifting(op, _LEAST_ELEMENTS)]
    stored = {op.attributes["global"] for op in ops if op.operation.name == _STORE}
    lifted, arrays = dict[ir.Attribute, ir.Value](), {}
    for op in ops:
        key = op.attributes["value" if isinstance(op, arith.ConstantOp) else "global"]
        type_ = (op.operands if op.operation.name == _STORE else op.results)[0].type
        if key not in lifted:
            if not isinstance(type_, ir.RankedTensorType) or not type_.has_static_shape or not is_supported(type_):
                raise error_at(op, f"a weight must be a tensor of a fixed shape and a supported type, not {type_}")
            holder = (
                op
                if isinstance(op, arith.ConstantOp)
                else symbols[key.value[-1] if isinstance(key.value, list) else key.value]
            )
            value = dict(holder.attributes).get("value")
            name = _name_for(holder, value, {argument.name for argument in arguments})
            arguments.append(Argument(name, Role.MUT if key in stored else Role.IN, is_weight=True))
            own = ir.MemRefType.get(type_.shape, in_memory(type_.element_type)) if key in stored else type_
            lifted[key] = function.entry_block.add_argument(own, op.location)
            if (array := _elements(op, value, type_, resources)) is not None:
                arrays[name] = array
        with before(op):
            _replace(op, lifted[key], type_)
    set_signature(function, arguments, function.type.results)
    return arrays


def _replace(op: ir.OpView, weight: ir.Value, type_: ir.Type) -> None:
    if op.operation.name == _STORE:
        [buffer] = ir.Operation.create("bufferization.to_buffer", [weight.type], [op.operands[0]]).results
        linalg.copy(buffer, outs=[weight])
    else:
        value = (
            weight if is_tensor(weight) else ir.Operation.create("bufferization.to_tensor", [type_], [weight]).result
        )
        op.results[0].replace_all_uses_with(value)
    op.erase()


def _resource_name(value: ir.Attribute | None) -> str | None:
    found = not isinstance(value, ir.DenseElementsAttr) and re.match(r"dense_resource<(.*)> :", str(value))
    return found[1] if found else None


def _name_for(holder: ir.OpView, value: ir.Attribute | None, taken: set[str]) -> str:
    own = holder.attributes["sym_name"].value if "sym_name" in holder.attributes else _resource_name(value)
    stem = re.sub(r"\W+|^(?=\d)", "_", (own or "weight").strip('"'), flags=re.ASCII)[-200:]
    return next(name for n in count() if (name := f"{stem}_{n}" if n or not own else stem) not in taken)


def _elements(
    op: ir.OpView, value: ir.Attribute | None, type_: ir.Type, resources: dict[str, bytes]
) -> np.ndarray | None:
    """None if the module leaves them out, as for an external global."""
    import ml_dtypes  # noqa: F401  NumPy knows the narrow floats by name from here on.

    dtype, count = np.dtype(dtype_of(type_.element_type).numpy_name), math.prod(type_.shape)
    if not isinstance(value, ir.DenseElementsAttr):
        data = resources.get(_resource_name(value) or "")
        if data is not None and len(data) != count * dtype.itemsize:
            raise error_at(op, f"this resource has {len(data)} bytes, but {type_} needs {count * dtype.itemsize}")
        return None if data is None else np.frombuffer(data, dtype).reshape(type_.shape)
    if dtype.kind == "b":
        return np.array(value)
    data = raw_data(value, (1 if value.is_splat else count) * dtype.itemsize)
    return np.resize(np.frombuffer(data, dtype), type_.shape)
