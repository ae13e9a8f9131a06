"""Where each step of a loop has a product, other work on its result, and a second product, run that one a step behind.

    texpr.seq %t {                      A; work                              (the first step)
      texpr.consume %k { A }            texpr.seq %t {                       (the others)
      work                       =>       texpr.consume %k {texpr.detach} { A };  texpr.consume %v {texpr.detach} { B }
      texpr.consume %v { B }              texpr.drain %k;  work;  texpr.drain %v;  the work that touches B's operands
    }                                   }
                                        B

The work then runs beside the second product. Two warpgroups also take turns to issue their products, so that each one's
work runs beside the other's products.
"""

from mlir import ir
from mlir.dialects import func, scf

from texpr_mlir.analysis.accesses import accesses_in, is_written_in
from texpr_mlir.analysis.invariance import is_invariant
from texpr_mlir.analysis.roles import roles_reaching
from texpr_mlir.base.architectures import WARPGROUP_THREADS
from texpr_mlir.base.dtypes import DType
from texpr_mlir.dialect import build, indices
from texpr_mlir.dialect.attributes import set_choice
from texpr_mlir.dialect.buffers import level_of
from texpr_mlir.dialect.instructions import build_instruction, has_effects_by_hand
from texpr_mlir.dialect.ops import (
    ConsumeOp,
    DrainOp,
    Kind,
    LetOp,
    Level,
    ParOp,
    ProduceOp,
    Scope,
    SeqOp,
    defining_op,
    source_of,
)
from texpr_mlir.dialect.scopes import team_of
from texpr_mlir.dialect.structured import structured_in
from texpr_mlir.dialect.traverse import (
    blocks_of,
    clone_all,
    erase_unused,
    is_defined_in,
    nested,
    parent_of,
    statement_in,
    statements,
)
from texpr_mlir.dialect.types import Index, scalar_type
from texpr_mlir.targets.rules import wgmma
from texpr_mlir.transforms.choices import journal
from texpr_mlir.transforms.edits.rewriting import before, hoisted, take_body
from texpr_mlir.transforms.tiles.feeds import suits_tensor_cores
from texpr_mlir.transforms.tiles.marks import tile_kernels

_FIRST_TURN_BARRIER = 14  # And the next. A block has 16, and its warpgroups have the first ones.
_LEAST_STEPS = 3  # With fewer, no loop is left, and the straight code spills.


def skew_products(function: func.FuncOp) -> None:
    for loop in [loop for grid in tile_kernels(function) for loop in nested(grid, SeqOp)]:
        team, consumes = team_of(loop), [op for op in loop.body if isinstance(op, ConsumeOp) and _multiplies(op)]
        if team is not None and team.scope is Scope.WARPGROUP and len(consumes) == 2 and _can_skew(loop, *consumes):
            journal.note(loop, "the second product runs a step behind, beside the work on the first one's result")
            _skew(loop, consumes[0], consumes[1], team)
    erase_unused(function)


def _multiplies(op: ir.OpView) -> bool:
    return any(suits_tensor_cores(statement.op) for statement in structured_in(op))


def _tiles_of(op: ir.OpView) -> set[ir.Value]:
    return {access.root for access in accesses_in(op) if level_of(access.root) is Level.REG}


def _can_skew(loop: SeqOp, first: ConsumeOp, second: ConsumeOp) -> bool:
    if loop.until is not None or loop.unroll or has_effects_by_hand(loop) or statements(loop.body)[-1] != second:
        return False
    if all(isinstance(bound, int) for bound in loop.bounds) and len(range(*loop.bounds)) < _LEAST_STEPS:
        return False
    holders = [op for op in nested(loop, (ConsumeOp, ProduceOp, SeqOp, ParOp)) if not getattr(op, "unroll", False)]
    holders = [op for op in holders if not isinstance(op, ConsumeOp) or _multiplies(op)]
    if len(holders) > 3 or any(op.overlap for op in (first, second)):
        return False
    products = [op for consume in (first, second) for op in statements(consume.body)]
    if not all(map(suits_tensor_cores, products)) or not all(
        map(wgmma.can_overlap, structured_in(first) + structured_in(second))
    ):
        return False
    early = [op for op in loop.body if op == first or op.is_before_in_block(first)]
    used = [operand for op in nested(second)[1:] for operand in op.operands if not is_defined_in(operand, second)]
    is_fixed = all(isinstance(defining_op(x), LetOp) or not is_defined_in(x, loop) for x in used)
    shared = {access.root for access in accesses_in(second)} - _tiles_of(second)
    if any(is_written_in(loop, tile) for tile in shared):  # The next step would overwrite it.
        return False
    return is_fixed and all(_tiles_of(op).isdisjoint(_tiles_of(second)) for op in early)


def _may_leave(product: ConsumeOp, holder: ConsumeOp, bounds: list[Index]) -> bool:
    uses_rings = any(access.root in list(holder.operands) for access in accesses_in(product))
    return not uses_rings and all(is_invariant(bound, holder) for bound in bounds)


def _skew(loop: SeqOp, first: ConsumeOp, second: ConsumeOp, team: ParOp) -> None:
    lower, upper, step = loop.bounds
    touching = next(op for op in loop.body if not _tiles_of(op).isdisjoint(_tiles_of(second)))
    # The last product need not hold up the rings of a `consume` that ends with the loop.
    holder = parent_of(loop)
    is_free = (
        isinstance(holder, ConsumeOp)
        and statements(holder.body)[-1] == loop
        and _may_leave(second, holder, [lower, upper])
    )
    outer = holder if is_free and holder is not None else loop
    for tile in _tiles_of(second):
        if is_defined_in(tile, outer):
            source_of(tile, LetOp).move_before(outer)
    with before(outer):
        has_steps = build.elemwise(Kind.LT, hoisted(lower, outer), hoisted(upper, outer))
    with ir.InsertionPoint.after(outer), second.origin, build.inside(build.branch(has_steps).then_block):
        clone_all([second], {})
    with before(loop), build.inside(build.branch(has_steps).then_block):
        clone_all([op for op in loop.body if op != second], {loop.index: build.index(lower)})
        rest = build.seq(indices.add(lower, step), upper, step, "step")
    take_body(loop, rest.body, [rest.index])
    with before(second if touching == second else touching):
        DrainOp(list(second.operands))
    second.move_after(first)
    with ir.InsertionPoint.after(second), first.origin:
        drain = DrainOp(list(first.operands))
    for consume in (first, second):
        set_choice(consume, "detach")
    if roles_reaching(rest, team) == [0, 1] and not has_effects_by_hand(team):
        _take_turns(team, first, drain)


def _take_turns(team: ParOp, first: ir.OpView, end: ir.OpView) -> None:
    """A turn is a barrier of both warpgroups, at which one waits and the other only arrives."""
    role, i32 = team.indices[0], scalar_type(DType.I32)

    def meet(name: str, whose: int | ir.Value) -> None:
        number = build.cast(build.index(indices.add(whose, _FIRST_TURN_BARRIER)), i32)
        build_instruction(name, [number, build.constant(2 * WARPGROUP_THREADS, i32)])

    with before(first):
        meet("bar_sync", role)
    with before(end):
        meet("bar_arrive", indices.sub(1, role))
    branch = statement_in(team.body, first)
    block = (
        next(block for block in blocks_of(branch) if statement_in(block, first))
        if isinstance(branch, scf.IfOp)
        else team.body
    )
    with before(block.operations[0]), build.inside(build.branch(build.elemwise(Kind.EQ, role, 1)).then_block):
        meet("bar_arrive", 0)
    with build.inside(block), first.origin, build.inside(build.branch(build.elemwise(Kind.EQ, role, 0)).then_block):
        meet("bar_sync", 0)
    journal.note(first, "two warpgroups take turns to issue their products")
