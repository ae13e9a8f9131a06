"""Emit the code by which one lane of each warp records a profile. `timeline.py` describes the record."""

from collections.abc import Iterator
from contextlib import contextmanager

from mlir import ir
from mlir.dialects import arith, llvm

from texpr_mlir.analysis.intervals import Interval
from texpr_mlir.base.architectures import MAX_BLOCKS, WARP_THREADS
from texpr_mlir.base.dtypes import DType
from texpr_mlir.dialect.ops import ConsumeOp, Kind, ProduceOp
from texpr_mlir.dialect.scopes import function_of, target_of
from texpr_mlir.files.timeline import CODE_BITS, PHASE_BITS, Field, Phase, Timeline
from texpr_mlir.targets.nvvm import instructions
from texpr_mlir.targets.nvvm.atomics import atomic_update
from texpr_mlir.targets.nvvm.control import when
from texpr_mlir.targets.nvvm.indices import Int
from texpr_mlir.targets.nvvm.kernel import Kernel
from texpr_mlir.targets.nvvm.pointers import advance
from texpr_mlir.targets.nvvm.signless import compare, constant, i32, integer

TIMELINE, OPENS, CLOSES = "texpr.timeline", "texpr.opens", "texpr.closes"


def _regions(op: ir.OpView, attribute: str) -> list[int]:
    return list(op.attributes[attribute]) if attribute in op.attributes else []


class Recorder:
    """It emits nothing for a function that has no timeline."""

    def __init__(self, kernel: Kernel):
        self._kernel, function = kernel, function_of(kernel.launch)
        self._timeline = Timeline(*function.attributes[TIMELINE]) if TIMELINE in function.attributes else None
        if self._timeline is not None:
            self._record = kernel[list(function.arguments)[-1]].pointer
            self._page = kernel.variable(integer(32), -1)  # Its first word, in the lane that has one.
            self._next = kernel.variable(integer(32), self._timeline.page_words)

    @contextmanager
    def whole_kernel(self) -> Iterator[None]:
        if (timeline := self._timeline) is None:
            yield
            return
        launch, block = self._kernel.launch, instructions.block_index(MAX_BLOCKS)
        thread, [region] = instructions.thread_index(launch.threads), _regions(launch, OPENS)
        # The lane that works alone for a team must be the one that records.
        is_first = instructions.elect() if target_of(launch).tma else (thread % WARP_THREADS).test(Kind.EQ, 0)
        with when(arith.andi(is_first, block.test(Kind.LT, timeline.blocks))):
            ticket = atomic_update(self._record, DType.U64, Kind.ADD, constant(1, integer(64)), DType.U64)
            with when(compare(Kind.LT, ticket, timeline.pages)):
                self._page.set((Int.holding(ticket, Interval(0, timeline.pages)) * timeline.page_words + 1).as_bits(32))
                self._next.set(i32(len(Field)))
                self._store(Field.BLOCK, block.as_bits(64))
                self._store(Field.WARP, (thread // WARP_THREADS).as_bits(64))
                own = instructions.inline("mov.u32 $0, %smid;", integer(32), [])
                self._store(Field.MULTIPROCESSOR, arith.extui(integer(64), own))
                self._store(Field.START_NS, instructions.clock("globaltimer"))
        self._add(region, Phase.BEGIN)
        yield
        with when(compare(Kind.GE, self._page.get(), 0)):
            self._store(Field.LAST, _event(region, Phase.END))
            self._store(Field.END_NS, instructions.clock("globaltimer"))
            self._store(Field.END, arith.extui(integer(64), self._next.get()))

    @contextmanager
    def around(self, op: ir.OpView) -> Iterator[None]:
        for region in _regions(op, OPENS) if self._timeline else ():
            self._add(region, Phase.BEGIN)
        yield
        for region in _regions(op, CLOSES)[::-1] if self._timeline else ():
            self._add(region, Phase.END)

    def enter(self, block: ir.Block) -> None:
        if self._timeline is not None and isinstance(turn := block.owner.opview, ProduceOp | ConsumeOp):
            self._add(_regions(turn, OPENS)[-1], Phase.READY)

    def _add(self, region: int, phase: Phase) -> None:
        assert self._timeline is not None
        word = self._next.get()
        with when(compare(Kind.LT, word, self._timeline.page_words)):
            self._store(Int(word, Interval(0, self._timeline.page_words)), _event(region, phase))
            self._next.set(arith.addi(word, i32(1)))

    def _store(self, word: Int | int, value: ir.Value) -> None:
        first = Int(self._page.get(), Interval(0, 2**30))
        llvm.StoreOp(value, advance(self._record, first + word, integer(64)), alignment=8)


def _event(region: int, phase: Phase) -> ir.Value:
    cycle = arith.shli(instructions.clock(), constant(CODE_BITS, integer(64)))
    return arith.ori(cycle, constant(region << PHASE_BITS | phase, integer(64)))
