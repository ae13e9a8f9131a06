"""Refuse a type that the language lacks, while each op still has the name that the user gave it."""

from mlir.dialects import func

from texpr_mlir.dialect.places import error_at
from texpr_mlir.dialect.traverse import nested
from texpr_mlir.transforms.ingest.types import is_supported


def check_types(function: func.FuncOp) -> None:
    for type_ in (*function.type.inputs, *function.type.results):
        if not is_supported(type_):
            raise error_at(function, f"`{function.sym_name.value}` takes or gives {type_}, which is not supported")
    for op in nested(function):
        for value in op.results:
            if not is_supported(value.type):
                raise error_at(op, f"`{op.operation.name}` gives {value.type}, which is not supported")
