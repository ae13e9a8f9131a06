"""A script's variables.

A name is normally just bound to a value, so that constants stay constants and index arithmetic stays open to proof.
If a loop or branch of the program assigns it, and the value is read afterwards, it gets a `Cell` for that long.
"""

import ast
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import FunctionType
from typing import Any

from texpr_mlir.frontend.python import terms
from texpr_mlir.frontend.python.places import here, misuse
from texpr_mlir.frontend.python.sizes import substituted
from texpr_mlir.frontend.python.subset.definitions import captured_by
from texpr_mlir.frontend.python.subset.flow import assigned_in, only_updated_in
from texpr_mlir.frontend.python.trace import NUMPYS, PYTHONS, Term, Trace
from texpr_mlir.frontend.python.values import Value, is_array, term_of
from texpr_mlir.frontend.syntax import tree


class Cell:
    """A variable of the program. One that starts with no value is a scalar, which its first write declares.

    Python would make a name an alias of an array, where a cell holds a copy. The two agree as long as neither side
    is written in place, so that is refused.
    """

    def __init__(self, trace: Trace, name: str, *initial: Any):
        self._trace, self._name, self._made_at = trace, name, trace.tick()
        self._block, self._slot = trace.block, trace.block.reserve()
        self._why_read_only = f"the loop or branch at {here()} gives an array to `{name}`, which makes a copy"
        self._has_array = False
        self._variable = terms.declare(name, self._copied(initial[0])) if initial else None
        self._makers = term_of(initial[0]).makers if initial else frozenset()
        self._is_number = bool(initial) and not term_of(initial[0]).may_be_truth

    @property
    def is_set(self) -> bool:
        return self._variable is not None

    def read(self, *, is_last: bool = True) -> Value:
        """Unless it `is_last`, a write that is still to come may be what a loop's next iteration reads here."""
        assert self._variable is not None
        self._variable.dtype = None  # A later value may widen it.
        value = terms.read(self._variable)
        value.label, value.held_by, value.is_number = self._name, self._variable.memory, self._is_number
        value.why_read_only = self._why_read_only if self._has_array else None
        value.makers = NUMPYS if value.shape else self._makers if is_last else PYTHONS | NUMPYS
        return Value(value)

    def write(self, value: Any) -> None:
        term, trace = self._copied(value), self._trace
        if self._variable is None:
            name = trace.unique(self._name)
            self._block.statements[self._slot] = tree.Let(here(), name, None, None, None)
            self._variable = trace.name(name, has_memory=True)
            self._variable.block = self._block
        if len(term.shape) != len(self._variable.shape):
            hint = "give it a value of this rank before the loop or branch, or use another name"
            raise misuse(f"`{self._name}` cannot change to rank {len(term.shape)} in a loop or a branch", help=hint)
        if term.is_array and self._variable.memory and self._variable.memory.is_updated:
            raise misuse(f"`{self._name}` cannot be written in place", self._why_read_only, help="assign it a scalar")
        self._makers, self._is_number = self._makers | term.makers, self._is_number or not term.may_be_truth
        trace.write(self._variable, term)

    def _copied(self, value: Any) -> Term:
        if not isinstance(value, Value) and terms.number(value) is None:
            raise misuse(
                f"`{self._name}` cannot hold a `{type(value).__name__}` here",
                "a variable that a loop or a branch changes at run time can hold only a number or an array",
            )
        term = term_of(value)
        self._has_array |= term.is_array
        if term.shape and term.memory is None:
            term.why_read_only = self._why_read_only
        for memory in term.arrays:
            memory.why_read_only = self._why_read_only
            if memory.declared_at < self._made_at < memory.written_at:
                self._trace.note_write(memory)  # The write comes again in the next iteration.
        return term


class Variables:
    def __init__(self, trace: Trace, function: FunctionType, arguments: Mapping[str, Any], sizes: Mapping[str, Any]):
        self.bound = dict(arguments)
        self._trace, self._sizes = trace, sizes
        self._cells: dict[str, Cell] = {}
        self._local = {*function.__code__.co_varnames, *function.__code__.co_cellvars}
        self._captured = captured_by(function)

    def get(self, name: str) -> Any:
        if name in self.bound:
            return self.bound[name]
        if name in self._cells and self._cells[name].is_set:
            return self._cells[name].read(is_last=False)
        if name in self._local:
            raise misuse(f"`{name}` is read before it has a value")
        if name not in self._captured:
            raise misuse(f"unknown name `{name}`")
        return substituted(self._captured[name], self._sizes)

    def set(self, name: str, value: Any, *, is_index: bool = False) -> None:
        if isinstance(value, Value) and term_of(value).slot is not None:
            term_of(value).label = name
        if name in self._cells:
            self._cells[name].write(value)
            self.bound.pop(name, None)
        if name not in self._cells or is_index:
            self.bound[name] = value

    @contextmanager
    def changing(self, nodes: Sequence[ast.stmt], live: frozenset[str]) -> Iterator[None]:
        """Around a loop or branch of the program. Of the names that it assigns, the `live` ones get cells."""
        names = sorted(
            assigned_in(*nodes) - {name for name in only_updated_in(*nodes) if is_array(self.bound.get(name))}
        )
        new = [name for name in names if name in live and name not in self._cells]
        for name in new:
            self._cells[name] = Cell(self._trace, name, *([self.bound[name]] if name in self.bound else []))
        self.bound = {name: value for name, value in self.bound.items() if name not in names or name not in self._cells}
        yield
        self.bound = {name: value for name, value in self.bound.items() if name not in names}
        for name in new:
            if (cell := self._cells.pop(name)).is_set:
                self.bound[name] = cell.read()
