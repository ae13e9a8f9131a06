"""The rule of each operator. Importing a module adds its rules to `RULES`."""

from texpr_mlir.frontend.models.rules import indexing, layers, pointwise, reductions, views, windows
from texpr_mlir.frontend.models.rules.site import RULES

__all__ = ["RULES", "indexing", "layers", "pointwise", "reductions", "views", "windows"]
