"""Store a map of accumulators to shared memory, 16x16 elements of 2 bytes a warp at a time. PTX ISA, "stmatrix"."""

from texpr_mlir.base.architectures import WARPGROUP_THREADS
from texpr_mlir.dialect.buffers import level_of, root_of
from texpr_mlir.dialect.layouts import layout_of
from texpr_mlir.dialect.ops import Level
from texpr_mlir.dialect.scopes import target_of, team_around, threads_of
from texpr_mlir.dialect.structured import Structured
from texpr_mlir.dialect.types import dtype_of
from texpr_mlir.layout import standard
from texpr_mlir.layout.algebra import Axis
from texpr_mlir.targets.nvvm import instructions
from texpr_mlir.targets.nvvm.indices import Int
from texpr_mlir.targets.nvvm.kernel import Kernel
from texpr_mlir.targets.nvvm.sharing import sharing
from texpr_mlir.targets.nvvm.signless import packed
from texpr_mlir.targets.rules.fragments import Fragment, tile_positions
from texpr_mlir.targets.rules.registers import decline_registers
from texpr_mlir.targets.rules.rule import Declined, Rule

_SIDE = 16
_REGISTERS = 8  # Of one thread, in a square.


def _decline(statement: Structured) -> Declined | None:
    target, output = target_of(statement.op), statement.output
    if level_of(output) is not Level.SHARED or statement.reduced or decline_registers(statement):
        return Declined("it does not move a register tile to shared memory")
    if not target.stmatrix:
        return Declined(f"{target.name} has no stmatrix")
    if dtype_of(output.type).size_bytes != 2:
        return Declined(f"it stores elements of 2 bytes, not {dtype_of(output.type)}")
    position, team = tile_positions(statement)[0], team_around(statement.op)
    tile = root_of(statement.operands[position])
    accumulator = standard.accumulator(tile.type.shape, threads_of(team) // WARPGROUP_THREADS)
    if layout_of(tile) != accumulator or statement.maps[position] != statement.maps[-1]:
        return Declined("the registers are not laid out as an accumulator with the output's rows")
    if output != root_of(output) or output.type.shape[1] % _SIDE:
        return Declined(f"it writes whole tiles, of a multiple of {_SIDE} columns")
    if layout_of(output) not in (standard.swizzled(output.type.shape, 2), standard.row_major(output.type.shape)):
        return Declined("the output's rows are not runs of 16 bytes")
    return None


@sharing()
def _emit(statement: Structured, kernel: Kernel) -> None:
    fragment, team = Fragment(statement, kernel), kernel.team
    assert team is not None
    # Lane l gives the address of row l % 16 of the square, in its left or right half.
    row = Int.of(fragment.layout.element({Axis.WARP: team.warp})[0]) + team.lane % _SIDE
    column = team.lane // _SIDE * (_SIDE // 2)
    for first in range(0, len(fragment.offsets), _REGISTERS):
        square = fragment.offsets[first : first + _REGISTERS]
        values = fragment.values(square)
        address = kernel[statement.output].address([row + square[0][0], column + square[0][1]])
        instructions.store_matrices(address, [packed(values[n : n + 2]) for n in range(0, _REGISTERS, 2)])


STMATRIX = Rule("stmatrix", _decline, _emit)
