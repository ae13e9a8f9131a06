"""Make a tile statement of each loop in a thread that is marked `@vectorize`, so that its accesses become vectors.

texpr.par (%v) in (4) { y[%first + %v] = x[%first + %v] } {texpr.vectorize}   =>   y[%first for 4] = x[%first for 4]
"""

from mlir.dialects import func

from texpr_mlir.dialect.attributes import choice_of
from texpr_mlir.dialect.ops import ParOp
from texpr_mlir.dialect.places import error_at
from texpr_mlir.dialect.scopes import pars_around, team_of
from texpr_mlir.dialect.traverse import erase_unused, nested
from texpr_mlir.transforms.group.nests import Irregular, Nest


def vectorise_loops(function: func.FuncOp) -> None:
    marked = [par for par in nested(function, ParOp) if choice_of(par, "vectorize")]
    for par in reversed(marked):
        del par.attributes["texpr.vectorize"]
        if par.scope is None and pars_around(par) and team_of(par) is None:
            try:
                Nest(par).replace()
            except Irregular as reason:
                raise error_at(par, "this loop cannot be vectorised", str(reason)) from None
    erase_unused(function)
