"""Find the products that a forward pass never stores, such as scores and logits, each with its maps."""

import math
from collections.abc import Callable, Collection, Container, Mapping, Sequence
from dataclasses import dataclass

from texpr_mlir.analysis.poly import Poly
from texpr_mlir.dialect.ops import Kind
from texpr_mlir.transforms.gradients.boxes import is_plain
from texpr_mlir.transforms.gradients.formulas import (
    Formulas,
    Range,
    Tensor,
    compared_in,
    indices_of,
    is_posing,
    tensor_of,
)
from texpr_mlir.transforms.gradients.pullback import product_factors
from texpr_mlir.transforms.gradients.statements import Assign, Let, Statement, declared_in
from texpr_mlir.transforms.terms.algebra import Form, Term, below, reads_in

NARROW = 256  # Up to this literal width, a product that follows another shares its kernel.
_MAX_TENSORS = 32


@dataclass(frozen=True)
class Family:
    seed: Assign
    tensors: tuple[Tensor, ...]
    ends: tuple[Assign, ...]  # The reductions that take them.

    @property
    def depth(self) -> float:
        return count_of(self.seed.reduced)

    @property
    def is_attention(self) -> bool:
        """Whether it ends in a maximum and in a second product."""
        return any(end.reducer is Kind.MAX for end in self.ends) and any(map(product_factors, self.ends))


def count_of(ranges: Sequence[Range]) -> float:
    """Infinite unless it is a literal."""
    return math.prod(math.inf if range_.upper.number is None else max(range_.upper.number, 1) for range_ in ranges)


def sides_of(product: Assign) -> set[int]:
    """The axes of its result that some factor lacks."""
    kept, reads = indices_of(product.ranges), reads_in([product.value])
    return {n for n, i in enumerate(product.target.indices) if any(i.dimensions & kept - r.dimensions for r in reads)}


def alike_around(seed: Tensor, defined: Mapping[Tensor, Assign], local: Container[Tensor]) -> dict[Tensor, None]:
    """The temporaries of its shape that maps join it with."""
    found, count = {seed: None}, 0
    while count < (count := len(found)):
        for maker in defined.values():
            if not found.keys().isdisjoint(maker.touched) and not product_factors(maker):
                alike = (tensor for tensor in maker.touched if tensor.extents == seed.extents)
                found |= dict.fromkeys(tensor for tensor in alike if tensor in local and tensor in defined)
    return found


def is_pick(read: Term, statement: Assign) -> bool:
    """Whether data chooses, for each row, one element of it."""
    return any(index.has_data for index in read.indices) and len(statement.domain) < len(read.indices)


class Families:
    def __init__(
        self, f: Formulas, block: Sequence[Statement], defined: Mapping[Tensor, Assign], arguments: Collection[Tensor]
    ):
        self._f, self._arguments = f, arguments
        declared = {statement.tensor for statement in block if isinstance(statement, Let)}
        sliced = {tensor.root for tensor in declared_in(block) if tensor.window}
        self.defined = {t: own for t, own in defined.items() if t in declared and t.axes and t not in sliced}
        self.readers: dict[Tensor, list[Statement]] = {}
        for statement in block:
            for tensor in statement.reads:
                self.readers.setdefault(tensor, []).append(statement)

    def found(self, has_gradient: Callable[[Tensor], bool], *, with_picks: bool = False) -> list[Family]:
        """A maximum that `has_gradient` shares it by equality, which holds only if the same bits are compared."""
        families, taken = list[Family](), set[Tensor]()
        for tensor, statement in self.defined.items():
            family = self._around(statement, with_picks) if tensor not in taken and _is_outer(statement) else None
            if family is None or any(end.reducer is not Kind.ADD and has_gradient(end.tensor) for end in family.ends):
                continue
            if self._is_large(family) and not self._is_compared(family):
                families.append(family)
                taken.update(family.tensors, (end.tensor for end in family.ends))
        return families

    def _around(self, seed: Assign, with_picks: bool) -> Family | None:
        tensors, ends, rank = [seed.tensor], dict[Assign, None](), len(seed.ranges)
        for tensor in tensors:
            for reader in self.readers.get(tensor, ()):
                if not isinstance(reader, Assign) or len(tensors) > _MAX_TENSORS:
                    return None
                reads = [read for read in _evaluated(reader.value) if not (with_picks and is_pick(read, reader))]
                if not (own := [read for read in reads if tensor_of(read).root is tensor]):
                    continue
                if not all(is_plain(read, reader.domain) for read in own):
                    return None
                if reader.reduced:
                    ends[reader] = None
                    continue
                large = [tensor_of(read).root for read in reads if len(read.dimensions) >= rank]
                for other in (other for other in (reader.tensor, *large) if other not in tensors):
                    if other in self.defined and (other is reader.tensor or _is_outer(self.defined[other])):
                        tensors.append(other)
                    elif other is reader.tensor or (other not in self._arguments and count_of(seed.reduced) > NARROW):
                        return None
        return Family(seed, tuple(tensors), tuple(ends))

    def _is_compared(self, family: Family) -> bool:
        """With a maximum or a minimum of its own, which other bits would not equal."""
        tops = [end.tensor for end in family.ends if end.reducer is not Kind.ADD]
        for top in tops:
            maps = (own.tensor for own in self.readers.get(top, ()) if isinstance(own, Assign) and not own.reduced)
            tops += [tensor for tensor in maps if tensor not in tops and len(tensor.axes) <= len(top.axes)]
        terms = (term for tensor in family.tensors for own in self.readers.get(tensor, ()) for term in own.terms)
        return any(one.intersection(family.tensors) and other.intersection(tops) for one, other in compared_in(terms))

    def _is_large(self, family: Family) -> bool:
        """Whether it is reduced over more than its depth, and is cheap to repeat or larger than any argument."""

        def is_long(keys: Sequence[Range]) -> bool:
            is_depth = [range_.upper for range_ in keys] == [range_.upper for range_ in family.seed.reduced]
            return count_of(keys) > 2 * family.depth or (math.isinf(count_of(keys)) and not is_depth)

        def size_of(tensor: Tensor) -> Poly:
            return math.prod(map(self._f.poly, tensor.extents), start=Poly(1))

        if family.depth <= NARROW and family.is_attention:
            return True
        has_top = any(not product_factors(end) for end in family.ends)
        if not any(is_long(end.reduced) and (has_top or _is_narrow(end, family.tensors)) for end in family.ends):
            return False
        return family.depth <= NARROW or size_of(family.seed.tensor) not in map(size_of, self._arguments)


def _evaluated(root: Term) -> list[Term]:
    """Its reads, but for those that only a gradient goes to."""
    order, reached = below([root]), {root}
    for term in reversed(order):
        reached.update(term.operands[: 1 if is_posing(term) else None] if term in reached else ())
    return [term for term in order if term in reached and term.kind is Form.READ]


def _is_outer(statement: Assign) -> bool:
    """Whether its result has more dimensions than anything that it reads has of them."""
    kept = indices_of(statement.ranges)
    return len(kept) > 1 and not any(read.dimensions >= kept for read in reads_in([statement.value]))


def _is_narrow(product: Assign, tensors: Collection[Tensor]) -> bool:
    inner = frozenset().union(*(read.dimensions for read in reads_in([product.value]) if tensor_of(read) in tensors))
    return count_of([range_ for range_ in product.ranges if range_.index not in inner]) <= NARROW
