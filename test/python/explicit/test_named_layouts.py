"""Laws that each layout with a short name obeys."""

import itertools
import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from texpr_mlir.layout.algebra import Axis, Layout
from texpr_mlir.layout.named import Tile, resolve

SEEDED = settings(derandomize=True, max_examples=8, deadline=None, database=None)
TILES = st.builds(Tile, st.tuples(st.sampled_from([64, 128]), st.just(64)), st.sampled_from([1, 2, 4]), st.just(128))
HELD = (Axis.WARP, Axis.LANE, Axis.REGISTER)


def elements_of(tile):
    return list(itertools.product(*map(range, tile.shape)))


@pytest.mark.parametrize(
    "name", ["row_major", "column_major", "padded(3)", "strided(2, 300)", "swizzled", "swizzled(32)"]
)
@SEEDED
@given(TILES)
def test_in_memory_each_element_has_its_own_bytes(name, tile):
    layout = resolve(name, tile)
    offsets = {layout.swizzle(layout.position(at, Axis.MEMORY) * tile.element_bytes) for at in elements_of(tile)}
    assert len(offsets) == math.prod(tile.shape) and max(offsets) < layout.span(Axis.MEMORY) * tile.element_bytes
    assert Layout.parse(str(layout)) == layout and layout.shape == tile.shape


@pytest.mark.parametrize(
    "name", ["blocked", "dealt(8, 16, 4)", "dealt(4, 32)", "mma_a", "mma_b", "mma_accumulator", "wgmma_accumulator"]
)
@SEEDED
@given(TILES)
def test_in_registers_each_element_has_its_own_and_none_is_spare(name, tile):
    layout = resolve(name, tile)
    assert layout.span(Axis.WARP) * layout.span(Axis.LANE) == tile.threads
    assert tile.threads * layout.span(Axis.REGISTER) == math.prod(tile.shape)
    for at in elements_of(tile)[::7]:
        assert layout.element({axis: layout.position(at, axis) for axis in HELD}) == list(at)


def test_fragments_are_those_of_the_isa():
    """PTX ISA, "Matrix Fragments for mma.m16n8k16 with floating point type"."""
    shapes = {"mma_a": (16, 16), "mma_b": (16, 8), "mma_accumulator": (16, 8)}
    a, b, c = (resolve(name, Tile(shape, 2, 32)) for name, shape in shapes.items())
    for lane, i in itertools.product(range(32), range(8)):
        at, group, pair = {Axis.LANE: lane, Axis.REGISTER: i}, lane // 4, lane % 4 * 2 + i % 2
        assert a.element(at) == [group + 8 * (i // 2 % 2), pair + 8 * (i // 4)]
        assert i >= 4 or (b.element(at), c.element(at)) == ([pair + 8 * (i // 2), group], [group + 8 * (i // 2), pair])
