"""A compiled entry point, callable on NumPy arrays and on those of GPU libraries."""

import os
import shutil
import tempfile
import threading
import weakref
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

from texpr_mlir.base.errors import LaunchError
from texpr_mlir.base.source import Source, quoting
from texpr_mlir.device import Device
from texpr_mlir.files.cache import cached
from texpr_mlir.files.folders import write_bundles, write_files
from texpr_mlir.files.host_compiler import with_library
from texpr_mlir.files.manifest import Bundle
from texpr_mlir.files.weights import weights_name
from texpr_mlir.runtime.dlpack import gpu_of
from texpr_mlir.runtime.gpu import Gpu, why_no_gpu
from texpr_mlir.runtime.gpu_arrays import call_on_gpu
from texpr_mlir.runtime.library import Library
from texpr_mlir.runtime.staging import as_array, staged
from texpr_mlir.runtime.updates import check_updatable, copy_back
from texpr_mlir.runtime.values import Arrays, convert_arguments, returned
from texpr_mlir.runtime.weights import beside, parse_weights


def default_backend() -> str:
    return "sim" if why_no_gpu() else "gpu"


class Program:
    """`on` is "gpu", "sim", "ref" or an open `Device`. Left out, it is the GPU if there is one, else the simulator."""

    def __init__(
        self, bundle: Bundle, source: Source | None = None, reference: Callable[[Arrays], Arrays] | None = None
    ):
        self.bundle = bundle
        self.signature = bundle.signature
        self._source = source
        self._reference = reference
        # For a `@differentiable` entry point: what gives its forward and its backward program.
        self.passes: Callable[[], tuple[Program, Program]] | None = None
        # What a call takes for a parameter that it leaves out. A `mut` one keeps its updates where it ran.
        data = bundle.files.get(file := weights_name(bundle.name))
        self.weights = {name: x.copy() for name, x in parse_weights(data, file, self.signature).items()} if data else {}
        self._weights_on: dict[int, dict[str, Any]] = {}
        self._library: Library | None = None
        self._lock = threading.Lock()

    def __repr__(self) -> str:
        return f"<Program {self.signature}>"

    def __call__(self, /, *positional: Any, on: str | Device | None = None, **named: Any) -> Any:
        """Gives the one result, a tuple of several, or None. A `mut` argument is updated in place."""
        names = [parameter.name for parameter in self.signature.parameters]
        if len(positional) > len(names):
            problem = f"takes {len(names)} arguments, not {len(positional)}"
            raise LaunchError(f"error: `{self.signature.name}` {problem}\nnote: {self.signature}")
        for name in names[: len(positional)]:
            if name in named:
                raise LaunchError(f"error: `{name}` is given twice")
        return self._call(dict(zip(names, positional, strict=False)) | named, on)

    def _call(self, arguments: dict[str, Any], on: str | Device | None) -> Any:
        for parameter in self.signature.parameters:
            if parameter.is_tensor and (gpu := gpu_of(arguments.get(parameter.name))) is not None:
                return self._call_in_place(arguments, on, parameter.name, gpu)
        arguments = self.weights | arguments
        check_updatable(self.signature, arguments)
        outputs = self.run(arguments, on=on)
        copy_back(self.signature, arguments, outputs)
        return returned([outputs[result.name] for result in self.signature.results])

    def _call_in_place(self, arguments: dict[str, Any], on: str | Device | None, first: str, gpu: int) -> Any:
        if on not in (None, "gpu"):
            raise LaunchError("error: arrays that are on a GPU run there\nhelp: leave `on` out, or pass NumPy arrays")
        if gpu not in self._weights_on:  # Of threads that race here, all keep the first copy.
            self._weights_on.setdefault(gpu, {name: beside(arguments[first], x) for name, x in self.weights.items()})
        with quoting(self._source):
            return returned(call_on_gpu(self.library, self.signature, self._weights_on[gpu] | arguments, first))

    def as_torch_op(self, name: str | None = None) -> Any:
        """Register it as a custom operator of PyTorch, by default `texpr::NAME`, and give that.

        It has a gradient if the entry point is `@differentiable`.
        """
        self.signature.refuse_allocating("be an operator of PyTorch")
        from texpr_mlir.runtime.torch_ops import register

        return register(self, name)

    def run(self, arguments: Mapping[str, Any], *, on: str | Device | None = None, misalign: bool = False) -> Arrays:
        """The results and the new values of `mut` parameters, by name. The arguments are left as they were.

        With `misalign`, tensors have only their elements' alignment, which brings the slower variants into play.
        """
        arrays = convert_arguments(self.signature, {**self.weights, **arguments})
        if on == "ref":
            if self._reference is None:
                raise LaunchError("error: the reference needs the program's source, which a bundle does not hold")
            return self._reference(arrays)
        with (
            quoting(self._source),
            self._open(on or default_backend()) as device,
            staged(device, self.library, self.signature, arrays, misalign=misalign) as call,
        ):
            given, results = (self.library.path, self.bundle.symbol, call.shapes, call.inputs), self.signature.results
            if not self.signature.allocates:
                device.launch(*given, call.outputs, call.workspace)
                return call.fetch(device)
            made = zip(results, device.launch_allocating(*given, call.outputs, results), strict=True)
            return call.fetch(device) | {result.name: as_array(result, *contents) for result, contents in made}

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the bundle, with its shared library, and those of its forward and backward passes if it has them."""
        programs = [self, *(self.passes() if self.passes else ())]
        write_bundles(Path(folder), [program._with_library() for program in programs])

    def _with_library(self) -> Bundle:
        if self.bundle.library_file not in self.bundle.files:
            bundle, file = self.bundle, self.bundle.library_file
            key = ["library", file, os.environ.get("CC"), bundle.files[f"{bundle.name}.c"].decode(errors="replace")]
            self.bundle = bundle.with_compiled(
                file, cached(key, lambda: {file: with_library(bundle).files[file]})[file]
            )
        return self.bundle

    @property
    def library(self) -> Library:
        """The stub's own functions, for callers that have device addresses."""
        with self._lock:
            if self._library is None:
                # A private copy: the loader knows a library by its path, and would not see one that was built again.
                folder = tempfile.mkdtemp(prefix="texpr-")
                weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
                files, weights = self._with_library().files, weights_name(self.bundle.name)
                write_files(Path(folder), {file: data for file, data in files.items() if file != weights})
                self._library = Library(Path(folder, self.bundle.library_file), self.bundle.symbol)
            return self._library

    def _open(self, on: str | Device) -> AbstractContextManager[Device]:
        if not isinstance(on, str):
            return nullcontext(on)
        if on == "gpu":
            return Gpu()
        if on == "sim":
            from texpr_mlir.sim import Simulator  # It needs a built package, which running on a GPU does not.

            return Simulator(arch=self.bundle.archs[-1])
        raise LaunchError(f'error: `on` is "gpu", "sim" or "ref", not "{on}"')
