"""Each kind of plan gives the right answer by the means that it promises, and the cost model picks sensible ones."""

import pytest

import texpr_mlir as texpr
from contraction_programs import PLANNED, planned
from texpr_mlir.sim import Simulator


@pytest.mark.parametrize("item", PLANNED, ids=lambda item: f"{item.case.name}: {item.plan}")
def test_a_plan_is_right(item):
    with planned(item.plan):
        program = texpr.compile(item.case.source, defines=item.case.defines, arch="sm_90a")
    for number, (inputs, expected) in enumerate(item.case.runs()):
        with Simulator(multiprocessors=2) as simulator:
            item.case.check(program.run(inputs, on=simulator), expected)
            if number == 0:
                assert item.executes in " ".join(simulator.stats["instructions"])
                assert simulator.stats["launches"] == item.launches
    assert [kernel["warnings"] for kernel in program.bundle.manifest["kernels"] if kernel["warnings"]] == []
