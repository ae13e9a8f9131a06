"""Matrix products in each of their spellings, with batches, transposed operands and epilogues."""

from dataclasses import dataclass

import numpy as np

from texpr_mlir.base.dtypes import DType
from tools.fuzz import expressions
from tools.fuzz.arithmetic import Unfit, computed_in
from tools.fuzz.comprehensions import values_of
from tools.fuzz.draft import Draft, Part
from tools.fuzz.oracle import Lanes, Tensor, apply, listed, read
from tools.fuzz.statements import Index, Statement, braced, comprehend, declare
from tools.fuzz.tiles import Tiling

_TYPES = [DType.F16] * 4 + [DType.BF16] * 4 + [DType.F32] * 3 + [DType.F64, DType.I8, DType.I32, DType.F8E4M3]


@dataclass(frozen=True)
class _Operand:
    tensor: Tensor
    indices: list[Index]

    def at(self, brackets: str) -> str:
        return self.tensor.spell(self.indices, brackets)

    def own(self, among: list[Index]) -> list[Index]:
        return [index for index in self.indices if index in among]


@dataclass(frozen=True)
class _Product:
    left: _Operand
    right: _Operand
    target: _Operand
    batch: list[Index]
    depth: Index
    accumulates: bool

    @property
    def store(self) -> str:
        return "+=" if self.accumulates else "="

    def run(self, lanes: Lanes) -> Lanes:
        arrays, tensor, axes = lanes.world.arrays, self.target.tensor, [*self.target.indices, self.depth]
        left, right, out = ([axes.index(i) for i in side.indices] for side in (self.left, self.right, self.target))
        a, b = (arrays[side.tensor.name][0].astype(float) for side in (self.left, self.right))
        held = arrays[tensor.name][0] * 1.0 if self.accumulates else 0.0
        sizes = [np.abs(np.nan_to_num(values, posinf=0, neginf=0)) for values in (a, b, held)]
        if any(np.any(size * 2 % 1) for size in sizes):
            raise Unfit("a term has too many digits")
        if np.any(np.einsum(sizes[0], left, sizes[1], right, out) + sizes[2] > 2**20):
            raise Unfit("a partial sum may round")
        total = np.einsum(a, left, b, right, out) + held
        arrays[tensor.name] = tensor.stored(total if tensor.dtype.is_float else total.astype(np.int64))[None].copy()
        return lanes


def _operand(draft: Draft, indices: list[Index], dtype: DType, batch: list[Index]) -> _Operand:
    indices = [*batch, *draft.shuffled(indices)]
    indices = draft.shuffled(indices) if draft.chance(0.1) else indices
    shape = tuple(index.extent for index in indices)
    earlier = [part.tensor for part in draft.scope.parts if (part.tensor.shape, part.tensor.dtype) == (shape, dtype)]
    return _Operand(earlier[-1] if earlier and draft.chance(0.8) else draft.parameter(shape, dtype), indices)


def add_product(draft: Draft) -> None:
    *large, small = draft.sizes
    extents = draft.shuffled(large) if draft.chance(0.8) else [draft.pick(large) for _ in range(3)]
    row, column, depth = (draft.index(extent) for extent in extents)
    batch, dtype = [draft.index(small)] * draft.chance(0.25), draft.pick(_TYPES)
    left = _operand(draft, [row, depth], dtype, batch)
    right = _operand(
        draft, [depth, column], dtype if draft.chance(0.9) else computed_in(dtype), batch * draft.chance(0.7)
    )
    kept, wide = [*batch, row, column], computed_in(dtype)
    tensor = draft.destination([index.extent for index in kept], wide if draft.chance(0.6) else dtype)
    accumulates = tensor.dtype is wide and draft.chance(0.25)
    product = _Product(left, right, _Operand(tensor, kept), batch, depth, accumulates)
    spelling = draft.weighted({_as_comprehension: 5, _as_loops: 2, _as_tiles: 3})
    draft.add(Statement(spelling(draft, product), product.run))
    for _ in range(draft.pick([0, 1, 1, 2])):
        draft.attempt(lambda draft: _add_epilogue(draft, product.target))


def _add_epilogue(draft: Draft, source: _Operand) -> None:
    scope, kept = draft.scope.with_indices(source.indices, "()"), source.indices
    term = apply(draft.pick("+*-"), read(source.tensor, values_of(kept), "()"), expressions.value(draft, scope))
    term = apply("relu", term) if term.dtype.is_float and draft.chance(0.4) else term
    order = draft.shuffled(kept) if draft.chance(0.15) else kept
    dtype = draft.pick([DType.F16, DType.BF16, DType.F32, draft.dtype()])
    tensor = draft.result([index.extent for index in order], dtype)
    draft.add(comprehend(tensor, values_of(order), "", term, kept))
    draft.contents.parts.append(Part.whole(tensor))


def _as_comprehension(draft: Draft, product: _Product) -> str:
    factors = " * ".join(side.at("()") for side in draft.shuffled([product.left, product.right]))
    return f"{product.target.at('()')} +={'!' * (not product.accumulates)} {factors}"


def _as_loops(draft: Draft, product: _Product) -> str:
    total = Tensor(draft.name("v"), computed_in(product.left.tensor.dtype), (), is_scalar=True)
    step = f"{total.name} += {product.left.at('[]')} * {product.right.at('[]')}"
    loop = braced(f"{draft.pick(['seq', 'seq', 'par'])} {product.depth.extent} |{product.depth}|", step)
    text = f"{declare(total).text}\n{loop}\n{product.target.at('[]')} {product.store} {total.name}"
    indices = product.target.indices
    if draft.chance(0.5):
        return braced(f"par ({listed([index.extent for index in indices])}) |{listed(indices)}|", text)
    for index in draft.shuffled(indices):
        text = braced(f"{draft.pick(['seq', 'par'])} {index.extent} |{index}|", text)
    return text


def _as_tiles(draft: Draft, product: _Product) -> str:
    face, depth = product.target.indices[-2:], product.depth
    tiled = [*face, depth]
    tiling, total = Tiling(draft, tiled, [8, 16, 32, 64, 64, 128, 24]), draft.name("v")
    step, names, windows = [], [draft.name("v"), draft.name("v")], []
    sides, kind = (product.left, product.right), draft.pick(["call", "call", "comprehension", "loops"])
    for name, side in zip(names, sides, strict=True):
        own, window = side.own(tiled), f"{side.tensor.name}[{tiling.window(side.indices)}]"
        load = draft.pick(["copy", "loop"] + ["window"] * 2 * (kind == "call"))
        windows.append(window if load == "window" else name)
        if load == "copy":
            step.append(f"let {name} = {window}")
        elif load == "loop":
            copy = f"{name}[{listed(own)}] = {side.tensor.name}[{tiling.element(side.indices)}]"
            step += [f"let {name}: {side.tensor.dtype}[{tiling.shape(own)}]", tiling.inner("par", own, copy)]
    factors = " * ".join(f"{name}({listed(side.own(tiled))})" for name, side in zip(names, sides, strict=True))
    if kind == "call":
        function = draft.name("g")
        left, right, out = (listed([f"E{i}" for i in own]) for own in (sides[0].own(tiled), sides[1].own(tiled), face))
        header = f"fn {function}({names[0]}: [{left}], {names[1]}: [{right}]): [{out}]"
        draft.contents.items.append(f"{header} {{ c({listed(face)}) +=! {factors} }}")
        step.append(f"{total} += {function}({listed(windows)})")
    elif kind == "comprehension":
        step.append(f"{total}({listed(face)}) += {factors}")
    else:
        term = f"{total}[{listed(face)}] += {factors.replace('(', '[').replace(')', ']')}"
        step.append(tiling.inner("par", face, tiling.inner("seq", [depth], term)))
    lines = [
        f"let {total}: {computed_in(product.left.tensor.dtype)}[{tiling.shape(face)}]",
        tiling.outer("seq", [depth], "\n".join(step)),
        f"{product.target.tensor.name}[{tiling.window(product.target.indices)}] {product.store} {total}",
    ]
    text = tiling.outer("par", face, "\n".join(lines))
    for index in product.batch:
        text = braced(f"{draft.pick(['par', 'par', 'seq'])} {index.extent} |{index}|", text)
    return text
