"""Read the `@name(...)` marks of a statement or a function."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from mlir import ir

from texpr_mlir.dialect.attributes import ATTRIBUTES, Form, set_choice
from texpr_mlir.dialect.gradients import DERIVATIVE, DIFFERENTIABLE
from texpr_mlir.dialect.hints import Hint
from texpr_mlir.frontend import limits
from texpr_mlir.frontend.syntax import tree
from texpr_mlir.frontend.translate import names
from texpr_mlir.frontend.translate.frame import Frame
from texpr_mlir.frontend.translate.statics import Configuration, Word
from texpr_mlir.frontend.wording import error, suggestion
from texpr_mlir.layout.named import check_spelling

SCOPES = ("grid", "block", "warpgroup", "warp", "thread")

# Those that are no attribute of the dialect's table, since an op has a place of its own for each.
_OWN_FORMS: dict[str, Form | None] = {
    **dict.fromkeys([*SCOPES, "atomic", "overlap", "kernel"], Form.FLAG),
    **dict.fromkeys(["threads", "cluster", "ring", "offset"], Form.COUNT),
    "layout": Form.LAYOUT,
    "schedule": Form.WORD,
    **dict.fromkeys(["until", "over", "unroll", DERIVATIVE]),
}


class Marks:
    """Each translator takes the marks that it knows. `attach` gives the rest to an op, or refuses them."""

    def __init__(self, f: Frame, node: tree.Node):
        self._f = f
        self._left: dict[str, tuple[tree.Mark, Frame]] = {}
        marks = node.marks
        if isinstance(node, tree.Function):  # `gradients.py` reads these. Only the entry point itself keeps its mark.
            is_own = not f.calls and node not in f.program.forward_passes
            marks = tuple(
                replace(mark, arguments=(tree.Text(mark.place, ",".join(tree.spell_names(mark))),))
                if mark.name == DIFFERENTIABLE
                else mark
                for mark in marks
                if mark.name != DERIVATIVE and (is_own or mark.name != DIFFERENTIABLE)
            )
        self._add(f, marks, depth=0)

    def _add(self, f: Frame, marks: tuple[tree.Mark, ...], depth: int) -> None:
        """A configuration's marks give way to those that are written beside it."""
        own: dict[str, tuple[tree.Mark, Frame]] = {}
        for mark in marks:
            if mark.name == "with":
                given = [names.static_of(f, argument) for argument in mark.arguments]
                for configuration in given or [None]:
                    if not isinstance(configuration, Configuration) or depth > limits.NESTING:
                        raise error(
                            mark.place, "`@with` takes configurations", help="declare one: `const C = {via = tma}`"
                        )
                    self._add(configuration.frame, configuration.marks, depth + 1)
            elif mark.name not in _OWN_FORMS and mark.name not in ATTRIBUTES:
                hint = suggestion(mark.name, [*_OWN_FORMS, *ATTRIBUTES])
                raise error(mark.place, f"unknown attribute `@{mark.name[:40]}`", help=hint)
            elif mark.name in own:
                raise error(mark.place, f"`@{mark.name}` is given twice")
            else:
                own[mark.name] = mark, f
        self._left |= own

    def __contains__(self, name: str) -> bool:
        return name in self._left

    def raw(self, name: str) -> tree.Mark | None:
        return self._left.pop(name)[0] if name in self._left else None

    def take(self, name: str, form: Form | None = None) -> Any:
        """The mark's `Choice`, or None if there is no such mark."""
        if name not in self._left:
            return None
        mark, f = self._left.pop(name)
        form, arguments = form or _OWN_FORMS.get(name) or ATTRIBUTES[name].form, mark.arguments
        if form is Form.FLAG and not arguments:
            return True
        if form is Form.COUNTS and arguments:
            return tuple(names.count_of(f, argument, f"`{name}`") for argument in arguments)
        if len(arguments) == 1:
            if form is Form.COUNT:
                return names.count_of(f, arguments[0], f"`{name}`")
            if form is Form.LAYOUT:
                return layout_of(f, arguments[0])
            if form is Form.WORD and (word := _word_of(f, arguments[0])):
                return word
        raise error(mark.place, f"`{name}` takes {form.value}")

    def take_count_or_flag(self, name: str) -> Any:
        return self.take(name, Form.COUNT if name in self._left and self._left[name][0].arguments else Form.FLAG)

    @contextmanager
    def hinting(self) -> Iterator[None]:
        """Take the hints, and put them on all that is emitted meanwhile."""
        build, b = self._f.build, self._f.b
        own = {name: self.take(name) for name in list(self._left) if name in ATTRIBUTES and ATTRIBUTES[name].is_hint}
        outer, build.hinted = b.hints, build.hinted + bool(own)
        b.hints = outer | {name: Hint(choice, build.hinted) for name, choice in own.items()}
        try:
            with b.at(b.place):
                yield
        finally:
            b.hints = outer

    def attach(self, op: ir.OpView | None, what: str = "this statement") -> None:
        for name, (mark, _) in list(self._left.items()):
            if op is None or name in _OWN_FORMS or ATTRIBUTES[name].is_hint or not ATTRIBUTES[name].suits(op):
                raise error(mark.place, f"`@{name}` does not apply to {what}")
            set_choice(op, name, self.take(name))


def _word_of(f: Frame, node: tree.Node) -> str | None:
    static = names.static_of(f, node)
    return static.text if isinstance(static, Word) else node.text if isinstance(node, tree.Name) else None


def layout_of(f: Frame, node: tree.Node) -> str:
    static = names.static_of(f, node)
    try:
        text = static.text if isinstance(static, Word) else tree.spell(node)
        check_spelling(text)
    except ValueError as problem:
        raise error(node.place, f"this layout is not valid: {problem}") from None
    return text
