"""Pick an instruction for each tile statement: the first rule that accepts it, or the one that it names.

linalg.generic ins(%at, %bt) outs(%ct)   =>   linalg.generic ins(%at, %bt) outs(%ct) attrs = {texpr.via = "wgmma"}
"""

from mlir import ir
from mlir.dialects import func

from texpr_mlir.dialect.places import error_at
from texpr_mlir.dialect.scopes import team_of
from texpr_mlir.dialect.structured import structured_in
from texpr_mlir.targets.rules.one_thread import VECTORS
from texpr_mlir.targets.rules.ranking import RULES, first_to_accept
from texpr_mlir.targets.rules.rule import VIA_ATTRIBUTE, via_of


def dispatch(function: func.FuncOp) -> None:
    for statement in structured_in(function):
        if (name := via_of(statement.op)) is None:
            rule, reasons = first_to_accept(statement)
            if rule is None:
                raise error_at(statement.op, "no instruction can carry out this statement", *reasons)
            statement.op.attributes[VIA_ATTRIBUTE] = ir.StringAttr.get(rule.name)
        elif name not in RULES:
            raise error_at(statement.op, f"there is no instruction `{name}`", help=f"use one of {', '.join(RULES)}")
        elif team_of(statement.op) is None and name != VECTORS.name:
            raise error_at(statement.op, f"`{name}` needs a team of threads, and one thread carries out this statement")
        elif declined := RULES[name].decline(statement):
            raise error_at(statement.op, f"`{name}` cannot carry out this statement", declined.reason)
