"""Say how two records of one program differ."""

from collections.abc import Iterator, Mapping
from typing import Any

Record = Mapping[str, Any]
WORSE = "WORSE: "


def differences(old: Record, new: Record) -> Iterator[str]:
    """A kernel is known by the hash of its code. Those that are new are paired in order with those that are gone."""
    if "failure" in old or "failure" in new:
        if "failure" not in old:
            yield f"{WORSE}it does not build: {new['failure']}"
        elif "failure" not in new:
            yield "it now builds"
        return
    successors = {}
    for arch in dict.fromkeys([*old["kernels"], *new["kernels"]]):
        before, after = old["kernels"].get(arch, {}), new["kernels"].get(arch, {})
        gone, come = [key for key in before if key not in after], [key for key in after if key not in before]
        if len(gone) == len(come):
            successors |= dict(zip(gone, come, strict=True))
            groups = [([a], [b]) for a, b in zip(gone, come, strict=True)]
        else:
            groups = [(gone, come)]
        for earlier, later in groups:
            yield f"{arch}: {' '.join(earlier) or 'nothing'} => {' '.join(later) or 'nothing'}"
            for count in next(iter(after.values())) if earlier and later else ():
                was, now = max(before[key][count] for key in earlier), max(after[key][count] for key in later)
                if now != was:
                    yield f"{WORSE * (now > was)}{count}: {was} => {now}"
    points = dict.fromkeys([*old["choices"], *new["choices"]])
    moved = [
        point
        for point in points
        if {successors.get(key, key) for key in old["choices"].get(point, ["refused"])}
        != set(new["choices"].get(point, ["refused"]))
    ]
    if moved:
        yield f"other kernels are launched at {len(moved)} of {len(points)} sizes, such as ({moved[0]})"
