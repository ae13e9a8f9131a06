"""Differentiate a generated program in `f64`, and compare with central differences along random directions.

The program becomes a plain `fn`, with every float type widened. A loss weighs its results with random tensors.
"""

import itertools
import re
from collections.abc import Mapping
from dataclasses import dataclass
from random import Random

import numpy as np

from texpr_mlir.base.dtypes import DType
from texpr_mlir.base.errors import CompileError, LaunchError
from texpr_mlir.base.source import Source
from texpr_mlir.bundle.compilation import Compilation, parse_module
from texpr_mlir.files.manifest import Parameter, Passing
from texpr_mlir.runtime.program import Program
from texpr_mlir.runtime.values import convert_arguments
from texpr_mlir.sim import Simulator
from tools.fuzz.judge import Finding, stage
from tools.fuzz.programs import GENERATORS

_FLOATS = re.compile(r"\b(f4e2m1|f8e8m0|f8e4m3|f8e5m2|bf16|f16|f32)\b")
_REFUSALS = re.compile("cannot take a gradient through (a `while`|a loop with|explicit)")
# A scale's gradient has such a mask's value times what should be 0: that is NaN, or only rounding, in PyTorch too.
_SCALED_MASK = re.compile(r"(-inf|-3\.4\d*e\+38)$(?=.* \* c$)", re.DOTALL | re.MULTILINE)
_STEPS = (1e-5, 1e-6)
_TOLERANCE = 1e-5
_MAX_LOSS = 1e12
_MAX_ELEMENTS, _MAX_SORTED = 20_000, 64  # The reference runs each call up to eight times, and is slow to sort.

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class Problem:
    """`value` gives a loss, and the one whose gradient that is made of, or itself. `slope` gives its gradients."""

    source: str
    defines: Mapping[str, int]
    calls: list[Arrays]
    inputs: list[str]

    def __repr__(self) -> str:
        return "".join(f"// -D {name}={value}\n" for name, value in self.defines.items()) + self.source


def _checked(
    text: str, defines: Mapping[str, int] | None, fn: str | None = None, file: str = "fuzz.texpr"
) -> Compilation:
    source = Source(file, text)
    return Compilation(parse_module(source, fn, defines, None if file.endswith(".mlir") else DType.F64), source, fn)


def _run(compilation: Compilation, name: str, arguments: Arrays) -> Arrays:
    signature = compilation.signature(name)
    return compilation.run_reference(
        name, convert_arguments(signature, {p.name: arguments[p.name] for p in signature.parameters})
    )


def _typed(name: str, parameter: Parameter) -> str:
    if parameter.passing is Passing.SIZE:
        return f"{name}: size"
    return f"{name}: {parameter.dtype}" + f"[{', '.join(map(str, parameter.shape))}]" * parameter.is_tensor


def _weighed(loss: str, name: str, weight: str, rank: int) -> str:
    at = f"({', '.join(f'at{axis}' for axis in range(rank))})" * bool(rank)
    return f"{loss}() += {name}{at} * {weight}{at}"


def problem(random: Random) -> Problem:
    """One in four takes the gradient of a gradient."""
    return next(filter(None, (_problem(random) for _ in itertools.count())))


def _problem(random: Random) -> Problem | None:
    """None unless the program has floats on both sides."""
    sample = GENERATORS[random.choices(["program", "graph", "slice"], [16, 3, 1])[0]](random)
    text, data = _FLOATS.sub("f64", sample.source), np.random.default_rng(random.randrange(2**32))
    text = _SCALED_MASK.sub("-1e6", text)
    try:
        plain = _checked(text, sample.defines)
    except CompileError:  # A `bitcast` no longer fits.
        return None
    signature = plain.signature(name := plain.names[0])
    inputs = [p for p in signature.parameters if p.dtype.is_float]
    outputs = [p for p in signature.outputs if p.dtype.is_float]
    calls = []
    most = _MAX_SORTED if re.search(r"sort\(|topk\(", text) else _MAX_ELEMENTS
    for call in (call for call in sample.calls if sum(a.size for a in call.inputs.values()) <= most):
        given = call.inputs | {p.name: data.standard_normal(call.inputs[p.name].shape) for p in inputs}
        given |= {f"u_{p.name}": data.standard_normal(given[p.name].shape) for p in inputs}
        calls.append(given | {f"w_{p.name}": data.standard_normal(call.expected[p.name].shape) for p in outputs})
    if not inputs or not outputs or not calls:
        return None

    changed = [p.name for p in signature.parameters if p.passing is Passing.MUT]
    header = re.search(rf"pub fn {name}\((.*?)\)(: | {{)", text, re.DOTALL)
    assert header is not None
    written = re.findall(r"(\w+): ", header[1])
    arguments = ", ".join(f"r_{own}" if own in changed else own for own in written)
    results = ", ".join(f"r_{p.name}" for p in signature.results)
    body = [
        *(f"let {_typed(f'r_{p.name}', p)} = {p.name}" for p in signature.parameters if p.name in changed),
        f"let ({results}) = " * bool(results) + f"{name}({arguments})",
    ]
    body += ["let first: f64 = 0", *(_weighed("first", f"r_{p.name}", f"w_{p.name}", len(p.shape)) for p in outputs)]
    names, loss = ", ".join(p.name for p in inputs), "first"
    if random.randrange(4) == 0:
        body += [f"let ({', '.join(f'g_{p.name}' for p in inputs)}) = grad(first, {names})", "let second: f64 = 0"]
        body, loss = body + [_weighed("second", f"g_{p.name}", f"u_{p.name}", len(p.shape)) for p in inputs], "second"
    weights = [*(_typed(f"w_{p.name}", p) for p in outputs), *(_typed(f"u_{p.name}", p) for p in inputs)]
    parameters, lines = ", ".join([header[1].replace("mut ", ""), *weights]), "".join(f"    {line}\n" for line in body)
    slopes = ", ".join(_typed(f"d_{p.name}", p) + "[]" * (not p.is_tensor) for p in inputs)
    text = re.sub(" {layout = [^}]*}", "", text).replace(f"pub fn {name}(", f"fn {name}(")
    text += f"pub fn value({parameters}): (out: f64[], inner: f64[]) {{\n{lines}    return ({loss}, first)\n}}\n"
    text += f"pub fn slope({parameters}): ({slopes}) {{\n{lines}    return grad({loss}, {names})\n}}\n"
    return Problem(text, sample.defines, calls, [p.name for p in inputs])


def judge_gradient(own: Problem, arch: str | None = None, *, ejects: bool = True) -> str:
    """Raises a `Finding`. With `arch`, the simulator must also agree with the reference."""
    with stage("check"):
        try:
            compilation = _checked(own.source, own.defines)
        except CompileError as error:
            if _REFUSALS.search(str(error)):
                return "refused"
            raise
    with stage("eject"):
        printed = _printed(compilation) if ejects else None
    with stage("lower"):
        program = arch and Program(compilation.bundle(compilation.lower("slope", [arch])), compilation.source)
    verdicts = []
    for call in own.calls:
        try:
            with np.errstate(all="ignore"):
                loss = _run(compilation, "value", call)["out"]
        except LaunchError:  # Its subscripts came from the floats that it had.
            continue
        with stage("reference"), np.errstate(all="ignore"):
            slopes = _run(compilation, "slope", call)
            verdicts.append(bool(abs(loss) < _MAX_LOSS) and _agrees_with_differences(compilation, own, call, slopes))
        if printed:
            with stage("printed"), np.errstate(all="ignore"):
                _same("printed", slopes, _run(printed, "slope", call))
        if program and arch and verdicts[-1]:
            with stage("simulator"), Simulator(arch) as simulator:
                given = {p.name: call[p.name] for p in program.signature.parameters}
                _same("simulator", slopes, program.run(given, on=simulator))
    return ("agreed, on the simulator too" if arch else "agreed") if any(verdicts) else "not smooth"


def _printed(compilation: Compilation) -> Compilation:
    is_staged = any(compilation.signature(name).allocates for name in compilation.names)
    return _checked(compilation.eject_gradients(as_mlir=is_staged), None, "slope", "f.mlir" if is_staged else "f.texpr")


def _same(what: str, expected: Arrays, found: Arrays) -> None:
    for name, array in expected.items():
        scale = np.abs(array[np.isfinite(array)]).max(initial=1)
        if not np.allclose(found[name], array, rtol=1e-6, atol=1e-6 * scale, equal_nan=True):
            raise Finding(f"{what}: another gradient", f"{name} is\n{found[name]}\nand the reference gives\n{array}")


def _agrees_with_differences(compilation: Compilation, own: Problem, call: Arrays, slopes: Arrays) -> bool:
    """False where steps of two lengths, or to the two sides, disagree."""
    data = np.random.default_rng(0)
    directions = {name: data.standard_normal(call[name].shape) for name in own.inputs}
    slope = sum(float((slopes[f"d_{name}"] * direction).sum()) for name, direction in directions.items())

    def at(step: float) -> float:
        return float(
            _run(compilation, "value", call | {name: call[name] + step * d for name, d in directions.items()})["out"]
        )

    if np.isnan(slope) and not np.isfinite(_run(compilation, "value", call)["inner"]):
        return False  # The gradient of an infinite loss means nothing, and nor does that of this gradient.
    found = []
    for step in _STEPS:
        above, below = at(step), at(-step)
        found.append((above - below) / (2 * step))
        room = _TOLERANCE * (1 + abs(found[-1])) + 1e-15 * abs(above) / step
        if abs(found[-1] - slope) <= room:
            return True
    has_corner = abs(above + below - 2 * at(0)) / step > 100 * room
    if has_corner or not abs(found[0] - found[1]) <= 10 * room or abs(found[1] - slope) <= 20 * room:
        return False
    raise Finding("reference: the gradient is wrong", f"it gives a slope of {slope}, and differences give {found}")
