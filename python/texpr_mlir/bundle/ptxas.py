"""Assemble PTX with NVIDIA's `ptxas`, and read its report. No MLIR."""

import re
import subprocess
import tempfile
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property, partial
from importlib import metadata
from pathlib import Path

from texpr_mlir.base.architectures import ARCHITECTURES, SCHEDULERS, WARP_THREADS
from texpr_mlir.base.errors import CompileError, Diagnostic, Place
from texpr_mlir.base.parallel import cores
from texpr_mlir.files.cache import cached
from texpr_mlir.targets.ptx_text import modules_in

_TOOLKIT_PACKAGE = "nvidia-cuda-nvcc"


@dataclass(frozen=True)
class Resources:
    """What one kernel uses, for each thread."""

    registers: int
    stack_bytes: int
    spill_store_bytes: int
    spill_load_bytes: int
    warnings: tuple[str, ...]  # Such as that its `wgmma` instructions were serialised.


@dataclass(frozen=True)
class Cubin:
    data: bytes
    resources: Mapping[str, Resources]


def toolkit_path(relative: str) -> Path:
    """A file of the CUDA toolkit that NVIDIA's wheels install, such as `include/cuda.h`."""
    return Path(str(metadata.distribution(_TOOLKIT_PACKAGE).locate_file(f"nvidia/cu13/{relative}")))


class Assembler:
    def __init__(self, command: str | None = None):
        command = command or str(toolkit_path("bin/ptxas"))
        self._command = str(Path(command).absolute()) if "/" in command else command

    @cached_property
    def _version(self) -> str:
        return self._run(["--version"]).stdout

    def toolkit_major(self) -> int:
        """A driver loads the cubins if it supports this major release of CUDA."""
        release = re.search(r"release (\d+)\.", self._version)
        if release is None:
            raise CompileError(Diagnostic(f"`{self._command} --version` names no release of CUDA; is it ptxas?"))
        return int(release[1])

    def assemble_all(self, ptx: str, arch: str) -> list[Cubin]:
        """A cubin for each module that the text was joined from."""
        with ThreadPoolExecutor(cores()) as pool:
            return list(pool.map(partial(self.assemble, arch=arch), modules_in(ptx)))

    def assemble(self, ptx: str, arch: str) -> Cubin:
        files = cached(["cubin", self._command, self._version, arch, ptx], partial(self._assemble, ptx, arch))
        return Cubin(files["cubin"], parse_report(files["report"].decode()))

    def _assemble(self, ptx: str, arch: str) -> dict[str, bytes]:
        """Left to itself, ptxas may spill to fit one more block in a multiprocessor. It is then asked for fewer."""
        files, target = self._assemble_with(ptx, arch), ARCHITECTURES[arch]
        threads = re.search(r"^\.reqntid (\d+), 1, 1$", ptx, re.MULTILINE)
        used, *others = parse_report(files["report"].decode()).values() or [None]
        if others or not used or not used.spill_store_bytes or threads is None or ".minnctapersm" in ptx:
            return files
        registers = (used.registers + 7) // 8 * 8 + 8
        warps = target.registers // (SCHEDULERS * registers * WARP_THREADS) * SCHEDULERS
        blocks = warps * WARP_THREADS // int(threads[1]) if registers <= target.thread_registers else 0
        return self._assemble_with(ptx, arch, f"--minnctapersm={blocks}") if blocks else files

    def _assemble_with(self, ptx: str, arch: str, *flags: str) -> dict[str, bytes]:
        with tempfile.TemporaryDirectory(prefix="texpr-") as scratch:
            Path(scratch, "kernels.ptx").write_bytes(ptx.encode())
            done = self._run(["--verbose", f"--gpu-name={arch}", *flags, "kernels.ptx", "-o", "kernels.cubin"], scratch)
            report = done.stdout + done.stderr
            if done.returncode or not Path(scratch, "kernels.cubin").is_file():
                notes = [line for line in report.splitlines() if not line.startswith("ptxas info")]
                place = _place_of_fault(ptx, report)
                raise CompileError(Diagnostic(f"ptxas refused the code for {arch}", place, tuple(notes[:10])))
            return {"cubin": Path(scratch, "kernels.cubin").read_bytes(), "report": report.encode()}

    def _run(self, words: list[str], folder: str | None = None) -> subprocess.CompletedProcess[str]:
        try:
            return subprocess.run([self._command, *words], cwd=folder, capture_output=True, text=True, errors="replace")
        except OSError as error:
            raise CompileError(Diagnostic(f"cannot run {self._command}: {error.strerror}")) from None


def _place_of_fault(ptx: str, report: str) -> Place | None:
    """Where in the source the line that ptxas cites comes from, which is likely to be inline PTX."""
    cited = re.search(r", line (\d+);", report)
    places = re.findall(r"\.loc\s+(\d+) (\d+) (\d+)", "\n".join(ptx.splitlines()[: int(cited[1]) if cited else 0]))
    file = places and re.search(rf'\.file\s+{places[-1][0]} "(.*)"', ptx)
    return Place(file[1], int(places[-1][1]), int(places[-1][2])) if file else None


def parse_report(report: str) -> dict[str, Resources]:
    def number(pattern: str, text: str) -> int:
        return int(found[1]) if (found := re.search(pattern, text)) else 0

    # Warnings come before the sections of the kernels, and name their kernel in quotes, if at all.
    warnings = [
        line.split(":", 1)[-1].strip()
        for line in report.splitlines()
        if re.search(r"warning *:|Performance Loss", line)
    ]
    _, *parts = re.split(r"Compiling entry function '([^']+)'", report)
    names, sections = parts[::2], parts[1::2]
    general = [warning for warning in warnings if not any(f"'{name}'" in warning for name in names)]
    return {
        name: Resources(
            registers=number(r"Used (\d+) registers", section),
            stack_bytes=number(r"(\d+) bytes stack frame", section),
            spill_store_bytes=number(r"(\d+) bytes spill stores", section),
            spill_load_bytes=number(r"(\d+) bytes spill loads", section),
            warnings=tuple(dict.fromkeys(w for w in warnings if f"'{name}'" in w or w in general)),
        )
        for name, section in zip(names, sections, strict=True)
    }
