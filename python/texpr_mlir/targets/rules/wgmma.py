"""Multiply two tiles into a register tile on the tensor cores. PTX ISA, "wgmma.mma_async".

The right operand is in shared memory. The left is there too, or in registers with the layout of an accumulator.
"""

from collections.abc import Sequence
from functools import reduce

from mlir import ir
from mlir.dialects import arith, llvm

from texpr_mlir.analysis.accesses import accesses_in
from texpr_mlir.analysis.expressions import is_multiple
from texpr_mlir.analysis.placement import Overhang, placement_of
from texpr_mlir.analysis.products import Product, as_product
from texpr_mlir.base.architectures import F8_TERMS, WARP_THREADS, WARPGROUP_THREADS
from texpr_mlir.base.dtypes import DType
from texpr_mlir.dialect.buffers import level_of, root_of
from texpr_mlir.dialect.describe import buffer_name
from texpr_mlir.dialect.layouts import layout_of
from texpr_mlir.dialect.ops import ConsumeOp, Level, literal_of
from texpr_mlir.dialect.scopes import function_of, target_of, team_around, threads_of
from texpr_mlir.dialect.structured import GenericOp, Structured
from texpr_mlir.dialect.traverse import parent_of
from texpr_mlir.dialect.types import dtype_of
from texpr_mlir.layout import standard
from texpr_mlir.layout.algebra import Axis
from texpr_mlir.targets.nvvm import instructions, memory
from texpr_mlir.targets.nvvm.indices import Int
from texpr_mlir.targets.nvvm.kernel import Kernel
from texpr_mlir.targets.nvvm.pointers import Variable, advance, steps_to
from texpr_mlir.targets.nvvm.signless import constant, i32, integer, register_type
from texpr_mlir.targets.rules.rule import Declined, Rule
from texpr_mlir.targets.rules.tensor_cores import decline_family, takes_from_registers

_SWIZZLE_MODES = {128: 1, 64: 2, 32: 3}  # PTX ISA, "Matrix Descriptor Format".
_CORE_ROWS = 8
_OTHER_REGISTERS = 40  # What a thread needs beside its accumulators.
_MAX_PART_COLUMNS = 128  # Of a partial sum of f8 products, which needs registers of its own.


def decline_operands(op: ir.OpView, left: DType, right: DType, total: DType) -> Declined | None:
    target = target_of(op)
    if target.wgmma is None:
        return Declined(f"{target.name} has no wgmma")
    families = [*(((dtype,), DType.F32) for dtype in target.wgmma.operand_types), *target.wgmma.families]
    return decline_family(op, families, left, right, total)


def decline_types(product: Product) -> Declined | None:
    statement = product.statement
    return decline_operands(statement.op, *product.operand_types, dtype_of(statement.output.type))


def transposes(dtype: DType) -> bool:
    """Whether an operand's depth may run down the columns of its tile."""
    return dtype.bits == 16


def sums_in_parts(op: ir.OpView, operand: DType) -> bool:
    """Whether short sums must move into f32 as they are made, so that nothing can be left in flight."""
    return operand.is_float and operand.bits == 8 and "texpr.fast_accum" not in function_of(op).attributes


def can_overlap(statement: Structured) -> bool:
    return not sums_in_parts(statement.op, dtype_of(statement.inputs[0].type))


def _part_columns(columns: int) -> int:
    return max(n for n in range(_CORE_ROWS, _MAX_PART_COLUMNS + 1, _CORE_ROWS) if columns % n == 0)


def warpgroups_for(statement: Structured) -> int | Declined:
    """How many warpgroups should share a product of tiles, judged by its types and shapes alone."""
    product = as_product(statement)
    if product is None or statement.rank != 3:
        return Declined("it is not a product of two matrices")
    if declined := decline_types(product):
        return declined
    target, extents, dtype = target_of(statement.op), statement.extents, product.operand_types[0]
    unit = target.wgmma
    assert unit is not None
    rows, columns, depth = (extents[d] for d in (product.row, product.column, product.depth))
    steps = (unit.rows, unit.column_step * (1 if dtype.is_float else 2), unit.depth_bytes // dtype.size_bytes)
    if not all(
        isinstance(n, int) and n > 0 and n % step == 0 for n, step in zip((rows, columns, depth), steps, strict=True)
    ):
        return Declined("its rows, columns and depth must be literal multiples of {}, {} and {}".format(*steps))
    if columns > unit.max_columns:
        return Declined(f"it has {columns} columns, and an instruction has at most {unit.max_columns}")
    if any(standard.swizzled(operand.type.shape, dtype.size_bytes) is None for operand in statement.inputs):
        return Declined("the rows of its operands must be multiples of 32 bytes")
    if not transposes(dtype) and any(map_[1] != product.depth for map_ in statement.maps[:2]):
        return Declined(f"the rows of operands of {dtype} must run along the depth")
    spare = _OTHER_REGISTERS + (0 if can_overlap(statement) else _part_columns(columns) // 2)
    for count in (2, 3, 1):
        budget = min(target.thread_registers, target.registers // (count * WARPGROUP_THREADS)) - spare
        if rows % (count * unit.rows) == 0 and rows * columns // (count * WARPGROUP_THREADS) <= budget:
            return count
    return Declined(f"{rows}x{columns} accumulators do not fit the registers")


def is_accumulator(buffer: ir.Value, op: ir.OpView) -> bool:
    warpgroups, spare = divmod(threads_of(team_around(op)), WARPGROUP_THREADS)
    expected = None if spare else standard.accumulator(buffer.type.shape, warpgroups)
    is_whole = buffer == root_of(buffer) and level_of(buffer) is Level.REG
    return expected is not None and is_whole and layout_of(buffer) == expected


def _decline(statement: Structured) -> Declined | None:
    if isinstance(count := warpgroups_for(statement), Declined):
        return count
    if not is_accumulator(statement.output, statement.op):
        return Declined(f"`{buffer_name(statement.output)}` is not a whole register tile with an accumulator's layout")
    for operand in statement.inputs:
        if is_accumulator(operand, statement.op) and takes_from_registers(statement, operand):
            continue
        placement, layout, size_bytes = placement_of(operand), layout_of(operand), dtype_of(operand.type).size_bytes
        if level_of(operand) is not Level.SHARED or not layout or layout != standard.swizzled(layout.shape, size_bytes):
            return Declined(f"`{buffer_name(operand)}` is not a swizzled tile in shared memory")
        row, column = placement.starts
        aligned = is_multiple(row, _CORE_ROWS) and is_multiple(column, layout.swizzle_bytes // size_bytes)
        if not aligned or placement.overhang is not Overhang.NONE:
            return Declined(f"the window of `{buffer_name(operand)}` overhangs, or starts inside the swizzle's pattern")
    return None


class _SharedOperand:
    """A shared tile, as descriptors."""

    def __init__(self, kernel: Kernel, product: Product, position: int, first: Int):
        """`first` is the row of the left operand, or the column of the right, at which this warpgroup starts."""
        self.k_major = product.statement.maps[position][1] == product.depth
        home, origin = memory.locate(kernel[product.statement.operands[position]], self._element(first, Int.of(0)))
        assert home.layout is not None
        self._layout, self._size_bytes, width_bytes = home.layout, home.dtype.size_bytes, home.layout.swizzle_bytes
        base = llvm.PtrToIntOp(integer(32), kernel.shared(0)).result
        steps = steps_to(advance(home.pointer, self._offset_bytes(origin)))
        # Descriptors get a base of their own. From the one that threads also use, ptxas would compute each in an
        # ordinary register, and then move it to a uniform one.
        first_unit = instructions.opaque(arith.shrui(arith.andi(base, i32(0x3FFFF)), i32(4)))
        self._start = reduce(arith.addi, (arith.shrsi(step, i32(4)) for step in steps), first_unit)
        # The leading offset steps from panel to panel, which a K-major instruction never does.
        leading_bytes = 16 if self.k_major else self._layout.shape[0] * width_bytes
        stride_bytes = _CORE_ROWS * width_bytes
        self._fields = leading_bytes >> 4 << 16 | stride_bytes >> 4 << 32 | _SWIZZLE_MODES[width_bytes] << 62

    def _element(self, across: Int, depth: Int) -> list[Int]:
        return [across, depth] if self.k_major else [depth, across]

    def _offset_bytes(self, element: Sequence[Int]) -> Int:
        return Int.of(self._layout.position(element, Axis.MEMORY)) * self._size_bytes

    def at(self, across: int, depth: int) -> ir.Value:
        further = self._offset_bytes(self._element(Int.of(across), Int.of(depth))).residue >> 4
        low = arith.addi(self._start, i32((self._fields + further) % 2**32))
        return arith.ori(arith.extui(integer(64), low), constant(self._fields >> 32 << 32, integer(64)))


class _RegisterOperand:
    """Eight registers of an accumulator's layout are, in pairs, the four words that one instruction takes."""

    k_major = True

    def __init__(self, kernel: Kernel, tile: ir.Value):
        home = kernel[tile]
        type_, self._layout = register_type(home.dtype), home.layout
        starts = range(0, self._layout.span(Axis.REGISTER), 2)
        words = [Variable(advance(home.pointer, n, type_), integer(32)).get() for n in starts]
        self._words = list(map(instructions.pinned_word, words))

    def at(self, row: int, depth: int) -> list[ir.Value]:
        first = self._layout.position([row, depth], Axis.REGISTER) // 2
        return self._words[first : first + 4]


def _struct(type_: ir.Type, count: int) -> ir.Type:
    return llvm.StructType.get_literal([type_] * count)


def accumulators_of(statement: Structured, kernel: Kernel) -> list[Variable]:
    """One struct for each instruction's worth of rows."""
    home, count = kernel[statement.output], statement.output.type.shape[1] // 2
    type_, starts = register_type(home.dtype), range(0, home.layout.span(Axis.REGISTER), count)
    return [Variable(advance(home.pointer, start, type_), _struct(type_, count)) for start in starts]


def sums_read_by(statement: Structured, kernel: Kernel) -> list[Variable]:
    return [] if _follows_zeros(statement.op, statement.output) else accumulators_of(statement, kernel)


def wait_for(accumulators: Sequence[Variable]) -> None:
    instructions.wgmma_wait(0)
    pin(accumulators)


def pin(accumulators: Sequence[Variable]) -> None:
    for sums in accumulators:
        sums.set(instructions.pinned(sums.get()))


def _follows_zeros(op: ir.OpView, output: ir.Value) -> bool:
    """Whether the last thing that was done to the output was to fill it with 0, which the unit can do itself."""
    for earlier in reversed([other for other in op.operation.block if other.is_before_in_block(op)]):
        if any(access.root == output for access in accesses_in(earlier)):
            fill = Structured.of(earlier) if isinstance(earlier, GenericOp) else None
            return fill is not None and fill.is_fill and fill.output == output and literal_of(fill.yielded) == 0
    return isinstance(holder := parent_of(op), ConsumeOp) and _follows_zeros(holder, output)


class _Multiplication:
    def __init__(self, statement: Structured, kernel: Kernel):
        product, team, unit = as_product(statement), kernel.team, target_of(statement.op).wgmma
        assert product is not None and team is not None and unit is not None
        self._kernel, self._unit, self._dtypes = kernel, unit, product.operand_types
        self._columns, self._depth = (statement.extents[d] for d in (product.column, product.depth))
        self._accumulators, self._step = (
            accumulators_of(statement, kernel),
            unit.depth_bytes * 8 // self._dtypes[0].bits,
        )
        self._is_fresh = _follows_zeros(statement.op, statement.output)
        first_row = team.warp // (WARPGROUP_THREADS // WARP_THREADS) * (len(self._accumulators) * unit.rows)
        left = statement.operands[product.left]
        self._left = (
            _RegisterOperand(kernel, left)
            if level_of(left) is Level.REG
            else _SharedOperand(kernel, product, product.left, first_row)
        )
        self._right = _SharedOperand(kernel, product, product.right, Int.of(0))

    def _issue(self, sums: ir.Value | ir.Type, block: int, column: int, k: int) -> ir.Value:
        left, right = self._left.at(block * self._unit.rows, k), self._right.at(column, k)
        return instructions.wgmma(sums, left, right, self._dtypes, [self._left.k_major, self._right.k_major])

    def whole(self) -> None:
        if not self._kernel.overlaps and not self._is_fresh:
            pin(self._accumulators)
        instructions.wgmma_fence()
        for k in range(0, self._depth, self._step):
            for block, sums in enumerate(self._accumulators):
                sums.set(self._issue(sums.type if self._is_fresh and not k else sums.get(), block, 0, k))
        if not self._kernel.overlaps:
            instructions.wgmma_commit()
            wait_for(self._accumulators)

    def in_parts(self) -> None:
        """While one warpgroup adds a part to its sums, another has the tensor cores."""
        width, f32 = _part_columns(self._columns), ir.F32Type.get()
        for first in range(0, self._depth, F8_TERMS):
            for block, sums in enumerate(self._accumulators):
                for column in range(0, self._columns, width):
                    part = _struct(f32, width // 2)
                    instructions.wgmma_fence()
                    for k in range(first, min(first + F8_TERMS, self._depth), self._step):
                        part = self._issue(part, block, column, k)
                    instructions.wgmma_commit()
                    instructions.wgmma_wait(0)
                    part = instructions.pinned(part)
                    for n in range(width // 2):
                        total = Variable(advance(sums.pointer, column // 2 + n, f32), f32)
                        total.set(arith.addf(total.get(), llvm.ExtractValueOp(f32, part, [n]).result))
                    pin([Variable(advance(sums.pointer, column // 2, f32), part.type)])  # Frees the part's registers.


def _emit(statement: Structured, kernel: Kernel) -> None:
    multiplication = _Multiplication(statement, kernel)
    (multiplication.whole if can_overlap(statement) else multiplication.in_parts)()


WGMMA = Rule("wgmma", _decline, _emit)
