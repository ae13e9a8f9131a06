"""Make one wide product of two that share their left operand, so that the tensor cores read that tile only once.

    texpr.produce %xt, %ut, %vt { ...; ut = u[...]; vt = v[...] }       texpr.produce %xt, %wt { ...
    texpr.consume %xt, %ut, %vt {                                         wt[0 for 128, :] = u[...]
      g(i, j) += xt(i, k) * ut(j, k)                              =>      wt[128 for 128, :] = v[...] }
      h(i, j) += xt(i, k) * vt(j, k)                                    texpr.consume %xt, %wt {
    }                                                                     both(i, j) += xt(i, k) * wt(j, k) }

The two sums become windows onto `both`.
"""

from mlir import ir
from mlir.dialects import func

from texpr_mlir.analysis.products import Product, as_product
from texpr_mlir.dialect import build
from texpr_mlir.dialect.ops import ConsumeOp, LetOp, ProduceOp, Subscript, defining_op, source_of
from texpr_mlir.dialect.scopes import target_of
from texpr_mlir.dialect.structured import GenericOp, Structured, structured_in
from texpr_mlir.dialect.traverse import move, nested, statements, users_of
from texpr_mlir.dialect.types import dtype_of
from texpr_mlir.layout import standard
from texpr_mlir.targets.rules import wgmma
from texpr_mlir.transforms.choices import journal
from texpr_mlir.transforms.edits.rewriting import before
from texpr_mlir.transforms.tiles.feeds import suits_tensor_cores
from texpr_mlir.transforms.tiles.marks import tile_kernels


def join_products(function: func.FuncOp) -> None:
    for grid in tile_kernels(function):
        for consume in nested(grid, ConsumeOp):
            body = statements(consume.body)
            if len(body) == 2 and all(map(suits_tensor_cores, body)):
                first, second = (as_product(statement) for statement in structured_in(consume))
                if first and second and _can_join(first, second, consume):
                    _join(first, second, consume)


def _operand(product: Product, position: int) -> tuple[ir.Value, tuple[int, ...]]:
    return product.statement.operands[position], product.statement.maps[position]


def _can_join(first: Product, second: Product, consume: ConsumeOp) -> bool:
    (one, map_), (other, other_map) = _operand(first, first.right), _operand(second, second.right)
    unit, columns = target_of(consume).wgmma, first.statement.extents[first.column]
    if _operand(first, first.left) != _operand(second, second.left) or map_ != other_map:
        return False
    if not _are_alike(one, other) or not _are_alike(first.statement.output, second.statement.output):
        return False
    if unit is None or 2 * columns > unit.max_columns or not wgmma.can_overlap(first.statement):
        return False
    loads = [user for ring in (one, other) for user in users_of(ring) if isinstance(user, GenericOp)]
    are_rings = {one, other} <= set(consume.operands) and sum(Structured.of(op).is_copy for op in loads) == 2
    layout = standard.swizzled(one.type.shape, dtype_of(one.type).size_bytes)
    # Each half must be whole panels of the wide tile.
    return are_rings and layout is not None and (map_[0] == first.column or layout.swizzle_bytes == 128)


def _are_alike(one: ir.Value, other: ir.Value) -> bool:
    """Whether they are two whole tiles, of one type and one block."""
    lets = [let for let in map(defining_op, {one, other}) if isinstance(let, LetOp)]
    return len(lets) == 2 and one.type == other.type and lets[0].operation.block == lets[1].operation.block


def _join(first: Product, second: Product, consume: ConsumeOp) -> None:
    rights = [product.statement.operands[product.right] for product in (first, second)]
    sums = [product.statement.output for product in (first, second)]
    journal.note(second.statement.op, "the two products share their instructions")
    second.statement.op.erase()
    wide = _side_by_side(rights, first.statement.maps[first.right].index(first.column))
    both = _side_by_side(sums, first.statement.maps[-1].index(first.column))
    first.statement.op.operands[first.right], first.statement.op.operands[2] = wide[0], both[0]
    for op in [user for user in users_of(rights[0]) if isinstance(user, ProduceOp | ConsumeOp)]:
        with before(op):
            rings = [wide[0] if ring == rights[0] else ring for ring in op.operands if ring != rights[1]]
            move(op.body, build.with_body(type(op)(rings)).body)
        op.erase()
    for buffers, (whole, halves) in ((rights, wide), (sums, both)):
        for buffer, half in zip(buffers, halves, strict=True):
            for use in list(buffer.uses):
                with before(use.owner):
                    use.owner.operands[use.operand_number] = build.window(whole, half)
            buffer.owner.erase()


def _side_by_side(buffers: list[ir.Value], axis: int) -> tuple[ir.Value, list[list[Subscript]]]:
    """A buffer that is twice as long along an axis, and the place of each in it."""
    shape, lets = buffers[0].type.shape, [source_of(buffer, LetOp) for buffer in buffers]
    with before(lets[0] if lets[0].is_before_in_block(lets[1]) else lets[1]):
        whole = build.let_like(lets[0], [n * (2 if d == axis else 1) for d, n in enumerate(shape)])
    return whole, [[Subscript(half * n * (d == axis), n) for d, n in enumerate(shape)] for half in range(2)]
