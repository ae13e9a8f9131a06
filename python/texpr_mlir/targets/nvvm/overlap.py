"""Which kernels start while the one before them ends, and what they may then assume. PTX ISA, "griddepcontrol"."""

from mlir import ir

from texpr_mlir.analysis.accesses import accesses_in
from texpr_mlir.dialect import ops
from texpr_mlir.dialect.buffers import tensors_behind
from texpr_mlir.dialect.instructions import EXTERN_PREFIX, PTX
from texpr_mlir.dialect.scopes import function_of, target_of
from texpr_mlir.dialect.signature import Role, as_argument
from texpr_mlir.dialect.traverse import nested


def starts_early(launch: ops.ParOp) -> bool:
    """Not one that is being profiled, nor one with code of the user's, which may load through the read-only cache."""
    callees = [op.callee.value for op in nested(launch, ops.InstructionOp) if not op.pure]
    is_foreign = any(name == PTX or name.startswith(EXTERN_PREFIX) for name in callees)
    return (
        target_of(launch).overlaps_launches
        and not is_foreign
        and "texpr.timeline" not in function_of(launch).attributes
    )


def written_before(launch: ops.ParOp) -> set[ir.Value]:
    """What it reads, and an earlier kernel may write. The wait does not order a load through that cache.

    That it writes the tensor too is no help, as LLVM may find the write needless.
    """
    accesses = accesses_in(launch) if starts_early(launch) else []
    roots = {access.root for access in accesses if access.reads}
    return {
        root
        for root in roots
        if any(getattr(as_argument(x), "role", None) is not Role.IN for x in tensors_behind(root))
    }
