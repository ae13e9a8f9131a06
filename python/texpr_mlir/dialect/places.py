"""Convert between places in the source and MLIR's locations."""

from pathlib import PurePath

from mlir import ir

from texpr_mlir.base.errors import CompileError, Diagnostic, Place


def location_of(place: Place) -> ir.Location:
    return ir.Location.file(place.file, place.line, place.column)


def place_of(op: ir.OpView) -> Place | None:
    return place_at(op.location)


def place_at(location: ir.Location) -> Place | None:
    if location.is_a_file():
        return Place(location.filename, location.start_line, location.start_col)
    if location.is_a_name():
        return place_at(location.child_loc)
    if location.is_a_callsite():
        return place_at(location.callee)
    if location.is_a_fused():
        return next(filter(None, map(place_at, location.locations)), None)
    return None


def imported_file(op: ir.OpView) -> str | None:
    """The name of the file in which an op was written, unless that is its entry point's."""
    function, place = op.operation, place_of(op)
    while function is not None and function.name != "func.func":
        function = function.parent
    own = None if function is None else place_at(function.location)
    return PurePath(place.file).name if place and own and place.file != own.file else None


def line_of(op: ir.OpView) -> str | None:
    """For a message, such as "line 4", or "line 4 of nn.texpr"."""
    place, file = place_of(op), imported_file(op)
    return None if place is None else f"line {place.line}" + f" of {file}" * bool(file)


def error_at(op: ir.OpView, message: str, *notes: str, help: str | None = None) -> CompileError:
    return CompileError(Diagnostic(message, place_of(op), notes, help))
