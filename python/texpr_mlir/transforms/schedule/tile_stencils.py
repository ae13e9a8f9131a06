"""Join a chain of stencils into one kernel, in which each block computes overlapping tiles of the temporaries.

                                                   texpr.par grid (%tile) in (cdiv(N, 1024)) {
    texpr.kernel { t(i) = f(x(i)) }                  %t = texpr.let shared : memref<1026xf32>
    texpr.kernel { y(i) = t(i - 1) + t(i + 1) }  =>  t(i) = f(x(%tile * 1024 - 1 + i))
                                                     y(%tile * 1024 + i) = t(i) + t(i + 2)
                                                   }

A temporary joins if only the chain reads it, each index stays near one of the reader's, and its inputs do not change
before the chain ends. The tiles' margins are computed twice, so a chain stops where they would take too large a share.
"""

import math
from dataclasses import dataclass
from functools import partial

from mlir import ir
from mlir.dialects import func

from texpr_mlir.analysis.accesses import accesses_to
from texpr_mlir.analysis.effects import effects_of
from texpr_mlir.analysis.expressions import Dimension, same
from texpr_mlir.analysis.facts import Facts
from texpr_mlir.dialect import build, indices
from texpr_mlir.dialect.buffers import extents_of
from texpr_mlir.dialect.describe import buffer_name
from texpr_mlir.dialect.native import nests_in
from texpr_mlir.dialect.ops import Edge, KernelOp, Kind, LetOp, Level, Scope, Subscript, defining_op
from texpr_mlir.dialect.scopes import host_blocks
from texpr_mlir.dialect.traverse import erase_unused, is_within
from texpr_mlir.dialect.types import dtype_of
from texpr_mlir.transforms.choices import journal
from texpr_mlir.transforms.edits.guards import Guard, build_variants
from texpr_mlir.transforms.edits.kernels import row_kernels
from texpr_mlir.transforms.edits.rewriting import before
from texpr_mlir.transforms.terms.algebra import Form, Source, Term, Terms, reads_in
from texpr_mlir.transforms.terms.footprints import displacement
from texpr_mlir.transforms.terms.reading import Flow, Reader, can_fault, flow_of
from texpr_mlir.transforms.terms.tiles import build_tiles, require_narrow, within_domain
from texpr_mlir.transforms.terms.writing import Part

_TILE_ELEMENTS = 2048
_ROW_ELEMENTS = 64
_SHORT = 8
_MAX_SHARED_BYTES = 40 * 1024  # So that several blocks fit a multiprocessor.
_MAX_OVERLAP = 2.0  # Of a temporary's tile to the result's.
_MAX_STAGES = 8

# For each dimension of a stage: the result's dimension that it follows, and the least and greatest distance from that.
_Reach = list[tuple[int, int, int]]


@dataclass(frozen=True, eq=False)
class _Stage:
    kernel: KernelOp
    flow: Flow
    reach: _Reach


def tile_stencils(function: func.FuncOp) -> None:
    for block in host_blocks(function):
        steps = nests_in(block)
        while steps:
            if (last := steps.pop()) not in row_kernels(last) or not steps or not isinstance(steps[-1], KernelOp):
                continue
            with before(last):
                if len(stages := _chain(last, steps)) < 2:
                    continue
                narrow, facts = Guard(Facts(last)), Facts(last)
                require_narrow(narrow, stages[0].flow, _lengths(stages) or {})
                build_variants((guard, partial(_build, stages)) for guard in (narrow, Guard(facts)))
            del steps[1 - len(stages) :]
            for stage in stages:
                stage.kernel.erase()
    erase_unused(function)


def _chain(last: KernelOp, earlier: list[ir.OpView]) -> list[_Stage]:
    """The last kernel, and those just before it that can join it, from the last."""
    reader = Reader(Terms())
    if (flow := flow_of(last, reader)) is None or flow.inner or not flow.outer or not flow.stores:
        return []
    stages, written = [_Stage(last, flow, [(d, 0, 0) for d in flow.outer])], effects_of(last).writes
    if len(flow.stores) > 1 and any(read.may_read(s.target) for read in reads_in(flow.roots) for s in flow.stores):
        return []
    for kernel in reversed(earlier[-_MAX_STAGES:]):
        flow = flow_of(kernel, reader) if kernel in row_kernels(kernel) else None
        if flow is None or flow.inner or not flow.stores or (reach := _reach(kernel, flow, stages)) is None:
            break
        if written & effects_of(kernel).touched:
            journal.note(kernel, "this does not join the stencil after it, which overwrites what it reads")
            break
        if _lengths([*stages, _Stage(kernel, flow, reach)]) is None:
            journal.note(kernel, "this does not join the stencil after it, whose tiles would overlap too much")
            break
        stages.append(_Stage(kernel, flow, reach))
    return stages


def _reach(kernel: KernelOp, flow: Flow, stages: list[_Stage]) -> _Reach | None:
    found: dict[int, tuple[int, int, int]] = {}
    for store in flow.stores:
        let, kernels = defining_op(store.target), [kernel, *(stage.kernel for stage in stages)]
        if not isinstance(let, LetOp) or let.level is not None or let.operation.block != kernel.operation.block:
            return None
        for access in accesses_to(store.target):
            is_among = any(is_within(access.op, own) for own in (kernels[:1] if access.writes else kernels))
            if not is_among or access.root != store.target:
                return None
        for stage in stages:
            for read in (read for read in reads_in(stage.flow.roots) if read.root == store.target):
                if read.detail.buffer != store.target or can_fault(read):
                    return None
                for dimension, index in zip(store.dimensions, read.indices, strict=True):
                    if (near := displacement(flow.terms.poly(index), stage.flow.extents)) is None:
                        return None
                    follows, low, high = stage.reach[near[0]]
                    known = found.setdefault(dimension, (follows, low + near[1], high + near[2]))
                    if known[0] != follows:
                        return None
                    found[dimension] = (follows, min(known[1], low + near[1]), max(known[2], high + near[2]))
    targets, reads = {store.target for store in flow.stores}, reads_in(flow.roots)
    is_own_input = any(read.root in targets or can_fault(read) for read in reads)
    is_one_to_one = sorted(follows for follows, _, _ in found.values()) == list(stages[0].flow.outer)
    return (
        [found[d] for d in flow.outer] if is_one_to_one and len(found) == len(flow.outer) and not is_own_input else None
    )


def _lengths(stages: list[_Stage]) -> dict[int, int] | None:
    """The result's tile: long along its rows, and then along the dimensions that have margins. None if none will do."""
    flow = stages[0].flow
    wide = {follows for stage in stages for follows, low, high in stage.reach if high > low}
    for elements in (_TILE_ELEMENTS, _TILE_ELEMENTS // 2, _TILE_ELEMENTS // 4):
        lengths, order = {}, list(reversed(flow.stores[0].dimensions))
        while len(order) > 1 and isinstance(extent := flow.extents[order[0]], int) and 0 < extent <= _SHORT:
            lengths[order.pop(0)] = extent
        rest = [dimension for dimension in order[1:] if dimension in wide]
        room = indices.power_below(elements // math.prod(lengths.values()))
        lengths[order[0]] = min(room, _ROW_ELEMENTS // len(rest)) if rest else room
        lengths |= dict.fromkeys(rest, max(2, round((room / lengths[order[0]]) ** (1 / max(1, len(rest))))))
        sizes = [math.prod(lengths.get(d, 1) + high - low for d, low, high in stage.reach) for stage in stages]
        element_bytes = [sum(dtype_of(store.target.type).size_bytes for store in stage.flow.stores) for stage in stages]
        if sum(n * size for n, size in zip(sizes[1:], element_bytes[1:], strict=True)) <= _MAX_SHARED_BYTES:
            return lengths if max(sizes) <= _MAX_OVERLAP * sizes[0] else None
    return None


def _build(stages: list[_Stage]) -> None:
    result, lengths = stages[0].flow, _lengths(stages) or {}
    terms, lengths = result.terms, dict.fromkeys(result.outer, 1) | lengths
    par, own = build_tiles(result, lengths, result.stores[0].dimensions, Scope.GRID)
    names = " and ".join(f"`{buffer_name(store.target)}`" for stage in stages[:0:-1] for store in stage.flow.stores)
    journal.note(stages[0].kernel, f"each block keeps overlapping tiles of {names} in shared memory")
    tiles: dict[ir.Value, tuple[ir.Value, list[Subscript]]] = {}

    def from_tile(read: Term, operands: list[Term]) -> Term | None:
        if read.kind is not Form.READ or read.root not in tiles:
            return None
        (tile, boxes), (*subscripts, pad, condition) = tiles[read.root], operands
        local = [_within(terms, index, box) for index, box in zip(subscripts, boxes, strict=True)]
        axes = zip(subscripts, extents_of(read.root), read.detail.edges, strict=True)
        inside = terms.all_of(terms.is_inside(index, extent) for index, extent, edge in axes if edge is Edge.PAD)
        element = terms.apply(Kind.SELECT, inside, terms.read(Source(tile, (Edge.INSIDE,) * len(local)), local), pad)
        return terms.apply(Kind.SELECT, condition, element, terms.constant(0, read.type))

    with ir.InsertionPoint(par.body):
        for stage in reversed(stages):
            cuts = {
                d: _widened(own[follows], low, high, same(stage.flow.extents[d], result.extents[follows]))
                for d, (follows, low, high) in enumerate(stage.reach)
            }
            flow = stage.flow.with_roots(terms.rewritten(stage.flow.roots, from_tile))
            flow = within_domain(flow, cuts, [tile for tile, _ in tiles.values()], may_precede=stage is not stages[0])
            for store in flow.stores:
                if stage is stages[0]:
                    Part(terms, cuts, {}).store(store)
                    continue
                boxes = [cuts[dimension] for dimension in store.dimensions]
                with store.origin:
                    tile = build.let(
                        [b.extent or 1 for b in boxes], store.term.type, buffer_name(store.target), Level.SHARED
                    )
                    Part(terms, cuts, {}).assign((tile, store.dimensions), store.term)
                tiles[store.target] = (tile, boxes)


def _widened(cut: Subscript, low: int, high: int, has_same_extent: bool) -> Subscript:
    edge = cut.edge if has_same_extent and not (low or high) else Edge.PAD
    return Subscript(indices.add(cut.start, low), indices.add(cut.extent or 1, high - low), edge)


def _within(terms: Terms, index: Term, box: Subscript) -> Term:
    """An index into a tile. One that was clamped could leave the tile where its reader overhangs the tensor."""
    local = terms.apply(Kind.SUB, index, terms.value(box.start))
    if all(isinstance(atom, Dimension) for atom in terms.poly(index).atoms()):
        return local
    last = terms.value(indices.sub(box.extent or 1, 1))
    return terms.apply(Kind.MIN, terms.apply(Kind.MAX, local, terms.constant(0)), last)
