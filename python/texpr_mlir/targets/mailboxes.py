"""Let the warps of a cluster's blocks trade one value each, with no fence. PTX ISA, "st.async".

Each block has a mailbox for each trade: an mbarrier, and a slot for every warp of the cluster. A warp stores its value
in the mailboxes of its group's blocks, and each block waits until its own has counted all their bytes. Nothing is then
on its way to the block, so it may exit. A cluster barrier that released would wait for every earlier access to memory.
"""

from collections.abc import Mapping

from mlir import ir
from mlir.dialects import arith

from texpr_mlir.base.architectures import WARP_THREADS
from texpr_mlir.base.dtypes import DType
from texpr_mlir.dialect.instructions import PTX, is_trade
from texpr_mlir.dialect.ops import BarrierOp, InstructionOp, Kind, Level, ParOp, ProduceOp
from texpr_mlir.dialect.traverse import nested
from texpr_mlir.targets import tile_trades
from texpr_mlir.targets.nvvm import instructions, lanes, memory
from texpr_mlir.targets.nvvm.control import when
from texpr_mlir.targets.nvvm.conversions import reinterpret
from texpr_mlir.targets.nvvm.indices import Int
from texpr_mlir.targets.nvvm.kernel import Kernel
from texpr_mlir.targets.nvvm.memory import Memory
from texpr_mlir.targets.nvvm.shared_memory import MBARRIER_BYTES, round_up
from texpr_mlir.targets.nvvm.signless import constant, i32, integer, resize


def mailbox_bytes(launch: ParOp, dtype: DType) -> int:
    slots = launch.cluster * launch.threads // WARP_THREADS
    return MBARRIER_BYTES + round_up(slots * max(4, dtype.size_bytes), MBARRIER_BYTES)


class Mailboxes:
    def __init__(self, kernel: Kernel, offsets_bytes: Mapping[InstructionOp, int], *, goes_round: bool):
        """At the start of a kernel, which `goes_round` if a block may take several iterations."""
        self._kernel, self._offsets_bytes, self._goes_round = kernel, offsets_bytes, goes_round
        self._thread = instructions.thread_index(kernel.launch.threads)
        self._parities = {op: kernel.variable(integer(32), 0) for op in offsets_bytes}
        self._is_closed = kernel.variable(integer(1))
        self._is_closed.set(constant(1, integer(1)))
        with when(self._thread.test(Kind.EQ, 0)):
            for op, first in offsets_bytes.items():
                for offset_bytes in tile_trades.mbarrier_offsets(op, first) if is_trade(op) else [first]:
                    instructions.mbarrier_init(kernel.shared(offset_bytes), 1)
            instructions.mbarrier_init_fence()
        instructions.cluster_arrive_relaxed()
        is_early = any(op.callee.value == PTX or is_trade(op) for op in nested(kernel.launch, InstructionOp))
        if goes_round or is_early or nested(kernel.launch, (BarrierOp, ProduceOp)):  # These may need the barrier too.
            self.open()
            return
        # This wait passes at once. Its branch keeps ptxas from putting off the arrival until the first loads end.
        with when(instructions.uniform(self._thread // WARP_THREADS).test(Kind.EQ, 0)):
            instructions.warp_barrier()
            instructions.mbarrier_wait(kernel.shared(min(offsets_bytes.values())), i32(1))

    def open(self) -> None:
        """Wait until all blocks have started and made their mailboxes. Put off, this hides behind the first loads."""
        with when(self._is_closed.get()):
            instructions.cluster_wait()
        self._is_closed.set(constant(0, integer(1)))

    def trade_tile(self, op: InstructionOp) -> None:
        tile_trades.emit(op, self._kernel, self._offsets_bytes[op])

    def trade(self, op: InstructionOp, value: ir.Value, blocks: Int, *, repeats: bool) -> list[tuple[Int, ir.Value]]:
        """Gives this lane's share of the values of the `blocks` in its group, each after the number of its warp.

        Numbers beyond the group's warps come with the value of another.
        """
        launch, lane = self._kernel.launch, self._thread % WARP_THREADS
        warps, word = launch.threads // WARP_THREADS, DType.U64 if value.type.width > 32 else DType.U32
        mbarrier, first_bytes = self._kernel.shared(self._offsets_bytes[op]), self._offsets_bytes[op] + MBARRIER_BYTES
        rank = instructions.cluster_rank(launch.cluster)
        with when(self._thread.test(Kind.EQ, 0)):
            instructions.mbarrier_arrive(mbarrier, blocks * (warps * word.size_bytes))
        with when(lane.test(Kind.LT, blocks)):
            own = lanes.in_group(Int.of(0), blocks, rank) * warps + self._thread // WARP_THREADS
            slot, receiver = (
                self._kernel.shared(own * word.size_bytes + first_bytes),
                lanes.in_group(rank, blocks, lane),
            )
            bits = resize(reinterpret(value, integer(value.type.width)), word.bits, signed=False)
            instructions.store_async(lanes.in_block(slot, receiver), [bits], lanes.in_block(mbarrier, receiver))
        instructions.mbarrier_wait(mbarrier, self._parities[op].get(), from_cluster=True)
        slots = Memory(Level.SHARED, self._kernel.shared(first_bytes), word, (Int.of(launch.cluster * warps),))
        shares = []
        for first in range(0, blocks.interval.high * warps, WARP_THREADS):
            bits = memory.read(slots, [lanes.in_group(Int.of(0), blocks * warps, lane + first)])
            shares.append((lane + first, reinterpret(resize(bits, value.type.width, signed=False), value.type)))
        if repeats or self._goes_round:  # No warp may store again while another block reads.
            self._parities[op].set(arith.xori(self._parities[op].get(), i32(1)))
            instructions.cluster_barrier()
        return shares
