"""How each module was made, so that it can be made again with other defines, and its errors can quote its source."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias
from weakref import WeakKeyDictionary

from texpr_mlir.base.dtypes import DType
from texpr_mlir.base.source import Source

if TYPE_CHECKING:
    from mlir import ir

Maker: TypeAlias = "Callable[[str | None, Mapping[str, Any] | None, DType | None], ir.Module]"


@dataclass(frozen=True)
class Origin:
    """`printed` is how the module read when `make` gave it."""

    source: Source
    make: Maker
    fn: str | None
    defines: Mapping[str, Any]
    dtype: DType | None
    printed: str


ORIGINS: WeakKeyDictionary[ir.Module, Origin] = WeakKeyDictionary()


def make_module(
    source: Source,
    make: Maker,
    fn: str | None = None,
    defines: Mapping[str, Any] | None = None,
    dtype: DType | None = None,
) -> ir.Module:
    module = make(fn, defines, dtype)
    ORIGINS[module] = Origin(source, make, fn, dict(defines or {}), dtype, str(module))
    return module
