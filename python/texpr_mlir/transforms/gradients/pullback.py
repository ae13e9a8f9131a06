"""Take a gradient from the value of one statement to what it reads."""

from collections.abc import Callable, Container, Sequence
from dataclasses import replace
from functools import reduce

from mlir import ir

from texpr_mlir.base.dtypes import DType
from texpr_mlir.dialect.ops import Kind
from texpr_mlir.transforms.gradients.activity import carriers, carrying
from texpr_mlir.transforms.gradients.adjoints import Adjoints, Flow
from texpr_mlir.transforms.gradients.formulas import Formulas, Range, indices_of, is_posing, tensor_of, uncast, working
from texpr_mlir.transforms.gradients.rules import gradients_of
from texpr_mlir.transforms.gradients.statements import Assign
from texpr_mlir.transforms.terms.algebra import Form, Term, factors_of, reads_in


class NoRule(Exception):
    """It holds the call that has none."""


def pull_back(
    f: Formulas, adjoints: Adjoints, root: Term, flow: Flow, source_of: Callable[[Term], Term | None]
) -> None:
    """`source_of` gives the read that takes the gradient of a read, if any does."""
    active: dict[Term, None] = {}
    for term in carrying(root):
        if (term.kind is Form.READ and source_of(term) is not None) or any(own in active for own in carriers(term)):
            active[term] = None
    flows = {root: [flow]}
    for term in reversed(active):
        for own in _merged(f, flows.pop(term, [])):
            if term.kind is Form.READ and (source := source_of(term)) is not None:
                adjoints.add(source, own)
            elif term.kind is not Form.READ and uncast(term).kind is not Form.READ:
                own = adjoints.narrowed(own, term, _name_for(term, active, source_of))
            for operand, passed in _passed(f, term, own):
                flows.setdefault(operand, []).append(passed)


def _name_for(term: Term, active: Container[Term], source_of: Callable[[Term], Term | None]) -> str:
    sources = [source_of(read) for read in reads_in([term]) if read in active]
    return "_".join(["d", *dict.fromkeys(tensor_of(read).name for read in sources[:2] if read is not None)])


def _passed(f: Formulas, term: Term, flow: Flow) -> list[tuple[Term, Flow]]:
    def under(condition: Term) -> Flow:
        return replace(flow, guards=(*flow.guards, condition))

    if term.kind is Form.READ:
        return [(term.pad, under(f.apply(Kind.NOT, f.both(f.inside(term)))))] if term.pad.has_data else []
    if term.kind is Kind.SELECT:
        condition, then, otherwise = term.operands
        return [(then, under(condition)), (otherwise, under(f.apply(Kind.NOT, condition)))]
    if term.kind is Kind.CAST or is_posing(term):
        return [(term.operands[-1], replace(flow, value=f.cast(flow.value, working(term.operands[-1].type))))]
    if term.kind is Form.CALL:
        raise NoRule(term.detail)
    pairs = zip(term.operands, gradients_of(f, term, flow.value), strict=True)
    return [(operand, replace(flow, value=value)) for operand, value in pairs if value.number != 0]


def _merged(f: Formulas, flows: Sequence[Flow]) -> list[Flow]:
    """One for each domain, so that the work grows with the terms and not with the paths through them."""
    by_domain: dict[tuple[Range, ...], list[Flow]] = {}
    for flow in flows:
        by_domain.setdefault(flow.domain, []).append(flow)
    merged = []
    for domain, own in by_domain.items():
        columns = zip(*(flow.guards for flow in own), strict=False)
        count = next((n for n, column in enumerate([*columns, ()]) if len(set(column)) != 1))
        rests = [flow.guards[count:] for flow in own]
        value = f.sum_of([f.where(rest, flow.value) for rest, flow in zip(rests, own, strict=True)], own[0].value.type)
        tests = [f.both(rest) for rest in rests]
        is_always = not all(rests) or any(f.apply(Kind.NOT, test) in tests for test in tests)
        either = [] if is_always else [reduce(lambda one, other: f.apply(Kind.OR, one, other), dict.fromkeys(tests))]
        merged.append(Flow(value, (*own[0].guards[:count], *either), domain))
    return merged


def product_factors(statement: Assign) -> list[Term]:
    """Two factors of a sum of which each has an index of the result that the other lacks, if there are such."""
    value, kept, summed = statement.value, indices_of(statement.ranges), indices_of(statement.reduced)
    while value.kind is Kind.SELECT and value.operands[2].number == 0:
        value = value.operands[1]
    factors = [term for _, term in factors_of(value, lambda term: term.kind in (Kind.MUL, Kind.DIV))]
    factors = [factor for factor in factors if factor.dimensions & summed and statement.reducer is Kind.ADD]
    pairs = [[one, other] for one in factors for other in factors]
    found = [p for p in pairs if kept & p[0].dimensions - p[1].dimensions and kept & p[1].dimensions - p[0].dimensions]
    return max(found, key=lambda pair: sum(_narrow_type(factor) is not None for factor in pair), default=[])


def _narrow_type(factor: Term) -> ir.Type | None:
    if factor.kind is Kind.SELECT and factor.operands[2].number == 0:
        return _narrow_type(factor.operands[1])
    is_narrow = factor.kind is Kind.CAST and factor.operands[0].dtype in (DType.F16, DType.BF16)
    return factor.operands[0].type if is_narrow else None


def rounding_of(statement: Assign) -> ir.Type | None:
    """The type to which the gradient that enters a product is rounded, for the tensor cores."""
    types = [_narrow_type(factor) for factor in product_factors(statement)]
    is_narrow = bool(types) and all(type_ is not None and type_ == types[0] for type_ in types)
    return types[0] if is_narrow and statement.value.dtype is DType.F32 else None
