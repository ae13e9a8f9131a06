"""Whether different iterations of a loop can touch one element. When unsure, they can."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement

from mlir import ir

from texpr_mlir.analysis.accesses import Access, accesses_in, by_root
from texpr_mlir.analysis.constraints import Constraints
from texpr_mlir.analysis.poly import Poly
from texpr_mlir.dialect.ops import ParOp, SeqOp
from texpr_mlir.dialect.traverse import is_defined_in


@dataclass(frozen=True)
class Collision:
    """Two accesses, one a write, that may meet in iterations which differ in each of `indices` (one at a time)."""

    first: Access
    second: Access
    indices: tuple[ir.Value, ...]
    constraints: Constraints  # Of the meeting; `first` is copy 0 and `second` copy 1.

    @property
    def is_reduction(self) -> bool:
        return self.first.combiner is not None and self.first.combiner is self.second.combiner

    def differ(self, index: ir.Value) -> str:
        return f"{self.constraints.variable(index, 0)} != {self.constraints.variable(index, 1)}"


def collisions(loop: ParOp | SeqOp, along: ParOp | SeqOp | None = None) -> Iterator[Collision]:
    """With `along`, a loop in a perfect nest under `loop`: those in which its indices differ, and any others may."""
    loop_indices = list((along or loop).body.arguments)
    for root, accesses in by_root(accesses_in(loop)).items():
        if not any(access.writes for access in accesses) or is_defined_in(root, loop):
            continue
        placed = [(access, access.root_indices) for access in accesses]
        owned = _owned_indices(loop, loop_indices, [indices for _, indices in placed])
        if len(owned) == len(loop_indices):
            continue
        # Accesses that are alike in one block collide alike, but a caller may rewrite every combining one.
        distinct = {
            a.op if a.combiner is not None else (a.op.operation.block, a.buffer, i, a.writes, a.is_atomic): a
            for a, i in placed[::-1]
        }
        for first, second in combinations_with_replacement(list(distinct.values())[::-1], 2):
            if first.writes or second.writes:
                collision = _meet(loop, first, second, [index for index in loop_indices if index not in owned])
                if collision.indices:
                    yield collision


def _owned_indices(
    loop: ir.OpView, loop_indices: Sequence[ir.Value], places: Sequence[tuple[Poly, ...]]
) -> list[ir.Value]:
    """The indices that pick their own slice: one axis is the same multiple of it, plus an offset, in every access."""
    owned, constraints = [], Constraints(loop)
    for axis, *others in zip(*places, strict=True):
        if all(axis == other for other in others):
            for index in loop_indices:
                if (factor := axis.coefficient(index)) and not constraints.varies(axis - factor * Poly.atom(index)):
                    owned.append(index)
    return list(dict.fromkeys(owned))


def _meet(loop: ir.OpView, first: Access, second: Access, candidates: Sequence[ir.Value]) -> Collision:
    constraints = Constraints(loop)
    for copy, access in enumerate((first, second)):
        constraints.enter(access.op, copy)
        constraints.facts += [constraints.within(i, extent, copy) for level in access.levels() for i, extent in level]
    for a, b in zip(first.root_indices, second.root_indices, strict=True):
        constraints.facts.append(f"{constraints.term(a, 0)} = {constraints.term(b, 1)}")
    meeting = Collision(first, second, (), constraints)
    return Collision(first, second, tuple(i for i in candidates if constraints.allows(meeting.differ(i))), constraints)


def takes_own_slices(par: ParOp, root: ir.Value) -> bool:
    """Whether its iterations would keep apart in this memory, even if every access to it were always made."""
    places = [access.root_indices for access in accesses_in(par) if access.root == root]
    return is_defined_in(root, par) or len(_owned_indices(par, par.indices, places)) == len(par.indices)
