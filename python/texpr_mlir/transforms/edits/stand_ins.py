"""A launch that holds another's place. It uses all that the other does, so the statements around keep their order."""

from collections.abc import Sequence

from mlir import ir

from texpr_mlir.analysis.effects import effects_of
from texpr_mlir.base.architectures import WARP_THREADS
from texpr_mlir.dialect import build
from texpr_mlir.dialect.buffers import tensors_behind
from texpr_mlir.dialect.instructions import build_instruction
from texpr_mlir.dialect.ops import InstructionOp, Scope
from texpr_mlir.dialect.traverse import nested
from texpr_mlir.dialect.types import is_buffer
from texpr_mlir.transforms.edits.rewriting import before


def stand_in_for(launch: ir.OpView, kind: str, name: str, values: Sequence[ir.Value]) -> None:
    """Replace the launch by one that only names these values."""
    written = effects_of(launch).writes
    writes = [at for at, x in enumerate(values) if is_buffer(x) and not written.isdisjoint(tensors_behind(x))]
    with before(launch), ir.InsertionPoint(build.par([], (), Scope.GRID, WARP_THREADS).body):
        build_instruction(kind, values, text=name, writes=writes)
    launch.erase()


def stand_ins(root: ir.OpView, kind: str) -> list[tuple[ir.OpView, str, InstructionOp]]:
    """Each with its name, and the op in it that names its values."""
    found = [op for op in nested(root, InstructionOp) if op.callee.value == kind]
    return [(op.operation.parent.opview, op.text.value, op) for op in found]
