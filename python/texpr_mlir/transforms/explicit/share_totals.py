"""Make a tile statement of a reduction to a scalar in a team's own code, so that its threads share the terms.

texpr.seq %j in 0 to 64 { most max= t[%j] }   =>   linalg.generic  most() max= t(j)
"""

from contextlib import suppress

from mlir.dialects import func

from texpr_mlir.dialect.ops import BindOp, ParOp, SeqOp
from texpr_mlir.dialect.scopes import team_of
from texpr_mlir.dialect.structured import GenericOp
from texpr_mlir.dialect.traverse import erase_unused, is_within, nested
from texpr_mlir.transforms.group.nests import Irregular, Nest


def share_totals(function: func.FuncOp) -> None:
    pending = [loop for loop in nested(function, SeqOp) if team_of(loop) is not None and _is_total(loop)]
    while pending:
        loop = pending.pop(0)
        others = [other for other in pending if not is_within(other, loop)]
        with suppress(Irregular):
            Nest(loop).replace()
            pending = others
    erase_unused(function)


def _is_total(loop: SeqOp) -> bool:
    binds = nested(loop, BindOp)
    is_plain = not loop.unroll and not nested(loop, (ParOp, GenericOp))
    return is_plain and bool(binds) and all(bind.combiner is not None and not bind.subscripts for bind in binds)
