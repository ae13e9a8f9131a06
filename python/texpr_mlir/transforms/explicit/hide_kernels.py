"""Keep the scheduler's rewrites away from the kernels whose threads the user directs.

texpr.par grid (%r) in (%R) threads 128 {          texpr.par grid () in () threads 32 {
  texpr.par warp (%w) in (4) { ... }         =>      texpr.instruction "hidden" (%R, %x, %y, %C) writes [2]
}                                                  }
"""

from mlir import ir

from texpr_mlir.dialect.attributes import choice_of
from texpr_mlir.dialect.hints import hints_of
from texpr_mlir.dialect.native import clone, free_values
from texpr_mlir.dialect.ops import BindOp, InstructionOp, KernelOp, LetOp, ParOp, Scope
from texpr_mlir.dialect.places import error_at
from texpr_mlir.dialect.scopes import launch_of, outermost_pars, pars_around
from texpr_mlir.dialect.signature import entry_points
from texpr_mlir.dialect.structured import GenericOp
from texpr_mlir.dialect.traverse import is_defined_in, nested, parent_of
from texpr_mlir.transforms.edits.stand_ins import stand_in_for, stand_ins
from texpr_mlir.transforms.tiles.marks import is_by_hand, is_tile_kernel

_STAND_IN = "hidden"


def says_how(module: ir.Module) -> bool:
    """Whether a program says anything of how it is to run."""
    return any(
        hints_of(op)
        or isinstance(op, InstructionOp)
        or (isinstance(op, ParOp) and op.scope is not None)
        or choice_of(op, "vectorize")
        for op in nested(module.operation, (ParOp, BindOp, InstructionOp))
    )


def is_incomplete(module: ir.Module) -> bool:
    """Whether a schedule leaves a scope or a level to be inferred, or asks for a rewrite."""
    for op in nested(module.operation, (ParOp, LetOp, BindOp, GenericOp)):
        if isinstance(parent_of(op), KernelOp):
            continue
        if isinstance(op, ParOp):
            has_threads = op.scope in (Scope.GRID, Scope.GRID_THREADS, Scope.CLUSTER) and not is_tile_kernel(op)
            lacks = op.scope is None or (has_threads and not op.threads)
        elif isinstance(op, GenericOp):
            lacks = not pars_around(op) or ("pipeline" in hints_of(op) and not is_tile_kernel(launch_of(op)))
        else:
            lacks = op.level is None if isinstance(op, LetOp) else op.is_fill
        if lacks:
            return True
    return False


class HiddenKernels:
    """Hides a module's kernels, and can put them back into each copy that is made of it afterwards."""

    def __init__(self, module: ir.Module):
        self._store = ir.Module.create(module.operation.location)
        self._kernels: list[tuple[ParOp, list[ir.Value]]] = []  # Each with what it takes from host code.
        for function in entry_points(module):
            for launch in filter(is_by_hand, outermost_pars(function)):
                self._hide(launch)

    @property
    def any(self) -> bool:
        return bool(self._kernels)

    def _hide(self, launch: ParOp) -> None:
        taken = free_values(launch)
        with launch.location, ir.InsertionPoint(self._store.body):
            holder = ir.Operation.create("scf.execute_region", regions=1)
            block = holder.regions[0].blocks.append(*(value.type for value in taken))
        with ir.InsertionPoint(block):
            self._kernels.append((clone(launch, dict(zip(taken, block.arguments, strict=True))), list(block.arguments)))
        stand_in_for(launch, _STAND_IN, len(self._kernels) - 1, taken)

    def restore(self, module: ir.Module) -> None:
        for stand_in, number, op in stand_ins(module.operation, _STAND_IN) if self.any else ():
            kernel, arguments = self._kernels[number]
            with ir.InsertionPoint(stand_in):
                launch = clone(kernel, dict(zip(arguments, op.inputs, strict=True)))
            _refuse_data_extents(launch, stand_in)
            op.erase()
            for scalar in reversed(list(stand_in.body)):  # What the stub cannot compute for the kernel.
                scalar.move_before(launch.body.operations[0])
            stand_in.erase()


def _refuse_data_extents(launch: ParOp, stand_in: ParOp) -> None:
    if pars_around(stand_in) or any(is_defined_in(extent, stand_in) for extent in launch.operands):
        message = "a loop that is bound to the grid cannot depend on data for its extents, or for whether it runs"
        raise error_at(launch, message, help="test the data inside the loop")
