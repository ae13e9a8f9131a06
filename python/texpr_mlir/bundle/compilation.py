"""Take a source or a module through the front end and the pipelines to bundles. The API and the commands share it."""

import copy
import hashlib
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from mlir import ir
from mlir.dialects import func

from texpr_mlir.base.dtypes import DType
from texpr_mlir.base.errors import CompileError, Diagnostic, LaunchError
from texpr_mlir.base.source import Source, quoting, texts_for
from texpr_mlir.bundle.interface import signature_of
from texpr_mlir.dialect.attributes import choice_of
from texpr_mlir.dialect.gradients import BACKWARD, FORWARD
from texpr_mlir.dialect.instructions import EXTERN_PREFIX
from texpr_mlir.dialect.ops import InstructionOp
from texpr_mlir.dialect.places import place_of
from texpr_mlir.dialect.traverse import nested
from texpr_mlir.files.manifest import Bundle, Signature
from texpr_mlir.files.weights import weights_file, weights_name
from texpr_mlir.pipelines import compile as pipelines
from texpr_mlir.pipelines.results import Lowered, Probes
from texpr_mlir.transforms.choices import steering


def parse_module(source: Source, fn: str | None, defines: Mapping[str, Any] | None, dtype: DType | None) -> ir.Module:
    with quoting(source):
        if source.is_python:
            from texpr_mlir.frontend.python.entry_points import module_of_scripts
            from texpr_mlir.frontend.python.files import scripts_in

            return module_of_scripts(scripts_in(source, fn), fn, defines, dtype)
        if not source.is_mlir:
            from texpr_mlir.frontend import parse_source  # A module needs no grammar.

            return parse_source(source.text, source.file, fn=fn, defines=defines, dtype=dtype)
        refuse_settings_for_module(defines, dtype)
        return pipelines.parse_mlir(source.text, source.file)


def refuse_settings_for_module(defines: Mapping[str, Any] | None, dtype: DType | None) -> None:
    if defines or dtype:
        message = "the constants and types of an MLIR module are already chosen"
        raise CompileError(Diagnostic(message, help="give defines and the dtype when its source is parsed"))


def _has_weights(module: ir.Module) -> bool:
    from texpr_mlir.transforms.ingest.lift_weights import has_weights  # Most programs start faster without it.

    return has_weights(module.operation)


class Compilation:
    """A checked module. `names` are the entry points asked for: `fn`, or else all of them."""

    def __init__(self, module: ir.Module, source: Source | None, fn: str | None, passes: str | Sequence[str] = ()):
        self.source, self._passes, self._fn = source, passes, fn
        self.weights: dict[str, dict[str, Any]] = {}  # The values that came with the module, for each entry point.
        with quoting(source):
            if (source is None or source.is_mlir) and _has_weights(module):
                from texpr_mlir.pipelines.lifting import lifted

                module, self.weights = lifted(module)
            self._module = module
            self.checked = pipelines.check_module(module, passes)
        self._functions: dict[str, func.FuncOp] = {f.name.value: f for f in pipelines.functions_of(self.checked)}
        where = source.file if source else "the module"
        if not self._functions:
            raise CompileError(Diagnostic(f"{where} has no entry point", help="mark a function `pub fn`"))
        if fn is not None and fn not in self._functions:
            choices = ", ".join(self._functions)
            raise CompileError(Diagnostic(f"{where} has no entry point `{fn}`", help=f"choose one of {choices}"))
        self.names = list(self._functions) if fn is None else [fn]

    def passes_of(self, name: str) -> list[str]:
        """The forward and the backward entry point, if it is `@differentiable` and the module has them."""
        names = [name + FORWARD, name + BACKWARD]
        is_marked = choice_of(self._functions[name], "differentiable") is not None
        return names if is_marked and self._functions.keys() >= set(names) else []

    @property
    def written_names(self) -> list[str]:
        """Those of `names` that `@differentiable` did not add to another of them."""
        added = {own for name in self.names for own in self.passes_of(name)}
        return [name for name in self.names if name not in added]

    @property
    def warnings(self) -> list[str]:
        return self._rendered(self.checked.warnings)

    def cliffs(self, lowered: Sequence[Lowered]) -> list[str]:
        """The warnings of the scheduler."""
        return self._rendered(dict.fromkeys(warning for each in lowered for warning in each.warnings))

    def _rendered(self, warnings: Iterable[Diagnostic]) -> list[str]:
        return [warning.render(texts_for([warning], self.source)) for warning in warnings]

    def signature(self, name: str) -> Signature:
        return signature_of(self._functions[name])

    def lower(
        self, name: str, archs: Sequence[str] | None, *, schedule: bool = True, probes: Probes | None = None
    ) -> list[Lowered]:
        with quoting(self.source):
            return pipelines.compile_entry_point(self.checked, name, archs, schedule=schedule, probes=probes)

    def steered(self, name: str) -> "Compilation":
        """Check one entry point afresh, for a tuner that steers the choice of its tile parameters."""
        if pipelines.scheduled_archs(self.checked):
            raise CompileError(Diagnostic("a module that is already scheduled leaves nothing to tune"))
        self.signature(name).refuse_allocating("be tuned")
        twin = copy.copy(self)
        with quoting(self.source):
            twin.checked = pipelines.check_module(self._module, self._passes, only=name)
        twin._functions = {**self._functions, name: pipelines.functions_of(twin.checked)[0]}
        if twin.signature(name) != self.signature(name):
            raise CompileError(Diagnostic(f"the signature or the conditions of `{name}` would change"))
        return twin

    def fingerprint(self, name: str) -> str:
        """It changes with what the entry point computes, its types and its defines, but not with its layout as text."""
        text = pipelines.text_without_hints(self._functions[name])
        return hashlib.sha256(re.sub(r"labels = \[.*?\]", "", text).encode()).hexdigest()[:16]

    def as_text(self) -> str | None:
        """All that its bundles depend on, with places in the source. None if that is more than the module."""
        calls = nested(self.checked.module.operation, InstructionOp)
        has_externs = any(op.callee.value.startswith(EXTERN_PREFIX) for op in calls)
        if has_externs or self.weights or pipelines.has_user_rules() or steering.is_steered():
            return None
        modules = [self.checked.module, *(tuned.module for tuned in self.checked.tuned)]
        texts = [module.operation.get_asm(print_generic_op_form=True, enable_debug_info=True) for module in modules]
        return repr([texts, [tuned.shapes for tuned in self.checked.tuned]])

    def bundle(self, lowered: Sequence[Lowered], ptxas: str | None = None) -> Bundle:
        from texpr_mlir.bundle.assemble import assemble_bundle  # Checking a program needs none of it.

        with quoting(self.source):
            bundle = assemble_bundle(lowered, ptxas=ptxas, siblings=self._functions)
        values = self.weights.get(bundle.name)
        return bundle.with_compiled(weights_name(bundle.name), weights_file(values)) if values else bundle

    def eject_mlir(self, archs: Sequence[str] | None, *, bound: bool = False) -> str:
        with quoting(self.source):
            return pipelines.eject_mlir(self.checked, self._fn, archs, bound=bound)

    def eject_source(self, archs: Sequence[str] | None, *, bound: bool = False) -> str:
        with quoting(self.source):
            return pipelines.eject_source(self.checked, self._fn, archs, bound=bound)

    def eject_gradients(self, *, as_mlir: bool = False) -> str:
        with quoting(self.source):
            return pipelines.eject_gradients(self._module, self._passes, self._fn, as_mlir=as_mlir)

    @property
    def scheduled_archs(self) -> list[str]:
        """Those for which the module is a schedule already."""
        return pipelines.scheduled_archs(self.checked)

    def run_reference(self, name: str, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """`arguments` have their parameters' types. They are left as they were."""
        from texpr_mlir import reference  # Building needs none of it.

        parameters, arguments = self.signature(name).parameters, {**self.weights.get(name, {}), **arguments}
        copies = {p.name: arguments[p.name].copy() if p.is_tensor else arguments[p.name][()] for p in parameters}
        with quoting(self.source):
            try:
                return reference.run(self._functions[name], copies)
            except LaunchError as error:
                # A fault in the arguments is placed at the signature, as the stub places it.
                if str(error).startswith("error: ") and (place := place_of(self._functions[name])):
                    raise LaunchError(f"{place}: {error}") from None
                raise
