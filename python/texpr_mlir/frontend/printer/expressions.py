"""Spell the ops that give values, each from the spellings of its operands."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from mlir import ir

from texpr_mlir.base.dtypes import DType
from texpr_mlir.dialect import ops, spelling
from texpr_mlir.dialect.buffers import extents_of
from texpr_mlir.dialect.describe import INFIX
from texpr_mlir.dialect.indices import is_literal
from texpr_mlir.dialect.instructions import EXTERN_PREFIX, PTX
from texpr_mlir.dialect.ops import Edge, Kind, Subscript, literal_of, unsigned_literal_of
from texpr_mlir.dialect.types import Index, dtype_of, is_buffer, is_index
from texpr_mlir.frontend.builder.numbers import converted
from texpr_mlir.frontend.printer.names import Names, quoted

# Precedences beside those of the infix operators.
CHOICE, OR, AND, BITS, PREFIX, ATOM = 0, 1, 2, 3, 11, 12


@dataclass(frozen=True)
class Text:
    text: str
    precedence: int = ATOM
    reads: bool = False  # Whether evaluating it reads memory, which `?:` and `&&` would do only if they had to.
    bare: "Text | None" = None  # For a constant, the literal that adapts to its type.
    narrow: "Text | None" = None  # For a narrow float that is widened, itself: arithmetic does that anyway.

    def within(self, precedence: int) -> str:
        return self.text if self.precedence >= precedence else f"({self.text})"


def string(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


class Expressions:
    """`texts` holds each value that is to be written out where it is used. Every other has a name."""

    def __init__(self, names: Names):
        self.names = names
        self.texts: dict[ir.Value, Text] = {}
        self.constants: Mapping[str, str] = {}  # The names of the sizes of tiles, in the kernel that is being printed.

    def of(self, value: Index) -> Text:
        if isinstance(value, spelling.Spelled):
            return Text(value.text.format_map(self.constants), value.precedence)
        if isinstance(value, int):
            return Text(str(value), PREFIX if value < 0 else ATOM)
        if (number := literal_of(value)) is not None or (number := unsigned_literal_of(value)) is not None:
            [own] = spelling.recalled(value.owner, [number])
            return self.of(own) if isinstance(own, spelling.Spelled) else self._constant(number, value)
        return self.texts.get(value) or Text(self.names.of[value])

    def plain(self, value: Index) -> Text:
        """Where the type is settled by something else, so that a literal needs none."""
        text = self.of(value)
        return text.bare or text

    def type_name(self, value: ir.Value) -> str:
        return self.names.builtin("index" if is_index(value) else str(dtype_of(value.type)))

    def _constant(self, number: int | float, value: ir.Value) -> Text:
        dtype = dtype_of(value.type)
        if dtype is DType.BOOL:
            digits = self.names.builtin("true" if number else "false")
        elif isinstance(number, float) and not math.isfinite(number):
            digits = "-" * (number < 0) + self.names.builtin("nan" if math.isnan(number) else "inf")
        elif isinstance(number, float):
            shorter = (float(f"{number:.{places}g}") for places in range(1, 18))
            digits = repr(next((short for short in shorter if converted(short, dtype) == number), number))
        else:
            digits = str(number)
        return Text(f"{self.type_name(value)}({digits})", bare=Text(digits, PREFIX if digits[0] == "-" else ATOM))

    def call(self, name: str, arguments: Sequence[Text]) -> Text:
        return Text(f"{name}({', '.join(a.text for a in arguments)})", ATOM, any(a.reads for a in arguments))

    def spell(self, op: ir.OpView) -> Text:
        match op:
            case ops.ElemwiseOp():
                return self._elemwise(op)
            case ops.ViewOp():
                access = self.access(op.base, spelling.subscripts_of(op), op.pad)
                return Text(access.text, ATOM, access.reads or not op.is_window)
            case ops.AlignedOp():
                return self.call(self.names.builtin("aligned"), [self.of(op.bytes.value), self.of(op.base)])
            case ops.AliasOp():
                base = self.of(op.base)
                if op.other is not None:
                    base = Text(f"{self.of(op.diverts).within(OR)} ? {self.of(op.other).text} : {base.text}", CHOICE)
                return self.call(self.names.builtin("alias"), [base, *map(self.plain, extents_of(op.result))])
            case ops.InstructionOp():
                return self._instruction(op)
        assert isinstance(op, ops.MultiprocessorsOp), f"{op.operation.name} has no spelling"
        return Text("cuda.multiprocessors")

    def access(self, base: ir.Value, subscripts: Sequence[Subscript], pad: ir.Value | None = None) -> Text:
        whole = self.of(base)
        if not subscripts:
            return whole
        parts = [self._subscript(*pair) for pair in zip(subscripts, extents_of(base), strict=True)]
        outside = [self.plain(pad)] if pad is not None and any(s.edge is Edge.PAD for s in subscripts) else []
        text = f"{whole.text}[{', '.join(part.text for part in parts)}{''.join(f' else {o.text}' for o in outside)}]"
        return Text(text, ATOM, any(part.reads for part in (whole, *parts, *outside)))

    def _subscript(self, subscript: Subscript, limit: Index) -> Text:
        start, edge = self.plain(subscript.start), "" if subscript.edge is Edge.INSIDE else f" {subscript.edge}"
        if subscript.extent is None:
            return Text(start.text + edge, reads=start.reads)
        is_same = isinstance(limit, int) == isinstance(subscript.extent, int) and subscript.extent == limit
        if is_literal(subscript.start, 0) and is_same and not edge:
            return Text(":")
        length = self.plain(subscript.extent)
        return Text(f"{start.within(OR)} +: {length.within(OR)}{edge}", reads=start.reads or length.reads)

    def _operands(self, values: Sequence[ir.Value], *, widens: bool) -> list[Text]:
        """A literal adapts to another operand, if that is of a type in which arithmetic is done."""
        texts = [self.of(value) for value in values]
        if dtype_of(values[0].type).bits < 32:
            return texts
        typed = next((at for at, text in enumerate(texts) if text.bare is None), 0)
        texts = [text if at == typed else text.bare or text for at, text in enumerate(texts)]
        return [text.narrow or text for text in texts] if widens else texts

    def _elemwise(self, op: ops.ElemwiseOp) -> Text:
        kind, values, builtin = op.kind, list(op.operands), self.names.builtin
        source, target = dtype_of(values[-1].type), dtype_of(op.result.type)
        if kind is Kind.CAST:
            operand = self.of(values[0])
            cast = self.call(self.type_name(op.result), [operand])
            is_widening = source.is_float and source.bits < 32 and target is DType.F32 and operand.bare is None
            return Text(cast.text, ATOM, cast.reads, narrow=operand if is_widening else None)
        if kind is Kind.BITCAST:
            bits = self.call(builtin("bitcast"), [self.of(values[0]), Text(builtin(str(target)))])
            return self.call(builtin("index"), [bits]) if is_index(op.result) else bits
        if kind is Kind.SELECT:
            condition, sides = self.of(values[0]), self._operands(values[1:], widens=False)
            if any(side.reads for side in sides):
                return self.call(builtin("select"), [condition, *sides])
            return choice(condition, *sides)
        operands = self._operands(values, widens=True)
        if kind in (Kind.NEG, Kind.NOT):
            sign = "-" if kind is Kind.NEG else "!" if source is DType.BOOL else "~"
            return Text(sign + operands[0].within(PREFIX), PREFIX, operands[0].reads)
        if kind not in INFIX:
            return self.call(builtin(str(kind)), operands)
        (symbol, own), (left, right) = INFIX[kind], operands
        if source is DType.BOOL and kind in (Kind.AND, Kind.OR) and not right.reads:
            symbol, own = symbol * 2, AND if kind is Kind.AND else OR
        return Text(f"{left.within(own)} {symbol} {right.within(own + 1)}", own, left.reads or right.reads)

    def _instruction(self, op: ops.InstructionOp) -> Text:
        name, text = op.callee.value, op.text and op.text.value
        if name.startswith(EXTERN_PREFIX):
            return self.call(quoted(name.removeprefix(EXTERN_PREFIX)), [self.plain(value) for value in op.inputs])
        adapts = [is_index(v) or (not is_buffer(v) and dtype_of(v.type) is DType.I32) for v in op.inputs]
        inputs = [self.plain(value) if own else self.of(value) for value, own in zip(op.inputs, adapts, strict=True)]
        call = self.call(
            name if name == PTX else f"cuda.{name}", [*([] if text is None else [Text(string(text))]), *inputs]
        )
        if name == PTX and op.output is not None:
            return Text(f"{call.text}: {self.type_name(op.output)}", CHOICE, call.reads)
        return call


def choice(condition: Text, then: Text, otherwise: Text) -> Text:
    text = f"{condition.within(OR)} ? {then.within(OR)} : {otherwise.text}"
    return Text(text, CHOICE, condition.reads or then.reads or otherwise.reads)
