"""A program that came from PyTorch, with its weights bound."""

import os
from pathlib import Path
from typing import Any

from texpr_mlir.files.folders import write_bundles
from texpr_mlir.files.weights import weights_file, weights_name
from texpr_mlir.runtime.program import Program


class Model(Program):
    def __init__(self, program: Program, imported: Any):
        super().__init__(program.bundle, program._source, program._reference)
        self.source: str = imported.source
        self.weights, self._imported = imported.arrays(), imported

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the source, and the bundle with its weights."""
        self._imported.write(Path(folder), self.signature.name)
        write_bundles(
            Path(folder),
            [self._with_library().with_compiled(weights_name(self.bundle.name), weights_file(self.weights))],
        )
