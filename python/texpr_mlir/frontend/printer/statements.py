"""Print functions and their statements."""

from collections.abc import Container, Mapping, Sequence

from mlir import ir
from mlir.dialects import func, scf

from texpr_mlir.analysis.accesses import accesses_of
from texpr_mlir.analysis.invariance import slice_of
from texpr_mlir.base.dtypes import DType
from texpr_mlir.dialect import ops, spelling
from texpr_mlir.dialect.attributes import ATTRIBUTES, PREFIX, TILE_MARKS, Form, choice_of
from texpr_mlir.dialect.buffers import extents_of
from texpr_mlir.dialect.describe import buffer_name, name_of
from texpr_mlir.dialect.indices import is_literal
from texpr_mlir.dialect.instructions import BARRIERS, EXTERN_PREFIX
from texpr_mlir.dialect.ops import Kind, Scope, defining_op, labels_of, literal_of
from texpr_mlir.dialect.places import error_at
from texpr_mlir.dialect.signature import Role, arguments_of, strides_of
from texpr_mlir.dialect.structured import GenericOp, IndexOp, Structured
from texpr_mlir.dialect.traverse import blocks_of, nested, users_of
from texpr_mlir.dialect.types import Index, dtype_of, is_buffer, is_index
from texpr_mlir.frontend.builder.scalars import widened
from texpr_mlir.frontend.printer.expressions import BITS, Expressions, Text, choice, string
from texpr_mlir.frontend.printer.lines import Item, lines_of, on_one_line
from texpr_mlir.frontend.printer.names import Names, quoted
from texpr_mlir.frontend.printer.values import Uses, gives_value, is_constant, is_window, wishes_for
from texpr_mlir.frontend.printer.variants import counting_ops, free_values, needs_constants, parameter_for

_OPERATORS = {
    Kind.ADD: "+",
    Kind.MUL: "*",
    Kind.AND: "&",
    Kind.OR: "|",
    Kind.XOR: "^",
    Kind.MIN: "min",
    Kind.MAX: "max",
}
_INDICES = tuple("ijklmpq")


def print_schedules(schedules: Mapping[str, Sequence[func.FuncOp]], *, bound: bool) -> str:
    """The entry points, for each architecture."""
    functions = [(function, arch) for arch, own in schedules.items() for function in own]
    given, parts = externs_of([function for function, _ in functions])
    file = Names({*given, *(argument.name for function, _ in functions for argument, _ in arguments_of(function))})
    for function, arch in functions:
        parts += map(lines_of, Printer(function, given, file, bound=bound).function(arch))
    return "\n\n".join("\n".join(lines) for lines in parts) + "\n"


def externs_of(functions: Sequence[func.FuncOp]) -> tuple[set[str], list[list[str]]]:
    """The names of the file's functions, and the lines that declare those that are `extern`."""
    calls = [op for function in functions for op in nested(function, ops.InstructionOp)]
    externs = {
        op.callee.value.removeprefix(EXTERN_PREFIX): op for op in calls if op.callee.value.startswith(EXTERN_PREFIX)
    }
    given = {*externs, *(function.sym_name.value for function in functions)}
    return given, [[_extern(name, op) for name, op in externs.items()]] if externs else []


def _extern(name: str, op: ops.InstructionOp) -> str:
    parameters = [
        f"{'mut ' * op.may_write(at)}x{at}: {dtype_of(value.type)}{'[...]' * is_buffer(value)}"
        for at, value in enumerate(op.inputs)
    ]
    result = "" if op.output is None else f": {dtype_of(op.output.type)}"
    return f"extern fn {quoted(name)}({', '.join(parameters)}){result} from {string(op.text.value)}"


class Printer:
    def __init__(self, function: func.FuncOp, given: set[str], file: Names, *, bound: bool):
        """`file` names what stands outside every function. A `bound` schedule has each statement on a line."""
        self._function, self._arguments, self._given, self._file, self._bound = (
            function,
            arguments_of(function),
            given,
            file,
            bound,
        )
        self._names = Names({*given, *(argument.name for argument, _ in self._arguments)}, file)
        self._calls: dict[ir.OpView, tuple[str, dict[str, str]]] = {}  # Of a kernel: its function, and its constants.
        self._values = Expressions(self._names)
        self._indices: list[str] = []  # Of the tile statement that is being printed.

    def function(self, arch: str | None) -> list[list[Item]]:
        """The constants of its tile kernels, the functions that their variants share, and then itself."""
        parts = self._shared_parts()
        for argument, value in self._arguments:
            has_label = argument.label is not None and self._names.is_free(argument.label)
            self._names.of[value] = self._names.new(argument.label or "") if has_label else quoted(argument.name)
        parameters, results = [], []
        for argument, value in self._arguments:
            name = self._names.of[value]
            text = f"{name}: {'size' if argument.role is Role.SIZE else self._argument_type(value)}"
            if strides := [str(n) if isinstance(n, int) else self._names.of[n] for n in strides_of(value)]:
                text += f" {{layout = strided({', '.join(strides)})}}"
            if argument.role is Role.OUT:
                results.append(text if name == quoted(argument.name) else f"{text} {{as = {quoted(argument.name)}}}")
            elif argument.role is not Role.EXTENT:
                parameters.append("mut " * (argument.role is Role.MUT) + text + " {weight}" * argument.is_weight)
        head = f"pub fn {quoted(self._function.sym_name.value)}({', '.join(parameters)})"
        head += f": ({', '.join(results)})" if results else ""
        marks = self._marks(self._function, but=() if arch else ("differentiable", "invariant", "rows"))
        mark = (f"@schedule({arch}) " * bool(arch) + marks).rstrip()
        return [*parts, [*[mark] * bool(mark), (head, self._block(self._function.entry_block))]]

    def _shared_parts(self) -> list[list[Item]]:
        alike: dict[object, list[ops.ParOp]] = {}
        for kernel in filter(spelling.constants_of, nested(self._function, ops.ParOp)):
            text = on_one_line([self._apart(kernel, "", dict.fromkeys(TILE_MARKS, ""))])
            # A call would read the one element of a tensor with no axes, which host code cannot.
            is_apart = any(is_buffer(value) and not value.type.rank for value in free_values(kernel))
            alike.setdefault(kernel if is_apart else text, []).append(kernel)
        constants, functions = list[Item](), list[list[Item]]()
        for kernels in alike.values():
            counts = {
                name: [choice_of(kernel, name) or default for kernel in kernels] for name, default in TILE_MARKS.items()
            }
            marks = {name: name.title() for name, own in counts.items() if len(set(own)) > 1}
            name = self._file.new(f"{self._function.sym_name.value}_tiles") if len(kernels) > 1 else ""
            functions += [[self._apart(kernels[0], name, marks)]] if name else []
            for number, kernel in enumerate(kernels):
                values = spelling.constants_of(kernel) | {own: counts[mark][number] for mark, own in marks.items()}
                self._calls[kernel] = name, (names := self._file.new_together(list(values)))
                constants.append("; ".join(f"const {names[own]} = {value}" for own, value in values.items()))
        return [constants, *functions] if constants else []

    def _apart(self, kernel: ops.ParOp, name: str, marks: Mapping[str, str]) -> Item:
        """As a function, with parameters for its constants and these marks. With no name, it is only to compare."""
        own = Printer(self._function, self._given, Names(self._given), bound=False)
        own._names = own._values.names = Names(self._given)
        constants = dict.fromkeys(filter(None, [*spelling.constants_of(kernel), *marks.values()]))
        own._values.constants = {constant: own._names.new(constant) for constant in constants}
        parameters = []
        for value in free_values(kernel):
            op = defining_op(value)
            wishes = (
                [buffer_name(value)]
                if is_buffer(value) or (op is None and not is_index(value))
                else [name_of(value) or "n"]
                if op is None
                else wishes_for(op, {})
            )
            parameters.append(parameter_for(value, own._names.define(value, *(wishes if name else ["v"])), kernel))
        parameters += [f"{constant}: size" for constant in own._values.constants.values()]
        given = {mark: own._values.constants.get(constant, "") for mark, constant in marks.items()}
        return f"fn {name}({', '.join(parameters)})", own._launch(kernel, given)

    def _launch(self, op: ops.ParOp, given: Mapping[str, str]) -> list[Item]:
        """`given` has the text of some marks."""
        constants = self._values.constants
        for own in (own for own in counting_ops(op) if not is_constant(own)):
            self._values.texts[own.result] = self._values.spell(own)
        given = {**given, **({"share": constants["Share"]} if "Share" in constants else {})}
        marks = "".join(f"@{name}({text}) " for name, text in given.items()) + self._marks(op, but=given)
        assumed = " && ".join(spelling.assumptions_of(op)).format_map(constants)
        needs: list[Item] = [f"require {assumed}"] if assumed else []
        return [*needs, self._loop(op, _scope_marks(op) + marks + "par", self._extents(op))]

    def _argument_type(self, value: ir.Value) -> str:
        if not is_buffer(value):
            return str(dtype_of(value.type))
        header = Expressions(self._names)
        extents = list(map(unclamped, extents_of(value)))
        for op in slice_of([extent for extent in extents if not isinstance(extent, int)], lambda _: False):
            if not is_constant(op):
                header.texts[op.result] = header.spell(op)
        return f"{dtype_of(value.type)}[{', '.join(header.plain(extent).text for extent in extents)}]"

    def _marks(self, op: ir.OpView, but: Container[str] = ()) -> str:
        marks = []
        for name in (name.removeprefix(PREFIX) for name in op.attributes if name.startswith(PREFIX)):
            if name not in ATTRIBUTES:
                raise error_at(op, f"`{PREFIX}{name}` has no spelling in source", help="eject it with `--mlir`")
            if ((chosen := choice_of(op, name)) == 0 and name == "warps") or name in but:
                continue
            if isinstance(chosen, str):
                is_word = (
                    ATTRIBUTES[name].form is Form.WORD and quoted(chosen) == chosen and self._names.is_free(chosen)
                )
                chosen = chosen if is_word else string(chosen)
            arguments = ", ".join(map(str, chosen)) if isinstance(chosen, tuple) else chosen
            marks.append(f"@{name} " if chosen is True else f"@{name}({arguments}) ")
        return "".join(marks)

    # Blocks.

    def _block(self, block: ir.Block, skipped: ir.OpView | None = None) -> list[Item]:
        with self._names.scope():
            return self._items(block, skipped)

    def _items(self, block: ir.Block, skipped: ir.OpView | None = None) -> list[Item]:
        items, uses = list[Item](), Uses(block)
        declared: tuple[ops.LetOp, int] | None = None  # The last statement, if it is a `let`, and its place.
        for op in (op for op in block if skipped is None or op != skipped):
            if isinstance(op, IndexOp):
                self._values.texts[op.result] = Text(self._indices[op.dim.value])
            elif not gives_value(op):
                items += self._statement(op)
                if not self._bound and isinstance(op, GenericOp) and declared and _only_sets(op, declared[0]):
                    self._join(items, declared[1], self._names.of[declared[0].result])
                declared = (op, len(items) - 1) if isinstance(op, ops.LetOp) else None
            else:
                items += self._value(op, uses)
        return items

    def _value(self, op: ir.OpView, uses: Uses) -> list[Item]:
        """Its `let`, unless it is to be written out where it is used."""
        if is_constant(op) or uses.is_unused(op) or (not self._bound and needs_constants(op)):
            return []
        text = self._choice(op) if isinstance(op, scf.IfOp) else self._values.spell(op)
        if not is_window(op) and not uses.can_inline(op, text):
            return [self._named(op, text)]
        self._values.texts[op.result] = text
        return []

    def _join(self, items: list[Item], position: int, name: str) -> None:
        """Give a `let` the value that the last statement sets."""
        if isinstance(last := items[-1], str) and last.startswith(f"{name} = "):
            items[-1] = f"{str(items[position]).rpartition(' = ')[0]}{last.removeprefix(name)}"
            del items[position]

    def _named(self, op: ir.OpView, text: Text) -> str:
        return f"let {self._names.define(op.results[0], *wishes_for(op, self._names.of))} = {text.text}"

    def _block_value(
        self,
        block: ir.Block,
        value: ir.Value,
        *,
        plain: bool = False,
        lazy: bool = False,
        skipped: ir.OpView | None = None,
    ) -> Text:
        """A value that a block computes. One that is `lazy` must count as a read, to stay under its condition."""
        items = self._block(block, skipped)
        text = self._values.plain(value) if plain else self._values.of(value)
        return (
            Text(f"({{ {on_one_line([*items, text.text])} }})", reads=True)
            if items or (lazy and not text.reads)
            else text
        )

    def _choice(self, op: scf.IfOp) -> Text:
        then, otherwise = ((block, block.operations[len(block.operations) - 1].operands[0]) for block in blocks_of(op))
        second = self._block_value(*otherwise)
        first = self._block_value(*then, lazy=not second.reads)
        adapts = dtype_of(op.result.type).bits >= 32 and first.bare is None
        return choice(self._values.of(op.condition), first, (second.bare if adapts else None) or second)

    # Statements.

    def _statement(self, op: ir.OpView) -> list[Item]:
        values, marks = self._values, self._marks(op)
        match op:
            case ops.ParOp() if op in self._calls:
                name, self._values.constants = self._calls[op]
                arguments = [*(values.of(value).text for value in free_values(op)), *values.constants.values()]
                return [f"{name}({', '.join(arguments)})"] if name else self._launch(op, {})
            case ops.ParOp():
                return [self._loop(op, _scope_marks(op) + marks + "par", self._extents(op))]
            case ops.KernelOp():
                return [("@kernel", self._block(op.body))]
            case ops.SeqOp():
                until = "" if op.until is None else f"@until({values.of(op.until).text}) "
                lower, _, step = bounds = spelling.recalled(op, op.bounds)
                shown = bounds if not is_literal(step, 1) else bounds[type(lower) is int and lower == 0 : 2]
                head = f"{'@unroll ' * bool(op.unroll)}{until}{marks}seq"
                return [self._loop(op, head, " : ".join(values.plain(bound).within(BITS + 1) for bound in shown))]
            case scf.IfOp() if len(op.results):
                return [self._named(op, self._choice(op))]
            case scf.IfOp():
                return [self._branch(op, marks)]
            case scf.WhileOp():
                before, after = blocks_of(op)
                test = self._block_value(before, before.operations[len(before.operations) - 1].operands[0])
                return [(f"{marks}while {test.text}", self._block(after))]
            case ops.ProduceOp() | ops.ConsumeOp() | ops.DrainOp():
                marks += "@overlap " * bool(getattr(op, "overlap", False))
                rings = ", ".join(values.of(ring).text for ring in op.operands)
                head = f"{marks}{op.operation.name.removeprefix(PREFIX)} {rings}"
                return [head if isinstance(op, ops.DrainOp) else (head, self._block(op.body))]
            case ops.InstructionOp() if op.output is not None and users_of(op.output):
                return [marks + self._named(op, values.spell(op))]
            case ops.ShapeOp() | scf.YieldOp() | scf.ConditionOp() | func.ReturnOp():
                return []
        return [] if op.operation.name == "linalg.yield" else [marks + self._line(op)]

    def _line(self, op: ir.OpView) -> str:
        match op:
            case ops.LetOp():
                return self._let(op)
            case ops.BindOp():
                return self._bind(op)
            case GenericOp():
                with self._names.scope():
                    return self._tile_statement(Structured.of(op))
            case ops.RequireOp():
                condition, message = self._values.of(op.condition).text, op.message.value
                return f"require {condition}" + ("" if condition == message else f", {string(message)}")
            case ops.BarrierOp():
                name = next(name for name, scope in BARRIERS.items() if scope is op.scope)
                return f"cuda.{name}({'proxy' * bool(op.proxy)})"
            case ops.RegistersOp():
                return f"cuda.registers({op.count.value})"
            case ops.ExitOp():
                return "cuda.retire()"
            case ops.InstructionOp():
                return self._values.spell(op).text
        raise error_at(op, f"`{op.operation.name}` has no spelling in source", help="eject it with `--mlir`")

    def _extents(self, par: ops.ParOp) -> str:
        texts = [self._values.plain(extent) for extent in spelling.recalled(par, par.extents)]
        return texts[0].within(BITS + 1) if len(texts) == 1 else f"({', '.join(text.text for text in texts)})"

    def _loop(self, op: ops.ParOp | ops.SeqOp, keyword: str, bounds: str) -> Item:
        with self._names.scope():
            labels = labels_of(op) or ["i"] * len(op.body.arguments)
            wishes = [_INDICES if label in ("i", "_") else (label,) for label in labels]
            names = [self._names.define(index, *own) for index, own in zip(op.body.arguments, wishes, strict=True)]
            return f"{keyword} {bounds}" + f" |{', '.join(names)}|" * bool(names), self._items(op.body)

    def _branch(self, op: scf.IfOp, marks: str) -> Item:
        head = f"{marks}if {self._values.of(op.condition).text}"
        then, otherwise = [*map(self._block, blocks_of(op)), []][:2]
        if len(otherwise) == 1 and isinstance(chained := otherwise[0], tuple) and str(chained[0]).startswith("if "):
            return head, then, f"else {chained[0]}", *chained[1:]
        return (head, then, "else", otherwise) if otherwise else (head, then)

    def _let(self, op: ops.LetOp) -> str:
        extents = [self._values.plain(extent).text for extent in spelling.recalled(op, extents_of(op.result))]
        type_ = str(dtype_of(op.result.type)) + f"[{', '.join(extents)}]" * bool(extents)
        offset_bytes = None if op.offset is None else op.offset_bytes
        given = {"ring": op.ring, "layout": op.layout_text and string(op.layout_text.value), "offset": offset_bytes}
        properties = [
            *[str(op.level)] * (op.level is not None),
            *(f"{key} = {value}" for key, value in given.items() if value is not None),
        ]
        name = self._names.define(op.result, *labels_of(op) or ["t"])
        record = f" {{{', '.join(properties)}}}" * bool(properties)
        return f"let {name}: {type_}{record} = {self._names.builtin('undef')}"

    def _bind(self, op: ops.BindOp) -> str:
        target, dtype = self._values.access(op.base, op.subscripts).text, dtype_of(op.value.type)
        adapts = op.combiner is None or dtype in (DType.BOOL, widened(dtype_of(op.base.type)))
        value = self._values.plain(op.value) if adapts else self._values.of(op.value)
        return f"{'@atomic ' * bool(op.atomic)}{target} {operator_of(op.combiner, dtype)} {value.text}"

    def _tile_statement(self, statement: Structured) -> str:
        values, arguments, maps = self._values, list(statement.body.arguments), statement.maps
        is_plain = statement.rank and set(maps) == {tuple(range(statement.rank))} and not nested(statement.op, IndexOp)
        is_plain = is_plain and not nested(statement.op, ops.ViewOp)
        order = list(dict.fromkeys(dimension for map_ in (maps[-1], *maps) for dimension in map_))
        named = {dimension: self._names.new(*_INDICES) for dimension in order}
        self._indices = [named[dimension] for dimension in range(statement.rank)]
        for argument, operand, map_ in zip(arguments, statement.operands, maps, strict=True):
            brackets = "" if is_plain else f"({', '.join(self._indices[dimension] for dimension in map_)})"
            values.texts[argument] = Text(values.of(operand).text + brackets)
        combination = statement.combination
        combines = combination is not None and statement.yielded.owner.operands[0] == arguments[-1]
        combiner, term = combination if combination is not None and combines else (None, statement.yielded)
        value = self._block_value(
            statement.body, term, plain=True, skipped=defining_op(statement.yielded) if combines else None
        )
        text = f"{values.texts[arguments[-1]].text} {operator_of(combiner, dtype_of(term.type))} {value.text}"
        if unused := [values.texts[argument].text for argument in arguments[:-1] if not users_of(argument)]:
            text += " where " + ", ".join(f"exists {operand}" for operand in unused)
        # Without `@over`, the indices take the order of their first mention, which a `let` in the body can change.
        is_evident = order == sorted(order) and (len(statement.reduced) < 2 or not value.text.startswith("({"))
        if not is_plain and not (is_evident and (combines or not statement.reduced)):
            return f"@over({', '.join(self._indices)}) {text}"
        return text


def _only_sets(op: GenericOp, let: ops.LetOp) -> bool:
    uses = [access for access in accesses_of(op) if access.root == let.result]
    return let.result.type.rank > 0 and len(uses) == 1 and uses[0].writes and not uses[0].reads


def unclamped(extent: Index) -> Index:
    """A header takes a negative dimension as 0 by itself."""
    op = None if isinstance(extent, int) else defining_op(extent)
    is_clamp = isinstance(op, ops.ElemwiseOp) and op.kind is Kind.MAX and literal_of(op.operands[1]) == 0
    return op.operands[0] if op is not None and is_clamp else extent


def operator_of(combiner: Kind | None, dtype: DType) -> str:
    symbol = "" if combiner is None else _OPERATORS[combiner]
    return symbol * (2 if dtype is DType.BOOL and combiner in (Kind.AND, Kind.OR) else 1) + "="


def _scope_marks(par: ops.ParOp) -> str:
    scope = {Scope.GRID_THREADS: "@grid @thread ", Scope.CLUSTER: "", None: ""}.get(par.scope, f"@{par.scope} ")
    cluster = "" if par.cluster_blocks is None else f"@cluster({par.cluster}) "
    return scope + cluster + f"@threads({par.threads}) " * (bool(par.threads) and choice_of(par, "warps") is None)
