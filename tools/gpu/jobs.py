"""What packing hands to a visit. A job is a dictionary that JSON can hold, and its name is `STAGE/WHAT`.

Its `kind` says which function of the worker does it. One with a `failure` could not be built.
"""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

Job = dict[str, Any]

ROOT = Path(__file__).parents[2]  # Of the repository, or of the unpacked archive.
INDEX, BLOBS, SWEEPS = "index.json", "blobs", "sweeps"
# The most valuable first.
STAGES = ("first", "rows", "sweeps", "kernels", "arrays", "gpt2", "llama", "memcheck", "plans", "racecheck", "extras")
SANITIZED = ("memcheck", "racecheck")  # Each repeats the stage `kernels` under that tool of compute-sanitizer.
PROFILES = "TEXPR_GPU_PROFILES"  # Set for a worker that is to record the launches of what it times.
OWN = "TExpr"  # Among a row's programs, the one that the compiler makes if left to itself.
ONLY_HELP = f"jobs, as shell patterns of STAGE or STAGE/NAME, with commas between. The stages: {', '.join(STAGES)}"


def stage_of(name: str) -> str:
    return name.partition("/")[0]


def patterns(text: str) -> list[str]:
    return text.split(",")


def is_chosen(name: str, only: Sequence[str]) -> bool:
    return any(fnmatchcase(word, pattern) for pattern in only for word in (name, stage_of(name)))


def part(label: str) -> str:
    """What a worker announces before one program or peer. If it dies there, the job is done again without that part."""
    return f"with {label}"


def label_of(stage: str | None) -> str | None:
    return stage.removeprefix(part("")) if stage and stage.startswith(part("")) else None
