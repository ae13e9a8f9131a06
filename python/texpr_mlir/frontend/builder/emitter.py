"""The state of one entry point while it is built: where ops go, which place they get, and what can be reused."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from mlir import ir
from mlir.dialects import func

from texpr_mlir.analysis.accesses import accesses_to
from texpr_mlir.analysis.invariance import slice_of
from texpr_mlir.analysis.poly import Poly
from texpr_mlir.base.dtypes import DType
from texpr_mlir.base.errors import CompileError, Place
from texpr_mlir.dialect import build, ops
from texpr_mlir.dialect.buffers import root_of
from texpr_mlir.dialect.hints import Hint, Origin, asking
from texpr_mlir.dialect.native import address_of
from texpr_mlir.dialect.ops import Kind
from texpr_mlir.dialect.places import location_of
from texpr_mlir.dialect.signature import Argument, Role, set_signature
from texpr_mlir.dialect.traverse import ancestors, clone_all, statement_in
from texpr_mlir.dialect.types import DYNAMIC, Index, index_type
from texpr_mlir.frontend import limits
from texpr_mlir.frontend.builder.inference import Inference
from texpr_mlir.frontend.builder.numbers import converted
from texpr_mlir.frontend.builder.symbols import (
    Algebra,
    Source,
    Symbol,
    as_written,
    indices_in,
    is_uniform,
    ordered_terms,
)
from texpr_mlir.frontend.wording import error

_REGIONS = 2 * limits.NESTING  # One level of the source can take more than one region.


@dataclass(eq=False)
class Fragment:
    """Ops that wait for their place, because the loops or the branch around them depend on what they turn out to be."""

    holder: ir.OpView
    accesses: list[Any] = field(default_factory=list)  # Each a `tensors.Access`.
    indices: set[Symbol] = field(default_factory=set)
    touches_memory: bool = False
    changes_memory: bool = False


class Emitter:
    """Creates a function at the current insertion point. Build its body under `with emitter.inside(emitter.body)`.

    A schedule is built `verbatim`: each operator and each read gives one op, in the block where it is written.
    """

    def __init__(self, name: str, place: Place, inference: Inference, *, verbatim: bool = False):
        self.verbatim = verbatim
        self.hints: dict[str, Hint] = {}  # Of the statements around this point.
        self.place = place
        self.inference = inference
        self.algebra = Algebra(verbatim=verbatim)
        self.fragments: list[Fragment] = []
        self.memory_version = object()  # Changes whenever a read might no longer give what it gave before.
        self.is_ragged = False  # Whether a tensor has had an extent from data inside a `par`.
        self.found: ir.Value | None = None  # Where a stage leaves the size that it has found: see `cuts.py`.
        self.found_sizes: dict[Poly, Poly] = {}  # For each extent from data, its size.
        self.found_reads: list[tuple[ops.ViewOp, Poly]] = []
        self._known: dict[Hashable, Any] = {}
        self._known_since: list[list[Hashable]] = [[]]
        self.arguments: list[Argument] = []
        self._required: set[Poly] = set()
        self._tile_names: set[str] = set()
        self._scaffolding: list[ir.OpView] = []
        with location_of(place):
            self.function = func.FuncOp(name, ([], []))
            self.body = self.function.add_entry_block()
            with ir.InsertionPoint(self.body):
                self._end_of_sizes, self._end_of_fills = self.placeholder(), self.placeholder()

    def error(self, message: str, *notes: str, help: str | None = None) -> CompileError:
        return error(self.place, message, *notes, help=help)

    @contextmanager
    def at(self, place: Place) -> Iterator[None]:
        outer, self.place = self.place, place
        try:
            with Origin(location_of(place), asking(self.hints)):
                yield
        finally:
            self.place = outer

    def add_argument(self, argument: Argument, type_: ir.Type) -> ir.Value:
        self.arguments.append(argument)
        return self.body.add_argument(type_, location_of(self.place))

    def set_argument(self, position: int, argument: Argument) -> None:
        self.arguments[position] = argument

    def label_argument(self, value: ir.Value, label: str) -> None:
        position = ir.BlockArgument(value).arg_number
        self.arguments[position] = replace(self.arguments[position], label=label)

    def argument_name(self, value: ir.Value) -> str | None:
        return self.arguments[value.arg_number].name if isinstance(value, ir.BlockArgument) else None

    def is_read_only(self, buffer: ir.Value) -> bool:
        return isinstance(buffer, ir.BlockArgument) and self.arguments[buffer.arg_number].role is Role.IN

    def finish(self) -> None:
        spare = set(map(address_of, self._scaffolding))  # One may stand inside another, and goes with it.
        for op in [op for op in reversed(self._scaffolding) if spare.isdisjoint(map(address_of, ancestors(op)))]:
            op.erase()
        func.ReturnOp([], loc=self.function.location, ip=ir.InsertionPoint(self.body))
        set_signature(self.function, self.arguments)

    # Where ops go.

    @contextmanager
    def inside(self, block: ir.Block) -> Iterator[None]:
        """Emit at the end of `block`. What is remembered there is forgotten on leaving it."""
        if len(self._known_since) > _REGIONS:
            raise self.error(f"this is nested deeper than the limit of {limits.NESTING} levels")
        self._known_since.append([])
        try:
            with ir.InsertionPoint(block):
                yield
        finally:
            for key in self._known_since.pop():
                del self._known[key]

    def among_sizes(self) -> ir.InsertionPoint:
        """The top of the function, where shapes and conditions stand."""
        return ir.InsertionPoint(self._end_of_sizes.owner)

    def among_fills(self) -> ir.InsertionPoint:
        """After the shapes and conditions, and before the first statement."""
        return ir.InsertionPoint(self._end_of_fills.owner)

    def placeholder(self) -> ir.Value:
        """An index whose uses must be replaced before `finish`."""
        value = build.index(0)
        self._scaffolding.append(value.owner)
        return value

    def new_fragment(self) -> Fragment:
        return Fragment(build.with_body(ops.KernelOp()))

    @contextmanager
    def extending(self, fragment: Fragment) -> Iterator[Fragment]:
        self.fragments.append(fragment)
        try:
            with self.inside(fragment.holder.body):
                yield fragment
        finally:
            self.fragments.pop()

    def paste(self, fragment: Fragment) -> None:
        block = ir.InsertionPoint.current.block
        for op in list(fragment.holder.body):
            block.append(op)
        fragment.holder.erase()

    def discard(self, fragment: Fragment) -> None:
        self._scaffolding.append(fragment.holder)

    def note_memory(self, *, changes: bool) -> None:
        self.memory_version = object() if changes else self.memory_version
        for fragment in self.fragments:
            fragment.touches_memory = True
            fragment.changes_memory |= changes

    def recall(self, key: Hashable) -> Any:
        return self._known.get(key)

    def remember(self, key: Hashable, value: Any, *, everywhere: bool = False) -> None:
        self._known[key] = value
        if not everywhere:
            self._known_since[-1].append(key)

    # Sizes and indices.

    def tile(self, name: str, choices: Sequence[int] | None) -> Poly:
        """A new tile parameter. A number is added to its name if another has it."""
        unique, count = name, 1
        while unique in self._tile_names:
            unique, count = f"{name}_{count + 1}", count + 1
        self._tile_names.add(unique)
        with self.among_sizes():
            return self.algebra.leaf(
                Source.TILE, name, ops.TileOp(index_type(), unique, choices=choices).result, least=1
            ).poly

    def require(self, condition: Poly, message: str) -> None:
        """Make a uniform condition one of the launch."""
        if as_written(condition) not in self._required:
            self._required.add(as_written(condition))
            value, copies = self.value(condition), dict[ir.Value, ir.Value]()
            with self.among_sizes():
                if not self._hoists:
                    clone_all(slice_of([value], lambda _: False), copies)
                ops.RequireOp(copies.get(value, value), message)

    @property
    def _hoists(self) -> bool:
        return not self.verbatim or ir.InsertionPoint.current.block == self.body

    def device_fact(self, name: str, make: Callable[[], ir.Value]) -> Poly:
        """Something that the stub finds out before the launch."""
        if (poly := self.recall(("device", name))) is None:
            with self.among_sizes():
                poly = self.algebra.leaf(Source.DEVICE, name, make(), least=0).poly
            self.remember(("device", name), poly, everywhere=True)
        return poly

    def index(self, poly: Poly) -> Index:
        number = poly.constant
        return number if number is not None and DYNAMIC < number < 2**63 else self.value(poly)

    def value(self, poly: Poly) -> ir.Value:
        """Emit `poly`, unless that has been done. One that is uniform goes to the top of the function."""
        poly = as_written(poly)
        for fragment in self.fragments:
            fragment.indices |= indices_in(poly)
        pending: list[Poly | Symbol] = [poly]
        while pending:  # Not recursive, as a chain of variables can nest symbols without limit.
            item = pending[-1]
            if item in self._known:
                pending.pop()
                continue
            parts = item.operands if isinstance(item, Symbol) else sorted(item.atoms(), key=lambda s: -s.serial)
            if missing := [part for part in parts if part not in self._known and not _is_ready(part)]:
                pending += missing
            elif self._hoists and is_uniform(item.poly if isinstance(item, Symbol) else item):
                with self.among_sizes():
                    self.remember(item, self._emit(item), everywhere=True)
            else:
                self.remember(item, self._emit(item))
        return self._known[poly]

    def _operand(self, item: Poly | Symbol) -> Index:
        if isinstance(item, Symbol):
            return self._known[item] if item.kind is not None else item.value
        return self._known[item] if item.constant is None else _wrapped(item.constant)

    def _emit(self, item: Poly | Symbol) -> ir.Value:
        if isinstance(item, Symbol):
            assert item.kind is not None
            return build.elemwise(item.kind, *map(self._operand, item.operands))
        total: Index | None = None
        for factor, symbols in ordered_terms(item):
            subtracts = total is not None and factor < 0
            scale = _wrapped(-factor if subtracts else factor)
            factors = [*map(self._operand, symbols), *([scale] if scale != 1 or not symbols else [])]
            term = factors[0]
            for other in factors[1:]:
                term = build.elemwise(Kind.MUL, term, other)
            total = term if total is None else build.elemwise(Kind.SUB if subtracts else Kind.ADD, total, term)
        return build.index(0 if total is None else total)

    def data_index(self, value: ir.Value, name: str = "...") -> Poly:
        """An integer that was computed from data, as an index."""
        if (size := self._found_by(ops.defining_op(value))) is not None:
            return size
        if (poly := self.recall(("index", value))) is None:
            poly = self.algebra.leaf(Source.DATA, name, build.cast(value, index_type())).poly
            if self.fragments:  # It may vary with any index that has been used so far.
                next(poly.atoms()).indices = frozenset().union(*(fragment.indices for fragment in self.fragments))
            self.remember(("index", value), poly)
        return self.found_sizes.get(poly, poly)

    def _found_by(self, read: ir.OpView | None) -> Poly | None:
        """The size that an earlier read of this element found, if nothing has written its tensor since."""
        if not isinstance(read, ops.ViewOp) or read.operation.block != self.body:
            return None
        for first, size in self.found_reads:
            if (first.base, first.subscripts, first.pad) == (read.base, read.subscripts, read.pad):
                writes = [statement_in(self.body, a.op) for a in accesses_to(root_of(read.base)) if a.writes]
                if all(write is not None and write.is_before_in_block(first) for write in writes):
                    return size
        return None


def _is_ready(item: Poly | Symbol) -> bool:
    return item.kind is None if isinstance(item, Symbol) else item.constant is not None


def _wrapped(number: int) -> int:
    return int(converted(number, DType.I64))
