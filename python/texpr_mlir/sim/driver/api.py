"""The driver, as one process sees it. Each `do_NAME` answers the request `NAME` of `native/libcuda.c`.

Work runs when it is queued, so all streams are in order with each other.
"""

import os
import struct
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from texpr_mlir.sim.driver.handles import Context, Event, Function, Graph, Handles, Library, Stream, Work
from texpr_mlir.sim.driver.images import Images
from texpr_mlir.sim.driver.limits import cluster_problem, device_attributes, launch_problem
from texpr_mlir.sim.driver.status import Refusal, Status
from texpr_mlir.sim.faults import Fault
from texpr_mlir.sim.kernel import load_kernel
from texpr_mlir.sim.launch import Machine
from texpr_mlir.sim.machine.grid import Grid
from texpr_mlir.sim.machine.memory import MEMORY_BYTES
from texpr_mlir.sim.machine.variables import allocate_variables
from texpr_mlir.sim.tensor_map import MAP_ALIGNMENT_BYTES, TensorMap

_DEFAULT_STREAMS = (0, 1, 2)  # The null stream, CU_STREAM_LEGACY and CU_STREAM_PER_THREAD.
_MAX_DYNAMIC_SHARED_SIZE_BYTES, _PREFERRED_SHARED_MEMORY_CARVEOUT = 8, 9
_CAPTURE_MODE_RELAXED = 2
_ELF_ABI_VERSION = 8  # The byte of a cubin that tells its format. CUDA 13 writes version 8.
_FAULT_RECORD_BYTES, _FAULT_LABEL, _FAULT_COLUMNS = 512, b"texpr fault in ", 4096  # As in the stub's faults.c.


class Driver:
    """`report` is given each fault, as a message."""

    def __init__(self, machine: Machine, bundles: Path, report: Callable[[str], None]):
        self._machine = machine
        self._memory = machine.memory
        self._gpu = machine.gpu
        self._images = Images(bundles)
        self._report = report
        self._handles = Handles()
        self._primary: dict[int, int] = {}
        self._strict_captures: list[Graph] = []
        self._initialised = False
        self._current = 0
        self._data = self._reply = b""

    def answer(self, name: str, context: int, words: Sequence[int], data: bytes) -> tuple[Status, Sequence[int], bytes]:
        self._current, self._data, self._reply = context, data, b""
        try:
            if not self._initialised and name not in ("init", "driver_version"):
                raise Refusal(Status.NOT_INITIALIZED)
            result = getattr(self, f"do_{name}")(*words)
        except Refusal as refusal:
            if refusal.reason:
                self._report(f"error: {refusal.reason}")
            return refusal.status, (), b""
        except Fault as fault:
            self._report(str(fault))
            return Status.INVALID_IMAGE if name in ("load_library", "kernel") else Status.INVALID_VALUE, (), b""
        return Status.SUCCESS, (result,) if isinstance(result, int) else result or (), self._reply

    def close(self) -> None:
        for context in self._handles.all(Context):
            self._free_all(context)

    # Devices and contexts.

    def do_init(self, flags: int) -> None:
        if flags or not self._gpu.devices:
            raise Refusal(Status.INVALID_VALUE if flags else Status.NO_DEVICE)
        self._initialised = True

    def do_driver_version(self) -> int:
        return self._gpu.driver_version

    def do_device_count(self) -> int:
        return self._gpu.devices

    def do_device(self, ordinal: int) -> int:
        if ordinal >= self._gpu.devices:
            raise Refusal(Status.INVALID_DEVICE)
        return ordinal

    def do_device_name(self, length: int, device: int) -> None:
        self.do_device(device)
        self._reply = f"TExpr simulator ({self._gpu.arch})".encode()[: length - 1] + b"\0"

    def do_device_attribute(self, which: int, device: int) -> int:
        self.do_device(device)
        if (value := device_attributes(self._gpu).get(which)) is None:
            raise Refusal(Status.INVALID_VALUE)
        return value

    def do_create_context(self, device: int) -> int:
        return self._handles.add(Context(self.do_device(device)))

    def do_destroy_context(self, handle: int) -> None:
        if handle in self._primary.values():
            raise Refusal(Status.INVALID_CONTEXT)
        self._free_all(self._handles.remove(handle, Context, Status.INVALID_CONTEXT))

    def do_retain_primary(self, device: int) -> int:
        if device not in self._primary:
            self._primary[device] = self.do_create_context(device)
        self._handles.get(self._primary[device], Context).retains += 1
        return self._primary[device]

    def do_release_primary(self, device: int) -> None:
        context = self._handles.get(self._primary.get(self.do_device(device), 0), Context, Status.INVALID_CONTEXT)
        if not context.retains:
            raise Refusal(Status.INVALID_CONTEXT)
        context.retains -= 1
        if not context.retains:
            self.do_reset_primary(device)

    def do_reset_primary(self, device: int) -> None:
        if handle := self._primary.get(self.do_device(device)):
            context = self._handles.get(handle, Context)
            self._free_all(context)
            self._handles.put(handle, Context(device, retains=context.retains))

    def do_current_context(self) -> int:
        return self._current

    def do_context_device(self, handle: int) -> int:
        return self._context(handle).device

    def do_context_id(self, handle: int) -> int:
        return self._context(handle).id

    def do_synchronize_context(self, handle: int) -> None:
        context = self._working(self._context(handle))
        for stream in self._handles.all(Stream):
            if stream.context is context:
                _forbid_during(stream.capture)

    def _context(self, handle: int = 0) -> Context:
        missing = Status.CONTEXT_IS_DESTROYED if self._current and not handle else Status.INVALID_CONTEXT
        return self._handles.get(handle or self._current, Context, missing)

    def _working(self, context: Context) -> Context:
        if context.failed:
            raise Refusal(Status.LAUNCH_FAILED)
        return context

    def _free_all(self, context: Context) -> None:
        for address, data in context.mapped.values():
            if fault := _unread_fault(data[:_FAULT_RECORD_BYTES].tobytes()):
                self._report(fault)
            self._memory.free(address)
        for address in context.allocations.union(*(each.values() for each in context.variables.values())):
            self._memory.free(address)

    # Libraries and launches.

    def do_load_library(self) -> int:
        if not self._data.startswith(b"\x7fELF"):
            raise Refusal(Status.INVALID_IMAGE, "the simulator loads only cubins from bundles")
        least_driver_version = 13000 if self._data[_ELF_ABI_VERSION] >= 8 else 12000
        return self._handles.add(Library(self._images.module_for(self._data), least_driver_version))

    def do_unload_library(self, handle: int) -> None:
        library = self._handles.remove(handle, Library)
        for kernel in library.kernels.values():
            self._handles.remove(kernel, Function)
        for context in self._handles.all(Context):
            for address in context.variables.pop(library, {}).values():
                self._memory.free(address)

    def _library(self, handle: int) -> Library:
        library = self._handles.get(handle, Library)
        if not self._gpu.runs(library.module.target):
            raise Refusal(Status.NO_BINARY_FOR_GPU)
        if self._gpu.driver_version < library.least_driver_version:
            raise Refusal(Status.INVALID_IMAGE)
        return library

    def do_kernel(self, handle: int) -> int:
        library, name = self._library(handle), self._data.decode(errors="replace")
        if name not in library.module.functions or not library.module.functions[name].is_entry:
            raise Refusal(Status.NOT_FOUND)
        if name not in library.kernels:
            library.kernels[name] = self._handles.add(Function(library, load_kernel(library.module, name)))
        return library.kernels[name]

    def do_variable(self, handle: int) -> tuple[int, int]:
        library, name = self._library(handle), self._data.decode(errors="replace")
        if (address := self._variables(self._context(), library).get(name)) is None:
            raise Refusal(Status.NOT_FOUND)
        return address, library.module.variables[name].size_bytes

    def _variables(self, context: Context, library: Library) -> dict[str, int]:
        if library not in context.variables:
            context.variables[library] = allocate_variables(library.module, self._memory)
        return context.variables[library]

    def do_function(self, handle: int) -> int:
        self._context()
        self._handles.get(handle, Function)
        return handle

    def do_set_attribute(self, handle: int, which: int, value: int, device: int) -> None:
        function = self._handles.get(handle, Function)
        program = function.kernel.program
        if which == _MAX_DYNAMIC_SHARED_SIZE_BYTES:
            if (total := value + program.static_shared_bytes) > self._gpu.most_shared_bytes:
                reason = f"`{program.name}` asks for {total} bytes of shared memory, and a block may have"
                raise Refusal(Status.INVALID_VALUE, f"{reason} {self._gpu.most_shared_bytes}")
            function.opted_in_bytes[self.do_device(device)] = value
        elif which != _PREFERRED_SHARED_MEMORY_CARVEOUT:
            raise Refusal(Status.INVALID_VALUE)

    def do_parameters(self, handle: int) -> tuple[int, int]:
        program = self._handles.get(handle, Function).kernel.program
        if program.parameter_bytes > 32764:
            raise Refusal(Status.INVALID_VALUE, f"`{program.name}` has {program.parameter_bytes} bytes of parameters")
        self._reply = b"".join(struct.pack("<II", *parameter) for parameter in program.parameters)
        return len(program.parameters), program.parameter_bytes

    def do_launch(self, handle: int, *words: int) -> None:
        blocks_x, blocks_y, blocks_z, threads_x, threads_y, threads_z, shared_bytes, stream_handle, overlaps = words
        grid = Grid((blocks_x, blocks_y, blocks_z), (threads_x, threads_y, threads_z), shared_bytes, bool(overlaps))
        function, stream, parameters = self._handles.get(handle, Function), self._stream(stream_handle), self._data
        context, program = stream.context, function.kernel.program
        if problem := launch_problem(program, grid, function.opted_in_bytes.get(context.device)):
            raise Refusal(Status.INVALID_VALUE, f"the driver refuses to launch `{program.name}`: {problem}")
        if problem := cluster_problem(program, grid):
            raise Refusal(Status.INVALID_CLUSTER_SIZE, f"the driver refuses to launch `{program.name}`: {problem}")

        def run() -> None:
            try:
                if not context.failed:
                    self._machine.run(function.kernel, grid, parameters, self._variables(context, function.library))
            except Fault as fault:
                context.failed = True  # As on hardware, the launch succeeds and the next call fails.
                self._report(str(fault))

        self._queue(stream, run)

    def do_encode_tensor_map(self, address: int, data_type: int, rank: int, base: int, *words: int) -> None:
        interleave, swizzle, promotion, fill, *dimensions = words
        if self._gpu.capability < (9, 0) or interleave:
            raise Refusal(
                Status.NOT_SUPPORTED, "the simulator has tensor maps only from sm_90a on, and none interleaved"
            )
        try:
            if address % MAP_ALIGNMENT_BYTES:
                raise ValueError(f"its storage must be aligned to {MAP_ALIGNMENT_BYTES} bytes")
            if rank > 5 or promotion > 3 or fill > 1:
                raise ValueError(f"the rank {rank}, the L2 promotion {promotion} or the fill {fill} does not exist")
            extents, strides, box, steps = (tuple(dimensions[field::4]) for field in range(4))
            corners = tuple(struct.iter_unpack("2i", self._data))[: max(rank - 2, 0)] if self._data else None
            self._reply = TensorMap(
                data_type, swizzle, bool(fill), base, extents, strides, box, steps, corners
            ).encode()
        except ValueError as error:
            raise Refusal(Status.INVALID_VALUE, f"the driver refuses a tensor map: {error}") from None

    # Memory.

    def _allocating(self, capture_mode: int) -> Context:
        context = self._working(self._context())
        for capture in self._strict_captures if capture_mode != _CAPTURE_MODE_RELAXED else ():
            _forbid_during(capture)
        return context

    def do_map_host(self, host_address: int, capture_mode: int) -> None:
        context, data = self._allocating(capture_mode), np.memmap(os.fsdecode(self._data))
        context.mapped[host_address] = self._memory.allocate(len(data), data), data

    def _mapping(self, host_address: int) -> Context:
        for context in self._handles.all(Context):
            if host_address in context.mapped:
                return context
        raise Refusal(Status.INVALID_VALUE)

    def do_mapped_address(self, host_address: int) -> int:
        return self._mapping(host_address).mapped[host_address][0]

    def do_unmap_host(self, host_address: int) -> None:
        self._memory.free(self._mapping(host_address).mapped.pop(host_address)[0])

    def do_allocate(self, size_bytes: int, capture_mode: int) -> int:
        context = self._allocating(capture_mode)
        if not size_bytes:
            raise Refusal(Status.INVALID_VALUE)
        try:
            address = self._memory.allocate(size_bytes)
        except MemoryError:
            raise Refusal(Status.OUT_OF_MEMORY) from None
        context.allocations.add(address)
        return address

    def do_memory_info(self) -> tuple[int, int]:
        self._context()
        return self._memory.free_bytes, MEMORY_BYTES

    def do_device_memory(self, device: int) -> int:
        self.do_device(device)
        return MEMORY_BYTES

    def do_free(self, address: int) -> None:
        owners = [context for context in self._handles.all(Context) if address in context.allocations]
        if address and not owners:
            raise Refusal(Status.INVALID_VALUE)
        for context in owners:
            context.allocations.remove(address)
            self._memory.free(address)

    def do_write(self, address: int, stream: int) -> None:
        self._memory.span(address, len(data := self._data))
        self._queue(self._stream(stream), lambda: self._memory.write(address, data))

    def do_read(self, address: int, size_bytes: int, stream: int) -> None:
        self.do_synchronize_stream(stream)
        self._reply = self._memory.read(address, size_bytes)

    def do_copy(self, to: int, source: int, size_bytes: int, stream: int) -> None:
        for address in (to, source):
            self._memory.span(address, size_bytes)
        self._queue(self._stream(stream), lambda: self._memory.copy(to, source, size_bytes))

    def do_fill(self, address: int, value: int, element_bytes: int, count: int, stream: int) -> None:
        if address % element_bytes:
            raise Refusal(Status.INVALID_VALUE)
        self._memory.span(address, element_bytes * count)
        element = value.to_bytes(element_bytes, "little")
        self._queue(self._stream(stream), lambda: self._memory.fill(address, element, count))

    # Streams, events and graphs.

    def _stream(self, handle: int) -> Stream:
        return Stream(self._context()) if handle in _DEFAULT_STREAMS else self._handles.get(handle, Stream)

    def _queue(self, stream: Stream, work: Work) -> None:
        self._working(stream.context)
        if stream.capture is None:
            work()
        elif stream.capture.invalidated:
            raise Refusal(Status.STREAM_CAPTURE_INVALIDATED)
        else:
            stream.capture.work.append(work)

    def do_create_stream(self, flags: int) -> int:
        if flags > 1:
            raise Refusal(Status.INVALID_VALUE)
        return self._handles.add(Stream(self._context()))

    def do_destroy_stream(self, handle: int) -> None:
        self._handles.remove(handle, Stream)

    def do_synchronize_stream(self, handle: int) -> None:
        stream = self._stream(handle)
        self._working(stream.context)
        _forbid_during(stream.capture)

    def do_create_event(self) -> int:
        self._context()
        return self._handles.add(Event())

    def do_destroy_event(self, handle: int) -> None:
        self._handles.remove(handle, Event)

    def do_record_event(self, handle: int, stream: int) -> None:
        event = self._handles.get(handle, Event)
        self._queue(self._stream(stream), lambda: setattr(event, "seconds", time.monotonic()))

    def do_wait_for_event(self, handle: int, stream: int) -> None:
        self._handles.get(handle, Event)
        self._working(self._stream(stream).context)

    def do_elapsed_time(self, *handles: int) -> None:
        start, end = (self._handles.get(handle, Event).seconds for handle in handles)
        if start is None or end is None:
            raise Refusal(Status.INVALID_HANDLE)
        self._reply = struct.pack("f", 1000 * (end - start))

    def do_capture_status(self, handle: int) -> int:
        capture = self._stream(handle).capture
        return 0 if capture is None else 1 + capture.invalidated

    def do_begin_capture(self, handle: int, mode: int) -> None:
        stream = self._stream(handle)
        if handle in _DEFAULT_STREAMS or stream.capture:
            raise Refusal(Status.ILLEGAL_STATE if stream.capture else Status.STREAM_CAPTURE_UNSUPPORTED)
        stream.capture = Graph()
        if mode != _CAPTURE_MODE_RELAXED:
            self._strict_captures.append(stream.capture)

    def do_end_capture(self, handle: int) -> int:
        stream = self._stream(handle)
        graph, stream.capture = stream.capture, None
        self._strict_captures = [capture for capture in self._strict_captures if capture is not graph]
        if graph is None or graph.invalidated:
            raise Refusal(Status.STREAM_CAPTURE_INVALIDATED if graph else Status.ILLEGAL_STATE)
        return self._handles.add(graph)

    def do_instantiate_graph(self, handle: int) -> int:
        return self._handles.add(self._handles.get(handle, Graph, Status.INVALID_VALUE))

    def do_launch_graph(self, handle: int, stream: int) -> None:
        for work in self._handles.get(handle, Graph, Status.INVALID_VALUE).work:
            self._queue(self._stream(stream), work)

    def do_destroy_graph(self, handle: int) -> None:
        self._handles.remove(handle, Graph, Status.INVALID_VALUE)


def _unread_fault(record: bytes) -> str | None:
    word, label = int.from_bytes(record[:4], "little"), record[4:].partition(b"\0")[0]
    if not word or not label.startswith(_FAULT_LABEL):
        return None
    files = label.removeprefix(_FAULT_LABEL).decode(errors="replace").split("/")
    (line, file), column = divmod(word // _FAULT_COLUMNS, len(files)), word % _FAULT_COLUMNS
    return (
        f"{files[file]}:{line}:{column}: error: an index is out of bounds"
        "\nnote: the application never learnt of it"
        "\nhelp: call the program's `fault` or `poll` before using its results"
    )


def _forbid_during(capture: Graph | None) -> None:
    if capture:
        capture.invalidated = True
        raise Refusal(Status.STREAM_CAPTURE_UNSUPPORTED)
