"""Decide whether the compiler treats an input as it must."""

import re
import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from pathlib import Path

import numpy as np
from mlir import ir

from texpr_mlir.base.architectures import DEFAULT_ARCHITECTURES
from texpr_mlir.base.errors import CompileError, LaunchError
from texpr_mlir.base.source import Source
from texpr_mlir.bundle.compilation import Compilation, parse_module
from texpr_mlir.cli.explain import lines_of, report_of
from texpr_mlir.pipelines.results import Lowered, Probes
from texpr_mlir.runtime.program import Program
from texpr_mlir.runtime.values import convert_arguments, portable
from texpr_mlir.sim import Simulator
from texpr_mlir.transforms.choices.steering import Steering, steered
from tools.fuzz.samples import Call, Sample
from tools.round_trip import difference

*_, _NEWEST = DEFAULT_ARCHITECTURES


class Finding(Exception):
    """`kind` is short, and the same for most inputs that meet one fault."""

    def __init__(self, kind: str, detail: str):
        super().__init__(f"{kind}\n{detail}")
        self.kind = kind
        self.detail = detail


@contextmanager
def stage(name: str) -> Iterator[None]:
    try:
        yield
    except Finding:
        raise
    except (CompileError, LaunchError) as error:
        raise Finding(f"{name}: {str(error).splitlines()[0].split('error: ')[-1]}", str(error)) from None
    except Exception as error:
        last = traceback.extract_tb(error.__traceback__)[-1]
        kind = f"{name}: {type(error).__name__} in {last.name} of {Path(last.filename).name}"
        raise Finding(kind, traceback.format_exc()) from None


def _checked(source: Source, defines: Mapping[str, int] | None = None) -> Compilation:
    return Compilation(parse_module(source, None, defines, None), source, None)


def judge_program(sample: Sample, until: str = "eject", archs: Sequence[str] | None = None) -> None:
    """Raises a `Finding` unless the reference and both simulated GPUs give the answers, and printed IR reads back."""
    steps = _steps(sample, until, archs)
    name = next(steps)
    while name:
        with stage(name):
            following = next(steps, "")
        name = "" if name == until else following


def _steps(sample: Sample, until: str, archs: Sequence[str] | None) -> Iterator[str]:
    """Yields the name of each stage before it runs."""
    yield "check"
    source = Source("fuzz.texpr", sample.source)
    module = parse_module(source, None, sample.defines, None)
    compilation = Compilation(module, source, None)
    [name] = compilation.names
    yield "print"
    if _generic(parse_module(Source("printed.mlir", str(module)), None, None, None)) != _generic(module):
        raise Finding("print: the module reads back as another", str(module))
    yield "reference"
    for call in sample.calls:
        arguments = convert_arguments(compilation.signature(name), call.inputs)
        _compare("reference", sample, call, compilation.run_reference(name, arguments))
    yield "lower"
    with _planned(sample):
        lowered = compilation.lower(name, archs, probes=Probes(traffic=True, schedule=until == "eject"))
    yield "assemble"
    program = Program(compilation.bundle(lowered), source)
    yield "explain"
    _explain(program, lowered, sample.calls[0] if until == "eject" else None)
    yield "simulator"
    for arch in program.bundle.archs:
        with Simulator(arch) as simulator:
            for number, call in enumerate(sample.calls):
                # The first call on the newest GPU stays aligned, for the sake of the fastest variants.
                outputs = program.run(call.inputs, on=simulator, misalign=(number + (arch == _NEWEST)) % 2 == 0)
                _compare("simulator", sample, call, outputs, f" on {arch}")
    yield "unfused"
    if sample.unfused is not None:
        apart = _checked(Source("unfused.texpr", sample.unfused))
        program = Program(apart.bundle(apart.lower(name, [arch])), source)
        with Simulator(arch) as simulator:
            for call in sample.calls:
                _compare("unfused", sample, call, program.run(call.inputs, on=simulator))
    yield "eject"
    with _planned(sample):
        _rebuild(compilation, name, lowered)


def _explain(program: Program, lowered: Sequence[Lowered], call: Call | None) -> None:
    """With a call, it also counts what that launches."""
    signature, sizes = program.signature, None
    if call is not None:
        extents = {name: call.inputs[name] for name in signature.sizes if name in call.inputs}
        for p in signature.parameters:
            extents |= dict(zip(p.shape, np.shape(call.inputs[p.name]), strict=True))
        sizes = {name: int(extents[name]) for name in signature.sizes}
    text = "\n".join(lines_of(report_of(lowered, program.bundle, sizes)))
    if missing := [kernel.name for item in lowered for kernel in item.kernels if f"kernel {kernel.name}" not in text]:
        raise Finding("explain: a kernel is left out", "\n".join([*missing, text]))


class _CountedPlans(Steering):
    def __init__(self, number: int):
        super().__init__({}, {})
        self._number = number

    def choice(self, name: str) -> str | None:
        options = self.offered[name]
        return options[self._number % len(options)] if name.startswith("product") else None


def _planned(sample: Sample) -> AbstractContextManager[None]:
    return nullcontext() if sample.plan is None else steered(_CountedPlans(sample.plan))


def _generic(module: ir.Module) -> str:
    """Without the names of values, which gain a suffix in print if two are equal."""
    return re.sub(r"labels = \[.*?\]", "", module.operation.get_asm(print_generic_op_form=True))


def _rebuild(compilation: Compilation, name: str, lowered: Sequence[Lowered]) -> None:
    forms = [
        ("ejected.texpr", compilation.eject_source, lowered),
        ("ejected.mlir", compilation.eject_mlir, lowered[:1]),
        ("bound.texpr", partial(compilation.eject_source, bound=True), lowered[-1:]),
    ]
    for file, eject, own in forms:
        ejected = Source(file, eject([item.arch for item in own]))
        if lines := difference(compilation, name, own, ejected):
            raise Finding(f"eject: {file} builds to other PTX", "\n".join([ejected.text, *lines]))


def _compare(stage: str, sample: Sample, call: Call, outputs: Mapping[str, np.ndarray], where: str = "") -> None:
    for name, right in call.expected.items():
        got = portable(np.asarray(outputs[name]))
        if got.shape != np.shape(right):
            raise Finding(f"{stage}: wrong shape", f"`{name}`{where} is {got.shape}, not {np.shape(right)}")
        if name in sample.approximate:
            agrees = np.isclose(got, right, sample.tolerance, sample.tolerance, equal_nan=True)
        else:
            agrees = (got == right) | ((got != got) & (right != right))
        if not np.all(agrees):
            at = tuple(np.argwhere(~agrees)[0].tolist())
            shapes = ", ".join(f"{key}{list(value.shape) or f'={value}'}" for key, value in call.inputs.items())
            detail = f"`{name}`{list(at)}{where} is {got[at]}, not {right[at]}; {np.sum(~agrees)} of {got.size} differ"
            raise Finding(f"{stage}: wrong answer", f"{detail}\ninputs: {shapes}")


def judge_text(text: str, *, builds: bool) -> str:
    """Whether it was "refused", "checked" or "built". Anything but a program or a diagnostic raises a `Finding`."""
    with stage("mutation"):
        try:
            compilation = _checked(Source("fuzz.texpr", text))
            if not builds:
                return "checked"
            compilation.bundle(compilation.lower(compilation.names[0], None))
        except CompileError as error:
            if "error: " not in str(error):
                raise Finding("mutation: a refusal with no message", repr(error)) from None
            return "refused"
    return "built"
