"""Print host IR as the bodies of the C functions that `c/stub.c` calls. Each has a `Call *call` in scope.

%blocks = texpr.elemwise cdiv %N, %c128 : index             int64_t v0 = ceil_div(call->sizes[0], 128);
gpu.launch_func @kernels::@fill blocks in (%blocks, ...     if (v0 > 0) {
    threads in (%c128, ...                             =>     void *a0 = call->out[0];
    args(%y : memref<?xf32>)                                  void *arguments[] = {&a0};
                                                              TRY(launch_kernel(call, 0, v0, 128, 0, arguments));
                                                            }
"""

from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePath

from mlir import ir
from mlir.dialects import arith, func, gpu, scf

from texpr_mlir.base.dtypes import DType
from texpr_mlir.base.errors import Place
from texpr_mlir.bundle import spelling
from texpr_mlir.bundle.expressions import expression, literal
from texpr_mlir.bundle.interface import cite, parameters_of, sizes_of, whole_signature_of
from texpr_mlir.dialect import indices, ops
from texpr_mlir.dialect.attributes import choice_of
from texpr_mlir.dialect.buffers import extents_of, root_of
from texpr_mlir.dialect.ops import Kind, defining_op, literal_of
from texpr_mlir.dialect.places import place_of
from texpr_mlir.dialect.signature import strides_of
from texpr_mlir.dialect.traverse import blocks_of, nested, parent_of, statements
from texpr_mlir.dialect.types import Index, dtype_of, is_buffer, is_index
from texpr_mlir.files.manifest import Passing

_MAX_PREFERENCES = 64
_FAULT_COLUMNS = 4096  # As in faults.c.
_SWIZZLES = {0: "SWIZZLE_NONE", 32: "SWIZZLE_32B", 64: "SWIZZLE_64B", 128: "SWIZZLE_128B"}
_MAP_TYPES = {DType.F16: "FLOAT16", DType.BF16: "BFLOAT16", DType.F32: "FLOAT32", DType.F64: "FLOAT64"}


@dataclass(frozen=True)
class HostCode:
    """What differs from one architecture to the next."""

    workspace: str
    most_workspace: str  # For all sizes up to these.
    run: str
    shared_bytes: dict[str, int]  # For each kernel, in the order in which `run` numbers them.
    chains: list[int]  # For each chain of variants that tuning can choose among, the bits of its preferences.


def print_shapes(function: func.FuncOp) -> str:
    """Fill `call->extents` from `call->sizes`."""
    extents: list[Index] = []
    for parameter, value in parameters_of(function):
        extents += extents_of(value) if parameter.is_tensor else [value] * parameter.shape_entries
    printer = _Printer(function, checked=True)
    printer.compute(extents)
    for position, extent in enumerate(extents):
        printer.line(f"call->extents[{position}] = {printer.spell(extent)};")
    return printer.text


def print_conditions(function: func.FuncOp) -> str:
    """Test the conditions that depend on sizes alone."""
    printer = _Printer(function, checked=True)
    for number, (_, value) in enumerate(parameters_of(function)):
        if strides := strides_of(value):
            printer.compute(strides)
            printer.line(f"const int64_t strides_{number}[] = {{{', '.join(map(printer.spell, strides))}}};")
            printer.line(f"TRY(take_strides(call, {number}, strides_{number}));")
    printer.require([op for op in _requires(function) if _is_of_sizes(op.condition, function)])
    return printer.text


def print_host_code(function: func.FuncOp) -> HostCode:
    def returning(value: Index) -> str:
        printer = _Printer(function, checked=True)
        printer.compute([value])
        printer.line(f"return {printer.spell(value)};")
        return printer.text

    exact, most = next((op.operands for op in function.entry_block if isinstance(op, ops.ReserveOp)), (0, 0))
    runner = _Printer(function, checked=False)
    runner.require([op for op in _requires(function) if not _is_of_sizes(op.condition, function)])
    runner.statements(function.entry_block)
    return HostCode(returning(exact), returning(most), runner.text, runner.shared_bytes, list(runner.chains.values()))


def _fault_place(op: ir.OpView, function: func.FuncOp) -> Place:
    return place_of(op) or Place(own.file if (own := place_of(function)) else function.name.value, 0, 1)


def fault_files(function: func.FuncOp) -> list[str]:
    """The names of those in which a kernel checks an index."""
    checks = nested(function, ops.PlaceOp) or [function for _ in nested(function, ops.FaultWordOp)]
    return list(dict.fromkeys(PurePath(_fault_place(op, function).file).name for op in checks))


def _requires(function: func.FuncOp) -> list[ops.RequireOp]:
    return [op for op in function.entry_block if isinstance(op, ops.RequireOp)]


def _needs(op: ir.OpView) -> list[Index]:
    """The values that the C for `op` mentions."""
    if isinstance(op, ops.WorkspaceOp):
        return [op.offset_bytes]
    if isinstance(op, ops.TensorMapOp):
        root = root_of(op.base)
        return [root, *extents_of(root), *strides_of(root), *extents_of(op.base), *op.upper]
    if isinstance(op, ops.AlignedOp):
        return [op.base, *strides_of(op.base)]
    if isinstance(op, ops.AliasOp):
        return [*op.operands, *(extent for tensor in op.tensors for extent in extents_of(tensor))]
    return list(op.operands)


def _slice(roots: Iterable[Index], known: Container[ir.Value] = ()) -> list[ir.Value]:
    """The values that `roots` depend on, and the roots, each after its operands. It leaves out the `known`."""
    ordered, seen = [], set()
    pending: list[tuple[Index, bool]] = [(root, False) for root in reversed(list(roots))]
    while pending:
        value, is_ready = pending.pop()
        if is_ready:
            ordered.append(value)
        elif not isinstance(value, int) and value not in seen and value not in known:
            seen.add(value)
            op = defining_op(value)
            pending += [(value, True), *((need, False) for need in reversed([] if op is None else _needs(op)))]
    return ordered


def _is_of_sizes(value: ir.Value, function: func.FuncOp) -> bool:
    sizes = set(sizes_of(function))
    return all(v in sizes or isinstance(defining_op(v), ops.ElemwiseOp | arith.ConstantOp) for v in _slice([value]))


class _Printer:
    """Prints a value just before its first use in a block, so that no variable goes unused."""

    def __init__(self, function: func.FuncOp, *, checked: bool):
        self.shared_bytes: dict[str, int] = {}
        self.chains: dict[scf.IfOp, int] = {}  # By the first `if` of each.
        self._function = function
        self._checked = checked
        self._fault_files = [] if checked else fault_files(function)
        self._lines: list[str] = []
        self._depth = 1
        self._variables = 0
        self._names = {value: f"call->sizes[{position}]" for position, value in enumerate(sizes_of(function))}
        self._computed: dict[str, str] = {}  # The variable in scope that holds each expression.
        self._scalars: dict[ir.Value, int] = {}
        signature = whole_signature_of(function)
        for parameter, value in parameters_of(function):
            if parameter.passing is Passing.SCALAR:
                self._scalars[value] = signature.inputs.index(parameter)
            elif parameter.passing is Passing.IN:
                self._names[value] = f"call->in[{signature.inputs.index(parameter)}]"
            elif parameter.is_tensor:
                self._names[value] = f"call->out[{signature.outputs.index(parameter)}]"

    @cached_property
    def _passed(self) -> set[ir.Value]:
        """What the arguments of the launches depend on."""
        launches = nested(self._function, gpu.LaunchFuncOp)
        return set(_slice(operand for op in launches for operand in op.kernelOperands))

    @property
    def text(self) -> str:
        return "\n".join(self._lines)

    def line(self, text: str) -> None:
        self._lines.append("  " * self._depth + text)

    def spell(self, value: Index) -> str:
        return literal(value, DType.I64) if isinstance(value, int) else self._names[value]

    def compute(self, values: Iterable[Index]) -> None:
        for value in _slice(values, self._names):
            self._define(value)

    def require(self, requires: Sequence[ops.RequireOp]) -> None:
        for op in requires:
            self.compute([op.condition])
            texts = ", ".join(map(spelling.string, (cite(op.location, self._function), op.message.value)))
            self.line(f"if (!{self.spell(op.condition)}) return refuse_condition(call, {texts});")

    def statements(self, block: ir.Block) -> None:
        for op in block:
            if isinstance(op, gpu.LaunchFuncOp):
                self._launch(op)
            elif isinstance(op, scf.IfOp):
                self._branch(op)
            elif isinstance(op, ops.SeqOp):
                self._loop(op)
            elif isinstance(op, ops.WorkspaceOp) and op.result in self._passed:
                self.compute([op.offset_bytes])  # Once, and not for each launch: it depends on every guard.
            else:
                declares = isinstance(op, ops.ShapeOp | ops.RequireOp | ops.ReserveOp | scf.YieldOp | func.ReturnOp)
                assert declares or (len(op.results) and not len(op.regions)), f"{op.operation.name} in host code"

    @contextmanager
    def _braces(self, head: str) -> Iterator[None]:
        outer = dict(self._names), dict(self._computed)
        self.line(f"{head} {{")
        self._depth += 1
        yield
        self._depth -= 1
        self.line("}")
        self._names, self._computed = outer

    def _new_variable(self, value: ir.Value) -> str:
        self._names[value] = f"v{self._variables}"
        self._variables += 1
        return self._names[value]

    def _define(self, value: ir.Value) -> None:
        op = defining_op(value)
        if op is None:
            name, dtype = self._new_variable(value), dtype_of(value.type)
            self.line(f"{spelling.scalar_type(dtype)} {name};")
            self.line(f"memcpy(&{name}, call->in[{self._scalars[value]}], sizeof {name});")
            if dtype is DType.BOOL:
                self.line(f"{name} = {name} != 0;")
        elif (number := literal_of(value)) is not None:
            self._names[value] = literal(number, dtype_of(value.type))
        elif isinstance(op, ops.MultiprocessorsOp):
            self._names[value] = "call->multiprocessors"
        elif isinstance(op, ops.PlaceOp):
            place = _fault_place(op, self._function)
            line = place.line * len(self._fault_files) + self._fault_files.index(PurePath(place.file).name)
            word = line * _FAULT_COLUMNS + min(place.column, _FAULT_COLUMNS - 1)
            self._names[value] = f"(int32_t){min(word, 2**32 - 1)}u"
        elif isinstance(op, ops.FaultWordOp):
            self._names[value] = "call->fault->on_device"
        elif isinstance(op, ops.AlignedOp):
            self.line(f"uint8_t {self._new_variable(value)} = {self._is_aligned(op.base, op.bytes.value)};")
        elif isinstance(op, ops.WorkspaceOp):
            self.line(f"void *{self._new_variable(value)} = in_workspace(call, {self.spell(op.offset_bytes)});")
        elif isinstance(op, ops.AliasOp):
            self._alias(op)
        elif isinstance(op, ops.TensorMapOp):
            self._encode(op)
        else:
            assert isinstance(op, ops.ElemwiseOp), f"{op.operation.name} in host code"
            operands, dtype = list(op.operands), dtype_of(value.type)
            checked = self._checked and is_index(value)
            spelt = [self.spell(operand) for operand in operands]
            text = expression(op.kind, spelt, dtype_of(operands[-1].type), dtype, checked=checked)
            type_ = spelling.scalar_type(dtype)
            converts = op.kind in (Kind.CAST, Kind.BITCAST) or dtype not in (DType.I64, DType.BOOL)
            text = f"({type_})({text})" if converts else text
            if (key := f"{type_} {text}") not in self._computed:
                self._computed[key] = self._new_variable(value)
                self.line(f"{type_} {self._computed[key]} = {text};")
            self._names[value] = self._computed[key]

    def _is_aligned(self, root: ir.Value, size_bytes: int) -> str:
        tests, element_bytes = [f"is_aligned({self.spell(root)}, {size_bytes})"], dtype_of(root.type).size_bytes
        if (strides := list(map(self.spell, strides_of(root)))) and size_bytes > element_bytes:
            tests += [f"is_aligned_stride({stride}, {element_bytes}, {size_bytes})" for stride in strides[:-1]]
            tests.append(f"{strides[-1]} == 1")
        return " && ".join(tests)

    def _alias(self, op: ops.AliasOp) -> None:
        def either(texts: Sequence[str]) -> str:
            return texts[0] if op.diverts is None else f"{self.spell(op.diverts)} ? {texts[1]} : {texts[0]}"

        def elements(buffer: ir.Value) -> str:
            share = "1.0" if dtype_of(buffer.type) is dtype_of(op.result.type) else "0.5"
            return " * ".join([share, *(f"as_count({self.spell(extent)})" for extent in extents_of(buffer))])

        place = spelling.string(cite(op.location, self._function))
        self.line(f"TRY(check_alias(call, {place}, {elements(op.result)}, {either(list(map(elements, op.tensors)))}));")
        self.line(f"void *{self._new_variable(op.result)} = {either(list(map(self.spell, op.tensors)))};")

    def _encode(self, op: ops.TensorMapOp) -> None:
        name, dtype = self._new_variable(op.result), dtype_of(op.base.type)
        kind = _MAP_TYPES.get(dtype, f"UINT{dtype.size_bytes * 8}")
        rooms = list(map(self.spell, extents_of(root := root_of(op.base))))
        strides = list(map(self.spell, strides_of(root))) or [
            " * ".join(["INT64_C(1)", *rooms[n + 1 :]]) for n in range(len(rooms))
        ]
        extents = [*map(self.spell, extents_of(op.base)), *strides]
        self.line(f"const int64_t {name}_extents[] = {{{', '.join(extents)}}};")
        self.line(f"const uint32_t {name}_box[] = {{{', '.join(map(str, op.box))}}};")
        self.line(f"TensorMapRoom {name}_room;")
        self.line(f"void *{name} = tensor_map_in(&{name}_room);")
        traversal = "NULL"
        if op.steps is not None:
            axes = [", ".join(map(self.spell, axis)) for axis in zip(op.steps, op.lower, op.upper, strict=True)]
            self.line(f"const Traversal {(traversal := f'{name}_axes')}[] = {{{{{'}, {'.join(axes)}}}}};")
        tensor = f"{self.spell(root)}, MAP_{kind}, {dtype.size_bytes}, {op.base.type.rank}, {name}_extents"
        sliced = choice_of(op, "sliced")
        tile = f"{name}_box, {_SWIZZLES[op.swizzle_bytes.value]}, {traversal if sliced is None else sliced}"
        self.line(f"TRY(encode_{'tensor' if sliced is None else 'sliced'}_map(call, {name}, {tensor}, {tile}));")

    def _branch(self, op: scf.IfOp) -> None:
        assert not len(op.results), "an scf.if in host code gives no value"
        if not _launches(op):
            return
        for head, block in zip((f"if ({self._guard(op)})", "else"), blocks_of(op), strict=False):
            with self._braces(head):
                self.statements(block)

    def _guard(self, op: scf.IfOp) -> str:
        """All the preferences of one guard have one bit. Those beyond the last bit are left as they are."""
        terms, bit = indices.terms_of(op.condition), sum(chain.bit_count() for chain in self.chains.values())
        wishes = list(filter(indices.is_preference, terms))
        if not wishes or bit == _MAX_PREFERENCES:
            self.compute([op.condition])
            return self.spell(op.condition)
        first = op
        while isinstance(outer := parent_of(first), scf.IfOp) and list(map(statements, blocks_of(outer)))[1:] == [
            [first]
        ]:
            first = outer
        self.chains[first] = self.chains.get(first, 0) | 1 << bit
        self.compute(terms)
        needs = [self.spell(term) for term in terms if term not in wishes]
        return " && ".join([*needs, f"preferred(call, {bit}, {' && '.join(map(self.spell, wishes))})"])

    def _loop(self, op: ops.SeqOp) -> None:
        assert op.until is None, "a loop in host code cannot read a flag"
        if not _launches(op):
            return
        self.compute(op.bounds)
        lower, upper, step = map(self.spell, op.bounds)
        index = self._new_variable(op.index)
        with self._braces(f"for (int64_t {index} = {lower}; {index} < {upper}; {index} = advance({index}, {step}))"):
            self.statements(op.body)

    def _launch(self, op: ir.OpView) -> None:
        kernel, operands = ir.SymbolRefAttr(op.attributes["kernel"]).value[-1], list(op.kernelOperands)
        shared = 0 if op.dynamicSharedMemorySize is None else literal_of(op.dynamicSharedMemorySize)
        assert isinstance(shared, int), "the size of a launch's shared memory is a constant"
        self.shared_bytes[kernel] = max(shared, self.shared_bytes.get(kernel, 0))
        self.compute([op.gridSizeX])
        with self._braces(f"if ({self.spell(op.gridSizeX)} > 0)"):
            # Tensor maps are encoded only here: one of an empty or misaligned tensor is an error.
            self.compute([op.blockSizeX, *operands])
            addresses = [self._address_of(operand, f"a{position}") for position, operand in enumerate(operands)]
            self.line(f"void *arguments[] = {{{', '.join(addresses) or 'NULL'}}};")
            geometry = f"{self.spell(op.gridSizeX)}, {self.spell(op.blockSizeX)}, {shared}"
            number = list(self.shared_bytes).index(kernel)
            self.line(f"TRY(launch_kernel(call, {number}, {geometry}, arguments)); /* {spelling.comment(kernel)} */")

    def _address_of(self, operand: ir.Value, copy: str) -> str:
        if isinstance(defining_op(operand), ops.TensorMapOp):
            return self.spell(operand)
        type_ = "void *" if is_buffer(operand) else spelling.scalar_type(dtype_of(operand.type)) + " "
        self.line(f"{type_}{copy} = {self.spell(operand)};")
        return f"&{copy}"


def _launches(op: ir.OpView) -> bool:
    return bool(nested(op, gpu.LaunchFuncOp))
