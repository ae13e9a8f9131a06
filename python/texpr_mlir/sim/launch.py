"""Runs a kernel's grid, in batches of blocks that bound the memory used."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from math import prod

import numpy as np

from texpr_mlir.sim.faults import Fault
from texpr_mlir.sim.gpu import Gpu
from texpr_mlir.sim.kernel import Kernel
from texpr_mlir.sim.machine.batch import Batch, Launch
from texpr_mlir.sim.machine.grid import Grid
from texpr_mlir.sim.machine.memory import GlobalMemory
from texpr_mlir.sim.machine.overlap import Overlap
from texpr_mlir.sim.ptx.program import DYNAMIC_SHARED, STATIC_SHARED
from texpr_mlir.sim.ptx.spaces import SHARED_START, align
from texpr_mlir.sim.scheduler import Scheduler

# More lanes than this no longer fit the host's cache, and fewer leave the interpreter's overhead showing.
_BATCH_LANES = 16384
_BATCH_BYTES = 256 * 2**20
_SHADOW_BYTES_PER_BYTE = 24


@dataclass
class Machine:
    """A simulated GPU's memory, and a record of what has run on it."""

    gpu: Gpu
    memory: GlobalMemory = field(default_factory=GlobalMemory)
    launches: int = 0
    instructions: Counter[str] = field(default_factory=Counter)
    overlapped: int = 0  # Of the launches.
    _written: set[int] = field(default_factory=set)

    def run(self, kernel: Kernel, grid: Grid, parameters: bytes, variables: Mapping[str, int]) -> None:
        """Raises `Fault`. `variables` holds the addresses of the module's global variables."""
        program, checker = kernel.program, self.memory.checker
        if len(parameters) != program.parameter_bytes:
            raise Fault(f"`{program.name}` takes {program.parameter_bytes} bytes of parameters, not {len(parameters)}")
        sites = [statement.site for statement in program.statements]
        symbols = {**variables, STATIC_SHARED: SHARED_START, DYNAMIC_SHARED: SHARED_START + program.static_shared_bytes}
        counts, held = [0] * len(sites), np.frombuffer(parameters, np.uint8).copy()
        device = self.memory, self.gpu.multiprocessors, lambda: self.instructions.total() + sum(counts)
        overlap = Overlap(self._written if grid.overlaps else None)
        launch = Launch(program, sites, kernel.accumulator_count, grid, parameters, symbols, *device, overlap)
        blocks, batch_blocks = prod(grid.blocks), self._batch_blocks(launch)
        self.launches, self.overlapped = self.launches + 1, self.overlapped + grid.overlaps
        shape, needs = (grid.block_warps, program.cluster_blocks), (kernel.scopes, kernel.signals_copies)
        checker.call("sim_begin_launch", *shape, *needs, held.ctypes.data, len(held))
        try:
            with np.errstate(all="ignore"):
                for first in range(0, blocks, batch_blocks):
                    batch = Batch(launch, first, min(batch_blocks, blocks - first))
                    Scheduler(kernel, batch, counts).run()
                    batch.known_lanes.clear()  # They refer back to it, and are too large to leave to the collector.
            overlap.check_end()
            self._written = self._written if grid.overlaps else set()
            self._written |= overlap.written
        finally:
            checker.call("sim_end_launch")
            for site, count in zip(sites, counts, strict=True):
                if count:
                    self.instructions[site.opcode] += count

    def _batch_blocks(self, launch: Launch) -> int:
        program, lanes = launch.program, launch.grid.block_lanes
        thread_bytes = 2 * sum(type.size_bytes for type in program.register_types) + program.local_bytes + 64
        block_bytes = lanes * thread_bytes + _SHADOW_BYTES_PER_BYTE * launch.shared_bytes
        # Hardware runs a block on each multiprocessor at once, so those blocks may wait for each other.
        blocks = max(self.gpu.multiprocessors, min(_BATCH_LANES // lanes, _BATCH_BYTES // block_bytes))
        return align(blocks, program.cluster_blocks)
