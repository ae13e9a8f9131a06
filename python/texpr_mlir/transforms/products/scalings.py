"""Move what scales every term of a sum alike out of a product, so that the tensor cores can take the rest.

    c(i, j) = 0                                           t(i, j) = 0
    c(i, j) += alpha * a(i, k) * b(k, j) / s(i)     =>    t(i, j) += a(i, k) * b(k, j)
                                                          c(i, j) = 0 + (K > 0 ? alpha * t(i, j) * 1 / s(i) : 0)

The language allows this where an operand is `f16` or `bf16`. With integers it changes nothing.
"""

from collections.abc import Mapping
from functools import reduce

from mlir import ir

from texpr_mlir.analysis.contractions import dimensions_of, inputs_behind
from texpr_mlir.analysis.facts import Facts
from texpr_mlir.analysis.placement import can_fault
from texpr_mlir.base.dtypes import DType
from texpr_mlir.dialect import build, indices
from texpr_mlir.dialect.buffers import extents_of, root_of, windows_over
from texpr_mlir.dialect.describe import name_of
from texpr_mlir.dialect.ops import Edge, ElemwiseOp, Kind, Subscript, defining_op, literal_of
from texpr_mlir.dialect.structured import Structured
from texpr_mlir.dialect.types import dtype_of
from texpr_mlir.transforms.choices import journal
from texpr_mlir.transforms.edits.bodies import Place, build_at, build_start, compute, places_of, replace_statement
from texpr_mlir.transforms.edits.rewriting import before
from texpr_mlir.transforms.products.factors import pad_gathers


def hoist_scaling(statement: Structured, previous: Structured | None) -> list[Structured] | None:
    """Gives what stands in place of both statements, unless there is no scaling that may move."""
    if (factors := _scaled_factors(statement)) is None:
        return None
    target, map_ = places_of(statement)[-1]
    is_start = previous and previous.is_fill and previous.output == target and literal_of(previous.yielded) is not None
    fill, kept = (previous, None) if is_start else (None, previous)
    with before(statement.op):
        total = build.let(extents_of(target), target.type.element_type, name_of(target)), map_
        start = build_start(Kind.ADD, total)
        scaling = _build_scaling(statement, factors, total, fill)
    product = replace_statement(statement, lambda: _build_product(statement, factors, total))
    scaling.op.move_after(product.op)
    journal.note(product.op, "what scales every term of the product is applied to its sums")
    if fill is not None:
        fill.op.erase()
    return [*([] if kept is None else [kept]), start, product, scaling]


def _scaled_factors(statement: Structured) -> list[ir.Value] | None:
    """The two parts of a term that vary along the depth, if it multiplies them by others that do not."""
    if statement.combination is None or statement.combination[0] is not Kind.ADD or can_fault(*statement.gathers):
        return None
    term, reduced = statement.combination[1], set(statement.reduced)

    def varies(value: ir.Value) -> bool:
        return not reduced.isdisjoint(dimensions_of(statement, value))

    factors, pending, is_scaled, is_float = list[ir.Value](), [term], False, dtype_of(term.type).is_float
    while pending and len(factors) <= 2:
        op = defining_op(value := pending.pop())
        if not varies(value):
            is_scaled = True
        elif isinstance(op, ElemwiseOp) and (
            op.kind in (Kind.MUL, Kind.NEG) or (op.kind is Kind.DIV and is_float and not varies(op.operands[1]))
        ):
            pending += list(op.operands)[::-1]
            is_scaled |= op.kind is Kind.NEG
        else:
            factors.append(value)
    casts = [op for op in map(defining_op, set(factors)) if isinstance(op, ElemwiseOp) and op.kind is Kind.CAST]
    if not is_scaled or not len(factors) == len(casts) == 2:
        return None
    types = [dtype_of(cast.operands[0].type) for cast in casts]
    if not is_float or DType.F16 in types or DType.BF16 in types:
        return factors
    if all(type_.size_bytes == 1 for type_ in types):
        journal.note(statement.op, "the tensor cores can take this product if a statement after it does the scaling")
    return None


def _build_product(statement: Structured, factors: list[ir.Value], total: Place) -> Structured:
    used = {n for factor in factors for n in inputs_behind(statement, factor)}
    # An operand that the term does not read may still give a depth its extent.
    used |= {n for n, map_ in enumerate(statement.maps) if not set(map_).isdisjoint(statement.reduced)}
    places = {statement.body.arguments[n]: places_of(statement)[n] for n in sorted(used)}

    def body(elements: Mapping[Place, ir.Value]) -> ir.Value:
        known = {argument: elements[place] for argument, place in places.items()}
        term = build.elemwise(Kind.MUL, *(compute(statement, factor, known) for factor in factors))
        return build.elemwise(Kind.ADD, elements[total], term)

    return build_at([*places.values(), total], body)


def _build_scaling(statement: Structured, factors: list[ir.Value], total: Place, fill: Structured | None) -> Structured:
    """With no depth there are no terms: the scaling may be infinite then, and need not lie inside its tensor."""
    assert statement.combination is not None
    term, output, facts = statement.combination[1], places_of(statement)[-1], Facts(statement.op)
    depths = [statement.extents[d] for d in statement.reduced]
    doubtful = [depth for depth in depths if facts.interval(depth).low < 1]
    used = inputs_behind(statement, term, factors)
    places = {statement.body.arguments[n]: places_of(statement)[n] for n in used}
    places = {argument: (_padded(x) if doubtful else x, map_) for argument, (x, map_) in places.items()}

    def body(elements: Mapping[Place, ir.Value]) -> ir.Value:
        known = {argument: elements[place] for argument, place in places.items()}
        known |= {factors[0]: elements[total], factors[1]: build.constant(1, term.type)}
        scaled = compute(statement, term, known)
        if doubtful:
            has_terms = build.elemwise(Kind.GT, build.index(reduce(indices.minimum, doubtful)), 0)
            scaled = build.elemwise(Kind.SELECT, has_terms, scaled, build.constant(0, term.type))
        return build.elemwise(Kind.ADD, elements[output] if fill is None else compute(fill, fill.yielded, {}), scaled)

    scaling = build_at([total, *places.values(), output], body)
    if doubtful:
        pad_gathers(scaling)
    return scaling


def _padded(buffer: ir.Value) -> ir.Value:
    padded = root_of(buffer)
    for view in windows_over(buffer)[::-1]:
        edges = [Edge.PAD if cut.edge is Edge.INSIDE else cut.edge for cut in view.subscripts]
        cuts = [Subscript(cut.start, cut.extent, edge) for cut, edge in zip(view.subscripts, edges, strict=True)]
        padded = build.window(padded, cuts, view.pad)
    return padded
