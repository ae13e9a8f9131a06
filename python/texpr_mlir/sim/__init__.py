"""A PTX simulator that is stricter than hardware, and a stand-in CUDA driver that launches on it. Imports no MLIR."""

from texpr_mlir.sim.simulator import Simulator, run_command

__all__ = ["Simulator", "run_command"]
