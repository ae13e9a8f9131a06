"""Fill the templates of `NAME.h`, `NAME.hpp` and `NAME.c`."""

import math
from array import array
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import jinja2
from mlir.dialects import func

from texpr_mlir.analysis.stages import stages_of
from texpr_mlir.base.architectures import ARCHITECTURES
from texpr_mlir.bundle import spelling
from texpr_mlir.bundle.host import HostCode, fault_files, print_conditions, print_host_code, print_shapes
from texpr_mlir.bundle.interface import cite, parameters_of, signature_of, sizes_of, whole_signature_of
from texpr_mlir.bundle.ptxas import Cubin
from texpr_mlir.dialect.places import error_at
from texpr_mlir.dialect.signature import SizeAxis, argument_at
from texpr_mlir.files import weights
from texpr_mlir.files.manifest import Parameter, Passing, Signature
from texpr_mlir.targets.nvvm.instructions import AWAIT_EARLIER_KERNEL

_HERE = Path(__file__).parent
_WEIGHT_ALIGNMENT = 256
# Each uses those before it.
_FIXED_PARTS = ("arithmetic.c", "driver.c", "stub.c", "faults.c", "launching.c", "tuning.c")


@dataclass(frozen=True)
class _Target:
    """An architecture that the stub knows of. Without `code`, it can only tell the user to build for it."""

    arch: str
    code: HostCode | None = None
    cubins: Sequence[Cubin] = ()
    fault_file: str = "NULL"
    waiting: Collection[str] = ()  # The kernels that wait for the one before them, and so may start early.

    @property
    def cubin_numbers(self) -> dict[str, int]:
        return {kernel: number for number, cubin in enumerate(self.cubins) for kernel in cubin.resources}

    @property
    def capability(self) -> int:
        return ARCHITECTURES[self.arch].capability

    @property
    def runs_on_later_minors(self) -> bool:
        return not self.arch.endswith("a")  # PTX ISA, ".target": the suffix ties the code to one architecture.


def render_sources(
    hosts: Mapping[str, func.FuncOp],
    cubins: Mapping[str, Sequence[Cubin]],
    ptx: Mapping[str, str],
    toolkit_major: int,
    siblings: Collection[str],
) -> dict[str, bytes]:
    """`hosts`, `cubins` and `ptx` go by architecture. `siblings` names the other entry points of the source file."""
    function = next(iter(hosts.values()))
    signature, whole = signature_of(function), whole_signature_of(function)
    parts = [*_FIXED_PARTS, *["stages.c"] * signature.allocates, *["weights.c"] * bool(signature.weights)]
    name = signature.name
    archs = sorted(ARCHITECTURES, key=lambda arch: ARCHITECTURES[arch].capability)
    values = {
        "signature": signature,
        "symbol": spelling.identifier(name),
        "namespace": spelling.namespace(name),
        "typed_function": spelling.typed_function(name, siblings),
        "named": partial(spelling.later_function, name, siblings),
        "hides_a_header": spelling.hides_a_header(name),
        "typed": _typed_arguments(signature),
        "arrays": _arrays(signature),
        "place": cite(function.location, function),
        "driver_version": toolkit_major * 1000,
        "argument_rows": _argument_rows(function, whole),
        "weights": _weights(function, whole),
        "stages": _stages(function),
        "size_rows": _size_rows(function),
        "extent_texts": ["" if entry.isdecimal() else entry for entry in _entries((*whole.parameters, *whole.results))],
        "shapes_code": print_shapes(function),
        "conditions_code": print_conditions(function),
        "targets": [
            _target(arch, hosts[arch], cubins[arch], ptx[arch]) if arch in hosts else _Target(arch) for arch in archs
        ],
        "fixed_parts": [(_HERE / "c" / part).read_text().rstrip() for part in parts],
    }
    templates = {f"{name}.h": "header.h.j2", f"{name}.hpp": "header.hpp.j2", f"{name}.c": "stub.c.j2"}
    return {file: _environment().get_template(template).render(values).encode() for file, template in templates.items()}


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_HERE / "templates"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(
        comment=lambda value: spelling.comment(str(value)), string_literal=spelling.string, words=_words
    )
    return environment


def _words(data: bytes, line_bytes: int = 512) -> str:
    words = array("Q", data.ljust(len(data) // 8 * 8 + 8, b"\0"))
    words.byteswap()
    whole = words.tobytes()
    lines = (whole[start : start + line_bytes].hex(",", 8) for start in range(0, len(whole), line_bytes))
    return "\n".join(f"0x{line.replace(',', ',0x')}," for line in lines).replace("0x" + "0" * 16, "0")


def _target(arch: str, function: func.FuncOp, cubins: Sequence[Cubin], ptx: str) -> _Target:
    files = "/".join(fault_files(function))
    waiting = {text.partition("(")[0].strip() for text in ptx.split(".entry ")[1:] if AWAIT_EARLIER_KERNEL in text}
    return _Target(arch, print_host_code(function), cubins, spelling.string(files) if files else "NULL", waiting)


def _entries(parameters: Collection[Parameter]) -> list[str]:
    return [str(entry) for p in parameters for entry in ([p.name] if p.passing is Passing.SIZE else p.shape)]


def _arrays(signature: Signature) -> dict[str, list[str]]:
    """What each array of the C interface holds."""
    return {
        "sizes": list(signature.sizes),
        "shapes": _entries(signature.parameters),
        "out_shapes": _entries(signature.results),
        "in": [("" if parameter.is_tensor else "&") + parameter.name for parameter in signature.inputs],
        "out": [parameter.name for parameter in signature.outputs],
    }


def _typed_arguments(signature: Signature) -> dict[str, list[str]]:
    """The prefixes keep every name clear of keywords, macros and the wrapper's own variables."""

    def name_of(parameter: Parameter) -> str:
        prefix = "in" if parameter.passing is Passing.SCALAR else parameter.passing
        return f"{prefix}_{spelling.identifier(parameter.name)}"

    def declare(parameter: Parameter) -> str:
        if not parameter.is_tensor:
            return f"{spelling.scalar_type(parameter.dtype)} {name_of(parameter)}"
        qualifier = "const " if parameter.passing is Passing.IN else ""
        return f"{qualifier}{spelling.element_type(parameter.dtype)} *{name_of(parameter)}"

    sizes = [f"dim_{spelling.identifier(size)}" for size in signature.sizes]
    others = [p for p in (*signature.parameters, *signature.results) if p.passing is not Passing.SIZE]
    others = [p for p in others if p.name not in signature.weights]
    before = len(sizes) + sum(p.passing is not Passing.OUT for p in others)
    declarations, names = (
        [*(f"int64_t {size}" for size in sizes), *map(declare, others)],
        [*sizes, *map(name_of, others)],
    )
    if signature.weights:  # One block stands for them all.
        declarations.insert(before, "void *weights")
        names.insert(before, "weights")
    return {
        "declarations": declarations,
        "names": names,
        "sizes": sizes,
        "inputs": [
            ("(void *)" if p.is_tensor else "&") + name_of(p) if p in others else "NULL" for p in signature.inputs
        ],
        "outputs": [name_of(p) if p in others else "NULL" for p in signature.outputs],
    }


def _argument_rows(function: func.FuncOp, signature: Signature) -> list[list[str | int]]:
    """The fields of each `Argument`."""
    slots = {p.name: slot for group in (signature.inputs, signature.outputs) for slot, p in enumerate(group)}
    rows: list[list[str | int]] = []
    first = 0
    for parameter, value in parameters_of(function):
        texts = map(spelling.string, (parameter.name, cite(value.location, function)))
        passing, entries = f"PASS_{parameter.passing.name}", parameter.shape_entries
        sizes = parameter.dtype.size_bytes, int(parameter.dtype.is_packed)
        rows.append([*texts, passing, *sizes, first, entries, slots.get(parameter.name, 0)])
        first += entries
    return rows


def _weights(function: func.FuncOp, signature: Signature) -> dict[str, Any]:
    """The fields of each `Weight`, and what else the loader needs."""
    rows, offset = [], 0
    for number, (parameter, _) in enumerate(parameters_of(function)):
        if parameter.name in signature.weights:
            shape = [extent for extent in parameter.shape if isinstance(extent, int)]
            if len(shape) < len(parameter.shape) or not parameter.is_tensor or parameter.passing is Passing.OUT:
                raise error_at(function, f"the weight `{parameter.name}` must be a tensor of a fixed shape")
            size_bytes = parameter.dtype.bytes_for(math.prod(shape))
            shape[-1:] = [extent // (1 + parameter.dtype.is_packed) for extent in shape[-1:]]
            texts = parameter.name, f'"{weights.type_name(parameter.dtype)}"', str(shape).replace(" ", "")
            rows.append([*map(spelling.string, texts), number, offset, size_bytes])
            offset += -(-size_bytes // _WEIGHT_ALIGNMENT) * _WEIGHT_ALIGNMENT
    return {"rows": rows, "bytes": offset, "key": weights.VERSION_KEY, "version": f'"{weights.VERSION}"'}


def _stages(function: func.FuncOp) -> dict[str, int | list[int]] | None:
    """The fields of `Stages`."""
    if (stages := stages_of(function)) is None:
        return None
    allocated = [*stages.results, stages.found, *stages.kept]
    return {
        "result_count": len(stages.results),
        "stage_size": sizes_of(function).index(stages.stage),
        "shaped_from": [
            stages.shaped_from(value) if value in allocated else -1 for _, value in parameters_of(function)
        ],
    }


def _size_rows(function: func.FuncOp) -> list[list[str | int]]:
    """The fields of each `Size`."""
    row_of = {value.arg_number: row for row, (_, value) in enumerate(parameters_of(function))}
    rows: list[list[str | int]] = []
    for value in sizes_of(function):
        argument = argument_at(function, value.arg_number)
        origin = argument.origin or SizeAxis(value.arg_number, 0)
        rows.append([spelling.string(argument.name), row_of[origin.argument], origin.dimension, origin.offset])
    return rows
