"""PTX ISA, "Swizzling Modes"."""

from texpr_mlir.sim.ptx.types import Array


def swizzle(addresses: Array, width_bytes: Array | int) -> Array:
    """Where TMA and `wgmma` put the byte that would lie at each shared address. A width of 16 changes nothing.

    >>> import numpy as np
    >>> swizzle(np.arange(0, 768, 128), 64) % 128
    array([ 0, 16, 32, 48,  0, 16])
    """
    return addresses ^ (addresses >> 7 & width_bytes // 16 - 1) << 4
