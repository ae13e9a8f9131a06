"""Read a nest of loops as structured statements, one for each write.

An index that is one loop's index plus an offset makes an operand, with the offset in a view. Any other read stays in
the statement's body, as a gather. Both sides of a `?:` are computed, so a read under one becomes an operand only if it
cannot fault; a gather keeps its condition.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from mlir import ir
from mlir.dialects import linalg, scf

from texpr_mlir.analysis.constraints import Constraints
from texpr_mlir.analysis.expressions import poly_of, same
from texpr_mlir.analysis.facts import Facts
from texpr_mlir.analysis.host import is_host_value
from texpr_mlir.analysis.invariance import is_invariant, is_read_from_memory
from texpr_mlir.analysis.placement import may_read_anywhere
from texpr_mlir.analysis.poly import Poly
from texpr_mlir.analysis.ragged import ragged_loops
from texpr_mlir.dialect import build, indices
from texpr_mlir.dialect.buffers import extents_of, root_of, windows_over
from texpr_mlir.dialect.describe import buffer_name, describe, name_of
from texpr_mlir.dialect.ops import BindOp, Edge, Kind, LetOp, Level, ParOp, SeqOp, Subscript, ViewOp, defining_op
from texpr_mlir.dialect.scopes import pars_around
from texpr_mlir.dialect.structured import Map, build_structured, guarded_read, spanning
from texpr_mlir.dialect.traverse import blocks_of, clone_all, is_defined_in, is_pure, nested, parent_of, statement_in
from texpr_mlir.dialect.types import Index
from texpr_mlir.transforms.edits.rewriting import before, hoisted, not_negative


class Irregular(Exception):
    """Why a loop stays a loop."""


@dataclass
class _Write:
    bind: BindOp
    seqs: tuple[SeqOp, ...]  # Around it, outermost first.
    indices: list[ir.Value]  # Of the `par`, then of those.
    inputs: list[ViewOp] = field(default_factory=list)
    gathers: list[ViewOp] = field(default_factory=list)
    own: list[ViewOp] = field(default_factory=list)  # Reads of the very element that it writes.

    @property
    def accesses(self) -> list[ViewOp | BindOp]:
        return [*self.inputs, self.bind]


class Nest:
    def __init__(self, loop: ParOp | SeqOp):
        """Raises `Irregular`. A `seq` stands for a `par` of no dimensions around it."""
        self._loop, self._is_host_code = loop, isinstance(loop, SeqOp) and not pars_around(loop)
        self._indices, self._extents = (loop.indices, loop.extents) if isinstance(loop, ParOp) else ([], [])
        self._scalars: dict[ir.Value, ir.Value] = {}  # Each to itself, and then to its expansion.
        self._writes: list[_Write] = []
        self._maps: dict[ir.OpView, Map] = {}
        self._stale: set[ir.OpView] = set()  # Reads of memory that has been written since.
        self._reads: dict[ir.Value, list[ViewOp]] = {}
        self._survey(list(loop.body) if isinstance(loop, ParOp) else [loop], ())

    def _survey(self, ops: Sequence[ir.OpView], seqs: tuple[SeqOp, ...]) -> None:
        for op in ops:
            if isinstance(op, LetOp) and not seqs and _is_private_scalar(op):
                if any(map(is_read_from_memory, self._extents)) and not ragged_loops(self._loop):
                    raise Irregular(f"`{buffer_name(op.result)}` would need memory whose size depends on data")
                self._scalars[op.result] = op.result
            elif isinstance(op, SeqOp):
                self._survey_seq(op, seqs)
            elif isinstance(op, BindOp) and not op.atomic and not op.is_fill:
                self._survey_write(op, seqs)
            elif _only_computes(op):
                for read in nested(op, ViewOp):
                    self._reads.setdefault(root_of(read.base), []).append(read)
            else:
                raise Irregular("it holds a conditional write, a scatter, or a tensor of its own")

    def _survey_seq(self, loop: SeqOp, seqs: tuple[SeqOp, ...]) -> None:
        regular = all(map(self._is_fixed, loop.bounds)) and indices.is_literal(loop.bounds[2], 1)
        if not regular or loop.until is not None:
            raise Irregular(f"the range of `{describe(loop.index)}` is not the same for every element")
        first = len(self._writes)
        self._survey(list(loop.body), (*seqs, loop))
        targets = [root_of(write.bind.base) for write in self._writes[first:]]
        sources = {root_of(read.base) for write in self._writes[first:] for read in (*write.inputs, *write.gathers)}
        if len(set(targets)) < len(targets) or sources.intersection(targets):
            raise Irregular(f"the loop over `{describe(loop.index)}` is a recurrence")

    def _is_fixed(self, index: Index, allowed: Sequence[ir.Value] = ()) -> bool:
        """Whether the value can be computed before the nest, given the `allowed` ones."""
        if isinstance(index, int):
            return True
        return is_invariant(index, self._loop, allowed) and (not self._is_host_code or is_host_value(index))

    def _survey_write(self, bind: BindOp, seqs: tuple[SeqOp, ...]) -> None:
        write = _Write(bind, seqs, [*self._indices, *(loop.index for loop in seqs)])
        pending, seen = [bind.value], {bind.value}
        while pending:
            op = defining_op(value := pending.pop())
            if op is None or not is_defined_in(value, self._loop):
                continue
            if isinstance(op, ViewOp) and not self._classify(op, write):
                continue
            fresh = [operand for operand in _sources(op, value) if operand not in seen]
            seen.update(fresh)
            pending += reversed(fresh)
        self._maps[bind] = self._map_of(bind, write.indices)
        rank = len(self._indices)
        accumulates = bind.combiner is not None or bool(write.own)
        if sorted(self._maps[bind]) != list(range(rank)) or (seqs and not accumulates):
            raise Irregular(f"the write to `{buffer_name(bind.base)}` is not one element for each iteration")
        if self._unspanned(write) and not (write.gathers and write.gathers[0].subscripts and bind.combiner is not None):
            raise Irregular("no tensor is read along a reduced index")
        self._stale.update(self._reads.pop(root_of(bind.base), ()))
        self._writes.append(write)

    def _unspanned(self, write: _Write) -> list[int]:
        """The reduced dimensions along which no operand runs."""
        covered = {dimension for read in write.inputs for dimension in self._maps[read]}
        return [dimension for dimension in range(len(self._indices), len(write.indices)) if dimension not in covered]

    def _classify(self, read: ViewOp, write: _Write) -> bool:
        """Enter a read in the write's lists, and say whether it is a gather."""
        name, root = buffer_name(read.base), root_of(read.base)
        is_safe = not _is_conditional(read) or root in self._scalars or may_read_anywhere(read)
        aliases = root == root_of(write.bind.base)
        if read in self._stale or (aliases and not (is_safe and _is_same_element(read, write.bind))):
            raise Irregular(f"it reads `{name}` and also changes it")
        if aliases:
            write.own.append(read)
            return False
        try:
            self._maps[read] = self._map_of(read, write.indices)
        except Irregular:
            if root in self._scalars:
                raise
            is_safe = False
        (write.inputs if is_safe else write.gathers).append(read)
        return not is_safe

    def _map_of(self, op: ViewOp | BindOp, loop_indices: list[ir.Value]) -> Map:
        if op.base in self._scalars:
            if not all(indices.is_literal(s.start, 0) for s in op.subscripts):
                raise Irregular(f"`{buffer_name(op.base)}` is indexed")
            return tuple(range(len(self._indices)))
        if not all(self._is_fixed(operand) for view in windows_over(op.base) for operand in view.operands[1:]):
            raise Irregular(f"data chooses the window onto `{buffer_name(op.base)}`")
        dimensions = [self._dimension_of(s.start, loop_indices) for s in op.subscripts]
        map_ = tuple(dimension for dimension in dimensions if dimension is not None)
        if len(set(map_)) < len(map_):
            raise Irregular(f"`{buffer_name(op.base)}` is read along a diagonal")
        if isinstance(op, ViewOp) and op.pad is not None and not self._is_fixed(op.pad):
            raise Irregular(f"the pad value of `{buffer_name(op.base)}` varies")
        return map_

    def _dimension_of(self, index: Index, loop_indices: list[ir.Value]) -> int | None:
        """Which loop's index this is, plus an offset. None if it is only an offset."""
        poly = poly_of(index)
        dimension = next((n for n, value in enumerate(loop_indices) if poly.coefficient(value) == 1), None)
        offset = poly if dimension is None else poly - Poly.atom(loop_indices[dimension])
        if Constraints(self._loop).varies(offset) or not self._is_fixed(index, loop_indices):
            raise Irregular(f"`{describe(index)}` is not one index plus an offset")
        return dimension

    def replace(self) -> None:
        with before(self._loop):
            extents = [self._length(extent) for extent in self._extents]
            for scalar in self._scalars:
                self._scalars[scalar] = build.let(extents, scalar.type.element_type, name_of(scalar))
            for write in self._writes:
                with write.bind.origin:
                    self._build(write, extents)
        self._loop.erase()

    def _length(self, extent: Index) -> Index:
        return not_negative(extent, Facts(self._loop))

    def _build(self, write: _Write, par_extents: list[Index]) -> None:
        bounds = [[hoisted(bound, self._loop) for bound in loop.bounds] for loop in write.seqs]
        firsts = [*[0] * len(par_extents), *(lower for lower, _, _ in bounds)]
        extents = [*par_extents, *(self._length(indices.sub(upper, lower)) for lower, upper, _ in bounds)]
        operands = [self._operand(op, write.indices, firsts, extents) for op in write.accesses]
        maps = [self._maps[op] for op in write.accesses]
        for dimension in self._unspanned(write):
            operands.insert(-1, spanning(root_of(write.gathers[0].base), extents[dimension]))
            maps.insert(-1, (dimension,))

        def body(elements: list[ir.Value]) -> ir.Value:
            old, bind = elements[-1], write.bind
            mapping = {read.result: element for read, element in zip(write.inputs, elements, strict=False)}
            mapping.update((read.result, old) for read in write.own)
            value = _Flattener(self._loop, mapping, dict(zip(write.indices, enumerate(firsts), strict=True)))[
                bind.value
            ]
            if bind.combiner is None:
                return value
            return build.cast(build.elemwise(bind.combiner, build.cast(old, value.type), value), old.type)

        build_structured(operands, maps, body)

    def _operand(
        self, op: ViewOp | BindOp, loops: list[ir.Value], firsts: list[Index], extents: list[Index]
    ) -> ir.Value:
        if op.base in self._scalars:
            return self._scalars[op.base]
        subscripts, whole = [], True
        for subscript, limit in zip(op.subscripts, extents_of(op.base), strict=True):
            dimension = self._dimension_of(subscript.start, loops)
            start = hoisted(subscript.start, self._loop, dict(zip(loops, firsts, strict=True)))
            if dimension is not None and same(start, 0) and _is_same_extent(extents[dimension], limit):
                subscripts.append(Subscript(0, limit, Edge.INSIDE))
            else:
                cut = Subscript(start, None if dimension is None else extents[dimension], subscript.edge)
                subscripts.append(replace(cut, edge=Edge.PAD) if _is_conditional(op) else cut)
                whole = False
        pad = op.pad if isinstance(op, ViewOp) else None
        with op.location:
            return op.base if whole else build.window(op.base, subscripts, pad and hoisted(pad, self._loop))


class _Flattener:
    """Copy what computes a value into a statement's body, with a `select` for each `scf.if`."""

    def __init__(self, loop: ir.OpView, known: dict[ir.Value, ir.Value], dimensions: dict[ir.Value, tuple[int, Index]]):
        self._loop, self._known, self._dimensions = loop, known, dimensions

    def __getitem__(self, value: ir.Value) -> ir.Value:
        if value not in self._known:
            self._known[value] = self._copy(value) if is_defined_in(value, self._loop) else value
        return self._known[value]

    def _copy(self, value: ir.Value) -> ir.Value:
        op = defining_op(value)
        if op is None:
            dimension, first = self._dimensions[value]
            return build.index(indices.add(linalg.IndexOp(dimension).result, first))
        sources = [self[source] for source in _sources(op, value)]
        with op.location:
            if isinstance(op, scf.IfOp):
                return build.select(*sources)
            if isinstance(op, ViewOp) and _is_conditional(op):
                return guarded_read(self._condition_of(op), op, self._known)
            return clone_all([op], self._known)[0].result

    def _condition_of(self, op: ir.OpView) -> ir.Value:
        conditions = list[ir.Value]()
        while isinstance(branch := parent_of(op), scf.IfOp):
            condition = self[branch.operands[0]]
            holds = op.operation.block == branch.then_block
            conditions.insert(0, condition if holds else build.elemwise(Kind.NOT, condition))
            op = branch
        return indices.all_of(conditions)


def _sources(op: ir.OpView, result: ir.Value) -> list[ir.Value]:
    """What a result is computed from. For an `scf.if`: the condition, and the value of each side."""
    if not isinstance(op, scf.IfOp):
        return list(op.operands)
    position = list(op.results).index(result)
    return [
        op.operands[0],
        *(block.operations[len(block.operations) - 1].operands[position] for block in blocks_of(op)),
    ]


def _is_private_scalar(let: LetOp) -> bool:
    return set(let.result.type.shape) <= {1} and let.level in (None, Level.REG)


def _only_computes(op: ir.OpView) -> bool:
    def computes(inner: ir.OpView) -> bool:
        if isinstance(inner, ViewOp):
            return not inner.is_window
        return is_pure(inner) or isinstance(inner, scf.IfOp | scf.YieldOp)

    return all(map(computes, nested(op)))


def _is_conditional(op: ir.OpView) -> bool:
    return isinstance(parent_of(op), scf.IfOp)


def _is_same_extent(a: Index, b: Index) -> bool:
    return same(a, b) and isinstance(a, int) == isinstance(b, int)


def _is_same_element(read: ViewOp, bind: BindOp) -> bool:
    holder = statement_in(bind.operation.block, read)
    if read.base != bind.base or holder is None or isinstance(holder, SeqOp) or read.pad is not None:
        return False
    return all(
        same(a.start, b.start) and a.edge is b.edge for a, b in zip(read.subscripts, bind.subscripts, strict=True)
    )
