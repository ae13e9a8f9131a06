"""`texpr tune`. Given a folder of candidates, it needs no MLIR."""

from __future__ import annotations

import shutil
import sys
from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from texpr_mlir.base.architectures import DEFAULT_ARCHITECTURES
from texpr_mlir.base.errors import LaunchError
from texpr_mlir.cli.flags import UsageError
from texpr_mlir.cli.programs import check_file, only_entry_point, tuned_arch
from texpr_mlir.cli.shapes import read_shapes
from texpr_mlir.files.folders import write_files
from texpr_mlir.runtime.gpu import Gpu, why_no_gpu
from texpr_mlir.tuning.folder import Candidate, Result, Search
from texpr_mlir.tuning.measuring import Bench
from texpr_mlir.tuning.records import Tuning, print_tunings, read_tunings, spell

if TYPE_CHECKING:
    from texpr_mlir.tuning.building import Builder


def execute(flags: Namespace) -> int:
    flags.file.stat()  # A missing file is the first thing to tell.
    _check_call(flags)
    output = flags.output or Path(f"{flags.file.resolve().stem}.tuning.json")
    if output.exists() and not flags.build_only:
        read_tunings(output)  # A file of another kind should be told before the search.
    builder, search = (None, _read_search(flags.file)) if flags.file.is_dir() else _build(flags, output)
    if flags.build_only:
        print(f"{len(search.candidates)} candidates are built; measure them with `texpr tune {search.folder}`")
        return 0
    bench = Bench(search, flags.on, flags.repeats, flags.timeout, flags.weights)

    def report(done: int, count: int, candidate: Candidate, result: Result) -> None:
        _progress("measured", done, count, candidate, result.problem or f"{result.cost:.1f} {bench.unit}")

    bench.measure(report)
    if builder:
        for sizes in search.shapes:  # The best choice of each decision, all at once.
            builder.add(sizes, {k: v for _, each in bench.gainers(sizes)[::-1] for k, v in each.choices.items()})
        bench.measure(report)
    tuning = bench.tuning()
    _add_to(output, search.name, tuning)
    for entry in tuning.entries:
        outcome = f"{entry.tuned:g} with {spell(entry.choices)}" if entry.choices else "nothing was faster"
        print(f"{spell(entry.sizes) or search.name}: {entry.untuned:g} {entry.unit} untuned; {outcome}")
    print(f"wrote {output}; build with --tuning {output}")
    if builder and not flags.work:
        shutil.rmtree(search.folder)
    return 0


def _add_to(output: Path, name: str, tuning: Tuning) -> None:
    """It is read now, as it may have changed during a long search."""
    tunings = read_tunings(output) if output.exists() else {}
    earlier = tunings.get(name, Tuning(tuning.fingerprint, ()))
    if earlier.fingerprint != tuning.fingerprint:
        reason = "they were measured with another source, other defines or other types"
        print(f"warning: {output} loses its earlier entries for `{name}`: {reason}", file=sys.stderr)
    write_files(output.parent, {output.name: print_tunings(tunings | {name: earlier.updated(tuning)})})


def _check_call(flags: Namespace) -> None:
    building = (
        flags.shapes,
        flags.defines,
        flags.dtype,
        flags.arch,
        flags.ptxas,
        flags.fn,
        flags.work,
        flags.build_only,
    )
    if flags.weights:
        flags.weights.stat()
    if flags.file.is_dir() and any(building):
        raise UsageError(
            f"the candidates in {flags.file} are built, so only -o, --on, --repeats, --timeout and --weights apply"
        )
    if flags.arch and len(flags.arch) > 1:
        raise UsageError("--arch picks the one GPU to tune for\nhelp: tune for each in turn, into the same file")
    if flags.build_only and not flags.work:
        raise UsageError("--build-only needs a folder for the candidates\nhelp: add --work DIR")
    if flags.on == "gpu" and not flags.build_only and (reason := why_no_gpu()):
        hint = "build the candidates here with --build-only --work DIR, and run `texpr tune DIR` where there is one"
        raise LaunchError(f"error: `texpr tune` needs a GPU, but {reason}\nhelp: {hint}")


def _read_search(folder: Path) -> Search:
    if not Search.is_in(folder) or not (search := Search.read(folder)).is_built:
        hint = f"build them with `texpr tune FILE --shapes ... --build-only --work {folder}`"
        raise UsageError(f"{folder} does not hold all the candidates of a search\nhelp: {hint}")
    return search


def _build(flags: Namespace, output: Path) -> tuple[Builder, Search]:
    compilation = check_file(flags)
    from texpr_mlir.tuning.building import Builder

    name, folder = only_entry_point(compilation, flags), flags.work or output.with_name(f"{output.name}.work")
    shapes = read_shapes(flags.shapes, compilation.signature(name))
    search = Search(folder, name, compilation.fingerprint(name), _architecture(flags))
    if Search.is_in(folder):
        old = Search.read(folder)
        search = old if (old.name, old.fingerprint, old.arch) == (name, search.fingerprint, search.arch) else search
    elif folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UsageError(f"{folder} holds something other than a search\nhelp: name an empty folder with --work")
    search.save()
    builder = Builder(compilation, search, flags.ptxas)
    builder.build_all(shapes, flags.candidates, lambda n, of, each: _progress("built", n, of, each, each.problem))
    return builder, search


def _architecture(flags: Namespace) -> str:
    if flags.arch:
        return flags.arch[0]
    if flags.build_only or flags.on == "sim":
        return DEFAULT_ARCHITECTURES[-1]
    with Gpu() as gpu:
        if (arch := gpu.arch) is None:
            raise LaunchError(f"error: TExpr has no architecture for this GPU, {gpu.description}")
    return tuned_arch(arch)


def _progress(verb: str, done: int, count: int, candidate: Candidate, outcome: str | None) -> None:
    which = "; ".join(filter(None, (spell(candidate.sizes), spell(candidate.choices) or "untuned")))
    print(f"[{done}/{count}] {verb} {which}{f': {outcome}' if outcome else ''}", file=sys.stderr, flush=True)
