"""What a rule is, and how a statement names the one that was chosen for it."""

from collections.abc import Callable
from dataclasses import dataclass

from mlir import ir

from texpr_mlir.dialect.structured import Structured
from texpr_mlir.targets.nvvm.kernel import Kernel

VIA_ATTRIBUTE = "texpr.via"


@dataclass(frozen=True)
class Declined:
    reason: str


@dataclass(frozen=True)
class Rule:
    name: str
    decline: Callable[[Structured], Declined | None]  # None accepts.
    emit: Callable[[Structured, Kernel], None]


def via_of(op: ir.OpView) -> str | None:
    return op.attributes[VIA_ATTRIBUTE].value if VIA_ATTRIBUTE in op.attributes else None
