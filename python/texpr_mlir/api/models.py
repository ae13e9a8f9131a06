"""Models from PyTorch, which is imported only when one is asked for."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import TYPE_CHECKING, Any

from texpr_mlir.api.programs import compile
from texpr_mlir.base.dtypes import DType
from texpr_mlir.base.errors import CompileError, Diagnostic

if TYPE_CHECKING:
    from texpr_mlir.runtime.model import Model

MODEL_TYPES = ("f32", "bf16", "f16")


def importer() -> ModuleType:
    if find_spec("torch") is None:
        raise CompileError(Diagnostic("importing a model needs PyTorch", help="pip install torch"))
    return import_module("texpr_mlir.frontend.models.importing")


def from_torch(
    exported_program: Any,
    name: str = "model",
    defines: Mapping[str, Any] | None = None,
    dtype: str | None = None,
    arch: str | Sequence[str] | None = None,
) -> Model:
    """Compile what `torch.export.export` gives. The program is called with the model's inputs alone."""
    from texpr_mlir.runtime.model import Model

    if (dtype or "f32") not in MODEL_TYPES:
        raise CompileError(Diagnostic(f"a model cannot be `{dtype}`", help=f"choose from {', '.join(MODEL_TYPES)}"))
    imported = importer().import_program(exported_program, name, DType(dtype or "f32"))
    return Model(compile(imported.source, defines=defines, arch=arch), imported)
