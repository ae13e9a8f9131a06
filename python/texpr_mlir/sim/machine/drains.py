"""Finds asynchronous copies that could outlive their block, whose shared memory may then belong to another."""

from collections.abc import Sequence

import numpy as np

from texpr_mlir.sim.faults import Fault, Site
from texpr_mlir.sim.machine.lanes import Lanes

_NONE = -1


class Drain:
    """Follows each thread's last copy of one sort, until a wait covers its group. `wait` names that instruction."""

    def __init__(self, threads: int, sites: Sequence[Site], wait: str):
        self._sites = sites
        self._wait = wait
        self._site = np.full(threads, _NONE)
        self._commits_since = np.zeros(threads, np.int64)

    def issue(self, lanes: Lanes, site: int) -> None:
        self._site[lanes.threads], self._commits_since[lanes.threads] = site, 0

    def commit(self, lanes: Lanes) -> None:
        self._commits_since[lanes.threads] += 1

    def wait(self, lanes: Lanes, left_pending: int) -> None:
        self._site[lanes.threads[self._commits_since[lanes.threads] > left_pending]] = _NONE

    def hand_over(self, lanes: Lanes) -> None:
        """An mbarrier follows these lanes' copies from here on."""
        self._site[lanes.threads] = _NONE

    def check_empty(self) -> None:
        for thread in np.flatnonzero(self._site != _NONE)[:1].tolist():
            message = "the block exits with no wait for this asynchronous copy, which uses its shared memory"
            note = f"it lasts until its group is committed and `{self._wait}` covers it"
            raise Fault(message, note, thread=thread, site=self._sites[self._site[thread]])
