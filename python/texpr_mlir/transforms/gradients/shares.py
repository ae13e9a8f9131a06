"""How the terms of a maximum, a minimum, a product or a scatter share the gradient of the element that they meet in.

Each function gives the gradient of a statement's term, and that of what its target held before.
"""

from dataclasses import replace

from texpr_mlir.dialect.ops import Kind
from texpr_mlir.transforms.gradients.adjoints import Adjoints
from texpr_mlir.transforms.gradients.boxes import is_box
from texpr_mlir.transforms.gradients.comprehensions import determines
from texpr_mlir.transforms.gradients.formulas import Formulas, indices_of
from texpr_mlir.transforms.gradients.rules import Number
from texpr_mlir.transforms.gradients.statements import Assign
from texpr_mlir.transforms.terms.algebra import Term


class Shares:
    def __init__(self, f: Formulas, adjoints: Adjoints, statement: Assign, g: Term):
        self._f, self._adjoints, self._statement = f, adjoints, statement
        self._g, self._value = Number(f, g), Number(f, f.cast(statement.value, g.type))

    def _total(self, name: str, kind: Kind, term: Number) -> Number:
        """Over all the points that meet in this one's element."""
        f, adjoints, statement = self._f, self._adjoints, self._statement
        name, ranges = f"{statement.tensor.name}_{name}", statement.ranges
        if determines(f, statement.target.indices, indices_of(ranges)) and is_box(ranges, ranges, adjoints.is_known):
            total = adjoints.held(name, term.term, ranges, statement.reduced, kind) if statement.reduced else term.term
            return Number(f, total)
        totals = adjoints.new(statement.tensor, name, f.identity(kind, term.term.type))
        element, reducer = f.redirected(statement.target, totals), kind if statement.reduced else None
        adjoints.out.append(
            replace(statement, target=element, value=term.term, reducer=reducer, combiner=kind, is_atomic=False)
        )
        return Number(f, element)

    def _count(self, condition: Number) -> Number:
        return self._g.like(1).where(condition)

    def _equally(self, best: Number, old: Number | None) -> tuple[Term, Term, Term]:
        def ties(term: Number) -> Number:
            return term.of(Kind.EQ, best).of(Kind.OR, term.of(Kind.ISNAN))

        count = self._total("ties", Kind.ADD, self._count(ties(self._value)))
        share = self._g / (count if old is None else count + self._count(ties(old)))
        return share.term, ties(self._value).term, (share.like(0) if old is None else share.where(ties(old))).term

    def of_extremum(self, kind: Kind, old: Term | None) -> tuple[Term, Term, Term]:
        """With the condition under which a term has its share."""
        held = None if old is None else Number(self._f, self._f.cast(old, self._g.term.type))
        best = self._total("best", kind, self._value)
        return self._equally(best if held is None else best.of(kind, held), held)

    def of_winners(self, new: Term) -> tuple[Term, Term, Term]:
        """Of a scatter under `=`, whose target now holds `new`."""
        return self._equally(Number(self._f, self._f.cast(new, self._g.term.type)), None)

    def of_product(self, old: Term | None) -> tuple[Term, Term, Term]:
        """Each term takes the product of the others. Zeros stay apart, and a lone one is found by their sum."""
        f, g = self._f, self._g
        held = g.like(1) if old is None else Number(f, f.cast(old, g.term.type))

        def parts(term: Number) -> list[Number]:
            is_zero = term.of(Kind.EQ, 0)
            return [term.like(1).where(is_zero, term), self._count(is_zero), term.where(is_zero)]

        kinds = {"rest": Kind.MUL, "zeros": Kind.ADD, "nought": Kind.ADD}
        totals = [
            self._total(name, kind, part) for (name, kind), part in zip(kinds.items(), parts(self._value), strict=True)
        ]
        if old is not None:
            totals = [
                total.of(kind, part) for total, kind, part in zip(totals, kinds.values(), parts(held), strict=True)
            ]

        def others(term: Number) -> Term:
            (rest, zeros, nought), own = totals, parts(term)
            factor = g.like(1).where(zeros.of(Kind.EQ, own[1]), (nought - own[2]).where(zeros.of(Kind.EQ, own[1] + 1)))
            return (g * (rest / own[0] * factor)).term

        return others(self._value), f.truth(), others(held)
