"""What the pipelines hand to the bundle and the command line."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from mlir import ir

from texpr_mlir.errors import Diagnostic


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


@dataclass(frozen=True)
class KernelReport:
    name: str
    lines: tuple[int, ...]  # Of the source, whose statements the kernel carries out.
    guard: str | None  # When the stub launches it; None for always.
    threads: int
    shared_bytes: int
    buffers: tuple[BufferReport, ...]
    statements: tuple[StatementReport, ...]


@dataclass(frozen=True)
class Lowered:
    """One entry point for one architecture."""

    arch: str
    host: ir.Module  # Holds one `func.func`, of host code alone.
    ptx: str
    kernels: tuple[KernelReport, ...]
    notes: tuple[str, ...]  # What the scheduler chose, and why it declined a faster schedule.
