"""PTX ISA, "Comparison and Selection Instructions"."""

from collections.abc import Callable

import numpy as np

from texpr_mlir.sim.isa.operation import Operation, Reader, Run, writer
from texpr_mlir.sim.isa.rounding import flush
from texpr_mlir.sim.isa.table import instruction
from texpr_mlir.sim.machine.batch import Batch
from texpr_mlir.sim.machine.lanes import Lanes
from texpr_mlir.sim.ptx.types import PRED, Array, Type

_RELATIONS: dict[str, Callable[[Array, Array], Array]] = {
    "eq": np.equal,
    "ne": lambda a, b: a != b if a.dtype.kind in "iu" else (a < b) | (a > b),
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "lo": np.less,
    "ls": np.less_equal,
    "hi": np.greater,
    "hs": np.greater_equal,
    "equ": lambda a, b: ~((a < b) | (a > b)),
    "neu": np.not_equal,
    "ltu": lambda a, b: ~(a >= b),
    "leu": lambda a, b: ~(a > b),
    "gtu": lambda a, b: ~(a <= b),
    "geu": lambda a, b: ~(a < b),
    "num": lambda a, b: ~(np.isnan(a) | np.isnan(b)),
    "nan": lambda a, b: np.isnan(a) | np.isnan(b),
}
_COMBINERS = {"and": np.logical_and, "or": np.logical_or, "xor": np.logical_xor}


def _comparison(op: Operation, type: Type) -> Reader:
    """For a packed type, the outcome has a column for each half."""
    relation, flushes = _RELATIONS[op.require(*_RELATIONS)], op.take("ftz")
    first, second = op.source(1, type), op.source(2, type)

    def compare(batch: Batch, lanes: Lanes) -> Array:
        a, b = first(batch, lanes), second(batch, lanes)
        if type.element:
            a, b = a.view(type.element.dtype).reshape(-1, 2), b.view(type.element.dtype).reshape(-1, 2)
        return relation(flush(a), flush(b)) if flushes else relation(a, b)

    return compare


def _combiner(op: Operation) -> Callable[[Batch, Lanes, Array], Array]:
    name = op.take(*_COMBINERS)
    if not name:
        return lambda batch, lanes, outcome: outcome
    combine, other = _COMBINERS[name], op.source(3, PRED)
    return lambda batch, lanes, outcome: combine(outcome.T, other(batch, lanes)).T


@instruction("setp")
def _setp(op: Operation) -> Run:
    type = op.type()
    compare, combine = _comparison(op, type), _combiner(op)
    first, *second = (writer(element, PRED) for element in op.elements(0))
    if not second and not type.element:
        return lambda batch, lanes: first(batch, lanes, combine(batch, lanes, compare(batch, lanes)))

    def run(batch: Batch, lanes: Lanes) -> None:
        outcome = compare(batch, lanes)
        results = [combine(batch, lanes, each.copy()) for each in (outcome.T if type.element else (outcome, ~outcome))]
        for write, result in zip((first, *second), results, strict=False):
            write(batch, lanes, result)

    return run


@instruction("set")
def _set(op: Operation) -> Run:
    to, source = op.type(), op.type()
    compare, combine, write = _comparison(op, source), _combiner(op), op.result(0, to)

    def run(batch: Batch, lanes: Lanes) -> None:
        outcome = combine(batch, lanes, compare(batch, lanes)).reshape(-1)
        if to.is_float:
            write(batch, lanes, outcome.astype((to.element or to).dtype).view(to.dtype))
        else:
            write(batch, lanes, (-outcome.astype(np.int16 if source.element else to.dtype)).view(to.dtype))

    return run


def _select(a: Array, b: Array, first: Array) -> Array:
    return np.where(first, a, b)


@instruction("selp")
def _selp(op: Operation) -> Run:
    type = op.type()
    return op.map(_select, type, type, type, PRED)


@instruction("slct")
def _slct(op: Operation) -> Run:
    type, selector, flushes = op.type(), op.type(), op.take("ftz")
    return op.map(lambda a, b, c: _select(a, b, (flush(c) if flushes else c) >= 0), type, type, type, selector)
