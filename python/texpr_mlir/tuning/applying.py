"""Give a compilation the schedules that a tuning file asks for."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from texpr_mlir.base.architectures import DEFAULT_ARCHITECTURES
from texpr_mlir.base.errors import CompileError, Diagnostic, Severity
from texpr_mlir.base.source import quoting
from texpr_mlir.bundle.compilation import Compilation
from texpr_mlir.pipelines.compile import schedule_entry_point
from texpr_mlir.pipelines.results import Tuned
from texpr_mlir.transforms.choices.steering import Steering, steered
from texpr_mlir.tuning.folder import key_of
from texpr_mlir.tuning.records import Entry, read_tunings, spell

_AGAIN = "run `texpr tune` again, with the flags of this build"


def apply_tuning(compilation: Compilation, path: Path, archs: Sequence[str] | None) -> None:
    """Shapes with the same choices share their kernels."""
    tunings, archs = read_tunings(path), archs or DEFAULT_ARCHITECTURES
    if not (names := [name for name in compilation.names if name in tunings]):
        notes = (f"it has {', '.join(f'`{name}`' for name in tunings) or 'none'}",)
        raise CompileError(Diagnostic(f"{path} has no entry point that is being built", notes=notes))
    tuned, warnings = list[Tuned](), list[str]()
    for name in names:
        entries, sizes = [e for e in tunings[name].entries if e.arch in archs], set(compilation.signature(name).sizes)
        if tunings[name].fingerprint != compilation.fingerprint(name) or any(e.sizes.keys() != sizes for e in entries):
            notes = ("its source, its defines or its types have changed since it was tuned, or TExpr has",)
            raise CompileError(Diagnostic(f"{path} is stale for `{name}`", notes=notes, help=_AGAIN))
        if not entries:
            warnings.append(f"{path} has nothing for `{name}` on {' or '.join(archs)}")
        if any(entry.unit != "us" for entry in entries):
            warnings.append(f"{path} was measured on the simulator, which says little of speed")
        groups: dict[str, list[Entry]] = {}
        for entry in (entry for entry in entries if entry.choices):
            groups.setdefault(key_of(entry.arch, entry.choices), []).append(entry)
        tuned += [_schedule(compilation, name, group, path) for group in groups.values()]
    diagnostics = (Diagnostic(message, severity=Severity.WARNING) for message in dict.fromkeys(warnings))
    checked = compilation.checked
    compilation.checked = replace(checked, warnings=(*checked.warnings, *diagnostics), tuned=tuple(tuned))


def _schedule(compilation: Compilation, name: str, entries: Sequence[Entry], path: Path) -> Tuned:
    first = entries[0]
    with steered(steering := Steering(first.sizes, first.choices)), quoting(compilation.source):
        module, notes = schedule_entry_point(compilation.steered(name).checked, name, first.arch)
    if steering.unmet:
        note = f"it asks for {steering.unmet[0]}, which this TExpr does not offer"
        raise CompileError(Diagnostic(f"{path} is stale for `{name}`", notes=(note,), help=_AGAIN))
    where = f"tuned for {' and '.join(spell(entry.sizes) or 'its sizes' for entry in entries)}"
    shapes = [(entry.sizes, entry.ranges) for entry in entries]
    return Tuned(name, first.arch, module, shapes, tuple(f"{where}: {note}" for note in (spell(first.choices), *notes)))
