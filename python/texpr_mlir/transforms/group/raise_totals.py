"""Raise a reduction that no `par` is around to a structured statement with no parallel dimension.

texpr.seq %i in 0 to %N { s += x[%i] }   =>   linalg.generic  s() += x(i)
"""

from contextlib import suppress

from mlir.dialects import func

from texpr_mlir.dialect.traverse import erase_unused
from texpr_mlir.transforms.edits.partial_sums import long_totals
from texpr_mlir.transforms.group.nests import Irregular, Nest

_LEAST_TERMS = 128  # One thread is done with fewer in the time of a launch, and takes the code around them too.


def raise_totals(function: func.FuncOp) -> None:
    for loop in long_totals(function.entry_block, _LEAST_TERMS):
        with suppress(Irregular):  # `split_reductions` takes it as it is.
            Nest(loop).replace()
    erase_unused(function)
