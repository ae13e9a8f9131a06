"""The gradients of a block's tensors, as far as the way back has come.

What flows to a tensor of the block's own is kept as terms, and added up in one statement when it is needed, so each
gradient is written once. Scatters, and all that a loop adds to a tensor around it, go into a buffer.
"""

from collections.abc import Container, Sequence
from dataclasses import dataclass, replace
from functools import reduce

from mlir import ir

from texpr_mlir.analysis.expressions import Dimension
from texpr_mlir.dialect.ops import Edge, Kind
from texpr_mlir.transforms.gradients.boxes import box_over, data_in, is_box, is_plain, values_of
from texpr_mlir.transforms.gradients.comprehensions import determines
from texpr_mlir.transforms.gradients.formulas import Formulas, Range, Tensor, indices_of, tensor_of, uncast, working
from texpr_mlir.transforms.gradients.statements import Assign, Branch, Let, Loop, Statement, set_to, spans
from texpr_mlir.transforms.gradients.transposing import Solution, solved
from texpr_mlir.transforms.terms.algebra import Form, Term, below, factors_of, reads_in

_MAX_SPREAD = 40  # Terms, in a gradient of broadcasts that is written out at each use, and not stored.


@dataclass(frozen=True)
class Flow:
    """A gradient at each point of a domain. Where a guard fails it is 0, and nothing more is evaluated."""

    value: Term
    guards: tuple[Term, ...]
    domain: tuple[Range, ...]


class Adjoints:
    def __init__(self, f: Formulas, own: Container[Tensor], is_ragged: bool, around: Sequence[Range] = ()):
        """`around` are the ranges of the loops that hold the block."""
        self._f, self.own, self.is_ragged, self.around = f, own, is_ragged, around
        self.shaping: set[Tensor | Term] = set()  # The data behind the program's own ragged extents.
        self.out: list[Statement] = []
        self.terms: dict[Tensor, list[Term]] = {}  # In the tensor's own indices. They read nothing that will change.
        self.buffers: dict[Tensor, Tensor] = {}
        self._totals: dict[tuple[Term, tuple[Range, ...], tuple[Range, ...]], Term] = {}

    def __contains__(self, tensor: object) -> bool:
        return tensor in self.terms or tensor in self.buffers

    def is_known(self, _: object) -> bool:
        return self.is_ragged

    def drop(self, tensor: Tensor) -> None:
        self.terms.pop(tensor, None)
        self.buffers.pop(tensor, None)

    def new(self, model: Tensor, name: str, value: Term, element: ir.Type | None = None) -> Tensor:
        made = self._f.shaped_as(model, name, element or value.type)
        self.out += [Let(made), set_to(self._f, made, value)]
        return made

    def value(self, tensor: Tensor, rounded: ir.Type | None = None) -> Term:
        """Of a tensor whose buffer, if it has one, is the block's own."""
        f = self._f
        buffers = [f.element(self.buffers.pop(tensor))] if tensor in self.buffers else []
        total = f.sum_of([*buffers, *self.terms.get(tensor, ())], working(tensor.element))
        bare = uncast(total)
        is_simple = (
            bare.kind is Form.READ
            and not any(bare.detail.edges)
            and all(self._is_shift(i, tensor) for i in bare.indices)
        )
        is_spread = len(tensor.axes) > 1 and not any(r.dimensions >= set(tensor.axes) for r in reads_in([bare]))
        is_simple |= is_spread and len(below([bare])) <= _MAX_SPREAD
        is_simple = (is_simple or not bare.has_data) and (rounded is None or bare.type == rounded or bare.number == 1)
        if not is_simple:
            total = f.widened(f.element(self.new(tensor, f"d_{tensor.name}", total, rounded)))
        self.terms[tensor] = [total]
        return total

    def _is_shift(self, index: Term, tensor: Tensor) -> bool:
        f, axes = self._f, index.dimensions.intersection(tensor.axes)
        return not any(f.tidied(f.minus(index, f.index(axis))).dimensions & axes for axis in axes)

    def buffer(self, tensor: Tensor) -> Tensor:
        f, terms = self._f, self.terms.pop(tensor, [])
        total = f.sum_of(terms, working(tensor.element))
        if tensor not in self.buffers:
            assert tensor in self.own
            self.buffers[tensor] = self.new(tensor, f"d_{tensor.name}", total)
        elif terms:
            self.out.append(set_to(f, self.buffers[tensor], total, Kind.ADD))
        return self.buffers[tensor]

    def held(
        self, name: str, value: Term, ranges: Sequence[Range], reduced: Sequence[Range] = (), reducer: Kind = Kind.ADD
    ) -> Term:
        """A read of a new tensor that holds a value, or its total over the reduced ranges, at each point."""
        loose = set(data_in([end for r in ranges if r.most for end in (r.lower, r.upper)])) - self.shaping
        element = box_over(self._f, name, value, ranges, (), lambda data: self.is_ragged and data not in loose)
        assign = Assign(element, value, tuple(ranges), tuple(reduced), reducer if reduced else None)
        self.out += [Let(tensor_of(element)), assign]
        return element

    def total(self, name: str, value: Term, ranges: Sequence[Range], reduced: Sequence[Range]) -> Term:
        """Factors that are the same for all of a sum wait until after it."""
        f, inside, outside = self._f, list[tuple[Kind, Term]](), list[tuple[Kind, Term]]()
        if not reduced:
            return value
        sign, value = (-1, value.operands[0]) if value.kind is Kind.NEG else (1, value)
        is_uneven = any(range_.dimensions & indices_of([*ranges, *reduced]) for range_ in reduced)
        for kind, factor in factors_of(value, lambda term: term.kind in (Kind.MUL, Kind.DIV)):
            varies = is_uneven or factor.dimensions & indices_of(reduced)
            (inside if varies else outside).append((kind, factor))

        def product(first: Term, factors: Sequence[tuple[Kind, Term]]) -> Term:
            return reduce(
                lambda term, pair: (f.times if pair[0] is Kind.MUL else f.over)(term, pair[1]), factors, first
            )

        term = product(f.constant(1, value.type), inside) if outside else value
        used = term.dimensions.union(*(range_.dimensions for range_ in reduced))
        key = term, tuple(range_ for range_ in ranges if range_.index in used), tuple(reduced)
        if key not in self._totals:
            self._totals[key] = self.held(name, *key)
        return f.times(f.constant(sign, value.type), product(self._totals[key], outside))

    def narrowed(self, flow: Flow, term: Term, name: str) -> Flow:
        """Summed over the indices along which a term is broadcast, if a tensor can hold that."""
        f, own = self._f, indices_of(flow.domain)
        reads = sorted(reads_in([term]), key=lambda read: -len(read.dimensions))
        subscripts = [index for read in reads for index in read.indices]
        is_simple = all(len(index.dimensions & own) < 2 for index in subscripts)
        order = [n for index in subscripts * is_simple for n in sorted(index.dimensions)]
        order += [range_.index for range_ in flow.domain]
        kept = sorted((r for r in flow.domain if r.index in term.dimensions), key=lambda r: order.index(r.index))
        reduced = [range_ for range_ in flow.domain if range_ not in kept]
        is_simple |= any(read.dimensions >= own for read in reads_in([flow.value]))  # It then makes nothing larger.
        is_guarded = any(guard.dimensions & indices_of(reduced) for guard in flow.guards)
        is_safe = all(is_plain(read, flow.domain) for read in reads_in([term if is_guarded else flow.value]))
        if not (reduced and is_simple and is_box(kept, flow.domain, self.is_known)):
            return flow
        if is_guarded:  # Beyond a read, a sum of no terms could meet a factor that is not finite.
            if not is_safe or uncast(term).kind is not Form.READ:
                return flow
            return Flow(self.total(name, f.where(flow.guards, flow.value), kept, reduced), (), tuple(kept))
        value = flow.value if is_safe else f.where(flow.guards, flow.value)
        return Flow(self.total(name, value, kept, reduced), flow.guards, tuple(kept))

    def add(self, read: Term, flow: Flow) -> None:
        """The gradient of what a statement reads."""
        f = self._f
        while (tensor := tensor_of(read)).window is not None and tensor not in self.own:
            flow, read = replace(flow, guards=(*flow.guards, *f.inside(read))), f.in_base(read)
        moving = indices_of(flow.domain) & read.dimensions
        if tensor in self.own or not determines(f, read.indices, moving):
            flow = self.narrowed(flow, read, f"d_{tensor.name}")
            solution = solved(f, read, flow.domain)
            if solution is not None and (not solution.matches or (tensor in self.own and not solution.free)):
                self._gather(tensor, flow, solution)
                return
            if tensor in self.own and (gathered := self._by_sums(read, flow)):
                read, flow = gathered
        self._scatter(f.element(self.buffer(tensor), read.indices, read.detail.edges), flow)

    def _by_sums(self, read: Term, flow: Flow) -> tuple[Term, Flow] | None:
        """Where only a sum of indices moves a read, as in `bias(bucket(i - j))`, gather for each such sum first."""
        f, own = self._f, indices_of(flow.domain)
        joint = next((term for term in below(read.indices) if len(term.dimensions & own) > 1), None)
        if joint is None or joint.has_data or not joint.is_index:
            return None
        is_even = all(f.poly(joint).coefficient(Dimension(n)) in (1, -1) for n in joint.dimensions & own)
        if not is_even or (values := values_of(f, joint, flow.domain, self.is_known)) is None:
            return None
        along = f.substituted(read, {joint: f.index(values.index)})
        kept = (*(range_ for range_ in flow.domain if range_.index in along.dimensions), values)
        if along.dimensions & joint.dimensions & own or not is_box(kept, flow.domain, self.is_known):
            return None
        element = box_over(f, f"{tensor_of(read).name}_by_sum", flow.value, kept, (), self.is_known)
        inner, table = Adjoints(f, [tensor_of(element)], self.is_ragged), tensor_of(element)
        if (solution := solved(f, f.at(element, {values.index: joint}), flow.domain)) is None:
            return None
        inner.out = self.out
        inner._gather(table, flow, solution)
        return f.padded(along), Flow(f.element_of(inner.value(table), table, element.indices), (), kept)

    def _gather(self, tensor: Tensor, flow: Flow, solution: Solution) -> None:
        f = self._f
        value, *guards = (f.at(term, solution.places) for term in (flow.value, *flow.guards))
        ranges = [range_ for axis, range_ in enumerate(f.ranges_of(tensor)) if axis not in solution.fixed]
        free = list(solution.free.values())
        if any(range_.dimensions & indices_of(ranges) for range_ in free):  # Their ends need a point of the domain.
            outer = [c for c in solution.conditions if not c.dimensions & solution.free.keys()]
            free = [
                replace(r, upper=f.where(outer, r.upper), lower=f.where(outer, r.lower)) if r.has_data else r
                for r in free
            ]
        if free and not guards:
            value = self._in_one_factor(value, solution.conditions, [*ranges, *free])
        else:
            value = f.where([*solution.conditions, *guards, *solution.matches], value)
        if tensor in self.own and not (guards and any(at.has_data for at in solution.fixed.values())):
            tests = [f.apply(Kind.EQ, f.index(tensor.axes[axis]), at) for axis, at in solution.fixed.items()]
            total = self.total(f"d_{tensor.name}", value, ranges, free)
            self.terms.setdefault(tensor, []).append(f.where(tests, total))
            return
        at = [f.padded(solution.fixed.get(n, f.index(axis))) for n, axis in enumerate(tensor.axes)]
        edges = [Edge.PAD if axis in solution.fixed else Edge.INSIDE for axis in range(len(at))]
        target = f.element(self.buffer(tensor), at, edges)
        self.out.append(Assign(target, value, tuple(ranges), tuple(free), Kind.ADD if free else None, Kind.ADD))

    def _in_one_factor(self, value: Term, conditions: Sequence[Term], domain: Sequence[Range]) -> Term:
        """The conditions go to the one factor that needs them, as its padding if they can. A product then stays one."""
        f = self._f
        factors = [factor for _, factor in factors_of(value, lambda term: term.kind is Kind.MUL)]
        unsafe = [factor for factor in factors if not all(is_plain(read, domain) for read in reads_in([factor]))]
        if not conditions or len(unsafe) != 1 or (read := uncast(unsafe[0])).kind is not Form.READ:
            return f.where(conditions, value)
        edges, left = list(read.detail.edges), list(conditions)
        for axis, (index, extent) in enumerate(zip(read.indices, tensor_of(read).extents, strict=True)):
            whole, stride = index.operands if index.kind is Kind.DIV else (index, f.constant(1))
            end = extent.operands[0] if extent.kind is Kind.MAX and spans(extent.operands[0], extent) else extent
            for test in [c for c in left if c.kind in (Kind.GE, Kind.LT) and f.same(c.operands[0], whole)]:
                ends = [f.constant(0)] if test.kind is Kind.GE else [f.times(n, stride) for n in (end, extent)]
                if any(f.same(test.operands[1], own) for own in ends):
                    edges[axis] = Edge.PAD
                    left.remove(test)
        padded = f.where(left, f.element(tensor_of(read), read.indices, edges))
        return f.substituted(value, {read: padded})

    def _scatter(self, target: Term, flow: Flow) -> None:
        f, guards = self._f, flow.guards
        is_safe = is_plain(target, [*self.around, *flow.domain])
        used = set(target.dimensions).union(*(guard.dimensions for guard in guards if not is_safe))
        for range_ in reversed(flow.domain):
            used |= range_.dimensions if range_.index in used else set()
        kept = tuple(range_ for range_ in flow.domain if range_.index in used)
        reduced = tuple(range_ for range_ in flow.domain if range_.index not in used)
        assign = Assign(target, flow.value, kept, reduced, Kind.ADD if reduced else None, Kind.ADD)
        if is_safe or not guards:
            self.out.append(replace(assign, value=f.where(guards, flow.value)))
        else:
            guarded = Branch(f.both(guards), (replace(assign, ranges=()),))
            self.out.append(Loop(kept, (guarded,), is_parallel=True) if kept else guarded)
