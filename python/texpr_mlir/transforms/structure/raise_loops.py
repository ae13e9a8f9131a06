"""Raise a `par` of copies, maps and reductions to structured statements, one for each write.

    texpr.par (%i, %j) in (%N, %M) {            %s = texpr.let (%N, %M)
      %s = texpr.let                            linalg.generic  s(i, j) = 0
      s = 0                                =>   linalg.generic  s(i, j) += a(i, k) * b(k, j)
      texpr.seq %k { s += a[i, k] * b[k, j] }   linalg.generic  c(i, j) = s(i, j)
      c[i, j] = s
    }

A private scalar gets an element for each iteration. Each index must be one loop's index plus an offset, which goes
into a view. A `par` has no races, so its writes may run one after another, each for all iterations.
"""

from dataclasses import dataclass, field

from mlir import ir
from mlir.dialects import func, linalg

from texpr_mlir.analysis.constraints import Constraints
from texpr_mlir.analysis.expressions import poly_of, same
from texpr_mlir.analysis.facts import Facts
from texpr_mlir.analysis.invariance import is_invariant, slice_of
from texpr_mlir.analysis.poly import Poly
from texpr_mlir.dialect import build, indices
from texpr_mlir.dialect.buffers import extents_of, root_of
from texpr_mlir.dialect.describe import buffer_name, describe, name_of
from texpr_mlir.dialect.ops import BindOp, Edge, LetOp, Level, ParOp, SeqOp, Subscript, ViewOp
from texpr_mlir.dialect.scopes import is_block_level, pars_around
from texpr_mlir.dialect.structured import Map, build_structured
from texpr_mlir.dialect.traverse import clone_all, erase_unused, is_defined_in, is_pure, nested
from texpr_mlir.dialect.types import Index
from texpr_mlir.transforms import journal
from texpr_mlir.transforms.rewriting import before, hoisted, not_negative


class _Declined(Exception):
    """Why a loop stays a loop."""


@dataclass
class _Write:
    bind: BindOp
    seqs: tuple[SeqOp, ...]  # Around it, outermost first.
    indices: list[ir.Value]  # Of the `par`, then of those.
    computation: list[ir.OpView]  # Of the value, without its reads.
    inputs: list[ViewOp] = field(default_factory=list)
    own: list[ViewOp] = field(default_factory=list)  # Reads of the very element that it writes.

    @property
    def accesses(self) -> list[ViewOp | BindOp]:
        return [*self.inputs, self.bind]


def raise_loops(function: func.FuncOp) -> None:
    for par in nested(function, ParOp):
        if par.scope is not None or not par.extents or len(nested(par, ParOp)) > 1:
            continue
        if pars_around(par) and (len(pars_around(par)) > 1 or not is_block_level(par)):
            continue
        try:
            nest = _Nest(par)
        except _Declined as reason:
            journal.note(par, f"this stays a loop nest, because {reason}")
        else:
            nest.replace()
    erase_unused(function)


class _Nest:
    def __init__(self, par: ParOp):
        self.par = par
        self.scalars: dict[ir.Value, ir.Value] = {}  # Each to itself, and then to its expansion.
        self.writes: list[_Write] = []
        self.maps: dict[ir.OpView, Map] = {}
        self._stale: set[ir.OpView] = set()  # Reads of memory that has been written since.
        self._reads: dict[ir.Value, list[ViewOp]] = {}
        self._survey(par.body, ())

    def _survey(self, block: ir.Block, seqs: tuple[SeqOp, ...]) -> None:
        for op in block:
            if (
                isinstance(op, LetOp)
                and not seqs
                and set(op.result.type.shape) <= {1}
                and op.level in (None, Level.REG)
            ):
                self.scalars[op.result] = op.result
            elif isinstance(op, SeqOp):
                self._survey_seq(op, seqs)
            elif isinstance(op, BindOp) and not op.atomic and not op.is_fill:
                self._survey_write(op, seqs)
            elif isinstance(op, ViewOp) and not op.is_window:
                self._reads.setdefault(root_of(op.base), []).append(op)
            elif not is_pure(op) or isinstance(op, ViewOp):
                raise _Declined("it holds a condition, a scatter, or a tensor of its own")

    def _survey_seq(self, loop: SeqOp, seqs: tuple[SeqOp, ...]) -> None:
        regular = all(is_invariant(bound, self.par) for bound in loop.bounds) and indices.is_literal(loop.bounds[2], 1)
        if not regular or loop.until is not None:
            raise _Declined(f"the range of `{describe(loop.index)}` is not the same for every element")
        first = len(self.writes)
        self._survey(loop.body, (*seqs, loop))
        targets = [root_of(write.bind.base) for write in self.writes[first:]]
        sources = {root_of(read.base) for write in self.writes[first:] for read in write.inputs}
        if len(set(targets)) < len(targets) or sources.intersection(targets):
            raise _Declined(f"the loop over `{describe(loop.index)}` is a recurrence")

    def _survey_write(self, bind: BindOp, seqs: tuple[SeqOp, ...]) -> None:
        def is_leaf(value: ir.Value) -> bool:
            return not is_defined_in(value, self.par) or isinstance(value.owner, ViewOp)

        write = _Write(bind, seqs, [*self.par.indices, *(s.index for s in seqs)], slice_of([bind.value], is_leaf))
        used = dict.fromkeys([*(operand for op in write.computation for operand in op.operands), bind.value])
        for read in (v.owner for v in used if isinstance(v.owner, ViewOp) and is_defined_in(v, self.par)):
            aliases = root_of(read.base) == root_of(bind.base)
            if read in self._stale or (aliases and not _is_same_element(read, bind)):
                raise _Declined(f"it reads `{buffer_name(read.base)}` and also changes it")
            (write.own if aliases else write.inputs).append(read)
        for op in write.accesses:
            self.maps[op] = self._map_of(op, write.indices)
        rank = len(self.par.indices)
        covered = {dimension for read in write.inputs for dimension in self.maps[read]}
        accumulates = bind.combiner is not None or bool(write.own)
        if sorted(self.maps[bind]) != list(range(rank)) or (seqs and not accumulates):
            raise _Declined(f"the write to `{buffer_name(bind.base)}` is not one element for each iteration")
        if not covered.issuperset(range(rank, len(write.indices))):
            raise _Declined("no tensor is read along a reduced index")
        self._stale.update(self._reads.pop(root_of(bind.base), ()))
        self.writes.append(write)

    def _map_of(self, op: ViewOp | BindOp, loop_indices: list[ir.Value]) -> Map:
        if op.base in self.scalars:
            if not all(indices.is_literal(s.start, 0) for s in op.subscripts):
                raise _Declined(f"`{buffer_name(op.base)}` is indexed")
            return tuple(range(len(self.par.indices)))
        dimensions = [self._dimension_of(s.start, loop_indices) for s in op.subscripts]
        map_ = tuple(dimension for dimension in dimensions if dimension is not None)
        if len(set(map_)) < len(map_):
            raise _Declined(f"`{buffer_name(op.base)}` is read along a diagonal")
        if isinstance(op, ViewOp) and op.pad is not None and not is_invariant(op.pad, self.par):
            raise _Declined(f"the pad value of `{buffer_name(op.base)}` varies")
        return map_

    def _dimension_of(self, index: Index, loop_indices: list[ir.Value]) -> int | None:
        """Which loop's index this is, plus an offset. None if it is only an offset."""
        poly = poly_of(index)
        dimension = next((n for n, value in enumerate(loop_indices) if poly.coefficient(value) == 1), None)
        offset = poly if dimension is None else poly - Poly.atom(loop_indices[dimension])
        if Constraints(self.par).varies(offset) or not is_invariant(index, self.par, loop_indices):
            raise _Declined(f"`{describe(index)}` is not one index plus an offset")
        return dimension

    def replace(self) -> None:
        with before(self.par):
            extents = [self._length(extent) for extent in self.par.extents]
            for scalar in self.scalars:
                self.scalars[scalar] = build.let(extents, scalar.type.element_type, name_of(scalar))
            for write in self.writes:
                with write.bind.location:
                    self._build(write, extents)
        self.par.erase()

    def _length(self, extent: Index) -> Index:
        return not_negative(extent, Facts(self.par))

    def _build(self, write: _Write, par_extents: list[Index]) -> None:
        bounds = [[hoisted(bound, self.par) for bound in loop.bounds] for loop in write.seqs]
        firsts = [*[0] * len(par_extents), *(lower for lower, _, _ in bounds)]
        extents = [*par_extents, *(self._length(indices.sub(upper, lower)) for lower, upper, _ in bounds)]
        operands = [self._operand(op, write.indices, firsts, extents) for op in write.accesses]

        def body(elements: list[ir.Value]) -> ir.Value:
            old, bind = elements[len(write.inputs)], write.bind
            mapping = {read.result: element for read, element in zip(write.inputs, elements, strict=False)}
            mapping.update((read.result, old) for read in write.own)
            used = {bind.value, *(operand for op in write.computation for operand in op.operands)}
            for dimension, (index, first) in enumerate(zip(write.indices, firsts, strict=True)):
                if index in used:
                    mapping[index] = build.index(indices.add(linalg.IndexOp(dimension).result, first))
            clone_all(write.computation, mapping)
            value = mapping.get(bind.value) or bind.value
            if bind.combiner is None:
                return value
            return build.cast(build.elemwise(bind.combiner, build.cast(old, value.type), value), old.type)

        build_structured(operands, [self.maps[op] for op in write.accesses], body)

    def _operand(
        self, op: ViewOp | BindOp, loops: list[ir.Value], firsts: list[Index], extents: list[Index]
    ) -> ir.Value:
        if op.base in self.scalars:
            return self.scalars[op.base]
        subscripts, whole = [], True
        for subscript, limit in zip(op.subscripts, extents_of(op.base), strict=True):
            dimension = self._dimension_of(subscript.start, loops)
            start = hoisted(subscript.start, self.par, dict(zip(loops, firsts, strict=True)))
            if dimension is not None and same(start, 0) and _is_same_extent(extents[dimension], limit):
                subscripts.append(Subscript(0, limit, Edge.INSIDE))
            else:
                subscripts.append(Subscript(start, None if dimension is None else extents[dimension], subscript.edge))
                whole = False
        pad = op.pad if isinstance(op, ViewOp) else None
        with op.location:
            return op.base if whole else build.window(op.base, subscripts, pad and hoisted(pad, self.par))


def _is_same_extent(a: Index, b: Index) -> bool:
    return same(a, b) and isinstance(a, int) == isinstance(b, int)


def _is_same_element(read: ViewOp, bind: BindOp) -> bool:
    if read.base != bind.base or read.operation.block != bind.operation.block or read.pad is not None:
        return False
    return all(
        same(a.start, b.start) and a.edge is b.edge for a, b in zip(read.subscripts, bind.subscripts, strict=True)
    )
