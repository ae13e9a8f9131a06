"""Group neighbouring statements into one kernel when each element of it needs only the same element of the others.

    %t = texpr.let (%N, %M)                   texpr.kernel {
    t(i, j) = 0                                 %t = texpr.let (%N, %M)
    t(i, j) += a(i, k) * b(k, j)        =>      ...the three statements...
    y(i, j) = relu(t(i, j))                   }

A buffer that only one kernel uses moves into it, and scheduling shrinks it to a tile or a scalar.
"""

from collections.abc import Iterator

from mlir import ir
from mlir.dialects import func

from texpr_mlir.analysis.accesses import accesses_of
from texpr_mlir.analysis.expressions import Dimension, poly_of
from texpr_mlir.analysis.poly import Poly
from texpr_mlir.dialect import build
from texpr_mlir.dialect.ops import KernelOp, LetOp, defining_op
from texpr_mlir.dialect.scopes import host_blocks
from texpr_mlir.dialect.structured import GenericOp, Structured
from texpr_mlir.dialect.traverse import is_pure, move, parent_of, users_of
from texpr_mlir.transforms.rewriting import before

# Past this, a kernel's arguments and live values grow, and LLVM's time grows faster than the program.
_MAX_STATEMENTS = 64


def fuse(function: func.FuncOp) -> None:
    for block in host_blocks(function):
        for run in list(_runs(block)):
            for group in _groups(run):
                _make_kernel(group)


def _runs(block: ir.Block) -> Iterator[list[Structured]]:
    """The stretches of structured statements that nothing with an effect interrupts."""
    run: list[Structured] = []
    for op in block:
        if isinstance(op, GenericOp):
            run.append(Structured.of(op))
        elif run and not is_pure(op) and not isinstance(op, LetOp):
            yield run
            run = []
    if run:
        yield run


class _Group:
    def __init__(self) -> None:
        self.statements: list[Structured] = []
        self._domain: list[Poly] | None = None
        self._places: dict[ir.Value, set[tuple[Poly, ...]]] = {}
        self._written: set[ir.Value] = set()

    def admit(self, statement: Structured) -> bool:
        """Add the statement if it can join."""
        extents = statement.extents
        domain = [poly_of(extents[dimension]) for dimension in statement.parallel]
        if self._domain not in (None, domain) or len(self.statements) == _MAX_STATEMENTS:
            return False
        # Parallel dimensions are numbered alike in all statements, and reduced ones match nothing.
        numbers = {d: n for n, d in enumerate(statement.parallel)} | {d: -1 - d for d in statement.reduced}

        def renumber(atom: object) -> Poly:
            return Poly.atom(Dimension(numbers[atom.number]) if isinstance(atom, Dimension) else atom)

        accesses = accesses_of(statement.op)
        places = [(a.root, tuple(index.substitute(renumber) for index in a.root_indices)) for a in accesses]
        written = accesses[-1].root
        for root, place in places:
            if (root == written or root in self._written) and self._places.get(root, {place}) != {place}:
                return False
        for root, place in places:
            self._places.setdefault(root, set()).add(place)
        self._domain = domain
        self._written.add(written)
        self.statements.append(statement)
        return True


def _groups(run: list[Structured]) -> Iterator[list[Structured]]:
    group = _Group()
    for statement in run:
        if group.admit(statement):
            continue
        finished, group = group.statements, _Group()
        # A reduction takes its initial value with it.
        if finished[-1].is_fill and finished[-1].output == statement.output and len(finished) > 1:
            group.admit(finished[-1])
            if group.admit(statement):
                yield finished[:-1]
                continue
            group = _Group()
        group.admit(statement)
        yield finished
    yield group.statements


def _make_kernel(statements: list[Structured]) -> None:
    main = next((statement for statement in statements if statement.reduced), statements[-1])
    with before(statements[-1].op), main.op.location:
        kernel = build.with_body(KernelOp())
    move([statement.op for statement in statements], kernel.body)
    for buffer in dict.fromkeys(statement.output for statement in statements):
        let = defining_op(buffer)
        if not isinstance(let, LetOp) or let.level is not None or let.operation.block != kernel.operation.block:
            continue
        if all(parent_of(user) == kernel for user in users_of(buffer)):
            let.move_before(kernel.body.operations[0])
