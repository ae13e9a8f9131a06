"""Under `@invariant`, refuse a result whose rows depend on their number, their place or each other.

    s() +=! x(m);  y(m) = x(m) / s()      =>      error: the rows of `y` cannot be invariant

Each value carries the rows that it comes from. It is spoilt where it is kept under another row's number, or under none
beyond that row's loop. A subscript from data is taken to find what belongs to the row, as a page table does.
"""

from dataclasses import dataclass
from pathlib import Path

from mlir import ir
from mlir.dialects import func, scf

from texpr_mlir.analysis.accesses import Access, accesses_of
from texpr_mlir.analysis.expressions import evaluate, leaves, poly_of
from texpr_mlir.analysis.facts import INTERVAL_RULES, Facts
from texpr_mlir.analysis.intervals import Interval
from texpr_mlir.analysis.invariance import is_read_from_memory
from texpr_mlir.analysis.poly import Poly
from texpr_mlir.base.source import BUILT_INS
from texpr_mlir.dialect.attributes import PREFIX, choice_of
from texpr_mlir.dialect.buffers import let_of, root_of
from texpr_mlir.dialect.describe import buffer_name
from texpr_mlir.dialect.ops import BindOp, ElemwiseOp, Kind, ParOp, SeqOp, ViewOp
from texpr_mlir.dialect.places import error_at, place_of
from texpr_mlir.dialect.signature import as_argument
from texpr_mlir.dialect.traverse import ancestors, blocks_of, is_defined_in, is_within, nested
from texpr_mlir.dialect.types import is_buffer, is_index


@dataclass(frozen=True)
class _Spoilt:
    op: ir.OpView
    reason: str


_Sources = frozenset[Poly | _Spoilt]


def check_rows(function: func.FuncOp) -> None:
    if not isinstance(entries := choice_of(function, "rows"), tuple):
        return
    pairs = list(zip(entries[::2], entries[1::2], strict=False))
    rows = _Rows(function, [(function.arguments[n], axis) for n, axis in pairs if n < len(function.arguments)])
    while rows.follow():
        pass
    for tensor in filter(as_argument, rows.axes):
        found = (source for source in rows.held.get(tensor, ()) if isinstance(source, _Spoilt))
        if spoilt := next((source for source in found if not _is_built_in(source.op)), None):
            message = f"the rows of `{buffer_name(tensor)}` cannot be invariant, because this {spoilt.reason}"
            raise error_at(spoilt.op, message, "the function is marked `@invariant`")
    del function.attributes[PREFIX + "rows"]


def _is_built_in(op: ir.OpView) -> bool:
    """The built-ins that are written in TExpr choose their way by the batch, but their results are exact."""
    return (place := place_of(op)) is not None and Path(place.file).parent == BUILT_INS


def _has_data(index: Poly) -> bool:
    return any(isinstance(leaf, ir.Value) and is_read_from_memory(leaf) for leaf in leaves(index))


class _Rows:
    def __init__(self, function: func.FuncOp, marked: list[tuple[ir.Value, int]]):
        self._ops = nested(function, (ViewOp, BindOp, ElemwiseOp, scf.IfOp))
        self._facts = Facts(function)
        self._counts = {value for value, _ in marked if is_index(value)}
        tensors = [(value, axis) for value, axis in marked if is_buffer(value)]
        self._unknown = {value for value, axis in tensors if axis < 0}
        # For each tensor: its axis of rows, and the row at the start of that.
        self.axes = {value: (axis, Poly()) for value, axis in tensors if 0 <= axis < value.type.rank}
        for view in (op for op in self._ops if isinstance(op, ViewOp) and as_argument(op.base)):
            for axis, subscript in enumerate(view.subscripts):
                if subscript.extent is not None and is_read_from_memory(subscript.extent):
                    self.axes.setdefault(view.base, (axis, Poly()))
        self.held: dict[ir.Value, dict[Poly | _Spoilt, None]] = {}
        self._values: dict[ir.Value, _Sources] = {}
        self._indices: set[object] = set()  # Of the loops over rows.

    def follow(self) -> bool:
        """Through the function once. Gives whether that found anything new."""

        def known() -> int:
            return sum(map(len, (self.axes, self._indices, *self.held.values(), *self._values.values())))

        before = known()
        for op in self._ops:
            if isinstance(op, BindOp):
                self._write(op, accesses_of(op)[0])
            for result in (result for result in op.results if not is_buffer(result)):
                self._values[result] = self._of(result) | self._made(op)
        return known() > before

    def _of(self, *values: ir.Value) -> _Sources:
        return frozenset().union(*(self._values.get(value, ()) for value in values))

    def _moves(self, index: Poly) -> bool:
        return not _has_data(index) and any(leaf in self._indices or leaf in self._counts for leaf in leaves(index))

    def _made(self, op: ir.OpView) -> _Sources:
        if isinstance(op, scf.IfOp):
            return self._of(op.condition, *(value for block in blocks_of(op) for value in list(block)[-1].operands))
        if isinstance(op, ViewOp):
            return frozenset().union(*map(self._read, accesses_of(op)))
        is_guard = op.kind is Kind.LT and op.operands[1] in self._counts
        indices = [] if is_guard or is_index(op.result) else filter(is_index, op.operands)
        is_spoilt = any(self._moves(poly_of(index)) for index in indices)
        return self._of(*op.operands).union([_Spoilt(op, "uses the place of a row, or the number of rows")] * is_spoilt)

    def _row(self, access: Access) -> Poly | None:
        if access.root not in self.axes:
            return None
        axis, first = self.axes[access.root]
        if _has_data(row := self._simple(access.root_indices[axis]) + first):
            return None
        self._indices.update(
            leaf for leaf in leaves(row) if isinstance(leaf, ir.BlockArgument) and not as_argument(leaf)
        )
        return row

    def _simple(self, index: Poly) -> Poly:
        """Without what is always 0, as the index of a slice of one row is."""
        return index.substitute(lambda atom: Poly() if self._is_zero(atom) else Poly.atom(atom))

    def _is_zero(self, atom: object) -> bool:
        def apply(kind: Kind, *sides: Interval | int) -> Interval:
            return INTERVAL_RULES[kind](*(Interval(x, x) if isinstance(x, int) else x for x in sides))

        is_known = all(isinstance(leaf, ir.Value) for leaf in leaves(Poly.atom(atom)))
        return is_known and evaluate(Poly.atom(atom), self._facts.interval, apply) == Interval(0, 0)

    def _read(self, access: Access) -> _Sources:
        found, row = set(self.held.get(access.root, ())), self._row(access)
        own = self.axes.get(access.root, (None,))[0]
        others = [index for axis, index in enumerate(access.root_indices) if axis != own]
        if as_argument(access.root) and access.root not in self._unknown and any(map(self._moves, others)):
            found.add(_Spoilt(access.op, f"reads `{buffer_name(access.root)}` by the place of a row"))
        return frozenset(found if row is None else {*found, row})

    def _write(self, op: BindOp, access: Access) -> None:
        root, let = root_of(op.base), let_of(op.base)
        around = [outer for outer in ancestors(op) if let is None or not is_within(let, outer)]
        sources = set(self._of(op.value, *(outer.condition for outer in around if isinstance(outer, scf.IfOp))))
        subscripts = {leaf for index in access.root_indices for leaf in leaves(index)}
        loops = [outer for outer in around if isinstance(outer, ParOp | SeqOp)]
        for loop in loops if op.combiner is not None else ():
            extents = loop.extents if isinstance(loop, ParOp) else [loop.bounds[1]]
            for index, extent in zip(loop.body.arguments, extents, strict=True):
                if index not in subscripts and (index in self._indices or self._moves(poly_of(extent))):
                    sources.add(_Spoilt(op, "combines several rows"))

        def outlives(row: Poly) -> bool:
            values = [leaf for leaf in leaves(row) if isinstance(leaf, ir.Value)]
            return any(is_defined_in(value, outer) for value in values for outer in loops)

        rows = sorted((source for source in sources if isinstance(source, Poly)), key=str)
        for axis, index in enumerate(() if op.is_fill else map(self._simple, access.root_indices)):
            if rows and root not in self.axes and outlives(rows[0]) and not outlives(rows[0] - index):
                self.axes[root] = axis, rows[0] - index
        if (any(map(_has_data, access.root_indices)) and self._row(access) is None) or root in self._unknown:
            rows = []
        elif (own := self._row(access)) is not None:
            sources |= {_Spoilt(op, "takes from another row") for row in rows if row != own}
            rows = []
        kept = [row if not outlives(row) else _Spoilt(op, "combines several rows") for row in rows]
        spoilt = sorted((source for source in sources if isinstance(source, _Spoilt)), key=lambda each: each.reason)
        self.held.setdefault(root, {}).update(dict.fromkeys([*spoilt, *kept]))
