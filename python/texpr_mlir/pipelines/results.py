"""What the pipelines hand to the bundle and the command line."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from mlir import ir

from texpr_mlir.base.errors import Diagnostic
from texpr_mlir.files.timeline import Region, Timeline


@dataclass(frozen=True)
class Tuned:
    """Another schedule of an entry point, with the sizes that it won at and the ranges of sizes that take it."""

    name: str
    arch: str
    module: ir.Module
    shapes: Sequence[tuple[Mapping[str, int], Mapping[str, Sequence[int]]]]
    notes: tuple[str, ...]


@dataclass(frozen=True)
class Checked:
    """A program whose tile parameters are chosen and whose accesses are proved or guarded: what the reference runs."""

    module: ir.Module
    warnings: tuple[Diagnostic, ...]
    tuned: tuple[Tuned, ...] = ()
    notes: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # On the gradients of each entry point.


@dataclass(frozen=True)
class StatementReport:
    """How one tile statement is carried out, and why each faster way was declined."""

    place: str
    what: str
    instruction: str
    declined: tuple[str, ...]


@dataclass(frozen=True)
class BufferReport:
    name: str
    type: str
    level: str
    slots: int
    layout: str | None
    shape: tuple[int, ...]
    element_bytes: int
    offset_bytes: int | None  # In shared memory.
    size_bytes: int | None


@dataclass(frozen=True)
class AccessReport:
    """The worst of the reads, or of the writes, that one statement makes to one level."""

    place: str
    statement: int | None  # Its position among the kernel's tile statements, if it is one.
    level: str
    kind: str
    lane_bytes: int
    # How many times the least that it could take: the ways of a bank conflict, or sectors. None if data decide.
    excess: float | None


@dataclass(frozen=True)
class KernelReport:
    """Of one launch. Those that share a kernel have one name. Only a probe fills in the last three fields."""

    name: str
    lines: tuple[int, ...]  # Of the entry point's file, whose statements the kernel carries out.
    imported_lines: tuple[tuple[str, int], ...]  # The same of other files, each with the file's name.
    guard: str | None  # When the stub launches it; None for always.
    threads: int
    shared_bytes: int
    buffers: tuple[BufferReport, ...]
    statements: tuple[StatementReport, ...]
    accesses: tuple[AccessReport, ...] = ()


@dataclass(frozen=True)
class Lowered:
    """One entry point for one architecture."""

    arch: str
    host: ir.Module  # Holds one `func.func`, of host code alone.
    ptx: str
    kernels: tuple[KernelReport, ...]
    notes: tuple[str, ...]  # What the scheduler chose, and why it declined a faster schedule.
    regions: tuple[Region, ...] = ()  # Of a profile.
    schedule: ir.Module | None = None  # With its layouts and instructions inferred, if a probe asks for it.
    warnings: tuple[Diagnostic, ...] = ()  # Where the schedule falls off a cliff.

    @property
    def distinct_kernels(self) -> list[KernelReport]:
        """Each as at its first launch, with the lines of all."""
        found: dict[str, KernelReport] = {}
        for kernel in self.kernels:
            first = found.get(kernel.name, kernel)
            found[kernel.name] = replace(
                first,
                lines=tuple(sorted({*first.lines, *kernel.lines})),
                imported_lines=tuple(sorted({*first.imported_lines, *kernel.imported_lines})),
            )
        return list(found.values())


@dataclass(frozen=True)
class Probes:
    """What to find out or to add while lowering, which a build does without."""

    traffic: bool = False
    schedule: bool = False
    timeline: Timeline | None = None
