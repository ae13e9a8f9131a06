"""What calling a bundle needs from a GPU, real or simulated."""

from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from texpr_mlir.files.manifest import Parameter


class Device(Protocol):
    @property
    def description(self) -> str:
        """Where programs run, in words: the GPU's name, or `the simulator (sm_90a)`."""

    def allocate(self, size_bytes: int) -> int:
        """The address, a multiple of 256, of new device memory that holds anything. `size_bytes` may be 0."""

    def free(self, address: int) -> None: ...

    def write(self, address: int, data: bytes) -> None: ...

    def read(self, address: int, size_bytes: int) -> bytes: ...

    def launch(
        self,
        library: Path,
        name: str,
        shapes: Sequence[int],
        inputs: Sequence[int | bytes],
        outputs: Sequence[int],
        workspace: int,
    ) -> None:
        """Call `texpr_NAME_launch` and then `texpr_NAME_fault` in the bundle's shared library.

        An input is a device address, or the bytes of a scalar. The bundle's manifest and PTX lie beside `library`.
        A status other than 0 raises `LaunchError` with the text of `texpr_NAME_error`.
        """

    def launch_allocating(
        self,
        library: Path,
        name: str,
        shapes: Sequence[int],
        inputs: Sequence[int | bytes],
        outputs: Sequence[int],
        results: Sequence[Parameter],
    ) -> list[tuple[tuple[int, ...], bytes]]:
        """The same for `texpr_NAME_launch_with`, where `outputs` are only the `mut` parameters.

        Gives the shape and the contents of each result.
        """
