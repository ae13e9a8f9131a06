"""Turn loops, conditions and indices into integer constraints for isl.

Whatever is not affine (data, a product of indices) becomes a variable that is freer than the value it stands for.
So the constraints allow everything that can happen, and `exact` says whether they allow nothing more.
"""

import functools
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any

from mlir import ir
from mlir.dialects import scf

from texpr_mlir.analysis.expressions import Apply, Dimension, leaves, poly_of
from texpr_mlir.analysis.facts import branches_around, requirements_of
from texpr_mlir.analysis.invariance import is_function_of_sizes, slice_of
from texpr_mlir.analysis.poly import Monomial, Poly
from texpr_mlir.dialect.ops import ElemwiseOp, ExitOp, Kind, ParOp, Scope, SeqOp, defining_op, literal_of
from texpr_mlir.dialect.scopes import launch_of
from texpr_mlir.dialect.signature import as_argument
from texpr_mlir.dialect.structured import GenericOp, IndexOp, Structured
from texpr_mlir.dialect.traverse import ancestors, is_defined_in, nested
from texpr_mlir.dialect.types import dtype_of, is_index

_RELATIONS = {Kind.EQ: "=", Kind.NE: "!=", Kind.LT: "<", Kind.LE: "<=", Kind.GT: ">", Kind.GE: ">="}
_OPPOSITES = {"=": "!=", "!=": "=", "<": ">=", "<=": ">", ">": "<=", ">=": "<"}
TRUE, FALSE = "0 = 0", "0 = 1"
# isl expands disjunctions into a sum of products, so each one can double its work.
MAX_DISJUNCTIONS = 8
_MAX_CONDITION_DEPTH = 8
_MAX_QUOTIENTS = 4  # In one comparison of sizes.
_MAX_BRANCHES = 16  # Around one op, counted from the innermost.


class Constraints:
    """A conjunction. Values that are defined inside `scope` have a variable for each `copy`; others are shared."""

    def __init__(self, scope: ir.OpView | None = None, disjunctions: int = MAX_DISJUNCTIONS):
        self._scope = scope
        self._variables: dict[tuple[Any, int], str] = {}
        self._disjunctions = disjunctions  # That it may still take.
        self.inner: list[str] = []  # The variables of values inside the scope.
        self.outer: list[str] = []
        self.sizes: dict[str, ir.Value] = {}
        self.facts: list[str] = []
        self.outer_facts: list[str] = []  # What defines the outer variables.
        self.exact = True
        self.exact_inside = True

    def loosen(self, *, inside: bool = True) -> None:
        self.exact = False
        self.exact_inside = self.exact_inside and not inside

    def fresh(self) -> str:
        self.inner.append(f"x{len(self.inner)}")
        return self.inner[-1]

    def term(self, poly: Poly, copy: int = 0) -> str:
        parts = [f"{factor}*{self._monomial(m, copy)}" if m else str(factor) for m, factor in poly.terms.items()]
        return f"({' + '.join(parts) or 0})"

    def within(self, index: Poly, extent: Poly, copy: int = 0) -> str:
        return f"0 <= {self.term(index, copy)} < {self.term(extent, copy)}"

    def enter(self, op: ir.OpView, copy: int = 0, *, only_scope: bool = False) -> None:
        """Add what holds whenever `op` runs: the ranges of its loops, its conditions and the requirements."""
        around = list(ancestors(op))
        if only_scope:
            around = around[: 0 if op == self._scope else around.index(self._scope) + 1]
        for outer in around:
            if isinstance(outer, ParOp):
                for index, extent in zip(outer.indices, outer.extents, strict=True):
                    self.facts.append(self.within(Poly.atom(index), poly_of(extent), copy))
                if outer.scope is Scope.THREAD and nested(launch_of(outer), ExitOp):  # Some take no more iterations.
                    self.loosen()
            elif isinstance(outer, SeqOp):
                self._enter_seq(outer, copy)
            elif isinstance(outer, GenericOp):
                extents = Structured.of(outer).extents
                for own in nested(outer, IndexOp):
                    self.facts.append(self.within(Poly.atom(own.result), poly_of(extents[own.dim.value]), copy))
            elif isinstance(outer, scf.WhileOp):
                self.loosen()
        branches = list(islice(branches_around(op, self._scope if only_scope else None), _MAX_BRANCHES))
        if len(branches) == _MAX_BRANCHES:
            self.loosen()
        if copy == 0 and not only_scope:
            exactness = self.exact, self.exact_inside  # Whatever a requirement leaves unsaid, the stub still tests.
            self.facts += [self.condition(condition, True, copy) for condition in requirements_of(op)]
            self.exact, self.exact_inside = exactness
        self.facts += [self.condition(condition, holds, copy) for condition, holds in branches]

    def _enter_seq(self, loop: SeqOp, copy: int) -> None:
        lower, upper, step = map(poly_of, loop.bounds)
        index = self.term(Poly.atom(loop.index), copy)
        self.facts.append(f"{self.term(lower, copy)} <= {index} < {self.term(upper, copy)}")
        if step.constant is None or loop.until is not None:
            self.loosen()
        elif step.constant > 1:
            self.facts.append(f"{index} = {self.term(lower, copy)} + {step.constant}*{self.fresh()}")

    def condition(self, value: ir.Value, holds: bool, copy: int = 0, depth: int = _MAX_CONDITION_DEPTH) -> str:
        op = defining_op(value)
        if (number := literal_of(value)) is not None:
            return TRUE if bool(number) == holds else FALSE

        def part(operand: ir.Value, truth: bool = holds) -> str:
            return f"({self.condition(operand, truth, copy, depth - 1)})"

        kind = op.kind if isinstance(op, ElemwiseOp) and depth else None
        if op is not None and kind is Kind.NOT:
            return part(op.operands[0], not holds)
        if op is not None and kind in (Kind.AND, Kind.OR):
            if (kind is Kind.AND) == holds:
                return " and ".join(map(part, op.operands))
            if self._may_split():
                return f"({' or '.join(map(part, op.operands))})"
        elif op is not None and kind in _RELATIONS and not dtype_of(op.operands[0].type).is_float:
            relation = _RELATIONS[kind] if holds else _OPPOSITES[_RELATIONS[kind]]
            # That data differs from something bounds nothing, and would cost a disjunction.
            if not _is_estimate(op) and (relation != "!=" or (is_index(op.operands[0]) and self._may_split())):
                left, right = (self.term(poly_of(operand), copy) for operand in op.operands)
                return f"{left} {relation} {right}"
        elif depth and (choice := _choice(op, value)) is not None and self._may_split():
            test, if_true, if_false = choice
            return f"({part(test, True)} and {part(if_true)} or {part(test, False)} and {part(if_false)})"
        self.loosen()
        return TRUE

    def _may_split(self) -> bool:
        self._disjunctions -= 1
        return not self.is_crowded

    @property
    def is_crowded(self) -> bool:
        """Whether it has had to leave out a disjunction."""
        return self._disjunctions < 0

    def varies(self, poly: Poly) -> bool:
        return any(
            isinstance(leaf, Dimension) or (self._scope is not None and is_defined_in(leaf, self._scope))
            for leaf in leaves(poly)
        )

    def _monomial(self, monomial: Monomial, copy: int) -> str:
        inside = self.varies(Poly({monomial: 1}))
        key = (monomial, copy if inside else 0)
        if key not in self._variables:
            if inside:
                name = self.fresh()
            else:
                self.outer.append(name := f"p{len(self.outer)}")
            self._variables[key] = name
            fact, exact = self._define(name, monomial, copy)
            (self.facts if inside else self.outer_facts).append(fact)
            if not exact:
                self.loosen(inside=inside)
        return self._variables[key]

    def _define(self, name: str, monomial: Monomial, copy: int) -> tuple[str, bool]:
        """What is known of a new variable, and whether that is all there is to know."""
        (atom, power), *others = monomial
        if others or power > 1:
            return self._define_product(name, [factor for factor, _ in monomial], copy), False
        if isinstance(atom, Apply):
            return self._define_apply(name, atom, copy)
        if isinstance(atom, Dimension):
            return TRUE, True
        if _is_size(atom):
            self.sizes[name] = atom
            return f"{name} >= 0", True
        if is_index(atom):
            return TRUE, isinstance(atom, ir.BlockArgument)
        least, greatest = dtype_of(atom.type).limits
        return f"{least} <= {name} <= {greatest}", False

    def _define_product(self, name: str, factors: Sequence[Any], copy: int) -> str:
        if not all(map(_is_count, factors)):
            return TRUE
        within = " and ".join(f"1 <= {self.term(Poly.atom(factor), copy)} <= {name}" for factor in factors)
        return f"({name} = 0 or {within})" if self._may_split() else f"{name} >= 0"

    def _define_apply(self, name: str, atom: Apply, copy: int) -> tuple[str, bool]:
        a, b, divisor = self.term(atom.left, copy), self.term(atom.right, copy), atom.right.constant
        if atom.kind in (Kind.MIN, Kind.MAX):
            relation = "<=" if atom.kind is Kind.MIN else ">="
            bounded = f"{name} {relation} {a} and {name} {relation} {b}"
            return (f"{bounded} and ({name} = {a} or {name} = {b})", True) if self._may_split() else (bounded, False)
        if divisor is not None and divisor > 0:
            forms = {Kind.DIV: f"floor({a}/{divisor})", Kind.CDIV: f"ceil({a}/{divisor})"}
            return f"{name} = {forms.get(atom.kind, f'{a} mod {divisor}')}", True
        if not self._may_split():
            return TRUE, False
        if atom.kind is Kind.REM:
            return f"(0 <= {name} < {b} or {b} <= {name} <= 0)", False
        return f"(0 <= {name} <= {a} or {a} < 0 or {b} < 0)", False

    def as_set(self, *more: str, parameters: Iterable[str] = (), dimensions: Sequence[str] | None = None) -> str:
        """The set, in isl's notation. Variables that are neither parameters nor dimensions are quantified."""
        names = list(parameters)
        rest = [name for name in (*self.outer, *self.inner) if name not in names]
        shown = rest if dimensions is None else list(dimensions)
        body = " and ".join(f"({fact})" for fact in (*self.outer_facts, *self.facts, *more, TRUE))
        if hidden := [name for name in rest if name not in shown]:
            body = f"exists ({', '.join(hidden)} : {body})"
        return f"[{', '.join(names)}] -> {{ [{', '.join(shown)}] : {body} }}"

    def allows(self, *more: str) -> bool:
        """Whether anything meets the constraints together with `more`."""
        return not _is_empty(self.as_set(*more))

    def example(self, *more: str) -> dict[str, int]:
        """A value for each variable, small where it can be, that meets the constraints together with `more`."""
        names, region = [*self.outer, *self.inner], parse_set(self.as_set(*more))
        for reach in (4, 64, 2**64):
            box = parse_set(
                f"{{ [{', '.join(names)}] : {' and '.join(f'-{reach} <= {n} <= {reach}' for n in names) or TRUE} }}"
            )
            if not (near := region.intersect(box)).is_empty():
                break
        point = near.lexmin().sample_point()
        return {name: point.get_coordinate_val(isl().dim_type.set, n).to_python() for n, name in enumerate(names)}

    def variable(self, value: ir.Value, copy: int = 0) -> str:
        return self._monomial(frozenset({(value, 1)}), copy)


def _is_estimate(comparison: ElemwiseOp) -> bool:
    """Whether it is a long formula of sizes, such as a guard's costs. That bounds no index, and isl takes seconds."""
    steps = slice_of(comparison.operands, lambda _: False)
    quotients = sum(isinstance(op, ElemwiseOp) and op.kind in (Kind.DIV, Kind.CDIV) for op in steps)
    return quotients > _MAX_QUOTIENTS and all(map(is_function_of_sizes, comparison.operands))


def _is_size(atom: Any) -> bool:
    return isinstance(atom, ir.Value) and is_index(atom) and as_argument(atom) is not None


def _is_count(atom: Any) -> bool:
    """Whether the atom is plainly never negative."""
    return _is_size(atom) or (isinstance(atom, Apply) and atom.kind is Kind.MAX and atom.right == 0)


def _choice(op: ir.OpView | None, value: ir.Value) -> tuple[ir.Value, ir.Value, ir.Value] | None:
    """The test and the two sides of a `select`, or of an `scf.if` that gives `value`."""
    if isinstance(op, ElemwiseOp) and op.kind is Kind.SELECT:
        return op.operands[0], op.operands[1], op.operands[2]
    if not isinstance(op, scf.IfOp):
        return None
    if_true, if_false = (list(region.blocks[0])[-1].operands[value.result_number] for region in op.regions)
    return op.operands[0], if_true, if_false


def isl() -> Any:
    """The module, imported on first use: most programs are settled without it, and it is slow to load."""
    import islpy

    return islpy


def parse_set(text: str) -> Any:
    return isl().Set(text)


@functools.lru_cache(maxsize=4096)
def _is_empty(text: str) -> bool:
    return bool(parse_set(text).is_empty())
