"""Read and write many elements at once, with one instruction for each aligned run of up to 16 bytes.

A run is found in the addresses themselves, so it makes no difference which view, layout or gather they come from. Only
elements that are asked for are touched.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

from mlir import ir
from mlir.dialects import llvm

from texpr_mlir.analysis.intervals import Interval
from texpr_mlir.dialect.ops import Level
from texpr_mlir.targets.nvvm import memory
from texpr_mlir.targets.nvvm.control import choose, when
from texpr_mlir.targets.nvvm.indices import Int
from texpr_mlir.targets.nvvm.memory import Buffer, Place
from texpr_mlir.targets.nvvm.signless import as_vector, i32, memory_type

VECTOR_BYTES = 16
_SMALL = Interval(0, 2**16)


@dataclass
class _Element:
    place: Place
    offset: Int  # From the memory's pointer, in its `unit_bytes`.
    askers: list[int] = field(default_factory=list)


def read_all(places: Sequence[Place]) -> list[ir.Value]:
    values: dict[int, ir.Value] = {}
    for run in _runs(places):
        found = [run[0].place.read()] if len(run) == 1 else _read_run(run)
        values.update((asker, value) for element, value in zip(run, found, strict=True) for asker in element.askers)
    return [values[number] for number in range(len(places))]


def write_all(places: Sequence[Place], values: Sequence[ir.Value]) -> None:
    for run in _runs(places):
        own = [values[element.askers[-1]] for element in run]
        if len(run) == 1:
            run[0].place.write(own[0])
        else:
            _write_run(run, own)


def run_length(buffer: Buffer, axis: int, most: int) -> int:
    """How many neighbours along an axis make one access, wherever a multiple of that many starts them."""
    unknown = [Int(llvm.PoisonOp(i32(0).type).result, _SMALL) for _ in buffer.extents]
    length = most
    while length > 1:
        points = [[*unknown[:axis], unknown[axis] * length + n, *unknown[axis + 1 :]] for n in range(length)]
        if len(list(_runs([memory.place_of(buffer, point) for point in points]))) == 1:
            break
        length //= 2
    return length


def _runs(places: Sequence[Place]) -> Iterator[list[_Element]]:
    """Runs whose elements have the same guards come first. What is left may make runs that test each element."""
    elements: dict[Hashable, _Element] = {}
    for number, place in enumerate(places):
        offset = place.offset
        key = (place.memory.pointer, offset.key, place.guarding)
        elements.setdefault(key, _Element(place, offset)).askers.append(number)
    yield from ([element] for element in elements.values() if element.place.memory.level is Level.REG)
    left = [element for element in elements.values() if element.place.memory.level is not Level.REG]
    groupings: list[Callable[[_Element], Hashable]] = [lambda element: element.place.guarding, lambda _: None]
    for grouping in groupings:
        groups: dict[Hashable, list[_Element]] = {}
        for element in left:
            groups.setdefault((element.place.memory.pointer, element.offset.stem, grouping(element)), []).append(
                element
            )
        runs = [run for group in groups.values() for run in _aligned_runs(group)]
        yield from (run for run in runs if len(run) > 1)
        left = [run[0] for run in runs if len(run) == 1]
    yield from ([element] for element in left)


def _aligned_runs(group: list[_Element]) -> Iterator[list[_Element]]:
    home = group[0].place.memory
    size_bytes, ordered = home.dtype.size_bytes, sorted(group, key=lambda element: element.offset.offset)
    widest_bytes = min(VECTOR_BYTES, home.alignment_bytes)
    if home.has_narrow_atomics:
        widest_bytes = size_bytes
    first, step = 0, size_bytes // home.unit_bytes
    while first < len(ordered):
        start, length = ordered[first].offset, max(1, widest_bytes // size_bytes)
        while length > 1:
            offsets = [element.offset.offset for element in ordered[first : first + length]]
            if start.multiple % (length * step) == 0 and offsets == [start.offset + n * step for n in range(length)]:
                break
            length //= 2
        yield ordered[first : first + length]
        first += length


def _read_run(run: list[_Element]) -> list[ir.Value]:
    first, home = run[0].place, run[0].place.memory
    type_ = ir.VectorType.get([len(run)], memory_type(home.dtype))

    def load() -> list[ir.Value]:
        return [llvm.LoadOp(type_, first.address(), alignment=len(run) * home.dtype.size_bytes).result]

    def outside() -> list[ir.Value]:
        values = [first.outside()] * len(run) if _is_guarded_alike(run) else [element.place.read() for element in run]
        return [as_vector([home.as_stored(value) for value in values])]

    holds = memory.all_hold([guard for element in run for guard in element.place.guards])
    vector = home.load_if(holds, type_, load, outside)
    return [home.as_loaded(llvm.ExtractElementOp(vector, i32(lane)).result) for lane in range(len(run))]


def _write_run(run: list[_Element], values: list[ir.Value]) -> None:
    first, home = run[0].place, run[0].place.memory
    vector = as_vector([home.as_stored(value) for value in values])

    def store() -> list[ir.Value]:
        llvm.StoreOp(vector, first.address(), alignment=len(run) * home.dtype.size_bytes)
        return []

    holds = memory.all_hold([guard for element in run for guard in element.place.guards])
    if _is_guarded_alike(run):
        with when(holds):
            store()
        first.record_faults()
    else:
        choose(holds, [], store, partial(_write_each, run, values))


def _write_each(run: list[_Element], values: list[ir.Value]) -> list[ir.Value]:
    for element, value in zip(run, values, strict=True):
        element.place.write(value)
    return []


def _is_guarded_alike(run: list[_Element]) -> bool:
    return all(element.place.guarding == run[0].place.guarding for element in run)
