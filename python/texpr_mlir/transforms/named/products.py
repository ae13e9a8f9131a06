"""Patterns that make products cheaper, where fixed sizes show it and no declared rounding stands in the way.

(a @ b) @ v    =>    a @ (b @ v)            (a @ b) * s    =>    (a * s) @ b, if `a` is the smallest of the three
"""

import math
from collections.abc import Iterator, Sequence
from itertools import permutations

from mlir import ir

from texpr_mlir.base.dtypes import DType
from texpr_mlir.dialect import build
from texpr_mlir.dialect.named import Named, build_named, element_dtype, is_tensor, shape_of
from texpr_mlir.dialect.named_terms import Applied, Element, applied, arithmetic_type, stored, unconverted
from texpr_mlir.dialect.ops import Kind
from texpr_mlir.dialect.specs import SPECS, Affine, Spec
from texpr_mlir.dialect.types import DYNAMIC, scalar_type
from texpr_mlir.transforms.named.forms import Access, Form, Match, match
from texpr_mlir.transforms.named.memory import is_read_once, producer_of

_MAX_RANK = 4  # Of a new intermediate, each order of whose dimensions is tried.


def _multiplies_in(named: Named | None) -> DType | None:
    """The type of the multiplication, if the op has fixed sizes and sums or stores the products of its two inputs."""
    if named is None or named.spec.combiner not in (None, "add") or len(named.spec.reads) != 2:
        return None
    if len(named.inputs) != 2 or any(DYNAMIC in shape_of(value) for value in (*named.inputs, named.target)):
        return None
    term = named.term if named.spec.combiner else unconverted(named.term)
    if not isinstance(term, Applied) or term.kind is not Kind.MUL:
        return None
    factors = {factor.read for factor in map(unconverted, term.operands) if isinstance(factor, Element)}
    return term.dtype if factors == {0, 1} else None


def _is_product(named: Named | None) -> bool:
    """Not element by element: each input lacks one of the indices, or one is summed over."""
    if named is None or _multiplies_in(named) is None or not all(map(shape_of, named.inputs)):
        return False
    return named.spec.combiner is not None or all(len(shape_of(value)) < named.spec.kept for value in named.inputs)


def _scaled_input(named: Named | None) -> int | None:
    """Which input is a tensor that the op multiplies by the other, a scalar, if its spec takes any rank."""
    if named is None or named.spec.combiner or _multiplies_in(named) is None:
        return None
    orders = [access.indices for access in Form.of(named).reads]
    whole = list(range(named.spec.kept))
    is_general = SPECS[named.spec.name].indices == ("...",)
    return orders.index(whole) if is_general and whole and orders in ([whole, []], [[], whole]) else None


def _count(value: ir.Value) -> int:
    return math.prod(shape_of(value))


def _temporary(spec: Spec, inputs: Sequence[ir.Value], shape: Sequence[int], dtype: DType, like: Named) -> ir.Value:
    """Build an op with a new output, which is a tensor if that of `like` is."""
    if is_tensor(like.target):
        return build_named(spec, inputs, result=ir.RankedTensorType.get(shape, scalar_type(dtype))).results[0]
    buffer = build.let(shape, scalar_type(dtype), spec.name)
    build_named(spec, inputs, buffer)
    return buffer


def _with(values: Sequence[ir.Value], position: int, value: ir.Value) -> tuple[ir.Value, ...]:
    return (*values[:position], value, *values[position + 1 :])


def _scale(scaling: Named, position: int, value: ir.Value, like: Named) -> ir.Value:
    inputs = _with(scaling.inputs, position, value)
    return _temporary(scaling.spec, inputs, shape_of(value), element_dtype(value), like)


def scale_smaller_operand(op: ir.OpView) -> ir.OpView | None:
    """Move a scaling from a product's result to an operand with fewer elements."""
    scaling = Named.of(op)
    if scaling is None or (position := _scaled_input(scaling)) is None:
        return None
    scaled, working = scaling.inputs[position], _multiplies_in(scaling)
    product = producer_of(scaled, op) if is_read_once(scaled) else None
    if product is None or not _is_product(product) or not working is element_dtype(scaled) is _multiplies_in(product):
        return None
    # A narrower operand would round what was not rounded before.
    choices = [n for n, value in enumerate(product.inputs) if element_dtype(value) is working]
    chosen = min(choices, key=lambda n: _count(product.inputs[n]), default=None)
    if chosen is None or _count(product.inputs[chosen]) >= _count(scaled):
        return None
    if arithmetic_type(element_dtype(scaled), element_dtype(scaling.target)) is not working:
        return None
    inputs = _with(product.inputs, chosen, _scale(scaling, position, product.inputs[chosen], scaling))
    return Match(product.spec, inputs).instead_of(scaling)


def move_scaling_off_operand(op: ir.OpView) -> ir.OpView | None:
    """Move a scaling from a product's operand to the other operand or the result, if that has fewer elements."""
    product = Named.of(op)
    if product is None or not _is_product(product) or (working := _multiplies_in(product)) is None:
        return None
    for side, operand in enumerate(product.inputs):
        scaling = producer_of(operand, op) if is_read_once(operand) else None
        if scaling is None or (position := _scaled_input(scaling)) is None or _multiplies_in(scaling) is not working:
            continue
        source, other, rounded = scaling.inputs[position], product.inputs[1 - side], element_dtype(operand)
        # The language lets a scaling cross the conversion of a product's `f16` or `bf16` operand, and no other.
        if rounded is not working and not (rounded in (DType.F16, DType.BF16) and element_dtype(source) is rounded):
            continue
        if arithmetic_type(element_dtype(source), element_dtype(other)) is not working:
            continue
        inputs = _with(product.inputs, side, source)
        if element_dtype(other) is working and _count(other) < min(_count(operand), _count(product.target) + 1):
            inputs = _with(inputs, 1 - side, _scale(scaling, position, other, product))
            return Match(product.spec, inputs).instead_of(product)
        if not product.accumulates and _count(product.target) < _count(operand):
            plain = _temporary(product.spec, inputs, shape_of(product.target), working, product)
            return Match(scaling.spec, _with(scaling.inputs, position, plain)).instead_of(product)
    return None


Factor = tuple[ir.Value, Sequence[int]]  # A tensor, and the index of each of its dimensions.


def _factors(named: Named | None) -> list[Factor] | None:
    if named is None or not _is_product(named):
        return None
    factors = [(access.value, order) for access in Form.of(named).reads if (order := access.indices) is not None]
    covered = {index for _, order in factors for index in order}
    return list(factors) if len(factors) == 2 and len(covered) == len(named.spec.indices) else None


def _product_form(factors: Sequence[Factor], kept: Sequence[int], dtype: DType) -> Form:
    order = list(dict.fromkeys([*kept, *factors[0][1], *factors[1][1]]))
    reads = [Access(value, tuple(Affine.of_index(order.index(i), len(order)) for i in used)) for value, used in factors]
    combiner = Kind.ADD if len(order) > len(kept) else None
    term = applied(Kind.MUL, *(Element(n, element_dtype(value)) for n, (value, _) in enumerate(factors)))
    return Form(len(kept), (None,) * len(order), tuple(reads), stored(term, combiner, dtype), combiner, dtype)


def reassociate(op: ir.OpView) -> ir.OpView | None:
    outer = Named.of(op)
    if outer is None or not any(map(is_read_once, outer.inputs)) or (factors := _factors(outer)) is None:
        return None
    for (middle, through), last in (factors, factors[::-1]):
        inner = producer_of(middle, op) if is_read_once(middle) else None
        if inner is None or (pair := _factors(inner)) is None:
            continue
        if not element_dtype(middle) is _multiplies_in(inner) is _multiplies_in(outer):
            continue  # The intermediate is rounded, or the products are done in different types.
        # The inner product's reduced indices are numbered after all those of the outer one.
        numbers = [*through, *range(len(outer.spec.indices), len(outer.spec.indices) + len(inner.spec.indices))]
        one, other = ((value, [numbers[index] for index in order]) for value, order in pair)
        for first, second in ((one, other), (other, one)):
            if (built := _regrouped(outer, middle, through, first, second, last)) is not None:
                return built
    return None


def _regrouped(
    outer: Named, middle: ir.Value, through: Sequence[int], first: Factor, second: Factor, last: Factor
) -> ir.OpView | None:
    """`first * (second * last)` in place of `(first * second) * last`, if that takes fewer multiplications."""
    extents = {i: e for value, order in (first, second, last) for i, e in zip(order, shape_of(value), strict=True)}
    output, working = range(outer.spec.kept), element_dtype(middle)
    shared = [index for index in dict.fromkeys([*second[1], *last[1]]) if index in first[1] or index in output]

    def cost(*orders: Sequence[int]) -> int:
        return math.prod(extents[index] for index in set().union(*orders))

    if cost(second[1], last[1]) + cost(first[1], shared) >= cost(first[1], second[1]) + cost(through, last[1]):
        return None
    if len(shared) > _MAX_RANK or arithmetic_type(element_dtype(second[0]), element_dtype(last[0])) is not working:
        return None

    def plans() -> Iterator[tuple[Match, Match, Sequence[int]]]:
        for order in permutations(shared):
            # Until the new intermediate is built, the old one stands for it: they have one type.
            form = _product_form([first, (middle, order)], output, element_dtype(outer.target))
            early = match(_product_form([second, last], order, working))
            late = match(form, accumulates=outer.accumulates) if form.combiner or not outer.accumulates else None
            if early and late:
                yield early, late, order

    names = list(SPECS)  # Plain forms come before transposed ones.
    best = min(plans(), key=lambda plan: sum(names.index(found.spec.name) for found in plan[:2]), default=None)
    if best is None:
        return None
    early, late, order = best
    made = _temporary(early.spec, early.inputs, [extents[index] for index in order], working, outer)
    return Match(late.spec, tuple(made if value == middle else value for value in late.inputs)).instead_of(outer)
