"""Maps and sums that are tiled by hand with no guards, and rely on what partial tiles forgive."""

from texpr_mlir.dtypes import DType
from tools.fuzz.comprehensions import values_of
from tools.fuzz.draft import Draft
from tools.fuzz.oracle import Expression, apply, listed, padded, read, respelled
from tools.fuzz.statements import Index, braced, comprehend


class Tiling:
    """The texts that go with cutting some indices into tiles."""

    def __init__(self, draft: Draft, indices: list[Index], choices: list[int]):
        self.tiles = {index: draft.tile(choices) for index in indices}

    def outer(self, keyword: str, indices: list[Index], body: str) -> str:
        counts = listed([f"{index.extent.within(10)}/{self.tiles[index]}" for index in indices])
        return braced(f"{keyword} ({counts}) |{listed([f'{index}t' for index in indices])}|", body)

    def inner(self, keyword: str, indices: list[Index], body: str) -> str:
        return braced(f"{keyword} ({self.shape(indices)}) |{listed(indices)}|", body)

    def shape(self, indices: list[Index]) -> str:
        return listed([self.tiles[index] for index in indices])

    def element(self, indices: list[Index]) -> str:
        return listed([f"{i}t * {self.tiles[i]} + {i}" if i in self.tiles else i for i in indices])

    def window(self, indices: list[Index]) -> str:
        tiles = self.tiles
        return listed([f"{i}t * {tiles[i]} : ({i}t + 1) * {tiles[i]}" if i in tiles else i for i in indices])


def add_tiled_map(draft: Draft) -> None:
    """A tile is staged, perhaps transposed or with a halo, and read by other threads than wrote it."""
    indices = [draft.index(draft.pick(draft.sizes)) for _ in range(draft.pick([1, 2, 2]))]
    loaded = draft.shuffled(indices)
    source = draft.parameter([index.extent for index in loaded])
    target = draft.destination([index.extent for index in indices])
    tiling, stage = Tiling(draft, indices, [2, 3, 4, 8, 16, 32]), draft.name("v")
    level = draft.pick(["", "", " {shared}", " {global}"])
    term: Expression = respelled(read(source, values_of(loaded), "[]"), f"{stage}[{listed(loaded)}]")
    lines = [f"let {stage}: {source.dtype}[{tiling.shape(loaded)}]{level}"]
    kind = draft.pick(["loop", "slice", "halo"])
    if kind == "halo":
        fill, last = draft.pick([0, 1, None]), loaded[-1]
        shape = f"{tiling.shape(loaded)} + 2"
        load = f"pad({source.name}[{tiling.element(loaded)} - 1], {'edge' if fill is None else fill})"
        lines = [f"let {stage}: {source.dtype}[{shape}]{level}"]
        lines.append(braced(f"par ({shape}) |{listed(loaded)}|", f"{term} = {load}"))
        left, right = (
            respelled(
                padded(source, [*values_of(loaded[:-1]), apply("+", last.value, shift - 1)], "[]", fill),
                f"{stage}[{listed(loaded)} + {shift}]",
            )
            for shift in (0, 2)
        )
        term = apply("-", left, right)
    elif kind == "slice":
        lines.append(f"{stage} = {source.name}[{tiling.window(loaded)}]")
    else:
        lines.append(tiling.inner("par", loaded, f"{term} = {source.name}[{tiling.element(loaded)}]"))
    term = apply(draft.pick(["+", "*", "max"]), term, 2)
    lines.append(tiling.inner("par", indices, f"{target.name}[{tiling.element(indices)}] = {term}"))
    effect = comprehend(target, values_of(indices), "", term, indices)
    draft.add(effect.respelled(tiling.outer("par", indices, "\n".join(lines))))


def add_tiled_sum(draft: Draft) -> None:
    row, column = (draft.index(draft.pick(draft.sizes)) for _ in range(2))
    dtype, order = draft.pick([DType.F32, DType.I32, DType.F64, DType.I64]), draft.shuffled([row, column])
    source, target = draft.parameter([i.extent for i in order], dtype), draft.destination([row.extent], dtype)
    tiling, sums = Tiling(draft, [row, column], [2, 3, 4, 8, 32, 64]), draft.name("v")
    step = draft.pick(
        [
            tiling.inner("par", [row, column], f"{sums}[{row}] += {source.name}[{tiling.element(order)}]"),
            f"let {sums}s = {source.name}[{tiling.window(order)}]\n{sums}({row}) += {sums}s({listed(order)})",
        ]
    )
    lines = [f"let {sums}: {dtype}[{tiling.shape([row])}]", tiling.outer(draft.pick(["seq", "par"]), [column], step)]
    lines.append(f"{target.name}[{tiling.window([row])}] += {sums}")
    effect = comprehend(target, [row.value], "+", read(source, values_of(order), "[]"), [row, column])
    draft.add(effect.respelled(tiling.outer("par", [row], "\n".join(lines))))
