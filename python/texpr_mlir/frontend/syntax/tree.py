"""The syntax tree. Nodes compare by identity."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import ClassVar

from texpr_mlir.base.errors import Place

PRECEDENCE = {
    symbol: level
    for level, symbols in enumerate(["||", "&&", "|", "^", "&", "== !=", "< <= > >=", "<< >>", "+ -", "* / %"], 1)
    for symbol in symbols.split()
}


@dataclass(frozen=True, eq=False)
class Node:
    place: Place
    marks: tuple["Mark", ...] = field(default=(), kw_only=True)
    levels: ClassVar[int] = 1  # What the node adds to the depth of nesting.

    def children(self) -> Iterator["Node"]:
        for part in vars(self).values():
            if isinstance(part, Node):
                yield part
            elif isinstance(part, tuple):
                yield from (item for item in part if isinstance(item, Node))

    def has_mark(self, name: str) -> bool:
        return any(mark.name == name for mark in self.marks)


@dataclass(frozen=True, eq=False)
class Mark(Node):
    """`@name(arguments)` before a statement or a function, or `name = argument` in braces."""

    name: str
    arguments: tuple[Node, ...] = ()


@dataclass(frozen=True, eq=False)
class Record(Node):
    """Marks in braces."""


@dataclass(frozen=True, eq=False)
class Text(Node):
    value: str


def descendants(root: Node) -> Iterator[Node]:
    """`root` and everything in it, in the order of the text."""
    pending = [root]
    while pending:
        yield (node := pending.pop())
        pending += reversed(list(node.children()))


@dataclass(frozen=True, eq=False)
class Name(Node):
    text: str


@dataclass(frozen=True, eq=False)
class Number(Node):
    """An integer that `is_wide`, as Python's are, is an `i64` if nothing gives it a type."""

    value: int | float
    is_wide: bool = False


@dataclass(frozen=True, eq=False)
class Dots(Node):
    """`...`"""


@dataclass(frozen=True, eq=False)
class Unknown(Node):
    """`?`"""


@dataclass(frozen=True, eq=False)
class Prefixed(Node):
    operator: str
    operand: Node


@dataclass(frozen=True, eq=False)
class Chain(Node):
    """Operands joined by operators of one precedence. It is flat, so that a long sum is not a deep tree."""

    operands: tuple[Node, ...]
    operators: tuple[tuple[str, Place], ...]


@dataclass(frozen=True, eq=False)
class Conditional(Node):
    condition: Node
    then: Node
    otherwise: Node


@dataclass(frozen=True, eq=False)
class Call(Node):
    """`name(...)`: a call, a conversion or a read, according to what the name is."""

    name: str
    arguments: tuple[Node, ...]


@dataclass(frozen=True, eq=False)
class Group(Node):
    """Two or more expressions in round brackets."""

    items: tuple[Node, ...]


@dataclass(frozen=True, eq=False)
class Slice(Node):
    """`lower : upper`, or `lower +: upper` if that `is_length`."""

    lower: Node | None
    upper: Node | None
    is_length: bool = False


@dataclass(frozen=True, eq=False)
class Edged(Node):
    """A subscript, and what it does outside its dimension."""

    subscript: Node
    edge: str


@dataclass(frozen=True, eq=False)
class Subscripted(Node):
    base: Node
    subscripts: tuple[Node, ...]
    pad: Node | None = None


@dataclass(frozen=True, eq=False)
class Indexed(Node):
    """A slice with a comprehension's round brackets after it."""

    base: Subscripted
    arguments: tuple[Node, ...]


@dataclass(frozen=True, eq=False)
class InlinePtx(Node):
    """The template is the first argument."""

    arguments: tuple[Node, ...]
    result: Name | None


@dataclass(frozen=True, eq=False)
class Applied(Node):
    """A built-in, or an operator of Python's, that no name can hide. Like the next three, only Python writes it."""

    function: str
    arguments: tuple[Node, ...]


@dataclass(frozen=True, eq=False)
class Converted(Node):
    element: Name
    operand: Node


@dataclass(frozen=True, eq=False)
class TypeOf(Name):
    """Stands where the name of a type can."""

    operand: Node


@dataclass(frozen=True, eq=False)
class ExtentOf(Node):
    tensor: Node
    dimension: int


@dataclass(frozen=True, eq=False)
class Type(Node):
    """A scalar type has no dimensions at all; a tensor of rank 0 has an empty tuple."""

    element: Name | None
    dimensions: tuple[Node, ...] | None


@dataclass(frozen=True, eq=False)
class Block(Node):
    statements: tuple[Node, ...]
    levels: ClassVar[int] = 0


@dataclass(frozen=True, eq=False)
class BlockValue(Node):
    """`({ statements; value })`"""

    block: Block


@dataclass(frozen=True, eq=False)
class Let(Node):
    name: str
    type: Type | None
    level: Name | None
    value: Node | None


@dataclass(frozen=True, eq=False)
class LetSeveral(Node):
    names: tuple[Name, ...]
    value: Node


@dataclass(frozen=True, eq=False)
class Range(Node):
    index: str
    lower: Node
    upper: Node


@dataclass(frozen=True, eq=False)
class Assignment(Node):
    """`exists` holds the reads of Tensor Comprehensions' `where exists`, which only give indices their ranges."""

    target: Name | Call | Subscripted | Indexed
    operator: str
    operator_place: Place
    value: Node
    ranges: tuple[Range, ...]
    exists: tuple[Node, ...]

    @property
    def name(self) -> str:
        """The tensor or variable that is written."""
        name = root_name(self.target)
        assert name is not None, "the parser refuses any other target"
        return name


def root_name(node: Node) -> str | None:
    """`t` in `t`, `t(i)` or `t[i, :][j]`."""
    while isinstance(node, Subscripted | Indexed):
        node = node.base
    return node.text if isinstance(node, Name) else node.name if isinstance(node, Call) else None


@dataclass(frozen=True, eq=False)
class Evaluation(Node):
    value: Node


@dataclass(frozen=True, eq=False)
class Require(Node):
    condition: Node
    message: str | None = None


@dataclass(frozen=True, eq=False)
class Break(Node):
    pass


@dataclass(frozen=True, eq=False)
class Return(Node):
    values: tuple[Node, ...]


@dataclass(frozen=True, eq=False)
class Loop(Node):
    """`bounds` is `lo:hi:step` or a part of it; several extents come as one `Group`."""

    is_parallel: bool
    bounds: tuple[Node, ...]
    indices: tuple[Name, ...]
    body: Block


@dataclass(frozen=True, eq=False)
class If(Node):
    condition: Node
    then: Block
    otherwise: Block | None


@dataclass(frozen=True, eq=False)
class While(Node):
    condition: Node
    body: Block


@dataclass(frozen=True, eq=False)
class Turn(Node):
    """`produce` or `consume`, or `drain`, which has no body."""

    keyword: str
    rings: tuple[Name, ...]
    body: Block | None


@dataclass(frozen=True, eq=False)
class Const(Node):
    name: str
    value: Node


@dataclass(frozen=True, eq=False)
class Tile(Node):
    name: str
    choices: tuple[Node, ...]


@dataclass(frozen=True, eq=False)
class Parameter(Node):
    """A parameter or a result. An unnamed result has an empty name, and outside its function is called `label`."""

    name: str
    type: Type | None
    is_mut: bool = False
    label: str = "out"

    @property
    def dimensions(self) -> tuple[Node, ...] | None:
        return self.type.dimensions if self.type else None

    @property
    def is_size(self) -> bool:
        element = self.type.element if self.type else None
        return element is not None and element.text == "size" and self.dimensions is None


@dataclass(frozen=True, eq=False)
class Function(Node):
    name: str
    parameters: tuple[Parameter, ...]
    results: tuple[Parameter, ...]
    body: Block
    is_entry_point: bool
    is_def: bool


@dataclass(frozen=True, eq=False)
class Extern(Node):
    """A device function of a CUDA C++ file, whose path starts from the folder of the source."""

    name: str
    parameters: tuple[Parameter, ...]
    result: Type | None
    path: str


@dataclass(frozen=True, eq=False)
class Import(Node):
    path: str


Item = Function | Extern | Const | Tile


def spell_names(mark: Mark) -> list[str]:
    """The arguments of a mark. A schedule has them in one string."""
    return [
        name for item in mark.arguments for name in (item.value.split(",") if isinstance(item, Text) else [spell(item)])
    ]


def spell(node: Node | None, precedence: int = 0) -> str:
    """An expression as text, in brackets if it binds less tightly than `precedence`."""
    match node:
        case Name():
            return node.text
        case Number():
            return str(node.value)
        case Unknown():
            return "?"
        case Dots():
            return "..."
        case Prefixed():
            return node.operator + spell(node.operand, 11)
        case Call():
            return f"{node.name}({', '.join(map(spell, node.arguments))})"
        case Applied() if not node.function.isidentifier() and len(node.arguments) == 2:
            own, text = 0, f" {node.function.split()[-1]} ".join(spell(argument, 11) for argument in node.arguments)
        case Applied():
            return f"{node.function}({', '.join(map(spell, node.arguments))})"
        case Converted():
            return f"{node.element.text}({spell(node.operand)})"
        case ExtentOf():
            return f"{spell(node.tensor, 12)}.shape[{node.dimension}]"
        case Group():
            return f"({', '.join(map(spell, node.items))})"
        case Subscripted():
            return f"{spell(node.base, 12)}[{', '.join(map(spell, node.subscripts))}]"
        case Slice():
            return f"{spell(node.lower)}{' +: ' if node.is_length else ':'}{spell(node.upper)}"
        case Edged():
            return f"{spell(node.subscript)} {node.edge}"
        case Indexed():
            return f"{spell(node.base)}({', '.join(map(spell, node.arguments))})"
        case Conditional():
            own, text = 0, f"{spell(node.condition, 1)} ? {spell(node.then)} : {spell(node.otherwise)}"
        case Chain():
            own = PRECEDENCE[node.operators[0][0]]
            rest = zip(node.operators, node.operands[1:], strict=True)
            text = spell(node.operands[0], own) + "".join(f" {op} {spell(item, own + 1)}" for (op, _), item in rest)
        case _:
            return ""
    return f"({text})" if own < precedence else text
