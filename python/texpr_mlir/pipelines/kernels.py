"""Compile each distinct kernel of a function once, and leave a launch of it in the place of each loop over the grid."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from mlir import ir
from mlir.dialects import func, gpu

from texpr_mlir.base import parallel
from texpr_mlir.base.errors import CompileError, Place
from texpr_mlir.dialect import build, ops
from texpr_mlir.dialect.native import clone
from texpr_mlir.dialect.places import location_of, place_of
from texpr_mlir.dialect.scopes import outermost_pars
from texpr_mlir.dialect.signature import entry_points
from texpr_mlir.dialect.traverse import clone_all, erase_unused, nested
from texpr_mlir.files import cache
from texpr_mlir.pipelines.driver import Pass, room_to_recurse, run
from texpr_mlir.pipelines.lowering import TO_PTX
from texpr_mlir.pipelines.results import AccessReport
from texpr_mlir.pipelines.traffic import number_statements, report_traffic
from texpr_mlir.targets import ptx_text
from texpr_mlir.transforms.choices import journal
from texpr_mlir.transforms.edits.rewriting import before
from texpr_mlir.transforms.lower.closing import Closed, close
from texpr_mlir.transforms.lower.lower_to_nvvm import kernel_name, lower_to_nvvm

_NO_CODE = '[#gpu.object<#nvvm.target, "">]'


@dataclass(frozen=True)
class Launched:
    name: str
    shared_bytes: int
    accesses: tuple[AccessReport, ...]


class _Ranks:
    """Stand-ins for a kernel's places, which say only which files, lines and columns are the same.

    Its code then comes out alike wherever in the source it stands, and so can be found in the cache.
    """

    def __init__(self, places: Sequence[Place | None]):
        known = [(place.file, place.line, place.column) for place in places if place]
        self.real = [list(dict.fromkeys(part)) for part in zip(*known, strict=True)] or [[], [], []]
        self._ranks = [{value: rank for rank, value in enumerate(part, 1)} for part in self.real]

    def of(self, place: Place | None) -> Place | None:
        files, lines, columns = self._ranks
        return place and Place(str(files[place.file]), lines[place.line], columns[place.column])

    def restored(self, file: str, line: int, column: int) -> tuple[str, int, int]:
        """0 is no line or column. LLVM makes up a file for code that has no place."""
        files, lines, columns = self.real
        return (files[int(file) - 1], [0, *lines][line], [0, *columns][column]) if file.isdecimal() else (file, 0, 0)


def compile_kernels(function: func.FuncOp, steps: Sequence[Pass], *, traffic: bool) -> tuple[str, list[Launched]]:
    """The PTX, and what each launch became. `steps` are those that the kernels still need before they are lowered."""
    launches = outermost_pars(function)
    closed, firsts = list(map(close, launches)), dict[object, int]()
    numbers = [firsts.setdefault(each.key, number) for number, each in enumerate(closed)]
    ranks = {number: _Ranks(closed[number].places) for number in firsts.values()}
    ranked = {number: list(map(own.of, closed[number].places)) for number, own in ranks.items()}
    keys = {n: None if traffic else ["kernel", len(steps), closed[n].text, list(map(str, ranked[n]))] for n in ranks}
    found = {number: files for number, key in keys.items() if (files := cache.found(key)) is not None}
    wanted = sorted(keys.keys() - found.keys(), key=lambda number: -len(closed[number].text))
    jobs = [partial(cache.cached, keys[n], partial(_compile, closed[n], ranks[n], steps, traffic)) for n in wanted]
    for number, files in sorted(zip(wanted, parallel.results_of(jobs), strict=True)):
        if not files:  # Once more, for a message with the true places.
            _lower(closed[number].module, steps)
            raise AssertionError("a kernel failed only with other places")
        found[number] = files

    codes, launched = [], []
    launchers = {number: ir.Module.parse(files["host"].decode()) for number, files in found.items()}
    for launch, own, number in zip(launches, closed, numbers, strict=True):
        name = kernel_name(function, number)
        places = dict(zip(reversed(ranked[number]), reversed(own.places), strict=True))
        shared_bytes = _put_in_place(launch, entry_points(launchers[number])[0], own.operands, name, places)
        spelt = {str(rank or ""): str(place or "") for rank, place in places.items()}
        accesses = [AccessReport(*fields) for fields in json.loads(found[number]["traffic"])]
        launched.append(Launched(name, shared_bytes, tuple(replace(a, place=spelt.get(a.place, "")) for a in accesses)))
    for number in ranks:
        text = found[number]["ptx"].decode().replace(kernel_name(closed[number].function, 0), launched[number].name)
        codes.append((text, ranks[number].restored))
    erase_unused(function)
    return ptx_text.joined(codes), launched


def _lower(module: ir.Module, steps: Sequence[Pass], *, traffic: bool = False) -> tuple[AccessReport, ...]:
    with journal.recording():
        run(module, [*steps, *[number_statements] * traffic, lower_to_nvvm])
        with room_to_recurse():
            [accesses] = report_traffic(module).values() if traffic else [()]
        run(module, TO_PTX)
    return accesses


def _compile(closed: Closed, ranks: _Ranks, steps: Sequence[Pass], traffic: bool) -> dict[str, bytes]:
    """The PTX, and the host code that launches it. Nothing, if the kernel is at fault."""
    module = ir.Module.create(ir.Location.unknown())
    for name, attribute in dict(closed.module.operation.attributes).items():
        module.operation.attributes[name] = attribute
    with ir.InsertionPoint(module.body):
        function = clone(closed.function, {})
    for op in nested(function):
        op.operation.location = location = _location(ranks.of(place_of(op)))
        for argument in (each for region in op.regions for block in region.blocks for each in block.arguments):
            argument.set_location(location)
    try:
        accesses = _lower(module, steps, traffic=traffic)
    except CompileError:
        return {}
    [binary] = nested(module.operation, gpu.BinaryOp)
    ptx, binary.attributes["objects"] = gpu.ObjectAttr(binary.objects[0]).object, ir.Attribute.parse(_NO_CODE)
    for op in nested(function, (ops.RequireOp, ops.ShapeOp)):
        op.erase()
    erase_unused(function)
    host = module.operation.get_asm(print_generic_op_form=True, enable_debug_info=True)
    return {"ptx": ptx, "host": host.encode(), "traffic": json.dumps([[*vars(a).values()] for a in accesses]).encode()}


def _location(place: Place | None) -> ir.Location:
    return location_of(place) if place else ir.Location.unknown()


def _put_in_place(
    launch: ops.ParOp,
    launcher: func.FuncOp,
    operands: Sequence[ir.Value],
    name: str,
    places: Mapping[Place | None, Place | None],
) -> int:
    """Gives the bytes of shared memory."""
    with before(launch):
        given = zip(launcher.arguments, operands, strict=True)
        mapping = {own: value if own.type == value.type else build.cast(value, own.type) for own, value in given}
        *_, call = copies = clone_all(list(launcher.entry_block)[:-1], mapping)
    for op in copies:
        op.operation.location = _location(places.get(place_of(op)))
    call.attributes["kernel"] = ir.SymbolRefAttr.get(["kernels", name])
    launch.erase()
    return 0 if call.dynamicSharedMemorySize is None else int(ops.literal_of(call.dynamicSharedMemorySize) or 0)
