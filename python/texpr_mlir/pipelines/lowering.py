"""The passes from a scheduled program to PTX."""

from texpr_mlir.pipelines.driver import Pass
from texpr_mlir.transforms.lower.allocate_shared import allocate_shared
from texpr_mlir.transforms.lower.check_barriers import check_barriers
from texpr_mlir.transforms.lower.check_instructions import check_instructions
from texpr_mlir.transforms.lower.check_schedule import check_schedule
from texpr_mlir.transforms.lower.convert_layouts import convert_layouts
from texpr_mlir.transforms.lower.dispatch import dispatch
from texpr_mlir.transforms.lower.infer_layouts import infer_layouts
from texpr_mlir.transforms.lower.insert_barriers import insert_barriers
from texpr_mlir.transforms.lower.lower_to_nvvm import lower_to_nvvm
from texpr_mlir.transforms.lower.plan_workspace import plan_workspace
from texpr_mlir.transforms.lower.spread_statements import spread_statements

# What comes out is what `texpr explain` describes.
INFER: tuple[Pass, ...] = (
    check_schedule,
    check_barriers,
    spread_statements,
    infer_layouts,
    check_instructions,
    convert_layouts,
    dispatch,  # After infer_layouts: an instruction takes only some layouts.
    allocate_shared,  # After dispatch: a ring that the copy engine fills needs mbarriers.
    insert_barriers,  # After allocate_shared, so that it sees which buffers share space.
)

LOWER: tuple[Pass, ...] = (plan_workspace, lower_to_nvvm)

TO_PTX: tuple[Pass, ...] = (
    "gpu.module(cse,convert-scf-to-cf,convert-nvvm-to-llvm,convert-arith-to-llvm)",
    "convert-cf-to-llvm",
    "gpu.module(reconcile-unrealized-casts)",
    "ensure-debug-info-scope-on-llvm-func{emission-kind=DebugDirectivesOnly}",  # Source lines in the PTX.
    "gpu-module-to-binary{format=isa}",
)
