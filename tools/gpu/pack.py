"""Build the units in several processes, and write the archive. `python -m tools.gpu.pack` is one of those processes."""

import gc
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from pathlib import Path

import texpr_mlir
from texpr_mlir.base.errors import CompileError, LaunchError
from texpr_mlir.base.supervisor import CannotStartError, supervise, work
from texpr_mlir.files.folders import write_files
from texpr_mlir.sim.binaries import binary
from tools.gpu.jobs import BLOBS, INDEX, ROOT, SWEEPS, Job, is_chosen
from tools.gpu.suite import Settings, Unit, units

MAX_BYTES = 48 * 2**20
_UNIT_SECONDS = 900
_MAX_RESIDENT_KB = 2**21  # A builder that has grown to this makes way for another.


def pack(archive: Path, settings: Settings, processes: int) -> int:
    """A unit that cannot be built costs only its own jobs, which a visit reports too. Raises ValueError or OSError."""
    started, chosen = time.monotonic(), units(settings)
    if not chosen:
        raise ValueError(f"no job matches {','.join(settings.only)}")
    if archive.exists() and not (archive.is_file() and zipfile.is_zipfile(archive)):
        raise ValueError(f"{archive} is there already, and is not an archive")
    if not settings.sweeps:
        print("there are no sweeps; name their files with --sweep")
    archive.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".texpr-", dir=archive.parent) as scratch:
        folder = Path(scratch).absolute()
        jobs = [job for job in _build(chosen, settings, folder, processes) if is_chosen(job["name"], settings.only)]
        _write(folder / "archive", jobs, settings, folder / BLOBS)
        (folder / "archive").replace(archive)
    failed, size_bytes = [job for job in jobs if "failure" in job], archive.stat().st_size
    for job in jobs:
        if "failure" in job or job.get("unreached"):
            print(
                f"{'FAILED' if 'failure' in job else 'warning:'} {job['name']}: {job.get('failure', job.get('note'))}"
            )
    every, unreached = sum(job.get("kernels", 0) for job in jobs), sum(len(job.get("unreached", ())) for job in jobs)
    print(
        f"{archive}: {len(jobs) - len(failed)} of {len(jobs)} jobs, which launch {every - unreached} of the {every}"
        f" kernels of the test programs; {size_bytes / 2**20:.1f} MiB, in {time.monotonic() - started:.0f} s"
    )
    if size_bytes > MAX_BYTES:
        print(f"error: that is more than {MAX_BYTES // 2**20} MiB; pack it in parts with --only", file=sys.stderr)
    return int(bool(failed) or size_bytes > MAX_BYTES)


def _build(chosen: Sequence[Unit], settings: Settings, folder: Path, processes: int) -> Iterator[Job]:
    """Every process is offered every unit, and builds those that it is the first to claim."""
    command = ["env", f"PYTHONPATH={ROOT}", sys.executable, "-P", "-m", __name__, str(folder)]
    command.append(json.dumps(asdict(settings)))
    built: dict[int, list[Job]] = {}

    def follow() -> None:
        for outcome in supervise(command, range(len(chosen)), _UNIT_SECONDS):
            if outcome.job is None or not (outcome.result or outcome.failure):
                continue
            names, result = chosen[outcome.job].names, outcome.result or {}
            if failure := result.get("failure") or (
                outcome.failure and "\n".join([outcome.failure, *outcome.printed[-5:]])
            ):
                result["jobs"] = [{"name": name, "failure": failure} for name in names]
            built[outcome.job], more = result["jobs"], f" and {len(names) - 1} more" * (len(names) > 1)
            how = "FAILED" if failure else f"{result['seconds']:.1f} s, {result['bytes'] // 1024} KiB"
            print(f"[{len(built)}/{len(chosen)}] {names[0]}{more}: {how}", flush=True)

    with ThreadPoolExecutor(processes) as pool:
        try:
            for future in [pool.submit(follow) for _ in chosen[:processes]]:
                future.result()
        except CannotStartError as error:
            raise ValueError(f"the process that builds did not start:\n{error}") from None
        finally:
            for number in range(len(chosen)):  # After an interruption, so that the others stop.
                _claim(folder, number)
    return (job for number in sorted(built) for job in built[number])


def _claim(folder: Path, number: int) -> bool:
    try:
        (folder / str(number)).touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


def _write(archive: Path, jobs: list[Job], settings: Settings, blobs: Path) -> None:
    index = json.dumps({"revision": _revision(), "jobs": jobs})
    package, generated = Path(texpr_mlir.__file__).parent, binary("libcuda.so.1").parents[1]
    files = {f"texpr_mlir/{path.relative_to(package)}": path for path in package.rglob("*.py")}
    # The simulator finds its own binaries beside the generated module.
    for path in (generated / "_ops_gen.py", *(generated / "sim").iterdir()):
        files[f"texpr_mlir/_gen/{path.relative_to(generated)}"] = path
    for pattern in ("tools/__init__.py", "tools/gpu/*.py", "tools/bench/*.py", "examples/*/*.py"):
        files |= {str(path.relative_to(ROOT)): path for path in ROOT.glob(pattern)}
    files |= {f"{SWEEPS}/{Path(path).name}": Path(path) for path in settings.sweeps}
    files["__main__.py"] = Path(__file__).with_name("start.py")
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as packed:
        packed.writestr(INDEX, index)
        for name, path in sorted(files.items()):
            packed.write(path, name)
        for path in sorted(blobs.glob("*")):
            packed.write(path, f"{BLOBS}/{path.name}", zipfile.ZIP_STORED)


def _revision() -> str:
    try:
        done = subprocess.run(["git", "describe", "--always", "--dirty"], cwd=ROOT, capture_output=True, text=True)
    except OSError:
        return "unknown"
    return done.stdout.strip() or "unknown"


def _serve(folder: Path, settings: Settings) -> None:
    chosen = units(settings)

    def build(number: int) -> Job | None:
        if not _claim(folder, number):
            return None
        started = sum(os.times()[:4])
        try:
            built = chosen[number].build()
        except (CompileError, LaunchError) as error:
            return {"failure": str(error)}
        write_files(folder / BLOBS, built.blobs)
        return {
            "jobs": built.jobs,
            "seconds": sum(os.times()[:4]) - started,
            "bytes": sum(map(len, built.blobs.values())),
        }

    work(build, lambda: resource.getrusage(resource.RUSAGE_SELF).ru_maxrss < _MAX_RESIDENT_KB)


if __name__ == "__main__":
    gc.set_threshold(100_000)  # As the `texpr` command does.
    _serve(Path(sys.argv[1]), Settings(**json.loads(sys.argv[2])))
