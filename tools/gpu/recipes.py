"""Compile one program for the archive, or find it in the cache of compiled programs."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from texpr_mlir.base.errors import CompileError, Diagnostic
from texpr_mlir.bundle.compilation import Compilation
from texpr_mlir.files.cache import cached
from texpr_mlir.files.host_compiler import with_library
from texpr_mlir.files.manifest import Bundle
from texpr_mlir.pipelines.compile import schedule_entry_point
from texpr_mlir.transforms.choices.steering import Steering, steered
from tools.gpu import blobs, vast
from tools.round_trip import compilation_of

ARCH = "sm_90a"


@dataclass(frozen=True)
class Recipe:
    """The code for an older `arch` is assembled for Hopper, so that one GPU tests all."""

    source: str | Path
    fn: str | None = None
    defines: Mapping[str, Any] = field(default_factory=dict)
    dtype: str | None = None
    arch: str = ARCH
    choices: Mapping[str, str] = field(default_factory=dict)  # As a tuner makes them.

    @property
    def key(self) -> list[object]:
        """All that the program depends on, besides the compiler."""
        files = [] if isinstance(self.source, str) else [self.source, *sorted(self.source.parent.glob("*.cu"))]
        return [repr(self), *map(digest_of, files)]

    @cached_property
    def compilation(self) -> Compilation:
        return compilation_of(self.source, self.fn, self.defines, self.dtype)

    def bundle(self) -> Bundle:
        compilation, name = self.compilation, self.compilation.names[0]
        if self.choices:
            with steered(steering := Steering({}, self.choices)):
                [lowered] = compilation.steered(name).lower(name, [self.arch])
            if steering.unmet:
                raise CompileError(Diagnostic(f"the compiler does not offer {steering.unmet[0]}"))
        else:
            [lowered] = compilation.lower(name, [self.arch])
        ptx = lowered.ptx.replace(f".target {self.arch}", f".target {ARCH}", 1)
        return compilation.bundle([replace(lowered, arch=ARCH, ptx=ptx)])

    def blob(self) -> bytes:
        def make() -> dict[str, bytes]:
            return {"blob": blobs.compress(blobs.files_of(with_library(vast.with_switch(self.bundle()))))}

        tools = (Path(file) for file in (__file__, blobs.__file__, vast.__file__))
        return cached(["archived program", *self.key, *map(digest_of, tools)], make)["blob"]

    def offered(self, sizes: Mapping[str, int]) -> dict[str, list[str]]:
        """The options of each decision, in the order in which the compiler ranks them at these sizes."""
        name = self.compilation.names[0]
        with steered(steering := Steering(sizes, {})):
            schedule_entry_point(self.compilation.steered(name).checked, name, self.arch)
        return steering.offered


@cache
def digest_of(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()
