"""Count on the simulator what rows of each width cost: python -m tools.bench_widths --plot docs/widths.svg"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import texpr_mlir as texpr
from texpr_mlir.base.architectures import WARP_THREADS
from texpr_mlir.runtime.trial import random_arguments
from texpr_mlir.sim import Simulator
from tools.plots import Curves, plot_curves

_SOURCE = Path(__file__).parents[1] / "examples" / "fused.texpr"
_FUNCTIONS = ("softmax", "layernorm")
_ELEMENTS = 2**18
_ALIGNED = sorted(factor * 2**power for power in range(3, 18) for factor in (1, 3) if factor * 2**power <= 2**17)
_WIDTHS = {"a multiple of 8": _ALIGNED, "odd": [width - 1 for width in _ALIGNED]}


def costs(function: str) -> Iterator[tuple[str, int, float, float]]:
    """For each width: a thread's instructions and the bytes moved, each over the bytes of the input and the result."""
    program = texpr.compile(_SOURCE, function, dtype="bf16", arch="sm_90a")
    for kind, widths in _WIDTHS.items():
        for width in widths:
            arguments = random_arguments(program, {"R": _ELEMENTS // width, "C": width})
            with Simulator("sm_90a") as simulator:
                program.run(arguments, on=simulator)
                stats, least = simulator.stats, 2 * arguments["x"].nbytes
            moved = stats["bytes_read"] + stats["bytes_written"]
            yield kind, width, WARP_THREADS * sum(stats["instructions"].values()) / least, moved / least


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.bench_widths", description=__doc__)
    parser.add_argument("--plot", type=Path, help="draw the instructions in this file")
    flags = parser.parse_args()
    curves: Curves = {}
    print(f"{'':<10}{'width':>8}{'instructions':>14}{'bytes':>7}")
    for function in _FUNCTIONS:
        for kind, width, instructions, moved in costs(function):
            print(f"{function:<10}{width:>8}{instructions:>14.1f}{moved:>7.2f}", flush=True)
            curves.setdefault(f"{function}, {kind}", []).append((width, instructions))
    if flags.plot:
        plot_curves(curves, "elements in a row", "PTX instructions for each byte", flags.plot)


if __name__ == "__main__":
    main()
