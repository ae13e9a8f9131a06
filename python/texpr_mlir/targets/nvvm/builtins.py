"""Emit a `texpr.instruction`: a `cuda.` built-in, inline PTX, or a call to CUDA C++."""

import hashlib
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from mlir import ir
from mlir.dialects import arith, llvm, nvvm

from texpr_mlir.analysis.placement import placement_of
from texpr_mlir.base.architectures import CopyEngine
from texpr_mlir.base.dtypes import DType
from texpr_mlir.dialect.instructions import EXTERN_PREFIX, PRINTF, PTX
from texpr_mlir.dialect.ops import InstructionOp, Kind, Level, literal_of, unsigned_literal_of
from texpr_mlir.dialect.scopes import target_of
from texpr_mlir.dialect.types import dtype_of, is_buffer
from texpr_mlir.targets.cuda_cpp import WRAPPER_PREFIX
from texpr_mlir.targets.nvvm import atomics, instructions, lanes, memory
from texpr_mlir.targets.nvvm.control import choose
from texpr_mlir.targets.nvvm.conversions import reinterpret
from texpr_mlir.targets.nvvm.indices import Int
from texpr_mlir.targets.nvvm.pointers import Space, advance, pointer_type
from texpr_mlir.targets.nvvm.signless import constant, i32, integer, intrinsic, register_type, resize

if TYPE_CHECKING:
    from texpr_mlir.targets.nvvm.kernel import Kernel

_SHUFFLES = {"shfl": "idx", "shfl_xor": "bfly", "shfl_up": "up", "shfl_down": "down"}
_ALL_LANES = -1

# Those that take only scalars, or the address of an mbarrier.
_PLAIN: dict[str, Callable[..., ir.Value | None]] = {
    **{name: lambda value, lane, mode=mode: lanes.shuffled(value, mode, lane) for name, mode in _SHUFFLES.items()},
    "vote_all": lambda holds: intrinsic("llvm.nvvm.vote.all.sync", integer(1), i32(_ALL_LANES), holds),
    "vote_any": lanes.any_of,
    "ballot": lambda holds: intrinsic("llvm.nvvm.vote.ballot.sync", integer(32), i32(_ALL_LANES), holds),
    "bar_sync": lambda number, threads: _statement("bar.sync $0, $1;", number, threads),
    "bar_arrive": lambda number, threads: _statement("bar.arrive $0, $1;", number, threads),
    "fence_block": lambda: _statement("fence.acq_rel.cta;"),
    "fence_cluster": lambda: _statement("fence.acq_rel.cluster;"),
    "fence": lambda: _statement("fence.acq_rel.gpu;"),
    "fence_system": lambda: _statement("fence.acq_rel.sys;"),
    "mbarrier_arrive": instructions.mbarrier_arrive,
    "mbarrier_expect": lambda address, size_bytes: _discard(nvvm.MBarrierArriveExpectTxOp(None, address, size_bytes)),
    "cp_async_commit": instructions.copies_commit,
    "tma_commit": instructions.bulk_commit,
    "clock": instructions.clock,
}


def emit_instruction(op: InstructionOp, kernel: "Kernel") -> ir.Value | None:
    name = op.callee.value
    if name in ("cp_async_wait", "tma_wait"):
        pending = int(literal_of(op.inputs[0]) or 0)
        instructions.copies_wait(pending) if name == "cp_async_wait" else nvvm.CpAsyncBulkWaitGroupOp(pending)
        return None
    if name == "cp_async":
        _copy_async(op, kernel)
        return None
    # The copy engine keeps to the bounds of global memory by itself.
    tiles = [
        value for value in op.inputs if is_buffer(value) and not (name.startswith("tma_") and _is_global(kernel, value))
    ]
    corners = [place for tile in tiles for place in _corners(kernel[tile])]
    types = [] if op.output is None else [register_type(dtype_of(op.output.type))]

    def inside() -> list[ir.Value]:
        operands = [_address(kernel[value]) if is_buffer(value) else kernel.scalar(value) for value in op.inputs]
        result = _emit(op, kernel, operands)
        return [] if result is None else [result]

    def outside() -> list[ir.Value]:
        for place in corners:
            place.record_faults()
        return [constant(0, type_) for type_ in types]

    holds = memory.all_hold([guard for place in corners for guard in place.guards])
    return next(iter(inside() if holds is None else choose(holds, types, inside, outside)), None)


def _is_global(kernel: "Kernel", buffer: ir.Value) -> bool:
    return memory.origin_of(kernel[buffer])[0].level is Level.GLOBAL


def _corners(buffer: memory.Buffer) -> list[memory.Place]:
    """A slice is inside its tensor if its first and last elements are."""
    first = [Int.of(0)] * len(buffer.extents)
    return [memory.place_of(buffer, corner) for corner in (first, [extent - 1 for extent in buffer.extents])]


def _address(buffer: memory.Buffer) -> ir.Value:
    home, point = memory.origin_of(buffer)
    return home.address(point)


def _discard(_: ir.OpView) -> None:
    pass


def _statement(text: str, *operands: ir.Value) -> None:
    instructions.inline(text, None, operands)


def _emit(op: InstructionOp, kernel: "Kernel", operands: list[ir.Value]) -> ir.Value | None:
    name, dtypes = op.callee.value, [dtype_of(value.type) for value in op.inputs]
    gives = None if op.output is None else dtype_of(op.output.type)
    if name in _PLAIN:
        return _PLAIN[name](*operands)
    if name == "atomic_or" and 0 in (literal_of(op.inputs[1]), unsigned_literal_of(op.inputs[1])):
        return atomics.atomic_load(operands[0], dtypes[0])  # Threads that poll one word then do not queue for it.
    if name.startswith("atomic_"):
        return _atomic(name.removeprefix("atomic_"), dtypes[0], *operands)
    if name == PTX:
        return _inline_ptx(op, operands, dtypes, gives)
    if name.startswith(EXTERN_PREFIX):
        return _call(WRAPPER_PREFIX + name.removeprefix(EXTERN_PREFIX), operands, dtypes, gives)
    has_engine = target_of(op).tma is not None
    if name == PRINTF:
        _printf(op.text.value, operands, kernel)
    elif name == "mbarrier_init":
        nvvm.MBarrierInitOp(*operands)
        if has_engine:
            instructions.mbarrier_init_fence()
    elif name == "mbarrier_wait":
        wait = instructions.mbarrier_wait if has_engine else instructions.mbarrier_poll
        wait(operands[0], arith.andi(operands[1], i32(1)))
    else:
        _copy_box(op, kernel, operands)
    return None


def _atomic(name: str, dtype: DType, address: ir.Value, value: ir.Value, swap: ir.Value | None = None) -> ir.Value:
    if name not in ("cas", "exch"):
        return atomics.atomic_update(address, dtype, Kind[name.upper()], value, dtype)
    return (
        atomics.atomic_exchange(address, dtype, value)
        if swap is None
        else atomics.atomic_swap(address, dtype, value, swap)
    )


def _inline_ptx(
    op: InstructionOp, operands: Sequence[ir.Value], dtypes: Sequence[DType], gives: DType | None
) -> ir.Value | None:
    """Values of 8 and 16 bits travel in 16-bit registers, and a `bool` in a predicate."""

    def held(dtype: DType) -> ir.Type:
        return integer(16) if dtype.bits in (8, 16) else register_type(dtype)

    def given(value: ir.Value, dtype: DType) -> ir.Value:
        if isinstance(value.type, llvm.PointerType):
            return llvm.PtrToIntOp(integer(32 if value.type.address_space == Space.SHARED else 64), value).result
        return (
            resize(value, 16, signed=dtype.is_signed and not dtype.is_float)
            if dtype.bits == 8
            else reinterpret(value, held(dtype))
        )

    result = instructions.inline(
        op.text.value, gives and held(gives), list(map(given, operands, dtypes)), pure=bool(op.pure)
    )
    if result is None or gives is None:
        return None
    return resize(result, 8, signed=False) if gives.bits == 8 else reinterpret(result, register_type(gives))


def _generic(pointer: ir.Value) -> ir.Value:
    is_generic = pointer.type.address_space == Space.GENERIC
    return pointer if is_generic else llvm.AddrSpaceCastOp(pointer_type(Space.GENERIC), pointer).result


def _call(symbol: str, operands: Sequence[ir.Value], dtypes: Sequence[DType], gives: DType | None) -> ir.Value | None:
    """The wrapper that `cuda_cpp.py` writes takes and gives the bits of each scalar, in a word."""

    def word(value: ir.Value, dtype: DType) -> ir.Value:
        if isinstance(value.type, llvm.PointerType):
            return _generic(value)
        return resize(reinterpret(value, integer(dtype.bits)), max(dtype.bits, 32), signed=False)

    call = llvm.CallOp(gives and integer(max(gives.bits, 32)), list(map(word, operands, dtypes)), [], [], callee=symbol)
    return gives and reinterpret(resize(call.result, gives.bits, signed=False), register_type(gives))


def _printf(text: str, values: Sequence[ir.Value], kernel: "Kernel") -> None:
    """PTX Writer's Guide to Interoperability, "vprintf". Every value has 8 bytes."""
    data = text.encode() + b"\0"
    symbol = f"texpr_format_{hashlib.sha256(data).hexdigest()[:16]}"
    module = kernel.function.operation.parent
    if symbol not in ir.SymbolTable(module):
        with ir.InsertionPoint(kernel.function):
            type_, private = (
                ir.Type.parse(f"!llvm.array<{len(data)} x i8>"),
                ir.Attribute.parse("#llvm.linkage<private>"),
            )
            llvm.GlobalOp(
                type_, symbol, private, constant=True, value=ir.StringAttr.get(data), addr_space=int(Space.GLOBAL)
            )
    arguments = kernel.allocate(integer(64), max(len(values), 1))
    for position, value in enumerate(values):
        llvm.StoreOp(value, advance(arguments, position, integer(64)))
    format_ = _generic(llvm.AddressOfOp(pointer_type(Space.GLOBAL), symbol).result)
    llvm.CallOp(integer(32), [format_, arguments], [], [], callee="vprintf")


def _copy_async(op: InstructionOp, kernel: "Kernel") -> None:
    """A run that overhangs either tensor is copied element by element, at once."""
    target, source = (kernel[value] for value in op.inputs)
    [count] = op.inputs[0].type.shape

    def at_once() -> list[ir.Value]:
        instructions.copy_async(
            _address(target), count * dtype_of(op.inputs[0].type).size_bytes, _address(source), None
        )
        return []

    def by_element() -> list[ir.Value]:
        for index in range(count):
            memory.write(target, [Int.of(index)], memory.read(source, [Int.of(index)]))
        return []

    holds = memory.all_hold([guard for side in (target, source) for place in _corners(side) for guard in place.guards])
    at_once() if holds is None else choose(holds, [], at_once, by_element)


def _copy_box(op: InstructionOp, kernel: "Kernel", addresses: Sequence[ir.Value]) -> None:
    """`cuda.tma_load` or `cuda.tma_store`: the shared tile is one box."""
    loads = op.callee.value == "tma_load"
    window, tile = (op.inputs[1], op.inputs[0]) if loads else op.inputs
    placement, layout = placement_of(window), memory.origin_of(kernel[tile])[0].layout
    lengths = dict(zip(placement.axes, window.type.shape, strict=True))
    box = [lengths.get(axis, 1) for axis in range(len(placement.starts))]
    tensor_map, limit = (
        kernel.tensor_map(placement.root, box, layout.swizzle_bytes if layout else 0),
        CopyEngine().max_extent,
    )
    starts = [
        index.apply(Kind.MAX, -limit).apply(Kind.MIN, limit).as_bits(32)
        for index in memory.origin_of(kernel[window])[1]
    ]
    if loads:
        instructions.tensor_load(addresses[0], tensor_map, starts, addresses[2])
    else:
        instructions.tensor_store(addresses[1], tensor_map, starts)
