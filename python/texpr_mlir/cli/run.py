"""`texpr run`."""

import io
import json
import re
from argparse import Namespace

import numpy as np

from texpr_mlir.base.errors import LaunchError
from texpr_mlir.base.source import quoting, read_source
from texpr_mlir.bundle.compilation import Compilation
from texpr_mlir.cli.flags import UsageError
from texpr_mlir.cli.inputs import Inputs, read_inputs
from texpr_mlir.cli.programs import SIMULATED, build_program, check_file, only_entry_point, unbound
from texpr_mlir.files.folders import write_files
from texpr_mlir.files.manifest import Signature
from texpr_mlir.runtime.gpu import Gpu
from texpr_mlir.runtime.program import default_backend
from texpr_mlir.runtime.trial import compare
from texpr_mlir.runtime.values import Arrays, portable, shapes_of


def execute(flags: Namespace) -> int:
    backend = flags.on or ("sim" if flags.stats else default_backend())
    if flags.stats and backend != "sim":
        raise UsageError("--stats counts what the simulator does\nhelp: use --on sim")
    if flags.out_dir and flags.out_dir.exists() and not flags.out_dir.is_dir():
        raise UsageError(f"--out-dir names a folder, but {flags.out_dir} is a file")
    own, other = _split_defines(flags) if flags.against else (flags, None)
    compilation = check_file(own)
    signature = compilation.signature(only_entry_point(compilation, flags))
    inputs = read_inputs(unbound(signature, compilation.weights.get(signature.name, ()), flags), flags)
    run = {"gpu": _on_gpu, "sim": _on_simulator, "ref": _on_reference}[backend]
    with quoting(compilation.source):
        where, arguments, outputs = run(compilation, inputs, flags)
    if flags.out_dir:
        write_files(flags.out_dir, {f"{name}.npy": _npy(array) for name, array in outputs.items()})
    expected, rival = None, "the reference"
    if other is not None:
        rival, second = str(flags.against), check_file(other)
        names = [
            [each.name for each in part]
            for own in (signature, second.signature(only_entry_point(second, other)))
            for part in (own.parameters, own.outputs)
        ]
        if names[:2] != names[2:]:
            raise UsageError(f"{flags.file} and {rival} must have the same parameters and results")
        with quoting(second.source):
            expected = run(second, Inputs(arguments, {}, False, flags.seed), other)[2]
    elif inputs.is_random and backend != "ref":
        from texpr_mlir.reference.faults import CannotRun

        try:
            expected = compilation.run_reference(signature.name, arguments)
        except CannotRun:
            where += "; the reference cannot run it, so nothing is compared"
    print(f"{signature.name} ran on {where}")
    _print_outputs(signature, outputs, expected, rival)
    return 0


def _split_defines(flags: Namespace) -> list[Namespace]:
    """The flags for each file. A schedule has no name for a fixed size, so each takes the `-D` that it names.

    A module beside a source takes neither `-D` nor `--dtype`.
    """
    sources = read_source(flags.file), read_source(flags.against)
    words = [set() if source.is_mlir else set(re.findall(r"\w+", source.text)) for source in sources]
    split = [
        Namespace(**vars(flags)),
        Namespace(**vars(flags) | {"file": flags.against, "stats": None, "tuning": None}),
    ]
    for own, source, other, named in zip(split, sources, sources[::-1], words, strict=True):
        own.defines = [pair for pair in flags.defines if pair[0] in named or pair[0] not in words[0] | words[1]]
        if source.is_mlir and not other.is_mlir:
            own.defines, own.dtype = [], None
    return split


def _on_gpu(compilation: Compilation, inputs: Inputs, flags: Namespace) -> tuple[str, Arrays, Arrays]:
    with Gpu() as gpu:
        program = build_program(compilation, flags, gpu.arch)
        arguments = inputs.arguments_for(program)
        return f"the GPU ({gpu.description})", arguments, program.run(arguments, on=gpu)


def _on_simulator(compilation: Compilation, inputs: Inputs, flags: Namespace) -> tuple[str, Arrays, Arrays]:
    from texpr_mlir.sim import Simulator

    program = build_program(compilation, flags, SIMULATED)
    arguments = inputs.arguments_for(program)
    with Simulator(arch=program.bundle.archs[-1]) as simulator:
        outputs = program.run(arguments, on=simulator)
        if flags.stats:
            shapes = shapes_of(program.signature, arguments)
            workspace_bytes = None if program.signature.allocates else program.library.workspace_exact(shapes)
            text = json.dumps({"workspace_bytes": workspace_bytes, **simulator.stats}, indent=2) + "\n"
            flags.stats.parent.mkdir(parents=True, exist_ok=True)
            flags.stats.write_text(text)
        return simulator.description, arguments, outputs


def _on_reference(compilation: Compilation, inputs: Inputs, flags: Namespace) -> tuple[str, Arrays, Arrays]:
    # It is the stub that turns sizes into shapes, so random inputs need a build even here.
    arguments = inputs.arguments_for(build_program(compilation, flags, SIMULATED)) if inputs.is_random else inputs.given
    return "the reference", arguments, compilation.run_reference(compilation.names[0], arguments)


def _print_outputs(signature: Signature, outputs: Arrays, expected: Arrays | None, rival: str) -> None:
    wrong = []
    for output in signature.outputs:
        array = outputs[output.name]
        line = f"{output.name}: {output.dtype}{list(array.shape)}"
        if expected is not None:
            difference = compare(signature, array, expected[output.name])
            line += f", against {rival}: {difference.text}"
            wrong += [] if difference.is_rounding else [output.name]
        print(line)
    if wrong:
        raise LaunchError(f"error: `{wrong[0]}` differs from {rival} by far more than rounding")


def _npy(array: np.ndarray) -> bytes:
    stream = io.BytesIO()
    np.save(stream, portable(array), allow_pickle=False)
    return stream.getvalue()
