"""From a `.pt2` file to a source and its weights, and those to a folder."""

import errno
import hashlib
import logging
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  NumPy knows `bfloat16` by its name from here on.
import numpy as np
import torch
from torch.export.pt2_archive._package import load_pt2
from torch.utils._pytree import register_pytree_node

from texpr_mlir.base.dtypes import DType
from texpr_mlir.base.errors import CompileError, Diagnostic
from texpr_mlir.files.folders import write_files
from texpr_mlir.files.weights import VERSION_KEY, weights_file
from texpr_mlir.frontend.models.conversion import convert
from texpr_mlir.frontend.models.printing import print_model
from texpr_mlir.frontend.models.sizes import dtype_of, torch_type

_HEAD = "// Written by `texpr import`, which does not replace it once you have edited it. {}\n"


@dataclass(frozen=True)
class Imported:
    source: str
    weights: dict[str, torch.Tensor]

    def arrays(self) -> dict[str, np.ndarray]:
        """They share the weights' memory."""
        return {name: as_array(tensor) for name, tensor in self.weights.items()}

    def write(self, folder: Path, stem: str) -> None:
        check_replaceable(folder, stem)
        data = weights_file(self.arrays())
        write_files(folder, {f"{stem}.texpr": self.source.encode(), f"{stem}.safetensors": data})


def as_array(tensor: torch.Tensor) -> np.ndarray:
    bits = tensor.detach().view(getattr(torch, f"int{8 * tensor.element_size()}"))  # NumPy takes no `bfloat16` from it.
    return bits.numpy().view(dtype_of(tensor.dtype).numpy_name)


def import_program(program: Any, name: str, dtype: DType = DType.F32) -> Imported:
    if not isinstance(program, torch.export.ExportedProgram):
        raise TypeError(f"expected what `torch.export.export` gives, not {type(program).__name__}")
    with _quietly(), torch.no_grad():
        text, weights = print_model(convert(program, dtype), name)
    dense = {"copy": True, "memory_format": torch.contiguous_format}
    return Imported(_signed(text), {name: t.data.to(torch_type(t.dtype), **dense) for name, t in weights.items()})


def _signed(text: str) -> str:
    return _HEAD.format(hashlib.sha256(text.encode()).hexdigest()[:16]) + text


def check_replaceable(folder: Path, stem: str) -> None:
    source, weights = folder / f"{stem}.texpr", folder / f"{stem}.safetensors"
    if source.is_file() and (text := source.read_text("utf-8-sig", "replace")) != _signed(text.partition("\n")[2]):
        reason = "this source has been edited, and will not be replaced; move it, or name another folder"
        raise FileExistsError(errno.EEXIST, reason, str(source))
    if weights.is_file():
        with weights.open("rb") as file:
            if f'"{VERSION_KEY}"'.encode() not in file.read(64):  # The metadata comes first.
                reason = "TExpr did not write this file, and will not replace it; move it, or name another folder"
                raise FileExistsError(errno.EEXIST, reason, str(weights))


def load_program(path: Path) -> Any:
    """The classes that hold a model's inputs and results need not be installed: only their contents matter."""
    while True:
        try:
            with path.open("rb") as file, _quietly():
                return load_pt2(file).exported_programs["model"]  # `torch.export.load` would hide the cause.
        except (OSError, MemoryError):
            raise
        except Exception as error:  # A damaged archive can raise anything.
            if not (missing := re.match(r"Deserializing (\S+) in pytree is not registered", str(error))):
                help = "write one with `torch.export.save(torch.export.export(model, inputs), path)`"
                message = f"{path} is not a program that PyTorch {torch.__version__} can load"
                raise CompileError(Diagnostic(message, notes=(str(error).partition("\n")[0],), help=help)) from None
            _register_container(missing[1])


def _register_container(name: str) -> None:
    @dataclass
    class Container:
        children: Any
        context: Any

    def with_keys(own: Container) -> Any:
        return [(torch.utils._pytree.SequenceKey(n), child) for n, child in enumerate(own.children)], own.context

    register_pytree_node(
        Container,
        lambda own: (list(own.children), own.context),
        Container,
        serialized_type_name=name,
        flatten_with_keys_fn=with_keys,
    )


@contextmanager
def _quietly() -> Iterator[None]:
    """PyTorch logs tracebacks, and warns of its own use of itself."""
    level = logging.root.manager.disable
    logging.disable()
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(level)
