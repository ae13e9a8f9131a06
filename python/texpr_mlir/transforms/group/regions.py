"""Make a kernel of each product, with all that the tiler can take beside it.

    w(n, k) = bf16(q(n, k) * s(n))            texpr.kernel {
    t(m, n) += x(m, k) * w(n, k)        =>      t(m, n) += x(m, k) * bf16(q(n, k) * s(n))
    b(m) max= t(m, n)                           b(m) max= t(m, n)
    y(m) = log(b(m))                            y(m) = log(b(m))
                                              } {texpr.tiled}

It takes all that uses the product's result if it can, so that the result is never stored, and otherwise the product
alone. Either way, later statements join one by one while they need only their own elements and some schedule fits.
"""

from mlir import ir

from texpr_mlir.analysis.accesses import accesses_in, accesses_to
from texpr_mlir.analysis.effects import Effects, effects_of
from texpr_mlir.dialect import build
from texpr_mlir.dialect.attributes import set_choice
from texpr_mlir.dialect.buffers import edges_over, tensors_behind
from texpr_mlir.dialect.describe import buffer_name
from texpr_mlir.dialect.hints import origin_of
from texpr_mlir.dialect.native import address_of, nests_in
from texpr_mlir.dialect.ops import AliasOp, KernelOp, LetOp, ViewOp, defining_op
from texpr_mlir.dialect.places import line_of
from texpr_mlir.dialect.structured import GenericOp, Structured, structured_in
from texpr_mlir.dialect.traverse import move, users_of
from texpr_mlir.transforms.choices import journal
from texpr_mlir.transforms.edits.bodies import inline, places_of
from texpr_mlir.transforms.edits.kernels import own_buffers
from texpr_mlir.transforms.edits.rewriting import before, scratch
from texpr_mlir.transforms.group.prologues import prologue_of
from texpr_mlir.transforms.products.kernels import kernels_of
from texpr_mlir.transforms.products.regions import Unfit, may_be_product, shared_operand

# Past these, a kernel's arguments and live values grow, and LLVM's time grows faster than the program.
_MAX_STATEMENTS = 64
_MAX_EPILOGUE_STATEMENTS = 32


def fuse_regions(block: ir.Block) -> None:
    for position in range(len((steps := _Steps(block)).ops)):
        if steps.is_free(position) and may_be_product(steps[position]):
            _Grouper(steps, position).fuse()


def _read_elsewhere(tensor: ir.Value) -> str | None:
    """A line that slices, gathers or reshapes a tensor."""
    places = [user for user in users_of(tensor) if isinstance(user, ViewOp | AliasOp)]
    return line_of(places[-1]) if places else None


class _Steps:
    """The ops of a block that do work, by their positions."""

    def __init__(self, block: ir.Block):
        self.block, self.ops, self.taken = block, nests_in(block), set[int]()
        self._positions = {address_of(op): n for n, op in enumerate(self.ops) if isinstance(op, GenericOp)}
        self.found: dict[ir.Value, list[int | None]] = {}  # Where each tensor is used, until a statement changes.

    def __getitem__(self, position: int) -> Structured:
        return Structured.of(self.ops[position])

    def is_free(self, position: int) -> bool:
        return position not in self.taken and isinstance(self.ops[position], GenericOp)

    def replace(self, position: int, statement: Structured) -> None:
        self.ops[position], self._positions[address_of(statement.op)] = statement.op, position

    def users(self, tensor: ir.Value) -> list[int] | None:
        """Of a temporary of this block that only its statements use, and only whole. None for any other tensor."""
        let = defining_op(tensor)
        if not isinstance(let, LetOp) or let.level is not None or let.operation.block != self.block:
            return None
        if (found := self.found.get(tensor)) is None:
            found = self.found[tensor] = [
                self._positions.get(address_of(a.op)) if a.buffer == tensor and not a.is_gather else None
                for a in accesses_to(tensor)
            ]
        known = {position for position in found if position is not None} - self.taken
        return sorted(known) if known.issuperset(found) else None

    def writers(self, tensor: ir.Value) -> list[int]:
        return [position for position in self.users(tensor) or () if self[position].output == tensor]

    def with_start(self, position: int) -> set[int]:
        """A reduction with the map just before it that starts it."""
        statement, previous = self[position], position - 1
        starts = statement.reduced and previous >= 0 and self.is_free(previous) and not self[previous].reduced
        return {position, previous} if starts and self[previous].output == statement.output else {position}


class _Grouper:
    def __init__(self, steps: _Steps, seed: int):
        self._steps, self._seed = steps, seed

    def fuse(self) -> None:
        steps, op = self._steps, self._steps.ops[self._seed]
        reasons = []
        for members in filter(None, (self._users(with_siblings=True), self._users(with_siblings=False))):
            if (reason := self._decline(members := self._with_results(self._with_sources(members)))) is None:
                self._make_kernel(self._with_followers(members))
                return
            reasons.append(reason)
        rank, stored = len(steps[self._seed].parallel), [steps[self._seed].output]
        if self._decline(steps.with_start(self._seed)) is None:
            self._inline_prologue(self._seed)
            op = self._make_kernel(self._with_sides(self._with_followers(steps.with_start(self._seed))))
            stored = [s.output for s in structured_in(op) if s.output not in own_buffers(op)]
        if reasons and reasons[-1] and stored and stored[0].type.rank == rank:
            journal.note(op, f"`{buffer_name(stored[0])}` is stored, because {reasons[-1]}")
        for tensor in stored if isinstance(op, KernelOp) else ():
            if isinstance(defining_op(tensor), LetOp) and (line := _read_elsewhere(tensor)):
                journal.note(op, f"`{buffer_name(tensor)}` is stored, because {line} indexes it in another way")

    def _private(self, members: set[int]) -> list[ir.Value]:
        outputs = dict.fromkeys(self._steps[position].output for position in sorted(members))
        return [tensor for tensor in outputs if members.issuperset(self._steps.users(tensor) or [-1])]

    def _decline(self, members: set[int]) -> str | None:
        statements = [self._steps[position] for position in sorted(members)]
        written = {tensor: s.output for s in statements for tensor in tensors_behind(s.output)}
        for access in (access for statement in statements for access in accesses_in(statement.op)):
            for tensor in written.keys() & tensors_behind(access.root):
                if access.writes and access.buffer != written[tensor]:
                    return f"the kernel would write two parts of `{buffer_name(tensor)}`"
                if access.is_gather or access.buffer != written[tensor]:
                    return f"an element needs other elements of `{buffer_name(tensor)}` than its own"
                if edges_over(access.buffer) and Structured.of(access.op).output != access.buffer:
                    return f"a slice of `{buffer_name(tensor)}` may leave it, and so not keep all that it is given"
        if self._is_crossed(members):
            return "a statement that cannot join its kernel stands among those that use it"
        try:
            with scratch(statements[-1].op):
                kernels_of(statements, self._private(members), self._steps.ops[self._seed])
        except Unfit as reason:
            return str(reason)
        return None

    def _is_crossed(self, members: set[int]) -> bool:
        """Whether some other op would have to wait for a member, which will run where the last one stands."""
        waiting = Effects.of(())
        for position in range(min(members), max(members) + 1):
            if position in members:
                waiting.add(effects_of(self._steps.ops[position]))
            elif (op := self._steps.ops[position]) is not None and waiting.shared_with(effects_of(op)):
                return True
        return False

    def _users(self, *, with_siblings: bool) -> set[int] | None:
        """All that makes or reads the product's result or a map of it, if some reduction does, and none is kept.

        `with_siblings`, the other temporaries of those maps count as the result does.
        """
        steps, rank = self._steps, len(self._steps[self._seed].parallel)
        members, seen, pending, is_reduced = set[int](), set[ir.Value](), [steps[self._seed].output], False
        while pending:
            if (tensor := pending.pop()) in seen:
                continue
            if (users := steps.users(tensor)) is None or len(members) > _MAX_STATEMENTS:
                return None
            seen.add(tensor)
            members.update(users)
            for statement in (steps[position] for position in users):
                if not statement.reduced and statement.rank > rank:
                    return None
                is_reduced |= bool(statement.reduced) and statement.output != tensor
                pending += [] if statement.reduced else [statement.output]
                wide = next((set(m) for x, m in places_of(statement) if x == tensor and len(m) == rank), None)
                if with_siblings and (not statement.reduced or statement.output != tensor):
                    pending += [x for x, map_ in places_of(statement)[:-1] if set(map_) == wide and steps.writers(x)]
        return members if is_reduced else None

    def _with_sources(self, members: set[int]) -> set[int]:
        """With what starts the reductions, and what makes the other temporaries that go into the maps."""
        steps, members, pending = self._steps, set(members), list(members)
        while pending and len(members) <= _MAX_STATEMENTS:
            statement = steps[position := pending.pop()]
            members |= {start for start in steps.with_start(position) if steps[start].is_fill}
            places = list(zip(statement.operands, map(set, statement.maps), strict=True))
            inner = [
                dimensions for operand, dimensions in places[:-1] if not members.isdisjoint(steps.writers(operand))
            ]
            wide = max(inner, key=len, default=set()) if statement.reduced else set(statement.parallel)
            for operand, dimensions in places:
                writers = [writer for writer in steps.writers(operand) if writer < position and writer not in members]
                is_start = operand == statement.output and all(steps[writer].is_fill for writer in writers)
                is_own = members.union(writers).issuperset(steps.users(operand) or [-1])
                is_map = len(dimensions) > 1 and dimensions < wide and not any(steps[n].reduced for n in writers)
                if is_start or (is_own and (is_map or (dimensions == wide and len(wide) > 1))):
                    members.update(writers)
                    pending += writers
        return members

    def _own_dimensions(self, position: int, members: set[int]) -> set[int]:
        """Those along which a statement touches what the members write."""
        written = {self._steps[member].output for member in members}
        return {
            dimension for operand, map_ in places_of(self._steps[position]) if operand in written for dimension in map_
        }

    def _with_results(self, members: set[int]) -> set[int]:
        """With the maps of the members' results that stand among them."""
        for position in range(min(members), max(members)):
            is_map = self._steps.is_free(position) and not self._steps[position].reduced
            if is_map and 0 < len(self._own_dimensions(position, members)) == self._steps[position].rank:
                members = members | {position}
        return members

    def _with_followers(self, members: set[int]) -> set[int]:
        steps, last, most = self._steps, max(members), len(members) + _MAX_EPILOGUE_STATEMENTS
        for position in range(min(members), min(len(steps.ops), last + _MAX_STATEMENTS)):
            if position in members or not steps.is_free(position) or len(members) >= most:
                continue
            statement, own = steps[position], self._own_dimensions(position, members)
            is_sibling = (
                len(statement.parallel) == len(steps[self._seed].parallel) and may_be_product(statement) and not own
            )
            if len(own) < statement.rank and not is_sibling:
                if statement.reduced and position > last and not shared_operand(steps[self._seed], statement):
                    break
                continue
            if is_sibling:
                self._inline_prologue(position)
            joined = members | steps.with_start(position)
            if (reason := self._decline(joined)) is None:
                members = joined
            elif is_sibling and (maps := self._maps_after(position, joined)) and self._decline(joined | maps) is None:
                members = joined | maps
            else:
                ends = bool(statement.reduced) and position > last
                if reason and (ends or not statement.reduced):
                    outcome = "has a kernel of its own" if ends else "is no part of the product's epilogue"
                    joining = steps[position]  # A sibling has been built again.
                    journal.note(joining.op, f"`{buffer_name(joining.output)}` {outcome}, because {reason}")
                if ends:
                    break
        return members

    def _maps_after(self, position: int, members: set[int]) -> set[int]:
        """Those that follow at once and need only their own elements. They may be what joins two products."""
        steps, found = self._steps, set[int]()
        for following in range(position + 1, min(len(steps.ops), position + _MAX_EPILOGUE_STATEMENTS)):
            is_map = steps.is_free(following) and not steps[following].reduced
            if not is_map or len(self._own_dimensions(following, members | found)) < steps[following].rank:
                break
            found.add(following)
        return found

    def _with_sides(self, members: set[int]) -> set[int]:
        """With the totals of the product's operands that only the members need, as a norm's are, and maps of those."""
        steps, seed = self._steps, self._steps[self._seed]
        for operand in dict.fromkeys(x for position in sorted(members) for x in steps[position].inputs):
            own, pending = set[int](), [operand] * (operand.type.rank < len(seed.parallel))
            while pending and len(own) <= _MAX_EPILOGUE_STATEMENTS:
                writers = set(steps.writers(pending.pop())) - own - members
                own |= writers
                pending += [x for position in writers if not steps[position].reduced for x in steps[position].inputs]
            totals = [steps[position] for position in own if steps[position].reduced]
            if not totals or not all(shared_operand(seed, total) for total in totals):
                continue
            if not {steps[position].output for position in own} <= set(self._private(members | own)):
                continue
            name, reason = buffer_name(totals[0].output), self._decline(members | own)
            if reason is None:
                members = members | own
                journal.note(totals[0].op, f"each tile of the product takes `{name}` again, which saves a launch")
            elif reason:
                journal.note(totals[0].op, f"`{name}` has a kernel of its own, because {reason}")
        return members

    def _inline_prologue(self, position: int) -> None:
        steps = self._steps
        if producers := prologue_of(steps[position]):
            homes = {tensor: steps.writers(tensor) for tensor in producers}
            steps.replace(position, inline(steps[position], producers))
            for tensor, producer in reversed(producers.items()):
                if len(users_of(tensor)) == 1 and homes[tensor]:
                    steps.taken.update(homes[tensor])
                    steps.ops[homes[tensor][0]] = None
                    producer.op.erase()
            steps.found.clear()

    def _make_kernel(self, members: set[int]) -> KernelOp:
        steps, private = self._steps, self._private(members)
        with before(steps.ops[max(members)]), origin_of(steps.ops[self._seed]):
            kernel = build.with_body(KernelOp())
        set_choice(kernel, "tiled")
        move([*map(defining_op, private), *(steps.ops[position] for position in sorted(members))], kernel.body)
        for position in members:
            steps.ops[position] = kernel if position == max(members) else None
        steps.taken |= members
        return kernel
