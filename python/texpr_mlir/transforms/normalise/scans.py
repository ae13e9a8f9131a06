"""Recognise a loop whose only recurrence is a running sum or the like, and bring its neighbours into it."""

from dataclasses import dataclass

from mlir import ir

from texpr_mlir.analysis.accesses import accesses_in, accesses_to
from texpr_mlir.analysis.dependences import collisions
from texpr_mlir.analysis.expressions import same
from texpr_mlir.analysis.invariance import is_function_of_sizes
from texpr_mlir.analysis.poly import Poly
from texpr_mlir.base.dtypes import DType
from texpr_mlir.dialect import indices
from texpr_mlir.dialect.instructions import has_effects_by_hand
from texpr_mlir.dialect.ops import BindOp, Edge, ElemwiseOp, Kind, LetOp, ParOp, SeqOp, ViewOp, defining_op, literal_of
from texpr_mlir.dialect.scopes import is_flat
from texpr_mlir.dialect.traverse import clone_all, is_pure, is_within, nested, parent_of, replace, statements
from texpr_mlir.dialect.types import Index, dtype_of
from texpr_mlir.transforms.edits.rewriting import before, ops_from, take_body

_LINEAR = (Kind.MUL, Kind.ADD)


@dataclass(frozen=True, eq=False)
class Scan:
    outer: ParOp | SeqOp  # A loop over rows, or else `loop`.
    loop: SeqOp
    update: BindOp
    scaling: BindOp | None  # Of the variable, before a term is added.
    start: float  # Its first value.

    @property
    def terms(self) -> list[ir.Value]:
        return [op.value for op in self._updates]

    @property
    def _updates(self) -> list[BindOp]:
        return [op for op in (self.scaling, self.update) if op is not None]

    @property
    def may_overflow(self) -> bool:
        """Whether the product of some of its factors may, where no value of the loop does."""
        return dtype_of(self.update.value.type).is_float and (self.scaling or self.update).combiner is Kind.MUL

    @property
    def can_run_twice(self) -> bool:
        accesses = [access for access in accesses_in(self.outer) if access.root != self.update.base]
        return all(access.root not in self.written or not access.reads for access in accesses)

    @property
    def rows(self) -> list[Index]:
        return self.outer.extents if isinstance(self.outer, ParOp) else []

    @property
    def indices(self) -> list[ir.Value]:
        return [*(self.outer.indices if isinstance(self.outer, ParOp) else ()), self.loop.index]

    @property
    def written(self) -> set[ir.Value]:
        return {access.root for access in accesses_in(self.outer) if access.writes}

    @property
    def sums(self) -> list[ir.Value]:
        """The reads of the running sum."""
        return [read.result for read in nested(self.loop, ViewOp) if read.base == self.update.base]

    @property
    def counts(self) -> bool:
        """Whether it is a sum of integers that are each 0 or 1."""
        made, is_sum = defining_op(self.update.value), self.update.combiner is Kind.ADD
        is_flag = (
            isinstance(made, ElemwiseOp) and made.kind is Kind.CAST and dtype_of(made.operands[0].type) is DType.BOOL
        )
        return is_sum and is_flag and not dtype_of(self.update.value.type).is_float

    @property
    def _per_row(self) -> list[ir.OpView]:
        return (
            []
            if self.outer == self.loop
            else [op for op in self.outer.body if is_pure(op) and op.is_before_in_block(self.loop)]
        )

    @property
    def making_term(self) -> list[ir.OpView]:
        return [
            *self._per_row,
            *(op for op in self.loop.body if op not in self._updates and op.is_before_in_block(self.update)),
        ]

    @property
    def using_sum(self) -> list[ir.OpView]:
        return [*self._per_row, *(op for op in self.loop.body if op not in self._updates)]


def as_scan(outer: ir.OpView) -> Scan | None:
    if not isinstance(outer, ParOp | SeqOp) or has_effects_by_hand(outer) or getattr(outer, "scope", None) is not None:
        return None
    loops = nested(outer, (ParOp, SeqOp))
    loop = loops[-1]
    if not isinstance(loop, SeqOp) or len(loops) != 1 + isinstance(outer, ParOp) or loop.until is not None:
        return None
    lower, upper, step = loop.bounds
    sizes = [upper, *(outer.extents if isinstance(outer, ParOp) else ())]
    if not (indices.is_literal(lower, 0) and indices.is_literal(step, 1) and all(map(is_function_of_sizes, sizes))):
        return None
    updates = [op for op in loop.body if isinstance(op, BindOp) and op.combiner is not None and not op.base.type.rank]
    is_linear = tuple(op.combiner for op in updates) == _LINEAR and updates[0].base == updates[1].base
    if not updates or not (len(updates) == 1 or (is_linear and dtype_of(updates[0].value.type) is DType.F32)):
        return None
    if (start := _start_of(update := updates[-1], updates, loop)) is None:
        return None
    own = [] if outer == loop else [op for op in statements(outer.body) if op not in (loop, defining_op(update.base))]
    if not all(isinstance(op, BindOp) and op.base == update.base for op in own):
        return None
    scan = Scan(outer, loop, update, updates[0] if is_linear else None, start)
    if scan.may_overflow and not scan.can_run_twice:
        return None
    # What comes before the update is done twice.
    reads_only = all(not a.writes and a.root not in scan.written for op in scan.making_term for a in accesses_in(op))
    return scan if reads_only and all(collision.first.root == update.base for collision in collisions(loop)) else None


def _start_of(update: BindOp, updates: list[BindOp], loop: SeqOp) -> float | None:
    """If the variable starts as a literal, just for this loop, and is read only there."""
    let, dtype = defining_op(update.base), dtype_of(update.value.type)
    if not isinstance(let, LetOp) or dtype_of(let.result.type) is not dtype or dtype.bits < 32 or update.atomic:
        return None
    others = [access for access in accesses_to(update.base) if access.op not in updates]
    starts, reads = [a.op for a in others if a.writes], [a.op for a in others if not a.writes]
    if len(starts) != 1 or not isinstance(start := starts[0], BindOp) or start.combiner is not None or not reads:
        return None
    is_fresh = start.operation.block == loop.operation.block and start.is_before_in_block(loop)
    made = defining_op(start.value)  # An unsigned constant is a cast of a signless one.
    number = literal_of(
        made.operands[0]
        if isinstance(made, ElemwiseOp) and made.kind is Kind.CAST and not dtype.is_float
        else start.value
    )
    return number if is_fresh and all(isinstance(read, ViewOp) and is_within(read, loop) for read in reads) else None


def join_neighbours(scan: Scan) -> None:
    """Take in the loop just before and the one just after, if only a temporary's own element passes between them."""
    steps = [op for op in scan.outer.operation.block if len(op.regions) or isinstance(op, BindOp)]
    steps = [op for op in steps if not (isinstance(op, BindOp) and op.base == scan.update.base)]
    position = steps.index(scan.outer)
    if position and _fits(maker := steps[position - 1], scan):
        _take_maker(maker, scan)
    user = next((op for op in steps[position + 1 :] if not isinstance(op, BindOp)), None)
    if user is not None and _fits(user, scan) and not scan.may_overflow and _can_wait_for(user, scan):
        _take_user(user, scan)


def _fits(op: ir.OpView, scan: Scan) -> bool:
    if not is_flat(op) or nested(op, SeqOp) or has_effects_by_hand(op):
        return False
    extents = [*scan.rows, scan.loop.bounds[1]]
    is_scalar = not any(let.result.type.rank for let in nested(op, LetOp))
    return is_scalar and len(op.extents) == len(extents) and all(map(same, op.extents, extents))


def _can_wait_for(user: ParOp, scan: Scan) -> bool:
    """Whether the fills and the reads of single elements that stand between the two may come before the scan."""
    touched, written = {access.root for access in accesses_in(scan.outer)}, scan.written
    between = [access for op in ops_from(scan.outer, user)[1:] for access in accesses_in(op)]
    return not any(access.root in (touched if access.writes else written) for access in between)


def _take_maker(maker: ParOp, scan: Scan) -> None:
    passed = _passed(maker, scan.outer, maker.indices, scan.indices)
    if passed is None or sum(access.writes for access in accesses_in(maker)) > 1:
        return
    (write, reads), values = passed, dict(zip(maker.indices, scan.indices, strict=True))
    with before(scan.loop.body.operations[0]):
        clone_all([op for op in maker.body if op != write], values)
    for read in reads:
        replace(read, values.get(write.value, write.value))
    maker.erase()


def _take_user(user: ParOp, scan: Scan) -> None:
    if (passed := _passed(scan.outer, user, scan.indices, user.indices)) is None:
        return
    write, reads = passed
    scan.outer.move_before(user)
    for read in reads:
        replace(read, write.value)
    write.erase()
    take_body(user, scan.loop.body, scan.indices)


def _passed(
    first: ir.OpView, second: ir.OpView, first_indices: list[ir.Value], second_indices: list[ir.Value]
) -> tuple[BindOp, list[ViewOp]] | None:
    """The write and the reads of a temporary that only the two loops use, if they have nothing else to wait for."""
    accesses = [accesses_in(first), accesses_in(second)]
    shared = set.intersection(*({access.root for access in own} for own in accesses))
    written = {access.root for own in accesses for access in own if access.writes} & shared
    if len(written) != 1 or not isinstance(defining_op(tensor := written.pop()), LetOp):
        return None
    writes, reads = ([access for access in own if access.root == tensor] for own in accesses)
    places = [tuple(map(Poly.atom, own)) for own in (first_indices, second_indices)]
    if len(writes) != 1 or len(accesses_to(tensor)) != 1 + len(reads) or not isinstance(write := writes[0].op, BindOp):
        return None
    is_always = isinstance(parent_of(write), ParOp | SeqOp) and write.combiner is None and write.base == tensor
    is_own = writes[0].indices == places[0] and all(
        a.indices == places[1] and a.buffer == tensor and not a.writes for a in reads
    )
    stays_inside = all(subscript.edge is Edge.INSIDE for subscript in write.subscripts)
    return (write, [access.op for access in reads]) if is_always and is_own and stays_inside else None
