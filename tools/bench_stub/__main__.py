"""Time the stub's own work in a call, on a driver that does nothing: python -m tools.bench_stub"""

import ctypes
import statistics
import sys
import tempfile
from pathlib import Path

import texpr_mlir as texpr
from texpr_mlir.runtime.program import Program
from tools.bench_stub.idle import APART_BYTES, load_driver

EXAMPLES = Path(__file__).parents[2] / "examples"
CALLS, BATCHES = 20_000, 15
# For each: the file, the entry point, the type and the sizes.
ROWS = {
    "softmax": ("softmax.texpr", None, "bf16", {"B": 32, "H": 16, "N": 1024}),
    "bf16 product, 4096^3": ("matmul.texpr", "matmul", "bf16", {"N": 4096, "K": 4096, "M": 4096}),
    "linear layer, 128x4096x14336": ("linear.texpr", None, None, {"M": 128, "N": 4096, "K": 14336}),
    "a step of GPT-2": ("gpt2/gpt2.texpr", None, None, {"V": 50257, "T": 1024, "L": 12}),
}


def measure(driver: ctypes.CDLL, program: Program, sizes: dict[str, int]) -> tuple[float, int, int]:
    """The median microseconds of a call, and its launches and tensor maps."""
    signature, library = program.signature, ctypes.CDLL(str(program.library.path))
    entries = sum(parameter.shape_entries for parameter in signature.parameters)
    shapes = program.library.input_shapes([sizes[name] for name in signature.sizes], entries)
    addresses = [APART_BYTES * (n + 1) for n in range(len(signature.inputs) + len(signature.outputs) + 1)]
    words = [shapes, addresses[: len(signature.inputs)], addresses[len(signature.inputs) : -1]]
    arguments = [*((ctypes.c_int64 * len(each))(*each) for each in words), ctypes.c_void_p(addresses[-1])]
    launch = library[f"texpr_{signature.name}_launch"]
    counters = [ctypes.c_int64.in_dll(driver, name) for name in ("launches", "tensor_maps")]
    for counter in counters:
        counter.value = 0
    seconds = [driver.seconds_for(CALLS, launch, *arguments) for _ in range(BATCHES)]
    if min(seconds) < 0:
        sys.exit(f"the stub of {signature.name} refused a call")
    launches, maps = (counter.value // (CALLS * BATCHES) for counter in counters)
    return 1e6 * statistics.median(seconds) / CALLS, launches, maps


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        driver = load_driver(Path(folder))
        print(f"{'':<32}{'us a call':>10}{'launches':>10}{'tensor maps':>13}")
        for name, (file, entry_point, dtype, sizes) in ROWS.items():
            microseconds, launches, maps = measure(
                driver, texpr.compile(EXAMPLES / file, entry_point, dtype=dtype), sizes
            )
            print(f"{name:<32}{microseconds:10.3f}{launches:10}{maps:13}", flush=True)


if __name__ == "__main__":
    main()
