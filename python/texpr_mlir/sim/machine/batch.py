"""The blocks of a launch that are running now."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod

import numpy as np

from texpr_mlir.sim.faults import Site
from texpr_mlir.sim.gpu import MULTIPROCESSOR_REGISTERS
from texpr_mlir.sim.machine.access import MemoryPort
from texpr_mlir.sim.machine.accumulators import Accumulators
from texpr_mlir.sim.machine.barriers import Barriers
from texpr_mlir.sim.machine.cluster_barriers import ClusterBarriers
from texpr_mlir.sim.machine.drains import Drain
from texpr_mlir.sim.machine.grid import Grid
from texpr_mlir.sim.machine.lanes import Lanes
from texpr_mlir.sim.machine.mbarriers import Mbarriers
from texpr_mlir.sim.machine.memory import GlobalMemory
from texpr_mlir.sim.machine.ordering import Ordering
from texpr_mlir.sim.machine.overlap import Overlap
from texpr_mlir.sim.machine.registers import Registers
from texpr_mlir.sim.ptx.program import Program
from texpr_mlir.sim.ptx.spaces import RANK_SHIFT, align
from texpr_mlir.sim.ptx.types import Array

_FIRST = np.zeros(1, np.int64)


@dataclass(frozen=True)
class Launch:
    """What all the batches of a launch share. `symbols` holds the addresses of the module's variables."""

    program: Program
    sites: Sequence[Site]
    accumulator_count: int
    grid: Grid
    parameters: bytes
    symbols: Mapping[str, int]
    memory: GlobalMemory
    multiprocessors: int
    elapsed: Callable[[], int]
    overlap: Overlap

    @property
    def shared_bytes(self) -> int:
        return self.program.static_shared_bytes + self.grid.dynamic_shared_bytes


class Batch:
    """A thread is numbered `block * grid.block_lanes + thread in block`, with blocks counted from `first_block`."""

    def __init__(self, launch: Launch, first_block: int, blocks: int):
        grid, checker = launch.grid, launch.memory.checker
        checker.call("sim_begin_batch", first_block, blocks, launch.shared_bytes, launch.program.local_bytes)
        self.launch = launch
        self.first_block = first_block
        self.blocks = blocks
        self.cluster_blocks = launch.program.cluster_blocks
        threads = np.arange(blocks * grid.block_lanes)
        self.known_lanes: dict[bytes, Lanes] = {}
        self.everyone = Lanes(threads[threads % grid.block_lanes < prod(grid.threads)], self.known_lanes)
        self.live = self.everyone.present.copy()  # For each warp, the mask of the lanes that have not exited.
        self.registers = Registers(launch.program.register_types, len(threads), self.everyone.count)
        self.memory = MemoryPort(
            launch.memory, launch.sites, grid, launch.shared_bytes, self.cluster_blocks, launch.overlap
        )
        launch.overlap.begin_batch(self.everyone.threads)
        self.ordering = Ordering(checker)
        self.mbarriers = Mbarriers(grid.block_lanes, self.cluster_blocks, self.ordering)
        self.copies = Drain(len(threads), launch.sites, "cp.async.wait_group")
        self.bulk_stores = Drain(len(threads), launch.sites, "cp.async.bulk.wait_group")
        self.carry = np.zeros(len(threads), bool)

    @cached_property
    def barriers(self) -> Barriers:
        return Barriers(self.blocks, self.launch.grid.block_warps, self.live, self.ordering)

    @cached_property
    def cluster_barriers(self) -> ClusterBarriers:
        return ClusterBarriers(self.cluster_blocks * self.launch.grid.block_warps, self.live, self.ordering)

    @cached_property
    def accumulators(self) -> Accumulators:
        return Accumulators(len(self.live), self.launch.accumulator_count, self.launch.sites)

    @cached_property
    def entry_registers(self) -> int:
        """What `ptxas` gives each thread of a kernel with `setmaxnreg`: all that the wanted blocks leave room for."""
        tuning = self.launch.program.tuning
        warps = self.launch.grid.block_warps * tuning.get("minnctapersm", (1,))[0]
        room = MULTIPROCESSOR_REGISTERS // (32 * align(warps, 4)) // 8 * 8  # Each of 4 schedulers has its own share.
        return min(room, align(tuning.get("maxnreg", (255,))[0], 8))

    @cached_property
    def register_limits(self) -> Array:
        return np.full(len(self.live), self.entry_registers)

    def ranks(self, lanes: Lanes) -> Array:
        """The place of each lane's block in its cluster."""
        if self.cluster_blocks == 1:
            return _FIRST
        return lanes.threads // self.launch.grid.block_lanes % self.cluster_blocks

    def window(self, lanes: Lanes) -> Array:
        """The shared address at which each lane's own block starts."""
        return self.ranks(lanes) << RANK_SHIFT

    def exit(self, lanes: Lanes) -> None:
        self.live[lanes.warps] &= ~lanes.present
        self.registers.live_threads -= lanes.count

    def check_nothing_in_flight(self) -> None:
        self.mbarriers.check_nothing_in_flight()
        self.copies.check_empty()
        self.bulk_stores.check_empty()
        self.memory.check_exits()

    def thread_name(self, thread: int) -> str:
        return self.launch.grid.name(self.first_block * self.launch.grid.block_lanes + thread)
