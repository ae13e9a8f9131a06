"""PTX ISA, "cp.async.bulk" and "cp.async.bulk.tensor": the tensor memory accelerator.

The bytes move at once, and the checker keeps them from being used until the wait.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from texpr_mlir.sim.faults import Fault
from texpr_mlir.sim.isa.operation import Operation, Run, gather
from texpr_mlir.sim.isa.swizzle import swizzle
from texpr_mlir.sim.isa.synchronisation import name_mbarriers
from texpr_mlir.sim.isa.table import instruction
from texpr_mlir.sim.machine.access import Access
from texpr_mlir.sim.machine.batch import Batch
from texpr_mlir.sim.machine.checker import UNTIL_MBARRIER, Kind, Queue, until
from texpr_mlir.sim.machine.lanes import Lanes
from texpr_mlir.sim.ptx.spaces import RANK_SHIFT, SPACES, Space
from texpr_mlir.sim.ptx.types import S32, U16, U32, Array
from texpr_mlir.sim.tensor_map import MAP_ALIGNMENT_BYTES, MAP_BYTES, TensorMap


@dataclass(frozen=True)
class _Pieces:
    """Equal pieces of one thread's copy. Those not `inside` the tensor are filled by a load, and left by a store."""

    size_bytes: int
    in_shared: Array
    in_global: Array
    inside: Array
    fills_with_nan: bool = False


# Gives the pieces of each lane's copy in turn.
Planner = Callable[[Batch, Lanes], Iterator[list[_Pieces]]]


@instruction("cp.async.bulk", "cp.async.bulk.tensor", sm=90)
def _bulk_copy(op: Operation) -> Run:
    target = SPACES[op.require("global", "shared::cta", "shared::cluster")]
    stores = target is Space.GLOBAL
    op.require(*(["shared::cta"] if stores else ["global"]))
    op.require("bulk_group" if stores else "mbarrier::complete_tx::bytes")
    op.take("L2::cache_hint")
    if op.name.endswith("tensor"):
        gathers = not stores and bool(op.take("im2col"))
        plan, mbarrier_index, mask_index = _plan_boxes(op, stores, gathers), 2, 3 + gathers
    else:
        plan, mbarrier_index, mask_index = _plan_runs(op, stores), 3, 4
    return _store(op, plan) if stores else _load(op, plan, target, mbarrier_index, mask_index)


def _load(op: Operation, plan: Planner, space: Space, mbarrier_index: int, mask_index: int) -> Run:
    """A multicast lands at the same offsets in each block of its mask, and counts on the mbarrier of each."""
    kind, places, barriers = Kind.ASYNC_PROXY | UNTIL_MBARRIER, op.addresses(0), op.addresses(mbarrier_index)
    mask = op.source(mask_index, U16) if op.take("multicast::cluster") else None
    naming = Access(op.at, space, Kind.READ | Kind.STRONG | Kind.FOR_COPY, 8)

    def run(batch: Batch, lanes: Lanes) -> None:
        masks = lanes.each(mask(batch, lanes)).tolist() if mask else [None] * lanes.count
        columns = (each.tolist() for each in (lanes.threads, places(batch, lanes), barriers(batch, lanes)))
        for thread, place, barrier, bits, copy in zip(*columns, masks, plan(batch, lanes), strict=True):
            shifts = _shifts(batch, thread, place % 2**32, barrier % 2**32, bits)
            threads, addresses = np.full(len(shifts), thread), barrier + np.array(shifts)
            numbers = name_mbarriers(batch, naming, threads, addresses).tolist()
            mbarriers, total_bytes = [batch.mbarriers.find(number, thread) for number in numbers], 0
            tags = [batch.mbarriers.tag(each) for each in mbarriers]
            for pieces in copy:
                threads, sources = np.full(len(pieces.inside), thread), pieces.in_global[pieces.inside]
                data = np.full((len(threads), pieces.size_bytes), 0xFF if pieces.fills_with_nan else 0, np.uint8)
                read = Access(op.at, Space.GLOBAL, Kind.READ | kind, pieces.size_bytes)
                data[pieces.inside] = batch.memory.load(read, threads[: len(sources)], sources, tags[0])
                write = Access(op.at, space, Kind.WRITE | kind, pieces.size_bytes)
                for shift, tag in zip(shifts, tags, strict=True):
                    batch.memory.store(write, threads, pieces.in_shared.view(np.int64) + shift, data, tag)
                total_bytes += data.size
            for mbarrier in mbarriers:
                batch.mbarriers.complete_copy(mbarrier, total_bytes, np.array([thread]), op.site)

    return run


def _shifts(batch: Batch, thread: int, place: int, barrier: int, mask: int | None) -> list[int]:
    """How far from the addresses that a copy was given it lands, in each block that it goes to."""
    rank = place >> RANK_SHIFT
    if barrier >> RANK_SHIFT != rank:
        raise Fault("a copy and its mbarrier lie in different blocks", thread=thread)
    if mask is None:
        return [0]
    if not 0 < mask < 1 << batch.cluster_blocks:
        raise Fault(f"the mask {mask:#b} must name blocks of a cluster of {batch.cluster_blocks}", thread=thread)
    return [(other - rank) << RANK_SHIFT for other in range(batch.cluster_blocks) if mask >> other & 1]


def _store(op: Operation, plan: Planner) -> Run:
    reads, writes = Kind.READ | until(Queue.BULK_READ), Kind.WRITE | until(Queue.BULK_WRITE)

    def run(batch: Batch, lanes: Lanes) -> None:
        for thread, copy in zip(lanes.threads.tolist(), plan(batch, lanes), strict=True):
            for pieces in copy:
                threads = np.full(np.count_nonzero(pieces.inside), thread)
                read = Access(op.at, Space.SHARED, reads | Kind.ASYNC_PROXY, pieces.size_bytes)
                data = batch.memory.load(read, threads, pieces.in_shared[pieces.inside])
                write = Access(op.at, Space.GLOBAL, writes | Kind.ASYNC_PROXY, pieces.size_bytes)
                batch.memory.store(write, threads, pieces.in_global[pieces.inside], data)
        batch.bulk_stores.issue(lanes, op.at)

    return run


def _plan_runs(op: Operation, stores: bool) -> Planner:
    in_shared, in_global, sizes = op.addresses(int(stores)), op.addresses(int(not stores)), op.source(2, U32)

    def plan(batch: Batch, lanes: Lanes) -> Iterator[list[_Pieces]]:
        columns = lanes.threads, in_shared(batch, lanes), in_global(batch, lanes), lanes.each(sizes(batch, lanes))
        for thread, shared, source, size_bytes in zip(*columns, strict=True):
            if size_bytes % 16 or size_bytes >= 2**20:
                raise Fault(
                    f"a bulk copy moves a multiple of 16 bytes below 2^20, not {size_bytes}", thread=int(thread)
                )
            offsets = np.arange(0, size_bytes, 16, dtype=np.uint64)
            yield [_Pieces(16, shared + offsets, source + offsets, np.ones(len(offsets), bool))]

    return plan


def _plan_boxes(op: Operation, stores: bool, gathers: bool) -> Planner:
    rank = int(op.require("1d", "2d", "3d", "4d", "5d")[0])
    op.take("tile")
    in_shared, maps = op.addresses(int(stores)), op.addresses(int(not stores))
    corners = gather(op.address(int(not stores)).coordinates, S32)
    offsets = gather(op.elements(3) if gathers else (), U16)

    def plan(batch: Batch, lanes: Lanes) -> Iterator[list[_Pieces]]:
        columns = lanes.threads, in_shared(batch, lanes), maps(batch, lanes), corners(batch, lanes)
        for thread, shared, address, corner, offset in zip(
            *(column.tolist() for column in (*columns, offsets(batch, lanes))), strict=True
        ):
            tensor = _read_map(batch, op.at, thread, address)
            if not rank == len(corner) == len(tensor.extents):
                raise Fault(f"a {rank}-D copy is given a {len(tensor.extents)}-D tensor map", thread=thread)
            if gathers != (tensor.corners is not None):
                raise Fault("an im2col copy needs an im2col tensor map, and no other copy takes one", thread=thread)
            if tensor.swizzle and tensor.row_bytes < tensor.swizzle_bytes:
                raise Fault("the simulator has no boxes whose rows are narrower than their swizzle", thread=thread)
            if shared % 128:
                raise Fault("a box in shared memory is misaligned: it must start at a multiple of 128", thread=thread)
            if corner[0] * tensor.element_bytes % 16:
                raise Fault(
                    f"the innermost coordinate {corner[0]} is misaligned: it must fall on 16 bytes", thread=thread
                )
            if stores and min(corner) < 0:
                raise Fault(f"a box cannot be stored at the negative coordinates {corner}", thread=thread)
            rows = _pixel_rows(tensor, corner, offset, thread) if gathers else _box_rows(tensor, corner)
            yield _row_pieces(tensor, shared % 2**32, corner[0], *rows)

    return plan


def _read_map(batch: Batch, site: int, thread: int, address: int) -> TensorMap:
    if address % MAP_ALIGNMENT_BYTES:
        raise Fault(f"the tensor map is misaligned: it must lie at a multiple of {MAP_ALIGNMENT_BYTES}", thread=thread)
    addresses = np.uint64(address) + np.arange(0, MAP_BYTES, 16, dtype=np.uint64)
    access = Access(site, Space.GLOBAL | Space.PARAM, Kind.READ, 16)
    try:
        return _decode_map(batch.memory.load(access, np.full(len(addresses), thread), addresses).tobytes())
    except ValueError as error:
        raise Fault(f"this is not a tensor map: {error}", thread=thread) from None


_decode_map = lru_cache(maxsize=64)(TensorMap.decode)


def _pixel_rows(tensor: TensorMap, first: list[int], offsets: list[int], thread: int) -> tuple[Array, Array]:
    """PTX ISA, "im2col mode". A pixel walks the bounding box, image after image, and is read `offsets` further on."""
    if len(offsets) != len(first) - 2 or max(offsets) >= tensor.offset_limit:
        raise Fault(
            f"the offsets {offsets} must be {len(first) - 2} numbers below {tensor.offset_limit}", thread=thread
        )
    carry, positions = np.arange(tensor.box[1]), []
    for start, places, offset in zip(first[1:], tensor.bounding_box, offsets, strict=False):
        if start not in places:
            raise Fault(f"the first pixel {first} is not a place that the bounding box visits", thread=thread)
        carry, place = np.divmod(carry + places.index(start), len(places))
        positions.append(places.start + place * places.step + offset)
    points = np.stack([*positions, first[-1] + carry * tensor.steps[-1]], axis=1)
    inside = np.logical_and.reduce((points >= 0) & (points < tensor.extents[1:]), axis=1)
    return tensor.base + points @ np.array(tensor.strides_bytes[1:]), inside


def _box_rows(tensor: TensorMap, corner: list[int]) -> tuple[Array, Array]:
    """The address of each row's first column in the tensor, and whether the row is inside it."""
    row_starts, rows_inside = np.array([tensor.base]), np.array([True])
    for axis in reversed(range(1, len(corner))):
        positions = corner[axis] + np.arange(0, tensor.box[axis], tensor.steps[axis])
        row_starts = (row_starts[:, None] + positions * tensor.strides_bytes[axis]).reshape(-1)
        rows_inside = (rows_inside[:, None] & (positions >= 0) & (positions < tensor.extents[axis])).reshape(-1)
    return row_starts, rows_inside


def _row_pieces(tensor: TensorMap, shared: int, column: int, row_starts: Array, rows_inside: Array) -> list[_Pieces]:
    """The rows in pieces of 16 bytes, but for those that a row's end cuts, which go element by element."""
    start_bytes, end_bytes = column * tensor.element_bytes, tensor.extents[0] * tensor.element_bytes
    dense_rows = shared + np.arange(len(row_starts))[:, None] * tensor.row_bytes

    def pieces(offsets: Array, size_bytes: int) -> _Pieces:
        in_shared = swizzle(dense_rows + offsets, tensor.swizzle_bytes or 16).reshape(-1)
        in_global = (row_starts[:, None] + start_bytes + offsets).reshape(-1)
        inside = rows_inside[:, None] & (start_bytes + offsets >= 0) & (start_bytes + offsets < end_bytes)
        return _Pieces(size_bytes, in_shared, in_global, inside.reshape(-1), tensor.fills_with_nan)

    chunks = np.arange(0, tensor.row_bytes, 16)
    cut = (start_bytes + chunks < end_bytes) & (start_bytes + chunks + 16 > end_bytes)
    elements = [pieces(chunk + np.arange(0, 16, tensor.element_bytes), tensor.element_bytes) for chunk in chunks[cut]]
    return [pieces(chunks[~cut], 16), *elements]


@instruction("prefetch.tensormap", "prefetch.param.tensormap", "prefetch.const.tensormap", sm=90)
def _prefetch_map(op: Operation) -> Run:
    maps = op.addresses(0)

    def run(batch: Batch, lanes: Lanes) -> None:
        for address, first in zip(*np.unique(maps(batch, lanes), return_index=True), strict=True):
            _read_map(batch, op.at, int(lanes.threads[first]), int(address))

    return run


@instruction("cp.async.bulk.commit_group", sm=90)
def _commit(op: Operation) -> Run:
    def run(batch: Batch, lanes: Lanes) -> None:
        batch.ordering.commit_group(lanes, Queue.BULK_READ)
        batch.ordering.commit_group(lanes, Queue.BULK_WRITE)
        batch.bulk_stores.commit(lanes)

    return run


@instruction("cp.async.bulk.wait_group", sm=90)
def _wait(op: Operation) -> Run:
    queues = [Queue.BULK_READ] if op.take("read") else [Queue.BULK_READ, Queue.BULK_WRITE]
    left_pending = op.constant(0)

    def run(batch: Batch, lanes: Lanes) -> None:
        for queue in queues:
            batch.ordering.wait_group(lanes, queue, left_pending)
        batch.bulk_stores.wait(lanes, left_pending)

    return run
