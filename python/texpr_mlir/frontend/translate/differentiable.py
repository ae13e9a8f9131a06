"""Read `@differentiable(x, w)`, and add the entry point from which the forward and backward ones are made."""

from collections.abc import Collection
from dataclasses import replace

from texpr_mlir.dialect.gradients import BACKWARD, DIFFERENTIABLE, FORWARD
from texpr_mlir.frontend.syntax import tree
from texpr_mlir.frontend.wording import error, suggestion


def forward_pass_of(item: tree.Item, taken: Collection[str]) -> tree.Function | None:
    """`taken` are the names of the file's items."""
    mark = next((mark for mark in item.marks if mark.name == DIFFERENTIABLE), None)
    if mark is None or item.has_mark("schedule"):
        return None
    if not isinstance(item, tree.Function) or not item.is_entry_point:
        raise error(mark.place, "`@differentiable` stands before a `pub fn`", "`grad` goes through any plain `fn`")
    parameters, named = [parameter.name for parameter in item.parameters], tree.spell_names(mark)
    for name in named or [""]:
        if name not in parameters or named.count(name) > 1:
            hint = suggestion(name, set(parameters) - {name}) or "name each once, as in `@differentiable(x, w)`"
            raise error(mark.place, f"`@differentiable` takes parameters of `{item.name}`", help=hint)
    if changed := next((parameter for parameter in item.parameters if parameter.is_mut), None):
        hint = "give the new value as a result"
        raise error(
            changed.place, f"a `@differentiable` function cannot have the `mut` parameter `{changed.name}`", help=hint
        )
    for name in (item.name + FORWARD, item.name + BACKWARD):
        if name in taken:
            raise error(mark.place, f"`@differentiable` adds the entry point `{name}`, which the file already defines")
    return replace(item, name=item.name + FORWARD, marks=tuple(own for own in item.marks if own.name != "invariant"))
