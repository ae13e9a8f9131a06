"""Make the alignment that a named instruction needs a condition of the launch.

                                      texpr.require aligned(16, a); texpr.require K % 8 == 0
@via(tma) at = a[...]           =>    @via(tma) at = a[...]
"""

from mlir import ir
from mlir.dialects import func

from texpr_mlir.analysis.accesses import Access, accesses_in
from texpr_mlir.analysis.invariance import is_function_of_sizes
from texpr_mlir.base.architectures import CopyEngine
from texpr_mlir.dialect.attributes import choice_of
from texpr_mlir.dialect.buffers import extents_of
from texpr_mlir.dialect.describe import describe
from texpr_mlir.dialect.hints import hint_of
from texpr_mlir.dialect.ops import AlignedOp, InstructionOp, Kind, ParOp, RequireOp, ViewOp
from texpr_mlir.dialect.scopes import is_kernels_own
from texpr_mlir.dialect.traverse import ancestors, erase_unused, first_statement
from texpr_mlir.targets.rules import tma
from texpr_mlir.transforms.edits.rewriting import recompute


def require_alignment(function: func.FuncOp) -> None:
    stated = {op.message.value for op in function.entry_block if isinstance(op, RequireOp)}
    asked = [(access, need) for access in accesses_in(function) if (need := _need_of(access))]
    for access, need in {(access.root, need): (access, need) for access, need in asked}.values():
        with ir.InsertionPoint.at_block_terminator(function.entry_block), access.op.location:
            conditions = tma.build_conditions([access.root], CopyEngine())
        for condition in conditions:
            op = condition.owner
            is_alignment = isinstance(op, AlignedOp) or op.kind is Kind.EQ
            if (need == "tma" or is_alignment) and (text := describe(condition)) not in stated:
                stated.add(text)
                with ir.InsertionPoint(first_statement(function)), access.op.location:
                    RequireOp(recompute(condition, lambda _: False), text)
    if asked:
        erase_unused(function)


def _need_of(access: Access) -> str | None:
    """`tma` for all that the copy engine needs, and `vectors` for rows that start on 16 bytes."""
    op = access.op
    is_vectorised = any(isinstance(outer, ParOp) and choice_of(outer, "vectorize") for outer in ancestors(op))
    statement = next(ancestors(op)) if isinstance(op, ViewOp) else op
    name = op.callee.value if isinstance(op, InstructionOp) else hint_of(statement, "via") or ""
    need = "tma" if name.startswith("tma") else "vectors" if name == "cp_async" or is_vectorised else None
    if need is None or not access.root.type.rank or is_kernels_own(access.root):
        return None
    return need if all(map(is_function_of_sizes, extents_of(access.root))) else None
