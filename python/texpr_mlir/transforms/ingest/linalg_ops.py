"""Make loops of upstream's structured ops, in the form that the front end gives a comprehension."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from mlir import ir

from texpr_mlir.dialect import build
from texpr_mlir.dialect.indices import is_literal
from texpr_mlir.dialect.named import Named, build_named, is_tensor
from texpr_mlir.dialect.named_terms import arithmetic_type
from texpr_mlir.dialect.ops import ElemwiseOp, Kind, defining_op
from texpr_mlir.dialect.places import error_at
from texpr_mlir.dialect.traverse import erase_unused, users_of
from texpr_mlir.dialect.types import Index, dtype_of, scalar_type
from texpr_mlir.transforms.ingest.combinations import Combination, combination_of
from texpr_mlir.transforms.ingest.maps import dimension_of, evaluate, maps_of
from texpr_mlir.transforms.ingest.searches import search_in, searched
from texpr_mlir.transforms.ingest.tensor_ops import run_body
from texpr_mlir.transforms.ingest.values import Tensor, Values, new_buffer, write
from texpr_mlir.transforms.named.extents import loop_extents
from texpr_mlir.transforms.named.nests import accumulator, in_parallel, in_sequence


class _Generic:
    def __init__(self, values: Values, op: ir.OpView):
        self._values, self._op = values, op
        self._body, self._maps = op.regions[0].blocks[0], maps_of(op)
        self._operands = [values[operand] for operand in op.operands]
        self._count = len(op.inputs)
        self._on_tensors = len(op.results) > 0  # Not known from the operands: an argument is a buffer by now.
        self._end = self._body.operations[len(self._body.operations) - 1]
        found, digits = dict[int, Index](), dict[int, Sequence[Index]]()
        for tensor, map_ in zip(self._operands, self._maps, strict=True):
            for axis, (result, extent) in enumerate(zip(map_.results, tensor.extents, strict=True)):
                if (dimension := dimension_of(result)) is not None:
                    found[dimension] = values.agree(op, found.get(dimension, extent), extent)
                    if len(tensor.digits.get(axis, ())) > len(digits.get(dimension, [extent])):
                        digits[dimension] = tensor.digits[axis]
        # The verifier has seen that each dimension stands alone somewhere.
        self._extents = [found[dimension] for dimension in range(len(op.iterator_types))]
        # The loops of each dimension: those of an operand that is stored in several axes.
        self._digits = [digits.get(dimension, [extent]) for dimension, extent in enumerate(self._extents)]

    def lower(self) -> list[Tensor]:
        orders = [
            [
                dimension_of(result)
                for result, extent in zip(map_.results, tensor.extents, strict=True)
                if not _is_unit(result, extent)
            ]
            for map_, tensor in zip(self._maps[self._count :], self._operands[self._count :], strict=True)
        ]
        kept = list(dict.fromkeys(dimension for order in orders for dimension in order if dimension is not None))
        if not all(len(order) == len(kept) and set(order) == set(kept) for order in orders):
            return self._in_order()
        reduced = [dimension for dimension in range(len(self._extents)) if dimension not in kept]
        if len(self._op.results) == 1 and not reduced and (unstored := self._fill() or self._view()):
            return [unstored]
        compute = self._search(kept, reduced) or (self._reduce if reduced else lambda point: self._step(point, None))
        if not self._on_tensors:
            with self._points(in_parallel, kept) as point:
                for position, new in enumerate(compute(point), self._count):
                    write(self._op.operands[position], self._place(position, point), new)
            return []
        outputs = [
            self._new_buffer(order, given.type.element_type)
            for given, order in zip(self._op.outputs, orders, strict=True)
        ]
        with self._points(in_parallel, kept) as point:
            for output, order, new in zip(outputs, orders, compute(point), strict=True):
                write(output, self._subscripts(order, point), new)
        return [self._seen(self._count + n, output, orders[n]) for n, output in enumerate(outputs)]

    @contextmanager
    def _points(self, nest: Callable[..., Any], dimensions: Sequence[int]) -> Iterator[dict[int, Index]]:
        with nest([extent for dimension in dimensions for extent in self._digits[dimension]]) as made:
            left = iter(made)
            yield {d: self._values.joined([next(left) for _ in self._digits[d]], self._digits[d]) for d in dimensions}

    def _new_buffer(self, order: Sequence[Any], element: ir.Type) -> ir.Value:
        return new_buffer([extent for dimension in order for extent in self._digits[dimension]], element)

    def _subscripts(self, order: Sequence[Any], point: Mapping[int, Index]) -> list[Index]:
        return [index for d in order for index in self._values.split(point[d], self._digits[d])]

    def _extents_of(self, position: int) -> list[Index]:
        return [1 if d is None else self._extents[d] for d in map(dimension_of, self._maps[position].results)]

    def _tensor(self, position: int, element: ir.Type, read: Callable[[dict[int, Index]], ir.Value]) -> Tensor:
        """An output, from its element at a point of the loops."""
        axes = {d: axis for axis, d in enumerate(map(dimension_of, self._maps[position].results)) if d is not None}
        digits = {axis: self._digits[dimension] for dimension, axis in axes.items()}
        return Tensor(
            self._extents_of(position), element, lambda p: read({d: p[axis] for d, axis in axes.items()}), digits=digits
        )

    def _seen(self, position: int, buffer: ir.Value, order: Sequence[Any]) -> Tensor:
        element = self._operands[position].element
        if len(order) == len(self._maps[position].results) and all(len(self._digits[d]) == 1 for d in order):
            return Tensor.in_buffer(buffer, element)
        return self._tensor(
            position, element, lambda p: build.cast(build.read(buffer, self._subscripts(order, p)), element)
        )

    def _search(
        self, kept: Sequence[int], reduced: Sequence[int]
    ) -> Callable[[dict[int, Index]], list[ir.Value]] | None:
        olds, news = list(self._body.arguments)[self._count :], list(self._end.operands)
        steps = (1, -1) if len(reduced) == 1 and len(olds) == 2 else ()
        found = [(search, step) for step in steps if (search := search_in(olds[::step], news[::step], reduced[0]))]
        if not found:
            return None
        [(search, step)] = found
        self._end.operands[0] = self._end.operands[1] = search.term
        erase_unused(self._op)

        def reduce(kind: Kind, working: ir.Type, term: Callable[..., ir.Value]) -> Callable[..., ir.Value]:
            buffer = self._new_buffer(kept, working)
            with self._points(in_parallel, kept) as row:
                total = accumulator(build.identity_constant(kind, working))
                with self._points(in_sequence, reduced) as at:
                    build.bind(total, [], term(row, build.index(at[reduced[0]])), kind)
                write(buffer, self._subscripts(kept, row), build.read(total))
            return lambda row: build.read(buffer, self._subscripts(kept, row))

        def term(row: Any, at: ir.Value) -> ir.Value:
            return self._step({**row, reduced[0]: at}, [None, None])[0]

        results = searched(search, reduce, term, self._extents[reduced[0]])
        outputs = [self._count, self._count + 1][::step]
        return lambda row: results(row, *(self._operands[n].read(self._place(n, row)) for n in outputs))[::step]

    def _fill(self) -> Tensor | None:
        """If the op gives every element one value."""
        value = self._end.operands[0]
        if isinstance(value, ir.BlockArgument) and value.owner == self._body:
            value = self._operands[value.arg_number].uniform
        elif len(self._body.operations) > 1:
            return None
        return None if value is None else Tensor.filled(self._extents_of(self._count), value)

    def _view(self) -> Tensor | None:
        """If the op only rearranges or widens an input. A product then reads that input, and may use tensor cores."""
        yielded = source = self._end.operands[0]
        if isinstance(cast := defining_op(yielded), ElemwiseOp) and cast.kind is Kind.CAST:
            source = cast.operands[0]
        if not isinstance(source, ir.BlockArgument) or source.owner != self._body or source.arg_number >= self._count:
            return None
        if dtype_of(source.type).bits > dtype_of(yielded.type).bits:
            return None
        position, element = source.arg_number, yielded.type
        operand = self._operands[position]
        return self._tensor(
            self._count, element, lambda point: build.cast(operand.read(self._place(position, point)), element)
        )

    def _place(self, position: int, point: Mapping[int, Index]) -> list[Index]:
        dimensions = [point.get(dimension, 0) for dimension in range(len(self._extents))]
        return [evaluate(result, dimensions) for result in self._maps[position].results]

    def _step(self, point: dict[int, Index], olds: Sequence[ir.Value | None] | None) -> list[ir.Value]:
        """Run the body once. With no `olds`, the outputs' elements come from the operands too."""
        elements = [
            self._operands[n].read(self._place(n, point)) if users_of(self._body.arguments[n]) else None
            for n in range(len(self._operands) if olds is None else self._count)
        ]
        return run_body(self._values, self._body, [*elements, *(olds or ())], [point[d] for d in sorted(point)])

    def _reduce(self, point: dict[int, Index]) -> list[ir.Value]:
        positions = range(self._count, len(self._operands))
        combinations = [combination_of(self._body.arguments[n], self._end.operands[n - self._count]) for n in positions]
        for number, combination in enumerate(combinations):
            if combination is not None:  # The op is about to go, so its body can be made to yield just the term.
                self._end.operands[number] = combination.term
        erase_unused(self._op)
        totals = [accumulator(self._start(n, point, c)) for n, c in zip(positions, combinations, strict=True)]
        reduced = [dimension for dimension in range(len(self._extents)) if dimension not in point]
        with self._points(in_sequence, reduced) as inner:
            olds = [None if c else build.read(total) for total, c in zip(totals, combinations, strict=True)]
            news = self._step(point | inner, olds)
            for total, combination, new in zip(totals, combinations, news, strict=True):
                build.bind(total, [], new, None if combination is None else combination.kind)
        outcomes = []
        for position, total, combination in zip(positions, totals, combinations, strict=True):
            outcome, initial = build.read(total), self._operands[position]
            if combination is not None and initial.uniform is None:
                old = combination.converted(initial.read(self._place(position, point)))
                outcome = build.elemwise(combination.kind, old, outcome)
            outcomes.append(outcome)
        return outcomes

    def _start(self, position: int, point: dict[int, Index], combination: Combination | None) -> ir.Value:
        """A product's accumulator must start uniform, so what the output holds is combined with it afterwards."""
        initial = self._operands[position]
        if combination is None:
            return initial.read(self._place(position, point))
        if initial.uniform is not None:
            return combination.converted(initial.uniform)
        working = combination.term.type
        return build.identity_constant(combination.kind, working)

    def _in_order(self) -> list[Tensor]:
        """Iterations may meet in an output, or miss part of it. A later pass finds which loops are parallel."""
        if self._on_tensors:
            self._operands[self._count :] = [tensor.copied() for tensor in self._operands[self._count :]]
        outputs = [tensor.stored() for tensor in self._operands[self._count :]]
        with in_sequence(self._extents) as made:
            point = dict[int, Index](enumerate(made))
            for position, (output, new) in enumerate(zip(outputs, self._step(point, None), strict=True), self._count):
                write(output, self._place(position, point), new)
        return self._operands[self._count :] if self._on_tensors else []


def _is_unit(result: ir.AffineExpr, extent: Index) -> bool:
    """As where a sum keeps its dimension."""
    return is_literal(extent, 1) and dimension_of(result) is None


def generic(values: Values, op: ir.OpView) -> list[Tensor]:
    return _Generic(values, op).lower()


def softmax(values: Values, op: ir.OpView) -> list[Tensor]:
    source, target, axis = values[op.operands[0]], op.operands[1], op.attributes["dimension"].value
    if not dtype_of(source.element).is_float:
        raise error_at(op, "`linalg.softmax` is supported only on floats")
    extents = [values.agree(op, *pair) for pair in zip(source.extents, values[target].extents, strict=True)]
    working = scalar_type(arithmetic_type(dtype_of(source.element)))
    others = [*extents[:axis], *extents[axis + 1 :]]
    greatest, total = build.let(others, working, "greatest"), build.let(others, working, "total")

    def element(row: Sequence[Index], at: Index) -> ir.Value:
        return build.cast(source.read([*row[:axis], at, *row[axis:]]), working)

    def weight(row: Sequence[Index], at: Index) -> ir.Value:
        return build.elemwise(Kind.EXP, build.elemwise(Kind.SUB, element(row, at), build.read(greatest, row)))

    for buffer, kind, start, term in ((greatest, Kind.MAX, -math.inf, element), (total, Kind.ADD, 0, weight)):
        with in_parallel(others) as row:
            running = accumulator(build.constant(start, working))
            with in_sequence([extents[axis]]) as (at,):
                build.bind(running, [], term(row, at), kind)
            build.bind(buffer, row, build.read(running))
    output = new_buffer(extents, target.type.element_type) if len(op.results) else target
    with in_parallel(extents) as point:
        row = [*point[:axis], *point[axis + 1 :]]
        write(output, point, build.elemwise(Kind.DIV, weight(row, point[axis]), build.read(total, row)))
    return [Tensor.in_buffer(output, result.type.element_type) for result in op.results]


def named_op(values: Values, op: ir.OpView) -> list[Tensor]:
    """One of ours stays a named op, on buffers."""
    named = Named.of(op)
    assert named is not None
    inputs, initial = [values[v] for v in named.inputs], None if named.output is None else values[named.output]
    shapes = [list(tensor.extents) for tensor in inputs]
    extents = loop_extents(named, shapes, None if initial is None else list(initial.extents), values.agreements)
    operands = [tensor.stored() if is_tensor(v) else v for v, tensor in zip(named.inputs, inputs, strict=True)]
    element = named.target.type.element_type
    if not is_tensor(named.target):
        output = named.target
    elif initial is not None and named.accumulates:
        output = initial.copied().stored()
    else:
        box = Tensor(extents[: named.spec.kept], element, lambda _: None)
        output = new_buffer(values.declared(op, box, named.target.type).extents, element)
    build_named(named.spec, operands, output, accumulate="accumulate" in op.attributes)
    return [Tensor.in_buffer(output, element) for _ in op.results]
