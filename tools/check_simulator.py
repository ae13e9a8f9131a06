"""Holds the simulator to kernels that are known to be right on an H100.

    python tools/check_simulator.py DIRECTORY [KERNEL ...]

DIRECTORY has a file KERNEL.mlir, in the `nvvm` dialect, for each kernel that `--help` lists.
Each must give the right answer at ragged sizes. Then each wait, barrier and fence is taken out of its PTX in turn,
which must be reported unless it is listed here as one that the kernel can do without.
"""

import argparse
import re
import struct
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import ml_dtypes
import numpy as np
from mlir import ir, passmanager
from mlir.dialects import gpu

from texpr_mlir.sim.faults import Fault
from texpr_mlir.sim.gpu import Gpu
from texpr_mlir.sim.kernel import load_kernel
from texpr_mlir.sim.launch import Machine
from texpr_mlir.sim.machine.grid import Grid
from texpr_mlir.sim.ptx.syntax import parse
from texpr_mlir.sim.tensor_map import TensorMap

PIPELINE = (
    "builtin.module(convert-scf-to-cf,convert-nvvm-to-llvm,convert-vector-to-llvm,convert-arith-to-llvm,"
    "convert-cf-to-llvm,convert-ub-to-llvm,reconcile-unrealized-casts,gpu-module-to-binary{format=isa})"
)
SYNCHRONISATION = re.compile(
    r"^\s*(bar\.|barrier\.|fence\.|mbarrier\.(try_wait|arrive)|wgmma\.(fence|commit|wait)|cp\.async\.(bulk\.)?(commit|wait))"
)
BF16 = np.dtype(ml_dtypes.bfloat16)
FP8 = np.dtype(ml_dtypes.float8_e4m3fn)
MULTIPROCESSORS = 2


class Run:
    """One launch of a kernel on fresh memory."""

    def __init__(self, name: str, ptx: str):
        self.kernel = load_kernel(parse(ptx, f"{name}.ptx"), name)
        self.machine = Machine(Gpu(multiprocessors=MULTIPROCESSORS))
        self.random = np.random.default_rng(0)

    def input(self, *shape: int, dtype: np.dtype = BF16) -> tuple[int, np.ndarray]:
        values = self.random.standard_normal(shape).astype(dtype)
        address = self.machine.memory.allocate(values.nbytes)
        self.machine.memory.write(address, values.tobytes())
        return address, values.astype(np.float64)

    def output(self, *shape: int) -> int:
        return self.machine.memory.allocate(2 * int(np.prod(shape)))

    def check(self, grid: Grid, parameters: bytes, result: int, expected: np.ndarray) -> None:
        self.machine.run(self.kernel, grid, parameters, {})
        actual = np.frombuffer(self.machine.memory.read(result, 2 * expected.size), BF16).astype(np.float64)
        np.testing.assert_allclose(actual, expected.reshape(-1), rtol=2**-7, atol=2**-9 * np.abs(expected).max())


def tensor_map(base: int, box_rows: int, *shape: int, dtype: np.dtype = BF16) -> bytes:
    """Of a dense tensor, in boxes 128 bytes wide with the 128-byte swizzle."""
    extents, rank = shape[::-1], len(shape)
    strides = tuple(dtype.itemsize * int(np.prod(extents[:axis])) for axis in range(rank))
    box = (128 // dtype.itemsize, box_rows, 1)[:rank]
    return TensorMap(9 if dtype == BF16 else 0, 3, False, base, extents, strides, box, (1,) * rank).encode()


def gemm_nt(run: Run, m: int, n: int, k: int) -> None:
    (a, left), (b, right), c = run.input(m, k), run.input(n, k), run.output(m, n)
    maps = tensor_map(a, 128, m, k) + tensor_map(b, 256, n, k) + tensor_map(c, 64, m, n)
    grid = Grid((min(-(-m // 128) * -(-n // 256), MULTIPROCESSORS), 1, 1), (384, 1, 1), 229504)
    run.check(grid, maps + struct.pack("3i", m, n, k), c, left @ right.T)


def gemm_fp8_nt(run: Run, m: int, n: int, k: int) -> None:
    (a, left), (b, right), c = run.input(m, k, dtype=FP8), run.input(n, k, dtype=FP8), run.output(m, n)
    maps = tensor_map(a, 128, m, k, dtype=FP8) + tensor_map(b, 256, n, k, dtype=FP8) + tensor_map(c, 64, m, n)
    grid = Grid((min(-(-m // 128) * -(-n // 256), MULTIPROCESSORS), 1, 1), (384, 1, 1), 229504)
    run.check(grid, maps + struct.pack("3if", m, n, k, 0.5), c, 0.5 * left @ right.T)


def gemm_nn_cluster(run: Run, m: int, n: int, k: int) -> None:
    (a, left), (b, right), c = run.input(m, k), run.input(k, n), run.output(m, n)
    maps = tensor_map(a, 128, m, k) + tensor_map(b, 64, k, n) + tensor_map(c, 64, m, n)
    run.check(Grid((MULTIPROCESSORS, 1, 1), (384, 1, 1), 229504), maps + struct.pack("3i", m, n, k), c, left @ right)


def gemm_mma_sync(run: Run, m: int, n: int, k: int) -> None:
    (a, left), (b, right), c = run.input(m, k), run.input(k, n), run.output(m, n)
    grid = Grid((-(-m // 128), -(-n // 128), 1), (128, 1, 1), 65536)
    run.check(grid, struct.pack("3Q3i", a, b, c, m, n, k), c, left @ right)


def normalised_exponentials(values: np.ndarray) -> np.ndarray:
    weights = np.exp(values - values.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


def softmax(run: Run, rows: int, columns: int) -> None:
    (x, values), y = run.input(rows, columns), run.output(rows, columns)
    run.check(Grid((rows, 1, 1), (256, 1, 1)), struct.pack("2Qi", x, y, columns), y, normalised_exponentials(values))


def attention(run: Run, heads: int, length: int) -> None:
    shape, scale = (heads, length, 128), 128**-0.5
    (q, queries), (k, keys), (v, values), o = (
        run.input(*shape),
        run.input(*shape),
        run.input(*shape),
        run.output(*shape),
    )
    maps = b"".join(tensor_map(base, rows, *shape) for base, rows in ((q, 128), (k, 128), (v, 128), (o, 64)))
    expected = normalised_exponentials(queries @ keys.swapaxes(1, 2) * scale) @ values
    grid = Grid((-(-length // 128), heads, 1), (384, 1, 1), 196736)
    run.check(grid, maps + struct.pack("if", length, scale * np.log2(np.e)), o, expected)


@dataclass(frozen=True)
class Case:
    """Mutants run at the last of `sizes`. `spare` gives the reason that a kernel can do without some instruction,
    which is named by its opcode and by which of those it is, counting from 1."""

    check: Callable[..., None]
    sizes: list[tuple[int, ...]]
    spare: dict[tuple[str, int], str] = field(default_factory=dict)
    mutated: bool = True


SPARE_IN_PRODUCTS = {
    ("wgmma.wait_group.sync.aligned", 1): "LLVM peels the first step, where only one group can be pending",
    ("wgmma.fence.sync.aligned", 2): "after the first step, only `wgmma`s of one shape use the accumulator",
}
CASES = {
    "gemm_nt": Case(gemm_nt, [(1, 8, 8), (200, 264, 136), (256, 256, 256), (300, 264, 328)], SPARE_IN_PRODUCTS),
    "gemm_fp8_nt": Case(gemm_fp8_nt, [(1, 8, 16), (256, 256, 256), (300, 264, 656)], SPARE_IN_PRODUCTS),
    "gemm_nn_cluster": Case(gemm_nn_cluster, [(1, 8, 8), (256, 256, 256), (300, 264, 328)], SPARE_IN_PRODUCTS),
    "gemm_mma_sync": Case(gemm_mma_sync, [(1, 8, 8), (256, 256, 256), (131, 136, 200)]),
    "softmax": Case(softmax, [(1, 8), (3, 8192), (5, 2056)]),
    "attention": Case(attention, [(1, 1), (2, 300)], mutated=False),
}


def compile_to_ptx(path: Path) -> str:
    with ir.Context():
        module = ir.Module.parse(path.read_text())
        passmanager.PassManager.parse(PIPELINE).run(module.operation)
        binary = next(op for op in module.body if op.operation.name == "gpu.binary")
        return bytes(gpu.ObjectAttr(binary.attributes["objects"][0]).object).decode().rstrip("\0")


def mutants(ptx: str) -> Iterator[tuple[str, int, str]]:
    """Each synchronising instruction's opcode, which of those it is, and the PTX without it."""
    lines, seen = ptx.split("\n"), dict[str, int]()
    for at, line in enumerate(lines):
        if SYNCHRONISATION.match(line):
            opcode, *operands = line.replace(",", " ").replace(";", " ").split()
            seen[opcode] = seen.get(opcode, 0) + 1
            replacement = f"mov.pred {operands[0]}, 1;" if "try_wait" in opcode else ""
            yield opcode, seen[opcode], "\n".join([*lines[:at], replacement, *lines[at + 1 :]])


def check_kernel(name: str, ptx: str) -> int:
    """Prints what happens, and returns the number of surprises."""
    case, surprises = CASES[name], 0
    for size in case.sizes:
        start = time.perf_counter()
        case.check(Run(name, ptx), *size)
        print(f"{name} {size}: right, in {time.perf_counter() - start:.2f} s")
    for opcode, ordinal, mutant in mutants(ptx) if case.mutated else ():
        reason = case.spare.get((opcode, ordinal))
        try:
            case.check(Run(name, mutant), *case.sizes[-1])
            outcome, expected = f"no fault: {reason}" if reason else "no fault", bool(reason)
        except Fault as fault:
            outcome, expected = fault.message, not reason
        surprises += not expected
        print(f"  {'' if expected else 'SURPRISE: '}without {opcode} #{ordinal}: {outcome}")
    return surprises


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("directory", type=Path)
    parser.add_argument("kernels", nargs="*", metavar="KERNEL", help=f"of {', '.join(CASES)}; all by default")
    arguments = parser.parse_args()
    paths = [arguments.directory / f"{name}.mlir" for name in arguments.kernels or CASES]
    if missing := [str(path) for path in paths if path.stem not in CASES or not path.exists()]:
        parser.error(f"cannot check {', '.join(missing)}")
    surprises = sum(check_kernel(path.stem, compile_to_ptx(path)) for path in paths)
    print(f"{surprises} surprises")
    return int(surprises > 0)


if __name__ == "__main__":
    sys.exit(main())
