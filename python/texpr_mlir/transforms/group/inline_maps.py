"""Compute a temporary again where it is read, if that costs less than to store it and load it back.

    t(i, j) = 2 * x(i, j)
    y(i, j) = t(j, i) + 1      =>      y(i, j) = 2 * x(j, i) + 1

This is for readers that cannot share the temporary's kernel: they transpose it, shift it, broadcast it or gather from
it, or they reduce along other dimensions. What a stencil reads many times is left to `tile_stencils`.
"""

from bisect import bisect_right
from collections.abc import Hashable, Sequence

from mlir import ir
from mlir.dialects import func

from texpr_mlir.analysis.accesses import accesses_to
from texpr_mlir.analysis.effects import effects_of
from texpr_mlir.analysis.expressions import Apply, Dimension, leaves
from texpr_mlir.analysis.poly import Poly
from texpr_mlir.dialect.buffers import extents_of, let_of, tensors_behind
from texpr_mlir.dialect.describe import buffer_name
from texpr_mlir.dialect.indices import is_literal
from texpr_mlir.dialect.native import address_of, nests_in
from texpr_mlir.dialect.ops import Edge, Kind, LetOp, Subscript, defining_op
from texpr_mlir.dialect.scopes import host_blocks
from texpr_mlir.dialect.structured import GenericOp, Structured
from texpr_mlir.dialect.traverse import erase_unused
from texpr_mlir.dialect.types import dtype_of
from texpr_mlir.transforms.choices import journal
from texpr_mlir.transforms.edits.bodies import places_of
from texpr_mlir.transforms.edits.rewriting import before
from texpr_mlir.transforms.group.groups import Group, groups_of
from texpr_mlir.transforms.terms.algebra import Form, Term, Terms, reads_in
from texpr_mlir.transforms.terms.costs import INSTRUCTIONS_PER_BYTE, work_of
from texpr_mlir.transforms.terms.footprints import displacement
from texpr_mlir.transforms.terms.reading import Reader, can_fault
from texpr_mlir.transforms.terms.writing import Part

_MAX_WORK = 256  # Of one element.
_MAX_READER_WORK = 1024
# What may be repeated for each element of a reader that has arithmetic of its own to do, and in a stencil.
_SPARE_WORK = 4
_SPARE_STENCIL_WORK = 24
_MAX_OUTER_MAPS = 4
_LAUNCH_BYTES = 1  # For each element: what tips the scales where a kernel can go.


def inline_maps(function: func.FuncOp) -> None:
    for block in host_blocks(function):
        groups = groups_of(block)
        if sum(bool(group.members) for group in groups) > 1:
            with function.location:
                _Inliner(block, groups).run()
    erase_unused(function)


def forward_views(function: func.FuncOp) -> None:
    """Let products read what a copy only rearranges, as `q(i, h, d) = qkv(i, h * 64 + d)` does, where it lies.

    A sum of `t(i, j, k) = a(i, k) * b(j, k)` becomes a product in the same way.
    """
    for block in host_blocks(function):
        steps = [op for op in block if isinstance(op, GenericOp)]
        if any(_only_moves(own := Structured.of(op)) or _is_outer(own) for op in steps):
            with function.location:
                _Forwarder(block, [Group(op, [(Structured.of(op), {})]) for op in steps]).run()
    erase_unused(function)


def _only_moves(statement: Structured) -> bool:
    is_read = isinstance(statement.yielded, ir.BlockArgument) or defining_op(statement.yielded) in statement.gathers
    return is_read and not statement.reduced and let_of(statement.output) is not None


def _is_outer(statement: Structured, depth: int = _MAX_OUTER_MAPS) -> bool:
    """Whether it is a map, of three dimensions or more, that comes from smaller tensors alone."""
    if statement.reduced or statement.rank < 3 or let_of(statement.output) is None or not depth:
        return False
    wide = [x for x, map_ in places_of(statement)[:-1] if len(map_) == statement.rank]
    if not wide:
        return sum(len(map_) > 1 for map_ in statement.maps[:-1]) > 1
    writers = [access.op for access in accesses_to(wide[0]) if access.writes]
    is_made = len(set(wide)) == len(writers) == 1 and isinstance(writers[0], GenericOp)
    return is_made and _is_outer(Structured.of(writers[0]), depth - 1)


class _Inliner:
    def __init__(self, block: ir.Block, groups: list[Group]):
        self._reader = Reader(Terms())
        self._steps = nests_in(block)
        self._positions = {address_of(op): position for position, op in enumerate(self._steps)}
        self._groups = {self._positions[address_of(s.op)]: group for group in groups for s, _ in group.members}
        self._values: dict[Hashable, Term | None] = {}
        self._writes: dict[ir.Value, list[int]] = {}
        for position, op in enumerate(self._steps):
            for tensor in effects_of(op).writes:
                self._writes.setdefault(tensor, []).append(position)

    def run(self) -> None:
        for position in reversed(range(len(self._steps))):
            if (
                position in self._groups
                and self._maker((own := Structured.of(self._steps[position])).output) == position
            ):
                self._consider(position, own)

    def _maker(self, tensor: ir.Value) -> int | None:
        """The position of the one map that writes all of a temporary of this block."""
        let, writes = defining_op(tensor), self._writes.get(tensor, [])
        if not isinstance(let, LetOp) or let.level is not None or len(writes) != 1 or writes[0] not in self._groups:
            return None
        statement = Structured.of(op := self._steps[writes[0]])
        is_map = statement.output == tensor and not statement.reduced and not statement.reads_output
        return writes[0] if is_map and let.operation.block == op.operation.block else None

    def _consider(self, position: int, statement: Structured) -> None:
        tensor, home, accesses = statement.output, self._groups[position], accesses_to(statement.output)
        users = {self._positions.get(address_of(access.op)) for access in accesses} - {position}
        if any(access.root != tensor for access in accesses):  # An alias needs it in memory.
            return
        if not all(user is not None and user in self._groups and user > position for user in users):
            return
        readers = sorted(user for user in users if user is not None and self._groups[user] is not home)
        if readers:
            reason = self._inline(position, statement, readers, goes=len(readers) == len(users))
            if reason is not None:
                journal.note(statement.op, f"`{buffer_name(tensor)}` is not computed again where it is read: {reason}")
                return
        if len(readers) == len(users):
            del self._groups[position], self._positions[address_of(statement.op)]
            statement.op.erase()

    def _inline(self, position: int, statement: Structured, readers: list[int], *, goes: bool) -> str | None:
        terms, tensor = self._reader.terms, statement.output
        axes = [terms.index(axis) for axis in range(tensor.type.rank)]
        if (value := self._value(position, axes, readers[-1])) is None:
            return "what it is computed from changes before then"
        if work_of([value]) > _MAX_WORK or any(map(can_fault, reads_in([value]))):
            return "it takes too much work, or an index that is checked on the device"
        bodies = {reader: self._body(Structured.of(self._steps[reader])) for reader in readers}
        uses = {r: [read for read in reads_in([body]) if read.root == tensor] for r, body in bodies.items() if body}
        if len(uses) < len(readers) or any(
            r.detail.buffer != tensor or can_fault(r) for rs in uses.values() for r in rs
        ):
            return "a reader takes its terms in order, or checks its indices on the device"
        if not self._pays(tensor, value, uses, self._groups[position], goes=goes):
            return "that would cost more than the bytes that it saves"
        changed = {r: self._substituted(body, tensor, value) for r, body in bodies.items() if body}
        if any(
            work_of([b]) > _MAX_READER_WORK or not any(read.indices for read in reads_in([b])) for b in changed.values()
        ):
            return "a reader would grow too large, or read no tensor"
        for reader, body in changed.items():
            self._rebuild(reader, body)
        return None

    def _value(self, position: int, element: Sequence[Term], until: int) -> Term | None:
        """An element of what a map writes, through the temporaries of its kernel; None if it is stale by then."""
        statement, terms = Structured.of(self._steps[position]), self._reader.terms
        point = [element[statement.maps[-1].index(dimension)] for dimension in range(statement.rank)]
        value, is_stale = self._reader.body(statement, statement.yielded, point), False

        def expand(read: Term, operands: list[Term]) -> Term | None:
            nonlocal is_stale
            if read.kind is not Form.READ:
                return None
            maker = self._maker(read.detail.buffer)
            if (
                maker is not None
                and self._groups[maker] is self._groups[position]
                and len(read.indices) == len(element)
            ):
                key = (maker, *operands, until)
                if key not in self._values:
                    self._values[key] = self._value(maker, operands[:-2], until)
                if (found := self._values[key]) is not None:
                    return found
            for tensor in tensors_behind(read.root):
                writes = self._writes.get(tensor, [])
                is_stale |= bisect_right(writes, position) != bisect_right(writes, until)
            return None

        [value] = terms.rewritten([value], expand)
        return None if is_stale else value

    def _body(self, statement: Structured) -> Term | None:
        """What a map writes, or what a reduction combines."""
        if statement.reduced and statement.combination is None:
            return None
        result = statement.combination[1] if statement.reduced and statement.combination else statement.yielded
        return self._reader.body(statement, result, list(map(self._reader.terms.index, range(statement.rank))))

    def _pays(self, tensor: ir.Value, value: Term, uses: dict[int, list[Term]], home: Group, *, goes: bool) -> bool:
        """If the temporary `goes`, its `home` would no longer compute it."""
        terms, work, rank = self._reader.terms, work_of([value]), tensor.type.rank
        inputs = {read.root for read in reads_in([value]) if len(read.dimensions) == rank}
        by_group: dict[Group, set[Term]] = {}
        for reader, reads in uses.items():
            statement = Structured.of(self._steps[reader])
            if (
                sum(not is_literal(extent, 1) for extent in statement.extents) > rank
            ):  # The temporary is small, so only the launch counts.
                is_memory_bound = any(len(map_) == statement.rank for map_ in statement.maps)
                may_save_launch = is_memory_bound and not home.inner
                if work > (_MAX_WORK if may_save_launch or not rank else _SPARE_WORK):
                    return False
                continue
            near = all(displacement(terms.poly(i), statement.extents) for read in reads for i in read.indices)
            if near and not statement.reduced and (len(reads) - 1) * work > _SPARE_STENCIL_WORK:
                return False
            by_group.setdefault(self._groups[reader], set()).update(reads)

        def bytes_of(tensors: set[ir.Value]) -> int:
            return sum(dtype_of(each.type).size_bytes for each in tensors)

        stored = bytes_of({tensor}) * (1 + len(by_group))
        if goes and len(home.members) == 1:
            stored += bytes_of(inputs) + _LAUNCH_BYTES
        repeated = (sum(map(len, by_group.values())) - goes) * work / INSTRUCTIONS_PER_BYTE
        return repeated + sum(bytes_of(inputs - group.effects.reads) for group in by_group) <= stored

    def _substituted(self, body: Term, tensor: ir.Value, value: Term) -> Term:
        terms = self._reader.terms

        def inline(read: Term, operands: list[Term]) -> Term | None:
            if read.kind is not Form.READ or read.root != tensor:
                return None
            *subscripts, pad, condition = operands
            element = terms.substituted(value, {terms.index(axis): index for axis, index in enumerate(subscripts)})
            axes = zip(subscripts, extents_of(tensor), read.detail.edges, strict=True)
            inside = terms.all_of(terms.is_inside(index, extent) for index, extent, edge in axes if edge is Edge.PAD)
            if (made := terms.all_of([condition, inside])).number is None:
                element = terms.apply(Kind.SELECT, inside, self._reader.guarded([element], made)[0], pad)
            return terms.apply(Kind.SELECT, condition, element, terms.constant(0, read.type))

        return terms.rewritten([body], inline)[0]

    def _rebuild(self, position: int, body: Term) -> None:
        old = Structured.of(self._steps[position])
        part = Part(self._reader.terms, {d: Subscript(0, extent) for d, extent in enumerate(old.extents)}, {})
        combiner = old.combination[0] if old.reduced and old.combination else None
        with before(old.op):
            new = part.assign((old.output, old.maps[-1]), body, combiner, old.reduced)
        del self._positions[address_of(old.op)]
        self._steps[position], self._positions[address_of(new.op)] = new.op, position
        self._groups[position].effects.reads.update(read.root for read in reads_in([body]))
        old.op.erase()


class _Forwarder(_Inliner):
    """Each statement is a group of its own."""

    def _consider(self, position: int, statement: Structured) -> None:
        if _only_moves(statement) or _is_outer(statement):
            with journal.recording():  # `inline_maps` says why a copy stays.
                super()._consider(position, statement)

    def _pays(self, tensor: ir.Value, value: Term, uses: dict[int, list[Term]], home: Group, *, goes: bool) -> bool:
        """Unless a subscript comes from data, or rows would no longer be runs in memory."""
        readers = [Structured.of(self._steps[reader]) for reader in uses]
        is_plain = all(tensor in reader.inputs for reader in readers)
        if value.kind is not Form.READ and len(readers) == 1:
            return is_plain and bool(readers[0].reduced) and readers[0].rank == tensor.type.rank
        if value.kind is not Form.READ or len(reads_in([value])) > 1 or not is_plain:
            return False
        last = self._reader.terms.poly(value.indices[-1]) if value.indices else Poly()
        digits = {leaf for atom in last.atoms() if isinstance(atom, Apply) for leaf in leaves(Poly.atom(atom))}
        is_run = any(isinstance(atom, Dimension) and atom not in digits for atom in last.atoms())
        return is_run and any(reader.reduced and len((*reader.inputs, *reader.gathers)) > 1 for reader in readers)
