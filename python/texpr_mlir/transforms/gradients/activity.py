"""Which statements lie between the tensors that a gradient is taken for and the loss."""

from collections.abc import Collection, Iterable, Sequence

from texpr_mlir.base.errors import CompileError, Diagnostic
from texpr_mlir.dialect.ops import Kind
from texpr_mlir.dialect.places import place_at
from texpr_mlir.transforms.gradients.formulas import Tensor, is_posing, tensor_of
from texpr_mlir.transforms.gradients.rules import RULES
from texpr_mlir.transforms.gradients.statements import Assign, Branch, Derivative, Opaque, Statement, walk
from texpr_mlir.transforms.gradients.tapes import Tapes
from texpr_mlir.transforms.terms.algebra import Form, Term, below


def carriers(term: Term) -> Sequence[Term]:
    """The operands to which a term passes its gradient."""
    if not term.dtype.is_float or not term.has_data:
        return ()
    if is_posing(term) or term.kind is Kind.SELECT:
        return term.operands[1:]
    if term.kind is Form.READ:
        return (term.pad,)
    return term.operands if term.kind in RULES or term.kind in (Kind.CAST, Form.CALL) else ()


def carrying(root: Term) -> list[Term]:
    """The floats from data that its gradient reaches, each after those that it passes it to."""
    order, reached = below([root], lambda term: bool(carriers(term))), {root}
    for term in reversed(order):
        reached.update(carriers(term) if term in reached else ())
    return [term for term in order if term in reached and term.dtype.is_float and term.has_data]


class Activity:
    """A tensor is varied where it depends on an input, and useful where the loss depends on it."""

    def __init__(self, tapes: Tapes):
        self._tapes = tapes
        self._inputs: dict[Statement, list[Tensor]] = {}
        self.varied: dict[Statement, set[Tensor]] = {}  # Of the roots that it touches, before it.

    def source_of(self, read: Term) -> Term:
        return self._tapes.origins.get(read, read)

    def root_of(self, tensor: Tensor) -> Tensor:
        return self._tapes.copied.get(tensor, tensor).root

    def inputs(self, statement: Statement) -> list[Tensor]:
        """The roots from which a statement without blocks takes gradients through."""
        if statement not in self._inputs:
            terms = [statement.value] if isinstance(statement, Assign) else statement.terms
            reads = [self.source_of(term) for root in terms for term in carrying(root) if term.kind is Form.READ]
            reads += [term for read in reads for term in carrying(read.pad) if term.kind is Form.READ]
            tensors = statement.inputs if isinstance(statement, Derivative) else statement.sources
            tensors = [*map(tensor_of, reads), *tensors] if isinstance(statement, Assign | Opaque | Derivative) else []
            self._inputs[statement] = list(dict.fromkeys(self.root_of(t) for t in tensors if t.dtype.is_float))
        return self._inputs[statement]

    def outputs(self, statement: Statement) -> list[Tensor]:
        tensors = statement.outputs if isinstance(statement, Derivative) else statement.targets
        is_tape = statement not in self._tapes.original
        return [] if is_tape else [self.root_of(tensor) for tensor in tensors if tensor.dtype.is_float]

    def spread(self, statement: Statement, varied: set[Tensor], is_certain: bool = True) -> None:
        """Add what the statement makes varied, and take out what it overwrites if it `is_certain` to run."""
        touched = [*self.inputs(statement), *self.outputs(statement), *statement.writes]
        self.varied[statement] = varied.intersection(touched)
        if not varied.isdisjoint(self.inputs(statement)):
            varied.update(self.outputs(statement))
        elif is_certain and isinstance(statement, Assign) and statement.defines:
            varied.discard(statement.tensor)
        count = -1
        while statement.blocks and count < len(varied):
            count = len(varied) + isinstance(statement, Branch) * 2**62
            for inner in (inner for block in statement.blocks for inner in block):
                self.spread(inner, varied, is_certain=False)

    def gather(self, block: Sequence[Statement], useful: set[Tensor], found: set[Statement]) -> None:
        """Add what flows into useful tensors, and the statements by which it does, whether or not it is varied."""
        for statement in reversed(block):
            if not useful.isdisjoint(self.outputs(statement)):
                found.add(statement)
                useful.update(self.inputs(statement))
            count = -1
            while statement.blocks and count < len(useful):
                count = len(useful)
                for inner in statement.blocks:
                    self.gather(inner, useful, found)
            if any(each in found for inner in statement.blocks for each in inner):
                found.add(statement)

    def path(self, history: Sequence[Statement], start: Iterable[Tensor], losses: Collection[Tensor]) -> str:
        """A way from some tensors to a loss, in words."""
        ways = {tensor: [tensor] for tensor in start}
        for statement in [own for own in walk(history) if not own.blocks] * 2:
            if sources := [tensor for tensor in ways if tensor in self.inputs(statement)]:
                ways |= {own: [*ways[sources[0]], own] for own in self.outputs(statement) if own not in ways}
        way = next((ways[loss] for loss in losses if loss in ways), [])
        names = [f"`{name}`" for name in dict.fromkeys(tensor.name for tensor in way)]
        return " -> ".join(names if len(names) <= 12 else [*names[:6], "...", *names[-5:]])


def error_in(statement: Statement, message: str, *notes: str, help: str | None = None) -> CompileError:
    return CompileError(Diagnostic(message, place_at(statement.origin.location), notes, help))
