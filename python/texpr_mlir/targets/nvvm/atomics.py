"""Writes and updates that may collide with those of other threads."""

from collections.abc import Callable

from mlir import ir
from mlir.dialects import arith, llvm, scf

from texpr_mlir.base.dtypes import DType
from texpr_mlir.dialect.ops import Kind
from texpr_mlir.targets.nvvm import functions, instructions
from texpr_mlir.targets.nvvm.control import choose
from texpr_mlir.targets.nvvm.conversions import convert, reinterpret
from texpr_mlir.targets.nvvm.signless import compare, constant, integer, intrinsic, register_type

_RELAXED = llvm.AtomicOrdering.monotonic
_SCOPE = "device"
_Op = llvm.AtomicBinOp
_EITHER_SIGN = {Kind.ADD: _Op.add, Kind.AND: _Op._and, Kind.OR: _Op._or, Kind.XOR: _Op._xor}
_SIGNED = {**_EITHER_SIGN, Kind.MIN: _Op.min, Kind.MAX: _Op.max}
_UNSIGNED = {**_EITHER_SIGN, Kind.MIN: _Op.umin, Kind.MAX: _Op.umax}
# PTX ISA, "atom": `add.f32` flushes subnormals. Beside a term this large they round away, and no sum is one.
_SAFE_F32_TERM = 2.0**-100


def combined(old: ir.Value, element: DType, combiner: Kind, value: ir.Value, dtype: DType) -> ir.Value:
    """What a combining `texpr.bind` leaves in an element."""
    return convert(functions.apply(combiner, [convert(old, element, dtype), value], dtype, dtype), dtype, element)


def atomic_load(address: ir.Value, element: DType) -> ir.Value:
    return _from_word(_load_word(address, element), element)


def atomic_store(address: ir.Value, value: ir.Value, element: DType) -> None:
    llvm.StoreOp(_as_word(value, element), address, alignment=element.size_bytes, ordering=_RELAXED, syncscope=_SCOPE)


def store_for_host(address: ir.Value, word: ir.Value) -> None:
    """A store, as an update of host memory is slow, and not atomic to the host on most machines."""
    llvm.StoreOp(word, address, alignment=4, ordering=_RELAXED)


def atomic_update(address: ir.Value, element: DType, combiner: Kind, value: ir.Value, dtype: DType) -> ir.Value:
    """Gives what the element held."""

    def native(operation: llvm.AtomicBinOp) -> list[ir.Value]:
        # LLVM 22 aborts on an integer update that it can see to change nothing.
        term = value if dtype.is_float else instructions.opaque(value)
        return [llvm.AtomicRMWOp(operation, address, term, _RELAXED, syncscope=_SCOPE).result]

    def by_swapping() -> list[ir.Value]:
        return [_swap_until_settled(address, element, lambda old: combined(old, element, combiner, value, dtype))]

    integers = {} if dtype.is_float or dtype is DType.BOOL else _SIGNED if dtype.is_signed else _UNSIGNED
    if element == dtype and combiner in integers:
        return native(integers[combiner])[0]
    if element == dtype == DType.F64 and combiner is Kind.ADD:
        return native(_Op.fadd)[0]
    if element == dtype == DType.F32 and combiner is Kind.ADD:
        magnitude = intrinsic("llvm.fabs", value.type, value)
        tiny = arith.cmpf(arith.CmpFPredicate.OLT, magnitude, constant(_SAFE_F32_TERM, value.type))
        return choose(tiny, [value.type], by_swapping, lambda: native(_Op.fadd))[0]
    return by_swapping()[0]


def atomic_exchange(address: ir.Value, element: DType, value: ir.Value) -> ir.Value:
    return _from_word(
        llvm.AtomicRMWOp(_Op.xchg, address, _as_word(value, element), _RELAXED, syncscope=_SCOPE).result, element
    )


def atomic_swap(address: ir.Value, element: DType, expected: ir.Value, value: ir.Value) -> ir.Value:
    """Writes the value if the element has the expected bits, and gives what it held."""
    return _from_word(_swap_word(address, _as_word(expected, element), _as_word(value, element)), element)


def _swap_word(address: ir.Value, expected: ir.Value, new: ir.Value) -> ir.Value:
    pair = llvm.AtomicCmpXchgOp(address, expected, new, _RELAXED, _RELAXED, syncscope=_SCOPE).result
    return llvm.ExtractValueOp(new.type, pair, [0]).result


def _as_word(value: ir.Value, element: DType) -> ir.Value:
    return arith.extui(integer(8), value) if element.bits < 8 else reinterpret(value, integer(element.bits))


def _from_word(word: ir.Value, element: DType) -> ir.Value:
    if element.is_packed:
        return arith.trunci(register_type(element), word)
    return compare(Kind.NE, word, 0) if element is DType.BOOL else reinterpret(word, register_type(element))


def _load_word(address: ir.Value, element: DType) -> ir.Value:
    word = integer(8 * element.size_bytes)
    return llvm.LoadOp(word, address, alignment=element.size_bytes, ordering=_RELAXED, syncscope=_SCOPE).result


def _swap_until_settled(address: ir.Value, element: DType, update: Callable[[ir.Value], ir.Value]) -> ir.Value:
    if element.size_bytes < 4:  # If LLVM knew its place in the word that it swaps, it would load the neighbours apart.
        address = llvm.IntToPtrOp(
            address.type, instructions.opaque(llvm.PtrToIntOp(integer(64), address).result)
        ).result
    first = _load_word(address, element)
    word = first.type
    op = scf.WhileOp([word], [first])
    with ir.InsertionPoint(attempt := op.before.blocks.append(word)):
        seen = attempt.arguments[0]
        new = _as_word(update(_from_word(seen, element)), element)
        # An update that changes nothing, as most of a maximum's do, needs no swap.
        [found] = choose(compare(Kind.NE, new, seen), [word], lambda: [_swap_word(address, seen, new)], lambda: [seen])
        scf.ConditionOp(compare(Kind.NE, found, seen), [found])
    with ir.InsertionPoint(again := op.after.blocks.append(word)):
        scf.YieldOp(list(again.arguments))
    return _from_word(op.results[0], element)
