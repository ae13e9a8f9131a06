"""Where each state space lies among generic addresses. `native/checker.h` has the same numbers.

Only a shared address changes when it becomes generic: the others are generic to begin with.
"""

from enum import IntFlag

PARAM_WINDOW = 0x2000_0000
LOCAL_WINDOW = 0x4000_0000
SHARED_WINDOW = 0x100_0000_0000
GLOBAL_WINDOW = 0x200_0000_0000
SHARED_START = 1024  # The driver keeps the first kilobyte of a block's shared memory.
RANK_SHIFT = 24  # As on hardware, a shared address holds the rank of its block in the cluster, from this bit up.


class Space(IntFlag):
    GLOBAL = 1
    SHARED = 2
    LOCAL = 4
    PARAM = 8
    CLUSTER = 16  # The shared memory of the cluster's other blocks.
    GENERIC = 31
    DISTRIBUTED = SHARED | CLUSTER


SPACES = {
    "global": Space.GLOBAL,
    "const": Space.GLOBAL,
    "shared": Space.SHARED,
    "shared::cta": Space.SHARED,
    "shared::cluster": Space.DISTRIBUTED,
    "local": Space.LOCAL,
    "param": Space.PARAM | Space.LOCAL,  # The parameters of a call are in the caller's frame.
}


def space_of(generic_address: int) -> Space:
    if generic_address >= GLOBAL_WINDOW or generic_address < PARAM_WINDOW:
        return Space.GLOBAL
    if generic_address >= SHARED_WINDOW:
        return Space.SHARED
    return Space.LOCAL if generic_address >= LOCAL_WINDOW else Space.PARAM


def align(offset_bytes: int, alignment_bytes: int) -> int:
    return -(-offset_bytes // alignment_bytes) * alignment_bytes
