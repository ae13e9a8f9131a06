"""Refuse a type that the language lacks, or a buffer of unknown extents, while each op has its first name."""

from mlir.dialects import func

from texpr_mlir.dialect.places import error_at
from texpr_mlir.dialect.traverse import nested
from texpr_mlir.dialect.types import is_buffer
from texpr_mlir.transforms.ingest.types import is_supported


def check_types(function: func.FuncOp) -> None:
    for type_ in (*function.type.inputs, *function.type.results):
        if not is_supported(type_):
            raise error_at(function, f"`{function.sym_name.value}` takes or gives {type_}, which is not supported")
    for op in nested(function):
        for value in op.results:
            if is_buffer(value) and not op.operation.name.startswith(("texpr.", "bufferization.to_buffer")):
                raise error_at(
                    op, f"`{op.operation.name}` is not supported", "buffers come from `texpr.let` and `texpr.view`"
                )
            if not is_supported(value.type):
                raise error_at(op, f"`{op.operation.name}` gives {value.type}, which is not supported")
