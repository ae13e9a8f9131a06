"""Rings, instructions, inline PTX and CUDA C++, for the builder and for scripts."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from texpr_mlir.base.errors import LaunchError
from texpr_mlir.frontend.python.headers import type_node_of
from texpr_mlir.frontend.python.marks import marks_of
from texpr_mlir.frontend.python.places import here, misuse, names_given_here
from texpr_mlir.frontend.python.trace import Term, Trace, active, derive, use
from texpr_mlir.frontend.python.values import ArrayType, Value, element_type, term_of
from texpr_mlir.frontend.syntax import tree


def _building(what: str) -> Trace:
    if (trace := active()) is None:
        hint = 'compile the script, and call it with `on="sim"`'
        raise LaunchError(f"{here()}: error: plain Python cannot run {what}\nhelp: {hint}")
    return trace


def _node(operand: Any) -> tree.Node:
    return tree.Text(here(), operand) if isinstance(operand, str) else use(term_of(operand)).node_here()


def _note_write(trace: Trace, operand: Any) -> None:
    term = term_of(operand)
    for memory in term.reads:
        if memory is term.memory or memory.name == tree.root_name(term.node):
            trace.note_write(memory)


def _carry_out(trace: Trace, node: tree.Node, written: Sequence[Any], *, gives: bool) -> Any:
    """An instruction runs where it is written, once, so its result is a variable."""
    for operand in written:
        _note_write(trace, operand)
    if not gives:
        trace.add(tree.Evaluation(here(), node))
        return None
    name = trace.unique(next(iter(names_given_here()), "value"))
    trace.add(tree.Let(here(), name, None, None, node))
    return Value(trace.name(name, has_memory=False))


class _Cuda:
    """`cuda.sync()`, `cuda.shfl_xor(v, mask)` and the rest, as in the text language. `cuda.exit()` is its `return`."""

    @property
    def multiprocessors(self) -> Value:
        _building("`cuda.multiprocessors`")
        return Value(Term(tree.Name(here(), "cuda.multiprocessors")))

    def exit(self) -> None:
        trace = _building("`cuda.exit`")
        if not trace.thread_loops:
            raise misuse("a thread can end only in a loop whose scope is `thread`")
        trace.add(tree.Return(here(), ()))

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("_"):
            raise AttributeError(name)

        def instruction(*operands: Any) -> Any:
            from texpr_mlir.dialect.instructions import INSTRUCTIONS

            trace, known = _building(f"`cuda.{name}`"), INSTRUCTIONS.get(name)
            call = tree.Call(here(), f"cuda.{name}", tuple(map(_node, operands)))
            pairs = zip(operands, known.takes if known else (), strict=False)
            written = [operand for operand, takes in pairs if takes.is_written]
            return _carry_out(trace, call, written, gives=known is not None and known.gives is not None)

        return instruction


cuda = _Cuda()


def ptx(template: str, *operands: Any, result: Any = None) -> Any:
    """Inline PTX. `$0` is the result, if `result` gives its type."""
    trace = _building("inline PTX")
    node = tree.InlinePtx(here(), tuple(map(_node, (template, *operands))), result and element_type(result)._node())
    arrays = [operand for operand in operands if isinstance(operand, Value) and operand.ndim]
    return _carry_out(trace, node, arrays, gives=result is not None)


def extern(name: str, parameters: Sequence[Any], result: Any, source: str | os.PathLike[str]) -> Callable[..., Any]:
    """A device function of a CUDA C++ file, whose path starts from the folder of the Python file that calls this.

    A parameter whose type is an array is passed as a pointer, through which the function may write.
    """
    place = here()
    path = str((Path(place.file).parent / source).resolve())
    pointers = [isinstance(type_, ArrayType) for type_ in parameters]

    def call(*operands: Any) -> Any:
        trace = _building(f"`{name}`")
        if not any(item.name == name for item in trace.helpers):
            types = [type_node_of(type_, f"a parameter of `{name}`") for type_ in parameters]
            header = tuple(tree.Parameter(place, f"x{n}", t, is_mut=pointers[n]) for n, t in enumerate(types))
            trace.names.add(name)
            trace.helpers.append(tree.Extern(place, name, header, result and type_node_of(result, "a result"), path))
        node = tree.Call(here(), name, tuple(map(_node, operands)))
        if result is None or any(pointers):
            written = [operand for operand, is_pointer in zip(operands, pointers, strict=False) if is_pointer]
            return _carry_out(trace, node, written, gives=result is not None)
        given = [term_of(operand) for operand in operands]
        return Value(derive(node, given, next((term.shape for term in given if term.shape), ())))

    return call


def padded(view: Any, value: Any = 0) -> Any:
    """An element or a slice that may overhang its array: there a read gives `value`, and a write is dropped."""
    _building("`padded`")
    term = use(term_of(view))
    if not isinstance(node := term.node, tree.Subscripted):
        raise misuse("`padded` takes an element or a slice, as in `padded(a[row : row + 64, :])`")
    edged = tuple(tree.Edged(subscript.place, subscript, "pad") for subscript in node.subscripts)
    marked = replace(node, subscripts=edged, pad=_node(value))
    return Value(replace(term, node=marked) if term.memory else derive(marked, [term]))


def _names_of(rings: Sequence[Any]) -> tuple[tree.Name, ...]:
    names = tuple(node for ring in rings if isinstance(node := _node(ring), tree.Name))
    if not rings or len(names) < len(rings):
        raise misuse("this takes whole arrays that were made with `ring=`")
    return names


@contextmanager
def _turn(keyword: str, rings: Sequence[Any], **choices: Any) -> Iterator[None]:
    trace, place = _building("a ring"), here()
    names = _names_of(rings)
    for ring in rings:  # Another slot holds other values.
        _note_write(trace, ring)
    with trace.nested() as body:
        yield
    trace.add(tree.Turn(place, keyword, names, body.finished(place), marks=marks_of(choices)))


def produce(*rings: Any) -> AbstractContextManager[None]:
    """A block that fills the next slot of some rings."""
    return _turn("produce", rings)


def consume(*rings: Any, overlap: bool = False) -> AbstractContextManager[None]:
    """A block that uses the next slot of some rings. With `overlap`, its products stay in flight until `drain`."""
    return _turn("consume", rings, overlap=overlap)


def drain(*rings: Any) -> None:
    _building("a ring").add(tree.Turn(here(), "drain", _names_of(rings), None))
