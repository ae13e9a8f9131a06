"""Sums that depend on a maximum: softmaxes and log-sum-exps of long rows, and attention, with masks and guards.

Some rows hold infinities, NaNs or the lowest number. NumPy follows the program step by step, so it gives a NaN just
where the program as written does. Other answers are close, not exact.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from random import Random

import ml_dtypes
import numpy as np

from tools.fuzz.samples import Call, Sample

# The sizes of one call, and its tensors. Those have the axes b, i, j and e, of length 1 where they lack that index.
World = dict[str, np.ndarray | int]
_AXES = {"b": "B", "i": "S", "j": "T", "e": "E"}
_LOWEST = float(ml_dtypes.finfo(ml_dtypes.bfloat16).min)  # All but `f16` hold it.

GUARDS: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "top": lambda top, _: top,
    "max(top, sink)": np.maximum,
    "top == -inf ? 0 : top": lambda top, _: np.where(top == -np.inf, 0, top),
    "max(top, -1e30)": lambda top, _: np.maximum(top, -1e30),
    "isinf(top) ? 0 : top": lambda top, _: np.where(np.isinf(top), 0, top),
    "clamp(top, -1e30, 3e38)": lambda top, _: np.clip(top, -1e30, 3e38),
}
_DIVISORS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "z": lambda z: z,
    "z == 0 ? 1 : z": lambda z: np.where(z == 0, 1, z),
    "max(z, 1e-20)": lambda z: np.maximum(z, 1e-20),
}
_MASKS: dict[str, Callable[[World], np.ndarray]] = {
    "j <= i - 2": lambda w: w["j"] <= w["i"] - 2,
    "j <= i + T - S && j > i + T - S - 20": lambda w: abs(w["j"] - w["i"] - w["T"] + w["S"] + 9.5) < 10,
    "j < length": lambda w: w["j"] < w["length"],
    "j < length && j >= length - 50": lambda w: (w["j"] < w["length"]) & (w["j"] >= w["length"] - 50),
    "keep": lambda w: w["keep"],
}


def odd_rows(data: np.random.Generator, shape: tuple[int, ...], lowest: float = _LOWEST) -> np.ndarray:
    """Small numbers. In most rows, a value at an end of the range fills one place, a stretch, or all."""
    rows = data.integers(-8, 9, (int(np.prod(shape[:-1])), shape[-1])) / 4
    kinds = [(-np.inf, 0), (np.inf, 3), (lowest, 0), (0, 3), (-np.inf, 1), (-np.inf, 2), (np.inf, 0), (lowest, 1)]
    kinds += [(np.nan, 3), (np.inf, 2), (-lowest, 3)]
    first = data.choice([0, data.integers(len(kinds))])
    for number, row in enumerate(rows if shape[-1] else ()):
        (value, way), at = kinds[(first + number) % len(kinds)], data.integers(shape[-1])
        row[(slice(None), slice(at), slice(at + 1, None), at)[way]] = value
    return rows.reshape(shape)


@dataclass
class _Writer:
    """In a statement's text, a tensor's name stands for its element."""

    random: Random
    worlds: list[World]
    order: str  # Of the indices in every tensor. The others have an extent of 1, and are left out.
    axes: dict[str, str] = field(default_factory=dict)
    parameters: dict[str, str] = field(default_factory=dict)
    results: dict[str, str] = field(default_factory=dict)
    lines: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.data = np.random.default_rng(self.random.randrange(2**16))
        self.inputs: list[dict[str, np.ndarray]] = [{} for _ in self.worlds]
        for world in self.worlds:
            world |= {size: 1 for axis, size in _AXES.items() if axis not in self.order}
            world |= {axis: np.arange(world[_AXES[axis]]).reshape(self.shape(axis, world)) for axis in "ij"}

    def chance(self, probability: float) -> bool:
        return self.random.randrange(100) >= 100 * (1 - probability)

    def shape(self, axes: str, world: World) -> tuple[int, ...]:
        return tuple(world[size] if axis in axes else 1 for axis, size in _AXES.items())

    def declared(self, name: str, dtype: str) -> str:
        return f"{name}: {dtype}[{', '.join(_AXES[axis] for axis in self.axes[name])}]"

    def stored(self, name: str, world: World) -> np.ndarray:
        return np.einsum(f"bije->{self.axes[name]}", world[name].astype(float))

    def parameter(self, name: str, axes: str, dtype: str, make: Callable[[World, tuple[int, ...]], np.ndarray]) -> None:
        self.axes[name] = "".join(axis for axis in self.order if axis in axes)
        self.parameters[name] = self.declared(name, dtype)
        for world, inputs in zip(self.worlds, self.inputs, strict=True):
            world[name] = make(world, shape := self.shape(axes, world)).reshape(shape)
            inputs[name] = self.stored(name, world).astype(world[name].dtype)

    def spelt(self, text: str) -> str:
        return re.sub(r"\w+", lambda m: f"{m[0]}({', '.join(self.axes[m[0]])})" if m[0] in self.axes else m[0], text)

    def define(self, name: str, axes: str, text: str, value: Callable[[World], np.ndarray], reduces: str = "") -> None:
        self.axes[name] = "".join(axis for axis in self.order if axis in axes)
        self.lines.append(self.spelt(f"{name} {reduces}={'!' * bool(reduces)} {text}"))
        for world in self.worlds:
            terms = np.broadcast_to(value(world), self.shape(axes + "j" * bool(reduces), world))
            if reduces:
                terms = terms.sum(2, float) if reduces == "+" else terms.max(2, initial=-np.inf)
            world[name] = terms.reshape(self.shape(axes, world)).astype(np.float32)

    def give(self, name: str, axes: str, text: str, value: Callable[[World], np.ndarray], reduces: str = "") -> None:
        self.define(name, axes, text, value, reduces)
        self.results[name] = self.declared(name, "f32")

    def whole(self, low: int, high: int) -> Callable[[World, tuple[int, ...]], np.ndarray]:
        return lambda _, shape: self.data.integers(low, high + 1, shape).astype(np.float32)

    def rows(self, lowest: float = _LOWEST) -> Callable[[World, tuple[int, ...]], np.ndarray]:
        return lambda _, shape: odd_rows(self.data, shape[:3], lowest).astype(np.float32)


def softmax(random: Random) -> Sample:
    is_chain, dtype = random.randrange(3) > 0, random.choice(["bf16", "bf16", "f16", "f32"])
    order = random.choice(["ije", "bije", "bje"] if is_chain else ["ij", "ij", "ji", "ije"])
    writer = _Writer(random, _sizes(random, order, is_chain), order)
    with np.errstate(all="ignore"):
        if is_chain:
            _multiply(writer, dtype)
        else:
            writer.parameter("s", "ij", dtype, writer.rows(-65504 if dtype == "f16" else _LOWEST))
        _weigh(writer, _change_scores(writer, is_chain))
        is_rounded = "e" in order and writer.chance(0.85) and _add_values(writer, dtype)
        if not writer.results or writer.chance(0.5):
            writer.give("lse", "bi", "m + log(z)", lambda w: w["m"] + np.log(w["z"]))
        if not is_chain and writer.chance(0.5):
            writer.give("p", "ij", "w / total", lambda w: w["w"] / w["total"])
    header = f"pub fn f({', '.join(writer.parameters.values())}): ({', '.join(writer.results.values())}) {{"
    source = "\n    ".join([header, *writer.lines]) + "\n}\n"
    calls = [
        Call(inputs, {name: writer.stored(name, world) for name in writer.results})
        for world, inputs in zip(writer.worlds, writer.inputs, strict=True)
    ]
    fixed = [size for size in "DE" if re.search(rf"\b{size}\b", header) and writer.chance(0.85)]
    defines = {size: writer.worlds[0][size] for size in fixed}
    return Sample(source, defines, calls, frozenset(writer.results), tolerance=2e-2 if is_rounded else 2e-4)


def _sizes(random: Random, order: str, is_chain: bool) -> list[World]:
    """Several tiles of keys; so many that blocks share them, or registers cannot hold them; and next to none."""
    long = [800, 1100, 2100] if is_chain else [700, 3000] if order != "ij" else [17000, 20001, 66000, 140000]
    choices = [([12, 23, 70], [40, 130, 264]), ([3, 4, 11], long), ([0, 1, 5], [0, 1, 1, 3])]
    common = {"D": random.choice([8, 16, 64]), "E": random.choice([8, 16, 64] if is_chain else [1, 3])}
    sizes = [common | {"S": random.choice(rows), "T": random.choice(keys)} for rows, keys in choices]
    return [own | {"B": 2 if "i" in order else min(own["S"], 12)} for own in sizes]


def _multiply(writer: _Writer, dtype: str) -> None:
    """With a depth in place of the width."""
    for name, axis in (("q", "i"), ("k", "j")):
        axes = "".join(each for each in writer.order if each in ("b", axis))
        writer.parameters[name] = f"{name}: {dtype}[{', '.join(_AXES[each] for each in axes)}, D]"
        writer.axes[name] = axes + "d"
        for world, inputs in zip(writer.worlds, writer.inputs, strict=True):
            world[name] = writer.whole(-1, 1)(world, (*writer.shape(axes, world)[:3], world["D"]))
            inputs[name] = np.einsum(f"bijd->{axes}d", world[name])
    writer.define("s", "bij", "q * k", lambda w: (w["q"] * w["k"]).sum(3, keepdims=True))
    writer.lines[-1] = writer.lines[-1].replace("=", "+=!")


def _change_scores(writer: _Writer, is_chain: bool) -> str:
    """A bias, a mask and a scale. The bias comes before the mask, since a masked term may be skipped even if NaN."""
    random, last = writer.random, "s"

    def bias(old: str, new: str) -> None:
        writer.parameter(
            "bias", random.choice(["bij", "bij", "bj"]) if "b" in writer.order else "ij", "f32", writer.rows()
        )
        writer.define(new, "bij", f"{old} + bias", lambda w: w[old] + w["bias"])

    def mask(old: str, new: str) -> None:
        test = random.choice([test for test in _MASKS if "i" in writer.order or "i" not in test])
        if "length" in test:
            lengths = random.sample([0, 0.02, 0.5, 1], 4)
            own = "b" if "b" in writer.order else "i"
            writer.parameter("length", own, "i32", lambda w, n: (np.resize(lengths, n) * w["T"]).astype(np.int32))
        if test == "keep":
            writer.parameter("keep", "bij", "bool", lambda w, n: writer.rows()(w, n) > -1)
        fill = np.float32(random.choice([-np.inf, -np.inf, np.finfo(np.float32).min]))
        text = f"{test} ? f32({old}) : {float(fill)!r}"
        writer.define(new, "bij", text, lambda w: np.where(_MASKS[test](w), w[old], fill))

    def scale(old: str, new: str) -> None:
        number = np.float32(random.choice([0.125, 0.3, 0.9, 1, 1, 2, -0.5]))
        text = f"{number:.3f}"
        if writer.chance(0.5):
            writer.parameters["c"] = f"{(text := 'c')}: f32"
            for inputs in writer.inputs:
                inputs["c"] = np.array(number)
        writer.define(new, "bij", f"{old} * {text}", lambda w: w[old] * number)

    steps = [step for step, share in ((bias, 0.6 * is_chain), (mask, 0.3 + 0.4 * is_chain)) if writer.chance(share)]
    if writer.chance(0.7):
        steps.insert(random.randint(0, len(steps)), scale)
    for number, step in enumerate(steps):
        step(last, last := f"x{number}")
    return last


def _weigh(writer: _Writer, x: str) -> None:
    guard, divisor = writer.random.choice(list(GUARDS)), writer.random.choice(list(_DIVISORS))
    writer.define("top", "bi", f"f32({x})", lambda w: w[x], "max")
    if has_sink := "sink" in guard:
        writer.parameter("sink", "bi", "f32", writer.whole(-3, 5))
    writer.define("m", "bi", guard, lambda w: GUARDS[guard](w["top"], w.get("sink")))
    form, slope = writer.random.choice([("exp({})", 1)] * 4 + [("exp2({})", np.log(2)), ("exp(({}) * 0.5)", 0.5)])
    writer.define("w", "bij", form.format(f"{x} - m"), lambda w: np.exp((w[x] - w["m"]) * slope))
    writer.define("z", "bi", "w", lambda w: w["w"], "+")
    if has_sink:  # Without its share, all the weights of a row might underflow `f16`.
        writer.define("total", "bi", "z + exp(sink - m)", lambda w: w["z"] + np.exp(w["sink"] - w["m"]))
    else:
        writer.define("total", "bi", divisor, lambda w: _DIVISORS[divisor](w["z"]))


def _add_values(writer: _Writer, dtype: str) -> bool:
    """Whether the weights are rounded."""
    kind = writer.random.choice(["late", "late", "early", "early", "gain"])
    rounding = dtype if writer.chance(0.9) else "f32"
    writer.parameter("v", "bje", dtype, writer.whole(1, 3) if kind == "gain" else writer.whole(-2, 2))

    def gains(world: World, shape: tuple[int, ...]) -> np.ndarray:
        """So large that they fit `f16` only after the division."""
        most = np.nan_to_num(world["w"] / world["total"], posinf=1).max(1, initial=2**-10)
        return 2 ** np.floor(np.log2(3e4 / most), dtype=np.float32)

    if kind == "late":
        writer.define("t", "bie", f"{rounding}(w) * v", lambda w: w["w"] * w["v"], "+")
        writer.give("o", "bie", "t / total", lambda w: w["t"] / w["total"])
    elif kind == "early":
        writer.give("o", "bie", f"{rounding}(w / total) * v", lambda w: w["w"] / w["total"] * w["v"], "+")
    else:
        writer.parameter("g", "bj", "f32", gains)
        writer.give("o", "bie", f"{rounding}(w * g / total) * v", lambda w: w["w"] * w["g"] / w["total"] * w["v"], "+")
    return rounding != "f32"
