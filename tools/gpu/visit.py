"""Prove and time TExpr's kernels on this machine's GPU, the most valuable work first.

Jobs that DIR/results.json or --resume already has are not done again. `python gpu.pyz texpr ...` is the `texpr`
command, for what needs no MLIR: `bench`, `tune` and `profile` of a folder.
"""

import argparse
import hashlib
import json
import math
import os
import shutil
import sys
import threading
import time
from collections import Counter, deque
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path
from queue import SimpleQueue

from texpr_mlir.base.supervisor import CannotStartError, Deadline
from tools.gpu.blobs import IMAGES
from tools.gpu.jobs import INDEX, ONLY_HELP, PROFILES, ROOT, SANITIZED, STAGES, Job, is_chosen, patterns, stage_of
from tools.gpu.results import Record, Results, Verdict, fastest, loss_of, ratio_of
from tools.gpu.watching import Watcher

_TIMEOUT_S, _SLOWED_TIMEOUT_S = 20, 120  # The second is for a sanitizer or the simulator.
_PATIENCE = 3  # After so many jobs in a row that kill a worker, the rest of a stage waits for the other stages.
_NO_JIT = ("first", "kernels", "gpt2", "llama", *SANITIZED)  # In the others, a peer may need it.


def visit(started: float) -> int:
    flags = _parse()
    path, index = flags.out / "results.json", json.loads((ROOT / INDEX).read_bytes())
    try:
        results = _earlier(flags, path)
        jobs = _jobs(index["jobs"], flags)
        results.write(path)
    except (OSError, ValueError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    if flags.rehearse:
        IMAGES.mkdir()
    deadline, pending = started + 60 * flags.minutes, [job for job in jobs if not _is_done(job, results)]
    print(f"{len(pending)} of {len(jobs)} jobs to do", flush=True)
    status, places = 0, {job["name"]: place for place, job in enumerate(index["jobs"])}
    try:
        with closing(_findings(pending, flags, deadline)) as findings:
            for job, found in findings:
                stamp = {"revision": index["revision"], "date": str(datetime.now(UTC).date()), "digest": job["digest"]}
                record = _judged(job, found) | stamp | {"done_at_s": round(time.monotonic() - started, 1)}
                records = results.records | {job["name"]: record}
                results.records = dict(sorted(records.items(), key=lambda item: places.get(item[0], math.inf)))
                results.write(path)
                print(_line(job["name"], record), flush=True)
    except TimeoutError:
        print("the time is up")
    except KeyboardInterrupt:
        status = 130
    known = {job["name"]: results.records[job["name"]] for job in jobs if _has_record(job, results)}
    verdicts = Counter(record["verdict"] for record in known.values())
    failed = [name for name, record in known.items() if record["verdict"] == Verdict.FAILED]
    if failed:
        print(f"FAILED: {', '.join(failed[:40])}{', and more' * (len(failed) > 40)}")
    left = f"; {len(jobs) - len(known)} left, for --resume" * (len(known) < len(jobs))
    print(f"{path}: {', '.join(f'{verdicts[verdict]} {verdict}' for verdict in Verdict)}{left}")
    return status or int(bool(failed))


def _parse() -> argparse.Namespace:
    formatter = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(prog="python gpu.pyz", description=__doc__, formatter_class=formatter)
    add = parser.add_argument
    add("--out", type=Path, required=True, metavar="DIR", help="where results.json goes")
    add("--minutes", type=_positive, default=math.inf, metavar="N", help="stop after this long")
    add("--resume", type=Path, metavar="FILE", help="start from these results too")
    add("--only", type=patterns, default=["*"], metavar="PATTERNS", help=ONLY_HELP)
    add("--again", action="store_true", help="do the jobs that have results too")
    add("--rehearse", action="store_true", help="on the simulator, at small sizes, with any peers on the CPU")
    add("--timeout", type=_positive, metavar="SECONDS", help="after which a kernel counts as hung")
    add("--profile", action="store_true", help="record the kernels of what is timed, and the time of each")
    workers = max(1, len(os.sched_getaffinity(0)) * 3 // 4)
    add("--jobs", type=lambda text: math.ceil(_positive(text)), default=workers, metavar="N", help="workers")
    return parser.parse_args()


def _positive(text: str) -> float:
    if not 0 < float(text) < 10**6:
        raise ValueError
    return float(text)


def _earlier(flags: argparse.Namespace, path: Path) -> Results:
    results = Results(flags.rehearse)
    for file in [*[flags.resume] * bool(flags.resume), *[path] * path.exists()]:
        if (earlier := Results.read(file)).is_rehearsal != flags.rehearse:
            raise ValueError(f"{file} is of {'a rehearsal' if earlier.is_rehearsal else 'a GPU'}, and this run is not")
        results.records |= earlier.records
    for record in results.records.values() if flags.again else ():
        record["is_stale"] = True
    return results


def _jobs(packed: list[Job], flags: argparse.Namespace) -> list[Job]:
    cases = [job for job in packed if stage_of(job["name"]) == "kernels" and "failure" not in job]
    tools = () if flags.rehearse else SANITIZED  # The simulator makes their checks in every call.
    jobs = packed + [job | {"name": job["name"].replace("kernels", tool, 1)} for tool in tools for job in cases]
    if not (jobs := [job for job in jobs if is_chosen(job["name"], flags.only)]):
        raise ValueError(f"no job matches {','.join(flags.only)}")
    # It changes with the job's programs, so the results of an older archive serve only where the code is the same.
    return [job | {"digest": hashlib.sha256(json.dumps(job).encode()).hexdigest()[:16]} for job in jobs]


def _has_record(job: Job, results: Results) -> bool:
    return results.records.get(job["name"], {}).get("digest") == job["digest"]


def _is_done(job: Job, results: Results) -> bool:
    record = results.records.get(job["name"], {})
    return _has_record(job, results) and record["verdict"] != Verdict.SKIPPED and not record.get("is_stale")


def _findings(jobs: list[Job], flags: argparse.Namespace, deadline: float) -> Generator[tuple[Job, Record], None, None]:
    yield from ((job, {"failures": [f"it was not built: {job['failure']}"]}) for job in jobs if "failure" in job)
    jobs = [job for job in jobs if "failure" not in job]
    lanes: deque[list[Job]] = deque()
    for stage in STAGES:
        own = sorted((job for job in jobs if stage_of(job["name"]) == stage), key=lambda job: job["kind"] != "model")
        lanes += filter(None, (own[start :: flags.jobs] for start in range(flags.jobs)))
    found: SimpleQueue[tuple[Job, Record] | None] = SimpleQueue()
    stopped = threading.Event()

    def follow() -> None:
        try:
            while lanes:
                for finding in _lane(lanes, flags, lambda: 0 if stopped.is_set() else deadline):
                    found.put(finding)
        finally:
            found.put(None)

    with ThreadPoolExecutor(flags.jobs) as pool:
        try:
            followers = [pool.submit(follow) for _ in range(flags.jobs)]
            for _ in followers:
                yield from iter(found.get, None)
        finally:
            stopped.set()
    for follower in followers:
        follower.result()


def _lane(lanes: deque[list[Job]], flags: argparse.Namespace, deadline: Deadline) -> Iterator[tuple[Job, Record]]:
    """Does the first of `lanes`: some jobs of one stage, which one worker takes in order."""
    try:
        own = lanes.popleft()
    except IndexError:
        return
    stage = stage_of(own[0]["name"])
    is_slowed = flags.rehearse or stage in SANITIZED
    timeout_s, deaths = flags.timeout or (_SLOWED_TIMEOUT_S if is_slowed else _TIMEOUT_S), 0
    watcher = Watcher(_command(stage, flags), timeout_s, deadline)
    try:
        with closing((watcher.sanitized if stage in SANITIZED else watcher.plainly)(list(own))) as findings:
            for job, found in findings:
                job, deaths = own.pop(0), deaths + 1 if found.pop("died", 0) and found.get("failures") else 0
                yield job, found
                if deaths == _PATIENCE and lanes and own:
                    print(f"the rest of the stage `{stage}` is put off", flush=True)
                    lanes.append(own)
                    break
    except CannotStartError as error:
        # Only the first has a record, and that is not final, as the fault may be the machine's.
        yield own[0], {"failures": [f"the stage `{stage}` cannot start:\n{error}"], "is_stale": True}


def _command(stage: str, flags: argparse.Namespace) -> list[str]:
    command = [sys.executable, "-P", "-m", "tools.gpu.worker", *["rehearse"] * flags.rehearse]
    if stage in SANITIZED:
        sanitizer = shutil.which("compute-sanitizer") or "/usr/local/cuda/bin/compute-sanitizer"
        # cuda-python asks for every function of the driver, and those that are absent would count as errors.
        options = [
            "--report-api-errors",
            "no",
            "--show-backtrace",
            "device",
            *["--padding", "256"] * (stage == "memcheck"),
        ]
        command = [sanitizer, "--tool", stage, "--error-exitcode", "99", "--print-limit", "20", *options, *command]
    settings = ["CUDA_DISABLE_PTX_JIT=1"] * (stage in _NO_JIT) + [f"{PROFILES}=1"] * flags.profile
    settings += ["OMP_NUM_THREADS=2", "TORCHINDUCTOR_COMPILE_THREADS=1"] * (flags.jobs > 1)
    return ["env", "XLA_PYTHON_CLIENT_PREALLOCATE=false", *settings, *command]


def _judged(job: Job, found: Record) -> Record:
    verdict = Verdict.FAILED if found.get("failures") else Verdict.SKIPPED if "skipped" in found else Verdict.RIGHT
    noted = {"note": job["note"]} if "note" in job else {}
    return {
        "verdict": verdict,
        **job.get("about", {}),
        **noted,
        **{key: value for key, value in found.items() if value},
    }


def _line(name: str, record: Record) -> str:
    remarks = [record[key] for key in ("skipped", "note") if key in record]
    if loss := loss_of(record):
        remarks.append(f"the compiler's choice takes {loss[1]:+.1%} against {loss[0]}")
    elif own := fastest(record.get("ours", {})):
        remarks.append(f"{own[1]:.1f} us")
    if (ratio := ratio_of(record)) and (peer := fastest(record["peers"])):
        remarks.append(
            f"{ratio:.2f} against {peer[0]}, {'MISSING' if ratio < record['target'] else 'meeting'} {record['target']}"
        )
    remarks += [f"{label} was not timed" for label, peer in record.get("peers", {}).items() if "failure" in peer]
    verdict = "FAILED" if record["verdict"] == Verdict.FAILED else record["verdict"]
    details = [line for failure in record.get("failures", [])[:4] for line in failure.splitlines()[:12]]
    return "\n    ".join([f"{verdict} {name}" + f": {'; '.join(remarks)}" * bool(remarks), *details])
