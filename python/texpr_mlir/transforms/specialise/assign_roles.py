"""Split a block into one warpgroup that only loads, and others that each compute their own rows of every tile.

                                             texpr.par warpgroup (%role) in (3) {
    texpr.seq %k {                             scf.if %role < 2 {
      texpr.produce %at { ... }                  texpr.registers 232
      texpr.consume %at {             =>         texpr.seq %k { texpr.consume %at { ct += at[%role * 64 for 64] ... } }
        ct += at ...                           } else {
      }                                          texpr.registers 40
    }                                            texpr.seq %k { texpr.produce %at { ... } }
                                               }
                                             }

Both sides keep the loops, and meet only at the ring, so the loads run as far ahead as it has slots. With
`@teams(2)`, each gets whole tiles, and `take_turns` deals those out.
"""

from collections.abc import Collection, Mapping
from dataclasses import replace as with_fields

from mlir import ir
from mlir.dialects import func, scf

from texpr_mlir.analysis.accesses import Access, accesses_in, by_root
from texpr_mlir.analysis.placement import placement_of
from texpr_mlir.base.architectures import WARPGROUP_THREADS
from texpr_mlir.dialect import build, indices, ops
from texpr_mlir.dialect.attributes import choice_of, copy_choices
from texpr_mlir.dialect.buffers import level_of, root_of, windows_over
from texpr_mlir.dialect.describe import buffer_name
from texpr_mlir.dialect.instructions import has_effects_by_hand, is_trade
from texpr_mlir.dialect.ops import Kind, LetOp, Level, ParOp, ProduceOp, Scope, Subscript, ViewOp, source_of
from texpr_mlir.dialect.scopes import target_of, team_of
from texpr_mlir.dialect.structured import GenericOp, Structured, build_part, structured_in
from texpr_mlir.dialect.traverse import (
    ancestors,
    blocks_of,
    clone_all,
    erase_unused,
    is_defined_in,
    is_pure,
    move,
    nested,
    parent_of,
    statements,
)
from texpr_mlir.targets.emit import entry_registers
from texpr_mlir.targets.rules import tma
from texpr_mlir.targets.rules.rule import Declined
from texpr_mlir.transforms.choices import journal
from texpr_mlir.transforms.edits.bodies import places_of
from texpr_mlir.transforms.edits.rewriting import before, take_body
from texpr_mlir.transforms.tiles.feeds import suits_tensor_cores
from texpr_mlir.transforms.tiles.marks import count_of, tile_kernels

_LOADER_REGISTERS = 40
_MAX_REGISTERS = 232  # With two computing warpgroups and the loader, this is all that there are.
_SPLITTABLE = (GenericOp, LetOp, ops.SeqOp, ProduceOp, ops.ConsumeOp, ops.DrainOp, scf.IfOp, scf.YieldOp)


def assign_roles(function: func.FuncOp) -> None:
    for grid in tile_kernels(function):
        loads = [op for op in nested(grid, ProduceOp) if _only_loads(op)]
        split = (
            split_by_rows(grid, [load for op in loads for load in structured_in(op)])
            if choice_of(grid, "roles")
            else None
        )
        if loads and isinstance(split, tuple):
            _assign(grid, loads, *split)
    erase_unused(function)


def _only_loads(produce: ProduceOp) -> bool:
    loads = structured_in(produce)
    return len(loads) == len(statements(produce.body)) and all(tma.tensor_loaded(load) is not None for load in loads)


def split_by_rows(grid: ParOp, loads: list[Structured]) -> tuple[dict[ir.OpView, int], list[LetOp]] | Declined:
    """For each statement that computes, the dimension along its tiles' rows; and the tiles that are split so."""
    loops = [par for par in nested(grid, ParOp)[1:] if team_of(par) == grid]
    for op in nested(grid)[1:]:
        is_free = (
            isinstance(op, _SPLITTABLE)
            or is_pure(op)
            or is_trade(op)
            or (isinstance(op, ops.ViewOp) and (level_of(op.base) is Level.GLOBAL or not op.base.type.rank))
        )
        if not (is_free or any(isinstance(outer, GenericOp) or outer in loops for outer in (op, *ancestors(op)))):
            return Declined("the block also runs scalar code")
    for root, accesses in by_root(accesses_in(grid)).items():
        if level_of(root) is Level.GLOBAL and any(a.writes for a in accesses) and not _is_updated_once(accesses):
            return Declined(f"several statements use `{buffer_name(root)}`, and one writes it")
    loaded = {root_of(load.output) for load in loads}
    own = {let.result for let in nested(grid, LetOp)} - loaded
    computing = [s for s in structured_in(grid) if s.op not in {load.op for load in loads}]
    products = [statement for statement in computing if suits_tensor_cores(statement.op)]
    if not products or grid.threads % WARPGROUP_THREADS:
        return Declined("it has no product for whole warpgroups")
    rows, split = products[0].output.type.shape[0], dict.fromkeys(root_of(product.output) for product in products)
    dimensions: dict[ir.OpView, int] = {}
    pending = computing
    lefts = {x for x, map_ in places_of(products[0]) if x in loaded and map_[0] == products[0].maps[-1][0]}
    for statement in computing:  # A map of a factor's tile is split as the product splits that.
        if statement.output in own and not lefts.isdisjoint(statement.inputs) and len(set(statement.maps)) == 1:
            split[statement.output] = None
    while found := [s for s in pending if any(root_of(operand) in split for operand in s.operands)]:
        pending = [statement for statement in pending if statement not in found]
        for statement in found:
            places = places_of(statement)
            along = dimensions[statement.op] = next(
                map_[0] if map_ else -1 for x, map_ in places if root_of(x) in split
            )
            split |= {root_of(x): None for x, map_ in places if root_of(x) in own and along in map_}
    for statement in computing:
        row = dimensions.get(statement.op)
        places = [(operand, map_) for operand, map_ in places_of(statement) if root_of(operand) in split]
        is_common = row is None and root_of(statement.output) in own  # Each warpgroup then has its own copy.
        keeps_rows = all(map_[:1] == (row,) and _keeps_rows(operand, rows) for operand, map_ in places)
        gathers = any(root_of(read.base) in split for read in statement.gathers)
        if not (is_common or row in statement.parallel) or gathers or not keeps_rows:
            return Declined("a statement mixes the rows of its tiles")
    if not all(tile in own and tile.type.shape[:1] == [rows] for tile in split):
        return Declined("its tiles do not all have the rows of one product")
    if not all(_takes_rows(loop, rows, own, split) for loop in loops):
        return Declined("a loop over the threads does more than read its own row of the tiles")
    return dimensions | dict.fromkeys(loops, 0), [source_of(tile, LetOp) for tile in split]


def _takes_rows(loop: ParOp, rows: int, own: Collection[ir.Value], split: Collection[ir.Value]) -> bool:
    """Whether its first index picks a row of the tiles, which it only reads."""
    accesses = [access for access in accesses_in(loop) if access.root in own and not is_defined_in(access.root, loop)]
    are_reads = all(
        isinstance(a.op, ViewOp) and a.buffer in split and a.op.subscripts[0].start == loop.indices[0] for a in accesses
    )
    return bool(accesses) and are_reads and indices.is_literal(loop.extents[0], rows) and not has_effects_by_hand(loop)


def _is_updated_once(accesses: list[Access]) -> bool:
    """By one statement, perhaps after a load of the very same window."""
    others = [access for access in accesses if not access.writes]
    is_loaded = (
        all(isinstance(parent_of(access.op), ProduceOp) for access in others) and len(accesses) == len(others) + 1
    )
    same_window = len({(placement_of(access.buffer), access.buffer.type) for access in accesses}) == 1
    return len({access.op for access in accesses}) == 1 or (is_loaded and same_window)


def _keeps_rows(operand: ir.Value, rows: int) -> bool:
    firsts = [view.subscripts[0] for view in windows_over(operand)]
    return all(indices.is_literal(s.start, 0) and indices.is_literal(s.extent, rows) for s in firsts)


def _assign(grid: ParOp, loads: list[ProduceOp], dimensions: dict[ir.OpView, int], tiles: list[LetOp]) -> None:
    sharing, loaded = grid.threads // WARPGROUP_THREADS, {ring for produce in loads for ring in produce.operands}
    count = sharing * count_of(grid, "teams")
    body = [op for op in grid.body if not (isinstance(op, LetOp) and op.result in loaded)]
    grid.bind_to(Scope.GRID, (count + 1) * WARPGROUP_THREADS)
    with ir.InsertionPoint(grid.body), grid.origin:
        roles = build.par([count + 1], ["role"], Scope.WARPGROUP)
        with ir.InsertionPoint(roles.body):
            branch = build.branch(build.elemwise(Kind.LT, roles.indices[0], count), has_else=True)
        for block, registers in zip((branch.then_block, branch.else_block), _budgets(grid, count), strict=False):
            with build.inside(block):
                ops.RegistersOp(registers)
        with build.inside(branch.else_block):
            clone_all(body, {})
    _keep_only_loads(branch.else_block, loaded)
    move(body, branch.then_block)
    for produce in loads:
        produce.erase()
    if sharing > 1:
        _take_own_rows(dimensions, tiles, roles.indices[0], sharing)
    journal.note(grid, f"one warpgroup loads ahead, and {count} compute")


def _budgets(grid: ParOp, count: int) -> list[int]:
    """The registers of a computing thread and of a loading one, if moving some over gains anything."""
    target = target_of(grid)
    at_entry = entry_registers(grid)
    computing = min(_MAX_REGISTERS, (at_entry * (count + 1) - _LOADER_REGISTERS) // count // 8 * 8)
    return [computing, _LOADER_REGISTERS] if target.register_budgets and computing > at_entry else []


def _keep_only_loads(block: ir.Block, loaded: set[ir.Value]) -> None:
    for op in reversed(statements(block)):
        is_control = isinstance(op, ops.SeqOp | scf.IfOp)
        for inner in blocks_of(op) if is_control or isinstance(op, ops.ConsumeOp) else ():
            _keep_only_loads(inner, loaded)
        if isinstance(op, ops.ConsumeOp):  # The loads of inner rings stay.
            for inner_op in list(op.body):
                inner_op.move_before(op)
        kept = isinstance(op, LetOp | ops.ViewOp | ops.RegistersOp) or (
            isinstance(op, ProduceOp) and op.operands[0] in loaded
        )
        if not kept and not (is_control and (op.results or nested(op, ProduceOp))):
            op.erase()


def _take_own_rows(dimensions: dict[ir.OpView, int], tiles: list[LetOp], role: ir.Value, count: int) -> None:
    rows = tiles[0].result.type.shape[0] // count
    shares: dict[ir.Value, ir.Value] = {}
    for let in tiles:
        with before(let):
            shares[let.result] = build.let_like(let, [rows, *let.result.type.shape[1:]])

    def share_of(buffer: ir.Value) -> ir.Value:
        if buffer in shares:
            return shares[buffer]
        view = source_of(buffer, ops.ViewOp)
        first, *rest = view.subscripts
        return build.window(share_of(view.base), [with_fields(first, extent=rows), *rest], view.pad)

    for op, dimension in dimensions.items():
        if isinstance(op, ParOp):
            _take_own_iterations(op, shares, role, rows)
            continue
        statement = Structured.of(op)
        with before(op):
            given = {operand: share_of(operand) for operand in statement.operands if root_of(operand) in shares}
            copy_choices(op, build_part(statement, {dimension: Subscript(indices.mul(role, rows), rows)}, given).op)
        op.erase()
    for op in filter(is_trade, nested(parent_of(tiles[0]), ops.InstructionOp)):
        with before(op):
            op.operands[0] = share_of(op.operands[0]) if root_of(op.operands[0]) in shares else op.operands[0]
    for old, new in shares.items():
        for use in [use for use in old.uses if not isinstance(use.owner.opview, ops.ViewOp)]:
            use.owner.operands[use.operand_number] = new


def _take_own_iterations(loop: ParOp, shares: Mapping[ir.Value, ir.Value], role: ir.Value, rows: int) -> None:
    with before(loop):
        own = build.par_like(loop, [rows, *loop.extents[1:]])
        with ir.InsertionPoint(own.body):
            row = indices.add(own.indices[0], indices.mul(role, rows))
    for read in (read for read in nested(loop, ViewOp) if read.base in shares):
        read.operands[0], read.operands[1] = shares[read.base], own.indices[0]
    take_body(loop, own.body, [row, *own.indices[1:]])
