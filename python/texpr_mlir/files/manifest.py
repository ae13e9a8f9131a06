"""A bundle as data: its files, and the signature that its manifest records. Imports neither MLIR nor NumPy."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from typing import Any

from texpr_mlir.base.dtypes import DType
from texpr_mlir.base.errors import LaunchError

FORMAT_VERSION = 2  # In version 1 an image had one `cubin_sha256`, in place of its `cubins`.


class Passing(StrEnum):
    """How a parameter or a result reaches the program."""

    IN = "in"
    MUT = "mut"
    OUT = "out"
    SCALAR = "scalar"
    SIZE = "size"


@dataclass(frozen=True)
class Parameter:
    """A parameter or a result. An extent is a number, or an expression of the sizes as the language spells it."""

    name: str
    passing: Passing
    dtype: DType
    shape: tuple[int | str, ...] = ()
    strides: tuple[int | str, ...] = ()  # In elements, unless it is dense: each a number, or the name of a size.

    @property
    def is_tensor(self) -> bool:
        return self.passing not in (Passing.SCALAR, Passing.SIZE)

    @property
    def shape_entries(self) -> int:
        """How many places it takes in the stub's `shapes` or `out_shapes`."""
        return 1 if self.passing is Passing.SIZE else len(self.shape)

    def shape_in(self, stored: Sequence[int]) -> tuple[int, ...]:
        """Its shape, from that of the array that holds it on a GPU."""
        return (*stored[:-1], 2 * stored[-1]) if self.dtype.is_packed and stored else tuple(stored)

    def as_stored(self, shape: Sequence[int]) -> tuple[tuple[int, ...], DType]:
        """The shape and type of an array that holds it on a GPU."""
        return ((*shape[:-1], shape[-1] // 2), DType.U8) if self.dtype.is_packed else (tuple(shape), self.dtype)

    def __str__(self) -> str:
        if not self.is_tensor:
            return f"{self.name}: {'size' if self.passing is Passing.SIZE else self.dtype}"
        prefix = "mut " if self.passing is Passing.MUT else ""
        layout = f" {{layout = strided({', '.join(map(str, self.strides))})}}" if self.strides else ""
        return f"{prefix}{self.name}: {self.dtype}[{', '.join(map(str, self.shape))}]{layout}"


@dataclass(frozen=True)
class Signature:
    """
    >>> x, y = Parameter("x", Passing.IN, DType.F16, ("N", 3)), Parameter("y", Passing.OUT, DType.F32, ("N",))
    >>> print(Signature("rows", ("N",), (x,), (y,)))
    pub fn rows(x: f16[N, 3]): (y: f32[N])
    """

    name: str
    sizes: tuple[str, ...]
    parameters: tuple[Parameter, ...]
    results: tuple[Parameter, ...]
    conditions: tuple[str, ...] = ()
    allocates: bool = False  # Whether some shapes depend on data, so that the stub takes an allocator.
    weights: tuple[str, ...] = ()  # The parameters that the stub can load from a file.

    @property
    def inputs(self) -> list[Parameter]:
        """What the stub's `in` holds."""
        return [p for p in self.parameters if p.passing in (Passing.IN, Passing.SCALAR)]

    @property
    def outputs(self) -> list[Parameter]:
        """What the stub's `out` holds."""
        return [*(p for p in self.parameters if p.passing is Passing.MUT), *self.results]

    def refuse_allocating(self, action: str) -> None:
        if self.allocates:
            raise LaunchError(f"error: `{self.name}` has shapes that depend on data, so it cannot {action}")

    def __str__(self) -> str:
        results = f": ({', '.join(map(str, self.results))})" if self.results else ""
        return f"pub fn {self.name}({', '.join(map(str, self.parameters))}){results}"


@dataclass(frozen=True)
class Bundle:
    """The files of one entry point, by name."""

    name: str
    files: Mapping[str, bytes]

    @cached_property
    def manifest(self) -> dict[str, Any]:
        return json.loads(self.files[f"{self.name}.json"])

    @cached_property
    def signature(self) -> Signature:
        recorded = self.manifest["signature"]
        parameters, results = (
            tuple(
                Parameter(
                    p["name"], Passing(p["passing"]), DType(p["dtype"]), tuple(p["shape"]), tuple(p.get("strides", ()))
                )
                for p in group
            )
            for group in (recorded["parameters"], recorded["results"])
        )
        sizes, conditions = tuple(recorded["sizes"]), tuple(self.manifest["conditions"])
        allocates, weights = recorded.get("allocates", False), tuple(recorded.get("weights", ()))
        return Signature(self.name, sizes, parameters, results, conditions, allocates, weights)

    @property
    def symbol(self) -> str:
        """What stands for NAME in the stub's functions: the name itself, if it is ASCII."""
        return self.manifest["symbol"]

    @property
    def archs(self) -> list[str]:
        """The architectures that it has code for, oldest first."""
        return [image["arch"] for image in self.manifest["images"]]

    @property
    def library_file(self) -> str:
        return f"lib{self.name}.so"

    @property
    def object_file(self) -> str:
        return f"{self.name}.o"

    def with_compiled(self, file: str, data: bytes) -> "Bundle":
        """The manifest keeps its hash, to tell it from a user's own file of that name."""
        manifest = self.manifest | {"compiled": self.manifest.get("compiled", {}) | {file: _digest(data)}}
        return Bundle(self.name, {**self.files, file: data, f"{self.name}.json": manifest_bytes(manifest)})

    def made(self, file: str, data: bytes) -> bool:
        """Whether this object or library came with it. Version 0.1 kept no hashes."""
        if "compiled" not in self.manifest:
            return f"texpr_{self.symbol}_error".encode() in data
        return self.manifest["compiled"].get(file) == _digest(data)


def manifest_bytes(manifest: Mapping[str, Any]) -> bytes:
    return (json.dumps(manifest, indent=2) + "\n").encode()


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
