"""The grammar of the `texpr` command line."""

import argparse
import shutil
from pathlib import Path
from typing import NoReturn

from texpr_mlir.api.models import MODEL_TYPES
from texpr_mlir.api.programs import parse_architectures
from texpr_mlir.base.dtypes import DType
from texpr_mlir.base.errors import CompileError


class UsageError(Exception):
    """A wrong call, as opposed to a fault in the program or its data."""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}\nhelp: see `{self.prog} --help`")


class _PrintCmakeFolder(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> NoReturn:
        print(Path(__file__).resolve().parents[1] / "cmake")
        parser.exit()


def parse_command_line(words: list[str]) -> argparse.Namespace:
    # What follows `--` is another program's command line, which argparse must not read.
    split = words.index("--") if words[:1] == ["sim"] and "--" in words else len(words)
    return _parser().parse_args(words[:split], argparse.Namespace(words=words[split + 1 :]))


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="texpr", description="An ahead-of-time tensor compiler.", allow_abbrev=False)
    parser.add_argument(
        "--cmake-dir", action=_PrintCmakeFolder, nargs=0, help="print where CMake finds TExpr, and exit"
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, file: str = "a .texpr, .tc, .mlir or .py file") -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=summary, description=summary.capitalize() + ".", allow_abbrev=False)
        sub.add_argument("file", metavar="FILE", type=Path, help=file)
        _add_compile_flags(sub)
        if name == "tune":
            sub.set_defaults(tuning=None)
        else:
            sub.add_argument("--tuning", metavar="FILE", type=Path, help="add the variants that `texpr tune` found")
        return sub

    build = command("build", "compile every entry point into a bundle")
    build.add_argument("-o", dest="folder", metavar="DIR", type=Path, required=True, help="where the bundles go")
    build.add_argument("--object", action="store_true", help="also write NAME.o")
    build.add_argument("--shared", action="store_true", help="also write libNAME.so")
    build.add_argument("--depfile", metavar="FILE", type=Path, help="list the files that it read, as Make takes them")
    build.add_argument("--no-schedule", action="store_true", help="take the program as already bound to hardware")

    run = command("run", "run one entry point, on given inputs or on random ones")
    _add_input_flags(run)
    run.add_argument("--on", choices=["gpu", "sim", "ref"], help="default: the GPU if there is one, else the simulator")
    run.add_argument("--against", metavar="OTHER", type=Path, help="compare with another program, on the same inputs")
    run.add_argument("--out-dir", metavar="DIR", type=Path, help="write NAME.npy for each result and mut parameter")
    run.add_argument("--stats", metavar="FILE", type=Path, help="write what the simulator did, as JSON")

    command("check", "report errors and warnings, and print each signature")

    explain = command("explain", "describe the kernels, and why faster ways were declined")
    explain.add_argument("--json", action="store_true", help="print JSON")
    explain.add_argument("--html", action="store_true", help="print a page that draws layouts and shared memory")
    _add_size_flag(explain, "a size's value, to count what a call would launch")

    eject = command("eject", "print the scheduled program")
    depth = eject.add_mutually_exclusive_group()
    depth.add_argument("--bound", action="store_true", help="down to rings and roles")
    depth.add_argument("--gradients", action="store_true", help="not scheduled, with each `grad` written out")
    eject.add_argument("--mlir", action="store_true", help="as an MLIR module")

    bench = command("bench", "time one entry point on the GPU", "a source file, or a folder of bundles")
    _add_input_flags(bench)
    bench.add_argument("--repeats", metavar="N", type=_positive, default=50, help="timed replays (default: 50)")

    profile = command("profile", "time the regions inside each kernel, warp by warp", "a source file, or a folder")
    profile.add_argument("--build-to", metavar="DIR", type=Path, help="only build, to profile DIR on another machine")
    _add_input_flags(profile)
    profile.add_argument("-o", dest="output", metavar="FILE", type=Path, help="default: NAME.trace.json")
    profile.add_argument("--on", choices=["gpu", "sim"], help="default: the GPU if there is one, else the simulator")
    profile.add_argument("--blocks", metavar="N", type=_positive, help="of each launch (default: 4)")
    profile.add_argument("--events", metavar="N", type=_positive, help="of each warp (default: 2048)")

    _add_tune_flags(command("tune", "find the fastest schedules for some shapes", "a source file, or a --work folder"))

    summary = "write a torch.export model as a source and its weights"
    model = commands.add_parser("import", help=summary, description=f"W{summary[1:]}.", allow_abbrev=False)
    model.add_argument("file", metavar="FILE", type=Path, help="a .pt2 file")
    model.add_argument("-o", dest="folder", metavar="DIR", type=Path, required=True, help="where the two files go")
    model.add_argument("--dtype", choices=MODEL_TYPES, default="f32", help="for its f32 matrices and activations")

    summary = "run an executable that embeds bundles on the simulator"
    sim = commands.add_parser("sim", help=summary, usage="texpr sim DIR [--arch ARCH] -- COMMAND...")
    sim.add_argument("folder", metavar="DIR", type=Path, help="the bundles that the executable embeds")
    sim.add_argument("--arch", type=_architectures, help="the simulated GPU (default: the newest that is built)")
    return parser


def _add_compile_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--fn", metavar="NAME", help="only this entry point")
    parser.add_argument(
        "-D",
        dest="defines",
        metavar="NAME=VALUE",
        type=_assignment,
        action="append",
        default=[],
        help="fix a constant, a size, a tile parameter or a scalar parameter",
    )
    parser.add_argument("--dtype", metavar="T", choices=[str(t) for t in DType], help="the type of untyped parameters")
    parser.add_argument("--arch", metavar="LIST", type=_architectures, help="default: sm_80,sm_90a")
    parser.add_argument(
        "--plugin", dest="plugins", metavar="FILE", action="append", default=[], help="Python that registers rules"
    )
    parser.add_argument("--ptxas", metavar="PATH", type=_executable, help="the assembler of another CUDA toolkit")


def _add_tune_flags(tune: argparse.ArgumentParser) -> None:
    add = tune.add_argument
    _add_weights_flag(tune)
    add("--shapes", nargs="+", action="extend", default=[], metavar="SHAPE", help="as M=64,N=128, or a .csv file")
    add("-o", dest="output", metavar="FILE", type=Path, help="the file to write or add to (default: NAME.tuning.json)")
    add("--candidates", metavar="N", type=_positive, default=24, help="the most to try for each shape (default: 24)")
    add("--work", metavar="DIR", type=Path, help="keep the candidates and their results here")
    add("--build-only", action="store_true", help="build the candidates, to measure them on another machine")
    add("--on", choices=["gpu", "sim"], default="gpu", help="the simulator checks results, and counts instructions")
    add("--repeats", metavar="N", type=_positive, default=20, help="timed replays of each (default: 20)")
    add("--timeout", metavar="SECONDS", type=_seconds, default=60, help="for each candidate (default: 60)")


def _add_input_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--in",
        dest="inputs",
        metavar="NAME=VALUE",
        type=_assignment,
        action="append",
        default=[],
        help="a parameter's value: a .npy file or a number",
    )
    _add_weights_flag(parser)
    _add_size_flag(parser, "a size's value, for random inputs")
    parser.add_argument("--seed", metavar="N", type=_natural, default=0, help="for random inputs (default: 0)")


def _add_weights_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--weights", metavar="FILE", type=Path, help="take parameters from a .safetensors file, by name"
    )


def _add_size_flag(parser: argparse.ArgumentParser, help: str) -> None:
    parser.add_argument(
        "--size", dest="sizes", metavar="NAME=N", type=parse_size, action="append", default=[], help=help
    )


def _assignment(text: str) -> tuple[str, str]:
    name, _, value = text.partition("=")
    if not name or not value:
        raise argparse.ArgumentTypeError(f"expected NAME=VALUE, not `{text}`")
    return name, value


def _natural(text: str, least: int = 0) -> int:
    if not text.isdecimal() or len(text) > 19 or not least <= int(text) < 2**63:
        raise argparse.ArgumentTypeError(f"expected a whole number from {least} up to 2^63, not `{text}`")
    return int(text)


def _positive(text: str) -> int:
    return _natural(text, least=1)


def _seconds(text: str) -> int:
    return min(_positive(text), 10**9)  # A lock cannot wait longer.


def parse_size(text: str) -> tuple[str, int]:
    name, value = _assignment(text)
    return name, _natural(value)


def _architectures(text: str) -> list[str]:
    try:
        return parse_architectures(text)
    except CompileError as error:
        diagnostic = error.diagnostics[0]
        raise argparse.ArgumentTypeError(f"{diagnostic.message}; {diagnostic.help}") from None


def _executable(text: str) -> str:
    if shutil.which(text) is None:
        raise argparse.ArgumentTypeError(f"`{text}` is not an executable file")
    return text
