"""The items that one file can see, and the options with which it is built."""

import math
from collections.abc import Iterator, Mapping, Sequence

from texpr_mlir.base.dtypes import DType
from texpr_mlir.base.errors import CompileError, Diagnostic, Place
from texpr_mlir.dialect.gradients import BACKWARD, FORWARD
from texpr_mlir.frontend import limits
from texpr_mlir.frontend.builder.scalars import FALSE, TRUE, Constant, Literal, Scalar
from texpr_mlir.frontend.syntax import tree
from texpr_mlir.frontend.syntax.imports import File, builtins_file
from texpr_mlir.frontend.syntax.reductions import parse_number
from texpr_mlir.frontend.translate.builtins import BUILTINS
from texpr_mlir.frontend.translate.call_graph import Bulk, check_calls
from texpr_mlir.frontend.translate.differentiable import forward_pass_of
from texpr_mlir.frontend.translate.survey import survey
from texpr_mlir.frontend.wording import error, listed, suggestion
from texpr_mlir.layout.named import NAMED

Define = str | int | float

CONSTANTS: dict[str, Scalar] = {"inf": Literal(math.inf), "nan": Literal(math.nan), "true": TRUE, "false": FALSE}

# The language's own names come first, so that they are the ones suggested; the rest are Tensor Comprehensions'.
TYPES = (
    {dtype.value: dtype for dtype in DType}
    | {"float": DType.F32, "double": DType.F64, "half": DType.F16, "int": DType.I32, "long": DType.I64}
    | {"byte": DType.U8, "char": DType.I8, "short": DType.I16}
    | {dtype.numpy_name: dtype for dtype in DType if "_" not in dtype.numpy_name and not dtype.is_packed}
)


def unqualified(name: str) -> str:
    """`texpr.max` is the built-in, whatever else is called `max`."""
    return name.removeprefix("texpr.")


class Program:
    """`others` gathers one for each imported file, which they all share."""

    def __init__(self, file: File, dtype: DType, others: dict[File, "Program"] | None = None):
        self.dtype, self.own = dtype, _by_name(file.items)
        self.forward_passes = [made for item in file.items if (made := forward_pass_of(item, self.own))]
        self.own |= _by_name(self.forward_passes)
        self._others = others = {} if others is None else others
        self._seen, self._rivals = dict[str, tree.Item](), dict[str, tree.Item]()
        self.homes: dict[tree.Node | None, Program] = dict.fromkeys(self.own.values(), self)
        self._bulks: dict[tree.Function, Bulk] = {}
        for imported in file.imports:
            others[imported] = others.get(imported) or Program(imported, dtype, others)
            self._import(others[imported])
        self._seen |= self.own
        self.functions = {name: item for name, item in self._seen.items() if isinstance(item, tree.Function)}
        self.externs = {name: item for name, item in self._seen.items() if isinstance(item, tree.Extern)}
        self.settings = {name: item for name, item in self._seen.items() if isinstance(item, tree.Const | tree.Tile)}
        self.surveys = {name: survey(item, self.functions) for name, item in self.functions.items() if name in self.own}
        check_calls(self.functions, self.surveys, self._bulks)
        self.words: dict[str, str] = {}
        self.defines: dict[str, Scalar | DType] = {}
        # What the consts and tile declarations have been found to be. None marks one that is at fault.
        self.constants: dict[tree.Node, Literal | Constant | DType | None] = {}

    def _import(self, other: "Program") -> None:
        self.homes |= other.homes
        self._bulks |= other._bulks
        for name, item in [*other._seen.items(), *other._rivals.items()]:
            if name not in self.own and not _are_alike(self._seen.setdefault(name, item), item):
                self._rivals[name] = item

    def builtin(self, file: str, name: str) -> tree.Function:
        """One that is written in TExpr. Nothing of this program's reaches into its file."""
        own = builtins_file(file)
        if own.items[0] not in self.homes:
            self.homes |= Program(own, self.dtype).homes
        return self.homes[own.items[0]].functions[name]

    def check_clear(self, name: str, place: Place | None) -> None:
        """For a use of the name of an item."""
        if name in self._rivals:
            notes = [f"one is at {items[name].place}" for items in (self._seen, self._rivals)]
            raise error(place, f"two imports define `{name}` differently", *notes, help="rename one, or define it here")

    def define(self, defines: Mapping[str, Define]) -> None:
        """They also hold in the imported files, but not for a const that this one hides."""
        self._check_defines(defines)
        words = {name: str(value) for name, value in defines.items() if self._is_word(name)}
        numbers = {name: _parse_define(name, value) for name, value in defines.items() if name not in words}
        for each in (self, *self._others.values()):
            hidden = {n for n, item in each.settings.items() if not _are_alike(item, self._seen[n])}
            each.words = {name: word for name, word in words.items() if name not in hidden}
            each.defines = {name: number for name, number in numbers.items() if name not in hidden}

    def _is_word(self, name: str) -> bool:
        """Whether a const of the file holds a string, a layout, a configuration or a function."""
        for _ in self.settings:  # A const may name another.
            const = self.settings.get(name)
            value = const.value if isinstance(const, tree.Const) else None
            name = tree.root_name(value) or "" if isinstance(value, tree.Name | tree.Call) else ""
            if name not in self.settings:
                is_function = isinstance(value, tree.Name) and name in {*self.functions, *self.externs, *BUILTINS}
                return isinstance(value, tree.Text | tree.Record) or name in NAMED or is_function
        return False

    def entry_points(self, name: str | None) -> list[tree.Function]:
        public = {function.name: function for function in self.functions.values() if self._is_built(function)}
        if name is None:
            return list(public.values())
        if name in public:
            return [public[name], *(own for own in self.forward_passes if own.name == name + FORWARD)]
        if made := [own for own in self.forward_passes if own.name.removesuffix(FORWARD) + BACKWARD == name]:
            return made
        if name in self.surveys:
            raise error(self.functions[name].place, f"`{name}` is not an entry point", help="declare it as `pub fn`")
        note = f"the entry points are {listed(public)}" if public else "the file has none"
        raise error(None, f"there is no entry point `{name}`", note, help=suggestion(name, public))

    def _is_built(self, function: tree.Function) -> bool:
        return function.is_entry_point and function.name in self.own

    def size_names(self, parameters: Sequence[tree.Parameter]) -> dict[str, tree.Name]:
        """The sizes that the shapes of `parameters` mention, each at its first place."""
        own = {parameter.name for parameter in parameters}
        sizes: dict[str, tree.Name] = {}
        for parameter in parameters:
            for node in (node for extent in parameter.dimensions or () for node in tree.descendants(extent)):
                if isinstance(node, tree.Name) and node.text not in own and node.text not in self.settings:
                    sizes.setdefault(node.text, node)
        return sizes

    def _definable(self) -> Iterator[str]:
        yield from self.settings
        for function in self.functions.values():
            home = self.homes[function]
            sizes, found = home.size_names(function.parameters), home.surveys[function.name]
            yield from sorted(found.divisors - sizes.keys())
            yield from (node.name for node in tree.descendants(function) if isinstance(node, tree.Const | tree.Tile))
            if self._is_built(function):
                yield from sizes
                marks = [mark for parameter in function.parameters for mark in parameter.marks]
                strides = [argument for mark in marks for call in mark.arguments for argument in call.children()]
                yield from (n.text for s in strides for n in tree.descendants(s) if isinstance(n, tree.Name))
                yield from (parameter.name for parameter in function.parameters if parameter.dimensions is None)

    def _check_defines(self, defines: Mapping[str, Define]) -> None:
        known = dict.fromkeys(self._definable()) if defines else {}
        for name in defines:
            if name not in known:
                note = f"`-D` can set {listed(list(known)[:20])}" if known else "the file has nothing that `-D` can set"
                message = f"`-D {name}` names no const, size, scalar parameter or tile parameter"
                raise error(None, message, note, help=suggestion(name, known))


def _by_name(items: Sequence[tree.Item]) -> dict[str, tree.Item]:
    named, faults = dict[str, tree.Item](), []
    for item in items:
        if (first := named.setdefault(item.name, item)) is not item:
            note = f"the first is at {first.place}"
            faults.append(Diagnostic(f"`{item.name}` is defined twice", item.place, (note,)))
    if faults:
        raise CompileError(faults[: limits.ERRORS])
    return named


def _are_alike(one: tree.Item, other: tree.Item) -> bool:
    values = [item.value for item in (one, other) if isinstance(item, tree.Const)]
    numbers = [repr(value.value) for value in values if isinstance(value, tree.Number)]
    return one is other or (len(numbers) == 2 and numbers[0] == numbers[1])


def _parse_define(name: str, value: Define) -> Scalar | DType:
    text = str(value).strip()
    if isinstance(value, bool):
        text = text.lower()
    if text in TYPES:
        return TYPES[text]
    digits = text[1:] if text.startswith(("-", "+")) else text
    try:
        scalar = CONSTANTS.get(digits) or Literal(parse_number(digits, None))
    except CompileError:
        raise error(None, f"`-D {name}={text[:40]}` needs a number, `true`, `false` or a type") from None
    return Literal(-scalar.number) if text.startswith("-") and isinstance(scalar, Literal) else scalar
