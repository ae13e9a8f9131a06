"""What stands for each `tensor` value while a function is bufferised.

A buffer that holds a tensor is written once, before it is first read. So a slice or a padding needs no memory of its
own: it is a way to read another tensor, at any later point.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from mlir import ir

from texpr_mlir.analysis.expressions import poly_of
from texpr_mlir.analysis.facts import Facts
from texpr_mlir.analysis.invariance import is_function_of_sizes
from texpr_mlir.analysis.poly import Poly
from texpr_mlir.dialect import build
from texpr_mlir.dialect.buffers import extents_of
from texpr_mlir.dialect.describe import describe
from texpr_mlir.dialect.indices import is_literal
from texpr_mlir.dialect.named import is_tensor
from texpr_mlir.dialect.places import error_at
from texpr_mlir.dialect.scopes import pars_around
from texpr_mlir.dialect.types import DYNAMIC, Index, is_buffer
from texpr_mlir.transforms.edits.rewriting import digits_of, not_negative, number_of
from texpr_mlir.transforms.ingest.types import in_memory
from texpr_mlir.transforms.named.extents import Agreements
from texpr_mlir.transforms.named.nests import in_parallel


@dataclass(frozen=True, eq=False)
class Tensor:
    """`read` builds the element at a point."""

    extents: Sequence[Index]
    element: ir.Type
    read: Callable[[Sequence[Index]], ir.Value]
    buffer: ir.Value | None = None  # One that holds just this tensor.
    uniform: ir.Value | None = None  # What every element is.
    # For some dimensions, the extents of the axes that they are stored in. Loops then take those, and never divide.
    digits: Mapping[int, Sequence[Index]] = field(default_factory=dict)

    @staticmethod
    def in_buffer(buffer: ir.Value, element: ir.Type) -> "Tensor":
        return Tensor(extents_of(buffer), element, lambda point: build.cast(build.read(buffer, point), element), buffer)

    @staticmethod
    def filled(extents: Sequence[Index], value: ir.Value) -> "Tensor":
        return Tensor(extents, value.type, lambda _: value, uniform=value)

    def write_to(self, buffer: ir.Value, place: Callable[[Sequence[ir.Value]], Sequence[Index]] = list) -> None:
        with in_parallel(self.extents) as point:
            write(buffer, place(point), self.read(point))

    def copied(self) -> "Tensor":
        """In a new buffer."""
        buffer = new_buffer(self.extents, self.element)
        self.write_to(buffer)
        return Tensor.in_buffer(buffer, self.element)

    def stored(self) -> ir.Value:
        """A buffer that holds the tensor, and must not be written."""
        return self.copied().buffer if self.buffer is None else self.buffer


def new_buffer(extents: Sequence[Index], element: ir.Type) -> ir.Value:
    return build.let(extents, in_memory(element))


def write(buffer: ir.Value, point: Sequence[Index], value: ir.Value) -> None:
    build.bind(buffer, point, build.cast(value, buffer.type.element_type))


def known(index: Index) -> Index:
    """A literal, if it is a constant."""
    number = poly_of(index).constant
    return index if number is None else number


def _product(extents: Sequence[Index]) -> Poly:
    return math.prod(map(poly_of, extents), start=Poly(1))


def dealt(digits: Sequence[Index], extents: Sequence[Index]) -> list[slice] | None:
    """The run of the digits that makes each extent, if they do."""
    parts, start = [], 0
    for extent in extents:
        end = next((n for n in range(start, len(digits) + 1) if _product(digits[start:n]) == poly_of(extent)), None)
        if end is None:
            return None
        parts.append(slice(start, start := end))
    return parts if start == len(digits) or _product(extents) == 1 else None


class Values:
    """`lower` bufferises the ops that it is given, which rules use on the bodies that they copy."""

    def __init__(self, lower: Callable[[Sequence[ir.OpView]], None]):
        self.lower = lower
        self.agreements = Agreements()
        self._tensors: dict[ir.Value, Tensor] = {}
        self._digits: dict[ir.Value, list[tuple[Index, Index]]] = {}

    def joined(self, point: Sequence[Index], extents: Sequence[Index]) -> Index:
        """The position in row-major order, which `split` can take apart again at no cost."""
        if len(point) == 1:
            return point[0]
        pairs = [(index, extent) for index, extent in zip(point, extents, strict=True) if not is_literal(extent, 1)]
        total, values = number_of(pairs), [index for index, _ in pairs if isinstance(index, ir.Value)]
        if len(pairs) > 1 and isinstance(total, ir.Value) and total not in values:
            self._digits[total] = [digit for i, n in pairs for digit in self._digits_of(i, n)]
        return total

    def _digits_of(self, index: Index, extent: Index) -> list[tuple[Index, Index]]:
        digits = self._digits.get(index) if isinstance(index, ir.Value) else None
        return digits if digits and _product([n for _, n in digits]) == poly_of(extent) else [(index, extent)]

    def split(self, index: Index, extents: Sequence[Index]) -> list[Index]:
        """The point that has this position."""
        if len(extents) == 1:
            return [index]
        digits = list(self._digits.get(index, ())) if isinstance(index, ir.Value) else []
        if (parts := dealt([extent for _, extent in digits], extents)) is not None:
            return [self.joined([i for i, _ in digits[part]], [n for _, n in digits[part]]) for part in parts]
        wide = iter(digits_of(index, [extent for extent in extents if not is_literal(extent, 1)]))
        return [0 if is_literal(extent, 1) else next(wide) for extent in extents]

    def __getitem__(self, value: ir.Value) -> Tensor:
        """A buffer or a scalar is read as a tensor too."""
        if value in self._tensors:
            return self._tensors[value]
        assert not is_tensor(value), "a tensor is defined before it is used"
        return Tensor.in_buffer(value, value.type.element_type) if is_buffer(value) else Tensor.filled([], value)

    def __setitem__(self, value: ir.Value, tensor: Tensor) -> None:
        self._tensors[value] = tensor

    def agree(self, op: ir.OpView, first: Index, second: Index) -> Index:
        """One of two extents that must be equal: a literal, if either is."""
        message = f"`{op.operation.name}` needs the extents {describe(first)} and {describe(second)} to be equal"
        self.agreements.add(op, first, second, message)
        return second if isinstance(second, int) else first

    def extents(self, op: ir.OpView, given: Sequence[Index]) -> list[Index]:
        """Of a new tensor. The workspace is planned before the launch, so at the top they must come from sizes."""
        extents = [known(extent) for extent in given]
        if not pars_around(op) and not all(map(is_function_of_sizes, extents)):
            raise error_at(op, f"`{op.operation.name}` is not supported with an extent that depends on data")
        return [max(n, 0) if isinstance(n, int) else not_negative(n, Facts(op)) for n in extents]

    def declared(self, op: ir.OpView, tensor: Tensor, type_: ir.Type) -> Tensor:
        """With the static extents of the type that the op gives it."""
        pairs = zip(tensor.extents, type_.shape, strict=True)
        return replace(
            tensor, extents=[own if other == DYNAMIC else self.agree(op, own, other) for own, other in pairs]
        )
