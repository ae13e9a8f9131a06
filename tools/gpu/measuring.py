"""Check a row's builds against `float64`, and time them and its peers in turn."""

import os
import statistics
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from math import prod
from typing import Any

import numpy as np
import torch

from texpr_mlir.base.dtypes import DType
from texpr_mlir.base.errors import LaunchError
from texpr_mlir.base.supervisor import announce
from texpr_mlir.files.manifest import Parameter, Passing
from texpr_mlir.runtime.program import Program
from texpr_mlir.runtime.staging import split_shapes
from texpr_mlir.runtime.values import numpy_type
from tools.bench.row import Row
from tools.bench.rows import ROWS
from tools.bench.sweeps import read_sweep
from tools.gpu import blobs, sharing
from tools.gpu.jobs import OWN, PROFILES, ROOT, SWEEPS, Job, part, stage_of
from tools.gpu.results import Record

DEVICE = "cuda"
# Many times the cache, and slow enough to clear that the replay is queued before the GPU reaches it.
FLUSH_BYTES = 512 * 2**20
_WARM_UPS, _LEAST_REPEATS, _REPEATS = 3, 9, 45
_TIMING_S = 0.5  # After which the least repeats will do.
_PYTORCH_S = 400  # For whatever PyTorch does first, which may be to compile.
_LEAST_FLUSH_US, _NAME_LENGTH = 100, 100
_F32_TOLERANCE = 5e-5  # Long sums stay below it, and TF32 does not.

Replay = Callable[[], object]


class Call:
    """One build of a row, with its shapes. Its `outputs` are those of the last launch."""

    def __init__(self, program: Program, sizes: Mapping[str, int], roundings: int = 1):
        self.signature, self.library = program.signature, program.library
        self._sizes, self._roundings = sizes, roundings
        parameters, results = self.signature.parameters, self.signature.results
        assert all(parameter.passing is not Passing.MUT for parameter in parameters), "replays must not change inputs"
        ordered = [sizes[name] for name in self.signature.sizes]
        self._shapes = self.library.input_shapes(ordered, sum(parameter.shape_entries for parameter in parameters))
        self._shape_of, self.outputs = split_shapes(parameters, self._shapes), list[Any]()
        if not self.signature.allocates:
            made = self.library.output_shapes(self._shapes, sum(result.shape_entries for result in results))
            self._shape_of |= split_shapes(results, made)

    def random(self, parameter: Parameter, given: Mapping[str, Any]) -> Any:
        if not parameter.is_tensor:
            return self._sizes.get(parameter.name, 1)
        if parameter.name in given:
            return torch.as_tensor(given[parameter.name], device=DEVICE).to(_type_of(parameter))
        if parameter.dtype.is_packed:
            return torch.randint(256, parameter.as_stored(self._shape_of[parameter.name])[0], device=DEVICE).byte()
        values = torch.randn(self._shape_of[parameter.name], device=DEVICE)
        return values > 0 if parameter.dtype is DType.BOOL else values.to(_type_of(parameter))

    def prepared(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> Replay:
        """`inputs` has one for each parameter. All builds write the same `outputs`, so that none has better memory."""
        arguments = [
            value.data_ptr() if parameter.is_tensor else np.array(value, numpy_type(parameter.dtype)).tobytes()
            for parameter, value in zip(self.signature.parameters, inputs, strict=True)
            if parameter.passing is not Passing.SIZE
        ]
        if self.signature.allocates:
            return partial(self._launch_allocating, arguments)
        self.outputs, self._workspace = list(outputs), _bytes(self.library.workspace_exact(self._shapes))
        addresses, workspace = [output.data_ptr() for output in outputs], self._workspace.data_ptr()
        return captured(lambda: self.library.launch(self._shapes, arguments, addresses, workspace, _stream()))

    def _launch_allocating(self, arguments: Sequence[int | bytes]) -> None:
        """It waits for the GPU, so no graph can hold it, and its time includes that of Python."""
        held, results = dict[int, Any](), self.signature.results

        def allocate(size_bytes: int) -> int:
            memory = _bytes(size_bytes)
            held[memory.data_ptr()] = memory
            return memory.data_ptr()

        made = self.library.launch_with((allocate, held.pop), self._shapes, arguments, [], results, _stream())
        self.outputs = [
            held[address][: prod(shape) * result.dtype.size_bytes].view(_type_of(result)).reshape(shape)
            for result, (shape, address) in zip(results, made, strict=True)
        ]

    def check(self, replay: Replay, expected: Sequence[Any], least_scale: float) -> Record:
        for output in self.outputs:
            output.view(-1).view(torch.uint8).fill_(0xFF)  # NaNs, to show what is never written.
        replay()
        self.library.fault(_stream())
        found = [_compare(*pair, least_scale, self._roundings) for pair in zip(self.outputs, expected, strict=True)]
        return next((each for each in found if "failure" in each), None) or max(found, key=lambda each: each["error"])


def _type_of(parameter: Parameter) -> Any:
    return getattr(torch, parameter.dtype.numpy_name)


def _bytes(count: int) -> Any:
    return torch.empty(count, dtype=torch.uint8, device=DEVICE)


def _stream() -> int:
    return torch.cuda.current_stream().cuda_stream


def captured(call: Replay) -> Replay:
    for _ in range(2):  # Loading, compiling and cuBLAS's first allocation must not be captured.
        call()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=torch.cuda.current_stream()):
        call()
    return graph.replay


def _compare(output: Any, right: Any, least_scale: float, roundings: int = 1) -> Record:
    """Both the worst error and the norm of the errors count: a softmax's largest value says little of the rest."""
    if output.shape != right.shape:
        return {"failure": f"the shape is {list(output.shape)}, not {list(right.shape)}"}
    allowed = max(_F32_TOLERANCE, roundings * torch.finfo(output.dtype).eps) if output.is_floating_point() else 0
    errors = (output.double() - (right := right.double())).abs_()
    largest, norm = (max(value.item(), least_scale) for value in (right.abs().max(), torch.linalg.vector_norm(right)))
    worst, overall = errors.max().item() / largest, torch.linalg.vector_norm(errors).item() / norm
    if not worst <= allowed:
        wrong = ~(errors <= allowed * largest)
        first = [int(i) for i in np.unravel_index(wrong.reshape(-1).to(torch.uint8).argmax().item(), wrong.shape)]
        count = f"{wrong.sum().item()} of {wrong.numel()} elements are wrong"
        return {"failure": f"{count}, first at {first}; the error is {worst:.3g} of the largest value"}
    if not overall <= allowed:
        return {"failure": f"the norm of the errors is {overall:.3g} of the result's"}
    return {"error": float(f"{max(worst, overall):.3g}")}


def time_in_turn(replays: Mapping[str, Replay]) -> dict[str, Record]:
    flush, times_us = _bytes(FLUSH_BYTES), {label: list[float]() for label in replays}
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    enough = time.monotonic() + _TIMING_S
    for done in range(_WARM_UPS + _REPEATS):
        if done >= _WARM_UPS + _LEAST_REPEATS and time.monotonic() > enough:
            break
        for label, replay in replays.items():
            announce(part(label))
            flush.zero_()
            start.record()
            replay()
            end.record()
            end.synchronize()
            times_us[label].append(1000 * start.elapsed_time(end))
    figures = {"median_us": statistics.median, "min_us": min, "max_us": max}
    found = {label: {k: round(of(t[_WARM_UPS:]), 2) for k, of in figures.items()} for label, t in times_us.items()}
    for label, launches in _launches(replays, flush).items() if os.environ.get(PROFILES) else ():
        found[label]["launches"] = launches
    return found


def _launches(replays: Mapping[str, Replay], flush: Any) -> dict[str, list[tuple[str, float, float]]]:
    """The name, start and length in µs of each kernel of one replay. The flushes mark where one replay ends."""
    announce("profiling", _PYTORCH_S)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        for replay in replays.values():
            flush.bitwise_not_()
            replay()
            torch.cuda.synchronize()
    events = (event for event in profile.events() if event.device_type == torch.autograd.DeviceType.CUDA)
    groups, origin = list[list[tuple[str, float, float]]](), 0.0
    for event in sorted(events, key=lambda event: event.time_range.start):
        if "bitwise_not_kernel" in event.name and event.time_range.elapsed_us() > _LEAST_FLUSH_US:
            groups.append([])
        elif groups:
            origin = origin if groups[-1] else event.time_range.start
            times = event.time_range.start - origin, event.time_range.elapsed_us()
            groups[-1].append((event.name[:_NAME_LENGTH], round(times[0], 1), round(times[1], 1)))
    return dict(zip(replays, groups, strict=False))


def peers_of(row: Row) -> Iterator[tuple[str, Callable[..., Any]]]:
    yield from (row.peers or {"eager": row.peer}).items()
    if row.compiles:
        yield "torch.compile", torch.compile(row.peer, dynamic=False)


@cache
def start_pytorch() -> dict[str, Row]:
    torch.set_grad_enabled(False)
    torch.cuda.set_stream(torch.cuda.Stream())  # The default stream cannot be captured.
    # The libraries take seconds to load, which no other worker should wait for.
    for dtype in (torch.float64, torch.bfloat16):
        image = torch.ones(1, 8, 8, 8, dtype=dtype, device=DEVICE)
        torch.nn.functional.conv2d(image @ image, image)
    if os.environ.get(PROFILES):
        _launches({}, None)
    swept = [row for path in sorted((ROOT / SWEEPS).glob("*")) for row in read_sweep(path)]
    return {row.name: row for row in (*ROWS, *swept)}


@contextmanager
def alone_but_to_compile() -> Iterator[None]:
    """Others have the GPU while `torch.compile` compiles. It tunes its kernels later, in their first call."""

    def leave(_: object = None) -> None:
        torch.cuda.synchronize()
        torch.cuda.empty_cache()
        sharing.leave()

    torch.compiler.reset()
    torch._dynamo.on_compile_start(leave)
    torch._dynamo.on_compile_end(lambda _: sharing.take())
    with sharing.the_gpu(alone=True):
        yield
        leave()


def measure(job: Job, *, is_small: bool = False) -> Record:
    row, without = start_pytorch()[job["row"]], job.get("without", {})
    row = replace(row, sizes=job["small"]) if is_small else row
    ours = {label: {"failure": without[label]} for label in job["programs"] if label in without}
    peers = {label: {"failure": cause} for label, cause in without.items() if label not in ours}
    left = {label: key for label, key in job["programs"].items() if label not in ours}
    if calls := {label: Call(blobs.load(key), row.sizes, row.roundings) for label, key in left.items()}:
        announce("drawing the inputs", _PYTORCH_S)
        given = row.data(row.sizes)
        with alone_but_to_compile():
            _measure(row, given, calls, ours, None if stage_of(job["name"]) == "plans" else peers)
    failures = [f"{label}: " * (label != OWN) + each["failure"] for label, each in ours.items() if "failure" in each]
    ranked = {label: ours[label] for label in job["programs"]}  # As the cost model ranks them.
    return {"failures": failures, "ours": ranked, "peers": peers, "torch": str(torch.__version__)}


def _measure(
    row: Row,
    given: Mapping[str, Any],
    calls: Mapping[str, Call],
    ours: dict[str, Record],
    peers: dict[str, Record] | None,
) -> None:
    """It adds to `ours` and `peers`. The peers compile first, while this worker holds the least memory."""
    torch.manual_seed(0)
    first, working = next(iter(calls.values())), {}
    inputs = [first.random(parameter, given) for parameter in first.signature.parameters]
    torch.backends.cudnn.benchmark = True
    for label, peer in peers_of(row) if peers is not None else ():
        if label not in peers:
            announce(part(label), _PYTORCH_S)
            try:
                peer(*inputs)
            except Exception as error:  # Whatever it is, it is not ours.
                peers[label] = {"failure": f"{type(error).__name__}: {error}"[:500]}
            else:
                working[label] = partial(peer, *inputs)
            torch.cuda.synchronize()

    announce("PyTorch's answer in float64", _PYTORCH_S)
    outputs = [] if first.signature.allocates else [first.random(result, {}) for result in first.signature.results]
    torch.backends.cudnn.benchmark = False
    expected = row.peer(*(value.double() if torch.is_tensor(value) else value for value in inputs))
    expected = expected if isinstance(expected, tuple) else (expected,)
    # A lone sum may come out near 0 by chance, and its rounding goes by its terms.
    least_scale = inputs[0].numel() ** 0.5 if all(right.numel() == 1 for right in expected) else 1e-30
    torch.cuda.synchronize()
    torch.backends.cudnn.benchmark = True

    replays = {}
    for label, call in calls.items():
        announce(part(label))
        try:
            replays[label] = call.prepared(inputs, outputs)
            ours[label] = call.check(replays[label], expected, least_scale)
        except LaunchError as error:
            torch.cuda.synchronize()  # If it was more than a refusal, this ends the worker.
            ours[label] = {"failure": str(error)}
    replays = {label: replay for label, replay in replays.items() if "failure" not in ours[label]}
    for label, peer in working.items() if replays else ():
        announce(part(label), _PYTORCH_S)
        replays[label] = peer if first.signature.allocates else captured(peer)

    for label, times in time_in_turn(replays).items():
        if label in calls:  # A race may show only in a later replay.
            announce(part(label))
            ours[label] = (again := calls[label].check(replays[label], expected, least_scale)) | (
                {} if "failure" in again else times
            )
        else:
            peers[label] = times
