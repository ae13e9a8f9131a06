"""Run an imported model on the reference, without building it."""

from texpr_mlir.base.source import Source
from texpr_mlir.budgets.census import launch_count
from texpr_mlir.bundle.compilation import Compilation, parse_module
from texpr_mlir.dialect.signature import entry_points
from texpr_mlir.pipelines.compile import parse_mlir
from texpr_mlir.runtime.values import convert_arguments


def checked(imported) -> Compilation:
    source = Source("model.texpr", imported.source)
    return Compilation(parse_module(source, None, {}, None), source, None)


def on_reference(imported, inputs) -> list:
    """The weights that it updates keep their new values."""
    compilation = checked(imported)
    [name] = compilation.names
    signature = compilation.signature(name)
    given = dict(zip((parameter.name for parameter in signature.parameters), inputs, strict=False))
    outputs = compilation.run_reference(name, convert_arguments(signature, imported.arrays() | given))
    for name, array in imported.arrays().items():
        if name in outputs:
            array[...] = outputs[name]
    return [outputs[result.name] for result in signature.results]


def launches(compilation: Compilation, sizes: dict[str, int]) -> int:
    """Of one call on `sm_90a`, from the schedule alone."""
    module = parse_mlir(compilation.eject_mlir(["sm_90a"], bound=True), "schedule.mlir")
    with module.context:
        return launch_count(entry_points(module.body.operations[0])[0], sizes)
