"""Parse the spec of each named op, and write the tables that `Named.inc` and `texpr_mlir.dialect.specs` read.

The build runs this as `generate_specs.py RECORDS.json DIALECT_FOLDER OUTPUT_FOLDER`. A bad spec fails it.
"""

import json
import pprint
import sys
import types
from dataclasses import replace
from pathlib import Path
from typing import Any

# These packages import the dialect that is being built. The parser inside them does not, so it is reached past them.
for _name in ("texpr_mlir", "texpr_mlir.frontend"):
    sys.modules[_name] = types.ModuleType(_name)
    sys.modules[_name].__path__ = [str(Path(__file__).resolve().parents[1].joinpath("python", *_name.split(".")))]

from texpr_mlir.base.dtypes import DType  # noqa: E402
from texpr_mlir.base.errors import CompileError, Place  # noqa: E402
from texpr_mlir.frontend.syntax import tree  # noqa: E402
from texpr_mlir.frontend.syntax.parser import parse  # noqa: E402
from texpr_mlir.frontend.wording import counted, error  # noqa: E402

DOTS = "..."
COMBINERS = {"": None, "+": "add", "*": "mul", "max": "max", "min": "min", "&": "and", "|": "or", "^": "xor"}
ARITHMETIC = {"+": "add", "-": "sub", "*": "mul", "/": "div", "%": "rem"}
COMPARISONS = {"<": "lt", "<=": "le", ">": "gt", ">=": "ge", "==": "eq", "!=": "ne"}
BITWISE = {"&": "and", "|": "or", "^": "xor", "<<": "shl", ">>": "shr"}
ON_INTEGERS = {*BITWISE.values(), "not", "popcount", "clz", "cdiv"}
_UNARY = """abs floor ceil round sqrt rsqrt exp exp2 expm1 log log2 log1p sin cos tanh erf sigmoid relu silu gelu
gelu_tanh isnan isinf popcount clz"""
ARITIES = dict.fromkeys(_UNARY.split(), 1) | {"min": 2, "max": 2, "pow": 2, "atan2": 2, "cdiv": 2, "fma": 3, "clamp": 3}
NUMBERS = {"inf": "inf", "nan": "nan", "true": "1", "false": "0"}

Sum = dict[str, int]  # The factor of each index, and under "" the offset.
Expression = tuple[Any, ...]  # As `texpr_mlir.dialect.specs` describes it.


class Reader:
    """Takes one comprehension apart."""

    def __init__(self, statement: tree.Assignment):
        self.statement = statement
        self.output = statement.name
        self.inputs: list[str] = []
        self.reads: list[tuple[int, list[Sum]]] = []
        self.needs_integers = False
        self.places: dict[str, Place] = {}  # Of the indices, those on the left first.
        self._read_left()
        self.kept = list(self.places)
        for node in tree.descendants(statement.value):
            if isinstance(node, tree.Call) and self._is_read(node):
                for argument in node.arguments:
                    self._sum(argument)
        self.ranges = dict(map(self._range, statement.ranges))
        self.body = self._expression(statement.value)

    def _read_left(self) -> None:
        target = self.statement.target
        if isinstance(target, tree.Subscripted):
            raise error(target.place, "the left side of a spec takes round brackets")
        for node in target.arguments if isinstance(target, tree.Call) else ():
            if not isinstance(node, tree.Name | tree.Dots) or tree.spell(node) in self.places:
                raise error(node.place, "the left side of a spec takes only distinct plain indices")
            self.places[tree.spell(node)] = node.place

    def _is_read(self, node: tree.Call) -> bool:
        if node.name in ("pad", "bitcast", "cumsum"):
            raise error(node.place, f"a spec cannot use `{node.name}`")
        return node.name not in ARITIES and node.name not in list(DType)

    def _sum(self, node: tree.Node, *, whole: bool = True) -> Sum:
        if isinstance(node, tree.Name) or (isinstance(node, tree.Dots) and whole):
            self.places.setdefault(tree.spell(node), node.place)
            return {tree.spell(node): 1}
        if isinstance(node, tree.Number) and isinstance(node.value, int) and node.value < 2**31:
            return {"": node.value}
        if isinstance(node, tree.Chain) and {symbol for symbol, _ in node.operators} in ({"+"}, {"*"}):
            total, *rest = (self._sum(operand, whole=False) for operand in node.operands)
            for other in rest:
                if node.operators[0][0] == "+":
                    total = {name: total.get(name, 0) + other.get(name, 0) for name in total | other}
                    continue
                total, other = (other, total) if total.keys() == {""} else (total, other)
                if other.keys() != {""}:
                    raise error(node.place, "a subscript of a spec cannot multiply two indices")
                total = {name: factor * other[""] for name, factor in total.items()}
            return total
        raise error(node.place, "a subscript of a spec is a sum of indices, each times a literal, plus a literal")

    def _range(self, node: tree.Range) -> tuple[str, int]:
        lower, upper = (bound.value if isinstance(bound, tree.Number) else None for bound in (node.lower, node.upper))
        if lower != 0 or not isinstance(upper, int) or upper >= 2**31:
            raise error(node.place, "a range in a spec runs from 0 to a literal")
        self.places.setdefault(node.index, node.place)
        return node.index, upper

    def _read(self, node: tree.Node, name: str, arguments: tuple[tree.Node, ...]) -> Expression:
        if name == self.output:
            raise error(node.place, f"a spec cannot read its output `{name}`", help="combine with it, as `+=` does")
        if name in self.places:
            raise error(node.place, f"`{name}` is both an index and a tensor")
        if name not in self.inputs:
            self.inputs.append(name)
        read = self.inputs.index(name), [self._sum(argument) for argument in arguments]
        ranks = {(len(sums), sums.count({DOTS: 1})) for operand, sums in [*self.reads, read] if operand == read[0]}
        if len(ranks) > 1:
            raise error(node.place, f"`{name}` is read with two different ranks")
        if ranks.pop()[1] > 1:
            raise error(node.place, f"`{name}` has more than one `...`")
        if read not in self.reads:
            self.reads.append(read)
        return "read", self.reads.index(read)

    def _apply(self, function: str, *operands: Expression) -> Expression:
        self.needs_integers |= function in ON_INTEGERS
        return function, *operands

    def _expression(self, node: tree.Node) -> Expression:
        match node:
            case tree.Number():
                return "number", repr(node.value)
            case tree.Name() if node.text in self.places:
                return "index", list(self.places).index(node.text)
            case tree.Name():
                return ("number", NUMBERS[node.text]) if node.text in NUMBERS else self._read(node, node.text, ())
            case tree.Call() if self._is_read(node):
                return self._read(node, node.name, node.arguments)
            case tree.Call():
                return self._call(node, [self._expression(argument) for argument in node.arguments])
            case tree.Prefixed():
                return self._prefixed(node.operator, self._expression(node.operand))
            case tree.Conditional():
                condition, then, otherwise = map(self._expression, node.children())
                return "select", ("convert", "bool", condition), then, otherwise
            case tree.Chain():
                total, *rest = map(self._expression, node.operands)
                for (symbol, _), operand in zip(node.operators, rest, strict=True):
                    if symbol in ("&&", "||"):
                        total = BITWISE[symbol[0]], ("convert", "bool", total), ("convert", "bool", operand)
                    else:
                        total = self._apply((ARITHMETIC | COMPARISONS | BITWISE)[symbol], total, operand)
                return total
        raise error(node.place, f"a spec cannot hold `{tree.spell(node)}`")

    def _prefixed(self, symbol: str, operand: Expression) -> Expression:
        if symbol == "!":
            return "not", ("convert", "bool", operand)
        if symbol == "-" and operand[0] == "number":
            return "number", f"-{operand[1]}".removeprefix("--")
        return operand if symbol == "+" else self._apply("neg" if symbol == "-" else "not", operand)

    def _call(self, node: tree.Call, operands: list[Expression]) -> Expression:
        arity = ARITIES.get(node.name, 1)
        if len(operands) != arity:
            raise error(node.place, f"`{node.name}` takes {counted(arity, 'argument')}, but is given {len(operands)}")
        if node.name == "relu":
            return "max", operands[0], ("number", "0")
        if node.name == "clamp":
            return "min", ("max", operands[0], operands[1]), operands[2]
        return self._apply(node.name, *operands) if node.name in ARITIES else ("convert", node.name, operands[0])

    def needs_output(self) -> bool:
        """Whether some index gets no range from the inputs, round by round as in the language."""
        sums = [item for _, subscripts in self.reads for item in subscripts]
        settled = {name for name in self.places if name in self.ranges or {name: 1} in sums}
        for name, place in self.places.items():
            if name not in settled and name not in self.kept:
                raise error(place, f"cannot infer the range of index `{name}`", help=f"add `where {name} in 0:...`")
        for _ in self.places:
            unsettled = [{name for name, factor in item.items() if name and factor} - settled for item in sums]
            settled |= {name for names in unsettled if len(names) == 1 for name in names}
        return settled != self.places.keys()


def read_spec(text: str, place: Place) -> dict[str, Any]:
    # The header takes a line of its own, so that the spec's places need only be shifted.
    try:
        items = parse(f"fn spec() {{\n{text}\n}}", place.file)
        statements = items[0].body.statements if len(items) == 1 and isinstance(items[0], tree.Function) else ()
        if len(statements) != 1 or not isinstance(statements[0], tree.Assignment) or statements[0].exists:
            raise error(None, "a spec is one comprehension, such as `C(i, j) +=! A(i, k) * B(k, j)`")
        return _describe(statements[0])
    except CompileError as failure:
        raise CompileError(replace(d, place=_shifted(d.place, place, text)) for d in failure.diagnostics) from None


def _shifted(within: Place | None, start: Place, text: str) -> Place:
    if within is None or not 2 <= within.line <= text.count("\n") + 2:
        return start
    column = within.column + (start.column - 1 if within.line == 2 else 0)
    return Place(start.file, start.line + within.line - 2, column)


def _describe(statement: tree.Assignment) -> dict[str, Any]:
    symbol = statement.operator.partition("=")[0]
    if symbol not in COMBINERS:
        choices = ", ".join(f"`{name}=`" for name in COMBINERS)
        raise error(statement.operator_place, f"a spec cannot use `{statement.operator}`", f"it can use {choices}")
    reader = Reader(statement)
    indices = list(reader.places)
    if not symbol and indices != reader.kept:
        name = indices[len(reader.kept)]
        raise error(reader.places[name], f"index `{name}` is only on the right of `=`", help="to sum, write `+=!`")
    resets = not symbol or statement.operator.endswith("!")
    return {
        "inputs": tuple(reader.inputs),
        "output": reader.output,
        "indices": tuple(indices),
        "kept": len(reader.kept),
        "ranges": tuple(map(reader.ranges.get, indices)),
        "reads": [
            (operand, [(tuple(item.get(name, 0) for name in indices), item.get("", 0)) for item in subscripts])
            for operand, subscripts in reader.reads
        ],
        "body": reader.body,
        "combiner": COMBINERS[symbol],
        "resets": resets,
        "needs_output": reader.needs_output() or not resets,
        "needs_integers": reader.needs_integers or symbol in BITWISE,
    }


def _place_of(record: dict[str, Any], folder: Path) -> tuple[Place, str]:
    """Where the record's spec starts, or else the record itself; and the text of that file."""
    name, line = record["!locs"][0].rsplit(":", 1)
    path = next(folder.rglob(Path(name).name))
    source = path.read_text(encoding="utf-8")
    start = sum(len(text) + 1 for text in source.split("\n")[: int(line) - 1])
    found = source.find(record["spec"], start) if record["spec"] else -1
    at = start if found < 0 else found
    return Place(str(path), source.count("\n", 0, at) + 1, at - source.rfind("\n", 0, at)), source


def _braces(value: Any) -> str:
    """As a C++ initialiser."""
    return f"{{{', '.join(map(_braces, value))}}}" if isinstance(value, tuple | list) else json.dumps(value)


def _row(spec: dict[str, Any]) -> str:
    indices = spec["indices"]
    written = [([int(other == index) for other in indices], 0) for index in indices[: spec["kept"]]]
    names = spec["name"], spec["text"], (*spec["inputs"], spec["output"]), indices
    ranges = [-1 if extent is None else extent for extent in spec["ranges"]]
    accesses = [*spec["reads"], (len(spec["inputs"]), written)]
    dots = indices.index(DOTS) if DOTS in indices else -1
    flags = spec["combiner"] is not None, spec["resets"], spec["needs_output"], spec["needs_integers"]
    return _braces((*names, ranges, accesses, dots, *flags)) + ",\n"


def main(records_path: Path, folder: Path, output: Path) -> int:
    records = json.loads(records_path.read_text(encoding="utf-8"))
    named = [records[name] for name in records["!instanceof"]["TExpr_NamedOp"]]
    placed = sorted(((*_place_of(r, folder), r) for r in named), key=lambda item: (item[0].file, item[0].line))
    specs = []
    for place, source, record in placed:
        text = record["spec"] or ""
        try:
            header = {"name": record["opName"], "text": " ".join(text.split()), "summary": record["summary"]}
            specs.append(header | read_spec(text, place))
        except CompileError as failure:
            print(CompileError(failure.diagnostics, {place.file: source}), file=sys.stderr)
    if len(specs) < len(named):
        return 1
    (output / "Specs.inc").write_text("".join(map(_row, specs)), encoding="utf-8")
    table = pprint.pformat(specs, width=120, compact=True, sort_dicts=False)
    (output / "_specs_gen.py").write_text(f"# Generated by generate_specs.py.\nSPECS = {table}\n", encoding="utf-8")
    return 0


if __name__ == "__main__":
    sys.exit(main(*map(Path, sys.argv[1:])))
