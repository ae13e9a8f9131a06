"""Turn a function into steps, once, so that running a loop never has to look at the IR."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import takewhile
from typing import Any

import numpy as np
from mlir import ir
from mlir.dialects import arith, func, scf

from texpr_mlir.dialect import ops
from texpr_mlir.dialect.buffers import extents_of
from texpr_mlir.dialect.describe import buffer_name, describe
from texpr_mlir.dialect.instructions import PRINTF
from texpr_mlir.dialect.ops import Edge, Scope
from texpr_mlir.dialect.places import place_at, place_of
from texpr_mlir.dialect.scopes import iterations_of, launch_of, pars_around, team_around, team_of, threads_of
from texpr_mlir.dialect.signature import Role, arguments_of
from texpr_mlir.dialect.traverse import ancestors, statements
from texpr_mlir.dialect.types import DYNAMIC, Index, dtype_of, is_buffer, is_index
from texpr_mlir.reference import generic, races, scalars
from texpr_mlir.reference.boundary import Require, Shape
from texpr_mlir.reference.effects import Effects
from texpr_mlir.reference.elemwise import function_of
from texpr_mlir.reference.faults import cannot_run
from texpr_mlir.reference.loops import Body, Par, Seq, While
from texpr_mlir.reference.machine import Step
from texpr_mlir.reference.steps import Compute, If, Let, Read, Slice, Write

_TERMINATORS = ("func.return", "scf.yield", "scf.condition", "linalg.yield")
_MULTIPROCESSORS = 4


def _is_team_barrier(op: ops.BarrierOp) -> bool:
    """Whether it only orders the statements of one team, which run in order here anyway."""
    team = team_of(op)
    return team is not None and op.scope in (None, Scope.BLOCK if team.scope is Scope.GRID else team.scope)


def _is_last_loop(op: ops.ExitOp) -> bool:
    """Whether its thread has no other iteration to skip."""
    loop = pars_around(op)[0]
    count, launch = iterations_of(loop), launch_of(loop)
    is_once = count is not None and count <= (threads_of(team_around(loop)) or count)
    around = [loop, *takewhile(lambda outer: outer != launch, ancestors(loop))]
    return is_once and all(
        isinstance(each, ops.ParOp) and statements(each.operation.block)[-1] == each for each in around
    )


def _type_of(value: ir.Value) -> np.dtype:
    return scalars.numpy_type(dtype_of(value.type))


class Planner:
    """The function's arguments take the first slots. `slots` holds the constants, and None for all else."""

    def __init__(self, function: func.FuncOp):
        self.slots: list[Any] = []
        self.steps: list[Step] = []
        self.summed: set[ir.Value] = set()  # The terms of sums in `linalg.generic`s.
        self._slot_of: dict[ir.Value, int] = {}
        self._roots: dict[int, int] = {}  # The buffer behind each window.
        self._from_data: set[int] = set()
        self._loops: list[Effects] = []
        self._data_guards = 0  # How many branches and loops around this point depend on data.
        self._signature = arguments_of(function)
        for argument, value in self._signature:
            self.define(value, from_data=argument.role is Role.IN and not is_buffer(value))
        for _, value in self._signature:
            if is_buffer(value) and DYNAMIC not in value.type.shape:
                self._shape(value)
        self.add_ops(function.body.blocks[0])

    def new_slot(self, content: Any = None) -> int:
        self.slots.append(content)
        return len(self.slots) - 1

    def define(self, value: ir.Value, slot: int | None = None, *, from_data: bool = False) -> int:
        self._slot_of[value] = slot = self.new_slot() if slot is None else slot
        if from_data:
            self._from_data.add(slot)
        return slot

    def slot(self, value: Index) -> int:
        return self.new_slot(value) if isinstance(value, int) else self._slot_of[value]

    def _any_data(self, slots: Sequence[int | None]) -> bool:
        return not self._from_data.isdisjoint(slots)

    def add_ops(self, block: ir.Block) -> list[int]:
        """Gives the slots that the block's terminator yields."""
        for op in block:
            if op.operation.name in _TERMINATORS:
                return [self.slot(value) for value in op.operands]
            self.add_op(op)
        return []

    @contextmanager
    def _nested(self, *controls: int) -> Iterator[list[Step]]:
        """Gather the steps of a region that runs according to the values in `controls`."""
        outer, self.steps, on_data = self.steps, [], self._any_data(controls)
        self._data_guards += on_data
        yield self.steps
        self.steps, self._data_guards = outer, self._data_guards - on_data

    def add_op(self, op: ir.OpView) -> None:
        match op:
            case arith.ConstantOp() if not isinstance(op.result.type, ir.ShapedType):
                number = ops.literal_of(op.result)
                self.define(
                    op.result, self.new_slot(number if is_index(op.result) else _type_of(op.result).type(number))
                )
            case ops.ElemwiseOp():
                operands = [self.slot(value) for value in op.operands]
                result = self.define(op.result, from_data=self._any_data(operands))
                self.steps.append(Compute(result, function_of(op, self.summed), operands))
            case ops.ViewOp():
                self._view(op)
            case ops.BindOp():
                self._bind(op)
            case ops.LetOp():
                extents = [self.slot(extent) for extent in extents_of(op.result)]
                for loop in self._loops:
                    loop.lets.append(extents)
                self.steps.append(Let(self.define(op.result), buffer_name(op.result), _type_of(op.result), extents))
            case ops.InstructionOp():
                name = op.callee.value
                raise cannot_run(
                    op, f"`{f'cuda.{name}' if op.text is None or name == PRINTF else name.split('.')[-1]}`"
                )
            case ops.ProduceOp() | ops.ConsumeOp() | ops.DrainOp():
                raise cannot_run(op, "a ring")
            case ops.BarrierOp() if not _is_team_barrier(op):
                raise cannot_run(op, "a barrier among the iterations of a loop")
            case ops.ExitOp() if not _is_last_loop(op):
                raise cannot_run(op, "a `return` that ends a thread before its team's last statement")
            case ops.BarrierOp() | ops.ExitOp() | ops.RegistersOp():
                pass
            case ops.AlignedOp() | ops.MultiprocessorsOp():  # As for a fresh allocation, on a small GPU.
                self.define(op.result, self.new_slot(np.True_ if isinstance(op, ops.AlignedOp) else _MULTIPROCESSORS))
            case ops.ParOp():
                with self.par([self.slot(extent) for extent in op.extents], ops.labels_of(op)) as indices:
                    for value, slot in zip(op.indices, indices, strict=True):
                        self.define(value, slot)
                    self.add_ops(op.body)
            case ops.SeqOp():
                until = None if op.until is None else self.slot(op.until)
                with self.seq([self.slot(bound) for bound in op.bounds], until) as index:
                    self.define(op.index, index)
                    self.add_ops(op.body)
            case scf.IfOp():
                self._if(op)
            case scf.WhileOp():
                self._while(op)
            case ops.KernelOp():
                self.add_ops(op.body)
            case ops.ShapeOp():
                self._shape(op.base)
            case ops.RequireOp():
                words = re.findall(r"\w+", op.message.value)
                sizes = {a.name: self.slot(v) for a, v in self._signature if is_index(v) and a.name in words}
                self.steps.append(Require(self.slot(op.condition), op.message.value, place_of(op), sizes))
            case _ if op.operation.name == "linalg.generic":
                generic.add_generic(self, op)
            case _:
                raise cannot_run(op)

    def _shape(self, value: ir.Value) -> None:
        extents, signature = extents_of(value), self._signature
        origins = {a.name: signature[a.origin.argument][0].name for a, _ in signature if a.origin}
        slots, spellings = [self.slot(extent) for extent in extents], [describe(extent) for extent in extents]
        self.steps.append(
            Shape(
                self.slot(value),
                buffer_name(value),
                place_at(value.location),
                _type_of(value),
                slots,
                spellings,
                origins,
            )
        )

    def _note(self, base: int, starts: Sequence[int], manner: int, *, converts: bool = False) -> None:
        on_data = self._data_guards > 0 or self._any_data([base, *starts])
        for loop in self._loops:
            loop.note(self._roots.get(base, base), manner, on_data=on_data, converts=converts)

    def read(self, step: Read) -> int:
        self._note(step.base, step.starts, races.READ)
        self._from_data.add(step.result)
        self.steps.append(step)
        return step.result

    def write(self, step: Write, *, converts: bool) -> None:
        self._note(step.base, step.starts, step.manner, converts=converts)
        self.steps.append(step)

    def extent(self, buffer: int, dimension: int) -> int:
        self.steps.append(Compute(result := self.new_slot(), lambda base: base.extents[dimension], [buffer]))
        return result

    def _view(self, op: ops.ViewOp) -> None:
        base, subscripts = self.slot(op.base), op.subscripts
        starts, edges = [self.slot(s.start) for s in subscripts], [s.edge for s in subscripts]
        pad = None if op.pad is None else self.slot(op.pad)
        if not op.is_window:
            self.read(Read(base, starts, edges, place_of(op), self.define(op.result), pad))
            return
        extents = [None if s.extent is None else self.slot(s.extent) for s in subscripts]
        result = self.define(op.result, from_data=self._any_data([base, *starts, *extents]))
        self._roots[result] = self._roots.get(base, base)
        self.steps.append(Slice(base, starts, edges, place_of(op), result, extents, pad))

    def _bind(self, op: ops.BindOp) -> None:
        base, value = self.slot(op.base), self.slot(op.value)

        def write(starts: Sequence[int], edges: Sequence[Edge]) -> None:
            step = Write(base, starts, edges, place_of(op), value, op.combiner, "atomic" in op.attributes)
            self.write(step, converts=_type_of(op.value) != _type_of(op.base))

        if not op.is_fill:
            write([self.slot(s.start) for s in op.subscripts], [s.edge for s in op.subscripts])
            return
        with self.par([self.extent(base, dimension) for dimension in range(op.base.type.rank)]) as indices:
            write(indices, [Edge.INSIDE] * len(indices))

    @contextmanager
    def _loop(self, controls: Sequence[int]) -> Iterator[tuple[Body, Effects]]:
        self._loops.append(effects := Effects(len(self.slots)))
        with self._nested(*controls) as steps:
            yield (body := Body(steps)), effects
        self._loops.pop()
        outside = effects.first_slot
        body.lets = [[s if s < outside or self.slots[s] is not None else None for s in let] for let in effects.lets]

    @contextmanager
    def par(self, extents: Sequence[int], names: Sequence[str] = ()) -> Iterator[list[int]]:
        with self._loop(extents) as (body, effects):
            yield (indices := [self.new_slot() for _ in extents])
        names = names if len(names) == len(extents) else [f"i{number}" for number in range(len(extents))]
        self.steps.append(Par(extents, indices, body, names, effects.may_race))

    @contextmanager
    def seq(self, bounds: Sequence[int], until: int | None = None) -> Iterator[int]:
        flag = None if until is None else Read(until, [], [], None, self.new_slot())
        if flag:
            self._from_data.add(flag.result)
        with self._loop([*bounds, *([flag.result] if flag else [])]) as (body, effects):
            yield (index := self.new_slot())
        self.steps.append(Seq(bounds, index, body, flag, effects.is_reduction and flag is None))

    def _if(self, op: scf.IfOp) -> None:
        condition, sides = self.slot(op.condition), []
        for block in (block for region in op.regions for block in region.blocks):
            with self._nested(condition) as steps:
                sides.append((steps, self.add_ops(block)))
        on_data = self._any_data([condition, *(slot for _, yielded in sides for slot in yielded)])
        self.steps.append(If(condition, sides, [self.define(result, from_data=on_data) for result in op.results]))

    def _while(self, op: scf.WhileOp) -> None:
        self._from_data.add(control := self.new_slot())
        regions = []
        for block in (region.blocks[0] for region in op.regions):
            arguments = [self.define(value, from_data=True) for value in block.arguments]
            with self._nested(control) as steps:
                regions.append((arguments, steps, self.add_ops(block)))
        results = [self.define(result, from_data=True) for result in op.results]
        self.steps.append(While([self.slot(value) for value in op.operands], regions[0], regions[1], results))
