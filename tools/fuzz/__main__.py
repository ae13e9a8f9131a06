"""A long run: python -m tools.fuzz --programs 2000 --graphs 2000 --slices 500 --mutations 20000 --seed 0

Input number n has the seed `--seed` + n, so `--programs 1 --seed S` repeats the program that was saved as `program-S`.
"""

import argparse
import re
import sys
from collections import Counter
from pathlib import Path
from random import Random

import numpy as np

from texpr_mlir.base.architectures import ARCHITECTURES, DEFAULT_ARCHITECTURES
from texpr_mlir.base.supervisor import Outcome, supervise
from tools.fuzz.gradients import problem
from tools.fuzz.mutations import mutant
from tools.fuzz.programs import GENERATORS


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tools.fuzz", description=__doc__)
    parser.add_argument("--programs", type=int, default=0, help="how many programs to generate and run")
    parser.add_argument("--graphs", type=int, default=0, help="likewise, of graphs of products")
    parser.add_argument("--slices", type=int, default=0, help="likewise, of graphs that are called on ragged slices")
    parser.add_argument("--storage", type=int, default=0, help="likewise, of programs on the types for storage")
    parser.add_argument("--gradients", type=int, default=0, help="how many of the first three kinds to differentiate")
    parser.add_argument("--mutations", type=int, default=0, help="how many mutated sources to check")
    parser.add_argument("--seed", type=int, default=0, help="the seed of the first input")
    parser.add_argument("--arch", choices=ARCHITECTURES, help="build programs for this one only, in half the time")
    parser.add_argument("--timeout", type=float, default=300, help="the seconds after which one input counts as a hang")
    parser.add_argument("--out", type=Path, default=Path("build/fuzz"), help="where to save inputs that fail")
    flags = parser.parse_args()
    counts = {"program": flags.programs, "graph": flags.graphs, "slice": flags.slices, "gradient": flags.gradients}
    counts |= {"storage": flags.storage, "mutation": flags.mutations}
    if not any(counts.values()):
        parser.error("give --programs, --graphs, --slices, --storage, --gradients or --mutations")
    archs = [flags.arch] if flags.arch else list(DEFAULT_ARCHITECTURES)
    jobs = [(kind, flags.seed + number) for kind, count in counts.items() for number in range(count)]
    verdicts: dict[str, Counter[str]] = {kind: Counter() for kind in counts}
    faults: Counter[str] = Counter()
    for outcome in supervise([sys.executable, "-m", "tools.fuzz.worker", *archs], jobs, flags.timeout):
        result = _result_of(outcome)
        if outcome.job:
            verdicts[outcome.job[0]][result["verdict"]] += 1
        if result["verdict"] == "failed":
            faults[re.sub(r"`[^`]*`|\b\d+\b", "_", result["kind"])] += 1
            saved = _save(flags.out, outcome.job, result) if outcome.job else "at exit"
            print(f"{saved}: {result['kind']}", flush=True)
    for kind, tally in verdicts.items():
        if tally:
            print(f"{tally.total()} {kind}s:", ", ".join(f"{count} {verdict}" for verdict, count in tally.items()))
    for kind, count in faults.most_common():
        print(f"{count:6} {kind}")
    return int(bool(faults))


def _result_of(outcome: Outcome) -> dict[str, str]:
    if outcome.failure:
        return {"verdict": "failed", "kind": outcome.failure, "detail": "\n".join(outcome.printed)}
    return outcome.result


def _save(folder: Path, job: tuple[str, int], result: dict[str, str]) -> Path:
    """The source, the report, and for each call the inputs as `texpr run --in` takes them."""
    kind, seed = job
    folder /= f"{kind}-{seed}"
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "report.txt").write_text(f"{result['kind']}\n{result['detail']}\n")
    if kind == "mutation":
        (folder / "fuzz.texpr").write_text(mutant(Random(seed)), newline="")
        return folder
    if kind == "gradient":
        (folder / "fuzz.texpr").write_text(repr(problem(Random(seed))))
        return folder
    sample = GENERATORS[kind](Random(seed))
    (folder / "fuzz.texpr").write_text(repr(sample))
    for number, call in enumerate(sample.calls):
        for name, array in call.inputs.items():
            np.save(folder / f"call{number}.{name}.npy", array)
    return folder


if __name__ == "__main__":
    sys.exit(main())
