"""Write Philox4x32-10 as plain arithmetic, which fuses as any does."""

from texpr_mlir.base.dtypes import DType
from texpr_mlir.base.philox import MULTIPLIERS, ROUNDS, STEPS
from texpr_mlir.dialect.ops import Kind
from texpr_mlir.frontend.builder.arithmetic import apply, convert, select
from texpr_mlir.frontend.builder.emitter import Emitter
from texpr_mlir.frontend.builder.scalars import Constant, Literal, Scalar


def random(b: Emitter, seed: Scalar, n: Scalar) -> Scalar:
    if seed.dtype.is_float or n.dtype.is_float:
        raise b.error("a seed and the number of a draw are integers", help="convert with `u64(...)`")

    def words(value: Scalar) -> list[Scalar]:
        wide = convert(b, value, DType.U64)
        return [convert(b, each, DType.U32) for each in (wide, apply(b, Kind.SHR, wide, Literal(32)))]

    def mixed(high: Scalar, word: Scalar, key: Scalar) -> Scalar:
        return apply(b, Kind.XOR, apply(b, Kind.XOR, high, word), key)

    is_unsigned = n.dtype is DType.U64 or (isinstance(n, Literal) and n.number >= 2**63)
    n = convert(b, n, DType.U64 if is_unsigned else DType.I64)
    keys, state = words(seed), [*words(apply(b, Kind.DIV, n, Literal(4))), *[Constant(0, DType.U32)] * 2]
    for _ in range(ROUNDS):
        first, second = (
            words(apply(b, Kind.MUL, convert(b, word, DType.U64), Constant(multiplier, DType.U64)))
            for word, multiplier in zip(state[::2], MULTIPLIERS, strict=True)
        )
        state = [mixed(second[1], state[1], keys[0]), second[0], mixed(first[1], state[3], keys[1]), first[0]]
        keys = [apply(b, Kind.ADD, key, Constant(step, DType.U32)) for key, step in zip(keys, STEPS, strict=True)]
    place, word = apply(b, Kind.REM, n, Literal(4)), state[0]
    for number in (1, 2, 3):
        word = select(b, apply(b, Kind.EQ, place, Literal(number)), state[number], word)
    return word


def uniform(b: Emitter, seed: Scalar, n: Scalar) -> Scalar:
    top = convert(b, apply(b, Kind.SHR, random(b, seed, n), Literal(8)), DType.F32)
    return apply(b, Kind.MUL, top, Constant(2.0**-24, DType.F32))
