"""Make a closed function of each kernel whose threads the user directs. Such a kernel enters below the scheduler.

texpr.par grid (%r) in (%R) threads 128 {          texpr.par grid () in () threads 32 {
  texpr.par warp (%w) in (4) { ... }         =>      texpr.instruction "launch" (%R, %x, %y) text "kernel" writes [2]
}                                                  }
                                                   func.func private @kernel(%R, %x, %y) {texpr.by_hand} { ... }

The driver runs no pass on a function with that mark. `open_kernels` puts each back in place of its launch.
"""

from mlir import ir
from mlir.dialects import func

from texpr_mlir.dialect.native import clone, free_values
from texpr_mlir.dialect.places import error_at
from texpr_mlir.dialect.scopes import outermost_pars, pars_around
from texpr_mlir.dialect.signature import BY_HAND
from texpr_mlir.dialect.traverse import is_defined_in
from texpr_mlir.transforms.edits.stand_ins import stand_in_for, stand_ins
from texpr_mlir.transforms.tiles.marks import is_by_hand

_LAUNCH = "launch"


def close_kernels(function: func.FuncOp) -> None:
    for launch in filter(is_by_hand, outermost_pars(function)):
        taken, symbols = free_values(launch), ir.SymbolTable(function.operation.parent)
        with ir.InsertionPoint.after(function), launch.location:
            closed = func.FuncOp("kernel", ([value.type for value in taken], []), visibility="private")
            closed.attributes[BY_HAND] = ir.UnitAttr.get()
            with ir.InsertionPoint(closed.add_entry_block()):
                clone(launch, dict(zip(taken, closed.arguments, strict=True)))
                func.ReturnOp([])
        stand_in_for(launch, _LAUNCH, symbols.insert(closed).value, taken)


def open_kernels(function: func.FuncOp) -> None:
    launches, symbols = stand_ins(function, _LAUNCH), ir.SymbolTable(function.operation.parent)
    for stand_in, name, op in launches:
        closed = symbols[name]
        with ir.InsertionPoint(stand_in):
            launch = clone(closed.entry_block.operations[0], dict(zip(closed.arguments, op.inputs, strict=True)))
        if pars_around(stand_in) or any(is_defined_in(extent, stand_in) for extent in launch.operands):
            message = "a loop that is bound to the grid cannot depend on data for its extents, or for whether it runs"
            raise error_at(launch, message, help="test the data inside the loop")
        op.erase()
        for scalar in reversed(list(stand_in.body)):  # What the stub cannot compute for the kernel.
            scalar.move_before(launch.body.operations[0])
        stand_in.erase()
    for name in {name for _, name, _ in launches}:
        symbols[name].erase()
