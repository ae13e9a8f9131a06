"""Split a map whose place comes from data into a statement, which can fuse, and a copy.

    texpr.par (%d) in (64) {                                linalg.generic  new(d) = t(d) + bias(d)
      cache[position[], %d] = t[%d] + bias[%d]      =>      texpr.par (%d) in (64) { cache[position[], %d] = new[%d] }
    }

Once the statement is in a kernel, `write_in_place` takes the copy away.
"""

from mlir import ir
from mlir.dialects import func

from texpr_mlir.analysis.accesses import accesses_to
from texpr_mlir.dialect import build
from texpr_mlir.dialect.buffers import extents_of, root_of
from texpr_mlir.dialect.describe import buffer_name
from texpr_mlir.dialect.native import clone
from texpr_mlir.dialect.scopes import outermost_pars
from texpr_mlir.dialect.structured import GenericOp
from texpr_mlir.dialect.traverse import erase_unused
from texpr_mlir.transforms.edits.placed_writes import PlacedWrite, as_placed_write
from texpr_mlir.transforms.edits.rewriting import before
from texpr_mlir.transforms.group.nests import Irregular, Nest


def split_placed_writes(function: func.FuncOp) -> None:
    for write in filter(None, map(as_placed_write, outermost_pars(function))):
        temporaries = filter(None, map(write.temporary_in, write.loop.body))
        if (model := next(filter(_comes_from_statements, temporaries), None)) is not None:
            _split(write, model)
            erase_unused(function)


def _comes_from_statements(tensor: ir.Value) -> bool:
    """Otherwise there is no kernel to join."""
    return all(isinstance(access.op, GenericOp) for access in accesses_to(tensor) if access.writes)


def _split(write: PlacedWrite, model: ir.Value) -> None:
    loop, bind = write.loop, write.bind
    with before(loop):
        values = build.let(extents_of(model), bind.value.type, f"new_{buffer_name(root_of(bind.base))}")
        map_ = clone(loop, {})
    *_, copied = map_.body
    with before(copied):
        build.bind(values, map_.indices, copied.value)
    copied.erase()
    erase_unused(map_)
    try:
        nest = Nest(map_)
    except Irregular:
        map_.erase()
        return
    nest.replace()
    with before(bind):
        build.bind(bind.base, bind.subscripts, build.read(values, loop.indices))
    bind.erase()
