"""How a kernel's accesses move through memory as its indices do."""

import math
from collections.abc import Collection
from dataclasses import dataclass

from mlir import ir

from texpr_mlir.analysis.expressions import Apply, Dimension, build_poly, leaves, poly_of
from texpr_mlir.analysis.poly import Poly
from texpr_mlir.dialect.buffers import extents_of
from texpr_mlir.dialect.ops import Kind
from texpr_mlir.dialect.types import Index, dtype_of
from texpr_mlir.targets.nvvm.vectors import VECTOR_BYTES
from texpr_mlir.transforms.edits.guards import Guard
from texpr_mlir.transforms.terms.algebra import Term, reads_in
from texpr_mlir.transforms.terms.reading import Flow, place_in_root

_MAX_STRIDE = 8  # In elements. With a longer one, neighbours are not worth a vector.


@dataclass(frozen=True)
class Run:
    """The dimension along which an access takes neighbouring elements of a tensor."""

    root: ir.Value
    dimension: int
    axis: int
    step_bytes: int
    offset: Poly  # Of the index on that axis.
    rank: int  # How many dimensions the access varies along.
    read: Term | None  # None for a store.
    number: int  # Of the store, if it is one.


def runs_of(flow: Flow, whole: Collection[int] = ()) -> list[Run]:
    """The stores' first. A thread takes all of the `whole` dimensions, so a run passes over them."""
    terms = flow.terms
    stores = [(s.target, [terms.index(d) for d in s.dimensions], None) for s in flow.stores]
    reads = [(read.detail.buffer, list(read.indices), read) for read in reads_in(flow.roots)]
    found = []
    for number, (buffer, subscripts, read) in enumerate([*stores, *reads]):
        (root, place), stride = place_in_root(buffer, subscripts, terms), 1
        rank = len(frozenset().union(*(subscript.dimensions for subscript in subscripts)))
        for axis, extent in reversed(list(enumerate(extents_of(root)))):
            moving = [leaf.number for leaf in leaves(place[axis]) if isinstance(leaf, Dimension)]
            moving = [dimension for dimension in moving if dimension not in whole]
            if steps := [(abs(c), d) for d in moving if (c := place[axis].coefficient(Dimension(d)))]:
                step, dimension = min(steps)
                if step * stride <= _MAX_STRIDE:
                    offset = place[axis] - Poly.atom(Dimension(dimension)) * (
                        place[axis].coefficient(Dimension(dimension)) or 0
                    )
                    step_bytes = step * stride * dtype_of(root.type).size_bytes
                    found.append(Run(root, dimension, axis, step_bytes, offset, rank, read, number))
            elif len(set(moving)) == 1 and stride == 1 and _only_divides(place[axis]):
                found.append(Run(root, moving[0], axis, dtype_of(root.type).size_bytes, Poly(), rank, read, number))
            if moving or not isinstance(extent, int) or not all(isinstance(x, Dimension) for x in leaves(place[axis])):
                break
            stride *= max(extent, 1)
    return found


def _only_divides(index: Poly) -> bool:
    """An index such as `2 * (i / 2) + 1` still takes its elements from one vector."""
    applied = [atom for atom in index.atoms() if not isinstance(atom, Dimension)]
    return all(isinstance(a, Apply) and a.kind in (Kind.DIV, Kind.REM) and a.right.constant in (2, 4) for a in applied)


def main_dimension(runs: list[Run]) -> int | None:
    """The dimension along which most bytes lie. A broadcast operand counts only if there is nothing larger."""
    weights: dict[int, int] = {}
    for run in runs:
        if run.rank == max(other.rank for other in runs):
            weights[run.dimension] = weights.get(run.dimension, 0) + dtype_of(run.root.type).size_bytes
    return max(weights, key=weights.__getitem__, default=None)


def vector_length(runs: list[Run], dimension: int, extent: Index | None) -> int:
    """As many elements as fill 16 bytes of the widest tensor, and as literal sizes allow. It must divide `extent`."""
    own = [run for run in runs if run.dimension == dimension]
    large = [run for run in own if run.rank == max(other.rank for other in own)]
    length = min((VECTOR_BYTES // math.gcd(VECTOR_BYTES, run.step_bytes) for run in large), default=1)
    literals = [extent, *(extents_of(run.root)[run.axis] for run in large if run.axis)]
    literals += [run.offset.constant for run in large if run.read is None]
    return math.gcd(length, *(number for number in literals if isinstance(number, int)))


def require_vectors(guard: Guard, runs: list[Run], dimension: int, length: int) -> None:
    """Ask for what makes every stretch of `length` indices an aligned vector, in each tensor where it can be one."""
    for run in runs:
        extent = extents_of(run.root)[run.axis]
        if run.dimension != dimension or (run.axis and isinstance(extent, int) and extent % length):
            continue
        guard.aligned(run.root, math.gcd(VECTOR_BYTES, length * run.step_bytes))
        if run.axis:
            guard.multiple(extent, length)
        shift = run.offset - run.offset.offset
        if shift.terms and all(isinstance(leaf, ir.BlockArgument) and guard.is_size(leaf) for leaf in leaves(shift)):
            guard.multiple(build_poly(shift), length)


def displacement(index: Poly, extents: list[Index]) -> tuple[int, int, int] | None:
    """If an index stays near one dimension's: that dimension, and the least and the greatest distance from it."""
    atoms = list(index.atoms())
    if len(atoms) != 1 or index.coefficient(atoms[0]) != 1:
        return None
    if isinstance(atom := atoms[0], Dimension):
        return atom.number, index.offset, index.offset
    if not isinstance(atom, Apply) or atom.kind not in (Kind.MIN, Kind.MAX):
        return None
    for moving, limit in ((atom.left, atom.right), (atom.right, atom.left)):
        if (found := displacement(moving, extents)) is not None:
            dimension, low, high = found
            # A limit at an end of the dimension's own range pulls the index back no further than to that end.
            gap = (limit if atom.kind is Kind.MAX else limit - poly_of(extents[dimension]) + 1).constant
            if gap is not None:
                low, high = (low, max(high, gap)) if atom.kind is Kind.MAX else (min(low, gap), high)
                return dimension, low + index.offset, high + index.offset
    return None
