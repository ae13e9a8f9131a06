"""Send a read, a window or a write to other memory, or change what it does at an edge."""

from collections.abc import Iterable, Sequence

from mlir import ir

from texpr_mlir.analysis.bounds import Bounds, Verdict, bounds_of
from texpr_mlir.dialect import build
from texpr_mlir.dialect.attributes import copy_choices
from texpr_mlir.dialect.buffers import extents_of
from texpr_mlir.dialect.ops import BindOp, Edge, LetOp, Subscript, ViewOp
from texpr_mlir.dialect.traverse import replace
from texpr_mlir.dialect.types import Index
from texpr_mlir.transforms.edits.rewriting import before


def redirect(access: ViewOp | BindOp, base: ir.Value, subscripts: Sequence[Subscript | Index]) -> None:
    """Replace it by one at the insertion point. That has its pad, or its operator and marks, and is atomic if it is."""
    if isinstance(access, ViewOp):
        replace(access, (build.window if access.is_window else build.read)(base, subscripts, access.pad))
        return
    bind = build.bind(base, subscripts, access.value, access.combiner)
    bind.atomic = access.atomic
    copy_choices(access, bind)
    access.erase()


def set_edges(access: ViewOp | BindOp, edges: Iterable[Edge]) -> None:
    access.attributes["edge_ids"] = ir.DenseI32ArrayAttr.get([int(edge) for edge in edges])


def pad_unproved(access: ViewOp | BindOp) -> None:
    """For one that has left the condition or the loop which may have kept it in bounds."""
    axes = zip(access.subscripts, extents_of(access.base), strict=True)
    set_edges(access, [s.edge if bounds_of(access, s, n) == Bounds(Verdict.PROVED) else Edge.PAD for s, n in axes])


def replace_by_slice(let: LetOp, whole: ir.Value, point: Sequence[Index]) -> None:
    """The first axes of `whole` count the iterations of the loops around the `let`, whose indices are `point`."""
    with before(let):
        replace(let, build.window(whole, [*point, *(Subscript(0, extent) for extent in extents_of(let.result))]))
