"""The passes that a flow makes over each row, and what stays in registers between them."""

from collections.abc import Iterable, Sequence
from functools import partial

from texpr_mlir.dialect.buffers import root_of
from texpr_mlir.transforms.terms.algebra import Form, Term, below, reads_in
from texpr_mlir.transforms.terms.reading import Flow, Store, can_fault
from texpr_mlir.transforms.terms.writing import to_hold

_REGISTER_BYTES = 4


def _levels(flow: Flow) -> dict[Term, int]:
    """How many passes must have ended before each term is known."""
    levels: dict[Term, int] = {}
    for term in below(flow.roots):
        ends = (term.kind is Form.TOTAL) - (term.kind is Form.BASE)
        levels[term] = max((levels[operand] for operand in term.operands), default=0) + ends
    return levels


def passes_of(flow: Flow) -> list[tuple[list[Term], list[Store]]]:
    """The totals that each pass takes, and the stores that it could make."""
    levels, stores = _levels(flow), [s for s in flow.stores if len(s.dimensions) > len(flow.outer)]
    totals = flow.totals()
    count = max([*(levels[total] for total in totals), *(levels[store.term] + 1 for store in stores)], default=0)
    return [
        ([t for t in totals if levels[t] == n + 1], [s for s in stores if levels[s.term] == n]) for n in range(count)
    ]


def count_passes(flow: Flow) -> int:
    return len(passes_of(flow))


def roots_of(totals: Sequence[Term], stores: Sequence[Store]) -> list[Term]:
    return [*(total.operands[0] for total in totals), *(store.term for store in stores)]


def is_per_row(flow: Flow, term: Term) -> bool:
    return term.dimensions.isdisjoint(flow.inner)


def _is_plain(flow: Flow, term: Term) -> bool:
    return term.kind is Form.READ and flow.terms.plain_axes(term) is not None and not can_fault(term)


def is_loaded_first(flow: Flow, term: Term) -> bool:
    """A read of a large tensor. What all rows share comes from the caches, later."""
    is_large = len(term.dimensions) > len(flow.inner) or len(term.dimensions) == len(flow.extents)
    return is_large and _is_plain(flow, term)


def terms_to_hold(flow: Flow, roots: Sequence[Term]) -> list[Term]:
    written = {root_of(store.target) for store in flow.stores}

    def must(term: Term) -> bool:
        return is_loaded_first(flow, term) or (term.kind is Form.READ and term.root in written)

    return to_hold(roots, partial(is_per_row, flow), must)


def bytes_of(terms: Iterable[Term]) -> int:
    return sum(max(2, term.dtype.size_bytes) for term in terms)


def _bytes_at_starts(flow: Flow) -> list[int]:
    """What is held for each element of a row that stays in registers, at the start of each pass."""
    passes = [roots_of(*each) for each in passes_of(flow)]
    held = terms_to_hold(flow, [root for roots in passes for root in roots])
    made, found = {term for term in held if is_loaded_first(flow, term)}, []

    def is_computed(term: Term) -> bool:
        return term not in made and not is_per_row(flow, term)

    for number, roots in enumerate(passes):
        found.append(
            bytes_of(made.intersection(below([root for each in passes[number:] for root in each], is_computed)))
        )
        made.update(set(below(roots)).intersection(held))
    return found


def held_bytes(flow: Flow) -> int:
    """For each element of a row that stays in registers: the most that is held at the start of a pass."""
    loads = sum(is_loaded_first(flow, read) for read in reads_in(flow.roots))
    return max(_REGISTER_BYTES * loads, *_bytes_at_starts(flow))


def last_held_bytes(flow: Flow) -> int:
    return _bytes_at_starts(flow)[-1]


def shared_reads(flow: Flow) -> list[Term]:
    """What all rows share, and only the last pass reads, such as a gain."""
    *earlier, last = [roots_of(*each) for each in passes_of(flow)]
    roots = [root for each in earlier for root in each]
    known = {*below(roots), *terms_to_hold(flow, [*roots, *last])}
    return [t for t in reads_in(last) if t not in known and not is_per_row(flow, t) and _is_plain(flow, t)]
