"""The passes that every schedule goes through before it is lowered or printed, whoever wrote it."""

from texpr_mlir.pipelines.driver import Pass
from texpr_mlir.transforms.canonical.expand_triangles import expand_triangles
from texpr_mlir.transforms.canonical.forget_hints import forget_hints
from texpr_mlir.transforms.canonical.lift_arithmetic import lift_arithmetic
from texpr_mlir.transforms.canonical.mark_unproved import mark_unproved
from texpr_mlir.transforms.canonical.omit_warps import omit_warps
from texpr_mlir.transforms.canonical.order_ops import order_inputs, order_ops
from texpr_mlir.transforms.canonical.settle_hints import settle_hints
from texpr_mlir.transforms.canonical.sink_windows import sink_windows
from texpr_mlir.transforms.canonical.unify_spellings import unify_spellings
from texpr_mlir.transforms.normalise.fold_constants import fold_constants

CANONICAL: tuple[Pass, ...] = (
    fold_constants,
    expand_triangles,  # Before settle_hints, which wants literal bounds.
    settle_hints,
    unify_spellings,
    sink_windows,
    lift_arithmetic,
    "cse",
    order_inputs,  # After cse, so that it sees which inputs of a statement are the same.
    "cse",  # Of what those inputs fed.
    order_ops,
)

# A proof depends on where its window stands, and in source each stands where it is used.
EJECT_SOURCE: tuple[Pass, ...] = (forget_hints, sink_windows, mark_unproved, omit_warps)
EJECT_MLIR: tuple[Pass, ...] = (forget_hints, mark_unproved)
