"""Load a register tile from shared memory, 16x16 elements of 2 bytes a warp at a time. PTX ISA, "ldmatrix"."""

from collections.abc import Sequence

from mlir import ir
from mlir.dialects import llvm

from texpr_mlir.analysis.runs import has_shared_runs
from texpr_mlir.dialect.buffers import level_of, root_of
from texpr_mlir.dialect.describe import buffer_name
from texpr_mlir.dialect.layouts import is_register_tile, layout_of
from texpr_mlir.dialect.ops import Level
from texpr_mlir.dialect.structured import Structured
from texpr_mlir.dialect.types import dtype_of
from texpr_mlir.layout.algebra import Axis
from texpr_mlir.layout.fragments import PIECE_COLUMNS, is_in_pieces, piece_starts
from texpr_mlir.targets.nvvm import instructions, memory
from texpr_mlir.targets.nvvm.addresses import displaced
from texpr_mlir.targets.nvvm.indices import Int
from texpr_mlir.targets.nvvm.kernel import Kernel
from texpr_mlir.targets.nvvm.signless import i32, packed, register_type
from texpr_mlir.targets.rules.rule import Declined, Rule

_ROWS, _ROW_BYTES = 8, 16  # Of one matrix.


def _has_rows_along(buffer: ir.Value, axis: int) -> bool:
    length = _ROW_BYTES // dtype_of(buffer.type).size_bytes
    return level_of(buffer) is Level.SHARED and has_shared_runs(buffer, axis, length)


def _can_load(buffer: ir.Value, along: int) -> bool:
    return _has_rows_along(buffer, along) or (dtype_of(buffer.type).bits == 16 and _has_rows_along(buffer, 1 - along))


class Matrices:
    """A matrix in memory, read as matrices of 8 rows of 16 bytes. Lane `4 * g + t` gets word `t` of row `g` of each.

    Places are given as a row and a column, where the columns run `along` that axis of the buffer. What `ldmatrix`
    cannot read is read an element at a time.
    """

    def __init__(self, kernel: Kernel, buffer: ir.Value, along: int, first: Sequence[Int | int]):
        assert kernel.team is not None
        self._buffer, self._lane, self._first = kernel[buffer], kernel.team.lane, list(map(Int.of, first))
        self._order = slice(None, None, 1 if along else -1)
        self._is_direct, self._transposes = _can_load(buffer, along), not _has_rows_along(buffer, along)
        self.columns = _ROW_BYTES // dtype_of(buffer.type).size_bytes

    def load(self, corner: tuple[int, int], *steps: tuple[int, int]) -> list[ir.Value]:
        """A word of the matrix at `corner`, and of those that are one or two `steps` on, the first step soonest."""
        if not self._is_direct:
            corners = [corner]
            for down, across in steps:
                corners += [(row + down, column + across) for row, column in corners]
            return [self._gather(*each) for each in corners]
        # Lane `8 * m + r` gives the address of row `r` of matrix `m`.
        element = list(self._first)
        element[self._transposes] += self._lane % _ROWS
        for bit, step in enumerate(steps):
            element = [i + self._lane // (_ROWS << bit) % 2 * n for i, n in zip(element, step, strict=True)]
        address = displaced(self._buffer, element[self._order], list(corner)[self._order])
        return instructions.load_matrices(address, 2 ** len(steps), transposes=self._transposes)

    def _gather(self, row: int, column: int) -> ir.Value:
        count = self.columns // 4
        own_row, own_column = self._first[0] + self._lane // 4, self._first[1] + self._lane % 4 * count
        elements = [[own_row + row, own_column + (column + n)][self._order] for n in range(count)]
        return packed([memory.read(self._buffer, element) for element in elements])


def _decline(statement: Structured) -> Declined | None:
    output, moves = statement.output, len(statement.inputs) == 1 and statement.yielded == statement.body.arguments[0]
    if (
        not moves
        or statement.reduced
        or level_of(statement.inputs[0]) is not Level.SHARED
        or not is_register_tile(output)
    ):
        return Declined("it is not a copy from shared memory to a register tile")
    if dtype_of(output.type).size_bytes != 2:
        return Declined(f"it loads elements of 2 bytes, not {dtype_of(output.type)}")
    if output != root_of(output) or not is_in_pieces(layout_of(output)) or sorted(statement.maps[0]) != [0, 1]:
        return Declined(f"`{buffer_name(output)}` is not a whole register tile with an accumulator's layout")
    if not _can_load(statement.inputs[0], 0):
        return Declined(f"`{buffer_name(statement.inputs[0])}` overhangs, or has no aligned runs of {_ROW_BYTES} bytes")
    return None


def _emit(statement: Structured, kernel: Kernel) -> None:
    tile, team = kernel[statement.output], kernel.team
    assert team is not None
    along = statement.maps[0].index(statement.maps[-1][1])
    matrices = Matrices(kernel, statement.inputs[0], along, tile.layout.element({Axis.WARP: team.warp}))
    (rows, columns), pair = piece_starts(tile.layout), ir.VectorType.get([2], register_type(tile.dtype))
    for row in rows:
        for group in (columns[n : n + 2] for n in range(0, len(columns), 2)):
            words = matrices.load((row, group[0]), (_ROWS, 0), *((0, other - group[0]) for other in group[1:]))
            for number, word in enumerate(words):
                for half in range(PIECE_COLUMNS // 4):
                    value = llvm.ExtractElementOp(llvm.BitcastOp(pair, word).result, i32(half)).result
                    memory.write(tile, [Int.of(row + number % 2 * _ROWS), Int.of(group[number // 2] + half)], value)


LDMATRIX = Rule("ldmatrix", _decline, _emit)
