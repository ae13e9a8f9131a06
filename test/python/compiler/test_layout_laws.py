"""Laws of the layout algebra, and of the layouts that hardware fixes."""

import itertools
import math

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from texpr_mlir.layout import standard
from texpr_mlir.layout.algebra import Axis, Layout

SEEDED = settings(derandomize=True, max_examples=40, deadline=None, database=None)
THREAD_AXES = (Axis.WARP, Axis.LANE, Axis.REGISTER)


@st.composite
def register_layouts(draw):
    shape = draw(st.lists(st.sampled_from([2, 8, 12, 64]), min_size=1, max_size=2))
    layout = standard.blocked(shape, draw(st.sampled_from([32, 64, 256])))
    return draw(st.just(layout or standard.accumulator((128, 8 * shape[0]), draw(st.integers(1, 2)))))


def elements_of(layout):
    return itertools.product(*map(range, layout.shape))


@SEEDED
@given(register_layouts())
def test_each_element_has_its_own_register_and_none_is_spare(layout):
    assume(math.prod(layout.shape) <= 8192)
    assert math.prod(layout.span(axis) for axis in THREAD_AXES) == math.prod(layout.shape)
    assert layout.span(Axis.LANE) == 32
    for element in elements_of(layout):
        assert layout.element({axis: layout.position(element, axis) for axis in THREAD_AXES}) == list(element)


@SEEDED
@given(register_layouts())
def test_a_layout_reads_back_from_its_text(layout):
    assert Layout.parse(str(layout)) == layout


@SEEDED
@given(st.sampled_from([8, 24]), st.sampled_from([16, 48, 64, 128]), st.sampled_from([2, 4]))
def test_a_swizzle_permutes_the_tile(rows, columns, size_bytes):
    layout = standard.swizzled((rows, columns), size_bytes)
    offsets = [layout.swizzle(layout.position(e, Axis.MEMORY) * size_bytes) for e in elements_of(layout)]
    assert sorted(offsets) == list(range(0, rows * columns * size_bytes, size_bytes))


def test_a_column_of_a_swizzled_tile_is_in_eight_groups_of_banks():
    layout = standard.swizzled((8, 64), 2)
    assert {layout.swizzle(layout.position((row, 8), Axis.MEMORY) * 2) % 128 for row in range(8)} == set(
        range(0, 128, 16)
    )


def test_the_accumulator_is_the_isas():
    layout = standard.accumulator((64, 32), 1)
    for t, i in itertools.product(range(128), range(16)):
        element = layout.element({Axis.WARP: t // 32, Axis.LANE: t % 32, Axis.REGISTER: i})
        assert element == [t // 32 * 16 + t % 32 // 4 + i // 2 % 2 * 8, i // 4 * 8 + t % 4 * 2 + i % 2]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[4:1@mem] [4:2@mem]", "two elements in one place"),
        ("[4:2@reg]", "leaves a gap"),
        ("[4:1@disk]", "is not `extent:stride@axis`"),
        ("[0:1@mem]", "positive extent"),
        ("[4:1@mem] swizzle 48", "not 48"),
        ("row-major", "for each dimension"),
    ],
)
def test_a_bad_layout_is_refused(text, message):
    with pytest.raises(ValueError, match=message):
        Layout.parse(text)
