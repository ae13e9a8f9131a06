"""Choose the axes in which a value is stored: those of what it reads, so that no view ever costs a copy.

`relu` of a convolution stays channels-last, and a map of attention's merged heads keeps an axis for the heads.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from texpr_mlir.analysis.poly import Poly
from texpr_mlir.frontend.models.indices import Binary, Index, atom_of, atoms_in, digits, divide, flat
from texpr_mlir.frontend.models.terms import Read, Term
from texpr_mlir.frontend.models.values import Point, Value


@dataclass
class Arrangement:
    """`parts` has the digits of each dimension of the value, `order` all of them as they lie, and `term` an element."""

    parts: list[list[Index]]
    order: list[Index]
    term: Term

    def subscripts(self, point: Point, axes: Sequence[Index]) -> list[Poly]:
        """Of the element at `point`, in a tensor with these axes."""
        found = {
            part: digit
            for own, subscript in zip(self.parts, point, strict=True)
            for part, digit in zip(own, digits(subscript, extents(own)), strict=True)
        }
        return [found[axis] for axis in axes]


def extents(indices: Sequence[Index]) -> tuple[Poly, ...]:
    return tuple(index.extent for index in indices)


def arranged(value: Value, unsplit: Collection[int] = ()) -> Arrangement:
    parts = [[Index(extent)] for extent in value.shape]
    while True:
        term = value.at([flat([part.poly for part in own], extents(own)) for own in parts])
        cuts = {atom_of(atom.left): atom.right for atom in _quotients(term)}
        free = [(own, part) for axis, own in enumerate(parts) if axis not in unsplit for part in own if part in cuts]
        if not free:
            return Arrangement(parts, _order([part for own in parts for part in own], term), term)
        own, part = free[0]
        own[own.index(part) : own.index(part) + 1] = Index(divide(part.extent, cuts[part])), Index(cuts[part])


def _quotients(term: Term) -> list[Binary]:
    """Of an index by a factor of its extent."""
    atoms = [atom for read in term.reads for subscript in read.subscripts for atom in atoms_in(subscript)]
    return [
        atom
        for atom in atoms
        if isinstance(atom, Binary)
        and atom.operator in "/%"
        and isinstance(index := atom_of(atom.left), Index)
        and index.extent not in (0, atom.right)
        and divide(index.extent, atom.right) * atom.right == index.extent
    ]


def _order(indices: list[Index], term: Term) -> list[Index]:
    def places(read: Read) -> list[Index]:
        return list(dict.fromkeys(a for subscript in read.subscripts for a in atoms_in(subscript) if a in indices))

    order = max(map(places, term.reads), key=lambda found: sum(index.extent != 1 for index in found), default=[])
    for position, index in enumerate(indices):
        if index not in order:
            order.insert(order.index(indices[position - 1]) + 1 if position else 0, index)
    return order
