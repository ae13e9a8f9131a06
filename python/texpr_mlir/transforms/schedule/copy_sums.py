"""Where loops over the threads read the sums of a product, let them read a copy, so that the tensor cores can take it.

acc += a * b                                         acc += a * b;  sums = acc
texpr.par (%m, %n) { if c(m) { ...acc[m, n] } }  =>  texpr.par (%m, %n) { if c(m) { ...sums[m, n] } }
"""

from mlir.dialects import func

from texpr_mlir.analysis.accesses import accesses_to
from texpr_mlir.analysis.liveness import in_order
from texpr_mlir.dialect import build
from texpr_mlir.dialect.describe import buffer_name
from texpr_mlir.dialect.ops import LetOp, defining_op
from texpr_mlir.dialect.scopes import is_block_level
from texpr_mlir.dialect.structured import GenericOp, build_copy, structured_in
from texpr_mlir.transforms.edits.rewriting import before
from texpr_mlir.transforms.tiles.units import tensor_unit_of


def copy_sums(function: func.FuncOp) -> None:
    for tile in dict.fromkeys(
        s.output for s in structured_in(function) if tensor_unit_of(s.op) and is_block_level(s.op)
    ):
        let, accesses = defining_op(tile), accesses_to(tile)
        if not isinstance(let, LetOp) or let.level is not None:
            continue
        for statement, own in in_order(let.operation.block, accesses):
            by_threads = [access for access in own if not isinstance(access.op, GenericOp)]
            if by_threads and all(access.buffer == tile and not access.writes for access in own):
                with before(statement):
                    copy = build.let(tile.type.shape, tile.type.element_type, f"{buffer_name(tile)}_copy")
                    build_copy(tile, copy)
                for access in by_threads:
                    access.op.operands[0] = copy
