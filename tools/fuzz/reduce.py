"""Cut a failing program down to the lines that matter: python -m tools.fuzz.reduce SEED

The generator's answers do not survive the cuts, so the reference gives them.
"""

import argparse
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from random import Random

from texpr_mlir.base.errors import CompileError, LaunchError
from texpr_mlir.base.source import Source
from texpr_mlir.bundle.compilation import Compilation, parse_module
from texpr_mlir.runtime.values import convert_arguments, portable
from tools.fuzz.judge import Finding, judge_program
from tools.fuzz.programs import Call, Sample, generate


def reduce_text(text: str, still_fails: Callable[[str], bool]) -> str:
    r"""
    >>> reduce_text("f {\n  a\n  if c {\n    b\n  }\n}\n", lambda text: "b" in text and "f {" in text)
    'f {\n    b\n}\n'
    """
    for cuts in (_without_lines, _without_lines, _without_parameters):
        tried = 0
        while tried < len(options := list(cuts(text))):
            if still_fails(options[tried]):
                text = options[tried]
            else:
                tried += 1
    return text


def _without_lines(text: str) -> Iterator[str]:
    lines = text.splitlines(keepends=True)
    for first, line in reversed(list(enumerate(lines))):
        depth, last = line.count("{") - line.count("}"), first
        while depth > 0:
            last += 1
            depth += lines[last].count("{") - lines[last].count("}")
        if not line.lstrip().startswith(("}", "pub ")):
            yield "".join(lines[:first] + lines[last + 1 :])
            if last > first:
                yield "".join(lines[:first] + lines[first + 1 : last] + lines[last + 1 :])


def _without_parameters(text: str) -> Iterator[str]:
    for found in re.finditer(r"(mut )?\b([xy]_\d+): \w+(\[[^\]]*\])?(, |(?=\)))", text):
        if len(re.findall(rf"\b{found[2]}\b", text)) == 1:
            yield text[: found.start()] + text[found.end() :]


def _with_source(sample: Sample, text: str) -> Sample:
    defines = {name: value for name, value in sample.defines.items() if re.search(rf"\b{name}\b", text)}
    calls = [Call({n: v for n, v in call.inputs.items() if f"{n}:" in text}, {}) for call in sample.calls]
    return replace(sample, source=text, defines=defines, calls=calls)


def _answered(sample: Sample) -> Sample:
    source = Source("fuzz.texpr", sample.source)
    compilation = Compilation(parse_module(source, None, sample.defines, None), source, None)
    [name] = compilation.names
    calls = []
    for call in sample.calls:
        outputs = compilation.run_reference(name, convert_arguments(compilation.signature(name), call.inputs))
        calls.append(Call(call.inputs, {name: portable(array) for name, array in outputs.items()}))
    return replace(sample, calls=calls)


def reduce_sample(sample: Sample, finding: Finding) -> Sample:
    stage = finding.kind.split(":")[0]

    def still_fails(text: str) -> bool:
        smaller = _with_source(sample, text)
        try:
            judge_program(_answered(smaller) if stage == "simulator" else smaller, until=stage)
        except Finding as other:
            return re.sub(r"\d+", "", other.kind) == re.sub(r"\d+", "", finding.kind)
        except (CompileError, LaunchError):
            return False
        return False

    return _with_source(sample, reduce_text(sample.source, still_fails))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.fuzz.reduce", description=__doc__)
    parser.add_argument("seeds", type=int, nargs="+")
    for seed in parser.parse_args().seeds:
        sample = generate(Random(seed))
        try:
            judge_program(sample)
            print(f"program {seed} passes")
        except Finding as finding:
            print(f"// program {seed}: {finding.kind}\n{reduce_sample(sample, finding)!r}", flush=True)


if __name__ == "__main__":
    main()
