"""Compute on its own an element that data picks from a large product, so that the product need not be stored.

s(m, c) +=! x(m, k) * w(c, k)          s(m, c) +=! x(m, k) * w(c, k)
y(m) = z(m) - s(m, label(m))     =>    s_picked(m) +=! x(m, k) * w(label(m), k)
                                       y(m) = z(m) - s_picked(m)

The gradient still goes to `s`, where it joins that of the other elements with no scatter.
"""

import functools
from collections.abc import Collection, Sequence
from dataclasses import replace

from texpr_mlir.dialect.ops import Edge, Kind
from texpr_mlir.transforms.gradients.boxes import box_over, is_box
from texpr_mlir.transforms.gradients.families import Families, is_pick
from texpr_mlir.transforms.gradients.formulas import Formulas, Range, Tensor, tensor_of
from texpr_mlir.transforms.gradients.statements import Assign, Let, Statement, definitions_in
from texpr_mlir.transforms.terms.algebra import Form, Term, reads_in


def with_picks_apart(f: Formulas, block: Sequence[Statement], arguments: Collection[Tensor]) -> list[Statement]:
    families = Families(f, block, definitions_in(block), arguments)
    wide = {
        t: families.defined[t] for family in families.found(lambda _: False, with_picks=True) for t in family.tensors
    }
    found, read, is_stale = list[Statement](), set[Tensor](), False
    for statement in block:
        if (
            isinstance(statement, Assign)
            and not is_stale
            and is_box(statement.domain, statement.domain, lambda _: False)
        ):
            with statement.origin:
                found.append(replace(statement, value=_Picker(f, statement, wide, found).apart(statement.value, ())))
        else:
            found.append(statement)
        is_stale |= not read.isdisjoint(statement.writes)
        read.update(statement.reads if statement in wide.values() else ())
    return found


class _Picker:
    def __init__(self, f: Formulas, statement: Assign, wide: dict[Tensor, Assign], out: list[Statement]):
        self._f, self._statement, self._wide, self._out = f, statement, wide, out
        self.apart = functools.cache(self._apart)

    def _is_pick(self, read: Term) -> bool:
        return tensor_of(read) in self._wide and is_pick(read, self._statement) and Edge.PAD not in read.detail.edges

    def _apart(self, term: Term, guards: tuple[Term, ...], is_nested: bool = False) -> Term:
        f = self._f
        if not any(map(self._is_pick, reads_in([term]))):
            return term
        if term.kind is Form.READ and self._is_pick(term):
            return self._element(term, guards) if is_nested else f.posing(self._element(term, guards), term)
        first = self.apart(term.operands[0], guards, is_nested)
        tests = [(first,), (f.apply(Kind.NOT, first),)] if term.kind is Kind.SELECT else [()] * len(term.operands)
        rest = [
            self.apart(operand, (*guards, *own), is_nested)
            for operand, own in zip(term.operands[1:], tests, strict=False)
        ]
        return f.like(term, [first, *rest])

    def _element(self, read: Term, guards: tuple[Term, ...]) -> Term:
        f, maker = self._f, self._wide[tensor_of(read)]
        places = {
            index.detail: at
            for index, at in zip(maker.target.indices, read.indices, strict=True)
            if index.number is None
        }
        reduced = tuple(
            Range(f.new_index(f.labels[r.index]), f.at(r.lower, places), f.at(r.upper, places)) for r in maker.reduced
        )
        places |= {old.index: f.index(new.index) for old, new in zip(maker.reduced, reduced, strict=True)}
        value = self.apart(f.at(maker.value, places), guards, True)
        if maker.reducer is None:
            return value
        domain = self._statement.domain
        element = box_over(f, f"{tensor_of(read).name}_picked", read, domain, (), lambda _: False)
        self._out += [Let(tensor_of(element)), Assign(element, f.where(guards, value), domain, reduced, maker.reducer)]
        return element
