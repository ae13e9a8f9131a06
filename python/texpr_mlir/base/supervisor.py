"""Run jobs in a worker process, and start another for the rest when one job kills it or hangs.

A kernel that faults spoils its whole process, and one that deadlocks never returns; one process for each job would
spend most of its time starting up.
"""

import json
import math
import os
import queue
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import IO, Any

_MARK = "@@supervisor "
_START_S = 120  # A first import of PyTorch on a cold machine is slow.
_POLL_S = 0.5

Deadline = Callable[[], float]  # It is asked again and again, so another thread can bring it forward.


@dataclass
class Outcome:
    """`job` is None for a failure of the worker after its last job."""

    job: Any
    result: Any = None
    failure: str | None = None  # Why there is no result.
    stage: str | None = None  # What the worker last said it was doing.
    printed: list[str] = field(default_factory=list)


class CannotStartError(Exception):
    """The worker ended before it was ready for jobs. The message is what it printed."""


def work(do: Callable[[Any], Any], is_healthy: Callable[[], bool]) -> None:
    """The worker's main loop. Jobs and results are anything that JSON can hold."""
    jobs = json.load(sys.stdin)
    _tell("ready", None)
    for job in jobs:
        _tell("result", do(job))
        if not is_healthy():
            _tell("spent", None)
            return


def announce(stage: str, allowed_s: float = 0) -> None:
    """A stage that is known to be slow may ask for longer than the usual time."""
    _tell("stage", [stage, allowed_s])


def _tell(kind: str, value: Any) -> None:
    print(_MARK + json.dumps([kind, value]), flush=True)


def supervise(
    command: Sequence[str], jobs: Sequence[Any], timeout_s: float, deadline: Deadline = lambda: math.inf
) -> Iterator[Outcome]:
    """An outcome for each job, in order. `command` calls `work`, and has `timeout_s` for each job or stage.

    When `time.monotonic()` reaches `deadline()` it ends the worker, blames no job, and raises `TimeoutError`.
    """
    remaining = list(jobs)
    while remaining:
        with tempfile.TemporaryFile("w+") as listing:
            json.dump(remaining, listing)
            listing.seek(0)
            pipes: dict[str, Any] = {"stdin": listing, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
            worker = subprocess.Popen(command, **pipes, text=True, errors="replace", process_group=0)
        try:
            yield from _follow(worker, remaining, timeout_s, deadline)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(worker.pid, signal.SIGKILL)  # Its own group, for a sanitizer runs the worker as a child.
            worker.wait()


def _follow(
    worker: subprocess.Popen[str], remaining: list[Any], timeout_s: float, deadline: Deadline
) -> Iterator[Outcome]:
    lines: queue.Queue[str | None] = queue.Queue()
    threading.Thread(target=_pump, args=(worker.stdout, lines), daemon=True).start()
    is_ready, current, allowed_s = False, Outcome(None), float(_START_S)
    while True:
        try:
            line = _next(lines, allowed_s, deadline)
        except queue.Empty:
            current.failure = "timed out"
            break
        if line is None:
            if worker.wait() or remaining:
                current.failure = f"the worker ended with status {worker.returncode}"
            break
        text, _, message = line.rstrip("\n").partition(_MARK)
        current.printed += [text] if text.strip() else []
        kind, value = json.loads(message) if message else (None, [])
        if kind == "spent" and remaining:
            return
        if kind == "ready":
            is_ready, allowed_s = True, timeout_s
        elif kind == "stage":
            current.stage, allowed_s = value[0], max(timeout_s, value[1])
        elif kind == "result":
            current.job, current.result = remaining.pop(0), value
            yield current
            current, allowed_s = Outcome(None), timeout_s
    if not is_ready:
        raise CannotStartError("\n".join([*current.printed[-20:], str(current.failure)]))
    if current.failure:
        current.job = remaining.pop(0) if remaining else None
        yield current


def _next(lines: queue.Queue[str | None], allowed_s: float, deadline: Deadline) -> str | None:
    """Raises `queue.Empty` after `allowed_s`."""
    limit = time.monotonic() + allowed_s
    while (now := time.monotonic()) < deadline():
        if now >= limit:
            raise queue.Empty
        with suppress(queue.Empty):
            return lines.get(timeout=min(_POLL_S, limit - now))
    raise TimeoutError


def _pump(stream: IO[str], lines: queue.Queue[str | None]) -> None:
    with stream:
        for line in stream:
            lines.put(line)
    lines.put(None)
