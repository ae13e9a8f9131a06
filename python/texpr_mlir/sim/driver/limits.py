"""What the driver says of a device, and which launches it refuses."""

from math import prod

from texpr_mlir.sim.gpu import (
    DEFAULT_SHARED_BYTES,
    LARGEST_BLOCK,
    LARGEST_GRID,
    MOST_BLOCK_THREADS,
    MOST_CLUSTER_BLOCKS,
    MULTIPROCESSOR_REGISTERS,
    WARP_THREADS,
    Gpu,
)
from texpr_mlir.sim.machine.grid import Grid
from texpr_mlir.sim.ptx.program import Program
from texpr_mlir.sim.ptx.spaces import SHARED_START


def device_attributes(gpu: Gpu) -> dict[int, int]:
    """By their numbers in `CUdevice_attribute`."""
    return {
        1: MOST_BLOCK_THREADS,
        **dict(enumerate(LARGEST_BLOCK + LARGEST_GRID, start=2)),
        8: DEFAULT_SHARED_BYTES,
        10: WARP_THREADS,
        12: MULTIPROCESSOR_REGISTERS,  # MAX_REGISTERS_PER_BLOCK
        16: gpu.multiprocessors,
        38: 2**16,  # L2_CACHE_SIZE, which is small so that a flush costs little. Nothing is cached.
        39: gpu.multiprocessor_threads,  # MAX_THREADS_PER_MULTIPROCESSOR
        41: 1,  # UNIFIED_ADDRESSING
        75: gpu.capability[0],
        76: gpu.capability[1],
        81: gpu.most_shared_bytes + SHARED_START,  # MAX_SHARED_MEMORY_PER_MULTIPROCESSOR
        82: MULTIPROCESSOR_REGISTERS,
        97: gpu.most_shared_bytes,  # MAX_SHARED_MEMORY_PER_BLOCK_OPTIN
        106: 32,  # MAX_BLOCKS_PER_MULTIPROCESSOR
        120: int(gpu.capability >= (9, 0)),  # CLUSTER_LAUNCH
    }


def cluster_problem(program: Program, grid: Grid) -> str | None:
    if "explicitcluster" in program.tuning and "reqnctapercluster" not in program.tuning:
        return "it is marked `.explicitcluster`, and nothing gives the size of its clusters"
    if not 1 <= program.cluster_blocks <= MOST_CLUSTER_BLOCKS:
        return f"its clusters have {program.cluster_blocks} blocks, and may have from 1 to {MOST_CLUSTER_BLOCKS}"
    if grid.blocks[0] % program.cluster_blocks:
        return f"its grid is {grid.blocks}, which is not made of whole clusters of {program.cluster_blocks}"
    return None


def launch_problem(program: Program, grid: Grid, opted_in_bytes: int | None) -> str | None:
    for what, extents, limits in (("grid", grid.blocks, LARGEST_GRID), ("block", grid.threads, LARGEST_BLOCK)):
        if not all(1 <= extent <= limit for extent, limit in zip(extents, limits, strict=True)):
            return f"its {what} is {extents}, and must be from (1, 1, 1) to {limits}"
    most_threads = min(MOST_BLOCK_THREADS, prod(program.tuning.get("maxntid", (MOST_BLOCK_THREADS,))))
    if prod(grid.threads) > most_threads:
        return f"its block has {prod(grid.threads)} threads, and may have {most_threads}"
    required = (*program.tuning.get("reqntid", grid.threads), 1, 1)[:3]
    if grid.threads != required:
        return f"its block is {grid.threads}, and `.reqntid` asks for {required}"
    allowed_bytes = DEFAULT_SHARED_BYTES - program.static_shared_bytes if opted_in_bytes is None else opted_in_bytes
    if grid.dynamic_shared_bytes > allowed_bytes:
        return f"it asks for {grid.dynamic_shared_bytes} bytes of dynamic shared memory, and may have {allowed_bytes}"
    return None
