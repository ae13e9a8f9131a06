"""Contractions of any rank and index order, with convolutions, scalings and fused statements, under any plan.

The inputs are small whole numbers, so every order of summation gives the answer that `einsum` does.
"""

import string
from dataclasses import dataclass, field
from random import Random

import numpy as np

from texpr_mlir.base.dtypes import DType
from tools.fuzz.arithmetic import computed_in, convert
from tools.fuzz.samples import Call, Sample

_PAIRS = [(DType.BF16,) * 2, (DType.F16,) * 2] * 4 + [(DType.F32,) * 2, (DType.BF16, DType.I8), (DType.I8,) * 2]
_PAIRS += [(DType.I8, DType.U8), (DType.F8E4M3, DType.F8E5M2)]
# The copy engine takes the first kind of rows, and not the second. A few sizes leave room for more than a tile.
_SIZES = {1: ([16, 48, 80, 144, 272], [3, 17, 67, 133]), 2: ([8, 16], [3, 5, 9, 13]), 3: ([2, 8], [2, 3, 5])}

Values = dict[str, np.ndarray]  # By name. Each has an axis for every index, of extent 1 where it has no such index.


@dataclass(frozen=True)
class _Window:
    """Along it, an operand is read at `stride * pixel + dilation * tap - pad`, in an axis of another size."""

    pixel: str
    tap: str
    axis: str
    stride: int
    dilation: int
    pad: int


@dataclass
class _Writer:
    random: Random
    worlds: list[dict[str, int]]
    letters: str
    parameters: list[str] = field(default_factory=list)
    results: list[str] = field(default_factory=list)
    lines: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.data = np.random.default_rng(self.random.randrange(2**16))
        self.inputs: list[Values] = [{} for _ in self.worlds]
        self.outputs: list[Values] = [{} for _ in self.worlds]

    def chance(self, probability: float) -> bool:
        return self.random.randrange(100) >= 100 * (1 - probability)

    def shuffled(self, letters: str) -> str:
        return "".join(self.random.sample(letters, len(letters))) if self.chance(0.5) else letters

    def spread(self, array: np.ndarray, axes: str) -> np.ndarray:
        """With an axis for each letter, in their common order."""
        ordered = "".join(letter for letter in self.letters if letter in axes)
        shape = [array.shape[axes.index(letter)] if letter in axes else 1 for letter in self.letters]
        return np.einsum(f"{axes}->{ordered}", array).reshape(shape)

    def parameter(
        self, dtype: DType, axes: str, prefix: str = "", *, specials: bool = False
    ) -> tuple[str, list[np.ndarray]]:
        name, arrays = f"x{len(self.parameters)}", []
        self.parameters.append(f"{prefix}{name}: {dtype}[{', '.join(axes.upper())}]")
        for number, world in enumerate(self.worlds):
            array = self.data.integers(0 if dtype is DType.U8 else -2, 3, [world[axis] for axis in axes]).astype(float)
            if specials and number == 1 and array.size and dtype in (DType.BF16, DType.F16, DType.F32):
                array.flat[[0, -1]] = np.inf, np.nan  # Padding must not spread them.
            self.inputs[number][name] = array if dtype.is_float else array.astype(dtype.numpy_name)
            arrays.append(array)
        return name, arrays

    def read(self, dtype: DType, axes: str, *, specials: bool = False) -> tuple[str, list[np.ndarray]]:
        name, arrays = self.parameter(dtype, axes, specials=specials)
        return f"{name}({', '.join(axes)})", [self.spread(array, axes) for array in arrays]

    def patches(self, dtype: DType, axes: str, windows: list[_Window]) -> tuple[str, list[np.ndarray]]:
        stored = "".join(next((w.axis for w in windows if w.pixel == axis), axis) for axis in axes)
        (name, arrays), spelt, found = (
            self.parameter(dtype, stored, specials=True),
            dict(zip(stored, stored, strict=True)),
            [],
        )
        for world, whole in zip(self.worlds, arrays, strict=True):
            array, letters = whole, stored
            for w in windows:
                at = w.stride * np.arange(world[w.pixel])[:, None] + w.dilation * np.arange(world[w.tap]) - w.pad
                axis, extent = letters.index(w.axis), world[w.axis]
                array = np.pad(array, [(0, n == axis) for n in range(array.ndim)])
                array = np.take(array, np.where((at >= 0) & (at < extent), at, extent), axis)
                letters = letters.replace(w.axis, w.pixel + w.tap)
                spelt[w.axis] = f"{w.stride} * {w.pixel} + {w.dilation} * {w.tap} - {w.pad}"
            found.append(self.spread(array, letters))
        return f"pad({name}({', '.join(spelt.values())}), 0)", found

    def summed(self, a: np.ndarray, b: np.ndarray, kept: str) -> np.ndarray:
        return self.spread(np.einsum(f"{self.letters},{self.letters}->{kept}", *np.broadcast_arrays(a, b)), kept)

    def result(self, text: str, values: list[np.ndarray], axes: str, dtype: DType, reduces: str = "") -> None:
        name = f"y{len(self.results)}"
        self.results.append(f"{name}: {dtype}[{', '.join(axes.upper())}]")
        self.lines.append(f"{name}({', '.join(axes)}) {reduces}={'!' * bool(reduces)} {text}")
        self.expect(name, values, axes, dtype)

    def expect(self, name: str, values: list[np.ndarray], axes: str, dtype: DType) -> None:
        for outputs, value in zip(self.outputs, values, strict=True):
            array = np.einsum(f"{self.letters}->{axes}", value)
            outputs[name] = convert((array if dtype.is_float else array.astype(np.int64)).reshape(-1), dtype).reshape(
                array.shape
            )


def contraction(random: Random) -> Sample:
    letters = iter(string.ascii_lowercase)
    groups = [
        "".join(next(letters) for _ in range(random.choice(counts)))
        for counts in ([0, 0, 1], [1, 1, 2, 3], [1, 1, 2], [1, 1, 2])
    ]
    rows = groups[1]
    is_convolution = random.randrange(4) == 3
    windows = [
        _Window(pixel, next(letters), next(letters), random.randint(1, 3), random.randint(1, 2), random.randint(0, 2))
        for pixel in ((rows[1:] or rows) if is_convolution else "")
    ]
    taps, axes = "".join(w.tap for w in windows), "".join(w.axis for w in windows)
    worlds = [_sizes(random, groups, windows, kind) for kind in range(3)]
    fixed = {letter: worlds[0][letter] for letter in worlds[0] if random.randrange(4) == 3 or letter in taps[:2]}
    writer = _Writer(random, [world | fixed for world in worlds], "".join(groups) + taps)
    with np.errstate(all="ignore"):
        _write(writer, groups, windows)
    passed = [w.pixel for w in windows]
    header = [*writer.parameters, *(f"{letter.upper()}: size" for letter in passed)]
    results = f": ({', '.join(writer.results)})" if writer.results else ""
    calls = [
        Call(inputs | {letter.upper(): np.array(world[letter]) for letter in passed if letter not in fixed}, outputs)
        for world, inputs, outputs in zip(writer.worlds, writer.inputs, writer.outputs, strict=True)
    ]
    source = "\n    ".join([f"pub fn f({', '.join(header)}){results} {{", *writer.lines]) + "\n}\n"
    defines = {letter.upper(): extent for letter, extent in fixed.items() if letter in writer.letters + axes}
    return Sample(source, defines, calls, plan=random.choice([None, *range(1, 200, 7)]))


def _sizes(random: Random, groups: list[str], windows: list[_Window], kind: int) -> dict[str, int]:
    """Aligned, ragged, or next to nothing."""
    pools = {letter: (*_SIZES[len(group)], [0, 1, 1, 2, 8])[kind] for group in groups[1:] for letter in group}
    pools |= {letter: [1, 2, 3] for letter in (*groups[0], *(w.tap for w in windows))}
    sizes = {letter: random.choice(pool) for letter, pool in pools.items()}
    return sizes | {w.axis: max(0, sizes[w.pixel] * w.stride + random.randint(-2, 2)) for w in windows}


def _write(writer: _Writer, groups: list[str], windows: list[_Window]) -> None:
    batch, rows, columns, depths = groups
    (left_type, right_type), taps = writer.random.choice(_PAIRS), "".join(w.tap for w in windows)
    wide, kept = computed_in(left_type), writer.shuffled(batch + rows + columns)
    left_axes = writer.shuffled(batch + rows + depths)
    right_axes = writer.shuffled(batch * writer.chance(0.7) + columns + taps + depths)
    left, a = (
        writer.patches(left_type, left_axes, windows) if windows else writer.read(left_type, left_axes, specials=True)
    )
    where = "".join(f", {w.pixel} in 0:{w.pixel.upper()}" for w in windows).replace(",", " where", 1)
    terms, sums = [], []
    for name in ["t", "u"][: 1 + writer.chance(0.2)]:
        right, b = writer.read(right_type, right_axes)
        if writer.chance(0.2):
            scale, factors = writer.read(right_type, writer.random.choice(right_axes))
            writer.lines.append(f"{name}w({', '.join(right_axes)}) = {right_type}({right} * {scale})")
            right, b = f"{name}w({', '.join(right_axes)})", [x * y for x, y in zip(b, factors, strict=True)]
        terms.append(f"{name}({', '.join(kept)})")
        parts = [left, right]
        if writer.chance(0.25):
            scale, factors = writer.read(wide, writer.shuffled(kept)[: writer.random.randint(1, 2)])
            parts.insert(writer.random.randrange(3), scale)
            b = [x * y for x, y in zip(b, factors, strict=True)]
        writer.lines.append(f"{terms[-1]} +=! {' * '.join(parts)}{where}")
        sums.append([writer.summed(x, y, kept) for x, y in zip(a, b, strict=True)])
    text, values = " - ".join(terms), [parts[0] - sum(parts[1:]) for parts in zip(*sums, strict=True)]
    for _ in range(writer.random.choice([0, 1, 1, 2])):
        axes = writer.random.choice([kept, kept, kept[-1], kept[0], writer.shuffled(kept)[:2]])
        extra, others = writer.read(writer.random.choice([left_type, wide]), axes)
        text, values = (
            f"max({text} + {extra}, -5)",
            [np.maximum(x + y, -5) for x, y in zip(values, others, strict=True)],
        )
    narrow = writer.random.choice([DType.BF16, DType.F16, wide] if wide.is_float else [wide])
    if writer.chance(0.2):
        name, olds = writer.parameter(wide, kept, "mut ")
        writer.lines.append(f"{name}({', '.join(kept)}) += {text}")
        writer.expect(
            name, [value + writer.spread(old, kept) for value, old in zip(values, olds, strict=True)], kept, wide
        )
    if not writer.outputs[0] or writer.chance(0.5):
        writer.result(text, values, kept if writer.chance(0.85) else writer.shuffled(kept), narrow)
    if writer.chance(0.2):
        writer.result(
            text, [value.sum(writer.letters.index(kept[-1]), keepdims=True) for value in values], kept[:-1], wide, "+"
        )
