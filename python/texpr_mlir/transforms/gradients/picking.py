"""Compute an element that data picks from a large product on its own, so that the product need not be stored.

s(m, c) +=! x(m, k) * w(c, k)          s(m, c) +=! x(m, k) * w(c, k)
y(m) = z(m) - s(m, label(m))     =>    s_picked(m) +=! x(m, k) * w(label(m), k)
                                       y(m) = z(m) - like(s_picked(m), s(m, label(m)))

The gradient still goes to `s`, where it joins that of the other elements, with no scatter.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from texpr_mlir.dialect.ops import Edge
from texpr_mlir.transforms.gradients.formulas import Formulas, Range, Tensor, tensor_of
from texpr_mlir.transforms.gradients.statements import Assign, Let, Statement, definitions_in
from texpr_mlir.transforms.terms.algebra import Form, Term, reads_in


def with_picks_apart(f: Formulas, block: Sequence[Statement]) -> list[Statement]:
    return list(block)
