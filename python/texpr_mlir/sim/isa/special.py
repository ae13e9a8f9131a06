"""The special registers. PTX ISA, "Special Registers"."""

from collections.abc import Callable
from math import prod

import numpy as np

from texpr_mlir.sim.machine.batch import Batch
from texpr_mlir.sim.machine.lanes import Lanes
from texpr_mlir.sim.ptx.types import Array

Value = Callable[[Batch, Lanes], Array | int]


def _thread(batch: Batch, lanes: Lanes) -> Array:
    return lanes.threads % batch.launch.grid.block_lanes


def _block(batch: Batch, lanes: Lanes) -> Array | int:
    return batch.first_block + (lanes.threads // batch.launch.grid.block_lanes if batch.blocks > 1 else 0)


def _coordinate(index: Array | int, extents: tuple[int, int, int], axis: int) -> Array | int:
    return index // prod(extents[:axis]) % extents[axis] if extents[axis] > 1 else 0


def _along(axis: int) -> dict[str, Value]:
    name = "xyz"[axis]

    def block(batch: Batch, lanes: Lanes) -> Array | int:
        return _coordinate(_block(batch, lanes), batch.launch.grid.blocks, axis)

    def width(batch: Batch) -> int:
        return 1 if axis else batch.cluster_blocks

    return {
        f"%tid.{name}": lambda batch, lanes: _coordinate(_thread(batch, lanes), batch.launch.grid.threads, axis),
        f"%ctaid.{name}": block,
        f"%ntid.{name}": lambda batch, lanes: batch.launch.grid.threads[axis],
        f"%nctaid.{name}": lambda batch, lanes: batch.launch.grid.blocks[axis],
        f"%cluster_ctaid.{name}": lambda batch, lanes: 0 if axis else batch.ranks(lanes),
        f"%cluster_nctaid.{name}": lambda batch, lanes: width(batch),
        f"%clusterid.{name}": lambda batch, lanes: block(batch, lanes) // width(batch),
        f"%nclusterid.{name}": lambda batch, lanes: batch.launch.grid.blocks[axis] // width(batch),
    }


SPECIAL_REGISTERS: dict[str, Value] = {
    **_along(0),
    **_along(1),
    **_along(2),
    "%cluster_ctarank": Batch.ranks,
    "%cluster_nctarank": lambda batch, lanes: batch.cluster_blocks,
    # Time passes by one for each instruction that any warp runs.
    **dict.fromkeys(("%clock", "%clock64", "%globaltimer"), lambda batch, lanes: batch.launch.elapsed()),
    "%smid": lambda batch, lanes: _block(batch, lanes) % batch.launch.multiprocessors,
    "WARP_SZ": lambda batch, lanes: 32,
    "%laneid": lambda batch, lanes: lanes.lane,
    "%warpid": lambda batch, lanes: _thread(batch, lanes) >> 5,
    "%lanemask_eq": lambda batch, lanes: np.uint32(1) << lanes.lane,
    "%lanemask_lt": lambda batch, lanes: (np.uint32(1) << lanes.lane) - 1,
    "%lanemask_le": lambda batch, lanes: (np.uint32(2) << lanes.lane) - 1,
    "%lanemask_ge": lambda batch, lanes: np.uint32(0xFFFFFFFF) << lanes.lane,
    "%lanemask_gt": lambda batch, lanes: np.uint32(0xFFFFFFFE) << lanes.lane,
    "%dynamic_smem_size": lambda batch, lanes: batch.launch.grid.dynamic_shared_bytes,
}
