"""Move each loop over the grid into a kernel of a `gpu.module`, and leave a launch in its place.

texpr.par grid (%b) in (%n) threads 128 { ... }   =>   gpu.launch_func @f_kernels::@f_0 blocks in (%n, 1, 1) ...
                                                       gpu.module @f_kernels { llvm.func @f_0(...) { ... } }
"""

import re
from importlib.metadata import distribution

from mlir import ir
from mlir.dialects import func, gpu, llvm

from texpr_mlir.analysis.facts import Facts
from texpr_mlir.base.architectures import Architecture
from texpr_mlir.dialect import build, indices
from texpr_mlir.dialect.ops import ParOp, Scope
from texpr_mlir.dialect.scopes import outermost_pars, target_of
from texpr_mlir.dialect.traverse import erase_unused, nested
from texpr_mlir.targets.emit import emit_kernel, most_blocks, shared_bytes_of
from texpr_mlir.targets.nvvm.functions import LIBDEVICE_PREFIX
from texpr_mlir.targets.nvvm.kernel import SHARED_SYMBOL
from texpr_mlir.targets.nvvm.pointers import Space
from texpr_mlir.targets.nvvm.shared_memory import SWIZZLE_ALIGNMENT_BYTES
from texpr_mlir.targets.nvvm.signless import i32
from texpr_mlir.transforms.edits.rewriting import before, not_negative


def kernel_name(function: func.FuncOp, number: int) -> str:
    """An identifier of C and PTX that is no keyword or symbol of either, whatever the user's name is."""
    return f"texpr_{re.sub(r'[^A-Za-z0-9_]', '_', function.sym_name.value)[:200]}_{number}"


def lower_to_nvvm(function: func.FuncOp) -> None:
    function.operation.parent.attributes["gpu.container_module"] = ir.UnitAttr.get()
    with before(function):
        module = gpu.GPUModuleOp(f"{function.sym_name.value}.kernels")
    module.move_after(function)
    body = module.bodyRegion.blocks.append()
    for number, launch in enumerate(outermost_pars(function)):
        _outline(launch, kernel_name(function, number), module, body)
    erase_unused(function)
    with ir.InsertionPoint.at_block_begin(body), function.location:
        _declare_shared_memory(module)
        links = _declare_callees(module)
    module.attributes["targets"] = ir.ArrayAttr.get([_target_attribute(target_of(function), links)])


def _outline(launch: ParOp, name: str, module: gpu.GPUModuleOp, body: ir.Block) -> None:
    facts = Facts(launch)
    with before(launch):
        total = indices.product(not_negative(extent, facts) for extent in launch.extents)
        blocks = indices.cdiv(total, launch.threads if launch.scope is Scope.GRID_THREADS else 1)
        clusters = blocks if launch.scope is Scope.CLUSTER else indices.cdiv(blocks, launch.cluster)
        blocks = indices.mul(clusters, launch.cluster)
        if facts.interval(blocks).high > most_blocks(launch):
            blocks = indices.minimum(blocks, most_blocks(launch))
    with ir.InsertionPoint(body), launch.location:
        kernel = emit_kernel(name, launch, total)
    shared_bytes = shared_bytes_of(launch)[1]
    with before(launch):
        one = build.index(1)
        gpu.LaunchFuncOp(
            [module.sym_name.value, name],
            (build.index(blocks), one, one),
            (build.index(launch.threads), one, one),
            kernel.arguments,
            dynamic_shared_memory_size=i32(shared_bytes) if shared_bytes else None,
        )
    launch.erase()


def _declare_shared_memory(module: gpu.GPUModuleOp) -> None:
    if any(op.global_name.value == SHARED_SYMBOL for op in nested(module, llvm.AddressOfOp)):
        type_, external = ir.Type.parse("!llvm.array<0 x i8>"), ir.Attribute.parse("#llvm.linkage<external>")
        llvm.GlobalOp(type_, SHARED_SYMBOL, external, alignment=SWIZZLE_ALIGNMENT_BYTES, addr_space=int(Space.SHARED))


def _declare_callees(module: gpu.GPUModuleOp) -> bool:
    """Declare the functions that kernels call, and say if any is of libdevice."""
    calls = {call.callee.value: call for call in nested(module, llvm.CallOp)}
    for name, call in calls.items():
        result = call.result.type if len(call.results) else "void"
        arguments = ", ".join(str(operand.type) for operand in call.operands)
        llvm.LLVMFuncOp(name, ir.TypeAttr.get(ir.Type.parse(f"!llvm.func<{result} ({arguments})>")))
    return any(name.startswith(LIBDEVICE_PREFIX) for name in calls)


def _target_attribute(target: Architecture, links_libdevice: bool) -> ir.Attribute:
    fields = f'O = 3, chip = "{target.name}", features = "{target.ptx_feature}"'
    if links_libdevice:  # Only then, as reading it takes time.
        path = distribution("nvidia-nvvm").locate_file("nvidia/cu13/nvvm/libdevice/libdevice.10.bc")
        fields += f", link = [{ir.StringAttr.get(str(path))}]"
    return ir.Attribute.parse(f"#nvvm.target<{fields}>")
