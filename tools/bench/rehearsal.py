"""Find what a program's stub launches at any sizes. The simulated driver checks each launch, and runs no kernel."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from math import prod

from texpr_mlir.base.architectures import ARCHITECTURES
from texpr_mlir.runtime.program import Program
from texpr_mlir.runtime.staging import Shape, split_shapes
from texpr_mlir.sim import Simulator
from texpr_mlir.sim.kernel import Kernel
from texpr_mlir.sim.launch import Machine
from texpr_mlir.sim.machine.grid import Grid


@dataclass(frozen=True)
class Launch:
    kernel: str
    blocks: int
    uses_tensor_cores: bool


@dataclass
class _Recorder(Machine):
    seen: list[Launch] = field(default_factory=list)

    def run(self, kernel: Kernel, grid: Grid, parameters: bytes, variables: Mapping[str, int]) -> None:
        multiplies = any("mma" in statement.site.opcode for statement in kernel.program.statements)
        self.seen.append(Launch(kernel.program.name, prod(grid.blocks), multiplies))


class _Stage(Simulator):
    def __init__(self, arch: str):
        super().__init__(arch, multiprocessors=ARCHITECTURES[arch].multiprocessors)
        self._machine = self.recorder = _Recorder(self._machine.gpu)


def input_shapes(program: Program, sizes: Mapping[str, int]) -> dict[str, Shape]:
    parameters = program.signature.parameters
    entries = sum(parameter.shape_entries for parameter in parameters)
    ordered = [sizes[name] for name in program.signature.sizes]
    return split_shapes(parameters, program.library.input_shapes(ordered, entries))


def shapes_at(program: Program, sizes: Mapping[str, int]) -> dict[str, Shape]:
    """Those of the results too."""
    results, shapes = program.signature.results, input_shapes(program, sizes)
    entries = program.library.output_shapes(_entries(shapes), sum(result.shape_entries for result in results))
    return shapes | split_shapes(results, entries)


def _entries(shapes: Mapping[str, Shape]) -> list[int]:
    return [extent for shape in shapes.values() for extent in shape]


def rehearse(program: Program, sizes: Mapping[str, int], arch: str) -> list[Launch]:
    """For a program of tensors whose shapes do not depend on data. Raises `LaunchError`."""
    signature, library = program.signature, program.library
    shapes, entries = shapes_at(program, sizes), _entries(input_shapes(program, sizes))
    with _Stage(arch) as stage:
        inputs, outputs = (
            [stage.allocate(prod(shapes[tensor.name]) * tensor.dtype.size_bytes) for tensor in tensors]
            for tensors in (signature.inputs, signature.outputs)
        )
        workspace = stage.allocate(library.workspace_exact(entries))
        stage.launch(library.path, program.bundle.symbol, entries, inputs, outputs, workspace)
        return stage.recorder.seen
