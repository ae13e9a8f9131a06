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


def stores_of(grid: ParOp) -> list[Structured]:
    """The maps of register tiles whose results the copy engine could store, given a guard on the tensor."""
    stores = []
    for statement in structured_in(grid):
        tiles = [n for n, operand in enumerate(statement.inputs) if level_of(operand) is Level.REG]
        if parent_of(statement.op) != grid or level_of(statement.output) is not Level.GLOBAL or not tiles:
            continue
        if statement.reduced or statement.reads_output or statement.maps[tiles[0]] != statement.maps[-1]:
            continue
        # The store lands some time later, so nothing else in the kernel may touch that tensor.
        alone = sum(is_within(access.op, grid) for access in accesses_to(root_of(statement.output))) == 1
        if alone and tma.decline_window(statement.output, statement.op) is None:
            stores.append(statement)
    return stores
