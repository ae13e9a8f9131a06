"""The step that needs a GPU: one worker for each mode, and another whenever a case takes one down."""

import json
import os
import shutil
import sys
import tempfile
import time
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import IO, Any

from texpr_mlir.supervisor import CannotStartError, Outcome, supervise

# Each but the first two is a tool of compute-sanitizer. `sim` tries this tool itself where there is no GPU.
MODES = ("plain", "sim", "memcheck", "racecheck", "synccheck")
_SLOWDOWN = 4  # How much longer a run may take in any mode but the plain one.
_SANITIZER_MARK = "========="


def run(
    archive: Path, is_chosen: Callable[[str], bool], modes: Sequence[str], timeout_s: float, log: Path | None
) -> int:
    os.environ.setdefault("CUDA_DISABLE_PTX_JIT", "1")
    with tempfile.TemporaryDirectory() as folder, open(log or os.devnull, "w") as record:
        with zipfile.ZipFile(archive) as packed:
            packed.extractall(folder)
        jobs = [job for job in json.loads(Path(folder, "index.json").read_text()) if is_chosen(job["name"])]
        if not jobs:
            print("error: no case is chosen", file=sys.stderr)
            return 1
        verdicts = [_run_mode(mode, folder, jobs, timeout_s, record) for mode in modes]
    print("\n".join(summary for _, summary in verdicts))
    return int(not all(passed for passed, _ in verdicts))


def _run_mode(mode: str, folder: str, jobs: list[Any], timeout_s: float, record: IO[str]) -> tuple[bool, str]:
    command = [sys.executable, "-m", "tools.gpu_tests.worker", folder, "sim" if mode == "sim" else "gpu"]
    if mode not in ("plain", "sim"):
        sanitizer = shutil.which("compute-sanitizer") or shutil.which("/usr/local/cuda/bin/compute-sanitizer")
        if sanitizer is None:
            return False, f"{mode}: compute-sanitizer is not installed"
        # cuda-python asks for every function of the driver, and memcheck would count those that are absent as errors.
        options = ["--padding", "256", "--report-api-errors", "no"] if mode == "memcheck" else []
        command = [sanitizer, "--tool", mode, "--error-exitcode", "99", "--print-limit", "20", *options, *command]
    started, launches, failed, device = time.monotonic(), 0, [], "no device"
    try:
        for outcome in supervise(command, jobs, timeout_s * (1 if mode == "plain" else _SLOWDOWN)):
            label = "at exit" if outcome.job is None else f"{outcome.job['name']} ({outcome.job['build']})"
            problems = _problems(outcome)
            print(f"-- {mode}: {label}", *problems, *outcome.printed, sep="\n", file=record, flush=True)
            if outcome.result:
                launches, device = launches + outcome.result["calls"], outcome.result["device"]
            if problems:
                failed.append(label)
                print(f"FAILED {mode}: {label}", *problems[:8], sep="\n  ", flush=True)
    except CannotStartError as error:
        return False, f"{mode}: cannot run on this machine:\n{error}"
    verdict = f"{len(failed)} FAILED: {', '.join(failed)}" if failed else "all pass"
    elapsed_s = time.monotonic() - started
    return not failed, f"{mode}: {len(jobs)} builds, {launches} calls on {device} in {elapsed_s:.0f} s; {verdict}"


def _problems(outcome: Outcome) -> list[str]:
    if outcome.failure:
        return [outcome.failure + (f" in {outcome.stage}" if outcome.stage else ""), *outcome.printed[-7:]]
    reports = [line.removeprefix(_SANITIZER_MARK) for line in outcome.printed if line.startswith(_SANITIZER_MARK)]
    return outcome.result["failures"] + [line for line in reports if line.strip() not in ("", "COMPUTE-SANITIZER")]
