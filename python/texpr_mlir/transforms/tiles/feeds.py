"""Find the products of tiles in a kernel, and the copies that feed them."""

from dataclasses import replace

from mlir import ir
from mlir.dialects import scf

from texpr_mlir.analysis.accesses import accesses_in, accesses_of, accesses_to, is_written_in
from texpr_mlir.analysis.contractions import Contraction, contractions_in
from texpr_mlir.analysis.dependences import collisions
from texpr_mlir.analysis.liveness import in_order
from texpr_mlir.analysis.products import as_product
from texpr_mlir.dialect.buffers import level_of, root_of
from texpr_mlir.dialect.ops import LetOp, Level, ParOp, SeqOp, defining_op, source_of
from texpr_mlir.dialect.scopes import is_block_level, team_of
from texpr_mlir.dialect.structured import GenericOp, Structured, structured_in
from texpr_mlir.dialect.traverse import ancestors, is_within, nested, parent_of
from texpr_mlir.dialect.types import dtype_of
from texpr_mlir.targets.rules import cp_async, tma
from texpr_mlir.targets.rules.rule import Declined
from texpr_mlir.transforms.tiles.shapes import SCALAR_PRODUCT, TENSOR_CORE_PRODUCT, WIDE_SCALAR_PRODUCT, TileShape
from texpr_mlir.transforms.tiles.tile_layouts import computed_from
from texpr_mlir.transforms.tiles.units import Unit, asked_via, tensor_unit_of, unit_of


def tile_shape_for(product: Contraction) -> TileShape:
    """For a product that the user has tiled."""
    total, left = dtype_of(product.statement.output.type), product.left.dtype
    if unit_of(product) is not Unit.SCALAR:
        return replace(TENSOR_CORE_PRODUCT, depth=TENSOR_CORE_PRODUCT.depth * 2 // left.size_bytes)
    return WIDE_SCALAR_PRODUCT if total.size_bytes > 4 else SCALAR_PRODUCT


def products_on_tiles(op: ir.OpView) -> list[Contraction]:
    """The products inside `op` that a team carries out, into a tile with literal extents."""
    products = [p for p in contractions_in(op) if as_product(p.statement)]
    return [p for p in products if p.statement.output.type.has_static_shape and is_block_level(p.statement.op)]


def suits_tensor_cores(op: ir.OpView) -> bool:
    return tensor_unit_of(op) is Unit.WGMMA


def readers_of(load: Structured) -> list[ir.OpView]:
    """The statements of the load's own block that hold the other uses of its tile, in order."""
    others = [access for access in accesses_to(load.output) if access.op != load.op]
    return [statement for statement, _ in in_order(load.op.operation.block, others)]


def as_feed(load: Structured, grid: ParOp) -> Declined | None:
    """Why a load into a shared tile could not run ahead on the copy engine, even under a guard."""
    return decline_ahead(load, grid) or tma.decline_load(load)


def decline_ahead(load: Structured, grid: ParOp) -> Declined | None:
    block, let = load.op.operation.block, source_of(load.output, LetOp)
    around = [outer for outer in ancestors(load.op) if outer != grid and is_within(outer, grid)]
    if let.operation.block != block:
        return Declined("the tile is not new in each step of a loop")
    if not all(isinstance(outer, scf.IfOp) or (isinstance(outer, SeqOp) and outer.until is None) for outer in around):
        return Declined("the copy is in a loop that may end early, or that threads share")
    writes = [access for access in accesses_to(load.output) if access.writes]
    if len(writes) > 1 or not (readers := readers_of(load)) or not load.op.is_before_in_block(readers[0]):
        return Declined("something else also writes the tile")
    sources = {access.root for access in accesses_of(load.op) if not access.writes}
    if any(is_written_in(grid, source) for source in sources):
        return Declined("the kernel also writes the tensor that it copies")
    return None


def loads_of(grid: ParOp) -> list[Structured]:
    """The statements that move elements of global memory into whole shared tiles that the tensor cores read, or
    that a step of a loop reads beside their result."""

    def is_read_in_step(fill: Structured) -> bool:
        readers = [a.op for a in accesses_to(fill.output) if not a.writes and isinstance(a.op, GenericOp)]
        is_step = isinstance(loop := parent_of(fill.op), SeqOp) and any(
            map(suits_tensor_cores, nested(loop, GenericOp))
        )
        return is_step and fill.output.type.rank == 2 and any(meets_registers(Structured.of(op)) for op in readers)

    return [
        statement
        for statement in structured_in(grid)
        if isinstance(let := defining_op(statement.output), LetOp)
        and (let.level, let.ring) == (Level.SHARED, None)
        and tma.tensor_loaded(statement) is not None
        and (feeds_tensor_cores(statement.output) or is_read_in_step(statement))
    ]


def meets_registers(statement: Structured) -> bool:
    """Whether it is a map of a matrix in registers."""
    return not statement.reduced and any(level_of(x) is Level.REG and x.type.rank == 2 for x in statement.inputs)


def feeds_tensor_cores(tile: ir.Value) -> bool:
    """As an operand, or by way of a register tile that is computed from it."""
    tiles = [tile, *computed_from(tile)]
    return any(suits_tensor_cores(access.op) for own in tiles for access in accesses_to(own))


def feeds_of(grid: ParOp) -> list[Structured]:
    """The loads that the copy engine can make ahead, under the guards that the grid has."""
    loads = loads_of(grid)
    return [load for load in loads if not as_feed(load, grid) and not tma.decline_facts(tma.tensor_loaded(load), grid)]


def fills_of(grid: ParOp) -> list[Structured]:
    """The statements that fill a whole shared tile of the block from global memory."""
    return [
        statement
        for statement in structured_in(grid)
        if isinstance(let := defining_op(statement.output), LetOp)
        and (let.level, team_of(let)) == (Level.SHARED, grid)
        and min(statement.output.type.shape, default=0) > 0
        and any(level_of(access.root) is Level.GLOBAL for access in accesses_of(statement.op))
    ]


def async_fills_of(grid: ParOp) -> list[Structured]:
    """Those that `cp.async` could make some steps ahead, given a guard."""
    return [
        statement
        for statement in fills_of(grid)
        if asked_via(statement.op) in (None, cp_async.CP_ASYNC.name)
        and isinstance(loop := parent_of(statement.op), SeqOp)
        and not loop.unroll
        and cp_async.source_of_fill(statement) is not None
        and not decline_ahead(statement, grid)
    ]


def results_of(grid: ParOp) -> list[Structured]:
    """The maps that write a register tile to global memory, in the block's own code and under no condition."""
    results = []
    for statement in structured_in(grid):
        tiles = [
            n for n, operand in enumerate(statement.inputs) if level_of(operand) is Level.REG and operand.type.rank == 2
        ]
        around = [outer for outer in ancestors(statement.op) if outer != grid and is_within(outer, grid)]
        in_order = all(isinstance(outer, SeqOp) and outer.until is None for outer in around)
        if not in_order or level_of(statement.output) is not Level.GLOBAL or not tiles:
            continue
        if not statement.reduced and statement.maps[tiles[0]] == statement.maps[-1]:
            results.append(statement)
    return results


def revisited_in(grid: ParOp) -> set[ir.Value]:
    """The tensors of which two steps of a loop may touch the same element, where one writes it."""
    loops = [
        loop
        for loop in nested(grid, SeqOp)
        if any(access.writes and level_of(access.root) is Level.GLOBAL for access in accesses_in(loop))
    ]
    roots = {collision.first.root for loop in loops for collision in collisions(loop)}
    return {root for root in roots if level_of(root) is Level.GLOBAL}


def stores_of(grid: ParOp) -> list[Structured]:
    """The results that the copy engine could store, given a guard on the tensor."""
    revisited = revisited_in(grid)

    def is_alone(result: Structured) -> bool:  # The store lands some time later.
        root = root_of(result.output)
        return root not in revisited and sum(is_within(access.op, grid) for access in accesses_to(root)) == 1

    return [result for result in results_of(grid) if is_alone(result) and not tma.decline_window(result.output, grid)]
