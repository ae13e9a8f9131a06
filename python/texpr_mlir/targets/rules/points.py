"""Evaluate the body of a statement at several points in one thread.

The points' reads are made together, so that neighbours share a vector and the loads overlap. What several points have
in common, such as a row's reciprocal, is computed once.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from mlir import ir
from mlir.dialects import scf

from texpr_mlir.analysis.intervals import Interval
from texpr_mlir.dialect.ops import ElemwiseOp, ViewOp
from texpr_mlir.dialect.scopes import is_batch_invariant
from texpr_mlir.dialect.structured import IndexOp, Structured
from texpr_mlir.dialect.traverse import blocks_of, is_pure, nested
from texpr_mlir.dialect.types import dtype_of, is_index
from texpr_mlir.targets.nvvm import memory, vectors
from texpr_mlir.targets.nvvm.control import choose
from texpr_mlir.targets.nvvm.indices import Int
from texpr_mlir.targets.nvvm.kernel import Kernel
from texpr_mlir.targets.nvvm.memory import Guard, Place
from texpr_mlir.targets.nvvm.sharing import shared
from texpr_mlir.targets.nvvm.signless import register_type
from texpr_mlir.targets.rules.pairs import in_pairs

Point = Sequence[Int]
# What stands for each value of the body at one point: an `Int` for an index, and otherwise an `ir.Value`.
_Known = dict[ir.Value, Any]


class Body:
    """Use it inside `sharing`."""

    def __init__(self, statement: Structured, kernel: Kernel):
        self._statement, self._kernel = statement, kernel
        self._arguments = list(statement.body.arguments)
        self._makers = {result: (op, list(op.operands)) for op in nested(statement.op)[1:] for result in op.results}
        self._dimensions = {op.result: op.dim.value for op in nested(statement.op, IndexOp)}
        self._faults: dict[ir.Value, Callable[[], None]] = {}
        self._waves: list[list[ir.OpView]] = []  # Of gathers, each of which needs only those of earlier waves.
        depths: dict[ir.Value, int] = {}
        for op in statement.body:
            depth = max((depths.get(operand, 0) for inner in nested(op) for operand in inner.operands), default=0)
            if (isinstance(op, ViewOp) and not op.is_window) or _guarded_read(op) is not None:
                self._waves += [[]] if depth == len(self._waves) else []
                self._waves[depth].append(op)
                depth += 1
            depths.update(dict.fromkeys(op.results, depth))
        # A pair rounds a sum once, where single elements round it to `f32` first.
        pairs = {op.result: pair for op in statement.body if isinstance(op, ElemwiseOp) and (pair := in_pairs(op))}
        self._pairs = {} if pairs and is_batch_invariant(statement.op) else pairs

    def element_at(self, position: int, point: Point) -> list[Int]:
        return [point[dimension] for dimension in self._statement.maps[position]]

    def evaluate(
        self,
        result: ir.Value,
        points: Sequence[Point],
        element_of: Callable[[int, int], Point] | None = None,
        olds: Sequence[ir.Value] | None = None,
    ) -> list[ir.Value]:
        """A value of the body at each point.

        `element_of` takes an operand's position and a point's number. `olds` stand for the output's elements, which
        are otherwise read if `result` is the whole body's.
        """
        reads_output = olds is None and self._statement.reads_output and result == self._statement.yielded
        return [self._scalar(result, known) for known in self._read(points, element_of, olds, reads_output)]

    def place_at(self, point: Point, source: ViewOp | int, condition: ir.Value | None) -> Place:
        """Where a gather reads, or the operand at a position. Any fault is recorded, and LLVM drops the load."""
        [known] = self._read([point], None, None, reads_output=False)
        guards = [] if condition is None else [Guard((self._at(condition, known),))]
        if isinstance(source, int):
            operand = self._kernel[self._statement.operands[source]]
            return memory.place_of(operand, self.element_at(source, point), guards)
        self._define_operands(list(source.operands), known)
        return memory.place_of(self._kernel.window(source), [], guards)

    def _read(
        self,
        points: Sequence[Point],
        element_of: Callable[[int, int], Point] | None,
        olds: Sequence[ir.Value] | None,
        reads_output: bool,
    ) -> list[_Known]:
        statement, count = self._statement, len(points)
        knowns: list[_Known] = [{index: point[d] for index, d in self._dimensions.items()} for point in points]
        wanted = [(position, n) for position in range(len(statement.inputs) + reads_output) for n in range(count)]
        buffers = [self._kernel[operand] for operand in statement.operands]
        element_of = element_of or (lambda position, n: self.element_at(position, points[n]))
        places = [memory.place_of(buffers[position], element_of(position, n)) for position, n in wanted]
        for (position, n), value in zip(wanted, vectors.read_all(places), strict=True):
            _learn(knowns[n], self._arguments[position], value)
        for known, old in zip(knowns, olds or (), strict=False):
            _learn(known, self._arguments[-1], old)
        for wave in self._waves:
            asked = [(op, known) for op in wave for known in knowns]
            for (op, known), value in zip(asked, vectors.read_all([self._place(*item) for item in asked]), strict=True):
                _learn(known, op.results[0], value)
        for value, pair in self._pairs.items():
            for two in zip(knowns[::2], knowns[1::2], strict=False):
                two[0][value], two[1][value] = pair(partial(self._at_each, two))
        return knowns

    def _at_each(self, knowns: Sequence[_Known], value: ir.Value) -> list[ir.Value]:
        return [self._scalar(value, known) for known in knowns]

    def _place(self, op: ir.OpView, known: _Known) -> Place:
        view, guards = _guarded_read(op) or op, []
        if view is not op:
            guards = [Guard((self._at(op.operands[0], known),), self._scalar(_yielded(op.else_block)[0], known))]
        self._define_operands(list(view.operands), known)
        window = self._kernel.window(view)
        return memory.place_of(replace(window, fault=self._faults.setdefault(view.result, window.fault)), [], guards)

    def _define_operands(self, operands: list[ir.Value], known: _Known) -> list[Any]:
        lowered = [self._at(operand, known) for operand in operands]
        for operand, value in zip(operands, lowered, strict=True):
            self._kernel.define(operand, value)
        return lowered

    def _scalar(self, value: ir.Value, known: _Known) -> ir.Value:
        lowered = self._at(value, known)
        return lowered.as_bits(64) if isinstance(lowered, Int) else lowered

    def _at(self, value: ir.Value, known: _Known) -> Any:
        if value in known:
            return known[value]
        if value not in self._makers:
            return self._kernel[value]
        op, operands = self._makers[value]
        if isinstance(op, scf.IfOp):
            self._branch(op, known)
            return known[value]

        def compute() -> Any:
            with op.location:
                self._kernel.compute(op)
            return self._kernel[value]

        keys: list[Hashable] = [x.key if isinstance(x, Int) else x for x in self._define_operands(operands, known)]
        known[value] = shared((value, *keys), compute) if is_pure(op) else compute()
        return known[value]

    def _branch(self, op: scf.IfOp, known: _Known) -> None:
        def side(block: ir.Block) -> Callable[[], list[ir.Value]]:
            own = dict(known)
            return lambda: [self._scalar(value, own) for value in _yielded(block)]

        condition, types = self._at(op.operands[0], known), [register_type(dtype_of(r.type)) for r in op.results]
        for result, value in zip(op.results, choose(condition, types, *map(side, blocks_of(op))), strict=True):
            _learn(known, result, value)


def _learn(known: _Known, value: ir.Value, lowered: ir.Value) -> None:
    known[value] = Int(lowered, Interval()) if is_index(value) else lowered


def _yielded(block: ir.Block) -> list[ir.Value]:
    return list(block.operations[len(block.operations) - 1].operands)


def _guarded_read(op: ir.OpView) -> ViewOp | None:
    """The read, if `op` gives one element of memory under a condition, and otherwise a value that it computes."""
    if not isinstance(op, scf.IfOp) or len(op.results) != 1:
        return None
    others = [inner for inner in nested(op)[1:] if not is_pure(inner) and not isinstance(inner, scf.YieldOp)]
    if len(others) == 1 and isinstance(others[0], ViewOp) and _yielded(op.then_block) == [others[0].result]:
        return others[0]
    return None
