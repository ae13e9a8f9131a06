"""Read an entry point's signature, and the places that the stub's messages cite, from its function."""

from dataclasses import replace
from pathlib import PurePath

from mlir import ir
from mlir.dialects import func

from texpr_mlir.analysis.stages import stages_of
from texpr_mlir.dialect import ops
from texpr_mlir.dialect.buffers import extents_of
from texpr_mlir.dialect.describe import describe
from texpr_mlir.dialect.places import place_at
from texpr_mlir.dialect.signature import Role, arguments_of, strides_of
from texpr_mlir.dialect.types import Index, dtype_of, is_buffer
from texpr_mlir.files.manifest import Parameter, Passing, Signature


def signature_of(function: func.FuncOp) -> Signature:
    """As the caller sees it."""
    whole, stages = whole_signature_of(function), stages_of(function)
    if stages is None:
        return whole
    given = len(stages.parameters)
    results = [
        replace(
            result,
            passing=Passing.OUT,
            shape=tuple("?" if stages.known_from(extent) else _spell(extent) for extent in extents_of(value)),
        )
        for result, value in zip(whole.parameters[given:], stages.results, strict=False)
    ]
    sizes = whole.sizes[: sizes_of(function).index(stages.stage)]
    return replace(whole, sizes=sizes, parameters=whole.parameters[:given], results=tuple(results), allocates=True)


def whole_signature_of(function: func.FuncOp) -> Signature:
    """With whatever its stages pass to each other."""
    parameters = [parameter for parameter, _ in parameters_of(function)]
    conditions = [op.message.value for op in function.entry_block if isinstance(op, ops.RequireOp)]
    return Signature(
        function.name.value,
        tuple(argument.name for argument, _ in arguments_of(function) if argument.role in (Role.EXTENT, Role.SIZE)),
        tuple(parameter for parameter in parameters if parameter.passing is not Passing.OUT),
        tuple(parameter for parameter in parameters if parameter.passing is Passing.OUT),
        tuple(dict.fromkeys(conditions)),
        weights=tuple(argument.name for argument, _ in arguments_of(function) if argument.is_weight),
    )


def parameters_of(function: func.FuncOp) -> list[tuple[Parameter, ir.Value]]:
    """The parameters and then the results."""
    found = []
    for argument, value in arguments_of(function):
        if is_buffer(value):
            shape = tuple(map(_spell, extents_of(value)))
            passing, strides = Passing(argument.role.value), tuple(map(_spell, strides_of(value)))
            found.append((Parameter(argument.name, passing, dtype_of(value.type), shape, strides), value))
        elif argument.role is not Role.EXTENT:
            passing = Passing.SIZE if argument.role is Role.SIZE else Passing.SCALAR
            found.append((Parameter(argument.name, passing, dtype_of(value.type)), value))
    return sorted(found, key=lambda item: item[0].passing is Passing.OUT)


def sizes_of(function: func.FuncOp) -> list[ir.Value]:
    return [value for argument, value in arguments_of(function) if argument.role in (Role.EXTENT, Role.SIZE)]


def cite(location: ir.Location, function: func.FuncOp) -> str:
    """`file:line:column`, without the file's folder, so that a bundle does not depend on where its source lay."""
    place = place_at(location) or place_at(function.location)
    return function.name.value if place is None else str(replace(place, file=PurePath(place.file).name))


def _spell(extent: Index) -> int | str:
    literal = extent if isinstance(extent, int) else ops.literal_of(extent)
    return describe(extent) if literal is None else int(literal)
