"""Take the data of its weights out of an exported module, before anything copies or prints it."""

import numpy as np
from mlir import ir

from texpr_mlir.base.errors import CompileError
from texpr_mlir.dialect.parsing import diagnostics_of
from texpr_mlir.dialect.signature import entry_points
from texpr_mlir.dialect.traverse import clone
from texpr_mlir.pipelines.driver import run
from texpr_mlir.transforms.ingest.inline_calls import inline_calls
from texpr_mlir.transforms.ingest.lift_weights import lift_weights, resources_of


def lifted(module: ir.Module) -> tuple[ir.Module, dict[str, dict[str, np.ndarray]]]:
    """A module whose entry points take their weights as arguments, and for each, the values that it had."""
    with module.context, module.operation.location:
        copy = ir.Module.create(module.operation.location)
        with ir.InsertionPoint(copy.body):
            for op in module.body:
                clone(op, {})
        try:
            run(copy, (inline_calls, "symbol-dce"))
        except ir.MLIRError as error:
            raise CompileError(diagnostics_of(error)) from None
        resources = resources_of(copy)
        values = {f.name.value: lift_weights(f, resources) for f in entry_points(copy) if not f.is_external}
        for op in [op for op in copy.body if op.operation.name == "ml_program.global"]:
            op.erase()
    return copy, values
