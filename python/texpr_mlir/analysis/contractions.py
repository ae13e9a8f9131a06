"""Classify the dimensions of a reduction over two factors, from what each factor reads.

    y(b, i, j, f) += pad(x(b, i + r, j + s, c), 0) * w(f, r, s, c)

Here `b`, `i` and `j` are rows, since only the left factor depends on them; `f` is a column; `r`, `s` and `c` are
depths. A parallel dimension on which both depend, or neither, is a batch. A factor may be any function of its reads.
The operators that join the factors and reduce the terms need not be `*` and `+`.
"""

from collections.abc import Container, Iterable
from dataclasses import dataclass

from mlir import ir

from texpr_mlir.analysis.expressions import Dimension, poly_of
from texpr_mlir.analysis.placement import can_fault
from texpr_mlir.analysis.products import factors_of
from texpr_mlir.base.dtypes import DType
from texpr_mlir.dialect.ops import ElemwiseOp, Kind, ViewOp, defining_op
from texpr_mlir.dialect.structured import IndexOp, Structured, structured_in
from texpr_mlir.dialect.traverse import nested
from texpr_mlir.dialect.types import dtype_of, is_index


@dataclass(frozen=True, eq=False)
class Factor:
    value: ir.Value  # In the statement's body, before its conversion to the type of the sum.
    dimensions: frozenset[int]
    position: int | None  # Among the operands, if the factor is just an element of one.
    contiguous: int | None  # The dimension along which it reads neighbours in memory.

    @property
    def dtype(self) -> DType:
        return dtype_of(self.value.type)


@dataclass(frozen=True, eq=False)
class Contraction:
    statement: Structured
    left: Factor
    right: Factor
    rows: tuple[int, ...]  # In the order of the output's axes.
    columns: tuple[int, ...]
    is_sum_of_products: bool  # Only then do zeros beyond the end of the depth change nothing.

    @property
    def depths(self) -> tuple[int, ...]:
        return tuple(d for d in self.statement.reduced if d in self.left.dimensions & self.right.dimensions)

    @property
    def depth(self) -> int:
        contiguous = [factor.contiguous for factor in (self.left, self.right)]
        return next((d for d in contiguous if d is not None and d in self.depths), self.depths[-1])


def ops_behind(statement: Structured, values: Iterable[ir.Value], known: Container[ir.Value] = ()) -> list[ir.OpView]:
    """The ops of the body that compute `values` from its arguments and from `known` values, in order."""
    needed, found = {value for value in values if value not in known}, []
    for op in reversed(list(statement.body)):
        if needed.intersection(op.results):
            found.append(op)
            needed.update(value for inner in nested(op) for value in inner.operands if value not in known)
    return found[::-1]


def reads_behind(statement: Structured, value: ir.Value) -> list[ViewOp]:
    return [read for op in ops_behind(statement, [value]) for read in nested(op, ViewOp)]


def inputs_behind(statement: Structured, value: ir.Value, known: Container[ir.Value] = ()) -> list[int]:
    """The positions of the operands whose elements a value of the body needs."""
    ops = ops_behind(statement, [value], known)
    used = {value, *(operand for op in ops for inner in nested(op) for operand in inner.operands)}
    return [n for n, argument in enumerate(statement.body.arguments) if argument in used and argument not in known]


def _factor(statement: Structured, value: ir.Value) -> Factor:
    ops = [inner for op in ops_behind(statement, [value]) for inner in nested(op)]
    maps = [statement.maps[n] for n in inputs_behind(statement, value)]
    dimensions = {op.dim.value for op in ops if isinstance(op, IndexOp)}.union(*maps)
    lasts = [poly_of(op.subscripts[-1].start) for op in ops if isinstance(op, ViewOp) and op.subscripts]
    steps = [d for last in lasts for d in sorted(dimensions) if last.coefficient(Dimension(d)) == 1]
    contiguous = next(iter([*(map_[-1] for map_ in sorted(maps, key=len, reverse=True) if map_), *steps]), None)
    position = value.arg_number if isinstance(value, ir.BlockArgument) and value.owner == statement.body else None
    return Factor(value, frozenset(dimensions), position, contiguous)


def dimensions_of(statement: Structured, value: ir.Value) -> frozenset[int]:
    """Those along which a value of the body varies."""
    return _factor(statement, value).dimensions


def _classify(statement: Structured, first: ir.Value, second: ir.Value, *, multiplies: bool) -> Contraction | None:
    if any(len(set(map_)) < len(map_) for map_ in statement.maps):
        return None
    factors, output = [_factor(statement, first), _factor(statement, second)], statement.maps[-1]
    own = [tuple(d for d in output if d in factors[n].dimensions - factors[1 - n].dimensions) for n in (0, 1)]
    if not all(own):
        return None
    right = int(output.index(own[1][-1]) > output.index(own[0][-1]))  # Columns run along the output's later axis.
    contraction = Contraction(statement, factors[1 - right], factors[right], own[1 - right], own[right], multiplies)
    return contraction if contraction.depths else None


def as_contraction(statement: Structured) -> Contraction | None:
    combination = statement.combination if statement.reduced and len(statement.parallel) > 1 else None
    if combination is None:
        return None
    factors = factors_of(combination[1]) if combination[0] is Kind.ADD else None
    if factors is not None and (product := _classify(statement, *factors, multiplies=True)):
        return product
    # A partial tile also computes terms beyond the edges, whose indices must not be reported.
    factors = [] if can_fault(*statement.gathers) else _joined_values(statement, combination[1])
    fit_tiles = len(factors) == 2 and not any(map(is_index, factors))
    return _classify(statement, *factors, multiplies=False) if fit_tiles else None


def _joined_values(statement: Structured, term: ir.Value) -> list[ir.Value]:
    """The largest parts of a term that vary along a depth, and along only some of the term's parallel dimensions."""
    parallel = dimensions_of(statement, term) & set(statement.parallel)
    found, seen, pending = [], {term}, [term]
    while pending:
        value = pending.pop()
        dimensions, op = dimensions_of(statement, value), defining_op(value)
        if dimensions.isdisjoint(statement.reduced) or dimensions.isdisjoint(parallel):
            continue
        if dimensions >= parallel and isinstance(op, ElemwiseOp):
            pending += [operand for operand in dict.fromkeys(op.operands) if operand not in seen]
            seen.update(op.operands)
        else:
            found.append(value)
    return found


def contractions_in(op: ir.OpView) -> list[Contraction]:
    return [contraction for statement in structured_in(op) if (contraction := as_contraction(statement))]
