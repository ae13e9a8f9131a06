"""Bundles made from host code that is written out, with empty kernels, and the tools that tests build them with."""

import re
import subprocess
from functools import cache
from pathlib import Path

from mlir import ir

from texpr_mlir.bundle.assemble import assemble_bundle
from texpr_mlir.bundle.ptxas import toolkit_path
from texpr_mlir.dialect.native import new_context
from texpr_mlir.files.manifest import Bundle
from texpr_mlir.pipelines.results import KernelReport, Lowered
from texpr_mlir.targets.nvvm.instructions import AWAIT_EARLIER_KERNEL

HERE = Path(__file__).parent
STRICT = ["-Wall", "-Wextra", "-pedantic", "-Werror"]
CUDA_INCLUDE = f"-I{toolkit_path('include')}"
SWEEP = (HERE / "sweep.mlir").read_text()


def lower(host: str, arch: str) -> Lowered:
    kernels = list(dict.fromkeys(re.findall(r"@kernels::@(\w+)", host)))
    ptx = f".version 8.3\n.target {arch}\n.address_size 64\n"
    waits = f" /* {AWAIT_EARLIER_KERNEL} */" * ("They may start early" in host)
    ptx += "".join(f".visible .entry {kernel}() {{ ret;{waits} }}\n" for kernel in kernels)
    reports = tuple(KernelReport(kernel, (), (), None, 128, 0, (), ()) for kernel in kernels)
    return Lowered(arch, ir.Module.parse(host, new_context()), ptx, reports, ())


@cache
def bundle_of(host: str, archs: tuple[str, ...] = ("sm_80", "sm_90a"), siblings: tuple[str, ...] = ()) -> Bundle:
    return assemble_bundle([lower(host, arch) for arch in archs], siblings=siblings)


def fixed(name: str, parameter: str = "x") -> str:
    """A function with fixed shapes that launches nothing."""
    return f"""func.func @"{name}"(%x: memref<3xf32> {{texpr.name = "{parameter}", texpr.role = "in"}},
                                   %y: memref<2x5xi8> {{texpr.name = "y", texpr.role = "out"}}) {{ return }}"""


def succeed(*words: object, **options) -> str:
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True, timeout=120, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def build_mock_driver(folder: Path, *flags: str) -> Path:
    driver = folder / "libcuda.so.1"
    source = HERE / "mock_driver.c"
    succeed("cc", "-shared", "-fPIC", "-Werror", CUDA_INCLUDE, *flags, source, "-Wl,-soname,libcuda.so.1", "-o", driver)
    return driver
