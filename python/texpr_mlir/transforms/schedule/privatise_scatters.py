"""Let each block of a large scatter into a small tensor gather its updates in shared memory, and add them once.

                                          texpr.par grid (%block) in (%blocks) {
texpr.par (%i) in (%N) {                    %own = texpr.let shared;  own = 0
  texpr.bind %h[bin(%i)] add 1 atomic  =>   (a share of the iterations, with %own in place of %h)
}                                           (add each element of %own that is not 0 to %h)
                                          }
"""

import math
from collections.abc import Sequence
from functools import partial

from mlir import ir
from mlir.dialects import func

from texpr_mlir.analysis.accesses import accesses_in, by_root
from texpr_mlir.analysis.facts import Facts
from texpr_mlir.dialect import build, indices
from texpr_mlir.dialect.buffers import extents_of
from texpr_mlir.dialect.describe import buffer_name
from texpr_mlir.dialect.native import clone
from texpr_mlir.dialect.ops import Kind, LetOp, Level, MultiprocessorsOp, ParOp, Scope, SeqOp, Subscript
from texpr_mlir.dialect.scopes import outermost_pars
from texpr_mlir.dialect.structured import GenericOp
from texpr_mlir.dialect.traverse import erase_unused, nested
from texpr_mlir.dialect.types import Index, dtype_of, index_type
from texpr_mlir.transforms.choices import journal
from texpr_mlir.transforms.edits.batches import copy_with, early_reads, read_early
from texpr_mlir.transforms.edits.guards import Guard, build_variants, when
from texpr_mlir.transforms.edits.rewriting import before, not_negative

_THREADS = 256
_BLOCKS_EACH = 8  # For a multiprocessor.
_SHARED_BYTES = 24 * 1024  # So that that many fit it.
_LEAST_ITERATIONS = 16384  # Of one block.
_MAX_ITERATIONS = 2**30
_IN_FLIGHT = 8  # The iterations whose reads a thread makes together.
_MAX_OPS = 128


def privatise_scatters(function: func.FuncOp) -> None:
    for par in outermost_pars(function):
        if par.scope is not None or not par.extents or not (targets := _targets(par)):
            continue
        guard, facts = Guard(Facts(par)), Facts(par)
        with before(par):
            total = indices.product(not_negative(extent, facts) for extent in par.extents)
            guard.at_least(total, _LEAST_ITERATIONS)
            guard.at_most(total, _MAX_ITERATIONS)
            rows = {root: _most_rows(root, _SHARED_BYTES // len(targets)) for root in targets}
            for root, most in rows.items():
                guard.at_most(extents_of(root)[0], most)
            if not guard.is_possible or not all(rows.values()):
                continue
            names = " and ".join(f"`{buffer_name(root)}`" for root in targets)
            journal.note(par, f"each block keeps its own {names} in shared memory, if that fits")
            build_variants(
                [(guard, partial(_build, par, total, targets, rows)), (Guard(facts), partial(clone, par, {}))]
            )
        par.erase()
    erase_unused(function)


def _targets(par: ParOp) -> dict[ir.Value, Kind]:
    """The tensors that the loop only updates, atomically and with one operator, whose rows have a literal length."""
    inner = nested(par)[1:]
    if len(inner) > _MAX_OPS or any(isinstance(op, ParOp | SeqOp | GenericOp) for op in inner):
        return {}
    if any(isinstance(op, LetOp) and op.result.type.rank for op in inner):
        return {}
    found = {}
    for root, accesses in by_root(accesses_in(par)).items():
        combiner, dtype = accesses[0].combiner, dtype_of(root.type)
        if combiner is None or not root.type.rank or dtype.bits < 32 or min(root.type.shape[1:], default=1) < 1:
            continue
        if all(
            a.is_atomic and a.combiner is combiner and a.buffer == root and dtype_of(a.op.value.type) is dtype
            for a in accesses
        ):
            found[root] = combiner
    return found


def _most_rows(root: ir.Value, size_bytes: int) -> int:
    most = size_bytes // (math.prod(root.type.shape[1:]) * dtype_of(root.type).size_bytes)
    return min(most, rows) if isinstance(rows := extents_of(root)[0], int) else most


def _build(par: ParOp, total: Index, targets: dict[ir.Value, Kind], rows: dict[ir.Value, int]) -> None:
    most = indices.mul(MultiprocessorsOp(index_type()).result, _BLOCKS_EACH)
    blocks = indices.minimum(indices.cdiv(total, _LEAST_ITERATIONS), most)
    grid, copies = build.par([blocks], ["block"], Scope.GRID, _THREADS), {}
    with ir.InsertionPoint(grid.body):
        for root, combiner in targets.items():
            type_ = root.type.element_type
            whole = build.let([rows[root], *root.type.shape[1:]], type_, f"{buffer_name(root)}_own", Level.SHARED)
            copies[root] = build.window(whole, [Subscript(0, extent) for extent in extents_of(root)])
            with ir.InsertionPoint((each := build.par(extents_of(root), scope=Scope.THREAD)).body):
                build.bind(copies[root], each.indices, build.identity_constant(combiner, type_))
        with ir.InsertionPoint((threads := build.par([_THREADS], ["thread"], Scope.THREAD)).body):
            stride = indices.mul(blocks, _THREADS)
            first = indices.add(indices.mul(grid.indices[0], _THREADS), threads.indices[0])
            batch = indices.mul(stride, _IN_FLIGHT)
            even = indices.mul(indices.div(total, batch), batch)
            with ir.InsertionPoint((loop := build.seq(first, even, batch, "i")).body):
                _iterate(par, [indices.add(loop.index, indices.mul(stride, n)) for n in range(_IN_FLIGHT)], copies)
            with ir.InsertionPoint((loop := build.seq(indices.add(even, first), total, stride, "i")).body):
                _iterate(par, [loop.index], copies)
        for root, combiner in targets.items():
            with ir.InsertionPoint((each := build.par(extents_of(root), scope=Scope.THREAD)).body):
                value = build.read(copies[root], each.indices)
                with when((Kind.NE, value, build.identity_constant(combiner, value.type))):
                    build.bind(root, each.indices, value, combiner).atomic = True


def _narrowed(index: Index, least: int) -> Index:
    """The guard implies these limits. Spelling them out gives a division of 32 bits, which needs no branch."""
    return indices.minimum(indices.maximum(index, least), _MAX_ITERATIONS)


def _iterate(par: ParOp, numbers: Sequence[Index], copies: dict[ir.Value, ir.Value]) -> None:
    """Copy the body for some iterations, with the reads of all before the updates of any."""
    reads = early_reads(par, {access.root for access in accesses_in(par) if access.writes})
    mappings, loaded = [], []
    for number in numbers:
        point: list[Index] = []
        for extent in reversed(par.extents[1:]):
            extent, number = _narrowed(extent, 1), _narrowed(number, 0)
            point, number = [indices.rem(number, extent), *point], indices.div(number, extent)
        mappings.append({**copies, **dict(zip(par.indices, map(build.index, [number, *point]), strict=True))})
        loaded.append({read.result: read_early(read, par, mappings[-1]) for read in reads})
    for mapping, known in zip(mappings, loaded, strict=True):
        copy_with(list(par.body), mapping, known)
