"""Let a padded copy stand in for a tensor whose rows the copy engine cannot take, at the sizes where it cannot.

    %padded = texpr.let (%M * min(%K % 8, 1), %K8)
    scf.if %K % 8 != 0 { texpr.kernel { padded(i, k) = pad(a(i, k), 0) } }
    %even = texpr.alias %a (%M, %K8) unless %K % 8 != 0 then %padded
    ... even in place of a ...

At other sizes the copy is empty, takes no workspace and is not launched, so one variant of the product serves both.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from mlir import ir

from texpr_mlir.base.architectures import CopyEngine
from texpr_mlir.dialect import build, indices
from texpr_mlir.dialect.buffers import extents_of
from texpr_mlir.dialect.describe import buffer_name
from texpr_mlir.dialect.ops import Edge, KernelOp, Kind, Subscript
from texpr_mlir.dialect.spelling import call
from texpr_mlir.dialect.structured import build_copy
from texpr_mlir.dialect.types import dtype_of
from texpr_mlir.transforms.choices import journal
from texpr_mlir.transforms.edits.guards import when
from texpr_mlir.transforms.products.regions import Region
from texpr_mlir.transforms.terms.algebra import Form, Source, Term, reads_in


def row_multiple(root: ir.Value) -> int:
    return CopyEngine.alignment_bytes // dtype_of(root.type).size_bytes


@contextmanager
def padded_rows(region: Region, roots: Sequence[ir.Value]) -> Iterator[Region]:
    """Builds the copies around what is built meanwhile. The region must take those tensors whole."""
    roots = [root for root in roots if not region.facts.is_multiple(extents_of(root)[-1], row_multiple(root))]
    terms, read, written = region.terms, {r.root for r in reads_in(region.roots)}, {s.target for s in region.stores}
    with ExitStack() as copies:
        evens = {
            root: copies.enter_context(_stand_in(root, is_read=root in read, is_written=root in written))
            for root in roots
        }

        def change(term: Term, operands: list[Term]) -> Term | None:
            if term.kind is not Form.READ or term.detail.buffer not in evens:
                return None
            return terms.read(Source(evens[term.detail.buffer], term.detail.edges), operands[:-2], *operands[-2:])

        for root in roots:
            what = f"if a row of `{buffer_name(root)}` is no multiple of {row_multiple(root)} elements"
            journal.note(region.op, f"{what}, a padded copy stands in for it")
        stores = [replace(s, target=evens.get(s.target, s.target)) for s in region.rewritten(change).stores]
        yield replace(region, stores=stores, zero_tails={even: extents_of(root)[-1] for root, even in evens.items()})


@contextmanager
def _stand_in(root: ir.Value, *, is_read: bool, is_written: bool) -> Iterator[ir.Value]:
    (*outer, length), multiple = extents_of(root), row_multiple(root)
    extents, spare = [*outer, indices.mul(indices.cdiv(length, multiple), multiple)], indices.rem(length, multiple)
    copied = [call(indices.mul(extents[0], indices.minimum(spare, 1)), "copied_rows"), *extents[1:]]
    padded = build.let(copied, root.type.element_type, f"{buffer_name(root)}_padded")

    def copy(source: ir.Value, target: ir.Value) -> None:
        # Under this test, the copies need no variant for aligned rows.
        with when((Kind.NE, spare, 0)), ir.InsertionPoint(build.with_body(KernelOp()).body):
            build_copy(source, target)

    if is_read:
        copy(build.window(root, [Subscript(0, extent, Edge.PAD) for extent in copied]), padded)
    yield padded if isinstance(spare, int) else build.alias(root, extents, build.elemwise(Kind.NE, spare, 0), padded)
    if is_written:  # The padding may not have been.
        copy(*(build.window(buffer, [Subscript(0, n) for n in (*copied[:-1], length)]) for buffer in (padded, root)))
