"""Derive the statements for one set of gradients, from all that runs before it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from texpr_mlir.transforms.gradients.activity import Activity, error_in
from texpr_mlir.transforms.gradients.adjoints import Adjoints
from texpr_mlir.transforms.gradients.formulas import Formulas, Tensor, working
from texpr_mlir.transforms.gradients.keeping import Keeping
from texpr_mlir.transforms.gradients.meetings import loops_that_meet
from texpr_mlir.transforms.gradients.reversal import Reversal, own_tensors
from texpr_mlir.transforms.gradients.statements import Let, Statement, rebuilt, set_to
from texpr_mlir.transforms.gradients.tapes import Tapes, in_order
from texpr_mlir.transforms.terms.algebra import Term


@dataclass(frozen=True)
class Derived:
    """The forward statements need `before` and `after` around them."""

    backward: list[Statement]
    before: Mapping[Statement, Sequence[Statement]]
    after: Mapping[Statement, Sequence[Statement]]
    ordered: Collection[Statement]  # The `par`s that must run in order.

    def around(self, block: Sequence[Statement]) -> list[Statement]:
        def surrounded(old: Statement, new: Statement) -> list[Statement]:
            return [*self.before.get(old, ()), in_order(new) if old in self.ordered else new, *self.after.get(old, ())]

        return rebuilt(block, surrounded)


def derive(
    f: Formulas,
    history: Sequence[Statement],
    seeds: Mapping[Tensor, Term],
    wanted: Sequence[tuple[Tensor, Tensor]],
    arguments: Collection[Tensor],
    keeping: Keeping,
    *,
    is_ragged: bool = False,
    ordered: Collection[Statement] = (),
) -> Derived:
    """`seeds` are the gradients of some tensors, in their own indices. `wanted` pairs each input with its result."""
    tapes = Tapes(f, history, is_ragged, ordered)
    block, activity = tapes.steady, Activity(tapes)
    roots = list(dict.fromkeys(tensor.root for tensor, _ in wanted))
    last_writes = {root: own for own in block for root in own.writes if root in roots}
    for root, last in last_writes.items():
        _refuse_stale(block, root, last, seeds, Activity(tapes))
    varied = {root for root in roots if root not in last_writes}
    for statement in block:
        activity.spread(statement, varied)
        varied.update(root for root in statement.writes if last_writes.get(root) is statement)
    activity.gather(block, set(seeds), useful := set[Statement]())
    meeting = loops_that_meet(f, block, lambda own: own in useful and bool(activity.varied[own]))
    if meeting or tapes.racing:
        ordered = [*ordered, *(tapes.original[loop] for loop in meeting), *tapes.racing]
        return derive(f, history, seeds, wanted, arguments, keeping, is_ragged=is_ragged, ordered=ordered)

    adjoints = Adjoints(f, {*own_tensors(block), *arguments}, is_ragged)
    adjoints.terms = {tensor: [f.cast(seed, working(tensor.element))] for tensor, seed in seeds.items()}
    starts = {own.tensor: own for own in block if isinstance(own, Let)} | last_writes

    def give(statement: Statement | None) -> None:
        """The gradients that are complete when the way back reaches this statement."""
        for root in (root for root in roots if starts.get(root) is statement):
            total = adjoints.value(root)
            for tensor, result in (pair for pair in wanted if pair[0].root is root):
                read = f.in_root(f.element(tensor, f.element(result).indices))
                adjoints.out.append(set_to(f, result, f.element_of(total, root, read.indices)))

    tapes.follow(Reversal(f, tapes, activity, seeds, keeping).block(block, adjoints, roots, give))
    keeping.note_kept(adjoints.out, [result for _, result in wanted])
    return Derived(adjoints.out, tapes.before, tapes.after, ordered)


def _refuse_stale(
    block: Sequence[Statement], root: Tensor, last: Statement, losses: Collection[Tensor], activity: Activity
) -> None:
    """Refuse a loss that an earlier value of the tensor reaches other than through its last one."""
    stale, end = set[Tensor](), block.index(last)
    for position, statement in enumerate(block):
        stale.update([root] if position <= end else [])
        activity.spread(statement, stale)
        stale.discard(root)
    if reached := [loss for loss in losses if loss in stale]:
        message = f"`{root.name}` is written here, after `{reached[0].name}` has read it"
        note = f"the gradient is for `{root.name}` as it stands at the `grad`"
        raise error_in(last, message, note, help="take the gradient before this, or write to a copy")
