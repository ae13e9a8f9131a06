"""Where the dialect has several ways to say what source says in one, keep one.

    %w = texpr.view %t[0 for 64]                  (all of %t, so %t itself)
    texpr.elemwise tiles %N, %c64           =>    texpr.elemwise cdiv %N, %c64
    %x, %y = scf.if %c { ... }                    two variables, which each branch writes

Shapes, then conditions, then what the stub asks of the device, go to the top of the function. So does its own
arithmetic on those, as in source, so that `cse` finds the same repeats whichever way a schedule came.
"""

from mlir import ir
from mlir.dialects import arith, func, scf

from texpr_mlir.analysis.expressions import same
from texpr_mlir.analysis.invariance import slice_of
from texpr_mlir.dialect import build, ops
from texpr_mlir.dialect.buffers import extents_of
from texpr_mlir.dialect.ops import ElemwiseOp, Kind, Level, ViewOp, defining_op
from texpr_mlir.dialect.traverse import blocks_of, move, nested, replace
from texpr_mlir.transforms.edits.rewriting import before


def unify_spellings(function: func.FuncOp) -> None:
    for op in nested(function, (ViewOp, ElemwiseOp, scf.IfOp)):
        if isinstance(op, ViewOp):
            if op.is_window and _is_whole(op):
                replace(op, op.base)
        elif isinstance(op, scf.IfOp):
            if len(op.results) > 1:
                _through_variables(op)
        elif op.kind is Kind.TILES:
            with before(op):
                replace(op, build.elemwise(Kind.CDIV, *op.operands))
        elif op.kind in (Kind.CAST, Kind.BITCAST) and op.operands[0].type == op.result.type:
            replace(op, op.operands[0])
    _raise_preamble(function)


def _is_whole(view: ViewOp) -> bool:
    pairs = zip(view.subscripts, extents_of(view.base), strict=True)
    return view.result.type == view.base.type and all(same(s.start, 0) and same(s.extent, n) for s, n in pairs)


def _through_variables(op: scf.IfOp) -> None:
    with before(op):
        variables = [build.let([], result.type, "chosen", Level.REG) for result in op.results]
        branch = build.branch(op.condition, has_else=True)
        for old, new in zip(blocks_of(op), blocks_of(branch), strict=True):
            *body, end = old
            move(body, new)
            with build.inside(new):
                for variable, value in zip(variables, end.operands, strict=True):
                    build.bind(variable, [], value)
        for result, variable in zip(op.results, variables, strict=True):
            result.replace_all_uses_with(build.read(variable))
    op.erase()


def _raise_preamble(function: func.FuncOp) -> None:
    block = function.entry_block
    shapes = sorted((op for op in block if isinstance(op, ops.ShapeOp)), key=lambda op: op.base.arg_number)
    conditions = [op for op in block if isinstance(op, ops.RequireOp)]
    facts = nested(function, (ops.MultiprocessorsOp, ops.AlignedOp))
    facts = [op for op in facts if all(isinstance(value, ir.BlockArgument) for value in op.operands)]
    preamble: dict[ir.OpView, None] = {}
    for op in (*shapes, *conditions, *facts):
        preamble |= dict.fromkeys([*slice_of(op.operands, lambda _: False), op])
    for op in block:
        sources = [defining_op(value) for value in op.operands]
        if isinstance(op, ElemwiseOp | arith.ConstantOp) and all(s is None or s in preamble for s in sources):
            preamble.setdefault(op)
    for op in reversed(preamble):
        if op != block.operations[0]:
            op.move_before(block.operations[0])
