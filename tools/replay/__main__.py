"""Build the benchmarks, GPT-2, the test programs and some of the fuzzer's with two commits, and compare the kernels.

python -m tools.replay OLD [NEW] [--only PATTERN...]

Each is a revision or the folder of a checkout, and NEW is this checkout by default. The status is 1 if a program no
longer builds, or if a kernel has more registers, spills, shared bytes or barriers; with --same, if anything differs.
"""

import argparse
import hashlib
import json
import subprocess
import sys
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatchcase
from pathlib import Path

from texpr_mlir.base.supervisor import CannotStartError, supervise
from tools.replay.compare import WORSE, Record, differences
from tools.replay.corpus import Program, programs

ROOT = Path(__file__).parents[2]
_RECORDER = Path(__file__).with_name("record.py")
_TIMEOUT_S = 900


def _git(*words: object) -> str:
    return subprocess.run(
        ["git", *map(str, words)], cwd=ROOT, capture_output=True, text=True, check=True
    ).stdout.strip()


def _checkout(name: str, work: Path) -> Path:
    """A revision is checked out and installed once, in the work folder."""
    if Path(name, "pyproject.toml").is_file():
        return Path(name).absolute()
    commit = _git("rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}")
    if not (folder := work / commit[:12]).is_dir():
        _git("clone", "--quiet", "--shared", "--no-checkout", ROOT, folder)
    _git("-C", folder, "checkout", "--quiet", commit)
    subprocess.run(["uv", "sync", "--quiet"], cwd=folder, check=True, capture_output=True, text=True)
    return folder


def _records(checkout: Path, chosen: Mapping[str, Program], work: Path) -> Iterator[Record]:
    """Those of a revision are kept, as it cannot change."""
    python = sys.executable if checkout == ROOT else str(checkout / ".venv" / "bin" / "python")
    command = ["env", f"PYTHONPATH={checkout}", python, "-P", str(_RECORDER)]

    def kept(program: Program) -> Path:
        sources = [Path(program["file"]).read_text()] if "file" in program else []
        digest = hashlib.sha256(json.dumps([program, sources, _RECORDER.read_text()]).encode()).hexdigest()
        return work / "records" / f"{checkout.name}-{digest[:16]}.json"

    is_revision = checkout.parent == work
    known = {name: kept(program) for name, program in chosen.items() if is_revision and kept(program).is_file()}
    jobs = [program | {"folder": str(work / "ptx")} for name, program in chosen.items() if name not in known]
    outcomes = supervise(command, jobs, _TIMEOUT_S)
    for name, program in chosen.items():
        if name in known:
            yield json.loads(known[name].read_text())
            continue
        outcome = next(outcomes)
        if outcome.result and is_revision:
            kept(program).write_text(json.dumps(outcome.result))
        yield outcome.result or {"failure": "\n".join([str(outcome.failure), *outcome.printed[-3:]])}


def main() -> int:
    formatter = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(prog="python -m tools.replay", description=__doc__, formatter_class=formatter)
    parser.add_argument("old")
    parser.add_argument("new", nargs="?", default=str(ROOT))
    parser.add_argument("--only", nargs="+", default=["*"], metavar="PATTERN", help="such as rows/* or tests/softmax*")
    parser.add_argument("--same", action="store_true", help="fail if anything differs")
    parser.add_argument("--work", type=Path, default=ROOT / "build" / "replay", help="for checkouts, records and PTX")
    flags = parser.parse_args()
    chosen = {name: x for name, x in programs() if any(fnmatchcase(name, pattern) for pattern in flags.only)}
    if not chosen:
        parser.error(f"no program matches {' '.join(flags.only)}")
    work, changed, worse = flags.work.absolute(), 0, 0
    for folder in ("ptx", "records"):
        (work / folder).mkdir(parents=True, exist_ok=True)
    try:
        sides = [_records(_checkout(name, work), chosen, work) for name in (flags.old, flags.new)]
        with ThreadPoolExecutor(len(sides)) as pool:
            for name in chosen:
                old, new = pool.map(next, sides)
                lines = list(differences(old, new))
                changed, worse = changed + bool(lines), worse + any(line.startswith(WORSE) for line in lines)
                verdict = "differs" if lines else "builds with neither" if "failure" in new else "same"
                print(verdict, name, *(f"\n    {line}" for line in lines), flush=True)
    except (subprocess.CalledProcessError, CannotStartError) as error:
        parser.exit(2, f"error: {getattr(error, 'stderr', None) or error}\n")
    print(f"{changed} of {len(chosen)} programs differ, and {worse} are worse; the code is in {work / 'ptx'}")
    return int(bool(changed if flags.same else worse))


if __name__ == "__main__":
    sys.exit(main())
