"""Let several workers use one GPU. Answers may be checked side by side, but whoever takes a time has it alone."""

import fcntl
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import IO

from texpr_mlir.base.supervisor import announce

_WAIT_S = 3600  # Whoever holds it has a limit of its own.


@cache
def _lock() -> IO[str]:
    """One for each user, so that two runs leave each other alone too. A worker that dies lets go."""
    return Path(tempfile.gettempdir(), f"texpr-gpu-{os.getuid()}.lock").open("a")


def take(*, alone: bool = True) -> None:
    fcntl.flock(_lock(), fcntl.LOCK_EX if alone else fcntl.LOCK_SH)


def leave() -> None:
    fcntl.flock(_lock(), fcntl.LOCK_UN)


@contextmanager
def the_gpu(*, alone: bool) -> Iterator[None]:
    announce("", _WAIT_S)
    take(alone=alone)
    announce("")
    try:
        yield
    finally:
        leave()
