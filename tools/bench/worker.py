"""Check and time rows in one process: ours and the peers in turn, each as a graph replay after a flush of the L2."""

import statistics
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

import texpr_mlir as texpr
from texpr_mlir.dtypes import DType
from texpr_mlir.manifest import Parameter, Passing
from texpr_mlir.runtime.program import Program
from texpr_mlir.runtime.staging import split_shapes
from texpr_mlir.runtime.values import numpy_type
from texpr_mlir.supervisor import announce, work
from tools.bench.row import Row
from tools.bench.rows import select

# Many times the cache, and slow enough to clear that the replay is queued before the GPU reaches it.
FLUSH_BYTES = 512 * 2**20
WARM_UPS = 5
F32_TOLERANCE = 5e-5  # Of the largest value. Long sums stay below it, and TF32 does not.


class Candidate:
    """One build of a row, with its shapes."""

    def __init__(self, program: Program, row: Row):
        self.signature, self.library = program.signature, program.library
        parameters, results = self.signature.parameters, self.signature.results
        assert all(parameter.passing is not Passing.MUT for parameter in parameters), "replays must not change inputs"
        sizes = [row.sizes[name] for name in self.signature.sizes]
        self.shapes = self.library.input_shapes(sizes, sum(parameter.shape_entries for parameter in parameters))
        self.program, self.shape_of = program, split_shapes(parameters, self.shapes)
        if not self.signature.allocates:
            out_shapes = self.library.output_shapes(self.shapes, sum(result.shape_entries for result in results))
            self.shape_of |= split_shapes(results, out_shapes)
            self.workspace = torch.empty(self.library.workspace_bytes(self.shapes), dtype=torch.uint8, device="cuda")

    def random(self, parameter: Parameter) -> Any:
        if not parameter.is_tensor:
            return 1
        shape = self.shape_of[parameter.name]
        values = torch.randn(shape, device="cuda")
        return values > 0 if parameter.dtype is DType.BOOL else values.to(getattr(torch, parameter.dtype.numpy_name))

    def launch(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        arguments = [
            value.data_ptr() if parameter.is_tensor else np.array(value, numpy_type(parameter.dtype)).tobytes()
            for parameter, value in zip(self.signature.inputs, inputs, strict=True)
        ]
        addresses = [output.data_ptr() for output in outputs]
        stream = torch.cuda.current_stream().cuda_stream
        self.library.launch(self.shapes, arguments, addresses, self.workspace.data_ptr(), stream)


class Uncaptured:
    """In place of a graph, for a call that waits for the GPU. Its time includes that of Python."""

    def __init__(self, call: Callable[..., Any], *arguments: Any):
        self.replay = partial(call, *arguments)


def capture(call: Callable[..., Any], *arguments: Any) -> Any:
    for _ in range(2):  # Loading, compiling and cuBLAS's first allocation must not be captured.
        call(*arguments)
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
        call(*arguments)
    return graph


def check(graph: Any, outputs: Sequence[Any], expected: Sequence[Any]) -> dict[str, Any]:
    for output in outputs:
        output.view(-1).view(torch.uint8).fill_(0xFF)  # NaNs, to show what is never written.
    graph.replay()
    return compare(outputs, expected)


def compare(outputs: Sequence[Any], expected: Sequence[Any]) -> dict[str, Any]:
    worst = 0.0
    for output, right in zip(outputs, expected, strict=True):
        if output.shape != right.shape:
            return {"failure": f"the shape is {list(output.shape)}, not {list(right.shape)}"}
        errors = (output.double() - right).abs() / right.abs().max()
        error = errors.max().item()
        allowed = max(F32_TOLERANCE, torch.finfo(output.dtype).eps) if output.is_floating_point() else 0
        if not error <= allowed:
            wrong = ~(errors <= allowed)
            first = [int(i) for i in np.unravel_index(wrong.reshape(-1).to(torch.uint8).argmax().item(), wrong.shape)]
            count = f"{wrong.sum().item()} of {wrong.numel()} elements are wrong"
            return {"failure": f"{count}, first at {first}; the error is {error:.3g} of the largest value"}
        worst = max(worst, error)
    return {"error": worst}


def time_in_turn(graphs: dict[str, Any], repeats: int) -> dict[str, dict[str, float]]:
    flush = torch.empty(FLUSH_BYTES, dtype=torch.uint8, device="cuda")
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    times_us: dict[str, list[float]] = {label: [] for label in graphs}
    labels = list(graphs)
    for _ in range(WARM_UPS + repeats):
        for label in labels:
            flush.zero_()
            start.record()
            graphs[label].replay()
            end.record()
            end.synchronize()
            times_us[label].append(1000 * start.elapsed_time(end))
        announce("timing")
    kept = {label: times[WARM_UPS:] for label, times in times_us.items()}
    return {label: {"median_us": statistics.median(t), "min_us": min(t), "max_us": max(t)} for label, t in kept.items()}


def measure_row(job: dict[str, Any]) -> dict[str, Any]:
    row = next(row for row in select(["*"], list(map(Path, job["sweeps"]))) if row.name == job["row"])
    candidates = {}
    for folder in job["folders"]:
        announce(folder)
        candidates[folder] = Candidate(texpr.load(Path(folder, row.name)), row)

    announce("peers")
    torch.manual_seed(0)
    first = candidates[job["folders"][0]]
    inputs = [first.random(parameter) for parameter in first.signature.inputs]
    allocates = first.signature.allocates
    outputs = [] if allocates else [first.random(result) for result in first.signature.results]
    expected = row.peer(*(value.double() if torch.is_tensor(value) else value for value in inputs))
    expected = expected if isinstance(expected, tuple) else (expected,)
    peers = {"eager": row.peer}
    if job["compile"]:
        torch.compiler.reset()
        peers["torch.compile"] = torch.compile(row.peer, dynamic=False)
    graphs = {label: (Uncaptured if allocates else capture)(peer, *inputs) for label, peer in peers.items()}

    ours = {}
    for folder, candidate in candidates.items():
        announce(folder)
        if allocates:
            graph = Uncaptured(candidate.program, *inputs)
            ours[folder] = compare(made if isinstance(made := graph.replay(), tuple) else (made,), expected)
        else:
            graph = capture(candidate.launch, inputs, outputs)
            ours[folder] = check(graph, outputs, expected)
        if "failure" not in ours[folder]:
            graphs[folder] = graph

    announce("timing")
    times = time_in_turn(graphs, job["repeats"])
    best_us = min(times[label]["median_us"] for label in peers)
    for folder in ours.keys() & times.keys():
        ours[folder] |= times[folder] | {"ratio": best_us / times[folder]["median_us"]}
    machine = {"gpu": torch.cuda.get_device_name(), "torch": f"PyTorch {torch.__version__}"}
    return {"machine": machine, "peers": {label: times[label] for label in peers}, "ours": ours}


def main() -> None:
    torch.set_float32_matmul_precision("highest")
    with torch.no_grad(), torch.cuda.stream(torch.cuda.Stream()):  # The default stream cannot be captured.
        square = torch.ones(64, 64, device="cuda")
        (square @ square).sum().item()  # Loads cuBLAS before any row's clock runs.
        work(measure_row, lambda: True)


if __name__ == "__main__":
    main()
