"""The binding of `native/checker.h`, which checks and performs memory accesses and keeps happens-before order."""

import ctypes
import weakref
from enum import IntEnum, IntFlag

from texpr_mlir.sim.binaries import native_function

MBARRIER_SLOTS = 128


class Queue(IntEnum):
    """A thread's groups of one sort of asynchronous operation."""

    COPY = 1
    BULK_READ = 2
    BULK_WRITE = 3
    WGMMA = 4


class Scopes(IntFlag):
    """Of a kernel's releases. `NEAR` is a fence for a block or a cluster."""

    ANY = 1
    NEAR = 2


class Kind(IntFlag):
    WRITE = 1
    STRONG = 2
    WHOLE_WARP = 4
    ASYNC_PROXY = 8
    INITIALISES = 128
    READ = 256
    PARTIAL = 512
    ORDERING = 1024
    ACQUIRE = 2048
    RELEASE = 4096
    READ_ONLY = 8192
    FOR_COPY = 16384


UNTIL_MBARRIER = 5 << 4


def until(queue: Queue) -> int:
    """The part of a kind which says that an access lasts until its group is waited for."""
    return queue << 4


class Verdict(IntEnum):
    FINE = 0
    OUT_OF_BOUNDS = 1
    MISALIGNED = 2
    NEVER_WRITTEN = 3
    RACE = 4
    NOT_WAITED = 5
    NO_PROXY_FENCE = 6
    NOT_READ_ONLY = 7
    NOT_STARTED = 8


class Atomic(IntEnum):
    ADD = 0
    MIN_U = 1
    MAX_U = 2
    MIN_S = 3
    MAX_S = 4
    AND = 5
    OR = 6
    XOR = 7
    EXCH = 8
    CAS = 9
    INC = 10
    DEC = 11
    ADD_F16 = 12
    ADD_BF16 = 13
    ADD_F32 = 14
    ADD_F32_FTZ = 15
    ADD_F64 = 16


class Report(ctypes.Structure):
    _fields_ = tuple(
        (name, ctypes.c_uint64)
        for group in (
            ("bytes_read", "bytes_written", "changes"),
            ("thread", "address", "other_warp", "other_lane", "other_site", "other_kind"),
        )
        for name in group
    )


class Checker:
    def __init__(self) -> None:
        self._handle = native_function("sim_create", 0, returns_pointer=True)()
        self.report = Report.from_address(self._handle)
        weakref.finalize(self, native_function("sim_destroy", 1), self._handle)

    def call(self, name: str, *arguments: int) -> int:
        """Calls the function `name` with the checker and then `arguments`."""
        return native_function(name, 1 + len(arguments))(self._handle, *arguments)
