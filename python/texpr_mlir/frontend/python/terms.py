"""Make the terms of numbers, operators and subscripts."""

import operator
from collections.abc import Sequence
from dataclasses import replace

from texpr_mlir.base.dtypes import DType
from texpr_mlir.frontend.python.places import here, misuse
from texpr_mlir.frontend.python.trace import NUMPYS, PYTHONS, Maker, Term, current, derive, use
from texpr_mlir.frontend.syntax import tree
from texpr_mlir.frontend.wording import counted

DTYPES_BY_NUMPY_NAME = {dtype.numpy_name: dtype for dtype in DType}
_TESTS = {"<", "<=", ">", ">=", "==", "!=", "!", "isnan", "isinf"}
_KEEP_TRUTHS = {"+", "*", "&", "|", "^", "~", "?:"}

Index = int | Term
Subscript = Index | tuple[Index | None, Index | None]  # A pair is a slice.


def number(value: object) -> Term | None:
    """A Python number adapts to its operation, and one of NumPy's keeps its type."""
    dtype = DTYPES_BY_NUMPY_NAME.get(getattr(getattr(value, "dtype", None), "name", ""))
    if dtype is not None and getattr(value, "shape", None) == ():
        plain = (float if dtype.is_float else int)(value)  # type: ignore[arg-type, call-overload]
    elif isinstance(value, bool):
        plain, dtype = int(value), DType.BOOL
    elif isinstance(value, int | float):
        plain, dtype = operator.index(value) if isinstance(value, int) else value, None
    else:
        return None
    if isinstance(plain, int) and not -(2**63) <= plain < 2**64:
        raise misuse("this integer is too large for any type")
    literal = Term(tree.Number(here(), plain, is_wide=True), is_number=True)
    term = literal if dtype is None else converted(literal, tree.Name(here(), dtype))
    term.makers = NUMPYS if hasattr(value, "dtype") else PYTHONS
    term.why_read_only = "it is a constant of NumPy's" if hasattr(value, "__iadd__") else None
    return term


def index_node(index: Index) -> tree.Node:
    return use(_as_term(index)).node_here()


def _as_term(index: Index) -> Term:
    term = index if isinstance(index, Term) else number(index)
    assert term is not None
    return term


def converted(operand: Term, element: tree.Name) -> Term:
    term = derive(tree.Converted(here(), element, use(operand).node_here()), [operand], operand.shape)
    term.dtype = None if isinstance(element, tree.TypeOf) else DType(element.text)
    return term


def operate(symbol: str, *operands: Term) -> Term:
    """An operator or built-in, element by element. `/` is true division."""
    place, nodes = here(), tuple(use(operand).node_here() for operand in operands)
    shaped = [operand.shape for operand in operands if operand.shape]
    if other := next((shape for shape in shaped if len(shape) != len(shaped[0])), None):
        ranks = f"the operands have {len(shaped[0])} and {len(other)} dimensions"
        raise misuse(ranks, "only scalars are broadcast", help="use `texpr.einsum` or `texpr.comprehension`")
    makers = _makers_of(symbol, operands)
    are_truths = all(operand.may_be_truth for operand in (operands[1:] if symbol == "?:" else operands))
    node: tree.Node
    if symbol == "?:":
        node = tree.Conditional(place, *nodes)
    elif len(nodes) == 1 and symbol in ("-", "+", "!"):
        node = tree.Prefixed(place, symbol, nodes[0])
    elif symbol in ("+", "*") and makers != PYTHONS and are_truths:
        node = tree.Applied(place, f"{'numpy' if makers == NUMPYS or symbol == '*' else 'either'} {symbol}", nodes)
    elif symbol in tree.PRECEDENCE and symbol != "/":
        node = tree.Chain(place, nodes, ((symbol, place),))
    else:
        is_numpys = (symbol == "**" and makers == NUMPYS) or (symbol == "~" and makers != PYTHONS)
        node = tree.Applied(place, f"numpy {symbol}" if is_numpys else symbol, nodes)
    term = derive(node, operands, shaped[0] if shaped else ())
    term.makers, term.is_number = makers, not (symbol in _TESTS or (symbol in _KEEP_TRUTHS and are_truths))
    return term


def _makers_of(symbol: str, operands: Sequence[Term]) -> frozenset[Maker]:
    own = [operand.makers for operand in (operands[1:] if symbol == "?:" else operands)]
    if any(operand.shape for operand in operands) or (NUMPYS in own and symbol not in ("?:", "min", "max")):
        return PYTHONS if symbol == "!" and not operands[0].shape else NUMPYS
    return PYTHONS if symbol == "!" else frozenset().union(*own)


def extents(term: Term, rank: int) -> tuple[Term, ...]:
    """The shape of a view or a variable, as the translator will find it."""
    return tuple(
        Term(tree.ExtentOf(here(), term.node, dimension), dtype=DType.I64, block=term.block, makers=PYTHONS)
        for dimension in range(rank)
    )


def view(base: Term, subscripts: Sequence[Subscript | None]) -> Term:
    """The elements that the subscripts select. None stands for `...`, and missing subscripts take all."""
    trace, rank = current("indexing"), len(base.shape)
    if base.is_array:
        trace.settle(use(base))
    if base.memory is None:
        raise misuse("a scalar takes no indices", help="a variable is an array of shape `()`")
    given = [subscript for subscript in subscripts if subscript is not None]
    if len(subscripts) - len(given) > 1:
        raise misuse("an index can have only one `...`")
    if len(given) > rank:
        count = counted(len(given), "index", "indices")
        raise misuse(f"`{base.memory.name}` has {counted(rank, 'dimension')}, but is given {count}")
    cut = next((at for at, subscript in enumerate(subscripts) if subscript is None), len(given))
    given[cut:cut] = [(None, None)] * (rank - len(given))
    term = replace(use(base), node=base.node_here(), block=trace.block)
    if all(subscript == (None, None) for subscript in given):
        return term
    pairs = list(zip(given, base.shape, strict=True))
    term.node = tree.Subscripted(here(), term.node, tuple(_subscript_node(*pair) for pair in pairs))
    sliced = [pair for pair in pairs if isinstance(pair[0], tuple)]
    found = zip(sliced, extents(term, len(sliced)), strict=True)
    term.shape = tuple(whole if subscript == (None, None) else part for (subscript, whole), part in found)
    return term


def _subscript_node(subscript: Subscript, extent: Index) -> tree.Node:
    if not isinstance(subscript, tuple):
        return _position(subscript, extent)
    lower, upper = (None if bound is None else _position(bound, extent) for bound in subscript)
    return tree.Slice(here(), lower, upper)


def _position(index: Index, extent: Index) -> tree.Node:
    if isinstance(index, int) and index < 0:
        index = extent + index if isinstance(extent, int) else operate("-", extent, _as_term(-index))
    if isinstance(index, Term) and index.shape:
        raise misuse("an index must be a scalar", help="gather with a loop, or with `texpr.comprehension`")
    if isinstance(index, Term) and use(index).reads:  # A view outlives what its indices were read from.
        index = current("indexing").settle(read(index))
    return index_node(index)


def read(element: Term) -> Term:
    """What a view holds now."""
    if element.memory is None:
        return element
    term = derive(use(element).node_here(), [element], element.shape)
    term.dtype, term.makers = element.dtype, element.makers
    return term


def declare(name: str, value: Term | None, type_: tree.Type | None = None, shape: Sequence[Index] = ()) -> Term:
    """A new variable, which holds a copy of the value, or zeros."""
    trace = current("a new array")
    name = trace.unique(name)
    trace.add(tree.Let(here(), name, type_, None, use(value).node_here() if value else None))
    term = trace.name(name, value.shape if value else shape, has_memory=True)
    term.dtype = value.dtype if value else None
    return term
