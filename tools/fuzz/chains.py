"""Chains of maps and reductions over the same few dimensions: what fusion works on.

The arithmetic is on integers, which wrap, so every order of a reduction has the same answer.
"""

from collections.abc import Callable
from dataclasses import dataclass
from random import Random

import numpy as np

from tools.fuzz.samples import Call, Sample

_DIMENSIONS = "NMK"
_TYPES = {"i32": np.int32, "i16": np.int16, "u8": np.uint8}
_LEAST = np.iinfo(np.int32).min
_REDUCTIONS = {"+": (np.add, 0), "max": (np.maximum, _LEAST), "^": (np.bitwise_xor, 0)}
_OPERATORS = {"({} + {})": np.add, "({} - {})": np.subtract, "({} * {})": np.multiply, "max({}, {})": np.maximum}

# The tensors of one call, and its sizes. Every array has an axis for each dimension, of length 1 if it lacks that one.
World = dict[str, np.ndarray | int]
Expression = tuple[str, Callable[[World], np.ndarray]]


@dataclass(frozen=True)
class _Tensor:
    name: str
    axes: str  # Its dimensions, in the order in which it is stored.
    dtype: str

    def __str__(self) -> str:
        return f"{self.name}: {self.dtype}[{', '.join(self.axes)}]"

    def at(self, **given: str) -> str:
        return f"{self.name}({', '.join(given.get(axis, axis.lower()) for axis in self.axes)})"

    def stored(self, world: World) -> np.ndarray:
        order = sorted(range(3), key=lambda axis: (self.axes + _DIMENSIONS).index(_DIMENSIONS[axis]))
        return np.transpose(world[self.name], order).reshape([world[axis] for axis in self.axes])


def _shape(axes: str, world: World) -> list[int]:
    return [world[axis] if axis in axes else 1 for axis in _DIMENSIONS]


def _index(axis: str, world: World) -> np.ndarray:
    return np.arange(world[axis], dtype=np.int32).reshape(_shape(axis, world))


def _padded(world: World, tensor: _Tensor, axis: str, wanted: np.ndarray) -> np.ndarray:
    last = world[axis] - 1
    taken = np.take(world[tensor.name], np.clip(wanted, 0, last).ravel(), _DIMENSIONS.index(axis))
    return np.where((wanted >= 0) & (wanted <= last), taken, 7).astype(np.int32)


class _Chain:
    def __init__(self, random: Random):
        self.random, self.data = random, np.random.default_rng(random.randrange(2**16))
        self.domain = "".join(random.sample(_DIMENSIONS, random.choice([1, 2, 2, 2, 3])))
        self.worlds = [self._sizes(kind) for kind in ("aligned", "long", "ragged")]
        self.inputs: list[dict[str, np.ndarray]] = [{} for _ in self.worlds]
        self.parameters, self.made, self.updated, self.lines = [], [], [], []

    def _sizes(self, kind: str) -> World:
        choices = [16, 16, 32, 48] if kind == "aligned" else [1, 2, 3, 4] if kind == "long" else [0, 1, 3, 7, 17, 21]
        sizes = {axis: self.random.choice(choices) for axis in _DIMENSIONS}
        long = {self.random.choice(self.domain): self.random.choice([130, 264, 1024, 2051, 8208, 20000, 40001])}
        return sizes | long if kind == "long" else sizes

    def axes(self, within: str, share: float = 0.8) -> str:
        kept = [axis for axis in within if self.random.random() < share]
        return "".join(self.random.sample(kept, len(kept)) if self.random.random() < 0.2 else kept)

    def parameter(self, axes: str) -> _Tensor:
        tensor = _Tensor(f"x{len(self.parameters)}", axes, self.random.choice(["i32", *_TYPES]))
        for world, inputs in zip(self.worlds, self.inputs, strict=True):
            world[tensor.name] = self.data.integers(-50, 50, _shape(axes, world)).astype(_TYPES[tensor.dtype])
            inputs[tensor.name] = tensor.stored(world)
        self.parameters.append(tensor)
        return tensor

    def source(self, within: str) -> _Tensor:
        """Most often, what was made last."""
        fitting = [tensor for tensor in (*self.parameters, *self.made) if set(tensor.axes) <= set(within)]
        if not fitting or self.random.random() < 0.2:
            return self.parameter(self.axes(within))
        return self.random.choice(fitting[-2:] if self.random.random() < 0.6 else fitting)

    def read(self, within: str, shifts: float) -> Expression:
        tensor = self.source(within)
        if not tensor.axes or self.random.random() >= shifts:
            return f"i32({tensor.at()})", lambda world: world[tensor.name].astype(np.int32)
        axis, step = self.random.choice(tensor.axes), self.random.choice([-2, -1, 1, 4])
        way, own = self.random.choice(["pad", "pad", "clamp", "reverse"]), f"{axis.lower()} + {step}"
        subscript = {"pad": own, "clamp": f"clamp({own}, 0, {axis} - 1)", "reverse": f"{axis} - 1 - {axis.lower()}"}[
            way
        ]

        def value(world: World) -> np.ndarray:
            index, last = _index(axis, world), world[axis] - 1
            wanted = last - index if way == "reverse" else index + step
            return _padded(world, tensor, axis, wanted if way == "pad" else np.clip(wanted, 0, last))

        text = tensor.at(**{axis: subscript})
        return f"i32(pad({text}, 7))" if way == "pad" else f"i32({text})", value

    def expression(self, within: str, shifts: float, depth: int = 2) -> Expression:
        kind = self.random.random()
        if not depth or kind < 0.2:
            return self.read(within, shifts)
        (left, a), (right, b) = (self.expression(within, shifts, depth - 1) for _ in range(2))
        if kind < 0.3 and within:
            axis = self.random.choice(within)
            return f"({axis.lower()} % 3 == 1 ? {left} : {right})", lambda w: np.where(
                _index(axis, w) % 3 == 1, a(w), b(w)
            )
        form = self.random.choice(list(_OPERATORS))
        return form.format(left, right), lambda world: _OPERATORS[form](a(world), b(world))

    def add_statement(self, shifts: float) -> None:
        is_reduction = self.random.random() < 0.35
        axes = self.axes(self.domain, 0.9)
        if is_reduction:
            axes = self.random.choice([self.domain[:-1], self.domain[:-1], self.axes(self.domain, 0.5)])
        within = self.domain if is_reduction else axes
        text, value = self.expression(within, shifts)
        earlier = [
            t for t in (*self.parameters, *self.made) if t.axes == axes and (t.dtype == "i32" or not is_reduction)
        ]
        is_new = not earlier or self.random.random() < 0.75
        dtype = "i32" if is_reduction else self.random.choice(["i32", "i32", *_TYPES])
        target = _Tensor(f"t{len(self.made)}", axes, dtype) if is_new else self.random.choice(earlier)
        operator = self.random.choice(list(_REDUCTIONS)) if is_reduction else ""
        starts = is_reduction and (is_new or self.random.random() < 0.5)
        for world in self.worlds:
            result = np.broadcast_to(value(world), _shape(within, world))
            if is_reduction:
                (combine, identity), over = (
                    _REDUCTIONS[operator],
                    tuple(n for n in range(3) if _DIMENSIONS[n] not in axes),
                )
                result = combine.reduce(result, over, np.int32, keepdims=True, initial=identity)
                result = result if starts else combine(world[target.name], result)
            world[target.name] = result.astype(_TYPES[target.dtype])
        ranges = ", ".join(f"{axis.lower()} in 0:{axis}" for axis in within)
        self.lines.append(f"{target.at()} {operator}={'!' * starts} {text}" + f" where {ranges}" * bool(within))
        self.made += [target] * is_new
        self.updated += [target] * (target in self.parameters and target not in self.updated)

    def add_window(self) -> None:
        """A reduction over a few neighbours, of every element or of every second one."""
        source = self.source(self.domain)
        if not source.axes:
            return
        axis, operator = self.random.choice(source.axes), self.random.choice(list(_REDUCTIONS))
        stride, low = self.random.choice([1, 1, 2]), self.random.randrange(-2, 2)
        offsets = range(low, low + self.random.randrange(1, 5))
        target, (combine, _) = _Tensor(f"t{len(self.made)}", source.axes, "i32"), _REDUCTIONS[operator]
        for world in self.worlds:
            terms = [_padded(world, source, axis, stride * _index(axis, world) + r) * np.int32(r) for r in offsets]
            world[target.name] = combine.reduce(terms, 0, np.int32)
        read = source.at(**{axis: f"{stride} * {axis.lower()} + r"})
        ranges = "".join(f"{each.lower()} in 0:{each}, " for each in source.axes) + f"r in {low}:{offsets.stop}"
        self.lines.append(f"{target.at()} {operator}=! i32(pad({read}, 7)) * i32(r) where {ranges}")
        self.made.append(target)


def chain(random: Random) -> Sample:
    made, shifts = _Chain(random), random.choice([0, 0, 0.15, 0.6])
    is_fixed, domain = random.random() < 0.3, made.domain
    if is_fixed:  # Some schedules are only for literal sizes, such as that of a vector's totals before a product.
        made.worlds, made.inputs = [made.worlds[1] | {domain[-1]: random.choice([128, 130, 520, 1536])}], [{}]
        made.worlds[0] |= {axis: min(made.worlds[0][axis], 70) for axis in domain[:-1]}
        made.domain = domain[-1]
        for _ in range(random.randrange(5)):
            made.add_statement(shifts)
        made.domain = domain
    made.parameter(made.domain)
    for _ in range(random.randrange(2, 7)):
        if random.random() < shifts / 2:
            made.add_window()
        made.add_statement(shifts)
    results = [tensor for tensor in made.made if tensor == made.made[-1] or random.random() < 0.2]
    header = ", ".join(f"{'mut ' * (tensor in made.updated)}{tensor}" for tensor in made.parameters)
    returned = f": ({', '.join(map(str, results))})" * bool(results)

    def source(lines: list[str]) -> str:
        body = [*(f"let {tensor}" for tensor in made.made if tensor not in results), *lines]
        return "\n    ".join([f"pub fn f({header}){returned} {{", *body]) + "\n}\n"

    calls = [
        Call(inputs, {tensor.name: tensor.stored(world) for tensor in (*made.updated, *results)})
        for inputs, world in zip(made.inputs, made.worlds, strict=True)
    ]
    # No statement fuses with another across a branch of the stub's.
    apart = [f"if {made.domain[0]} < 1000000 {{ {line} }}" for line in made.lines]
    defines = {axis: made.worlds[0][axis] for axis in domain} if is_fixed else {}
    return Sample(source(made.lines), defines, calls, unfused=source(apart))
