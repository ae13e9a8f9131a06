"""Give each tensor a buffer or a way to be read, make loops of `linalg`, and make the function an entry point.

    func.func @f(%x: tensor<?xf32>) -> tensor<?xf32> {       func.func @f(%x: memref<?xf32>, %N0, %out: memref<?xf32>) {
      %y = linalg.generic ins(%x) ...                   =>     texpr.shape %x (%N0); texpr.shape %out (%N0)
      return %y                                                texpr.par (%i) in (%N0) { ... }
    }                                                        }

It runs after `convert_scalars`, and after upstream has turned its named and elementwise ops into `linalg.generic`.
"""

from collections.abc import Sequence

from mlir import ir
from mlir.dialects import arith, func, linalg

from texpr_mlir.analysis.invariance import is_function_of_sizes
from texpr_mlir.dialect.named import is_tensor, spec_of
from texpr_mlir.dialect.ops import RequireOp
from texpr_mlir.dialect.places import error_at
from texpr_mlir.dialect.scopes import pars_around
from texpr_mlir.dialect.traverse import blocks_of, erase_unused, nested
from texpr_mlir.transforms.edits.rewriting import before
from texpr_mlir.transforms.ingest import linalg_ops, tensor_ops
from texpr_mlir.transforms.ingest.check_types import check_types
from texpr_mlir.transforms.ingest.entry_points import EntryPoint, lacks_shape
from texpr_mlir.transforms.ingest.tidy_exports import tidy_exports
from texpr_mlir.transforms.ingest.values import Tensor, Values


def _needs_bufferising(function: func.FuncOp) -> bool:
    if function.is_external:
        return False
    if function.type.results or any(is_tensor(value) or lacks_shape(value) for value in function.arguments):
        return True
    return any(_is_foreign(op) for op in nested(function))


def _is_native(op: ir.OpView) -> bool:
    """Of the ops that have a rule, those that need none."""
    return isinstance(op, arith.ConstantOp | linalg.GenericOp) and not _is_foreign(op)


def _is_foreign(op: ir.OpView) -> bool:
    if any(map(is_tensor, (*op.operands, *op.results))):
        return True
    if isinstance(op, linalg.GenericOp):  # In a loop that is bound to hardware, it is a tile statement.
        return all(par.scope is None for par in pars_around(op))
    return op.operation.name in ("memref.dim", "linalg.softmax", "cf.assert")


def bufferise(function: func.FuncOp) -> None:
    if not _needs_bufferising(function):
        return
    check_types(function)
    _refuse_unsupported(function)
    tidy_exports(function)
    finished: list[ir.OpView] = []

    def lower(ops: Sequence[ir.OpView]) -> None:
        for op in ops:
            # An argument is a buffer by now, so an op is known by its name, not by its operands.
            if not _is_native(op) and (rule := _rule_for(op)):
                with before(op):
                    _record(values, op, rule(values, op))
                finished.append(op)
            elif not isinstance(op, linalg.GenericOp):
                for block in blocks_of(op):
                    lower(list(block))

    values = Values(lower)
    entry = EntryPoint(function, values)
    lower(list(function.entry_block))
    entry.give_results()
    for op in reversed(finished):
        op.erase()
    entry.settle_sizes()
    erase_unused(function)


def _record(values: Values, op: ir.OpView, outcomes: Sequence[Tensor | ir.Value]) -> None:
    for result, outcome in zip(op.results, outcomes, strict=True):
        if isinstance(outcome, Tensor):
            values[result] = values.declared(op, outcome, result.type)
        else:
            result.replace_all_uses_with(outcome)


def _assertion(_: Values, op: ir.OpView) -> list[Tensor]:
    if not isinstance(op.operation.parent.opview, func.FuncOp) or not is_function_of_sizes(op.operands[0]):
        raise error_at(
            op, "`cf.assert` is supported only on sizes in the function's own block, and in `linalg.generic`"
        )
    RequireOp(op.operands[0], op.attributes["msg"])
    return []


_RULES: dict[str, tensor_ops.Rule] = tensor_ops.RULES | {
    "linalg.generic": linalg_ops.generic,
    "linalg.softmax": linalg_ops.softmax,
    "cf.assert": _assertion,
}


def _rule_for(op: ir.OpView) -> tensor_ops.Rule | None:
    return linalg_ops.named_op if spec_of(op) else _RULES.get(op.operation.name)


def _refuse_unsupported(function: func.FuncOp) -> None:
    """What is left over on scalars and buffers, `validate` names."""
    if len(function.body.blocks) != 1:
        end = function.entry_block.operations[len(function.entry_block.operations) - 1]
        raise error_at(end, f"`{end.operation.name}` is not supported", "an entry point has a body of one block")
    for op in nested(function)[1:]:
        name = op.operation.name
        if _is_foreign(op) and _rule_for(op) is None and not isinstance(op, func.ReturnOp):
            raise error_at(op, f"`{name}` is not supported" + " on tensors" * name.startswith("scf."))
