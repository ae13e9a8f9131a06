"""Let the blocks of a cluster share the steps of each tile's loop, add their sums, and each finish some of its columns.

                                         texpr.par grid (%row, %column, %rank) in (%n, %m, 4) cluster 4 {
    texpr.par grid (%row, %column) {       t = 0
      t = 0                                texpr.seq %k in %rank * 8 to %rank * 8 + 8 { t += ... }
      texpr.seq %k in 0 to 32 { ... }  =>  texpr.instruction "cluster_add"(%t)
      y[...] = f(t)                        y[...][:, %rank * 16 for 16] = f(t[:, 0 for 16])
    }                                    }

`@split` says how many blocks a cluster has. No sums go through the workspace, and no second kernel adds them.
"""

from dataclasses import dataclass

from mlir import ir
from mlir.dialects import func

from texpr_mlir.analysis.accesses import Access, accesses_in, by_root
from texpr_mlir.analysis.placement import placement_of
from texpr_mlir.analysis.reductions import perfect_nest
from texpr_mlir.dialect import build, indices
from texpr_mlir.dialect.attributes import copy_choices
from texpr_mlir.dialect.buffers import level_of, root_of
from texpr_mlir.dialect.describe import buffer_name
from texpr_mlir.dialect.instructions import CLUSTER_ADD, build_instruction
from texpr_mlir.dialect.ops import Kind, LetOp, Level, ParOp, Scope, SeqOp, Subscript, labels_of, literal_of, source_of
from texpr_mlir.dialect.scopes import target_of
from texpr_mlir.dialect.structured import GenericOp, Structured, build_part
from texpr_mlir.dialect.traverse import erase_unused, is_defined_in, is_within, only_reads, statements
from texpr_mlir.dialect.types import Index
from texpr_mlir.layout.algebra import Layout
from texpr_mlir.targets.rules.rule import Declined
from texpr_mlir.targets.tile_trades import decline_parts
from texpr_mlir.transforms.choices import journal
from texpr_mlir.transforms.edits.bodies import places_of
from texpr_mlir.transforms.edits.rewriting import before, index_names, take_body
from texpr_mlir.transforms.products.ranges import share_of
from texpr_mlir.transforms.tiles.marks import count_of, tile_kernels
from texpr_mlir.transforms.tiles.register_layouts import register_layouts


@dataclass(frozen=True)
class _Split:
    nest: list[SeqOp]  # The blocks share the innermost.
    sums: list[ir.Value]
    columns: dict[ir.OpView, int]  # For each statement that is cut, the dimension along the columns of the sums.
    axes: dict[ir.Value, int]  # The same for each tile.


def split_depth(function: func.FuncOp) -> None:
    for grid in tile_kernels(function):
        if (blocks := count_of(grid, "split")) == 1:
            continue
        if isinstance(split := _survey(grid, blocks), Declined):
            journal.note(grid, f"no blocks share the depth of a tile, because {split.reason}")
        else:
            journal.note(grid, f"a cluster of {blocks} blocks shares the depth of each tile, and adds up its sums")
            _split(grid, split, blocks)
            erase_unused(function)


def _survey(grid: ParOp, blocks: int) -> _Split | Declined:
    if target_of(grid).tma is None:
        return Declined(f"{target_of(grid).name} has no clusters")
    others = [op for op in statements(grid.body) if not isinstance(op, GenericOp | LetOp) and not only_reads(op)]
    nest = perfect_nest(others[0], others[0]) if len(others) == 1 else []
    if not nest or not indices.is_literal(nest[-1].bounds[2], 1):
        return Declined("the kernel is not one loop, in steps of 1, among statements on tiles")
    loop, layouts = nest[0], register_layouts(grid)
    written = {
        root: accesses
        for root, accesses in by_root(accesses_in(grid)).items()
        if any(access.writes for access in accesses) and not is_defined_in(root, loop)
    }
    sums = [root for root, accesses in written.items() if any(a.writes and is_within(a.op, loop) for a in accesses)]
    for tile in sums:
        if not isinstance(layout := layouts.get(tile), Layout):
            return Declined(f"its loop writes `{buffer_name(tile)}`, which is no tile in registers")
        early = [a for a in written[tile] if is_within(a.op, loop) or a.op.is_before_in_block(loop)]
        if not all(_only_sums(access, loop) for access in early):
            return Declined(f"`{buffer_name(tile)}` is not a sum that starts at 0")
        if declined := decline_parts(tile, layout, grid.threads, blocks):
            return declined
        written[tile] = [access for access in written[tile] if access not in early]
    split = _Split(nest, sums, {}, {tile: tile.type.rank - 1 for tile in sums})
    return _follow_columns(split, written) or split if sums else Declined("its loop has no sums")


def _follow_columns(split: _Split, written: dict[ir.Value, list[Access]]) -> Declined | None:
    """From the sums to all the statements and tiles that meet them. Each block does the rest in full."""
    axes, columns = split.axes, split.columns
    while access := next((a for tile in axes for a in written[tile] if a.op not in columns), None):
        is_plain = isinstance(access.op, GenericOp) and not access.is_gather and access.buffer == access.root
        if not is_plain or is_within(access.op, split.nest[0]):
            return Declined(f"`{buffer_name(access.root)}` is not used element by element")
        places = places_of(statement := Structured.of(access.op))
        along = columns[access.op] = next(map_[axes[x]] for x, map_ in places if x == access.root)
        if along not in statement.parallel:
            return Declined("a statement reduces along the columns of the sums")
        for operand, map_ in places:
            if root_of(operand) in written and level_of(operand) is not Level.GLOBAL and along in map_:
                axes.setdefault(root_of(operand), map_.index(along))
    for root in (root for root in written if root in axes or level_of(root) is Level.GLOBAL):
        parts = {_part_of(access, columns) for access in written[root]}
        if len(parts) > 1 or None in parts or (root in axes and any(a.buffer != root for a in written[root])):
            return Declined(f"an element of `{buffer_name(root)}` does not belong to one column of the sums")
    return None


def _only_sums(access: Access, loop: SeqOp) -> bool:
    if not isinstance(access.op, GenericOp) or not access.writes or access.buffer != access.root:
        return False
    statement = Structured.of(access.op)
    if is_within(access.op, loop):
        return (statement.combination or [None])[0] is Kind.ADD
    return statement.is_fill and literal_of(statement.yielded) == 0


def _part_of(access: Access, columns: dict[ir.OpView, int]) -> object:
    """The window that an access takes and the axis along which that is cut, or None if it is not."""
    if access.op not in columns or access.is_gather:
        return None
    maps = {map_ for operand, map_ in places_of(Structured.of(access.op)) if operand == access.buffer}
    if len(maps) > 1 or (map_ := maps.pop()).count(columns[access.op]) != 1:
        return None
    return placement_of(access.buffer), access.buffer.type, map_.index(columns[access.op])


def _split(grid: ParOp, split: _Split, blocks: int) -> None:
    with before(grid):
        par = build.par_like(grid, [*grid.extents, blocks], [*index_names(grid), "rank"])
        par.bind_to(Scope.GRID, grid.threads, blocks)
    *point, rank = par.indices
    take_body(grid, par.body, point)
    with before(split.nest[0]):
        for tile in reversed(split.sums):
            build_instruction(CLUSTER_ADD, [tile], writes=[0]).move_after(split.nest[0])
    _share_steps(split.nest[-1], rank, blocks)
    parts: dict[ir.Value, ir.Value] = {}
    for tile, axis in split.axes.items():
        shape = [extent // blocks if d == axis else extent for d, extent in enumerate(tile.type.shape)]
        with before(let := source_of(tile, LetOp)):
            is_sum = tile in split.sums
            parts[tile] = build.window(tile, [Subscript(0, n) for n in shape]) if is_sum else build.let_like(let, shape)
        parts[tile].owner.move_after(let)
    for op, dimension in split.columns.items():
        statement = Structured.of(op)
        width = statement.extents[dimension] // blocks
        with before(op):
            copy_choices(op, build_part(statement, {dimension: Subscript(indices.mul(rank, width), width)}, parts).op)
        op.erase()


def _share_steps(loop: SeqOp, rank: Index, blocks: int) -> None:
    first, end, _ = loop.bounds
    with before(loop):
        if isinstance(steps := indices.sub(end, first), int) and steps % blocks == 0:
            start, bounds = indices.add(first, indices.mul(rank, steps // blocks)), (0, steps // blocks)
        else:
            start, bounds = 0, share_of(first, end, blocks, rank)
        copy_choices(loop, own := build.seq(*bounds, name=next(iter(labels_of(loop)), None)))
        with ir.InsertionPoint(own.body):
            step = indices.add(start, own.index)
    take_body(loop, own.body, [step])
