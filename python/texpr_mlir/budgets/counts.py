"""Bring the census of a launch and its machine code together."""

import heapq
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from texpr_mlir.base.architectures import ARCHITECTURES, SCHEDULERS
from texpr_mlir.budgets.census import Launch, argument_bytes, launch_count, launches_at
from texpr_mlir.budgets.machine_code import Code, count_code, disassemble
from texpr_mlir.bundle.ptxas import Assembler
from texpr_mlir.dialect.signature import entry_points
from texpr_mlir.pipelines.results import Lowered

_LOADED_BYTES = 39  # In a cycle of one multiprocessor: 9 TB/s over 132 of them at 1.755 GHz.


@dataclass(frozen=True)
class Counts:
    kernel: str
    blocks: int
    busy_multiprocessors: int
    busiest: float  # The work of the busiest multiprocessor, over that of the best dealing of the same tiles.
    loaded_bytes: int  # From global memory, by all the blocks.
    product_cycles: int  # The least that its products take, if all the multiprocessors share them.
    code: Code
    epilogue_share: float | None  # The issue cycles of epilogues that no product overlaps, over the main loops' cycles.


class Counter:
    """For one entry point and architecture, lowered with `Probes(schedule=True)`."""

    def __init__(self, lowered: Lowered, ptxas: str | None = None):
        assert lowered.schedule is not None
        self._schedule, self._multiprocessors = lowered.schedule, ARCHITECTURES[lowered.arch].multiprocessors
        self._kernels = [kernel.name for kernel in lowered.kernels]
        self._cubins = {
            name: x for x in Assembler(ptxas).assemble_all(lowered.ptx, lowered.arch) for name in x.resources
        }
        self.resources = {name: cubin.resources[name] for name, cubin in self._cubins.items()}

    def at(self, sizes: Mapping[str, int], data: Mapping[str, np.ndarray] | None = None) -> list[Counts]:
        """For each launch of a call. `data` has some of its integer tensors, such as offsets."""
        with self._schedule.context:
            return list(map(self._counts, launches_at(entry_points(self._schedule)[0], self._kernels, sizes, data)))

    def launch_count(self, sizes: Mapping[str, int]) -> int:
        with self._schedule.context:
            return launch_count(entry_points(self._schedule)[0], sizes)

    def argument_bytes(self, sizes: Mapping[str, int]) -> int:
        return argument_bytes(entry_points(self._schedule)[0], sizes)

    def _counts(self, launch: Launch) -> Counts:
        records, code = launch.records, count_code(disassemble(self._cubins[launch.kernel].data)[launch.kernel])
        keys = records["block"] * (records["tile"].max(initial=0) + 1) + records["tile"]
        _, firsts, tiles = np.unique(keys, return_index=True, return_inverse=True)
        cycles, loaded = (np.bincount(tiles, records[name]) for name in ("cycles", "bytes"))
        work = cycles if cycles.any() else loaded
        blocks = np.bincount(np.unique(records["block"][firsts], return_inverse=True)[1], work)
        busy = np.count_nonzero(blocks) if launch.blocks <= len(blocks) else launch.blocks
        best = _dealt(sorted(work, reverse=True), self._multiprocessors)
        share = None
        if cycles.any():
            share = _epilogue_share(records, tiles, np.maximum(cycles, loaded / _LOADED_BYTES), code.epilogue)
        busiest = _dealt(blocks, self._multiprocessors) / best if best else 1.0
        busy_multiprocessors = int(min(busy, self._multiprocessors))
        totals = round(loaded.sum()), round(cycles.sum() / self._multiprocessors)
        return Counts(launch.kernel, launch.blocks, busy_multiprocessors, busiest, *totals, code, share)


def _dealt(pieces: Iterable[float], takers: int) -> float:
    """The most that one gets, if each piece goes to whoever has least. Longest first, that is at or near the best.

    >>> _dealt([1, 1, 2], 2), _dealt([2, 1, 1], 2)
    (3.0, 2.0)
    """
    loads = [0.0] * takers
    for piece in pieces:
        heapq.heapreplace(loads, loads[0] + float(piece))
    return max(loads)


def _epilogue_share(records: np.ndarray, tiles: np.ndarray, loops: np.ndarray, instructions: int) -> float:
    """Where warpgroups take tiles in turn, one's epilogue runs beside the other's loop, but for a block's last."""
    multiplies = records["warps"] > 0
    products, roles = records[multiplies], np.unique(records["role"][multiplies])
    sharing = len(np.unique(products["role"][tiles[multiplies] == tiles[multiplies][0]]))
    cycles = instructions * sharing * products["warps"][0] / SCHEDULERS
    if sharing == len(roles):
        return float(cycles / loops.mean())
    last = len(np.unique(products["block"])) / len(loops)
    return float((last * cycles + (1 - last) * np.maximum(cycles - loops, 0).mean()) / loops.mean())
