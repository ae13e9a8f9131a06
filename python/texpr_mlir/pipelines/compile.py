"""Take a module down the pipelines: check it, schedule it for each architecture, and lower it to PTX.

A scheduled module holds one inner module for each architecture, which `texpr.arch` names. Such a module is never
scheduled again.
"""

import sys
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace

from mlir import ir
from mlir.dialects import arith, func

from texpr_mlir.base.architectures import ARCHITECTURES, DEFAULT_ARCHITECTURES
from texpr_mlir.base.errors import CompileError
from texpr_mlir.dialect.buffers import shape_op_of
from texpr_mlir.dialect.gradients import asks_for_gradients
from texpr_mlir.dialect.native import clone, new_context
from texpr_mlir.dialect.ops import InstructionOp, KernelOp, ParOp
from texpr_mlir.dialect.parsing import diagnostics_of, parse_module
from texpr_mlir.dialect.places import error_at
from texpr_mlir.dialect.scopes import ARCH_ATTRIBUTE
from texpr_mlir.dialect.signature import entry_points, is_closed_kernel
from texpr_mlir.dialect.specs import SPECS
from texpr_mlir.dialect.spelling import naming_tiles
from texpr_mlir.dialect.traverse import nested
from texpr_mlir.dialect.types import is_buffer
from texpr_mlir.pipelines.checking import CHECK
from texpr_mlir.pipelines.driver import Pass, room_to_recurse, run
from texpr_mlir.pipelines.results import Checked, Lowered, Probes, Tuned
from texpr_mlir.transforms.canonical.forget_hints import forget_hints
from texpr_mlir.transforms.check.bound_slices import bound_slices
from texpr_mlir.transforms.check.choose_tiles import choose_tiles
from texpr_mlir.transforms.choices import journal
from texpr_mlir.transforms.tiles.marks import is_tile_kernel

FORMAT_VERSION = 1
_VERSION_ATTRIBUTE = "texpr.version"
_NATIVE = {"builtin.module", "func.func", "func.return", "arith.constant", "scf.if", "scf.while", "scf.yield"}
_NATIVE |= {"scf.condition"}


def parse_mlir(text: str, file: str) -> ir.Module:
    with new_context():
        return parse_module(text, file)


def check_module(module: ir.Module, passes: str | Sequence[str] = (), only: str | None = None) -> Checked:
    """`passes`, which are names of passes or the text of pipelines, run before all others.

    With `only`, the other entry points are left out.
    """
    with module.context, journal.recording() as record:
        copy, notes = _prepared(module, passes)
        for function in entry_points(copy) if only else ():
            if function.sym_name.value != only:
                function.erase()
        run(copy, CHECK)
    return Checked(copy, tuple(dict.fromkeys(record.warnings)), notes=notes)


def _prepared(module: ir.Module, passes: str | Sequence[str]) -> tuple[ir.Module, dict[str, tuple[str, ...]]]:
    """A copy in which loops stand for named ops and gradients, with the notes on those."""
    _check_container(module)
    copy = _copy(module.operation, _contents(module))
    if passes:
        from texpr_mlir.pipelines.plugins import steps_of

        _run_on_input(copy, steps_of(passes))
    if (names := _foreign_ops(copy)) is not None:
        from texpr_mlir.pipelines.preparing import steps_for  # Most programs start faster without it.

        _run_on_input(copy, steps_for(names))
    if not asks_for_gradients(copy.operation):
        return copy, {}
    from texpr_mlir.pipelines.gradients import derive_gradients

    return copy, derive_gradients(copy)


def eject_gradients(module: ir.Module, passes: str | Sequence[str], name: str | None, *, as_mlir: bool) -> str:
    from texpr_mlir.frontend.printer.comprehensions import print_program

    with module.context, module.operation.location, journal.recording(), room_to_recurse():
        copy, _ = _prepared(module, passes)
        run(copy, [choose_tiles, bound_slices, forget_hints])
        if _schedules(copy):
            raise error_at(copy.operation, "a schedule has no `grad` to write out", help="leave `--gradients` out")
        functions = [own for own in entry_points(copy) if name in (None, own.sym_name.value)]
        return _copy(copy.operation, functions).operation.get_asm() if as_mlir else print_program(functions)


def _run_on_input(module: ir.Module, steps: Sequence[Pass]) -> None:
    """These passes may be a user's or upstream's, so their failures and what they leave are faults in the input."""
    try:
        run(module, steps)
    except ir.MLIRError as error:
        raise CompileError(diagnostics_of(error)) from None
    _check_container(module)


def _foreign_ops(module: ir.Module) -> set[str] | None:
    """The names of the ops that the checks do not take. None if it has none, and only entry points of our own."""
    ops = nested(module.operation)
    names = {op.operation.name for op in ops}
    if _schedules(module) or any(
        isinstance(op, KernelOp) or (isinstance(op, ParOp) and op.scope is not None) for op in ops
    ):
        names -= {"linalg.generic", "linalg.yield", "linalg.index"}  # A schedule's own statements.
    names = {name for name in names - _NATIVE if not name.startswith("texpr.") or name.partition(".")[2] in SPECS}
    has_tensors = any(isinstance(op, arith.ConstantOp) and isinstance(op.result.type, ir.ShapedType) for op in ops)
    return names if names or has_tensors or not all(map(_is_entry_point, entry_points(module))) else None


def _is_entry_point(function: func.FuncOp) -> bool:
    """Whether it has the signature of one."""
    if function.is_external or function.type.results or "sym_visibility" in function.attributes:
        return False
    shaped = [value for value in function.arguments if isinstance(value.type, ir.ShapedType)]
    return all(is_buffer(v) and (v.type.has_static_shape or shape_op_of(v) is not None) for v in shaped)


def functions_of(checked: Checked) -> list[func.FuncOp]:
    """The entry points. Those of a scheduled module have the same signatures for every architecture."""
    return entry_points(next(iter(_schedules(checked.module).values()), checked.module))


def text_without_hints(function: func.FuncOp) -> str:
    with function.context:
        [bare] = entry_points(module := _copy(function, [function]))
        run(module, [forget_hints])
        return bare.operation.get_asm(print_generic_op_form=True, use_local_scope=True)


def scheduled_archs(checked: Checked) -> list[str]:
    return list(_schedules(checked.module))


def compile_entry_point(
    checked: Checked, name: str, archs: Sequence[str] | None, *, schedule: bool = True, probes: Probes | None = None
) -> list[Lowered]:
    from texpr_mlir.transforms.lower.warn_of_cliffs import warn_of_cliffs

    lowered = []
    with checked.module.context:
        for arch, module, record in _scheduled(checked, name, archs, schedule, keeps_twins=True):
            with journal.recording(record):
                for written in functions_of(checked) if schedule and not _schedules(checked.module) else ():
                    if written.sym_name.value == name:
                        warn_of_cliffs(written, entry_points(module)[0])
            lowered.append(_lower(*_specialised(arch, module, record), probes or Probes()))
    return lowered


def schedule_entry_point(checked: Checked, name: str, arch: str) -> tuple[ir.Module, list[str]]:
    """With the scheduler's notes."""
    with checked.module.context:
        [(_, module, record)] = _scheduled(checked, name, [arch], schedule=True)
        return module, record.notes


def _ejected(checked: Checked, name: str | None, archs: Sequence[str] | None, *, bound: bool) -> dict[str, ir.Module]:
    scheduled = _scheduled(checked, name, archs, schedule=True)
    return {each[0]: (_specialised(*each) if bound else each)[1] for each in scheduled}


def eject_source(checked: Checked, name: str | None, archs: Sequence[str] | None, *, bound: bool = False) -> str:
    from texpr_mlir.frontend.printer import print_schedules
    from texpr_mlir.pipelines.canonical import EJECT_SOURCE

    with checked.module.context, checked.module.operation.location, room_to_recurse():
        with nullcontext() if bound else naming_tiles():
            modules = _ejected(checked, name, archs, bound=bound)
        for module in modules.values():
            run(module, EJECT_SOURCE)
        return print_schedules({arch: entry_points(module) for arch, module in modules.items()}, bound=bound)


def eject_mlir(checked: Checked, name: str | None, archs: Sequence[str] | None, *, bound: bool = False) -> str:
    from texpr_mlir.pipelines.canonical import EJECT_MLIR

    with checked.module.context, checked.module.operation.location:
        whole = _copy(checked.module.operation, [])
        with ir.InsertionPoint(whole.body):
            for module in _ejected(checked, name, archs, bound=bound).values():
                run(module, EJECT_MLIR)
                del module.operation.attributes[_VERSION_ATTRIBUTE]
                clone(module.operation, {})
        return whole.operation.get_asm(use_local_scope=True) + "\n"


def _contents(module: ir.Module) -> list[ir.OpView]:
    """Without the private globals that some front ends emit whether or not they are used."""

    def is_private(op: ir.OpView) -> bool:
        return "sym_visibility" in op.attributes and op.attributes["sym_visibility"] == ir.StringAttr.get("private")

    return [op for op in module.body if len(op.regions) or not is_private(op)]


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
    holders = [list(op.regions[0].blocks[0]) for op in inner] or [_contents(module)]
    strays = [op for op in module.body if inner and op not in inner]
    if strays := [op for block in holders for op in block if not isinstance(op, func.FuncOp)] + strays:
        raise error_at(strays[0], f"`{strays[0].operation.name}` is not supported here")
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
    checked: Checked, name: str | None, archs: Sequence[str] | None, schedule: bool, *, keeps_twins: bool = False
) -> list[tuple[str, ir.Module, journal.Journal]]:
    """For each architecture: a scheduled copy of the named entry point, or of all, and the scheduler's notes.

    With `keeps_twins`, kernels that are alike may stay one until they have been specialised.
    """
    from texpr_mlir.pipelines.canonical import CANONICAL  # `texpr check` starts faster without these.
    from texpr_mlir.pipelines.completing import COMPLETE, PREPARE_KERNELS, is_incomplete, says_how
    from texpr_mlir.transforms.explicit.close_kernels import open_kernels
    from texpr_mlir.transforms.explicit.mark_tile_kernels import mark_tile_kernels
    from texpr_mlir.transforms.lower.check_schedule import refuse_loose_work
    from texpr_mlir.transforms.normalise.unpack_storage import unpack_storage

    top, given = checked.module.operation, _schedules(checked.module)

    def chosen(holder: ir.Module | ir.OpView) -> list[func.FuncOp]:
        return [function for function in entry_points(holder) if name in (None, function.sym_name.value)]

    if missing := [arch for arch in archs or () if given and arch not in given]:
        message = f"this module is scheduled for {', '.join(given)}, not for {missing[0]}"
        raise error_at(top, message, help=f"eject it again with `--arch {missing[0]}`")
    archs = archs or list(given or DEFAULT_ARCHITECTURES)
    results = []
    if given or not schedule:
        for arch in archs:
            module = _copy(top, chosen(given.get(arch, checked.module)), arch)
            with journal.recording() as own:
                run(module, [] if schedule else [refuse_loose_work])
                run(module, [unpack_storage, mark_tile_kernels])
                run(module, COMPLETE if is_incomplete(module) else ())
                run(module, CANONICAL)
            results.append((arch, module, own))
        return results
    from texpr_mlir.pipelines.scheduling import NORMALISE, SCHEDULE
    from texpr_mlir.transforms.schedule.twins import restore_twins

    normal = _copy(top, chosen(checked.module))
    with journal.recording(journal.Journal(notes=list(checked.notes.get(name or "", ())))) as common:
        run(normal, [unpack_storage])
        run(normal, PREPARE_KERNELS if says_how(normal) else ())
        run(normal, NORMALISE)
    by_hand = any(map(is_closed_kernel, entry_points(normal)))
    for arch in archs:
        module = _copy(top, list(normal.body), arch)
        with journal.recording() as own:
            run(module, SCHEDULE)
            run(module, () if keeps_twins and not checked.tuned and not by_hand else [restore_twins])
            run(module, [open_kernels, *COMPLETE] if by_hand else ())
            _add_tuned(module, [tuned for tuned in checked.tuned if tuned.arch == arch], own.notes)
            run(module, CANONICAL)
        results.append((arch, module, journal.Journal(common.warnings + own.warnings, common.notes + own.notes)))
    return results


def _specialised(arch: str, module: ir.Module, earlier: journal.Journal) -> tuple[str, ir.Module, journal.Journal]:
    from texpr_mlir.pipelines.canonical import CANONICAL
    from texpr_mlir.pipelines.scheduling import SPECIALISE
    from texpr_mlir.transforms.schedule.twins import restore_twins

    with journal.recording(earlier):
        launches = nested(module.operation, (ParOp, KernelOp))
        is_open = any(isinstance(op, KernelOp) or is_tile_kernel(op) for op in launches)
        run(module, SPECIALISE if is_open else ())
        _apply_rules(module)
        run(module, CANONICAL if is_open or has_user_rules() else ())
        run(module, [restore_twins])
    return arch, module, earlier


def has_user_rules() -> bool:
    rules = sys.modules.get("texpr_mlir.pipelines.user_rules")  # No rule is registered until that is imported.
    return rules is not None and bool(rules.REGISTERED)


def _apply_rules(module: ir.Module) -> None:
    from texpr_mlir.pipelines.completing import COMPLETE, is_incomplete
    from texpr_mlir.transforms.canonical.settle_hints import settle_hints

    if has_user_rules():
        from texpr_mlir.pipelines.user_rules import apply_rules

        run(module, [settle_hints, apply_rules])
        run(module, COMPLETE if is_incomplete(module) else ())


def _add_tuned(module: ir.Module, schedules: Sequence[Tuned], notes: list[str]) -> None:
    from texpr_mlir.transforms.schedule.graft_variants import graft_variants

    for function in entry_points(module):
        for tuned in (each for each in schedules if each.name == function.sym_name.value):
            graft_variants(function, entry_points(tuned.module)[0], tuned.shapes)
            notes += tuned.notes


def _lower(arch: str, module: ir.Module, record: journal.Journal, probes: Probes) -> Lowered:
    from texpr_mlir.pipelines.kernels import compile_kernels
    from texpr_mlir.pipelines.lowering import INFER
    from texpr_mlir.pipelines.report import report_kernels
    from texpr_mlir.targets import cuda_cpp
    from texpr_mlir.transforms.lower.check_schedule import check_schedule
    from texpr_mlir.transforms.lower.mark_regions import mark_regions
    from texpr_mlir.transforms.lower.plan_workspace import plan_workspace

    function, is_probed = entry_points(module)[0], probes != Probes()
    with journal.recording(), module.operation.location:
        # A probe looks at the whole function. Without one, kernels that are alike are inferred only once.
        run(module, INFER if is_probed else [check_schedule])
        reports = report_kernels(function, in_detail=is_probed)
        schedule = _copy(module.operation, list(module.body), arch) if probes.schedule else None
        externs = cuda_cpp.functions_called(nested(module.operation, InstructionOp))
        regions = mark_regions(function, probes.timeline) if probes.timeline else ()
        run(module, [forget_hints, plan_workspace])
        with room_to_recurse():
            ptx, launched = compile_kernels(function, () if is_probed else INFER, traffic=probes.traffic)
    kernels = tuple(replace(report, **vars(own)) for report, own in zip(reports, launched, strict=True))
    return Lowered(
        arch,
        module,
        cuda_cpp.link(ptx, externs, arch),
        kernels,
        tuple(record.notes),
        regions,
        schedule,
        tuple(record.warnings),
    )
