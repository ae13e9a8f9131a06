"""The names in force at a point of one function, and the diagnostics gathered so far."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from texpr_mlir.analysis.poly import Poly
from texpr_mlir.base.dtypes import DType
from texpr_mlir.base.errors import CompileError, Diagnostic
from texpr_mlir.frontend import limits
from texpr_mlir.frontend.builder.emitter import Emitter
from texpr_mlir.frontend.builder.scalars import Scalar
from texpr_mlir.frontend.builder.tensors import Tensor
from texpr_mlir.frontend.syntax import tree
from texpr_mlir.frontend.translate.program import CONSTANTS, Program, unqualified
from texpr_mlir.frontend.translate.statics import Static
from texpr_mlir.frontend.translate.survey import Survey

if TYPE_CHECKING:
    from texpr_mlir.frontend.translate.results import Results


class AlreadyReported(Exception):
    """A name was used whose declaration is at fault. Saying more would be noise."""


class TooManyErrors(Exception):
    pass


@dataclass(frozen=True)
class Binding:
    """`what` says in words what kind of thing the name is. The value is None if its declaration is at fault."""

    value: Scalar | Tensor | DType | Static | None
    what: str


FAULTY = Binding(None, "")


@dataclass
class Build:
    """One attempt at one entry point."""

    program: Program
    b: Emitter
    diagnostics: dict[Hashable, Diagnostic] = field(default_factory=dict)
    settings: dict[Hashable, Binding] = field(default_factory=dict)  # Tile parameters, and consts made from them.
    settling: list[tree.Node] = field(default_factory=list)  # The consts being worked out, outermost first.
    failures: int = 0
    hinted: int = 0  # How many statements have had hints.
    calls: int = 0  # How many calls have been inlined.
    instructions: int = 0


@dataclass(frozen=True)
class LoopExit:
    """`flag`, if the loop has one, ends it before its next iteration."""

    is_parallel: bool
    flag: Tensor | None = None


@dataclass
class Frame:
    """One function at one place where it is inlined. A const of the file has a frame with no function."""

    build: Build
    function: tree.Function | None = None
    calls: tuple[tree.Call, ...] = ()  # That led here, outermost first.
    scopes: list[dict[str, Binding]] = field(default_factory=lambda: [{}])
    loops: list[LoopExit] = field(default_factory=list)
    results: "Results | None" = None
    leading_extents: tuple[Poly, ...] | None = None  # What `...` stands for in a shape,
    leading_indices: list[Poly] | None = None  # and in the comprehension being translated.
    in_extent: bool = False  # Division by a tile parameter rounds up.
    elements: dict[tree.Node, Scalar] = field(default_factory=dict)  # The operands of a schedule's tile statement.
    writing: Sequence[tree.Call] = ()  # The calls of the statement being translated that may write an argument.
    item: tree.Item | None = None  # Whose names are meant, where there is no function.

    @property
    def b(self) -> Emitter:
        return self.build.b

    @property
    def program(self) -> Program:
        """As the file of this code sees it."""
        return self.build.program.homes.get(self.function or self.item, self.build.program)

    @property
    def survey(self) -> Survey:
        return self.program.surveys[self.function.name] if self.function else Survey()

    def key(self, declaration: tree.Node) -> Hashable:
        """Tells one inlined copy of a declaration from the others, in every build."""
        return self.calls, declaration

    def local(self, name: str) -> Binding | None:
        return next((scope[name] for scope in reversed(self.scopes) if name in scope), None)

    def bind(self, name: str, value: Scalar | Tensor | DType | Static, what: str) -> None:
        self.scopes[-1][name] = Binding(value, what)

    def defines(self, name: str) -> bool:
        """Whether the name stands for a value here."""
        known = name in self.program.settings or name in self.survey.divisors or unqualified(name) in CONSTANTS
        return known or name == "cuda.multiprocessors" or self.local(name) is not None

    def visible_names(self) -> Iterable[str]:
        local = [name for scope in reversed(self.scopes) for name, binding in scope.items() if binding is not FAULTY]
        return [*local, *self.program.settings, *sorted(self.survey.divisors)]

    @contextmanager
    def scope(self) -> Iterator[None]:
        self.scopes.append({})
        try:
            yield
        finally:
            self.scopes.pop()

    @contextmanager
    def extent_rules(self, apply: bool) -> Iterator[None]:
        outer, self.in_extent = self.in_extent, apply
        try:
            yield
        finally:
            self.in_extent = outer

    @contextmanager
    def recovering(self, declared: Iterable[str] = ()) -> Iterator[None]:
        """Record a fault and go on. The names that would have been declared are marked, so that uses say nothing."""
        try:
            yield
        except (CompileError, AlreadyReported) as failure:
            self.scopes[-1] |= dict.fromkeys(declared, FAULTY)
            self.build.failures += 1
            for diagnostic in failure.diagnostics if isinstance(failure, CompileError) else ():
                shown = self.calls[::-1][:3]
                notes = diagnostic.notes + tuple(f"in the call to `{call.name}` at {call.place}" for call in shown)
                self.build.diagnostics.setdefault(
                    (diagnostic.place, diagnostic.message), replace(diagnostic, notes=notes)
                )
            if len(self.build.diagnostics) >= limits.ERRORS:
                raise TooManyErrors from None
