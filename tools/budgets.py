"""Count what each benchmark's kernels do at its real sizes on an H100, and fail where a count is past its limit."""

import argparse
import sys
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

import texpr_mlir as texpr
from texpr_mlir.base.architectures import ARCHITECTURES
from texpr_mlir.budgets.counts import Counter, Counts
from texpr_mlir.budgets.machine_code import Code
from texpr_mlir.bundle.compilation import Compilation
from texpr_mlir.pipelines.results import Probes
from texpr_mlir.transforms.products.costs import product_cycles
from tools.bench.models import MODELS
from tools.bench.row import Row
from tools.bench.rows import select

_ARCH = "sm_90a"
_BUSIEST, _LOOP, _EPILOGUE = 1.05, 1.06, 0.1
_LEAST_MULTIPROCESSORS, _LARGE_BYTES = 120, 16e6
_CACHE_SHARE = 0.8
_CACHE_BYTES, _MEMORY_BYTES, _CYCLES = 9e6, 3e6, 1755  # In a microsecond.

# The main loops of hand-written kernels that come within 6% of cuBLAS, cuDNN and a copy on an H100.
_PRODUCT = Code(loop=54, loop_terms=64 * 256 * 64, loop_depth=64, loop_lane_bytes=0, epilogue=294)
_ATTENTION = Code(loop=460, loop_terms=2 * 64 * 128 * 128, loop_depth=128, loop_lane_bytes=0, epilogue=217)
_SOFTMAX = Code(loop=374, loop_terms=0, loop_depth=0, loop_lane_bytes=64, epilogue=0)

# On an H100 with PyTorch 2.11, for the rows that memory bounds.
_PEER_MICROSECONDS = {
    "softmax-32768x1024": 44,
    "softmax-16384x8192": 311,
    "softmax-1024x131072": 313,
    "layernorm-16384x8192": 177,
    "residual_rmsnorm-16384x4096": 181,
    "transpose": 187,
    "column-sums": 181,
    "sum": 349,
    "stencil": 196,
    "bf16-16x14336x4096": 45,
    "bf16-128x4096x14336": 52,
    "f32-select": 636,
}
_MANY_PASSES = ("sort-1x16777216",)  # No sort of so long a row reads it just once, and its peer has no time yet.


def counter_for(row: Row) -> Counter:
    compilation = Compilation(texpr.parse(row.source, row.fn, dtype=row.dtype), None, row.fn)
    return Counter(compilation.lower(row.fn, [_ARCH], probes=Probes(schedule=True))[0])


def _reference(row: Row, code: Code) -> Code | None:
    """The kernel that does the same arithmetic."""
    if row.group == "attention":
        return _ATTENTION if row.fn in ("full", "causal") else None
    if row.fn == "packed":
        return _ATTENTION
    if row.fn == "softmax":
        return _SOFTMAX if row.group == "fusion" else None
    is_plain = row.group not in ("tiles", "gradients") and "fp8" not in row.name and "u4" not in row.name
    return _PRODUCT if code.loop_terms and is_plain else None


def _most_instructions(code: Code, reference: Code) -> float:
    """A trip that does more than the reference's may be longer in proportion."""
    pairs = (
        (getattr(code, name), getattr(reference, name)) for name in ("loop_terms", "loop_depth", "loop_lane_bytes")
    )
    return _LOOP * reference.loop * max(1, *(own / theirs for own, theirs in pairs if theirs))


def main_launch(launches: Sequence[Counts]) -> Counts:
    return max(launches, key=lambda launch: (launch.product_cycles, launch.loaded_bytes))


def breaches(row: Row, counter: Counter, launches: Sequence[Counts]) -> Iterator[str]:
    main, own_bytes = main_launch(launches), counter.argument_bytes(row.sizes)
    if (reference := _reference(row, main.code)) and main.code.loop > (
        most := _most_instructions(main.code, reference)
    ):
        yield f"the main loop may have {int(most)} instructions"
    if main.busiest > _BUSIEST:
        yield f"the busiest block may have {_BUSIEST} times the work of the best dealing"
    if own_bytes >= _LARGE_BYTES and main.busy_multiprocessors < _LEAST_MULTIPROCESSORS:
        yield f"at least {_LEAST_MULTIPROCESSORS} multiprocessors must have work"
    # A thread's own loops are not counted as products.
    cycles = main.product_cycles or product_cycles(row.flops / 2, None) / ARCHITECTURES[_ARCH].multiprocessors
    # One launch's cycles say nothing of a model's.
    is_one_pass = row.name not in _MANY_PASSES and row.group != "models"
    if (microseconds := own_bytes / _MEMORY_BYTES) > cycles / _CYCLES and is_one_pass:
        most = _CACHE_SHARE * _PEER_MICROSECONDS.get(row.name, microseconds) * _CACHE_BYTES
        if sum(launch.loaded_bytes for launch in launches) > most:
            yield f"the blocks may load {most / 1e6:.0f} MB"
    if (main.epilogue_share or 0) > _EPILOGUE:
        yield f"the epilogue may add {_EPILOGUE:.0%}"
    if row.most_launches and counter.launch_count(row.sizes) > row.most_launches:
        yield f"a call may take {row.most_launches} launches"
    for name, used in counter.resources.items():
        if used.spill_store_bytes or used.spill_load_bytes:
            yield f"{name} spills {used.spill_store_bytes} bytes"
        yield from (f"{name}: {warning}" for warning in used.warnings)


def _line(row: Row, counter: Counter, launches: Sequence[Counts]) -> str:
    main, loaded = main_launch(launches), sum(launch.loaded_bytes for launch in launches)
    share = "" if main.epilogue_share is None else f"{main.epilogue_share:.1%}"
    cells = (
        counter.launch_count(row.sizes) if row.most_launches else len(launches),
        main.code.loop,
        f"{main.busiest:.2f}",
        main.busy_multiprocessors,
        f"{loaded / 1e6:.0f}",
        share,
    )
    return _cells(row.name, cells)


def _cells(name: str, cells: Sequence[object]) -> str:
    return f"{name:36}" + "".join(f"{cell!s:>10}" for cell in cells)


def main(words: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m tools.budgets", description=__doc__)
    parser.add_argument("--rows", nargs="+", default=["*"], metavar="PATTERN", help="names or groups, `models` too")
    parser.add_argument("--sweep", action="append", default=[], type=Path, metavar="FILE", help="rows from a .csv file")
    flags = parser.parse_args(words)
    programs: dict[tuple[object, ...], list[Row]] = {}
    patterns = [pattern for pattern in flags.rows if pattern != "*"]  # They take minutes, and need PyTorch.
    models = [
        model for model in MODELS if any(fnmatchcase(word, p) for p in patterns for word in (model.name, "models"))
    ]
    for row in (rows := [*select(flags.rows, flags.sweep), *(model.as_row() for model in models)]):
        programs.setdefault((row.source, row.fn, row.dtype), []).append(row)
    if not rows:
        parser.error("no row matches")
    print(_cells("row", ("launches", "main loop", "busiest", "busy SMs", "MB loaded", "epilogue")))
    within = 0
    for alike in programs.values():
        counter = counter_for(alike[0])
        for row in alike:
            found = list(breaches(row, counter, launches := counter.at(row.sizes, row.data(row.sizes))))
            print(_line(row, counter, launches), *(f"\n    OVER: {breach}" for breach in found), flush=True)
            within += not found
    print(f"{within} of {len(rows)} rows are within their budgets")
    return int(within < len(rows))


if __name__ == "__main__":
    sys.exit(main())
