"""Parses PTX. It expects text that `ptxas` accepts, and reports what it does not understand."""

import re
from dataclasses import dataclass, field
from math import prod
from pathlib import PurePath

from texpr_mlir.base.errors import Place
from texpr_mlir.sim.faults import Fault, Site
from texpr_mlir.sim.ptx.types import TYPES, Type, parse_integer


@dataclass(frozen=True)
class Variable:
    """`size_bytes` is 0 for dynamic shared memory. `initial` holds the text of each element."""

    name: str
    space: str
    type: Type
    size_bytes: int
    alignment_bytes: int
    initial: tuple[str, ...] = ()


@dataclass(frozen=True)
class Registers:
    """`.reg`: a name, or with `numbered` the prefix of a range such as `%r<9>`."""

    name: str
    type: Type
    numbered: bool


@dataclass(frozen=True)
class Label:
    """`targets` is set for the table of a `brx.idx`."""

    name: str
    targets: tuple[str, ...] | None = None


@dataclass(frozen=True)
class Instruction:
    site: Site
    guard: str | None
    operands: tuple[str, ...]


Scope = list["Variable | Registers | Label | Instruction | Scope"]


@dataclass(frozen=True)
class Function:
    """`tuning` holds the performance directives, such as `reqntid`, with their values."""

    name: str
    is_entry: bool
    results: tuple[Variable, ...]
    parameters: tuple[Variable, ...]
    tuning: dict[str, tuple[int, ...]]
    body: Scope


@dataclass(eq=False)
class Module:
    target: str = ""
    variables: dict[str, Variable] = field(default_factory=dict)
    functions: dict[str, Function] = field(default_factory=dict)


_COMMENT = re.compile(r'("(?:[^"\\\n]|\\.)*")|//[^\n]*|/\*.*?\*/', re.S)
_FILE = re.compile(r'^\s*\.file\s+(\d+)\s+"((?:[^"\\]|\\.)*)"(?:[ \t]+"((?:[^"\\]|\\.)*)")?', re.M)
_STATEMENT = re.compile(
    r"""\s*(?:
        (?P<instruction>(?:@(?P<guard>!?[\w$%]+)\s+)?(?P<opcode>[a-z]\w*(?:\.(?:\w|::)+)*)(?![\w$]*\s*:)
            (?P<operands>[^;]*);)
      | (?P<loc>\.loc\s+(?P<file>\d+)\s+(?P<line>\d+)\s+(?P<column>\d+)[^\n]*)
      | (?P<label>(?P<name>[\w$%]+)\s*:(?:\s*\.branchtargets(?P<targets>[^;]*);)?)
      | (?P<open>\{) | (?P<close>\})
      | (?P<target>\.target\s+(?P<arch>\w+)[^\n]*)
      | (?P<used>\.pragma\s*"used_bytes_mask\s+(?P<mask>\w+)"\s*;)
      | (?P<ignored>\.(?:version|address_size|file)\b[^\n]*|\.pragma[^;]*;|\.section[^{]*\{[^}]*\})
      | (?P<function>(?:\.(?:visible|weak|extern)\s+)*\.(?P<kind>entry|func)\s*(?:\((?P<results>[^)]*)\))?\s*
            (?P<symbol>[\w$%]+)\s*(?:\((?P<parameters>[^)]*)\))?(?P<tuning>(?:\.pragma[^;]*;|[^{;])*)[{;])
      | (?P<declaration>\.[^;]*;)
      | (?P<unknown>\S+)
    )""",
    re.X,
)
_OPERAND = re.compile(r"\[[^\]]*\]|\{[^}]*\}|\([^)]*\)|[^,]+")


def parse(text: str, path: str) -> Module:
    text = _COMMENT.sub(lambda match: match[1] or "\n" * match[0].count("\n"), text)
    files = {match[1]: _file_name(match[2], match[3]) for match in _FILE.finditer(text)}
    module = Module()
    scopes: list[Scope] = []
    source: Place | None = None
    used_bytes: int | None = None
    line, counted = 1, 0
    for match in _STATEMENT.finditer(text.rstrip()):
        kind = match.lastgroup
        assert kind is not None
        start = match.start(kind)
        line, counted = line + text.count("\n", counted, start), start
        place = Place(path, line, start - text.rfind("\n", 0, start))
        try:
            if kind == "instruction" and scopes:
                operands = tuple(_OPERAND.findall("".join(match["operands"].split())))
                site, used_bytes = Site(match["opcode"], place, source, used_bytes), None
                scopes[-1].append(Instruction(site, match["guard"], operands))
            elif kind == "used":
                used_bytes = parse_integer(match["mask"])
            elif kind == "loc":
                # Line 0 marks code that has no one source; its neighbour's is a better guess than none.
                if int(match["line"]) and match["file"] in files:
                    source = Place(files[match["file"]], int(match["line"]), max(1, int(match["column"])))
            elif kind == "label" and scopes:
                targets = match["targets"] and tuple(match["targets"].replace(",", " ").split())
                scopes[-1].append(Label(match["name"], targets or None))
            elif kind == "open" and scopes:
                inner: Scope = []
                scopes[-1].append(inner)
                scopes.append(inner)
            elif kind == "close" and scopes:
                scopes.pop()
            elif kind == "target":
                module.target = match["arch"]
            elif kind == "function":
                if match[0].endswith("{"):
                    function = module.functions[match["symbol"]] = _function(match)
                    scopes, source = [function.body], None
            elif kind == "declaration" and scopes:
                scopes[-1] += _declaration(match[kind][:-1])
            elif kind == "declaration":
                variable = _variable(match[kind][:-1])
                module.variables[variable.name] = variable
            elif kind != "ignored":
                raise Fault(f"the simulator cannot parse `{match[kind]}`")
        except Fault as fault:
            fault.site = Site("", place)
            raise
    return module


def _file_name(first: str, second: str | None) -> str:
    name = str(PurePath(first, second)) if second else first
    # LLVM writes the bytes of anything but printable ASCII as octal escapes.
    return name.encode().decode("unicode_escape").encode("latin-1").decode(errors="replace")


def _function(match: re.Match[str]) -> Function:
    def variables(text: str | None) -> tuple[Variable, ...]:
        return tuple(_variable(part) for part in (text or "").split(",") if part.strip())

    directives = re.findall(r"\.(\w+)([\d\s,]*)", match["tuning"])
    tuning = {name: tuple(map(int, re.findall(r"\d+", values))) for name, values in directives}
    is_entry = match["kind"] == "entry"
    return Function(match["symbol"], is_entry, variables(match["results"]), variables(match["parameters"]), tuning, [])


def _declaration(text: str) -> Scope:
    match = re.fullmatch(r"\.reg\s*\.(\w+)\s+([^.]*)", text)
    if not match or match[1] not in TYPES:
        return [_variable(text)]
    names = re.findall(r"([\w$%]+)\s*(<\s*\d+\s*>)?", match[2])
    return [Registers(name, TYPES[match[1]], bool(count)) for name, count in names]


def _variable(text: str) -> Variable:
    head, _, initialiser = text.partition("=")
    match = re.fullmatch(r"\s*((?:\.\w+\s*(?:\d+\s+)?)+)([\w$%]+)\s*((?:\[\s*\w*\s*\]\s*)*)", head)
    words = re.findall(r"\w+", match[1]) if match else []
    space = next((word for word in words if word in ("global", "const", "shared", "local", "param")), None)
    type = next((TYPES[word] for word in words if word in TYPES), None)
    if not (match and space and type):
        raise Fault(f"the simulator cannot parse the declaration `{' '.join(head.split())}`")
    initial = tuple(re.sub(r"[{},]", " ", initialiser).split())
    extents = [parse_integer(extent) if extent else len(initial) for extent in re.findall(r"\[\s*(\w*)", match[3])]
    element_bytes = type.size_bytes * (4 if "v4" in words else 2 if "v2" in words else 1)
    # After `.ptr`, an alignment is that of the memory pointed to.
    own = words[: words.index("ptr")] if "ptr" in words else words
    alignment_bytes = int(own[own.index("align") + 1]) if "align" in own else element_bytes
    return Variable(match[2], space, type, element_bytes * prod(extents), alignment_bytes, initial)
