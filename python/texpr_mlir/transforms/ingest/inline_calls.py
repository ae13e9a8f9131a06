"""Put the body of each called function in place of the call.

%y = func.call @double(%x)    =>    %y = arith.addf %x, %x
"""

from mlir import ir
from mlir.dialects import func

from texpr_mlir.dialect.ops import ShapeOp
from texpr_mlir.dialect.places import error_at
from texpr_mlir.dialect.traverse import clone_all, nested
from texpr_mlir.transforms.edits.rewriting import before

_MAX_OPS = 100_000


def inline_calls(function: func.FuncOp) -> None:
    symbols = ir.SymbolTable(function.operation.parent)
    outermost: tuple[str, ...] = (function.sym_name.value,)
    pending = [(call, outermost) for call in nested(function, func.CallOp)]
    added = 0
    while pending:
        call, callers = pending.pop()
        name = call.callee.value
        callee = symbols[name]
        if name in callers:
            cycle = " calls ".join(f"`{caller}`" for caller in (*callers[callers.index(name) :], name))
            raise error_at(call, f"`{name}` is recursive", cycle, "every call is inlined, so recursion would never end")
        if len(callee.body.blocks) != 1:
            raise error_at(call, f"`func.call` needs `{name}` to have a body of one block")
        *body, end = callee.entry_block
        mapping = dict(zip(callee.arguments, call.operands, strict=True))
        with before(call):
            cloned = clone_all([op for op in body if not isinstance(op, ShapeOp)], mapping)
        copies = [inner for op in cloned for inner in nested(op)]
        if (added := added + len(copies)) > _MAX_OPS:
            raise error_at(call, f"with its calls inlined, `{callers[0]}` has more than the limit of {_MAX_OPS} ops")
        pending += [(op, (*callers, name)) for op in copies if isinstance(op, func.CallOp)]
        for result, value in zip(call.results, end.operands, strict=True):
            result.replace_all_uses_with(mapping[value])
        call.erase()
