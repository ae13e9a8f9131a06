"""Make one kernel of a product and of the reductions that use its result, so that the result is never stored.

    s(i, j) += q(i, d) * k(j, d)                     texpr.kernel {
    m(i) max= s(i, j)                          =>      ...these statements, and the maps of their results...
    o(i, n) += exp(s(i, j) - m(i)) * v(j, n)         } {texpr.chain}

`chains/anatomy.py` says what a chain is, and `tile_chains` schedules it.
"""

from collections.abc import Iterable

from mlir import ir
from mlir.dialects import func

from texpr_mlir.analysis.accesses import accesses_in, accesses_to
from texpr_mlir.dialect import build
from texpr_mlir.dialect.describe import buffer_name
from texpr_mlir.dialect.native import address_of
from texpr_mlir.dialect.ops import KernelOp, Kind, LetOp, defining_op
from texpr_mlir.dialect.scopes import host_blocks
from texpr_mlir.dialect.structured import GenericOp, Structured
from texpr_mlir.dialect.traverse import move
from texpr_mlir.transforms.chains.anatomy import NoChain, read_chain
from texpr_mlir.transforms.chains.labels import Labels
from texpr_mlir.transforms.chains.shapes import choose_shape
from texpr_mlir.transforms.choices import journal
from texpr_mlir.transforms.edits.rewriting import before
from texpr_mlir.transforms.group.groups import effects_of

CHAIN_ATTRIBUTE = "texpr.chain"
_MAX_STATEMENTS = 64


def fuse_chains(function: func.FuncOp) -> None:
    for block in host_blocks(function):
        steps = _Steps(block)
        for position, op in enumerate(steps.ops):
            if position not in steps.taken and isinstance(op, GenericOp) and _may_be_product(seed := Structured.of(op)):
                try:
                    _fuse(steps, position)
                except NoChain as why:
                    if str(why):
                        journal.note(op, f"`{buffer_name(seed.output)}` is stored, because {why}")


def _may_be_product(statement: Structured) -> bool:
    is_sum = len(statement.reduced) == 1 and (statement.combination or (None,))[0] is Kind.ADD
    return is_sum and len(statement.parallel) > 1 and len(statement.inputs) + len(statement.gathers) > 1


class _Steps:
    """The ops of a block that do work, by their positions."""

    def __init__(self, block: ir.Block):
        self.block, self.ops, self.taken = block, [op for op in block if len(op.regions)], set[int]()
        self._positions = {address_of(op): n for n, op in enumerate(self.ops) if isinstance(op, GenericOp)}

    def __getitem__(self, position: int) -> Structured:
        return Structured.of(self.ops[position])

    def users(self, tensor: ir.Value) -> list[int] | None:
        """Of a temporary of this block that only its statements use, and only whole. None for any other tensor."""
        let = defining_op(tensor)
        if not isinstance(let, LetOp) or let.level is not None or let.operation.block != self.block:
            return None
        accesses = accesses_to(tensor)
        found = [
            self._positions.get(address_of(a.op)) if a.buffer == tensor and not a.is_gather else None for a in accesses
        ]
        known = {position for position in found if position is not None} - self.taken
        return sorted(known) if known.issuperset(found) else None

    def writers(self, tensor: ir.Value) -> list[int]:
        return [position for position in self.users(tensor) or () if self[position].output == tensor]


def _fuse(steps: _Steps, seed: int) -> None:
    members = _readers_of_scores(steps, seed)
    _add_sources(steps, members)
    _add_results(steps, members)
    statements = [steps[position] for position in sorted(members)]
    private = [t for t in dict.fromkeys(s.output for s in statements) if members.issuperset(steps.users(t) or [-1])]
    with statements[0].op.location:
        chain = read_chain(statements, private)
        choose_shape(chain, statements[0].op, 0)
    if _is_crossed(steps, members):
        raise NoChain("a statement that cannot join its kernel stands among those that use it")
    with before(statements[-1].op), steps.ops[seed].location:
        kernel = build.with_body(KernelOp())
    kernel.attributes[CHAIN_ATTRIBUTE] = ir.UnitAttr.get()
    move([*map(defining_op, private), *(statement.op for statement in statements)], kernel.body)
    steps.taken |= members


def _readers_of_scores(steps: _Steps, seed: int) -> set[int]:
    """The statements that make or read the product's result, or a map of it."""
    members, pending, reductions = set[int](), [steps[seed].output], list[Structured]()
    rank, seen = len(steps[seed].parallel), set(pending)
    while pending:
        if (users := steps.users(tensor := pending.pop())) is None or len(members) > _MAX_STATEMENTS:
            raise NoChain("")
        members.update(users)
        for statement in (steps[position] for position in users):
            if statement.reduced and statement.output != tensor:
                reductions.append(statement)
            elif statement.rank > rank and not statement.reduced:
                raise NoChain("")
            elif statement.output not in seen:
                seen.add(statement.output)
                pending.append(statement.output)
    if not any(statement.rank > rank for statement in reductions) and len(reductions) < 2:
        raise NoChain("")
    return members


def _add_sources(steps: _Steps, members: set[int]) -> None:
    """Add what starts the reductions, and what makes the other temporaries that go into the scores' maps."""
    pending = list(members)
    while pending and len(members) <= _MAX_STATEMENTS:
        statement = steps[position := pending.pop()]
        places = list(zip(statement.operands, map(set, statement.maps), strict=True))
        inner = [dimensions for operand, dimensions in places[:-1] if not members.isdisjoint(steps.writers(operand))]
        wide = max(inner, key=len, default=set()) if statement.reduced else set(statement.parallel)
        for operand, dimensions in places:
            writers = [writer for writer in steps.writers(operand) if writer < position and writer not in members]
            is_start = operand == statement.output and all(steps[writer].is_fill for writer in writers)
            is_own = members.union(writers).issuperset(steps.users(operand) or [-1])
            is_map = len(dimensions) > 1 and dimensions < wide and not any(steps[n].reduced for n in writers)
            if is_start or (is_own and (is_map or (dimensions == wide and len(wide) > 1))):
                members.update(writers)
                pending += writers


def _add_results(steps: _Steps, members: set[int]) -> None:
    """Add the maps of what the members write, as far as they bring no new dimension and nothing stands in their way."""
    last = max(members)
    for position in range(min(members), min(len(steps.ops), last + _MAX_STATEMENTS)):
        if position in members or position in steps.taken or not isinstance(steps.ops[position], GenericOp):
            continue
        statement, written = steps[position], {steps[member].output for member in members}
        own = [map_ for operand, map_ in zip(statement.inputs, statement.maps, strict=False) if operand in written]
        others = [a.root for a in accesses_in(statement.op) if a.buffer not in written or a.is_gather or a.writes]
        if (
            statement.reduced
            or statement.reads_output
            or len({d for map_ in own for d in map_}) < statement.rank
            or not own
        ):
            continue
        joined = members | {position}
        read = {access.root for member in members if member < position for access in accesses_in(steps.ops[member])}
        if (
            written.isdisjoint(others)
            and others[-1] not in read
            and Labels([steps[n] for n in sorted(joined)]).is_consistent
        ):
            members |= joined if position < last or not _is_crossed(steps, joined) else set()


def _is_crossed(steps: _Steps, members: Iterable[int]) -> bool:
    """Whether some other op would have to wait for a member, which will run where the last one stands."""
    reads, writes, own = set[ir.Value](), set[ir.Value](), set(members)
    for position in range(min(own), max(own) + 1):
        read, written = effects_of(accesses_in(steps.ops[position]))
        if position in own:
            reads, writes = reads | read, writes | written
        elif not (writes.isdisjoint(read | written) and reads.isdisjoint(written)):
            return True
    return False
