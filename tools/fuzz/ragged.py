"""A graph of products, called on slices: the two calls of a graph become two iterations of one `par`."""

import re
from random import Random

import numpy as np

from tools.fuzz.graphs import graph
from tools.fuzz.samples import Call, Sample

_RAGGED = "ST"
_TENSOR = re.compile(r"(\w+): (\w+)\[([^]]*)\]")
_ITERATIONS = 2


def ragged(random: Random) -> Sample:
    """Between the slices, floats are NaN. Some are a dense batch instead."""
    is_dense = random.random() < 0.3
    while True:
        plain = graph(random, is_fixed=False, are_alike=is_dense)
        header, _, body = plain.source.partition(" {\n")
        if ": size" not in header and re.search(r"\b[ST]\b", header):
            break
    parameters, results = (_TENSOR.findall(part) for part in header.split("): ("))
    axes = {name: shape.split(", ") if shape else [] for name, _, shape in (*parameters, *results)}
    arrays = [call.inputs | call.expected for call in plain.calls]
    lengths = [{axis: n for name in axes for axis, n in zip(axes[name], x[name].shape, strict=True)} for x in arrays]
    bounds = {axis: _bounds(random, *(own[axis] for own in lengths)) for axis in _RAGGED if axis in lengths[0]}
    sizes, bounds = (set(bounds), {}) if is_dense else (set(), bounds)

    def is_sliced(name: str) -> bool:
        return not bounds.keys().isdisjoint(axes[name])

    def declared(name: str, dtype: str, _: str) -> str:
        extents = [str(bounds[axis].max() + 3 if axis in bounds else lengths[0][axis]) for axis in axes[name]]
        extents = [axis if axis in sizes else extent for axis, extent in zip(axes[name], extents, strict=True)]
        return f"{name}: {dtype}[{', '.join([str(_ITERATIONS)] * (not is_sliced(name)) + extents)}]"

    def sliced(name: str) -> str:
        cuts = [f"lo_{axis}:hi_{axis}" if axis in bounds else ":" for axis in axes[name]]
        return f"{name}[{', '.join(['step'] * (not is_sliced(name)) + cuts)}]"

    def packed(name: str, gap: float) -> np.ndarray:
        first, last = (own[name] for own in arrays)
        if not is_sliced(name):
            return np.stack([first, last])
        shape = [bounds[axis].max() + 3 if axis in bounds else lengths[0][axis] for axis in axes[name]]
        whole = np.full(shape, gap if first.dtype.kind == "f" else 0, first.dtype)
        for step, part in ((0, first), (1, last)):
            whole[tuple(slice(*bounds[axis][step]) if axis in bounds else slice(None) for axis in axes[name])] = part
        return whole

    names, given = [name for name, *_ in results], [name for name, *_ in parameters]
    lines = [f"let lo_{axis} = at_{axis}[step, 0]; let hi_{axis} = at_{axis}[step, 1]" for axis in bounds]
    own = ", ".join(f"own_{name}" for name in names)
    lines.append(f"let {own if len(names) == 1 else f'({own})'} = g({', '.join(map(sliced, given))})")
    lines += [f"{sliced(name)} = own_{name}" for name in names]
    takes = [*(declared(*each) for each in parameters), *(f"at_{axis}: i32[{_ITERATIONS}, 2]" for axis in bounds)]
    gives, work = ", ".join(declared(*each) for each in results), "\n        ".join(lines)
    entry = f"pub fn f({', '.join(takes)}): ({gives}) {{\n    par {_ITERATIONS} |step| {{\n        {work}\n    }}\n}}\n"
    inputs = {name: packed(name, np.nan) for name in given} | {f"at_{axis}": own for axis, own in bounds.items()}
    call = Call(inputs, {name: packed(name, 0) for name in names})
    source = f"{header.replace('pub fn f', 'fn g')} {{\n{body}\n{entry}"
    return Sample(source, {}, [call], plain.approximate, tolerance=plain.tolerance)


def _bounds(random: Random, first: int, last: int) -> np.ndarray:
    """The last slice may lie first."""
    start = random.choice([0, 1, 8])
    starts = [start, start + first + random.choice([0, 5])] if random.random() < 0.7 else [start + last, start]
    return np.array([[starts[0], starts[0] + first], [starts[1], starts[1] + last]], np.int32)
