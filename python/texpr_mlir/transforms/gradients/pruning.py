"""Drop what no result needs, and the copies that nothing needs."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from texpr_mlir.dialect.ops import Kind
from texpr_mlir.transforms.gradients.formulas import Formulas, Tensor, is_posing, tensor_of
from texpr_mlir.transforms.gradients.statements import (
    Assign,
    Branch,
    Cut,
    Derivative,
    Let,
    Opaque,
    Renaming,
    Statement,
    definitions_in,
    rebuilt,
    walk,
    with_each,
)
from texpr_mlir.transforms.terms.algebra import Form, Term, below


def pruned(block: Sequence[Statement], results: Collection[Tensor]) -> list[Statement]:
    return _pruned(block, set(results), set(results), is_outermost=True)


def _pruned(
    block: Sequence[Statement], live: set[Tensor], used: set[Tensor], is_outermost: bool = False
) -> list[Statement]:
    """`live` are the roots whose values are needed, and `used` the tensors that need their `let`. Both are updated."""
    own, kept = {statement.tensor for statement in block if isinstance(statement, Let)}, list[Statement]()
    for statement in reversed(block):
        if isinstance(statement, Let):
            live.discard(statement.tensor)
            if statement.tensor not in used:
                continue
            used.update([tensor_of(statement.tensor.window)] if statement.tensor.window else ())
        elif statement.blocks:
            if (inner := _pruned_inside(statement, live, used)) is None:
                continue
            statement = inner
        elif isinstance(statement, Cut):
            if statement.is_optional and statement.size not in below(t for own in walk(kept) for t in own.terms):
                continue
        elif isinstance(statement, Derivative):
            if live.isdisjoint(statement.outputs):
                continue
        elif live.isdisjoint(statement.writes) and not (isinstance(statement, Opaque) and statement.has_effects):
            continue
        elif isinstance(statement, Assign) and statement.defines and (is_outermost or statement.tensor in own):
            live.discard(statement.tensor)
        live.update(tensor.root for tensor in statement.own_reads)
        used.update(statement.own_reads, statement.targets)
        kept.append(statement)
    return kept[::-1]


def _pruned_inside(statement: Statement, live: set[Tensor], used: set[Tensor]) -> Statement | None:
    while True:
        count, blocks = len(live), [_pruned(block, live, used) for block in reversed(statement.blocks)][::-1]
        if any(blocks):
            live.update(tensor.root for tensor in statement.own_reads)
        if len(live) == count or isinstance(statement, Branch):
            return statement.with_blocks(*blocks) if any(blocks) else None


def plain(f: Formulas, block: Sequence[Statement]) -> list[Statement]:
    """Without what only says how to differentiate."""

    def bare(root: Term) -> Term:
        return f.rewritten([root], lambda term, operands: operands[0] if is_posing(term) else None)[0]

    return rebuilt(block, lambda _, own: [] if isinstance(own, Derivative) else [with_each(own, Term, bare)])


def only_writing(
    block: Sequence[Statement], local: set[Tensor], again: Mapping[Statement, Sequence[Statement]] = {}
) -> list[Statement]:
    """What makes the local tensors, with no effect on any other. `again` does that for statements that write both."""
    kept: list[Statement] = []
    for statement in block:
        if statement.blocks:
            kept.append(statement.with_blocks(*(only_writing(inner, local, again) for inner in statement.blocks)))
        elif not local.issuperset(statement.writes):
            kept += only_writing(again.get(statement, ()), local)
        elif not isinstance(statement, Opaque):
            kept.append(statement)
        elif statement.writes:
            kept.append(replace(statement, has_effects=False))
    return kept


def without_copies(f: Formulas, block: Sequence[Statement], arguments: Collection[Tensor]) -> list[Statement]:
    """Where a tensor is only ever set to a copy of a temporary that is finished, the two become one.

    The copy may convert, if nothing else reads the temporary and its parts are each set once.
    """
    defined, renamed, copies = definitions_in(block), dict[Tensor, Tensor](), set[Statement]()
    last = {tensor: n for n, statement in enumerate(block) for tensor in statement.writes}
    first = {tensor: n for n, statement in reversed(list(enumerate(block))) for tensor in statement.reads}
    local = {statement.tensor for statement in block if isinstance(statement, Let) and not statement.tensor.is_value}
    readers = Counter(tensor for statement in block for tensor in statement.reads)
    plainly = [own for own in walk(block) if isinstance(own, Assign) and own.combiner is None and not own.tensor.window]
    combined = {tensor.root for own in set(walk(block)) - set(plainly) for tensor in own.targets}
    for tensor in sorted(defined, key=lambda tensor: -last[tensor]):
        copy, final = defined[tensor], renamed.get(tensor, tensor)
        read = copy.value.operands[0] if copy.value.kind is Kind.CAST and tensor.dtype.is_float else copy.value
        source = tensor_of(read) if read.kind is Form.READ and not copy.reduced else None
        if source not in local or source is None or source in renamed or source.window or source.attributes:
            continue
        is_same = read.indices == copy.target.indices and source.extents == tensor.extents
        is_same &= read is copy.value or (source not in defined and readers[source] == 1 and source not in combined)
        is_alone = last.get(source, 0) < last[tensor] < first.get(tensor, len(block))
        if is_same and is_alone and (final in arguments or (tensor in local and not tensor.attributes)):
            renamed[source] = final
            copies.add(copy)
    kept, declared = list[Statement](), set(arguments)
    for statement in Renaming(f, renamed).block(own for own in block if own not in copies):
        if not isinstance(statement, Let) or statement.tensor not in declared:
            kept.append(statement)
            declared.update([statement.tensor] if isinstance(statement, Let) else [])
    return kept


def finished(f: Formulas, block: Sequence[Statement], results: Collection[Tensor]) -> list[Statement]:
    block = without_copies(f, pruned(plain(f, block), results), results)
    for statement in walk(block):
        if isinstance(statement, Let) and statement.tensor.refusal:
            raise statement.tensor.refusal
    return block
