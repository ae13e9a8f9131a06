"""Put in shared memory each of a team's tensors whose address an instruction takes, unless the user chose its level.

%count = texpr.let                               %count = texpr.let shared
texpr.instruction "atomic_add" (%count, %one)    texpr.instruction "atomic_add" (%count, %one)
"""

from mlir.dialects import func

from texpr_mlir.dialect.buffers import let_of
from texpr_mlir.dialect.ops import InstructionOp, Level
from texpr_mlir.dialect.scopes import team_of
from texpr_mlir.dialect.traverse import nested
from texpr_mlir.dialect.types import is_buffer


def place_operands(function: func.FuncOp) -> None:
    for op in nested(function, InstructionOp):
        for let in filter(None, map(let_of, filter(is_buffer, op.inputs))):
            if let.level is None and team_of(let) is not None:
                let.level = Level.SHARED
