"""Write the way back through a block.

A loop or a branch goes back through its body in the same way, after repeating the statements that make the body's own
tensors. `keeping.py` then says which of a block's tensors are computed again.
"""

from collections.abc import Callable, Collection, Container, Sequence
from dataclasses import replace

from mlir import ir

from texpr_mlir.base.errors import CompileError
from texpr_mlir.dialect.hints import Origin
from texpr_mlir.dialect.instructions import EXTERN_PREFIX
from texpr_mlir.dialect.ops import Kind
from texpr_mlir.transforms.gradients.activity import Activity, error_in
from texpr_mlir.transforms.gradients.adjoints import Adjoints, Flow
from texpr_mlir.transforms.gradients.boxes import as_box, is_box
from texpr_mlir.transforms.gradients.comprehensions import determines
from texpr_mlir.transforms.gradients.formulas import Formulas, Range, Tensor, indices_of, tensor_of, working
from texpr_mlir.transforms.gradients.keeping import Keeping
from texpr_mlir.transforms.gradients.pruning import only_writing
from texpr_mlir.transforms.gradients.pullback import NoRule, pull_back, rounding_of
from texpr_mlir.transforms.gradients.shares import Shares
from texpr_mlir.transforms.gradients.slices import Slices
from texpr_mlir.transforms.gradients.softmaxes import Softmaxes
from texpr_mlir.transforms.gradients.statements import (
    Assign,
    Branch,
    Derivative,
    Let,
    Loop,
    Opaque,
    Renaming,
    Repeat,
    Statement,
    declared_in,
    definitions_in,
    set_to,
    walk,
    writers_of,
)
from texpr_mlir.transforms.gradients.tapes import Tapes
from texpr_mlir.transforms.terms.algebra import Term

_OWN_DERIVATIVE = "put it in a function that names its `@derivative`, or keep the gradient from it with `stop_grad`"


class Reversal:
    """`observed` are the tensors whose gradients are given or wanted, and `losses` the former."""

    def __init__(self, f: Formulas, tapes: Tapes, activity: Activity, losses: Collection[Tensor], keeping: Keeping):
        self._f, self._tapes, self._activity, self._losses, self._keeping = f, tapes, activity, losses, keeping
        self._depth = 0  # Of the block that is being written.

    def block(
        self,
        block: Sequence[Statement],
        adjoints: Adjoints,
        observed: Container[Tensor] = (),
        visit: Callable[[Statement | None], None] = lambda _: None,
    ) -> dict[Statement, list[Statement]]:
        """Fill `adjoints.out`. Gives what must follow some statements. `visit` comes before each, and at the end."""
        adjoints.shaping = self._tapes.shaping
        found, given = set[Statement](), {*adjoints.terms, *adjoints.buffers}
        self._activity.gather(block, set(given), found)
        defined = {tensor: own for tensor, own in definitions_in(block).items() if own in self._tapes.original}
        softmaxes = Softmaxes(
            self._f, block, defined, found, lambda t: t in observed or t in given or t not in adjoints.own
        )
        for statement in reversed(block):
            with Origin(statement.origin.location):  # What was asked of it is not asked of its gradient.
                visit(statement)
                if statement in found or isinstance(statement, Let):
                    self._statement(statement, adjoints, softmaxes)
        visit(None)
        return self._keeping.settle(block, adjoints, softmaxes)

    def _statement(self, statement: Statement, adjoints: Adjoints, softmaxes: Softmaxes) -> None:
        f, activity = self._f, self._activity
        if isinstance(statement, Let):
            if (tensor := statement.tensor).window is not None and tensor in adjoints:
                adjoints.add(f.in_base(f.element(tensor)), Flow(adjoints.value(tensor), (), f.ranges_of(tensor)))
            adjoints.drop(tensor)
        elif isinstance(statement, Loop | Branch):
            self._compound(statement, adjoints)
        elif isinstance(statement, Repeat):
            if any(activity.varied[s].intersection(activity.inputs(s)) for s in walk([statement])):
                raise self._refusal(statement, "a `while`", list(statement.writes))
        elif not (outputs := [tensor for tensor in activity.outputs(statement) if tensor in adjoints]):
            return
        elif isinstance(statement, Assign):
            self._assign(statement, adjoints, softmaxes)
        elif isinstance(statement, Derivative):
            self._derivative(statement, adjoints)
        elif isinstance(statement, Opaque) and activity.varied[statement] - {*statement.results}:
            raise self._refusal(statement, statement.what, outputs)

    def _refusal(self, statement: Statement, what: str, outputs: Sequence[Tensor]) -> CompileError:
        way = self._activity.path(self._tapes.steady, outputs, self._losses)
        notes = [f"it is on the way to the loss: {way}"] if way else []
        return error_in(statement, f"cannot take a gradient through {what}", *notes, help=_OWN_DERIVATIVE)

    def _derivative(self, statement: Derivative, adjoints: Adjoints) -> None:
        f, rule = self._f, list[Statement]()
        for output, seed in zip(statement.outputs, statement.seeds, strict=True):
            output = self._tapes.copied.get(output, output)
            rule += [Let(seed), set_to(f, seed, f.element_of(adjoints.value(output), output, f.element(seed).indices))]
            adjoints.drop(output)
        renaming = Renaming(f, {}, renews=True)
        adjoints.out += renaming.block([*rule, *statement.rule])
        for tensor, gradient in zip(statement.inputs, map(renaming, statement.gradients), strict=True):
            if self._activity.root_of(tensor) in self._activity.varied[statement]:
                read = f.element(self._tapes.copied.get(tensor, tensor))
                value = f.element(gradient, f.element(tensor).indices)
                adjoints.add(read, Flow(f.cast(value, working(tensor.element)), (), f.ranges_of(tensor)))

    # Comprehensions, and writes of one element.

    def _assign(self, statement: Assign, adjoints: Adjoints, softmaxes: Softmaxes) -> None:
        f, activity, tapes = self._f, self._activity, self._tapes
        guards, target, varied = f.inside(statement.target), statement.target, activity.varied[statement]
        while tensor_of(target).window is not None:
            target = f.in_base(target)
            guards += f.inside(target)
        tensor, rounded = tensor_of(target), rounding_of(statement)
        if not varied:
            adjoints.drop(tensor) if statement.defines and tensor in adjoints.own else None
            return
        is_spent = (
            statement.combiner is not Kind.ADD
            and tensor in adjoints.own
            and (statement.defines or tensor not in varied)
        )
        is_constant = tensor not in adjoints.buffers and tensor not in adjoints.own
        if is_spent or is_constant or (tensor in adjoints.own and statement.combiner is Kind.ADD):
            g = f.element_of(adjoints.value(tensor, rounded if is_spent else None), tensor, target.indices)
            adjoints.drop(tensor) if is_spent else None
            changed = None
        else:
            changed = f.element(adjoints.buffer(tensor), target.indices, target.detail.edges)
            g = self._snapshot(changed, statement.ranges, rounded, adjoints)
        g = f.widened(f.cast(g, rounded)) if rounded else f.cast(g, working(statement.value.type))

        shares, kind = Shares(f, adjoints, statement, f.where(guards, g)), statement.combiner
        meeting, old = statement.reducer if kind in (None, Kind.ADD) else kind, tapes.old.get(statement)
        if statement in tapes.new:
            g, tie, left = shares.of_winners(tapes.new[statement])
        elif meeting is None or meeting is Kind.ADD:
            tie, left = f.truth(), f.constant(0, g.type)
        else:
            g, tie, left = shares.of_product(old) if meeting is Kind.MUL else shares.of_extremum(meeting, old)
        if changed is not None and kind is not Kind.ADD:
            collides = not determines(f, target.indices, indices_of(statement.ranges)) and bool(statement.ranges)
            adjoints.out.append(
                Assign(changed, f.cast(left, changed.type), statement.ranges, is_atomic=collides or statement.is_atomic)
            )
        if not statement.value.dtype.is_float:
            return

        def source_of(read: Term) -> Term | None:
            source = activity.source_of(read)
            origin = tapes.copied.get(tensor_of(source), tensor_of(source))
            is_active = origin.root in varied and not softmaxes.stops(statement, origin)
            return f.redirected(source, origin) if is_active else None

        domain, limits = as_box(f, statement.domain, adjoints.is_known)
        flow = Flow(g, (*limits, *guards, *([] if tie.number == 1 else [tie])), domain)
        for row, value in softmaxes.shortcuts(statement, g):
            adjoints.add(row, Flow(value, (), statement.ranges))
        try:
            pull_back(f, adjoints, statement.value, flow, source_of)
        except NoRule as call:
            name = call.args[0].callee.value.removeprefix(EXTERN_PREFIX)
            raise self._refusal(statement, f"`{name}`", [tensor]) from None

    def _snapshot(self, element: Term, ranges: Sequence[Range], rounded: ir.Type | None, adjoints: Adjoints) -> Term:
        """Of elements of a buffer that may be about to change."""
        f, tensor = self._f, tensor_of(element)
        if not is_box(ranges, ranges, adjoints.is_known):
            return f.redirected(element, adjoints.new(tensor, tensor.name, f.element(tensor)))
        held = adjoints.held(tensor.name, f.cast(element, rounded or element.type), ranges)
        tensor_of(held).is_value = not ranges and self._depth > 0
        return held

    # Loops and branches.

    def _compound(self, statement: Loop | Branch, adjoints: Adjoints) -> None:
        activity, found = self._activity, set[Statement]()
        local = set(declared_in([statement]))
        activity.gather([statement], {tensor for tensor in statement.writes if tensor in adjoints}, found)
        active = [own for own in walk([statement]) if own in found and not own.blocks]
        read = dict.fromkeys(t for own in active for t in activity.inputs(own) if t in activity.varied[own])
        written = [t for own in active for t in activity.outputs(own)]
        zeros = [
            tensor for tensor in read if tensor in adjoints.own and tensor not in adjoints and tensor not in written
        ]
        for tensor in dict.fromkeys([*read, *written]):
            if tensor in local or tensor not in adjoints.own:
                continue
            if tensor in read or not self._is_steady(tensor, statement):
                adjoints.buffer(tensor)
            elif tensor in adjoints:
                adjoints.value(tensor)
        slices = None if self._depth or adjoints.is_ragged else Slices.of(self._f, self._tapes, statement)
        self._depth += 1
        blocks = [self._inner(statement, block, adjoints, [*read, *written], slices) for block in statement.blocks]
        self._depth -= 1
        made = replace(statement, origin=Origin.current()).with_blocks(*blocks)
        if isinstance(made, Loop):
            made = replace(made, goes_down=not made.is_parallel and not made.goes_down, attributes={})
        empty = [adjoints.buffers[tensor] for tensor in zeros if slices]
        for own in slices.loops(made, empty) if slices and isinstance(made, Loop) else [made]:
            renaming, notes = Renaming(self._f, {}, renews=True), self._keeping.notes
            adjoints.out.append(renaming.statement(own) if own.blocks else own)
            notes |= {new: notes[old] for old, new in renaming.tensors.items() if old in notes}

    def _inner(
        self,
        owner: Statement,
        block: Sequence[Statement],
        outer: Adjoints,
        used: Sequence[Tensor],
        slices: Slices | None,
    ) -> list[Statement]:
        is_ragged = outer.is_ragged or (isinstance(owner, Loop) and owner.is_parallel)
        adjoints = Adjoints(self._f, own_tensors(block), is_ragged, (*outer.around, *owner.domain))
        adjoints.buffers = {tensor: outer.buffers[tensor] for tensor in used if tensor in outer.buffers}
        adjoints.terms = {t: list(outer.terms[t]) for t in used if t in outer.terms and t not in outer.buffers}
        after = self.block(block, adjoints)
        repeated = [each for statement in block for each in (statement, *after.get(statement, ()))]
        repeated = only_writing(repeated, set(declared_in(repeated)), self._tapes.again)
        return slices.body(repeated, adjoints.out, after) if slices else [*repeated, *adjoints.out]

    def _is_steady(self, tensor: Tensor, compound: Statement) -> bool:
        """Whether its gradient is the same all through a statement that only writes it."""
        writers = writers_of(compound, tensor)
        if all(isinstance(own, Assign) and own.combiner is Kind.ADD for own, _ in writers):
            return True
        own, loops = writers[0]
        if len(writers) > 1 or tensor in self._activity.varied[compound] or not isinstance(own, Assign):
            return False
        ordered = {range_.index for loop in loops for range_ in loop.ranges if not loop.is_parallel}
        every = indices_of([*(range_ for loop in loops for range_ in loop.ranges), *own.ranges])
        return own.combiner is None and (not ordered or determines(self._f, self._f.in_root(own.target).indices, every))


def own_tensors(block: Sequence[Statement]) -> set[Tensor]:
    """Those that it declares, but for slices of tensors that it writes."""
    written = {tensor for statement in block for tensor in statement.writes}
    declared = [statement.tensor for statement in block if isinstance(statement, Let)]
    return {tensor for tensor in declared if tensor.window is None or tensor.root not in written}
