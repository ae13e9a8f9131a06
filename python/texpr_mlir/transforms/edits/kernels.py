"""Turn the statements of a `texpr.kernel` into the body of a loop over their shared dimensions."""

from collections.abc import Sequence

from mlir import ir

from texpr_mlir.dialect import build
from texpr_mlir.dialect.attributes import choice_of
from texpr_mlir.dialect.describe import name_of
from texpr_mlir.dialect.ops import KernelOp, LetOp, Subscript
from texpr_mlir.dialect.structured import Structured, build_part, structured_in
from texpr_mlir.dialect.traverse import nested
from texpr_mlir.dialect.types import Index
from texpr_mlir.transforms.edits.rewriting import before


def domain_of(kernel: KernelOp) -> list[Index]:
    """The extents of the parallel dimensions that its statements share, in order."""
    first = structured_in(kernel)[0]
    extents = first.extents
    return [extents[dimension] for dimension in first.parallel]


def row_kernels(function: ir.OpView) -> list[KernelOp]:
    """Those that work thread by thread."""
    return [kernel for kernel in nested(function, KernelOp) if not choice_of(kernel, "tiled")]


def own_buffers(kernel: KernelOp) -> set[ir.Value]:
    return {op.result for op in kernel.body if isinstance(op, LetOp)}


def build_share(kernel: KernelOp, cuts: Sequence[Subscript]) -> list[Structured]:
    """Build each statement for one part of the domain, with the kernel's own buffers shrunk to that part."""
    own = own_buffers(kernel)
    shrunk: dict[ir.Value, ir.Value] = {}
    parts = []
    for statement in structured_in(kernel):
        by_dimension = dict(zip(statement.parallel, cuts, strict=True))
        with statement.origin:
            for operand, map_ in zip(statement.operands, statement.maps, strict=True):
                if operand in own and operand not in shrunk:
                    extents = [extent for d in map_ if (extent := by_dimension[d].extent) is not None]
                    shrunk[operand] = build.let(extents, operand.type.element_type, name_of(operand))
            parts.append(build_part(statement, by_dimension, shrunk))
    return parts


def expand_kernel(kernel: KernelOp) -> None:
    """Replace it by a `par` with an iteration for each element."""
    with before(kernel):
        par = build.par(domain_of(kernel))
        with ir.InsertionPoint(par.body):
            build_share(kernel, [Subscript(index) for index in par.indices])
    kernel.erase()
