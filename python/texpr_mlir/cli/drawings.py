"""The page of `texpr explain --html`: each kernel's text, the plan of its shared memory, and its tiles' layouts."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from html import escape
from typing import Any

from texpr_mlir.base.architectures import WARP_THREADS
from texpr_mlir.layout.algebra import Axis, Layout
from texpr_mlir.pipelines.traffic import BANK_BYTES, BANKS

_Report = dict[str, Any]
_ROWS, _COLUMNS = 32, 64  # Of the corner that is drawn.
_STYLE = """
body { font: 14px sans-serif; margin: 2em } pre { background: #f4f4f4; padding: 1em; overflow: auto }
table { border-collapse: collapse; font: 9px monospace } td { min-width: 18px; height: 14px; text-align: center }
.plan { border: 1px solid #888; max-width: 60em } .plan div { white-space: nowrap; margin: 2px 0; padding: 2px 0 }
""" + "\n".join(f".c{n} {{ background: hsl({n * 360 // BANKS} 70% {72 + n % 2 * 12}%) }}" for n in range(BANKS))


def page_of(reports: Iterable[_Report], lines_of: Callable[[_Report], Iterable[str]]) -> str:
    parts = [f'<!DOCTYPE html>\n<meta charset="utf-8">\n<title>texpr explain</title>\n<style>{_STYLE}</style>']
    for report in reports:
        parts.append(f"<h1>{escape(report['signature'])}</h1>")
        for target in report["architectures"]:
            parts += [f"<h2>{target['arch']}</h2>", *(f"<p>{escape(note)}</p>" for note in target["notes"])]
            for kernel in target["kernels"]:
                text = escape("\n".join(lines_of(kernel)))
                parts += [f"<pre>{text}</pre>", *_plan(kernel), *filter(None, map(_drawing, kernel["buffers"]))]
    return "\n".join(parts)


def _plan(kernel: _Report) -> Iterator[str]:
    """A bar for each buffer. Those that are never live together may overlap."""
    if total := kernel["shared_bytes"]:
        yield f'<p>Shared memory, {total} bytes</p><div class="plan">'
        for number, buffer in enumerate(each for each in kernel["buffers"] if each["level"] == "shared"):
            first, size = buffer["offset_bytes"], buffer["size_bytes"]
            style = f"margin-left: {100 * first / total:.1f}%; width: {100 * size / total:.1f}%"
            label = escape(f"{buffer['name']}: {first} to {first + size}")
            yield f'<div class="c{number * 5 % BANKS}" style="{style}">{label}</div>'
        yield "</div>"


def _drawing(buffer: _Report) -> str | None:
    if buffer["layout"] is None:
        return None
    layout, shape = Layout.parse(buffer["layout"]), [1, *buffer["shape"]]
    is_shared = buffer["level"] == "shared"

    def cell(row: int, column: int) -> str:
        element = [*itertools.repeat(0, len(shape) - 2), row, column][1:]
        if is_shared:
            offset_bytes = layout.swizzle(layout.position(element, Axis.MEMORY) * buffer["element_bytes"])
            number, title = offset_bytes // BANK_BYTES % BANKS, f"byte {offset_bytes}"
        else:
            number = layout.position(element, Axis.WARP) * WARP_THREADS + layout.position(element, Axis.LANE)
            title = f"register {layout.position(element, Axis.REGISTER)}"
        return f'<td class="c{number % BANKS}" title="{element}: {title}">{number}'

    columns = range(min(shape[-1], _COLUMNS))
    rows = ["<tr>" + "".join(cell(row, column) for column in columns) for row in range(min(shape[-2], _ROWS))]
    caption = f"{buffer['name']}: {buffer['type']}, each element's {'bank' if is_shared else 'thread'}"
    return "\n".join([f"<details open><summary>{escape(caption)}</summary><table>", *rows, "</table></details>"])
