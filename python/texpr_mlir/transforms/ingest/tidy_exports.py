"""Take out of a `linalg.generic` what exporters put there and the loops have no form for.

    cf.assert %fits                                          %checked = select %fits, %row, far outside
    %value = tensor.extract %table[%row]              =>     %value = tensor.extract %table[%checked]

    %peak, %unused = linalg.generic outs(%low, %none)  =>    %peak = linalg.generic outs(%low)

An assertion that fails is then reported as a bad index, at the line of the read.
"""

from mlir import ir
from mlir.dialects import func, linalg, tensor

from texpr_mlir.analysis.invariance import slice_of
from texpr_mlir.dialect import build
from texpr_mlir.dialect.ops import Kind
from texpr_mlir.dialect.traverse import clone_all, is_defined_in, nested, parent_of, users_of
from texpr_mlir.transforms.edits.rewriting import before

_FAR_OUTSIDE = -(2**48)  # No offset of a slice brings it back.


def tidy_exports(function: func.FuncOp) -> None:
    for op in nested(function):
        if op.operation.name == "cf.assert" and isinstance(parent_of(op), linalg.GenericOp | tensor.GenerateOp):
            _check_by_reading(op)
    for op in reversed(nested(function, linalg.GenericOp)):
        _drop_unused_results(op)


def _check_by_reading(assertion: ir.OpView) -> None:
    holds, *later, end = (
        assertion.operands[0],
        *(op for op in assertion.operation.block if assertion.is_before_in_block(op)),
    )
    reads = [op for op in later if isinstance(op, tensor.ExtractOp) and len(op.indices) and users_of(op.result)]
    if not reads:  # It gets a table of its own, and what it reads there stands in for the result.
        with before(parent_of(assertion)), assertion.location:
            zero = build.constant(0, end.operands[0].type)
            table = tensor.FromElementsOp(ir.RankedTensorType.get([2], zero.type), [zero, zero]).result
        with before(end), assertion.location:
            reads = [tensor.ExtractOp(table, [build.index(0)])]
            end.operands[0] = build.elemwise(Kind.SELECT, holds, end.operands[0], reads[0].result)
    with before(reads[0]):
        reads[0].operands[1] = build.elemwise(Kind.SELECT, holds, reads[0].operands[1], _FAR_OUTSIDE)
    assertion.erase()


def _drop_unused_results(op: linalg.GenericOp) -> None:
    """Unless a result that is used needs its running value, or it alone has some loop."""
    body, count, maps = op.regions[0].blocks[0], len(op.inputs), list(op.attributes["indexing_maps"])
    *steps, end = body
    kept = [n for n, result in enumerate(op.results) if users_of(result)]
    if len(kept) in (0, len(op.results)) or len(set(maps[count:])) > 1:
        return
    yielded = [end.operands[n] for n in kept]
    needed = slice_of(yielded, lambda value: not is_defined_in(value, op) or isinstance(value, ir.BlockArgument))
    used = {*yielded, *(value for step in needed for inner in nested(step) for value in inner.operands)}
    if any(body.arguments[count + n] in used for n in range(len(op.results)) if n not in kept):
        return
    places = [*range(count), *(count + n for n in kept)]
    with before(op):
        new = linalg.GenericOp(
            [op.results[n].type for n in kept],
            op.inputs,
            [op.outputs[n] for n in kept],
            ir.ArrayAttr.get([maps[n] for n in places]),
            op.iterator_types,
        )
        block = new.regions[0].blocks.append(*(body.arguments[n].type for n in places))
    with ir.InsertionPoint(block), end.location:
        mapping = {body.arguments[n]: argument for n, argument in zip(places, block.arguments, strict=True)}
        clone_all([step for step in steps if step in needed], mapping)
        linalg.YieldOp([mapping.get(value, value) for value in yielded])
    for n, result in zip(kept, new.results, strict=True):
        op.results[n].replace_all_uses_with(result)
    op.erase()
