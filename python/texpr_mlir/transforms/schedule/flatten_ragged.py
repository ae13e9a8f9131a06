"""Make one grid of the tiles of all the iterations of a ragged loop.

    texpr.seq %b in 0 to %B {                     (one block counts the tiles of each %b, and lists them in `owners`)
      %n = (from data)                     =>     texpr.par grid (%t) in (cdiv(%T, 128) + %B) {
      texpr.par grid (%i) in (cdiv(%n, 128))        (if %t is listed) { %b, %i = owners[%t]; %n = (from data); ... }
    } {texpr.ragged}                              }

The grid and the list have room for the most tiles that the sizes allow, so nothing is read back. An iteration with a
slice that leaves its tensor is reported, and has no tiles. Where data only decides the length of loops, as in decoding,
there is no list.

Blocks take the listed tiles in turn, so the work must change slowly along the list. Where the tiles' loops are ragged,
iterations are listed in order of size, to within a factor of 2. Under a causal mask the tiles of one iteration grow
shorter, so every other one is listed backwards, and loops that choose no slice, as over heads, vary fastest.
"""

from collections.abc import Sequence

from mlir import ir
from mlir.dialects import func, scf

from texpr_mlir.analysis.expressions import poly_of, same
from texpr_mlir.analysis.facts import Facts
from texpr_mlir.analysis.invariance import is_invariant, slice_of, values_behind
from texpr_mlir.analysis.ragged import exclusive_slice, limits_of, ragged_loops, slices_in
from texpr_mlir.base.dtypes import DType
from texpr_mlir.dialect import build, indices, spelling
from texpr_mlir.dialect.attributes import choice_of
from texpr_mlir.dialect.buffers import extents_of
from texpr_mlir.dialect.instructions import build_instruction
from texpr_mlir.dialect.native import free_values
from texpr_mlir.dialect.ops import Edge, ElemwiseOp, Kind, LetOp, Level, ParOp, Scope, SeqOp, Subscript
from texpr_mlir.dialect.scopes import host_blocks
from texpr_mlir.dialect.traverse import blocks_of, clone_all, erase_unused, is_defined_in, is_pure, nested
from texpr_mlir.dialect.types import Index, index_type, is_buffer, scalar_type
from texpr_mlir.transforms.choices import journal
from texpr_mlir.transforms.edits.guards import when
from texpr_mlir.transforms.edits.redirects import replace_by_slice
from texpr_mlir.transforms.edits.rewriting import before, digits_of, index_names, not_negative, recompute
from texpr_mlir.transforms.edits.upper_bounds import bound_given
from texpr_mlir.transforms.tiles.marks import is_tile_kernel

_THREADS = 256
_RUN = 16  # The tiles of one entry in the list, where they are only a row or two.
_SIZE_BITS = 9  # Iterations with more tiles than these can count are listed in any order.

_Values = dict[ir.Value, ir.Value]


def flatten_ragged(function: func.FuncOp) -> None:
    for loop in [loop for loop in nested(function, SeqOp) if choice_of(loop, "ragged") and not ragged_loops(loop)]:
        for op in [op for block in host_blocks(loop) for op in block]:
            if is_pure(op) and not any(is_defined_in(operand, loop) for operand in op.operands):
                op.move_before(loop)
        with before(loop):
            _rebuild(loop.body)
        loop.erase()
        erase_unused(function)


def _rebuild(block: ir.Block) -> None:
    """The choice among variants is the same for all iterations."""
    for op in list(block):
        if isinstance(op, SeqOp):
            _rebuild(op.body)
        elif isinstance(op, scf.IfOp):
            branch = build.branch(op.operands[0], has_else=len(blocks_of(op)) > 1)
            for old, new in zip(blocks_of(op), blocks_of(branch), strict=True):
                with build.inside(new):
                    _rebuild(old)
        elif isinstance(op, LetOp):
            _give_to_each(op)
        elif isinstance(op, ParOp):
            with op.origin:
                _Grid(op).build()


def _give_to_each(let: LetOp) -> None:
    """Parts of sums pass from one kernel to the next."""
    loops = ragged_loops(let)
    counts = [not_negative(loop.bounds[1], Facts(loop)) for loop in loops]
    whole = build.let_like(let, [*counts, *extents_of(let.result)])
    replace_by_slice(let, whole, [loop.index for loop in loops])


def _entries_in(counter: ir.Value) -> Index:
    low = build.elemwise(Kind.AND, counter, build.constant(2**63 - 1, counter.type))
    return indices.maximum(build.cast(low, index_type()), 0)


class _Grid:
    def __init__(self, grid: ParOp):
        self._grid, self._loops = grid, ragged_loops(grid)
        self._outer, self._facts = self._loops[0], Facts(self._loops[0])
        self._counts = [not_negative(loop.bounds[1], self._facts) for loop in self._loops]
        self._extents = dict(zip(grid.indices, spelling.recalled(grid, grid.extents), strict=True))
        self._ragged = [index for index, extent in self._extents.items() if not is_invariant(extent, self._outer)]
        self._run = _RUN if self._ragged and not is_tile_kernel(grid) else 1
        self._used = free_values(grid)
        used = set(self._needed(self._used))
        self._slices = [each for each in slices_in(self._outer) if each[0] in used and not self._is_inside(*each[1:])]
        ends = [x or 0 for _, s, n in self._slices for x in (s.start, s.extent, n)]
        behind = values_behind([*map(self._extents.__getitem__, self._ragged), *ends])
        counts = {loop.index: count for loop, count in zip(self._loops, self._counts, strict=True)}
        self._listed = {index: count for index, count in counts.items() if index in behind}
        self._unlisted = {index: count for index, count in counts.items() if index not in behind}

    def _is_inside(self, subscript: Subscript, limit: Index) -> bool:
        start, length = (bound_given(own, self._grid, {}) for own in (subscript.start, subscript.extent or 0))
        if start is None or length is None or Facts(self._grid).interval(subscript.start).low < 0:
            return False
        return any(same(indices.add(start, length), bound) for bound in (limit, indices.maximum(limit, 0)))

    def _needed(self, values: Sequence[Index]) -> list[ir.OpView]:
        """What an iteration computes for some values, before its grid."""
        own = [value for value in values if not isinstance(value, int) and not is_defined_in(value, self._grid)]
        return slice_of(own, lambda value: not is_defined_in(value, self._outer))

    def _at(self, point: Sequence[Index], wanted: Sequence[Index]) -> _Values:
        """Build that for one iteration."""
        values = {loop.index: build.index(index) for loop, index in zip(self._loops, point, strict=True)}
        clone_all(self._needed(wanted), values)
        return values

    def build(self) -> None:
        grid, used = self._grid, self._used
        if not self._ragged and not self._slices:
            names = [*(index_names(loop)[0] for loop in self._loops), *index_names(grid)]
            flat, rank = self._like([*self._counts, *self._extents.values()], names), len(self._loops)
            with ir.InsertionPoint(flat.body):
                own = dict(zip(grid.indices, flat.indices[rank:], strict=True))
                clone_all(list(grid.body), self._at(flat.indices[:rank], used) | own)
            return
        journal.note(grid, "the tiles of all iterations are listed on the device, and share one grid")
        room, word = self._room(), scalar_type(DType.I32)
        if self._run > 1:
            room = indices.add(indices.cdiv(room, self._run), indices.product(self._listed.values()))
        owners, listed = build.let([room, 2], word, "owners"), build.let([], word, "listed")
        self._list(owners, listed, room)
        for op in slice_of([self._extents[index] for index in self._ragged], is_buffer):
            spelling.assume_unchanged(grid, op)  # The list is made for these tiles.
        even = self._unlisted | {index: extent for index, extent in self._extents.items() if index not in self._ragged}
        # The tiles of one entry run together, as they share their operands.
        flat = self._like([indices.product([room, self._run, *even.values()])], ["tile"])
        with ir.InsertionPoint(flat.body):
            entry, within, *point = digits_of(flat.indices[0], [room, self._run, *even.values()])
            left = indices.sub(build.cast(build.read(listed), index_type()), entry)
            once = build.seq(0, indices.minimum(left, 1), name="once")
        with ir.InsertionPoint(once.body):
            number, tile = (self._read(owners, entry, column) for column in range(2))
            counts = list(self._listed.values())
            number = indices.minimum(number, indices.sub(indices.product(counts), 1))
            given = dict(zip([*even, *self._listed], [*point, *digits_of(number, counts)], strict=False))
            values = self._at([given[loop.index] for loop in self._loops], used)
            tile = indices.add(indices.mul(tile, self._run), within)
            ends = [values[self._extents[index]] for index in self._ragged]
            own = dict(zip([*even, *self._ragged], map(build.index, [*point, *digits_of(tile, ends)]), strict=False))
            with when(*[(Kind.LT, tile, indices.product(ends))] * (self._run > 1)):
                clone_all(list(grid.body), values | own)

    def _read(self, owners: ir.Value, entry: Index, column: int) -> Index:
        return indices.maximum(build.cast(build.read(owners, [entry, column]), index_type()), 0)

    def _like(self, extents: Sequence[Index], names: Sequence[str]) -> ParOp:
        if "spelled" in self._grid.attributes:
            del self._grid.attributes["spelled"]
        return build.par_like(self._grid, extents, names[: len(extents)])

    def _room(self) -> Index:
        """Slices that are written along one axis cannot overlap, so each has at most one tile that is not full."""
        iterations = indices.product(self._listed.values())
        if len(self._ragged) == 1 and (found := exclusive_slice(self._grid, count := self._extents[self._ragged[0]])):
            # A bound from a slice that is read, or from a `min`, holds for each iteration but not for their sum.
            length, axes = poly_of(found[0].extent or 0), [self._listed.get(loop.index, 1) for loop in found[2]]
            steps = slice_of([count], lambda x: is_invariant(x, self._outer) or poly_of(x) == length)
            is_capped = any(isinstance(op, ElemwiseOp) and op.kind is Kind.MIN for op in steps)
            if not is_capped and (total := bound_given(count, self._grid, {length: found[1]})) is not None:
                return indices.add(indices.product([indices.maximum(total, 0), *axes]), iterations)
        return indices.product([iterations, *(self._most(self._extents[index]) for index in self._ragged)])

    def _most(self, extent: Index) -> Index:
        bound = bound_given(extent, self._grid, limits_of(self._slices))
        assert bound is not None, "a ragged loop is made only of extents that the sizes bound"
        return not_negative(bound, self._facts)

    def _list(self, owners: ir.Value, listed: ir.Value, room: Index) -> None:
        """For each tile: its iteration, and its number there. The counter's top bit flips for each iteration."""
        counts, any_other = list(self._listed.values()), indices.minimum(indices.product(self._unlisted.values()), 1)
        word, wide = owners.type.element_type, scalar_type(DType.U64)
        with ir.InsertionPoint(build.par([], [], Scope.GRID, _THREADS).body):
            taken = build.let([1], wide, "taken", Level.SHARED)
            build.bind(taken, [0], build.constant(0, wide))
            is_even = self._run > 1 or all(
                is_invariant(n, self._outer) for loop in nested(self._grid, SeqOp) for n in loop.bounds
            )
            sizes = build.seq(0, 1 if is_even else _SIZE_BITS, name="size")
            total = indices.minimum(_entries_in(build.read(taken, [0])), room)
            build.bind(listed, [], build.cast(build.index(total), word))
        with ir.InsertionPoint(sizes.body):
            threads = build.par([_THREADS], ["thread"], Scope.THREAD)
        with ir.InsertionPoint(threads.body):
            loop = build.seq(threads.indices[0], indices.product([*counts, any_other]), _THREADS, "number")
        with ir.InsertionPoint(loop.body):
            count = build.index(self._tiles_of(digits_of(loop.index, counts), owners))
            if not is_even:
                zeros = build.elemwise(
                    Kind.CLZ, build.cast(build.index(indices.minimum(count, 2**_SIZE_BITS - 1)), word)
                )
                size = indices.sub(build.cast(zeros, index_type()), 32 - _SIZE_BITS)
                count = build.select(build.elemwise(Kind.EQ, size, sizes.index), count, build.index(0))
            flip = build.elemwise(
                Kind.SHL, build.cast(build.index(indices.minimum(count, 1)), wide), build.constant(63, wide)
            )
            claim = build.elemwise(Kind.OR, flip, build.cast(count, wide))
            add = build_instruction("atomic_add", [build.window(taken, [0]), claim], wide, writes=[0])
            first = _entries_in(add.result)
            is_backwards = build.elemwise(Kind.GE, add.result, build.constant(2**63, wide))
            entries = build.seq(first, indices.minimum(indices.add(first, count), room), name="entry")
        with ir.InsertionPoint(entries.body):
            ahead = build.index(indices.sub(entries.index, first))
            tile = build.elemwise(
                Kind.SELECT, is_backwards, build.index(indices.sub(indices.sub(count, 1), ahead)), ahead
            )
            for column, value in enumerate([loop.index, tile]):
                build.bind(owners, [entries.index, column], build.cast(build.index(value), word))

    def _tiles_of(self, point: Sequence[Index], owners: ir.Value) -> Index:
        ranges = {tuple(map(poly_of, (s.start, s.extent or 0, n))): (view, s, n) for view, s, n in self._slices[::-1]}
        given: dict[ir.Value, Index] = dict(zip(self._listed, point, strict=False))

        def there(value: Index) -> Index:
            return recompute(value, lambda own: not is_defined_in(own, self._outer), given)

        count = indices.product(indices.maximum(there(self._extents[index]), 0) for index in self._ragged)
        count = indices.cdiv(count, self._run)
        for view, subscript, limit in ranges.values():
            start, length, end = map(there, (subscript.start, subscript.extent or 0, limit))
            outside = indices.maximum(indices.sub(0, start), indices.sub(length, indices.sub(end, start)))
            bad = indices.maximum(indices.minimum(indices.minimum(outside, length), 1), 0)
            with view.location, when((Kind.GT, bad, 0)):  # This write is dropped, and reported at the slice.
                nowhere = Subscript(indices.sub(0, bad), None, Edge.CHECK)
                build.bind(owners, [nowhere, 0], build.constant(0, owners.type.element_type))
            count = indices.mul(count, indices.sub(1, bad))
        return count
