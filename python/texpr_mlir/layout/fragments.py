"""Register layouts that `mma.sync` and `ldmatrix` take. PTX ISA, "Matrix Fragments for mma.m16n8k16"."""

from collections.abc import Sequence

from texpr_mlir.layout.algebra import Axis, Factor, Layout

PIECE_ROWS, PIECE_COLUMNS = 16, 8
_ROW_LANES, _COLUMN_LANES = Factor(8, 4, Axis.LANE), Factor(4, 1, Axis.LANE)


def warp_accumulator(shape: Sequence[int], row_warps: int, column_warps: int = 1) -> Layout | None:
    """Each warp holds one rectangle, in pieces of 16x8.

    >>> str(warp_accumulator((128, 128), 2, 2))
    '[2:2@warp, 4:32@reg, 2:2@reg, 8:4@lane] [2:1@warp, 8:4@reg, 4:1@lane, 2:1@reg]'
    """
    if (
        len(shape) != 2
        or 0 in shape
        or shape[0] % (PIECE_ROWS * row_warps)
        or shape[1] % (PIECE_COLUMNS * column_warps)
    ):
        return None
    down, across = shape[0] // (PIECE_ROWS * row_warps), shape[1] // (PIECE_COLUMNS * column_warps)
    rows = Factor(row_warps, column_warps, Axis.WARP), Factor(down, 4 * across, Axis.REGISTER)
    columns = Factor(column_warps, 1, Axis.WARP), Factor(across, 4, Axis.REGISTER)
    return Layout(
        ((*rows, Factor(2, 2, Axis.REGISTER), _ROW_LANES), (*columns, _COLUMN_LANES, Factor(2, 1, Axis.REGISTER)))
    )


def squarest_accumulator(shape: Sequence[int], warps: int) -> Layout | None:
    """The one whose warps load the least of both operands, since their rectangles are nearest to square."""
    splits = [(rows, warps // rows) for rows in range(warps, 0, -1) if warps % rows == 0]
    fitting = [split for split in splits if warp_accumulator(shape, *split)]
    best = min(fitting, key=lambda split: shape[0] // split[0] + shape[1] // split[1], default=None)
    return None if best is None else warp_accumulator(shape, *best)


def is_in_pieces(layout: Layout | None) -> bool:
    """Whether each 16x8 piece of a tile lies in one warp as an accumulator does. That of `wgmma` is so too."""
    if layout is None or len(layout.dimensions) != 2 or min(map(len, layout.dimensions)) < 2:
        return False
    (*_, halves, rows), (*_, columns, pair) = layout.dimensions
    in_registers = halves.axis is pair.axis is Axis.REGISTER and halves.extent % 2 == 0 and pair.extent == 2
    return in_registers and (rows, columns) == (_ROW_LANES, _COLUMN_LANES)


def piece_starts(layout: Layout) -> tuple[list[int], list[int]]:
    """The rows and the columns at which a warp's pieces start, from its first element.

    >>> piece_starts(warp_accumulator((64, 32), 2, 2))
    ([0, 16], [0, 8])
    """
    elements = [layout.element({Axis.REGISTER: register}) for register in range(layout.span(Axis.REGISTER))]
    rows = {row for row, _ in elements if row % PIECE_ROWS == 0}
    return sorted(rows), sorted({column for _, column in elements if column % PIECE_COLUMNS == 0})
