"""Give each global `let` a place in the workspace, and say how large that is.

    %t = texpr.let global (%N)         texpr.reserve max(bytes of %t, bytes of %u)
    (last use of %t)              =>   %t = texpr.workspace at %c0 (%N)
    %u = texpr.let global (%M)         %u = texpr.workspace at %c0 (%M)

Sizes are not known yet, so buffers are dealt to slots, each as large as the largest that ever lives in it. A buffer
takes no room at sizes that the guards around it exclude. The second figure of `reserve` serves all smaller sizes too.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, reduce

from mlir import ir
from mlir.dialects import func

from texpr_mlir.analysis.expressions import poly_of
from texpr_mlir.analysis.facts import WORKSPACE_ALIGNMENT_BYTES, Facts, branches_around
from texpr_mlir.analysis.host import is_host_value
from texpr_mlir.analysis.invariance import is_function_of_sizes, slice_of
from texpr_mlir.analysis.lifetimes import lifetimes
from texpr_mlir.analysis.poly import Poly
from texpr_mlir.dialect import build, indices
from texpr_mlir.dialect.buffers import extents_of
from texpr_mlir.dialect.ops import ElemwiseOp, Kind, LetOp, Level, ReserveOp, WorkspaceOp, literal_of
from texpr_mlir.dialect.traverse import first_statement, nested, replace
from texpr_mlir.dialect.types import Index, dtype_of
from texpr_mlir.transforms.edits.rewriting import before, recompute
from texpr_mlir.transforms.edits.upper_bounds import upper_bound
from texpr_mlir.transforms.lower.rising_bounds import rising_bound


@dataclass
class _Slot:
    free_after: int = -1
    sizes: dict[Poly, dict[ir.Block, LetOp]] = field(default_factory=dict)  # For each size in bytes, one in each block.
    lets: list[LetOp] = field(default_factory=list)


def plan_workspace(function: func.FuncOp) -> None:
    lets = [let for let in nested(function, LetOp) if let.level is Level.GLOBAL]
    if not lets:
        return
    slots, offsets, most = _deal(function, lets), list[Index]([0]), list[Index]([0])
    top, recomputed = first_statement(function), cache(_recomputed)
    with before(lets[0] if lets[0].operation.block == top.operation.block and lets[0].is_before_in_block(top) else top):
        for slot in slots:
            figures = [_size_bytes(let, recomputed) for lets in slot.sizes.values() for let in lets.values()]
            for ends, sizes in zip((offsets, most), zip(*figures, strict=True), strict=True):
                units = indices.cdiv(reduce(indices.maximum, sizes), WORKSPACE_ALIGNMENT_BYTES)
                ends.append(indices.add(ends[-1], indices.mul(units, WORKSPACE_ALIGNMENT_BYTES)))
        ReserveOp(build.index(offsets[-1]), build.index(most[-1]))
    for slot, offset in zip(slots, offsets, strict=False):
        for let in slot.lets:
            with before(let):
                replace(let, WorkspaceOp(let.result.type, build.index(offset), let.operands, labels=let.labels).result)


def _deal(function: func.FuncOp, lets: list[LetOp]) -> list[_Slot]:
    lives, slots = lifetimes(function, lets), list[_Slot]()
    for let in sorted(lets, key=lambda let: lives[let].first):
        size = math.prod(map(poly_of, extents_of(let.result)), start=Poly(dtype_of(let.result.type).size_bytes))
        free = [slot for slot in slots if slot.free_after < lives[let].first]
        slot = next((slot for slot in free if size in slot.sizes), free[0] if free else None)
        if slot is None:
            slots.append(slot := _Slot())
        slot.free_after = lives[let].last
        slot.sizes.setdefault(size, {}).setdefault(let.operation.block, let)
        slot.lets.append(let)
    return slots


def _recomputed(term: ir.Value) -> Index | None:
    return recompute(term, lambda _: False) if _is_settled_by_sizes(term) else None


def _size_bytes(let: LetOp, recomputed: Callable[[ir.Value], Index | None]) -> tuple[Index, Index]:
    """At these sizes, and at most at any up to them."""
    factors = [*(upper_bound(extent, let) for extent in extents_of(let.result)), dtype_of(let.result.type).size_bytes]
    size_bytes = indices.product(factors)
    tests = [
        test
        for condition, holds in branches_around(let)
        for term in (indices.terms_of(condition) if holds else ())
        if (test := recomputed(term)) is not None
    ]
    exact = build.elemwise(Kind.SELECT, indices.all_of(tests), size_bytes, 0) if tests else size_bytes
    return exact, rising_bound(factors, tests, Facts(let))


def _is_settled_by_sizes(term: ir.Value) -> bool:
    """Tuning at run time may overrule a preference."""
    computing = [op for op in slice_of([term], lambda _: False) if literal_of(op.results[0]) is None]
    is_arithmetic = all(isinstance(op, ElemwiseOp) and op.kind is not Kind.PREFER for op in computing)
    return is_arithmetic and is_function_of_sizes(term) and is_host_value(term)
