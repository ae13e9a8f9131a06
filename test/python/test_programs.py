"""Each test program gives NumPy's answer on the reference, and on the simulator for each architecture."""

import pytest

import texpr_mlir as texpr
from programs import PROGRAMS
from texpr_mlir.base.architectures import DEFAULT_ARCHITECTURES
from texpr_mlir.sim import Simulator


@pytest.mark.parametrize(
    ("case", "arch"),
    [pytest.param(c, arch, id=f"{c.name}-{arch}") for c in PROGRAMS for arch in c.archs or DEFAULT_ARCHITECTURES],
)
def test_program_agrees_with_numpy(case, arch):
    program = texpr.compile(case.source, case.fn, case.defines, case.dtype, arch)
    runs = list(case.runs())
    for inputs, expected in runs if case.has_reference else ():
        case.check(program.run(inputs, on="ref"), expected)
    with Simulator(arch) as simulator:
        for inputs, expected in runs:
            case.check(program.run(inputs, on=simulator), expected)
        if not case.needs_alignment:
            case.check(program.run(runs[0][0], on=simulator, misalign=True), runs[0][1])
