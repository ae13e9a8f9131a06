"""Build the jobs of each kind, with their blobs. All of it is cached until the compiler or a source changes."""

import json
import re
import signal
import subprocess
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cache
from itertools import islice
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from texpr_mlir.api.models import importer
from texpr_mlir.base.dtypes import DType
from texpr_mlir.base.errors import CompileError, Diagnostic, LaunchError
from texpr_mlir.files.cache import cached
from texpr_mlir.files.folders import write_files
from texpr_mlir.files.host_compiler import with_object
from texpr_mlir.files.manifest import Passing
from texpr_mlir.runtime.program import Program
from texpr_mlir.runtime.values import Arrays, convert_arguments, portable, shapes_of
from texpr_mlir.tuning.building import combinations
from texpr_mlir.tuning.records import spell
from tools.bench.check import scaled_down
from tools.bench.models import ModelRow
from tools.bench.row import Row
from tools.gpu import arrays as array_jobs
from tools.gpu import blobs, reaching
from tools.gpu.examples import EXECUTABLE
from tools.gpu.jobs import OWN, ROOT, Job, stage_of
from tools.gpu.recipes import ARCH, Recipe, digest_of
from tools.gpu.runs import Run, sample_of
from tools.gpu.vast import seeming_vast

_EXAMPLES = ROOT / "examples"
_PRODUCT = Recipe(_EXAMPLES / "matmul.texpr", "matmul", dtype="bf16")  # With these sizes, it is the README's.
_PRODUCT_SIZES = (200, 264, 136)
_PROMISED = {"wgmma": "wgmma.mma_async", "TMA": "cp.async.bulk.tensor"}
_DRAWN_FROM = 255  # Values of each input.
_REFERENCE_POINTS, _REFERENCE_SECONDS = 2**28, 3
_TOOLS = [Path(__file__).with_stem(name) for name in ("building", "reaching", "runs", "recipes", "blobs", "vast")]


@dataclass
class Built:
    jobs: list[Job] = field(default_factory=list)
    blobs: dict[str, bytes] = field(default_factory=dict)

    def hold(self, blob: bytes) -> str:
        self.blobs[key := blobs.key_of(blob)] = blob
        return key

    def program(self, recipe: Recipe) -> tuple[str, Program]:
        blob = recipe.blob()
        return self.hold(blob), Program(blobs.bundle_of(blobs.expand(blob)))


def _cached(key: Sequence[object], fill: Callable[[Built], None]) -> Built:
    def make() -> dict[str, bytes]:
        fill(built := Built())
        return {"jobs": json.dumps(built.jobs).encode(), **built.blobs}

    files = dict(cached(["archived jobs", *key, *map(digest_of, _TOOLS)], make))
    return Built(json.loads(files.pop("jobs")), files)


def first_product() -> Built:
    built, (n, m, k) = Built(), _PRODUCT_SIZES
    key, program = built.program(_PRODUCT)
    a, b = (np.random.RandomState(0).randint(-3, 4, shape).astype(np.float32) for shape in ((n, k), (k, m)))
    run, [result] = Run(f"{n}x{m}x{k}", misaligns=False), program.signature.results
    inputs = dict(zip((p.name for p in program.signature.parameters), (a, b), strict=True))
    files = run.files(inputs, {result.name: (a @ b).astype(result.dtype.numpy_name)})
    kernels = reaching.launched(program, [*a.shape, *b.shape], misaligns=False)
    entries = program.bundle.files[f"{program.bundle.name}.{ARCH}.ptx"].decode().split(".entry ")[1:]
    code = "".join(entry for entry in entries if re.split(r"\W", entry, maxsplit=1)[0] in kernels)
    note = "on " + (" and ".join(name for name, opcode in _PROMISED.items() if opcode in code) or "plain threads")
    built.jobs.append(
        _case_job("first/product", key, [run], [built.hold(blobs.compress(files))], (0, 0)) | {"note": note}
    )
    return built


def _case_job(name: str, program: str, runs: Sequence[Run], data: Sequence[str], tolerances: Sequence[float]) -> Job:
    described = {"runs": list(map(asdict, runs)), "data": data, "tolerances": list(tolerances)}
    return {"name": name, "kind": "case", "program": program, **described}


def case(name: str, case: Any, arch: str, plan: str | None) -> Built:
    """Its own runs, and others for the kernels that those do not launch. `case` is a `Case` of the tests."""
    recipe = Recipe(case.source, case.fn, case.defines, case.dtype, arch, {"product": plan} if plan else {})
    given, misaligns = list(case.runs()), not case.needs_alignment
    arrays = b"".join(repr(np.shape(x)).encode() + np.asarray(x).tobytes() for run in given for x in _values(run))

    def fill(built: Built) -> None:
        key, program = built.program(recipe)
        signature, runs, files = program.signature, list[Run](), dict[str, bytes]()
        every = frozenset(kernel["name"] for kernel in program.bundle.manifest["kernels"])
        left, calls = every, [convert_arguments(signature, inputs) for inputs, _ in given]
        for number, (inputs, (_, expected)) in enumerate(zip(calls, given, strict=True)):
            shapes = " ".join(f"{name}{list(array.shape)}" for name, array in inputs.items() if array.ndim)
            runs.append(Run(f"run {number} ({shapes})", misaligns))
            files |= runs[-1].files(inputs, _expected(program, expected))
            left -= reaching.launched(program, shapes_of(signature, inputs), inputs, misaligns=misaligns)
        model = max(calls, key=lambda inputs: sum(array.size for array in inputs.values()))
        data = [built.hold(blobs.compress(files))]  # Apart from the rest, as other builds of the case have it too.
        for seems_vast in (False, True):
            with seeming_vast(program, seems_vast):
                reached = reaching.reach(program, left, model, misaligns=misaligns)
            for found in reached:
                run = Run(spell(found.sizes) + ", as if vast" * seems_vast, misaligns, seems_vast=seems_vast)
                run, more = _drawn(run, recipe, program, found.sizes, model, refers=case.has_reference)
                if more is not None:
                    runs, data, left = [*runs, run], [*data, built.hold(blobs.compress(more))], left - found.kernels
        job = _case_job(name, key, runs, data, (case.rtol, case.atol))
        note = (
            f"{len(every) - len(left)} of {len(every)} kernels"
            + f"; no sizes found for {', '.join(sorted(left))}" * bool(left)
        )
        built.jobs.append(job | {"note": note, "kernels": len(every), "unreached": sorted(left)})

    return _cached([name, *recipe.key, blobs.key_of(arrays), case.rtol, case.atol, misaligns, case.has_reference], fill)


def _values(run: tuple[Mapping[str, Any], Any]) -> list[Any]:
    inputs, expected = run
    return [*inputs.values(), *(expected.values() if isinstance(expected, Mapping) else expected)]


def _expected(program: Program, given: Mapping[str, Any] | Sequence[Any]) -> Arrays:
    """They may be given by name or in order. Those of narrow floats need no more than `f32`."""
    outputs = {output.name: output.dtype for output in program.signature.outputs}
    named = given if isinstance(given, Mapping) else dict(zip(outputs, given, strict=True))
    is_narrow = {name: dtype.is_float and dtype.bits < 32 for name, dtype in outputs.items()}
    return {name: np.asarray(value, np.float32 if is_narrow[name] else None) for name, value in named.items()}


def _drawn(
    run: Run, recipe: Recipe, program: Program, sizes: Mapping[str, int], model: Arrays, *, refers: bool
) -> tuple[Run, dict[str, bytes] | None]:
    """A run with values like those of `model`, and its files. It has none if the program does not take such values."""
    signature, generator, kept = program.signature, np.random.RandomState(0), {}
    shapes = reaching.shapes_at(program, reaching.entries_at(program, sizes))
    for parameter in signature.parameters:
        values = portable(model[parameter.name]).reshape(-1)
        values = np.array(shapes[parameter.name]) if parameter.passing is Passing.SIZE else values
        usable = values[np.isfinite(values)] if parameter.is_tensor else values
        if parameter.is_tensor and parameter.dtype in (DType.I32, DType.I64):  # They may be indices.
            usable = usable[usable < min((n for shape in shapes.values() for n in shape), default=np.inf)]
        kept[parameter.name] = generator.choice(usable, _DRAWN_FROM) if usable.size else np.zeros(1, values.dtype)
    kept |= {name: model[name] for name in run.whole}
    run = replace(run, shapes={name: shapes[name] for name in kept}, points=prod(sizes.values()))
    try:
        is_referred = refers and run.points <= _REFERENCE_POINTS
        expected = _reference(recipe, convert_arguments(signature, run.inputs(signature, kept))) if is_referred else {}
    except LaunchError:
        return run, None
    return run, run.files(kept, {name: sample_of(array) for name, array in expected.items()})


def _reference(recipe: Recipe, inputs: Arrays) -> Arrays:
    """Nothing, if it takes too long."""

    def give_up(*_: object) -> None:
        raise TimeoutError

    compilation = recipe.compilation
    signal.signal(signal.SIGVTALRM, give_up)
    signal.setitimer(signal.ITIMER_VIRTUAL, _REFERENCE_SECONDS)
    try:
        return compilation.run_reference(compilation.names[0], inputs)
    except (TimeoutError, MemoryError):
        return {}
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)


def rows(named: Mapping[str, Row], candidates: int) -> Built:
    """For rows of one program. Each job also has a small run, for a rehearsal."""
    first = next(iter(named.values()))
    recipe = Recipe(first.source, first.fn, dtype=first.dtype)

    def fill(built: Built) -> None:
        (key, program), small = built.program(recipe), dict[str, Job]()
        candidate = cache(lambda choices: built.hold(replace(recipe, choices=dict(choices)).blob()))
        values = {DType.BOOL: np.array([False, True]), DType.U4: np.arange(16)}
        model = {p.name: values.get(p.dtype, np.arange(-2, 3)) for p in program.signature.parameters}
        for name, row in named.items():
            if (label := spell(sizes := scaled_down(program.signature, row.sizes))) not in small:
                run = Run(label, False, whole=list(data := dict(row.data(sizes))))
                run, files = _drawn(run, recipe, program, sizes, model | data, refers=row.group != "explicit")
                small[label] = {"runs": [asdict(run)], "data": [built.hold(blobs.compress(files))]} if files else {}
            job = {"name": name, "kind": "row", "row": row.name, "programs": {OWN: key}, "small": sizes, **small[label]}
            job["about"] = {"group": row.group, "sizes": row.sizes, "target": row.target, "flops": row.flops}
            if stage_of(name) == "plans":
                for choices in islice(combinations(recipe.offered(row.sizes)), candidates):
                    try:
                        job["programs"][spell(choices)] = candidate(tuple(choices.items()))
                    except CompileError as error:
                        job["about"].setdefault("unbuilt", {})[spell(choices)] = error.diagnostics[0].message
            built.jobs.append(job)

    described = [[name, row.group, row.sizes, row.target, row.flops] for name, row in named.items()]
    return _cached([*recipe.key, described, candidates], fill)


def model(row: ModelRow) -> Built:
    built = Built()
    importer()  # It says if PyTorch is missing.
    key, small = (built.hold(Recipe(row.imported(*row.made(is_small=s)).source).blob()) for s in (False, True))
    about = {"group": "models", "sizes": {"batch": row.batch}, "target": row.target, "flops": 0}
    programs = {"programs": {OWN: key}, "small": small}
    built.jobs.append({"name": f"rows/{row.name}", "kind": "model", "row": row.name, **programs, "about": about})
    return built


def arrays(libraries: Sequence[str]) -> Built:
    built = Built()
    recipes = {name: Recipe(source) for name, source in array_jobs.SOURCES.items()}
    recipes |= {"product": _PRODUCT, "select": Recipe(_EXAMPLES / "compaction.texpr", "select", dtype="f32")}
    programs = {name: built.hold(recipe.blob()) for name, recipe in recipes.items()}
    built.jobs += [{"name": f"arrays/{n}", "kind": "arrays", "library": n, "programs": programs} for n in libraries]
    return built


def example(name: str, defines: Mapping[str, int], macro: str) -> Built:
    """An example's own C++ program, as CMake would build it."""
    folder = _EXAMPLES / name
    recipe = Recipe(folder / f"{name}.texpr", defines=defines)

    def fill(built: Built) -> None:
        bundles = [with_object(replace(recipe, fn=fn).bundle()) for fn in recipe.compilation.names]
        with tempfile.TemporaryDirectory() as scratch:
            write_files(Path(scratch), {file: data for bundle in bundles for file, data in bundle.files.items()})
            command = ["c++", "-std=c++17", "-O1", "-s", f"-D{macro}", "-I.", str(folder / "main.cpp")]
            command += [*(bundle.object_file for bundle in bundles), "-o", EXECUTABLE, "-ldl"]
            if (done := subprocess.run(command, cwd=scratch, capture_output=True, text=True)).returncode:
                raise CompileError(Diagnostic("c++ refused main.cpp", notes=tuple(done.stderr.splitlines()[:10])))
            key = built.hold(blobs.compress({EXECUTABLE: Path(scratch, EXECUTABLE).read_bytes()}))
        held = {"program": key, "bundles": [built.hold(blobs.compress(blobs.files_of(own))) for own in bundles]}
        built.jobs += [{"name": f"{name}/answers", "kind": name, **held}]
        built.jobs += [{"name": f"extras/{name}", "kind": f"{name} against its peer", **held}]

    sources = sorted([*folder.glob("*.?pp"), *(_EXAMPLES / "app").glob("*.hpp")])
    return _cached([*recipe.key, *map(digest_of, sources)], fill)
