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
from texpr_mlir.runtime.strides import laid_out, seen_in, span_of, strides_in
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
    strides: dict[str, Shape]  # Of the tensors that have their own.

    def fetch(self, device: Device) -> Arrays:
        def read(parameter: Parameter, shape: Shape, address: int) -> np.ndarray:
            strides = self.strides.get(parameter.name)
            held = shape if strides is None else (span_of(shape, strides),)
            array = as_array(parameter, held, device.read(address, _size_bytes(parameter, held)))
            return array if strides is None else seen_in(array, shape, strides).copy()

        return {
            parameter.name: read(parameter, shape, address)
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
    strides = strides_in(signature, shapes)
    with ExitStack() as allocations:

        def allocate(size_bytes: int) -> int:
            address = device.allocate(size_bytes)
            allocations.callback(device.free, address)
            return address

        def place(tensor: Parameter) -> int:
            offset_bytes = tensor.dtype.size_bytes if misalign else 0
            if tensor not in signature.parameters:
                return allocate(offset_bytes + _size_bytes(tensor, shape_of[tensor.name])) + offset_bytes
            array = arrays[tensor.name]
            data = as_bytes(laid_out(tensor, array, strides[tensor.name]) if tensor.strides else array, tensor.dtype)
            device.write(address := allocate(offset_bytes + len(data)) + offset_bytes, data)
            return address

        yield Staged(
            shapes,
            [place(p) if p.is_tensor else arrays[p.name].tobytes() for p in signature.inputs],
            [place(output) for output in outputs],
            0 if signature.allocates else allocate(library.workspace_exact(shapes)),
            [(output, shape_of[output.name]) for output in outputs],
            strides,
        )


def _size_bytes(tensor: Parameter, shape: Shape) -> int:
    return tensor.dtype.bytes_for(math.prod(shape))
