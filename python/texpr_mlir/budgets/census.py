"""Follow a schedule's loops at given sizes, and note what each block of each launch multiplies and loads."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from mlir import ir
from mlir.dialects import func, scf

from texpr_mlir.analysis.contractions import as_contraction
from texpr_mlir.analysis.expressions import Apply, Dimension, poly_of
from texpr_mlir.analysis.invariance import slice_of
from texpr_mlir.analysis.poly import Poly
from texpr_mlir.base.architectures import WARP_THREADS
from texpr_mlir.budgets.contents import contents_of, follow, is_listing
from texpr_mlir.budgets.visits import CONTENTS, MULTIPROCESSORS, Visits
from texpr_mlir.dialect.buffers import extents_of, level_of
from texpr_mlir.dialect.ops import Edge, Kind, Level, MultiprocessorsOp, ParOp, Scope, SeqOp, ViewOp, defining_op
from texpr_mlir.dialect.scopes import launch_of, outermost_pars, target_of, team_of, threads_of
from texpr_mlir.dialect.signature import arguments_of
from texpr_mlir.dialect.structured import GenericOp, IndexOp, Structured
from texpr_mlir.dialect.traverse import blocks_of
from texpr_mlir.dialect.types import dtype_of, is_buffer
from texpr_mlir.pipelines.driver import room_to_recurse
from texpr_mlir.targets.rules import tma
from texpr_mlir.targets.rules.rule import via_of
from texpr_mlir.transforms.products.costs import product_cycles

# Each field of a record is a label of `Visits`, or an amount. `tile` counts the tiles of a persistent block.
RECORD = np.dtype([("block", int), ("tile", int), ("role", int), ("warps", int), ("cycles", float), ("bytes", float)])


@dataclass(frozen=True)
class Launch:
    """`records` has an item for each product and load: the least cycles of the one, and the bytes of the other."""

    kernel: str
    blocks: int
    records: np.ndarray


def launches_at(
    function: func.FuncOp,
    kernels: Sequence[str],
    sizes: Mapping[str, int],
    data: Mapping[str, np.ndarray] | None = None,
) -> list[Launch]:
    """`kernels` names that of each launch. One in a loop of the host is listed once, as it is the first time."""
    names = dict(zip(outermost_pars(function), kernels, strict=True))
    with room_to_recurse(), np.errstate(all="ignore"):
        call = _call(function, sizes)
        call.known[CONTENTS] = contents_of(function, call, data or {})
        return [_launch(names[par], par, host) for par, host in _host(function.entry_block, call)]


def launch_count(function: func.FuncOp, sizes: Mapping[str, int]) -> int:
    """One in a loop of the host counts each time."""

    def count(block: ir.Block, visits: Visits) -> float:
        launches = (op for op in block if isinstance(op, ParOp))
        reached = (math.prod(visits[n] is None or visits.each(n) > 0 for n in op.extents) for op in launches)
        inner = (pair for op in block if not isinstance(op, ParOp) for pair in _entered(op, visits))
        return sum(np.sum(visits.weights * runs) for runs in reached) + sum(count(*pair) for pair in inner)

    with room_to_recurse(), np.errstate(all="ignore"):
        return round(count(function.entry_block, _call(function, sizes)))


def argument_bytes(function: func.FuncOp, sizes: Mapping[str, int]) -> int:
    """Of all the tensors that a call takes and gives."""
    call, tensors = _call(function, sizes), filter(is_buffer, function.arguments)
    return int(sum(np.sum(dtype_of(tensor.type).size_bytes * _elements(tensor, call)) for tensor in tensors))


def _call(function: func.FuncOp, sizes: Mapping[str, int]) -> Visits:
    known: dict[Any, Any] = {
        value: np.int64(sizes[own.name]) for own, value in arguments_of(function) if own.name in sizes
    }
    return Visits(np.ones(1), known | {MULTIPROCESSORS: np.int64(target_of(function).multiprocessors)})


def _host(block: ir.Block, visits: Visits) -> Iterator[tuple[ParOp, Visits]]:
    for op in block:
        if isinstance(op, ParOp):
            if all(visits[extent] is None or visits.each(extent)[0] > 0 for extent in op.extents):
                yield op, visits
            continue
        for inner, reaching in _entered(op, visits):
            yield from _host(inner, reaching.where(np.arange(len(reaching.weights)) == 0))


def _entered(op: ir.OpView, visits: Visits) -> list[tuple[ir.Block, Visits]]:
    """The blocks of an op that are reached."""
    blocks, reaching = blocks_of(op), [visits] * len(op.regions)
    if isinstance(op, scf.IfOp):
        holds = np.True_ if (test := visits[op.operands[0]]) is None else test
        reaching = [visits.where(holds), visits.where(~holds)]
    elif isinstance(op, ParOp):
        reaching[0], point = visits.repeated([visits[extent] for extent in op.extents])
        reaching[0].known |= dict(zip(op.indices, point, strict=True))
        reaching[0].known |= {"role": point[0]} if op.scope is Scope.WARPGROUP else {}
    elif isinstance(op, SeqOp):
        lower, upper, step = op.bounds
        trips = None if visits[upper] is None else -((visits.each(lower) - visits[upper]) // visits.each(step))
        inner, [trip] = visits.repeated([trips])
        inner.known[op.index] = inner.each(lower) + trip * inner.each(step)
        if any(isinstance(x, MultiprocessorsOp) for x in slice_of(op.operands, lambda _: False)):
            inner.known.setdefault("tile", inner[op.index] if visits["tile"] is None else inner["tile"])
        reaching = [inner]
    return [(block, own) for block, own in zip(blocks, reaching, strict=False) if len(own.weights)]


def _launch(name: str, par: ParOp, host: Visits) -> Launch:
    [(body, visits)] = _entered(par, Visits(np.ones(1), {}, host, np.zeros(1, int)))
    number, count = np.zeros(len(visits.weights), int), 1
    for index, extent in zip(par.indices, par.extents, strict=True):
        length = max(1, int(host.each(extent)[0]))
        number, count = number * length + visits[index], count * length
    if par.scope is Scope.GRID_THREADS:
        number, count = number // par.threads, -(-count // par.threads)
    elif par.scope is Scope.CLUSTER:
        visits, [rank] = visits.repeated([par.cluster])
        visits.weights /= par.cluster
        number, count = number[visits.origins] * par.cluster + rank, count * par.cluster
    visits.known |= {"block": number, "lists": is_listing(par)}
    return Launch(name, count, np.concatenate([np.zeros(0, RECORD), *_records(body, visits)]))


def _records(block: ir.Block, visits: Visits) -> Iterator[np.ndarray]:
    for op in block:
        if visits["lists"]:
            follow(op, visits)
        if isinstance(op, GenericOp):
            yield from _statement(Structured.of(op), visits)
        elif isinstance(op, ViewOp) and not op.is_window and level_of(op.base) is Level.GLOBAL:
            yield _record(visits, bytes=dtype_of(op.result.type).size_bytes * _inside(op.result, visits)[1])
        else:
            for inner, reaching in _entered(op, visits):
                yield from _records(inner, reaching)


def _statement(statement: Structured, visits: Visits) -> Iterator[np.ndarray]:
    points = math.prod(visits.each(extent) for extent in statement.extents)
    if (product := as_contraction(statement)) is not None:
        on_tensor_cores = via_of(statement.op) in ("wgmma", "mma")
        cycles = product_cycles(points, product.left.dtype.size_bytes if on_tensor_cores else None)
        yield _record(
            visits, threads_of(team_of(statement.op) or launch_of(statement.op)) // WARP_THREADS, cycles=cycles
        )
    read = [*statement.inputs, *[statement.output] * statement.reads_output]
    sizes = [dtype_of(x.type).size_bytes * _elements(x, visits) for x in read if level_of(x) is Level.GLOBAL]
    for gather in (gather for gather in statement.gathers if level_of(gather.base) is Level.GLOBAL):
        used = {op.dim.value for op in slice_of([gather.result], lambda _: False) if isinstance(op, IndexOp)}
        along = used.union(*statement.maps[:-1]) or range(statement.rank)
        extents = [-(-visits.each(statement.extents[d]) // _sharing(gather, d)) for d in along]
        sizes.append(dtype_of(gather.result.type).size_bytes * math.prod(extents))
    if sizes:
        yield _record(
            visits, bytes=sum(sizes) / (launch_of(statement.op).cluster if tma.is_multicast(statement.op) else 1)
        )


def _sharing(gather: ViewOp, dimension: int) -> int:
    """How many neighbours along a dimension read one element, as they do in `scale(n, k / 32)`."""

    def divisors(index: Poly) -> Iterator[int]:
        for atom in index.atoms():
            if isinstance(atom, Apply) and atom.kind is Kind.DIV and atom.left.coefficient(Dimension(dimension)) == 1:
                yield atom.right.constant or 1
            elif isinstance(atom, Apply):
                yield from (*divisors(atom.left), *divisors(atom.right))
            elif atom == Dimension(dimension):
                yield 1

    return min((n for subscript in gather.subscripts for n in divisors(poly_of(subscript.start))), default=1)


def _elements(buffer: ir.Value, visits: Visits) -> Any:
    ranges, is_inside = _inside(buffer, visits)
    return is_inside * math.prod(np.maximum(high - low, 0) for low, high in ranges)


def _inside(value: ir.Value, visits: Visits) -> tuple[list[tuple[Any, Any]], Any]:
    """The range of each axis of a window that lies in its tensor, and whether its single indices do."""
    if not isinstance(view := defining_op(value), ViewOp):
        return [(0, visits.each(extent)) for extent in extents_of(value)], True
    (outer, is_inside), ranges = _inside(view.base, visits), []
    for subscript, (low, high) in zip(view.subscripts, outer, strict=True):
        start = low if visits[subscript.start] is None else visits[subscript.start]
        if subscript.extent is not None:
            ranges.append((np.maximum(low - start, 0), np.minimum(high - start, visits.each(subscript.extent))))
        elif subscript.edge is Edge.PAD:
            is_inside = is_inside & (low <= start) & (start < high)
    return ranges, is_inside


def _record(visits: Visits, warps: int = 0, **amounts: Any) -> np.ndarray:
    records = np.zeros(len(visits.weights), RECORD)
    records["warps"] = warps
    for label in ("block", "tile", "role"):
        records[label] = visits.each(label)
    for name, amount in amounts.items():
        records[name] = amount * visits.weights
    return records
