"""Addresses, loads and stores."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum

from mlir import ir
from mlir.dialects import llvm

from texpr_mlir.dialect.ops import defining_op
from texpr_mlir.targets.nvvm.indices import Int
from texpr_mlir.targets.nvvm.signless import i32, integer, resize

_DYNAMIC_INDEX = -(2**31)  # LLVM::GEPOp::kDynamicIndex.
_IN_BOUNDS = 3  # LLVM::GEPNoWrapFlags::inbounds.


class Space(IntEnum):
    """NVVM's address spaces."""

    GENERIC = 0
    GLOBAL = 1
    SHARED = 3
    SHARED_CLUSTER = 7


def pointer_type(space: Space) -> ir.Type:
    return llvm.PointerType.get(int(space))


def advance(pointer: ir.Value, count: Int | int, element: ir.Type | None = None) -> ir.Value:
    """The address `count` elements on, or that many bytes if no element type is given."""
    count = Int.of(count)
    if count.constant == 0:
        return pointer
    literal = count.constant is not None and abs(count.constant) < 2**20
    dynamic, static = ([], count.constant) if literal else ([count.as_bits(count.bits)], _DYNAMIC_INDEX)
    attributes = {  # The op's own builder takes several times as long.
        "rawConstantIndices": ir.DenseI32ArrayAttr.get([static]),
        "elem_type": ir.TypeAttr.get(element or integer(8)),
        "noWrapFlags": ir.IntegerAttr.get(integer(32), _IN_BOUNDS),
    }
    return ir.Operation.create("llvm.getelementptr", [pointer.type], [pointer, *dynamic], attributes).result


def steps_to(pointer: ir.Value) -> Iterator[ir.Value]:
    """The bytes, in 32 bits, by which an address was advanced from a symbol."""
    while isinstance(op := defining_op(pointer), llvm.GEPOp):
        [literal] = op.rawConstantIndices
        yield resize(op.dynamicIndices[0], 32, signed=True) if literal == _DYNAMIC_INDEX else i32(literal)
        pointer = op.base
    assert isinstance(op, llvm.AddressOfOp)


@dataclass(frozen=True)
class Variable:
    """A value in a thread's own memory, which LLVM turns into registers."""

    pointer: ir.Value
    type: ir.Type

    def get(self) -> ir.Value:
        return llvm.LoadOp(self.type, self.pointer).result

    def set(self, value: ir.Value) -> None:
        llvm.StoreOp(value, self.pointer)
