"""Find the large products of narrow factors that no tensor core takes, and say what would let one."""

import itertools
import math
from collections.abc import Iterator

from mlir import ir
from mlir.dialects import func, scf

from texpr_mlir.analysis.expressions import poly_of
from texpr_mlir.analysis.facts import Facts
from texpr_mlir.analysis.invariance import slice_of, values_behind
from texpr_mlir.base.dtypes import DType
from texpr_mlir.dialect.buffers import root_of
from texpr_mlir.dialect.ops import BindOp, ElemwiseOp, Kind, ParOp, SeqOp, ViewOp, defining_op, literal_of
from texpr_mlir.dialect.places import place_of
from texpr_mlir.dialect.structured import GenericOp
from texpr_mlir.dialect.traverse import ancestors, blocks_of, nested
from texpr_mlir.dialect.types import dtype_of
from texpr_mlir.transforms.ingest.combinations import uncast
from texpr_mlir.transforms.products.narrowing import HALVES
from texpr_mlir.transforms.tiles.units import asked_via, tensor_unit_of

_LEAST_SIDE, _LEAST_TERMS = 32, 2**24  # Of a product that would gain much.


def missed_products(written: func.FuncOp, scheduled: func.FuncOp) -> Iterator[tuple[BindOp, DType, str]]:
    """Each sum, with its narrow type and the advice."""
    statements = nested(scheduled, GenericOp)
    served = {(at.file, at.line) for op in statements if (tensor_unit_of(op) or asked_via(op)) and (at := place_of(op))}
    for bind in nested(written, BindOp):
        if bind.combiner is Kind.ADD and (place := place_of(bind)) and (place.file, place.line) not in served:
            yield from itertools.islice(((bind, *found) for found in _Sum(bind).advice()), 1)


def loops_around(op: ir.OpView) -> dict[ir.Value, int]:
    """Each index, with the most values that it may take."""
    facts, found = Facts(op), dict[ir.Value, int]()
    for loop in ancestors(op):
        if isinstance(loop, ParOp):
            found |= {index: facts.interval(n).high for index, n in zip(loop.indices, loop.extents, strict=True)}
        elif isinstance(loop, SeqOp):
            first, end, _ = loop.bounds
            found[loop.index] = (poly_of(end) - poly_of(first)).constant or facts.interval(end).high
    return found


class _Sum:
    def __init__(self, bind: BindOp):
        self._bind, self._loops = bind, loops_around(bind)
        self._kept = values_behind([bind.base, *(s.start for s in bind.subscripts)]).intersection(self._loops)
        if (let := defining_op(root_of(bind.base))) is not None:
            self._kept |= set(loops_around(let))

    def advice(self) -> Iterator[tuple[DType, str]]:
        products = [dict(_factors(addend)) for addend in _addends(self._bind.value)]
        for factors in products:
            for left, right in itertools.permutations(factors, 2):
                narrow, other = dtype_of(self._unshifted(left).type), dtype_of(right.type)
                is_byte = narrow.size_bytes == 1 and narrow is not DType.BOOL and other not in HALVES
                a, b = self._indices(left), self._indices(right)
                if narrow not in HALVES and not is_byte:
                    continue
                if self._is_large(a, b):
                    yield narrow, self._remedy(left, right, is_choice=factors[right], is_alone=len(products) == 1)
                elif self._is_chosen_by_rows(a, right):
                    yield narrow, "sort the rows by the matrix that each takes, and give each matrix a ragged slice"

    def _indices(self, value: ir.Value) -> set[ir.Value]:
        return values_behind([value]).intersection(self._loops)

    def _is_large(self, a: set[ir.Value], b: set[ir.Value]) -> bool:
        kinds = (a - b) & self._kept, (b - a) & self._kept, (a & b) - self._kept
        sides = [math.prod(map(self._loops.__getitem__, indices)) for indices in kinds]
        return min(sides) >= _LEAST_SIDE and math.prod(sides) >= _LEAST_TERMS

    def _is_chosen_by_rows(self, rows: set[ir.Value], factor: ir.Value) -> bool:
        """As `w(expert(m), n, k)` is. With a batch, as in attention, each row is likely to have its own."""
        starts = [s.start for s in read.subscripts] if isinstance(read := defining_op(factor), ViewOp) else []
        own = values_behind(starts, lambda value: isinstance(defining_op(value), ViewOp)).intersection(self._loops)
        return self._indices(factor) - own <= rows and not rows & own & self._kept and self._is_large(rows, own)

    def _unshifted(self, factor: ir.Value) -> ir.Value:
        """Without a mean or a zero point."""
        whole = [x for x in _addends(factor) if self._indices(x) == self._indices(factor)]
        return uncast(whole[0]) if len(whole) == 1 else factor

    def _remedy(self, left: ir.Value, right: ir.Value, *, is_choice: bool, is_alone: bool) -> str:
        total, narrow, other = (dtype_of(x.type) for x in (self._bind.value, self._unshifted(left), right))
        if is_choice:
            return "multiply by the condition, as in `x * c` or `x * (c ? 1 : -1)`, in place of choosing by it"
        if not total.is_float and any(self._unshifted(x) != x for x in (left, right)):
            return "multiply the bytes as they are, then take off each zero point times the other factor's sum"
        if narrow.size_bytes == 1 and (total.is_float or other.size_bytes > 1) and other not in HALVES:
            return "convert each factor with `bf16(...)`"
        if dtype_of(left.type) is not narrow:
            return f"round each factor with `{narrow}(...)`"
        if other.bits > narrow.bits or (other in HALVES and narrow in HALVES and other is not narrow):
            return f"round its other factor, which is `{other}`, with `{narrow}(...)`"
        if total is not (wanted := DType.F32 if narrow.is_float or total.is_float else DType.I32):
            return f"sum it in `{wanted}`, not `{total}`"
        if not is_alone:
            return "give each product a sum of its own, and add the sums"
        return "let it gather two factors, over ranges that need no data, or write it as loops over tiles"


def _addends(value: ir.Value) -> list[ir.Value]:
    def is_addend(own: ir.Value) -> bool:
        return not isinstance(op := defining_op(own), ElemwiseOp) or op.kind not in (Kind.ADD, Kind.SUB)

    return list(filter(is_addend, [value, *(x for op in slice_of([value], is_addend) for x in op.operands)]))


def _sides_of(op: ir.OpView | ir.Block) -> list[ir.Value]:
    """Of a choice. Nothing, for any other op."""
    if isinstance(op, scf.IfOp) and len(op.results) == 1:
        return [list(block)[-1].operands[0] for block in blocks_of(op)]
    return list(op.operands[1:]) if isinstance(op, ElemwiseOp) and op.kind is Kind.SELECT else []


def _is(kind: Kind, value: ir.Value) -> bool:
    return isinstance(op := defining_op(value), ElemwiseOp) and op.kind is kind


def _factors(value: ir.Value) -> Iterator[tuple[ir.Value, bool]]:
    """Each before its conversion, and whether it is a condition on data that makes the term 0 or negates it."""
    op = value.owner
    sides = [x for x in _sides_of(op) if literal_of(x) != 0 and not _is(Kind.NEG, x)]
    if _is(Kind.MUL, value):
        yield from (factor for operand in dict.fromkeys(op.operands) for factor in _factors(operand))
    elif len(sides) == 1:
        yield from _factors(sides[0])
        if any(isinstance(defining_op(x), ViewOp) for x in values_behind([op.operands[0]])):
            yield op.operands[0], True
    else:
        yield uncast(value), False
