"""Copy one register tile to another whose elements are in other lanes of the same warps. PTX ISA, "shfl.sync"."""

import itertools

from mlir.dialects import arith

from texpr_mlir.base.architectures import WARP_THREADS
from texpr_mlir.dialect.buffers import root_of
from texpr_mlir.dialect.layouts import is_register_tile, layout_of
from texpr_mlir.dialect.ops import Kind
from texpr_mlir.dialect.structured import Structured
from texpr_mlir.layout.algebra import Axis, Layout
from texpr_mlir.targets.nvvm import lanes, memory
from texpr_mlir.targets.nvvm.indices import Int
from texpr_mlir.targets.nvvm.kernel import Kernel
from texpr_mlir.targets.nvvm.sharing import sharing
from texpr_mlir.targets.rules.rule import Declined

_MAX_SHUFFLES = 4  # For each register. Past that, shared memory is faster.


def is_relayout(statement: Structured) -> bool:
    whole = all(is_register_tile(operand) and operand == root_of(operand) for operand in statement.operands)
    moves = len(statement.inputs) == 1 and statement.yielded == statement.body.arguments[0]
    return whole and moves and sorted(statement.maps[0]) == statement.parallel and len(set(statement.operands)) == 2


def _layouts(statement: Structured) -> tuple[Layout, Layout]:
    """Both with the output's dimensions."""
    source, target = map(layout_of, statement.operands)
    assert source is not None and target is not None
    return source.select([statement.maps[0].index(dimension) for dimension in statement.maps[1]]), target


def _sources(source: Layout, target: Layout, register: int) -> list[int]:
    """The registers of the source in which some lane finds what it needs for one of the target's."""
    threads = itertools.product(range(WARP_THREADS), range(target.span(Axis.WARP)))
    elements = (target.element({Axis.REGISTER: register, Axis.LANE: lane, Axis.WARP: warp}) for lane, warp in threads)
    return sorted({source.position(element, Axis.REGISTER) for element in elements})


def decline_relayout(statement: Structured) -> Declined | None:
    source, target = _layouts(statement)
    if source.spreads() == target.spreads():
        return Declined("each thread holds its elements already")
    far = [
        [[item for item in spread if item[1].axis is not Axis.LANE] for spread in x.spreads()] for x in (source, target)
    ]
    if far[0] != far[1]:
        return Declined("some elements are in other warps")
    if len(_sources(source, target, 0)) > _MAX_SHUFFLES:
        return Declined(f"each register would take more than {_MAX_SHUFFLES} shuffles")
    return None


def emit_relayout(statement: Structured, kernel: Kernel) -> None:
    (source, target), team = _layouts(statement), kernel.team
    assert team is not None
    order = [statement.maps[1].index(dimension) for dimension in statement.maps[0]]
    with sharing():
        for register in range(target.span(Axis.REGISTER)):
            element = target.element({Axis.REGISTER: register, Axis.LANE: team.lane, Axis.WARP: team.warp})
            lane, wanted = (Int.of(source.position(element, axis)) for axis in (Axis.LANE, Axis.REGISTER))
            value = None
            for candidate in _sources(source, target, register):
                own = source.element({Axis.REGISTER: candidate})
                moved = lanes.fetch(memory.read(kernel[statement.inputs[0]], [Int.of(own[n]) for n in order]), lane)
                value = moved if value is None else arith.select(wanted.test(Kind.EQ, candidate), moved, value)
            memory.write(kernel[statement.output], list(map(Int.of, target.element({Axis.REGISTER: register}))), value)
