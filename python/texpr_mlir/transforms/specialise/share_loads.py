"""Group the blocks of neighbouring rows of tiles into clusters, which load what they have in common only once.

                                                 texpr.par grid (%pair, %column, %rank) in (cdiv(%n, 2), %m, 2)
    texpr.par grid (%row, %column) in (%n, %m)       cluster 2 {
      texpr.produce %at, %bt {                     %row = %pair * 2 + %rank
        at = a[%row ...]                    =>     texpr.produce %at, %bt {
        bt = b[%column ...]                          at = a[%row ...]
      }                                              bt = b[%column ...]  {texpr.multicast}
                                                   }
                                                 }

`@share` says how many blocks a cluster has, and the rows are a multiple of that.
"""

from mlir import ir
from mlir.dialects import func, scf

from texpr_mlir.analysis.invariance import values_behind
from texpr_mlir.dialect import build, indices
from texpr_mlir.dialect.attributes import set_choice
from texpr_mlir.dialect.describe import buffer_name
from texpr_mlir.dialect.native import free_values
from texpr_mlir.dialect.ops import ElemwiseOp, Kind, LetOp, ParOp, ProduceOp, Scope, SeqOp, defining_op, literal_of
from texpr_mlir.dialect.structured import Structured, structured_in
from texpr_mlir.dialect.traverse import ancestors, nested
from texpr_mlir.dialect.types import Index
from texpr_mlir.targets.rules import tma
from texpr_mlir.transforms.choices import journal
from texpr_mlir.transforms.edits.rewriting import before, index_names, take_body
from texpr_mlir.transforms.tiles.marks import count_of, tile_kernels


def share_loads(function: func.FuncOp) -> None:
    for grid in tile_kernels(function):
        blocks = count_of(grid, "share")
        loads = [load for produce in nested(grid, ProduceOp) for load in structured_in(produce)] if blocks > 1 else []
        if common := [load for load in loads if tma.can_multicast(load, blocks) and _is_common(load, grid)]:
            for load in common:
                set_choice(load.op, "multicast")
                journal.note(load.op, f"a cluster of {blocks} blocks shares the loads of `{buffer_name(load.output)}`")
            _group_rows(grid, blocks)


def _is_common(load: Structured, grid: ParOp) -> bool:
    """Whether all rows make it, from one place. A variable of the kernel may hold anything."""
    around = [outer for outer in ancestors(load.op) if isinstance(outer, SeqOp | scf.IfOp)]
    used = values_behind([*free_values(load.op), *(operand for outer in around for operand in outer.operands)])
    variables = {let.result for let in nested(grid, LetOp) if not let.ring}
    return used.isdisjoint([grid.indices[-2], *variables])


def _group_rows(grid: ParOp, blocks: int) -> None:
    *outer, rows, columns = grid.extents
    with before(grid):
        par = build.par_like(grid, [*outer, _groups_of(rows, blocks), columns, blocks], [*index_names(grid), "rank"])
        par.bind_to(Scope.GRID, grid.threads, blocks)
        *batch, group, column, rank = par.indices
        with ir.InsertionPoint(par.body):
            row = indices.add(indices.mul(group, blocks), rank)
    take_body(grid, par.body, [*batch, row, column])


def _groups_of(rows: Index, blocks: int) -> Index:
    op = None if isinstance(rows, int) else defining_op(rows)
    is_product = isinstance(op, ElemwiseOp) and op.kind is Kind.MUL and literal_of(op.operands[1]) == blocks
    return op.operands[0] if op is not None and is_product else indices.div(rows, blocks)
