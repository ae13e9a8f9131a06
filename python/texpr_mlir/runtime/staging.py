"""Put a call's arguments in a device's memory, and fetch its outputs."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import numpy as np

from texpr_mlir.base.errors import LaunchError
from texpr_mlir.device import Device
from texpr_mlir.files.manifest import Parameter, Signature
from texpr_mlir.runtime.library import Library
from texpr_mlir.runtime.values import Arrays, as_bytes, from_bytes, shapes_of

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Staged:
    """The arguments of the stub's `launch`, and the parameter and shape of each of its outputs."""

    shapes: list[int]
    inputs: list[int | bytes]
    outputs: list[int]
    workspace: int
    written: list[tuple[Parameter, Shape]]

    def fetch(self, device: Device) -> Arrays:
        return {
            parameter.name: as_array(parameter, shape, device.read(address, _size_bytes(parameter, shape)))
            for (parameter, shape), address in zip(self.written, self.outputs, strict=True)
        }


def as_array(parameter: Parameter, shape: Shape, data: bytes) -> np.ndarray:
    try:
        return from_bytes(data, parameter.dtype).reshape(shape).copy()
    except ValueError:
        raise LaunchError(f"error: NumPy cannot hold `{parameter.name}`, of shape {list(shape)}") from None


def split_shapes(parameters: tuple[Parameter, ...], entries: list[int]) -> dict[str, Shape]:
    rest = iter(entries)
    return {p.name: tuple(next(rest) for _ in range(p.shape_entries)) for p in parameters}


@contextmanager
def staged(
    device: Device, library: Library, signature: Signature, arrays: Arrays, *, misalign: bool = False
) -> Iterator[Staged]:
    """With `misalign`, each tensor starts one element past a multiple of 256 bytes.

    A program that allocates gets neither results nor a workspace here.
    """
    shapes, shape_of = shapes_of(signature, arrays), {name: array.shape for name, array in arrays.items()}
    if not signature.allocates:
        out_shapes = library.output_shapes(shapes, sum(result.shape_entries for result in signature.results))
        shape_of |= split_shapes(signature.results, out_shapes)
    outputs = [output for output in signature.outputs if output.name in shape_of]
    with ExitStack() as allocations:

        def allocate(size_bytes: int) -> int:
            address = device.allocate(size_bytes)
            allocations.callback(device.free, address)
            return address

        def place(tensor: Parameter) -> int:
            offset_bytes = tensor.dtype.size_bytes if misalign else 0
            address = allocate(offset_bytes + _size_bytes(tensor, shape_of[tensor.name])) + offset_bytes
            if tensor in signature.parameters:
                device.write(address, as_bytes(arrays[tensor.name], tensor.dtype))
            return address

        yield Staged(
            shapes,
            [place(p) if p.is_tensor else arrays[p.name].tobytes() for p in signature.inputs],
            [place(output) for output in outputs],
            0 if signature.allocates else allocate(library.workspace_exact(shapes)),
            [(output, shape_of[output.name]) for output in outputs],
        )


def _size_bytes(tensor: Parameter, shape: Shape) -> int:
    return tensor.dtype.bytes_for(math.prod(shape))
