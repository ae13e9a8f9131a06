"""Write statements as ops, in the loops that the front end gives a comprehension."""

from collections import ChainMap, Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager

from mlir import ir
from mlir.dialects import scf

from texpr_mlir.analysis.invariance import slice_of
from texpr_mlir.dialect import build, gradients, indices
from texpr_mlir.dialect.gradients import is_call
from texpr_mlir.dialect.native import clone
from texpr_mlir.dialect.ops import InstructionOp, Kind, Subscript, defining_op
from texpr_mlir.dialect.traverse import clone_all, nested, replace
from texpr_mlir.dialect.types import Index
from texpr_mlir.transforms.gradients.formulas import Formulas, Range, Tensor, certain_reads, indices_of, tensor_of
from texpr_mlir.transforms.gradients.statements import Assign, Branch, Let, Loop, Opaque, Repeat, Statement
from texpr_mlir.transforms.terms.algebra import Form, Term, below, reads_in


class Writer:
    """`values` has what stands for the scalar arguments, and `top` is where arithmetic on sizes goes."""

    def __init__(
        self,
        f: Formulas,
        buffers: Mapping[Tensor, ir.Value],
        values: Mapping[ir.Value, ir.Value],
        top: ir.InsertionPoint,
    ):
        self._f, self._top, self._values = f, top, dict(values)
        self._buffers = dict(buffers)
        self._sizes: dict[Term, ir.Value] = {}
        self._known: ChainMap[Term, ir.Value] = ChainMap()
        self._lasting: dict[Term, set[Tensor]] = {}  # Integers from data that are known, and what they read.

    def block(self, block: Sequence[Statement]) -> None:
        for statement in block:
            with statement.origin:
                if isinstance(statement, Let):
                    self._let(statement.tensor)
                    continue
                self._forget(statement)
                with self._scope():
                    self._statement(statement)

    def _forget(self, statement: Statement) -> None:
        for term in [term for term, roots in self._lasting.items() if not roots.isdisjoint(statement.writes)]:
            del self._lasting[term]
            for known in self._known.maps:
                known.pop(term, None)

    @contextmanager
    def _scope(self) -> Iterator[None]:
        self._known.maps.insert(0, {})
        yield
        for term in self._known.maps.pop(0):
            self._lasting.pop(term, None)

    def _remember(self, terms: Sequence[Term]) -> None:
        """Ragged extents are evidently equal only if they come from the same reads."""
        for term in below(terms):
            if term.has_data and term in self._known:
                self._lasting[term] = {tensor_of(read).root for read in reads_in([term])}

    def _let(self, tensor: Tensor) -> None:
        if tensor.is_value:
            return
        extents = [self.index(extent) for extent in tensor.extents]
        if (read := tensor.window) is None:
            self._buffers[tensor] = build.let(extents, tensor.element, tensor.name)
            _set_attributes(self._buffers[tensor].owner, tensor.attributes)
        else:
            lengths = iter(extents)
            spans = zip(self._subscripts(read), tensor.spanned, strict=True)
            subscripts = [Subscript(s.start, next(lengths) if is_spanned else None, s.edge) for s, is_spanned in spans]
            self._buffers[tensor] = build.window(self._buffers[tensor_of(read)], subscripts, self._pad(read))
        self._remember(Let(tensor).terms)

    def _statement(self, statement: Statement) -> None:
        match statement:
            case Assign():
                self._assign(statement)
            case Loop():
                with self._loops(statement.ranges, statement.is_parallel, statement):
                    self._remember(statement.terms)
                    self._forget(statement)
                    self.block(statement.body)
            case Branch():
                op = build.branch(self.value(statement.condition), has_else=bool(statement.otherwise))
                self._remember(statement.terms)
                for region, block in zip(op.regions, statement.blocks, strict=True):
                    if block:
                        with build.inside(region.blocks[0]), self._scope():
                            self.block(block)
            case Repeat():
                loop = scf.WhileOp([], [])
                with ir.InsertionPoint(loop.regions[0].blocks.append()), self._scope():
                    self.block(statement.test)
                    scf.ConditionOp(self.value(self._f.element(statement.holds)), [])
                with ir.InsertionPoint(loop.regions[1].blocks.append()), self._scope():
                    self.block(statement.body)
                    scf.YieldOp([])
            case Opaque():
                self._opaque(statement)

    def _opaque(self, statement: Opaque) -> None:
        given = [self._buffers[item] if isinstance(item, Tensor) else self.value(item) for item in statement.given]
        made = clone(statement.op, dict(zip(statement.captured, given, strict=True)))
        self._buffers.update(zip(statement.results, made.results, strict=True))
        for call in reversed(nested(made, InstructionOp)):
            if is_call(call, gradients.POSING):
                replace(call, call.operands[0])
        for branch in reversed(nested(made, scf.IfOp)):
            if (never := defining_op(branch.operands[0])) is not None and is_call(never, gradients.DERIVATIVE):
                branch.erase()
                never.erase()

    def _assign(self, statement: Assign) -> None:
        tensor, value, combiner = statement.tensor, statement.value, statement.combiner
        own = indices_of(statement.ranges)
        if statement.defines and own and not statement.reduced and not value.has_data and not own & value.dimensions:
            build.bind(self._buffers[tensor], [], self.value(self._f.cast(value, tensor.element)))
            return
        with self._loops(statement.ranges, is_parallel=True):
            subscripts = self._subscripts(statement.target)
            if statement.reducer is None:
                total = self.value(value)
            else:
                held = build.let([], value.type, tensor.name)
                build.bind(held, [], self.value(self._f.identity(statement.reducer, value.type)))
                with self._loops(statement.reduced, is_parallel=False):
                    build.bind(held, [], self.value(value), statement.reducer)
                total = build.read(held)
            total = build.cast(total, tensor.element) if combiner is None else total
            if tensor.is_value:
                self._buffers[tensor] = total
            elif (op := build.bind(self._buffers[tensor], subscripts, total, combiner)) and statement.is_atomic:
                op.attributes["atomic"] = ir.UnitAttr.get()

    @contextmanager
    def _loops(self, ranges: Sequence[Range], is_parallel: bool, model: Loop | None = None) -> Iterator[None]:
        f, pending = self._f, list(ranges)
        with ExitStack() as stack:
            is_first = model is not None
            while pending or is_first:
                waiting, is_first = indices_of(pending), False
                ready = [range_ for range_ in pending if not range_.dimensions & waiting][: None if is_parallel else 1]
                names = [f.labels[range_.index] for range_ in ready]
                lowers = [self.index(range_.lower) for range_ in ready]
                if is_parallel:
                    op = build.par([self.index(f.length(range_)) for range_ in ready], names)
                elif model is not None and model.goes_down:
                    lowers = [self.index(f.tidied(f.minus(ready[0].upper, f.constant(1))))]
                    op = build.seq(0, self.index(f.length(ready[0])), 1, f"{names[0]}_back")
                else:
                    op, lowers = build.seq(lowers[0], self.index(ready[0].upper), 1, names[0]), [0]
                _set_attributes(op, model.attributes if model else {})
                stack.enter_context(ir.InsertionPoint(op.body))
                stack.enter_context(self._scope())
                for range_, lower, counter in zip(ready, lowers, op.body.arguments, strict=True):
                    step = indices.sub if model is not None and model.goes_down else indices.add
                    self._known[f.index(range_.index)] = step(lower, counter)
                pending = [range_ for range_ in pending if range_ not in ready]
            yield

    # Terms.

    def _subscripts(self, read: Term) -> list[Subscript]:
        return [Subscript(self.index(i), None, edge) for i, edge in zip(read.indices, read.detail.edges, strict=True)]

    def _pad(self, read: Term) -> ir.Value | None:
        return None if read.pad.is_zero else self.value(read.pad)

    def index(self, term: Term) -> Index:
        return self.value(term) if term.number is None else int(term.number)

    def value(self, root: Term) -> ir.Value:
        if root not in self._known:
            certain, uses = set(certain_reads(root)), Counter(o for term in below([root]) for o in term.operands)
            is_ready: dict[Term, bool] = {}  # Whether evaluating it here reads nothing that it should not.
            for term in below([root], lambda term: term not in self._known):
                is_safe = term.kind is not Form.READ or term in certain or tensor_of(term).is_value
                is_ready[term] = term in self._known or (is_safe and all(map(is_ready.__getitem__, term.operands)))
            for term, ready in is_ready.items():
                if ready and term.operands and (uses[term] > 1 or term in certain):
                    self._emit(term, is_ready)
            self._emit(root, is_ready)
        return self._known[root]

    def _emit(self, root: Term, is_ready: Mapping[Term, bool]) -> None:
        def is_lazy(term: Term) -> bool:
            sides = term.operands[1:] if term.kind is Kind.SELECT else ()
            return not all(side in self._known or is_ready[side] for side in sides)

        for term in below([root], lambda term: term not in self._known and not is_lazy(term)):
            if term in self._known:
                continue
            if is_lazy(term):
                self._emit(term.operands[0], is_ready)
                op = scf.IfOp(self._known[term.operands[0]], [term.type], has_else=True)
                for region, side in zip(op.regions, term.operands[1:], strict=True):
                    with ir.InsertionPoint(region.blocks[0]), self._scope():
                        scf.YieldOp([self.value(side)])
                self._known[term] = op.results[0]
            elif term.dimensions or term.has_data or term.dtype.is_float or not self._is_of_sizes(term):
                self._known[term] = self._made(term)
            else:
                with self._top:
                    self._known[term] = self._sizes[term] = self._sizes.get(term) or self._made(term)

    def _is_of_sizes(self, term: Term) -> bool:
        return term.kind is not Form.CALL and all(operand in self._sizes for operand in term.operands)

    def _made(self, term: Term) -> ir.Value:
        if term.kind is Form.CONSTANT:
            return build.constant(term.detail, term.type)
        if term.kind is Form.VALUE:
            if term.detail not in self._values:
                with self._top:
                    clone_all(slice_of([term.detail], lambda _: False), self._values)
            return self._values[term.detail]
        if term.kind is Form.READ:
            if (tensor := tensor_of(term)).is_value:
                return self._buffers[tensor]
            with term.origin.location:
                return build.read(self._buffers[tensor], self._subscripts(term), self._pad(term))
        operands = [self._known[operand] for operand in term.operands]
        if term.kind is Form.CALL:
            made = clone(term.detail, {})
            for position, operand in enumerate(operands):
                made.operands[position] = operand
            return made.result
        assert isinstance(term.kind, Kind), "an index is used outside its loop"
        return (
            build.select(*operands)
            if term.kind is Kind.SELECT
            else build.elemwise(term.kind, *operands, result=term.type)
        )


def _set_attributes(op: ir.OpView, attributes: Mapping[str, ir.Attribute]) -> None:
    for name, attribute in attributes.items():
        op.attributes[name] = attribute
