"""The short names by which a user asks for a layout. Each is worked out once the tile's shape and team are known.

>>> str(resolve("padded(1)", Tile((32, 32), element_bytes=4, threads=128)))
'[32:33@mem] [32:1@mem]'
"""

import inspect
import math
import re
from collections.abc import Callable
from dataclasses import dataclass

from texpr_mlir.layout import standard
from texpr_mlir.layout.algebra import SWIZZLE_WIDTHS_BYTES, Axis, Factor, Layout

_LANES = 32
_CALL = re.compile(r"\s*([a-z_]+)\s*(?:\(([\d\s,]*)\))?\s*")


@dataclass(frozen=True)
class Tile:
    shape: tuple[int, ...]
    element_bytes: int
    threads: int

    @property
    def matrix(self) -> tuple[int, int]:
        if len(self.shape) != 2:
            raise ValueError("it is a layout of matrices")
        return self.shape[0], self.shape[1]


def _found(layout: Layout | None, needs: str) -> Layout:
    if layout is None:
        raise ValueError(f"it needs {needs}")
    return layout


def _strided(tile: Tile, *strides: int) -> Layout:
    if len(strides) != len(tile.shape):
        raise ValueError("it needs a stride for each dimension")
    return Layout(tuple((Factor(n, stride, Axis.MEMORY),) for n, stride in zip(tile.shape, strides, strict=True)))


def _padded(tile: Tile, elements: int) -> Layout:
    room = [*tile.shape[:-1], *(n + elements for n in tile.shape[-1:])]
    return _strided(tile, *(math.prod(room[axis + 1 :]) for axis in range(len(room))))


def _swizzled(tile: Tile, width_bytes: int = 0) -> Layout:
    rows, columns = tile.matrix
    if not width_bytes:
        return _found(standard.swizzled(tile.shape, tile.element_bytes), "a multiple of 8 rows of 32 bytes")
    width = width_bytes // tile.element_bytes
    if width_bytes not in SWIZZLE_WIDTHS_BYTES or columns % width:
        raise ValueError("it needs a width of 32, 64 or 128 bytes that divides a row")
    panels = (Factor(columns // width, rows * width, Axis.MEMORY), Factor(width, 1, Axis.MEMORY))
    return Layout(((Factor(rows, width, Axis.MEMORY),), panels), width_bytes)


def _dealt(tile: Tile, *counts: int) -> Layout:
    rank = len(tile.shape)
    threads, near = counts[:rank], [*[1] * (rank - 1), *(counts[rank:] or [1])]
    if len(threads) != rank or len(near) != rank or 0 in counts:
        raise ValueError("it needs the threads along each dimension, and perhaps the neighbours that each holds")
    if any(extent % (count * own) for extent, count, own in zip(tile.shape, threads, near, strict=True)):
        raise ValueError("its threads do not divide the tile")
    rounds = [extent // (count * own) for extent, count, own in zip(tile.shape, threads, near, strict=True)]
    return _found(standard.dealt(threads, near, rounds), "rows of threads that divide a warp, or that warps divide")


def _fragment(tile: Tile, atom: str, *, along: int) -> Layout:
    """One warp's fragment, repeated in registers, with the team's warps side by side along one dimension."""
    inner, warps = Layout.parse(atom), [tile.threads // _LANES if axis == along else 1 for axis in range(2)]
    step = [extent * count for extent, count in zip(inner.shape, warps, strict=True)]
    if any(extent % size for extent, size in zip(tile.matrix, step, strict=True)):
        raise ValueError(f"it needs a multiple of {step[0]} rows and of {step[1]} columns")
    held, columns = inner.span(Axis.REGISTER), tile.shape[1] // step[1]
    repeats = Factor(tile.shape[0] // step[0], held * columns, Axis.REGISTER), Factor(columns, held, Axis.REGISTER)
    return Layout(tuple((Factor(warps[d], 1, Axis.WARP), repeats[d], *inner.dimensions[d]) for d in range(2)))


def _run_of(tile: Tile) -> int:
    """The neighbours that share a register of an operand."""
    return max(1, 4 // tile.element_bytes)


# PTX ISA, "Matrix Fragments for mma.m16n8k16" and its siblings for other types.
def _mma_a(tile: Tile) -> Layout:
    run = _run_of(tile)
    return _fragment(tile, f"[2:{run}@reg, 8:4@lane] [2:{2 * run}@reg, 4:1@lane, {run}:1@reg]", along=0)


def _mma_b(tile: Tile) -> Layout:
    run = _run_of(tile)
    return _fragment(tile, f"[2:{run}@reg, 4:1@lane, {run}:1@reg] [8:4@lane]", along=1)


def _wgmma_accumulator(tile: Tile) -> Layout:
    return _found(standard.accumulator(tile.shape, tile.threads // (4 * _LANES)), "64 rows for each warpgroup")


NAMED: dict[str, Callable[..., Layout]] = {
    "row_major": lambda tile: standard.row_major(tile.shape),
    "column_major": lambda tile: _strided(tile, *(math.prod(tile.shape[:axis]) for axis in range(len(tile.shape)))),
    "strided": _strided,
    "padded": _padded,
    "swizzled": _swizzled,
    "blocked": lambda tile: _found(standard.blocked(tile.shape, tile.threads), "a tile that its threads divide"),
    "dealt": _dealt,
    "mma_a": _mma_a,
    "mma_b": _mma_b,
    "mma_accumulator": lambda tile: _fragment(tile, "[2:2@reg, 8:4@lane] [4:1@lane, 2:1@reg]", along=0),
    "wgmma_accumulator": _wgmma_accumulator,
}


def _call(text: str) -> tuple[Callable[..., Layout], list[int]] | None:
    if (found := _CALL.fullmatch(text)) is None:
        return None
    if found[1] not in NAMED:
        raise ValueError(f"there is no layout `{found[1]}`; the names are {', '.join(NAMED)}")
    numbers = [int(number) for number in re.findall(r"\d+", found[2] or "")]
    try:
        inspect.signature(NAMED[found[1]]).bind(None, *numbers)
    except TypeError:
        raise ValueError(f"`{found[1]}` cannot take {len(numbers)} numbers") from None
    return NAMED[found[1]], numbers


def check_spelling(text: str) -> None:
    """Raises `ValueError` for a text that is a layout of no tile."""
    if _call(text) is None:
        Layout.parse(text)


def resolve(text: str, tile: Tile) -> Layout:
    """A short name, or the factors written out. Raises `ValueError` with the reason if it does not suit the tile."""
    call = _call(text)
    return Layout.parse(text) if call is None else call[0](tile, *call[1])
