"""Call a program on arrays that PyTorch, CuPy or JAX hold on a GPU, with no copy."""

import math
import sys
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any

from texpr_mlir.base.dtypes import DType
from texpr_mlir.base.errors import LaunchError
from texpr_mlir.files.manifest import Parameter, Passing, Signature
from texpr_mlir.runtime.dlpack import View, gpu_of, view_of
from texpr_mlir.runtime.gpu import Gpu
from texpr_mlir.runtime.library import Library
from texpr_mlir.runtime.staging import split_shapes
from texpr_mlir.runtime.strides import dense_strides, stride_names, strides_in, with_strides
from texpr_mlir.runtime.values import check_names, convert, numpy_type, refuse


class _Owner:
    """A library of the array API standard, such as JAX. It has no stream to share, so a call waits for its kernels."""

    waits = True

    def __init__(self, model: Any, ordinal: int):
        self._model, self._ordinal = model, ordinal

    def current(self) -> AbstractContextManager[Any]:
        return nullcontext()

    def stream(self) -> int:
        return 0

    def exported(self, array: Any) -> Any:
        return array

    def type_of(self, dtype: DType) -> Any:
        return numpy_type(dtype)

    def empty(self, shape: Sequence[int], dtype: DType) -> Any:
        if not hasattr(self._model, "__array_namespace__"):
            raise LaunchError(f"error: TExpr cannot make an array of the kind of {type(self._model).__name__}")
        return self._model.__array_namespace__().empty(shape, dtype=numpy_type(dtype), device=self._model.device)


class _Torch(_Owner):
    waits = False

    def current(self) -> AbstractContextManager[Any]:
        return sys.modules["torch"].cuda.device(self._ordinal)

    def stream(self) -> int:
        return sys.modules["torch"].cuda.current_stream().cuda_stream

    def exported(self, array: Any) -> Any:
        return array.detach() if getattr(array, "requires_grad", False) else array

    def type_of(self, dtype: DType) -> Any:
        return getattr(sys.modules["torch"], dtype.numpy_name)

    def empty(self, shape: Sequence[int], dtype: DType) -> Any:
        return self._model.new_empty(shape, dtype=self.type_of(dtype))


class _Cupy(_Owner):
    waits = False

    def current(self) -> AbstractContextManager[Any]:
        return sys.modules["cupy"].cuda.Device(self._ordinal)

    def stream(self) -> int:
        return sys.modules["cupy"].cuda.get_current_stream().ptr

    def empty(self, shape: Sequence[int], dtype: DType) -> Any:
        return sys.modules["cupy"].empty(shape, dtype=numpy_type(dtype))


def _libraries_of(array: Any) -> set[str]:
    return {kind.__module__.partition(".")[0] for kind in type(array).__mro__}


def call_on_gpu(library: Library, signature: Signature, arguments: Mapping[str, Any], first: str) -> tuple[Any, ...]:
    """The results are of the kind of the tensor `first`, whose library also gives the stream and the workspace."""
    check_names(signature, {**dict.fromkeys(stride_names(signature)), **arguments})
    tensors = [parameter for parameter in signature.parameters if parameter.is_tensor]
    model, ordinal = arguments[first], gpu_of(arguments[first]) or 0
    for parameter in tensors:
        if (own := gpu_of(arguments[parameter.name])) != ordinal:
            where = "is not on a GPU" if own is None else f"is on GPU {own}"
            raise refuse(parameter, f"{where}, but `{first}` is on GPU {ordinal}")
    libraries = _libraries_of(model)
    owner = (_Torch if "torch" in libraries else _Cupy if "cupy" in libraries else _Owner)(model, ordinal)
    with owner.current(), Gpu(ordinal):
        stream = owner.stream()
        views = {p.name: _view(p, owner.exported(arguments[p.name]), stream) for p in tensors}
        given = with_strides(signature, arguments, lambda p: (views[p.name].shape, views[p.name].strides))
        values = {p.name: convert(p, _on_host(p, given[p.name])) for p in signature.parameters if not p.is_tensor}
        shapes = [
            extent
            for p in signature.parameters
            for extent in (
                views[p.name].shape if p.is_tensor else [int(values[p.name]) for _ in range(p.shape_entries)]
            )
        ]
        for name, strides in strides_in(signature, shapes).items():
            if not views[name].lies_by(strides):
                problem = f"must have strides {list(strides)}, but has {list(views[name].strides)}"
                raise refuse(next(p for p in tensors if p.name == name), problem)
        inputs = [views[p.name].address if p.is_tensor else values[p.name].tobytes() for p in signature.inputs]
        if signature.allocates:
            updated = [views[p.name].address for p in signature.outputs if p.passing is Passing.MUT]
            return _call_allocating(library, signature, owner, (shapes, inputs, updated))
        out_shapes = library.output_shapes(shapes, sum(result.shape_entries for result in signature.results))
        shape_of = split_shapes(signature.results, out_shapes)
        results = tuple(owner.empty(*result.as_stored(shape_of[result.name])) for result in signature.results)
        views |= {p.name: _view(p, array, stream) for p, array in zip(signature.results, results, strict=True)}
        size_bytes = library.workspace_exact(shapes)
        workspace = view_of(owner.empty([size_bytes], DType.U8), stream) if size_bytes else None
        outputs = [views[p.name].address for p in signature.outputs]
        library.launch(shapes, inputs, outputs, workspace.address if workspace else 0, stream)
        if owner.waits:
            library.fault(stream)
    return results


def _call_allocating(
    library: Library, signature: Signature, owner: _Owner, arguments: tuple[list[int], list[int | bytes], list[int]]
) -> tuple[Any, ...]:
    """Memory comes as arrays of bytes, which the results are views of. The stub has waited, so faults are reported."""
    held, stream = dict[int, Any](), owner.stream()

    def allocate(size_bytes: int) -> int:
        array = owner.empty([size_bytes], DType.U8)
        held[address := view_of(array, stream).address] = array
        return address

    made = library.launch_with((allocate, held.pop), *arguments, signature.results, stream)
    library.fault(stream)
    return tuple(
        held[address][: math.prod(shape) * result.dtype.size_bytes].view(owner.type_of(result.dtype)).reshape(shape)
        for result, (shape, address) in zip(signature.results, made, strict=True)
    )


def _on_host(parameter: Parameter, value: Any) -> Any:
    if gpu_of(value) is not None:
        raise refuse(parameter, "is passed by value, so it must be a number and not an array on a GPU")
    return value


def _view(parameter: Parameter, array: Any, stream: int) -> View:
    try:
        view = view_of(array, stream)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise refuse(parameter, f"cannot be shared through DLPack: {error}") from None
    names = ["u8", f"{parameter.dtype}x2"] if parameter.dtype.is_packed else [parameter.dtype.value]
    if view.type_name not in names:
        raise refuse(parameter, f"must hold {names[0]}, not {view.type_name}; an array on a GPU is never converted")
    if len(view.shape) != len(parameter.shape):
        raise refuse(parameter, f"must have rank {len(parameter.shape)}, but has shape {list(view.shape)}")
    if not parameter.strides and not view.lies_by(dense_strides(view.shape)):
        raise refuse(
            parameter,
            f"must be dense and row-major, but has shape {list(view.shape)} and strides {list(view.strides)}",
        )
    if parameter.passing is Passing.MUT and (view.is_read_only or _libraries_of(array) & {"jax", "jaxlib"}):
        raise refuse(parameter, "is updated in place, so it must be a writable array")
    return replace(view, shape=parameter.shape_in(view.shape))
