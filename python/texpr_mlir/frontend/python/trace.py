"""The statements of one function, as they are recorded.

Python evaluates `v = x[i] + 1` at once, but the optimiser does best with whole expressions: `y[:] = relu(a + b)` needs
no temporary, and `s += e` is a reduction. So a `Term` stays an expression, and keeps an empty slot where it was made.
If it is used after what it reads has been written, or in another block, a `let` goes into that slot after all:

    v = x[i]
    x[i] = 0      =>   let value = x[i]; x[i] = 0; y[i] = value
    y[i] = v
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Any

from texpr_mlir.base.dtypes import DType
from texpr_mlir.base.errors import Place
from texpr_mlir.frontend import limits
from texpr_mlir.frontend.python.places import here, misuse
from texpr_mlir.frontend.syntax import tree

_HEAVY = 48  # An expression of more nodes gets a name, or a chain of reuses would double in size at each step.
_COMBINING = {"+", "*", "&", "|", "^", "max", "min", "numpy +", "either +"}


class Maker(Enum):
    """The two differ over sums of truth values, `~` of one, and negative powers of integers."""

    PYTHON = auto()
    NUMPY = auto()


PYTHONS, NUMPYS = frozenset({Maker.PYTHON}), frozenset({Maker.NUMPY})

_active: ContextVar[Trace | None] = ContextVar("trace", default=None)


@dataclass(eq=False)
class Block:
    statements: list[tree.Node | None] = field(default_factory=list)
    is_loop: bool = False

    def reserve(self) -> int:
        self.statements.append(None)
        return len(self.statements) - 1

    @property
    def is_empty(self) -> bool:
        return not any(self.statements)

    def finished(self, place: Place) -> tree.Block:
        return tree.Block(place, tuple(filter(None, self.statements)))


@dataclass(eq=False)
class Memory:
    """A parameter or a variable. Times are readings of the trace's clock."""

    name: str
    declared_at: int = 0
    written_at: int = 0
    why_read_only: str | None = None
    is_updated: bool = False  # Whether an operator such as `+=` has taken what this variable held for a scalar.
    copied_in: dict[Block, str] = field(default_factory=dict)  # Blocks that read a copy which stands for it, and why.


@dataclass(eq=False)
class Term:
    """An expression or, if it has `memory`, a view. One with no `block` is made of sizes and numbers alone."""

    node: tree.Node
    shape: tuple[int | Term, ...] = ()
    dtype: DType | None = None  # Where it is evident without the translator.
    block: Block | None = None
    memory: Memory | None = None
    reads: frozenset[Memory] = frozenset()
    aliases: frozenset[Memory] = frozenset()  # Python's would be one of these arrays, where this is a copy.
    sizes: frozenset[str] = frozenset()
    made_at: int = 0
    weight: int = 1
    makers: frozenset[Maker] = NUMPYS  # Whose type it may have in plain Python.
    is_number: bool = False  # Evidently no truth value, whatever its type.
    slot: int | None = None
    unsettled: tree.Node | None = None  # The expression that it was before it became a variable.
    label: str = "value"  # These two are for the variable that an expression may become.
    why_read_only: str | None = None  # With no shape and no memory, it may be an array of rank 0 in Python.
    held_by: Memory | None = None  # The variable of a script that it was read from.
    is_boxed: bool = False  # A scalar for which NumPy makes a new array of rank 0.
    is_outdated: bool = False  # NumPy has since changed that array in place.

    @property
    def is_array(self) -> bool:
        """One of rank 0 counts: unlike a scalar, it is updated in place."""
        return bool(self.shape or self.memory or self.why_read_only)

    @property
    def may_be_truth(self) -> bool:
        return not self.is_number and self.dtype in (None, DType.BOOL)

    @property
    def arrays(self) -> frozenset[Memory]:
        """Those that it may be, or be a view of, in Python."""
        return self.aliases.union(filter(None, [self.memory]))

    def node_here(self) -> tree.Node:
        return replace(self.node, place=here()) if isinstance(self.node, tree.Name) else self.node


def active() -> Trace | None:
    return _active.get()


def current(what: str) -> Trace:
    if trace := _active.get():
        return trace
    raise misuse(f"{what} needs a function that is being built", help="do this inside `with builder.function(...)`")


def derive(node: tree.Node, operands: Sequence[Term], shape: tuple[int | Term, ...] = ()) -> Term:
    """The term of `node`, whose parts are those of `operands`, each of which has just been through `use`."""
    term = Term(node, shape, weight=1 + sum(operand.weight for operand in operands))
    term.reads = frozenset().union(*(operand.reads for operand in operands))
    term.sizes = frozenset().union(*(operand.sizes for operand in operands))
    if (trace := _active.get()) and (term.weight > _HEAVY or any(operand.block for operand in operands)):
        term.block, term.slot, term.made_at = trace.block, trace.block.reserve(), trace.clock
    return term


def use(term: Term) -> Term:
    """Make the term's node mean, at this point of the function, what it meant where it was made."""
    trace = _active.get()
    if term.block is not None and (trace is None or term.block not in trace.blocks):
        raise misuse(
            "this value is used outside the block that made it",
            f"it was made at {term.node.place}",
            help="to carry a scalar out of a block, make `s = texpr.array((), dtype)` before it, and write `s[()]`",
        )
    if trace is None:
        return term
    if term.is_outdated:
        why = f"to NumPy, the value made at {term.node.place} is an array of rank 0"
        raise misuse("this value is written in place under another name", why, help="take a `.copy()`")
    if unknown := term.sizes - trace.sizes:
        raise misuse(f"the size `{min(unknown)}` is not in the shape of any parameter")
    for memory in term.aliases:
        why = str(term.why_read_only)
        if memory.written_at > term.made_at:
            raise misuse(f"`{memory.name}` is written in place before this use", why, help="take a `.copy()`")
        # A later write in an inner block may come before this use in the next iteration.
        memory.copied_in |= dict.fromkeys(trace.blocks[trace.blocks.index(term.block or trace.block) + 1 :], why)
    is_stale = any(memory.written_at > term.made_at for memory in term.reads)
    if term.slot is not None and (term.weight > _HEAVY or is_stale or (term.reads and term.block is not trace.block)):
        trace.settle(term)
    return term


class Trace:
    def __init__(self, function_name: str):
        self.function_name = function_name
        self.blocks = [Block()]  # The open ones, outermost first.
        self.helpers: list[tree.Function | tree.Extern] = []
        self.marks: tuple[tree.Mark, ...] = ()  # Of the function.
        self.variables: dict[tree.Node, tree.Node] = {}  # Expressions, and the names that must stand for them.
        self.sizes: set[str] = set()
        self.names = {function_name}
        self.parameter_names: set[str] = set()
        self.clock = 0
        self.steps = 0  # Statements of scripts that have been run.
        self.calls = 0  # Of scripts, that have not yet returned.
        self.derivatives: tuple[object, ...] = ()  # The scripts that are being recorded as such.
        self.thread_loops = 0  # That are open.
        self._counts: dict[str, int] = {}

    @property
    def block(self) -> Block:
        return self.blocks[-1]

    def tick(self) -> int:
        self.clock += 1
        return self.clock

    @contextmanager
    def recording(self) -> Iterator[None]:
        token = _active.set(self)
        try:
            yield
        finally:
            _active.reset(token)

    @contextmanager
    def nested(self, block: Block | None = None) -> Iterator[Block]:
        if len(self.blocks) >= limits.NESTING // 2:
            raise misuse(f"blocks are nested deeper than the limit of {limits.NESTING // 2} levels")
        block = block or Block()
        self.blocks.append(block)
        try:
            yield block
        finally:
            self.blocks.remove(block)

    def add(self, statement: tree.Node) -> None:
        self.block.statements.append(statement)

    def unique(self, name: str) -> str:
        """A name that hides nothing, not even a named op."""
        from texpr_mlir.dialect.specs import SPECS

        chosen = name
        while chosen in self.names or chosen in SPECS or chosen in ("_", "undef"):
            self._counts[name] = self._counts.get(name, 1) + 1
            chosen = f"{name}_{self._counts[name]}"
        self.names.add(chosen)
        return chosen

    def name(self, name: str, shape: Iterable[int | Term] = (), *, has_memory: bool) -> Term:
        """The term of something that the current block declares."""
        term = Term(tree.Name(here(), name), tuple(shape), block=self.block)
        if has_memory:
            term.memory = Memory(name, self.tick())
            term.reads = frozenset({term.memory})
        return term

    def settle(self, term: Term) -> Term:
        """Evaluate an expression into a variable where it was made."""
        if term.slot is not None and term.block is not None:
            place, name = term.node.place, self.unique(term.label)
            term.block.statements[term.slot] = tree.Let(place, name, None, None, term.node)
            term.unsettled = term.node
            term.node, term.slot, term.weight = tree.Name(place, name), None, 1
            term.memory = Memory(term.label, term.made_at, 0, term.why_read_only) if term.is_array else None
            term.reads = frozenset(filter(None, [term.memory]))
        return term

    def finished(self, place: Place) -> tree.Block:
        def named(part: Any, owner: tree.Node | None = None) -> Any:
            if not isinstance(part, tree.Node):
                return tuple(named(item) for item in part) if isinstance(part, tuple) else part
            if (name := self.variables.get(part)) and not (
                isinstance(owner, tree.Let) and owner.name == tree.spell(name)
            ):
                return name
            return replace(part, **{key: named(item, part) for key, item in vars(part).items()})

        body = self.blocks[0].finished(place)
        return named(body) if self.variables else body

    def note_write(self, memory: Memory) -> None:
        if why := memory.why_read_only or next(filter(None, map(memory.copied_in.get, self.blocks)), None):
            hint = "to update an array in a loop or a branch, write `x[...] = value`"
            raise misuse(f"`{memory.name}` cannot be written in place", why, help=hint)
        memory.written_at = self.tick()

    def write(self, target: Term, value: Term) -> None:
        assert target.memory is not None
        written, given = use(target).node_here(), use(value).node_here()
        assert isinstance(written, tree.Name | tree.Subscripted)
        self.note_write(target.memory)
        if tree.spell(given) != tree.spell(written):  # Python ends `x[i, :] += v` by assigning the view to itself.
            operator, operand = _as_update(written, given)
            self.add(tree.Assignment(here(), written, operator, here(), operand, (), ()))


def _as_update(target: tree.Node, value: tree.Node) -> tuple[str, tree.Node]:
    """`s = s + e` is `s += e`, which the iterations of a `par` may all do."""
    if isinstance(value, tree.Chain):
        symbol, operands = value.operators[0][0], value.operands
    elif isinstance(value, tree.Applied):
        symbol, operands = "*" if value.function == "numpy *" else value.function, value.arguments
    else:
        return "=", value
    own = [tree.spell(operand) == tree.spell(target) for operand in operands]
    if symbol == "-" and own == [True, False]:
        return "-=", operands[1]
    if symbol in _COMBINING and sorted(own) == [False, True]:
        return f"{symbol}=", operands[own.index(False)]
    return "=", value
