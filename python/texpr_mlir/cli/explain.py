"""`texpr explain`."""

import json
from argparse import Namespace
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from texpr_mlir.cli.flags import UsageError
from texpr_mlir.cli.programs import check_file
from texpr_mlir.compilation import Compilation


def execute(flags: Namespace) -> int:
    if flags.html:
        raise UsageError("--html is not supported yet\nhelp: leave it out, or use --json")
    compilation = check_file(flags)
    reports = [_report(compilation, name, flags) for name in compilation.names]
    if flags.json:
        print(json.dumps({"entry_points": reports}, indent=2))
    else:
        print("\n\n".join("\n".join(_entry_point_lines(report)) for report in reports))
    return 0


def _report(compilation: Compilation, name: str, flags: Namespace) -> dict[str, Any]:
    lowered = compilation.lower(name, flags.arch)
    bundle = compilation.bundle(lowered, flags.ptxas)
    assembled = {(kernel["arch"], kernel["name"]): kernel for kernel in bundle.manifest["kernels"]}
    return {
        "name": name,
        "signature": str(bundle.signature),
        "conditions": bundle.signature.conditions,
        "architectures": [
            {
                "arch": item.arch,
                "notes": item.notes,
                "kernels": [assembled[item.arch, kernel.name] | asdict(kernel) for kernel in item.kernels],
            }
            for item in lowered
        ],
    }


def _entry_point_lines(report: dict[str, Any]) -> Iterator[str]:
    yield report["signature"]
    yield from (f"    require {condition}" for condition in report["conditions"])
    for target in report["architectures"]:
        count = len(target["kernels"])
        yield f"\n{target['arch']}: {count} kernel{'' if count == 1 else 's'}"
        yield from (f"  note: {note}" for note in target["notes"])
        for kernel in target["kernels"]:
            yield from (f"  {line}" for line in _kernel_lines(kernel))


def _kernel_lines(kernel: dict[str, Any]) -> Iterator[str]:
    lines = kernel["lines"]
    origin = f", from line{'' if len(lines) == 1 else 's'} {', '.join(map(str, lines))}" if lines else ""
    yield f"kernel {kernel['name']}{origin}"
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
    for statement in kernel["statements"]:
        yield "  {place}: {what}, by {instruction}".format(**statement)
        yield from (f"    declined: {reason}" for reason in statement["declined"])
