"""Let a padded copy stand in for a tensor whose rows the copy engine cannot take, at the sizes where it cannot.

    %padded = texpr.let (%M * min(%K % 8, 1), %K8)
    scf.if %K % 8 != 0 { texpr.kernel { padded(i, k) = pad(a(i, k), 0) } }
    %even = texpr.alias %a (%M, %K8) unless %K % 8 != 0 then %padded
    texpr.kernel { ... even[:, 0 for %K] in place of a ... }

At other sizes the copy is empty, takes no workspace and is not launched, so one variant of the product serves both.
"""

from mlir import ir

from texpr_mlir.analysis.accesses import accesses_in
from texpr_mlir.analysis.facts import Facts
from texpr_mlir.base.architectures import CopyEngine
from texpr_mlir.dialect import build, indices
from texpr_mlir.dialect.buffers import extents_of
from texpr_mlir.dialect.describe import buffer_name
from texpr_mlir.dialect.ops import Edge, KernelOp, Kind, Subscript, ViewOp
from texpr_mlir.dialect.structured import build_copy
from texpr_mlir.dialect.traverse import is_within
from texpr_mlir.dialect.types import dtype_of
from texpr_mlir.transforms.choices import journal
from texpr_mlir.transforms.edits.guards import when
from texpr_mlir.transforms.edits.rewriting import before
from texpr_mlir.transforms.products.packing import as_kernel

# On a view whose base has only zeros beyond the end of the rows that it stands for, and room for what is written there.
PADDED_ATTRIBUTE = "texpr.padded"


def row_multiple(root: ir.Value) -> int:
    return CopyEngine.alignment_bytes // dtype_of(root.type).size_bytes


def pad_rows(kernel: KernelOp, root: ir.Value) -> None:
    (*outer, length), multiple, name = extents_of(root), row_multiple(root), buffer_name(root)
    if Facts(kernel).is_multiple(length, multiple):
        return
    accesses = [access for access in accesses_in(kernel) if access.root == root]
    with before(kernel):
        extents = [*outer, indices.mul(indices.cdiv(length, multiple), multiple)]
        spare = indices.rem(length, multiple)
        copied = [indices.mul(extents[0], indices.minimum(spare, 1)), *extents[1:]]
        even = padded = build.let(copied, root.type.element_type, f"{name}_padded")
        original = build.window(root, [Subscript(0, extent, Edge.PAD) for extent in copied])
        is_ragged = Kind.NE, spare, 0  # The copies then need no variant for aligned rows.
        if any(access.reads for access in accesses):
            with when(is_ragged):
                as_kernel(lambda: build_copy(original, padded))
        if any(access.writes for access in accesses):
            written = [Subscript(0, extent) for extent in (*copied[:-1], length)]  # The padding may not have been.
            source, target = (build.window(buffer, written) for buffer in (padded, root))
            with ir.InsertionPoint.after(kernel.operation), when(is_ragged):
                as_kernel(lambda: build_copy(source, target))
        if not isinstance(spare, int):
            even = build.alias(root, extents, build.elemwise(Kind.NE, spare, 0), padded)
        window = build.window(even, [Subscript(0, extent) for extent in extents_of(root)])
        window.owner.attributes[PADDED_ATTRIBUTE] = ir.UnitAttr.get()
    for use in [use for use in root.uses if is_within(use.owner.opview, kernel)]:
        user, is_gather = use.owner, isinstance(use.owner.opview, ViewOp)
        user.operands[use.operand_number] = even if is_gather else window
        if is_gather:
            user.attributes[PADDED_ATTRIBUTE] = ir.UnitAttr.get()
    journal.note(kernel, f"if a row of `{name}` is no multiple of {multiple} elements, a padded copy stands in for it")
