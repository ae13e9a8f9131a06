"""Decide whether a subscript stays inside its dimension: always, never, at some sizes, or who knows."""

import math
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

from mlir import ir

from texpr_mlir.analysis.constraints import MAX_DISJUNCTIONS, Constraints, isl, parse_set
from texpr_mlir.analysis.expressions import Dimension, leaves, poly_of
from texpr_mlir.analysis.facts import Facts
from texpr_mlir.analysis.poly import Poly
from texpr_mlir.dialect.ops import ElemwiseOp, Kind, ParOp, SeqOp, Subscript, defining_op
from texpr_mlir.dialect.types import Index

_FEW_DISJUNCTIONS = 2  # Most proofs need no more, and take milliseconds where all of them would take seconds.


class Verdict(Enum):
    PROVED = auto()
    ALWAYS_OUTSIDE = auto()  # In some iteration, at every size at which it runs.
    CONDITIONAL = auto()
    UNKNOWN = auto()


@dataclass(frozen=True)
class Bounds:
    verdict: Verdict
    overhangs: bool = False  # A partial tile reaches outside, which is forgiven and has no part in the verdict.
    example: tuple[int, int, dict[ir.Value, int]] | None = None  # An index, the extent, and the sizes.
    condition: Any = None  # An isl expression that is true at the good sizes.
    gist: Any = None  # The same wherever the access runs at all, and so shorter.
    sizes: dict[str, ir.Value] = field(default_factory=dict)  # What their names stand for.


def bounds_of(op: ir.OpView, subscript: Subscript, extent: Index, *, is_vouched: bool = False) -> Bounds:
    """A subscript that `is_vouched` for needs no proof, so no long search is made for one."""
    if subscript.extent is None and range_of(subscript.start) == (0, extent):
        return Bounds(Verdict.PROVED)
    index, limit = poly_of(subscript.start), poly_of(extent)
    if _plainly_inside(index, subscript.extent, limit):
        return Bounds(Verdict.PROVED)
    index += 0 if subscript.extent is None else Poly.atom(Dimension(0))
    for disjunctions in (_FEW_DISJUNCTIONS, MAX_DISJUNCTIONS):
        constraints = Constraints(disjunctions=disjunctions)
        constraints.enter(op)
        if subscript.extent is not None:
            constraints.facts.append(constraints.within(Poly.atom(Dimension(0)), poly_of(subscript.extent)))
        at, end = constraints.term(index), constraints.term(limit)
        outside = f"({at} < 0 or {at} >= {end})"
        if is_vouched and constraints.is_crowded and disjunctions == MAX_DISJUNCTIONS:
            return Bounds(Verdict.UNKNOWN)
        # Intervals see through some of what is not affine, such as a quotient of two counts.
        only_above = not constraints.exact and Facts(op).interval(subscript.start).low >= 0
        if not constraints.allows(f"{at} >= {end}" if only_above else outside):
            return Bounds(Verdict.PROVED)
        if not constraints.is_crowded:
            break

    roundings = {leaf: rounding for leaf in leaves(index) if (rounding := _rounding(leaf))}
    if roundings:
        outside = _beyond_rounding(constraints, index, limit, roundings)
        if not constraints.allows(outside):
            return Bounds(Verdict.PROVED, overhangs=True)
    if not constraints.exact:
        return Bounds(Verdict.UNKNOWN)

    runs = parse_set(constraints.as_set(parameters=constraints.sizes)).params()
    bad = parse_set(constraints.as_set(outside, parameters=constraints.sizes)).params()
    if runs.is_subset(bad):
        index_name, extent_name = constraints.fresh(), constraints.fresh()
        values = constraints.example(outside, f"{index_name} = {at}", f"{extent_name} = {end}")
        sizes = {size: values[name] for name, size in constraints.sizes.items()}
        return Bounds(Verdict.ALWAYS_OUTSIDE, example=(values[index_name], values[extent_name], sizes))
    names = ", ".join(constraints.sizes)
    possible = parse_set(f"[{names}] -> {{ : {' and '.join(f'{name} >= 0' for name in constraints.sizes)} }}")
    condition, gist = (_without(where, bad) for where in (possible, possible.intersect(runs)))
    return Bounds(Verdict.CONDITIONAL, bool(roundings), condition=condition, gist=gist, sizes=constraints.sizes)


def _without(sizes: Any, bad: Any) -> Any:
    good = sizes.subtract(bad).compute_divs().coalesce().gist(sizes)
    return isl().AstBuild.from_context(sizes).expr_from_set(good)


def range_of(atom: Any) -> tuple[Index, Index] | None:
    """The bounds of a loop's index."""
    if not isinstance(atom, ir.BlockArgument):
        return None
    loop = atom.owner.owner.opview
    if isinstance(loop, ParOp):
        return 0, loop.extents[atom.arg_number]
    return (loop.bounds[0], loop.bounds[1]) if isinstance(loop, SeqOp) else None


def _plainly_inside(index: Poly, length: Index | None, limit: Poly) -> bool:
    """Settle the common cases by putting each loop's first and last index into the polynomial."""
    least, end = index, index + (Poly(1) if length is None else poly_of(length))
    for atom in index.atoms():
        factor, bounds = index.coefficient(atom), range_of(atom)
        if not factor or factor < 0 or bounds is None:
            return False
        least += factor * (poly_of(bounds[0]) - Poly.atom(atom))
        end += factor * (poly_of(bounds[1]) - 1 - Poly.atom(atom))
    room = (limit - end).constant
    return least.constant is not None and least.constant >= 0 and room is not None and room >= 0


def _rounding(atom: Any) -> tuple[Poly, int, Poly] | None:
    """For the index of a loop over tiles: the length that they cover, a tile's extent, and their number."""
    bounds = range_of(atom)
    op = defining_op(bounds[1]) if bounds and not isinstance(bounds[1], int) else None
    if not isinstance(op, ElemwiseOp) or op.kind is not Kind.TILES:
        return None
    tile = poly_of(op.operands[1]).constant
    return (poly_of(op.operands[0]), tile, poly_of(op.result)) if tile and tile > 0 else None


def counts_tiles(atom: Any) -> bool:
    return _rounding(atom) is not None


def _beyond_rounding(
    constraints: Constraints, index: Poly, limit: Poly, roundings: dict[ir.Value, tuple[Poly, int, Poly]]
) -> str:
    """The index is outside, and still would be with every tile moved back until the last one ends on the edge."""
    scale = math.lcm(*(tile for _, tile, _ in roundings.values()))
    moved, whole = index * scale, []
    for atom, (length, tile, count) in roundings.items():
        if factor := index.coefficient(atom):
            moved -= (count * tile - length) * (factor * scale // tile)
        else:  # The tile's index is under a division, so only sizes that need no rounding can be judged.
            whole.append(f"{constraints.term(count * tile - length)} = 0")
    at, back, end = constraints.term(index), constraints.term(moved), constraints.term(limit)
    return " and ".join(
        [f"({at} < 0 and {back} < 0 or {at} >= {end} and {back} >= {constraints.term(limit * scale)})", *whole]
    )
