"""Write docs/ops.md from the dialect's `.td` files. Run it as `python -m tools.op_reference` after changing them."""

import operator
import re
import textwrap
from pathlib import Path

from texpr_mlir.dialect.specs import SPECS, Spec

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs" / "ops.md"

_SECTIONS = {"TExpr.td": "Programs", "Schedule.td": "Schedules", "Explicit.td": "Instructions", "Host.td": "Host code"}
# The records of these files are read as text: TableGen itself would need MLIR's headers, which only a build has.
_RECORD = re.compile(
    r'^def TExpr_\w+ : \w+<"(\w+)".*?let summary = "(.*?)";\s*let description = \[\{(.*?)\}\];', re.M | re.S
)
_ENUM = re.compile(r'TExpr_Enum<"(\w+)", "(.*?)",\s*\[(.*?)\]>', re.S)

_NAMED = """\
A named op computes the comprehension that is its spec. `...` stands for any number of dimensions.

- `ins` holds the tensors and scalars of the right side, in order of appearance. Each is a `tensor`, a `memref`, or
  a scalar where the rank is 0.
- The output is a `memref` in `outs`, or a `tensor` result. A tensor in `outs` gives the result its extents.
- With `accumulate`, a reduction combines with what `outs` holds, and does not start from the identity.
- Element types may differ. Arithmetic follows the language's rules, and the output converts once.
- An index that stands alone in two dimensions needs equal extents there: in the verifier if both are static, and
  otherwise before the launch. An index such as `x` in `I(x + r)` takes its extent from `outs`; with no `outs`, it
  runs as far as the read stays in bounds.
- The inputs are read as they were before the op, even if one is also the output.

[MLIR and named ops](mlir.md) says how to call them from text, and how to add one."""


def _source(name: str) -> str:
    return (ROOT / "dialect" / name).read_text(encoding="utf-8")


def _prose(description: str) -> str:
    return textwrap.dedent(description).strip()


def example_of(general: Spec) -> str:
    """A function that applies the op to tensors of fixed shapes."""
    spec = general.expanded(1)
    extents = [fixed or (8 + 2 * n if n < spec.kept else 3 + n) for n, fixed in enumerate(spec.ranges)]
    last = [extent - 1 for extent in extents]
    types = ["f32"] * len(spec.inputs)
    element = "i32" if spec.needs_integers else "f32"

    def tensor(shape: list[int]) -> str:
        return f"tensor<{''.join(f'{extent}x' for extent in shape)}{element}>"

    for read in spec.reads:
        shape = [sum(map(operator.mul, s.factors, last)) + s.offset + 1 for s in read.subscripts]
        types[read.operand] = tensor(shape) if shape else element
    values, result = ", ".join(f"%{name}" for name in spec.inputs), tensor(extents[: spec.kept])
    ins = f" ins({values} : {', '.join(types)})" if values else ""
    outs = "" if spec.resets else f" outs(%old : {result})"
    return f"%{spec.output} = texpr.{spec.name}{ins}{outs} -> {result}"


def _entry(name: str, summary: str, body: str) -> str:
    lead = f"{summary[0].upper()}{summary[1:]}.\n\n" if summary else ""
    return f"### `texpr.{name}`\n\n{lead}{body}"


def render() -> str:
    base = _source("TExprBase.td")
    overview = re.search(r"let description = \[\{(.*?)\}\];", base, re.S)
    assert overview is not None
    parts = [
        "# Op reference",
        "<!-- Written by `python -m tools.op_reference` from dialect/*.td. -->",
        _prose(overview[1]),
    ]
    for file, title in _SECTIONS.items():
        parts.append(f"## {title}")
        parts += [_entry(name, summary, _prose(text)) for name, summary, text in _RECORD.findall(_source(file))]
        if title == "Programs":
            parts += ["## Named ops", _NAMED]
            parts += [_entry(s.name, s.summary, f"`{s.text}`\n\n```mlir\n{example_of(s)}\n```") for s in SPECS.values()]
    rows = [
        f"| {name} | {summary} | {', '.join(f'`{case}`' for case in re.findall(r'[a-z0-9_]+', cases))} |"
        for name, summary, cases in _ENUM.findall(base)
    ]
    parts += ["## Keywords", "\n".join(["| Set | Meaning | Members |", "|---|---|---|", *rows])]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
