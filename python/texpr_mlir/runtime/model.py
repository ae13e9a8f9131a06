"""A program with its weights bound."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from texpr_mlir.device import Device
from texpr_mlir.runtime.dlpack import gpu_of
from texpr_mlir.runtime.program import Program
from texpr_mlir.runtime.values import Arrays


class Model(Program):
    """A weight that a call names replaces the bound one. Buffers keep their updates, in each place that it runs in."""

    def __init__(self, program: Program, imported: Any):
        super().__init__(program.bundle, program._source, program._reference)
        self.source: str = imported.source
        self.weights: Arrays = imported.arrays()
        self._imported = imported
        self._on_gpus: dict[int, dict[str, Any]] = {}

    def __call__(self, /, *positional: Any, on: str | Device | None = None, **named: Any) -> Any:
        gpu = next((found for x in (*positional, *named.values()) if (found := gpu_of(x)) is not None), None)
        if gpu is not None and gpu not in self._on_gpus:
            self._on_gpus[gpu] = {name: x.to(f"cuda:{gpu}") for name, x in self._imported.weights.items()}
        return super().__call__(
            *positional, on=on, **{**(self.weights if gpu is None else self._on_gpus[gpu]), **named}
        )

    def run(self, arguments: Mapping[str, Any], *, on: str | Device | None = None, misalign: bool = False) -> Arrays:
        return super().run({**self.weights, **arguments}, on=on, misalign=misalign)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the bundle, the source and the weights."""
        self._imported.write(Path(folder), self.signature.name)
        super().save(folder)
