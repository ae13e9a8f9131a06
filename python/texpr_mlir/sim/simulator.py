"""The simulator as a device to call bundles on, and as a place to run whole programs."""

import io
import math
import signal
import struct
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

from texpr_mlir.base.errors import LaunchError
from texpr_mlir.files.manifest import Parameter
from texpr_mlir.sim.binaries import binary
from texpr_mlir.sim.driver.api import Driver
from texpr_mlir.sim.driver.server import serve
from texpr_mlir.sim.faults import Fault
from texpr_mlir.sim.gpu import Gpu
from texpr_mlir.sim.launch import Machine


class Simulator:
    """A `Device` that runs a bundle's PTX, launched by its real stub. Leaving a `with` frees its memory."""

    def __init__(self, arch: str = "sm_90a", *, multiprocessors: int = 4, driver_version: int = Gpu.driver_version):
        self._machine = Machine(_gpu(arch, multiprocessors, 1, driver_version))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._machine.memory.free_all()

    @property
    def description(self) -> str:
        return f"the simulator ({self._machine.gpu.arch})"

    @property
    def stats(self) -> dict[str, Any]:
        """What the kernels launched so far did. Bytes are those that their threads moved in global memory."""
        report = self._machine.memory.checker.report
        return {
            "launches": self._machine.launches,
            "overlapped_launches": self._machine.overlapped,
            "bytes_read": report.bytes_read,
            "bytes_written": report.bytes_written,
            "instructions": dict(sorted(self._machine.instructions.items())),
        }

    def allocate(self, size_bytes: int) -> int:
        try:
            return self._machine.memory.allocate(size_bytes)
        except MemoryError:
            raise LaunchError(f"error: the simulated GPU has no room for {size_bytes} more bytes") from None

    def free(self, address: int) -> None:
        with _as_launch_error():
            self._machine.memory.free(address)

    def write(self, address: int, data: bytes) -> None:
        with _as_launch_error():
            self._machine.memory.write(address, data)

    def read(self, address: int, size_bytes: int) -> bytes:
        with _as_launch_error():
            return self._machine.memory.read(address, size_bytes)

    def launch(
        self,
        library: Path,
        name: str,
        shapes: Sequence[int],
        inputs: Sequence[int | bytes],
        outputs: Sequence[int],
        workspace: int,
    ) -> None:
        self._call(library, name, shapes, inputs, outputs, [str(workspace)])

    def launch_allocating(
        self,
        library: Path,
        name: str,
        shapes: Sequence[int],
        inputs: Sequence[int | bytes],
        outputs: Sequence[int],
        results: Sequence[Parameter],
    ) -> list[tuple[tuple[int, ...], bytes]]:
        words = ["allocate", *(f"r{result.dtype.size_bytes},{len(result.shape)}" for result in results)]
        printed, made = io.BytesIO(self._call(library, name, shapes, inputs, outputs, words)), []
        for result in results:
            shape = struct.unpack(f"{len(result.shape)}q", printed.read(8 * len(result.shape)))
            made.append((shape, printed.read(math.prod(shape) * result.dtype.size_bytes)))
        return made

    def _call(
        self,
        library: Path,
        name: str,
        shapes: Sequence[int],
        inputs: Sequence[int | bytes],
        outputs: Sequence[int],
        words: Sequence[str],
    ) -> bytes:
        """Gives what the host program prints. Its source says what the words mean."""
        command = [str(binary("texpr_sim_host")), str(binary("libcuda.so.1")), str(library.absolute()), name]
        command += [*words, *(f"s{extent}" for extent in shapes), *(f"o{address}" for address in outputs)]
        command += [f"v{value.hex()}" if isinstance(value, bytes) else f"i{value}" for value in inputs]
        faults: list[str] = []
        with tempfile.TemporaryFile() as output:
            status = serve(command, lambda: Driver(self._machine, library.parent, faults.append), output)
            output.seek(0)
            message = output.read()
        if faults:
            raise LaunchError(faults[0])
        if status < 0:
            raise LaunchError(f"error: the stub of `{name}` crashed: {signal.strsignal(-status)}")
        if status:
            raise LaunchError(message.decode(errors="replace"))
        return message


def run_command(
    bundle_dir: Path,
    command: Sequence[str],
    *,
    arch: str = "sm_90a",
    multiprocessors: int = 4,
    devices: int = 1,
    driver_version: int = Gpu.driver_version,
) -> int:
    """Runs a program that embeds the bundles in `bundle_dir`, and returns its exit status as a shell would.

    Faults go to standard error, and make the status 1 if the program ignores them.
    """
    machine = Machine(_gpu(arch, multiprocessors, devices, driver_version))
    faults = []

    def report(message: str) -> None:
        faults.append(message)
        print(message, file=sys.stderr, flush=True)

    try:
        status = serve(command, lambda: Driver(machine, bundle_dir, report))
    except (FileNotFoundError, PermissionError, NotADirectoryError) as error:
        raise LaunchError(f"error: cannot run `{command[0]}`: {error.strerror}") from None
    return 128 - status if status < 0 else status or int(bool(faults))


def _gpu(arch: str, multiprocessors: int, devices: int, driver_version: int) -> Gpu:
    try:
        return Gpu(arch, multiprocessors, devices, driver_version)
    except ValueError as error:
        raise LaunchError(f"error: {error}") from None


@contextmanager
def _as_launch_error() -> Iterator[None]:
    try:
        yield
    except Fault as fault:
        raise LaunchError(str(fault)) from None
