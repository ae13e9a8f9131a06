"""Loops, branches, conditions and new arrays. Outside a build, those that a script can use are plain Python."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from typing import Any

from texpr_mlir.base.dtypes import DType
from texpr_mlir.base.errors import LaunchError
from texpr_mlir.frontend.python import terms
from texpr_mlir.frontend.python.marks import marks_of
from texpr_mlir.frontend.python.places import here, misuse, names_given_here
from texpr_mlir.frontend.python.trace import PYTHONS, Block, active, current, use
from texpr_mlir.frontend.python.values import Operand, Value, element_type, index_of, term_of
from texpr_mlir.frontend.syntax import tree

_SCOPES: dict[str | None, tuple[str, ...]] = {
    None: (),
    "grid_threads": ("grid", "thread"),
    **{scope: (scope,) for scope in ("grid", "block", "warpgroup", "warp", "thread")},
}


class Loop:
    """`with` adds it to the function that is being built; in a script, `for` does. Either gives its indices."""

    def __init__(self, ranges: Sequence[tuple[Any, Any, Any]], *, is_parallel: bool, **choices: Any):
        self._ranges, self._is_parallel, self._choices = ranges, is_parallel, choices
        self._entered: list[AbstractContextManager[Any]] = []

    def __iter__(self) -> Iterator[Any]:
        if active():
            raise misuse("outside a script, a loop is entered with `with`", help="write `with texpr.seq(N) as i:`")
        ranges = [range(*bounds) for bounds in self._ranges]
        return iter(ranges[0]) if len(ranges) == 1 else itertools.product(*ranges)

    def __enter__(self) -> Any:
        self._entered.append(inside(self, names_given_here()))
        return self._entered[-1].__enter__()

    def __exit__(self, *failure: Any) -> None:
        self._entered.pop().__exit__(*failure)


@contextmanager
def inside(loop: Loop, names: Sequence[str]) -> Iterator[Any]:
    trace, place = current("a loop"), here()
    ranges = [[terms.index_node(index_of(bound, "a loop's bound")) for bound in bounds] for bounds in loop._ranges]
    bounds = ranges[0] if len(ranges) == 1 else [tree.Group(place, tuple(upper for _, upper, _ in ranges))]
    labels = [trace.unique(name) for name in (names if len(names) == len(ranges) else ["i"] * len(ranges))]
    marks, of_threads = marks_of(loop._choices), bool(loop._choices.get("thread"))
    trace.thread_loops += of_threads
    with trace.nested(Block(is_loop=True)) as body:
        indices = [
            Value(replace(trace.name(label, has_memory=False), dtype=DType.I64, makers=PYTHONS)) for label in labels
        ]
        yield indices[0] if len(indices) == 1 else tuple(indices)
    trace.thread_loops -= of_threads
    trace.names.difference_update(labels)
    declared = tuple(tree.Name(place, label) for label in labels)
    trace.add(tree.Loop(place, loop._is_parallel, tuple(bounds), declared, body.finished(place), marks=marks))


def backwards(loop: Loop) -> Loop:
    if len(loop._ranges) > 1:
        raise misuse("only a loop with one index can be reversed")
    # The new bounds can be below 0, though the old are unsigned.
    start, stop, step = (bound.astype("i64") if isinstance(bound, Value) else bound for bound in loop._ranges[0])
    last = start + (-((start - stop) // step) - 1) * step if isinstance(step, Value) or step != 1 else stop - 1
    return Loop([(last, start - step, -step)], is_parallel=loop._is_parallel, **loop._choices)


def as_constant(value: Any) -> Any:
    """Python's own `range` for a plain loop whose bounds are known, and anything else as it is."""
    is_plain = isinstance(value, Loop) and not value._is_parallel and not value._choices
    return range(*value._ranges[0]) if is_plain and not any(isinstance(x, Value) for x in value._ranges[0]) else value


def _range(bounds: Sequence[Any]) -> tuple[Any, Any, Any]:
    if not 1 <= len(bounds) <= 3:
        raise misuse(f"a range takes `stop`, or `start, stop` and perhaps `step`, but is given {len(bounds)} values")
    start, stop = bounds[:2] if len(bounds) > 1 else (0, bounds[0])
    return start, stop, bounds[2] if len(bounds) == 3 else 1


def par(*extents: Any, scope: str | None = None, **choices: Any) -> Loop:
    """A loop whose iterations run in any order, or at once. It has an index for each extent, and takes a shape too.

    `scope` binds it to hardware. Any other keyword is a mark of the text language, as `threads=256` is `@threads(256)`.
    """
    if scope not in _SCOPES:
        raise misuse(f"there is no scope {scope!r}", help=f"choose from {', '.join(filter(None, _SCOPES))}")
    if len(extents) == 1 and isinstance(extents[0], tuple | list):
        extents = tuple(extents[0])
    if not extents:
        raise misuse("`par` needs at least one extent")
    return Loop(
        [(0, extent, 1) for extent in extents], is_parallel=True, **dict.fromkeys(_SCOPES[scope], True) | choices
    )


def seq(*bounds: Any, **choices: Any) -> Loop:
    """A loop whose iterations run in order. The bounds are those of `range`, and a keyword is a mark: `pipeline=3`."""
    return Loop([_range(bounds)], is_parallel=False, **choices)


def vectorize_range(*bounds: Any) -> Loop:
    """A `range` whose iterations are declared independent, so that they can run side by side."""
    return Loop([_range(bounds)], is_parallel=True)


def unroll_range(*bounds: int) -> range:
    """A `range` whose body is repeated in the program, with its index as a Python integer."""
    if any(isinstance(bound, Value) for bound in bounds):
        hint = "fix the size with `-D`, or use `range`"
        raise misuse("the bounds of `unroll_range` must be known when the program is built", help=hint)
    return range(*_range(bounds))


def condition_node(condition: object) -> tree.Node:
    term = term_of(condition)
    if term.shape:
        raise misuse("a condition must be a scalar", help="to choose element by element, use `texpr.where`")
    return use(term).node_here()


@contextmanager
def when(condition: Operand) -> Iterator[None]:
    """A block that runs only if the condition holds."""
    trace, place = current("`when`"), here()
    node = condition_node(condition)
    with trace.nested() as body:
        yield
    trace.add(tree.If(place, node, body.finished(place), None))


@contextmanager
def otherwise() -> Iterator[None]:
    """A block that runs only if the `when` just before it did not."""
    trace, place = current("`otherwise`"), here()
    statements = trace.block.statements
    branch = statements[-1] if statements else None
    if not isinstance(branch, tree.If) or branch.otherwise is not None:
        raise misuse("`otherwise` must come straight after a `when` block")
    with trace.nested() as body:
        yield
    statements[-1] = replace(branch, otherwise=body.finished(place))


def require(condition: Operand) -> None:
    """State a condition on sizes. It is checked before the launch, and proofs of bounds rely on it."""
    if trace := active():
        trace.add(tree.Require(here(), condition_node(condition)))
    elif not condition:
        raise LaunchError(f"{here()}: error: this `require` does not hold")


def array(shape: Any, dtype: Any = "f32", level: str | None = None, *, undef: bool = False, **choices: Any) -> Any:
    """A new array of zeros or, with `undef`, of anything. One of shape `()` is a variable.

    `level` is `global`, `shared` or `reg`. The keywords are those of a `let`'s braces, such as `layout` and `ring`.
    """
    dimensions = tuple(shape) if isinstance(shape, tuple | list) else (shape,)
    element = element_type(dtype)
    if not active() and not any(isinstance(extent, Value) for extent in dimensions):
        import numpy as np

        return np.zeros(dimensions, element.dtype)
    extents = [index_of(extent, "an extent") for extent in dimensions]
    if any(isinstance(extent, int) and extent < 0 for extent in extents):
        raise misuse("an extent cannot be negative")
    name = element._node()
    type_ = tree.Type(here(), name, tuple(map(terms.index_node, extents)))
    term = terms.declare(next(iter(names_given_here()), "array"), None, type_)
    statements = current("a new array").block.statements
    let = statements[-1]
    assert isinstance(let, tree.Let)
    first = tree.Name(here(), "texpr.undef") if undef else None
    statements[-1] = replace(
        let, level=tree.Name(here(), level) if level else None, value=first, marks=marks_of(choices)
    )
    found = zip(extents, terms.extents(term, len(extents)), strict=True)
    term.shape = tuple(given if isinstance(given, int) else own for given, own in found)
    term.dtype = None if isinstance(name, tree.TypeOf) else DType(name.text)
    return Value(term)
