"""PTX ISA, "Warp Level Matrix Multiply-Accumulate Instructions".

Lane `4 * g + t` of a warp holds, in each register of a fragment, word `t` of row `g` of an 8-row matrix.
"""

import numpy as np

from texpr_mlir.sim.faults import Fault
from texpr_mlir.sim.isa.operation import Operation, Reader, gather, scatter
from texpr_mlir.sim.isa.table import Step, instruction
from texpr_mlir.sim.isa.warps import aligned
from texpr_mlir.sim.machine.access import Access
from texpr_mlir.sim.machine.batch import Batch
from texpr_mlir.sim.machine.checker import Kind
from texpr_mlir.sim.machine.lanes import Lanes
from texpr_mlir.sim.ptx.spaces import Space
from texpr_mlir.sim.ptx.types import U32, U64, Array, Type

# The types that can be multiplied with each other, and those in which they can be summed.
_TYPES = (
    ({"f16"}, {"f16", "f32"}),
    ({"bf16"}, {"f32"}),
    ({"tf32"}, {"f32"}),
    ({"e4m3", "e5m2"}, {"f16", "f32"}),
    ({"s8", "u8"}, {"s32"}),
    ({"f64"}, {"f64"}),
)


def to_numbers(words: Array, type: Type) -> Array:
    """The elements of `type` packed along the last axis, as float64, which holds sums of their products well."""
    if type.name == "tf32":
        words = words.view(np.uint32) & 0xFFFFE000
    elements = words.view(type.dtype)
    return elements if type.name == "f64" else elements.astype(np.float32).astype(np.float64)


def check_types(op: Operation, total: Type, left: Type, right: Type) -> None:
    if not any({left.name, right.name} <= factors and total.name in totals for factors, totals in _TYPES):
        raise Fault(f"unknown instruction `{op.site.opcode}`: tensor cores have no such types")


def rows_of_16(fragment: Array, type: Type) -> Array:
    """Each warp's A operand or accumulator, from a row of registers for each lane.

    Even registers hold the upper eight rows and odd ones the lower; each pair lies to the right of the last.
    """
    warps, pairs = len(fragment) // 32, fragment.shape[1] // 2
    words = fragment.reshape(warps, 8, 4, pairs, 2).transpose(0, 4, 1, 3, 2)
    return to_numbers(np.ascontiguousarray(words).reshape(warps, 16, 4 * pairs), type)


def accumulator_matrix(fragment: Array, type: Type) -> Array:
    """Each warp's 16 rows. Element `i` of a lane is at row `g + i / 2 % 2 * 8`, column `i / 4 * 8 + 2 * t + i % 2`."""
    elements = fragment.view(type.dtype).reshape(len(fragment) // 32, 8, 4, -1, 2, 2)
    return elements.transpose(0, 4, 1, 3, 2, 5).astype(np.float64, order="C").reshape(len(elements), 16, -1)


def accumulator_fragment(matrix: Array, type: Type, *, saturates: bool = False) -> Array:
    """The inverse of `accumulator_matrix`."""
    elements = matrix.reshape(len(matrix), 2, 8, -1, 4, 2).transpose(0, 2, 4, 3, 1, 5)
    if type.name == "s32":
        elements = (elements.clip(-(2**31), 2**31 - 1) if saturates else elements).astype(np.int64)
    return elements.astype(type.dtype, order="C").reshape(32 * len(matrix), -1).view(_word(type).dtype)


def _word(type: Type) -> Type:
    return U64 if type.size_bytes == 8 else U32


@instruction("mma.sync.aligned")
def _mma(op: Operation) -> Step:
    shape = op.require("m8n8k4", "m16n8k4", "m16n8k8", "m16n8k16", "m16n8k32")
    rows, depth = map(int, shape[1:].split("n8k"))
    op.require("row")
    op.require("col")
    saturates, (d_type, a_type, b_type, c_type) = op.take("satfinite"), (op.type() for _ in range(4))
    check_types(op, d_type, a_type, b_type)
    op.need(89 if a_type.name[0] == "e" else 90 if (a_type.name, rows) == ("f64", 16) else 80, f"`{op.site.opcode}`")
    word = _word(a_type)
    sizes = (rows * 8, d_type), (rows * depth, a_type), (depth * 8, b_type), (rows * 8, c_type)
    counts = [elements * type.size_bytes // (32 * word.size_bytes) for elements, type in sizes]
    if (rows == 8 and word is U32) or counts != [len(op.elements(index)) for index in range(4)]:
        raise Fault(f"unknown instruction `{op.site.opcode}`: the simulator has no such fragments")
    write = scatter(op.elements(0), word)
    a, b, c = (gather(op.elements(index), word) for index in (1, 2, 3))

    def run(batch: Batch, lanes: Lanes) -> None:
        # B's fragment holds its transpose: `g` is the column, and each register lies further along K.
        words = np.ascontiguousarray(b(batch, lanes).reshape(lanes.warp_count, 8, 4, -1).transpose(0, 1, 3, 2))
        columns = to_numbers(words.reshape(lanes.warp_count, 8, -1), b_type)
        left, before = a(batch, lanes), c(batch, lanes)
        if rows == 8:  # These are the upper half of the fragments of 16 rows.
            left, before = np.tile(left, 2), np.tile(before, 2)
        total = rows_of_16(left, a_type) @ columns.transpose(0, 2, 1) + accumulator_matrix(before, c_type)
        write(batch, lanes, accumulator_fragment(total, d_type, saturates=bool(saturates))[:, : counts[0]])

    return aligned(run)


def _shape(op: Operation, vector_index: int) -> tuple[int, bool, Space, Reader]:
    op.ignore("sync", "aligned")
    op.require("m8n8")
    op.require("b16")
    count = int(op.require("x1", "x2", "x4")[1])
    if len(op.elements(vector_index)) != count:
        raise Fault(f"`{op.site.opcode}` needs {count} registers")
    return count, bool(op.take("trans")), op.space() & Space.SHARED, op.addresses(1 - vector_index)


def _of_row_lanes(values: Array, count: int) -> Array:
    """Lane `8 * m + r` gives the address of row `r` of matrix `m`."""
    return np.ascontiguousarray(values.reshape(-1, 32)[:, : 8 * count]).reshape(-1)


@instruction("ldmatrix")
def _ldmatrix(op: Operation) -> Step:
    count, transposes, space, addresses = _shape(op, 0)
    access, write = Access(op.at, space, Kind.READ | Kind.WHOLE_WARP, 16), scatter(op.elements(0), U32)

    def run(batch: Batch, lanes: Lanes) -> None:
        threads, at = (_of_row_lanes(each, count) for each in (lanes.threads, addresses(batch, lanes)))
        rows = batch.memory.load(access, threads, at)
        matrices = rows.view(np.uint16).reshape(-1, count, 8, 8)
        if transposes:
            matrices = np.ascontiguousarray(matrices.swapaxes(2, 3))
        write(batch, lanes, matrices.view(np.uint32).reshape(-1, count, 32).swapaxes(1, 2).reshape(-1, count))

    return aligned(run)


@instruction("stmatrix", sm=90)
def _stmatrix(op: Operation) -> Step:
    count, transposes, space, addresses = _shape(op, 1)
    access, read = Access(op.at, space, Kind.WRITE, 16), gather(op.elements(1), U32)

    def run(batch: Batch, lanes: Lanes) -> None:
        words = np.ascontiguousarray(read(batch, lanes).reshape(-1, 32, count).swapaxes(1, 2))
        matrices = words.view(np.uint16).reshape(-1, count, 8, 8)
        rows = np.ascontiguousarray(matrices.swapaxes(2, 3)) if transposes else matrices
        threads, at = (_of_row_lanes(each, count) for each in (lanes.threads, addresses(batch, lanes)))
        batch.memory.store(access, threads, at, rows)

    return aligned(run)
