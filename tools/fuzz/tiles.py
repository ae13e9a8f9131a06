"""Loops that are tiled by hand with no guards. Each must give what its untiled loop gives."""

from texpr_mlir.base.dtypes import DType
from tools.fuzz.comprehensions import values_of
from tools.fuzz.draft import Draft
from tools.fuzz.oracle import Expression, Tensor, apply, cast, choose, listed, literal, logical, padded, read, respelled
from tools.fuzz.statements import Index, Statement, braced, branch, comprehend, declare, par, seq, sequence, write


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


def add_tiled_totals(draft: Draft) -> None:
    """Conditions, extrema, counts and scatters, any of which the zeros beyond a tensor would change."""
    indices = [draft.index(draft.pick(draft.sizes)) for _ in range(draft.pick([1, 1, 2]))]
    tiled = indices if draft.chance(0.6) else indices[-1:]
    tiling, staging = Tiling(draft, tiled, [2, 3, 4, 8, 32, 64]), list[str]()

    def element(tensor: Tensor, own: list[Index]) -> Expression:
        """Read in place, or from a tile that was loaded before."""
        kind, stage = draft.pick(["direct", "direct", "slice", "loop"]), draft.name("v")
        direct, value = f"{tensor.name}[{tiling.element(own)}]", read(tensor, values_of(own), "[]")
        inner = [index for index in own if index in tiled]
        if kind == "direct" or not inner:
            return respelled(value, direct)
        if kind == "slice":
            staging.append(f"let {stage} = {tensor.name}[{tiling.window(own)}]")
        else:
            inner = draft.shuffled(inner)
            staging.append(f"let {stage}: {tensor.dtype}[{tiling.shape(inner)}]{draft.pick(['', ' = undef'])}")
            staging.append(tiling.inner("par", inner, f"{stage}[{listed(inner)}] = {direct}"))
        return respelled(value, f"{stage}[{listed(inner)}]")

    def datum() -> Expression:
        own = draft.shuffled(indices)
        return element(draft.parameter([i.extent for i in own], draft.pick([DType.F32, DType.I32, DType.BF16])), own)

    def term() -> Expression:
        value = apply(draft.pick(["+", "-", "*", "min"]), datum(), datum() if draft.chance(0.3) else 4)
        return choose(test(), value, literal(1, value.dtype)) if draft.chance(0.2) else value

    def test() -> Expression:
        first = apply(draft.pick(["<", "<=", ">", "==", "!="]), datum(), draft.pick([0, 0, 1]))
        return logical(draft.pick(["&&", "||"]), first, apply("<", datum(), 2)) if draft.chance(0.2) else first

    def update(is_ordered: bool) -> Statement:
        kind = draft.pick(["total", "total", "row", "count", "scatter", "variable"] + ["last", "best"] * is_ordered)
        value, operator = term(), draft.pick(["+", "max", "min"])
        if kind == "scatter":
            data = draft.parameter([i.extent for i in indices], DType.I32)
            place = apply("%", element(data, indices), 3)
            return write(draft.result([literal(3)], value.dtype), [place], operator, value)
        if kind == "row":
            target = draft.result([indices[0].extent], value.dtype)
            return write(target, [respelled(indices[0].value, tiling.element(indices[:1]))], operator, value)
        target = draft.result([literal(1)], DType.I32 if kind == "count" else value.dtype)
        first = [literal(0)]
        if kind == "count":
            return branch(test(), *(write(target, first, "+", literal(n, DType.I32)) for n in (1, 100)))
        if kind == "variable":
            variable = Tensor(draft.name("v"), value.dtype, (), is_scalar=True)
            change = branch(test(), write(variable, [], draft.pick(["", "+"]), cast(term(), value.dtype)))
            return sequence(declare(variable, value), change, write(target, first, operator, read(variable, [], "[]")))
        if kind == "best":
            return write(target, first, "", apply("min", read(target, first, "[]"), value))
        return write(target, first, "" if kind == "last" else operator, value)

    is_ordered = len(indices) == 1 and draft.chance(0.5)
    body = sequence(*(update(is_ordered) for _ in range(draft.pick([1, 1, 2]))))
    body = branch(test(), body) if draft.chance(0.3) else body
    outer, inner = ("seq" if is_ordered else draft.pick(["par", "par", "seq"]) for _ in range(2))
    text = tiling.outer(outer, tiled, "\n".join([*staging, tiling.inner(inner, tiled, body.text)]))
    for index in indices[: -len(tiled)]:
        text = braced(f"par {index.extent} |{index}|", text)
    draft.add((seq(indices[0], body) if is_ordered else par(indices, body)).respelled(text))
