"""`texpr-opt`: run passes on MLIR text, with the conventions of `mlir-opt`."""

import argparse
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from mlir import ir
from mlir.passmanager import PassManager

from texpr_mlir.base.errors import CompileError, Diagnostic, Place
from texpr_mlir.cli.main import status_of
from texpr_mlir.dialect.native import new_context
from texpr_mlir.dialect.parsing import diagnostics_of, parse_module
from texpr_mlir.pipelines import driver, plugins
from texpr_mlir.transforms.choices import journal

_SEPARATOR = "// -----"
_EXPECTATION = re.compile(r"expected-(error|warning)\s*(?:@([+-]\d+|above|below))?\s*\{\{(.*)\}\}")


def _parser() -> argparse.ArgumentParser:
    ours = [f"  --{name}" for name in (*plugins.builtin_passes(), *plugins.stages())]
    parser = argparse.ArgumentParser(
        "texpr-opt",
        description=__doc__,
        epilog="\n".join(["any other --PASS or --PASS=OPTIONS runs that pass: one of MLIR's, or", *ours]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("file", nargs="?", default="-", help="the input; - is standard input")
    parser.add_argument("-o", dest="output", default="-", help="the output; - is standard output")
    parser.add_argument("--pass-pipeline", help="such as builtin.module(func.func(texpr-raise-loops))")
    parser.add_argument(
        "--plugin",
        "--load-pass-plugin",
        action="append",
        default=[],
        help="a Python file or module that registers passes or patterns",
    )
    parser.add_argument("--split-input-file", action="store_true", help=f"treat the parts between `{_SEPARATOR}` apart")
    parser.add_argument("--verify-diagnostics", action="store_true", help="check diagnostics against `expected-error`")
    parser.add_argument("--mlir-print-ir-after-all", action="store_true")
    parser.add_argument("--mlir-print-debuginfo", action="store_true")
    parser.add_argument("--mlir-print-op-generic", action="store_true")
    parser.add_argument("--mlir-print-local-scope", action="store_true")
    return parser


def _pipeline(parser: argparse.ArgumentParser, given: str | None, flags: Sequence[str]) -> str:
    if stray := [flag for flag in flags if not flag.startswith("-")]:
        parser.error(f"unexpected argument {stray[0]}")
    if given is not None and flags:
        parser.error("--pass-pipeline cannot be used with the flags of single passes")
    steps = [
        name + (f"{{{options}}}" if options else "")
        for name, _, options in (f.lstrip("-").partition("=") for f in flags)
    ]
    pipeline = f"builtin.module({','.join(steps)})" if given is None else given
    try:
        return plugins.resolve(pipeline)
    except ValueError as problem:
        parser.error(str(problem))


def _run(text: str, name: str, pipeline: str, options: argparse.Namespace) -> tuple[str | None, list[Diagnostic]]:
    """The output, or None if there was an error; and the diagnostics."""
    with new_context(), journal.recording() as record:
        try:
            module = parse_module(text, name)
            manager = PassManager.parse(pipeline)
            if options.mlir_print_ir_after_all:
                manager.enable_ir_printing()
            with driver.raising_failures():
                manager.run(module.operation)
        except CompileError as error:
            return None, [*record.warnings, *error.diagnostics]
        except ir.MLIRError as error:
            return None, [*record.warnings, *diagnostics_of(error)]
        output = module.operation.get_asm(
            enable_debug_info=options.mlir_print_debuginfo,
            print_generic_op_form=options.mlir_print_op_generic,
            use_local_scope=options.mlir_print_local_scope,
        )
        return output.rstrip("\n") + "\n", record.warnings


def _unexpected(text: str, name: str, diagnostics: list[Diagnostic]) -> list[Diagnostic]:
    """The diagnostics that no comment expects, and the expectations that none meets."""
    left, missing = list(diagnostics), []
    for number, line in enumerate(text.split("\n"), 1):
        for severity, where, words in _EXPECTATION.findall(line):
            target = number + int({"": 0, "above": -1, "below": 1}.get(where, where))
            here = (d for d in left if d.place and d.place.line == target and d.severity == severity)
            if (met := next((d for d in here if words in d.render({})), None)) is not None:
                left.remove(met)
            else:
                missing.append(Diagnostic(f'expected {severity} "{words}" was not produced', Place(name, number, 1)))
    return [*(Diagnostic(f"unexpected {d.severity}: {d.message}", d.place, d.notes) for d in left), *missing]


def _parts(text: str) -> list[str]:
    """Each after as many empty lines as stand before it, so that it keeps its line numbers."""
    parts, lines = [], 0
    for part in text.split(_SEPARATOR):
        parts.append("\n" * lines + part)
        lines += part.count("\n")
    return parts


def main(arguments: Sequence[str] | None = None) -> int:
    return status_of(lambda: _execute(arguments))


def _execute(arguments: Sequence[str] | None) -> int:
    parser = _parser()
    options, flags = parser.parse_known_args(arguments)
    for plugin in options.plugin:
        try:
            plugins.load_plugin(plugin)
        except CompileError as error:
            parser.error(str(error))
    pipeline = _pipeline(parser, options.pass_pipeline, flags)
    name = "<stdin>" if options.file == "-" else options.file
    try:
        text = (sys.stdin.buffer.read() if options.file == "-" else Path(name).read_bytes()).decode("utf-8-sig")
    except (OSError, UnicodeDecodeError) as problem:
        parser.error(f"cannot read {name}: {getattr(problem, 'strerror', 'it is not UTF-8')}")
    outputs, failed = [], False
    for part in _parts(text) if options.split_input_file else [text]:
        output, diagnostics = _run(part, name, pipeline, options)
        if options.verify_diagnostics:
            diagnostics = _unexpected(part, name, diagnostics)
        failed |= bool(diagnostics) if options.verify_diagnostics else output is None
        outputs.append(output or "")
        for diagnostic in diagnostics:
            print(diagnostic.render({name: text}), file=sys.stderr)
    result = f"{_SEPARATOR}\n".join(outputs)
    if options.output == "-":
        sys.stdout.write(result)
    elif not failed:
        try:
            Path(options.output).write_text(result, encoding="utf-8")
        except OSError as problem:
            parser.error(f"cannot write {options.output}: {problem.strerror}")
    return int(failed)
