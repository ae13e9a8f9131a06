"""Comprehensions from strings, `einsum` and `@`. Each becomes a function of the text language, and a call to it."""

import linecache
import re
import string
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from texpr_mlir.base.errors import CompileError, Place
from texpr_mlir.frontend.python import terms
from texpr_mlir.frontend.python.functions import widened
from texpr_mlir.frontend.python.places import here, misuse, names_given_here, sources_of
from texpr_mlir.frontend.python.trace import Memory, Term, current, use
from texpr_mlir.frontend.python.values import Value, term_of
from texpr_mlir.frontend.syntax import tree
from texpr_mlir.frontend.wording import counted

_Part = TypeVar("_Part")


def add_comprehension(text: str, operands: Mapping[str, Any]) -> Any:
    """Gives the tensor that the last statement writes."""
    trace, place = current("a comprehension"), here()
    body = parse_statements(text)
    writes = [node for node in tree.descendants(body) if isinstance(node, tree.Assignment)]
    if not writes or writes[-1] is not body.statements[-1]:
        raise misuse("a comprehension must end in an assignment, such as `y(i) +=! a(i, k) * x(k)`")
    last, written = writes[-1], {node.name for node in writes}
    given = {name: term_of(operand) for name, operand in operands.items()}
    # As a const, a number still adapts to the type of its operation.
    consts = [tree.Const(place, name, term.node) for name, term in given.items() if isinstance(term.node, tree.Number)]
    passed = {name: term for name, term in given.items() if not isinstance(term.node, tree.Number)}
    memories = {name: _memory_of(term, name) for name, term in given.items() if name in written}
    helper = tree.Function(
        place,
        trace.unique(f"{trace.function_name}.comprehension"),
        tuple(tree.Parameter(place, name, None, is_mut=name in written) for name in passed),
        () if last.name in given else (tree.Parameter(last.place, last.name, None),),
        replace(body, statements=(*consts, *body.statements)),
        is_entry_point=False,
        is_def=False,
    )
    trace.helpers.append(helper)
    call = call_node(helper.name, list(passed.values()))
    for memory in memories.values():
        trace.note_write(memory)
    if last.name in given:
        trace.add(tree.Evaluation(place, call))
        return operands[last.name]
    return result_of(call, _rank_of(last, body))


def _memory_of(term: Term, name: str) -> Memory:
    if term.shape:
        current("a comprehension").settle(use(term))
    if term.memory is None:
        raise misuse(f"the comprehension writes `{name}`, which is not an array")
    return term.memory


def _rank_of(last: tree.Assignment, body: tree.Block) -> int:
    if not isinstance(last.target, tree.Call) or any(isinstance(node, tree.Dots) for node in tree.descendants(body)):
        raise misuse(f"the comprehension must name each index of `{last.name}`, as in `{last.name}(i, j)`")
    return len(last.target.arguments)


def call_node(name: str, arguments: Sequence[Term]) -> tree.Call:
    return tree.Call(here(), name, tuple(use(argument).node_here() for argument in arguments))


def result_of(call: tree.Call, rank: int) -> Value:
    """Make the call now, and keep what it gives."""
    trace = current("a call")
    name = trace.unique(next(iter(names_given_here()), "result"))
    trace.add(tree.Let(here(), name, None, None, call))
    term = trace.name(name, has_memory=rank > 0)
    term.shape = terms.extents(term, rank)
    return Value(term)


def parse_statements(text: str) -> tree.Block:
    """The places are those of the string in the user's file or, if it is not written out there, that of the call."""
    from texpr_mlir.frontend.syntax.parser import parse  # Lark is slow to load.

    if not isinstance(text, str):
        raise misuse(f"a comprehension is a string, not `{type(text).__name__}`")
    move = _mover(text)
    try:
        function, *others = parse(f"fn f() {{\n{text}\n}}", "")
    except CompileError as failure:
        moved = [replace(found, place=move(found.place)) for found in failure.diagnostics]
        raise CompileError(moved, sources_of(moved)) from None
    if others or not isinstance(function, tree.Function):
        raise misuse("a comprehension holds statements, not functions")
    return _moved(function.body, move)


def _mover(text: str) -> Callable[[Place | None], Place]:
    call = here()
    following = "".join(linecache.getlines(call.file)[call.line - 1 :][: text.count("\n") + 4])
    if (offset := following.find(text)) < 0:
        return lambda _: call
    lines_before = following[:offset].split("\n")

    def move(place: Place | None) -> Place:
        if place is None or not 2 <= place.line <= text.count("\n") + 2:
            return call
        indent = len(lines_before[-1]) if place.line == 2 else 0
        return Place(call.file, call.line + len(lines_before) + place.line - 3, place.column + indent)

    return move


def _moved(part: _Part, move: Callable[[Place], Place]) -> _Part:
    moved: Any = part
    if isinstance(part, Place):
        moved = move(part)
    elif isinstance(part, tuple):
        moved = tuple(_moved(item, move) for item in part)
    elif isinstance(part, tree.Node):
        moved = replace(part, **{name: _moved(field, move) for name, field in vars(part).items()})
    return moved


def einsum(subscripts: str, /, *operands: Any) -> Any:
    """NumPy's `einsum`, without broadcasting. Narrow floats are multiplied and summed in `f32`."""
    if not any(isinstance(operand, Value) for operand in operands):
        import numpy as np

        return np.einsum(subscripts, *map(widened, operands)).copy()  # It may be a view.
    term = r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*"
    if not isinstance(subscripts, str) or not re.fullmatch(
        rf"{term}(,{term})*(->{term})?", subscripts.replace(" ", "")
    ):
        raise misuse(f"{subscripts!r} is not of the form `ik,kj->ij`")
    left, arrow, output = subscripts.replace(" ", "").partition("->")
    inputs = left.split(",")
    if len(inputs) != len(operands):
        raise misuse(f"`{subscripts}` names {counted(len(inputs), 'operand')}, but is given {len(operands)}")
    spare = [letter for letter in string.ascii_letters if letter not in subscripts]
    ranks = [len(term_of(operand).shape) for operand in operands]
    hidden = [rank - len(letters) + 3 if "..." in letters else 0 for letters, rank in zip(inputs, ranks, strict=True)]
    leading = "".join(spare[: max(0, *hidden)])
    if not arrow:
        output = "..." + "".join(sorted(letter for letter in left if letter.isalpha() and left.count(letter) == 1))
    output = output.replace("...", leading)
    reads = []
    for position, (letters, rank, count) in enumerate(zip(inputs, ranks, hidden, strict=True)):
        expanded = letters.replace("...", leading[len(leading) - max(count, 0) :])
        if len(expanded) != rank:
            raise misuse(f"operand {position} has {counted(rank, 'dimension')}, but its subscripts are `{letters}`")
        reads.append(f"operand{position}({', '.join(expanded)})")
    for letter in output:
        if letter not in left + leading or output.count(letter) > 1:
            raise misuse(f"the output's subscript `{letter}` must be in an operand, and in the output only once")
    sums = any(letter not in output for letter in left + leading if letter.isalpha())
    text = f"result({', '.join(output)}) {'+=!' if sums else '='} {' * '.join(reads)}"
    return add_comprehension(text, {f"operand{position}": operand for position, operand in enumerate(operands)})


def matrix_product(first: Value, second: Value) -> Value:
    if not (first.ndim and second.ndim):
        raise misuse("`@` takes arrays, not scalars", help="write `*`")
    rows, columns = "i" * (first.ndim > 1), "j" * (second.ndim > 1)
    product: Value = einsum(f"...{rows}k,...k{columns}->...{rows}{columns}", first, second)
    return product
