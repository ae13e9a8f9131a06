"""Do jobs on all the cores, in copies of this process."""

import ctypes
import os
import signal
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

T = TypeVar("T")

_PR_SET_PDEATHSIG = 1
_jobs: Sequence[Callable[[], Any]] = ()  # A copy finds them here, as they cannot be pickled.


def cores() -> int:
    return len(os.sched_getaffinity(0))


def results_of(jobs: Sequence[Callable[[], T]]) -> list[T]:
    """A process that has other threads cannot be copied safely, so it does the jobs itself."""
    global _jobs
    if min(len(jobs), cores()) < 2 or len(os.listdir("/proc/self/task")) > 1:
        return [job() for job in jobs]
    from concurrent.futures import ProcessPoolExecutor
    from multiprocessing import get_context

    _jobs, pool = jobs, ProcessPoolExecutor(min(len(jobs), cores()), get_context("fork"), _end_with_parent)
    try:
        return list(pool.map(_do, range(len(jobs))))
    finally:
        _jobs = ()
        pool.shutdown(cancel_futures=True)


def _end_with_parent() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def _do(number: int) -> Any:
    return _jobs[number]()
