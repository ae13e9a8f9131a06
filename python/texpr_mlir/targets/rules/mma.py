"""Multiply two tiles into a register tile on the tensor cores, a warp at a time. PTX ISA, "mma".

The operands may lie anywhere in memory, in either orientation, and are fastest in swizzled shared tiles. A left operand
of 16 bits may also be a register tile with the output's rows, if each warp holds whole rows.
"""

from mlir import ir
from mlir.dialects import arith

from texpr_mlir.analysis.products import Product, as_product
from texpr_mlir.base.architectures import F8_TERMS, WARP_THREADS
from texpr_mlir.base.dtypes import DType
from texpr_mlir.dialect.buffers import root_of
from texpr_mlir.dialect.describe import buffer_name
from texpr_mlir.dialect.layouts import is_register_tile, layout_of
from texpr_mlir.dialect.ops import Scope
from texpr_mlir.dialect.scopes import target_of, team_around
from texpr_mlir.dialect.structured import Structured
from texpr_mlir.dialect.types import dtype_of
from texpr_mlir.layout.algebra import Axis, Layout
from texpr_mlir.layout.fragments import PIECE_COLUMNS, PIECE_ROWS, is_in_pieces, piece_starts, squarest_accumulator
from texpr_mlir.targets.nvvm import instructions, memory
from texpr_mlir.targets.nvvm.indices import Int
from texpr_mlir.targets.nvvm.kernel import Kernel
from texpr_mlir.targets.nvvm.signless import constant, packed
from texpr_mlir.targets.rules.ldmatrix import Matrices
from texpr_mlir.targets.rules.rule import Declined, Rule
from texpr_mlir.targets.rules.tensor_cores import decline_family, takes_from_registers
from texpr_mlir.targets.rules.wgmma import sums_in_parts

_DEPTH_BYTES = 32
_HALF = PIECE_ROWS // 2
_MAX_SUMS = 128  # In one thread.
_MAX_DEPTH = 640  # The whole of it is unrolled.


def decline_operands(op: ir.OpView, left: DType, right: DType, total: DType) -> Declined | None:
    return decline_family(op, target_of(op).mma.families, left, right, total)


def decline_shape(statement: Structured) -> Declined | None:
    """Judged by the types and the extents alone."""
    product = as_product(statement)
    if product is None or statement.rank != 3 or any(len(map_) != 2 for map_ in statement.maps):
        return Declined("it is not a product of two matrices")
    if declined := decline_operands(statement.op, *product.operand_types, dtype_of(statement.output.type)):
        return declined
    extents = [statement.extents[d] for d in (product.row, product.column, product.depth)]
    steps = (PIECE_ROWS, PIECE_COLUMNS, _DEPTH_BYTES // product.operand_types[0].size_bytes)
    if not all(isinstance(n, int) and n > 0 and n % step == 0 for n, step in zip(extents, steps, strict=True)):
        return Declined("its rows, columns and depth must be literal multiples of {}, {} and {}".format(*steps))
    return Declined(f"its depth is {extents[2]}, and the limit is {_MAX_DEPTH}") if extents[2] > _MAX_DEPTH else None


def warps_for(statement: Structured) -> int | Declined:
    """How many warps should share a product of tiles: four, or more if their registers cannot hold it."""
    if declined := decline_shape(statement):
        return declined
    rows, columns = shape = statement.output.type.shape
    for count in (4, 8, 6, 2, 3, 1):
        if squarest_accumulator(shape, count) and rows * columns <= _MAX_SUMS * WARP_THREADS * count:
            return count
    return Declined(f"{rows}x{columns} accumulators do not fit the registers")


def _rows_of_warps(layout: Layout) -> list[list[int]]:
    firsts = [layout.element({Axis.WARP: warp})[0] for warp in range(layout.span(Axis.WARP))]
    return [[first + row for row in piece_starts(layout)[0]] for first in firsts]


def _decline(statement: Structured) -> Declined | None:
    if declined := decline_shape(statement):
        return declined
    output, layout = statement.output, layout_of(statement.output)
    if team_around(statement.op).scope is Scope.CLUSTER:
        return Declined("a whole cluster carries it out")
    if layout is None or output != root_of(output) or not is_in_pieces(layout):
        return Declined(f"`{buffer_name(output)}` is not a whole register tile with an accumulator's layout")
    for operand in filter(is_register_tile, statement.inputs):
        own = layout_of(operand)
        assert own is not None
        if not takes_from_registers(statement, operand) or not is_in_pieces(own):
            return Declined(f"`{buffer_name(operand)}` is not a left operand of 16 bits with an accumulator's layout")
        if any(f.axis is Axis.WARP for f in own.dimensions[1]) or _rows_of_warps(own) != _rows_of_warps(layout):
            return Declined(f"a warp does not hold the whole rows of `{buffer_name(operand)}` that it needs")
    return None


def _left_words(tile: memory.Memory, row: int, depth: int) -> list[ir.Value]:
    """A thread's own part of an index changes no register, so it is left out."""
    corners = [(row + down, depth + across) for across in (0, PIECE_COLUMNS) for down in (0, _HALF)]
    return [packed([memory.read(tile, [Int.of(r), Int.of(c + n)]) for n in range(2)]) for r, c in corners]


def _matrices(kernel: Kernel, product: Product, position: int, first: Int | int) -> Matrices:
    statement = product.statement
    return Matrices(kernel, statement.operands[position], statement.maps[position].index(product.depth), (first, 0))


def _stretches(depth: int, step: int, terms: int) -> list[range]:
    """
    >>> [list(steps) for steps in _stretches(160, 32, 128)]
    [[0, 32, 64, 96], [128]]
    """
    return [range(first, min(first + terms, depth), step) for first in range(0, depth, terms)]


def _emit(statement: Structured, kernel: Kernel) -> None:
    product, tile, team = as_product(statement), kernel[statement.output], kernel.team
    assert product is not None and team is not None
    (rows, columns), (first_row, first_column) = piece_starts(tile.layout), tile.layout.element({Axis.WARP: team.warp})
    left_tile, right = statement.operands[product.left], _matrices(kernel, product, product.right, first_column)
    left = None if is_register_tile(left_tile) else _matrices(kernel, product, product.left, first_row)
    dtypes = [dtype_of(statement.operands[position].type) for position in (product.left, product.right)]
    places = {
        (row, column): [[Int.of(row + down), Int.of(column + across)] for down in (0, _HALF) for across in (0, 1)]
        for row in rows
        for column in columns
    }
    sums = {piece: [memory.read(tile, element) for element in elements] for piece, elements in places.items()}
    zeros = [constant(0, ir.F32Type.get())] * 4 if sums_in_parts(statement.op, dtypes[0]) else None
    step = 2 * right.columns
    for ks in _stretches(statement.extents[product.depth], step, F8_TERMS if zeros else step):
        lefts = {
            (row, k): left.load((row, k), (_HALF, 0), (0, left.columns))
            if left
            else _left_words(kernel[left_tile], row, k)
            for k in ks
            for row in rows
        }
        for pair in (columns[n : n + 2] for n in range(0, len(columns), 2)):
            parts = {(row, column): zeros or sums[row, column] for column in pair for row in rows}
            for k in ks:
                words = right.load((pair[0], k), (0, right.columns), *((other - pair[0], 0) for other in pair[1:]))
                for (row, column), part in parts.items():
                    first = 2 * pair.index(column)
                    parts[row, column] = instructions.mma(part, lefts[row, k], words[first : first + 2], dtypes)
            for piece, part in parts.items():
                sums[piece] = list(map(arith.addf, sums[piece], part)) if zeros else part
    for piece, elements in places.items():
        for element, value in zip(elements, sums[piece], strict=True):
            memory.write(tile, element, value)


MMA = Rule("mma", _decline, _emit)
