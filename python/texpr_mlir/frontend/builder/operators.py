"""The assignment operators, and the type in which each combines a value with what a tensor holds."""

from dataclasses import dataclass

from texpr_mlir.base.dtypes import DType
from texpr_mlir.dialect import build
from texpr_mlir.dialect.ops import Kind
from texpr_mlir.frontend.builder import arithmetic, tensors
from texpr_mlir.frontend.builder.emitter import Emitter
from texpr_mlir.frontend.builder.numbers import converted
from texpr_mlir.frontend.builder.scalars import Constant, Scalar, adapts, operation_type, widened
from texpr_mlir.frontend.builder.tensors import Tensor

_KINDS = {
    "": None,
    "+": Kind.ADD,
    "-": Kind.SUB,
    "*": Kind.MUL,
    "/": Kind.DIV,
    "max": Kind.MAX,
    "min": Kind.MIN,
    "&&": Kind.AND,
    "||": Kind.OR,
    "&": Kind.AND,
    "|": Kind.OR,
    "^": Kind.XOR,
    "argmax": Kind.GT,
    "argmin": Kind.LT,
}


@dataclass(frozen=True)
class Operator:
    """`name` is what stands before the `=`. One that `resets` has a `!` after it."""

    name: str = ""
    resets: bool = False

    @staticmethod
    def parse(b: Emitter, text: str) -> "Operator":
        operator = Operator(text.partition("=")[0], text.endswith("!"))
        if operator.name not in _KINDS:
            raise b.error(f"there is no operator `{text}`", help=f"write `x = x {operator.name} y`")
        if operator.resets and operator.name in ("-", "/"):
            raise b.error(f"there is no operator `{text}`", f"`{operator.name}` has no identity to start from")
        if operator.finds_position and not operator.resets:
            raise b.error(f"there is no operator `{text}`", help=f"write `{text}!`")
        return operator

    def __str__(self) -> str:
        return f"{self.name}={'!' * self.resets}"

    @property
    def finds_position(self) -> bool:
        return self.name.startswith("arg")

    @property
    def kind(self) -> Kind | None:
        """For `argmax` and `argmin`, the comparison by which a value is better."""
        return _KINDS[self.name]

    @property
    def combiner(self) -> Kind | None:
        """The operator of the `texpr.bind`, if one can do the update."""
        return Kind.ADD if self.name == "-" else None if self.finds_position or self.name == "/" else self.kind

    def identity(self, dtype: DType, held_in: DType) -> Scalar:
        """The identity of `dtype`, as a constant of another type."""
        if self.finds_position:
            return Constant(converted(-1, held_in), held_in)
        assert self.combiner is not None
        number = build.identity(self.combiner, DType.BOOL if self.name in ("&&", "||") else dtype)
        return Constant(converted(number, held_in), held_in)


ASSIGN = Operator()


def operand_for(b: Emitter, target: Tensor, operator: Operator, value: Scalar) -> Scalar:
    """`value` in the type in which the operator works. An untyped target takes its own type from that."""
    kind = operator.kind
    if kind is None:
        tensors.note_assignment(b, target, value)
        return arithmetic.stored(b, value, target.dtype)
    if operator.finds_position:
        tensors.note_assignment(b, target, Constant(0, DType.I32))
        return arithmetic.adapt(b, value, widened(value.dtype))
    if operator.name in ("&&", "||"):
        tensors.note_assignment(b, target, Constant(0, DType.BOOL))
        return arithmetic.truth(b, value)
    on_truths = kind in arithmetic.BITWISE and value.dtype is DType.BOOL
    tensors.note_assignment(b, target, value if on_truths or adapts(value) else Constant(0, widened(value.dtype)))
    if on_truths and target.dtype is DType.BOOL:
        return value
    dtype = operation_type([Constant(0, target.dtype), value])
    arithmetic.check_integer(b, kind, dtype)
    value = arithmetic.adapt(b, value, dtype)
    return arithmetic.apply(b, Kind.NEG, value) if kind is Kind.SUB else value
