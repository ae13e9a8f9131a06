"""Find the products of tiles in a kernel, and the copies that feed them."""

from mlir import ir

from texpr_mlir.analysis.accesses import accesses_to
from texpr_mlir.analysis.products import Product, as_product
from texpr_mlir.dialect.buffers import level_of, root_of
from texpr_mlir.dialect.ops import LetOp, Level, ParOp, SeqOp, defining_op, source_of
from texpr_mlir.dialect.scopes import is_block_level
from texpr_mlir.dialect.structured import GenericOp, Structured, structured_in
from texpr_mlir.dialect.traverse import ancestors, is_within, parent_of, users_of
from texpr_mlir.dialect.types import dtype_of
from texpr_mlir.targets.rules import tma, wgmma
from texpr_mlir.targets.rules.rule import Declined
from texpr_mlir.targets.tile_shapes import SCALAR_PRODUCT, TENSOR_CORE_PRODUCT, WIDE_SCALAR_PRODUCT, TileShape


def tile_shape_for(product: Product) -> TileShape:
    if wgmma.decline_types(product) is None:
        return TENSOR_CORE_PRODUCT
    return WIDE_SCALAR_PRODUCT if dtype_of(product.statement.output.type).size_bytes > 4 else SCALAR_PRODUCT


def tile_products(op: ir.OpView) -> list[Product]:
    """The products inside `op` that a team carries out, into a tile with literal extents."""
    products = filter(None, map(as_product, structured_in(op)))
    return [p for p in products if p.statement.output.type.has_static_shape and is_block_level(p.statement.op)]


def suits_tensor_cores(op: ir.OpView) -> bool:
    return isinstance(op, GenericOp) and not isinstance(wgmma.warpgroups_for(Structured.of(op)), Declined)


def as_feed(copy: Structured, grid: ParOp) -> Declined | None:
    """Why a copy into a shared tile could not run ahead on the copy engine, even under a guard."""
    loop, let = parent_of(copy.op), source_of(copy.output, LetOp)
    if not isinstance(loop, SeqOp) or loop.until is not None or let.operation.block != loop.body:
        return Declined("the tile is not new in each step of a loop")
    if any(not isinstance(outer, SeqOp) for outer in ancestors(copy.op) if outer != grid and is_within(outer, grid)):
        return Declined("the copy is under a condition")
    readers = [user for user in users_of(copy.output) if user != copy.op]
    if not all(
        suits_tensor_cores(user) and copy.op.is_before_in_block(user) for user in readers if parent_of(user) == loop
    ):
        return Declined("something other than the tensor cores uses the tile")
    if any(parent_of(user) != loop for user in readers):
        return Declined("the tile is used in an inner loop")
    if any(access.writes and is_within(access.op, grid) for access in accesses_to(root_of(copy.inputs[0]))):
        return Declined("the kernel also writes the tensor that it copies")
    return tma.decline_window(copy.inputs[0], copy.op)


def loads_of(grid: ParOp) -> list[Structured]:
    """The copies from global memory into whole shared tiles that the tensor cores read."""
    return [
        statement
        for statement in structured_in(grid)
        if statement.is_copy
        and level_of(statement.inputs[0]) is Level.GLOBAL
        and isinstance(let := defining_op(statement.output), LetOp)
        and (let.level, let.ring) == (Level.SHARED, None)
        and any(map(suits_tensor_cores, users_of(statement.output)))
    ]


def feeds_of(grid: ParOp) -> list[Structured]:
    """The loads that the copy engine can make ahead, under the guards that the grid has."""
    loads = loads_of(grid)
    return [copy for copy in loads if not as_feed(copy, grid) and not tma.decline_facts(root_of(copy.inputs[0]), grid)]


def results_of(grid: ParOp) -> list[Structured]:
    """The maps that write a register tile to global memory, once in each iteration of the grid."""
    results = []
    for statement in structured_in(grid):
        tiles = [n for n, operand in enumerate(statement.inputs) if level_of(operand) is Level.REG]
        if parent_of(statement.op) != grid or level_of(statement.output) is not Level.GLOBAL or not tiles:
            continue
        if not statement.reduced and not statement.reads_output and statement.maps[tiles[0]] == statement.maps[-1]:
            results.append(statement)
    return results


def stores_of(grid: ParOp) -> list[Structured]:
    """The results that the copy engine could store, given a guard on the tensor."""

    def is_alone(result: Structured) -> bool:  # The store lands some time later.
        return sum(is_within(access.op, grid) for access in accesses_to(root_of(result.output))) == 1

    return [result for result in results_of(grid) if is_alone(result) and not tma.decline_window(result.output, grid)]
