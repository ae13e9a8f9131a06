"""Hold the simulator to the reference."""

from texpr_mlir.runtime.trial import compare, random_arguments
from texpr_mlir.sim import Simulator


def assert_right(program, given=None):
    """For a program of one architecture. Gives the simulator's results and its counts."""
    given, [arch] = given or random_arguments(program, {}), program.bundle.archs
    with Simulator(arch) as simulator:
        got, stats = program.run(given, on=simulator), simulator.stats
    for name, expected in program.run(given, on="ref").items():
        difference = compare(program.signature, got[name], expected)
        assert difference.is_rounding, f"{name}: {difference.text}"
    return got, stats
