"""The objects that a process holds by handle."""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count
from typing import TypeVar

from texpr_mlir.sim.driver.status import Refusal, Status
from texpr_mlir.sim.kernel import Kernel
from texpr_mlir.sim.ptx.syntax import Module
from texpr_mlir.sim.ptx.types import Array

Work = Callable[[], None]


@dataclass(eq=False)
class Context:
    """After a kernel's fault the context has `failed`, as on hardware: whatever uses it fails from then on.

    A primary context that is reset keeps its handle and gets a new `id`.
    """

    device: int
    id: int = field(default_factory=count(1).__next__)
    retains: int = 0
    failed: bool = False
    allocations: set[int] = field(default_factory=set)
    mapped: dict[int, tuple[int, Array]] = field(default_factory=dict)  # By host address: the device's, and the bytes.
    variables: "dict[Library, dict[str, int]]" = field(default_factory=dict)


@dataclass(eq=False)
class Library:
    module: Module
    least_driver_version: int
    kernels: dict[str, int] = field(default_factory=dict)


@dataclass
class Function:
    """`opted_in_bytes` holds, for each device, the dynamic shared memory that has been asked for."""

    library: Library
    kernel: Kernel
    opted_in_bytes: dict[int, int] = field(default_factory=dict)


@dataclass
class Graph:
    work: list[Work] = field(default_factory=list)
    invalidated: bool = False


@dataclass
class Stream:
    context: Context
    capture: Graph | None = None


@dataclass
class Event:
    """`seconds` is when it was recorded, by the host's clock."""

    seconds: float | None = None


T = TypeVar("T")


class Handles:
    def __init__(self) -> None:
        self._objects: dict[int, object] = {}
        self._last = 0x1000  # Small numbers name the default streams.

    def add(self, held: object) -> int:
        self._last += 16
        self._objects[self._last] = held
        return self._last

    def put(self, handle: int, held: object) -> None:
        self._objects[handle] = held

    def get(self, handle: int, kind: type[T], missing: Status = Status.INVALID_HANDLE) -> T:
        held = self._objects.get(handle)
        if not isinstance(held, kind):
            raise Refusal(missing)
        return held

    def remove(self, handle: int, kind: type[T], missing: Status = Status.INVALID_HANDLE) -> T:
        held = self.get(handle, kind, missing)
        del self._objects[handle]
        return held

    def all(self, kind: type[T]) -> list[T]:
        return [held for held in self._objects.values() if isinstance(held, kind)]
