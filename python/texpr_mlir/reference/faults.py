"""The errors of a run."""

from mlir import ir

from texpr_mlir.base.errors import Diagnostic, LaunchError, Place
from texpr_mlir.dialect.places import place_of


class CannotRun(LaunchError):
    """The program is sound, but only hardware or the simulator has what it uses."""


def fault(place: Place | None, message: str, *notes: str, help: str | None = None) -> LaunchError:
    return LaunchError(Diagnostic(message, place, notes, help).render({}))


def cannot_run(op: ir.OpView, what: str | None = None) -> LaunchError:
    message = f"the reference cannot run {what or f'`{op.operation.name}`'}"
    return CannotRun(*fault(place_of(op), message, help="run it on the simulator: `--on sim`").args)
