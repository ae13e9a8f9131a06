"""Whether the values in a buffer are still needed. When unsure, they are."""

from collections.abc import Sequence
from enum import Enum, auto
from functools import cmp_to_key

from mlir import ir
from mlir.dialects import scf

from texpr_mlir.analysis.accesses import Access, accesses_to
from texpr_mlir.analysis.constraints import Constraints, parse_set
from texpr_mlir.analysis.expressions import Dimension, poly_of
from texpr_mlir.analysis.poly import Poly
from texpr_mlir.dialect.buffers import extents_of
from texpr_mlir.dialect.ops import AliasOp, ParOp, defining_op
from texpr_mlir.dialect.signature import Role, as_argument
from texpr_mlir.dialect.structured import GenericOp, Structured
from texpr_mlir.dialect.traverse import blocks_of, parent_of, statement_in


class Fate(Enum):
    READ = auto()
    OVERWRITTEN = auto()  # Every element, before any is read.
    KEPT = auto()  # Not read, and perhaps partly overwritten.


def in_order(block: ir.Block, accesses: Sequence[Access]) -> list[tuple[ir.OpView, list[Access]]]:
    """The statements of `block` that hold some of the accesses, each with its own."""
    groups: dict[ir.OpView, list[Access]] = {}
    for access in accesses:
        if (statement := statement_in(block, access.op)) is not None:
            groups.setdefault(statement, []).append(access)
    order = sorted(groups, key=cmp_to_key(_compare_positions))
    return [(statement, groups[statement]) for statement in order]


def _compare_positions(a: ir.OpView, b: ir.OpView) -> int:
    return -1 if a.is_before_in_block(b) else 1


def fate_of(root: ir.Value, block: ir.Block, after: ir.OpView | None = None) -> Fate:
    """What the statements of `block`, or those of them after `after`, do with the values that `root` holds."""
    return _fate(block, accesses_to(root), after)


def is_always_written(root: ir.Value) -> bool:
    """Whether every element holds a value by the time that any is read."""
    if (argument := as_argument(root)) is not None and argument.role is not Role.OUT:
        return True
    let = defining_op(root)
    return fate_of(root, root.owner if let is None else let.operation.block) is Fate.OVERWRITTEN


def _fate(block: ir.Block, accesses: Sequence[Access], after: ir.OpView | None = None) -> Fate:
    slabs: dict[tuple[int, Poly], Poly] = {}
    for statement, own in in_order(block, accesses):
        if after is not None and not after.is_before_in_block(statement):
            continue
        if any(access.reads and access.op == statement for access in own):
            return Fate.READ
        if any(a.reads for a in own) and any(_fate(inner, own) is Fate.READ for inner in blocks_of(statement)):
            return Fate.READ
        # An alias may be of a part of the tensor, or of another one.
        writes = [access for access in own if access.writes and not isinstance(defining_op(access.root), AliasOp)]
        if any(_covers(access, statement) for access in writes):
            return Fate.OVERWRITTEN
        for axis, start, end in filter(None, (_slab(access, statement) for access in writes)):
            slabs[axis, start] = end
            if _slabs_cover(slabs, axis, poly_of(extents_of(writes[0].root)[axis])):
                return Fate.OVERWRITTEN
    return Fate.KEPT


def _slab(access: Access, statement: ir.OpView) -> tuple[int, Poly, Poly] | None:
    """If a `par` writes all of a tensor but for one axis: that axis, and where its stretch of it starts and ends."""
    if access.buffer != access.root or not isinstance(statement, ParOp) or parent_of(access.op) != statement:
        return None
    loops = {Poly.atom(i): poly_of(extent) for i, extent in zip(statement.indices, statement.extents, strict=True)}
    axes = zip(access.indices, map(poly_of, extents_of(access.buffer)), strict=True)
    partial = [
        (axis, index)
        for axis, (index, extent) in enumerate(axes)
        if loops.get(index) != extent or loops.pop(index) != extent
    ]
    if len(partial) != 1 or len(loops) > 1:
        return None
    [(axis, index)], (moving, length) = partial, next(iter(loops.items()), (Poly(), Poly(1)))
    return None if Constraints(statement).varies(index - moving) else (axis, index - moving, index - moving + length)


def _slabs_cover(slabs: dict[tuple[int, Poly], Poly], axis: int, extent: Poly) -> bool:
    reached = Poly()
    for _ in slabs:
        reached = slabs.get((axis, reached), reached)
    return reached == extent


def _covers(access: Access, statement: ir.OpView) -> bool:
    """Whether one run of `statement` makes this write to every element of the root."""
    if isinstance(access.op, GenericOp) and Structured.of(access.op).reduced:
        return False  # A reduction over nothing writes nothing.
    if _plainly_covers(access, statement):
        return True
    if not access.root.type.rank and isinstance(statement, scf.IfOp | scf.WhileOp):
        return False
    constraints = Constraints(statement)
    levels = access.levels()
    element = [constraints.fresh() for _ in levels[-1]]
    box = [f"0 <= {name} < {constraints.term(extent)}" for name, (_, extent) in zip(element, levels[-1], strict=True)]
    constraints.enter(access.op, only_scope=True)
    constraints.facts += [constraints.within(index, extent) for level in levels for index, extent in level]
    constraints.facts += [f"{name} = {constraints.term(i)}" for name, (i, _) in zip(element, levels[-1], strict=True)]
    if not constraints.exact_inside:
        return False
    written = parse_set(constraints.as_set(parameters=constraints.outer, dimensions=element))
    constraints.facts = box
    return bool(parse_set(constraints.as_set(parameters=constraints.outer, dimensions=element)).is_subset(written))


def _plainly_covers(access: Access, statement: ir.OpView) -> bool:
    """A whole-buffer statement, or a `par` with the buffer's own extents."""
    if access.buffer != access.root:
        return False
    if access.op == statement:
        atoms = [next(index.atoms(), None) for index in access.indices]
        return all(isinstance(atom, Dimension) for atom in atoms) and len(set(atoms)) == len(atoms)
    if not isinstance(statement, ParOp) or parent_of(access.op) != statement:
        return False
    loops = [(Poly.atom(i), poly_of(extent)) for i, extent in zip(statement.indices, statement.extents, strict=True)]
    axes = list(zip(access.indices, map(poly_of, extents_of(access.buffer)), strict=True))
    return len(loops) == len(axes) and set(loops) == set(axes)
