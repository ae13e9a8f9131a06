"""The instructions. Importing a module here enters its instructions in the table."""

from texpr_mlir.sim.isa import (
    atomics,
    bitwise,
    bulk_copies,
    clusters,
    comparisons,
    conversions,
    copies,
    floats,
    integers,
    loads,
    matrices,
    moves,
    printing,
    synchronisation,
    warps,
    wgmma,
)
from texpr_mlir.sim.isa.table import Step, decode

__all__ = [
    "Step",
    "atomics",
    "bitwise",
    "bulk_copies",
    "clusters",
    "comparisons",
    "conversions",
    "copies",
    "decode",
    "floats",
    "integers",
    "loads",
    "matrices",
    "moves",
    "printing",
    "synchronisation",
    "warps",
    "wgmma",
]
