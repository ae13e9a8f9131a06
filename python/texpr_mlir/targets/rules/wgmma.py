"""Multiply two shared tiles into a register tile on the tensor cores. PTX ISA, "wgmma.mma_async"."""

from collections.abc import Sequence

from mlir import ir
from mlir.dialects import arith, llvm

from texpr_mlir.analysis.expressions import is_multiple
from texpr_mlir.analysis.placement import Overhang, placement_of
from texpr_mlir.analysis.products import Product, as_product
from texpr_mlir.dialect.buffers import level_of, root_of
from texpr_mlir.dialect.describe import buffer_name
from texpr_mlir.dialect.layouts import layout_of
from texpr_mlir.dialect.ops import Level
from texpr_mlir.dialect.scopes import target_of, team_around, threads_of
from texpr_mlir.dialect.structured import Structured
from texpr_mlir.dialect.types import dtype_of
from texpr_mlir.dtypes import DType
from texpr_mlir.layout import standard
from texpr_mlir.layout.algebra import Axis
from texpr_mlir.targets.architectures import WARP_THREADS, WARPGROUP_THREADS
from texpr_mlir.targets.nvvm import instructions, memory
from texpr_mlir.targets.nvvm.indices import Int
from texpr_mlir.targets.nvvm.kernel import Kernel
from texpr_mlir.targets.nvvm.pointers import Variable, advance
from texpr_mlir.targets.nvvm.signless import constant, i32, integer
from texpr_mlir.targets.rules.rule import Declined, Rule

_SWIZZLE_MODES = {128: 1, 64: 2, 32: 3}  # PTX ISA, "Matrix Descriptor Format".
_CORE_ROWS = 8
_OTHER_REGISTERS = 40  # What a thread needs beside its accumulators.


def decline_types(product: Product) -> Declined | None:
    target = target_of(product.statement.op)
    if target.wgmma is None:
        return Declined(f"{target.name} has no wgmma")
    left, right = product.operand_types
    if left != right or left not in target.wgmma.operand_types:
        return Declined(f"it multiplies {' or '.join(target.wgmma.operand_types)} by the same, not {left} by {right}")
    if (total := dtype_of(product.statement.output.type)) is not DType.F32:
        return Declined(f"it sums in f32, not {total}")
    return None


def warpgroups_for(statement: Structured) -> int | Declined:
    """How many warpgroups should share a product of tiles, judged by its types and shapes alone."""
    product = as_product(statement)
    if product is None or statement.rank != 3:
        return Declined("it is not a product of two matrices")
    if declined := decline_types(product):
        return declined
    target, extents = target_of(statement.op), statement.extents
    assert target.wgmma is not None
    rows, columns, depth = (extents[d] for d in (product.row, product.column, product.depth))
    steps = (target.wgmma.rows, target.wgmma.column_step, target.wgmma.depth_bytes // 2)
    if not all(
        isinstance(n, int) and n > 0 and n % step == 0 for n, step in zip((rows, columns, depth), steps, strict=True)
    ):
        return Declined("its rows, columns and depth must be literal multiples of {}, {} and {}".format(*steps))
    if columns > target.wgmma.max_columns:
        return Declined(f"it has {columns} columns, and an instruction has at most {target.wgmma.max_columns}")
    if any(standard.swizzled(operand.type.shape, 2) is None for operand in statement.inputs):
        return Declined("the rows of its operands must be multiples of 32 bytes")
    for count in (2, 3, 1):
        budget = min(target.thread_registers, target.registers // (count * WARPGROUP_THREADS)) - _OTHER_REGISTERS
        if rows % (count * target.wgmma.rows) == 0 and rows * columns // (count * WARPGROUP_THREADS) <= budget:
            return count
    return Declined(f"{rows}x{columns} accumulators do not fit the registers")


def _decline(statement: Structured) -> Declined | None:
    if isinstance(count := warpgroups_for(statement), Declined):
        return count
    team, output = team_around(statement.op), statement.output
    warpgroups, spare = divmod(threads_of(team), WARPGROUP_THREADS)
    expected = None if spare else standard.accumulator(output.type.shape, warpgroups)
    if (
        expected is None
        or output != root_of(output)
        or level_of(output) is not Level.REG
        or layout_of(output) != expected
    ):
        return Declined(f"`{buffer_name(output)}` is not a whole register tile with an accumulator's layout")
    for operand in statement.inputs:
        placement, layout = placement_of(operand), layout_of(operand)
        if level_of(operand) is not Level.SHARED or layout is None or layout != standard.swizzled(layout.shape, 2):
            return Declined(f"`{buffer_name(operand)}` is not a swizzled tile in shared memory")
        row, column = placement.starts
        aligned = is_multiple(row, _CORE_ROWS) and is_multiple(column, layout.swizzle_bytes // 2)
        if not aligned or placement.overhang is not Overhang.NONE:
            return Declined(f"the window of `{buffer_name(operand)}` overhangs, or starts inside the swizzle's pattern")
    return None


class _Operand:
    """A shared tile, as descriptors."""

    def __init__(self, kernel: Kernel, product: Product, position: int, first: Int):
        """`first` is the row of the left operand, or the column of the right, at which this warpgroup starts."""
        self.k_major = product.statement.maps[position][1] == product.depth
        home, origin = memory.locate(kernel[product.statement.operands[position]], self._element(first, Int.of(0)))
        assert home.layout is not None
        self._layout, width_bytes = home.layout, home.layout.swizzle_bytes
        address = llvm.PtrToIntOp(integer(32), advance(home.pointer, self._offset_bytes(origin))).result
        self._start = arith.shrui(arith.andi(address, i32(0x3FFFF)), i32(4))
        # The leading offset steps from panel to panel, which a K-major instruction never does.
        leading_bytes = 16 if self.k_major else self._layout.shape[0] * width_bytes
        stride_bytes = _CORE_ROWS * width_bytes
        self._fields = leading_bytes >> 4 << 16 | stride_bytes >> 4 << 32 | _SWIZZLE_MODES[width_bytes] << 62

    def _element(self, across: Int, depth: Int) -> list[Int]:
        return [across, depth] if self.k_major else [depth, across]

    def _offset_bytes(self, element: Sequence[Int]) -> Int:
        return Int.of(self._layout.position(element, Axis.MEMORY)) * 2

    def descriptor(self, across: int, depth: int) -> ir.Value:
        further = self._offset_bytes(self._element(Int.of(across), Int.of(depth))).residue >> 4
        return arith.addi(arith.extui(integer(64), self._start), constant(self._fields + further, integer(64)))


def accumulators_of(statement: Structured, kernel: Kernel) -> list[Variable]:
    """One struct for each instruction's worth of rows."""
    home, count = kernel[statement.output], statement.output.type.shape[1] // 2
    struct = llvm.StructType.get_literal([ir.F32Type.get()] * count)
    starts = range(0, home.layout.span(Axis.REGISTER), count)
    return [Variable(advance(home.pointer, start, ir.F32Type.get()), struct) for start in starts]


def wait_for(accumulators: Sequence[Variable]) -> None:
    instructions.wgmma_wait(0)
    pin(accumulators)


def pin(accumulators: Sequence[Variable]) -> None:
    for sums in accumulators:
        sums.set(instructions.pinned(sums.get()))


def _emit(statement: Structured, kernel: Kernel) -> None:
    product, team, unit = as_product(statement), kernel.team, target_of(statement.op).wgmma
    assert product is not None and team is not None and unit is not None
    columns, depth = (statement.extents[d] for d in (product.column, product.depth))
    accumulators, step = accumulators_of(statement, kernel), unit.depth_bytes // 2
    first_row = team.warp // (WARPGROUP_THREADS // WARP_THREADS) * (len(accumulators) * unit.rows)
    left, right = (
        _Operand(kernel, product, product.left, first_row),
        _Operand(kernel, product, product.right, Int.of(0)),
    )
    if not kernel.overlaps:
        pin(accumulators)
    instructions.wgmma_fence()
    for k in range(0, depth, step):
        for number, sums in enumerate(accumulators):
            descriptors = [left.descriptor(number * unit.rows, k), right.descriptor(0, k)]
            shape, dtype = (unit.rows, columns, step), product.operand_types[0]
            sums.set(instructions.wgmma(sums.get(), descriptors, shape, dtype, [left.k_major, right.k_major]))
    if not kernel.overlaps:
        instructions.wgmma_commit()
        wait_for(accumulators)


WGMMA = Rule("wgmma", _decline, _emit)
