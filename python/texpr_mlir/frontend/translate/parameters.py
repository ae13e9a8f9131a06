"""Rules for a function's header that hold both at an entry point and in a call."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from texpr_mlir.frontend.builder.scalars import Symbolic
from texpr_mlir.frontend.builder.symbols import Source
from texpr_mlir.frontend.syntax import tree
from texpr_mlir.frontend.translate import expressions
from texpr_mlir.frontend.translate.frame import Frame
from texpr_mlir.frontend.wording import error


@dataclass(frozen=True)
class Appearance:
    """Dimension number `dimension`, as written, of `parameter` is the size plus `offset`."""

    parameter: tree.Parameter
    dimension: int
    offset: int


def check_names(function: tree.Function) -> None:
    seen: dict[str, tree.Parameter] = {}
    for parameter in (*function.parameters, *function.results):
        if parameter.marks and not function.is_entry_point:
            raise error(parameter.marks[0].place, "a plain `fn` takes each tensor with the layout that it has")
        if parameter.name and (first := seen.setdefault(parameter.name, parameter)) is not parameter:
            updates = first in function.parameters and parameter in function.results
            hint = "to update a parameter in place, mark it `mut` in a `pub fn`" if updates else None
            raise error(parameter.place, f"`{function.name}` already has something called `{first.name}`", help=hint)


def find_sizes(f: Frame, function: tree.Function, wanted: Collection[str]) -> dict[str, Appearance]:
    """Where each wanted size appears alone or, failing that, plus a constant."""
    sizes = f.program.size_names(function.parameters)
    found: dict[str, Appearance] = {}
    for name, appearance in _appearances(f, function.parameters, sizes.keys()):
        if name in wanted and (name not in found or (found[name].offset and not appearance.offset)):
            found[name] = appearance
    for name in wanted:
        if name not in found:
            raise error(
                sizes[name].place,
                f"the size `{name}` cannot be read from the shapes of the parameters",
                "a size must be a whole dimension of some parameter, alone or plus a constant",
                help=f"pass it as a parameter: `{name}: size`",
            )
    return {name: found[name] for name in wanted}


def _appearances(
    f: Frame, parameters: Sequence[tree.Parameter], sizes: Collection[str]
) -> Iterator[tuple[str, Appearance]]:
    for parameter in parameters:
        for dimension, node in enumerate(parameter.dimensions or ()):
            mentioned = [inner for inner in tree.descendants(node) if isinstance(inner, tree.Name | tree.Dots)]
            free = [inner for inner in mentioned if tree.root_name(inner) not in f.program.settings]
            if len(free) != 1 or not isinstance(free[0], tree.Name) or free[0].text not in sizes:
                continue
            if node is free[0]:
                yield free[0].text, Appearance(parameter, dimension, 0)
                continue
            b = f.b
            probe = b.algebra.leaf(Source.LOOP, free[0].text, b.placeholder()).poly
            with f.scope(), b.extending(b.new_fragment()) as trial:
                f.bind(free[0].text, Symbolic(probe), "a size")
                offset = (expressions.extent(f, node) - probe).constant
            b.discard(trial)
            if offset is not None:
                yield free[0].text, Appearance(parameter, dimension, offset)
