"""Put a barrier between statements of a team when one may write memory that the other uses.

    at(i, k) = a(i, k)                 at(i, k) = a(i, k)
    ct(i, j) += at(i, k) * ...    =>   texpr.barrier
                                       ct(i, j) += at(i, k) * ...

Shared memory is compared by address, so the reuse of space is covered, and global memory by tensor. Rings
synchronise themselves, but for statements within one `produce` or `consume`. When unsure, this errs towards a barrier.
"""

from dataclasses import dataclass

from mlir import ir
from mlir.dialects import func, scf

from texpr_mlir.analysis.accesses import Access, accesses_in, accesses_of
from texpr_mlir.dialect.attributes import choice_of
from texpr_mlir.dialect.buffers import let_of, level_of
from texpr_mlir.dialect.hints import hinted
from texpr_mlir.dialect.ops import BarrierOp, BindOp, ConsumeOp, InstructionOp, Level, ParOp, ProduceOp, Scope, SeqOp
from texpr_mlir.dialect.scopes import TEAM_SCOPES, launch_of, team_around, team_launches, team_of
from texpr_mlir.dialect.structured import GenericOp
from texpr_mlir.dialect.traverse import blocks_of, nested
from texpr_mlir.targets.nvvm.shared_memory import total_bytes
from texpr_mlir.targets.rules.rule import via_of
from texpr_mlir.targets.rules.tma import TMA
from texpr_mlir.targets.rules.wgmma import WGMMA
from texpr_mlir.transforms.edits.rewriting import before

_WIDTHS = (Scope.WARP, Scope.WARPGROUP, Scope.GRID, Scope.BLOCK, Scope.CLUSTER)
_WAITS = {"cp_async_wait": "cp_async", "tma_wait": "tma_store"}


@dataclass(frozen=True)
class _Use:
    place: ir.Value | range  # A global tensor, or bytes of shared memory.
    writes: bool
    by_first_thread: bool  # A scalar write of the team's own, which is always that thread's.
    by_tensor_cores: bool  # Or by the copy engine: either needs a proxy fence.
    ring: ir.Value | None = None

    def meets(self, other: "_Use") -> bool:
        a, b = self.place, other.place
        return a.start < b.stop and b.start < a.stop if isinstance(a, range) and isinstance(b, range) else a == b

    def conflicts(self, other: "_Use") -> bool:
        return (
            (self.writes or other.writes) and not (self.by_first_thread and other.by_first_thread) and self.meets(other)
        )

    def crosses_proxies(self, earlier: "_Use") -> bool:
        overwrites = self.writes and not earlier.by_tensor_cores
        return self.by_tensor_cores and (earlier.writes or overwrites) and self.meets(earlier)


@dataclass(frozen=True)
class _State:
    unordered: frozenset[_Use] = frozenset()  # Since the last barrier.
    unfenced: frozenset[_Use] = frozenset()  # Uses of shared memory since the last proxy fence.

    def __or__(self, other: "_State") -> "_State":
        return _State(self.unordered | other.unordered, self.unfenced | other.unfenced)

    def without(self, rings: list[ir.Value]) -> "_State":
        uses = self.unordered, self.unfenced
        return _State(*(frozenset(use for use in each if use.ring is None or use.ring not in rings) for each in uses))

    def after_barrier(self, *, proxy: bool) -> "_State":
        return _State(unfenced=frozenset() if proxy else self.unfenced)


def insert_barriers(function: func.FuncOp) -> None:
    for grid in team_launches(function):
        _walk(grid.body, _State())


def _use(access: Access, *, is_inner: bool) -> _Use | None:
    let, via = let_of(access.buffer), via_of(access.op)
    if level_of(access.buffer) is Level.REG or via == TMA.name or (let is not None and choice_of(let, "manual")):
        return None
    instruction = access.op.callee.value if isinstance(access.op, InstructionOp) else None
    place = access.root
    if let is not None and let.level is Level.SHARED:
        place = range(let.offset_bytes, let.offset_bytes + total_bytes(let))
    by_first_thread = isinstance(access.op, BindOp) and team_of(access.op) is not None and not is_inner
    is_asynchronous = via == WGMMA.name or instruction in ("tma_load", "tma_store")
    return _Use(place, access.writes, by_first_thread, is_asynchronous, access.root if let and let.ring else None)


def _walk(block: ir.Block, state: _State) -> _State:
    for op in list(block):
        if isinstance(op, BarrierOp):
            state = state.after_barrier(proxy=bool(op.proxy)) if _is_of_whole_team(op) else state
        elif isinstance(op, ParOp | GenericOp | InstructionOp):
            state = _order(op, accesses_in(op), state) | _State(_uses(_waited_for(op)))
            if isinstance(op, ParOp) and op.scope in TEAM_SCOPES:
                _walk(op.body, _State())
        elif isinstance(op, SeqOp | scf.WhileOp):
            state = _walk_loop(op, state)
        elif isinstance(op, ProduceOp | ConsumeOp):
            state = _walk(op.body, state.without(list(op.operands))).without(list(op.operands))
        elif isinstance(op, scf.IfOp):
            ends = [_walk(inner, state) for inner in blocks_of(op)]
            state = ends[0] | (ends[1] if len(ends) > 1 else state)
        else:
            state = _order(op, accesses_of(op), state)
            for inner in blocks_of(op):
                state = _walk(inner, state)
    return state


def _is_of_whole_team(barrier: BarrierOp) -> bool:
    own = team_around(barrier).scope
    return barrier.scope is None or _WIDTHS.index(barrier.scope) >= _WIDTHS.index(own)


def _waited_for(op: ir.OpView) -> list[Access]:
    """A thread's asynchronous copies last until it waits for them, and only a later barrier tells the others."""
    waits = {inner.callee.value for inner in nested(op, InstructionOp)}
    started = {_WAITS[name] for name in waits if name in _WAITS}
    copies = (
        [inner for inner in nested(launch_of(op), InstructionOp) if inner.callee.value in started] if started else []
    )
    return [access for copy in copies for access in accesses_of(copy)]


def _walk_loop(loop: ir.OpView, entry: _State) -> _State:
    """Go round until what an iteration leaves behind adds nothing to what the next starts with."""
    flag = accesses_of(loop)
    state = _order(loop, flag, entry)
    while True:
        end, ends = state, []
        for inner in blocks_of(loop):
            ends.append(end := _walk(inner, end))
        if flag and _hazard(uses := _uses(flag), end) is not None:
            with ir.InsertionPoint(loop.body), loop.origin:
                hinted(BarrierOp())
            end = end.after_barrier(proxy=False) | _State(uses)
        if state | end == state:
            return state | ends[0]
        state |= end


def _uses(accesses: list[Access], *, is_inner: bool = False) -> frozenset[_Use]:
    """Those of an inner `par` are made by several teams or threads."""
    return frozenset(filter(None, (_use(access, is_inner=is_inner) for access in accesses)))


def _hazard(uses: frozenset[_Use], state: _State) -> bool | None:
    """None if the uses need no barrier; otherwise whether it must be a proxy fence too."""
    if any(use.crosses_proxies(earlier) for use in uses for earlier in state.unfenced):
        return True
    return False if any(use.conflicts(earlier) for use in uses for earlier in state.unordered) else None


def _order(op: ir.OpView, accesses: list[Access], state: _State) -> _State:
    if not (uses := _uses(accesses, is_inner=isinstance(op, ParOp))):
        return state
    if (proxy := _hazard(uses, state)) is not None:
        with before(op):
            hinted(BarrierOp(proxy=proxy))
        state = state.after_barrier(proxy=proxy)
    return state | _State(uses, frozenset(use for use in uses if isinstance(use.place, range)))
