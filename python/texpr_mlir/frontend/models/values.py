"""A tensor of the model as a formula of its subscripts. Views only change the subscripts."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from texpr_mlir.analysis.poly import Poly
from texpr_mlir.base.dtypes import DType
from texpr_mlir.frontend.models import terms
from texpr_mlir.frontend.models.indices import Index, atom_of, digits, flat, product
from texpr_mlir.frontend.models.terms import Tensor, Term

Point = Sequence[Poly]


class Unsupported(Exception):
    """Why an operator has no translation."""


@dataclass(frozen=True, eq=False)
class Value:
    """`dtype` is the model's. If it `may_narrow`, as activations may and statistics may not, `--dtype` stores it."""

    shape: tuple[Poly, ...]
    dtype: DType
    at: Callable[[Point], Term]
    label: tuple[str, ...] = ()
    may_narrow: bool = False
    constant: Any = None  # Its elements, if they are known at import.

    @property
    def rank(self) -> int:
        return len(self.shape)

    def axis(self, dimension: int) -> int:
        return dimension % max(self.rank, 1)

    def sample(self) -> tuple[list[Index], Term]:
        indices = [Index(extent) for extent in self.shape]
        return indices, self.at([index.poly for index in indices])

    def view(self, shape: Sequence[Poly], source: Callable[[Point], Point]) -> "Value":
        return replace(self, shape=tuple(shape), at=lambda point: self.at(source(point)), constant=None)

    def permuted(self, order: Sequence[int]) -> "Value":
        order = [self.axis(axis) for axis in order]
        view = self.view([self.shape[a] for a in order], lambda p: [p[order.index(a)] for a in range(self.rank)])
        return view if self.constant is None else replace(view, constant=self.constant.permute(order))

    def moved(self, axis: int, place: int) -> "Value":
        order = list(range(self.rank))
        order.insert(self.axis(place), order.pop(axis))
        return self.permuted(order)

    def along(self, axis: int, extent: Poly, source: Callable[[Poly], Poly]) -> "Value":
        return self.view(changed(self.shape, axis, extent), lambda p: changed(p, axis, source(p[axis])))

    def broadcast(self, shape: Sequence[Poly]) -> "Value":
        pairs = list(zip(self.shape, shape[len(shape) - self.rank :], range(-self.rank, 0), strict=True))
        return self.view(shape, lambda p: [Poly() if own == 1 and new != 1 else p[axis] for own, new, axis in pairs])

    def reshaped(self, shape: Sequence[Poly]) -> "Value":
        groups = _groups(self.shape, shape)

        def source(point: Point) -> Point:
            return [digit for old, new in groups for digit in digits(flat(point[new], shape[new]), self.shape[old])]

        view, sizes = self.view(shape, source), [extent.constant for extent in shape]
        return view if self.constant is None else replace(view, constant=self.constant.reshape(sizes))

    def whole(self) -> Tensor | None:
        """The tensor that it is, if there is one."""
        indices, term = self.sample()
        read = term.read
        return read.tensor if read and is_identity(read, indices) else None


def is_identity(read: terms.Read, indices: Sequence[Index]) -> bool:
    def is_own(subscript: Poly, index: Index) -> bool:
        return subscript == index.poly or (
            index.extent == 1 and (subscript == 0 or isinstance(atom_of(subscript), Index))
        )

    return read.tensor.shape == tuple(index.extent for index in indices) and all(map(is_own, read.subscripts, indices))


def of_tensor(tensor: Tensor, dtype: DType, *, may_narrow: bool = False) -> Value:
    return Value(tensor.shape, dtype, lambda point: terms.read(tensor, point), tensor.label, may_narrow)


def changed(items: Sequence[Poly], axis: int, *new: Poly) -> tuple[Poly, ...]:
    """With any number of items in place of one."""
    return (*items[:axis], *new, *items[axis:][1:])


def _groups(old: Sequence[Poly], new: Sequence[Poly]) -> list[tuple[slice, slice]]:
    """The shortest runs of dimensions that hold the same elements on either side of a reshape."""
    groups, i, j = [], 0, 0
    while i < len(old) or j < len(new):
        ends = [(a, b) for a in range(i, len(old) + 1) for b in range(j, len(new) + 1) if (a, b) != (i, j)]
        ends.sort(key=lambda end: (end != (i + 1, j + 1), sum(end)))
        a, b = next(((a, b) for a, b in ends if product(old[i:a]) == product(new[j:b]) != 0), (len(old), len(new)))
        groups.append((slice(i, a), slice(j, b)))
        i, j = a, b
    return groups
