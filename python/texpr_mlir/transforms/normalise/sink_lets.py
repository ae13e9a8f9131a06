"""Move a `let` into the one statement that uses it, if no value passes from one iteration to the next.

%at = texpr.let                          texpr.seq %k in 0 to %K {
texpr.seq %k in 0 to %K {          =>      %at = texpr.let
  (overwrite %at, then read it)            (overwrite %at, then read it)
}                                        }
"""

from mlir import ir
from mlir.dialects import func, scf

from texpr_mlir.analysis.liveness import Fate, fate_of
from texpr_mlir.dialect.ops import LetOp, Level, ParOp, SeqOp
from texpr_mlir.dialect.traverse import blocks_of, nested, statement_in, users_of


def sink_lets(function: func.FuncOp) -> None:
    for let in reversed(nested(function, LetOp)):
        while let.ring is None and let.level is not Level.GLOBAL and (block := _inner_home(let)) is not None:
            let.move_before(block.operations[0])


def _inner_home(let: LetOp) -> ir.Block | None:
    users = users_of(let.result)
    statement = statement_in(let.operation.block, users[0]) if users else None
    if not isinstance(statement, SeqOp | ParOp | scf.IfOp):
        return None
    block = next((b for b in blocks_of(statement) if all(statement_in(b, user) is not None for user in users)), None)
    if block is None or isinstance(statement, scf.IfOp):
        return block
    if isinstance(statement, ParOp):
        return None if statement.extents else block
    return None if fate_of(let.result, block) is Fate.READ else block
