"""Let two warpgroups take a block's tiles in turn, so that one's epilogue runs while the other has the tensor cores.

                                              texpr.seq %tile in %block + %role * %n to %tiles step 2 * %n {
    texpr.seq %tile in %block to %tiles         scf.if %tile >= %n {
        step %n {                                 texpr.seq %k { texpr.consume %at {texpr.skip} }
      texpr.seq %k { texpr.consume %at }  =>      ...wait for the other's turn to end...
      ...epilogue...                            }
    }                                           texpr.seq %k { texpr.consume %at }
                                                ...end this turn...
                                                ...epilogue...
                                              }

One role still loads every tile, in order, and each warpgroup steps over the slots of the other's. It may wait for its
own only once the other has had them all, and a turn is a slot of a ring that holds nothing.
"""

from mlir import ir
from mlir.dialects import func, scf

from texpr_mlir.base.dtypes import DType
from texpr_mlir.dialect import build, indices
from texpr_mlir.dialect.attributes import set_choice
from texpr_mlir.dialect.buffers import let_of
from texpr_mlir.dialect.ops import ConsumeOp, Kind, LetOp, Level, ParOp, ProduceOp, Scope, SeqOp, source_of
from texpr_mlir.dialect.scopes import team_of
from texpr_mlir.dialect.traverse import blocks_of, is_within, nested, statements
from texpr_mlir.dialect.types import Index, scalar_type
from texpr_mlir.transforms.choices import journal
from texpr_mlir.transforms.edits.rewriting import before, hoisted, take_body
from texpr_mlir.transforms.tiles.marks import count_of, tile_kernels


def take_turns(function: func.FuncOp) -> None:
    for grid in tile_kernels(function):
        roles = [par for par in nested(grid, ParOp) if par.scope is Scope.WARPGROUP]
        if roles and count_of(grid, "teams") > 1:
            [branch] = [op for op in roles[0].body if isinstance(op, scf.IfOp)]
            [loop] = [op for op in branch.then_block if isinstance(op, SeqOp)]
            _alternate(grid, loop, roles[0].indices[0])
            journal.note(grid, "the warpgroups that compute take tiles in turn, so each epilogue runs beside a product")


def _alternate(grid: ParOp, loop: SeqOp, role: ir.Value) -> None:
    first, end, step = loop.bounds
    with before(loop):
        own = build.seq(indices.add(first, indices.mul(role, step)), end, indices.mul(step, 2), "tile")
    take_body(loop, own.body, [own.index])
    for statement in statements(own.body):
        if not (consumes := [op for op in nested(statement, ConsumeOp) if team_of(let_of(op.operands[0])) == grid]):
            continue
        with before(grid.body.operations[0]):
            turns = [build.let([1], scalar_type(DType.U8), "turn", Level.SHARED) for _ in range(2)]
        for turn in turns:
            source_of(turn, LetOp).ring = 1
        with before(statement):
            follows = build.branch(build.elemwise(Kind.GE, own.index, step))
            with build.inside(follows.then_block):
                _skip(statement, consumes, own, {})
                _by_role(role, ConsumeOp, turns[::-1])
            _by_role(role, ProduceOp, turns).move_after(statement)


def _skip(op: ir.OpView, consumes: list[ConsumeOp], tiles: SeqOp, steps: dict[ir.Value, Index]) -> None:
    """Step over as many slots as `op` consumes. That is the same for every tile."""
    if not any(is_within(consume, op) for consume in consumes):
        return
    blocks = [ir.InsertionPoint.current.block]
    if isinstance(op, SeqOp):
        lower, upper, step = (hoisted(bound, tiles, steps) for bound in op.bounds)
        loop = build.seq(lower, upper, step, name="step")
        blocks, steps = [loop.body], steps | {op.index: loop.index}
    elif isinstance(op, scf.IfOp):
        condition = build.index(hoisted(op.operands[0], tiles, steps))
        blocks = blocks_of(build.branch(condition, has_else=len(blocks_of(op)) > 1))
    elif op in consumes:
        set_choice(build.with_body(ConsumeOp(list(op.operands))), "skip")
    for old, new in zip(blocks_of(op), blocks, strict=True):
        with build.inside(new):
            for inner in old:
                _skip(inner, consumes, tiles, steps)


def _by_role(role: ir.Value, kind: type[ir.OpView], rings: list[ir.Value]) -> scf.IfOp:
    branch = build.branch(build.elemwise(Kind.EQ, role, 0), has_else=True)
    for block, ring in zip((branch.then_block, branch.else_block), rings, strict=True):
        with build.inside(block):
            build.with_body(kind([ring]))
    return branch
