"""Refuse a size of 0 or 1 where the graph differs from the model. The export takes sizes to be 2 or more, unguarded.

x[:2]    =>    require B >= 2
"""

import functools
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import sympy
import torch
from torch.fx import Node

from texpr_mlir.analysis.poly import Poly
from texpr_mlir.frontend.models.graph import arguments_of
from texpr_mlir.frontend.models.indices import divide, greatest, least
from texpr_mlir.frontend.models.rules.views import start_of
from texpr_mlir.frontend.models.sizes import LEAST_TRACED, OPEN_END, Sizes
from texpr_mlir.frontend.models.terms import Term, compare
from texpr_mlir.frontend.models.values import Unsupported

_Assumption = tuple[Callable[..., Term], list[Any]]  # A test of polynomials, and the traced sizes that it is given.


def require_assumptions(nodes: Iterable[Node], sizes: Sizes, ranges: Mapping[Any, Any]) -> None:
    large = {symbol for symbol, bounds in ranges.items() if bounds.lower > LEAST_TRACED}
    for test, traced in (assumption for node in nodes for assumption in _assumptions(node)):
        given = list(map(_expression, traced))
        symbols = {symbol for size in given for symbol in size.free_symbols}
        with suppress(Unsupported):  # What depends on data, or is no whole number, is not one of the inputs' sizes.
            condition = test(*map(sizes.poly, given))
            if len(symbols) > 1:
                sizes.require(condition)
                continue
            for symbol in symbols - large:
                fails = [test(*map(_fixed(symbol, n).poly, given)).number is False for n in (0, 1)]
                if any(fails):
                    sizes.require(compare(sizes.poly(symbol), ">=" if fails[0] else "!=", sum(fails)))


def _fixed(symbol: Any, number: int) -> Sizes:
    sizes = Sizes(set())
    sizes.known[symbol] = Poly(number)
    return sizes


def _expression(traced: Any) -> Any:
    size = sympy.sympify(traced.node.expr if isinstance(traced, torch.SymInt | torch.SymFloat) else traced)
    return size.xreplace({x: sympy.Integer(x) for x in size.atoms(sympy.Float) if float(x).is_integer()})


def _assumptions(node: Node) -> Iterator[_Assumption]:
    name, result = str(node.target).rpartition(".")[0], node.meta.get("val")
    given = torch.fx.map_arg(arguments_of(node), lambda source: source.meta.get("val"))
    if name in ("aten.slice", "aten.slice_scatter"):
        x, *values, axis, start, end, step = given
        sizes = [(values[0] if values else result).shape[axis], x.shape[axis], start or 0, step]
        yield _is_length, sizes if end is None or (isinstance(end, int) and end == OPEN_END) else [*sizes, end]
    elif name == "aten.squeeze" and given[0].dim():
        axes = range(given[0].dim()) if len(given) == 1 else [given[1]] if isinstance(given[1], int) else given[1]
        yield from ((functools.partial(compare, operator="!=", right=1), [given[0].shape[axis]]) for axis in axes)
    elif node.target is operator.truediv:  # As in an interpolation, which has a branch of its own for a single output.
        yield functools.partial(compare, operator="!=", right=0), [given[1]]


def _is_length(length: Poly, extent: Poly, start: Poly, step: Poly, end: Poly | None = None) -> Term:
    last = extent if end is None else least(start_of(end, extent), extent)
    return compare(length, "==", divide(greatest(last - start_of(start, extent), Poly()) + step - 1, step))
