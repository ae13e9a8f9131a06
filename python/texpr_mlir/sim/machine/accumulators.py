"""Guards the registers that `wgmma` uses. PTX ISA, "wgmma.fence" and "wgmma.wait_group".

The product is computed at once, so this is what makes using it early a fault.
"""

from collections.abc import Sequence

import numpy as np

from texpr_mlir.sim.faults import Fault, Site
from texpr_mlir.sim.machine.lanes import Lanes
from texpr_mlir.sim.ptx.types import Array

_CLEAN, _MOVED, _COMPUTED = range(3)


class Accumulators:
    """Registers are named by `slots`: their places among all that any `wgmma` of the kernel uses.

    `ptxas` folds a plain `mov` into register allocation, so one may follow the fence; nothing else may.
    """

    def __init__(self, warps: int, slot_count: int, sites: Sequence[Site]):
        self._sites = sites
        self._group = np.zeros((warps, slot_count), np.int64)  # Counted from 1.
        self._user = np.zeros((warps, slot_count), np.int64)
        self._state = np.full((warps, slot_count), _MOVED, np.int8)
        self._committed = np.zeros(warps, np.int64)
        self._completed = np.zeros(warps, np.int64)
        self._fenced = np.zeros(warps, bool)

    def touch(self, lanes: Lanes, slots: Array, written_slots: Array, *, is_move: bool) -> None:
        """An instruction other than `wgmma` uses these registers."""
        self._check_idle(lanes, slots)
        if written_slots.size:
            self._state[lanes.warps[:, None], written_slots] = _MOVED if is_move else _COMPUTED

    def _check_idle(self, lanes: Lanes, slots: Array) -> None:
        warps = lanes.warps[:, None]
        busy = self._group[warps, slots] > self._completed[warps]
        if busy.any():
            row, column = np.argwhere(busy)[0]
            user = self._sites[self._user[lanes.warps[row], slots[column]]]
            notes = f"it belongs to {user}", "that lasts until `wgmma.commit_group` and `wgmma.wait_group`"
            thread = int(lanes.threads[lanes.warp_starts[row]])
            raise Fault("a register is used before the wait for the `wgmma` that holds it", *notes, thread=thread)

    def issue(self, lanes: Lanes, slots: Array, site: int) -> None:
        warps = lanes.warps[:, None]
        state = self._state[warps, slots].max(axis=1)
        if (unfenced := (state == _COMPUTED) | ((state == _MOVED) & ~self._fenced[lanes.warps])).any():
            message = "missing `wgmma.fence` between the writes of this `wgmma`'s registers and the `wgmma`"
            raise Fault(message, thread=32 * int(lanes.warps[unfenced][0]))
        self._state[warps, slots] = _CLEAN
        self._group[warps, slots] = self._committed[warps] + 1
        self._user[warps, slots] = site

    def fence(self, lanes: Lanes) -> None:
        self._state[lanes.warps] = _CLEAN
        self._fenced[lanes.warps] = True

    def commit(self, lanes: Lanes) -> None:
        self._committed[lanes.warps] += 1
        self._fenced[lanes.warps] = False

    def wait(self, lanes: Lanes, left_pending: int) -> None:
        warps = lanes.warps
        self._completed[warps] = np.maximum(self._completed[warps], self._committed[warps] - left_pending)
