"""The values of `CUresult` that the stand-in driver gives."""

from enum import IntEnum


class Status(IntEnum):
    SUCCESS = 0
    INVALID_VALUE = 1
    OUT_OF_MEMORY = 2
    NOT_INITIALIZED = 3
    NO_DEVICE = 100
    INVALID_DEVICE = 101
    INVALID_IMAGE = 200
    INVALID_CONTEXT = 201
    NO_BINARY_FOR_GPU = 209
    INVALID_HANDLE = 400
    ILLEGAL_STATE = 401
    NOT_FOUND = 500
    CONTEXT_IS_DESTROYED = 709
    LAUNCH_FAILED = 719
    NOT_SUPPORTED = 801
    STREAM_CAPTURE_UNSUPPORTED = 900
    STREAM_CAPTURE_INVALIDATED = 901
    INVALID_CLUSTER_SIZE = 912


class Refusal(Exception):
    """A call that the real driver would fail. A `reason` marks one that is a fault in the program, to be reported."""

    def __init__(self, status: Status, reason: str | None = None):
        super().__init__(status, reason)
        self.status = status
        self.reason = reason
