"""Each test program gives NumPy's answer on the reference, and on the simulator for one architecture or for all."""

import zlib

import pytest

import texpr_mlir as texpr
from programs import PROGRAMS
from texpr_mlir.base.architectures import DEFAULT_ARCHITECTURES
from texpr_mlir.sim import Simulator


@pytest.mark.parametrize("case", PROGRAMS, ids=lambda case: case.name)
def test_program_agrees_with_numpy(case, pytestconfig):
    archs = case.archs or DEFAULT_ARCHITECTURES
    if not pytestconfig.getoption("--every-arch"):  # The latest has two thirds of the programs.
        archs = [archs[-1 if zlib.crc32(case.name.encode()) % 3 else 0]]
    program = texpr.compile(case.source, case.fn, case.defines, case.dtype, archs)
    runs = list(case.runs())
    for inputs, expected in runs if case.has_reference else ():
        case.check(program.run(inputs, on="ref"), expected)
    for arch in program.bundle.archs:
        with Simulator(arch) as simulator:
            for inputs, expected in runs:
                case.check(program.run(inputs, on=simulator), expected)
            if not case.needs_alignment:
                case.check(program.run(runs[0][0], on=simulator, misalign=True), runs[0][1])
