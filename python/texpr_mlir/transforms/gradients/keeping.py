"""Choose what the way back reads as the forward pass left it, and what it computes again.

| A tensor | Is |
|---|---|
| a product that is much larger than its factors and is only reduced again, such as scores or logits, and its maps | computed again |
| a map of at most one temporary of its own size, unless a product reads it | computed again |
| any other | kept |
"""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from texpr_mlir.analysis.poly import Poly
from texpr_mlir.dialect.ops import Kind
from texpr_mlir.transforms.gradients.adjoints import Adjoints
from texpr_mlir.transforms.gradients.boxes import is_plain
from texpr_mlir.transforms.gradients.comprehensions import indices_of
from texpr_mlir.transforms.gradients.formulas import Formulas, Range, Tensor, tensor_of, uncast
from texpr_mlir.transforms.gradients.pullback import product_factors
from texpr_mlir.transforms.gradients.softmaxes import Change, Effect, Softmaxes
from texpr_mlir.transforms.gradients.statements import Assign, Let, Renaming, Statement, set_to, walk, with_terms
from texpr_mlir.transforms.terms.algebra import Form, Term, below, reads_in

NARROW = 256  # Up to this literal width, a product that follows another shares its kernel.
_MAX_FAMILY = 32
_MAX_SCORE = 1e4  # Beside a constant this large, one number has no digits left for the log of a sum.


class Keeping:
    def __init__(self, f: Formulas, arguments: Collection[Tensor]):
        self._f, self._arguments = f, arguments
        self.again: dict[Tensor, str] = {}  # For each new tensor, why it is not the one that was there.

    def settle(self, block: Sequence[Statement], adjoints: Adjoints, softmaxes: Softmaxes) -> dict[Statement, list[Statement]]:
        """Rewrite `adjoints.out`. Gives what must follow some statements of the block."""
        f = self._f
        declared = {statement.tensor for statement in block if isinstance(statement, Let)}
        defined = {tensor: own for tensor, own in softmaxes.defined.items() if tensor in declared and tensor.axes}
        readers: dict[Tensor, list[Statement]] = {}
        for statement in block:
            for tensor in statement.reads:
                readers.setdefault(tensor, []).append(statement)
        wide: dict[Tensor, None] = {}
        for tensor, statement in defined.items():
            if tensor not in wide and _is_outer(statement):
                wide |= self._wide_family(statement, defined, readers, softmaxes.cancelled)
        reasons = self._cheap_maps(defined, readers, wide) | dict.fromkeys(wide, "it grows faster than the arguments")
        after, given = dict[Statement, list[Statement]](), dict[Tensor, Term]()
        for effect in softmaxes.free:
            if not wide.keys().isdisjoint(effect.changes) and not given.keys() & effect.changes.keys():
                given |= self._with_log_sum(effect, softmaxes.defined, reasons, after)
        copies: dict[Tensor, Tensor] = {}
        out: list[Statement] = []

        def in_place(read: Term, operands: list[Term]) -> Term | None:
            if read.kind is Form.READ and (tensor := tensor_of(read)) in given:
                return f.cast(f.element_of(given[tensor], tensor, operands[:-2]), read.type)
            simplify = {Kind.DIV: f.over, Kind.MUL: f.times}.get(read.kind)  # type: ignore[call-overload]
            return simplify(*operands) if simplify and read.dtype.is_float else None

        def emit(statement: Statement) -> None:
            if not given.keys().isdisjoint(statement.reads):
                statement = with_terms(statement, lambda x: f.rewritten([x], in_place)[0] if isinstance(x, Term) else x)
            sliced = [own.tensor.root for own in walk([statement]) if isinstance(own, Let)]
            used = [tensor for tensor in dict.fromkeys([*statement.reads, *sliced]) if tensor in reasons]
            for tensor in (tensor for tensor in used if tensor not in copies):
                copies[tensor] = replace(tensor, name=f"{tensor.name}_again", attributes={})
                self.again[copies[tensor]] = reasons[tensor]
                emit(replace(defined[tensor], target=f.redirected(defined[tensor].target, copies[tensor])))
                out.insert(-1, Let(copies[tensor], location=defined[tensor].location))
            out.append(Renaming(f, {tensor: copies[tensor] for tensor in used}).statement(statement) if used else statement)

        sliced = {own.tensor.root for own in block if isinstance(own, Let) and own.tensor.window}
        reasons = {tensor: reason for tensor, reason in reasons.items() if tensor not in sliced}
        for statement in adjoints.out:
            emit(statement)
        adjoints.out = out
        return after

    def _cheap_maps(self, defined: Mapping[Tensor, Assign], readers: Mapping[Tensor, list[Statement]], wide: Collection[Tensor]) -> dict[Tensor, str]:
        needs: dict[Tensor, set[Tensor]] = {}
        for tensor, statement in defined.items():
            is_factor = any(isinstance(own, Assign) and product_factors(own) for own in readers.get(tensor, ()))
            large = [tensor_of(read) for read in reads_in([statement.value]) if read.dimensions >= indices_of(statement.ranges)]
            kept = set[Tensor]().union(*(needs.get(own, {own}) for own in large if own.root not in self._arguments))
            if not statement.reduced and not is_factor and len(kept) <= 1 and kept.isdisjoint(wide):
                needs[tensor] = kept
        return dict.fromkeys(needs, "that costs less than to store it")

    def _wide_family(
        self, seed: Assign, defined: Mapping[Tensor, Assign], readers: Mapping[Tensor, list[Statement]], cancelled: Collection[Tensor]
    ) -> dict[Tensor, None]:
        """The seed's tensor, its maps and what else goes into them, if the forward pass need not store them."""
        family, ends, rank = [seed.tensor], list[Assign](), len(seed.ranges)
        for tensor in family:
            for reader in readers.get(tensor, ()):
                if not isinstance(reader, Assign) or len(family) > _MAX_FAMILY:
                    return {}
                reads = reads_in([reader.value])
                if not all(is_plain(read, reader.domain) for read in reads if tensor_of(read).root is tensor):
                    return {}
                if reader.reduced:
                    ends.append(reader)
                    continue
                large = [tensor_of(read).root for read in reads if len(read.dimensions) >= rank]
                for own in (own for own in (reader.tensor, *large) if own not in family):
                    if own in defined and (own is reader.tensor or _is_outer(defined[own])):
                        family.append(own)
                    elif own is reader.tensor or own not in self._arguments:
                        return {}
        # A maximum's gradient goes by equality, which holds only if the same bits are compared.
        if not ends or any(end.reducer is not Kind.ADD and not _feeds(end.tensor, cancelled, readers) for end in ends):
            return {}
        depth, keys = _count(seed.reduced), [end.reduced for end in ends if not product_factors(end) or _is_narrow(end, family)]
        is_long = any(_count(own) > 2 * depth or (math.isinf(_count(own)) and not self._are_alike(own, seed.reduced)) for own in keys)
        size = self._size(seed.tensor)
        is_bounded = any(self._size(argument) == size for argument in self._arguments)
        return dict.fromkeys(family) if is_long and (depth <= NARROW or not is_bounded) else {}

    def _size(self, tensor: Tensor) -> Poly:
        return math.prod(map(self._f.poly, tensor.extents), start=Poly(1))

    def _are_alike(self, one: Sequence[Range], other: Sequence[Range]) -> bool:
        return [range_.upper for range_ in one] == [range_.upper for range_ in other]

    def _with_log_sum(
        self, effect: Effect, defined: Mapping[Tensor, Assign], reasons: dict[Tensor, str], after: dict[Statement, list[Statement]]
    ) -> dict[Tensor, Term]:
        """Move a maximum by the log of its sum. Gives what then stands for each tensor that is not computed again."""
        f, top, falls = self._f, effect.source, Change(scale=Poly(-1))
        rows = [t for t, (change, axes) in effect.changes.items() if change == falls and axes == tuple(range(len(t.axes)))]
        sums = [row for row in rows if row.extents == top.extents and _is_positive(f.element(row), defined)]
        scores = below([own.value for tensor, own in defined.items() if tensor in reasons and tensor in defined[top].reads])
        is_extreme = any(term.dtype.is_float and _MAX_SCORE < abs(term.number or 0) < math.inf for term in scores)
        others = {t: own for t, own in effect.changes.items() if t is not top and (t not in reasons or defined[t].reduced)}
        if not sums or is_extreme or top.dtype.bits < 32 or any(change != falls for change, _ in others.values()):
            return {}
        total = sums[-1]
        log_sum = f.shaped_as(top, f"{top.name}_log_sum")
        with defined[total].location:
            value = f.plus(f.element(top), f.apply(Kind.LOG, f.cast(f.element(total, f.element(top).indices), top.element)))
            after.setdefault(defined[total], []).extend([Let(log_sum), set_to(f, log_sum, value)])
        given = {top: f.element(log_sum), total: f.constant(1, total.element)}
        for tensor, (_, axes) in others.items():
            divisor = f.element(total, [f.index(tensor.axes[axis]) for axis in axes])
            given.setdefault(tensor, f.over(f.widened(f.element(tensor)), f.cast(divisor, f.widened(f.element(tensor)).type)))
        for tensor in given:
            reasons.pop(tensor, None)
        return given


def _is_outer(statement: Assign) -> bool:
    """Whether its result has more dimensions than anything that it reads has of them."""
    kept, reads = indices_of(statement.ranges), reads_in([statement.value])
    return len(kept) > 1 and not any(read.dimensions >= kept for read in reads)


def _count(ranges: Sequence[Range]) -> float:
    return math.prod(math.inf if range_.upper.number is None else max(range_.upper.number, 1) for range_ in ranges)


def _is_narrow(product: Assign, family: Collection[Tensor]) -> bool:
    inner = frozenset().union(*(read.dimensions for read in reads_in([product.value]) if tensor_of(read) in family))
    return _count([range_ for range_ in product.ranges if range_.index not in inner]) <= NARROW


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
