"""Scalar values, and the type in which an operation on them is done."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from mlir import ir

from texpr_mlir.analysis.poly import Poly
from texpr_mlir.base.dtypes import DType
from texpr_mlir.base.errors import Place
from texpr_mlir.dialect.ops import Kind
from texpr_mlir.frontend.builder.numbers import Number


@dataclass(frozen=True)
class Literal:
    """A number that takes the type of its operation. As written it must fit that type; once computed, it wraps."""

    number: Number
    place: Place | None = None
    is_computed: bool = False
    is_wide: bool = False  # One of Python's numbers, which have 64 bits.

    @property
    def dtype(self) -> DType:
        """The type that it has if nothing gives it one."""
        if isinstance(self.number, float):
            return DType.F64 if self.is_wide else DType.F32
        return DType.I64 if self.is_wide or (self.is_computed and not -(2**31) <= self.number < 2**31) else DType.I32


@dataclass(frozen=True)
class Constant:
    number: Number
    dtype: DType
    exact: float | None = field(default=None, compare=False)  # Of an `f32` made of literals and sizes: for `f64` data.


@dataclass(frozen=True)
class Symbolic:
    """Arithmetic among sizes, indices and literals (`i64`), or a condition on such values (`bool`)."""

    poly: Poly
    dtype: DType = DType.I64


@dataclass(frozen=True, eq=False)
class Computed:
    """A value in the IR.

    A choice between literals adapts as they would, as does a script's `f64` that no `f64` data went into: `remake`
    gives it in another type. A value that `is_provisional` comes from a variable whose type is not yet known, and so
    has no say in the type of an operation. A float with a `recipe` is worked out again for data of the other precision.
    An integer to a power that may be negative is a float, which has its `whole` for where only an integer will do.
    """

    value: ir.Value
    dtype: DType
    remake: Callable[[DType], "Scalar"] | None = None
    is_provisional: bool = False
    recipe: "tuple[Kind, tuple[Scalar, ...]] | None" = None
    whole: "Scalar | None" = None
    literals: tuple[Literal, ...] = ()  # That it chooses between.


Scalar = Literal | Constant | Symbolic | Computed
TRUE, FALSE = Constant(1, DType.BOOL), Constant(0, DType.BOOL)


def adapts(scalar: Scalar) -> bool:
    if isinstance(scalar, Computed):
        return scalar.remake is not None or scalar.is_provisional
    return isinstance(scalar, Literal)


def known_number(scalar: Scalar) -> Number | None:
    if isinstance(scalar, Symbolic):
        return scalar.poly.constant
    return None if isinstance(scalar, Computed) else scalar.number


def widened(dtype: DType) -> DType:
    """The type in which arithmetic on `dtype` is done."""
    if dtype.bits >= 32:
        return dtype
    return DType.F32 if dtype.is_float else DType.I32


def promoted(first: DType, second: DType) -> DType:
    """The type in which arithmetic on the two is done.

    >>> [str(promoted(DType(a), DType(b))) for a, b in [("i64", "bf16"), ("i32", "u32"), ("u8", "bool")]]
    ['f32', 'i64', 'i32']
    """
    first, second = widened(first), widened(second)
    if {first, second} == {DType.I32, DType.U32}:
        return DType.I64
    return max(first, second, key=lambda dtype: (dtype.is_float, dtype.bits, not dtype.is_signed))


def operation_type(operands: Sequence[Scalar]) -> DType:
    deciding = [operand for operand in operands if not adapts(operand)] or operands
    dtype = widened(deciding[0].dtype)
    for operand in deciding[1:]:
        dtype = promoted(dtype, operand.dtype)
    floats = [widened(operand.dtype) for operand in operands if operand.dtype.is_float]
    return max(floats, key=lambda own: own.bits) if floats and not dtype.is_float else dtype
