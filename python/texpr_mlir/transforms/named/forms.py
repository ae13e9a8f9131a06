"""What a statement computes, apart from the op that says it; and the search for a spec that says the same."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import permutations, product

from mlir import ir

from texpr_mlir.base.dtypes import DType
from texpr_mlir.dialect.named import Named, build_named, element_dtype, is_tensor
from texpr_mlir.dialect.named_terms import Element, Position, Term, body_of, combiner_of, fingerprint, rewritten
from texpr_mlir.dialect.ops import Kind
from texpr_mlir.dialect.specs import DOTS, SPECS, Affine, Spec


@dataclass(frozen=True)
class Access:
    value: ir.Value
    subscripts: tuple[Affine, ...]

    @property
    def indices(self) -> list[int] | None:
        """If each subscript is a different plain index."""
        found = [index for subscript in self.subscripts if (index := subscript.alone) is not None]
        return found if len(set(found)) == len(self.subscripts) else None


@dataclass(frozen=True, eq=False)
class Form:
    """`output(0, 1, ...) combiner= term`. The first `kept` indices are the output's, and the rest are reduced."""

    kept: int
    ranges: tuple[int | None, ...]  # For each index, its extent if that is known.
    reads: tuple[Access, ...]
    term: Term
    combiner: Kind | None
    dtype: DType  # Of the output.

    @staticmethod
    def of(named: Named) -> "Form":
        spec = named.spec
        reads = tuple(Access(named.inputs[read.operand], read.subscripts) for read in spec.reads)
        return Form(spec.kept, spec.ranges, reads, named.term, combiner_of(spec), element_dtype(named.target))

    @property
    def rank(self) -> int:
        return len(self.ranges)

    def reordered(self, order: Sequence[int]) -> "Form":
        """With index `order[n]` as its index `n`."""
        reads = tuple(Access(r.value, _reordered(r.subscripts, order)) for r in self.reads)
        term = rewritten(self.term, lambda t: Position(order.index(t.index)) if isinstance(t, Position) else t)
        return replace(self, ranges=tuple(self.ranges[index] for index in order), reads=reads, term=term)


def _reordered(subscripts: Sequence[Affine], order: Sequence[int]) -> tuple[Affine, ...]:
    return tuple(Affine(tuple(s.factors[index] for index in order), s.offset) for s in subscripts)


@dataclass(frozen=True)
class Match:
    spec: Spec
    inputs: tuple[ir.Value, ...]

    def instead_of(self, named: Named) -> ir.OpView:
        """Build the op, with the output or the result of `named`."""
        accumulate = named.accumulates and self.spec.resets
        return build_named(self.spec, self.inputs, named.output, result=named.target.type, accumulate=accumulate)

    def into(self, output: ir.Value, *, accumulate: bool) -> ir.OpView:
        """Build the op. A tensor is left out of `outs` if the op needs only its type."""
        spec = self.spec
        is_needed = accumulate or not is_tensor(output) or takes_extents_from_output(spec)
        given = output if is_needed else None
        return build_named(spec, self.inputs, given, result=output.type, accumulate=accumulate and spec.resets)


def takes_extents_from_output(spec: Spec) -> bool:
    return spec.needs_output or any(subscript.alone is None for read in spec.reads for subscript in read.subscripts)


def match(form: Form, *, accumulates: bool = False) -> Match | None:
    """The first spec that computes the form, in any order of its reduced indices and commutative operands."""
    for general in SPECS.values():
        leading = form.rank - len(general.indices) + (DOTS in general.indices)
        if leading < 0 or combiner_of(general) is not form.combiner or not (general.resets or accumulates):
            continue
        spec = general.expanded(leading)
        if (spec.kept, len(spec.indices)) != (form.kept, form.rank):
            continue
        ranks = [len(read.subscripts) for read in spec.reads]
        options = [[n for n, access in enumerate(form.reads) if len(access.subscripts) == rank] for rank in ranks]
        for chosen in product(*options):
            if (inputs := _inputs(spec, form, chosen)) is not None:
                return Match(general, inputs)
    return None


def _inputs(spec: Spec, form: Form, chosen: Sequence[int]) -> tuple[ir.Value, ...] | None:
    """The op's inputs, if its reads can be these reads of the form."""
    inputs: dict[int, ir.Value] = {}
    placed = {index: index for index in range(spec.kept)}
    for read, access in zip(spec.reads, (form.reads[n] for n in chosen), strict=True):
        if inputs.setdefault(read.operand, access.value) != access.value:
            return None
        for ours, theirs in zip(read.subscripts, access.subscripts, strict=True):
            if ours.alone is not None and theirs.alone is not None:
                placed.setdefault(ours.alone, theirs.alone)
    dtypes = [element_dtype(form.reads[n].value) for n in chosen]
    if spec.needs_integers and any(dtype.is_float for dtype in (*dtypes, form.dtype)):
        return None
    expected = fingerprint(body_of(spec, [Element(n, d) for n, d in zip(chosen, dtypes, strict=True)], form.dtype))
    for order in _orders(placed, form.rank):
        candidate = form.reordered(order)
        fits = all(read.subscripts == candidate.reads[n].subscripts for read, n in zip(spec.reads, chosen, strict=True))
        if fits and _has_ranges(spec, candidate) and fingerprint(candidate.term) == expected:
            return tuple(inputs[operand] for operand in range(len(spec.inputs)))
    return None


def _orders(placed: Mapping[int, int], rank: int) -> Iterator[list[int]]:
    free = [index for index in range(rank) if index not in placed.values()]
    if len(free) + len(placed) == rank and len(free) <= _MAX_FREE_INDICES:
        for rest in map(iter, permutations(free)):
            yield [placed[index] if index in placed else next(rest) for index in range(rank)]


_MAX_FREE_INDICES = 4  # Those that stand alone in no read. Each order of them is tried.


def _has_ranges(spec: Spec, form: Form) -> bool:
    """Whether the form has the extents that the spec fixes."""
    return all(extent in (None, form.ranges[index]) for index, extent in enumerate(spec.ranges))
