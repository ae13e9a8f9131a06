"""Choose what the way back reads as the forward pass left it, and what it computes again.

It computes again the large products of `families.py`, and each map of at most one temporary of its own size that no
product reads. It keeps the rest.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from mlir import ir

from texpr_mlir.analysis.poly import Poly
from texpr_mlir.dialect.ops import Kind
from texpr_mlir.transforms.choices import journal
from texpr_mlir.transforms.gradients.adjoints import Adjoints
from texpr_mlir.transforms.gradients.chunks import KEYS, PART, in_parts, with_lookups_in_parts
from texpr_mlir.transforms.gradients.families import NARROW, Families, Family
from texpr_mlir.transforms.gradients.formulas import Formulas, Tensor, indices_of, tensor_of, uncast
from texpr_mlir.transforms.gradients.ordering import with_chains_together, with_maps_early
from texpr_mlir.transforms.gradients.pruning import plain, pruned
from texpr_mlir.transforms.gradients.pullback import product_factors, rounding_of
from texpr_mlir.transforms.gradients.softmaxes import Change, Effect, Softmaxes
from texpr_mlir.transforms.gradients.statements import Assign, Let, Renaming, Statement, declared_in, set_to, with_each
from texpr_mlir.transforms.terms.algebra import Form, Term, below, reads_in
from texpr_mlir.transforms.terms.costs import INSTRUCTIONS_PER_BYTE, work_of

_MAX_WORK = 8 * INSTRUCTIONS_PER_BYTE  # Of one element: what it costs to store it and to load it.
_MAX_SCORE = 1e4
_JOINS = (Kind.ADD, Kind.SUB, Kind.SELECT, Kind.MAX, Kind.MIN)


class Keeping:
    def __init__(self, f: Formulas, arguments: Collection[Tensor]):
        self._f, self._arguments = f, arguments
        self.notes: dict[Tensor, str] = {}  # To be said of those that turn out to be needed.
        self._kept: set[Tensor] = set()
        self._logs: dict[Tensor, Tensor] = {}  # For a maximum, the log of its sum, if that is subtracted apart.

    def settle(
        self, block: Sequence[Statement], adjoints: Adjoints, softmaxes: Softmaxes
    ) -> dict[Statement, list[Statement]]:
        """Rewrite `adjoints.out`. Gives what must follow some statements of the block."""
        f, survey = self._f, Families(self._f, block, softmaxes.defined, self._arguments)
        defined = survey.defined
        families = survey.found(lambda top: not _feeds(top, softmaxes.cancelled, survey.readers))
        wide = {tensor: "it grows faster than the arguments" for family in families for tensor in family.tensors}
        reasons = self._cheap_maps(defined, survey.readers, wide) | wide
        after, given = dict[Statement, list[Statement]](), dict[Tensor, Term]()
        for effect in softmaxes.free:
            if not wide.keys().isdisjoint(effect.changes) and not given.keys() & effect.changes.keys():
                given |= self._with_log_sum(effect, softmaxes.defined, reasons, after)
        copies: dict[Tensor, Tensor] = {}
        out: list[Statement] = []

        def in_place(read: Term, operands: list[Term]) -> Term | None:
            if read.kind is Form.READ and (tensor := tensor_of(read)) in given:
                return f.cast(f.element_of(given[tensor], tensor, operands[:-2]), read.type)
            if (top := _subtracted(read)) in self._logs:
                log = f.element(self._logs[top], operands[1].indices)
                return f.apply(Kind.SUB, f.like(read, operands), log)
            simplify = {Kind.DIV: f.over, Kind.MUL: f.times}.get(read.kind)
            return simplify(*operands) if simplify and read.dtype.is_float else None

        def emit(statement: Statement) -> None:
            if not given.keys().isdisjoint(statement.reads):
                statement = with_each(statement, Term, lambda term: f.rewritten([term], in_place)[0])
            used = [tensor for tensor in statement.reads if tensor in reasons]
            for tensor in (tensor for tensor in used if tensor not in copies):
                copies[tensor] = replace(tensor, name=f"{tensor.name}_again", attributes={})
                self.notes[copies[tensor]] = f"the gradient computes `{tensor.name}` again, because {reasons[tensor]}"
                emit(replace(defined[tensor], target=f.redirected(defined[tensor].target, copies[tensor])))
                out.insert(-1, Let(copies[tensor], origin=defined[tensor].origin))
            out.append(
                Renaming(f, {tensor: copies[tensor] for tensor in used}).statement(statement) if used else statement
            )

        for statement in adjoints.out:
            emit(statement)
        adjoints.out = with_maps_early(out)
        seeds = {copies[family.seed.tensor]: family for family in families if family.seed.tensor in copies}
        if seeds and not adjoints.is_ragged:
            adjoints.out = with_lookups_in_parts(f, adjoints.out, seeds)
        for seed, family in seeds.items():
            if (adjoints.is_ragged or not self._cut(family, seed, adjoints)) and family.seed.reduced:
                is_ragged = any(n.has_data for n in family.seed.tensor.extents)
                adjoints.out = with_chains_together(f, adjoints.out, seed, by_side=is_ragged)
        return after

    def explain(self, function: ir.OpView, program: Sequence[Statement]) -> None:
        needed = declared_in(program)
        for note in dict.fromkeys(self.notes[tensor] for tensor in needed if tensor in self.notes):
            journal.note(function, note)
        if kept := dict.fromkeys(f"`{tensor.name}`" for tensor in needed if tensor in self._kept):
            journal.note(function, f"the gradient keeps {', '.join(kept)} from the forward pass")

    def note_kept(self, backward: Sequence[Statement], results: Collection[Tensor]) -> None:
        backward = pruned(plain(self._f, backward), results)
        own = set(declared_in(backward))
        self._kept |= {t for statement in backward for t in statement.reads if t not in own and t.axes}

    def _cut(self, family: Family, seed: Tensor, adjoints: Adjoints) -> bool:
        """Where the way back would be no chain: the product is deep, or attention's is not for the tensor cores."""
        has_second, is_attention = any(map(product_factors, family.ends)), family.is_attention
        is_chain = family.depth <= NARROW and not (is_attention and rounding_of(family.seed) is None)
        if is_chain or not family.seed.reduced or (has_second and not is_attention):
            return False
        end, local, most = family.ends[0], set(declared_in(adjoints.out)), KEYS if is_attention else PART
        read = next(read for read in reads_in([end.value]) if tensor_of(read) in family.tensors)
        axes = [axis for axis, index in enumerate(read.indices) if index.detail in indices_of(end.reduced)]
        is_alike = tensor_of(read).extents == seed.extents and axes
        if parts := in_parts(self._f, adjoints.out, seed, axes[-1], most) if is_alike else None:
            adjoints.out = parts
            made = next(tensor for tensor in declared_in(parts) if tensor not in local)
            self.notes[made] = f"the gradient computes `{family.seed.tensor.name}` again, {most} columns at a time"
        return bool(parts)

    def _cheap_maps(
        self, defined: Mapping[Tensor, Assign], readers: Mapping[Tensor, list[Statement]], wide: Collection[Tensor]
    ) -> dict[Tensor, str]:
        needs: dict[Tensor, set[Tensor]] = {}
        rows = {tensor for tensor, statement in defined.items() if statement.reduced and not product_factors(statement)}
        for tensor, statement in defined.items():
            is_factor = any(isinstance(own, Assign) and product_factors(own) for own in readers.get(tensor, ()))
            large = [
                tensor_of(read)
                for read in reads_in([statement.value])
                if read.dimensions >= indices_of(statement.ranges)
            ]
            kept = set[Tensor]().union(*(needs.get(own, {own}) for own in large if own.root not in self._arguments))
            if not statement.reduced and not rows.isdisjoint(kept):
                rows.add(tensor)
            elif not statement.reduced and not is_factor and len(kept) <= 1 and kept.isdisjoint(wide):
                is_smaller = any(own.dtype.bits > tensor.dtype.bits for own in kept)
                needs |= {tensor: kept} if work_of([statement.value]) <= _MAX_WORK and not is_smaller else {}
        return dict.fromkeys(needs, "that costs less than to store it")

    def _with_log_sum(
        self,
        effect: Effect,
        defined: Mapping[Tensor, Assign],
        reasons: dict[Tensor, str],
        after: dict[Statement, list[Statement]],
    ) -> dict[Tensor, Term]:
        """Move a maximum by the log of its sum. Gives what then stands for each tensor that is not computed again."""
        f, top, falls = self._f, effect.source, Change(scale=Poly(-1))
        rows = [
            t for t, (change, axes) in effect.changes.items() if change == falls and axes == tuple(range(len(t.axes)))
        ]
        sums = [row for row in rows if row.extents == top.extents and _is_positive(f.element(row), defined)]
        is_extreme = _may_be_extreme(top, defined, reasons)
        others = {
            t: own for t, own in effect.changes.items() if t is not top and (t not in reasons or defined[t].reduced)
        }
        users = below(own.value for own in effect.visited)
        users = [term for term in users if any(x.kind is Form.READ and tensor_of(x) is top for x in term.operands)]
        if is_extreme and any(_subtracted(term) is not top for term in users):
            return {}
        if not sums or top.dtype.bits < 32 or any(change != falls for change, _ in others.values()):
            return {}
        total = sums[-1]
        log_sum = f.shaped_as(top, f"{top.name}_log_sum")
        with defined[total].origin:
            value = f.apply(Kind.LOG, f.cast(f.element(total, f.element(top).indices), top.element))
            value = value if is_extreme else f.plus(f.element(top), value)
            after.setdefault(defined[total], []).extend([Let(log_sum), set_to(f, log_sum, value)])
        self._logs |= {top: log_sum} if is_extreme else {}
        given = {top: f.element(top if is_extreme else log_sum), total: f.constant(1, total.element)}
        for tensor, (_, axes) in others.items():
            divisor = f.element(total, [f.index(tensor.axes[axis]) for axis in axes])
            value = f.widened(f.element(tensor))
            given.setdefault(tensor, f.over(value, f.cast(divisor, value.type)))
        for tensor in given:
            reasons.pop(tensor, None)
        return given


def _subtracted(term: Term) -> Tensor | None:
    return tensor_of(term.operands[1]) if term.kind is Kind.SUB and term.operands[1].kind is Form.READ else None


def _may_be_extreme(top: Tensor, defined: Mapping[Tensor, Assign], wide: Collection[Tensor]) -> bool:
    """Whether the scores may have a part beside which one number has no digits left for the log of a sum.

    That is a large constant, or anything from data that is added to the product or put in its place, as a mask is.
    """
    pending, scores = [top], dict[Tensor, Term]()
    while pending:
        if (tensor := pending.pop()) not in scores:
            scores[tensor] = defined[tensor].value
            pending += [own for own in defined[tensor].reads if own in wide and own in defined]

    def has_product(term: Term) -> bool:
        own = (tensor_of(read) for read in reads_in([term]))
        return any(tensor in scores and (defined[tensor].reduced or has_product(scores[tensor])) for tensor in own)

    terms = [term for term in below(scores.values()) if term.dtype.is_float]
    parts = (part for term in terms if term.kind in _JOINS for part in term.operands[-2:] if has_product(term))
    is_large = any(_MAX_SCORE < abs(term.number or 0) < math.inf for term in terms)
    return is_large or any(not has_product(part) and _is_given(part) for part in parts)


def _is_given(term: Term) -> bool:
    return any(own.kind in (Form.READ, Form.VALUE) and own.dtype.is_float for own in below([term]))


def _feeds(top: Tensor, cancelled: Collection[Tensor], readers: Mapping[Tensor, list[Statement]]) -> bool:
    """Whether a reduction that is no sum has no gradient."""
    if top in cancelled or not top.dtype.is_float:
        return True
    return all(isinstance(own, Assign) and own.tensor in cancelled for own in readers.get(top, ()))


def _is_positive(term: Term, defined: Mapping[Tensor, Assign]) -> bool:
    """Whether it is a sum of exponentials."""
    term = uncast(term)
    if term.kind is Form.READ:
        return tensor_of(term) in defined and _is_positive(defined[tensor_of(term)].value, defined)
    if term.kind in (Kind.ADD, Kind.SELECT):
        return all(_is_positive(operand, defined) for operand in term.operands[-2:])
    return term.kind is Kind.EXP or term.number == 0
