"""TExpr, an ahead-of-time tensor compiler. Importing it loads neither MLIR nor NumPy.

The named ops, such as `matmul`, are attributes too: there is one for each record in the dialect.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from texpr_mlir.api.models import from_torch
from texpr_mlir.api.programs import compile, load, parse
from texpr_mlir.base.errors import CompileError, LaunchError

if TYPE_CHECKING:
    import builtins

    from texpr_mlir.api.public import *  # noqa: F403
    from texpr_mlir.pipelines.plugins import register_pass as register_pass
    from texpr_mlir.pipelines.plugins import register_pattern as register_pattern
    from texpr_mlir.pipelines.user_rules import register_rule as register_rule
    from texpr_mlir.targets.rules.rule import Declined as Declined

__all__ = ["CompileError", "LaunchError", "compile", "from_torch", "load", "parse"]

_PLUGINS = {
    "register_pass": "pipelines.plugins",
    "register_pattern": "pipelines.plugins",
    "register_rule": "pipelines.user_rules",
    "Declined": "targets.rules.rule",
}


def __getattr__(name: str) -> Any:
    """The rest is loaded at its first use, so that a machine that only runs bundles pays for none of it."""
    if name in _PLUGINS:
        return getattr(import_module(f"texpr_mlir.{_PLUGINS[name]}"), name)
    if not name.startswith("_") and not _is_submodule(name):
        public = import_module("texpr_mlir.api.public")
        if name in public.__all__:
            return getattr(public, name)
        named_ops = import_module("texpr_mlir.frontend.python.named_ops")
        if name in named_ops.SPECS:
            return named_ops.named_op(name)
    raise AttributeError(f"module 'texpr_mlir' has no attribute '{name}'")


def __dir__() -> list[str]:
    public, specs = import_module("texpr_mlir.api.public"), import_module("texpr_mlir.dialect.specs")
    return sorted({*__all__, *_PLUGINS, *public.__all__, *specs.SPECS})


def _is_submodule(name: str) -> "builtins.bool":
    """`from texpr_mlir import reference` asks for the attribute before it imports the module."""
    from importlib.util import find_spec

    return name.isidentifier() and find_spec(f"{__name__}.{name}") is not None
