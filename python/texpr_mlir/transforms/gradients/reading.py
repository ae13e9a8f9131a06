"""Read a function as statements."""

import itertools
import re
from bisect import bisect_right
from collections.abc import Sequence

from mlir import ir
from mlir.dialects import func, scf

from texpr_mlir.analysis.accesses import accesses_in
from texpr_mlir.analysis.stages import stages_of
from texpr_mlir.dialect import gradients, ops
from texpr_mlir.dialect.buffers import extents_of, root_of
from texpr_mlir.dialect.describe import name_of
from texpr_mlir.dialect.gradients import asks_for_gradients, is_call
from texpr_mlir.dialect.hints import ASKED, origin_of
from texpr_mlir.dialect.ops import Kind, defining_op, literal_of
from texpr_mlir.dialect.places import error_at
from texpr_mlir.dialect.signature import Role, arguments_of, as_argument
from texpr_mlir.dialect.traverse import blocks_of, is_pure, nested, only_reads, users_of
from texpr_mlir.dialect.types import Index, is_buffer
from texpr_mlir.transforms.gradients.comprehensions import gathered, joined
from texpr_mlir.transforms.gradients.formulas import Formulas, Range, Tensor
from texpr_mlir.transforms.gradients.statements import (
    Assign,
    Branch,
    Cut,
    Derivative,
    Grad,
    Let,
    Loop,
    Opaque,
    Repeat,
    Statement,
    set_to,
)
from texpr_mlir.transforms.terms.algebra import Term

HEADER = (ops.ShapeOp, ops.RequireOp, func.ReturnOp)  # They stay where they are.
_OF_THE_HOST = (ops.AlignedOp, ops.MultiprocessorsOp)
_OF_A_DERIVATIVE = (gradients.DERIVATIVE, gradients.SEEDS, gradients.GIVES)  # They are read with its `scf.if`.
_IN_OPERANDS = ("static_extents", "static_bounds", "operandSegmentSizes", "labels")


class Reader:
    def __init__(self, f: Formulas, function: func.FuncOp):
        self._f, self._function = f, function
        self._terms: dict[ir.Value, Term] = {}
        self.tensors: dict[ir.Value, Tensor] = {}
        self.differentiable: dict[str, Tensor] | None = None  # What `@differentiable` names.
        self._named: set[int] = set()  # The axes that have taken the name of an index.
        self._is_read_once: set[Tensor] = set()
        self._stages, self._cuts = stages_of(function), itertools.count()

    def read(self) -> list[Statement]:
        for argument, value in arguments_of(self._function):
            if is_buffer(value):
                extents = [self.term(extent) for extent in extents_of(value)]
                self.tensors[value] = self._f.tensor(argument.label or argument.name, value.type.element_type, extents)
        return self._block(self._function.entry_block)

    def term(self, value: Index) -> Term:
        f = self._f
        if isinstance(value, int):
            return f.constant(value)
        if value not in self._terms:  # The extent of an argument, or a constant.
            op = defining_op(value)
            is_leaf = op is None or literal_of(value) is not None or isinstance(op, _OF_THE_HOST)
            self._terms[value] = f.value(value) if is_leaf else self._value(op)
        return self._terms[value]

    def _value(self, op: ir.OpView) -> Term:
        f = self._f
        if isinstance(op, scf.IfOp):
            for inner in (inner for block in blocks_of(op) for inner in list(block)[:-1]):
                self._define(inner)
            sides = [self.term(list(block)[-1].operands[0]) for block in blocks_of(op)]
            return f.apply(Kind.SELECT, self.term(op.operands[0]), *sides)
        if isinstance(op, ops.ViewOp):
            return self._access(op.base, op.subscripts, op.pad)
        operands = [self.term(operand) for operand in op.operands]
        if isinstance(op, ops.ElemwiseOp):  # The overhang of tiles has been made explicit.
            return f.apply(Kind.CDIV if op.kind is Kind.TILES else op.kind, *operands, result=op.result.type)
        return f.posing(*operands) if is_call(op, gradients.POSING) else f.call(op, operands)

    def _access(self, base: ir.Value, subscripts: Sequence[ops.Subscript], pad: ir.Value | None = None) -> Term:
        at, edges = [self.term(s.start) for s in subscripts], [s.edge for s in subscripts]
        for axis, index in zip(self.tensors[base].axes, at, strict=True):
            moving = (
                min(index.dimensions, default=None) if len(index.dimensions) == 1 or index.kind is Kind.ADD else None
            )
            if moving is not None and not index.has_data and axis not in self._named:
                self._f.labels[axis] = self._f.labels[moving]
                self._named.update([] if re.fullmatch(r"i\d+", self._f.labels[axis]) else [axis])
        return self._f.element(self.tensors[base], at, edges, pad and self.term(pad))

    def _define(self, op: ir.OpView) -> None:
        with op.location:
            self.term(op.results[0])

    def _block(self, block: ir.Block) -> list[Statement]:
        found, fleeting = list[Statement](), _fleeting_reads(block)
        for op in block:
            with origin_of(op):
                if _gives_term(op):
                    self._define(op)
                    if op.results[0] in fleeting:
                        self._terms[op.results[0]] = self._held(self.term(op.results[0]), op, found)
                else:
                    self._statement(op, found)
        return joined(self._f, found, self._is_read_once)

    def _held(self, term: Term, op: ir.OpView, found: list[Statement]) -> Term:
        name = f"{name_of(root_of(op.base))}_value" if isinstance(op, ops.ViewOp) else "v"
        held = self._f.tensor(name, term.type, [], is_value=True)
        found += [Let(held), set_to(self._f, held, term)]
        return self._f.element(held)

    def _statement(self, op: ir.OpView, found: list[Statement]) -> None:
        f = self._f
        if isinstance(op, (*HEADER, scf.YieldOp, scf.ConditionOp)) or is_call(op, *_OF_A_DERIVATIVE):
            return
        if isinstance(op, ops.LetOp | ops.ViewOp):
            found.append(Let(self.tensors.setdefault(op.result, self._declared(op))))
        elif isinstance(op, ops.AliasOp):
            raise error_at(op, "`alias` cannot stand in a function that takes gradients")
        elif isinstance(op, ops.BindOp) and self._stages and op.base == self._stages.found:
            found.append(Cut(f.value(self._stages.sizes[next(self._cuts)]), self.term(op.value)))
        elif isinstance(op, ops.BindOp) and op.is_fill:
            found.append(set_to(f, self.tensors[op.base], self.term(op.value), op.combiner))
        elif isinstance(op, ops.BindOp):
            target = self._access(op.base, op.subscripts)
            found.append(Assign(target, self.term(op.value), combiner=op.combiner, is_atomic=bool(op.atomic)))
        elif is_call(op, gradients.GRAD):
            loss, *rest = (self.tensors[value] for value in op.inputs)
            found.append(Grad(loss, *_halves(rest)))
        elif is_call(op, gradients.DIFFERENTIABLE):
            self.differentiable = dict(
                zip(op.text.value.split(","), map(self.tensors.__getitem__, op.inputs), strict=True)
            )
        elif isinstance(op, scf.IfOp) and is_call(defining_op(op.operands[0]), gradients.DERIVATIVE):
            found.append(self._derivative(op))
        elif what := _why_opaque(op):
            self._opaque(op, what, found)
        elif isinstance(op, scf.IfOp):
            self._branch(op, found)
        elif isinstance(op, scf.WhileOp):
            test, body = blocks_of(op)
            holds, statements = f.tensor("holds", list(test)[-1].operands[0].type, []), self._block(test)
            statements.append(set_to(f, holds, self.term(list(test)[-1].operands[0])))
            found += [Let(holds), Repeat(tuple(statements), holds, tuple(self._block(body)))]
        else:
            found += gathered(f, self._loop(op))

    def _declared(self, op: ops.LetOp | ops.ViewOp) -> Tensor:
        f, element = self._f, op.result.type.element_type
        extents, name = [self.term(n) for n in extents_of(op.result)], name_of(root_of(op.result)) or "t"
        if isinstance(op, ops.LetOp):
            made = f.tensor(name, element, extents, attributes=_attributes(op))
            self._is_read_once.update([made] * (sum(not isinstance(u, ops.BindOp) for u in users_of(op.result)) == 1))
            return made
        spanned = tuple(subscript.extent is not None for subscript in op.subscripts)
        return f.tensor(name, element, extents, window=self._access(op.base, op.subscripts, op.pad), spanned=spanned)

    def _loop(self, op: ops.ParOp | ops.SeqOp) -> Loop:
        f, ranges = self._f, list[Range]()
        bounds = [(0, n, 1) for n in op.extents] if isinstance(op, ops.ParOp) else [op.bounds]
        for argument, own in zip(op.body.arguments, bounds, strict=True):
            index, (lower, upper, step) = f.new_index(name_of(argument) or "i"), map(self.term, own)
            self._terms[argument] = f.index(index)
            if step.number != 1:
                self._terms[argument] = f.plus(lower, f.times(f.index(index), step))
                lower, upper = f.constant(0), f.apply(Kind.CDIV, f.apply(Kind.SUB, upper, lower), step)
            ranges.append(Range(index, lower, upper))
        body = tuple(self._block(op.body))
        if isinstance(op, ops.SeqOp) and op.until is not None:  # It holds a `grad`.
            body = (Branch(f.apply(Kind.NOT, f.element(self.tensors[op.until])), body),)
        return Loop(tuple(ranges), body, isinstance(op, ops.ParOp), attributes=_attributes(op))

    def _branch(self, op: scf.IfOp, found: list[Statement]) -> None:
        f, sides = self._f, list[tuple[Statement, ...]]()
        chosen = [f.tensor("chosen", result.type, []) for result in op.results]
        for block in blocks_of(op):
            statements = self._block(block)
            gives = zip(chosen, list(block)[-1].operands, strict=True)
            sides.append((*statements, *(set_to(f, tensor, self.term(value)) for tensor, value in gives)))
        found += [*map(Let, chosen), Branch(self.term(op.operands[0]), *sides)]
        self._terms.update(zip(op.results, map(f.element, chosen), strict=True))

    def _derivative(self, op: scf.IfOp) -> Derivative:
        rule = self._block(op.then_block)
        (outputs, seeds), (inputs, given) = (
            _halves([self.tensors[value] for value in call.inputs])
            for call in op.then_block
            if is_call(call, gradients.SEEDS, gradients.GIVES)
        )
        rule = [statement for statement in rule if not (isinstance(statement, Let) and statement.tensor in seeds)]
        return Derivative(inputs, outputs, seeds, given, tuple(rule))

    def _opaque(self, op: ir.OpView, what: str, found: list[Statement]) -> None:
        f, inner = self._f, nested(op)
        own = {v for each in inner for v in (*each.results, *(a for b in blocks_of(each) for a in b.arguments))}
        captured = tuple(dict.fromkeys(value for each in inner for value in each.operands if value not in own))
        given = tuple(self.tensors[value] if is_buffer(value) else self.term(value) for value in captured)
        written = {access.root for access in accesses_in(op) if access.writes}
        changed = tuple(self.tensors[v] for v in captured if is_buffer(v) and root_of(v) in written)
        results = tuple(f.tensor("v", result.type, [], is_value=True) for result in op.results)
        has_effects = not op.regions and not written  # A barrier, say.
        has_effects |= any(isinstance(each, ops.InstructionOp) and not each.pure for each in inner)
        found += [*map(Let, results), Opaque(op, what, captured, given, changed, results, has_effects)]
        self._terms.update(zip(op.results, map(f.element, results), strict=True))


def _halves(items: Sequence[Tensor]) -> tuple[tuple[Tensor, ...], tuple[Tensor, ...]]:
    return tuple(items[: len(items) // 2]), tuple(items[len(items) // 2 :])


def _attributes(op: ir.OpView) -> dict[str, ir.Attribute]:
    return {name: op.attributes[name] for name in op.attributes if name not in (*_IN_OPERANDS, ASKED)}


def _gives_term(op: ir.OpView) -> bool:
    if is_call(op, gradients.DERIVATIVE) or len(op.results) != 1 or is_buffer(op.results[0]):
        return False
    has_slices = bool(op.regions) and any(view.is_window for view in nested(op, ops.ViewOp))
    return (is_pure(op) or only_reads(op)) and not has_slices


def _why_opaque(op: ir.OpView) -> str | None:
    if asks_for_gradients(op) and isinstance(op, ops.ParOp | ops.SeqOp | scf.IfOp | scf.WhileOp):
        return None
    if isinstance(op, scf.WhileOp):
        return "a `while`"
    if isinstance(op, ops.SeqOp) and op.until is not None:
        return "a loop with a `break` or a `return`"
    if not isinstance(op, ops.ParOp | ops.SeqOp | scf.IfOp) or getattr(op, "scope", None) is not None:
        return "explicit control"
    return None


def _fleeting_reads(block: ir.Block) -> set[ir.Value]:
    """The values that a term cannot stand for: the memory that they read may change before they are used."""
    listed = list(block)
    writes: dict[ir.Value, list[float]] = {}
    for position, op in enumerate(listed):
        if not _gives_term(op):
            is_late = isinstance(op, ops.BindOp) and not (op.is_fill and op.base.type.rank)  # After all its reads.
            for root in {access.root for access in accesses_in(op) if access.writes}:
                writes.setdefault(root, []).append(position + 0.5 * is_late)
    last: dict[ir.Value, float] = {}  # Infinite for what a shape depends on, since the way back needs that again.
    fleeting = set()
    for position, op in reversed(list(enumerate(listed))):
        used = last.get(op.results[0], -1) if _gives_term(op) else position
        if _gives_term(op):
            roots = {root_of(view.base) for view in nested(op, ops.ViewOp)}
            later = [own[bisect_right(own, position) :] for root in roots if (own := writes.get(root))]
            may_change = used == float("inf") and any(
                getattr(as_argument(r), "role", None) is not Role.IN for r in roots
            )
            if may_change or any(own and own[0] <= used for own in later):
                fleeting.add(op.results[0])
                used = position
        for inner in nested(op) if op.regions else [op]:
            is_shape = isinstance(inner, ops.LetOp) or (isinstance(inner, ops.ViewOp) and inner.is_window)
            for value in inner.operands:
                last[value] = max(last.get(value, -1), float("inf") if is_shape else used)
    return fleeting
