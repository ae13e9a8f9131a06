"""Moves between registers and between address spaces, and the instructions that only steer or hint."""

import numpy as np

from texpr_mlir.sim.faults import Fault
from texpr_mlir.sim.isa.operation import Operation, Run, gather, scatter
from texpr_mlir.sim.isa.table import instruction
from texpr_mlir.sim.machine.batch import Batch
from texpr_mlir.sim.machine.lanes import Lanes
from texpr_mlir.sim.ptx.spaces import GLOBAL_WINDOW, LOCAL_WINDOW, PARAM_WINDOW, SHARED_WINDOW, Space
from texpr_mlir.sim.ptx.types import PRED, U64, UNSIGNED


@instruction("mov")
def _mov(op: Operation) -> Run:
    type, results, sources = op.type(), op.elements(0), op.elements(1)
    if len(sources) > 1:
        parts, write = gather(sources, UNSIGNED[type.size_bytes // len(sources)]), op.result(0, type)
        return lambda batch, lanes: write(batch, lanes, parts(batch, lanes).view(type.dtype).reshape(-1))
    if len(results) > 1:
        part, read = UNSIGNED[type.size_bytes // len(results)], op.source(1, type)
        unpack = scatter(results, part)
        return lambda batch, lanes: unpack(batch, lanes, read(batch, lanes).view(part.dtype).reshape(-1, len(results)))
    return op.map(lambda a: a, type, type)


@instruction("cvta")
def _cvta(op: Operation) -> Run:
    from_generic, space, type = op.take("to"), op.space(), op.type()
    window = np.array([SHARED_WINDOW if space in Space.DISTRIBUTED else 0]).astype(type.dtype)
    return op.map(lambda a: a - window if from_generic else a + window, type, type)


@instruction("isspacep")
def _isspacep(op: Operation) -> Run:
    start, end = {
        Space.GLOBAL: (GLOBAL_WINDOW, 2**64 - 1),
        Space.SHARED: (SHARED_WINDOW, GLOBAL_WINDOW),
        Space.LOCAL: (LOCAL_WINDOW, SHARED_WINDOW),
    }.get(op.space(), (PARAM_WINDOW, LOCAL_WINDOW))
    return op.map(lambda a: (a >= start) & (a < end), PRED, U64)


@instruction("bra", "brx.idx", "call", "ret", "exit")
def _jump(op: Operation) -> Run:
    """The scheduler follows the statement's targets. Without one, the lanes have finished."""
    op.take("uni")
    return (lambda batch, lanes: None) if op.program.statements[op.at].targets else Batch.exit


@instruction("trap")
def _trap(op: Operation) -> Run:
    def run(batch: Batch, lanes: Lanes) -> None:
        raise Fault("the kernel ran `trap`", thread=int(lanes.threads[0]))

    return run


@instruction("nanosleep", "prefetch", "prefetchu")
def _hint(op: Operation) -> Run:
    op.ignore("u32", "global", "local", "L1", "L2")
    return lambda batch, lanes: None
