"""Make a kernel of each product, with the statements that feed it and those that need only the same element of it.

    w(n, k) = bf16(q(n, k) * s(n))            texpr.kernel {
    t(m, n) = 0                                 %t = texpr.let (%M, %N)
    t(m, n) += x(m, k) * w(n, k)        =>      t(m, n) = 0
    u(m, n) = t(m, n) + bias(n)                 t(m, n) += x(m, k) * bf16(q(n, k) * s(n))
    y(m, n) = relu(u(m, n))                     y(m, n) = relu(t(m, n) + bias(n))
                                              }

Maps of the function's inputs move into the factors, and scalings out of them. A second product joins if it shares a
factor with the first, and a reduction along the rows if one tile can span them. In the kernel every sum is a buffer of
its own, which scheduling shrinks to a tile, and every tensor is written once.
"""

from mlir import ir
from mlir.dialects import func

from texpr_mlir.analysis.accesses import accesses_of, accesses_to
from texpr_mlir.analysis.contractions import Contraction, as_matrix_product
from texpr_mlir.analysis.expressions import poly_of
from texpr_mlir.analysis.placement import can_fault
from texpr_mlir.dialect import build
from texpr_mlir.dialect.buffers import root_of
from texpr_mlir.dialect.describe import buffer_name
from texpr_mlir.dialect.ops import ElemwiseOp, KernelOp, Kind, LetOp, defining_op, source_of
from texpr_mlir.dialect.scopes import host_blocks
from texpr_mlir.dialect.structured import GenericOp, Structured
from texpr_mlir.dialect.traverse import erase_unused, is_pure, move, parent_of, users_of
from texpr_mlir.dialect.types import dtype_of
from texpr_mlir.transforms.choices import journal
from texpr_mlir.transforms.edits.bodies import Place, index_of, inline, places_of
from texpr_mlir.transforms.edits.rewriting import before
from texpr_mlir.transforms.products.epilogues import simplify_epilogue
from texpr_mlir.transforms.products.scalings import hoist_scaling
from texpr_mlir.transforms.tiles.shapes import TENSOR_CORE_PRODUCT

# Past these, a kernel's arguments and live values grow, and LLVM's time grows faster than the program.
_MAX_STATEMENTS = 32
_MAX_PROLOGUE_STATEMENTS = 8
_MAX_PRODUCTS = 2  # Their accumulators share the registers.


def fuse_products(function: func.FuncOp) -> None:
    for block in host_blocks(function):
        for run in _runs(block):
            if any(map(as_matrix_product, run)):
                _fuse_run(run)
    erase_unused(function)


def _runs(block: ir.Block) -> list[list[Structured]]:
    """The stretches of structured statements that nothing with an effect interrupts."""
    runs: list[list[Structured]] = [[]]
    for op in block:
        if isinstance(op, GenericOp):
            runs[-1].append(Structured.of(op))
        elif runs[-1] and not is_pure(op) and not isinstance(op, LetOp):
            runs.append([])
    return runs


def _fuse_run(run: list[Structured]) -> None:
    inlined: dict[ir.Value, Structured] = {}
    for position, statement in enumerate(run):
        if as_matrix_product(statement) and (producers := _prologue_of(statement)):
            run[position] = inline(statement, producers)
            inlined |= producers
    for buffer, producer in reversed(inlined.items()):
        if len(users_of(buffer)) == 1:
            run = [statement for statement in run if statement.op != producer.op]
            producer.op.erase()
    run, position, free = _without_scalings(run), 0, 0
    while position < len(run):
        if (product := as_matrix_product(run[position])) is None:
            position += 1
            continue
        group = _Group(product, run[position - 1] if position > free else None)
        position += 1
        while position < len(run) and (taken := group.admit(run[position : position + 2])):
            position += taken
        free = position
        group.make_kernel()


def _without_scalings(run: list[Structured]) -> list[Structured]:
    done: list[Structured] = []
    for statement in run:
        if as_matrix_product(statement) and (hoisted := hoist_scaling(statement, done[-1] if done else None)):
            done[-1:] = hoisted
        else:
            done.append(statement)
    return done


def _prologue_of(statement: Structured) -> dict[ir.Value, Structured]:
    """The maps that compute a product's operands from tensors that never change, each after those that it needs.

    A map of something that was computed is better left to the kernel that computed it.
    """
    found: dict[ir.Value, Structured] = {}

    def is_fixed(root: ir.Value) -> bool:
        return not any(access.writes for access in accesses_to(root))

    def survey(buffer: ir.Value, depth: int) -> bool:
        let, writers = defining_op(buffer), [access.op for access in accesses_to(root_of(buffer)) if access.writes]
        if not isinstance(let, LetOp) or let.level is not None or len(writers) != 1 or depth == 0:
            return False
        if not isinstance(writers[0], GenericOp) or writers[0].operation.block != statement.op.operation.block:
            return False
        producer = Structured.of(writers[0])
        if producer.output != buffer or producer.reduced or producer.reads_output or can_fault(*producer.gathers):
            return False
        if not producer.op.is_before_in_block(statement.op) or not all(
            is_fixed(root_of(g.base)) for g in producer.gathers
        ):
            return False
        if not all(x in found or is_fixed(root_of(x)) or survey(x, depth - 1) for x in producer.inputs):
            return False
        found[buffer] = producer
        return True

    kept, covered = dict[ir.Value, Structured](), set(statement.maps[-1])
    for operand, map_ in places_of(statement)[:-1]:
        found = dict(kept)
        if survey(operand, _MAX_PROLOGUE_STATEMENTS):
            kept = found
        covered |= _dimensions_read(operand, map_, kept)
    return kept if len(covered) == statement.rank else {}  # Some operand must give each dimension its extent.


def _dimensions_read(buffer: ir.Value, map_: tuple[int, ...], producers: dict[ir.Value, Structured]) -> set[int]:
    """Those that index some operand, once the producers are inlined."""
    if buffer not in producers:
        return set(map_)
    renamed = dict(zip(producers[buffer].maps[-1], map_, strict=True))
    sources = [(source, tuple(renamed[d] for d in m)) for source, m in places_of(producers[buffer])[:-1]]
    return set().union(*(_dimensions_read(*source, producers) for source in sources))


class _Group:
    def __init__(self, product: Contraction, previous: Structured | None):
        self._product, statement = product, product.statement
        self._extents = list(map(poly_of, statement.extents))
        self._rank = len(statement.parallel)
        self._places: dict[ir.Value, set[Place | None]] = {}  # None is a gather.
        self._written: set[ir.Value] = set()
        self._sums: list[Structured] = []  # The products, each after whatever starts it.
        self._epilogue: list[Structured] = []
        self._enter(statement)
        starts = previous is not None and previous.output == statement.output and not previous.reduced
        self._sums += [previous, statement] if previous and starts and self._enter(previous) else [statement]

    def _enter(self, statement: Structured) -> bool:
        """Take note of its accesses, unless it would need another element than its own of something that changes."""
        places: list[tuple[ir.Value, Place | None]] = [(root_of(place[0]), place) for place in places_of(statement)]
        places += [(root_of(read.base), None) for read in statement.gathers]
        written = self._written | {root_of(statement.output)}
        merged = {root: self._places.get(root, set()) | {p for r, p in places if r == root} for root, _ in places}
        if any(root in written and len(own) > 1 for root, own in merged.items()):
            return False
        # A partial tile also computes elements beyond the edge, whose indices must not be reported.
        if statement is not self._product.statement and can_fault(*statement.gathers):
            return False
        self._places |= merged
        self._written = written
        return True

    def admit(self, following: list[Structured]) -> int:
        """Add the next statement or two if they can join, and say how many did."""
        statement = following[0]
        if len(self._sums) + len(self._epilogue) >= _MAX_STATEMENTS:
            return 0
        if (
            len(following) == 2
            and statement.is_fill
            and following[1].reduced
            and following[1].output == statement.output
        ):
            return 2 * self._admit_reduction(following[1], statement)
        if as_matrix_product(statement):
            return int(self._admit_reduction(statement, None))
        if statement.reduced or not self._has_domain(statement):
            return 0
        # What has nothing to do with the product would only hold its registers.
        touched = {access.root for access in accesses_of(statement.op)}
        if not touched & self._written or not self._enter(statement):
            return 0
        self._epilogue.append(statement)
        return 1

    def _has_domain(self, statement: Structured) -> bool:
        """All of it, or all but the columns once they have been reduced."""
        ranks = {self._rank, *(self._rank - 1 for other in self._epilogue if other.reduced)}
        return statement.rank in ranks and list(map(poly_of, statement.extents)) == self._extents[: statement.rank]

    def _admit_reduction(self, statement: Structured, fill: Structured | None) -> bool:
        """Without a fill, it adds to what its tensor holds."""
        if root_of(statement.output) in self._places:
            return False
        if (sibling := as_matrix_product(statement)) is not None:
            reason = self._decline_sibling(sibling)
        else:
            reason = self._decline_row_reduction(statement)
        parts = [statement] if fill is None else [fill, statement]
        if reason is None and parts[0].maps[-1] == statement.maps[-1] and self._enter(statement):
            (self._sums if sibling else self._epilogue).extend(parts)
            return True
        if reason:
            journal.note(statement.op, f"`{buffer_name(statement.output)}` has a kernel of its own, because {reason}")
        return False

    def _decline_sibling(self, sibling: Contraction) -> str | None:
        first = self._product

        def form(product: Contraction) -> tuple[object, ...]:
            factors = [(f.dimensions, f.dtype) for f in (product.left, product.right)]
            total = product.statement.output.type.element_type
            return *factors, product.statement.maps[-1], total, product.is_sum_of_products

        def operands(product: Contraction) -> list[Place | None]:
            places = places_of(product.statement)
            return [None if f.position is None else places[f.position] for f in (product.left, product.right)]

        if list(map(poly_of, sibling.statement.extents)) != self._extents or form(sibling) != form(first):
            return "its extents or types are not those of the product before it"
        if not any(a is not None and a == b for a, b in zip(operands(first), operands(sibling), strict=True)):
            return "it shares no operand with the product before it"
        if any(access.root in self._written for access in accesses_of(sibling.statement.op)):
            return "it needs the product before it"
        if sum(bool(statement.reduced) for statement in self._sums) == _MAX_PRODUCTS:
            return "the registers hold the sums of two products at most"
        return None

    def _decline_row_reduction(self, statement: Structured) -> str | None:
        """The reason is empty for a statement that has nothing to do with the product's rows."""
        last, columns = self._rank - 1, self._extents[self._rank - 1].constant
        along_rows = statement.reduced == [last] and self._product.columns == (last,) and self._has_domain(statement)
        if not along_rows or statement.combination is None or not self._written & set(map(root_of, statement.inputs)):
            return ""
        if columns is None or columns > TENSOR_CORE_PRODUCT.columns // sum(bool(s.reduced) for s in self._sums):
            return "a tile of the product before it may not span a whole row"
        has_batch = len(self._product.rows) + 1 < self._rank
        if has_batch or self._product.statement.gathers or any(extent == 0 for extent in self._extents):
            return "the product before it is not tiled at every size"
        return None

    def make_kernel(self) -> None:
        statements = [*self._sums, *self._epilogue]
        last = next(s.op for s in statements if not any(s.op.is_before_in_block(other.op) for other in statements))
        with before(last), self._product.statement.op.location:
            kernel = build.with_body(KernelOp())
        move([statement.op for statement in statements], kernel.body)
        for buffer in dict.fromkeys(statement.output for statement in statements):
            let = defining_op(buffer)
            if not isinstance(let, LetOp) or let.level is not None or let.operation.block != kernel.operation.block:
                continue
            if all(parent_of(user) == kernel for user in users_of(buffer)):
                let.move_before(kernel.body.operations[0])
        for statement in self._epilogue:
            if statement.reduced:
                _mask_columns(statement)
        simplify_epilogue(kernel)


def _mask_columns(reduction: Structured) -> None:
    """A tile may be wider than the row that it reduces."""
    assert reduction.combination is not None
    (kind, term), [column] = reduction.combination, reduction.reduced
    total = source_of(reduction.yielded, ElemwiseOp)
    with before(total):
        inside = build.elemwise(Kind.LT, index_of(column), reduction.extents[column])
        identity = build.constant(build.identity(kind, dtype_of(term.type)), term.type)
        total.operands[list(total.operands).index(term)] = build.elemwise(Kind.SELECT, inside, term, identity)
