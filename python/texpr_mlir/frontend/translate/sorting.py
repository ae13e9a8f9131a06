"""`sort`, `argsort` and `topk`. They are written in TExpr for matrices, and this makes one of any tensor."""

import math
from collections.abc import Sequence
from functools import partial

from texpr_mlir.analysis.poly import Poly
from texpr_mlir.dialect.ops import Kind
from texpr_mlir.frontend.builder import elementwise
from texpr_mlir.frontend.builder.elementwise import Elementwise, Value
from texpr_mlir.frontend.builder.scalars import Scalar
from texpr_mlir.frontend.builder.symbols import is_uniform, spell
from texpr_mlir.frontend.syntax import tree
from texpr_mlir.frontend.translate import calls, expressions, inlining
from texpr_mlir.frontend.translate.frame import Frame
from texpr_mlir.frontend.translate.program import unqualified

NAMES = ("sort", "argsort", "topk")
_MOST = 2**31 - 1


def results_of(f: Frame, node: tree.Call) -> list[Value]:
    b, callee = f.b, f.build.program.builtin("sorting", unqualified(node.name))
    calls.check_arity(node, len(callee.parameters))
    tensor, *counts = (elementwise.loaded(b, expressions.reference(f, argument)) for argument in node.arguments)
    if not elementwise.extents_of(tensor):
        raise b.error(f"`{callee.name}` takes a tensor of rank 1 or more, but this is a scalar")
    *leading, last = elementwise.extents_of(tensor)
    if (last.constant or 0) > _MOST:
        raise b.error(f"`{callee.name}` takes rows of up to {_MOST} elements, as positions are `i32`")
    if is_uniform(last) and last.constant is None:
        b.require(b.algebra.apply(Kind.LE, last, Poly(_MOST)), f"{spell(last)} <= {_MOST}")
    if len(leading) == 1:
        return inlining.expand(f, node, callee, [tensor, *counts])

    def in_rows(indices: Sequence[Poly]) -> Scalar:
        point, row = list[Poly](), indices[0]
        for extent in leading[:0:-1]:
            point, row = [b.algebra.apply(Kind.REM, row, extent), *point], b.algebra.apply(Kind.DIV, row, extent)
        return elementwise.element_of(b, tensor, [*[row][: len(leading)], *point, indices[1]])

    def as_given(result: Value, indices: Sequence[Poly]) -> Scalar:
        row = sum((index * math.prod(leading[n + 1 :], start=Poly(1)) for n, index in enumerate(indices[:-1])), Poly())
        return elementwise.element_of(b, result, [row, indices[-1]])

    matrix = Elementwise((math.prod(leading, start=Poly(1)), last), in_rows)
    results = inlining.expand(f, node, callee, [matrix, *counts])
    return [Elementwise((*leading, elementwise.extents_of(x)[-1]), partial(as_given, x)) for x in results]
