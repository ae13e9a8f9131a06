"""Misuse of `@skip` and `@multicast`, made by editing a schedule that has both."""

import pytest

import texpr_mlir as texpr
from contraction_programs import IN_TURNS, MATRICES, planned
from round_trip import compilation_of


@pytest.fixture(scope="module")
def schedule():
    with planned(IN_TURNS):
        compilation = compilation_of(MATRICES.source, defines={"M": 512, "N": 256, "K": 256})
        return compilation.eject_source(["sm_90a"], bound=True)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("@skip consume x_tile, y_tile {  }", "@skip consume x_tile, y_tile { z2 = 1.0 }", "with an empty `consume`"),
        ("produce z_stage {", "@skip produce z_stage {", "`@skip` does not apply"),
        ("@cluster(2) ", "", "a multicast needs a grid with clusters"),
        ("par count * 2 |block|", "par count * 2 + 1 |block|", "a multicast needs a whole number of clusters"),
    ],
)
def test_a_misuse_is_an_error(schedule, old, new, message):
    assert old in schedule
    schedule = schedule.replace("@multicast", "@via(tma) @multicast")  # Or else threads would make the copy.
    with pytest.raises(texpr.CompileError, match=message):
        compilation_of(schedule.replace(old, new)).lower("f", None, schedule=False)
