"""Run a source on the reference with no pass in between, so that the front end and the reference are tested alone."""

from mlir import ir

from texpr_mlir import reference
from texpr_mlir.dialect import build, ops
from texpr_mlir.dialect.signature import entry_points
from texpr_mlir.dialect.traverse import nested, replace
from texpr_mlir.frontend import parse_source


def interpret(source, arguments=None, /, *, tile=4, **options):
    """Tile parameters take their first choice, or `tile`. Where there is one, every access to an argument is padded."""
    module = parse_source(source, "test.texpr", **options)
    assert module.operation.verify()
    [function] = entry_points(module)
    with module.context, ir.Location.unknown():
        tiles = nested(function, ops.TileOp)
        for op in tiles:
            with ir.InsertionPoint(op):
                replace(op, build.index(tile if op.choices is None else op.choices[0]))
        for op in nested(function, (ops.ViewOp, ops.BindOp)) if tiles else ():
            if isinstance(op.base, ir.BlockArgument):
                op.attributes["edge_ids"] = ir.DenseI32ArrayAttr.get([int(ops.Edge.PAD)] * len(op.edge_ids))
    return reference.run(function, arguments or {})
