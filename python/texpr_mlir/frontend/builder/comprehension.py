"""Gather the parts of a comprehension, and work out its ranges and the tensor that it declares.

The right side is emitted before the loops around it, because its reads give the ranges and its type gives the
accumulator's. Until `nests.py` makes the loops, each part waits in a fragment and each index is a placeholder.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

from mlir import ir

from texpr_mlir.analysis.invariance import slice_of
from texpr_mlir.analysis.poly import Poly
from texpr_mlir.base.errors import Place
from texpr_mlir.dialect.ops import ViewOp, defining_op
from texpr_mlir.dialect.traverse import ancestors, clone_all, is_pure
from texpr_mlir.frontend.builder import control, tensors
from texpr_mlir.frontend.builder.emitter import Emitter, Fragment
from texpr_mlir.frontend.builder.nests import Nest, emit_nest
from texpr_mlir.frontend.builder.operators import Operator, operand_for
from texpr_mlir.frontend.builder.ranges import Range, Ranges, extreme, infer_ranges
from texpr_mlir.frontend.builder.scalars import Scalar
from texpr_mlir.frontend.builder.symbols import Source, Symbol, indices_in, is_uniform, lone_symbol, sources_of
from texpr_mlir.frontend.builder.tensors import Access, Tensor
from texpr_mlir.frontend.wording import error


def _lies_in(op: ir.OpView | None, holders: Sequence[ir.OpView]) -> bool:
    return op is not None and any(outer in holders for outer in ancestors(op))


class Comprehension:
    """Call `index` for each index, then `where`, `subscript` and `value` for the parts, and lastly `assign`."""

    def __init__(self, b: Emitter, *, as_in_def: bool = False):
        self._b = b
        self._as_in_def = as_in_def
        self._places: dict[Symbol, Place] = {}
        self._given: Ranges = {}
        self._bounds: dict[Symbol, Callable[[], tuple[Poly, Poly]]] = {}
        self._subscripts: list[Poly] = []
        self._range_parts: list[Fragment] = []
        self._left, self._right = b.new_fragment(), b.new_fragment()
        self._value: Scalar | None = None

    def index(self, name: str, extent: Poly | None = None) -> Symbol:
        b = self._b
        control.check_index_count(b, len(self._places) + 1)
        symbol = b.algebra.leaf(Source.INDEX, name, b.placeholder())
        self._places[symbol] = b.place
        if extent is not None:
            self._given[symbol] = Range(Poly(0), extent)
        return symbol

    def where(self, index: Symbol, bounds: Callable[[], tuple[Poly, Poly]]) -> None:
        b = self._b
        if index in self._given:
            raise b.error(f"index `{index.name}` already has a range")
        with b.extending(b.new_fragment()) as fragment:
            self._given[index] = Range(*bounds(), fragment)
        self._bounds[index] = bounds

    def exists(self, read: Callable[[], object]) -> None:
        """A read that only helps to infer ranges."""
        with self._b.extending(self._b.new_fragment()) as fragment:
            read()
        self._range_parts.append(fragment)
        self._b.discard(fragment)

    def subscript(self, evaluate: Callable[[], Poly], *, varies: bool = True) -> None:
        """The next subscript on the left. One that uses no index is evaluated once, outside the loops."""
        if varies:
            earlier = self._b.algebra.count
            with self._b.extending(self._left):
                self._subscripts.append(evaluate())
            for symbol in self._subscripts[-1].atoms():  # Data that is read here exists only inside the loops.
                if Source.DATA in symbol.sources and symbol.serial > earlier:
                    symbol.indices = symbol.indices or frozenset(self._places)
        else:
            self._subscripts.append(evaluate())

    def value(self, evaluate: Callable[[], Scalar]) -> Scalar:
        with self._b.extending(self._right):
            self._value = evaluate()
        return self._value

    def assign(self, target: Tensor, operator: Operator) -> None:
        position = target.position(self._subscripts)
        self._finish(target.unsliced, position, operator, self._ranges(Access(target, tuple(position))))

    def declare(self, name: str, operator: Operator, make: Callable[[Sequence[Poly]], Tensor]) -> Tensor:
        """Assign to a new tensor, which `make` declares with the extents that it is given."""
        b = self._b
        indices = [lone_symbol(subscript) for subscript in self._subscripts]
        if not all(index in self._places for index in indices):
            raise b.error(
                f"cannot infer the shape of `{name}`, as not all of its subscripts are plain indices",
                help=f"declare it first: `let {name} [...]`",
            )
        for index, bounds in self._bounds.items():  # An extent from data is needed before the loops.
            own = self._given[index]
            if index in indices and own.fragment and not own.fragment.indices and Source.DATA in sources_of(own.upper):
                b.discard(own.fragment)
                self._given[index] = Range(*bounds())
        ranges = self._ranges(None)
        ends = [extreme(subscript + 1, ranges, greatest=True, takes_data=True) for subscript in self._subscripts]
        if None in ends:
            hint = f"declare it first: `let {name} [...]`"
            raise b.error(f"cannot infer the shape of `{name}`, as it depends on data or on its own indices", help=hint)
        target = make([end for end in ends if end is not None])
        starts = [ranges[index].lower for index in indices if index is not None]
        target.storage.starts = tuple(starts) if self._as_in_def and all(map(is_uniform, starts)) else ()
        self._finish(target, self._subscripts, operator, ranges)
        return target

    def _reads(self) -> list[Access]:
        fragments = [self._left, self._right, *(bounds.fragment for bounds in self._given.values())]
        return [access for fragment in fragments if fragment for access in fragment.accesses]

    def _ranges(self, left: Access | None) -> Ranges:
        reads = self._reads() + [access for fragment in self._range_parts for access in fragment.accesses]
        ranges = infer_ranges(self._b, self._places, self._given, left, reads, as_in_def=self._as_in_def)
        return {index: own if index in self._given else self._ahead(index, own) for index, own in ranges.items()}

    def _ahead(self, index: Symbol, bounds: Range) -> Range:
        """In `x[start(b) : start(b + 1)](i)`, the loop over `i` needs data that is read inside it, so copy that."""
        b = self._b
        if Source.DATA not in sources_of(bounds.upper):
            return bounds
        with b.extending(b.new_fragment()) as trial:
            end = b.value(bounds.upper)
        b.discard(trial)
        parts = [fragment.holder for fragment in (self._left, self._right, *self._range_parts)]
        needed = slice_of([end], lambda value: not _lies_in(defining_op(value), [trial.holder, *parts]))
        if not any(_lies_in(op, parts) for op in needed):
            return bounds
        if not all(is_pure(op) or isinstance(op, ViewOp) for op in needed):
            hint = f"add `where {index.name} in 0:...`"
            raise error(self._places[index], f"cannot infer the range of index `{index.name}`", help=hint)
        with b.extending(b.new_fragment()) as fragment:
            fragment.indices = {own for own in self._places if any(own.value in list(op.operands) for op in needed)}
            clone_all(needed, copies := dict[ir.Value, ir.Value]())
            upper = b.data_index(copies[end])
        if fragment.indices:
            return Range(bounds.lower, upper, fragment)
        b.paste(fragment)
        return Range(bounds.lower, upper)

    def _finish(self, target: Tensor, position: Sequence[Poly], operator: Operator, ranges: Ranges) -> None:
        b = self._b
        assert self._value is not None
        on_left = [index for subscript in position for index in self._places if index in indices_in(subscript)]
        kept = list(dict.fromkeys(on_left + [index for index in self._places if index in self._left.indices]))
        reduced = [index for index in self._places if index not in kept]
        if reduced and operator.name in ("", "/"):
            raise error(
                self._places[reduced[0]],
                f"index `{reduced[0].name}` is only on the right of `{operator}`",
                help="to sum over it, write `+=!`",
            )
        if operator.finds_position and len(reduced) != 1:
            raise b.error(
                f"`{operator}` needs exactly one index that is only on the right, but this has {len(reduced)}"
            )
        with b.extending(self._right):
            value = operand_for(b, target, operator, self._value)
        reads = self._reads()
        emit_nest(b, Nest(target, position, operator, value, kept, reduced, ranges, self._left, self._right, reads))
        for access in reads:  # To a statement around this one, as through a call, they are reads at any position.
            anywhere = (None,) * len(access.position)
            tensors.note_access(b, replace(access, position=anywhere, gives_ranges=False))
