"""Graphs of several products, maps, masks and reductions: what the tiler works on.

Values are whole numbers whose sums are exact in any order. Only a softmax, which nothing reads, is approximate.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from random import Random

import numpy as np

from tools.fuzz.samples import Call, Sample

_AXES = {"b": "B", "i": "S", "j": "T", "d": "D", "e": "E"}
_EXACT = 2**22
_PAGE, _PAGES = 16, 5

# The sizes and the tensors of one call. An array has all the axes, of length 1 where it lacks one.
World = dict[str, np.ndarray | int]

_MASKS = {
    "{a} <= {z}": lambda a, z: a <= z,
    "{a} + 5 > {z}": lambda a, z: a + 5 > z,
    "{a} <= {z} && {z} - {a} < 40": lambda a, z: (a <= z) & (z - a < 40),
    "{a} / 32 == {z} / 32": lambda a, z: a // 32 == z // 32,
    "({a} + {z}) % 3 != 0": lambda a, z: (a + z) % 3 != 0,
    "{a} < 37": lambda a, z: a < 37,
}
# None is empty.
_RANGES = {
    "0:min({z} + 1, {n})": lambda a, z, n: a <= z,
    "clamp({z} - 20, 0, {n} - 1):min({z} + 1, {n})": lambda a, z, n: (a >= np.clip(z - 20, 0, n - 1)) & (a <= z),
    "min({z}, {n} - 1):{n}": lambda a, z, n: a >= np.minimum(z, n - 1),
}
_RANGES_OF_TWO = {
    "{y}:min({z} + 1, {n})": lambda a, y, z: (a >= y) & (a <= z),
    "0:min(min({y}, {z}) + 1, {n})": lambda a, y, z: (a <= y) & (a <= z),
    "max({y}, {z}):{n}": lambda a, y, z: (a >= y) & (a >= z),
}
_UNARY = {"relu({})": lambda x: np.maximum(x, 0), "abs({})": np.abs, "({} * 2 - 1)": lambda x: x * 2 - 1}
_STAY_NARROW = {
    "relu({})": lambda x: np.maximum(x, 0),
    "clamp(f32({}), -1, 6)": lambda x: np.clip(x, -1, 6),
    "floor(f32({}))": np.floor,
    "({} > 0 ? 1.0 : -1.0)": lambda x: np.where(x > 0, 1, -1),
}
_BINARY = {"({} + {})": np.add, "({} - {})": np.subtract, "({} * {})": np.multiply, "max({}, {})": np.maximum}
_REDUCTIONS = {"+": (np.sum, 0), "max": (np.max, -np.inf), "min": (np.min, np.inf)}
_POSITIONS = {"argmax": np.argmax, "argmin": np.argmin}


@dataclass(frozen=True)
class _Term:
    text: str
    axes: str
    value: Callable[[World], np.ndarray]


def _joined(form: str, compute: Callable[..., np.ndarray], *terms: _Term) -> _Term:
    axes = "".join(axis for axis in _AXES if any(axis in term.axes for term in terms))
    return _Term(form.format(*(term.text for term in terms)), axes, lambda w: compute(*(t.value(w) for t in terms)))


def _shape(axes: str, world: World) -> list[int]:
    return [world[size] if axis in axes else 1 for axis, size in _AXES.items()]


def _extent(text: str, world: World) -> int:
    return sum(world.get(addend) or int(addend) for addend in text.split(" + "))


def _index(axis: str) -> _Term:
    return _Term(axis, axis, lambda world: np.arange(world[_AXES[axis]]).reshape(_shape(axis, world)))


def _numbers(axes: str) -> tuple[int, ...]:
    return tuple(list(_AXES).index(axis) for axis in axes)


class _Graph:
    def __init__(self, random: Random, is_fixed: bool, are_alike: bool):
        self.random, self.data = random, np.random.default_rng(random.randrange(2**16))
        self.dtype = random.choice(["bf16", "bf16", "bf16", "f16", "f32"])
        self.batch, self.is_fixed = "b" * self.chance(0.3), self.chance(0.97) and is_fixed
        common = {"B": 2, "D": random.choice([16, 32, 40, 64, 64, 128]), "E": random.choice([8, 16, 64, 72])}
        pairs = [(70, 136), (130, 64), (64, 200), (200, 200), (33, 47), (4, 900), (1, 130), (300, 9), (1, 1)]
        pairs += [(96, 256)]
        chosen = random.sample(pairs, 1 if self.is_fixed or are_alike else 2) * (1 + are_alike)
        self.worlds: list[World] = [common | {"S": rows, "T": keys} for rows, keys in chosen]
        self.inputs: list[dict[str, np.ndarray]] = [{} for _ in self.worlds]
        self.parameters, self.lines, self.approximate = list[str](), list[str](), set[str]()
        self.lets = dict[str, str]()  # For the tensors that would otherwise take their shapes from a range.
        self.made, self.operands, self.results = list[_Term](), list[_Term](), dict[str, tuple[str, str]]()

    def chance(self, share: float) -> bool:
        return self.random.random() < share

    def parameter(self, dtype: str, subscripts: Sequence[tuple[_Term, str]], low: int = -2, high: int = 2) -> _Term:
        """Each subscript comes with the extent of its axis."""
        name = f"x{len(self.parameters)}"
        extents = [str(_extent(n, self.worlds[0])) if "+" in n else n for _, n in subscripts]
        self.parameters.append(f"{name}: {dtype}[{', '.join(extents)}]")
        for world, inputs in zip(self.worlds, self.inputs, strict=True):
            values = self.data.integers(low, high + 1, [_extent(n, world) for _, n in subscripts])
            world[name] = inputs[name] = values.astype({"i32": np.int32, "i8": np.int8}.get(dtype, np.float32))
        read = _joined(f"{name}({', '.join(['{}'] * len(subscripts))})", lambda *at: at, *(x for x, _ in subscripts))
        return _Term(read.text, read.axes, lambda world: world[name][read.value(world)])

    def plain(self, axes: str, dtype: str, low: int = -2, high: int = 2) -> _Term:
        return self.parameter(dtype, [(_index(axis), _AXES[axis]) for axis in axes], low, high)

    def operand(self, own: str, depth: str) -> _Term:
        """A factor of the narrow type, spelt in one of many ways."""
        if (old := [x for x in self.operands if set(x.axes) - {"b"} == {own, depth}]) and self.chance(0.35):
            return self.random.choice(old)
        first, last = sorted((own, depth), key=list(_AXES).index, reverse=self.chance(0.15))
        batch, row, kind = self.batch * self.chance(0.8), _index(first), self.random.random()
        rows = [(_index(axis), _AXES[axis]) for axis in (*batch, first)]
        if kind < 0.08:
            rows = [(self.plain(batch + first, "i32", 0, 29), "30")]
        elif kind < 0.16:
            size = self.random.choice([_PAGE, 4 * _PAGE])
            page = _joined(f"{{}} / {size}", lambda x: x // size, row)
            table = self.parameter("i32", [*rows[:-1], (page, "64")], 0, _PAGES - 1)
            rows = [(table, str(_PAGES)), (_joined(f"{{}} % {size}", lambda x: x % size, row), str(size))]
        places = [*rows, (_index(last), _AXES[last])]
        axis, start = self.random.choice([-1, -2]), self.random.choice([0, 3, 8, 16])
        if kind > 0.85 and (self.is_fixed or places[axis][1] in "DE"):  # A slice of a larger tensor.
            places[axis] = _joined(f"{{}} + {start}", lambda x: x + start, places[axis][0]), f"{places[axis][1]} + 16"
        self.operands.append(read := self.parameter(self.dtype, places))
        if self.chance(0.1):
            return _joined(*self.random.choice(list(_STAY_NARROW.items())), read)
        if self.chance(0.04):
            keep = self.plain("".join(axis for axis in read.axes if self.chance(0.8)), "i8", -1, 1)
            return _joined(
                self.random.choice(["{} * ({} > 0)", "{} * max(min({}, 1), 0)"]), lambda x, k: x * (k > 0), read, keep
            )
        return self.masked(read) if self.chance(0.08) else read

    def test(self, axes: str) -> _Term:
        a, z = (self.random.sample(axes.strip("b") * 2, 2) if self.chance(0.2) else axes.strip("b")[::-1] * 2)[:2]
        if self.chance(0.25):
            lengths = self.parameter("i32", [(_index(axis), "B") for axis in axes if axis == "b"], 0, 100)
            return _joined("{} < {}", np.less, _index(a), lengths)
        form = self.random.choice(list(_MASKS))
        both = _joined("", _MASKS[form], _index(a), _index(z))
        return _Term(form.format(a=a, z=z), both.axes, both.value)

    def masked(self, term: _Term, outside: float = 0, axes: str = "") -> _Term:
        form = f"({{}} ? {{}} : {outside})" if self.chance(0.8) else f"(!({{}}) ? {outside} : {{}})"
        return _joined(form, lambda test, x: np.where(test, x, outside), self.test(axes or term.axes), term)

    def matrix(self) -> _Term:
        """Most often, one of the last that were made."""
        wide = [term for term in self.made if len(term.axes.strip("b")) == 2]
        return self.random.choice(wide[-2:] if self.chance(0.7) else wide)

    def range(self, axis: str, other: str, ranges: dict[str, str]) -> _Term:
        """Let an index's range depend on another index, and say where it runs."""
        form, size = self.random.choice(list(_RANGES)), _AXES[axis]
        ranges[axis] = form.format(z=other, n=size)
        return _Term("", "", lambda w: _RANGES[form](_index(axis).value(w), _index(other).value(w), w[size]))

    def range_of_two(self, axis: str, one: str, other: str, ranges: dict[str, str]) -> _Term:
        form = self.random.choice(list(_RANGES_OF_TWO))
        ranges[axis] = form.format(y=one, z=other, n=_AXES[axis])
        return _joined("", _RANGES_OF_TWO[form], *map(_index, (axis, one, other)))

    def define(
        self, term: _Term, how: str = "", over: str = "", *, ranged: bool = False, triangular: bool = False
    ) -> _Term | None:
        """None if its sums would not be exact."""
        name, axes = f"t{len(self.lines)}", "".join(axis for axis in term.axes if axis not in over)
        ranges = {a: f"0:{_AXES[a]}" for a in term.axes if not re.search(rf"\w\((\w, )*{a}(, \w)*\)", term.text)}
        ranges |= {a: f"0:{_AXES[a]}" for a in term.axes if "?" in term.text or re.search(rf"{a} [/%+>]", term.text)}
        counts = written = _Term("", "", lambda _: np.True_)
        if ranged and axes.strip("b"):
            counts = self.range(over[-1], self.random.choice(axes.strip("b")), ranges)
            if how == "+" and len(both := axes.strip("b")) == 2 and self.chance(0.4):
                counts = self.range_of_two(over[-1], *self.random.sample(both, 2), ranges)
        elif triangular and len(axes.strip("b")) == 2:
            written = self.range(*self.random.sample(axes.strip("b"), 2), ranges)
            self.lets[name] = f"let {name}: f32[{', '.join(map(_AXES.get, axes))}]"
        for world in self.worlds:
            values = np.broadcast_to(term.value(world), _shape(term.axes, world))
            if how in _POSITIONS:
                values = _POSITIONS[how](values, _numbers(over)[0], keepdims=True)
            elif how:
                reduce, identity = _REDUCTIONS[how]
                if np.abs(values).sum(_numbers(over)).max() > _EXACT and how == "+":
                    return None
                values = reduce(np.where(counts.value(world), values, identity), _numbers(over), keepdims=True)
            world[name] = np.where(written.value(world), values, 0).astype(np.float32)
        order = sorted(ranges, key=lambda axis: (axis in over, "(" in ranges[axis]))
        where = ", ".join(f"{axis} in {ranges[axis]}" for axis in order)
        made = _Term(f"{name}({', '.join(axes)})", axes, lambda world: world[name])
        self.lines.append(f"{made.text} {how}={'!' * bool(how)} {term.text}" + f" where {where}" * bool(where))
        self.results[name] = "i32" if how in _POSITIONS else "f32", axes
        return made

    def keep(self, made: _Term | None) -> None:
        if made is not None and all(np.abs(made.value(world)).max() <= _EXACT for world in self.worlds):
            self.made.append(made)

    def add_product(self) -> None:
        row, column, depth = self.random.choice(["ijd", "ijd", "ijd", "ije", "ied"])
        term = _joined("f32({}) * {}", np.multiply, self.operand(row, depth), self.operand(column, depth))
        if self.chance(0.12):
            group = _joined(self.random.choice(["{} / 32", "{} >> 5"]), lambda x: x // 32, _index(depth))
            scales = self.parameter(
                "f32", [(_index(own := self.random.choice([row, column])), _AXES[own]), (group, "4")]
            )
            term = _joined("{} * {}", np.multiply, term, scales)
        term = _joined("2 * {}", lambda x: 2 * x, term) if self.chance(0.1) else term
        for axes in (row + column, row + depth, column + depth):
            term = self.masked(term, axes=axes) if self.chance(0.05) else term
        self.keep(self.define(term, "+", depth, ranged=self.chance(0.1), triangular=self.chance(0.12)))

    def add_gate(self) -> None:
        """A map of the two halves of a product."""
        column, name = self.random.choice("je" if self.is_fixed else "e"), f"t{len(self.lines)}"
        size, left = _AXES[column], self.operand("i", "d")
        places = [(_index(column), f"{size} + {size}"), (_index("d"), "D")][:: self.random.choice([1, 1, -1])]
        right = self.parameter(self.dtype, places)
        element = ", ".join([*left.axes.replace("d", ""), "{}"])
        ranges = ", ".join(f"{axis} in 0:{_AXES[axis]}" for axis in left.axes)
        self.lines.append(f"{name}({element.format(column)}) +=! f32({left.text}) * {right.text} where {ranges}")

        def half(world: World, number: int) -> np.ndarray:
            source, along = right.text.partition("(")[0], [extent for _, extent in places].index(f"{size} + {size}")
            own = world | {source: np.split(world[source], 2, along)[number]}
            return (left.value(world) * right.value(own)).sum(_numbers("d"), keepdims=True)

        axes = _joined("", np.add, left, right).axes.replace("d", "")
        first, second = (
            _Term(f"{name}({element.format(at)})", axes, partial(half, number=number))
            for number, at in enumerate([column, f"{column} + {size}"])
        )
        self.keep(self.define(_joined("relu({}) - {}", lambda a, b: np.maximum(a, 0) - b, first, second)))

    def add_second_product(self) -> None:
        left = _joined(f"{self.dtype}(clamp({{}}, -9, 9))", lambda x: np.clip(x, -9, 9), self.matrix())
        depth = left.axes[-1] if self.chance(0.75) else left.axes[-2]
        width = self.random.choice([axis for axis in "deedj" if axis not in left.axes])
        term = _joined("{} * {}", np.multiply, left, self.operand(width, depth))
        self.keep(self.define(term, "+", depth, ranged=self.chance(0.15)))

    def add_map(self) -> None:
        term = self.matrix()
        for _ in range(self.random.choice([1, 1, 2])):
            fitting = [other for other in self.made if set(other.axes) <= set(term.axes)]
            if self.chance(0.3):
                term = self.masked(term)
            elif self.chance(0.3):
                term = _joined(*self.random.choice(list(_UNARY.items())), term)
            else:
                some = "".join(axis for axis in term.axes if self.chance(0.6))
                other = self.random.choice(fitting[-3:]) if self.chance(0.65) else self.plain(some, "f32")
                term = _joined(*self.random.choice(list(_BINARY.items())), term, other)
        if all(np.abs(term.value(world)).max() <= _EXACT for world in self.worlds):
            self.keep(self.define(term, triangular=self.chance(0.12)))

    def add_pick(self) -> None:
        """One element of each row or column."""
        matrix = self.matrix()
        axis = matrix.axes[-1] if self.chance(0.75) else matrix.axes[-2]
        rest, last = matrix.axes.replace(axis, ""), min(world[_AXES[axis]] for world in self.worlds) - 1
        places = self.plain(rest, "i32", 0, last)
        text = re.sub(rf"\b{axis}\b", places.text, matrix.text)

        def picked(world: World) -> np.ndarray:
            return np.take_along_axis(matrix.value(world), places.value(world), _numbers(axis)[0])

        self.keep(self.define(_Term(text, rest, picked)))

    def add_groups(self) -> None:
        """Each element less the maximum or the sum of its group."""
        matrix, name, how = self.matrix(), f"t{len(self.lines)}", self.random.choice(["+", "max"])
        axis = matrix.axes[-1] if self.chance(0.8) else matrix.axes[-2]
        extent, [along] = self.worlds[0][_AXES[axis]], _numbers(axis)
        lengths = [length for length in (8, 32, 64, 128) if extent % length == 0 and (self.is_fixed or axis in "de")]
        if not lengths or any(np.abs(matrix.value(world)).sum(along).max() > _EXACT // 2 for world in self.worlds):
            return
        length = self.random.choice(lengths[-2:])

        def at(text: str, index: str) -> str:
            return re.sub(rf"\b{axis}\b", index, text)

        def totals(world: World) -> np.ndarray:
            groups = np.split(matrix.value(world), extent // length, along)
            own = [_REDUCTIONS[how][0](group, along, keepdims=True) for group in groups]
            return np.concatenate(own, along).repeat(length, along)

        total, ranges = f"{name}({', '.join(matrix.axes)})", f"g in 0:{extent // length}, l in 0:{length}"
        self.lines.append(f"{at(total, 'g')} {how}=! {at(matrix.text, f'g * {length} + l')} where {ranges}")
        spread = _Term(at(total, f"{axis} / {length}"), matrix.axes, totals)
        self.keep(self.define(_joined("{} - {}", np.subtract, matrix, spread) if self.chance(0.5) else spread))

    def add_reduction(self) -> None:
        term, how = self.random.choice(self.made[-3:]), self.random.choice([*_REDUCTIONS, "+", "max", *_POSITIONS])
        if axes := term.axes.strip("b"):
            over = self.random.choice([axes[-1], axes[-1], axes[0], axes[-1] if how in _POSITIONS else axes])
            if how in _POSITIONS:
                self.define(term, how, over)
            elif self.chance(0.2):  # An infinity is kept from what follows.
                self.define(self.masked(term, _REDUCTIONS[how][1]), how, over)
            else:
                self.keep(self.define(term, how, over, ranged=self.chance(0.15)))

    def add_softmax(self) -> None:
        first, scores = len(self.lines), self.matrix()
        key = scores.axes[-1]
        scores = _joined("clamp({}, -40, 40) / 8", lambda x: np.clip(x, -40, 40) / 8, scores)
        top = self.define(scores, "max", key)
        weights = self.define(_joined("exp({} - {})", lambda x, m: np.exp(x - m), scores, top))
        total, width = self.define(weights, "+", key), next(axis for axis in "edj" if axis not in scores.axes)
        form, values = f"{self.dtype}({{}} / {{}}) * {{}}", self.plain(self.batch + key + width, self.dtype, 0, 2)
        self.define(_joined(form, lambda w, z, v: w / z * v, weights, total, values), "+", key)
        self.approximate |= {f"t{number}" for number in range(first, len(self.lines))}


def graph(random: Random, *, is_fixed: bool = True, are_alike: bool = False) -> Sample:
    """If it `is_fixed`, its sizes mostly are. Otherwise it has two calls, of other sizes unless they `are_alike`."""
    own = _Graph(random, is_fixed, are_alike)
    while not own.made:
        own.add_product()
    steps = [own.add_product, own.add_second_product, own.add_map, own.add_reduction, own.add_softmax, own.add_pick]
    steps += [own.add_gate, own.add_groups]
    for step in random.choices(steps, [2, 4, 4, 4, 2, 1, 1, 3], k=random.choice([1, 2, 2, 3, 3, 4, 5])):
        step()
    body = "\n    ".join(own.lines)
    results = {n: x for n, x in own.results.items() if len(re.findall(rf"\b{n}\(", body)) == 1 or own.chance(0.06)}
    body = "\n    ".join([*(let for name, let in own.lets.items() if name not in results), body])
    declared = [f"{name}: {dtype}[{', '.join(map(_AXES.get, axes))}]" for name, (dtype, axes) in results.items()]
    parameters = {text.partition(":")[0]: text for text in own.parameters if f"{text.partition(':')[0]}(" in body}
    used = [
        size for size in _AXES.values() if re.search(rf"\b{size}\b", " ".join([*parameters.values(), *declared, body]))
    ]
    passed = [size for size in used if not re.search(rf"\b{size}\b", " ".join(parameters.values()))]
    header = ", ".join([*parameters.values(), *(f"{size}: size" for size in passed)])
    fixed = {size: own.worlds[0][size] for size in used if own.is_fixed or size in "DE"}
    calls = [
        Call(
            {name: inputs[name] for name in parameters} | {n: np.array(world[n]) for n in passed if n not in fixed},
            {name: world[name].reshape([world[_AXES[a]] for a in axes]) for name, (_, axes) in results.items()},
        )
        for world, inputs in zip(own.worlds, own.inputs, strict=True)
    ]
    source = f"pub fn f({header}): ({', '.join(declared)}) {{\n    {body}\n}}\n"
    return Sample(source, fixed, calls, frozenset(own.approximate.intersection(results)), tolerance=2e-2)
