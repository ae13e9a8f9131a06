"""Print a program that is not yet scheduled, with a comprehension for each nest of loops that is one."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from mlir import ir
from mlir.dialects import func, scf

from texpr_mlir.analysis.accesses import accesses_to
from texpr_mlir.analysis.expressions import same
from texpr_mlir.analysis.invariance import slice_of
from texpr_mlir.dialect import build, ops
from texpr_mlir.dialect.attributes import choice_of
from texpr_mlir.dialect.buffers import extents_of, windows_over
from texpr_mlir.dialect.indices import is_literal
from texpr_mlir.dialect.ops import Edge, Kind, Subscript, defining_op, labels_of, literal_of
from texpr_mlir.dialect.places import error_at
from texpr_mlir.dialect.traverse import nested, parent_of, users_of
from texpr_mlir.dialect.types import Index, dtype_of, is_buffer, is_index
from texpr_mlir.frontend.builder.scalars import promoted
from texpr_mlir.frontend.printer.expressions import ATOM, BITS, Expressions, Text
from texpr_mlir.frontend.printer.lines import Item, lines_of, on_one_line
from texpr_mlir.frontend.printer.names import Names
from texpr_mlir.frontend.printer.statements import Printer, externs_of, operator_of, unclamped
from texpr_mlir.frontend.printer.values import Uses, gives_value, is_constant

_REPEATED = 60  # Characters.


def print_program(functions: Sequence[func.FuncOp]) -> str:
    given, parts = externs_of(functions)
    for function in functions:
        if choice_of(function, "staged"):
            raise error_at(
                function, "shapes that depend on data have no spelling before they are scheduled", help="add `--mlir`"
            )
        program = _Program(function, given)
        parts += (lines_of([*program.invariance(), *part]) for part in program.function(None))
    return "\n\n".join("\n".join(lines) for lines in parts) + "\n"


@dataclass
class _Nest:
    """`write` takes `value`, or its total by `reducer` over the last `reduced` ranges."""

    ranges: list[tuple[ir.Value, Index, Index]] = field(default_factory=list)
    blocks: list[ir.Block] = field(default_factory=list)
    reduced: int = 0
    reducer: Kind | None = None
    write: ops.BindOp = None  # type: ignore[assignment]
    value: ir.Value = None
    plumbing: list[ir.OpView] = field(default_factory=list)
    unnamed: list[ir.OpView] = field(default_factory=list)


def _spans(upper: Index, extent: Index) -> bool:
    return same(upper, extent) or same(upper, unclamped(extent))


def _work(block: ir.Block) -> list[ir.OpView]:
    return [op for op in block if not gives_value(op)]


def _is_plain(loop: ir.OpView) -> bool:
    return {*loop.attributes} <= {"static_extents", "static_bounds", "operandSegmentSizes", "labels"}


def _nest_of(work: Sequence[ir.OpView]) -> _Nest | None:
    nest = _Nest()
    while len(work) == 1 and isinstance(par := work[0], ops.ParOp) and _is_plain(par):
        nest.ranges += [(index, 0, extent) for index, extent in zip(par.indices, par.extents, strict=True)]
        nest.blocks.append(par.body)
        work = _work(par.body)
    match work:
        case [ops.BindOp() as write] if nest.ranges:
            nest.write, nest.value = write, write.value
        case [ops.LetOp() as let, ops.BindOp() as start, ops.SeqOp() as loop, ops.BindOp() as write]:
            inner: list[ir.OpView] = [loop]
            while len(inner) == 1 and isinstance(seq := inner[0], ops.SeqOp) and _is_plain(seq) and seq.until is None:
                if not is_literal(seq.bounds[2], 1):
                    return None
                nest.ranges.append((seq.index, seq.bounds[0], seq.bounds[1]))
                nest.blocks.append(seq.body)
                nest.reduced, inner = nest.reduced + 1, _work(seq.body)
            cast = defining_op(write.value)
            is_cast = isinstance(cast, ops.ElemwiseOp) and cast.kind is Kind.CAST and write.combiner is None
            read = defining_op(write.value.owner.operands[0]) if is_cast else cast
            if len(inner) != 1 or not isinstance(step := inner[0], ops.BindOp) or not isinstance(read, ops.ViewOp):
                return None
            is_own = start.base == step.base == read.base == let.result and len(users_of(let.result)) == 3
            if (
                not is_own
                or let.result.type.rank
                or step.combiner is None
                or write.combiner not in (None, step.combiner)
            ):
                return None
            if literal_of(start.value) != build.identity(step.combiner, dtype_of(start.value.type)):
                return None
            total, held = dtype_of(let.result.type), dtype_of(write.base.type)
            is_alike = dtype_of(step.value.type) is total and (total is held or promoted(total, held) is total)
            is_alike &= total is held or held.is_float or step.combiner not in (Kind.MIN, Kind.MAX)
            if not is_alike or any(len(users_of(value)) > 1 for value in (read.result, write.value)):
                return None
            nest.write, nest.value, nest.reducer, nest.plumbing = write, step.value, step.combiner, [read, cast]
        case _:
            return None
    indices, starts = [index for index, _, _ in nest.ranges], [s.start for s in nest.write.subscripts]
    kept = indices[: len(indices) - nest.reduced]
    is_direct = all(any(not isinstance(start, int) and start == index for start in starts) for index in kept)
    is_whole = (
        is_direct
        and len(starts) == len(kept)
        and all(
            any(
                start == index and _spans(upper, extent)
                for start, extent in zip(starts, extents_of(nest.write.base), strict=True)
            )
            for index, _, upper in nest.ranges[: len(kept)]
        )
    )
    is_marked = nest.write.is_fill or nest.write.atomic or any(s.edge is not Edge.INSIDE for s in nest.write.subscripts)
    if is_marked or (nest.write.combiner is None and not (is_whole if nest.reducer else is_direct)):
        return None
    # What the subscripts and ranges use can have no name, so it must be short enough to repeat.
    ends = [end for end in (*starts, *(end for _, *own in nest.ranges for end in own)) if not isinstance(end, int)]
    nest.unnamed = slice_of(ends, lambda value: value.owner.operation.block not in nest.blocks)
    shared = (op for op in nest.unnamed if len(users_of(op.results[0])) > 1 and not is_index(op.results[0]))
    return nest if all(is_constant(op) or isinstance(op, ops.ViewOp) for op in shared) else None


class _RoundBrackets(Expressions):
    is_on = False

    def access(self, base: ir.Value, subscripts: Sequence[Subscript], pad: ir.Value | None = None) -> Text:
        edges = {subscript.edge for subscript in subscripts}
        if (
            not self.is_on
            or not subscripts
            or any(s.extent is not None for s in subscripts)
            or edges - {Edge.INSIDE, Edge.PAD}
        ):
            return super().access(base, subscripts, pad)
        text = f"{self.of(base).text}({', '.join(self.plain(subscript.start).text for subscript in subscripts)})"
        if Edge.PAD in edges:
            is_narrow = pad is not None and dtype_of(pad.type).bits < 32 and literal_of(pad) != 0
            outside = 0 if pad is None else (self.of if is_narrow else self.plain)(pad).text
            text = f"{self.names.builtin('pad')}({text}, {outside})"
        return Text(text, ATOM, reads=True)


class _Program(Printer):
    def __init__(self, function: func.FuncOp, given: set[str]):
        super().__init__(function, given, Names(given), bound=False)
        self._values = self._round = _RoundBrackets(self._names)

    def invariance(self) -> list[Item]:
        """The mark with its sizes, of which `-D` may have left none."""
        rows = choice_of(self._function, "rows")
        pairs = zip(rows[::2], rows[1::2], strict=True) if isinstance(rows, tuple) else ()
        given = [(self._function.arguments[number], axis) for number, axis in pairs if axis >= 0]
        sizes = [unclamped(extents_of(value)[axis]) if is_buffer(value) else value for value, axis in given]
        names = [self._names.of[size] for size in sizes if size in self._names.of]
        return [f"@invariant({', '.join(dict.fromkeys(names))})"] if names else []

    def _items(self, block: ir.Block, skipped: ir.OpView | None = None) -> list[Item]:
        if self._round.is_on:
            return [item for op in block if gives_value(op) for item in self._inner_value(op)]
        items, work, uses, done = list[Item](), _work(block), Uses(block), list[ir.OpView]()
        following = {op.operation: work[position : position + 4] for position, op in enumerate(work)}
        declared: ops.LetOp | None = None
        for op in (op for op in block if op not in done):
            own = following.get(op.operation, [])
            if not own:
                items += self._value(op, uses)
            elif nest := _nest_of(own[:1]) or _nest_of(own):
                is_total = not isinstance(op, ops.ParOp)  # It has values of its own in this block.
                between = [x for x in block if gives_value(x) and op.is_before_in_block(x)] if is_total else []
                between = [x for x in between if x.is_before_in_block(nest.write) and x not in nest.plumbing]
                items += [item for other in between for item in self._value(other, uses)]
                items.append(self._comprehension(nest, declared))
                declared, done[:] = None, [*own, *between, *nest.plumbing] if is_total else []
            elif isinstance(op, ops.LetOp) and (nest := _nest_of(own[1:2])) and _declares(nest, op):
                declared = op
            else:
                items += self._statement(op)
        return items

    def _inner_value(self, op: ir.OpView, unnamed: Sequence[ir.OpView] = ()) -> list[Item]:
        """In a comprehension, only what is long and is used several times has a name."""
        if is_constant(op):
            return []
        text = self._choice(op) if isinstance(op, scf.IfOp) else self._values.spell(op)
        if len(text.text) * (len(users_of(op.results[0])) - 1) > _REPEATED and not (
            is_index(op.results[0]) or op in unnamed
        ):
            return [self._named(op, text)]
        self._values.texts[op.results[0]] = text
        return []

    def _comprehension(self, nest: _Nest, declared: ops.LetOp | None) -> str:
        values, write = self._values, nest.write
        if declared is not None:
            self._names.define(declared.result, *labels_of(declared) or ["t"])
        with self._names.scope():
            for index, _, _ in nest.ranges:
                self._names.define(index, (labels_of(index.owner.owner.opview) or ["i"] * 99)[index.arg_number])
            self._round.is_on = True
            inner = [op for block in nest.blocks for op in block if gives_value(op) and op not in nest.plumbing]
            named = [item for op in inner for item in self._inner_value(op, nest.unnamed)]
            target = values.access(write.base, write.subscripts).text + "()" * (not write.subscripts)
            value = values.of(nest.value).text
            value = f"({{ {on_one_line([*named, value])} }})" if named else value
            clauses = [
                f"{self._names.of[index]} in " + ":".join(values.plain(end).within(BITS + 1) for end in (lower, upper))
                for index, lower, upper in nest.ranges
                if not _is_evident(nest, index, lower, upper, is_declared=declared is None)
            ]
            self._round.is_on = False
        operator = operator_of(write.combiner if nest.reducer is None else nest.reducer, dtype_of(nest.value.type))
        operator += "!" * (nest.reducer is not None and write.combiner is None)
        return f"{target} {operator} {value}" + f" where {', '.join(clauses)}" * bool(clauses)


def _declares(nest: _Nest, let: ops.LetOp) -> bool:
    """Whether the comprehension alone would give the tensor its shape and type."""
    kept, starts = nest.ranges[: len(nest.ranges) - nest.reduced], [s.start for s in nest.write.subscripts]
    if (
        nest.write.base != let.result
        or nest.write.combiner is not None
        or len(starts) != len(kept)
        or {*let.attributes} - {"labels"}
    ):
        return False
    pairs = zip(kept, starts, extents_of(let.result), strict=True)
    is_whole = all(
        not isinstance(start, int) and index == start and _spans(n, extent) for (index, _, n), start, extent in pairs
    )
    writes = [access.op for access in accesses_to(let.result) if isinstance(access.op, ops.BindOp)]
    values = [nest.value, *(write.value for write in writes)]  # An update in a wider type would widen it.
    return is_whole and all(value.type == let.result.type.element_type for value in values) and not is_index(nest.value)


def _is_evident(nest: _Nest, index: ir.Value, lower: Index, upper: Index, *, is_declared: bool) -> bool:
    """Whether the rules for ranges would find this one."""

    def extents_along(access: ops.ViewOp | ops.BindOp) -> list[Index]:
        pairs = zip(access.subscripts, extents_of(access.base), strict=True)
        return [extent for s, extent in pairs if not isinstance(s.start, int) and s.start == index]

    if is_declared and not windows_over(nest.write.base) and (along := extents_along(nest.write)):
        return is_literal(lower, 0) and all(same(upper, extent) for extent in along)
    reads = [read for op in nest.blocks[0] for read in nested(op, ops.ViewOp)]
    if any(windows_over(access.base) for access in (*reads, nest.write)):
        return False
    along = [extent for read in reads for extent in extents_along(read)]
    is_lone = all(
        isinstance(user, ops.ViewOp | ops.BindOp) or user.kind in build.GIVE_BOOL
        for user in users_of(index)
        if not user.regions
    )
    plain = [read for read in reads if all(s.edge is not Edge.PAD for s in read.subscripts)]
    is_seen = any(extents_along(read) and not isinstance(parent_of(read), scf.IfOp) for read in plain)
    return (
        is_literal(lower, 0) and bool(along) and (is_lone or is_seen) and all(same(upper, extent) for extent in along)
    )
