"""One kernel under construction: its parameters, and what stands for each value of the program inside it."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

from mlir import ir
from mlir.dialects import arith, llvm

from texpr_mlir.analysis.accesses import accesses_in
from texpr_mlir.analysis.expressions import build_poly, is_always_multiple, poly_of
from texpr_mlir.analysis.facts import Facts
from texpr_mlir.analysis.host import is_host_value
from texpr_mlir.analysis.intervals import Interval
from texpr_mlir.analysis.poly import Poly
from texpr_mlir.base.architectures import WARP_THREADS
from texpr_mlir.base.dtypes import DType
from texpr_mlir.dialect import build, ops
from texpr_mlir.dialect.attributes import set_choice
from texpr_mlir.dialect.buffers import extents_of, level_of, root_of
from texpr_mlir.dialect.indices import FOLDS, TESTS
from texpr_mlir.dialect.instructions import INSTRUCTIONS
from texpr_mlir.dialect.layouts import layout_of
from texpr_mlir.dialect.native import address_of
from texpr_mlir.dialect.ops import Kind, Level, Scope, defining_op, literal_of
from texpr_mlir.dialect.scopes import is_batch_invariant, target_of
from texpr_mlir.dialect.signature import strides_of
from texpr_mlir.dialect.traverse import nested
from texpr_mlir.dialect.types import Index, dtype_of, is_buffer, is_index
from texpr_mlir.targets.nvvm import activations, functions, instructions, memory
from texpr_mlir.targets.nvvm.atomics import store_for_host
from texpr_mlir.targets.nvvm.builtins import emit_instruction
from texpr_mlir.targets.nvvm.control import when
from texpr_mlir.targets.nvvm.conversions import convert, convert_f8
from texpr_mlir.targets.nvvm.indices import Int
from texpr_mlir.targets.nvvm.memory import Buffer, Memory, Window
from texpr_mlir.targets.nvvm.overlap import written_before
from texpr_mlir.targets.nvvm.pointers import Space, Variable, advance, pointer_type
from texpr_mlir.targets.nvvm.sharing import sharing
from texpr_mlir.targets.nvvm.signless import compare, constant, i32, integer, memory_type, register_type
from texpr_mlir.targets.nvvm.vectors import VECTOR_BYTES

_T = TypeVar("_T")
SHARED_SYMBOL = "texpr_shared"
_MAX_FAULT_PARAMETERS = 256  # A quarter of the room that parameters have.
_TENSOR_MAP_BYTES = 128


@dataclass(frozen=True)
class Team:
    """The threads that carry out a tile statement together: a warp, a warpgroup, a block or a cluster.

    In a cluster, the numbers of threads and warps are those within each block.
    """

    threads: int
    thread: Int
    warp: Int
    scope: Scope = Scope.BLOCK
    member: Int | None = None  # Which warp or warpgroup of the block this is, or which block of the cluster.

    @property
    def lane(self) -> Int:
        return self.thread % WARP_THREADS

    @property
    def warpgroup(self) -> Int | None:
        return self.member if self.scope is Scope.WARPGROUP else None

    def is_leader(self) -> ir.Value:
        return arith.andi(self.warp.test(Kind.EQ, 0), instructions.elect())

    def synchronise(self) -> None:
        if self.scope is Scope.CLUSTER:
            instructions.cluster_barrier()
        elif self.scope is Scope.WARP:
            instructions.warp_barrier()
        else:
            instructions.barrier(None if self.warpgroup is None else self.warpgroup + 1, self.threads)


class Kernel:
    def __init__(self, name: str, launch: ops.ParOp):
        """Starts an `llvm.func` at the insertion point. Build its body before `end`."""
        self.launch = launch
        self.function = llvm.LLVMFuncOp(name, ir.TypeAttr.get(ir.Type.parse("!llvm.func<void ()>")))
        self._entry = self.function.body.blocks.append()
        with ir.InsertionPoint(self._entry):
            self._anchor = i32(0).owner
            self.end = llvm.ReturnOp()
        self.arguments: list[ir.Value] = []  # The host's values, one for each parameter.
        self._argument_attributes: list[dict[str, ir.Attribute]] = []
        self._values: dict[ir.Value, Any] = {}
        self._readings: dict[int, Any] = {}
        self._tensor_maps: dict[tuple[Any, ...], ir.Value] = {}
        self._fault_words: dict[ir.Operation, ir.Value] = {}
        self._facts = Facts(launch)
        writes = [access for access in accesses_in(launch) if access.writes]
        is_apart = launch.scope is Scope.GRID_THREADS and not any(map(_orders_threads, nested(launch)))
        self._written_by_others = {access.root for access in writes if access.is_atomic or not is_apart}
        self._written_by_others |= written_before(launch)
        updated = {access.root for access in writes if access.is_atomic and access.reads}
        self._is_invariant, self._converts_f8 = is_batch_invariant(launch), target_of(launch).converts_f8
        self._narrow_atomics = {root for root in updated if dtype_of(root.type).size_bytes < 4}
        self.team: Team | None = None
        self.scratch_offset_bytes = 0  # In shared memory, for the reductions whose warps meet there.
        self.full_barrier: ir.Value | None = None  # Of the slot being produced.
        self.issuer: ir.Value | None = None  # Picks the thread that starts the copy engine, if a whole team is here.
        self.overlaps = False  # Whether products are left in flight, for a ring to commit and wait for.

    @contextmanager
    def prologue(self) -> Iterator[None]:
        with ir.InsertionPoint(self._anchor), sharing(afresh=True):
            yield

    def finish(self) -> None:
        if self._tensor_maps:  # They arrive while the block starts, or waits for the kernel before it.
            with self.prologue(), when(instructions.thread_index(self.launch.threads).test(Kind.EQ, 0)):
                for tensor_map in self._tensor_maps.values():
                    instructions.prefetch_map(tensor_map)
        types = ", ".join(str(argument.type) for argument in self._entry.arguments)
        attributes = self.function.attributes
        attributes["function_type"] = ir.TypeAttr.get(ir.Type.parse(f"!llvm.func<void ({types})>"))
        attributes["arg_attrs"] = ir.ArrayAttr.get([ir.DictAttr.get(items) for items in self._argument_attributes])
        attributes["gpu.kernel"] = attributes["nvvm.kernel"] = ir.UnitAttr.get()
        attributes["nvvm.reqntid"] = ir.DenseI32ArrayAttr.get([self.launch.threads, 1, 1])
        if self.launch.cluster > 1:
            attributes["nvvm.cluster_dim"] = ir.DenseI32ArrayAttr.get([self.launch.cluster, 1, 1])

    def once(self, op: ir.OpView, read: Callable[[], _T]) -> _T:
        """What is read off an op, which an unrolled loop or a statement's points come to many times."""
        if (found := self._readings.get(address := address_of(op))) is None:
            found = self._readings[address] = read()
        return found

    # Values.

    def define(self, value: ir.Value, lowered: Int | ir.Value | Buffer) -> None:
        self._values[value] = lowered

    def __getitem__(self, value: Index) -> Any:
        """An `Int` for an index, a `Buffer` for a buffer, and an `ir.Value` for any other scalar."""
        if isinstance(value, int):
            return Int.of(value)
        if value not in self._values:
            with self.prologue():
                self._import(value)
        return self._values[value]

    def scalar(self, value: ir.Value) -> ir.Value:
        return self[value].as_bits(64) if is_index(value) else self[value]

    def define_scalar(self, value: ir.Value, lowered: ir.Value) -> None:
        self.define(value, Int(lowered, Interval()) if is_index(value) else lowered)

    def _import(self, value: ir.Value) -> None:
        """Bring in a value from host code: as a parameter, unless it is a constant, a window or beyond the stub."""
        op, dtype = defining_op(value), dtype_of(value.type)
        if isinstance(op, ops.ViewOp | arith.ConstantOp) or not (is_buffer(value) or is_host_value(value)):
            self.compute(op)
        elif is_buffer(value):
            # The stub refuses an output that overlaps another argument. But `noalias` also says that nothing else
            # changes the memory, and would let LLVM move loads over the barriers that order other threads' writes.
            attributes = {} if value in self._written_by_others else {"llvm.noalias": ir.UnitAttr.get()}
            pointer = self._parameter(value, pointer_type(Space.GLOBAL), attributes)
            self.define(value, self.memory(value, Level.GLOBAL, pointer))
        elif is_index(value):
            known = self._facts.interval(value), self._facts.multiple(value) or 1
            self.define(value, Int.holding(self._parameter(value, integer(64)), *known))
        else:
            parameter = self._parameter(value, memory_type(dtype))
            self.define(value, compare(Kind.NE, parameter, 0) if dtype is DType.BOOL else parameter)

    def _parameter(self, value: ir.Value, type_: ir.Type, attributes: dict[str, Any] | None = None) -> ir.Value:
        self.arguments.append(value)
        self._argument_attributes.append(attributes or {})
        return self._entry.add_argument(type_, self.function.location)

    def extents(self, buffer: ir.Value) -> tuple[Int, ...]:
        return tuple(self[extent].assuming(Interval(low=0)) for extent in extents_of(buffer))

    def tensor_map(
        self,
        root: ir.Value,
        box: Sequence[int],
        swizzle_bytes: int,
        walks: Sequence[tuple[int, int, Poly]] = (),
        corner: Sequence[Poly] = (),
        sliced: int | None = None,
    ) -> ir.Value:
        """For im2col, `walks` has the step and the two corners of each axis of an image."""
        key = (root, tuple(box), swizzle_bytes, tuple(walks), tuple(corner), sliced)
        if key not in self._tensor_maps:
            with ir.InsertionPoint(self.launch):
                type_ = ir.VectorType.get([_TENSOR_MAP_BYTES], integer(8))
                steps, lower = ([walk[n] for walk in walks] or None for n in (0, 1))
                upper = [build.index(build_poly(walk[2])) for walk in walks]
                base = build.window(root, [ops.Subscript(0, build_poly(n)) for n in corner]) if corner else root
                encoded = ops.TensorMapOp(type_, base, upper, box, swizzle_bytes, steps=steps, lower=lower)
            if sliced is not None:
                set_choice(encoded, "sliced", sliced)
            by_value = {
                "llvm.byval": ir.TypeAttr.get(ir.Type.parse(f"!llvm.array<{_TENSOR_MAP_BYTES} x i8>")),
                "llvm.align": ir.IntegerAttr.get(integer(64), 64),
                "nvvm.grid_constant": ir.UnitAttr.get(),
            }
            self._tensor_maps[key] = self._parameter(encoded.result, pointer_type(Space.GENERIC), by_value)
        return self._tensor_maps[key]

    # Memory.

    def memory(self, root: ir.Value, level: Level, pointer: ir.Value) -> Memory:
        collides = level is not Level.REG and root in self._narrow_atomics
        aligned_bytes = self._facts.alignment_bytes(root) if level is Level.GLOBAL else VECTOR_BYTES
        dtype, strides = dtype_of(root.type), [self[stride] for stride in strides_of(root)]
        if strides and (multiple := aligned_bytes // dtype.size_bytes) > 1:
            strides = [*(n if n.stem is None else replace(n, modulus=multiple) for n in strides[:-1]), Int.of(1)]
        return Memory(
            level, pointer, dtype, self.extents(root), layout_of(root), collides, aligned_bytes, tuple(strides)
        )

    def allocate(self, type_: ir.Type, count: int = 1) -> ir.Value:
        with self.prologue():
            return llvm.AllocaOp(pointer_type(Space.GENERIC), i32(count), type_).result

    def variable(self, type_: ir.Type, initial: int | None = None) -> Variable:
        """`initial` is its value when the kernel starts."""
        variable = Variable(self.allocate(type_), type_)
        if initial is not None:
            with self.prologue():
                variable.set(constant(initial, type_))
        return variable

    def shared(self, offset_bytes: Int | int) -> ir.Value:
        return advance(llvm.AddressOfOp(pointer_type(Space.SHARED), SHARED_SYMBOL).result, offset_bytes)

    def window(self, op: ops.ViewOp | ops.BindOp) -> Window:
        subscripts, is_aligned_run = self.once(op, lambda: (own := op.subscripts, _is_aligned_run(op.base, own)))
        return Window(
            self[op.base],
            tuple(self[s.start] for s in subscripts),
            tuple(None if s.extent is None else self._length(s.extent) for s in subscripts),
            tuple(s.edge for s in subscripts),
            self.scalar(op.pad) if isinstance(op, ops.ViewOp) and op.pad is not None else None,
            lambda: store_for_host(self._fault_address, self._fault_word(op)),
            is_aligned_run,
        )

    @cached_property
    def _fault_address(self) -> ir.Value:
        with ir.InsertionPoint(self.launch):
            word = ops.FaultWordOp(ir.MemRefType.get([], integer(32))).result
        return self._parameter(word, pointer_type(Space.GLOBAL))

    def _fault_word(self, op: ir.OpView) -> ir.Value:
        """Once there is no room for more, a fault has the place of the kernel."""
        if op.operation not in self._fault_words and len(self._fault_words) >= _MAX_FAULT_PARAMETERS:
            op = self.launch
        if op.operation not in self._fault_words:
            with ir.InsertionPoint(self.launch), op.location:
                self._fault_words[op.operation] = self._parameter(ops.PlaceOp(integer(32)).result, integer(32))
        return self._fault_words[op.operation]

    def _length(self, extent: Index) -> Int:
        return self[extent].apply(Kind.MAX, 0)

    # Scalar code.

    def compute(self, op: ir.OpView) -> None:
        """Emit a constant, a view, an `elemwise` or an instruction."""
        if isinstance(op, ops.ViewOp):
            window = self.window(op)
            if op.is_window:
                self.define(op.result, window)
            else:
                self.define_scalar(op.result, memory.read(window, []))
        elif isinstance(op, ops.ElemwiseOp):
            self._elemwise(op)
        elif isinstance(op, ops.InstructionOp):
            if (result := emit_instruction(op, self)) is not None:
                self.define_scalar(op.output, result)
        else:
            self.define(op.result, _constant(op.result))

    def _elemwise(self, op: ops.ElemwiseOp) -> None:
        kind, inputs, result = op.kind, list(op.operands), op.result
        source = dtype_of(inputs[-1].type)
        if is_index(inputs[0]) and kind in FOLDS:
            self.define(result, self[inputs[0]].apply(kind, self[inputs[1]]))
        elif is_index(inputs[0]) and kind in TESTS:
            self.define(result, self[inputs[0]].test(kind, self[inputs[1]]))
        elif activations.has_short_form(op):
            self.define(result, activations.short_form(kind, self.scalar(inputs[0])))
        else:
            values = [self.scalar(value) for value in inputs]
            lowered = functions.pinned(kind, values) if self._is_invariant and source.is_float else None
            if kind is Kind.CAST and self._converts_f8:
                lowered = convert_f8(values[0], source, dtype_of(result.type))
            lowered = lowered or functions.apply(kind, values, source, dtype_of(result.type))
            self.define_scalar(result, lowered)
            if is_index(result) and kind is Kind.CAST and not source.is_float:
                self.define(result, Int.holding(lowered, Interval.around(*source.limits)))


def _orders_threads(op: ir.OpView) -> bool:
    """Whether it may be a barrier or a fence. No built-in that gives a value is one."""
    if isinstance(op, ops.InstructionOp):
        return not op.pure and (op.output is None or op.callee.value not in INSTRUCTIONS)
    return isinstance(op, ops.BarrierOp)


def _is_aligned_run(base: ir.Value, subscripts: Sequence[ops.Subscript]) -> bool:
    """For a start that is aligned only together with its row's, which `Int` cannot see."""
    if len(subscripts) < 2 or any(s.extent is not None for s in subscripts[:-1]) or level_of(base) is not Level.GLOBAL:
        return False
    length = subscripts[-1].extent
    if not isinstance(length, int) or length < 2 or base != root_of(base) or layout_of(base) or strides_of(base):
        return False
    known, offset = dict[ir.Value, Poly](), Poly()
    for subscript, extent in zip(subscripts, extents_of(base), strict=True):
        offset = offset * poly_of(extent, known) + poly_of(subscript.start, known)
    return is_always_multiple(offset, length)


def _constant(value: ir.Value) -> Int | ir.Value:
    number, dtype = literal_of(value), dtype_of(value.type)
    assert number is not None
    if is_index(value):
        return Int.of(int(number))
    if dtype is DType.F8E8M0:
        return constant(255 if math.isnan(number) else round(math.log2(number)) + 127, register_type(dtype))
    if dtype.is_float and dtype.bits <= 8:
        return convert(constant(number, ir.F32Type.get()), DType.F32, dtype)
    return constant(number, register_type(dtype))
