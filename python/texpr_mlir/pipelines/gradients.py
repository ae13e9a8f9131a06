"""Write out the gradients that a module asks for, ahead of the checks."""

from collections.abc import Callable

from mlir import ir
from mlir.dialects import func

from texpr_mlir.dialect.gradients import BACKWARD, FORWARD, asks_for_gradients
from texpr_mlir.dialect.ops import BindOp, Edge, ViewOp
from texpr_mlir.dialect.signature import entry_points
from texpr_mlir.dialect.traverse import nested
from texpr_mlir.pipelines.driver import room_to_recurse
from texpr_mlir.transforms.check.check_bounds import check_bounds
from texpr_mlir.transforms.check.check_races import check_races
from texpr_mlir.transforms.check.choose_tiles import choose_tiles
from texpr_mlir.transforms.check.hoist_requirements import hoist_requirements
from texpr_mlir.transforms.check.mask_overhang import mask_overhang
from texpr_mlir.transforms.check.validate import validate
from texpr_mlir.transforms.choices import journal
from texpr_mlir.transforms.edits.redirects import set_edges
from texpr_mlir.transforms.gradients.differentiate import differentiate


def judge_forward(function: func.FuncOp) -> None:
    """Its faults and its conditions on sizes count even where no result needs a statement, and so does its overhang."""
    validate(function)
    choose_tiles(function)
    hoist_requirements(function)
    written = [(op, op.subscripts) for op in nested(function, (ViewOp, BindOp))]
    check_bounds(function)
    for op, subscripts in written:  # The checks will run again, and must then find the rest as it was written.
        edges = [
            new.edge if new.edge is Edge.PAD else old.edge for old, new in zip(subscripts, op.subscripts, strict=True)
        ]
        set_edges(op, edges)
    mask_overhang(function)
    check_races(function)


GRADIENTS: tuple[Callable[[func.FuncOp], None], ...] = (judge_forward, differentiate)


def derive_gradients(module: ir.Module) -> dict[str, tuple[str, ...]]:
    """Gives the notes for each entry point."""
    notes: dict[str, tuple[str, ...]] = {}
    for function in filter(asks_for_gradients, entry_points(module)):
        with journal.recording() as record, function.location, room_to_recurse():
            for step in GRADIENTS:
                step(function)
        name = function.sym_name.value
        notes |= dict.fromkeys(
            {name, name.removesuffix(FORWARD) + BACKWARD * name.endswith(FORWARD)}, tuple(record.notes)
        )
    return notes
