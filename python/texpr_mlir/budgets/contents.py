"""What the integer tensors that steer a schedule hold, as far as that is given, guessed, or listed by a launch."""

from collections.abc import Iterator, Mapping

import numpy as np
from mlir import ir
from mlir.dialects import func

from texpr_mlir.analysis.expressions import leaves, poly_of
from texpr_mlir.budgets.visits import CONTENTS, Visits
from texpr_mlir.dialect.buffers import extents_of, root_of
from texpr_mlir.dialect.ops import BindOp, ElemwiseOp, InstructionOp, Kind, ParOp, ViewOp, defining_op
from texpr_mlir.dialect.signature import arguments_of
from texpr_mlir.dialect.traverse import nested
from texpr_mlir.dialect.types import Index, dtype_of


def contents_of(function: func.FuncOp, call: Visits, data: Mapping[str, np.ndarray]) -> dict[ir.Value, np.ndarray]:
    """Offsets that are not in the `data` are taken to share their axis evenly."""
    found = {}
    for offsets, limit in _offsets_in(function):
        count, end = call[extents_of(offsets)[0]], call[limit]
        if count is not None and end is not None and count > 1:
            found[offsets] = np.linspace(0, end, count).round().astype(np.int64)
    return found | {value: np.asarray(data[own.name]) for own, value in arguments_of(function) if own.name in data}


def _offsets_in(function: func.FuncOp) -> Iterator[tuple[ir.Value, Index]]:
    """Each vector of which an element is the start of a range, with the extent of that range's axis."""
    for view in nested(function, (ViewOp, BindOp)):
        for subscript, limit in zip(view.subscripts, extents_of(view.base), strict=False):
            start = poly_of(subscript.start)
            for leaf in leaves(start) if subscript.extent is not None or len(start.terms) > 1 else ():
                op = defining_op(leaf)
                op = defining_op(op.operands[0]) if isinstance(op, ElemwiseOp) and op.kind is Kind.CAST else op
                if isinstance(op, ViewOp) and op.base.type.rank == 1 and start.coefficient(leaf) == 1:
                    yield from [(op.base, limit)] * (op.base == root_of(op.base))


def is_listing(launch: ParOp) -> bool:
    """Whether one block fills a table, in which its threads claim their places from a counter."""
    return not launch.extents and any(map(_claims, nested(launch)))


def _claims(op: ir.OpView) -> bool:
    return isinstance(op, InstructionOp) and op.callee.value == "atomic_add"


def follow(op: ir.OpView, visits: Visits) -> None:
    """Carry out an op of such a launch, for all its visits in their order."""
    contents = visits[CONTENTS]
    if _claims(op):
        counter, amounts = root_of(op.operands[0]), visits[op.operands[1]]
        if amounts is None or counter not in contents:
            contents.pop(counter, None)
            return
        totals = np.cumsum(visits.each(op.operands[1]), dtype=amounts.dtype) + contents[counter].ravel()
        visits.known[op.result], contents[counter][...] = totals - amounts, totals[-1]
    elif isinstance(op, BindOp) and not dtype_of(op.base.type).is_float:
        known = [visits[each] for each in (op.value, *(subscript.start for subscript in op.subscripts))]
        if any(each is None for each in known):
            return
        shape = [visits.each(extent)[0] for extent in extents_of(op.base)]
        value, *place = np.broadcast_arrays(visits.weights, *known)[1:]
        flat = np.ravel_multi_index(place, shape, mode="clip") if place else np.zeros(len(value), int)
        contents.setdefault(op.base, np.zeros(shape, value.dtype)).reshape(-1)[flat] = value
