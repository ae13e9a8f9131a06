"""Convert between places in the source and MLIR's locations."""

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


def error_at(op: ir.OpView, message: str, *notes: str, help: str | None = None) -> CompileError:
    return CompileError(Diagnostic(message, place_of(op), notes, help))
