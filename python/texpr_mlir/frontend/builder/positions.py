"""`argmax` and `argmin`: the first best position, where a NaN beats any number, and -1 if there is none."""

from texpr_mlir.analysis.poly import Poly
from texpr_mlir.base.dtypes import DType
from texpr_mlir.dialect.ops import Kind
from texpr_mlir.frontend.builder import arithmetic, tensors
from texpr_mlir.frontend.builder.emitter import Emitter
from texpr_mlir.frontend.builder.scalars import Constant, Scalar, Symbolic

_SIGN, _ONES = 2**31, 2**32 - 1


class KeyedSearch:
    """A maximum of keys that hold a value's rank above its position, so that threads can share it like any other."""

    def __init__(self, b: Emitter, name: str, better: Kind, dtype: DType):
        self._b, self._better = b, better
        self._key = tensors.declare(b, f"{name}_key", [], DType.U64)
        tensors.initialise(b, self._key)

    def consider(self, value: Scalar, index: Poly, lower: Poly) -> None:
        b = self._b
        high = arithmetic.apply(
            b, Kind.SHL, arithmetic.convert(b, self._rank(value), DType.U64), Constant(32, DType.U64)
        )
        # The low half falls as the position, an `i32`, rises. It is 0 only at the greatest, which no range reaches.
        low = self._flipped(arithmetic.convert(b, Symbolic(index), DType.U32), _SIGN - 1)
        tensors.write(
            b, self._key, [], arithmetic.apply(b, Kind.OR, high, arithmetic.convert(b, low, DType.U64)), Kind.MAX
        )

    def result(self) -> Scalar:
        b, key = self._b, tensors.read(self._b, self._key)
        position = arithmetic.convert(b, self._flipped(arithmetic.convert(b, key, DType.U32), _SIGN - 1), DType.I32)
        is_empty = arithmetic.apply(b, Kind.EQ, key, Constant(0, DType.U64))
        return arithmetic.select(b, is_empty, Constant(-1, DType.I32), position)

    def _flipped(self, word: Scalar, mask: int) -> Scalar:
        return arithmetic.apply(self._b, Kind.XOR, word, Constant(mask, DType.U32))

    def _rank(self, value: Scalar) -> Scalar:
        """A `u32` that is greater for a better value."""
        b, reverse = self._b, _ONES if self._better is Kind.LT else 0
        if not value.dtype.is_float:
            word = arithmetic.convert(b, value, DType.U32)
            return self._flipped(word, (_SIGN if value.dtype.is_signed else 0) ^ reverse)
        number = arithmetic.convert(b, value, DType.F32)
        bits = arithmetic.bitcast(b, number, DType.U32)
        # With the sign set, -0 is 0.
        positive = self._flipped(arithmetic.apply(b, Kind.OR, bits, Constant(_SIGN, DType.U32)), reverse)
        is_negative = arithmetic.apply(b, Kind.LT, number, Constant(0.0, DType.F32))
        rank = arithmetic.select(b, is_negative, self._flipped(bits, _ONES ^ reverse), positive)
        return arithmetic.select(b, arithmetic.apply(b, Kind.ISNAN, number), Constant(_ONES, DType.U32), rank)


class OrderedSearch:
    """For values that leave a key no room: the best so far, and where it was."""

    def __init__(self, b: Emitter, name: str, better: Kind, dtype: DType):
        self._b, self._better = b, better
        self._best = tensors.declare(b, f"{name}_best", [], dtype)
        tensors.initialise(b, self._best)
        self._where = tensors.declare(b, f"{name}_at", [], DType.I32)
        tensors.initialise(b, self._where, Constant(-1, DType.I32))

    def consider(self, value: Scalar, index: Poly, lower: Poly) -> None:
        b, so_far = self._b, tensors.read(self._b, self._best)
        wins = arithmetic.apply(b, self._better, value, so_far)
        if value.dtype.is_float:
            is_number = arithmetic.logical(b, Kind.NOT, arithmetic.apply(b, Kind.ISNAN, so_far))
            is_first_nan = arithmetic.logical(b, Kind.AND, arithmetic.apply(b, Kind.ISNAN, value), is_number)
            wins = arithmetic.logical(b, Kind.OR, wins, is_first_nan)
        wins = arithmetic.logical(b, Kind.OR, arithmetic.apply(b, Kind.EQ, Symbolic(index), Symbolic(lower)), wins)
        here = arithmetic.convert(b, Symbolic(index), DType.I32)
        tensors.write(b, self._where, [], arithmetic.select(b, wins, here, tensors.read(b, self._where)))
        tensors.write(b, self._best, [], arithmetic.select(b, wins, value, so_far))

    def result(self) -> Scalar:
        return tensors.read(self._b, self._where)


def search_for(dtype: DType) -> type[KeyedSearch] | type[OrderedSearch]:
    return KeyedSearch if dtype.bits <= 32 else OrderedSearch
