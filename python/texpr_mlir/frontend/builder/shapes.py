"""Make extents agree: at build where that can be decided, and otherwise as a condition of the launch."""

from collections.abc import Sequence

from texpr_mlir.analysis.poly import Poly
from texpr_mlir.dialect.ops import Kind
from texpr_mlir.frontend.builder.emitter import Emitter
from texpr_mlir.frontend.builder.symbols import is_at_least, is_uniform, spell, spell_shape, unclamped


def make_equal(b: Emitter, first: Poly, second: Poly, message: str, *notes: str, help: str | None = None) -> None:
    """`message` is the error if they cannot be equal."""
    first, second = (b.found_sizes.get(unclamped(extent), extent) for extent in (first, second))
    if first == second:
        return
    differences = (first - second, second - first)
    if any(is_at_least(difference, 1) for difference in differences) or (unclamped(first) - unclamped(second)).constant:
        raise b.error(message, *notes, help=help)
    if not (is_uniform(first) and is_uniform(second)):
        reason = "extents that depend on loop indices or data must be evidently equal"
        raise b.error(message, *notes, reason, help=help)
    b.require(b.algebra.apply(Kind.EQ, first, second), f"{spell(first)} == {spell(second)}")


def make_same_shape(b: Emitter, first: Sequence[Poly], second: Sequence[Poly], subjects: tuple[str, str]) -> None:
    if tuple(first) == tuple(second):
        return
    message = f"{subjects[0]} has shape {spell_shape(first)}, but {subjects[1]} has shape {spell_shape(second)}"
    if len(first) != len(second):
        raise b.error(message)
    for one, other in zip(first, second, strict=True):
        make_equal(b, one, other, message)
