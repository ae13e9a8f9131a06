"""Values whose derivative is not that of the ops that compute them. They are plain in a function with no gradient."""

from collections.abc import Callable

from texpr_mlir.dialect.gradients import POSING
from texpr_mlir.dialect.instructions import build_instruction
from texpr_mlir.frontend.builder import arithmetic
from texpr_mlir.frontend.builder.emitter import Emitter
from texpr_mlir.frontend.builder.scalars import Computed, Literal, Scalar


def posing(b: Emitter, value: Scalar, model: Callable[[], Scalar]) -> Scalar:
    """`value`, with the derivative of the model."""
    if not (b.inference.differentiates and isinstance(value, Computed) and value.dtype.is_float):
        return value
    like = model()

    def made(own: Scalar) -> Computed:
        operands = [arithmetic.emit(b, own), arithmetic.emit(b, arithmetic.convert(b, like, own.dtype))]
        return Computed(
            build_instruction(POSING, operands, operands[0].type, text=None, pure=True, writes=()).output, own.dtype
        )

    if value.recipe is not None and value.remake is None:  # No data goes into it.
        return value
    again = value.remake
    remake = None if again is None else lambda dtype: made(again(dtype))
    return Computed(made(value).value, value.dtype, remake, value.is_provisional)


def stopped(b: Emitter, value: Scalar) -> Scalar:
    return posing(b, value, lambda: Literal(0.0))
