"""Name the tensors, indices and functions of a model, and lay its source out."""

import re
import textwrap
from collections.abc import Iterator, Sequence

from texpr_mlir.analysis.poly import Poly
from texpr_mlir.frontend.models.blocks import Outliner, Routine
from texpr_mlir.frontend.models.conversion import Function
from texpr_mlir.frontend.models.indices import MARKER, SIZE_MARK, atoms_in, spell
from texpr_mlir.frontend.models.names import fresh, quoted, shortened
from texpr_mlir.frontend.models.terms import Tensor, Term

_WIDTH = 120
_INDICES = "ijklmnpqrs"


def print_model(function: Function, name: str) -> tuple[str, dict[str, Tensor]]:
    """The source, and its weights by name."""
    return _Printer(function).run(name)


class _Printer:
    def __init__(self, function: Function):
        self._function, self._body = function, function.body
        self._outliner = Outliner(function.body, function.results)
        self._routines: dict[str, str] = {}

    def run(self, name: str) -> tuple[str, dict[str, Tensor]]:
        function, statements = self._function, self._outliner.run()
        text = "\n".join(statement.text for statement in self._body.statements)
        inputs = [each for each in function.inputs if isinstance(each, Tensor)]
        called = _words(text)
        name = fresh(name, called)
        taken = called | {name} | {tensor.label[0] for tensor in inputs}
        for routine in self._outliner.routines:
            kind = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", routine.blocks[0].call.kind).lower()
            self._routines[str(routine)] = fresh(kind, taken)
        parts = [self._routine(routine) for routine in self._outliner.routines]

        text = "\n".join([*(s.text for s in statements), *map(str, function.inputs)])
        taken = (
            _words(text) | {*self._routines.values()} | {x for t in inputs for e in t.shape for x in _words(spell(e))}
        )
        outside = ["out"] if len(function.results) == 1 else [f"out{n}" for n in range(len(function.results))]
        names = {str(t): fresh(text, taken) for t, text in zip(function.results, outside, strict=True)}
        names |= {str(tensor): fresh(tensor.label[0], taken) for tensor in inputs}
        taken |= {tensor.label[0] for tensor in inputs}
        weights = [tensor for tensor in self._body.tensors_in(text) if tensor.data is not None]
        names |= {str(tensor): fresh("_".join(tensor.label), taken) for tensor in weights}

        parameters = [each if isinstance(each, str) else _declared(each) for each in function.inputs]
        parameters += [f"{_declared(tensor)} {{weight}}" for tensor in weights]
        results = [f"{tensor}: {tensor.dtype}{_shape(tensor.shape)}" for tensor in function.results]
        header = [*(f"    {each}," for each in parameters), f"): ({', '.join(results)}) {{" if results else ") {"]
        lines = [*(f"require {condition.text}" for condition in function.conditions), *(s.text for s in statements)]
        kept = {str(t): quoted(t.label[0]) for t in inputs if t.label[0] not in outside}
        if not kept.items() <= names.items():  # An input's name is a keyword, or would hide a function.
            inner, unmarked = fresh("forward", taken), [line.replace(" {weight}", "") for line in header]
            parts.append(self._filled([f"fn {inner}(", *unmarked], lines, names, taken))
            arguments = [str(each).partition(":")[0] for each in (*function.inputs, *weights)]
            lines, names = [f"{'return ' * bool(results)}{inner}({', '.join(arguments)})"], names | kept
        parts.append(self._filled([f"pub fn {name}(", *header], lines, names, taken))
        return "\n\n".join(['import "texpr/torch.texpr"', *parts]) + "\n", {names[str(t)]: t for t in weights}

    def _routine(self, routine: Routine) -> str:
        block, count = routine.blocks[0], len(routine.blocks[0].parameters)
        written = {tensor for statement in block.statements for tensor in statement.writes}
        parameters = [
            f"{'mut ' * (tensor in written)}{tensor}: {_shape(shape)}"
            for tensor, shape in zip(block.parameters, routine.shapes, strict=False)
        ]
        parameters += [f"{size}: size" for size in routine.sizes]
        types = [f"{t.dtype}{_shape(shape)}" for t, shape in zip(block.results, routine.shapes[count:], strict=True)]
        result = types[0] if len(types) == 1 else f"({', '.join(types)})"
        header = [f"fn {routine}(", f"    {', '.join(parameters)},", f"): {result} {{"]
        lines = [*(statement.text for statement in block.statements), f"return {', '.join(map(str, block.results))}"]
        taken = _words("\n".join([*header, *lines]))
        first = next((t for t in block.parameters if t.data is None and t.shape == block.results[0].shape), None)
        first = first or next((t for t in block.parameters if t.data is None), None)
        names = {} if first is None else {str(first): fresh("x", taken)}
        return self._filled(header, lines, names, taken, block.call.path)

    def _filled(
        self, header: list[str], lines: list[str], names: dict[str, str], taken: set[str], path: tuple[str, ...] = ()
    ) -> str:
        letters = [fresh(letter, taken) for letter in _INDICES]
        rest = [t for t in self._body.tensors_in("\n".join([*header, *lines])) if str(t) not in names]
        labels = [t.label[len(path) if t.label[: len(path)] == path else 0 :] or path[-1:] or ("t",) for t in rest]
        names = names | self._routines | dict(zip(map(str, rest), shortened(labels, taken), strict=True))
        letters += [fresh("i", taken) for _ in range(32)]

        def named(text: str) -> str:
            indices: dict[str, int] = {}
            filled = re.sub(MARKER, lambda m: names.get(m[0]) or letters[indices.setdefault(m[0], len(indices))], text)
            return filled.replace(SIZE_MARK, "")

        body = [line for text in lines for line in _indented(named(text).split("\n"))]
        return "\n".join(
            [*(part for line in header for part in _wrapped(named(line), 4 * line.startswith(")"))), *body, "}"]
        )


def _words(text: str) -> set[str]:
    """The functions and sizes that a text names."""
    return set(re.findall(r"[A-Za-z_]\w*", text))


def _shape(extents: Sequence[Poly]) -> str:
    spelt = ("?" if any(isinstance(atom, Term) for atom in atoms_in(extent)) else spell(extent) for extent in extents)
    return f"[{', '.join(spelt)}]"


def _declared(tensor: Tensor) -> str:
    return f"{'mut ' * tensor.is_mut}{tensor}: {tensor.dtype}{_shape(tensor.shape)}"


def _indented(lines: list[str]) -> Iterator[str]:
    for number, line in enumerate(lines):
        yield from _wrapped("    " * (1 + (0 < number < len(lines) - 1)) + line, 4)


def _wrapped(line: str, hang: int) -> list[str]:
    """A long line is cut before `where`, or else after a comma or an operator, but never inside a read or a shape."""
    indent = line[: len(line) - len(line.lstrip())]
    kept = re.sub(
        r"\[[^]]*\]|\([^()[]{1,60}\)| where .{1,100}$", lambda m: m[0][0] + m[0][1:].replace(" ", "\0"), line.strip()
    )
    kept = re.sub(r"(?<![,+*?&|-])(?<! :) (?!where\W)", "\0", kept)
    lines = textwrap.wrap(
        kept,
        _WIDTH,
        initial_indent=indent,
        subsequent_indent=indent + " " * hang,
        break_long_words=False,
        break_on_hyphens=False,
    )
    return [each.replace("\0", " ") for each in lines]
