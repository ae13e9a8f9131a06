"""`texpr explain`."""

import json
from argparse import Namespace
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import Any

from texpr_mlir.budgets.counts import Counter
from texpr_mlir.bundle.compilation import Compilation
from texpr_mlir.cli.drawings import page_of
from texpr_mlir.cli.flags import UsageError
from texpr_mlir.cli.programs import by_name, check_file
from texpr_mlir.files.manifest import Bundle
from texpr_mlir.pipelines.results import Lowered, Probes


def execute(flags: Namespace) -> int:
    if flags.html and flags.json:
        raise UsageError("--html and --json each choose the output\nhelp: give one of them")
    compilation = check_file(flags)
    sizes = by_name("--size", flags.sizes)
    if strays := set(sizes).difference(*(compilation.signature(name).sizes for name in compilation.names)):
        raise UsageError(f"no entry point has a dynamic size `{min(strays)}`")
    reports = [_report(compilation, name, sizes, flags) for name in compilation.names]
    if flags.json:
        print(json.dumps({"entry_points": reports}, indent=2))
    elif flags.html:
        print(page_of(reports, _kernel_lines))
    else:
        print("\n\n".join("\n".join(lines_of(report)) for report in reports))
    return 0


def _report(compilation: Compilation, name: str, sizes: dict[str, int], flags: Namespace) -> dict[str, Any]:
    missing = [size for size in compilation.signature(name).sizes if size not in sizes]
    if sizes and missing:
        raise UsageError(f"`{name}` also has the size `{missing[0]}`\nhelp: add, for example, --size {missing[0]}=64")
    lowered = compilation.lower(name, flags.arch, probes=Probes(traffic=True, schedule=not missing))
    return report_of(lowered, compilation.bundle(lowered, flags.ptxas), None if missing else sizes, flags.ptxas)


def report_of(
    lowered: Sequence[Lowered], bundle: Bundle, sizes: Mapping[str, int] | None, ptxas: str | None = None
) -> dict[str, Any]:
    assembled = {(kernel["arch"], kernel["name"]): kernel for kernel in bundle.manifest["kernels"]}
    return {
        "name": bundle.name,
        "signature": str(bundle.signature),
        "conditions": bundle.signature.conditions,
        "architectures": [
            {
                "arch": item.arch,
                "notes": item.notes,
                "kernels": [assembled[item.arch, kernel.name] | asdict(kernel) for kernel in item.distinct_kernels],
                "launches": None if sizes is None else list(map(asdict, Counter(item, ptxas).at(sizes))),
            }
            for item in lowered
        ],
    }


def lines_of(report: dict[str, Any]) -> Iterator[str]:
    yield report["signature"]
    yield from (f"    require {condition}" for condition in report["conditions"])
    for target in report["architectures"]:
        count = len(target["kernels"])
        yield f"\n{target['arch']}: {count} kernel{'' if count == 1 else 's'}"
        yield from (f"  note: {note}" for note in target["notes"])
        for kernel in target["kernels"]:
            yield from (f"  {line}" for line in _kernel_lines(kernel))
        for launch in target["launches"] or ():
            yield from (f"  {line}" for line in _launch_lines(launch))


def _launch_lines(launch: dict[str, Any]) -> Iterator[str]:
    yield "a call launches {kernel}".format(**launch)
    yield "  {blocks} blocks keep {busy_multiprocessors} multiprocessors busy, and load {loaded_bytes:,} bytes".format(
        **launch
    )
    yield "  the busiest has {busiest:.2f} times the work that the best dealing gives it".format(**launch)
    yield "  the main loop has {code[loop]} machine instructions".format(**launch)
    if launch["epilogue_share"] is not None:
        yield "  the epilogue has {code[epilogue]}, and adds {epilogue_share:.1%} to its cycles".format(**launch)


def _kernel_lines(kernel: dict[str, Any]) -> Iterator[str]:
    files = {"": list(kernel["lines"])}
    for file, line in kernel["imported_lines"]:
        files.setdefault(f" of {file}", []).append(line)
    origins = [f"line{'s' * (len(own) > 1)} {', '.join(map(str, own))}{file}" for file, own in files.items() if own]
    yield f"kernel {kernel['name']}" + f", from {'; '.join(origins)}" * bool(origins)
    if kernel["guard"]:
        yield f"  when {kernel['guard']}"
    yield "  {threads} threads, {registers} registers each, {shared_bytes} bytes of shared memory".format(**kernel)
    if kernel["spill_store_bytes"] or kernel["spill_load_bytes"]:
        yield "  warning: spills store {spill_store_bytes} bytes and load {spill_load_bytes}".format(**kernel)
    yield from (f"  warning: {warning}" for warning in kernel["warnings"])
    for buffer in kernel["buffers"]:
        ring = f", a ring of {buffer['slots']}" if buffer["slots"] > 1 else ""
        layout = f", layout {buffer['layout']}" if buffer["layout"] else ""
        yield f"  let {buffer['name']}: {buffer['type']} in {buffer['level']}{ring}{layout}"
    accesses: dict[int | str, list[str]] = {}
    for access in kernel["accesses"]:
        by = access["place"] if access["statement"] is None else access["statement"]
        accesses.setdefault(by, []).append(f"    {_access_line(access)}")
    for number, statement in enumerate(kernel["statements"]):
        yield "  {place}: {what}, by {instruction}".format(**statement)
        yield from (f"    declined: {reason}" for reason in statement["declined"])
        yield from accesses.pop(number, ())
    for place, lines in accesses.items():
        yield from (f"  {place}: in each thread", *lines)


def _access_line(access: dict[str, Any]) -> str:
    if (excess := access["excess"]) is None:
        verdict = "at addresses that depend on data"
    elif access["level"] == "shared":
        verdict = "no bank conflict" if excess == 1 else f"{excess}-way bank conflict"
    else:
        verdict = "coalesced" if excess <= 1 else f"not coalesced: {excess:.3g} times the sectors that it needs"
    return "{level} {kind}s of {lane_bytes} bytes a lane: {}".format(verdict, **access)
