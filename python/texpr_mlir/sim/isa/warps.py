"""Instructions by which the lanes of a warp exchange values. They wait for each other, and order no memory."""

import numpy as np

from texpr_mlir.sim.faults import Fault
from texpr_mlir.sim.isa.operation import Operation, Reader, Run, writer
from texpr_mlir.sim.isa.table import Step, instruction
from texpr_mlir.sim.machine.batch import Batch
from texpr_mlir.sim.machine.lanes import Lanes
from texpr_mlir.sim.machine.registers import POISON
from texpr_mlir.sim.ptx.types import PRED, U32, Array

EVERY_LANE = np.array([0xFFFFFFFF], np.uint32)
YES = np.ones(1, bool)


def converged(batch: Batch, lanes: Lanes, members: Array = EVERY_LANE) -> Array:
    """For each lane, whether all of its `members` are here or have exited."""
    if lanes.whole_warps:
        return YES
    return (batch.live[lanes.warps] & ~lanes.present)[lanes.rows] & members == 0


def among_members(run: Run, members: Reader) -> Step:
    def gate(batch: Batch, lanes: Lanes) -> Array:
        masks = members(batch, lanes)
        if (len(masks) > 1 or masks[0] != 0xFFFFFFFF) and (strays := masks >> lanes.lane & 1 == 0).any():
            raise Fault("a lane is not in its own member mask", thread=int(lanes.threads[strays][0]))
        return converged(batch, lanes, masks)

    return Step(run, gate, "the other lanes of their member mask")


def aligned(run: Run, warps: int = 1) -> Step:
    """`.sync.aligned`: every thread of the warp, or of the warpgroup, runs the instruction as one."""
    unit = "warp" if warps == 1 else "warpgroup"

    def gate(batch: Batch, lanes: Lanes) -> Array:
        if warps == 1 and lanes.whole_warps:
            return YES
        if (
            batch.launch.grid.block_warps % warps
            and (lanes.warps % batch.launch.grid.block_warps >= batch.launch.grid.block_warps // warps * warps).any()
        ):
            raise Fault(f"this needs a whole {unit}, and the block ends with part of one")
        block, warp = np.divmod(lanes.warps, batch.launch.grid.block_warps)
        firsts = block * batch.launch.grid.block_warps + warp // warps * warps
        if (gone := (batch.live[firsts[:, None] + np.arange(warps)] != 0xFFFFFFFF).any(axis=1)).any():
            thread = int(lanes.threads[lanes.warp_starts[gone][0]])
            raise Fault(f"this needs a whole {unit}, and some of its threads are missing", thread=thread)
        return (np.bincount(firsts, lanes.present == 0xFFFFFFFF)[firsts] == warps)[lanes.rows]

    return Step(run, gate, f"the rest of their {unit}")


def by_warp(lanes: Lanes, values: Array, absent: Array) -> Array:
    """`values` with a row for each warp and a column for each of its 32 lanes."""
    if lanes.whole_warps:
        return lanes.each(values).reshape(-1, 32)
    table = np.full((lanes.warp_count, 32), absent[0], values.dtype)
    table[lanes.rows, lanes.lane] = values
    return table


@instruction("shfl.sync", types=("b32",))
def _shfl(op: Operation) -> Step:
    mode, type = op.require("up", "down", "bfly", "idx"), op.type()
    value, operand, control, members = (op.source(index, type) for index in range(1, 5))
    result, *flag = op.elements(0)
    write, write_flags = writer(result, type), [writer(each, PRED) for each in flag]

    def run(batch: Batch, lanes: Lanes) -> None:
        lane, b, c = lanes.lane.view(np.int32), operand(batch, lanes).view(np.int32) & 31, control(batch, lanes)
        segment = (c >> 8 & 31).view(np.int32)
        limit = lane & segment | (c & 31).view(np.int32) & ~segment
        if mode == "up":
            source = lane - b
        else:
            source = lane + b if mode == "down" else lane ^ b if mode == "bfly" else lane & segment | b & ~segment
        in_range = source >= limit if mode == "up" else source <= limit
        source = np.where(in_range, source, lane)
        fetched = by_warp(lanes, value(batch, lanes), POISON[4])[lanes.rows, source]
        # What comes from a lane that takes no part is undefined.
        write(batch, lanes, np.where(members(batch, lanes) >> source.view(np.uint32) & 1, fetched, POISON[4]))
        for write_flag in write_flags:
            write_flag(batch, lanes, in_range)

    return among_members(run, members)


@instruction("vote.sync")
def _vote(op: Operation) -> Step:
    mode, type = op.require("all", "any", "uni", "ballot"), op.type()
    write, predicate, members = op.result(0, type), op.source(1, PRED), op.source(2, U32)

    def run(batch: Batch, lanes: Lanes) -> None:
        voters = lanes.present[lanes.rows] & members(batch, lanes)
        ayes = lanes.ballot(predicate(batch, lanes))[lanes.rows] & voters
        outcomes = {"ballot": ayes, "any": ayes != 0, "all": ayes == voters, "uni": (ayes == 0) | (ayes == voters)}
        write(batch, lanes, outcomes[mode])

    return among_members(run, members)


@instruction("elect.sync", sm=90)
def _elect(op: Operation) -> Step:
    write_leader, write_elected = writer(op.elements(0)[0], U32), writer(op.elements(0)[-1], PRED)
    members = op.source(1, U32)

    def run(batch: Batch, lanes: Lanes) -> None:
        voters: Array = lanes.present[lanes.rows] & members(batch, lanes)
        leader = np.bitwise_count(~voters & voters - 1).astype(np.uint32)
        write_leader(batch, lanes, leader)
        write_elected(batch, lanes, leader == lanes.lane)

    return among_members(run, members)


@instruction("activemask", types=("b32",))
def _activemask(op: Operation) -> Run:
    write = op.result(0, op.type())
    return lambda batch, lanes: write(batch, lanes, lanes.present[lanes.rows])


def _peers(lanes: Lanes, values: Array, members: Array) -> tuple[Array, Array]:
    """For each lane, the values of its warp's 32 lanes and which of those take part."""
    taking_part = (lanes.present[lanes.rows] & members)[:, None] >> np.arange(32, dtype=np.uint32) & 1 == 1
    return by_warp(lanes, values, values)[lanes.rows], taking_part


_REDUCTIONS = {
    "add": np.add,
    "min": np.minimum,
    "max": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}


@instruction("redux.sync", types=("s32", "u32", "b32"))
def _redux(op: Operation) -> Step:
    name, type = op.require(*_REDUCTIONS), op.type()
    write, value, members = op.result(0, type), op.source(1, type), op.source(2, U32)

    def run(batch: Batch, lanes: Lanes) -> None:
        own = value(batch, lanes)
        values, taking_part = _peers(lanes, own, members(batch, lanes))
        values = np.where(taking_part, values, 0 if name in ("add", "xor") else own[:, None])
        write(batch, lanes, _REDUCTIONS[name].reduce(values, axis=1, dtype=type.dtype))

    return among_members(run, members)


@instruction("match.any.sync", types=("b32", "b64"))
def _match(op: Operation) -> Step:
    write, value, members = op.result(0, U32), op.source(1, op.type()), op.source(2, U32)

    def run(batch: Batch, lanes: Lanes) -> None:
        own = value(batch, lanes)
        values, taking_part = _peers(lanes, own, members(batch, lanes))
        matches = np.packbits(taking_part & (values == own[:, None]), axis=1, bitorder="little")
        write(batch, lanes, matches.view(np.uint32).reshape(-1))

    return among_members(run, members)
