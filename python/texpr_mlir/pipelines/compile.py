"""Take a module down the pipelines: check it, schedule it for each architecture, and lower it to PTX.

A scheduled module holds one inner module for each architecture, which `texpr.arch` names. Such a module is never
scheduled again.
"""

from collections.abc import Sequence

from mlir import ir
from mlir.dialects import func

from texpr_mlir.dialect.native import clone, new_context
from texpr_mlir.dialect.parsing import diagnostics_of, parse_module
from texpr_mlir.dialect.places import error_at
from texpr_mlir.dialect.scopes import ARCH_ATTRIBUTE
from texpr_mlir.dialect.signature import entry_points
from texpr_mlir.dialect.traverse import nested
from texpr_mlir.errors import CompileError
from texpr_mlir.pipelines.checking import CHECK
from texpr_mlir.pipelines.driver import run
from texpr_mlir.pipelines.results import Checked, Lowered
from texpr_mlir.targets.architectures import ARCHITECTURES
from texpr_mlir.transforms import journal

FORMAT_VERSION = 1
_VERSION_ATTRIBUTE = "texpr.version"


def parse_mlir(text: str, file: str) -> ir.Module:
    with new_context():
        return parse_module(text, file)


def check_module(module: ir.Module) -> Checked:
    with module.context:
        _check_container(module)
        copy = _copy(module.operation, list(module.body))
        with journal.recording() as record:
            run(copy, CHECK)
    return Checked(copy, tuple(dict.fromkeys(record.warnings)))


def functions_of(checked: Checked) -> list[func.FuncOp]:
    """The entry points. Those of a scheduled module have the same signatures for every architecture."""
    return entry_points(next(iter(_schedules(checked.module).values()), checked.module))


def compile_entry_point(
    checked: Checked, name: str, archs: Sequence[str] | None, *, schedule: bool = True
) -> list[Lowered]:
    with checked.module.context:
        return [_lower(arch, module, notes) for arch, module, notes in _scheduled(checked, name, archs, schedule)]


def eject_mlir(checked: Checked, archs: Sequence[str] | None) -> str:
    with checked.module.context, checked.module.operation.location:
        whole = _copy(checked.module.operation, [])
        with ir.InsertionPoint(whole.body):
            for _, module, _ in _scheduled(checked, None, archs, schedule=True):
                del module.operation.attributes[_VERSION_ATTRIBUTE]
                clone(module.operation, {})
        return whole.operation.get_asm(use_local_scope=True) + "\n"


def _check_container(module: ir.Module) -> None:
    try:
        module.operation.verify()
    except ir.MLIRError as error:
        raise CompileError(diagnostics_of(error)) from None
    attributes = module.operation.attributes
    version = getattr(attributes[_VERSION_ATTRIBUTE], "value", None) if _VERSION_ATTRIBUTE in attributes else 1
    if version != FORMAT_VERSION:
        message = f"this module has format version {version}, and this TExpr reads version {FORMAT_VERSION}"
        raise error_at(module.operation, message, help="build it with a newer TExpr")
    inner = [op for op in module.body if op.operation.name == "builtin.module"]
    for op in inner:
        arch = getattr(op.attributes[ARCH_ATTRIBUTE], "value", None) if ARCH_ATTRIBUTE in op.attributes else None
        if arch not in ARCHITECTURES:
            raise error_at(op, f"an inner module needs a `{ARCH_ATTRIBUTE}` among {', '.join(ARCHITECTURES)}")
    holders = [op.regions[0].blocks[0] for op in inner] or [module.body]
    for op in [*(op for block in holders for op in block), *(op for op in module.body if inner and op not in inner)]:
        if not isinstance(op, func.FuncOp) or op.operation.block not in holders:
            raise error_at(op, f"`{op.operation.name}` is not supported here")
    signatures = [[(f.sym_name, f.type, dict(f.attributes).get("arg_attrs")) for f in b] for b in holders]
    if not signatures[0] or any(other != signatures[0] for other in signatures):
        raise error_at(module.operation, "the module needs entry points, and the same ones for every architecture")


def _copy(model: ir.OpView, body: Sequence[ir.OpView], arch: str | None = None) -> ir.Module:
    module = ir.Module.create(model.location)
    module.operation.attributes[_VERSION_ATTRIBUTE] = ir.IntegerAttr.get(
        ir.IntegerType.get_signless(64), FORMAT_VERSION
    )
    if arch is not None:
        module.operation.attributes[ARCH_ATTRIBUTE] = ir.StringAttr.get(arch)
    with ir.InsertionPoint(module.body):
        for op in body:
            clone(op, {})
    return module


def _schedules(module: ir.Module) -> dict[str, ir.OpView]:
    return {op.attributes[ARCH_ATTRIBUTE].value: op for op in module.body if not isinstance(op, func.FuncOp)}


def _scheduled(
    checked: Checked, name: str | None, archs: Sequence[str] | None, schedule: bool
) -> list[tuple[str, ir.Module, list[str]]]:
    """For each architecture: a scheduled copy of the named entry point, or of all, and the scheduler's notes."""
    from texpr_mlir.pipelines.scheduling import NORMALISE, SCHEDULE  # `texpr check` starts faster without them.

    top, given = checked.module.operation, _schedules(checked.module)

    def chosen(holder: ir.Module | ir.OpView) -> list[func.FuncOp]:
        return [function for function in entry_points(holder) if name in (None, function.sym_name.value)]

    if missing := [arch for arch in archs or () if given and arch not in given]:
        message = f"this module is scheduled for {', '.join(given)}, not for {missing[0]}"
        raise error_at(top, message, help=f"eject it again with `--arch {missing[0]}`")
    archs = archs or list(given or ARCHITECTURES)
    if given or not schedule:
        return [(arch, _copy(top, chosen(given.get(arch, checked.module)), arch), []) for arch in archs]
    normal, results = _copy(top, chosen(checked.module)), []
    with journal.recording() as common:
        run(normal, NORMALISE)
    for arch in archs:
        module = _copy(top, list(normal.body), arch)
        with journal.recording() as own:
            run(module, SCHEDULE)
        results.append((arch, module, [*common.notes, *own.notes]))
    return results


def _lower(arch: str, module: ir.Module, notes: list[str]) -> Lowered:
    from mlir.dialects import gpu

    from texpr_mlir.pipelines.lowering import INFER, LOWER, TO_PTX
    from texpr_mlir.pipelines.report import report_kernels

    with journal.recording():
        run(module, INFER)
        kernels = report_kernels(entry_points(module)[0])
        run(module, [*LOWER, *TO_PTX])
    [binary] = nested(module.operation, gpu.BinaryOp)
    ptx = gpu.ObjectAttr(binary.objects[0]).object.decode()
    return Lowered(arch, module, ptx, kernels, tuple(notes))
